//! Copies of kibibytes to or from memory that another core has just used.
//!
//! On some processors a string move overwrites whole cache lines without fetching them, and is
//! three times as fast there as a vector loop. On others the loop is twice as fast, if it asks
//! for its lines ahead. No feature flag tells which, and it changes with the distance between the
//! cores, so each thread holds a [`Contest`] now and then.
#![allow(unsafe_code)]

mod contest;

use std::arch::asm;
use std::arch::x86_64::__m128i;
use std::cell::RefCell;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use self::contest::{Contest, Method};
use crate::prefetch;

/// A shorter copy is left to `memcpy`.
pub const SHORTEST: usize = 2048;
/// Copies from this length on have a contest of their own.
const LONG: usize = 8 << 10;
/// How far ahead the loop asks for lines.
const AHEAD: usize = 512;

thread_local! {
    static CONTESTS: [[RefCell<Contest>; 2]; 2] =
        const { [const { [const { RefCell::new(Contest::new()) }; 2] }; 2] };
}

/// # Safety
/// `len` bytes, at least [`SHORTEST`], must be readable at `from` and writable at `to`.
pub unsafe fn copy(is_destination_shared: bool, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise covers both.
    let copy = |method| unsafe {
        match method {
            Method::String => string_move(from, to, len),
            Method::Loop => vector_loop(from, to, len),
        }
    };
    CONTESTS.with(|contests| {
        let cell = &contests[usize::from(is_destination_shared)][usize::from(len >= LONG)];
        // A signal handler may have interrupted a copy.
        let Ok(mut contest) = cell.try_borrow_mut() else { return copy(Method::String) };
        if !contest.is_timed(len) {
            return copy(contest.method);
        }
        let start = Instant::now();
        copy(contest.method);
        // Stores that are still under way count too.
        fence(SeqCst);
        let time = ((start.elapsed().as_nanos() as u64) << 20) / len as u64;
        contest.report(time.try_into().unwrap_or(u32::MAX));
    });
}

/// # Safety
/// As for [`copy`].
unsafe fn string_move(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: it stays within `len` bytes, and the ABI keeps the direction flag clear. A later
    // store is ordered after the whole move.
    unsafe {
        asm!(
            "rep movsb",
            inout("rdi") to => _, inout("rsi") from => _, inout("rcx") len => _,
            options(nostack, preserves_flags),
        );
    }
}

/// # Safety
/// As for [`copy`].
unsafe fn vector_loop(from: *const u8, to: *mut u8, len: usize) {
    let fetch = |at: usize| {
        prefetch::to_read(from.wrapping_add(at));
        prefetch::to_write(to.wrapping_add(at));
    };
    // SAFETY: each `at` below is at most `len - 64`.
    let line = |at: usize| unsafe {
        let bytes = from.add(at).cast::<[__m128i; 4]>().read_unaligned();
        to.add(at).cast::<[__m128i; 4]>().write_unaligned(bytes);
    };
    (0..AHEAD).step_by(64).for_each(fetch);
    line(0);
    // From here on, whole lines of the destination.
    let mut at = 64 - to.addr() % 64;
    // It asks for nothing past the end, where the other core may be at work.
    while at + AHEAD <= len {
        fetch(at + AHEAD - 64);
        line(at);
        at += 64;
    }
    while at + 64 < len {
        line(at);
        at += 64;
    }
    line(len - 64);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_methods_copy_exactly_at_every_alignment() {
        let from: Vec<u8> = (0..SHORTEST + 200).map(|at| (at % 251) as u8 + 1).collect();
        for method in [string_move, vector_loop] {
            for (skip, len) in (0..130).map(|step| (step % 65, SHORTEST + step)) {
                let mut to = vec![0; from.len()];
                // SAFETY: both vectors hold `skip + len` bytes.
                unsafe { method(from.as_ptr(), to.as_mut_ptr().add(skip), len) };
                assert_eq!(to[skip..skip + len], from[..len]);
                assert!(to[..skip].iter().chain(&to[skip + len..]).all(|&byte| byte == 0));
            }
        }
    }
}
