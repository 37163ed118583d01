//! The handle to an operation that has been started.

use std::future::Future;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::arena::{ID_BITS, Id};
use crate::engine::Engine;
use crate::engine::operation::{Stage, Target};
use crate::engine::waiters::Wait;
use crate::{Endpoint, Error, Kind, Outcome, Status};

const NO_OUTCOME: &str = "the request was collected through its id, or the id names no request";

/// An operation that has been started. It is also a [`Future`], on any runtime or none.
///
/// Dropping it, as `select!` and timeouts do, loses nothing. A send or write goes on. A receive or
/// read is cancelled, and a message that had matched goes to the next receive that accepts it, unless
/// a [counter](crate::Op::counter) has reported it already.
#[derive(Debug)]
#[must_use = "dropping a request cancels a receive, and ignores a send's outcome"]
pub struct Request<'a> {
    endpoint: &'a Endpoint,
    id: Id,
    target: Target,
}

/// Stands for a request where a borrow cannot, as in a C interface. Once
/// that is gone, the id names nothing, at least for the next 67 million operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub(crate) Id);

impl RequestId {
    /// The bits that [`to_bits`](Self::to_bits) may set.
    #[doc(hidden)]
    pub const BITS: u32 = ID_BITS;

    /// The id as a number, which is never zero.
    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.to_bits()
    }

    /// The inverse of [`to_bits`](Self::to_bits). `None` for zero, and for some other numbers that
    /// no id has.
    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        Id::from_bits(bits).map(Self)
    }
}

/// A finished request that has not been collected.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// Which request.
    pub id: RequestId,
    /// What it was.
    pub kind: Kind,
    /// What it moved.
    pub status: Status,
    /// The value given to [`Op::context`](crate::Op::context).
    pub context: u64,
    /// Why it failed, if it did.
    pub error: Option<Error>,
    /// As in [`Completion::offset`](crate::Completion::offset).
    pub offset: usize,
}

impl<'a> Request<'a> {
    #[inline]
    pub(crate) fn new(endpoint: &'a Endpoint, id: Id) -> Self {
        Self { endpoint, id, target: Target::Request }
    }

    #[inline]
    pub(crate) fn for_call(endpoint: &'a Endpoint, id: Id) -> Self {
        Self { endpoint, id, target: Target::Caller }
    }

    /// Waits until the operation is complete.
    ///
    /// # Panics
    /// If its outcome has been taken through its [id](Self::id), or it was made
    /// [from an id](Self::from_id) that names no request. Awaiting it panics then too.
    #[inline]
    pub fn wait(self) -> Outcome {
        let outcome = self.endpoint.wait(self.id()).expect(NO_OUTCOME);
        std::mem::forget(self);
        outcome
    }

    /// Polls once, and tells whether [`wait`](Self::wait) would return at once.
    #[inline]
    pub fn test(&self) -> bool {
        self.wait_timeout(Duration::ZERO)
    }

    /// Like [`test`](Self::test), but waits up to `timeout`. The operation goes on either way.
    #[inline]
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let id = self.id;
        let is_done = |engine: &mut Engine| {
            engine.done().operations.view(id).is_none_or(|it| it.stage == Stage::Done).then_some(())
        };
        self.endpoint.wait_at_most(|| Wait::Operation(id), timeout, is_done).is_some()
    }

    /// Cancels a receive that has not matched, or anything else that has not left yet. If so, it
    /// returns `true`, and the outcome is [`Error::Cancelled`].
    pub fn cancel(&self) -> bool {
        self.endpoint.cancel(self.id())
    }

    /// Copies bytes that a multi-receive has reported out of its buffer, which it still holds.
    pub fn copy_out(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.endpoint.shared.with(|engine| {
            let receive =
                engine.done().operations.view(self.id).filter(|it| it.kind == Kind::MultiReceive);
            let filled =
                receive.and_then(|it| Some(it.buffer.view().take(it.options.as_ref()?.multi.used)));
            let part = filled.and_then(|filled| filled.get(offset, bytes.len()));
            part.ok_or(Error::Invalid("a multi-receive has no message in that range"))?
                .copy_to(bytes);
            Ok(())
        })
    }

    /// The id that [`Endpoint::peek`] reports.
    #[inline]
    pub fn id(&self) -> RequestId {
        RequestId(self.id)
    }

    /// Gives up the handle. The operation keeps its buffer until [`Endpoint::wait`] or
    /// [`Endpoint::collect`] is given the id.
    #[inline]
    pub fn into_id(self) -> RequestId {
        ManuallyDrop::new(self).id()
    }

    /// The inverse of [`into_id`](Self::into_id).
    #[inline]
    pub fn from_id(endpoint: &'a Endpoint, id: RequestId) -> Self {
        Self::new(endpoint, id.0)
    }
}

impl Future for Request<'_> {
    type Output = Outcome;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome> {
        let id = self.id;
        let is_over = |engine: &mut Engine| {
            (engine.done().is_done(id, Target::Request) != Some(false)).then_some(())
        };
        let over = self.endpoint.poll_future(context, Some(id), is_over);
        over.map(|()| self.endpoint.collect(self.id()).expect(NO_OUTCOME))
    }
}

impl Drop for Request<'_> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon(endpoint: &Endpoint, id: Id, target: Target) {
            endpoint.shared.clean_up(|engine| engine.abandon(id, target));
        }
        abandon(self.endpoint, self.id, self.target);
    }
}
