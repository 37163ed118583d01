//! The connection behind an address. It is made at the address's first use, so that a rank pays
//! only for those that it talks to, and again at the first use after it has ended.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use tagwire::{Address, Endpoint, Error, Match, Peer};
use tagwire_compat::lock;

use crate::domain::Domain;
use crate::errno::{AGAIN, Errno, Result};
use crate::name::{self, Name};

/// How long a call waits for a connection before it asks to be made again.
pub const CONNECT_WAIT: Duration = Duration::from_secs(1);
/// No count of departures is this high.
const STALE: u64 = u64::MAX;

/// Sends have a stamp of their own, so that the first is noticed whatever came before it.
#[derive(Clone, Copy)]
pub enum Use {
    Send,
    Other,
}

/// What a sender knows of the endpoint behind an address.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// Nothing has been sent to it on this connection, or since it refused a message.
    #[default]
    Untried,
    Tried,
    /// It has refused a message, and no other endpoint will have its name.
    Closed,
}

pub struct Route {
    /// For each `Use`, the domain's count of departures when `peer` was last found to last.
    stamps: [AtomicU64; 2],
    peer: [AtomicU64; 2],
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The last connection, which may have ended.
    peer: Option<Peer>,
    /// A connection to whoever has the port, who is not known until it is up.
    pending: Option<Peer>,
    /// Whether `peer` was still coming up at the last use, which was a peek.
    is_peek_waiting: bool,
    standing: Standing,
}

impl Default for Route {
    fn default() -> Self {
        Self {
            stamps: [STALE; 2].map(From::from),
            peer: Default::default(),
            state: Mutex::default(),
        }
    }
}

impl Route {
    /// The peer, unless `endpoint` has counted a departure since it was looked at.
    #[inline(always)]
    pub fn cached(&self, endpoint: &Endpoint, purpose: Use) -> Option<Peer> {
        let (stamp, departures) = (&self.stamps[purpose as usize], endpoint.departures());
        if stamp.load(Acquire) != departures {
            return None;
        }
        let bits = [self.peer[0].load(Acquire), self.peer[1].load(Acquire)];
        // Another thread may have connected again between those two.
        (stamp.load(Acquire) == departures).then(|| Peer::from_bits(bits))
    }

    fn cache(&self, peer: Peer, purpose: Use, departures: u64) {
        let words = || self.peer.iter().zip(peer.to_bits());
        if words().any(|(word, bits)| word.load(Acquire) != bits) {
            self.invalidate();
            words().for_each(|(word, bits)| word.store(bits, Release));
        }
        self.stamps[purpose as usize].store(departures, Release);
    }

    fn invalidate(&self) {
        self.stamps.iter().for_each(|stamp| stamp.store(STALE, Release));
    }

    pub fn reset(&self) {
        let mut state = lock(&self.state);
        self.invalidate();
        *state = State::default();
    }

    /// The last connection, if there has been one.
    pub fn last(&self) -> Option<Peer> {
        lock(&self.state).peer
    }

    /// The address of the last connection.
    pub fn address(&self) -> Address {
        Peer::from_bits(self.peer.each_ref().map(|word| word.load(Acquire))).address()
    }

    /// Notes that the endpoint with this name has refused a message, and so has closed.
    pub fn refused(&self, name: Name) {
        let mut state = lock(&self.state);
        self.invalidate();
        state.standing = if name.means_port() { Standing::Untried } else { Standing::Closed };
    }

    /// The peer for a send, and what was known of its endpoint until now.
    #[cold]
    pub fn for_send(&self, domain: &Domain, name: Name) -> Result<(Peer, Standing)> {
        domain.take_refusals();
        let mut state = lock(&self.state);
        let departures = domain.tagwire.departures();
        let peer = match state.connect(domain, name) {
            Ok(peer) => peer,
            Err(error) => return Ok((state.failed(domain, error)?, Standing::Untried)),
        };
        check_gaps(domain, peer)?;
        if state.standing == Standing::Closed {
            return Ok((peer, Standing::Closed));
        }
        self.cache(peer, Use::Send, departures);
        Ok((peer, std::mem::replace(&mut state.standing, Standing::Tried)))
    }

    /// The peer for a read or a write.
    #[cold]
    pub fn for_access(&self, domain: &Domain, name: Name) -> Result<Peer> {
        let mut state = lock(&self.state);
        let departures = domain.tagwire.departures();
        match state.connect(domain, name) {
            Ok(peer) => {
                check_gaps(domain, peer)?;
                self.cache(peer, Use::Other, departures);
                Ok(peer)
            }
            Err(error) => state.failed(domain, error),
        }
    }

    /// The peer for a receive of `wanted`, which may yet take what a departed peer has sent.
    #[cold]
    pub fn for_receive(
        &self,
        domain: &Domain,
        name: Name,
        wanted: Match,
        is_peek: bool,
    ) -> Result<Peer> {
        let (endpoint, mut state) = (&domain.tagwire, lock(&self.state));
        let departures = endpoint.departures();
        let last = state.peer.unwrap_or(Peer::unconnected(name.address));
        if has_ended(endpoint, last) {
            let has_message = matches!(endpoint.probe(wanted.from_peer(last)), Ok(Some(_)));
            // A peek does not outlast an attempt to connect, so the next one hears of its failure.
            if has_message || is_peek && std::mem::take(&mut state.is_peek_waiting) {
                return Ok(last);
            }
        }
        match state.connect(domain, name) {
            Ok(peer) => {
                check_gaps(domain, peer)?;
                state.is_peek_waiting =
                    is_peek && endpoint.wait_connected(peer, Duration::ZERO).is_err();
                if !state.is_peek_waiting {
                    self.cache(peer, Use::Other, departures);
                }
                Ok(peer)
            }
            Err(Error::Busy) => Err(AGAIN),
            Err(_) => Ok(last),
        }
    }
}

impl State {
    /// The present connection, or a new one.
    fn connect(&mut self, domain: &Domain, name: Name) -> std::result::Result<Peer, Error> {
        let endpoint = &domain.tagwire;
        let last = self.peer.unwrap_or(Peer::unconnected(name.address));
        let has_ended = has_ended(endpoint, last);
        let peer = match has_ended && name.means_port() {
            true => self.connect_to_port(endpoint, name.address)?,
            false => endpoint.start_connect(last.address())?,
        };
        if has_ended && self.standing == Standing::Tried {
            self.standing = Standing::Untried;
        }
        (self.peer, self.is_peek_waiting) = (Some(peer), false);
        Ok(peer)
    }

    fn connect_to_port(
        &mut self,
        endpoint: &Endpoint,
        mut port: Address,
    ) -> std::result::Result<Peer, Error> {
        // On `emu`, every address of this host means the one that a domain with a port has.
        if !endpoint.address().is_routable() && name::is_this_host(port.socket_addr().ip()) {
            port = Address::new(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port.port()), 0);
        }
        let (peer, wait) = match self.pending.take() {
            Some(peer) => (peer, Duration::ZERO),
            None => (endpoint.start_connect_to_port(port)?, CONNECT_WAIT),
        };
        let connected = endpoint.wait_connected(peer, wait);
        if connected == Err(Error::Timeout) {
            self.pending = Some(peer);
            return Err(Error::Busy);
        }
        connected
    }

    /// What a transfer does when connecting has failed. If there was a connection once, it goes
    /// to that, and so completes with the reason for its end.
    fn failed(&self, domain: &Domain, error: Error) -> Result<Peer> {
        self.peer.filter(|_| error != Error::Busy).ok_or_else(|| {
            domain.faults.print(error);
            error.into()
        })
    }
}

fn has_ended(endpoint: &Endpoint, peer: Peer) -> bool {
    !matches!(endpoint.wait_connected(peer, Duration::ZERO), Ok(_) | Err(Error::Timeout))
}

fn check_gaps(domain: &Domain, peer: Peer) -> Result {
    domain.faults.check(&domain.tagwire, peer.address()).map_err(Errno::from)
}
