//! What the interface says and learns by itself: neighbours, pings and errors.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Interface, now};
use crate::frame::Mac;
use crate::net::carrier::ethernet::arp::{Arp, Operation};
use crate::net::carrier::ethernet::icmp::{self, Report};
use crate::net::carrier::ethernet::icmpv6::{self, ALL_NODES, Message, Mld, solicited_nodes};
use crate::net::carrier::ethernet::neighbours::Claim;
use crate::net::carrier::headers::{ARP, IPV4, IPV6, Ipv6};

/// The most pings, refusals and queries that we answer in one tick of the clock, which is a few
/// milliseconds.
const ANSWERS_PER_TICK: u32 = 64;

impl Interface {
    /// Tells those who knew our address on another NIC, and has any twin answer.
    pub(super) fn announce(&mut self) {
        match self.routes.own.ip() {
            // RFC 5227.
            own @ IpAddr::V4(_) => self.solicit(own, Mac::BROADCAST),
            IpAddr::V6(own) => {
                let (mac, group) = (self.nic.mac(), solicited_nodes(own));
                self.queue_for_group(icmpv6::listener_report(mac, group, Mld::V2));
                self.queue_for_group((group, icmpv6::solicitation(None, group, own)));
                self.queue_for_group((ALL_NODES, icmpv6::advertisement((mac, own), ALL_NODES)));
            }
        }
    }

    /// Asks the NIC at `mac`, or with the broadcast address any, whether it has `ip`.
    #[cold]
    pub(super) fn solicit(&mut self, ip: IpAddr, mac: Mac) {
        match (self.routes.own.ip(), ip) {
            (IpAddr::V4(own), IpAddr::V4(ip)) => {
                let (sender, target) = ((self.nic.mac(), own), (Mac::default(), ip));
                let arp = Arp { operation: Operation::Request, sender, target };
                self.queue(mac, ARP, [&arp.to_bytes()]);
            }
            (IpAddr::V6(own), IpAddr::V6(ip)) => {
                let to = if mac == Mac::BROADCAST { solicited_nodes(ip) } else { ip };
                let mac = if to.is_multicast() { icmpv6::group_mac(to) } else { mac };
                self.queue(mac, IPV6, [&icmpv6::solicitation(Some((self.nic.mac(), own)), to, ip)]);
            }
            _ => {}
        }
    }

    /// `source` is the frame's own sender.
    #[cold]
    pub(super) fn on_arp(&mut self, own: Ipv4Addr, source: Mac, arp: Arp) {
        let ((mac, ip), is_for_us) = (arp.sender, arp.target.1 == own);
        if is_for_us && arp.operation == Operation::Request && ip != own && is_single(mac) {
            let sender = (self.nic.mac(), own);
            let reply = Arp { operation: Operation::Reply, sender, target: arp.sender };
            self.queue(mac, ARP, [&reply.to_bytes()]);
        }
        let claim = match arp.operation {
            _ if !is_for_us => Claim::Overheard,
            // ARP has no checksum, but the frame says the same thing twice.
            Operation::Reply if mac == source => Claim::Answer,
            _ => Claim::Direct,
        };
        self.learn(ip.into(), mac, claim);
    }

    #[cold]
    pub(super) fn on_icmp(&mut self, source: Mac, [peer, own]: [Ipv4Addr; 2], bytes: &[u8]) {
        match icmp::parse(peer, own, bytes) {
            Some(icmp::Message::Echo(reply)) => self.answer(source, IPV4, &reply),
            Some(icmp::Message::Report(report)) => self.on_report(report),
            None => {}
        }
    }

    #[cold]
    pub(super) fn on_icmpv6(&mut self, own: Ipv6Addr, source: Mac, ip: &Ipv6, bytes: &[u8]) {
        let (from, to, group) = (Ipv6Addr::from(ip.from), ip.to.into(), solicited_nodes(own));
        if ![own, group, ALL_NODES].contains(&to) {
            return;
        }
        let (we, is_peer) = ((self.nic.mac(), own), self.routes.own.is_peer(from.into()));
        match icmpv6::parse(ip, bytes) {
            Some(Message::Echo(reply)) if is_peer && to == own => self.answer(source, IPV6, &reply),
            Some(Message::Report(report)) if is_peer && to == own => self.on_report(report),
            // Another NIC is about to take our address.
            Some(Message::Solicitation { target, .. })
                if target == own && from.is_unspecified() =>
            {
                self.queue_for_group((ALL_NODES, icmpv6::advertisement(we, ALL_NODES)));
            }
            Some(Message::Solicitation { target, mac }) if target == own && is_peer => {
                let mac = mac.unwrap_or(source);
                if is_single(mac) {
                    self.queue(mac, IPV6, [&icmpv6::advertisement(we, from)]);
                }
                self.learn(from.into(), mac, Claim::Direct);
            }
            Some(Message::Advertisement { target, mac, is_solicited, overrides }) => {
                let mac = mac.unwrap_or(source);
                if is_solicited && to == own {
                    self.learn(target.into(), mac, Claim::Answer);
                } else if overrides || target == own {
                    self.learn(target.into(), mac, Claim::Overheard);
                }
            }
            Some(Message::Query { group: asked, version })
                if (asked.is_unspecified() || asked == group) && self.may_answer() =>
            {
                self.queue_for_group(icmpv6::listener_report(we.0, group, version));
            }
            _ => {}
        }
    }

    /// Says that nothing has the port of the IP packet that starts with `quoted`.
    #[cold]
    pub(super) fn refuse(&mut self, source: Mac, peer: IpAddr, quoted: &[u8]) {
        match (self.routes.own.ip(), peer) {
            (IpAddr::V4(own), IpAddr::V4(peer)) => {
                self.answer(source, IPV4, &icmp::refusal(own, peer, quoted));
            }
            (IpAddr::V6(own), IpAddr::V6(peer)) => {
                self.answer(source, IPV6, &icmpv6::refusal(own, peer, quoted));
            }
            _ => {}
        }
    }

    fn learn(&mut self, ip: IpAddr, mac: Mac, claim: Claim) {
        if ip == self.routes.own.ip() {
            if mac != self.nic.mac() && !std::mem::replace(&mut self.has_warned_of_twin, true) {
                log!(WARN, "the NIC at {mac} also has this NIC's address, {ip}");
            }
        } else if self.routes.own.is_neighbour(ip) && is_single(mac) {
            self.neighbours.learn(ip, mac, claim, now());
            self.last_route = None;
            // What was held for it goes in this same call, ahead of any later send.
            self.next_retry = Default::default();
        }
    }

    fn on_report(&mut self, Report { sender, to, fate, quote }: Report<'_>) {
        if sender.ip() == self.routes.own.ip() {
            self.hint(sender.port(), fate, to, quote);
        }
    }

    /// Answers by the way that the cause came, which needs no route.
    fn answer(&mut self, mac: Mac, kind: u16, packet: &[u8]) {
        if is_single(mac) && self.may_answer() {
            self.queue(mac, kind, [packet]);
        }
    }

    fn may_answer(&mut self) -> bool {
        let (now, (tick, sent)) = (now(), self.answers);
        let sent = if tick == now { sent } else { 0 };
        self.answers = (now, sent.saturating_add(1));
        sent < ANSWERS_PER_TICK
    }

    fn queue_for_group(&mut self, (group, packet): (Ipv6Addr, Vec<u8>)) {
        self.queue(icmpv6::group_mac(group), IPV6, [&packet]);
    }
}

/// Whether it is the address of one NIC, and not of a group.
fn is_single(mac: Mac) -> bool {
    mac.0[0] & 1 == 0
}
