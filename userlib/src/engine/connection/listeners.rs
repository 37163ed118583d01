//! Listeners, and the requests that have not been answered.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tagwire_driver::Port;

use super::message::{Call, Reason};
use crate::Peer;
use crate::connection::service::Service;

/// Names a request: its caller's link, and its call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestKey {
    life: u32,
    pub call: Call,
}

impl RequestKey {
    pub fn new(peer: Peer, call: Call) -> Self {
        Self { life: peer.life(), call }
    }
}

/// Which way a request came.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// From this host, which reaches all of its own addresses, so the caller says which it meant.
    ThisHost { called: IpAddr },
    /// From another, which reaches the device's address and no other, whatever it says.
    Network { caller: IpAddr, called: IpAddr },
}

impl Origin {
    fn of(peer: Peer, claimed: IpAddr, device: Option<IpAddr>) -> Self {
        let caller = peer.address.socket_addr().ip();
        match device.filter(|&device| !Port::is_local(peer.link()) && caller != device) {
            Some(called) => Self::Network { caller, called },
            None => Self::ThisHost { called: claimed },
        }
    }

    pub fn called(self) -> IpAddr {
        let (Self::ThisHost { called } | Self::Network { called, .. }) = self;
        called
    }
}

/// Each family has its own name for the one loopback.
fn is_same(one: IpAddr, other: IpAddr) -> bool {
    let loopbacks = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
    one == other || loopbacks.contains(&one) && loopbacks.contains(&other)
}

/// Whether a listener on one of the two addresses would hear what goes to the other.
fn overlap(one: IpAddr, other: IpAddr) -> bool {
    is_same(one, other) || one.is_unspecified() || other.is_unspecified()
}

#[derive(Debug)]
pub struct Incoming {
    pub peer: Peer,
    origin: Origin,
    data: Vec<u8>,
    /// Its listener, until the program has taken it.
    pub waits_at: Option<u32>,
}

/// A request as the program gets it.
#[derive(Debug)]
pub struct Taken {
    pub key: RequestKey,
    pub peer: Peer,
    pub origin: Origin,
    pub data: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Backlog {
    /// Zero while the service is only bound.
    pub limit: usize,
    pub waiting: VecDeque<RequestKey>,
}

#[derive(Debug, Default)]
pub struct Listeners {
    /// The address of the endpoint's network device, if it has one.
    pub device: Option<IpAddr>,
    /// Each service's listeners, with the addresses that they are bound to.
    by_service: HashMap<Service, Vec<(IpAddr, u32)>>,
    backlogs: HashMap<u32, Backlog>,
    requests: BTreeMap<RequestKey, Incoming>,
}

impl Listeners {
    /// `false` if the service has a listener on that address.
    pub fn bind(&mut self, ip: IpAddr, service: Service, listener: u32) -> bool {
        let bound = self.by_service.entry(service).or_default();
        let is_free = !bound.iter().any(|&(other, _)| overlap(ip, other));
        if is_free {
            bound.push((ip, listener));
            self.backlogs.insert(listener, Backlog::default());
        }
        is_free
    }

    /// Returns the requests that were waiting.
    pub fn unbind(&mut self, service: &Service, listener: u32) -> VecDeque<RequestKey> {
        if let Some(bound) = self.by_service.get_mut(service) {
            bound.retain(|&(_, other)| other != listener);
            if bound.is_empty() {
                self.by_service.remove(service);
            }
        }
        self.backlogs.remove(&listener).unwrap_or_default().waiting
    }

    pub fn backlog(&mut self, listener: u32) -> Option<&mut Backlog> {
        self.backlogs.get_mut(&listener)
    }

    /// Keeps a request if there is room, and names its listener.
    pub fn admit(
        &mut self,
        key: RequestKey,
        peer: Peer,
        called: IpAddr,
        service: &Service,
        data: Vec<u8>,
    ) -> Result<u32, Reason> {
        let origin = Origin::of(peer, called, self.device);
        let mut bound = self.by_service.get(service).into_iter().flatten();
        let found = bound.find(|&&(ip, _)| ip.is_unspecified() || is_same(ip, origin.called()));
        let &(_, listener) = found.ok_or(Reason::NoListener)?;
        let backlog = self.backlogs.get_mut(&listener).filter(|it| it.limit > 0);
        let backlog = backlog.ok_or(Reason::NoListener)?;
        if backlog.waiting.len() >= backlog.limit || self.requests.contains_key(&key) {
            return Err(Reason::Busy);
        }
        backlog.waiting.push_back(key);
        self.requests.insert(key, Incoming { peer, origin, data, waits_at: Some(listener) });
        Ok(listener)
    }

    /// Hands a waiting request to the program, which makes room for another.
    pub fn take(&mut self, key: RequestKey) -> Option<Taken> {
        let request = self.requests.get_mut(&key)?;
        let (listener, peer, origin) = (request.waits_at.take()?, request.peer, request.origin);
        let data = std::mem::take(&mut request.data);
        self.leave(listener, key);
        Some(Taken { key, peer, origin, data })
    }

    pub fn remove(&mut self, key: RequestKey) -> Option<Incoming> {
        let request = self.requests.remove(&key)?;
        request.waits_at.into_iter().for_each(|listener| self.leave(listener, key));
        Some(request)
    }

    fn leave(&mut self, listener: u32, key: RequestKey) {
        if let Some(backlog) = self.backlog(listener)
            && let Some(place) = backlog.waiting.iter().position(|&other| other == key)
        {
            backlog.waiting.remove(place);
        }
    }

    pub fn requests_of(&self, peer: Peer) -> Vec<RequestKey> {
        let all = RequestKey::new(peer, Call(0))..=RequestKey::new(peer, Call(u64::MAX));
        self.requests.range(all).map(|(&key, _)| key).collect()
    }

    pub fn requests(&self) -> usize {
        self.requests.len()
    }
}
