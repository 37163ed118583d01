//! Receives that several queue pairs share.

use super::{Domain, EventChannel, Work};
use crate::arena::Id;
use crate::engine::connection::channels::Subject;
use crate::engine::connection::shared::SharedReceives;
use crate::{Endpoint, Error, Failure};

/// Receives for whichever of its [queue pairs](super::Options::shared_receives) a message comes to.
///
/// They are taken in the order of posting, and each is reported as that pair's. A pair's end fails
/// only those that it has taken. Dropping the queue drops the rest.
#[derive(Debug)]
pub struct SharedReceiveQueue {
    endpoint: Endpoint,
    id: Id,
}

impl Domain {
    /// Makes an empty shared receive queue, which holds up to `depth` receives and at least one.
    pub fn shared_receive_queue(&self, depth: usize) -> Result<SharedReceiveQueue, Error> {
        let id = self.endpoint.shared.with(|engine| {
            let queues = &mut engine.parts.connections.shared;
            let (id, shared) = queues.try_take("the number of shared receive queues")?;
            (shared.domain, shared.depth) = (self.number, depth.max(1));
            Ok::<_, Error>(id)
        })?;
        Ok(SharedReceiveQueue { endpoint: self.endpoint.clone(), id })
    }
}

impl SharedReceiveQueue {
    pub(super) fn id_at(&self, user: &Endpoint) -> Result<Id, Error> {
        let foreign = Error::Invalid("the shared receive queue belongs to another endpoint");
        self.endpoint.is(user).then_some(self.id).ok_or(foreign)
    }

    fn with<R: Send>(&self, change: impl FnOnce(&mut SharedReceives) -> R + Send) -> R {
        self.endpoint.shared.with(|engine| change(&mut engine.parts.connections.shared[self.id]))
    }

    /// Adds a [receive](Work::recv). It is refused with [`Busy`](Error::Busy) if the queue is full.
    pub fn post(&self, work: Work) -> Result<(), Failure> {
        self.endpoint.with_pairs(|pairs, _| pairs.post_shared(self.id, work))
    }

    /// The most receives that it holds.
    pub fn depth(&self) -> usize {
        self.with(|shared| shared.depth)
    }

    /// Changes that. Receives that it holds beyond the new depth stay.
    pub fn set_depth(&self, depth: usize) {
        self.with(|shared| shared.depth = depth.max(1));
    }

    /// Asks for one [`Alert::FewReceives`](super::Alert::FewReceives), when a message leaves fewer
    /// than `limit`.
    pub fn set_limit(&self, limit: usize) {
        self.with(|shared| shared.limit = limit);
    }

    /// The limit, which is zero once its alert has been raised.
    pub fn limit(&self) -> usize {
        self.with(|shared| shared.limit)
    }

    /// Sends its alerts to `channel` with `context`, or to none. Those that wait go along.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    pub fn set_alerts(&self, channel: Option<&EventChannel>, context: u64) {
        let route = channel.map(|channel| channel.route(&self.endpoint, context));
        self.endpoint.shared.with(|engine| {
            let connections = &mut engine.parts.connections;
            let old = std::mem::replace(&mut connections.shared[self.id].alerts, route);
            connections.move_alerts(Subject::SharedReceives(self.id), old, route);
        });
    }
}

impl Drop for SharedReceiveQueue {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            let connections = &mut engine.parts.connections;
            let old = connections.shared.release(self.id).map(std::mem::take);
            let subject = Subject::SharedReceives(self.id);
            connections.move_alerts(subject, old.and_then(|it| it.alerts), None);
        });
    }
}
