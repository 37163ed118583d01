//! Memory that is shared with a device or another process, and never with a forked child.
#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions};
use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::io::Errno;

use crate::fork::{self, Placeholder};
use crate::{Attempt, OsError, PrivateFd, Region, growing_file};

/// A nameless file in memory whose size is sealed, so that no holder can make a mapping fault.
#[derive(Debug)]
pub struct SharedFile {
    fd: PrivateFd,
    len: usize,
}

impl SharedFile {
    /// Makes `len` zero bytes. They take no memory until touched.
    pub fn new(name: &str, len: usize) -> Result<Self, OsError> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let fd = PrivateFd::open(|| fs::memfd_create(name, flags)).to("create shared memory")?;
        growing_file(|| fs::ftruncate(&fd, len as u64)).to("size shared memory")?;
        fs::fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .to("seal shared memory")?;
        Ok(Self { fd, len })
    }

    /// Accepts a descriptor from another process, if it is such a file.
    pub fn from_peer(fd: PrivateFd) -> Result<Self, OsError> {
        let action = "accept a peer's shared memory";
        if !fs::fcntl_get_seals(&fd).to(action)?.contains(SealFlags::SHRINK) {
            return Err(OsError::new(action, Errno::PERM));
        }
        let len = fs::fstat(&fd).to(action)?.st_size as usize;
        Ok(Self { fd, len })
    }

    /// Maps the whole file. The mapping outlives the descriptor.
    pub fn map(&self) -> Result<Mapping, OsError> {
        let map = fork::excluded(|| {
            let map = MmapOptions::new().len(self.len).map_raw(self.as_fd().as_raw_fd())?;
            map.advise(Advice::DontFork).map(|()| map)
        })
        .to("map shared memory")?;
        let start = NonNull::new(map.as_mut_ptr()).expect("mmap does not return null");
        #[cfg(feature = "loom")]
        let map = (crate::model::shadow::Known::new(start.as_ptr(), self.len, self.as_fd()), map);
        // SAFETY: `map` keeps the range mapped, and the seal keeps the file beneath it.
        Ok(unsafe { Mapping::from_raw(start, self.len, map) })
    }

    /// Gives whole pages back to the kernel. They read as zeros afterwards.
    pub fn discard(&self, offset: usize, len: usize) {
        let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // Only an economy: if it fails, the pages stay.
        let _ = fs::fallocate(&self.fd, mode, offset as u64, len as u64);
    }
}

impl AsFd for SharedFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Mapped memory, which dropping unmaps. A forked child has private zeros there, for good.
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
    placeholder: Placeholder,
    owner: Option<Box<dyn Send + Sync>>,
}

// SAFETY: the bytes are outside any Rust allocation and reached only through `Region`, which
// already has to tolerate a concurrent writer in another process.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Wraps memory that was mapped some other way.
    ///
    /// # Safety
    /// `len` bytes from `start` must stay readable and writable until `owner` is dropped.
    pub unsafe fn from_raw(
        start: NonNull<u8>,
        len: usize,
        owner: impl Send + Sync + 'static,
    ) -> Self {
        let placeholder = Placeholder::new(start.addr().get(), len);
        Self { start, len, placeholder, owner: Some(Box::new(owner)) }
    }

    /// The mapped bytes.
    #[inline]
    pub fn region(&self) -> Region<'_> {
        // SAFETY: `owner` keeps them mapped while `self` lives, or in a child the placeholder.
        unsafe { Region::new(self.start, self.len) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        if self.placeholder.is_inherited() {
            // What it would free is the parent's.
            std::mem::forget(self.owner.take());
        }
    }
}

impl fmt::Debug for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapping({:p}, {} bytes)", self.start, self.len)
    }
}

/// `LEN` bytes of a mapping, aligned to a cache line. With both known, the compiler
/// drops the checks from an access at a masked index.
#[derive(Clone, Debug)]
pub struct Fixed<const LEN: usize> {
    start: NonNull<u8>,
    mapping: Arc<Mapping>,
}

// SAFETY: it is a `Mapping` with its address cached.
unsafe impl<const LEN: usize> Send for Fixed<LEN> {}
// SAFETY: as above.
unsafe impl<const LEN: usize> Sync for Fixed<LEN> {}

impl<const LEN: usize> Fixed<LEN> {
    /// `None` if the mapping is too short or misaligned.
    pub fn new(mapping: Arc<Mapping>) -> Option<Self> {
        Self::at(mapping, 0)
    }

    /// Like [`new`](Self::new), for the `LEN` bytes from `offset`.
    pub fn at(mapping: Arc<Mapping>, offset: usize) -> Option<Self> {
        let start = NonNull::new(mapping.region().get(offset, LEN)?.as_ptr())?;
        start.addr().get().is_multiple_of(64).then_some(Self { start, mapping })
    }

    /// Gives the whole pages within `range` back to the kernel, if they are a file's. They read as
    /// zeros afterwards, in every process.
    pub fn discard(&self, range: std::ops::Range<usize>) {
        let bytes = self.region().slice(range.start, range.len());
        let page = rustix::param::page_size();
        let skipped = bytes.as_ptr().addr().wrapping_neg() % page;
        if let Some(pages) = bytes.get(skipped, bytes.len().saturating_sub(skipped) / page * page) {
            let advice = rustix::mm::Advice::LinuxRemove;
            // SAFETY: the pages stay mapped, and a region's bytes may change at any time.
            let _ = unsafe { rustix::mm::madvise(pages.as_ptr().cast(), pages.len(), advice) };
        }
    }

    /// The mapping that the bytes lie in.
    pub fn mapping(&self) -> Arc<Mapping> {
        Arc::clone(&self.mapping)
    }

    /// The `LEN` bytes.
    #[inline(always)]
    pub fn region(&self) -> Region<'_> {
        // SAFETY: `new` checked alignment and length, and we hold the mapping.
        unsafe {
            std::hint::assert_unchecked(self.start.addr().get().is_multiple_of(64));
            Region::new(self.start, LEN)
        }
    }
}
