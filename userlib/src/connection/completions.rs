//! Completion queues.

use std::time::Duration;

use tagwire_os::out_of_line;

use super::{Done, EventChannel, Notify};
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::connection::channels::{Route, Subject};
use crate::engine::operation::Operation;
use crate::engine::waiters::Wait;
use crate::{Endpoint, Error, Kind};

/// The work of any number of queue pairs, as it ends.
#[derive(Debug)]
pub struct CompletionQueue {
    endpoint: Endpoint,
    id: Id,
}

impl Endpoint {
    /// Makes an empty completion queue for queue pairs. It grows as needed.
    pub fn completion_queue(&self) -> Result<CompletionQueue, Error> {
        let id = self.shared.with(|engine| {
            engine.done().lists.queues.try_take("the number of queues").map(|(id, _)| id)
        })?;
        Ok(CompletionQueue { endpoint: self.clone(), id })
    }
}

impl CompletionQueue {
    pub(super) fn id_at(&self, user: &Endpoint) -> Result<Id, Error> {
        let foreign = Error::Invalid("the completion queue belongs to another endpoint");
        self.endpoint.is(user).then_some(self.id).ok_or(foreign)
    }

    #[inline]
    fn pop(&self, engine: &mut Engine) -> Option<Done> {
        engine.done().dequeue(self.id, Done::from_record)
    }

    #[inline]
    fn pop_unless_closed(&self, engine: &mut Engine) -> Option<Done> {
        let closed = || Done {
            error: Some(Error::Closed),
            ..Done::from_record(&mut Operation { kind: Kind::Receive, ..Operation::default() })
        };
        self.pop(engine).or_else(|| engine.transport().is_closed.then(closed))
    }

    /// The next completion. If there is none, it polls once and looks again.
    #[inline]
    pub fn poll(&self) -> Option<Done> {
        self.endpoint.look(|engine| self.pop(engine))
    }

    /// Like [`poll`](Self::poll), but leaves a failure where it is.
    #[doc(hidden)] // Internal: for the C libraries.
    #[inline]
    pub fn poll_success(&self) -> Option<Done> {
        self.endpoint.look(|engine| {
            let done = engine.done();
            let next = *done.lists.queues[self.id].front()?;
            done.operations[next].error().is_none().then(|| self.pop(engine))?
        })
    }

    /// Waits for the next completion. Once the endpoint is closed and the queue is empty, that has
    /// [`Error::Closed`], no buffer, and context zero.
    #[inline(always)]
    pub fn wait(&self) -> Done {
        let in_full =
            || self.endpoint.wait_until(|| Wait::Queue, |engine| self.pop_unless_closed(engine));
        match self.endpoint.try_dequeue(self.id, Done::from_plain_record) {
            Some(done) => done,
            None => Done { ..out_of_line(in_full) },
        }
    }

    /// Waits up to `timeout` for the next completion. It gives up at once if the endpoint is closed.
    #[inline]
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Done> {
        self.endpoint.wait_at_most(|| Wait::Queue, timeout, |engine| self.pop(engine))
    }

    /// Like [`wait`](Self::wait), as a future. Dropping it loses nothing.
    pub async fn next(&self) -> Done {
        self.endpoint.until(|engine| self.pop_unless_closed(engine)).await
    }

    /// Sends its notifications to `channel` with `context`, or to none. Those that wait go along.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    pub fn set_channel(&self, channel: Option<&EventChannel>, context: u64) {
        let route = channel.map(|channel| channel.route(&self.endpoint, context));
        self.endpoint.shared.with(|engine| self.reroute(engine, route));
    }

    fn reroute(&self, engine: &mut Engine, route: Option<Route>) {
        let connections = &mut engine.parts.connections;
        let state = connections.notification(self.id);
        if let Some(old) = std::mem::replace(&mut state.route, route) {
            connections.move_events(old.channel, route, |it| it.subject == Subject::Queue(self.id));
        }
    }

    /// Asks for one [`EventKind::Completions`](super::EventKind::Completions). Completions that
    /// are here already do not count.
    pub fn arm(&self, notify: Notify) {
        self.endpoint.shared.with(|engine| {
            let armed = &mut engine.parts.connections.notification(self.id).armed;
            *armed = armed.filter(|&armed| armed == Notify::Any).or(Some(notify));
        });
    }

    /// How many completions it holds.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn waiting(&self) -> usize {
        self.endpoint.shared.with(|engine| engine.done().lists.queues[self.id].len())
    }

    /// Drops the completions of the queue pair that has this number.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn forget(&self, number: u32) {
        self.endpoint.shared.with(|engine| {
            let done = engine.done();
            let (theirs, others): (Vec<_>, Vec<_>) = done.lists.queues[self.id]
                .iter()
                .partition(|&&id| done.operations[id].packet.channel().0 == number);
            done.lists.queues[self.id] = others.into();
            theirs.into_iter().for_each(|id| done.release(id));
        });
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            self.reroute(engine, None);
            engine.parts.connections.notification(self.id).armed = None;
            engine.done().remove_queue(self.id);
        });
    }
}
