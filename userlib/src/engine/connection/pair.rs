//! A queue pair: two rings of operations, what its receives accept, and how it opens and stops.

use std::collections::VecDeque;
use std::time::Duration;

use super::Pairs;
use super::calls::Calls;
use super::channels::Route;
use super::order::Order;
use super::retries::{Awaited, Readiness};
use crate::arena::Id;
use crate::connection::error::ConnectError;
use crate::connection::work::Retries;
use crate::engine::operation::Stage;
use crate::header::{Channel, Packet};
use crate::matching::Pattern;
use crate::{Error, Peer, Rights, Tag};

// The low word of a message's tag holds these flags, and below them a datagram's source or a write's
// length. The high word holds a datagram's key, or else the number of the sender's pair.
pub const DATAGRAM: u64 = 1 << 63;
pub const SOLICITED: u64 = 1 << 62;
/// The message is empty, and tells of a write with immediate data.
pub const WRITTEN: u64 = 1 << 61;
/// One more than its retries if it finds no receive, or zero if it may wait for ever.
pub const RETRIES: u64 = 7 << 58;
pub const FLAGS: u64 = DATAGRAM | SOLICITED | WRITTEN | RETRIES;

/// Who hears of a piece of work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listens {
    Queue,
    QueueOnError,
    /// A blocking call.
    Caller,
    Nobody,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub operation: Id,
    pub listens: Listens,
    pub is_fenced: bool,
    /// Its bytes travel beside the link's messages, which could overtake them.
    pub is_long_write: bool,
    /// The next entry is the message that brings its immediate data, and it ends as that does.
    pub has_notice: bool,
    pub messages_before: u64,
}

impl Entry {
    #[inline]
    pub fn new(operation: Id, listens: Listens) -> Self {
        Self {
            operation,
            listens,
            is_fenced: false,
            is_long_write: false,
            has_notice: false,
            messages_before: 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct Ring {
    pub entries: VecDeque<Entry>,
    /// The messages that have been reported, and did not end the connection.
    pub messages: u64,
    pub queue: Option<Id>,
    pub depth: usize,
    /// The entries that the program did not post itself.
    pub hidden: usize,
}

impl Ring {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.room() == 0
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.depth.saturating_sub(self.entries.len() - self.hidden)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct End {
    pub error: Error,
    /// The peer's messages, from its first, that can still be received.
    pub delivered: u64,
}

#[derive(Debug, Default)]
pub struct Pair {
    pub number: u32,
    pub domain: u32,
    /// A datagram pair takes only what is sent with this key. A connection has none.
    pub key: Option<u32>,
    pub rights: Rights,
    /// With these it behaves as a card's does.
    pub retries: Option<Retries>,
    pub outlives_errors: bool,
    pub sends: Ring,
    pub receives: Ring,
    pub calls: Calls,
    /// It is listed for the engine's attention.
    pub is_stirred: bool,
    pub alerts: Option<Route>,
    /// The shared receive queue that it draws from, and whether it is listed there as waiting.
    pub shared: Option<Id>,
    pub is_starved: bool,
    /// It has said that it will draw no more.
    pub is_drained: bool,

    pub remote: Option<(Peer, u32)>,
    pub is_open: bool,
    /// It was opened with no handshake, so the manager knows nothing of it.
    pub is_joined: bool,
    pub end: Option<End>,
    /// A send, read or write has been reported as failed.
    pub has_failed: bool,
    pub order: Order,
    pub target: Readiness,
    /// By what is [`Awaited`].
    pub deadlines: [Option<Duration>; 2],
    /// When its channel is to get a value of the program's, and that value.
    pub reminder: Option<(Duration, u64)>,
    /// A message whose retries are limited may be waiting for a receive.
    pub is_pressed: bool,
    /// One has waited too long, so nothing that follows it is taken.
    pub is_refusing: bool,
    /// How its last handshake went, and what the peer accepted it with.
    pub outcome: Option<Result<(), ConnectError>>,
    pub private_data: Vec<u8>,
}

impl Pair {
    /// The source and the messages that its receives accept. They name the source by its address
    /// alone, so that they do not fail with its link.
    #[inline]
    pub fn wanted(&self) -> (Peer, Packet) {
        const NOBODY: u32 = u32::MAX;
        let (source, low, high) = match (self.key, self.remote.filter(|_| !self.is_refusing)) {
            (Some(key), _) => (Peer::ANY, DATAGRAM, key),
            (None, Some((peer, number))) if peer.address.incarnation() == 0 => {
                (Peer::ANY, 0, number)
            }
            (None, Some((peer, number))) => (Peer::unconnected(peer.address), 0, number),
            (None, None) => (Peer::ANY, 0, NOBODY),
        };
        let mask = Tag { low: DATAGRAM, high: u32::MAX };
        (source, Packet::wanted(Tag { low, high }, mask, Channel(self.number)))
    }

    pub(super) fn pattern(&self) -> Pattern {
        let (source, packet) = self.wanted();
        Pattern::new(packet.0, source.address.id())
    }

    /// Whether its other end is at `peer`, though perhaps by an earlier link.
    pub(super) fn leads_to(&self, peer: Peer) -> bool {
        self.remote.is_some_and(|(other, _)| other.life() == peer.life() || other == peer)
    }

    pub(super) fn is_connected_to(&self, (peer, number): (Peer, u32)) -> bool {
        self.leads_to(peer) && self.remote.is_some_and(|(_, other)| other == number)
    }

    /// Whether a message that has found no receive may wait for one.
    pub(super) fn keeps(&self, peer: Peer, packet: Packet) -> bool {
        let tag = packet.tag();
        let is_early = self.remote.is_none() && self.retries.is_none();
        (self.key.is_none() && tag.low & DATAGRAM == 0)
            && (self.end.is_none() && !self.is_refusing)
            && (is_early || self.is_connected_to((peer, tag.high)))
    }

    #[inline]
    pub fn ring(&mut self, is_receive: bool) -> &mut Ring {
        if is_receive { &mut self.receives } else { &mut self.sends }
    }

    /// Forgets all but its settings.
    pub(super) fn reset(&mut self) {
        let Self { number, domain, key, rights, retries, outlives_errors, is_stirred, .. } = *self;
        let Self { alerts, shared, is_starved, reminder, .. } = *self;
        let [sends, receives] = [&mut self.sends, &mut self.receives]
            .map(|ring| Ring { messages: 0, ..std::mem::take(ring) });
        *self = Self {
            number,
            domain,
            key,
            rights,
            retries,
            outlives_errors,
            sends,
            receives,
            calls: std::mem::take(&mut self.calls),
            is_stirred,
            alerts,
            shared,
            is_starved,
            reminder,
            ..Self::default()
        };
    }
}

impl Pairs<'_> {
    /// Gives a pair its other end, or takes that away.
    pub(super) fn set_remote(&mut self, id: Id, remote: Option<(Peer, u32)>) {
        if std::mem::replace(&mut self.connections.pair(id).remote, remote) != remote {
            self.rematch(id);
        }
    }

    pub(super) fn open(&mut self, id: Id, remote: (Peer, u32), is_joined: bool) {
        self.set_remote(id, Some(remote));
        let pair = self.connections.pair(id);
        (pair.is_open, pair.is_joined) = (pair.end.is_none(), is_joined);
        pair.target = if is_joined { Readiness::Unknown } else { Readiness::Ready };
        self.stir(id);
    }

    pub fn set_key(&mut self, id: Id, key: u32) {
        let pair = self.connections.pair(id);
        pair.key = pair.key.and(Some(key));
        self.rematch(id);
    }

    /// Has the posted receives accept what the pair now wants.
    pub(super) fn rematch(&mut self, id: Id) {
        let pair = self.connections.pair(id);
        for entry in &pair.receives.entries {
            if self.transport.done.operations[entry.operation].stage == Stage::Posted {
                self.mq.unpost(self.transport, entry.operation);
                let receive = &mut self.transport.done.operations[entry.operation];
                (receive.peer, receive.packet) = pair.wanted();
                self.mq.receive(self.transport, entry.operation);
            }
        }
    }

    /// After a failed handshake a pair is idle again, unless it has sends that were meant for it.
    pub(super) fn never_opened(&mut self, id: Id) {
        self.set_remote(id, None);
        if !self.connections.pair(id).sends.entries.is_empty() {
            self.stop(id, 0, Error::Disconnected);
        }
    }

    /// Ends a connection from this side.
    #[cold]
    pub fn break_off(&mut self, id: Id, error: Error) {
        let now = self.connections.now();
        let pair = self.connections.pair(id);
        let (number, sent) = (pair.number, pair.sends.messages);
        self.connections.manager.disconnect(number, sent, now);
        self.stop(id, 0, error);
    }

    /// Fails a pair's work, but for the receives of the peer's first `delivered` messages.
    #[cold]
    pub(super) fn stop(&mut self, id: Id, delivered: u64, error: Error) {
        for awaited in [Awaited::Target, Awaited::Receive] {
            self.set_deadline(id, awaited, None);
        }
        let pair = self.connections.pair(id);
        let end = pair.end.get_or_insert(End { error, delivered });
        end.delivered = end.delivered.min(delivered);
        let end = *end;
        (pair.is_open, pair.is_pressed) = (false, false);
        let spared = end.delivered.saturating_sub(pair.receives.messages);
        let operations = &self.transport.done.operations;
        let receives = (0..).zip(&pair.receives.entries).filter(|&(place, entry)| {
            place >= spared || operations[entry.operation].stage == Stage::Posted
        });
        let failed = receives.map(|(_, entry)| entry).chain(&pair.sends.entries);
        self.transport.to_settle.extend(failed.map(|entry| (entry.operation, Some(end.error))));
        self.transport.done.has_work = true;
        if spared == 0 {
            let any = Packet::wanted(Tag::default(), Tag::default(), Channel(pair.number));
            self.mq.discard_matching(
                self.transport,
                Some(Error::Withdrawn),
                Pattern::new(any.0, 0),
            );
        }
        self.stir_if_sharing(id);
    }
}
