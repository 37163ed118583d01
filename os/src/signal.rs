//! Signals as a descriptor, for a command that must end in good order. No library may use this.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd};

use crate::{Attempt, OsError};

/// Makes SIGINT, SIGTERM and SIGHUP leave the process alone, and make this descriptor readable
/// instead. One that is ignored, as under `nohup`, stays so. Call it before any thread is started.
pub fn termination() -> Result<OwnedFd, OsError> {
    let mut signals = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` initialises `signals`, and zeros are a valid `sigaction`.
    let fd = unsafe {
        libc::sigemptyset(signals.as_mut_ptr());
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(signals.as_mut_ptr(), signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), std::ptr::null_mut());
        libc::signalfd(-1, signals.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)
    };
    if fd < 0 {
        return Err(std::io::Error::last_os_error()).to("watch for signals");
    }
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}
