//! From frames to ports.

use std::net::IpAddr;
use std::ops::Range;

use super::{Interface, now};
use crate::frame::{Frame, Mac};
use crate::net::carrier::ethernet::arp::Arp;
use crate::net::carrier::ethernet::port::ReceiveBatch;
use crate::net::carrier::headers::{ARP, Ethernet, ICMP, ICMPV6, IPV4, IPV6, Ipv4, Ipv6, UDP, Udp};
use crate::net::carrier::{Ecn, MAX_QUOTE};
use crate::{Error, Locator};

/// The most frames that one call takes from a queue.
const BATCH: usize = 32;

impl Interface {
    /// Fills `batch` with what has come for `port`, and deals with all else that has come.
    pub fn collect(&mut self, port: u16, batch: &mut ReceiveBatch) -> Result<(), Error> {
        while let Some((.., frame)) = batch.frames.pop() {
            self.nic.recycle(frame);
        }
        for queue in 0..self.nic.queues() {
            match self.nic.receive(queue, &mut self.inbound, BATCH) {
                Ok(0) => {}
                Ok(count) => self.sort(port, batch, count),
                Err(error) => {
                    self.inbound.clear();
                    self.wake_all();
                    return Err(error);
                }
            }
        }
        self.collect_from_kernel();
        if !self.held.is_empty() && now() >= self.next_retry {
            self.retry_held(now());
        }
        self.transmit();
        if let Some(port) = self.ports.get_mut(&port) {
            port.hand_over(batch);
        }
        Ok(())
    }

    #[inline]
    fn sort(&mut self, port: u16, batch: &mut ReceiveBatch, count: usize) {
        let mut inbound = std::mem::take(&mut self.inbound);
        for frame in inbound.drain(..) {
            self.capture.frame(&frame);
            match self.examine(port, &frame) {
                Some((from, place)) => batch.frames.push((from, place, frame)),
                None => self.nic.recycle(frame),
            }
        }
        self.inbound = inbound;
        if count == BATCH {
            // The frames that are left will raise no interrupt, and these may all be noise.
            self.wake_all();
        }
    }

    /// Gives the sender and place of a payload for `port`. Any other frame is dealt with here.
    #[inline]
    fn examine(&mut self, port: u16, frame: &Frame) -> Option<((Locator, Ecn), Range<usize>)> {
        let (ethernet, kind, packet) = Ethernet::split(frame, self.vlan)?;
        // A virtual link leaves a kernel's checksums unfinished, and AF_XDP does not say which.
        // The transport's own check is stronger.
        let verified = frame.is_checksum_verified() || self.kernel.is_some();
        let source = Mac(ethernet.from);
        let (own, is_for_us) = (self.routes.own, ethernet.to == self.nic.mac().0);
        let (sender, class, (udp, payload)) = match (kind, own.ip()) {
            (IPV4, IpAddr::V4(ours)) if is_for_us => {
                let (ip, contents) = Ipv4::parse(packet)?;
                if ip.to != ours.octets() || !own.is_peer(ip.from.into()) {
                    return None;
                } else if ip.protocol != UDP {
                    if ip.protocol == ICMP {
                        self.on_icmp(source, [ip.from.into(), ours], contents);
                    }
                    return None;
                }
                (ip.from.into(), ip.service, Udp::parse([&ip.from, &ip.to], contents, verified)?)
            }
            (IPV6, IpAddr::V6(ours)) if is_for_us || ethernet.to.starts_with(&[0x33, 0x33]) => {
                let (ip, protocol, contents) = Ipv6::parse(packet)?;
                if protocol == ICMPV6 {
                    self.on_icmpv6(ours, source, ip, contents);
                }
                let is_ours = is_for_us && ip.to == ours.octets() && own.is_peer(ip.from.into());
                if protocol != UDP || !is_ours {
                    return None;
                }
                (ip.from.into(), ip.class(), Udp::parse([&ip.from, &ip.to], contents, verified)?)
            }
            (ARP, IpAddr::V4(ours)) => {
                self.on_arp(ours, source, Arp::parse(packet)?);
                return None;
            }
            _ => return None,
        };
        let from = (Locator::new(sender, udp.from.get()), Ecn::of(class));
        let start = payload.as_ptr().addr() - frame.as_ptr().addr();
        if udp.to == port {
            return Some((from, start..start + payload.len()));
        }
        match self.ports.get_mut(&udp.to.get()) {
            Some(other) => other.post(from, payload),
            None if self.clients.post(udp.to.get(), from, payload) => {}
            None => {
                let quoted = frame.len() - packet.len()..start + payload.len().min(MAX_QUOTE);
                self.refuse(source, sender, &frame[quoted]);
            }
        }
        None
    }
}
