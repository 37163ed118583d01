//! The device's side of a split virtqueue (virtio 1.2, section 2.7). It trusts no driver.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use tagwire_os::atomic::{AtomicU16, AtomicU32, AtomicU64};
use tagwire_os::{Atomic, Mapping, Region, View};

use crate::iommu::{Fault, Iommu, MAX_WINDOW};

const DESC_F_NEXT: u16 = 1;
const DESC_F_WRITE: u16 = 2;
const AVAIL_F_NO_INTERRUPT: u16 = 1;
const USED_F_NO_NOTIFY: u16 = 1;

/// Covers a header and a short frame, however they are aligned.
const WARM_BYTES: usize = 192;

/// The driver broke a rule or caused a DMA fault. The device then needs a reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Violation;

impl From<Fault> for Violation {
    fn from(_: Fault) -> Self {
        Self
    }
}

/// The IOMMU, with a cache of translations that lasts until a reset.
#[derive(Default)]
pub(super) struct Memory {
    pub iommu: Iommu,
    cached: Vec<Option<Arc<Mapping>>>,
}

impl Memory {
    pub(super) fn forget(&mut self) {
        self.cached.clear();
    }

    #[inline(always)]
    fn region(&self, iova: u64, len: usize) -> Option<Region<'_>> {
        let window = self.cached.get(iova as usize / MAX_WINDOW)?.as_ref()?;
        window.region().get(iova as usize % MAX_WINDOW, len)
    }

    #[cold]
    fn translate(&mut self, iova: u64, len: usize) -> Result<(), Fault> {
        let (mapping, _) = self.iommu.coherent(iova, len)?;
        let window = iova as usize / MAX_WINDOW;
        self.cached.resize(self.cached.len().max(window + 1), None);
        self.cached[window] = Some(mapping);
        Ok(())
    }
}

/// One buffer: the parts that the device reads, and those that it writes.
#[derive(Default)]
pub(super) struct Chain {
    readable: Vec<(u64, usize)>,
    writable: Vec<(u64, usize)>,
}

impl Chain {
    /// Copies the readable bytes to `scratch`. `None` if there are more than `most`.
    pub(super) fn gather<'a>(
        &self,
        memory: &Memory,
        scratch: &'a mut Vec<u8>,
        most: usize,
    ) -> Option<View<'a>> {
        scratch.clear();
        for &(iova, len) in &self.readable {
            memory
                .region(iova, len)
                .filter(|_| scratch.len() + len <= most)?
                .view()
                .append_to(scratch);
        }
        Some(scratch[..].into())
    }

    /// Writes `head` and then `body`, and tells whether they fitted.
    pub(super) fn scatter(&self, memory: &Memory, head: &[u8], body: View<'_>) -> bool {
        let mut parts = self.writable.iter().filter_map(|&(iova, len)| memory.region(iova, len));
        let Some(mut part) = parts.next() else { return false };
        for bytes in [head.into(), body] {
            let mut done = 0;
            while let Some(rest) = bytes.get(done, bytes.len() - done).filter(|r| !r.is_empty()) {
                if part.is_empty() {
                    let Some(next) = parts.next() else { return false };
                    part = next;
                }
                let count = part.fill(rest);
                part = part.slice(count, part.len() - count);
                done += count;
            }
        }
        true
    }
}

/// One of a virtqueue's three parts.
struct Area(Arc<Mapping>, usize);

impl Area {
    fn new(iommu: &Iommu, iova: u64, len: usize, alignment: u64) -> Result<Self, Violation> {
        let (mapping, offset) = iommu.coherent(iova, len)?;
        iova.is_multiple_of(alignment).then_some(Self(mapping, offset)).ok_or(Violation)
    }

    #[inline(always)]
    fn entry(&self, offset: usize, len: usize) -> Region<'_> {
        self.0.region().slice(self.1 + offset, len)
    }

    #[inline(always)]
    fn at<A: Atomic>(&self, offset: usize) -> &A {
        self.0.region().atomic(self.1 + offset)
    }
}

/// A virtqueue that the driver has enabled.
pub(super) struct Virtqueue {
    descriptors: Area,
    avail: Area,
    used: Area,
    size: u16,
    next_avail: u16,
    next_used: u16,
    /// A buffer that was taken from the ring and not used yet.
    pub kept: Option<u16>,
}

impl Virtqueue {
    pub(super) fn new(iommu: &Iommu, size: u16, addresses: [u64; 3]) -> Result<Self, Violation> {
        let entries = usize::from(size);
        if !entries.is_power_of_two() {
            return Err(Violation);
        }
        Ok(Self {
            descriptors: Area::new(iommu, addresses[0], 16 * entries, 16)?,
            avail: Area::new(iommu, addresses[1], 6 + 2 * entries, 2)?,
            used: Area::new(iommu, addresses[2], 6 + 8 * entries, 4)?,
            size,
            next_avail: 0,
            next_used: 0,
            kept: None,
        })
    }

    /// The head of the next available buffer.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Result<Option<u16>, Violation> {
        let index = u16::from_le(self.avail.at::<AtomicU16>(2).load(Acquire));
        match index.wrapping_sub(self.next_avail) {
            0 => return Ok(None),
            count if count > self.size => return Err(Violation),
            _ => {}
        }
        let slot = usize::from(self.next_avail & (self.size - 1));
        self.next_avail = self.next_avail.wrapping_add(1);
        Ok(Some(u16::from_le(self.avail.at::<AtomicU16>(4 + 2 * slot).load(Relaxed))))
    }

    /// Brings the start of the next available buffer into the cache, and takes nothing.
    #[inline]
    pub(super) fn warm(&self, memory: &Memory) {
        let slot = usize::from(self.next_avail & (self.size - 1));
        let head = u16::from_le(self.avail.at::<AtomicU16>(4 + 2 * slot).load(Relaxed));
        let iova = self.descriptors.at::<AtomicU64>(16 * usize::from(head & (self.size - 1)));
        if let Some(start) = memory.region(u64::from_le(iova.load(Relaxed)), WARM_BYTES) {
            start.prefetch_for_write();
        }
    }

    /// The address, length, flags and successor in a descriptor that exists.
    #[inline(always)]
    fn descriptor(&self, index: u16) -> Option<(u64, usize, u16, u16)> {
        (index < self.size).then(|| {
            let descriptor = self.descriptors.entry(16 * usize::from(index), 16);
            let word = |at| u64::from_le(descriptor.atomic::<AtomicU64>(at).load(Relaxed));
            let (iova, rest) = (word(0), word(8));
            (iova, rest as u32 as usize, (rest >> 32) as u16, (rest >> 48) as u16)
        })
    }

    /// The buffer at `head`, if it is one descriptor whose memory has been reached before. Any
    /// other takes a [`walk`](Self::walk).
    #[inline(always)]
    pub(super) fn whole<'a>(
        &self,
        head: u16,
        is_written: bool,
        memory: &'a Memory,
    ) -> Option<Region<'a>> {
        let (iova, len, flags, _) = self.descriptor(head)?;
        memory.region(iova, len).filter(|_| flags == if is_written { DESC_F_WRITE } else { 0 })
    }

    /// Follows the descriptors from `head`, and checks each address.
    #[inline(never)]
    pub(super) fn walk(
        &self,
        head: u16,
        memory: &mut Memory,
        chain: &mut Chain,
    ) -> Result<(), Violation> {
        chain.readable.clear();
        chain.writable.clear();
        let mut index = head;
        // A longer chain is a loop.
        for _ in 0..self.size {
            let Some((iova, len, flags, next)) = self.descriptor(index) else { break };
            if memory.region(iova, len).is_none() {
                memory.translate(iova, len)?;
            }
            match flags & !DESC_F_NEXT {
                0 if chain.writable.is_empty() => chain.readable.push((iova, len)),
                DESC_F_WRITE => chain.writable.push((iova, len)),
                _ => break,
            }
            if flags & DESC_F_NEXT == 0 {
                return Ok(());
            }
            index = next;
        }
        Err(Violation)
    }

    /// Returns a buffer to the driver.
    #[inline(always)]
    pub(super) fn push_used(&mut self, id: u32, written: u32) {
        let entry = self.used.entry(4 + 8 * usize::from(self.next_used & (self.size - 1)), 8);
        entry.atomic::<AtomicU32>(0).store(id.to_le(), Relaxed);
        entry.atomic::<AtomicU32>(4).store(written.to_le(), Relaxed);
        self.advance_used(1);
    }

    #[inline(always)]
    pub(super) fn advance_used(&mut self, count: u16) {
        self.next_used = self.next_used.wrapping_add(count);
        self.used.at::<AtomicU16>(2).store(self.next_used.to_le(), Release);
    }

    #[inline]
    pub(super) fn wants_interrupt(&self) -> bool {
        u16::from_le(self.avail.at::<AtomicU16>(0).load(Relaxed)) & AVAIL_F_NO_INTERRUPT == 0
    }

    /// Tells the driver that this queue is polled.
    pub(super) fn suppress_notifications(&self) {
        self.used.at::<AtomicU16>(0).store(USED_F_NO_NOTIFY.to_le(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tagwire_os::SharedFile;

    use super::*;
    use crate::iommu::Window;

    const DATA: u64 = MAX_WINDOW as u64 + 2048;

    /// Walks a table of (address, length, flags, next) from its first entry.
    fn walk(table: &[(u64, u32, u16, u16)]) -> Result<(Memory, Chain), Violation> {
        let mapping = Arc::new(SharedFile::new("ring", 4096).unwrap().map().unwrap());
        let (mut memory, mut chain) = <(Memory, Chain)>::default();
        let base = memory.iommu.map(Window::Coherent(Arc::downgrade(&mapping), None));
        for (index, &(address, len, flags, next)) in table.iter().enumerate() {
            let rest = u64::from(len) | u64::from(flags) << 32 | u64::from(next) << 48;
            mapping
                .region()
                .write(16 * index, [address, rest].map(u64::to_le_bytes).as_flattened());
        }
        let queue = Virtqueue::new(&memory.iommu, 4, [base, base + 512, base + 1024])?;
        queue.walk(0, &mut memory, &mut chain).map(|()| (memory, chain))
    }

    #[test]
    fn a_buffer_may_be_cut_anywhere() {
        let table = [(DATA + 3, 2, 1, 1), (DATA, 3, 1, 2), (DATA, 1, 3, 3), (DATA + 1, 4, 2, 0)];
        let (memory, chain) = walk(&table).unwrap();
        assert!(!chain.scatter(&memory, b"ab", b"cdef"[..].into()));
        assert!(chain.scatter(&memory, b"ab", b"cde"[..].into()));
        assert_eq!(chain.gather(&memory, &mut Vec::new(), 5).unwrap().to_vec(), b"deabc");
        assert!(chain.gather(&memory, &mut Vec::new(), 4).is_none());
    }

    #[test]
    fn a_drivers_mistakes_are_refused() {
        let looped = [(DATA, 1, 1, 0)];
        let wild_next = [(DATA, 1, 1, 4)];
        let unmapped = [(0x1000, 1, 0, 0)];
        let too_long = [(DATA, 2049, 0, 0)];
        let indirect = [(DATA, 16, 4, 0)];
        for table in [looped, wild_next, unmapped, too_long, indirect] {
            assert!(walk(&table).is_err(), "{table:x?}");
        }
        assert!(walk(&[(DATA, 1, 3, 1), (DATA, 1, 0, 0)]).is_err(), "readable after writable");
    }
}
