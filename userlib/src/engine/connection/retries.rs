//! What a card does by retrying: waiting for a target that is not ready, or for a receive.
//!
//! Links lose nothing, so nothing is sent twice. Work for a joined pair stays here until the other
//! end has said that it is joined too. A message stays at its target, which alone decides whether a
//! receive came in time, so one that has failed is never delivered.

use std::time::Duration;

use tagwire_driver::Port;

use super::Pairs;
use super::message::{Control, Message};
use super::order::Credit;
use super::pair::RETRIES;
use crate::arena::Id;
use crate::connection::work::Retries;
use crate::header::Packet;
use crate::{Cause, Error, Peer};

/// What a message may wait beyond its retries. A handshake takes a card milliseconds, which lets
/// programs get away with posting their first receives just after it.
const GRACE: Duration = Duration::from_millis(10);

/// Whether the other end is ready to receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Readiness {
    #[default]
    Unknown,
    /// Its time is up, and it has been asked once more.
    Overdue,
    Ready,
}

/// What a pair can have a deadline for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Target,
    Receive,
}

impl Retries {
    /// The bits of a message's tag that say how long it may wait.
    pub(super) fn tag(self) -> u64 {
        self.receive.map_or(0, |count| (u64::from(count.min(6)) + 1) << RETRIES.trailing_zeros())
    }
}

fn retries_in(tag: u64) -> Option<u32> {
    (((tag & RETRIES) >> RETRIES.trailing_zeros()) as u32).checked_sub(1)
}

impl Pairs<'_> {
    pub fn set_retries(&mut self, id: Id, retries: Retries) {
        self.connections.pair(id).retries = Some(retries);
        self.stir(id);
    }

    /// Makes a pair that has been halted idle again. It may be joined anew, which its other end's
    /// work can wait for.
    pub fn reset(&mut self, id: Id) {
        if self.connections.pair(id).is_joined {
            self.tell(id, Control::Absent);
        }
        self.connections.pair(id).reset();
    }

    /// Sends `control` to a pair's other end.
    pub(super) fn tell(&mut self, id: Id, control: Control) {
        let pair = self.connections.pair(id);
        if let (from, Some(remote)) = (pair.number, pair.remote) {
            self.send_control(from, remote, control);
        }
    }

    fn send_control(&mut self, from: u32, (peer, to): (Peer, u32), control: Control) {
        let (packet, payload) = Message::Control { to, from, control }.encode();
        self.transport.answer(peer, packet, payload);
    }

    pub(super) fn on_control(&mut self, number: u32, remote: (Peer, u32), control: Control) {
        let found = self.connections.numbered(number);
        let found = found.filter(|(_, it)| it.end.is_none() && it.is_connected_to(remote));
        let Some((id, pair)) = found else {
            if let Control::Ask(_) = control {
                self.send_control(number, remote, Control::Absent);
            }
            return;
        };
        match control {
            Control::Join => {
                // It may have been reset, and so know nothing of what went before.
                (pair.target, pair.order.credit) = (Readiness::Ready, Credit::default());
                if std::mem::take(&mut pair.is_refusing) {
                    self.rematch(id);
                }
                self.send_control(number, remote, Control::Credit(0));
            }
            Control::Ask(sent) => {
                let answer =
                    if pair.is_refusing { Control::Absent } else { self.credit_after(id, sent) };
                self.send_control(number, remote, answer);
            }
            Control::Credit(limit) => {
                pair.target = Readiness::Ready;
                pair.order.credit.grant(limit);
            }
            Control::Absent if pair.target == Readiness::Overdue => {
                let error = Error::Peer { address: remote.0.address, cause: Cause::Silent };
                self.stop(id, u64::MAX, error);
            }
            Control::Absent => pair.target = Readiness::Unknown,
        }
        if self.connections.pair(id).target == Readiness::Ready {
            self.set_deadline(id, Awaited::Target, None);
        }
        self.stir(id);
    }

    /// Gives a joined pair that has outlived its link another.
    pub(super) fn relink(&mut self, port: &mut Port, id: Id) {
        let pair = self.connections.pair(id);
        if let Some((peer, _)) = pair.remote.as_mut().filter(|_| pair.is_open)
            && self.transport.peers.get(*peer).is_none()
            && let Ok(new) = self.transport.connect(port, peer.address)
        {
            *peer = new;
            self.tell(id, Control::Join);
        }
    }

    /// Whether the next work may leave for the other end. If not, its time starts to run.
    pub(super) fn is_target_ready(&mut self, id: Id, is_access: bool) -> bool {
        let patience = self.connections.manager.patience;
        let pair = self.connections.pair(id);
        // Without retries a message may come early, and waits there. Work for a peer that is gone
        // fails as it starts.
        let is_ready = pair.target == Readiness::Ready
            || !is_access && pair.retries.is_none()
            || pair.remote.is_none_or(|(peer, _)| self.transport.peers.get(peer).is_none());
        if !is_ready
            && pair.target == Readiness::Unknown
            && pair.deadlines[Awaited::Target as usize].is_none()
        {
            let patience = pair.retries.map_or(Some(patience), |retries| retries.target);
            self.set_deadline(id, Awaited::Target, patience);
        }
        is_ready
    }

    /// Whether a message that has found no receive on a pair's channel may wait for one.
    pub(super) fn admits(&mut self, peer: Peer, packet: Packet) -> bool {
        let found = self.connections.numbered(packet.channel().0);
        let Some((id, pair)) = found.filter(|(_, pair)| pair.keeps(peer, packet)) else {
            return false;
        };
        if retries_in(packet.subject()).is_some() && !std::mem::replace(&mut pair.is_pressed, true)
        {
            self.stir(id);
        }
        self.stir_if_sharing(id);
        true
    }

    /// The tag of the first message that waits for a receive.
    pub(super) fn waiting_message(&mut self, id: Id) -> Option<u64> {
        let pattern = self.connections.pair(id).pattern();
        let (status, _) = self.mq.probe(self.transport, pattern, Peer::ANY).ok()??;
        Some(status.tag.low)
    }

    /// The retries of that message, unless they are endless.
    fn first_waiting(&mut self, id: Id) -> Option<u32> {
        retries_in(self.waiting_message(id)?)
    }

    /// Starts the time of that message, unless it is running.
    pub(super) fn time_waiting_message(&mut self, id: Id) {
        let pair = self.connections.pair(id);
        if pair.is_pressed && pair.deadlines[Awaited::Receive as usize].is_none() {
            let pause = pair.retries.and_then(|retries| retries.pause);
            let retries = self.first_waiting(id);
            self.connections.pair(id).is_pressed = retries.is_some();
            let wait = retries.zip(pause).map(|(retries, pause)| GRACE + pause * retries);
            self.set_deadline(id, Awaited::Receive, wait);
        }
    }

    pub(super) fn set_deadline(&mut self, id: Id, awaited: Awaited, wait: Option<Duration>) {
        let connections = &mut *self.connections;
        let new = wait.and_then(|wait| connections.now().checked_add(wait));
        let old = std::mem::replace(&mut connections.pair(id).deadlines[awaited as usize], new);
        if let Some(old) = old {
            connections.deadlines.remove(&(old, id, awaited));
        }
        if let Some(new) = new {
            connections.deadlines.insert((new, id, awaited));
            connections.set_timer();
        }
    }

    pub(super) fn pass_deadlines(&mut self, now: Duration) {
        while let Some(&(_, id, awaited)) =
            self.connections.deadlines.first().filter(|it| it.0 <= now)
        {
            self.set_deadline(id, awaited, None);
            let pair = self.connections.pair(id);
            match awaited {
                // Only the target's own word fails the work, since it may be the link that is slow.
                Awaited::Target => {
                    pair.target = Readiness::Overdue;
                    self.tell(id, Control::Ask(0));
                }
                Awaited::Receive => self.refuse_waiting(id),
            }
        }
    }

    /// Fails the messages that wait, and whatever their sender has sent behind them.
    fn refuse_waiting(&mut self, id: Id) {
        let is_overdue = self.first_waiting(id).is_some();
        let pair = self.connections.pair(id);
        let pattern = pair.pattern();
        (pair.is_pressed, pair.is_refusing) = (false, pair.is_refusing || is_overdue);
        if is_overdue {
            self.mq.discard_matching(self.transport, Some(Error::NoReceive), pattern);
        }
    }
}
