//! Frames, and the memory that they are cut from.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_queue::ArrayQueue;
use tagwire_os::Mapping;

use super::checksum::{self, ChecksumRequest};
use super::driver::Layout;
use crate::{Dma, Error};

/// The bytes before each frame that are its driver's. A whole line keeps frames aligned.
pub(crate) const HEADROOM: usize = 64;

/// All that there is to know about one buffer.
struct Record {
    data: NonNull<u8>,
    iova: u64,
    /// Set while a frame has the buffer, to keep this record and the memory alive.
    store: Option<Arc<Store>>,
    // `len <= capacity <= size`.
    len: u16,
    capacity: u16,
    size: u16,
    checksum: ChecksumState,
}

/// The memory of one NIC's frames. It lives until the NIC and the last frame are gone.
pub(super) struct Store {
    _memory: Vec<Arc<Mapping>>,
    records: Box<[UnsafeCell<Record>]>,
    /// The indices of the records that no frame has.
    dropped: ArrayQueue<usize>,
}

// SAFETY: a record and its buffer are reached only by the one frame that popped their index.
unsafe impl Send for Store {}
// SAFETY: as above.
unsafe impl Sync for Store {}

impl Store {
    /// The distance between buffers. An odd number of lines spreads them over all cache sets.
    pub(super) fn stride(buffer_len: u16) -> usize {
        64 * ((HEADROOM + usize::from(buffer_len)).div_ceil(64) | 1)
    }

    /// Cuts fresh `chunks` into buffers.
    pub(super) fn new(chunks: &[Dma], buffer_len: u16, layout: Layout) -> Arc<Self> {
        let Layout { stride, headroom } = layout;
        assert!(headroom >= HEADROOM && headroom + usize::from(buffer_len) <= stride);
        let record = |chunk: &Dma, offset| {
            let data = chunk.region().slice(offset, buffer_len.into()).as_ptr();
            UnsafeCell::new(Record {
                data: NonNull::new(data).expect("a mapping is not null"),
                iova: chunk.iova() + offset as u64,
                store: None,
                len: 0,
                capacity: 0,
                size: buffer_len,
                checksum: ChecksumState::Unknown,
            })
        };
        let mut records = Vec::new();
        for chunk in chunks {
            let offsets = (0..chunk.region().len() / stride).map(|index| index * stride + headroom);
            records.extend(offsets.map(|offset| record(chunk, offset)));
        }
        let dropped = ArrayQueue::new(records.len());
        (0..records.len()).for_each(|index| dropped.push(index).expect("it has room for all"));
        let memory = chunks.iter().map(Dma::memory).collect();
        Arc::new(Self { _memory: memory, records: records.into(), dropped })
    }

    /// A frame over a buffer that has none.
    pub(super) fn take(self: &Arc<Self>) -> Option<Frame> {
        let mut frame = Frame(NonNull::new(self.records[self.dropped.pop()?].get())?);
        frame.record_mut().store = Some(Arc::clone(self));
        Some(frame)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ChecksumState {
    Unknown,
    Requested { start: u16, offset: u8 },
    Verified,
}

/// An Ethernet frame in a NIC's DMA memory, from the destination address to just before the CRC.
///
/// It dereferences to its bytes. Dropping it, on any thread, returns it to its NIC's pool;
/// [`Nic::recycle`](super::Nic::recycle) does so faster. It stays valid after the NIC is closed.
// One word, so that it moves in a register, and no copy of it waits for a store to the buffer.
pub struct Frame(NonNull<Record>);

// SAFETY: it has the sole use of its record and buffer, as a `Box` would.
unsafe impl Send for Frame {}
// SAFETY: as above, and a shared frame only reads them.
unsafe impl Sync for Frame {}

impl Frame {
    #[inline(always)]
    fn record(&self) -> &Record {
        // SAFETY: the record is this frame's alone, and keeps its own store alive.
        unsafe { self.0.as_ref() }
    }

    #[inline(always)]
    fn record_mut(&mut self) -> &mut Record {
        // SAFETY: as in `record`, and the frame is borrowed exclusively.
        unsafe { self.0.as_mut() }
    }

    /// The longest that the frame can be. For a new frame that is the MTU and a header.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.record().capacity.into()
    }

    /// Sets the length. Bytes that this adds hold whatever an earlier frame left there.
    ///
    /// # Panics
    /// If `len` exceeds the capacity.
    #[inline]
    #[track_caller]
    pub fn set_len(&mut self, len: usize) {
        assert!(len <= self.capacity(), "the length exceeds the frame's capacity");
        self.record_mut().len = len as u16;
    }

    /// Adds `bytes` at the end, or fails and changes nothing if they do not fit.
    #[inline]
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (start, capacity) = (self.len(), self.capacity());
        if bytes.len() > capacity - start {
            return Err(Error::FrameTooLong { len: start + bytes.len(), capacity });
        }
        self.set_len(start + bytes.len());
        self[start..].copy_from_slice(bytes);
        Ok(())
    }

    /// Has the UDP or TCP checksum filled in when the frame is sent: by the device if it can,
    /// else by the CPU. Call it last. The IPv4 header's own checksum is the caller's.
    ///
    /// Fails unless the frame is one whole UDP or TCP packet over IPv4, or over IPv6 without
    /// extension headers.
    #[inline]
    pub fn request_checksum(&mut self) -> Result<(), Error> {
        let ChecksumRequest { start, offset } = checksum::prepare(self)
            .ok_or(Error::Unsupported("checksums of anything but a whole UDP or TCP packet"))?;
        self.record_mut().checksum =
            ChecksumState::Requested { start: start as u16, offset: offset as u8 };
        Ok(())
    }

    /// Whether the device found this received frame's UDP or TCP checksum right. If not, it may
    /// be wrong or merely unchecked.
    #[inline]
    pub fn is_checksum_verified(&self) -> bool {
        self.record().checksum == ChecksumState::Verified
    }

    /// Where the device is to put a checksum. The field holds the pseudo-header's sum.
    #[inline]
    pub(crate) fn checksum_request(&self) -> Option<ChecksumRequest> {
        let ChecksumState::Requested { start, offset } = self.record().checksum else {
            return None;
        };
        // The frame may have been shortened since.
        Some(ChecksumRequest { start: start.into(), offset: offset.into() })
            .filter(|request| request.fits(self.len()))
    }

    /// Does on the CPU what [`request_checksum`](Self::request_checksum) asked for.
    #[inline]
    pub(crate) fn complete_checksum(&mut self) {
        if let Some(request) = self.checksum_request() {
            request.complete(self);
            self.record_mut().checksum = ChecksumState::Unknown;
        }
    }

    /// The address by which the device knows the first byte. It is aligned to 64.
    #[inline]
    pub(crate) fn iova(&self) -> u64 {
        self.record().iova
    }

    /// The `N` bytes before the frame.
    #[inline]
    pub(crate) fn prefix<const N: usize>(&mut self) -> &mut [u8; N] {
        const { assert!(N <= HEADROOM) };
        // SAFETY: `Store::new` left this much of the mapping before each buffer, for it alone.
        unsafe { self.record().data.sub(N).cast().as_mut() }
    }

    /// Records what the device says that it wrote.
    #[inline]
    pub(crate) fn set_received(&mut self, len: usize, verified: bool) -> Result<(), Error> {
        if len > self.record().size.into() {
            return Err(Error::Misbehaved("it received more bytes than the buffer holds"));
        }
        self.record_mut().len = len as u16;
        self.record_mut().capacity = self.record().capacity.max(self.record().len);
        self.record_mut().checksum =
            if verified { ChecksumState::Verified } else { ChecksumState::Unknown };
        Ok(())
    }

    /// Makes it as new.
    #[inline]
    pub(super) fn reset(&mut self, capacity: u16) {
        self.record_mut().capacity = capacity.min(self.record().size);
        self.record_mut().len = 0;
        self.record_mut().checksum = ChecksumState::Unknown;
    }

    /// Fills a new frame with another's contents.
    pub(super) fn copy_from(&mut self, other: &Self) -> Result<(), Error> {
        self.record_mut().checksum = other.record().checksum;
        self.append(other)
    }

    #[inline]
    pub(super) fn is_from(&self, store: &Arc<Store>) -> bool {
        self.record().store.as_ref().is_some_and(|own| Arc::ptr_eq(own, store))
    }
}

impl Deref for Frame {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the store keeps the buffer mapped, `len` lies within it, and only this frame
        // has it. A device has it only while a ring owns the frame.
        unsafe { std::slice::from_raw_parts(self.record().data.as_ptr(), self.record().len.into()) }
    }
}

impl DerefMut for Frame {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the frame is borrowed exclusively.
        unsafe {
            std::slice::from_raw_parts_mut(self.record().data.as_ptr(), self.record().len.into())
        }
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        // Once the index is pushed, or this hold on the store ends, the record is not ours.
        if let Some(store) = self.record_mut().store.take() {
            let index = (self.0.addr().get() - store.records.as_ptr().addr()) / size_of::<Record>();
            // The queue has room for every buffer.
            let _ = store.dropped.push(index);
        }
    }
}

impl fmt::Debug for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Frame({} bytes)", self.record().len)
    }
}
