//! What a finished operation reports.

use std::ops::Deref;

use crate::{Buffer, Failure, Peer, Plain, Tag};

/// How a nonblocking operation ended.
pub type Outcome<B = Buffer> = Result<Completion<B>, Failure>;

/// What is known of a message or transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The other side. Its address is zero if a receive from any peer never matched.
    pub peer: Peer,
    /// The tag that the message was sent with.
    pub tag: Tag,
    /// The bytes that were moved.
    pub len: usize,
    /// The length of the message, which is more than `len` if it was truncated.
    pub message_len: usize,
    /// The immediate data, if any was sent.
    pub data: Option<u64>,
}

impl Status {
    /// How many whole elements of type `T` were moved.
    #[inline]
    pub fn count<T: Plain>(&self) -> usize {
        self.len / size_of::<T>()
    }
}

/// Which kind of operation has completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A send.
    Send,
    /// A receive, or one message of a multi-receive.
    Receive,
    /// A multi-receive itself: its buffer is released.
    MultiReceive,
    /// An active message.
    Active,
    /// A read of a peer's region.
    Read,
    /// A write to a peer's region.
    Write,
    /// An atomic on a peer's region.
    Atomic,
    /// A peer's read of a local region.
    RemoteRead,
    /// A peer's write to a local region.
    RemoteWrite,
    /// A fence.
    Fence,
    /// A probe that was [reported](crate::Queue::report_probe) to a queue.
    #[doc(hidden)]
    Probe,
}

/// A finished operation, with its buffer: a [`Buffer`], or the `Vec<T>` or slice that it was given.
#[derive(Debug)]
#[non_exhaustive]
pub struct Completion<B = Buffer> {
    /// What it was.
    pub kind: Kind,
    /// What it moved.
    pub status: Status,
    /// The value given to [`Op::context`](crate::Op::context).
    pub context: u64,
    /// Where the bytes lie in a multi-receive's buffer or in a local region.
    pub offset: usize,
    /// Whether the message was sent with [`Envelope::untagged`](crate::Envelope::untagged).
    pub untagged: bool,
    /// The operation's buffer. Empty where the bytes belong to a multi-receive or a region.
    pub buffer: B,
    /// The buffers given to [`Op::followed_by`](crate::Op::followed_by).
    pub more: Vec<Buffer>,
}

impl Completion {
    /// The part of [`buffer`](Self::buffer) that was sent or received.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[..self.status.len.min(self.buffer.len())]
    }

    /// The same, copied field by field, for the reason given at `Operation::rebuilt`.
    #[inline(always)]
    pub(crate) fn rebuilt(self) -> Self {
        self.map(|buffer| buffer)
    }

    #[inline(always)]
    pub(crate) fn map<B>(self, convert: impl FnOnce(Buffer) -> B) -> Completion<B> {
        let Self { kind, status, context, offset, untagged, buffer, more } = self;
        Completion { kind, status, context, offset, untagged, buffer: convert(buffer), more }
    }
}

impl<T: Plain, B: Deref<Target = [T]>> Completion<B> {
    /// The elements of [`buffer`](Self::buffer) that were sent or received.
    #[inline]
    pub fn values(&self) -> &[T] {
        &self.buffer[..self.status.count::<T>().min(self.buffer.len())]
    }
}
