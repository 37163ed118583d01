//! A receive context's memory: a ring of variable-length records, and the credit for it.
//!
//! One peer writes records here and one driver reads them. A record's first word says which lap of
//! the ring wrote it, so a short message costs one cache line and no shared index.
//!
//! A *position* counts bytes from the link's start, [`LAP`] for each lap. A record never wraps: the
//! last one of a lap runs on into spare room, and the next starts at the top.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_os::{View, likely};

use super::memory::Memory;
use super::pool;

/// The bytes of the ring, with its spare room and flags.
pub const LAP: u64 = 32 << 10;
/// The position of the first record. Fresh memory passes for lap zero.
pub const START: u64 = LAP;
/// Records start at multiples of this.
pub const ALIGN: usize = 64;
/// The bytes of the shortest header.
pub const SHORT_HEADER: usize = 16;
/// The longest payload of a record.
pub const MAX_PAYLOAD: usize = 1024;
/// The bytes of a record with any header and a word of payload.
pub const SMALL_RECORD: u64 = span(LONG_HEADER + 8);
/// The size of the whole. The link's [reserve](pool) follows the ring.
pub const LEN: usize = LAP as usize + pool::RESERVE_BLOCKS * pool::BLOCK;

/// Where the receiver returns credit.
const CREDIT: usize = LAP as usize - 256;
/// Not zero while the receiver wants the bell rung for the next record or credit.
pub(super) const PARKED: usize = LAP as usize - 128;
/// No record starts at this offset or after it.
const WRAP: u64 = CREDIT as u64 - span(LONG_HEADER + MAX_PAYLOAD);
const SLOTS: usize = LAP as usize / ALIGN;

// The first word is word 1 of the header, with our own fields in place of its rarest bits: the
// payload's length, the kind, and the lap's bits as they stand in a position.
const FIELDS_SHIFT: u32 = 34;
const FIELD_BITS: u32 = (1 << 22) - 1;
const FIELDS: u64 = (FIELD_BITS as u64) << FIELDS_SHIFT;
const KIND_SHIFT: u32 = 11;
const LAP_BITS: u32 = FIELD_BITS & !(LAP as u32 - 1);

/// A message whose header is all in the record's first two words.
const SHORT: u32 = 0;
/// The same, but for word 2, which follows.
const IMMEDIATE: u32 = 1;
const LONG_HEADER: usize = 40;

/// What a record is.
pub mod kind {
    /// A whole message. The header is the sender's.
    pub const MESSAGE: u32 = 2;
    /// The start of a message. The header is the sender's, and the payload an extent.
    pub const EAGER: u32 = 3;
    /// More of that message, in an extent.
    pub const FRAGMENT: u32 = 4;
    /// Bulk data in an extent. Header: tag, offset.
    pub const DATA: u32 = 5;
    /// Bulk data to fetch from the sender's shared memory. Header: tag, offset, length, location.
    pub const REFERENCE: u32 = 6;
    /// Bulk data to fetch from the sender's private memory. Header: tag, offset, length, address.
    pub const PULL: u32 = 7;
    /// The end of a bulk transfer. Header: tag, bytes written directly, 1 if withdrawn, 1 if what
    /// was pulled counts.
    pub const END: u32 = 8;
}

#[inline]
const fn span(bytes: usize) -> u64 {
    ((bytes + ALIGN - 1) & !(ALIGN - 1)) as u64
}

/// Where in the memory a position is.
#[inline]
pub fn offset(position: u64) -> usize {
    position as usize & (LAP as usize - ALIGN)
}

/// The position from which on the lap has no further record.
#[inline]
pub fn lap_end(position: u64) -> u64 {
    position / LAP * LAP + WRAP
}

/// Where the next record starts, if the last one ends at `end`.
#[inline]
pub fn wrap(end: u64) -> u64 {
    if end < lap_end(end) { end } else { end.next_multiple_of(LAP) }
}

#[inline]
fn first_word(position: u64, kind: u32, len: usize) -> u64 {
    u64::from(position as u32 & LAP_BITS | kind << KIND_SHIFT | len as u32) << FIELDS_SHIFT
}

/// Whether a message with this header needs at most three words for it.
#[inline]
fn is_compact(header: &[u64; 4]) -> bool {
    header[1] & FIELDS | header[3] == 0
}

/// The writing end.
#[derive(Debug)]
pub struct Producer {
    tail: u64,
    /// For each slot: 2 if a record of this lap starts there, 1 if one of the last did, else 0.
    starts: [u8; SLOTS],
}

impl Default for Producer {
    fn default() -> Self {
        Self { tail: START, starts: [1; SLOTS] }
    }
}

impl Producer {
    /// The position after all that has been written.
    #[inline]
    pub fn tail(&self) -> u64 {
        self.tail
    }

    /// Records may be written while their lengths add up to less than this. It allows for the
    /// room that the end of a lap wastes.
    #[inline]
    pub fn room(&self, head: u64) -> u64 {
        (head + WRAP).saturating_sub(self.tail)
    }

    /// Writes a record, and tells whether it did: only if it would end before `limit`. If that
    /// lies past the [end of the lap](lap_end), call [`wrap`](Self::wrap) next.
    #[inline(always)]
    pub fn push(
        &mut self,
        memory: impl Memory,
        limit: u64,
        kind: u32,
        header: [u64; 4],
        payload: View<'_>,
    ) -> bool {
        let is_compact = kind == kind::MESSAGE && is_compact(&header);
        let kind = if is_compact { SHORT + u32::from(header[2] != 0) } else { kind };
        let header_len = if is_compact { SHORT_HEADER + 8 * kind as usize } else { LONG_HEADER };
        let (start, len) = (self.tail, payload.len());
        let end = start + span(header_len + len);
        if !likely(end < limit) {
            return false;
        }
        let (at, next) = (offset(start), offset(end));
        self.tail = end;
        self.starts[at / ALIGN] = 2;
        if !likely(self.starts[next / ALIGN] == 1) {
            // The reader looks there next, and old payload must not pass for a record.
            memory.store(next, first_word(end - LAP, SHORT, 0), Relaxed);
        }
        memory.put(at + header_len, payload);
        if kind != SHORT {
            memory.store(at + 16, header[2], Relaxed);
        }
        if !is_compact {
            memory.store(at + 24, header[1], Relaxed);
            memory.store(at + 32, header[3], Relaxed);
        }
        memory.store(at + 8, header[0], Relaxed);
        memory.store(at, header[1] & !FIELDS | first_word(start, kind, len), Release);
        true
    }

    /// Starts the next lap, if this one is over.
    #[inline]
    pub fn wrap(&mut self) {
        if self.tail >= lap_end(self.tail) {
            self.tail = wrap(self.tail);
            self.starts.iter_mut().for_each(|start| *start /= 2);
        }
    }
}

/// A record's first word, not yet checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

/// A record, as the sender wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// All four words.
    pub header: [u64; 4],
    /// The payload's offset.
    pub payload: usize,
    /// The payload's length, at most [`MAX_PAYLOAD`].
    pub len: usize,
    /// The position after the record, to be [wrapped](wrap).
    pub end: u64,
}

/// What is at `head`, unless that is still the last lap's.
#[inline(always)]
pub fn look(memory: impl Memory, head: u64) -> Option<Mark> {
    Some(Mark::load(memory, head)).filter(|mark| !mark.is_stale(head))
}

impl Mark {
    /// The word at `head`.
    #[inline(always)]
    pub fn load(memory: impl Memory, head: u64) -> Self {
        Self(memory.load(offset(head), Acquire))
    }

    /// Whether it is still the last lap's.
    #[inline(always)]
    pub fn is_stale(self, head: u64) -> bool {
        (((self.0 >> FIELDS_SHIFT) as u32).wrapping_add(LAP as u32) ^ head as u32) & LAP_BITS == 0
    }

    /// The payload's length and the kind. Higher bits are set unless the lap is that of `head`.
    #[inline]
    fn fields(self, head: u64) -> u32 {
        (self.0 >> FIELDS_SHIFT) as u32 & FIELD_BITS ^ head as u32 & LAP_BITS
    }

    /// One of [`kind`], if the record at `head` has a long header and its sender keeps the rules.
    #[inline]
    pub fn kind(self, head: u64) -> u32 {
        self.fields(head) >> KIND_SHIFT
    }

    /// Reads the record at `head`, each word once, if it is a message with a short header.
    #[inline(always)]
    pub fn compact(self, memory: impl Memory, head: u64) -> Option<Record> {
        let load = |index: usize| memory.load(offset(head) + 8 * index, Relaxed);
        let len = |kind: u32| self.fields(head).wrapping_sub(kind << KIND_SHIFT) as usize;
        if likely(len(SHORT) <= MAX_PAYLOAD) {
            Some(Record::at(head, [load(1), self.0 & !FIELDS, 0, 0], SHORT_HEADER, len(SHORT)))
        } else if len(IMMEDIATE) <= MAX_PAYLOAD {
            Some(Record::at(
                head,
                [load(1), self.0 & !FIELDS, load(2), 0],
                SHORT_HEADER + 8,
                len(IMMEDIATE),
            ))
        } else {
            None
        }
    }

    /// The same for a record of `kind`, with a long header.
    #[inline(always)]
    pub fn long(self, memory: impl Memory, head: u64, kind: u32) -> Option<Record> {
        let len = self.fields(head).wrapping_sub(kind << KIND_SHIFT) as usize;
        let header = || [8, 24, 16, 32].map(|at| memory.load(offset(head) + at, Relaxed));
        (len <= MAX_PAYLOAD).then(|| Record::at(head, header(), LONG_HEADER, len))
    }
}

impl Record {
    #[inline]
    fn at(head: u64, header: [u64; 4], header_len: usize, len: usize) -> Self {
        Self { header, payload: offset(head) + header_len, len, end: head + span(header_len + len) }
    }
}

/// What a receiver tells its sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credit {
    /// The bytes that it has read, modulo 2³².
    read: u32,
    /// Its signal.
    pub signal: u8,
    /// Whether a [pull](kind::PULL) has ever failed.
    pub cannot_pull: bool,
}

impl Credit {
    /// Frees all before `head`.
    #[inline]
    pub fn new(head: u64, signal: u8, cannot_pull: bool) -> Self {
        Self { read: (head - START) as u32, signal, cannot_pull }
    }

    /// The receiver's position, if it is one that could trail `tail`.
    #[inline]
    pub fn head(self, tail: u64) -> Option<u64> {
        let unread = u64::from(((tail - START) as u32).wrapping_sub(self.read));
        (unread <= LAP).then(|| tail - unread)
    }

    /// Reads what the receiver last returned.
    #[inline]
    pub fn load(memory: impl Memory) -> Self {
        let word = memory.load(CREDIT, Acquire);
        Self { read: word as u32, signal: (word >> 32) as u8, cannot_pull: word >> 40 != 0 }
    }

    /// Returns this credit. The receiver must have finished reading what it frees.
    #[inline]
    pub fn store(self, memory: impl Memory) {
        let flags = u64::from(self.signal) | u64::from(self.cannot_pull) << 8;
        memory.store(CREDIT, u64::from(self.read) | flags << 32, Release);
    }
}
