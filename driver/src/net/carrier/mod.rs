//! Carriers move UDP payloads to and from [`Locator`]s.
//!
//! A carrier promises no more than a wire does: a payload may be lost, repeated, overtaken or
//! damaged. The transport above checks each one, and makes links of them.

mod any;
mod capture;
mod ethernet;
mod headers;
mod hints;
#[cfg(test)]
mod tests;
mod udp;

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

pub use any::{AnyCarrier, is_ipv6, open};
pub use ethernet::{service, take_endpoint_options};

use crate::context::Cause;
use crate::{Error, Locator};

/// The longest payload of any UDP datagram over IPv4.
pub const MAX_PAYLOAD: usize = 65_507;

/// [`Carrier::max_payload`] is never less: what fits the 576 bytes that every IPv4 host takes.
pub const MIN_PAYLOAD: usize = 548;

/// A payload to send.
#[derive(Clone, Copy, Debug)]
pub struct Datagram<'a> {
    /// Where it goes.
    pub to: Locator,
    /// Its bytes.
    pub payload: &'a [u8],
}

/// The most of a payload that a hint quotes.
pub const MAX_QUOTE: usize = 512;

/// What routers have said of a packet (RFC 3168). Carriers send every payload as ECT(0).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    /// Nothing.
    Unmarked,
    /// CE: it met congestion.
    Marked,
}

impl Ecn {
    /// From IPv4's type of service, or IPv6's traffic class.
    #[inline]
    fn of(class: u8) -> Self {
        if class & 3 == 3 { Self::Marked } else { Self::Unmarked }
    }
}

/// What [`Carrier::receive`] found. Bytes are lent for the call only.
///
/// All but a payload are hints, which may be late, missing or forged. Each has the destination of
/// a payload of ours, and as much of that payload's start as was quoted: at most [`MAX_QUOTE`]
/// bytes, and from some routers none. A hint of the carrier's own quotes the payload too.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival<'a> {
    /// A payload from this sender. It is decrypted in place, so nothing else may write it.
    Payload(Locator, &'a mut [u8], Ecn),
    /// This destination's host answered that nothing has the port.
    Refused(Locator, &'a [u8]),
    /// No route or neighbour leads to this destination's host, for now.
    Unreachable(Locator, &'a [u8]),
    /// The path to this destination's host takes no payload longer than this. The carrier does not
    /// act on that, as only the transport can tell whether the quote is genuine.
    Narrowed(Locator, &'a [u8], usize),
}

/// One UDP port on one device. No call blocks.
pub trait Carrier: Send {
    /// The address and port that peers send to.
    fn local(&self) -> Locator;

    /// The longest payload that this device and its route to `peer` take. The rest of the path
    /// may take less. It can cost system calls: ask once for each link.
    fn max_payload(&mut self, peer: IpAddr) -> usize;

    /// About how many payload bytes can wait to be received before more are dropped, if they
    /// come in payloads of the longest size.
    fn backlog(&self) -> usize;

    /// A transmit token: room for one payload of `len` bytes in the device's own memory, which
    /// spares a copy. Fill all of it. It leaves with the next [`send`](Self::send).
    ///
    /// With `None`, pass the payload to `send` instead.
    #[inline]
    fn lend(&mut self, _to: Locator, _len: usize) -> Option<&mut [u8]> {
        None
    }

    /// Sends all that was [lent](Self::lend), and then from the front of `batch`, which may be
    /// empty. Returns how many of `batch` were taken. The rest found the device full: offer them
    /// again later. One that can never be sent counts as taken, and lost.
    ///
    /// A run of equal sizes to one destination, of which the last may be shorter, is cheapest.
    fn send(&mut self, batch: &[Datagram<'_>]) -> usize;

    /// Delivers a bounded batch of what has arrived, and returns how many. It also does the
    /// carrier's own work, such as ARP. An error means that the device has failed for good.
    fn receive(&mut self, deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error>;

    /// Why a link ends whose peer has not been heard for too long, if it ends now.
    #[inline]
    fn silence(&self) -> Cause {
        Cause::Silent
    }

    /// Quiet unless armed.
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Until [`disarm`](Self::disarm), makes the descriptor readable whenever
    /// [`receive`](Self::receive) has work. Receive once more after this, and sleep only if
    /// nothing came. After a wake-up, which may be empty, arm again.
    ///
    /// Room to send wakes nobody: after a short [`send`](Self::send), sleep on a timer.
    fn arm(&mut self);

    /// Goes back to polling.
    fn disarm(&mut self);
}

/// Whether `ip` can be the address of one host.
#[inline]
pub(crate) fn is_host(ip: IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.octets()[0] != 0 && !ip.is_multicast() && !ip.is_broadcast(),
        IpAddr::V6(ip) => {
            !ip.is_unspecified() && !ip.is_multicast() && ip.to_ipv4_mapped().is_none()
        }
    }
}
