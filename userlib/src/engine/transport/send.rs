//! The way out: straight to the device when the peer is ready, and otherwise through its backlog.

use std::time::{Duration, Instant};

use tagwire_driver::context::{Contexts, Full, Link};
use tagwire_driver::{Port, View};
use tagwire_os::likely;

use super::Transport;
use super::peers::{Answer, Peers};
use crate::arena::Id;
use crate::config::Limits;
use crate::engine::flow::{self, FlowControl};
use crate::engine::operation::{Operation, Stage, Target};
use crate::header::{self, Packet, Rts};
use crate::{Error, Kind, MAX_INJECT, Peer};

/// The longest buffer that a device takes.
const MAX_LEN: usize = (1 << 40) - 1;
/// The longest read that is answered by a reply, which the target may have to hold a copy of.
pub const SHORT_READ: usize = 8 << 10;
/// The accesses that may be under way to one peer. Their answers are then less than the peer allows
/// for before it takes us to be ignoring its backpressure, however much the path holds.
const MOST_ACCESSES: usize = 16_384;
/// How long an inject waits for its link to come up. Until it has, the peer knows nothing of us, and
/// could not be told if we died. A peer that takes longer is stopped, and must not stop us.
pub const HANDSHAKE: Duration = Duration::from_secs(1);

/// Sends by the path that suits the length.
#[inline(never)]
fn transmit(
    port: &mut Port,
    pio: usize,
    link: Link,
    packet: &Packet,
    payload: View<'_>,
) -> Result<(), Full> {
    match payload.len() <= pio {
        true => port.send_pio(link, &packet.0, payload),
        false => port.send_eager(link, &packet.0, payload),
    }
}

/// `words` and then `payload`, in `scratch` unless there are no words.
#[inline]
fn joined<'a>(scratch: &'a mut Vec<u8>, words: &[u64], payload: View<'a>) -> View<'a> {
    if words.is_empty() {
        return payload;
    }
    scratch.clear();
    words.iter().for_each(|word| scratch.extend_from_slice(&word.to_le_bytes()));
    payload.append_to(scratch);
    scratch.as_slice().into()
}

impl Limits {
    /// Whether an operation's bytes go with its header. Between shared buffers a rendezvous
    /// saves a copy, so they take it as soon as a send may wait for its receive.
    #[inline]
    pub(in crate::engine) fn is_short(&self, operation: &Operation) -> bool {
        // A write's label takes a word of the packet.
        let has_label = operation.kind == Kind::Write && operation.packet.data().is_some();
        operation.len + 8 * usize::from(has_label) <= self.eager
            && (operation.len <= MAX_INJECT || !operation.buffer.is_shared())
    }
}

impl Peers {
    /// The fast path of [`Transport::try_send`].
    #[inline(always)]
    pub fn try_send_pio(
        &self,
        port: &mut Port,
        flow: &FlowControl,
        peer: Peer,
        packet: Packet,
        payload: View<'_>,
    ) -> bool {
        likely(self.is_ready(peer))
            && likely(payload.len() <= flow.longest_pio)
            && port.try_send_pio(peer.link(), &packet.0, payload)
    }
}

impl Transport {
    /// Hands a packet to the device if nothing stands in the way. Every kind of send tries this first.
    #[inline(always)]
    pub fn try_send(&self, port: &mut Port, peer: Peer, packet: Packet, payload: View<'_>) -> bool {
        let (Packet([a, b, c, d]), limits) = (packet, &self.flow.limits);
        self.peers.try_send_pio(port, &self.flow, peer, packet, payload)
            || self.peers.is_ready(peer)
                && payload.len() <= limits.eager
                && transmit(port, limits.pio, peer.link(), &Packet([a, b, c, d]), payload).is_ok()
    }

    /// The same for a send that is then over.
    #[inline]
    pub fn try_send_whole(&self, port: &mut Port, send: &Operation) -> bool {
        (send.kind == Kind::Send && !send.awaits_ack && self.flow.limits.is_short(send))
            && self.try_send(port, send.peer, send.packet, send.buffer.view().take(send.len))
    }

    /// Whether a link has only just been asked for.
    pub fn is_shaking_hands(&mut self, peer: Peer) -> bool {
        let state = self.peers.get(peer).filter(|state| !state.is_up);
        state.is_some_and(|it| {
            it.awaited_since.get_or_insert_with(Instant::now).elapsed() < HANDSHAKE
        })
    }

    /// Copies a message of at most [`MAX_INJECT`] bytes to the bounce buffer, and so promises to
    /// deliver it.
    pub fn bounce(
        &mut self,
        port: &mut Port,
        peer: Peer,
        packet: Packet,
        payload: View<'_>,
    ) -> Result<(), Error> {
        let state = self.peers.on(peer.link());
        // One message for each peer always fits, so that neither a tiny budget nor a peer that
        // has filled it can stop a sender for good.
        if state.promised > 0 && !self.flow.has_bounce_room(payload.len()) {
            self.peers.set_ready(peer.link(), false);
            // A peer that is merely slow fills it too, and that is no cause for alarm.
            if port.signal(peer.link()) & (flow::ANNOUNCE | flow::STOP) != 0 {
                self.warn_of_waiting(peer);
            }
            self.mark_pending(peer.link());
            return Err(Error::Busy);
        }
        state.promised += 1;
        self.flow.bounced_bytes += flow::operation_cost(payload.len());
        let kind = if packet.kind() == header::MESSAGE { Kind::Send } else { Kind::Active };
        let copy = Operation::new(kind, peer, packet, self.recycler.copy(payload).into());
        let id = self.done.operations.insert(Operation { target: Target::Bounced, ..copy });
        self.enqueue(id);
        Ok(())
    }

    /// False for an active message if this thread must run handlers first.
    #[inline(always)]
    pub fn may_send(&self, packet: Packet) -> bool {
        packet.kind() != header::REQUEST
            || !(FlowControl::is_swamped(self.done.requests()) && self.done.inbox.needs_a_thread())
    }

    /// Sends an active message's reply, or queues it. It never waits: the requests that cause
    /// replies do.
    #[inline(always)]
    pub fn reply(
        &mut self,
        port: &mut Port,
        peer: Peer,
        packet: Packet,
        bytes: View<'_>,
    ) -> Result<(), Error> {
        let is_next = self.peers.get(peer).is_some_and(|state| state.answers.is_empty());
        if !(is_next && self.try_send(port, peer, packet, bytes)) {
            let (peer, bytes) = (self.peers.current(peer)?, self.recycler.copy(bytes));
            self.answer(peer, packet, bytes);
        }
        Ok(())
    }

    /// Sends a short read, write or atomic if nothing stands in the way, and otherwise queues it.
    pub fn start_access(&mut self, port: &mut Port, id: Id) {
        let operation @ &Operation { peer, len, .. } = &self.done.operations[id];
        let is_sent = self.peers.is_ready(peer)
            && !operation.is_injected()
            && len <= SHORT_READ.min(self.flow.limits.eager)
            && self.peers.on(peer.link()).accesses < MOST_ACCESSES
            && self.send_operation(port, peer.link(), id, true).is_ok();
        if !is_sent {
            return self.enqueue(id);
        }
        let operation = &mut self.done.operations[id];
        // The handle may be older than what is known of the peer's address.
        (operation.peer, operation.stage) = (*self.peers.peer_on(peer.link()), Stage::Sent);
    }

    /// Puts an operation at the end of its peer's backlog.
    pub fn enqueue(&mut self, id: Id) {
        let operation = &mut self.done.operations[id];
        let checked = Error::check("a transfer's length", operation.len, MAX_LEN);
        match checked.and_then(|()| self.peers.current(operation.peer)) {
            Ok(peer) => {
                (operation.peer, operation.stage) = (peer, Stage::Queued);
                let state = self.peers.on(peer.link());
                state.promised += usize::from(operation.is_injected());
                state.backlog.push_back(id);
                self.peers.set_ready(peer.link(), false);
                self.mark_pending(peer.link());
            }
            Err(error) => self.finish(id, Some(error)),
        }
    }

    /// Sends what each pending link has room for, and tells whether there was any.
    pub fn flush(&mut self, port: &mut Port) -> bool {
        let (mut moved, mut index) = (false, 0);
        while let Some(&link) = self.pending.get(index) {
            let is_emptied = self.flush_link(port, link, &mut moved);
            self.peers.on(link).is_pending = !is_emptied;
            if is_emptied {
                self.pending.swap_remove(index);
            } else {
                index += 1;
            }
        }
        moved
    }

    /// Tells whether nothing is left to send.
    fn flush_link(&mut self, port: &mut Port, link: Link, moved: &mut bool) -> bool {
        let state = self.peers.on(link);
        if !state.is_up || state.is_broken {
            // `link_up` makes it pending again.
            return true;
        }
        let (peer, has_receives) = (state.peer, !state.expecting.is_empty());
        *moved |= has_receives && self.open_expected(port, link);
        // Reading the flags can cost a cache miss, and answers are sent whatever they say.
        let has_only_answers = self.peers.is_ready(peer) && !self.peers.on(link).answers.is_empty();
        let mut flags = (!has_only_answers).then(|| port.signal(link));
        let is_full = loop {
            let step = match self.peers.on(link).answers.is_empty() {
                true => self.send_backlog(port, link, flags.unwrap_or(0)),
                false => self.send_answer(port, link).map(|()| true),
            };
            match step {
                Ok(true) => *moved = true,
                Ok(false) => break false,
                // The device also refuses a send to make us read new flags.
                Err(Full) if flags.replace(port.signal(link)) != flags => {}
                Err(Full) => break true,
            }
        };
        let state = self.peers.on(link);
        let holding = if state.promised > 0 && Port::is_local(link) { flow::HOLDING } else { 0 };
        if state.flags_sent != state.flow.flags() | holding {
            state.flags_sent = state.flow.flags() | holding;
            port.set_signal(link, state.flags_sent);
        }
        let is_emptied =
            !is_full && state.backlog.is_empty() && flags.unwrap_or(0) & !flow::HOLDING == 0;
        self.peers.set_ready(link, is_emptied);
        is_emptied
    }

    fn send_answer(&mut self, port: &mut Port, link: Link) -> Result<(), Full> {
        match self.peers.on(link).answers.front() {
            Some(Answer::Packet(packet, payload)) => {
                transmit(port, self.flow.limits.pio, link, packet, payload.as_slice().into())?;
            }
            Some(&Answer::Transfer(id, ticket, len)) => {
                self.start_transfer(port, link, id, ticket, len)?
            }
            None => {}
        }
        let state = self.peers.on(link);
        if let (peer, Some(Answer::Packet(packet, payload))) =
            (state.peer, state.answers.pop_front())
        {
            state.promised -= usize::from(packet.kind() == header::REPLY);
            self.repay(peer, flow::cost(payload.len()));
            self.recycler.recycle(payload);
        }
        Ok(())
    }

    /// Sends the backlog's first operation. `false` if there is none, or it has to wait.
    fn send_backlog(&mut self, port: &mut Port, link: Link, flags: u8) -> Result<bool, Full> {
        let state = self.peers.on(link);
        let Some(&id) = state.backlog.front() else { return Ok(false) };
        let (peer, accesses) = (state.peer, state.accesses);
        if let Some(operation) =
            self.done.operations.view(id).filter(|it| it.stage == Stage::Queued)
        {
            let awaits_answer = match operation.kind {
                Kind::Send if flags & flow::STOP != 0 => {
                    self.warn_of_waiting(peer);
                    return Ok(false);
                }
                Kind::Fence if accesses > 0 => return Ok(false),
                Kind::Fence if operation.awaits_ack && self.has_sends_before(operation) => {
                    return Ok(false);
                }
                Kind::Fence => false,
                Kind::Send => self.send_operation(port, link, id, flags & flow::ANNOUNCE == 0)?,
                _ if flags & flow::HOLD_REQUESTS != 0 || accesses >= MOST_ACCESSES => {
                    return Ok(false);
                }
                _ => self.send_operation(port, link, id, true)?,
            };
            self.done.operations[id].stage = Stage::Sent;
            if !awaits_answer {
                self.finish(id, None);
            }
        }
        self.peers.on(link).backlog.pop_front();
        Ok(true)
    }

    /// Whether sends of a fence's group have left for its peer, and are not complete.
    #[cold]
    fn has_sends_before(&self, fence: &Operation) -> bool {
        self.done.operations.iter().any(|(_, it)| {
            (it.kind, it.peer.life(), it.group) == (Kind::Send, fence.peer.life(), fence.group)
                && matches!(it.stage, Stage::Sent | Stage::Moving)
        })
    }

    /// Sends an operation's first packet, and tells whether it has to be answered.
    fn send_operation(
        &mut self,
        port: &mut Port,
        link: Link,
        id: Id,
        peer_has_room: bool,
    ) -> Result<bool, Full> {
        let (operation, limits) = (&self.done.operations[id], self.flow.limits);
        let ticket =
            match operation.kind == Kind::Read && operation.len > SHORT_READ.min(limits.eager) {
                true => Some(self.read_ticket(port, link, id)?.0),
                false => None,
            };
        let operation = &mut self.done.operations[id];
        if operation.target == Target::Pair
            && operation.kind == Kind::Send
            && !(peer_has_room && limits.is_short(operation))
        {
            // Its pair holds reads and writes back until it hears that the bytes are in place.
            if !std::mem::replace(&mut operation.awaits_ack, true) && limits.is_short(operation) {
                operation.packet = operation.packet.with_receipt(true);
            }
            operation.options().is_announced = true;
        }
        let operation = &*operation;
        let Operation { kind, packet, len, awaits_ack, .. } = *operation;
        let (is_short, options) = (limits.is_short(operation), operation.options.as_deref());
        let (bytes, nothing) = (operation.buffer.view().take(len), View::from(&[][..]));
        let rts = Rts {
            len,
            awaits_ack,
            is_eager: is_short && (!awaits_ack || packet.wants_receipt()),
            is_promised: operation.target == Target::Bounced || operation.is_injected(),
        };
        let words = [options.map_or(0, |it| it.label.into()), rts.to_word()];
        let label = usize::from(packet.data().is_none());
        let (packet, words, bytes, awaits_answer) = match kind {
            Kind::Send if is_short && peer_has_room => (packet, &[][..], bytes, awaits_ack),
            Kind::Send => (packet.with_kind(header::RTS), &words[1..], nothing, true),
            Kind::Active => {
                (packet, options.map_or(&[][..], |it| &it.arguments), bytes, awaits_ack)
            }
            Kind::Atomic => (packet, operation.operands(), nothing, true),
            Kind::Write if is_short => (packet, &words[label..1], bytes, true),
            Kind::Write => (packet.with_kind(header::WRITE_RTS), &words[label..], nothing, true),
            _ => (
                packet.with_value(len as u64),
                ticket.as_ref().map_or(&[][..], |it| it),
                nothing,
                true,
            ),
        };
        let packet = packet.with_operation(awaits_answer.then_some(id));
        // The protocol's own words go by PIO whatever the limit is.
        let is_own = bytes.is_empty() && !matches!(kind, Kind::Active | Kind::Atomic);
        let pio = if is_own { usize::MAX } else { limits.pio };
        transmit(port, pio, link, &packet, joined(&mut self.scratch, words, bytes))?;
        self.peers.on(link).accesses +=
            usize::from(matches!(kind, Kind::Read | Kind::Write | Kind::Atomic));
        Ok(awaits_answer)
    }

    fn warn_of_waiting(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.has_warned, true) {
            log!(
                WARN,
                "sends to {} now wait until it receives: its TAGWIRE_UNEXPECTED_BUDGET is used up, \
                 and so is its TAGWIRE_MAX_ANNOUNCEMENTS or this side's TAGWIRE_SPILL_BUDGET; \
                 or one side is short of memory",
                peer.address
            );
        }
    }
}
