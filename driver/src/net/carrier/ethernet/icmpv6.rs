//! ICMPv6 (RFC 4443), with neighbour discovery (RFC 4861) and listener reports (RFC 3810).

use std::net::{IpAddr, Ipv6Addr};

use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    Icmpv6DstUnreachable, Icmpv6Message, Icmpv6Packet, Icmpv6Repr, IpProtocol, NdiscNeighborFlags,
    NdiscRepr, RawHardwareAddress,
};
use zerocopy::IntoBytes;

use super::icmp::Report;
use crate::frame::Mac;
use crate::net::carrier::headers::{HOP_BY_HOP, ICMPV6, Ipv6};
use crate::net::carrier::hints::Fate;

pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_MLD_ROUTERS: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x16);

/// Only a packet that no router has forwarded arrives with this hop limit.
const ON_LINK: u8 = 255;

/// The length of an MLDv1 message. Those of MLDv2 are longer.
const MLD_V1_LEN: usize = 24;

pub enum Message<'a> {
    /// A ping, and the IP packet that answers it.
    Echo(Vec<u8>),
    Report(Report<'a>),
    /// Who has `target`? `mac` is the asker's.
    Solicitation {
        target: Ipv6Addr,
        mac: Option<Mac>,
    },
    /// `target` is at `mac`. Unless it `overrides`, it is only for those who have asked.
    Advertisement {
        target: Ipv6Addr,
        mac: Option<Mac>,
        is_solicited: bool,
        overrides: bool,
    },
    /// Who listens to `group`, or if that is unspecified to any?
    Query {
        group: Ipv6Addr,
        version: Mld,
    },
}

#[derive(Clone, Copy)]
pub enum Mld {
    V1,
    V2,
}

/// The group to which solicitations for `ip` go.
pub fn solicited_nodes(ip: Ipv6Addr) -> Ipv6Addr {
    let group = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    Ipv6Addr::from_bits(group.to_bits() | ip.to_bits() & 0xff_ffff)
}

/// The Ethernet address of a group (RFC 2464).
pub fn group_mac(group: Ipv6Addr) -> Mac {
    let [.., a, b, c, d] = group.octets();
    Mac([0x33, 0x33, a, b, c, d])
}

/// Reads the message `bytes` under the header `ip`.
pub fn parse<'a>(ip: &Ipv6, bytes: &'a [u8]) -> Option<Message<'a>> {
    let (from, to) = (ip.from.into(), ip.to.into());
    let message = Icmpv6Packet::new_unchecked(bytes);
    // `smoltcp` knows no query of version 1.
    if bytes.len() >= MLD_V1_LEN && message.msg_type() == Icmpv6Message::MldQuery {
        let version = if bytes.len() == MLD_V1_LEN { Mld::V1 } else { Mld::V2 };
        let query = Message::Query { group: message.mcast_addr(), version };
        return message.verify_checksum(&from, &to).then_some(query);
    }
    let mac = |given: Option<RawHardwareAddress>| Some(Mac(given?.as_bytes().try_into().ok()?));
    let parsed = Icmpv6Repr::parse(&from, &to, &message, &ChecksumCapabilities::default()).ok()?;
    let (fate, header, data) = match parsed {
        Icmpv6Repr::EchoRequest { ident, seq_no, data } => {
            let reply = Icmpv6Repr::EchoReply { ident, seq_no, data };
            return Some(Message::Echo(packet(to, from, reply)));
        }
        Icmpv6Repr::Ndisc(discovery) if ip.hops == ON_LINK => {
            return match discovery {
                NdiscRepr::NeighborSolicit { target_addr: target, lladdr } => {
                    Some(Message::Solicitation { target, mac: mac(lladdr) })
                }
                NdiscRepr::NeighborAdvert { flags, target_addr: target, lladdr } => {
                    let is_solicited = flags.contains(NdiscNeighborFlags::SOLICITED);
                    let overrides = flags.contains(NdiscNeighborFlags::OVERRIDE);
                    Some(Message::Advertisement {
                        target,
                        mac: mac(lladdr),
                        is_solicited,
                        overrides,
                    })
                }
                _ => None,
            };
        }
        Icmpv6Repr::DstUnreachable {
            reason: Icmpv6DstUnreachable::PortUnreachable,
            header,
            data,
        } => (Fate::Refused, header, data),
        Icmpv6Repr::DstUnreachable { header, data, .. }
        | Icmpv6Repr::TimeExceeded { header, data, .. }
        | Icmpv6Repr::ParamProblem { header, data, .. } => (Fate::Unreachable, header, data),
        Icmpv6Repr::PktTooBig { mtu, header, data } => {
            (Fate::too_long(header.dst_addr.into(), mtu as usize), header, data)
        }
        _ => return None,
    };
    let ends = [header.src_addr, header.dst_addr].map(IpAddr::V6);
    let report = Report::new(fate, ends, data);
    report.filter(|_| header.next_header == IpProtocol::Udp).map(Message::Report)
}

/// Asks `to` who has `target`. With no `sender`, it looks for a twin of ours (RFC 4862).
pub fn solicitation(sender: Option<(Mac, Ipv6Addr)>, to: Ipv6Addr, target: Ipv6Addr) -> Vec<u8> {
    let lladdr = sender.map(|(mac, _)| RawHardwareAddress::from_bytes(&mac.0));
    let message = NdiscRepr::NeighborSolicit { target_addr: target, lladdr };
    packet(sender.map_or(Ipv6Addr::UNSPECIFIED, |(_, ip)| ip), to, Icmpv6Repr::Ndisc(message))
}

/// Tells `to`, which has asked unless it is a group, that `own` is at `mac`.
pub fn advertisement((mac, own): (Mac, Ipv6Addr), to: Ipv6Addr) -> Vec<u8> {
    let mut flags = NdiscNeighborFlags::OVERRIDE;
    flags.set(NdiscNeighborFlags::SOLICITED, !to.is_multicast());
    let lladdr = Some(RawHardwareAddress::from_bytes(&mac.0));
    packet(
        own,
        to,
        Icmpv6Repr::Ndisc(NdiscRepr::NeighborAdvert { flags, target_addr: own, lladdr }),
    )
}

/// The IP packet which says that nothing has the port of the `quoted` one.
pub fn refusal(own: Ipv6Addr, peer: Ipv6Addr, quoted: &[u8]) -> Vec<u8> {
    let (kind, code) = (Icmpv6Message::DstUnreachable, Icmpv6DstUnreachable::PortUnreachable);
    let message = sealed(own, peer, &[&[kind.into(), code.into(), 0, 0, 0, 0, 0, 0], quoted]);
    [Ipv6::new(own, peer, ICMPV6, message.len()).as_bytes(), &message].concat()
}

/// Has switches that snoop forward `group` to the NIC at `mac`. Gives the destination too.
pub fn listener_report(mac: Mac, group: Ipv6Addr, version: Mld) -> (Ipv6Addr, Vec<u8>) {
    /// The next header, and a router alert with its padding.
    const OPTIONS: [u8; 8] = [ICMPV6, 0, 5, 2, 0, 0, 1, 0];
    let (to, head): (_, &[u8]) = match version {
        Mld::V1 => (group, &[131, 0, 0, 0, 0, 0, 0, 0]),
        // One record, which excludes no source.
        Mld::V2 => (ALL_MLD_ROUTERS, &[143, 0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0]),
    };
    // The source must be link-local.
    let [a, b, c, d, e, f] = mac.0;
    let from = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, a ^ 2, b, c, 0xff, 0xfe, d, e, f].into();
    let message = sealed(from, to, &[head, &group.octets()]);
    let ip = Ipv6 { hops: 1, ..Ipv6::new(from, to, HOP_BY_HOP, OPTIONS.len() + message.len()) };
    (to, [ip.as_bytes(), &OPTIONS, &message].concat())
}

fn sealed(from: Ipv6Addr, to: Ipv6Addr, parts: &[&[u8]]) -> Vec<u8> {
    let mut message = Icmpv6Packet::new_unchecked(parts.concat());
    message.fill_checksum(&from, &to);
    message.into_inner()
}

fn packet(from: Ipv6Addr, to: Ipv6Addr, message: Icmpv6Repr<'_>) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    let checksums = ChecksumCapabilities::default();
    message.emit(&from, &to, &mut Icmpv6Packet::new_unchecked(&mut bytes), &checksums);
    [Ipv6 { hops: ON_LINK, ..Ipv6::new(from, to, ICMPV6, bytes.len()) }.as_bytes(), &bytes].concat()
}
