//! A ring of packets from one process to another. Neither end believes what it reads there.
//!
//! A *position* counts bytes from the ring's start. The producer publishes the position after its
//! records, and the consumer the one up to which it has read, each once for a batch. A record never
//! wraps: the last of a lap runs on into spare room, and as much is skipped at the top.
//!
//! `LEN` is the size of the whole memory: [`OVERHEAD`] and a power of two.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use tagwire_os::atomic::{AtomicU64, fence};
use tagwire_os::{Region, View};

use crate::Locator;

/// Where the producer's position is.
pub const TAIL: usize = 0;
/// Where the consumer's position is.
pub const HEAD: usize = 128;
/// Not zero while the consumer wants to be woken for the next record.
pub const ASLEEP: usize = 256;
/// Where the records start.
pub const RECORDS: usize = 384;
/// The longest payload of a record. No NIC has a larger MTU.
pub const MAX_PAYLOAD: usize = 9000;
/// The bytes of a ring beside its capacity.
pub const OVERHEAD: usize = RECORDS + span(MAX_PAYLOAD) as usize;

/// The payload's length, the port and the note in one word, and then the IP address.
const HEADER: usize = 24;

/// Whole cache lines, so that the two ends never work on the same.
#[inline]
const fn span(len: usize) -> u64 {
    (HEADER + len).next_multiple_of(64) as u64
}

#[inline]
const fn capacity<const LEN: usize>() -> u64 {
    const { assert!((LEN - OVERHEAD).is_power_of_two()) };
    (LEN - OVERHEAD) as u64
}

#[inline]
fn offset<const LEN: usize>(position: u64) -> usize {
    RECORDS + (position & (capacity::<LEN>() - 64)) as usize
}

#[inline(always)]
fn word(memory: Region<'_>, offset: usize) -> &AtomicU64 {
    memory.atomic(offset)
}

/// The writing end.
#[derive(Debug, Default)]
pub struct Producer<const LEN: usize> {
    tail: u64,
    /// What the consumer last said.
    head: u64,
}

impl<const LEN: usize> Producer<LEN> {
    /// Writes a record if there is room, and tells whether it did. It is seen once it is
    /// [published](Self::publish).
    #[inline(always)]
    pub fn push(
        &mut self,
        memory: Region<'_>,
        peer: Locator,
        note: u32,
        payload: View<'_>,
    ) -> bool {
        assert!(payload.len() <= MAX_PAYLOAD, "the payload is too long for a record");
        let end = self.tail.wrapping_add(span(payload.len()));
        if !self.has_room(memory, span(payload.len())) {
            return false;
        }
        let (at, [ip @ .., _, _]) = (offset::<LEN>(self.tail), peer.to_bytes());
        let first = payload.len() as u64 | u64::from(peer.port()) << 16 | u64::from(note) << 32;
        let ip = u128::from_le_bytes(ip);
        word(memory, at).store(first, Relaxed);
        word(memory, at + 8).store(ip as u64, Relaxed);
        word(memory, at + 16).store((ip >> 64) as u64, Relaxed);
        memory.write(at + HEADER, payload);
        self.tail = end;
        true
    }

    /// Whether this many bytes of the ring are free.
    #[inline(always)]
    pub fn has_room(&mut self, memory: Region<'_>, len: u64) -> bool {
        let fits = |head| self.tail.wrapping_add(len).wrapping_sub(head) <= capacity::<LEN>();
        if !fits(self.head) {
            self.head = word(memory, HEAD).load(Acquire);
        }
        fits(self.head)
    }

    /// Shows the consumer all that was pushed. Then see whether it [sleeps](take_sleeper).
    #[inline]
    pub fn publish(&self, memory: Region<'_>) {
        word(memory, TAIL).store(self.tail, Release);
    }

    /// The consumer's position, if it has something left to read.
    pub fn backlog_at(&self, memory: Region<'_>) -> Option<u64> {
        Some(word(memory, HEAD).load(Relaxed)).filter(|&head| head != self.tail)
    }
}

/// Whether the consumer must be woken for what was published. That is told once.
#[inline]
pub fn take_sleeper(memory: Region<'_>) -> bool {
    fence(SeqCst);
    word(memory, ASLEEP).load(Relaxed) != 0 && word(memory, ASLEEP).swap(0, Relaxed) != 0
}

/// Asks to be woken for any record that the next [`refresh`](Consumer::refresh) misses.
#[inline]
pub fn fall_asleep(memory: Region<'_>) {
    word(memory, ASLEEP).swap(1, Relaxed);
    fence(SeqCst);
}

/// Takes that back.
#[inline]
pub fn wake_up(memory: Region<'_>) {
    word(memory, ASLEEP).store(0, Relaxed);
}

/// A record whose payload lies within the ring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    /// The far end of the packet.
    pub peer: Locator,
    /// Whatever else the producer says of it.
    pub note: u32,
    /// The payload's offset.
    pub payload: usize,
    /// The payload's length, at most [`MAX_PAYLOAD`].
    pub len: usize,
}

/// The producer wrote what no honest one would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Broken;

/// The reading end.
#[derive(Debug, Default)]
pub struct Consumer<const LEN: usize> {
    head: u64,
    /// How many bytes after that are known to be published.
    unread: u64,
}

impl<const LEN: usize> Consumer<LEN> {
    /// Learns of newly published records, and tells whether there is anything to read.
    #[inline(always)]
    pub fn refresh(&mut self, memory: Region<'_>) -> bool {
        if self.unread == 0 {
            self.unread = word(memory, TAIL).load(Acquire).wrapping_sub(self.head);
        }
        self.unread != 0
    }

    /// The oldest record that [`refresh`](Self::refresh) has learnt of. Each word is read once.
    #[inline(always)]
    pub fn peek(&self, memory: Region<'_>) -> Result<Option<Record>, Broken> {
        if self.unread == 0 {
            return Ok(None);
        }
        let at = offset::<LEN>(self.head);
        let [first, low, high] = [0, 8, 16].map(|field| word(memory, at + field).load(Relaxed));
        let len = usize::from(first as u16);
        if len > MAX_PAYLOAD || !(span(len)..=capacity::<LEN>()).contains(&self.unread) {
            return Err(Broken);
        }
        let mut bytes = [0; 18];
        bytes[..16].copy_from_slice(&(u128::from(high) << 64 | u128::from(low)).to_le_bytes());
        let peer = Locator::from_bytes(bytes).with_port((first >> 16) as u16);
        Ok(Some(Record { peer, note: (first >> 32) as u32, payload: at + HEADER, len }))
    }

    /// Moves past the record that [`peek`](Self::peek) gave.
    #[inline]
    pub fn pop(&mut self, record: Record) {
        self.head = self.head.wrapping_add(span(record.len));
        self.unread -= span(record.len);
    }

    /// Lets the producer overwrite all that was popped.
    #[inline]
    pub fn release(&self, memory: Region<'_>) {
        word(memory, HEAD).store(self.head, Release);
    }
}
