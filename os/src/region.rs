//! Bounds-checked access to bytes that a device or another process may change at any time.
//!
//! No Rust reference to such bytes is ever made: they are copied, or reached as atomics. A racing
//! writer can tear a copy, and can do nothing worse.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use crate::prefetch;

mod sealed {
    pub trait Sealed {}
}

/// An atomic integer, for which every bit pattern is a value.
pub trait Atomic: sealed::Sealed {}

macro_rules! atomics {
    ($($atomic:ty),*) => {$(
        impl sealed::Sealed for $atomic {}
        impl Atomic for $atomic {}
    )*};
}
atomics!(AtomicU8, AtomicU16, AtomicU32, AtomicU64);
#[cfg(feature = "loom")]
atomics!(crate::atomic::AtomicU16, crate::atomic::AtomicU32, crate::atomic::AtomicU64);

/// Bytes that may be read, by copying.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    start: NonNull<u8>,
    len: usize,
    memory: PhantomData<&'a [u8]>,
}

// SAFETY: a view only copies out, which a writer on any thread can only tear.
unsafe impl Send for View<'_> {}
// SAFETY: as above.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// # Safety
    /// `len` bytes from `start` must stay readable for `'a`.
    #[inline]
    pub(crate) unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        Self { start, len, memory: PhantomData }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *const u8 {
        self.start.as_ptr()
    }

    /// `len` bytes from `offset`, if they lie within.
    #[inline(always)]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        (offset <= self.len && len <= self.len - offset).then(|| {
            // SAFETY: the range was just checked.
            unsafe { Self::new(self.start.add(offset), len) }
        })
    }

    /// The first `len` bytes, or all if there are fewer.
    #[inline(always)]
    pub fn take(self, len: usize) -> Self {
        Self { len: self.len.min(len), ..self }
    }

    /// Copies as many bytes as `to` has room for, and returns how many.
    #[inline]
    pub fn copy_to(self, to: &mut [u8]) -> usize {
        Region::from(to).fill(self)
    }

    /// Loads the bytes atomically. They must be an aligned integer of up to eight.
    pub fn load(self) -> u64 {
        assert!(
            matches!(self.len, 1 | 2 | 4 | 8) && self.start.addr().get().is_multiple_of(self.len)
        );
        // SAFETY: it is readable and aligned, and a relaxed load is allowed on read-only memory.
        let value = unsafe {
            match self.len {
                1 => self.start.cast::<AtomicU8>().as_ref().load(Relaxed).into(),
                2 => self.start.cast::<AtomicU16>().as_ref().load(Relaxed).into(),
                4 => self.start.cast::<AtomicU32>().as_ref().load(Relaxed).into(),
                _ => self.start.cast::<AtomicU64>().as_ref().load(Relaxed),
            }
        };
        fence(SeqCst);
        value
    }

    /// Copies the bytes to the end of `to`.
    #[inline]
    pub fn append_to(self, to: &mut Vec<u8>) {
        to.reserve(self.len);
        // SAFETY: the room was just reserved, and the copy initialises it.
        unsafe {
            copy(self.as_ptr(), to.as_mut_ptr().add(to.len()), self.len);
            to.set_len(to.len() + self.len);
        }
    }

    /// Asks for the cache lines now, so that a later read need not wait for them.
    #[doc(hidden)]
    #[inline(always)]
    pub fn prefetch(self) {
        for line in (0..self.len).step_by(64) {
            prefetch::to_read(self.as_ptr().wrapping_add(line));
        }
    }

    /// Copies the bytes out.
    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.len);
        self.append_to(&mut bytes);
        bytes
    }
}

impl<'a> From<&'a [u8]> for View<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        // SAFETY: the slice is borrowed for `'a`.
        unsafe { Self::new(NonNull::from(bytes).cast(), bytes.len()) }
    }
}

/// Bytes that may be read and written, by copying or as atomics.
///
/// Methods that take an offset panic if it is out of bounds. Check an untrusted one with
/// [`get`](Self::get) first.
#[derive(Clone, Copy, Debug)]
pub struct Region<'a> {
    view: View<'a>,
    // Writing is for one thread.
    one_thread: PhantomData<*mut u8>,
}

impl<'a> Region<'a> {
    /// # Safety
    /// `len` bytes from `start` must stay readable and writable for `'a`, with no Rust
    /// reference to them in use.
    #[inline]
    pub(crate) unsafe fn new(start: NonNull<u8>, len: usize) -> Self {
        // SAFETY: the caller promises more than a view needs.
        Self { view: unsafe { View::new(start, len) }, one_thread: PhantomData }
    }

    /// The same bytes, for reading.
    #[inline]
    pub fn view(self) -> View<'a> {
        self.view
    }

    /// The number of bytes.
    #[inline]
    pub fn len(self) -> usize {
        self.view.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.view.is_empty()
    }

    /// The first byte's address.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.view.start.as_ptr()
    }

    /// `len` bytes from `offset`, if they lie within.
    #[inline(always)]
    pub fn get(self, offset: usize, len: usize) -> Option<Self> {
        self.view.get(offset, len).map(|view| Self { view, ..self })
    }

    /// `len` bytes from `offset`.
    #[inline(always)]
    #[track_caller]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        self.get(offset, len).expect("the range lies within the region")
    }

    /// The atomic integer at `offset`, which must be aligned for it.
    #[inline(always)]
    #[track_caller]
    pub fn atomic<A: Atomic>(self, offset: usize) -> &'a A {
        let cell = self.slice(offset, size_of::<A>()).as_ptr().cast::<A>();
        assert!(cell.is_aligned(), "the offset is aligned");
        // SAFETY: in bounds and aligned, any bits are a valid `A`, and `A` allows shared writes.
        unsafe { &*cell }
    }

    /// Changes the bytes atomically, unless `new` gives nothing, and returns what they were. They
    /// must be an aligned integer of up to eight.
    #[inline]
    pub fn update(self, new: impl Fn(u64) -> Option<u64>) -> u64 {
        macro_rules! update {
            ($atomic:ty) => {{
                let new = |old| new(u64::from(old)).map(|new| new as _);
                let (Ok(old) | Err(old)) =
                    self.atomic::<$atomic>(0).fetch_update(SeqCst, SeqCst, new);
                u64::from(old)
            }};
        }
        match self.len() {
            1 => update!(AtomicU8),
            2 => update!(AtomicU16),
            4 => update!(AtomicU32),
            _ => update!(AtomicU64),
        }
    }

    /// Fills `to` from `offset`.
    #[inline]
    #[track_caller]
    pub fn read(self, offset: usize, to: &mut [u8]) {
        self.slice(offset, to.len()).view.copy_to(to);
    }

    /// Copies all of `from` to `offset`.
    #[inline(always)]
    #[track_caller]
    pub fn write<'b>(self, offset: usize, from: impl Into<View<'b>>) {
        let from = from.into();
        self.slice(offset, from.len).fill(from);
    }

    /// Copies as much of `from` as fits, and returns how much.
    #[inline(always)]
    pub fn fill(self, from: View<'_>) -> usize {
        let len = self.len().min(from.len);
        // SAFETY: both hold at least `len` bytes, and ours are writable.
        unsafe { copy(from.as_ptr(), self.as_ptr(), len) };
        len
    }

    /// Like [`write`](Self::write), for bytes that another core has just written.
    #[inline]
    #[track_caller]
    pub fn stream(self, offset: usize, from: View<'_>) {
        self.slice(offset, from.len).fill_across_cores(from, false);
    }

    /// Like [`fill`](Self::fill), for memory that another core read last and will read next.
    #[inline]
    pub fn stage(self, from: View<'_>) {
        self.fill_across_cores(from.take(self.len()), true);
    }

    #[inline]
    #[cfg_attr(any(not(target_arch = "x86_64"), feature = "loom"), expect(unused_variables))]
    fn fill_across_cores(self, from: View<'_>, is_shared: bool) {
        #[cfg(all(target_arch = "x86_64", not(feature = "loom")))]
        if (crate::long_copy::SHORTEST..=self.len()).contains(&from.len) {
            // SAFETY: both hold `from.len` bytes, and ours are writable.
            return unsafe {
                crate::long_copy::copy(is_shared, from.as_ptr(), self.as_ptr(), from.len)
            };
        }
        self.fill(from);
    }

    /// Asks for the cache lines now, so that a later write need not wait for them.
    #[inline]
    pub fn prefetch_for_write(self) {
        for line in (0..self.len()).step_by(64) {
            prefetch::to_write(self.as_ptr().wrapping_add(line));
        }
    }
}

impl<'a> From<&'a mut [u8]> for Region<'a> {
    #[inline]
    fn from(bytes: &'a mut [u8]) -> Self {
        let len = bytes.len();
        // SAFETY: the slice is borrowed exclusively for `'a`.
        unsafe { Self::new(NonNull::from(bytes).cast(), len) }
    }
}

/// `memmove`, with up to 64 bytes inline: there a call costs more than the copy.
///
/// # Safety
/// `len` bytes must be readable at `from` and writable at `to`.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Copies `len` bytes, from one `T` up to two, as a first and a last `T`.
    #[inline(always)]
    unsafe fn both_ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both `T`s lie within the caller's `len` bytes.
        unsafe {
            let ends = [0, last].map(|at| from.add(at).cast::<T>().read_unaligned());
            let [head, tail] = ends;
            to.cast::<T>().write_unaligned(head);
            to.add(last).cast::<T>().write_unaligned(tail);
        }
    }
    #[cfg(feature = "loom")]
    crate::model::shadow::copy(from, to, len);
    // SAFETY: each arm stays within `len` bytes.
    unsafe {
        match len {
            _ if crate::likely((8..=16).contains(&len)) => both_ends::<u64>(from, to, len),
            // One case for all these, or lengths that vary would be mispredicted more often.
            17..=64 => {
                let places = [0, (len - 16).min(16), len.saturating_sub(32), len - 16];
                let parts = places.map(|at| (at, from.add(at).cast::<u128>().read_unaligned()));
                for (at, part) in parts {
                    to.add(at).cast::<u128>().write_unaligned(part);
                }
            }
            4..=7 => both_ends::<u32>(from, to, len),
            2..=3 => both_ends::<u16>(from, to, len),
            1 => both_ends::<u8>(from, to, len),
            0 => {}
            _ => {
                std::hint::cold_path();
                ptr::copy(from, to, len);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_every_short_length_exactly() {
        let from: Vec<u8> = (1..=80).collect();
        for len in 0..=70 {
            let mut to = [0; 80];
            Region::from(&mut to[..]).write(3, &from[..len]);
            assert_eq!(to[3..3 + len], from[..len]);
            assert!(to[..3].iter().chain(&to[3 + len..]).all(|&byte| byte == 0));
        }
    }

    #[test]
    fn refuses_ranges_that_overflow() {
        let view = View::from(&[0u8; 8][..]);
        assert!(view.get(8, 0).is_some());
        assert!(view.get(1, 8).is_none());
        assert!(view.get(usize::MAX, 2).is_none());
        assert!(view.get(2, usize::MAX).is_none());
    }
}
