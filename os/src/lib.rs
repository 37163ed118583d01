//! What Tagwire needs from Linux, behind safe types.
//!
//! This crate is an internal part of Tagwire and has no stable API, beyond what `tagwire` and
//! `tagwire-driver` show of the types that they re-export. Programs use the `tagwire` crate.

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), target_endian = "little")))]
compile_error!("Tagwire runs only on x86-64 and little-endian AArch64");

pub mod atomic;
pub mod barrier;
mod biased_lock;
mod error;
mod event;
mod file_limit;
pub mod fork;
pub mod heap;
mod loan;
#[cfg(all(target_arch = "x86_64", not(feature = "loom")))]
mod long_copy;
mod mapping;
#[cfg(feature = "loom")]
pub mod model;
pub mod netlink;
mod peer_memory;
mod per_process;
mod prefetch;
mod process;
mod region;
pub mod signal;
mod socket;
pub mod thread;
mod time;
pub mod udp;
mod user;
pub mod xdp;

pub use biased_lock::{BiasedLock, Entered};
pub use error::{Attempt, OsError};
pub use event::{Event, Poller, Timer, wait_readable};
pub use file_limit::growing_file;
pub use fork::PrivateFd;
pub use loan::Loan;
pub use mapping::{Fixed, Mapping, SharedFile};
pub use peer_memory::{Process, ReadOnly};
pub use per_process::PerProcess;
pub use process::{inherited_stream, on_exit};
pub use region::{Atomic, Region, View};
pub use socket::{Channel, Listener, Received};
pub use time::QuickClock;
pub use user::Credentials;

/// Returns 64 unguessable bits.
pub fn random() -> Result<u64, OsError> {
    let mut bytes = [0; 8];
    rustix::io::retry_on_intr(|| {
        rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())
    })
    .to("draw random bytes")?;
    Ok(u64::from_ne_bytes(bytes))
}

/// Tells the compiler which way to favour. Left to guess at a dozen branches, it takes the shortest
/// way for a rare one, and spills its registers.
#[inline(always)]
pub fn likely(condition: bool) -> bool {
    if !condition {
        std::hint::cold_path();
    }
    condition
}

/// Keeps a rarer case from crowding the shortest messages' code, whose time is counted in
/// instructions.
#[inline(always)]
pub fn out_of_line<T>(call: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn apart<T>(call: impl FnOnce() -> T) -> T {
        call()
    }
    std::hint::cold_path();
    apart(call)
}

/// Runs the program's code where a panic must not unwind: on the helper, in the middle of a change
/// of state, or in a call that has lent borrowed bytes and cannot take them back yet.
#[inline]
pub fn contain(code: impl FnOnce()) {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    if let Err(thrown) = catch_unwind(AssertUnwindSafe(code)) {
        // Dropping what was thrown could panic again, and so on.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(thrown))));
    }
}

/// Runs a block as the process exits, after the program's own handlers and destructors.
#[macro_export]
macro_rules! at_exit {
    ($body:block) => {
        // SAFETY: the section holds pointers to functions that take nothing, which this is.
        #[allow(unsafe_code)]
        #[used]
        #[unsafe(link_section = ".fini_array")]
        static AT_EXIT: extern "C" fn() = {
            extern "C" fn run() {
                $crate::contain(|| $body);
            }
            run
        };
    };
}
