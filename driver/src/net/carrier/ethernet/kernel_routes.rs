//! The routes and neighbours of an interface that stays Linux's, as the kernel last told them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use tagwire_os::netlink::{Neighbour, Netlink};

use crate::OsError;
use crate::frame::Mac;

/// How long the kernel's word is trusted.
const FRESH_FOR: Duration = Duration::from_secs(1);

const MAX_HOSTS: usize = 1 << 16;

/// How packets get to a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// In frames of our own, to this neighbour.
    Direct(Mac),
    /// Through the kernel for now, which makes it ask for the neighbour.
    Asking,
    /// Through the kernel: to this host, by another interface, or nowhere.
    Elsewhere,
}

/// Times count from any fixed moment.
#[derive(Debug)]
pub struct KernelRoutes {
    netlink: Netlink,
    interface: u32,
    own: IpAddr,
    /// Each with the time until which it holds.
    ways: BTreeMap<IpAddr, (Way, Duration)>,
}

impl KernelRoutes {
    pub fn new(interface: u32, own: IpAddr) -> Result<Self, OsError> {
        Ok(Self { netlink: Netlink::new()?, interface, own, ways: BTreeMap::new() })
    }

    #[inline]
    pub fn way(&mut self, ip: IpAddr, now: Duration) -> Way {
        match self.ways.get(&ip) {
            Some(&(way, until)) if now < until => way,
            _ => self.ask(ip, now),
        }
    }

    #[cold]
    fn ask(&mut self, ip: IpAddr, now: Duration) -> Way {
        let route = self.netlink.route(self.own, ip, self.interface);
        let route = route.filter(|route| route.interface == self.interface);
        let way = match route.map(|route| self.netlink.neighbour(route)) {
            Some(Some(Neighbour { mac, is_stale: false })) => Way::Direct(Mac(mac)),
            // The kernel does not see our frames, so it would never check a stale neighbour.
            Some(_) => Way::Asking,
            None => Way::Elsewhere,
        };
        if self.ways.len() == MAX_HOSTS {
            self.ways.clear();
        }
        self.ways.insert(ip, (way, if way == Way::Asking { now } else { now + FRESH_FOR }));
        way
    }
}
