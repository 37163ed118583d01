//! The carrier and the clock of a simulated host.

use std::mem::take;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::LazyLock;
use std::time::Duration;

use tagwire_driver::context::{Contexts, Events};
use tagwire_driver::net::carrier::{Arrival, Carrier, Datagram, MAX_QUOTE};
use tagwire_driver::net::{Clock, Nanos, Network};
use tagwire_driver::{Error, Job, Key, Locator};
use tagwire_os::Event;

use crate::world::{IP_OVERHEAD, Packet, World};

/// Nobody sleeps on a descriptor in virtual time: [`World::next`] says who is awake.
static QUIET: LazyLock<Event> = LazyLock::new(|| Event::new().expect("a descriptor is free"));

/// The driver's contexts on a simulated host.
pub type Endpoint = Network<SimCarrier, SimClock>;

/// So many packets always fit a ring that is empty.
const MAX_LENT: usize = 4;

/// A simulated host's port, and the buffers that it has lent.
#[derive(Debug)]
pub struct SimCarrier(World, usize, Vec<Packet>);

/// A simulated host's clock.
#[derive(Debug)]
pub struct SimClock(World, usize);

impl World {
    /// Opens an armed endpoint on a host, which has no other.
    pub fn open(&self, host: usize, job: Job, timeout: Nanos) -> Endpoint {
        let random = {
            let mut state = self.state();
            let count = state.hosts.len().max(host + 1);
            state.hosts.resize_with(count, Default::default);
            state.random.u64(..)
        };
        let (carrier, clock) =
            (SimCarrier(self.clone(), host, Vec::new()), SimClock(self.clone(), host));
        let key = self.state().conditions.key.map(|byte| Key::from_bytes([byte; 32]));
        let mut endpoint = Network::over(
            carrier,
            clock,
            (job, key.as_ref()),
            Duration::from_nanos(timeout),
            random,
        );
        endpoint.arm();
        endpoint
    }

    /// Ends an endpoint with no word to its peers.
    pub fn crash(&self, host: usize, endpoint: Endpoint) {
        let was = std::mem::replace(&mut self.state().hosts[host].cut_off, true);
        drop(endpoint);
        self.cut_off(host, was);
    }
}

/// Does what a sleeper does on waking.
pub fn wake(contexts: &mut impl Contexts, events: &mut impl Events) {
    contexts.service();
    contexts.arm();
    while contexts.poll(events) {}
}

impl Carrier for SimCarrier {
    fn local(&self) -> Locator {
        World::socket(self.1).into()
    }

    fn max_payload(&mut self, _: IpAddr) -> usize {
        self.0.state().conditions.mtu - IP_OVERHEAD
    }

    fn backlog(&self) -> usize {
        self.0.state().conditions.backlog
    }

    fn lend(&mut self, to: Locator, len: usize) -> Option<&mut [u8]> {
        let has_room = self.2.len() < MAX_LENT && self.0.state().is_cable_free(self.1);
        let from = self.local();
        // Not zeros, so that a byte which is left unwritten shows.
        has_room
            .then(|| &mut self.2.push_mut(Packet { from, to, bytes: vec![0xa5; len] }).bytes[..])
    }

    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let (mut state, from) = (self.0.state(), self.local());
        assert!(self.2.drain(..).all(|packet| state.send(self.1, packet)));
        let send = |datagram: &&Datagram<'_>| {
            let bytes = datagram.payload.to_vec();
            state.send(self.1, Packet { from, to: datagram.to, bytes })
        };
        batch.iter().take_while(send).count()
    }

    fn receive(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        let (mut packets, narrowed, refused) = {
            let host = &mut self.0.state().hosts[self.1];
            (take(&mut host.inbox), take(&mut host.narrowed), take(&mut host.refused))
        };
        for (packet, ecn) in &mut packets {
            deliver(Arrival::Payload(packet.from, &mut packet.bytes, *ecn));
        }
        for (Packet { to, bytes, .. }, longest) in &narrowed {
            deliver(Arrival::Narrowed(*to, &bytes[..bytes.len().min(MAX_QUOTE)], *longest));
        }
        for Packet { to, bytes, .. } in &refused {
            deliver(Arrival::Refused(*to, &bytes[..bytes.len().min(MAX_QUOTE)]));
        }
        Ok(packets.len() + narrowed.len() + refused.len())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        QUIET.as_fd()
    }

    fn arm(&mut self) {}

    fn disarm(&mut self) {}
}

impl Clock for SimClock {
    fn now(&self) -> Nanos {
        self.0.now()
    }

    fn set_alarm(&mut self, at: Nanos) {
        self.0.state().set_alarm(self.1, at);
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        QUIET.as_fd()
    }
}
