//! Messages that no receive was waiting for: keeping, fetching, probing, claiming and dropping them.

use tagwire_driver::View;

use super::Mq;
use crate::arena::Id;
use crate::engine::flow;
use crate::engine::operation::{Operation, Stage, Target};
use crate::engine::transport::Transport;
use crate::engine::transport::peers::Answer;
use crate::header::{self, Packet, Rts};
use crate::matching::{Key, Message, Pattern};
use crate::{Error, Kind, Peer, Status};

/// A peer that leaves this many answers unread has refusals enough to read.
const UNREAD_REFUSALS: usize = 1024;

/// The queue's slots keep vectors of up to this many bytes for their next messages.
const KEPT_IN_SLOT: usize = 128;

/// A message that no receive was waiting for.
#[derive(Default)]
pub struct Arrival {
    pub peer: Peer,
    pub packet: Packet,
    /// The count of events when it came.
    pub sequence: u64,
    pub body: Body,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub enum Body {
    #[default]
    Here,
    /// The sender still has the bytes.
    Announced(Rts),
    /// A [held](Target::Held) receive has, or is getting, this many bytes.
    Held(Id, usize),
    /// The sender has gone, with this many bytes.
    Lost(usize),
}

impl Message for Arrival {
    #[inline]
    fn key(&self) -> Key {
        self.packet.key(self.peer.address)
    }

    #[inline]
    fn sequence(&self) -> u64 {
        self.sequence
    }
}

impl Arrival {
    /// The message that a receive has matched, for that receive to hold for another.
    pub fn held_by(id: Id, receive: &Operation) -> Self {
        Self {
            peer: receive.peer,
            packet: receive.packet.with_operation(None),
            sequence: receive.arrived_at,
            body: Body::Held(id, receive.message_len()),
            bytes: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        match &self.body {
            Body::Here => self.bytes.len(),
            Body::Announced(Rts { len, .. }) | Body::Held(_, len) | Body::Lost(len) => *len,
        }
    }

    pub fn status(&self) -> Status {
        let (peer, len) = (self.peer, self.len());
        Status { peer, tag: self.packet.tag(), len, message_len: len, data: self.packet.data() }
    }

    /// What it adds to the unexpected bytes, and to the announcements.
    #[inline]
    fn load(&self) -> (usize, usize) {
        match &self.body {
            Body::Here => (self.cost_if_here(), 0),
            Body::Held(_, len) => (flow::operation_cost(*len), 0),
            Body::Announced(_) => (0, 1),
            Body::Lost(_) => (flow::OVERHEAD, 0),
        }
    }

    #[inline]
    pub(super) fn cost_if_here(&self) -> usize {
        flow::OVERHEAD + self.bytes.capacity()
    }

    /// Whether it needs nothing but a copy to complete this receive.
    #[inline]
    pub(super) fn fits(&self, receive: &Operation) -> bool {
        matches!(self.body, Body::Here)
            && super::fits(receive, self.packet, self.bytes.as_slice().into())
    }

    #[inline]
    pub(super) fn recycle_if_long(&mut self, transport: &mut Transport) {
        if self.bytes.capacity() > KEPT_IN_SLOT {
            transport.recycler.recycle(std::mem::take(&mut self.bytes));
        }
    }

    /// Whether its sender need not wait for a receive, and so may go before there is one.
    fn is_fetchable(&self) -> bool {
        matches!(self.body, Body::Announced(rts) if rts.is_eager || rts.is_promised)
    }

    /// Starts getting the bytes of an announced message ahead of its receive.
    fn fetch(&mut self, transport: &mut Transport) {
        let receive =
            Operation::new(Kind::Receive, self.peer, self.packet, vec![0; self.len()].into());
        let held = Operation {
            target: Target::Held,
            awaits_ack: matches!(self.body, Body::Announced(rts) if rts.awaits_ack),
            stage: Stage::Moving,
            arrived_at: self.sequence,
            ..receive
        };
        let id = transport.done.operations.insert(held);
        *self = Self::held_by(id, &transport.done.operations[id]);
        transport.ask_for_data(id);
    }

    /// Drops it. Unless there is an error to tell it, its sender sees it received.
    pub fn discard(self, transport: &mut Transport, error: Option<Error>) {
        transport.acknowledge(self.peer, self.packet, error);
        if error == Some(Error::Refused) && self.packet.operation().is_none() {
            self.tell_of_refusal(transport);
        }
        match self.body {
            Body::Here => transport.recycler.recycle(self.bytes),
            Body::Held(id, _) if transport.done.operations[id].stage == Stage::Done => {
                transport.done.release(id)
            }
            Body::Held(id, _) => transport.done.operations[id].target = Target::Detached,
            Body::Announced(_) | Body::Lost(_) => {}
        }
    }

    fn tell_of_refusal(&self, transport: &mut Transport) {
        let refusal = Packet::new(header::REFUSAL, self.packet.subject(), self.packet.detail());
        let is_news = transport.peers.get(self.peer).is_some_and(|state| {
            state.answers.len() < UNREAD_REFUSALS
                && !matches!(state.answers.back(), Some(Answer::Packet(last, _)) if last.0[1] == refusal.0[1])
        });
        if is_news {
            transport.answer(self.peer, refusal, Vec::new());
        }
    }
}

impl Mq {
    /// Adds a copy of a message that has just come, whole, to those that wait.
    #[inline(always)]
    pub fn keep_whole(
        &mut self,
        transport: &mut Transport,
        (peer, packet): (Peer, Packet),
        bytes: View<'_>,
    ) {
        transport.done.events += 1;
        let (_, arrival) = self.unexpected.push();
        (arrival.peer, arrival.packet) = (peer, packet);
        (arrival.sequence, arrival.body) = (transport.done.events, Body::Here);
        if arrival.bytes.capacity() < bytes.len() {
            std::hint::cold_path();
            let shorter =
                std::mem::replace(&mut arrival.bytes, transport.recycler.take(bytes.len()));
            transport.recycler.recycle(shorter);
        }
        arrival.bytes.clear();
        bytes.append_to(&mut arrival.bytes);
        self.unexpected_traffic.count(bytes.len());
        transport.flow.unexpected_bytes += arrival.cost_if_here();
        if packet.wants_receipt() || !transport.flow.is_calm() {
            Self::answer_or_press(transport, arrival);
        }
    }

    /// Adds any message that has just come to those that wait.
    pub fn keep(&mut self, transport: &mut Transport, arrival: Arrival) {
        self.unexpected_traffic.count(arrival.len());
        transport.flow.unexpected_bytes += arrival.load().0;
        let (place, slot) = self.unexpected.push();
        *slot = arrival;
        match slot.body {
            Body::Announced(_) => self.note_announcement(transport, place),
            _ => Self::answer_or_press(transport, slot),
        }
    }

    #[cold]
    fn answer_or_press(transport: &mut Transport, arrival: &mut Arrival) {
        let (peer, len) = (arrival.peer, arrival.len());
        if arrival.packet.wants_receipt() {
            transport.acknowledge(peer, arrival.packet, None);
            arrival.packet = arrival.packet.with_operation(None);
        }
        transport.press(peer, flow::ANNOUNCE, len);
    }

    fn note_announcement(&mut self, transport: &mut Transport, place: u32) {
        let Some(&Arrival { peer, sequence, body: Body::Announced(rts), .. }) =
            self.unexpected.get(place)
        else {
            return;
        };
        transport.flow.announcements += 1;
        transport.press(peer, flow::STOP, 0);
        if transport.peers.on(peer.link()).flow.is_parting {
            self.fetch_parting(transport, place);
        }
        if rts.is_eager {
            // Those that have been received are still listed, and must not pile up.
            if self.to_fetch.len() > 2 * transport.flow.announcements {
                self.to_fetch.retain(|&(place, sequence)| {
                    self.unexpected.get(place).is_some_and(|it| it.sequence == sequence)
                });
            }
            self.to_fetch.push_back((place, sequence));
            self.fetch_while_room(transport);
        }
    }

    /// Puts back the message of a receive that was dropped, for the next receive that accepts it.
    pub fn restore(&mut self, transport: &mut Transport, arrival: Arrival) {
        transport.flow.unexpected_bytes += arrival.load().0;
        transport.done.events += 1;
        self.unexpected.restore(arrival);
    }

    pub(super) fn take_unexpected(&mut self, transport: &mut Transport, place: u32) -> Arrival {
        let arrival = std::mem::take(self.unexpected.remove(place));
        let (bytes, announcements) = arrival.load();
        transport.flow.unexpected_bytes -= bytes;
        transport.flow.announcements -= announcements;
        self.use_freed_room(transport);
        arrival
    }

    #[inline(always)]
    pub(super) fn use_freed_room(&mut self, transport: &mut Transport) {
        if transport.flow.raised as usize | self.to_fetch.len() != 0
            || self.unexpected.is_oversized()
        {
            std::hint::cold_path();
            self.fetch_while_room(transport);
        }
    }

    /// Fetches what backpressure kept at its senders as room comes free, many at a time, so that
    /// each does not cost its receive a round trip.
    #[inline(never)]
    fn fetch_while_room(&mut self, transport: &mut Transport) {
        while let Some(&(place, sequence)) = self.to_fetch.front() {
            if let Some(arrival) =
                self.unexpected.get(place).filter(|it| it.sequence == sequence && it.is_fetchable())
            {
                if transport.is_closing || !transport.flow.has_room_to_fetch(arrival.len()) {
                    break;
                }
                self.fetch(transport, place);
            }
            self.to_fetch.pop_front();
        }
        if self.unexpected.is_oversized() {
            self.unexpected = Default::default();
        }
        transport.ease();
    }

    fn fetch(&mut self, transport: &mut Transport, place: u32) {
        if let Some(arrival) = self.unexpected.get_mut(place) {
            arrival.fetch(transport);
            transport.flow.unexpected_bytes += arrival.load().0;
            transport.flow.announcements -= 1;
        }
    }

    fn fetch_parting(&mut self, transport: &mut Transport, place: u32) {
        let is_fetchable = self.unexpected.get(place).is_some_and(Arrival::is_fetchable);
        if is_fetchable && transport.flow.has_parting_room(transport.done.requests()) {
            self.fetch(transport, place);
        }
    }

    /// Fetches what a peer that is about to go has announced.
    pub fn fetch_all_from(&mut self, transport: &mut Transport, peer: Peer) {
        for place in self.unexpected.select(|it| it.peer.life() == peer.life() && it.is_fetchable())
        {
            self.fetch_parting(transport, place);
        }
        transport.ease();
    }

    /// The oldest waiting message that `pattern` accepts, and its place. It fails if there is none
    /// and none could come from `source`.
    pub fn probe(
        &mut self,
        transport: &mut Transport,
        pattern: Pattern,
        source: Peer,
    ) -> Result<Option<(Status, u32)>, Error> {
        match self.unexpected.find(pattern) {
            Some(place) => Ok(self.unexpected.get(place).map(|it| (it.status(), place))),
            None if transport.is_closing => Err(Error::Closed),
            None if source == Peer::ANY => Ok(None),
            None => transport.peers.watch(source).map(|_| None),
        }
    }

    /// Hides a waiting message from all but the holder of the id.
    pub fn claim(&mut self, transport: &mut Transport, place: u32) -> Id {
        let mut arrival = self.take_unexpected(transport, place);
        if matches!(arrival.body, Body::Announced(rts) if rts.is_promised) {
            arrival.fetch(transport);
        }
        self.claimed.insert(Some(arrival))
    }

    pub fn claimed_status(&self, claim: Id) -> Option<Status> {
        self.claimed.view(claim)?.as_ref().map(Arrival::status)
    }

    pub fn take_claimed(&mut self, claim: Id) -> Option<Arrival> {
        self.claimed.release(claim)?.take()
    }

    /// Drops the claimed messages that `is_unwanted` picks, as refused.
    pub fn refuse_claimed(
        &mut self,
        transport: &mut Transport,
        is_unwanted: impl Fn(&Arrival) -> bool,
    ) {
        let claims = self.claimed.iter().filter(|(_, it)| it.as_ref().is_some_and(&is_unwanted));
        for claim in claims.map(|(claim, _)| claim).collect::<Vec<_>>() {
            if let Some(arrival) = self.take_claimed(claim) {
                arrival.discard(transport, Some(Error::Refused));
            }
        }
    }

    /// Drops the waiting messages that `is_unwanted` picks, and tells their senders `error`.
    pub fn discard_if(
        &mut self,
        transport: &mut Transport,
        error: Error,
        is_unwanted: impl FnMut(&Arrival) -> bool,
    ) {
        for place in self.unexpected.select(is_unwanted) {
            self.take_unexpected(transport, place).discard(transport, Some(error));
        }
    }

    /// The same for those that `pattern` accepts, without looking at the others.
    pub fn discard_matching(
        &mut self,
        transport: &mut Transport,
        error: Option<Error>,
        pattern: Pattern,
    ) {
        while let Some(place) = self.unexpected.find(pattern) {
            self.take_unexpected(transport, place).discard(transport, error);
        }
    }

    /// The announcements of a peer that has gone stay, to fail the receives that match them. But if
    /// they could stop all other senders for good, they go. Tells whether any did.
    ///
    /// Those ahead of a message that did arrive only stop counting as announcements, or that message
    /// would be received in their place.
    pub fn forget_announcements(&mut self, transport: &mut Transport, gone: Peer) -> bool {
        if 2 * transport.flow.announcements < transport.flow.limits.announcements {
            return false;
        }
        let (mut has_forgotten, mut is_followed) = (false, false);
        for place in self.unexpected.select(|it| it.peer.life() == gone.life()).into_iter().rev() {
            let Some(arrival) = self.unexpected.get_mut(place) else { continue };
            match arrival.body {
                Body::Announced(rts) if is_followed => {
                    arrival.body = Body::Lost(rts.len);
                    transport.flow.announcements -= 1;
                    transport.flow.unexpected_bytes += flow::OVERHEAD;
                }
                Body::Announced(_) => {
                    self.take_unexpected(transport, place);
                    has_forgotten = true;
                }
                _ => is_followed = true,
            }
        }
        transport.ease();
        has_forgotten
    }
}
