//! Copies of kibibytes to or from memory that another core has just used.
//!
//! On some processors a string move overwrites whole cache lines without fetching them, and is
//! three times as fast there as a vector loop. On others the loop wins by a third, if it asks for
//! its lines ahead. No feature flag tells which, so each thread has the two race now and then.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::__m128i;
use std::cell::Cell;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

use crate::prefetch;

/// A shorter copy is left to `memcpy`.
pub const SHORTEST: usize = 2048;
/// Copies from this length on have a contest of their own.
const LONG: usize = 8 << 10;
/// How far ahead the loop asks for lines.
const AHEAD: usize = 512;
/// The most races by which one method can lead.
const MAX_LEAD: i8 = 6;
/// Copies between races: while the lead is small, and once it is clear. Odd, so that races fall on
/// all parts of messages that are cut alike.
const PERIODS: [u16; 2] = [7, 251];

/// A race is two copies in a row, one by each method.
#[derive(Clone, Copy)]
struct Contest {
    /// Copies until the next race.
    wait: u16,
    /// The races that the loop has won, less those that it lost.
    lead: i8,
    loop_goes_first: bool,
    /// In a race, the first copy's time for a mebibyte.
    first: Option<u32>,
}

impl Contest {
    const NEW: Self = Self { wait: PERIODS[0], lead: 0, loop_goes_first: false, first: None };

    fn is_loops_turn(self) -> bool {
        self.loop_goes_first == self.first.is_none()
    }

    fn after(self, time: u32) -> Self {
        let Some(first) = self.first else { return Self { first: Some(time), ..self } };
        let (by_loop, by_string) = if self.is_loops_turn() { (time, first) } else { (first, time) };
        // A race sees only this core's time, so a close one does not unseat the string move.
        let vote = if by_loop < by_string - by_string / 8 { 1 } else { -1 };
        let lead = (self.lead + vote).clamp(-MAX_LEAD, MAX_LEAD);
        let wait = PERIODS[usize::from(lead.abs() > MAX_LEAD / 2)];
        Self { wait, lead, loop_goes_first: !self.loop_goes_first, first: None }
    }
}

thread_local! {
    static CONTESTS: [[Cell<Contest>; 2]; 2] =
        const { [const { [const { Cell::new(Contest::NEW) }; 2] }; 2] };
}

/// # Safety
/// `len` bytes, at least [`SHORTEST`], must be readable at `from` and writable at `to`.
pub unsafe fn copy(is_destination_shared: bool, from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the caller's promise covers both.
    let copy = |by_loop| unsafe {
        if by_loop { vector_loop(from, to, len) } else { string_move(from, to, len) }
    };
    CONTESTS.with(|contests| {
        let cell = &contests[usize::from(is_destination_shared)][usize::from(len >= LONG)];
        let contest = cell.get();
        if let Some(wait) = contest.wait.checked_sub(1) {
            cell.set(Contest { wait, ..contest });
            return copy(contest.lead > 0);
        }
        let start = Instant::now();
        copy(contest.is_loops_turn());
        // Stores that are still under way count too.
        fence(SeqCst);
        let time = ((start.elapsed().as_nanos() as u64) << 20) / len as u64;
        cell.set(contest.after(time.try_into().unwrap_or(u32::MAX)));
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

    #[test]
    fn the_quicker_method_takes_the_lead_whichever_goes_first() {
        let mut contest = Contest::NEW;
        for (times, lead) in [([30, 20], MAX_LEAD), ([21, 20], -MAX_LEAD)] {
            for _ in 0..4 * MAX_LEAD {
                contest = contest.after(times[usize::from(contest.is_loops_turn())]);
            }
            assert_eq!((contest.lead, contest.wait), (lead, PERIODS[1]));
        }
    }
}
