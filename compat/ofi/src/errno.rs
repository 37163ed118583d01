//! Error codes, and the boundary at which results become C's return values.

use std::ffi::c_int;
use std::fmt::Display;

use tagwire::{Cause, Error};

use crate::abi::*;
use crate::libfabric;

/// A positive `FI_E…` code. Most are the system's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub type Result<T = ()> = std::result::Result<T, Errno>;

pub const AGAIN: Errno = Errno(libc::EAGAIN);
pub const BAD_FLAGS: Errno = Errno(FI_EBADFLAGS);
pub const BAD_STATE: Errno = Errno(FI_EOPBADSTATE);
pub const INVALID: Errno = Errno(libc::EINVAL);
pub const NO_DATA: Errno = Errno(libc::ENODATA);
pub const NOT_CONNECTED: Errno = Errno(libc::ENOTCONN);
pub const NOT_OFFERED: Errno = Errno(libc::EOPNOTSUPP);
pub const NO_MEMORY: Errno = Errno(libc::ENOMEM);
pub const TOO_SMALL: Errno = Errno(FI_ETOOSMALL);
pub const UNSUPPORTED: Errno = Errno(libc::ENOSYS);

impl Errno {
    /// Fails with this code unless `condition` holds.
    #[inline(always)]
    pub fn unless(self, condition: bool) -> Result {
        if condition { Ok(()) } else { Err(self) }
    }

    /// Gives the reason to libfabric's log, as a code cannot carry it.
    #[cold]
    pub fn because(self, reason: impl Display) -> Self {
        libfabric::log(FI_LOG_WARN, reason);
        self
    }

    /// Prints the reason, for a failure that only the user can mend. libfabric's log is off by
    /// default, and an MPI library would show only the code.
    #[cold]
    pub fn aloud(self, reason: impl Display) -> Self {
        tagwire_compat::explain(reason);
        self
    }
}

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Peer { cause: Cause::Closed | Cause::Disconnected | Cause::Lost, .. } => {
                libc::ECONNRESET
            }
            Error::Peer { cause: Cause::Silent, .. } | Error::Timeout => libc::ETIMEDOUT,
            Error::Peer {
                cause: Cause::NotOnThisHost | Cause::Unreachable | Cause::OtherFamily,
                ..
            } => libc::EHOSTUNREACH,
            Error::Peer { cause: Cause::Refused | Cause::OtherUser, .. } | Error::Refused => {
                libc::ECONNREFUSED
            }
            Error::Peer {
                cause: Cause::OtherKey | Cause::SecurityOffHere | Cause::SecurityOffThere,
                ..
            } => libc::EKEYREJECTED,
            Error::Truncated { .. } => FI_ETRUNC,
            Error::Cancelled => libc::ECANCELED,
            Error::NoMessage => libc::ENOMSG,
            Error::Withdrawn => libc::ECONNABORTED,
            Error::Busy => libc::EAGAIN,
            Error::Limit { .. } => libc::EMSGSIZE,
            Error::UnknownKey => FI_ENOKEY,
            Error::OutOfRange | Error::AccessDenied => libc::EACCES,
            Error::Invalid(_) | Error::Misaligned => libc::EINVAL,
            Error::Closed => libc::ESHUTDOWN,
            Error::Os(error) => error.errno().raw_os_error(),
            _ => libc::EIO,
        })
    }
}

/// Runs the body of a call that returns a count or a negative code. No panic leaves it.
#[inline(always)]
pub fn count(body: impl FnOnce() -> Result<usize>) -> isize {
    match tagwire_compat::guard(Err(Errno(FI_EOTHER)), body) {
        Ok(count) => count as isize,
        Err(Errno(code)) => -(code as isize),
    }
}

/// The same for one that returns zero or a negative code.
#[inline(always)]
pub fn status(body: impl FnOnce() -> Result) -> c_int {
    count(|| body().map(|()| 0)) as c_int
}
