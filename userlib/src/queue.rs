use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tagwire_os::out_of_line;

use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::completion::strays::Adopter;
use crate::engine::operation::Operation;
use crate::engine::waiters::Wait;
use crate::header::Packet;
use crate::{
    Completion, Counter, Endpoint, Error, Failure, Kind, Op, Outcome, Records, Status, Tag,
};

/// A completion queue: the outcomes of the operations that name it, in the order in which they
/// finished. Dropping it drops those, and any that come later.
#[derive(Debug)]
pub struct Queue {
    pub(crate) endpoint: Endpoint,
    pub(crate) id: Id,
}

impl Endpoint {
    /// Makes an empty completion queue.
    pub fn queue(&self) -> Result<Queue, Error> {
        let id = self.shared.with(|engine| {
            engine.done().lists.queues.try_take("the number of queues").map(|(id, _)| id)
        })?;
        Ok(Queue { endpoint: self.clone(), id })
    }

    /// From now on some of the errors that [`take_error`](Self::take_error) would give are failed
    /// operations with context zero. Those of sends whose tag is `tag` in the bits of `mask` go to
    /// the queue and counter of `sends`, and all that tell of lost messages to `receives`.
    #[doc(hidden)]
    pub fn adopt_stray_errors(
        &self,
        (tag, mask): (Tag, Tag),
        sends: (Option<&Queue>, Option<&Counter>),
        receives: Option<&Queue>,
    ) {
        let own = |queue: Option<&Queue>| queue.filter(|it| it.endpoint.is(self)).map(|it| it.id);
        let send_counter = sends.1.filter(|it| it.endpoint.is(self)).map(|it| it.id);
        let (sends, receives) = (own(sends.0), own(receives));
        let adopter = Adopter { tag, mask, sends, send_counter, receives, last: Id::NONE };
        self.shared.with(|engine| engine.done().strays.adopters.push(adopter));
    }

    /// Undoes [`adopt_stray_errors`](Self::adopt_stray_errors).
    #[doc(hidden)]
    pub fn disown_stray_errors(&self, (tag, mask): (Tag, Tag)) {
        self.shared.clean_up(|engine| {
            engine.done().strays.adopters.retain(|it| (it.tag, it.mask) != (tag, mask))
        });
    }
}

impl Queue {
    /// The next outcome. If there is none, it polls once and looks again.
    #[inline]
    pub fn poll(&self) -> Option<Outcome> {
        self.pop().or_else(|| self.endpoint.progress().then(|| self.pop()).flatten())
    }

    /// The next outcome, without polling.
    #[inline]
    pub fn pop(&self) -> Option<Outcome> {
        self.endpoint.shared.with(|engine| self.pop_in(engine))
    }

    #[inline]
    fn pop_in(&self, engine: &mut Engine) -> Option<Outcome> {
        let outcome = engine.done().dequeue(self.id, Operation::outcome)?;
        engine.work_if_any();
        Some(outcome)
    }

    fn pop_unless_closed(&self, engine: &mut Engine) -> Option<Outcome> {
        let closed = || Failure::before_starting(Error::Closed, Kind::Receive, Default::default());
        self.pop_in(engine).or_else(|| engine.transport().is_closed.then(|| Err(closed())))
    }

    /// Waits for the next outcome. Once the endpoint is closed and the queue is empty, that is
    /// [`Error::Closed`], with no buffer and context zero.
    #[inline(always)]
    pub fn wait(&self) -> Outcome {
        let in_full =
            || self.endpoint.wait_until(|| Wait::Queue, |engine| self.pop_unless_closed(engine));
        match self.endpoint.try_dequeue(self.id, Operation::plain_completion) {
            Some(completion) => Ok(completion),
            None => out_of_line(in_full).map(Completion::rebuilt),
        }
    }

    /// Waits up to `timeout` for the next outcome.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Outcome> {
        self.endpoint.wait_at_most(|| Wait::Queue, timeout, |engine| self.pop_in(engine))
    }

    /// Polls if the queue is empty, and then lends `read` its records. This is the fast way to
    /// take many, and the only way to look without taking.
    ///
    /// # Panics
    /// If `read` uses the endpoint, which is held for it meanwhile.
    #[doc(hidden)]
    #[inline(always)]
    pub fn read<R: Send>(&self, read: impl FnOnce(Records<'_>) -> R + Send) -> R {
        let (result, has_tasks) = self.endpoint.shared.with(
            #[inline(always)]
            move |engine| {
                if engine.done().lists.queues[self.id].is_empty() {
                    self.endpoint.shared.has_polled.store(true, Relaxed);
                    engine.progress();
                }
                let result = read(Records { done: engine.done(), queue: self.id });
                engine.work_if_any();
                (result, engine.done().inbox.needs_a_thread())
            },
        );
        if has_tasks {
            self.endpoint.run_tasks();
        }
        result
    }

    /// Submits an operation to the queue's endpoint, with its outcome to come here.
    #[doc(hidden)]
    #[inline(always)]
    pub fn submit<'a>(&'a self, op: Op<'a>) {
        self.endpoint.submit(op.queue(self));
    }

    /// Appends the result of a probe, for interfaces in which that is a completion.
    #[doc(hidden)]
    pub fn report_probe(&self, context: u64, found: Result<Option<Status>, Error>) {
        let mut probe = Operation { kind: Kind::Probe, context, ..Operation::default() };
        let found = found.and_then(|found| found.ok_or(Error::NoMessage));
        if let Ok(Status { peer, tag, len, data, .. }) = found {
            probe = Operation {
                peer,
                packet: Packet::message(tag.into()).with_data(data),
                len,
                ..probe
            };
        }
        self.endpoint.shared.with(|engine| engine.done().append(self.id, probe, found.err()));
    }

    /// Like [`wait`](Self::wait), as a future. Dropping it loses nothing.
    pub async fn next(&self) -> Outcome {
        self.endpoint.until(|engine| self.pop_unless_closed(engine)).await
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            engine.done().remove_queue(self.id);
            engine.work_if_any();
        });
    }
}
