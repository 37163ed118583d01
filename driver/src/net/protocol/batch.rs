//! Finished packets on their way to the carrier.

use std::net::IpAddr;
use std::ops::Range;

use zerocopy::{FromBytes, IntoBytes};

use super::session::Session;
use super::wire::{Envelope, Kind, Piece, Status};
use crate::Locator;
use crate::net::carrier::{Carrier, Datagram, MAX_PAYLOAD, MIN_PAYLOAD};
use crate::net::put;

/// The most packets that one segmentation offload takes on every kernel.
const PACKETS: usize = 64;

/// Replies that keep no state may overfill a batch up to this many packets.
const PACKETS_WITH_REPLIES: usize = 256;

/// What the protocol asks of a [`Carrier`] while it writes packets.
pub trait Outlet {
    fn max_payload(&mut self, peer: IpAddr) -> usize;
    fn lend(&mut self, to: Locator, len: usize) -> Option<&mut [u8]>;
}

impl<C: Carrier> Outlet for C {
    fn max_payload(&mut self, peer: IpAddr) -> usize {
        Carrier::max_payload(self, peer)
    }

    fn lend(&mut self, to: Locator, len: usize) -> Option<&mut [u8]> {
        Carrier::lend(self, to, len)
    }
}

/// Stands in for a carrier that is not at hand.
pub struct NoOutlet;

impl Outlet for NoOutlet {
    fn max_payload(&mut self, _: IpAddr) -> usize {
        MIN_PAYLOAD
    }

    fn lend(&mut self, _: Locator, _: usize) -> Option<&mut [u8]> {
        None
    }
}

/// About as many packets as one system call or doorbell sends. They lie in the carrier's buffers
/// for as long as it lends them, and from then on end to end in the batch's own.
#[derive(Debug, Default)]
pub struct Batch {
    /// How many packets there are in both places, and their bytes.
    count: usize,
    size: usize,
    /// It only grows, so that nothing has to be cleared.
    bytes: Vec<u8>,
    packets: Vec<(Locator, Range<usize>)>,
    /// How many of those the carrier has taken.
    taken: usize,
}

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline]
    pub fn has_room(&self, size: usize) -> bool {
        // Packets too long to share an offload may follow short ones.
        self.count < PACKETS && self.size + size.min(MAX_PAYLOAD / 2) <= MAX_PAYLOAD
    }

    /// Adds and seals a packet of a link. `write` fills the `len` bytes that follow the envelope.
    ///
    /// One that is longer than `limit` is cut into pieces. That happens to packets which were
    /// numbered before their path narrowed.
    #[inline(always)]
    pub fn push(
        &mut self,
        (session, outlet): (&mut Session, &mut dyn Outlet),
        (kind, flags): (Kind, u8),
        (len, limit): (usize, usize),
        write: impl FnOnce(&mut [u8]),
    ) {
        let (len, mut whole) = (size_of::<Envelope>() + len, Vec::new());
        let packet = if len > limit {
            whole.resize(len, 0);
            &mut whole
        } else {
            self.room(session.to, len, outlet)
        };
        write(put(packet, session.envelope(kind, flags).as_bytes()));
        if len > limit { self.cut((session, outlet), &whole, limit) } else { session.seal(packet) }
    }

    #[inline(always)]
    fn room<'a>(&'a mut self, to: Locator, len: usize, outlet: &'a mut dyn Outlet) -> &'a mut [u8] {
        (self.count, self.size) = (self.count + 1, self.size + len);
        // Lent buffers leave first, and no packet may overtake another.
        let start = match self.packets.last() {
            Some((_, last)) => last.end,
            None => match outlet.lend(to, len) {
                Some(room) => return room,
                None => 0,
            },
        };
        if self.bytes.len() < start + len {
            self.bytes.resize(start + len, 0);
        }
        self.packets.push((to, start..start + len));
        &mut self.bytes[start..start + len]
    }

    #[cold]
    fn cut(
        &mut self,
        (session, outlet): (&mut Session, &mut dyn Outlet),
        whole: &[u8],
        limit: usize,
    ) {
        let status = Status::ref_from_prefix(&whole[size_of::<Envelope>()..]);
        let sequence = status.expect("only numbered packets are that long").0.sequence;
        let step = limit - size_of::<Envelope>() - size_of::<Piece>();
        for (index, bytes) in whole.chunks(step).enumerate() {
            let (offset, total) = ((index * step) as u16, whole.len() as u16);
            let piece = Piece { sequence, offset: offset.into(), total: total.into() };
            let lengths = (size_of::<Piece>() + bytes.len(), limit);
            self.push((session, outlet), (Kind::Piece, 0), lengths, |room| {
                put(room, piece.as_bytes()).copy_from_slice(bytes);
            });
        }
    }

    /// Adds a finished packet that may as well be lost, if there is room.
    pub fn reply(&mut self, to: Locator, packet: &[u8]) {
        if self.count < PACKETS_WITH_REPLIES {
            self.room(to, packet.len(), &mut NoOutlet).copy_from_slice(packet);
        }
    }

    /// Offers the packets to `send`, which says how many it took. Tells whether all are gone.
    #[inline(always)]
    pub fn flush(&mut self, mut send: impl FnMut(&[Datagram<'_>]) -> usize) -> bool {
        let is_gone = match self.packets[..] {
            [] => self.count == 0 || send(&[]) == 0,
            [(to, ref only)] => send(&[Datagram { to, payload: &self.bytes[only.clone()] }]) == 1,
            _ => self.offer_all(send),
        };
        if is_gone {
            self.packets.clear();
            (self.count, self.size, self.taken) = (0, 0, 0);
        }
        is_gone
    }

    #[inline(never)]
    fn offer_all(&mut self, mut send: impl FnMut(&[Datagram<'_>]) -> usize) -> bool {
        while self.taken < self.packets.len() {
            let rest = &self.packets[self.taken..];
            let datagram = |index: usize| {
                let (to, range) = &rest[index.min(rest.len() - 1)];
                Datagram { to: *to, payload: &self.bytes[range.clone()] }
            };
            let offered = rest.len().min(PACKETS);
            let taken = match offered {
                ..=8 => send(&std::array::from_fn::<_, 8, _>(datagram)[..offered]),
                _ => send(&std::array::from_fn::<_, PACKETS, _>(datagram)[..offered]),
            };
            self.taken += taken;
            if taken < offered {
                return false;
            }
        }
        true
    }
}
