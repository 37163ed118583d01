//! What is posted to a queue pair, and what comes back.

use std::time::Duration;

use crate::error::READ_ONLY;
use crate::{Address, Atomic, AtomicOp, Buffer, Error, Failure, Kind, Payload};

/// The longest datagram.
pub const MAX_DATAGRAM: usize = 8192;

/// Which completion an armed queue reports to its channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notify {
    /// The next one.
    Any,
    /// The next failure, or receive of [solicited](Work::solicited) work.
    Solicited,
}

/// What happens to a queue pair or a shared receive queue that no work of its own reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Alert {
    /// The peer's read, write or atomic was refused for this reason, which ended the connection.
    Refused(Error),
    /// A pair with shared receives has ended, and has reported the last that it will take.
    Drained,
    /// A shared receive queue has fallen below its [limit](super::SharedReceiveQueue::set_limit).
    FewReceives,
}

/// How long a card goes on trying, for a connection that is to behave like one.
///
/// Its work waits for a joined target to be ready, only the first failure names its cause, and if it
/// is joined, the loss of its peer fails only the work that needs the peer.
#[doc(hidden)] // Internal: for the C libraries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retries {
    /// How long work waits for its target to be joined, if not for ever.
    pub target: Option<Duration>,
    /// How many of the peer's pauses, up to six, a synchronous send waits for a receive, if not for
    /// ever. It then fails with [`Error::NoReceive`].
    pub receive: Option<u8>,
    /// This side's pause. Without one, the peer's messages wait for ever.
    pub pause: Option<Duration>,
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DatagramAddress {
    /// The endpoint.
    pub address: Address,
    /// The [number](super::QueuePair::number) of its datagram pair.
    pub number: u32,
    /// The key that the pair was made with.
    pub key: u32,
}

impl DatagramAddress {
    /// The pair with this number and key, at this endpoint.
    pub fn new(address: Address, number: u32, key: u32) -> Self {
        Self { address, number, key }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Rare {
    pub more: Vec<Buffer>,
    pub to: Option<DatagramAddress>,
    pub refusal: Option<Error>,
    /// A receive's buffer is allocated for its message, up to this length.
    pub limit: Option<usize>,
    /// With its operands, and whether it fetches.
    pub atomic: Option<(Atomic, Vec<u8>, bool)>,
}

/// A send, receive, read, write or atomic for a [`QueuePair`](super::QueuePair).
#[derive(Debug)]
#[must_use = "work does nothing until it is posted"]
pub struct Work {
    pub(crate) kind: Kind,
    pub(crate) buffer: Buffer,
    pub(crate) context: u64,
    pub(crate) data: Option<u64>,
    pub(crate) key: u32,
    pub(crate) offset: u64,
    pub(crate) is_quiet: bool,
    pub(crate) is_fenced: bool,
    pub(crate) is_solicited: bool,
    pub(crate) is_synchronous: bool,
    pub(crate) is_copied: bool,
    pub(crate) rare: Option<Box<Rare>>,
}

#[inline]
fn is_unfit(kind: Kind, buffer: &Buffer) -> bool {
    matches!(kind, Kind::Receive | Kind::Read | Kind::Atomic) && !buffer.0.is_writable()
}

impl Work {
    #[inline]
    fn new(kind: Kind, buffer: Buffer) -> Self {
        let is_unfit = is_unfit(kind, &buffer);
        let work = Self {
            kind,
            buffer,
            context: 0,
            data: None,
            key: 0,
            offset: 0,
            is_quiet: false,
            is_fenced: false,
            is_solicited: false,
            is_synchronous: false,
            is_copied: false,
            rare: None,
        };
        if is_unfit { work.refused(READ_ONLY) } else { work }
    }

    /// Sends a message. On a connection it waits at the peer if no receive is posted.
    #[inline]
    pub fn send(buffer: impl Payload) -> Self {
        Self::new(Kind::Send, buffer.into_buffer())
    }

    /// Receives the next message. One that is too long fails with [`Error::Truncated`].
    #[inline]
    pub fn recv(buffer: impl Into<Buffer>) -> Self {
        Self::new(Kind::Receive, buffer.into())
    }

    pub(super) fn recv_up_to(limit: usize) -> Self {
        let mut work = Self::recv(Vec::new());
        work.rare.get_or_insert_default().limit = Some(limit);
        work
    }

    /// Fills `buffer` from the region that has `key` in the other end's
    /// [domain](super::Domain::register). Only the key's low 32 bits count.
    #[inline]
    pub fn read(key: u64, offset: u64, buffer: impl Into<Buffer>) -> Self {
        Self { key: key as u32, offset, ..Self::new(Kind::Read, buffer.into()) }
    }

    /// Copies `buffer` to such a region. No later work overtakes it.
    #[inline]
    pub fn write(key: u64, offset: u64, buffer: impl Payload) -> Self {
        Self { key: key as u32, offset, ..Self::new(Kind::Write, buffer.into_buffer()) }
    }

    /// Applies an atomic to such a region, with a copy of `operands`, as
    /// [`Op::atomic`](crate::Op::atomic) does. It is ordered as a short write is.
    pub fn atomic(key: u64, offset: u64, atomic: Atomic, operands: &[u8]) -> Self {
        Self::any_atomic((key, offset), (atomic, operands.to_vec(), false), Vec::new().into())
    }

    /// Like [`atomic`](Self::atomic), and fills `results` with what the elements were.
    pub fn fetch_atomic(
        key: u64,
        offset: u64,
        atomic: Atomic,
        operands: &[u8],
        results: impl Into<Buffer>,
    ) -> Self {
        Self::any_atomic((key, offset), (atomic, operands.to_vec(), true), results.into())
    }

    fn any_atomic(
        (key, offset): (u64, u64),
        call: (Atomic, Vec<u8>, bool),
        results: Buffer,
    ) -> Self {
        let mut work = Self { key: key as u32, offset, ..Self::new(Kind::Atomic, results) };
        work.rare.get_or_insert_default().atomic = Some(call);
        work
    }

    /// Sets a value of the caller's, which comes back in the [`Done`].
    #[inline]
    pub fn context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// Adds immediate data to a send or a write. Such a write uses up one of the peer's receives,
    /// which ends as [`Kind::RemoteWrite`].
    #[inline]
    pub fn data(self, data: Option<u64>) -> Self {
        Self { data, ..self }
    }

    /// Has the completion queue hear only of failure.
    #[inline]
    pub fn quiet(self, is_quiet: bool) -> Self {
        Self { is_quiet, ..self }
    }

    /// Starts it only when all before it in the send queue is complete.
    #[inline]
    pub fn fenced(self, is_fenced: bool) -> Self {
        Self { is_fenced, ..self }
    }

    /// Has its receive count for [`Notify::Solicited`](super::Notify::Solicited).
    #[inline]
    pub fn solicited(self, is_solicited: bool) -> Self {
        Self { is_solicited, ..self }
    }

    /// Completes a send, or a write with immediate data, only when a receive has taken it. A send
    /// fails with [`Error::Truncated`] if that was too short.
    #[inline]
    pub fn synchronous(self, is_synchronous: bool) -> Self {
        Self { is_synchronous, ..self }
    }

    /// Has a send or write let go of [borrowed](Buffer::from_raw) bytes as it is posted.
    #[doc(hidden)] // Internal: for the C libraries.
    #[inline]
    pub fn copied(self, is_copied: bool) -> Self {
        Self { is_copied, ..self }
    }

    /// Goes on in `buffer`. The bytes are copied once more, to or from one contiguous buffer.
    pub fn followed_by(mut self, buffer: impl Payload) -> Self {
        let buffer = buffer.into_buffer();
        let is_unfit = is_unfit(self.kind, &buffer);
        self.rare.get_or_insert_default().more.push(buffer);
        if is_unfit { self.refused(READ_ONLY) } else { self }
    }

    /// Addresses a datagram.
    pub fn to(mut self, address: DatagramAddress) -> Self {
        self.rare.get_or_insert_default().to = Some(address);
        self
    }

    /// Makes it fail in its turn, as a card reports what it finds wrong with a descriptor.
    #[doc(hidden)] // Internal: for the C libraries.
    #[inline]
    pub fn refused(mut self, error: Error) -> Self {
        self.rare.get_or_insert_default().refusal.get_or_insert(error);
        self
    }
}

/// Work that has ended, with its buffers.
#[derive(Debug)]
#[non_exhaustive]
pub struct Done {
    /// What it was.
    pub kind: Kind,
    /// The value given to [`Work::context`].
    pub context: u64,
    /// Why it failed. Work that was only cut short by the connection's end has
    /// [`Error::Disconnected`], or [`Error::Peer`] if the peer died.
    pub error: Option<Error>,
    /// The bytes that were moved.
    pub len: usize,
    /// The immediate data, if any was sent.
    pub data: Option<u64>,
    /// An atomic's operation.
    pub atomic: Option<AtomicOp>,
    /// The number of the queue pair that it was posted to.
    pub number: u32,
    /// The endpoint and queue pair that a datagram came from.
    pub source: Option<(Address, u32)>,
    /// Its buffer.
    pub buffer: Buffer,
    /// The buffers given to [`Work::followed_by`].
    pub more: Vec<Buffer>,
}

impl Done {
    /// The part of [`buffer`](Self::buffer) that was sent or received.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let len = if self.kind == Kind::RemoteWrite { 0 } else { self.len };
        &self.buffer[..len.min(self.buffer.len())]
    }

    pub(super) fn into_outcome(self) -> Result<Self, Failure> {
        let Some(error) = self.error else { return Ok(self) };
        let mut completion =
            Failure::before_starting(error, self.kind, self.buffer.0).into_completion();
        (completion.context, completion.more) = (self.context, self.more);
        (completion.status.len, completion.status.data) = (self.len, self.data);
        Err(Failure::new(error, completion))
    }
}
