//! The memory that one client shares with the service: a [`ring`](super::ring) each way.

use std::sync::Arc;

use tagwire_os::{Fixed, Mapping};

use super::ring::OVERHEAD;
use crate::Locator;
use crate::net::carrier::hints::Fate;
use crate::net::carrier::{Arrival, Ecn};

/// The size of the ring to the service. It is short, since what waits there is only delayed.
pub const TRANSMIT: usize = OVERHEAD + (256 << 10);
/// The size of the ring to the client.
pub const RECEIVE: usize = OVERHEAD + (1 << 20);
/// Where that starts. The other comes first.
pub const RECEIVE_AT: usize = TRANSMIT.next_multiple_of(4096);
/// The size of the file: whole pages, of any size.
pub const FILE_LEN: usize = (RECEIVE_AT + RECEIVE).next_multiple_of(64 << 10);

/// The most credit that a client may grant. The rest of its ring is for packets that take none.
pub(super) const BACKLOG: usize = (RECEIVE - OVERHEAD) / 2;

/// The two rings, unless the mapping is too short for them.
pub(super) fn split(mapping: &Arc<Mapping>) -> Option<(Fixed<TRANSMIT>, Fixed<RECEIVE>)> {
    Fixed::new(Arc::clone(mapping)).zip(Fixed::at(Arc::clone(mapping), RECEIVE_AT))
}

// The notes of the receive ring's records.
const UNMARKED: u32 = 0;
const MARKED: u32 = 1;
const REFUSED: u32 = 2;
const UNREACHABLE: u32 = 3;
/// Plus the longest payload that would have passed.
const NARROWED: u32 = 4;

#[inline]
pub(super) fn payload_note(ecn: Ecn) -> u32 {
    if ecn == Ecn::Marked { MARKED } else { UNMARKED }
}

pub(super) fn hint_note(fate: Fate) -> u32 {
    match fate {
        Fate::Refused => REFUSED,
        Fate::Unreachable => UNREACHABLE,
        Fate::Narrowed(longest) => NARROWED + longest.min(u16::MAX.into()) as u32,
    }
}

#[inline]
pub(super) fn arrival(peer: Locator, note: u32, bytes: &mut [u8]) -> Arrival<'_> {
    match note {
        UNMARKED => Arrival::Payload(peer, bytes, Ecn::Unmarked),
        MARKED => Arrival::Payload(peer, bytes, Ecn::Marked),
        REFUSED => Arrival::Refused(peer, bytes),
        UNREACHABLE => Arrival::Unreachable(peer, bytes),
        NARROWED.. => Arrival::Narrowed(peer, bytes, (note - NARROWED) as usize),
    }
}
