//! Finding the requests that have finished, and taking their outcomes.

use std::time::Duration;

use crate::arena::Id;
use crate::engine::operation::{Operation, Target};
use crate::engine::waiters::Wait;
use crate::{Endpoint, Finished, Outcome, Record, RequestId};

impl Endpoint {
    /// Describes the request that finished first, which is the same one until that is collected.
    /// If there is none, it polls, but does not wait.
    #[inline]
    pub fn peek(&self) -> Option<Finished> {
        self.peek_with(|record| record.to_finished())
    }

    /// Like [`peek`](Self::peek), with the record read in place.
    #[doc(hidden)]
    #[inline(always)]
    pub fn peek_with<R: Send>(&self, mut read: impl FnMut(&Record<'_>) -> R + Send) -> Option<R> {
        self.look(
            #[inline(always)]
            move |engine| {
                let (id, operation) = engine.done().peek()?;
                Some(read(&Record { id, operation }))
            },
        )
    }

    /// Like [`peek`](Self::peek), but waits up to `timeout` for a request to finish.
    pub fn wait_any(&self, timeout: Duration) -> Option<Finished> {
        self.wait_at_most(
            || Wait::AnyRequest,
            timeout,
            |engine| {
                engine.done().peek().map(|(id, operation)| Record { id, operation }.to_finished())
            },
        )
    }

    /// Waits for a request and takes its outcome. `None` if `id` names no request.
    #[inline]
    pub fn wait(&self, id: RequestId) -> Option<Outcome> {
        self.finish(id.0, Target::Request, Operation::outcome)
    }

    /// It collects only once a wait is over, since a handler could panic within that.
    #[inline(always)]
    pub(crate) fn finish<R: Send>(
        &self,
        id: Id,
        target: Target,
        read: impl Fn(&mut Operation) -> R + Send + Copy,
    ) -> Option<R> {
        let mut has_waited = false;
        loop {
            match self.shared.with(
                #[inline(always)]
                move |engine| engine.done().collect(id, target, read),
            ) {
                None if !std::mem::replace(&mut has_waited, true) => self.await_done(id, target),
                result => return result,
            }
        }
    }

    /// Waits until a request is done, and leaves it to be collected.
    #[doc(hidden)]
    #[inline]
    pub fn wait_done(&self, id: RequestId) {
        self.await_done(id.0, Target::Request);
    }

    #[inline(never)]
    fn await_done(&self, id: Id, target: Target) {
        self.wait_until(
            || Wait::Operation(id),
            #[inline(always)]
            move |engine| (engine.done().is_done(id, target) != Some(false)).then_some(()),
        );
    }

    /// Takes a request's outcome if it has finished. It does not poll.
    #[inline]
    pub fn collect(&self, id: RequestId) -> Option<Outcome> {
        self.shared
            .with(move |engine| engine.done().collect(id.0, Target::Request, Operation::outcome))
    }

    /// The fast path of [`collect`](Self::collect): lends `take` a finished request's record, and
    /// frees it if that says so. It declines whatever would take a call: an error, a buffer to give
    /// back, or a lock that another thread has used.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_collect(&self, id: RequestId, take: impl FnOnce(&Record<'_>) -> bool) -> bool {
        // This wakes nobody, so there is no need to `leave`.
        let Some(mut entered) = self.shared.enter_quietly() else { return false };
        let take = |operation: &mut Operation| {
            operation.is_plain
                && !operation.buffer.is_owned()
                && take(&Record { id: id.0, operation })
        };
        entered.get().done().collect_if(id.0, Target::Request, take).is_some()
    }

    /// Like [`Request::cancel`](crate::Request::cancel), for submitted operations too.
    pub fn cancel(&self, id: RequestId) -> bool {
        self.shared.with(|engine| engine.cancel(id.0))
    }
}
