//! Errors as [`io::Error`]s. Each has the kind that a socket's would, and the original inside.

use std::io::{self, ErrorKind};

use tagwire_driver::Error as DeviceError;

use crate::connection::{ConnectError, ListenError};
use crate::{Error, Failure, JoinError, OpenError};

impl Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Peer { cause, .. } => cause.kind(),
            Self::Rank { .. } => ErrorKind::ConnectionAborted,
            Self::Truncated { .. } | Self::PartialElement { .. } => ErrorKind::InvalidData,
            Self::Refused => ErrorKind::ConnectionRefused,
            Self::Withdrawn => ErrorKind::UnexpectedEof,
            Self::Disconnected => ErrorKind::ConnectionReset,
            Self::Timeout | Self::NoReceive => ErrorKind::TimedOut,
            Self::Busy | Self::NoMessage => ErrorKind::WouldBlock,
            Self::Limit { .. } | Self::Invalid(_) | Self::OutOfRange | Self::Misaligned => {
                ErrorKind::InvalidInput
            }
            Self::UnknownHandler(_) | Self::UnknownKey => ErrorKind::NotFound,
            Self::AccessDenied => ErrorKind::PermissionDenied,
            Self::Closed => ErrorKind::NotConnected,
            Self::Os(error) => error.kind(),
            // Not `Interrupted`, at which callers try again.
            Self::Cancelled => ErrorKind::Other,
        }
    }
}

impl OpenError {
    fn kind(&self) -> ErrorKind {
        match &self.0 {
            DeviceError::Os(source) | DeviceError::VhostSocket { source, .. } => source.kind(),
            DeviceError::Invalid { .. } | DeviceError::Key { .. } => ErrorKind::InvalidInput,
            DeviceError::PortTaken(_) | DeviceError::Ipv6PortTaken(_) => ErrorKind::AddrInUse,
            DeviceError::TooManyHosts(_) => ErrorKind::QuotaExceeded,
            DeviceError::Timeout(_) => ErrorKind::TimedOut,
            DeviceError::NicTaken(_) => ErrorKind::ResourceBusy,
            DeviceError::NoFreeNic(..) => ErrorKind::NotFound,
            DeviceError::Unplugged | DeviceError::Stopped(_) => ErrorKind::NetworkDown,
            DeviceError::Unsupported(_) => ErrorKind::Unsupported,
            _ => ErrorKind::Other,
        }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(error.kind(), error)
    }
}

/// It drops the buffer, and has the [`Error`] inside.
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        failure.error().into()
    }
}

impl From<OpenError> for io::Error {
    fn from(error: OpenError) -> Self {
        Self::new(error.kind(), error)
    }
}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> Self {
        let kind = match &error {
            JoinError::Launcher(_) => ErrorKind::Other,
            JoinError::Open(error) => error.kind(),
            JoinError::Ranks(error) => error.kind(),
        };
        Self::new(kind, error)
    }
}

impl From<ConnectError> for io::Error {
    fn from(error: ConnectError) -> Self {
        let kind = match &error {
            ConnectError::NoListener | ConnectError::Rejected(_) => ErrorKind::ConnectionRefused,
            ConnectError::Timeout => ErrorKind::TimedOut,
            ConnectError::Unreachable(cause) => cause.kind(),
            ConnectError::UnknownHost(_) => ErrorKind::NotFound,
            ConnectError::Withdrawn => ErrorKind::ConnectionAborted,
            ConnectError::Local(error) => error.kind(),
        };
        Self::new(kind, error)
    }
}

impl From<ListenError> for io::Error {
    fn from(error: ListenError) -> Self {
        let kind = match &error {
            ListenError::InUse(_) => ErrorKind::AddrInUse,
            ListenError::NotOnThisHost(_) => ErrorKind::AddrNotAvailable,
            ListenError::Device(error) => error.kind(),
            ListenError::Local(error) => error.kind(),
        };
        Self::new(kind, error)
    }
}
