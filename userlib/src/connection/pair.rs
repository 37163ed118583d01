//! Posting work.

use tagwire_driver::Port;

use super::{Done, EventChannel, Work};
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::connection::Pairs;
use crate::engine::connection::channels::Subject;
use crate::engine::connection::pair::{Listens, Pair};
use crate::engine::operation::Target;
use crate::engine::waiters::Wait;
use crate::{Endpoint, Error, Failure, Kind};

/// A send queue and a receive queue. Each does its work, and reports it, in the order of posting.
#[derive(Debug)]
pub struct QueuePair {
    pub(super) endpoint: Endpoint,
    pub(super) id: Id,
    pub(super) number: u32,
}

impl Endpoint {
    #[inline]
    pub(super) fn with_pairs<R: Send>(
        &self,
        action: impl FnOnce(&mut Pairs<'_>, &mut Port) -> R + Send,
    ) -> R {
        self.shared.with(|engine| engine.with_pairs(action))
    }
}

impl QueuePair {
    /// What peers know it by, within its endpoint. It has 24 bits.
    #[inline]
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Starts work whose end goes to the pair's completion queue.
    ///
    /// It is refused with [`Busy`](Error::Busy) if its queue is full, and with
    /// [`Invalid`](Error::Invalid) if it is not a receive and the connection has no other
    /// end yet.
    #[inline]
    pub fn post(&self, work: Work) -> Result<(), Failure> {
        let listens = work.listens();
        let post = move |engine: &mut Engine| {
            // The answers that would make room may have come.
            if work.kind != Kind::Receive && engine.parts.connections.pair(self.id).sends.is_full()
            {
                engine.progress();
            }
            engine.with_pairs(|pairs, port| pairs.post(port, self.id, work, listens))
        };
        self.endpoint.shared.with(post).map(drop)
    }

    /// Posts all of `batch` in order and leaves it empty, or fails as [`post`](Self::post) would
    /// and posts none.
    pub fn post_all(&self, batch: &mut Vec<Work>) -> Result<(), Error> {
        let posted = self.endpoint.shared.with(|engine| {
            let check = |engine: &mut Engine| engine.parts.pairs().check_batch(self.id, batch);
            check(engine).or_else(|_| {
                engine.progress();
                check(engine)
            })?;
            // What could not be posted is dropped outside the lock, as a buffer's owner may run code.
            let mut rest = batch.drain(..);
            let posted = engine.with_pairs(|pairs, port| {
                rest.try_for_each(|work| {
                    let listens = work.listens();
                    pairs.post(port, self.id, work, listens).map(drop)
                })
            });
            Ok(posted.map_err(|failure| (failure, Vec::from_iter(rest))))
        });
        posted.and_then(|posted| posted.map_err(|(failure, _)| failure.error()))
    }

    /// Sends its [alerts](super::Alert) to `channel` with `context`, or to none. Those that wait go
    /// along.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    pub fn set_alerts(&self, channel: Option<&EventChannel>, context: u64) {
        let route = channel.map(|channel| channel.route(&self.endpoint, context));
        self.endpoint.shared.with(|engine| {
            let connections = &mut engine.parts.connections;
            let old = std::mem::replace(&mut connections.pair(self.id).alerts, route);
            connections.move_alerts(Subject::Pair(self.id), old, route);
        });
    }

    /// Posts work, and waits for its end. On failure its buffers come back with the error.
    pub fn run(&self, work: Work) -> Result<Done, Failure> {
        let id = self
            .endpoint
            .with_pairs(|pairs, port| pairs.post(port, self.id, work, Listens::Caller))?;
        self.endpoint
            .wait_until(
                || Wait::Operation(id),
                |engine| engine.done().collect(id, Target::Caller, Done::from_record),
            )
            .into_outcome()
    }

    /// Fails all posted work before it returns, and all that is posted later. It ends a
    /// connection, but never waits for the peer.
    pub fn halt(&self) {
        self.endpoint.with_pairs(|pairs, _| pairs.break_off(self.id, Error::Disconnected));
    }

    /// Halts it, and then makes it as it was when new. That raises no alert.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn reset(&self) {
        self.endpoint.shared.with(|engine| {
            engine.parts.connections.pair(self.id).is_drained = true;
            engine.with_pairs(|pairs, _| pairs.break_off(self.id, Error::Disconnected));
            engine.with_pairs(|pairs, _| pairs.reset(self.id));
        });
    }

    /// Gives a datagram pair another key. Its receives stay posted.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn set_key(&self, key: u32) {
        self.endpoint.with_pairs(|pairs, _| pairs.set_key(self.id, key));
    }

    pub(super) fn with<R: Send>(&self, change: impl FnOnce(&mut Pair) -> R + Send) -> R {
        self.endpoint.shared.with(|engine| change(engine.parts.connections.pair(self.id)))
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            engine.with_pairs(|pairs, _| pairs.break_off(self.id, Error::Disconnected));
            engine.with_pairs(|pairs, _| pairs.remove(self.id));
        });
    }
}
