//! The memory that real NICs are given.
//!
//! None of it reaches a forked child. If it did, the parent's next write would move the parent
//! to a copy, and leave the device with the child's page.
#![allow(unsafe_code)]

use std::alloc::Layout;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::mm::{self, MapFlags, ProtFlags};
use tagwire_os::{Mapping, fork};

/// Memory that a device can reach, contiguous from `iova`.
pub(super) struct Chunk {
    // Fields drop in order: the device loses the memory before the process does.
    pub _device_side: Box<dyn Send + Sync>,
    pub memory: Arc<Mapping>,
    pub iova: u64,
}

impl Chunk {
    pub fn len(&self) -> usize {
        self.memory.region().len()
    }
}

/// `len` bytes from `offset`, which keep the chunk's memory alive, but not its device side.
pub(super) fn part(chunk: &Chunk, offset: usize, len: usize) -> Mapping {
    let start = chunk.memory.region().slice(offset, len).as_ptr();
    // SAFETY: `slice` checked the range, and the whole mapping keeps it mapped.
    unsafe { Mapping::from_raw(non_null(start), len, Arc::clone(&chunk.memory)) }
}

/// Adopts the mapping that `make` gives. It must be writable, and of nothing that can shrink.
pub(super) fn map(make: impl FnOnce() -> io::Result<MmapRaw>) -> io::Result<Mapping> {
    let map = fork::excluded(|| make().and_then(|map| map.advise(Advice::DontFork).map(|()| map)))?;
    // SAFETY: `map` keeps its own range mapped.
    Ok(unsafe { Mapping::from_raw(non_null(map.as_mut_ptr()), map.len(), map) })
}

/// Ordinary pages, aligned so that the kernel can gather them all into transparent huge ones.
pub(super) fn ordinary(len: usize, align: usize) -> io::Result<Mapping> {
    let roomy = map(|| {
        let map = MmapRaw::from(MmapOptions::new().len(len + align).map_anon()?);
        let _ = map.advise(Advice::HugePage);
        Ok(map)
    })?;
    let first = roomy.region().as_ptr().addr();
    let start = roomy.region().slice(first.next_multiple_of(align) - first, len).as_ptr();
    // SAFETY: `slice` checked the range, and `roomy` keeps it mapped.
    Ok(unsafe { Mapping::from_raw(non_null(start), len, roomy) })
}

struct HugePages(NonNull<u8>, Layout);

// SAFETY: it only remembers an allocation, in order to free it.
unsafe impl Send for HugePages {}
// SAFETY: as above.
unsafe impl Sync for HugePages {}

impl Drop for HugePages {
    fn drop(&mut self) {
        // SAFETY: `huge` allocated it with this layout.
        unsafe { hugepage_rs::dealloc(self.0.as_ptr(), self.1) }
    }
}

/// Huge pages of the default size, if enough are free. `hugepage_rs` panics on a kernel that has
/// no such size, so the caller passes the one that it found.
pub(super) fn huge(len: usize, page_size: usize) -> Option<Mapping> {
    let len = len.max(1).next_multiple_of(page_size);
    let layout = Layout::array::<u8>(len).ok()?;
    let pages = fork::excluded(|| {
        // SAFETY: the layout's size is not zero.
        let pages = HugePages(NonNull::new(unsafe { hugepage_rs::alloc(layout) })?, layout);
        // SAFETY: the range is ours, and this advice leaves its contents alone.
        unsafe { mm::madvise(pages.0.as_ptr().cast(), len, mm::Advice::LinuxDontFork) }.ok()?;
        Some(pages)
    })?;
    // SAFETY: `pages` keeps them mapped, and mapping them reserved them.
    Some(unsafe { Mapping::from_raw(pages.0, len, pages) })
}

/// Makes `folder` a hugetlbfs, unless it is one. Two processes that both mounted it would hide each
/// other's files, so that is done under `lock`.
pub(super) fn mount_huge<T>(folder: &Path, lock: impl FnOnce() -> io::Result<T>) -> io::Result<()> {
    let is_mounted =
        || rustix::fs::statfs(folder).is_ok_and(|it| it.f_type == libc::HUGETLBFS_MAGIC);
    if is_mounted() {
        return Ok(());
    }
    let _lock = lock()?;
    if is_mounted() {
        return Ok(());
    }
    std::fs::create_dir_all(folder)?;
    let flags = libc::MS_NOSUID | libc::MS_NODEV;
    let (folder, kind) = (CString::new(folder.as_os_str().as_bytes())?, c"hugetlbfs".as_ptr());
    // SAFETY: the three strings outlive the call, and it needs no data.
    match unsafe { libc::mount(kind, folder.as_ptr(), kind, flags, std::ptr::null()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Maps these pages of a private huge-page file one after another, and locks them.
pub(super) fn gather(file: BorrowedFd<'_>, pages: &[usize], size: usize) -> io::Result<Mapping> {
    map(|| {
        // This first mapping only finds an aligned range. Without a reservation it takes no pages.
        let len = pages.len() * size;
        let range = MmapOptions::new().len(len).no_reserve_swap().map_raw(file.as_raw_fd())?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::NORESERVE;
        for (place, page) in pages.iter().enumerate() {
            let at = range.as_mut_ptr().wrapping_add(place * size).cast();
            // SAFETY: it replaces a page of `range`, which nothing has used yet.
            unsafe { mm::mmap(at, size, protection, flags, file, (page * size) as u64) }?;
        }
        range.lock().map(|()| range)
    })
}

fn non_null(start: *mut u8) -> NonNull<u8> {
    NonNull::new(start).expect("mmap does not return null")
}
