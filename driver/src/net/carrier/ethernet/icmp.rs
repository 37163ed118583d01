//! The ICMP messages that we answer, send or learn from (RFC 792, RFC 1191).
//!
//! `smoltcp` does not read the MTU of "fragmentation needed", so this does without it.

use std::net::{IpAddr, Ipv4Addr};

use zerocopy::{FromBytes, IntoBytes};

use crate::Locator;
use crate::frame::checksum::sum;
use crate::net::carrier::headers::{ICMP, Ipv4, UDP, Udp, is_intact};
use crate::net::carrier::hints::Fate;

const ECHO_REPLY: u8 = 0;
const UNREACHABLE: u8 = 3;
const ECHO: u8 = 8;
const TIME_EXCEEDED: u8 = 11;

const NO_PORT: u8 = 3;
const TOO_LONG: u8 = 4;

pub enum Message<'a> {
    /// A ping, and the IP packet that answers it.
    Echo(Vec<u8>),
    Report(Report<'a>),
}

/// News of a datagram, by either version of ICMP.
pub struct Report<'a> {
    pub sender: Locator,
    pub to: Locator,
    pub fate: Fate,
    /// The start of its payload.
    pub quote: &'a [u8],
}

impl<'a> Report<'a> {
    /// `quoted` starts with the datagram's UDP header.
    pub fn new(fate: Fate, [from, to]: [IpAddr; 2], quoted: &'a [u8]) -> Option<Self> {
        let (udp, quote) = Udp::ref_from_prefix(quoted).ok()?;
        // Padding and extensions may follow a short datagram (RFC 4884).
        let len = usize::from(udp.len.get()).saturating_sub(size_of::<Udp>());
        let (sender, to) = (Locator::new(from, udp.from.get()), Locator::new(to, udp.to.get()));
        Some(Self { sender, to, fate, quote: &quote[..len.min(quote.len())] })
    }
}

/// Reads a message that `peer` sent to `own`.
pub fn parse(peer: Ipv4Addr, own: Ipv4Addr, bytes: &[u8]) -> Option<Message<'_>> {
    let (&[kind, code, _, _, a, b, c, d], data) =
        bytes.split_first_chunk().filter(|_| is_intact(0, bytes))?;
    let fate = match (kind, code) {
        (ECHO, _) => {
            return Some(Message::Echo(packet(own, peer, [ECHO_REPLY, 0, 0, 0, a, b, c, d], data)));
        }
        (UNREACHABLE, NO_PORT) => Fate::Refused,
        (UNREACHABLE, TOO_LONG) => Fate::too_long(own.into(), u16::from_be_bytes([c, d]).into()),
        (UNREACHABLE | TIME_EXCEEDED, _) => Fate::Unreachable,
        _ => return None,
    };
    let (ip, quoted) = Ipv4::split(data).filter(|(ip, _)| ip.protocol == UDP)?;
    Report::new(fate, [ip.from, ip.to].map(IpAddr::from), quoted).map(Message::Report)
}

/// The IP packet which says that nothing has the port of the `quoted` one.
pub fn refusal(own: Ipv4Addr, peer: Ipv4Addr, quoted: &[u8]) -> Vec<u8> {
    packet(own, peer, [UNREACHABLE, NO_PORT, 0, 0, 0, 0, 0, 0], quoted)
}

/// `head` is the type, the code, room for the checksum, and four bytes that depend on the type.
fn packet(from: Ipv4Addr, to: Ipv4Addr, mut head: [u8; 8], data: &[u8]) -> Vec<u8> {
    [head[2], head[3]] = (!sum(sum(0, &head), data)).to_be_bytes();
    [Ipv4::new(from, to, ICMP, head.len() + data.len()).as_bytes(), &head, data].concat()
}
