use tagwire_os::Loan;

use crate::{Address, Buffer, Cause, Completion, Kind, OsError, Peer, Status, Tag};

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// There is no working connection to the peer that the operation names.
    #[error("no connection to {address}: {cause}")]
    Peer {
        /// The peer.
        address: Address,
        /// What happened.
        cause: Cause,
    },

    /// A rank of a [`World`](crate::World) has failed, so a collective, or a receive from any rank,
    /// might have waited for ever.
    #[error("rank {rank} {fault}")]
    Rank {
        /// Its number in that world. If several have failed, it is the first that was heard of.
        rank: usize,
        /// What happened.
        fault: Fault,
    },

    /// The message was longer than the buffer, which holds its beginning.
    #[error("a message of {message_len} bytes was cut to the buffer's {len}")]
    #[non_exhaustive]
    Truncated {
        /// The bytes received.
        len: usize,
        /// The bytes sent.
        message_len: usize,
    },

    /// A typed receive got a message that is not a whole number of its elements. The message has
    /// been taken, and its bytes are in the buffer.
    #[error("a message of {len} bytes is not a whole number of {element}-byte elements")]
    #[non_exhaustive]
    PartialElement {
        /// The bytes received.
        len: usize,
        /// The size of one element.
        element: usize,
    },

    /// The operation was cancelled before it began.
    #[error("the operation was cancelled")]
    Cancelled,

    /// A probe that was [reported](crate::Queue::report_probe) to a queue found nothing.
    #[doc(hidden)]
    #[error("no such message is waiting")]
    NoMessage,

    /// The peer has nothing that could receive the message, as when a libfabric endpoint has closed.
    #[error("the destination has closed, or was never open")]
    Refused,
    /// The sender took its buffer back in the middle of the transfer.
    #[error("the peer withdrew from the transfer")]
    Withdrawn,

    /// The [connection](crate::connection) was ended, by either side or by work that failed.
    #[error("the connection has ended")]
    Disconnected,

    /// The peer posted no receive before a connection's retries ran out.
    #[doc(hidden)]
    #[error("the peer posted no receive in time")]
    NoReceive,

    /// The time allowed has passed.
    #[error("timed out")]
    Timeout,

    /// The call would have had to wait. Nothing was done; make progress and try again.
    #[error("the send queue is full; make progress and try again")]
    Busy,

    /// An argument is over a limit.
    #[error("{what} is {value}, over the limit of {limit}")]
    Limit {
        /// Which argument.
        what: &'static str,
        /// Its value.
        value: usize,
        /// The most that it can be.
        limit: usize,
    },

    /// The target of an active message has no handler with this number.
    #[error("the peer has no active-message handler {0}")]
    UnknownHandler(u16),

    /// The target has no region with this key, or deregistered it during the transfer.
    #[error("the peer has no region with that key")]
    UnknownKey,

    /// A remote access does not lie within its region.
    #[error("the range lies outside the region")]
    OutOfRange,

    /// An atomic's elements do not lie at multiples of their size in the target's memory.
    #[error("the atomic's elements are not aligned")]
    Misaligned,

    /// The region was not registered for this kind of access.
    #[error("the region does not allow that access")]
    AccessDenied,

    /// The arguments make no sense together.
    #[error("{0}")]
    Invalid(&'static str),

    /// The endpoint has been closed.
    #[error("the endpoint is closed")]
    Closed,

    /// The system refused something, such as memory or a descriptor.
    #[error(transparent)]
    Os(#[from] OsError),
}

/// How a rank has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It was killed, exited with a status other than 0, or was silent for too long.
    #[error("has died")]
    Died,
    /// A collective needed it, but it had finished or could not be reached.
    #[error("was missing from a collective: it has finished, or cannot be reached")]
    Absent,
    /// In a collective, it got a message that was meant for another.
    #[error(
        "found that the ranks called different collectives, or gave different roots or lengths"
    )]
    Disagreed,
}

pub(crate) const READ_ONLY: Error = Error::Invalid("a read-only buffer cannot be received into");

impl Error {
    /// Fails unless `value` is within `limit`.
    #[inline]
    pub(crate) fn check(what: &'static str, value: usize, limit: usize) -> Result<(), Self> {
        if value <= limit { Ok(()) } else { Err(Self::Limit { what, value, limit }) }
    }
}

/// A nonblocking operation that failed, with its buffer and context.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.0)]
pub struct Failure(Box<(Error, Completion)>);

impl Failure {
    #[cold]
    pub(crate) fn new(error: Error, completion: Completion) -> Self {
        Self(Box::new((error, completion)))
    }

    pub(crate) fn before_starting(error: Error, kind: Kind, buffer: Loan) -> Self {
        let status =
            Status { peer: Peer::ANY, tag: Tag::default(), len: 0, message_len: 0, data: None };
        let (buffer, more) = (Buffer(buffer), Vec::new());
        Self::new(
            error,
            Completion { kind, status, context: 0, offset: 0, untagged: false, buffer, more },
        )
    }

    /// What went wrong.
    pub fn error(&self) -> Error {
        self.0.0
    }

    /// The operation, as far as it got.
    pub fn completion(&self) -> &Completion {
        &self.0.1
    }

    /// The operation, to get its buffer back.
    pub fn into_completion(self) -> Completion {
        self.0.1
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error()
    }
}

/// Why an endpoint could not be opened, or a setting could not be read. It says what to do.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct OpenError(pub(crate) tagwire_driver::Error);

impl From<OsError> for OpenError {
    fn from(error: OsError) -> Self {
        Self(error.into())
    }
}
