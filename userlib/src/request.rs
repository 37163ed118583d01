//! The handle to an operation that has been started.

use std::future::Future;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use crate::arena::{ID_BITS, Id};
use crate::engine::Engine;
use crate::engine::operation::{Stage, Target};
use crate::engine::waiters::Wait;
use crate::values::Returned;
use crate::{Buffer, Endpoint, Error, Kind, Outcome, Status};

const NO_OUTCOME: &str = "the request was collected through its id, or the id names no request";

/// An operation that has been started. It is also a [`Future`], on any runtime or none.
///
/// Dropping it, as `select!` and timeouts do, loses nothing. A send or write goes on. A receive or
/// read is cancelled, and a message that had matched goes to the next receive that accepts it, unless
/// a [counter](crate::Op::counter) has reported it already.
///
/// `B` is what it gives back: a [`Buffer`] or a `Vec<T>`. It borrows its endpoint; for a task or a
/// thread of its own, see [`into_owned`](Self::into_owned).
#[derive(Debug)]
#[must_use = "dropping a request cancels a receive, and ignores a send's outcome"]
pub struct Request<'a, B = Buffer> {
    endpoint: &'a Endpoint,
    id: Id,
    target: Target,
    buffer: PhantomData<fn() -> B>,
}

/// A [`Request`] that keeps its endpoint open instead of borrowing it, so it is `'static` and `Send`.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let peer = endpoint.connect(endpoint.address())?;
/// let task = tokio::spawn(endpoint.irecv(7, vec![0; 64]).into_owned());
/// endpoint.send(peer, 7, b"hello")?;
/// assert_eq!(task.await??.bytes(), b"hello");
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping a request cancels a receive, and ignores a send's outcome"]
pub struct OwnedRequest<B = Buffer> {
    endpoint: Endpoint,
    id: Id,
    buffer: PhantomData<fn() -> B>,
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
    pub(crate) fn for_call(endpoint: &'a Endpoint, id: Id) -> Self {
        Self { endpoint, id, target: Target::Caller, buffer: PhantomData }
    }

    /// The inverse of [`into_id`](Self::into_id).
    #[inline]
    pub fn from_id(endpoint: &'a Endpoint, id: RequestId) -> Self {
        Self::new(endpoint, id.0)
    }
}

impl<'a, B: Returned> Request<'a, B> {
    #[inline]
    pub(crate) fn new(endpoint: &'a Endpoint, id: Id) -> Self {
        Self { endpoint, id, target: Target::Request, buffer: PhantomData }
    }

    /// Waits until the operation is complete.
    ///
    /// # Panics
    /// If its outcome has been taken through its [id](Self::id), or it was made
    /// [from an id](Self::from_id) that names no request. Awaiting it panics then too.
    #[inline(always)]
    pub fn wait(self) -> Outcome<B> {
        let Some(outcome) = self.endpoint.wait(self.id()) else { panic!("{NO_OUTCOME}") };
        std::mem::forget(self);
        B::from_outcome(outcome)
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

    /// Makes it fit for `tokio::spawn` or another thread, at the cost of cloning the endpoint's handle.
    pub fn into_owned(self) -> OwnedRequest<B> {
        OwnedRequest { endpoint: self.endpoint.clone(), id: self.into_id().0, buffer: PhantomData }
    }
}

impl<B: Returned> Future for Request<'_, B> {
    type Output = Outcome<B>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome<B>> {
        let id = self.id;
        let is_over = |engine: &mut Engine| {
            (engine.done().is_done(id, Target::Request) != Some(false)).then_some(())
        };
        let over = self.endpoint.poll_future(context, Some(id), is_over);
        over.map(|()| B::from_outcome(self.endpoint.collect(self.id()).expect(NO_OUTCOME)))
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn abandon(endpoint: &Endpoint, id: Id, target: Target) {
            endpoint.shared.clean_up(|engine| engine.abandon(id, target));
        }
        abandon(self.endpoint, self.id, self.target);
    }
}

impl<B: Returned> OwnedRequest<B> {
    fn borrowed(&self) -> ManuallyDrop<Request<'_, B>> {
        ManuallyDrop::new(Request::new(&self.endpoint, self.id))
    }

    /// As [`Request::wait`].
    pub fn wait(mut self) -> Outcome<B> {
        let id = std::mem::replace(&mut self.id, Id::NONE);
        Request::<B>::new(&self.endpoint, id).wait()
    }

    /// As [`Request::test`].
    pub fn test(&self) -> bool {
        self.borrowed().test()
    }

    /// As [`Request::wait_timeout`].
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        self.borrowed().wait_timeout(timeout)
    }

    /// As [`Request::cancel`].
    pub fn cancel(&self) -> bool {
        self.borrowed().cancel()
    }

    /// As [`Request::id`].
    pub fn id(&self) -> RequestId {
        RequestId(self.id)
    }
}

impl<B: Returned> Future for OwnedRequest<B> {
    type Output = Outcome<B>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Outcome<B>> {
        Pin::new(&mut *self.borrowed()).poll(context)
    }
}

impl<B> Drop for OwnedRequest<B> {
    fn drop(&mut self) {
        drop(Request::from_id(&self.endpoint, RequestId(self.id)));
    }
}
