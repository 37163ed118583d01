//! What a process gets from its parent, and what it gives back.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{SocketType, sockopt};

use crate::{Attempt, OsError, contain};

unsafe extern "C" {
    #[link_name = "on_exit"]
    fn register(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Runs `handler` with the exit status, when `main` returns or the process calls `exit`.
pub fn on_exit(handler: fn(u8)) -> Result<(), OsError> {
    extern "C" fn run(status: c_int, handler: *mut c_void) {
        // SAFETY: libc hands back the argument below, which was made from such a function.
        let handler = unsafe { std::mem::transmute::<*mut c_void, fn(u8)>(handler) };
        contain(|| handler(status as u8));
    }
    // SAFETY: `run` has the type that libc expects, and never unwinds.
    match unsafe { register(run, handler as *mut c_void) } {
        0 => Ok(()),
        _ => Err(OsError::out_of_memory("register an exit handler")),
    }
}

/// A copy of a stream socket that the parent left open under this number. The original stays open,
/// since nothing proves that it has no other owner, but this process's children do not get it.
pub fn inherited_stream(number: u32) -> Result<UnixStream, OsError> {
    const ACTION: &str = "use the inherited socket";
    // SAFETY: it takes no pointer, and the kernel checks the number.
    let copy = unsafe { libc::fcntl(number as c_int, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(std::io::Error::last_os_error()).to(ACTION);
    }
    // SAFETY: the kernel has just made this descriptor for us.
    let copy = unsafe { OwnedFd::from_raw_fd(copy) };
    if sockopt::socket_type(&copy).to(ACTION)? != SocketType::STREAM {
        return Err(OsError::new(ACTION, Errno::PROTOTYPE));
    }
    // SAFETY: it takes no pointer, and closes nothing.
    unsafe { libc::fcntl(number as c_int, libc::F_SETFD, libc::FD_CLOEXEC) };
    Ok(copy.into())
}
