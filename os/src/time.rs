//! The time, for loops that ask millions of times a second.
#![allow(unsafe_code)]

use std::cell::Cell;

use rustix::time::{ClockId, clock_gettime};

/// The monotonic clock, up to a few microseconds behind.
///
/// Reading the real clock waits for every earlier load. The processor's counter does not, and
/// it only has to tell that hardly any time has passed, so its rate need not be exact.
#[derive(Debug, Default)]
pub struct QuickClock {
    /// The counter and the time at the last reading.
    last: Cell<(u64, u64)>,
}

impl QuickClock {
    /// The time in nanoseconds. It never runs backwards.
    #[inline]
    pub fn now(&self) -> u64 {
        let (then, time) = self.last.get();
        let ticks = ticks();
        if ticks.wrapping_sub(then) < fresh_ticks() { time } else { self.read(ticks) }
    }

    #[inline(never)]
    fn read(&self, ticks: u64) -> u64 {
        let now = clock_gettime(ClockId::Monotonic);
        let time = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        self.last.set((ticks, time));
        time
    }
}

#[cfg(target_arch = "x86_64")]
#[inline]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// How long a reading is reused: two to four microseconds, at the usual clock rates.
#[cfg(target_arch = "x86_64")]
#[inline]
fn fresh_ticks() -> u64 {
    8192
}

#[cfg(target_arch = "aarch64")]
#[inline]
fn ticks() -> u64 {
    let ticks;
    // SAFETY: Linux lets every program read the virtual counter.
    unsafe {
        std::arch::asm!("mrs {}, cntvct_el0", out(reg) ticks, options(nomem, nostack, preserves_flags));
    }
    ticks
}

/// Just under two microseconds. Arm's counters run at anything from 1 MHz to 1 GHz.
#[cfg(target_arch = "aarch64")]
#[inline]
fn fresh_ticks() -> u64 {
    let hertz: u64;
    // SAFETY: Linux lets every program read the counter's rate.
    unsafe {
        std::arch::asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(pure, nomem, nostack, preserves_flags));
    }
    hertz >> 19
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_follows_the_real_clock() {
        let clock = QuickClock::default();
        let start = clock.now();
        std::thread::sleep(std::time::Duration::from_millis(2));
        assert!(clock.now() >= start + 2_000_000);
        assert!((0..10_000).map(|_| clock.now()).is_sorted());
    }
}
