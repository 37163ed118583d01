//! The driver's side of a split virtqueue (virtio 1.2, section 2.7).
//!
//! The device may be silicon, so the bus's barriers stand beside the atomics' own ordering.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_os::atomic::{AtomicU16, AtomicU32, AtomicU64};
use tagwire_os::barrier::{after_earlier_writes, before_later_reads, between_write_and_read};
use tagwire_os::{Atomic, Fixed};

use crate::{Dma, Error};

/// The longest ring that this driver makes.
pub(super) const MAX_LEN: u16 = 1024;

/// A descriptor flag: the buffer goes on in the next descriptor.
pub(super) const NEXT: u16 = 1;
/// A descriptor flag: the device writes the buffer.
pub(super) const WRITE: u16 = 2;

const NO_INTERRUPT: u16 = 1;
const NO_NOTIFY: u16 = 1;

// Each area's flags and index end a cache line, so that a side that polls an index does not
// take from the other the line in which it is writing entries.
const AVAIL: usize = 16 * MAX_LEN as usize + 124;
const AVAIL_INDEX: usize = AVAIL + 2;
const AVAIL_RING: usize = AVAIL + 4;
const USED: usize = AVAIL_RING + 2 * MAX_LEN as usize + 252;
const USED_INDEX: usize = USED + 2;
const USED_RING: usize = USED + 4;

/// The memory that one ring takes.
pub(super) const RING_BYTES: usize = (USED_RING + 8 * MAX_LEN as usize + 2).next_multiple_of(4096);

/// Where the device finds a ring.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub(super) index: u16,
    pub(super) len: u16,
    pub(super) descriptors: u64,
    pub(super) avail: u64,
    pub(super) used: u64,
    /// Whether the driver may sleep on this ring.
    pub(super) interrupts: bool,
}

/// Of what the device can write, only the used ring decides anything, and it is checked.
pub(super) struct SplitRing {
    memory: Fixed<RING_BYTES>,
    iova: u64,
    index: u16,
    /// The length, less one.
    mask: usize,
    /// Buffers offered, shown to the device, known to be used, and taken back. Each count wraps,
    /// and none is ahead of the one before it.
    offered: u16,
    published: u16,
    used: u16,
    taken: u16,
}

impl SplitRing {
    /// Virtqueue `index`, in the fresh `RING_BYTES` at `offset`. `len` is a power of two.
    pub(super) fn new(dma: &Dma, offset: usize, index: u16, len: u16) -> Self {
        let memory = Fixed::at(dma.memory(), offset).expect("the ring lies within");
        let (iova, mask) = (dma.iova() + offset as u64, usize::from(len) - 1);
        let ring = Self { memory, iova, index, mask, offered: 0, published: 0, used: 0, taken: 0 };
        ring.set_interrupt(false);
        ring
    }

    #[inline]
    pub(super) fn index(&self) -> u16 {
        self.index
    }

    pub(super) fn len(&self) -> u16 {
        self.mask as u16 + 1
    }

    pub(super) fn layout(&self, interrupts: bool) -> Layout {
        let [descriptors, avail, used] = [0, AVAIL, USED].map(|at| self.iova + at as u64);
        Layout { index: self.index, len: self.len(), descriptors, avail, used, interrupts }
    }

    #[inline(always)]
    fn field<A: Atomic>(&self, at: usize) -> &A {
        self.memory.region().atomic(at)
    }

    #[inline(always)]
    fn slot(&self, count: u16) -> usize {
        // The first mask spares a bounds check.
        usize::from(count & (MAX_LEN - 1)) & self.mask
    }

    /// Writes a descriptor. With `NEXT`, the chain goes on at `id + 1`.
    #[inline(always)]
    pub(super) fn describe(&self, id: u16, iova: u64, len: usize, flags: u16) {
        let next = if flags & NEXT != 0 { id + 1 } else { 0 };
        let rest = len as u64 | u64::from(flags) << 32 | u64::from(next) << 48;
        let [first, second] = [0, 8].map(|at| self.field::<AtomicU64>(16 * self.slot(id) + at));
        first.store(iova.to_le(), Relaxed);
        second.store(rest.to_le(), Relaxed);
    }

    /// Queues the chain that starts at `id`.
    #[inline(always)]
    pub(super) fn offer(&mut self, id: u16) {
        let entry = self.field::<AtomicU16>(AVAIL_RING + 2 * self.slot(self.offered));
        // With a device that keeps order it never changes, and stays in that device's cache.
        if entry.load(Relaxed) != id.to_le() {
            entry.store(id.to_le(), Relaxed);
        }
        self.offered = self.offered.wrapping_add(1);
    }

    /// Shows the device what was offered, and tells whether it wants to be notified.
    #[inline]
    pub(super) fn publish(&mut self) -> bool {
        self.published = self.offered;
        after_earlier_writes();
        self.field::<AtomicU16>(AVAIL_INDEX).store(self.published.to_le(), Release);
        // A needless notification does no harm. But a device clears its flag and then reads the
        // index, so before one is left out, one of us must see the other.
        self.wants_notification() || {
            between_write_and_read();
            self.wants_notification()
        }
    }

    #[inline]
    fn wants_notification(&self) -> bool {
        u16::from_le(self.field::<AtomicU16>(USED).load(Relaxed)) & NO_NOTIFY == 0
    }

    pub(super) fn set_interrupt(&self, on: bool) {
        let flags = if on { 0 } else { NO_INTERRUPT };
        self.field::<AtomicU16>(AVAIL).store(flags.to_le(), Relaxed);
        // As in `publish`, with the roles exchanged.
        between_write_and_read();
    }

    #[inline]
    fn used_index(&self) -> u16 {
        u16::from_le(self.field::<AtomicU16>(USED_INDEX).load(Acquire))
    }

    #[inline]
    pub(super) fn has_used(&self) -> bool {
        self.taken != self.used || self.taken != self.used_index()
    }

    /// The next used chain's id and the bytes written to it, both still to be checked.
    #[inline(always)]
    pub(super) fn take_used(&mut self) -> Result<Option<(u32, u32)>, Error> {
        if self.taken == self.used {
            let used = self.used_index();
            if used == self.taken {
                return Ok(None);
            }
            if used.wrapping_sub(self.taken) > self.published.wrapping_sub(self.taken) {
                return Err(Error::Misbehaved("it used more buffers than it was given"));
            }
            self.used = used;
            before_later_reads();
        }
        let entry = USED_RING + 8 * self.slot(self.taken);
        let word = |at| u32::from_le(self.field::<AtomicU32>(entry + at).load(Relaxed));
        let used = (word(0), word(4));
        self.taken = self.taken.wrapping_add(1);
        Ok(Some(used))
    }
}
