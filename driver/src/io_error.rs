//! The errors that programs meet, as [`io::Error`]s with the original inside.

use std::io::{self, ErrorKind};

use crate::context::Cause;
use crate::{ParseAddressError, ParseKeyError, TooManyHosts};

impl Cause {
    /// The kind of error that a socket would give.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Closed | Self::Lost => ErrorKind::ConnectionReset,
            Self::Disconnected => ErrorKind::NotConnected,
            Self::Silent => ErrorKind::TimedOut,
            Self::NotOnThisHost | Self::Refused | Self::Version { .. } => {
                ErrorKind::ConnectionRefused
            }
            Self::Unreachable => ErrorKind::HostUnreachable,
            Self::OtherFamily => ErrorKind::NetworkUnreachable,
            Self::TruncatedAddress => ErrorKind::InvalidInput,
            Self::OtherUser | Self::OtherKey | Self::SecurityOffHere | Self::SecurityOffThere => {
                ErrorKind::PermissionDenied
            }
            Self::Protocol => ErrorKind::InvalidData,
            Self::Device | Self::Service => ErrorKind::NetworkDown,
            Self::Os(error) => error.kind(),
        }
    }
}

impl From<Cause> for io::Error {
    fn from(cause: Cause) -> Self {
        Self::new(cause.kind(), cause)
    }
}

impl From<ParseAddressError> for io::Error {
    fn from(error: ParseAddressError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}

impl From<ParseKeyError> for io::Error {
    fn from(error: ParseKeyError) -> Self {
        Self::new(ErrorKind::InvalidInput, error)
    }
}

impl From<TooManyHosts> for io::Error {
    fn from(error: TooManyHosts) -> Self {
        Self::new(ErrorKind::QuotaExceeded, error)
    }
}
