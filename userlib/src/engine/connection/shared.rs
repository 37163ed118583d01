//! Shared receive queues.
//!
//! A shared receive belongs to no pair until a message has come for it. The pair then draws it, and
//! from there on it is like one that was posted to that pair.

use std::collections::VecDeque;

use super::Pairs;
use super::channels::{Notice, Route, Subject};
use super::message::NUMBERS;
use super::pair::{Listens, Pair};
use crate::arena::Id;
use crate::connection::work::{Alert, Work};
use crate::engine::operation::Stage;
use crate::header::Packet;
use crate::{Error, Failure, Kind, Peer};

#[derive(Debug, Default)]
pub struct SharedReceives {
    pub domain: u32,
    pub receives: VecDeque<Work>,
    pub depth: usize,
    /// Fewer receives than this raise an alert, once.
    pub limit: usize,
    pub alerts: Option<Route>,
    /// The pairs whose messages wait for a receive, in the order of their turns.
    starved: VecDeque<Id>,
}

impl Pair {
    /// A card takes nothing after its end. Otherwise, what the peer was told had come is due.
    fn may_draw(&self) -> bool {
        let place = self.receives.messages + self.receives.entries.len() as u64;
        self.end.is_none_or(|end| self.retries.is_none() && place < end.delivered)
    }
}

impl Pairs<'_> {
    pub fn post_shared(&mut self, queue: Id, work: Work) -> Result<(), Failure> {
        let shared = &mut self.connections.shared[queue];
        if work.kind != Kind::Receive {
            return Err(work.unposted(Error::Invalid("a shared receive queue takes only receives")));
        } else if shared.receives.len() >= shared.depth {
            return Err(work.unposted(Error::Busy));
        }
        shared.receives.push_back(work);
        while let shared = &mut self.connections.shared[queue]
            && !shared.receives.is_empty()
            && let Some(id) = shared.starved.pop_front()
        {
            if let Some(pair) = self.connections.pairs.get(id) {
                pair.is_starved = false;
                self.feed(id);
            }
        }
        Ok(())
    }

    /// Draws a receive for a message that has just come and found none. Tells whether it did.
    pub(in crate::engine) fn draw_for(&mut self, peer: Peer, packet: Packet) -> bool {
        if packet.channel().0 < *NUMBERS.start() {
            return false;
        }
        let found = self.connections.numbered(packet.channel().0).filter(|(_, pair)| {
            // One that it has drawn may still be waiting.
            let last = pair.receives.entries.back();
            pair.shared.is_some()
                && pair.pattern().accepts(packet.key(peer.address))
                && !last.is_some_and(|it| {
                    self.transport.done.operations[it.operation].stage == Stage::Posted
                })
        });
        found.map(|(id, _)| id).is_some_and(|id| self.draw(id))
    }

    fn draw(&mut self, id: Id) -> bool {
        let pair = self.connections.pair(id);
        let Some(queue) = pair.shared.filter(|_| pair.may_draw()) else { return false };
        let Some(shared) = self.connections.shared.get(queue) else { return false };
        let has_room = self.transport.done.check_room().is_ok();
        let Some(work) = shared.receives.pop_front_if(|_| has_room) else { return false };
        if shared.receives.len() < shared.limit {
            shared.limit = 0;
            let (route, alert) = (shared.alerts, Notice::Alert(Alert::FewReceives));
            self.connections.publish(route, Subject::SharedReceives(queue), alert);
        }
        self.add_receive(id, work, Listens::Queue);
        true
    }

    /// Has a pair with shared receives [fed](Self::feed) once the engine is free.
    pub(super) fn stir_if_sharing(&mut self, id: Id) {
        if self.connections.pair(id).shared.is_some() {
            self.stir(id);
        }
    }

    /// Draws receives for a pair's waiting messages, and tells when it has ended and holds no more.
    pub(super) fn feed(&mut self, id: Id) {
        let Some(queue) = self.connections.pair(id).shared else { return };
        while self.connections.pair(id).may_draw() && self.waiting_message(id).is_some() {
            if !self.draw(id) {
                if !std::mem::replace(&mut self.connections.pair(id).is_starved, true)
                    && let Some(shared) = self.connections.shared.get(queue)
                {
                    shared.starved.push_back(id);
                }
                return;
            }
        }
        let pair = self.connections.pair(id);
        if pair.end.is_some()
            && pair.receives.entries.is_empty()
            && !std::mem::replace(&mut pair.is_drained, true)
        {
            self.alert(id, Alert::Drained);
        }
    }
}
