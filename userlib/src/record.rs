//! A finished operation, read where it lies.

use crate::arena::Id;
use crate::engine::completion::Completions;
use crate::engine::operation::Operation;
use crate::{Error, Finished, Kind, RequestId, Status};

/// A completion record, lent to a closure while the endpoint is held for it. So the closure must
/// not use the endpoint. Only what it asks for is read, which makes this the quickest way to complete.
#[doc(hidden)]
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub(crate) id: Id,
    pub(crate) operation: &'a Operation,
}

/// A queue's records, lent in the same way.
#[doc(hidden)]
pub struct Records<'a> {
    pub(crate) done: &'a mut Completions,
    pub(crate) queue: Id,
}

impl Records<'_> {
    /// Shows `take` one record after another until it returns `false`. Each for which it returns
    /// `true` is dropped, with its buffer.
    #[inline(always)]
    pub fn take_while(self, mut take: impl FnMut(&Record<'_>) -> bool) {
        self.done.dequeue_while(
            self.queue,
            #[inline(always)]
            |id, operation| take(&Record { id, operation }),
        );
    }
}

impl Record<'_> {
    /// Which request.
    #[inline]
    pub fn id(&self) -> RequestId {
        RequestId(self.id)
    }

    /// What it was.
    #[inline]
    pub fn kind(&self) -> Kind {
        self.operation.kind
    }

    /// What it moved.
    #[inline]
    pub fn status(&self) -> Status {
        self.operation.status()
    }

    /// The value given to [`Op::context`](crate::Op::context).
    #[inline]
    pub fn context(&self) -> u64 {
        self.operation.context
    }

    /// Why it failed, if it did.
    #[inline]
    pub fn error(&self) -> Option<Error> {
        self.operation.error()
    }

    /// Whether it is a send or a receive that succeeded and has no offset. One look tells, after
    /// which the compiler leaves out the other cases.
    #[inline]
    pub fn is_plain_message(&self) -> bool {
        self.operation.options.is_none() && matches!(self.kind(), Kind::Send | Kind::Receive)
    }

    /// Whether it was given any memory, as an atomic is only if it fetches.
    #[inline]
    pub fn has_buffer(&self) -> bool {
        !self.operation.buffer.is_empty() || !self.operation.segments().is_empty()
    }

    /// Whether it has an [`error`](Self::error).
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.operation.options.as_ref().is_some_and(|options| options.error.is_some())
    }

    /// As in [`Completion::offset`](crate::Completion::offset).
    #[inline]
    pub fn offset(&self) -> usize {
        self.operation.offset()
    }

    /// All of that, to keep.
    #[inline]
    pub fn to_finished(&self) -> Finished {
        let (id, kind, status, context) = (self.id(), self.kind(), self.status(), self.context());
        Finished { id, kind, status, context, error: self.error(), offset: self.offset() }
    }
}
