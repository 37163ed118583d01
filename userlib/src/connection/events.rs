//! Event channels.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Alert, ConnectError, ConnectRequest};
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::connection::channels::{Notice, Route, Subject, Waiting};
use crate::engine::connection::listeners::Taken;
use crate::engine::waiters::Wait;
use crate::inspect::Blocked;
use crate::{Endpoint, Error};

/// Something that happened to a listener, a connection or a completion queue.
#[derive(Debug)]
#[non_exhaustive]
pub struct Event {
    /// The context that came with the channel.
    pub context: u64,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// A request has come to a listener.
    Request(ConnectRequest),
    /// A connect or accept has succeeded.
    Established,
    /// It has not.
    Failed(ConnectError),
    /// A connection has ended, whichever side ended it. Its peer does nothing more on it.
    Disconnected(Error),
    /// A completion queue has what it was [armed](super::CompletionQueue::arm) for.
    Completions,
    /// A queue pair or shared receive queue has raised an [alert](super::QueuePair::set_alerts).
    Alert(Alert),
    /// The program [posted](EventChannel::post) this.
    Posted(u64),
    /// The endpoint has been closed, so nothing more will happen. Its context is zero.
    Closed,
}

/// A queue of events, with a descriptor that is readable while it holds any.
///
/// Events come while the program is away, so it may sleep in `poll` or `epoll`.
#[derive(Debug)]
pub struct EventChannel {
    endpoint: Endpoint,
    id: Id,
    flag: Arc<tagwire_os::Event>,
}

impl Endpoint {
    /// Makes an empty event channel.
    pub fn event_channel(&self) -> Result<EventChannel, Error> {
        let flag = Arc::new(tagwire_os::Event::new()?);
        let id = self.shared.with(|engine| {
            let (id, state) = engine.parts.connections.channels.take();
            state.flag = Some(Arc::clone(&flag));
            id
        });
        Ok(EventChannel { endpoint: self.clone(), id, flag })
    }

    pub(super) fn reroute(&self, number: u32, channel: Option<&EventChannel>, context: u64) {
        let route = channel.map(|channel| channel.route(self, context));
        self.shared.with(|engine| {
            engine.parts.connections.reroute(number, route);
            engine.done().events += 1;
        });
    }
}

impl EventChannel {
    pub(super) fn route(&self, user: &Endpoint, context: u64) -> Route {
        assert!(self.endpoint.is(user), "the event channel belongs to another endpoint");
        Route { channel: self.id, context }
    }

    /// Waits up to `timeout` for the next event. With zero it polls once.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Event> {
        let next = |engine: &mut Engine| engine.parts.connections.next_event(self.id);
        self.endpoint.wait_at_most(|| Wait::Event, timeout, next).map(|event| self.event(event))
    }

    /// The next event. Dropping the future loses nothing. Once the endpoint is closed and no other
    /// event waits, it is [`EventKind::Closed`].
    pub async fn next(&self) -> Event {
        let next = |engine: &mut Engine| {
            let event = engine.parts.connections.next_event(self.id);
            (event.is_some() || engine.transport().is_closed).then_some(event)
        };
        let closed = Event { context: 0, kind: EventKind::Closed };
        self.endpoint.until(next).await.map_or(closed, |event| self.event(event))
    }

    fn event(&self, (Waiting { context, notice, .. }, request): (Waiting, Option<Taken>)) -> Event {
        let kind = match notice {
            Notice::Request(_) => {
                let request = request.expect("a request comes with its event");
                EventKind::Request(ConnectRequest::new(&self.endpoint, request))
            }
            Notice::Established => EventKind::Established,
            Notice::Failed(error) => EventKind::Failed(error),
            Notice::Disconnected(error) => EventKind::Disconnected(error),
            Notice::Completions => EventKind::Completions,
            Notice::Alert(alert) => EventKind::Alert(alert),
            Notice::Posted(value) => EventKind::Posted(value),
            Notice::Closed => EventKind::Closed,
        };
        Event { context, kind }
    }

    /// Says that the program is about to sleep on the descriptor. Without this, the first event
    /// may take the few milliseconds in which the endpoint notices that by itself.
    pub fn before_sleeping(&self) {
        self.endpoint.ready_or_watch(Waker::noop().clone(), None, &mut |_| None::<()>);
    }

    /// For a thread that is about to sleep on the descriptor.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn list_as_asleep(&self) -> Blocked {
        self.endpoint.list_as_blocked(Wait::Event)
    }

    /// Adds an event of the program's own.
    pub fn post(&self, context: u64, value: u64) {
        let route = Some(self.route(&self.endpoint, context));
        self.endpoint.shared.with(|engine| {
            engine.parts.connections.publish(route, Subject::Program, Notice::Posted(value));
            engine.done().events += 1;
        });
    }

    /// Moves the events that were [posted](Self::post) with `context` to another channel, or drops
    /// them.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn move_posted(&self, context: u64, to: Option<&Self>) {
        let to = to.map(|channel| channel.route(&self.endpoint, context));
        self.endpoint.shared.with(|engine| {
            let is_meant = |it: &Waiting| it.subject == Subject::Program && it.context == context;
            engine.parts.connections.move_events(self.id, to, is_meant);
            engine.done().events += 1;
        });
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.flag.as_fd()
    }
}

impl AsRawFd for EventChannel {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            engine.parts.connections.channels.release(self.id).map(std::mem::take);
            engine.done().events += 1;
        });
    }
}
