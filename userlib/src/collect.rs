//! Finding the requests that have finished, and taking their outcomes.

use std::time::Duration;

use tagwire_os::out_of_line;

use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::completion::Completions;
use crate::engine::operation::{Operation, Target};
use crate::engine::waiters::Wait;
use crate::{Completion, Endpoint, Finished, Outcome, Record, RequestId};

/// Frees a finished request that has nothing to give back, and lends `read` what is left of it.
#[inline(always)]
fn take_plain(engine: &mut Engine, id: Id, read: impl FnOnce(&Record<'_>)) -> bool {
    let operation = engine.done().collect_if(id, Target::Request, |it| !it.needs_emptying());
    operation
        .map(
            #[inline(always)]
            |operation| read(&Record { id, operation }),
        )
        .is_some()
}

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
    #[inline(always)]
    pub fn wait(&self, RequestId(id): RequestId) -> Option<Outcome> {
        let plain = self.try_take(
            #[inline(always)]
            |done| done.collect_if(id, Target::Request, |it| it.options.is_none()),
            Operation::plain_completion,
            || self.await_done(id, Target::Request),
        );
        match plain {
            Some(completion) => Some(Ok(completion)),
            None => out_of_line(|| self.finish(id, Target::Request, Operation::outcome))
                .map(|outcome| outcome.map(Completion::rebuilt)),
        }
    }

    /// The fast path of the calls that give a record back whole. If `find` frees none, it calls `wait`
    /// and tries once more. No call is made while the result is alive, so that is written only once.
    #[inline(always)]
    fn try_take<R>(
        &self,
        find: impl Fn(&mut Completions) -> Option<&mut Operation>,
        read: impl FnOnce(&mut Operation) -> R,
        wait: impl FnOnce(),
    ) -> Option<R> {
        let mut wait = Some(wait);
        loop {
            // This wakes nobody, so there is no need to `leave`.
            let mut entered = self.shared.enter_quietly()?;
            if let Some(record) = find(entered.get().done()) {
                return Some(read(record));
            }
            drop(entered);
            wait.take()?();
        }
    }

    /// The same for a queue's next record.
    #[inline(always)]
    pub(crate) fn try_dequeue<R>(
        &self,
        queue: Id,
        read: impl FnOnce(&mut Operation) -> R,
    ) -> Option<R> {
        self.try_take(
            #[inline(always)]
            |done| done.dequeue_plain(queue),
            read,
            || self.await_record(queue),
        )
    }

    /// Waits until a queue has a record, or the endpoint has closed.
    #[inline(never)]
    fn await_record(&self, queue: Id) {
        self.wait_until(
            || Wait::Queue,
            #[inline(always)]
            move |engine| {
                let transport = engine.transport();
                (!transport.done.lists.queues[queue].is_empty() || transport.is_closed)
                    .then_some(())
            },
        );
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

    /// The fast path of [`collect`](Self::collect): lends `read` a finished request's record, and
    /// frees it. It declines an error, a buffer to give back, or a lock that another thread has used.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_collect(&self, id: RequestId, read: impl FnOnce(&Record<'_>)) -> bool {
        // This wakes nobody, so there is no need to `leave`.
        let Some(mut entered) = self.shared.enter_quietly() else { return false };
        take_plain(entered.get(), id.0, read)
    }

    /// Waits until a request is done, and then does as [`try_collect`](Self::try_collect).
    #[doc(hidden)]
    #[inline(always)]
    pub fn wait_and_try_collect(
        &self,
        RequestId(id): RequestId,
        mut read: impl FnMut(&Record<'_>) + Send,
    ) -> bool {
        self.wait_until(
            || Wait::Operation(id),
            #[inline(always)]
            move |engine| match engine.done().is_done(id, Target::Request) {
                Some(false) => None,
                _ => Some(take_plain(engine, id, &mut read)),
            },
        )
    }

    /// Like [`Request::cancel`](crate::Request::cancel), for submitted operations too.
    pub fn cancel(&self, id: RequestId) -> bool {
        self.shared.with(|engine| engine.cancel(id.0))
    }
}
