//! From datagrams to frames.

use std::net::IpAddr;
use std::time::Duration;

use zerocopy::IntoBytes;
use zerocopy::network_endian::U16;

use super::{Interface, now};
use crate::Locator;
use crate::frame::{Frame, Mac};
use crate::net::carrier::ethernet::neighbours::FIRST_WAIT;
use crate::net::carrier::headers::{Ethernet, IPV4, IPV6, Ipv4, Ipv6, UDP, Udp, VLAN};
use crate::net::carrier::hints::Fate;
use crate::net::carrier::{Datagram, Ecn};
use crate::net::put;

/// The most datagrams that wait for a neighbour's address, in all and for one neighbour. More are lost.
const MAX_HELD: usize = 1024;
const MAX_HELD_EACH: usize = 128;

/// A datagram that waits for the Ethernet address of `hop`.
#[derive(Debug)]
pub struct Held {
    hop: IpAddr,
    pub(super) port: u16,
    to: Locator,
    payload: Vec<u8>,
}

impl Interface {
    /// A frame from `port` that ends in room for a payload of `len` bytes, if it can go now. It
    /// must be passed to [`send`](Self::send).
    #[inline]
    pub fn lend(&mut self, port: u16, to: Locator, len: usize) -> Option<Frame> {
        // One more, for a request for an address.
        let wanted = self.lent + 2;
        if len > self.max_payload() || self.nic.tx_room(0, wanted).ok()? < wanted {
            return None;
        }
        let mac = match self.last_route {
            Some((ip, mac)) if ip == to.ip() => mac,
            _ => self.renew_route(to.ip())?,
        };
        let frame = self.datagram_frame(port, mac, to, len)?;
        self.lent += 1;
        Some(frame)
    }

    /// Sends the `lent` frames and then `batch`, from `port`. Returns how many of `batch` were taken.
    #[inline]
    pub fn send(&mut self, port: u16, lent: &mut Vec<Frame>, batch: &[Datagram<'_>]) -> usize {
        if !lent.is_empty() {
            self.lent -= lent.len();
            std::mem::swap(&mut self.outbound, lent);
            self.transmit_queued();
            // Only now, so that the clock is read after the doorbell.
            if let Some((ip, _)) = self.last_route {
                self.renew_route(ip);
            }
        }
        if batch.is_empty() { 0 } else { self.send_routed(port, batch) }
    }

    /// The Ethernet address that leads to `ip`, if it is known. It asks for one that is old.
    fn renew_route(&mut self, ip: IpAddr) -> Option<Mac> {
        if let Some(kernel) = &mut self.kernel {
            self.last_route = kernel.neighbour(ip, now()).map(|mac| (ip, mac));
            return self.last_route.map(|(_, mac)| mac);
        }
        let hop = self.routes.next_hop(ip).filter(|_| ip != self.routes.own.ip())?;
        let mac = self.resolve(ip, hop, now());
        self.transmit();
        mac
    }

    /// The Ethernet address of `hop`, which leads to `ip`. It may queue a request for it.
    #[inline]
    fn resolve(&mut self, ip: IpAddr, hop: IpAddr, now: Duration) -> Option<Mac> {
        let lookup = self.neighbours.look_up(hop, now);
        self.last_route = lookup.mac.map(|mac| (ip, mac));
        if let Some(mac) = lookup.ask {
            self.solicit(hop, mac);
        }
        lookup.mac
    }

    #[inline(never)]
    fn send_routed(&mut self, port: u16, batch: &[Datagram<'_>]) -> usize {
        // Twice, since each may bring a request for an address with it.
        let Ok(room) = self.nic.tx_room(0, self.lent + 2 * batch.len()) else {
            self.wake_all();
            return batch.len();
        };
        let now = now();
        let mut taken = 0;
        while taken < batch.len()
            && self.lent + self.outbound.len() + 2 <= room
            && self.route(port, &batch[taken], now)
        {
            taken += 1;
        }
        self.transmit();
        taken
    }

    /// Gives the NIC the queued frames. Any that it has no room for are lost.
    #[inline(always)]
    pub(super) fn transmit(&mut self) {
        if !self.outbound.is_empty() {
            self.transmit_queued();
        }
    }

    #[inline(never)]
    fn transmit_queued(&mut self) {
        if self.capture.is_on() {
            for frame in &mut self.outbound {
                frame.complete_checksum();
                self.capture.frame(frame);
            }
        }
        if self.nic.transmit(0, &mut self.outbound).is_err() {
            // Their next receive reports it.
            self.wake_all();
        }
        self.outbound.clear();
    }

    /// Starts a datagram on its way, or returns `false` if it must be offered again.
    #[inline]
    fn route(&mut self, port: u16, datagram: &Datagram<'_>, now: Duration) -> bool {
        let ip = datagram.to.ip();
        if datagram.payload.len() > self.max_payload() {
            self.hint(port, Fate::Narrowed(self.max_payload()), datagram.to, datagram.payload);
            return true;
        }
        if ip == self.routes.own.ip() {
            return self.loop_back(port, datagram);
        }
        if let Some(kernel) = &mut self.kernel {
            return match kernel.neighbour(ip, now) {
                Some(mac) => self.queue_datagram(port, mac, datagram),
                None => self.send_through_kernel(port, datagram),
            };
        }
        let Some(hop) = self.routes.next_hop(ip) else {
            self.hint(port, Fate::Unreachable, datagram.to, datagram.payload);
            return true;
        };
        let Some(mac) = self.resolve(ip, hop, now) else {
            self.hold(hop, port, datagram);
            return true;
        };
        self.queue_datagram(port, mac, datagram)
    }

    #[inline]
    fn queue_datagram(&mut self, port: u16, mac: Mac, datagram: &Datagram<'_>) -> bool {
        let Datagram { to, payload } = *datagram;
        let Some(mut frame) = self.datagram_frame(port, mac, to, payload.len()) else {
            return false;
        };
        let start = frame.len() - payload.len();
        frame[start..].copy_from_slice(payload);
        self.outbound.push(frame);
        true
    }

    /// A frame with its headers, and then room for a payload of `len` bytes.
    #[inline(always)]
    fn datagram_frame(&mut self, port: u16, mac: Mac, to: Locator, len: usize) -> Option<Frame> {
        let udp = Udp::new(port, to.port(), len);
        let (total, udp) = (udp.len.get().into(), udp.as_bytes());
        match (self.routes.own.ip(), to.ip()) {
            // With no UDP checksum: the transport's own check is stronger.
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                self.frame(mac, IPV4, [Ipv4::new(from, to, UDP, total).as_bytes(), udp], len)
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let ip = Ipv6::new(from, to, UDP, total);
                let mut frame = self.frame(mac, IPV6, [ip.as_bytes(), udp], len)?;
                // It reads only the headers, and the payload is summed when the frame is sent.
                frame.request_checksum().ok()?;
                Some(frame)
            }
            _ => unreachable!("no route leads to the other family"),
        }
    }

    /// Queues a frame of `parts`, unless they are too long or no frame is free.
    pub(super) fn queue<const N: usize>(&mut self, to: Mac, kind: u16, parts: [&[u8]; N]) {
        let frame = self.frame(to, kind, parts, 0);
        self.outbound.extend(frame);
    }

    /// A frame of `parts` and `room` more bytes.
    #[inline(always)]
    fn frame<const N: usize>(
        &mut self,
        to: Mac,
        kind: u16,
        parts: [&[u8]; N],
        room: usize,
    ) -> Option<Frame> {
        let tag = (self.vlan != 0).then(|| [self.vlan, kind].map(U16::new));
        let ethernet = Ethernet::new(self.nic.mac(), to, if tag.is_some() { VLAN } else { kind });
        let len = size_of::<Ethernet>()
            + tag.as_ref().map_or(0, size_of_val)
            + parts.iter().map(|part| part.len()).sum::<usize>()
            + room;
        let mut frame = self.nic.alloc().filter(|frame| len <= frame.capacity())?;
        frame.set_len(len);
        let mut rest = put(&mut frame, ethernet.as_bytes());
        if let Some(tag) = tag {
            rest = put(rest, tag.as_bytes());
        }
        parts.into_iter().fold(rest, put);
        Some(frame)
    }

    /// No switch sends a frame back to where it came from.
    pub fn loop_back(&mut self, port: u16, datagram: &Datagram<'_>) -> bool {
        let Datagram { to, payload } = *datagram;
        let from = Locator::new(self.routes.own.ip(), port);
        match self.post(to.port(), (from, Ecn::Unmarked), payload) {
            true => {}
            // Another program may have that port.
            false if self.kernel.is_some() => return self.send_through_kernel(port, datagram),
            false => self.hint(port, Fate::Refused, to, payload),
        }
        self.capture.datagram(from, to, payload);
        true
    }

    #[cold]
    fn hold(&mut self, hop: IpAddr, port: u16, datagram: &Datagram<'_>) {
        let alike = self.held.iter().filter(|held| held.hop == hop).count();
        // A port that has more than it would leave free must not take the rest from the others.
        let own = self.held.iter().filter(|held| held.port == port).count();
        if own < MAX_HELD - self.held.len() && alike < MAX_HELD_EACH {
            let payload = datagram.payload.to_vec();
            self.held.push(Held { hop, port, to: datagram.to, payload });
        }
        self.ports.entry(port).and_modify(|port| port.wake_after(FIRST_WAIT));
    }

    /// Sends the held datagrams whose neighbour has answered, asks again for the others, and
    /// drops those that have waited long enough.
    #[cold]
    pub(super) fn retry_held(&mut self, now: Duration) {
        self.next_retry = now + FIRST_WAIT / 2;
        let (mut waiting, mut silent) = (std::mem::take(&mut self.held), Vec::new());
        waiting.retain(|&Held { hop, port, to, ref payload }| {
            if self.neighbours.give_up(hop, now) {
                silent.push(hop);
            }
            // With no hint: a switch with spanning tree blocks a port for 30 s after either host's
            // link comes up, so only the transport's timeout can say that a host is not there.
            if silent.contains(&hop) {
                return false;
            }
            let lookup = self.neighbours.look_up(hop, now);
            if let Some(mac) = lookup.ask {
                self.solicit(hop, mac);
            }
            let datagram = Datagram { to, payload };
            lookup.mac.map(|mac| self.queue_datagram(port, mac, &datagram)).is_none()
        });
        self.held = waiting;
    }
}
