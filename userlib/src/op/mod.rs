//! Nonblocking operations, and their options.

mod start;

use std::num::NonZeroU8;

use tagwire_os::Loan;

use crate::arithmetic::Vector;
use crate::engine::operation::{Allocator, Operation};
use crate::header::{self, Packet};
use crate::messages::Hold;
use crate::{
    Atomic, Buffer, Claimed, Counter, Endpoint, Envelope, Error, Kind, Match, Payload, Peer, Plain,
    Queue, Remote,
};

/// A nonblocking operation that has not been started.
///
/// Make one, add options, and give it to [`Endpoint::post`] or [`Endpoint::submit`]. Whatever
/// goes wrong, bad arguments included, is reported by its completion, with its buffer.
///
/// ```
/// # use tagwire::{Endpoint, Op};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let endpoint = Endpoint::open()?;
/// # let peer = endpoint.connect(endpoint.address())?;
/// let (arrived, queue) = (endpoint.counter()?, endpoint.queue()?);
/// endpoint.submit(Op::recv(1, vec![0; 8]).counter(&arrived));
/// // Starts by itself once that receive is complete.
/// endpoint.submit(Op::send(peer, 2, vec![42]).after(&arrived, 1).queue(&queue).context(99));
///
/// endpoint.send(peer, 1, b"go")?;
/// assert_eq!(queue.wait()?.context, 99);
/// # Ok(()) }
/// ```
#[must_use = "an operation does nothing until it is posted or submitted"]
pub struct Op<'a> {
    operation: Operation,
    claim: Option<Hold<'a>>,
    /// The endpoint that the options' counters, queue and claim belong to.
    owner: Option<&'a Endpoint>,
    has_two_owners: bool,
}

impl<'a> Op<'a> {
    #[inline(always)]
    fn new(kind: Kind, peer: Peer, packet: Packet, buffer: Loan) -> Self {
        let operation = Operation::new(kind, peer, packet, buffer);
        Self { operation, claim: None, owner: None, has_two_owners: false }
    }

    /// Sends a message.
    #[inline(always)]
    pub fn send(peer: Peer, envelope: impl Into<Envelope>, buffer: impl Payload) -> Self {
        Self::new(Kind::Send, peer, Packet::message(envelope.into()), buffer.into_buffer().0)
    }

    /// Receives a message.
    #[inline(always)]
    pub fn recv(wanted: impl Into<Match>, buffer: impl Into<Buffer>) -> Self {
        let wanted = wanted.into();
        Self::new(Kind::Receive, wanted.source, wanted.packet, buffer.into().0)
    }

    /// Receives a message into a `Vec<T>` that is allocated for it.
    pub(crate) fn recv_vec<T: Plain>(wanted: Match) -> Self {
        let mut op = Self::recv(wanted, Buffer::from_values(Vec::<T>::new()));
        op.operation.options().allocator = Some(Allocator::of::<T>(usize::MAX));
        op
    }

    /// Receives a message that was claimed. If the operation is cancelled, refused or never
    /// started, the message is discarded.
    pub fn recv_claimed(message: Claimed<'a>, buffer: impl Into<Buffer>) -> Self {
        let mut op = Self::new(Kind::Receive, Peer::ANY, Packet::default(), buffer.into().0);
        let endpoint = message.hold.endpoint;
        op.operation.options().claim = Some(message.hold.id);
        Self { claim: Some(message.hold), ..op }.owned_by(endpoint)
    }

    /// Receives messages into one buffer, each right after the last, until fewer than `minimum`
    /// bytes are left.
    ///
    /// Each message goes to the operation's queue and counter, with its
    /// [`offset`](crate::Completion::offset); one that is longer than the rest is truncated. Then
    /// the operation itself completes, as [`Kind::MultiReceive`], and the buffer is released.
    /// Until then [`Request::copy_out`](crate::Request::copy_out) reads it.
    pub fn multi_recv(wanted: impl Into<Match>, buffer: impl Into<Buffer>, minimum: usize) -> Self {
        let mut op = Self::recv(wanted, buffer);
        op.operation.kind = Kind::MultiReceive;
        op.operation.options().multi.minimum = minimum;
        op
    }

    /// Sends an active message. It completes once it has left, or if
    /// [`synchronous`](Self::synchronous) once its handler has returned.
    pub fn active(peer: Peer, handler: u16, arguments: &[u64], payload: impl Payload) -> Self {
        let packet = Packet::new(header::REQUEST, handler.into(), arguments.len() as u64);
        let mut op = Self::new(Kind::Active, peer, packet, payload.into_buffer().0);
        if !arguments.is_empty() {
            op.operation.options().arguments = arguments.to_vec();
        }
        op
    }

    /// Fills `buffer` from a peer's region.
    #[inline]
    pub fn read(from: Remote, buffer: impl Into<Buffer>) -> Self {
        Self::access(Kind::Read, header::READ, from, buffer.into())
    }

    /// Copies `buffer` to a peer's region. It completes once the bytes are there.
    #[inline]
    pub fn write(to: Remote, buffer: impl Payload) -> Self {
        Self::access(Kind::Write, header::WRITE, to, buffer.into_buffer())
    }

    /// Applies an atomic to a peer's region, with a copy of `operands`. It completes once that is
    /// done. See [`Endpoint::atomic`].
    #[inline]
    pub fn atomic(to: Remote, atomic: Atomic, operands: &[u8]) -> Self {
        Self::any_atomic(to, atomic, operands, None)
    }

    /// Like [`atomic`](Self::atomic), and fills `results` with what the elements were.
    #[inline]
    pub fn fetch_atomic(
        to: Remote,
        atomic: Atomic,
        operands: &[u8],
        results: impl Into<Buffer>,
    ) -> Self {
        Self::any_atomic(to, atomic, operands, Some(results.into()))
    }

    /// Like [`fetch_atomic`](Self::fetch_atomic), with the results spread over several buffers.
    #[doc(hidden)]
    pub fn fetch_atomic_vectored(
        to: Remote,
        atomic: Atomic,
        operands: &[u8],
        first: Buffer,
        more: impl Iterator<Item = Buffer>,
    ) -> Self {
        let mut op =
            more.fold(Self::access(Kind::Read, header::ATOMIC, to, first), Self::followed_by);
        op.operation.kind = Kind::Atomic;
        match Vector::new(atomic, operands.len(), Some(op.operation.len)) {
            Ok(vector) => op.operation.set_atomic(vector, operands),
            Err(error) => return op.refused(error),
        }
        op
    }

    #[inline(always)]
    fn any_atomic(to: Remote, atomic: Atomic, operands: &[u8], results: Option<Buffer>) -> Self {
        let vector = Vector::new(atomic, operands.len(), results.as_ref().map(|it| it.0.len()));
        let results = results.unwrap_or_else(|| Vec::new().into());
        let mut op = Self::access(Kind::Atomic, header::ATOMIC, to, results);
        match vector {
            Ok(vector) => op.operation.set_atomic(vector, operands),
            Err(error) => return op.refused(error),
        }
        op
    }

    #[inline]
    fn access(kind: Kind, packet: u8, remote: Remote, buffer: Buffer) -> Self {
        let op =
            Self::new(kind, remote.peer, Packet::new(packet, remote.key, remote.offset), buffer.0);
        if remote.offset > header::MAX_DETAIL { op.refused(Error::OutOfRange) } else { op }
    }

    /// Holds back what is sent to `peer` later, until the accesses before it are complete.
    /// It completes then too. A [`synchronous`](Self::synchronous) one waits for sends as well.
    pub fn fence(peer: Peer) -> Self {
        Self::new(Kind::Fence, peer, Packet::default(), Loan::default())
    }

    /// Completes a send only when a receive has matched it, and has its bytes.
    #[inline(always)]
    pub fn synchronous(mut self) -> Self {
        self.operation.packet = self.operation.packet.with_receipt(false);
        self.operation.awaits_ack = true;
        self
    }

    /// Completes a send only when the peer's endpoint has all its bytes. For a message that needs
    /// no rendezvous, that does not wait for a receive.
    pub fn confirmed(mut self) -> Self {
        if self.operation.kind == Kind::Send && !self.operation.awaits_ack {
            self.operation.packet = self.operation.packet.with_receipt(true);
            self.operation.awaits_ack = true;
        }
        self
    }

    /// Has closing and exiting deliver a send or a write as they do an inject. It comes after the other
    /// options, and does nothing to a send that is synchronous, confirmed or too long for an inject.
    #[doc(hidden)]
    pub fn injected(mut self) -> Self {
        if self.operation.len <= crate::MAX_INJECT && !self.operation.awaits_ack {
            self.operation.options().is_injected = true;
        }
        self
    }

    /// Has a multi-receive report its first byte at this offset, such as its address, rather than
    /// at zero.
    #[doc(hidden)]
    pub fn base(mut self, base: usize) -> Self {
        self.operation.options().offset = base;
        self
    }

    /// Has the report of a write with [data](Self::data) carry this in the high bits of its tag.
    #[doc(hidden)]
    pub fn label(mut self, label: u32) -> Self {
        self.operation.options().label = label;
        self
    }

    /// Makes the operation one of a group, for [`Endpoint::cancel_in`] and
    /// [`Endpoint::abandon_group`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn group(mut self, group: NonZeroU8) -> Self {
        self.operation.group = Some(group);
        self
    }

    /// Adds immediate data to a send or a write. A write that has some is reported to its region's
    /// queue.
    #[inline(always)]
    pub fn data(mut self, data: u64) -> Self {
        if !matches!(self.operation.kind, Kind::Send | Kind::Write) {
            return self.refused(Error::Invalid("only a send or a write can carry immediate data"));
        }
        self.operation.packet = self.operation.packet.with_data(Some(data));
        self
    }

    /// Uses only the first `len` bytes of the buffers given so far.
    #[inline(always)]
    pub fn first(mut self, len: usize) -> Self {
        match Error::check("the length to use", len, self.operation.len) {
            Ok(()) => self.operation.len = len,
            Err(error) => return self.refused(error),
        }
        self
    }

    /// Makes the operation vectored: its bytes go on in `buffer`. They are copied once more, to or
    /// from one contiguous buffer.
    pub fn followed_by(mut self, buffer: impl Payload) -> Self {
        let (buffer, operation) = (buffer.into_buffer(), &mut self.operation);
        if operation.options().segments.is_empty() {
            let first = Buffer(std::mem::take(&mut operation.buffer));
            operation.options().segments.push(first);
        }
        let is_whole =
            operation.options().segments.iter().map(|segment| segment.0.len()).sum::<usize>()
                == operation.len;
        operation.len = operation.len.saturating_add(buffer.0.len());
        operation.options().segments.push(buffer);
        match operation.kind {
            Kind::MultiReceive | Kind::Fence | Kind::Atomic => {
                self.refused(Error::Invalid("this operation cannot be vectored"))
            }
            _ if !is_whole => {
                self.refused(Error::Invalid("`first` must come after the last `followed_by`"))
            }
            _ => self,
        }
    }

    /// Sets a value of the caller's, which comes back in the completion.
    #[inline(always)]
    pub fn context(mut self, context: u64) -> Self {
        self.operation.context = context;
        self
    }

    /// Sends the outcome to `queue`, if the operation is submitted.
    #[inline(always)]
    pub fn queue(mut self, queue: &'a Queue) -> Self {
        self.operation.queue = Some(queue.id);
        self.owned_by(&queue.endpoint)
    }

    /// Selective completion: the queue hears only of failure.
    #[inline(always)]
    pub fn quiet(mut self) -> Self {
        self.operation.is_quiet = true;
        self
    }

    /// Counts the outcome as a success or an error.
    #[inline(always)]
    pub fn counter(mut self, counter: &'a Counter) -> Self {
        self.operation.counter = Some(counter.id);
        self.owned_by(&counter.endpoint)
    }

    /// Starts the operation only when `counter` has `threshold` successes, even if the program is
    /// away by then. Such operations start in order of threshold, and then of posting.
    #[inline(always)]
    pub fn after(mut self, counter: &'a Counter, threshold: u64) -> Self {
        self.operation.options().trigger = Some((counter.id, threshold));
        self.owned_by(&counter.endpoint)
    }

    #[inline(always)]
    fn owned_by(mut self, endpoint: &'a Endpoint) -> Self {
        self.has_two_owners |=
            self.owner.replace(endpoint).is_some_and(|other| !other.is(endpoint));
        self
    }

    /// Inline, so that a plain operation's fields can stay in registers.
    #[inline(always)]
    fn refused(mut self, error: Error) -> Self {
        self.operation.options().error.get_or_insert(error);
        self
    }
}

impl std::fmt::Debug for Op<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Op({:?}, {} bytes)", self.operation.kind, self.operation.len)
    }
}
