//! Event channels.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Connections;
use super::listeners::{RequestKey, Taken};
use crate::Error;
use crate::arena::Id;
use crate::connection::error::ConnectError;
use crate::connection::work::Alert;

/// Where something's events go, and the context that they carry.
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub channel: Id,
    pub context: u64,
}

/// An event as it waits in a channel.
#[derive(Debug)]
pub enum Notice {
    Request(RequestKey),
    Established,
    Failed(ConnectError),
    Disconnected(Error),
    Completions,
    Alert(Alert),
    Posted(u64),
    Closed,
}

/// What an event is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A listener or a connection.
    Numbered(u32),
    Queue(Id),
    /// What raises alerts.
    Pair(Id),
    SharedReceives(Id),
    Program,
}

#[derive(Debug)]
pub struct Waiting {
    pub context: u64,
    pub subject: Subject,
    pub notice: Notice,
}

#[derive(Debug, Default)]
pub struct ChannelState {
    events: VecDeque<Waiting>,
    /// Raised exactly while there are events.
    pub flag: Option<Arc<tagwire_os::Event>>,
}

impl ChannelState {
    fn change<R>(&mut self, change: impl FnOnce(&mut VecDeque<Waiting>) -> R) -> R {
        let was_empty = self.events.is_empty();
        let result = change(&mut self.events);
        match (&self.flag, was_empty, self.events.is_empty()) {
            (Some(flag), true, false) => flag.raise(),
            (Some(flag), false, true) => _ = flag.lower(),
            _ => {}
        }
        result
    }
}

impl Connections {
    pub fn publish(&mut self, route: Option<Route>, subject: Subject, notice: Notice) {
        if let Some(Route { channel, context }) = route
            && let Some(channel) = self.channels.get(channel)
        {
            channel.change(|events| events.push_back(Waiting { context, subject, notice }));
        }
    }

    /// Tells each channel that the endpoint has closed.
    pub fn close_channels(&mut self) {
        for channel in self.channels.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.publish(Some(Route { channel, context: 0 }), Subject::Program, Notice::Closed);
        }
    }

    /// Reports to the channel of a listener or connection, if it has one.
    pub(super) fn report(&mut self, number: u32, notice: Notice) {
        self.publish(self.routes.get(&number).copied(), Subject::Numbered(number), notice);
    }

    /// The next event, with its request if it announces one.
    pub fn next_event(&mut self, channel: Id) -> Option<(Waiting, Option<Taken>)> {
        loop {
            let event = self.channels.get(channel)?.change(VecDeque::pop_front)?;
            let Notice::Request(key) = event.notice else { return Some((event, None)) };
            if let taken @ Some(_) = self.manager.listeners.take(key) {
                return Some((event, taken));
            }
        }
    }

    /// Takes the events that `is_meant` picks out of a channel, and sends them along `to`.
    pub fn move_events(
        &mut self,
        from: Id,
        to: Option<Route>,
        is_meant: impl Fn(&Waiting) -> bool,
    ) {
        let Some(channel) = self.channels.get(from) else { return };
        if channel.events.iter().any(&is_meant) {
            let moved: VecDeque<_> = channel.change(|events| {
                let (moved, kept) = events.drain(..).partition(&is_meant);
                *events = kept;
                moved
            });
            moved.into_iter().for_each(|event| self.publish(to, event.subject, event.notice));
        }
    }

    pub fn move_alerts(&mut self, subject: Subject, from: Option<Route>, to: Option<Route>) {
        if let Some(from) = from {
            self.move_events(from.channel, to, |it| it.subject == subject);
        }
    }

    /// Gives a listener or connection another channel, or none. Its waiting events go along.
    pub fn reroute(&mut self, number: u32, route: Option<Route>) {
        let old = match route {
            Some(route) => self.routes.insert(number, route),
            None => self.routes.remove(&number),
        };
        let backlog = self.manager.listeners.backlog(number).map(|it| it.waiting.clone());
        if let Some(old) = old {
            // A listener's events are made anew from its backlog, which also holds those that
            // came while it had no channel.
            let to = route.filter(|_| backlog.is_none());
            self.move_events(old.channel, to, |it| it.subject == Subject::Numbered(number));
        }
        backlog.into_iter().flatten().for_each(|key| self.report(number, Notice::Request(key)));
    }

    pub fn has_channel(&mut self, number: u32) -> bool {
        self.routes.get(&number).is_some_and(|route| self.channels.get(route.channel).is_some())
    }
}
