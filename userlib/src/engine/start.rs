//! The way out: gives an operation its slot, and hands it to the part that it is for.

use std::mem::ManuallyDrop;
use std::num::NonZeroU8;
use std::time::{Duration, Instant};

use tagwire_driver::context::Contexts;
use tagwire_driver::{Port, View};
use tagwire_os::likely;

use super::Engine;
use super::dispatch::Parts;
use super::operation::{Operation, Stage, Target};
use super::transport::Transport;
use crate::arena::Id;
use crate::header::Packet;
use crate::{Error, Kind, Peer};

/// Copying this many bytes takes over ten times as long as waiting a microsecond for the receiver.
const LONG: usize = 128 << 10;
/// Starting such a send stops copying after this long, as other threads and tasks may be waiting.
const LONGEST_START: Duration = Duration::from_micros(500);

impl Engine {
    /// Whether there is a free slot for an operation.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.parts.transport.done.operations.has_room()
    }

    /// Gives a slot to an operation that [is plain](Operation::is_plain), once there
    /// [is room](Self::has_room), and starts it if the fast path can. If not,
    /// [`launch_receive`](Self::launch_receive) or [`launch_new`](Self::launch_new) is next. As those
    /// need only the id, no field has to be kept in a register for them.
    #[inline(always)]
    pub fn try_start(&mut self, mut operation: ManuallyDrop<Operation>) -> (Id, bool) {
        let Operation { kind, target, peer, packet, len, awaits_ack, .. } = *operation;
        let Self { port, parts: Parts { transport, mq, .. }, .. } = self;
        operation.is_plain = true;
        operation.stage = if kind == Kind::Receive { Stage::Posted } else { Stage::Deferred };
        let (id, operation) = transport.done.operations.insert_into_room(operation);
        let is_started = match kind {
            Kind::Receive => self.takes_fast_path && mq.try_post(transport, id, peer),
            Kind::Send if !awaits_ack => {
                let Transport { peers, flow, .. } = transport;
                let is_sent =
                    peers.try_send_pio(port, flow, peer, packet, operation.buffer.view().take(len));
                if is_sent {
                    operation.set_done(&mut transport.done.events);
                    if !likely(transport.done.lists.try_list(id, operation, target)) {
                        transport.done.list(id);
                    }
                }
                is_sent
            }
            _ => false,
        };
        (id, likely(is_started))
    }

    /// The rest of starting a receive.
    #[inline(always)]
    pub fn launch_receive(&mut self, id: Id) {
        if !likely(self.takes_fast_path) {
            self.note(id);
        }
        let Parts { transport, mq, .. } = &mut self.parts;
        if !likely(mq.try_take_waiting(transport, id)) {
            mq.receive(transport, id);
        }
        self.work_if_any();
    }

    /// The same for anything else.
    #[inline(always)]
    pub fn launch_new(&mut self, id: Id) {
        let transport = &mut self.parts.transport;
        let operation = &transport.done.operations[id];
        if operation.options.is_none() && transport.try_send_whole(&mut self.port, operation) {
            transport.done.complete(id);
            self.work_if_any();
            return;
        }
        let is_access = operation.options.is_none() && operation.is_access();
        if !self.takes_fast_path {
            self.note(id);
        }
        match is_access {
            true => self.parts.transport.start_access(&mut self.port, id),
            false => self.launch(id),
        }
        self.work_if_any();
        let operation = self.done().operations.view(id);
        if operation.is_some_and(|it| it.kind == Kind::Send && it.stage == Stage::Sent) {
            self.follow_up(id);
        }
    }

    /// Polls after a send has been announced, as the answers to earlier ones may have come.
    ///
    /// A long message on this host moves only while the sender polls. So if its receiver is ready,
    /// it is copied now, while its bytes are in the cache, and not after the program's next step.
    fn follow_up(&mut self, id: Id) {
        let Operation { peer, len, .. } = self.done().operations[id];
        if len < LONG || !Port::is_local(peer.link()) {
            self.progress();
            return;
        }
        let (start, mut last) = (Instant::now(), None);
        let mut moved_at = start;
        while moved_at - start < LONGEST_START {
            self.progress();
            let (stage, now) = (self.done().operations.view(id).map(|it| it.stage), Instant::now());
            let microseconds = match stage {
                Some(Stage::Sent) => 1,
                Some(Stage::Moving) => (len / LONG).min(8) as u64,
                _ => return,
            };
            let state = (stage, self.port.transfer_progress(peer.link()));
            if last.replace(state) != Some(state) {
                moved_at = now;
            } else if now - moved_at > Duration::from_micros(microseconds) {
                return;
            }
        }
    }

    /// Starts any operation. A send that is over at once takes no slot unless somebody is to read
    /// its record.
    pub fn start(&mut self, operation: Operation) -> Id {
        let transport = &mut self.parts.transport;
        if operation.target == Target::Detached
            && operation.options.is_none()
            && transport.try_send_whole(&mut self.port, &operation)
        {
            transport.done.forget(operation);
            self.work_if_any();
            return Id::NONE;
        }
        let refusal = operation.error().or_else(|| transport.done.check_room().err());
        let trigger = operation.options.as_ref().and_then(|options| options.trigger);
        let is_plain = operation.may_be_plain();
        let id = transport.done.operations.insert(Operation { is_plain, ..operation });
        match (refusal, trigger) {
            (Some(_), _) => self.settle(id, refusal),
            (None, Some((counter, threshold))) => {
                self.note(id);
                self.defer(id, counter, threshold);
            }
            (None, None) => self.launch_new(id),
        }
        self.work_if_any();
        id
    }

    fn note(&mut self, id: Id) {
        self.groups.note(id, &self.parts.transport.done.operations);
        let Parts { transport, mq, .. } = &self.parts;
        self.takes_fast_path =
            !transport.is_closing && !self.groups.is_indexing() && mq.broken.is_empty();
    }

    /// Cancels one operation of `group` that has this context, if any can be.
    pub fn cancel_in(&mut self, group: NonZeroU8, context: u64) -> bool {
        self.takes_fast_path = false;
        while let Some(id) = self.groups.take(group, context, &self.parts.transport.done.operations)
        {
            if self.cancel(id) {
                return true;
            }
        }
        false
    }

    /// Leaves an operation to a counter. One that cannot start now fails as it would have, had its
    /// peer gone or the endpoint closed a moment later.
    fn defer(&mut self, id: Id, counter: Id, threshold: u64) {
        let Transport { done, peers, is_closed, .. } = self.transport();
        if done.counters.has_reached(counter, threshold) {
            return self.launch(id);
        }
        let operation = &mut done.operations[id];
        let current = match operation.peer {
            _ if *is_closed => Err(Error::Closed),
            peer if peer.life() == Peer::ANY.life() => Ok(peer),
            peer => peers.current(peer),
        };
        match current {
            Ok(peer) => operation.peer = peer,
            Err(error) => return self.settle(id, Some(error)),
        }
        done.counters.defer(id, counter, threshold, &done.operations);
    }

    pub(super) fn launch(&mut self, id: Id) {
        let Parts { transport, mq, .. } = &mut self.parts;
        let Some(operation) =
            transport.done.operations.get(id).filter(|it| it.stage == Stage::Deferred)
        else {
            return;
        };
        if let Err(error) = operation.join_segments() {
            return self.settle(id, Some(error));
        }
        match (operation.kind, operation.options.as_mut().and_then(|it| it.claim.take())) {
            (_, Some(claim)) => match mq.take_claimed(claim) {
                Some(arrival) => mq.deliver(transport, id, arrival),
                None => transport
                    .done
                    .fail(id, Error::Invalid("the claimed message has been taken already")),
            },
            (Kind::Receive, _) => mq.receive(transport, id),
            (Kind::MultiReceive, _) => mq.receive_many(transport, id),
            (Kind::Send, _) if let Some(error) = mq.verdict(operation.packet, operation.peer) => {
                transport.done.fail(id, error);
            }
            (Kind::Read | Kind::Write | Kind::Atomic, _) => {
                transport.start_access(&mut self.port, id)
            }
            _ => transport.enqueue(id),
        }
    }

    /// Sends a short message or an active message, or copies it to the bounce buffer.
    #[inline]
    pub fn inject(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Result<(), Error> {
        if !self.parts.transport.may_send(packet) {
            return Err(Error::Busy);
        }
        match self.parts.transport.try_send(&mut self.port, peer, packet, payload) {
            true => Ok(()),
            false => self.bounce(peer, packet, payload),
        }
    }

    #[cold]
    #[inline(never)]
    fn bounce(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Result<(), Error> {
        let link = self.transport().peers.current(peer)?.link();
        // There may be fresh credit, or flags to read.
        self.transport().mark_pending(link);
        self.progress();
        let Self { port, parts: Parts { transport, .. }, .. } = self;
        let peer = transport.peers.current(peer)?;
        if transport.is_shaking_hands(peer) {
            return Err(Error::Busy);
        }
        if !transport.try_send(port, peer, packet, payload) {
            transport.bounce(port, peer, packet, payload)?;
            self.work();
        }
        Ok(())
    }
}
