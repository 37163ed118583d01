//! The matched queue: receives and messages wait here for each other.

mod discards;
mod multi;
mod unmatched;

use std::collections::{BTreeMap, VecDeque};

use tagwire_driver::View;
use tagwire_driver::context::Link;
use tagwire_os::likely;

pub use self::discards::Discards;
pub use self::unmatched::{Arrival, Body};
use super::completion::Completions;
use super::operation::{Operation, Stage, Target};
use super::transport::Transport;
use super::transport::peers::Assembly;
use crate::arena::{Arena, Id};
use crate::header::{Channel, Packet};
use crate::matching::{Message, Pattern, Posted, Unexpected};
use crate::{Error, Kind, Peer, Traffic};

#[derive(Default)]
pub struct Mq {
    posted: Posted,
    unexpected: Unexpected<Arrival>,
    /// Messages that a matched probe has taken out of the queue.
    claimed: Arena<Option<Arrival>>,
    /// The place and sequence number of each RTS that only backpressure made one, oldest first.
    to_fetch: VecDeque<(u32, u64)>,
    /// Messages that found a receive waiting, and their bytes.
    pub expected: u64,
    pub expected_bytes: u64,
    pub unexpected_traffic: Traffic,
    /// The expected messages that came by [`offer`](Self::offer).
    pub offered: u64,
    /// The worlds that have lost a rank, and the error that they give.
    pub broken: BTreeMap<u32, Error>,
}

/// The world that a send or receive cannot complete without all of.
pub fn world_of(packet: Packet, peer: Peer) -> Option<u32> {
    match packet.channel() {
        Channel::COLLECTIVE => Some(packet.tag().high),
        Channel::WORLD if peer == Peer::ANY => Some(packet.tag().high),
        Channel::TAGGED | Channel::UNTAGGED if peer == Peer::ANY => Some(0),
        _ => None,
    }
}

#[inline(always)]
fn patterns(operations: &Arena<Operation>) -> impl Fn(u32) -> Pattern + Copy {
    #[inline(always)]
    |receive| operations.view_at(receive).pattern()
}

/// Whether a whole message needs nothing but a copy to complete this receive.
#[inline(always)]
fn fits(receive: &Operation, packet: Packet, bytes: View<'_>) -> bool {
    bytes.len() <= receive.len && receive.options.is_none() && packet.0[3] == 0
}

/// Completes a receive with a message that [`fits`]. The copy comes late, so that little has to be
/// kept across it.
#[inline(always)]
fn fill(
    done: &mut Completions,
    index: u32,
    (peer, packet): (&Peer, Packet),
    arrived_at: Option<u64>,
    bytes: View<'_>,
) {
    let (id, receive) = done.operations.at(index);
    (receive.peer, receive.packet) = (*peer, packet);
    (receive.len, receive.arrived_at) = (bytes.len(), arrived_at.unwrap_or(done.events + 1));
    if likely(done.lists.add(id, receive, &mut done.events)) {
        receive.buffer.region().fill(bytes);
    } else {
        fill_and_complete(done, id, bytes);
    }
}

#[cold]
#[inline(never)]
fn fill_and_complete(done: &mut Completions, id: Id, bytes: View<'_>) {
    done.operations[id].buffer.region().fill(bytes);
    done.complete_slowly(id);
}

impl Mq {
    /// Posts a new receive from `source`, if no message or error could be waiting for it.
    #[inline(always)]
    pub fn try_post(&mut self, transport: &mut Transport, id: Id, source: Peer) -> bool {
        likely(self.unexpected.is_empty())
            && likely(source == Peer::ANY || transport.peers.has(source))
            && likely(self.posted.try_push(id.index()))
    }

    /// The fast path of [`receive`](Self::receive): the oldest waiting message is for it.
    #[inline(always)]
    pub fn try_take_waiting(&mut self, transport: &mut Transport, id: Id) -> bool {
        let receive = &transport.done.operations[id];
        let Some(arrival) = self.unexpected.oldest() else { return false };
        let is_next = likely(receive.pattern().accepts(arrival.key()) && arrival.fits(receive));
        if is_next {
            Self::copy_waiting(transport, id, self.unexpected.remove_oldest());
            self.use_freed_room(transport);
        }
        is_next
    }

    /// Matches a new receive with a waiting message, or posts it.
    #[inline(never)]
    pub fn receive(&mut self, transport: &mut Transport, id: Id) {
        let receive = &transport.done.operations[id];
        if let Some(place) = self.unexpected.find(receive.pattern()) {
            if self.unexpected.get(place).is_some_and(|arrival| arrival.fits(receive)) {
                Self::copy_waiting(transport, id, self.unexpected.remove(place));
                return self.use_freed_room(transport);
            }
            let arrival = self.take_unexpected(transport, place);
            self.deliver(transport, id, arrival);
        } else if self.may_post(transport, id) {
            self.posted.push(id.index(), patterns(&transport.done.operations));
        }
    }

    /// Why a send or receive might wait for ever, if its world has lost a rank.
    #[inline]
    pub fn verdict(&self, packet: Packet, peer: Peer) -> Option<Error> {
        if self.broken.is_empty() {
            None
        } else {
            self.broken.get(&world_of(packet, peer)?).copied()
        }
    }

    /// Marks a receive as posted, or fails it if no message could ever come.
    #[inline]
    fn may_post(&self, transport: &mut Transport, id: Id) -> bool {
        let receive = &mut transport.done.operations[id];
        let current = match receive.peer {
            _ if transport.is_closing => Err(Error::Closed),
            peer if let Some(error) = self.verdict(receive.packet, peer) => Err(error),
            // A queue pair knows for itself when its receives have to fail.
            any if any == Peer::ANY || receive.target == Target::Pair => Ok(any),
            peer => transport.peers.current(peer),
        };
        match current {
            Ok(peer) => (receive.peer, receive.stage) = (peer, Stage::Posted),
            Err(error) => transport.done.fail(id, error),
        }
        current.is_ok()
    }

    pub fn waiting(&self) -> &Unexpected<Arrival> {
        &self.unexpected
    }

    /// Takes a posted receive out of the queue.
    pub fn unpost(&mut self, transport: &Transport, id: Id) {
        self.posted.remove(id.index(), patterns(&transport.done.operations));
    }

    /// Whether a receive waits whose message is likely to be the next.
    #[inline]
    pub fn expects_more(&self) -> bool {
        self.posted.has_next_in_order()
    }

    /// The fast path of [`take`](Self::take): a whole message that needs no answer, for the oldest receive.
    #[inline(always)]
    pub fn try_take(
        &mut self,
        transport: &mut Transport,
        link: Link,
        packet: Packet,
        bytes: View<'_>,
    ) -> bool {
        let Transport { done, peers, .. } = transport;
        let (Some(index), peer) = (self.posted.oldest(), peers.peer_on(link)) else { return false };
        let receive = done.operations.view_at(index);
        let is_next = likely(receive.pattern().accepts(packet.key(peer.address)))
            && likely(receive.is_plain && bytes.len() <= receive.len);
        if is_next {
            self.posted.take_oldest();
            self.expected_bytes += bytes.len() as u64;
            fill(done, index, (peer, packet), None, bytes);
            self.expected += 1;
        }
        is_next
    }

    /// Gives a posted receive a message of `len` bytes, of which `first` has come. Tells whether
    /// one accepted it.
    #[inline(always)]
    pub fn take(
        &mut self,
        transport: &mut Transport,
        (peer, packet): (Peer, Packet),
        len: usize,
        first: View<'_>,
    ) -> bool {
        let Some(index) = self.find_receive(transport, peer, packet) else { return false };
        (self.expected, self.expected_bytes) =
            (self.expected + 1, self.expected_bytes + len as u64);
        if first.len() == len && fits(transport.done.operations.view_at(index), packet, first) {
            fill(&mut transport.done, index, (&peer, packet), None, first);
        } else {
            let Packet([a, b, c, d]) = packet;
            self.begin(transport, index, (peer, Packet([a, b, c, d])), len, first);
        }
        true
    }

    #[inline(always)]
    fn find_receive(&mut self, transport: &Transport, peer: Peer, packet: Packet) -> Option<u32> {
        self.posted.take(packet.key(peer.address), patterns(&transport.done.operations))
    }

    /// For a message that is in fragments, too long or to be answered, or a receive with options.
    #[inline(never)]
    fn begin(
        &mut self,
        transport: &mut Transport,
        index: u32,
        header @ (peer, _): (Peer, Packet),
        len: usize,
        first: View<'_>,
    ) {
        transport.done.events += 1;
        let (id, _) = transport.done.operations.at(index);
        let id = self.match_with(transport, id, header, len, transport.done.events);
        Self::continue_with(transport, id, (0, len), first);
        if first.len() < len {
            transport.peers.on(peer.link()).assembly = Assembly::Matched(id, first.len(), len);
        }
    }

    /// Places the bytes from `offset` of a message of `len` bytes.
    pub fn continue_with(
        transport: &mut Transport,
        id: Id,
        (offset, len): (usize, usize),
        bytes: View<'_>,
    ) {
        // If the receive has been ended, the rest of its message is dropped.
        let Some(receive) =
            transport.done.operations.get(id).filter(|it| it.stage == Stage::Moving)
        else {
            return;
        };
        if let Some(rest) = receive.buffer.region().get(offset, receive.len.saturating_sub(offset))
        {
            rest.stream(0, bytes.take(rest.len()));
        }
        if offset + bytes.len() == len {
            transport.finish(id, None);
        }
    }

    /// Gives a message's header to the posted operation `id`, and names the receive that it is for.
    fn match_with(
        &mut self,
        transport: &mut Transport,
        mut id: Id,
        (peer, packet): (Peer, Packet),
        len: usize,
        arrived_at: u64,
    ) -> Id {
        if transport.done.operations[id].kind == Kind::MultiReceive {
            id = self.carve(transport, id, len);
        }
        let receive = &mut transport.done.operations[id];
        receive.arrived_at = arrived_at;
        receive.set_matched(peer, packet, len, transport.flow.limits.unexpected);
        id
    }

    /// Completes a receive with a message that has waited, and [fits](Arrival::fits) it.
    #[inline(always)]
    fn copy_waiting(transport: &mut Transport, id: Id, arrival: &mut Arrival) {
        transport.flow.unexpected_bytes -= arrival.cost_if_here();
        let Packet([a, b, c, _]) = arrival.packet;
        let (header, bytes) =
            ((&arrival.peer, Packet([a, b, c, 0])), arrival.bytes.as_slice().into());
        fill(&mut transport.done, id.index(), header, Some(arrival.sequence), bytes);
        arrival.recycle_if_long(transport);
    }

    /// Gives any message that had to wait to a receive.
    #[inline(never)]
    pub fn deliver(&mut self, transport: &mut Transport, id: Id, arrival: Arrival) {
        let header = (arrival.peer, arrival.packet);
        let id = self.match_with(transport, id, header, arrival.len(), arrival.sequence);
        let operations = &mut transport.done.operations;
        match arrival.body {
            Body::Here => {
                let bytes = arrival.bytes;
                Self::continue_with(transport, id, (0, bytes.len()), bytes.as_slice().into());
                transport.recycler.recycle(bytes);
            }
            Body::Announced(rts) => {
                operations[id].awaits_ack = rts.awaits_ack;
                transport.ask_for_data(id);
            }
            Body::Lost(_) => transport.finish(id, Some(transport.peers.error(arrival.peer))),
            Body::Held(held, _) => {
                operations[id].options().relay = Some(held);
                operations[held].options().relay = Some(id);
                if operations[held].stage == Stage::Done {
                    transport.done.relay(held);
                }
            }
        }
    }

    /// Gives a message to a posted receive, or gives it back.
    pub fn offer(&mut self, transport: &mut Transport, arrival: Arrival) -> Option<Arrival> {
        let Some(index) = self.find_receive(transport, arrival.peer, arrival.packet) else {
            return Some(arrival);
        };
        self.expected += 1;
        self.expected_bytes += arrival.len() as u64;
        self.offered += 1;
        let (id, _) = transport.done.operations.at(index);
        self.deliver(transport, id, arrival);
        None
    }
}
