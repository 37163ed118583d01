//! Connections inside the engine.
//!
//! `manager` sets them up and takes them down. Their work goes through `post`, `order` and
//! `retire`, and travels as the MQ's own operations, on a matching channel for each queue `pair`.
//! `retries` times what has to wait for the other end. This file joins the manager to the pairs and to the devices.

pub mod access;
mod calls;
pub mod channels;
mod completions;
pub mod listeners;
pub mod manager;
pub mod message;
mod order;
pub mod pair;
mod post;
mod retire;
mod retries;
pub mod shared;
#[cfg(test)]
mod simulation;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use tagwire_driver::{Port, View};
use tagwire_os::Timer;

use self::channels::{ChannelState, Notice, Route, Subject};
use self::completions::Notification;
use self::listeners::RequestKey;
use self::manager::{Action, Manager};
use self::message::{Control, Message, NUMBERS};
use self::pair::Pair;
use self::retries::Awaited;
use self::shared::SharedReceives;
use super::mq::Mq;
use super::transport::Transport;
use crate::arena::{Arena, Id};
use crate::connection::error::ConnectError;
use crate::connection::service::Destination;
use crate::connection::work::Alert;
use crate::header::Packet;
use crate::{Address, Cause, Error, OsError, Peer};

/// A peer that asks on and on while it leaves this many answers unread is flooding us.
const UNREAD_ANSWERS: usize = 1 << 15;
/// A card takes milliseconds to resolve and call, which lets programs such as perftest get away with
/// telling a caller to come before they listen.
const LISTENER_GRACE: Duration = Duration::from_millis(500);
/// Half of all the numbers, so that a free one is soon found.
const MAX_NUMBERS: usize = 1 << 23;

#[derive(Default)]
pub struct Connections {
    pub manager: Manager,
    pub pairs: Arena<Pair>,
    pub shared: Arena<SharedReceives>,
    pub channels: Arena<ChannelState>,
    /// By the index of a completion queue.
    notifications: Vec<Notification>,
    /// Listeners take their numbers from the same range, but have no pair.
    numbers: HashMap<u32, Option<Id>>,
    last_number: u32,
    pub domains: u32,
    routes: HashMap<u32, Route>,
    /// The pairs that may have work to start, or a message to time.
    pub(super) stirred: VecDeque<Id>,
    deadlines: BTreeSet<(Duration, Id, Awaited)>,
    /// Values to post to a numbered connection's channel, and when.
    reminders: BTreeSet<(Duration, u32, u64)>,
    start: Option<Instant>,
    /// Made when it is first needed, and with it what it is set to.
    timer: Option<(Timer, Option<Duration>)>,
}

impl Connections {
    fn now(&mut self) -> Duration {
        self.start.get_or_insert_with(Instant::now).elapsed()
    }

    /// Brings the timer forward if need be. One that rings early costs less than moving it back.
    fn set_timer(&mut self) {
        let alarms = self.deadlines.first().map(|it| it.0).into_iter().chain(self.manager.alarm());
        let Some(alarm) = alarms.chain(self.reminders.first().map(|it| it.0)).min() else { return };
        let now = self.now();
        if let Some((timer, set)) = &mut self.timer
            && set.is_none_or(|set| alarm < set)
        {
            timer.set(Some(alarm.saturating_sub(now)));
            *set = Some(alarm);
        }
    }

    pub fn remind(&mut self, number: u32, delay: Duration, value: u64) {
        let at = self.now().saturating_add(delay);
        let Some((_, pair)) = self.numbered(number) else { return };
        let earlier = pair.reminder.replace((at, value));
        self.forget_reminder(number, earlier);
        self.reminders.insert((at, number, value));
        self.set_timer();
    }

    fn forget_reminder(&mut self, number: u32, reminder: Option<(Duration, u64)>) {
        if let Some((at, value)) = reminder {
            self.reminders.remove(&(at, number, value));
        }
    }

    fn pass_reminders(&mut self, now: Duration) {
        while let Some(&(_, number, value)) = self.reminders.first().filter(|it| it.0 <= now) {
            self.reminders.pop_first();
            if self.manager.phase(number).is_none() {
                self.report(number, Notice::Posted(value));
            }
        }
    }

    /// Numbers go round, so that a late message finds none that has been given out again.
    pub fn take_number(&mut self, pair: Option<Id>) -> Result<u32, Error> {
        Error::check(
            "the number of connections and listeners",
            self.numbers.len() + 1,
            MAX_NUMBERS,
        )?;
        self.numbers
            .try_reserve(1)
            .map_err(|_| OsError::out_of_memory("keep another connection"))?;
        loop {
            let next = self.last_number + 1;
            self.last_number = if NUMBERS.contains(&next) { next } else { *NUMBERS.start() };
            if !self.numbers.contains_key(&self.last_number) {
                self.numbers.insert(self.last_number, pair);
                return Ok(self.last_number);
            }
        }
    }

    pub fn take_pair(&mut self) -> Result<(Id, u32), Error> {
        let (id, _) = self.pairs.try_take("the number of connections")?;
        let number = self.take_number(Some(id)).inspect_err(|_| _ = self.pairs.release(id))?;
        Ok((id, number))
    }

    pub fn free_number(&mut self, number: u32) {
        self.reroute(number, None);
        self.numbers.remove(&number);
    }

    fn numbered(&mut self, number: u32) -> Option<(Id, &mut Pair)> {
        let id = (*self.numbers.get(&number)?)?;
        Some((id, self.pairs.get(id)?))
    }

    /// The pair of a handle, which lives as long as the handle does.
    #[inline]
    pub fn pair(&mut self, id: Id) -> &mut Pair {
        &mut self.pairs[id]
    }
}

/// The connections, with the parts that their work goes through.
pub struct Pairs<'a> {
    pub connections: &'a mut Connections,
    pub mq: &'a mut Mq,
    pub transport: &'a mut Transport,
}

impl Pairs<'_> {
    pub(super) fn on_handshake(
        &mut self,
        peer: Peer,
        packet: Packet,
        payload: View<'_>,
    ) -> Option<()> {
        let message = Message::decode(packet, payload)?;
        if matches!(message, Message::Request { .. })
            && self.transport.peers.on(peer.link()).answers.len() > UNREAD_ANSWERS
        {
            return None;
        }
        let now = self.connections.now();
        self.connections.manager.on_message(peer, message, now);
        // A refusal for lack of room sets an alarm, and asks for no action.
        self.connections.set_timer();
        self.transport.done.has_work = true;
        Some(())
    }

    /// Whether a message that found no receive may wait for one.
    #[inline]
    pub(super) fn keeps(&mut self, peer: Peer, packet: Packet) -> bool {
        packet.channel().0 < *NUMBERS.start() || self.admits(peer, packet)
    }

    /// Has the engine [attend](Self::attend) to a pair once the port is free.
    fn stir(&mut self, id: Id) {
        if !std::mem::replace(&mut self.connections.pair(id).is_stirred, true) {
            self.connections.stirred.push_back(id);
        }
        self.transport.done.has_work = true;
    }

    pub(super) fn attend(&mut self, port: &mut Port, id: Id) {
        let Some(pair) = self.connections.pairs.get(id) else { return };
        pair.is_stirred = false;
        self.start_held(port, id);
        self.feed(id);
        self.time_waiting_message(id);
    }

    fn alert(&mut self, id: Id, alert: Alert) {
        let route = self.connections.pair(id).alerts;
        self.connections.publish(route, Subject::Pair(id), Notice::Alert(alert));
        self.transport.done.events += 1;
    }

    /// Ends a connection whose peer's access was refused.
    pub(super) fn refuse_access(&mut self, id: Id, error: Error) {
        self.alert(id, Alert::Refused(error));
        self.break_off(id, Error::Disconnected);
    }

    /// Ends the connections to a peer that has gone, and tells whether its loss is accounted for.
    pub(super) fn lose(&mut self, peer: Peer, cause: Cause) -> bool {
        self.retire_finished();
        let Connections { manager, pairs, .. } = &mut *self.connections;
        let theirs = || {
            pairs
                .iter()
                .filter(|(_, it)| it.remote.is_some_and(|(other, _)| other.life() == peer.life()))
        };
        let is_accounted_for = theirs().next().is_some() || manager.referral.is_some();
        // A card's joined pair hears nothing until its work needs the peer.
        let joined = theirs().filter(|(_, it)| it.is_open && it.is_joined && it.retries.is_none());
        let joined: Vec<_> = joined.map(|(id, _)| id).collect();
        manager.on_peer_lost(peer, cause);
        // A call that waits for its listener sets an alarm, and asks for no action.
        self.connections.set_timer();
        for id in joined {
            self.stop(id, u64::MAX, Error::Peer { address: peer.address, cause });
        }
        self.transport.done.has_work = true;
        is_accounted_for
    }

    /// Does what the manager asks for.
    #[cold]
    pub(super) fn act(&mut self, port: &mut Port) {
        while let Some(action) = self.connections.manager.actions.pop_front() {
            let connections = &mut *self.connections;
            match action {
                Action::Dial(call, address) => {
                    let link = self.transport.connect(port, address).map_err(|error| match error {
                        Error::Peer { cause, .. } => cause,
                        _ => Cause::Disconnected,
                    });
                    self.connections.manager.dialed(call, link);
                }
                Action::Send(peer, message) => {
                    let (packet, payload) = message.encode();
                    self.transport.answer(peer, packet, payload);
                }
                Action::Requested(listener, key) => {
                    connections.report(listener, Notice::Request(key));
                }
                Action::Withdrawn(listener, key) => {
                    let Some(route) = connections.routes.get(&listener).copied() else { continue };
                    connections.move_events(
                        route.channel,
                        None,
                        |event| matches!(event.notice, Notice::Request(other) if other == key),
                    );
                }
                Action::Open { number, peer, remote, data } => {
                    let Some((id, pair)) = connections.numbered(number) else { continue };
                    (pair.outcome, pair.private_data) = (Some(Ok(())), data.unwrap_or_default());
                    log!(DEBUG, "queue pair {number} is connected to {remote} at {}", peer.address);
                    connections.report(number, Notice::Established);
                    self.open(id, (peer, remote), false);
                }
                Action::Fail(number, error) => {
                    let Some((id, pair)) = connections.numbered(number) else { continue };
                    let error =
                        if self.transport.is_closing { Error::Closed.into() } else { error };
                    log!(INFO, "queue pair {number} cannot connect: {error}");
                    pair.outcome = Some(Err(error.clone()));
                    connections.report(number, Notice::Failed(error));
                    self.never_opened(id);
                }
                Action::Stop { number, delivered, error } => {
                    let Some((id, _)) = connections.numbered(number) else { continue };
                    self.stop(id, delivered, error);
                }
                Action::Control(number, remote, control) => {
                    self.on_control(number, remote, control)
                }
                Action::Closed(number, error) => {
                    log!(DEBUG, "queue pair {number} is no longer connected: {error}");
                    connections.report(number, Notice::Disconnected(error));
                }
            }
        }
        self.connections.set_timer();
    }

    /// Call when the port's descriptor has been readable, which the timer also makes it.
    pub fn expire(&mut self) {
        let connections = &mut *self.connections;
        if connections.timer.is_none() {
            return;
        }
        let now = connections.now();
        if let Some((timer, set)) = &mut connections.timer
            && set.take_if(|set| *set <= now).is_some()
        {
            timer.set(None);
            connections.manager.expire(now);
            connections.pass_reminders(now);
            self.pass_deadlines(now);
            self.connections.set_timer();
            self.transport.done.has_work = true;
        }
    }

    /// Checks that a pair can start a handshake.
    fn prepare(&mut self, port: &Port, id: Id) -> Result<u32, Error> {
        if self.transport.is_closing {
            return Err(Error::Closed);
        }
        let connections = &mut *self.connections;
        if connections.timer.is_none() {
            let timer = Timer::new()?;
            port.watch(timer.as_fd())?;
            connections.timer = Some((timer, None));
        }
        let pair = &mut connections.pairs[id];
        if pair.end.is_some() || connections.manager.phase(pair.number).is_some() {
            return Err(Error::Invalid("the connection is not idle"));
        }
        pair.outcome = None;
        Ok(pair.number)
    }

    pub fn call(
        &mut self,
        port: &Port,
        id: Id,
        to: Destination,
        data: Vec<u8>,
        timeout: Duration,
    ) -> Result<(), Error> {
        let number = self.prepare(port, id)?;
        let connections = &mut *self.connections;
        let deadline = connections.now().saturating_add(timeout);
        connections.manager.connect(number, to, data, deadline);
        if connections.pair(id).retries.is_some() {
            let now = connections.now();
            connections.manager.await_listener(number, now, LISTENER_GRACE);
        }
        self.transport.done.has_work = true;
        Ok(())
    }

    pub fn accept(
        &mut self,
        port: &Port,
        key: RequestKey,
        id: Id,
        data: Vec<u8>,
    ) -> Result<(), ConnectError> {
        let number = self.prepare(port, id)?;
        let connections = &mut *self.connections;
        let now = connections.now();
        let caller = connections.manager.accept(key, number, data, now);
        self.set_remote(id, Some(caller.ok_or(ConnectError::Withdrawn)?));
        // It sends nothing until the caller is ready, which may have given up meanwhile.
        let pair = self.connections.pair(id);
        (pair.is_open, pair.is_joined) = (false, false);
        self.transport.done.has_work = true;
        Ok(())
    }

    /// Opens a pair to another with no handshake.
    pub fn join(
        &mut self,
        port: &mut Port,
        id: Id,
        address: Address,
        remote: u32,
    ) -> Result<(), Error> {
        if !NUMBERS.contains(&remote) {
            return Err(Error::Invalid("no queue pair has that number"));
        }
        self.prepare(port, id)?;
        let peer = self.transport.connect(port, address)?;
        log!(DEBUG, "queue pair {} joins {remote} at {address}", self.connections.pair(id).number);
        self.open(id, (peer, remote), true);
        self.tell(id, Control::Join);
        Ok(())
    }

    /// Changes the manager's state, and does what follows.
    pub fn manage<R>(&mut self, change: impl FnOnce(&mut Manager) -> R) -> R {
        let result = change(&mut self.connections.manager);
        self.transport.done.has_work = true;
        result
    }

    /// Frees a pair that has no work left.
    pub fn remove(&mut self, id: Id) {
        let connections = &mut *self.connections;
        let Some(pair) = connections.pairs.release(id).map(std::mem::take) else { return };
        connections.move_alerts(Subject::Pair(id), pair.alerts, None);
        connections.manager.forget(pair.number);
        connections.forget_reminder(pair.number, pair.reminder);
        connections.free_number(pair.number);
        pair.calls.left.into_values().for_each(|receive| self.transport.done.release(receive));
    }
}
