//! The shared memory between two NICs: a ring of frames in each direction.
//!
//! A frame takes one cell, whose first word says that it is there. A short frame lies in the cell
//! itself, so it reaches the other core with that word. Longer ones follow each other in a bulk
//! area. Neither side trusts what the other wrote.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_os::atomic::{AtomicU32, AtomicU64};
use tagwire_os::{Fixed, OsError, SharedFile, View, fork};

use super::MAX_FRAME;

const CELLS: usize = 1024;
const CELL_LEN: usize = 128;
const INLINE_LEN: usize = CELL_LEN - 8;
/// The bytes of a frame that share a cache line with their cell's first word.
const FIRST_LINE_LEN: usize = 56;
const BULK_LEN: usize = 512 << 10;

// One direction. The receiver writes the three words, and the sender all else.
const CONSUMED: usize = 0;
const SLEEPING: usize = 128;
const CLOSED: usize = 132;
const CELL_AREA: usize = 4096;
const BULK_AREA: usize = CELL_AREA + CELLS * CELL_LEN;
const LANE_LEN: usize = BULK_AREA + BULK_LEN;

/// The size of a cable's file.
pub(super) const FILE_LEN: usize = 2 * LANE_LEN;

// A cell's first word holds its number, then the frame's length from bit 32, and these.
const CHECKSUMMED: u64 = 1 << 48;
const DELAYED: u64 = 1 << 49;

/// A frame on the wire.
#[derive(Clone, Copy)]
pub(super) struct Signal<'a> {
    pub bytes: View<'a>,
    /// The sending NIC made its checksum, and nothing has touched it since.
    pub checksummed: bool,
    /// When it arrives, in nanoseconds of the monotonic clock, if not at once.
    pub due: Option<u64>,
}

/// How many cells and bulk bytes have passed. Both wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    cells: u32,
    bulk: u32,
}

impl Position {
    #[inline]
    fn cell(self) -> usize {
        CELL_AREA + self.cells as usize % CELLS * CELL_LEN
    }

    /// Where the frame of the cell here lies, and the position after it.
    #[inline]
    fn place(self, len: usize, delayed: bool) -> (usize, Self) {
        let cells = self.cells.wrapping_add(1);
        if len <= INLINE_LEN && !delayed {
            return (self.cell() + 8, Self { cells, ..self });
        }
        let to_end = BULK_LEN - self.bulk as usize % BULK_LEN;
        let start = self.bulk.wrapping_add(if len > to_end { to_end as u32 } else { 0 });
        let bulk = start.wrapping_add(len.next_multiple_of(64) as u32);
        (BULK_AREA + start as usize % BULK_LEN, Self { cells, bulk })
    }

    #[inline]
    fn fits_after(self, consumed: Self) -> bool {
        self.cells.wrapping_sub(consumed.cells) as usize <= CELLS
            && self.bulk.wrapping_sub(consumed.bulk) as usize <= BULK_LEN
    }
}

/// One end of a cable.
pub(super) struct Cable {
    outbound: Fixed<LANE_LEN>,
    inbound: Fixed<LANE_LEN>,
    sent: Position,
    /// What the other end had consumed when last asked.
    acknowledged: Position,
    received: Position,
    epoch: usize,
}

impl Cable {
    /// The two ends give opposite `side`s. `None` if the file is too short.
    pub(super) fn new(file: &SharedFile, side: bool) -> Result<Option<Self>, OsError> {
        let [sent, acknowledged, received] = [Position::default(); 3];
        let (memory, epoch) = (Arc::new(file.map()?), fork::epoch());
        let lane = |side| Fixed::at(Arc::clone(&memory), usize::from(side) * LANE_LEN);
        let Some((outbound, inbound)) = lane(side).zip(lane(!side)) else { return Ok(None) };
        Ok(Some(Self { outbound, inbound, sent, acknowledged, received, epoch }))
    }

    /// Drops the frame if the ring is full, as a switch does: a stopped NIC holds up no other.
    #[inline(always)]
    pub(super) fn send(&mut self, signal: Signal<'_>) {
        let len = signal.bytes.len();
        let (offset, next) = self.sent.place(len, signal.due.is_some());
        if !next.fits_after(self.acknowledged) {
            let consumed = self.outbound.region().atomic::<AtomicU64>(CONSUMED).load(Acquire);
            self.acknowledged = Position { cells: consumed as u32, bulk: (consumed >> 32) as u32 };
            if !next.fits_after(self.acknowledged) {
                return;
            }
        }
        let (lane, cell) = (self.outbound.region(), self.sent.cell());
        let mut word = u64::from(next.cells) | (len as u64) << 32;
        word |= if signal.checksummed { CHECKSUMMED } else { 0 };
        if let Some(due) = signal.due {
            lane.atomic::<AtomicU64>(cell + 8).store(due, Relaxed);
            word |= DELAYED;
        }
        // The line that holds the word is written last, so that the watcher takes it back once.
        match signal.bytes.get(FIRST_LINE_LEN, len.wrapping_sub(FIRST_LINE_LEN)) {
            Some(rest) => {
                lane.write(offset + FIRST_LINE_LEN, rest);
                lane.write(offset, signal.bytes.take(FIRST_LINE_LEN));
            }
            None => lane.write(offset, signal.bytes),
        }
        lane.atomic::<AtomicU64>(cell).store(word, Release);
        self.sent = next;
    }

    /// Starts taking the next cell from the other core, ahead of a `send`.
    #[inline(always)]
    pub(super) fn warm(&self) {
        self.outbound.region().slice(self.sent.cell(), CELL_LEN).prefetch_for_write();
    }

    #[inline(always)]
    fn next_word(&self) -> Option<u64> {
        let cell = |at| self.inbound.region().atomic::<AtomicU64>(self.received.cell() + at);
        let word = cell(0).load(Acquire);
        // Watching the cell's other cache line too makes both cross from core to core at once.
        std::hint::black_box(cell(CELL_LEN / 2).load(Relaxed));
        (word as u32 == self.received.cells.wrapping_add(1)).then_some(word)
    }

    #[inline(always)]
    pub(super) fn has_frame(&self) -> bool {
        self.next_word().is_some()
    }

    /// Offers the next frame to `take`, and tells whether there was one and it was taken.
    #[inline(always)]
    pub(super) fn receive(&mut self, take: impl FnOnce(Signal<'_>) -> bool) -> bool {
        let Some(word) = self.next_word() else { return false };
        let lane = self.inbound.region();
        let (len, delayed) = (usize::from((word >> 32) as u16).min(MAX_FRAME), word & DELAYED != 0);
        let (offset, next) = self.received.place(len, delayed);
        let due = delayed.then(|| lane.atomic::<AtomicU64>(self.received.cell() + 8).load(Relaxed));
        let bytes = lane.slice(offset, len).view();
        if !take(Signal { bytes, checksummed: word & CHECKSUMMED != 0, due }) {
            return false;
        }
        let consumed = u64::from(next.cells) | u64::from(next.bulk) << 32;
        lane.atomic::<AtomicU64>(CONSUMED).store(consumed, Release);
        self.received = next;
        true
    }

    /// Asks the other end to wake this one after its next frame, or no longer.
    pub(super) fn set_sleeping(&self, sleeping: bool) {
        self.inbound.region().atomic::<AtomicU32>(SLEEPING).store(sleeping.into(), Relaxed);
    }

    /// Whether the other end has asked to be woken. It is told once.
    #[inline]
    pub(super) fn take_sleeper(&self) -> bool {
        let sleeping = self.outbound.region().atomic::<AtomicU32>(SLEEPING);
        sleeping.load(Relaxed) != 0 && sleeping.swap(0, Relaxed) != 0
    }

    /// Whether the other end was dropped. One that was killed does not say so.
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.outbound.region().atomic::<AtomicU32>(CLOSED).load(Acquire) != 0
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        if self.epoch == fork::epoch() {
            self.inbound.region().atomic::<AtomicU32>(CLOSED).store(1, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends() -> (Cable, Cable) {
        let file = SharedFile::new("cable", FILE_LEN).unwrap();
        let end = |side| Cable::new(&file, side).unwrap().unwrap();
        (end(false), end(true))
    }

    #[test]
    fn positions_wrap_and_a_full_ring_drops_only_new_frames() {
        let (mut a, mut b) = ends();
        let start = Position { cells: u32::MAX - 700, bulk: u32::MAX - 63 - 4096 };
        (a.sent, a.acknowledged, b.received) = (start, start, start);
        let consumed = u64::from(start.cells) | u64::from(start.bulk) << 32;
        a.outbound.region().atomic::<AtomicU64>(CONSUMED).store(consumed, Relaxed);
        for (len, least) in [(60, CELLS), (INLINE_LEN + 1, CELLS), (MAX_FRAME, 56)] {
            for number in 0..2 * CELLS {
                let bytes = vec![number as u8; len];
                a.send(Signal { bytes: bytes[..].into(), checksummed: false, due: None });
            }
            let mut count = 0;
            while b.receive(|signal| signal.bytes.to_vec() == vec![count as u8; len]) {
                count += 1;
            }
            assert!((least..=CELLS).contains(&count) && !b.has_frame(), "{count} of {len} bytes");
        }
    }

    #[test]
    fn a_wild_length_stays_inside_the_lane() {
        let (a, mut b) = ends();
        a.outbound.region().atomic::<AtomicU64>(CELL_AREA).store(u64::MAX << 32 | 1, Relaxed);
        assert!(b.receive(|signal| signal.bytes.len() == MAX_FRAME));
    }
}
