//! Handing over completed sends before a link ends, and noticing when a peer has failed to.
//!
//! A send that was reported complete may still be in the bounce buffer, kept there by the
//! receiver's backpressure. A sender that is about to go asks the receiver's engine to take such
//! messages beyond its budgets, so closing does not depend on the receiving program.

use std::collections::HashSet;

use tagwire_driver::Port;
use tagwire_driver::context::{Cause, Contexts, Link};

use super::Transport;
use super::peers::{Answer, Flight};
use crate::engine::flow;
use crate::engine::operation::Stage;
use crate::header::{self, Packet, parting};
use crate::{Kind, Peer};

/// What has yet to leave for a peer, or for anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unsent {
    pub all: usize,
    /// Those of them that were reported complete, or say that a peer's work is.
    pub promised: usize,
    /// It changes while bulk data moves, or a peer that has no room yet shows that it is alive.
    pub progress: u64,
}

fn is_parting(answer: &Answer) -> bool {
    matches!(answer, Answer::Packet(packet, _) if packet.kind() == header::PARTING)
}

/// Without it, a sender would take a message that was received for lost.
fn is_ack(answer: &Answer) -> bool {
    matches!(answer, Answer::Packet(packet, _) if packet.kind() == header::ACK)
}

impl Transport {
    /// It is linear in the operations, so ask in steps rather than at each poll.
    pub fn unsent(&self, port: &Port, peer: Option<Peer>) -> Unsent {
        let operations = self.done.operations.iter().filter(|(_, it)| {
            matches!(
                it.kind,
                Kind::Send | Kind::Active | Kind::Write | Kind::Atomic | Kind::RemoteRead
            ) && !matches!(it.stage, Stage::Deferred | Stage::Done)
                && peer.is_none_or(|peer| peer == it.peer)
        });
        let all = operations.count();
        // A closed link's device goes on delivering, but a closed device cannot. On this host, what
        // the device has accepted is in the peer's memory already.
        let promised = usize::from(peer.is_none() && !port.is_network_drained());
        let none = Unsent { all: all + promised, promised, progress: self.signs_of_life };
        self.peers.states(peer).fold(none, |sum, state| Unsent {
            // A peer that has never answered misses nothing: these are a call and its withdrawal.
            all: sum.all + state.answers.iter().filter(|it| state.is_up && !is_parting(it)).count(),
            promised: sum.promised
                + state.promised
                + state.answers.iter().filter(|it| is_ack(it)).count(),
            progress: sum.progress.wrapping_add(port.transfer_progress(state.peer.link())),
        })
    }

    /// Asks `peer`, or everyone, to take what we hold for it. Call it again now and then: the
    /// answers tell a peer that has no room from one that is stopped.
    pub fn ask_to_take(&mut self, peer: Option<Peer>) {
        let sends = self.done.operations.iter().map(|(_, it)| it);
        let announced = sends.filter(|it| it.kind == Kind::Send && it.stage == Stage::Sent);
        let announced: HashSet<u32> = announced.map(|it| it.peer.life()).collect();
        let owed = self.peers.states(peer).filter(|it| {
            it.promised > 0 || !it.backlog.is_empty() || announced.contains(&it.peer.life())
        });
        for peer in owed.map(|state| state.peer).collect::<Vec<_>>() {
            let state = self.peers.on(peer.link());
            if !std::mem::replace(&mut state.was_asked, true) || state.answers.is_empty() {
                self.say(peer, parting::ASK);
            }
        }
    }

    /// Tells `peer`, or everyone, that we hold nothing more, where it could not know otherwise.
    pub fn say_settled(&mut self, peer: Option<Peer>) {
        let told = self.peers.states(peer).filter(|state| {
            state.is_up
                && state.promised == 0
                && (state.was_asked || !Port::is_local(state.peer.link()))
        });
        for peer in told.map(|state| state.peer).collect::<Vec<_>>() {
            self.peers.on(peer.link()).was_asked = false;
            self.say(peer, parting::SETTLED);
        }
    }

    fn say(&mut self, peer: Peer, step: u64) {
        self.answer(peer, Packet::new(header::PARTING, step, 0), Vec::new());
    }

    /// Tells whether the peer's announced messages are now to be fetched. `None` if the packet
    /// breaks the protocol.
    pub fn on_parting(&mut self, peer: Peer, packet: Packet) -> Option<bool> {
        let state = self.peers.on(peer.link());
        state.flow.is_parting = match packet.subject() {
            parting::ASK => self.flow.has_parting_room(self.done.requests()),
            parting::HEARD => {
                self.signs_of_life += u64::from(state.promised > 0);
                return Some(false);
            }
            parting::SETTLED => {
                state.flight = Flight::Settled;
                false
            }
            _ => return None,
        };
        let is_parting = state.flow.is_parting;
        if packet.subject() == parting::ASK && state.answers.is_empty() {
            self.say(peer, parting::HEARD);
        }
        self.mark_pending(peer.link());
        Some(is_parting)
    }

    /// Whether a link that has ended by no wish of ours took completed sends with it: surely
    /// (`Some(true)`), perhaps (`Some(false)`), or not.
    pub fn has_lost_sends(&mut self, port: &mut Port, link: Link, cause: Cause) -> Option<bool> {
        let is_theirs = !self.is_closing && cause != Cause::Disconnected;
        let state = self.peers.at(link).filter(|state| state.is_up && is_theirs)?;
        match state.flight {
            _ if Port::is_local(link) => (port.signal(link) & flow::HOLDING != 0).then_some(true),
            Flight::Sending => Some(false),
            // With the path cut, even its first message may be what did not come.
            Flight::Unknown => (cause != Cause::Closed).then_some(false),
            Flight::Settled => None,
        }
    }
}
