//! Turns posted work into the MQ's operations.

use tagwire_driver::{Loan, Port, View};

use super::message::NUMBERS;
use super::pair::{DATAGRAM, Entry, Listens, SOLICITED, WRITTEN};
use super::retries::Awaited;
use super::{Pairs, access};
use crate::arena::Id;
use crate::arithmetic::Vector;
use crate::connection::work::{DatagramAddress, MAX_DATAGRAM, Retries, Work};
use crate::engine::operation::{Allocator, Operation, Stage, Target};
use crate::header::{self, Channel, Packet};
use crate::{Buffer, Envelope, Error, Failure, Kind, MAX_INJECT, Peer, Tag};

const NOT_ESTABLISHED: Error = Error::Invalid("the connection is not established");
const SHARES: Error = Error::Invalid("the queue pair takes its receives from a shared queue");

#[inline]
fn message(tag: Tag, number: u32, data: Option<u64>) -> Packet {
    Packet::message(Envelope { tag, channel: Channel(number), data })
}

impl Work {
    #[inline]
    fn flags(&self) -> u64 {
        if self.is_solicited { SOLICITED } else { 0 }
    }

    #[inline]
    fn into_operation(self, pair: Option<Id>, peer: Peer, packet: Packet) -> Operation {
        let mut operation = Operation::new(self.kind, peer, packet, self.buffer.0);
        (operation.target, operation.queue) = (Target::Pair, pair);
        (operation.awaits_ack, operation.context) = (self.is_synchronous, self.context);
        if let Some(rare) = self.rare {
            operation.options().error = rare.refusal;
            operation.options().allocator = rare.limit.map(Allocator::of::<u8>);
            if !rare.more.is_empty() {
                let first = Buffer(std::mem::take(&mut operation.buffer));
                operation.len += rare.more.iter().map(|it| it.0.len()).sum::<usize>();
                operation.options().segments = [first].into_iter().chain(rare.more).collect();
            }
            if let Some((atomic, operands, fetches)) = rare.atomic {
                match Vector::new(atomic, operands.len(), fetches.then_some(operation.len)) {
                    Ok(vector) => operation.set_atomic(vector, &operands),
                    Err(error) => _ = operation.options().error.get_or_insert(error),
                }
            }
            // Bytes to send are read when their turn comes, as a fenced read may yet change them.
            if (operation.is_inbound() || self.is_copied)
                && let Err(error) = operation.join_segments()
            {
                operation.options().error = Some(error);
            }
        }
        operation
    }

    #[inline]
    pub(crate) fn listens(&self) -> Listens {
        if self.is_quiet { Listens::QueueOnError } else { Listens::Queue }
    }

    /// Where it goes, if it is fit to be a datagram.
    fn datagram_address(&self) -> Result<DatagramAddress, Error> {
        let Some((rare, to)) = self.rare.as_ref().and_then(|rare| Some((rare, rare.to?))) else {
            return Err(Error::Invalid("a datagram needs an address"));
        };
        if self.kind != Kind::Send {
            return Err(Error::Invalid("a datagram pair can only send and receive"));
        }
        let len = [&self.buffer].into_iter().chain(&rare.more).map(|part| part.0.len()).sum();
        Error::check("a datagram's length", len, MAX_DATAGRAM).map(|()| to)
    }

    #[cold]
    pub(super) fn unposted(self, error: Error) -> Failure {
        let mut operation = self.into_operation(None, Peer::ANY, Packet::default());
        (operation.len, operation.options().error) = (0, Some(error));
        operation.outcome().expect_err("it has an error")
    }
}

impl Pairs<'_> {
    /// Sends a message if nothing is ahead of it and the device takes it now.
    #[inline(always)]
    pub fn try_send(
        &mut self,
        port: &mut Port,
        id: Id,
        flags: u64,
        data: Option<u64>,
        bytes: View<'_>,
    ) -> bool {
        let pair = self.connections.pair(id);
        let is_next = pair.is_open && pair.sends.entries.is_empty() && bytes.len() <= MAX_INJECT;
        let Some((peer, remote)) = pair.remote.filter(|_| is_next) else { return false };
        let packet = message(Tag { low: flags, high: pair.number }, remote, data);
        let has_left = self.transport.try_send(port, peer, packet, bytes);
        pair.sends.messages += u64::from(has_left);
        pair.order.messages += u64::from(has_left);
        has_left
    }

    /// Why some of this work could not be posted.
    pub fn check_batch(&mut self, id: Id, batch: &[Work]) -> Result<(), Error> {
        let pair = self.connections.pair(id);
        let (mut sends, mut receives) = (0, 0);
        for work in batch {
            match (work.kind, pair.key) {
                (Kind::Receive, _) if pair.shared.is_some() => return Err(SHARES),
                (Kind::Receive, _) => receives += 1,
                _ if pair.end.is_some() => sends += 1,
                (_, Some(_)) => _ = work.datagram_address()?,
                _ if pair.remote.is_none() => return Err(NOT_ESTABLISHED),
                _ => sends += 1,
            }
        }
        let fits = sends <= pair.sends.room() && receives <= pair.receives.room();
        fits.then_some(()).ok_or(Error::Busy)
    }

    /// Gives the id of the work's record.
    #[inline]
    pub fn post(
        &mut self,
        port: &mut Port,
        id: Id,
        work: Work,
        listens: Listens,
    ) -> Result<Id, Failure> {
        if let Err(error) = self.transport.done.check_room() {
            return Err(work.unposted(error));
        }
        if work.kind == Kind::Receive {
            return self.post_receive(id, work, listens);
        }
        if work.kind == Kind::Send
            && work.rare.is_none()
            && !work.is_synchronous
            && self.try_send(port, id, work.flags(), work.data, work.buffer.0.view())
        {
            return Ok(if listens == Listens::QueueOnError {
                self.transport.done.sleepers.dispose(work.buffer.0);
                Id::NONE
            } else {
                self.record(id, work, listens)
            });
        }
        self.post_in_turn(port, id, work, listens)
    }

    /// Reports a send that was over at once.
    fn record(&mut self, id: Id, work: Work, listens: Listens) -> Id {
        let packet = Packet::default().with_data(work.data);
        let record =
            Operation { stage: Stage::Done, ..work.into_operation(Some(id), Peer::ANY, packet) };
        let record = self.transport.done.operations.insert(record);
        self.hand_over(id, record, listens);
        record
    }

    #[inline(never)]
    fn post_in_turn(
        &mut self,
        port: &mut Port,
        id: Id,
        mut work: Work,
        listens: Listens,
    ) -> Result<Id, Failure> {
        let pair = self.connections.pair(id);
        if pair.is_joined && pair.retries.is_some() {
            self.relink(port, id);
        }
        let pair = self.connections.pair(id);
        let (peer, remote) = match pair.remote {
            _ if pair.end.is_some() => (Peer::ANY, 0),
            _ if pair.key.is_some() => return self.post_datagram(port, id, work, listens),
            Some(remote) => remote,
            None => return Err(work.unposted(NOT_ESTABLISHED)),
        };
        if pair.sends.is_full() {
            return Err(work.unposted(Error::Busy));
        }
        let Work { kind, data, is_fenced, is_synchronous, is_copied, offset, .. } = work;
        // Only a sender that waits could hear that its retries have run out.
        let retries = pair.retries.filter(|_| is_synchronous).map_or(0, Retries::tag);
        let (flags, high) = (work.flags() | retries, pair.number);
        let access = |kind| Packet::new(kind, access::wire_key(remote, work.key), offset);
        let packet = match kind {
            Kind::Send => message(Tag { low: flags, high }, remote, data),
            Kind::Read => access(header::READ),
            Kind::Atomic => access(header::ATOMIC),
            _ => access(header::WRITE),
        };
        if offset > header::MAX_DETAIL && (kind == Kind::Atomic || !work.buffer.0.is_empty()) {
            work = work.refused(Error::OutOfRange);
        }
        let operation = work.into_operation(Some(id), peer, packet);
        let has_notice = kind == Kind::Write && data.is_some() && operation.error().is_none();
        let notice = Tag { low: flags | WRITTEN | operation.len as u64, high };
        let held = self.hold(id, operation, listens, is_fenced, has_notice);
        if has_notice {
            let work = Work::send(Buffer::default()).synchronous(is_synchronous);
            let notice = work.into_operation(Some(id), peer, message(notice, remote, data));
            self.hold(id, notice, Listens::Nobody, false, false);
        }
        self.start_held(port, id);
        if is_copied && matches!(kind, Kind::Send | Kind::Write) {
            self.let_go(held);
        }
        Ok(held)
    }

    fn hold(
        &mut self,
        id: Id,
        operation: Operation,
        listens: Listens,
        is_fenced: bool,
        has_notice: bool,
    ) -> Id {
        let is_long_write =
            operation.kind == Kind::Write && !self.transport.flow.limits.is_short(&operation);
        let pair = self.connections.pair(id);
        let messages_before = pair.order.messages;
        pair.order.messages += u64::from(operation.kind == Kind::Send);
        let operation = self.transport.done.operations.insert(operation);
        let entry =
            Entry { operation, listens, is_fenced, is_long_write, has_notice, messages_before };
        pair.sends.entries.push_back(entry);
        pair.sends.hidden += usize::from(listens == Listens::Nobody);
        pair.order.held += 1;
        if let Some(end) = pair.end {
            self.transport.settle_later(operation, Some(end.error));
        }
        operation
    }

    /// Has work that was just posted stop borrowing its bytes. They are copied unless they have left.
    fn let_go(&mut self, id: Id) {
        let operation = &mut self.transport.done.operations[id];
        if !operation.buffer.is_owned() {
            let has_left = operation.kind == Kind::Send
                && operation.stage == Stage::Sent
                && !operation.is_announced();
            operation.buffer =
                if has_left { Loan::default() } else { operation.buffer.view().to_vec().into() };
        }
    }

    #[inline]
    fn post_receive(&mut self, id: Id, work: Work, listens: Listens) -> Result<Id, Failure> {
        match self.connections.pair(id) {
            pair if pair.shared.is_some() => Err(work.unposted(SHARES)),
            pair if pair.receives.is_full() => Err(work.unposted(Error::Busy)),
            _ => Ok(self.add_receive(id, work, listens)),
        }
    }

    #[inline]
    pub(super) fn add_receive(&mut self, id: Id, work: Work, listens: Listens) -> Id {
        let (pair, done) = (self.connections.pair(id), &mut self.transport.done);
        let (source, wanted) = pair.wanted();
        let operation = done.operations.insert(work.into_operation(Some(id), source, wanted));
        let place = pair.receives.messages + pair.receives.entries.len() as u64;
        let is_first = pair.receives.entries.is_empty();
        pair.receives.entries.push_back(Entry::new(operation, listens));
        match (done.operations[operation].error(), pair.end) {
            (_, Some(end)) if place >= end.delivered => done.fail(operation, end.error),
            (Some(error), _) if is_first && pair.retries.is_none() => done.fail(operation, error),
            (error, _) => {
                // One that is unfit fails the message whose turn it is, which must not pass it by.
                if error.is_some() {
                    done.operations[operation].len = 0;
                }
                self.mq.receive(self.transport, operation);
            }
        }
        if let Some(end) = pair.end
            && self.transport.done.operations[operation].stage == Stage::Posted
        {
            self.transport.settle_later(operation, Some(end.error));
        }
        if pair.is_pressed {
            self.set_deadline(id, Awaited::Receive, None);
            self.stir(id);
        }
        operation
    }

    /// A datagram is copied or dropped at once, so none waits for another's peer.
    fn post_datagram(
        &mut self,
        port: &mut Port,
        id: Id,
        work: Work,
        listens: Listens,
    ) -> Result<Id, Failure> {
        let to = match work.datagram_address() {
            Ok(to) => to,
            Err(error) => return Err(work.unposted(error)),
        };
        if let Some(rare) = work.rare.as_ref().filter(|rare| rare.refusal.is_none())
            && NUMBERS.contains(&to.number)
            && let Ok(peer) = self.transport.connect(port, to.address)
        {
            let mut bytes = Vec::new();
            let parts = [&work.buffer].into_iter().chain(&rare.more);
            parts.for_each(|part| part.0.view().append_to(&mut bytes));
            let number = self.connections.pair(id).number;
            let tag = Tag { low: DATAGRAM | work.flags() | u64::from(number), high: to.key };
            let (packet, bytes) = (message(tag, to.number, work.data), bytes.as_slice().into());
            if !self.transport.try_send(port, peer, packet, bytes) {
                let _ = self.transport.bounce(port, peer, packet, bytes);
            }
        }
        Ok(self.record(id, work, listens))
    }
}
