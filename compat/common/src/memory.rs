//! A C caller's arrays and strings. Each function gives `None` for a null pointer that matters.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::ops::Range;

use rustix::mm::{MsyncFlags, msync};

/// Where a call puts a result. C may pass null, or memory that holds nothing yet.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// An array of `count` elements. `start` may be null if that is zero; a negative count gives `None`.
///
/// # Safety
/// A `start` that is not null must be aligned, and point to that many elements, which nothing
/// changes during `'a`.
#[inline(always)]
pub unsafe fn slice<'a, T>(start: *const T, count: impl TryInto<usize>) -> Option<&'a [T]> {
    match (start.is_null(), count.try_into().ok()?) {
        // SAFETY: the caller's promise.
        (false, count) => Some(unsafe { std::slice::from_raw_parts(start, count) }),
        (true, count) => {
            std::hint::cold_path();
            (count == 0).then_some(&[])
        }
    }
}

/// Like [`slice()`], for an array to write to.
///
/// # Safety
/// As for [`slice()`], and nothing else may read the array during `'a` either.
#[inline(always)]
pub unsafe fn slice_mut<'a, T>(start: *mut T, count: impl TryInto<usize>) -> Option<&'a mut [T]> {
    match (start.is_null(), count.try_into().ok()?) {
        // SAFETY: the caller's promise.
        (false, count) => Some(unsafe { std::slice::from_raw_parts_mut(start, count) }),
        (true, count) => {
            std::hint::cold_path();
            (count == 0).then_some(&mut [])
        }
    }
}

/// A copy of a string. Bytes that are not UTF-8 are replaced.
///
/// # Safety
/// A `start` that is not null must point to a string that ends in a zero byte.
pub unsafe fn string(start: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!start.is_null()).then(|| unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned())
}

/// Copies as much of `text` as fits before a zero byte, and tells whether that was all of it.
pub fn write_string(text: &str, buffer: &mut [u8]) -> bool {
    let Some(room) = buffer.len().checked_sub(1) else { return false };
    let len = text.len().min(room);
    buffer[..len].copy_from_slice(&text.as_bytes()[..len]);
    buffer[len] = 0;
    len == text.len()
}

/// Whether all these addresses are mapped. A card's driver finds a wild one as it pins the pages.
pub fn is_mapped(addresses: &Range<usize>) -> bool {
    let first = addresses.start & !(rustix::param::page_size() - 1);
    let page = std::ptr::without_provenance_mut(first);
    // SAFETY: with this flag Linux only checks that the range is mapped.
    let check = || unsafe { msync(page, addresses.end - first, MsyncFlags::ASYNC) }.is_ok();
    // A length that is near the most would be rounded up to zero.
    addresses.is_empty() || isize::try_from(addresses.end).is_ok() && check()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_empty_array_may_be_null() {
        let (null, one) = (std::ptr::null::<u8>(), [1u8]);
        // SAFETY: each pointer is null, or points to as many elements as are asked for.
        let arrays = unsafe {
            [slice(null, 0), slice(null, 1), slice(one.as_ptr(), -1), slice(one.as_ptr(), 1)]
        };
        assert_eq!(arrays, [Some(&[][..]), None, None, Some(&one[..])]);
    }

    #[test]
    fn wild_addresses_are_not_mapped() {
        let bytes = [0u8; 8];
        let start = bytes.as_ptr().addr();
        assert!(is_mapped(&(start..start + 8)) && is_mapped(&(8..8)));
        assert!(![8..16, 8..usize::MAX, start..usize::MAX].iter().any(is_mapped));
    }

    #[test]
    fn a_written_string_always_ends_in_zero() {
        let mut buffer = [9; 4];
        assert!(!write_string("abcd", &mut buffer) && buffer == *b"abc\0");
        assert!(write_string("x", &mut buffer) && buffer == *b"x\0c\0");
        assert!(!write_string("", &mut []));
    }
}
