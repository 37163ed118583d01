//! Memory of the kernel's that a socket or a BPF map lets us map.
#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;

use memmap2::{Advice, MmapOptions};

use crate::{Mapping, fork};

/// `fd` must be an AF_XDP socket or a BPF array: neither can shrink, and both refuse to map more
/// than they have.
pub(super) fn map(fd: BorrowedFd<'_>, offset: u64, len: usize) -> std::io::Result<Mapping> {
    let map = fork::excluded(|| {
        let map = MmapOptions::new().offset(offset).len(len).populate().map_raw(fd.as_raw_fd())?;
        map.advise(Advice::DontFork).map(|()| map)
    })?;
    let start = NonNull::new(map.as_mut_ptr()).expect("mmap does not return null");
    // SAFETY: `map` keeps the range mapped, and the kernel keeps its pages for as long.
    Ok(unsafe { Mapping::from_raw(start, len, map) })
}
