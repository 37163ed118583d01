//! The connection manager, as a pure state machine: calls, messages and the time go in, and
//! [`Action`]s come out.
//!
//! ```text
//! caller              the port's endpoint        the listener's endpoint
//!   | -- Request -------> |
//!   | <-------- Refer --- |      (unless they are one, or the caller remembers)
//!   | -- Request ----------------------------------> |
//!   | <------------------------- Accept or Reject -- |
//!   | -- Ready ------------------------------------> |
//!   | <================ Close, Closed =============> |
//! ```
//!
//! Links are reliable and ordered, so nothing here is repeated. What remains is that the two
//! sides act at once: a message may find its call given up, or its connection closing.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use super::listeners::{Listeners, RequestKey};
use super::message::{Call, Control, Message, Reason};
use crate::connection::error::ConnectError;
use crate::connection::service::Destination;
use crate::{Address, Cause, Error, Peer};

/// How often a call starts over because the link that it took had outlived its peer.
const REDIALS: u8 = 3;
/// The pauses between requests to a full backlog.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// What the manager needs done. The numbers are those of local queue pairs.
#[derive(Debug, PartialEq, Eq)]
pub enum Action {
    /// Find a link, and tell [`Manager::dialed`].
    Dial(Call, Address),
    Send(Peer, Message),
    /// A request waits at this listener, or no longer does.
    Requested(u32, RequestKey),
    Withdrawn(u32, RequestKey),
    Open {
        number: u32,
        peer: Peer,
        remote: u32,
        data: Option<Vec<u8>>,
    },
    Fail(u32, ConnectError),
    /// Fail the posted work, except the receives of the first `delivered` messages.
    Stop {
        number: u32,
        delivered: u64,
        error: Error,
    },
    Closed(u32, Error),
    /// Pass this on to a pair. It says who it is from.
    Control(u32, (Peer, u32), Control),
}

#[derive(Debug)]
pub struct Calling {
    call: Call,
    destination: Destination,
    data: Vec<u8>,
    deadline: Duration,
    /// Whether the peer being asked is one that an earlier call was referred to.
    is_guess: bool,
    is_referred: bool,
    redials: u8,
    pause: Duration,
    /// While a listener may yet come: when to ask again, and when to stop.
    grace: Option<(Duration, Duration)>,
}

#[derive(Debug)]
pub enum Phase {
    Calling(Box<Calling>),
    Accepting,
    Established,
    Closing,
}

#[derive(Debug)]
struct Session {
    phase: Phase,
    /// `Peer::ANY` while a call has no link.
    peer: Peer,
    remote: u32,
    alarm: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Manager {
    pub actions: VecDeque<Action>,
    pub listeners: Listeners,
    /// Set on an endpoint that only holds a port for another.
    pub referral: Option<Address>,
    /// How long a peer may take over a step that needs nothing of its program.
    pub patience: Duration,
    sessions: BTreeMap<u32, Session>,
    alarms: BTreeSet<(Duration, u32)>,
    referred: HashMap<Address, Peer>,
    calls: u64,
}

impl Manager {
    pub fn phase(&self, number: u32) -> Option<&Phase> {
        self.sessions.get(&number).map(|session| &session.phase)
    }

    /// The peers of the connections and calls.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.sessions.values().map(|session| session.peer)
    }

    /// When [`expire`](Self::expire) is next due.
    pub fn alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|&(at, _)| at)
    }

    pub fn connect(&mut self, number: u32, to: Destination, data: Vec<u8>, deadline: Duration) {
        self.calls += 1;
        let (call, guess) =
            (Call::new(self.calls, number), self.referred.get(&to.address).copied());
        let address = guess.map_or(to.address, Peer::address);
        let calling = Calling {
            call,
            destination: to,
            data,
            deadline,
            is_guess: guess.is_some(),
            is_referred: false,
            redials: 0,
            pause: FIRST_PAUSE,
            grace: None,
        };
        self.begin(number, Phase::Calling(calling.into()), Peer::ANY, 0, deadline);
        self.actions.push_back(Action::Dial(call, address));
    }

    /// Has a call that finds nobody listening ask again for this long.
    pub fn await_listener(&mut self, number: u32, now: Duration, grace: Duration) {
        if let Phase::Calling(calling) = &mut self.session(number).phase {
            calling.grace = Some((now + FIRST_PAUSE, now + grace));
        }
    }

    fn on_no_listener(&mut self, number: u32) {
        let session = self.session(number);
        let Phase::Calling(calling) = &session.phase else { return };
        let Some((again, _)) = calling.grace else {
            return self.fail(number, ConnectError::NoListener);
        };
        let again = again.min(calling.deadline);
        session.peer = Peer::ANY;
        self.set_alarm(number, Some(again));
    }

    pub fn dialed(&mut self, call: Call, link: Result<Peer, Cause>) {
        let Some(calling) = self.calling(call, Peer::ANY) else { return };
        let Destination { called, service, .. } = calling.destination.clone();
        let data = calling.data.clone();
        match link {
            Ok(peer) => {
                self.session(call.number()).peer = peer;
                self.send(peer, Message::Request { call, called, service, data });
            }
            Err(cause) => self.lose_call(call.number(), cause),
        }
    }

    /// Returns the other side, unless it has given up.
    pub fn accept(
        &mut self,
        key: RequestKey,
        number: u32,
        data: Vec<u8>,
        now: Duration,
    ) -> Option<(Peer, u32)> {
        let (peer, call) = (self.listeners.remove(key)?.peer, key.call);
        let deadline = now.saturating_add(self.patience);
        self.begin(number, Phase::Accepting, peer, call.number(), deadline);
        self.send(peer, Message::Accept { call, number, data });
        Some((peer, call.number()))
    }

    pub fn reject(&mut self, key: RequestKey, reason: Reason, data: Vec<u8>) {
        if let Some(request) = self.listeners.remove(key) {
            self.send(request.peer, Message::Reject { call: key.call, reason, data });
        }
    }

    /// Ends a connection, or an attempt at one, on which `sent` messages have gone whole.
    pub fn disconnect(&mut self, number: u32, sent: u64, now: Duration) {
        let Some(session) = self.sessions.get_mut(&number) else { return };
        let (peer, to) = (session.peer, session.remote);
        match session.phase {
            Phase::Calling(_) => self.give_up(number, Error::Cancelled.into()),
            Phase::Closing => {}
            Phase::Accepting | Phase::Established => {
                session.phase = Phase::Closing;
                self.set_alarm(number, now.checked_add(self.patience));
                self.send(peer, Message::Close { to, from: number, sent });
            }
        }
    }

    /// Drops what is known of a connection, so that nothing more is reported of it.
    pub fn forget(&mut self, number: u32) {
        self.set_alarm(number, None);
        self.sessions.remove(&number);
    }

    pub fn on_message(&mut self, peer: Peer, message: Message, now: Duration) {
        match message {
            Message::Request { call, called, service, data } => {
                if let Some(address) = self.referral {
                    return self.send(peer, Message::Refer { call, address });
                }
                let key = RequestKey::new(peer, call);
                match self.listeners.admit(key, peer, called, &service, data) {
                    Ok(listener) => self.actions.push_back(Action::Requested(listener, key)),
                    Err(reason) => self.send(peer, Message::Reject { call, reason, data: vec![] }),
                }
            }
            Message::Cancel { call } => self.withdraw(RequestKey::new(peer, call)),
            Message::Refer { call, address } => {
                let Some(calling) = self.calling(call, peer) else { return };
                if std::mem::replace(&mut calling.is_referred, true) {
                    return self.fail(call.number(), ConnectError::Unreachable(Cause::Protocol));
                }
                // 64 bits have no room for an IPv6 host, which is the referrer's own.
                let beside =
                    peer.address.with_port(address.port()).with_incarnation(address.incarnation());
                self.dial(call, if address.is_truncated() { beside } else { address });
            }
            Message::Accept { call, number, data } => self.on_accept(peer, call, number, data),
            Message::Reject { call, reason, data } => self.on_reject(peer, call, reason, data, now),
            Message::Ready { to: number, from: remote } => {
                if let Some(phase @ Phase::Accepting) = self.between(number, peer, remote) {
                    *phase = Phase::Established;
                    self.set_alarm(number, None);
                    self.actions.push_back(Action::Open { number, peer, remote, data: None });
                }
            }
            Message::Close { to, from, sent } => {
                if self.between(to, peer, from).is_some() {
                    self.end(to, sent, Error::Disconnected);
                }
                self.send(peer, Message::Closed { to: from, from: to });
            }
            Message::Control { to, from, control } => {
                self.actions.push_back(Action::Control(to, (peer, from), control));
            }
            Message::Closed { to, from } => {
                if let Some(Phase::Closing) = self.between(to, peer, from) {
                    self.end(to, 0, Error::Disconnected);
                }
            }
        }
    }

    fn on_accept(&mut self, peer: Peer, call: Call, remote: u32, data: Vec<u8>) {
        let number = call.number();
        let Some(calling) = self.calling(call, peer) else {
            return self.send(peer, Message::Close { to: remote, from: number, sent: 0 });
        };
        if calling.is_referred {
            let port = calling.destination.address;
            self.referred.insert(port, peer);
        }
        self.set_alarm(number, None);
        let session = self.session(number);
        (session.phase, session.remote) = (Phase::Established, remote);
        self.send(peer, Message::Ready { to: remote, from: number });
        self.actions.push_back(Action::Open { number, peer, remote, data: Some(data) });
    }

    fn on_reject(&mut self, peer: Peer, call: Call, reason: Reason, data: Vec<u8>, now: Duration) {
        let Some(calling) = self.calling(call, peer) else { return };
        match reason {
            Reason::NoListener if calling.is_guess => self.redial(call.number()),
            Reason::NoListener => self.on_no_listener(call.number()),
            Reason::Refused => self.fail(call.number(), ConnectError::Rejected(data)),
            Reason::Busy => {
                let again = (now + calling.pause).min(calling.deadline);
                calling.pause = (2 * calling.pause).min(LONGEST_PAUSE);
                self.set_alarm(call.number(), Some(again));
            }
        }
    }

    pub fn on_peer_lost(&mut self, peer: Peer, cause: Cause) {
        self.referred.retain(|_, other| other.life() != peer.life());
        self.listeners.requests_of(peer).into_iter().for_each(|key| self.withdraw(key));
        let affected = self.sessions.iter().filter(|(_, it)| it.peer.life() == peer.life());
        for number in affected.map(|(&number, _)| number).collect::<Vec<_>>() {
            match self.session(number).phase {
                Phase::Calling(_) => self.lose_call(number, cause),
                _ => self.end(number, u64::MAX, Error::Peer { address: peer.address, cause }),
            }
        }
    }

    pub fn expire(&mut self, now: Duration) {
        while let Some(&(_, number)) = self.alarms.first().filter(|&&(at, _)| at <= now) {
            let session = self.session(number);
            let (peer, to) = (session.peer, session.remote);
            match &mut session.phase {
                Phase::Calling(calling)
                    if now < calling.deadline && peer.life() == Peer::ANY.life() =>
                {
                    calling.pause = (2 * calling.pause).min(LONGEST_PAUSE);
                    match &mut calling.grace {
                        Some((again, end)) if now < *end => {
                            *again = now + calling.pause;
                            self.start_over(number);
                        }
                        _ => self.fail(number, ConnectError::NoListener),
                    }
                }
                Phase::Calling(calling) if now < calling.deadline => {
                    let (call, deadline) = (calling.call, calling.deadline);
                    session.peer = Peer::ANY;
                    self.set_alarm(number, Some(deadline));
                    self.dialed(call, Ok(peer));
                }
                Phase::Calling(_) => self.give_up(number, ConnectError::Timeout),
                Phase::Accepting => {
                    // The caller may yet send, so this pair cannot simply be idle again.
                    self.send(peer, Message::Close { to, from: number, sent: 0 });
                    let error = Error::Timeout;
                    self.actions.push_back(Action::Stop { number, delivered: 0, error });
                    self.fail(number, ConnectError::Timeout);
                }
                Phase::Established | Phase::Closing => self.end(number, 0, Error::Timeout),
            }
        }
    }

    fn lose_call(&mut self, number: u32, cause: Cause) {
        let Phase::Calling(calling) = &self.session(number).phase else { return };
        let may_have_moved = calling.is_guess || calling.is_referred || cause == Cause::Closed;
        let error = match cause {
            // The call's own deadline holds, however soon a link gives up.
            Cause::Silent => return self.start_over(number),
            _ if may_have_moved && calling.redials < REDIALS => return self.redial(number),
            Cause::Closed | Cause::Refused | Cause::NotOnThisHost => {
                return self.on_no_listener(number);
            }
            cause => ConnectError::Unreachable(cause),
        };
        self.fail(number, error);
    }

    fn redial(&mut self, number: u32) {
        if let Phase::Calling(calling) = &mut self.session(number).phase {
            calling.redials += 1;
        }
        self.start_over(number);
    }

    /// Asks whoever has the port now.
    fn start_over(&mut self, number: u32) {
        let Phase::Calling(calling) = &mut self.session(number).phase else { return };
        (calling.is_guess, calling.is_referred) = (false, false);
        let (call, port) = (calling.call, calling.destination.address);
        self.referred.remove(&port);
        self.dial(call, port);
    }

    fn dial(&mut self, call: Call, address: Address) {
        let session = self.session(call.number());
        session.peer = Peer::ANY;
        if let Phase::Calling(calling) = &session.phase {
            // This ends any pause.
            let deadline = calling.deadline;
            self.set_alarm(call.number(), Some(deadline));
        }
        self.actions.push_back(Action::Dial(call, address));
    }

    fn give_up(&mut self, number: u32, error: ConnectError) {
        if let Session { phase: Phase::Calling(calling), peer, .. } = self.session(number) {
            let (peer, call) = (*peer, calling.call);
            self.send(peer, Message::Cancel { call });
        }
        self.fail(number, error);
    }

    fn withdraw(&mut self, key: RequestKey) {
        if let Some(listener) = self.listeners.remove(key).and_then(|request| request.waits_at) {
            self.actions.push_back(Action::Withdrawn(listener, key));
        }
    }

    fn fail(&mut self, number: u32, error: ConnectError) {
        self.forget(number);
        self.actions.push_back(Action::Fail(number, error));
    }

    fn end(&mut self, number: u32, delivered: u64, error: Error) {
        if let Phase::Accepting = self.session(number).phase {
            return self.fail(number, ConnectError::Withdrawn);
        }
        self.forget(number);
        self.actions.push_back(Action::Stop { number, delivered, error });
        self.actions.push_back(Action::Closed(number, error));
    }

    fn begin(&mut self, number: u32, phase: Phase, peer: Peer, remote: u32, alarm: Duration) {
        self.sessions.insert(number, Session { phase, peer, remote, alarm: None });
        self.set_alarm(number, Some(alarm));
    }

    fn set_alarm(&mut self, number: u32, alarm: Option<Duration>) {
        let Some(session) = self.sessions.get_mut(&number) else { return };
        if let Some(old) = std::mem::replace(&mut session.alarm, alarm) {
            self.alarms.remove(&(old, number));
        }
        self.alarms.extend(alarm.map(|at| (at, number)));
    }

    fn send(&mut self, peer: Peer, message: Message) {
        if peer.life() != Peer::ANY.life() {
            self.actions.push_back(Action::Send(peer, message));
        }
    }

    fn session(&mut self, number: u32) -> &mut Session {
        self.sessions.get_mut(&number).expect("the caller has seen the session")
    }

    /// This very call, if it is still waiting for `peer`.
    fn calling(&mut self, call: Call, peer: Peer) -> Option<&mut Calling> {
        let session = self.sessions.get_mut(&call.number())?;
        match &mut session.phase {
            Phase::Calling(it) if it.call == call && session.peer.life() == peer.life() => Some(it),
            _ => None,
        }
    }

    /// The phase of the connection between these two pairs.
    fn between(&mut self, number: u32, peer: Peer, remote: u32) -> Option<&mut Phase> {
        let session = self.sessions.get_mut(&number)?;
        let is_call = matches!(session.phase, Phase::Calling(_));
        (!is_call && session.peer.life() == peer.life() && session.remote == remote)
            .then_some(&mut session.phase)
    }

    /// How many connections and requests it keeps anything for.
    pub fn load(&self) -> usize {
        self.sessions.len() + self.listeners.requests()
    }
}
