//! Threads that stay out of the program's way.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::thread::{Builder, JoinHandle};

use crate::{Attempt, OsError};

/// Starts a thread on which none of the program's signal handlers will run.
pub fn spawn_without_signals(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> Result<JoinHandle<()>, OsError> {
    let (mut all, mut saved) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initialises `all`, and `pthread_sigmask` initialises `saved`.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), saved.as_mut_ptr());
    }
    let thread = Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: `saved` was initialised above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, saved.as_ptr(), std::ptr::null_mut()) };
    thread.to("start a thread")
}

/// The kernel's number for this thread, as `ps` and debuggers show it.
pub fn id() -> u32 {
    rustix::thread::gettid().as_raw_nonzero().get().cast_unsigned()
}

/// Sleeps for 50 µs. Unlike libc's sleep, a C program cannot cancel the thread in it.
pub(crate) fn nap() {
    let _ = rustix::thread::nanosleep(&rustix::thread::Timespec { tv_sec: 0, tv_nsec: 50_000 });
}

/// A number, never zero, that no other living thread has, and that changes in a forked child.
#[inline(always)]
pub(crate) fn identity() -> usize {
    // Control blocks lie kilobytes apart, so adding the epoch makes no two alike.
    control_block().wrapping_add(crate::fork::epoch())
}

/// In a shared library `thread_local!` costs a call, where this costs a load.
#[inline(always)]
fn control_block() -> usize {
    let block: usize;
    // SAFETY: each TLS ABI keeps the thread pointer there, and reading it changes nothing.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:0", out(reg) block, options(nostack, preserves_flags, readonly, pure));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {}, tpidr_el0", out(reg) block, options(nostack, preserves_flags, readonly, pure));
    }
    block
}
