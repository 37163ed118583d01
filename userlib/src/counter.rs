use std::time::Duration;

use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::waiters::Wait;
use crate::{Endpoint, Error};

/// A counter's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Operations that succeeded.
    pub successes: u64,
    /// Operations that failed.
    pub errors: u64,
}

/// Counts the outcomes of the operations that name it, and triggers those that wait for it.
/// Dropping it cancels those that still wait.
#[derive(Debug)]
pub struct Counter {
    pub(crate) endpoint: Endpoint,
    pub(crate) id: Id,
}

impl Endpoint {
    /// Makes a counter at zero.
    pub fn counter(&self) -> Result<Counter, Error> {
        let id = self.shared.with(|engine| {
            engine.done().counters.states.try_take("the number of counters").map(|(id, _)| id)
        })?;
        Ok(Counter { endpoint: self.clone(), id })
    }
}

impl Counter {
    fn counts_in(&self, engine: &mut Engine) -> Counts {
        engine.done().counters.states[self.id].counts
    }

    /// The values now. It does not poll.
    pub fn counts(&self) -> Counts {
        self.endpoint.shared.with(|engine| self.counts_in(engine))
    }

    /// Adds to both values.
    pub fn add(&self, successes: u64, errors: u64) {
        self.update(|_| (successes, errors));
    }

    /// Sets the number of successes.
    pub fn set_successes(&self, successes: u64) {
        self.update(|now| (successes.wrapping_sub(now.successes), 0));
    }

    /// Sets the number of errors.
    pub fn set_errors(&self, errors: u64) {
        self.update(|now| (0, errors.wrapping_sub(now.errors)));
    }

    fn update(&self, difference: impl FnOnce(Counts) -> (u64, u64) + Send) {
        self.endpoint.shared.with(|engine| {
            let (successes, errors) = difference(self.counts_in(engine));
            engine.done().count(self.id, successes, errors);
            engine.work_if_any();
        });
    }

    /// Waits until successes and errors together reach `threshold`, so that a failed operation
    /// cannot hang its waiter. `None` if `timeout` passes or the endpoint closes first.
    pub fn wait(&self, threshold: u64, timeout: Duration) -> Option<Counts> {
        self.endpoint.wait_at_most(
            || Wait::Counter(self.id, threshold),
            timeout,
            |engine| self.reached_in(engine, threshold),
        )
    }

    /// Like [`wait`](Self::wait), as a future. Closing the endpoint ends it too, with the values as
    /// they are.
    pub async fn reached(&self, threshold: u64) -> Counts {
        let is_over = |engine: &mut Engine| {
            let is_closed = engine.transport().is_closed;
            self.reached_in(engine, if is_closed { 0 } else { threshold })
        };
        self.endpoint.until(is_over).await
    }

    fn reached_in(&self, engine: &mut Engine, threshold: u64) -> Option<Counts> {
        Some(self.counts_in(engine))
            .filter(|counts| counts.successes.saturating_add(counts.errors) >= threshold)
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| engine.remove_counter(self.id));
    }
}
