//! Puts a link's packets back in order, once each.

use std::collections::VecDeque;

use super::pieces::Pieces;
use super::pool::PacketPool;
use super::records::Reader;
use super::round_trip::RoundTrip;
use super::sequence::Sequence;
use super::sinks::Sinks;
use super::wire::{Body, Piece, SPAN};
use super::{Violation, receipts};
use crate::context::{Events, Link};

/// What is left to do for a packet when its turn comes.
#[derive(Debug)]
enum Step<B> {
    Read(B),
    /// Bulk data is placed on arrival, in any order.
    Nothing,
    Finish(u64),
    Close,
}

/// What became of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Delivered,
    /// It came early, or filled a gap.
    Reordered,
    Duplicate,
    /// It came early, and there is no memory to keep it in.
    NoRoom,
    /// The peer's `Close` has had its turn.
    Closed,
}

/// The receiving half of a link.
#[derive(Debug)]
pub struct Reassembly {
    next: Sequence,
    /// Packets from `next` on, up to the last that came early.
    early: VecDeque<Option<Step<Vec<u8>>>>,
    pieces: Pieces,
    reader: Reader,
    pub sinks: Sinks,
}

impl Default for Reassembly {
    fn default() -> Self {
        let (early, pieces, reader, sinks) = Default::default();
        Self { next: Sequence::FIRST, early, pieces, reader, sinks }
    }
}

impl Reassembly {
    /// The first packet that is lacking.
    #[inline]
    pub fn next(&self) -> Sequence {
        self.next
    }

    #[inline]
    pub fn has_gaps(&self) -> bool {
        !self.early.is_empty()
    }

    /// Whether more must come before all that has come can be used.
    pub fn is_waiting(&self) -> bool {
        self.has_gaps() || !self.sinks.is_empty()
    }

    /// Appends the list of the packets after [`next`](Self::next) that have come.
    pub fn write_receipts(&self, packet: &mut Vec<u8>) {
        receipts::write(self.early.iter().skip(1).map(Option::is_some), packet);
    }

    /// Takes in a piece, and gives back its packet if that is complete.
    pub fn join(&mut self, piece: &Piece, bytes: &[u8]) -> Option<Vec<u8>> {
        self.pieces.add(piece, bytes, self.next)
    }

    /// Takes in a numbered packet, and delivers all that it makes contiguous.
    #[inline]
    pub fn accept(
        &mut self,
        link: Link,
        (sequence, body, last): (Sequence, Body<'_>, bool),
        (pool, path): (&mut PacketPool, &RoundTrip),
        events: &mut impl Events,
    ) -> Result<Fate, Violation> {
        let index = match sequence.since(self.next) {
            Some(SPAN..) => return Err(Violation),
            Some(index) if self.early.get(index).is_none_or(Option::is_none) => index,
            _ => return Ok(Fate::Duplicate),
        };
        let step = match body {
            Body::Messages(bytes) => Step::Read(bytes),
            Body::Bulk(placement, bytes) => {
                self.sinks.place(placement, bytes);
                if last { Step::Finish(placement.ticket.get()) } else { Step::Nothing }
            }
            Body::Close => Step::Close,
            Body::Ack(_) => return Err(Violation),
        };
        if index > 0 {
            return Ok(self.keep(index, step, pool, path));
        }
        let mut fate = self.take_turn(link, &step, events)?;
        while fate != Fate::Closed && self.early.pop_front().is_some() {
            let Some(step) = self.early.front_mut().and_then(Option::take) else {
                return Ok(Fate::Reordered);
            };
            let outcome = self.take_turn(link, &step, events);
            if let Step::Read(buffer) = step {
                pool.give(buffer);
            }
            fate = outcome?;
        }
        Ok(fate)
    }

    #[inline]
    fn take_turn(
        &mut self,
        link: Link,
        step: &Step<impl AsRef<[u8]>>,
        events: &mut impl Events,
    ) -> Result<Fate, Violation> {
        self.next = self.next.plus(1);
        match step {
            Step::Read(bytes) => self.reader.read(link, bytes.as_ref(), events)?,
            Step::Nothing => {}
            Step::Finish(ticket) => self.sinks.finish(link, *ticket, events),
            Step::Close => return Ok(Fate::Closed),
        }
        Ok(Fate::Delivered)
    }

    #[cold]
    fn keep(
        &mut self,
        index: usize,
        step: Step<&[u8]>,
        pool: &mut PacketPool,
        path: &RoundTrip,
    ) -> Fate {
        let is_full = if path.may_be_long() { pool.is_full() } else { pool.is_exhausted() };
        let step = match step {
            Step::Read(_) if is_full => return Fate::NoRoom,
            Step::Read(bytes) => {
                let mut buffer = pool.take(bytes.len());
                buffer.extend_from_slice(bytes);
                Step::Read(buffer)
            }
            Step::Nothing => Step::Nothing,
            Step::Finish(ticket) => Step::Finish(ticket),
            Step::Close => Step::Close,
        };
        if self.early.len() <= index {
            self.early.resize_with(index + 1, || None);
        }
        self.early[index] = Some(step);
        Fate::Reordered
    }

    /// Drops the packets that came early.
    pub fn abandon(&mut self, pool: &mut PacketPool) {
        for step in self.early.drain(..) {
            if let Some(Step::Read(buffer)) = step {
                pool.give(buffer);
            }
        }
    }

    pub fn shrink(&mut self) {
        self.early.shrink_to_fit();
        self.pieces = Pieces::default();
        self.sinks.shrink();
    }
}
