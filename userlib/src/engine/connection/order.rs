//! When a send queue's work may start.
//!
//! A link keeps its packets in order, so work usually follows the work before it at once. It is held
//! back only where it could take effect first: behind bulk data, which travels beside the packets,
//! and behind a synchronous message that might have to wait for a receive.

use tagwire_driver::Port;

use super::Pairs;
use super::message::Control;
use crate::Kind;
use crate::arena::Id;
use crate::engine::operation::Stage;

/// Which messages are sure to find a receive. They are numbered from zero as they are posted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Credit {
    /// The first message that is not.
    limit: u64,
    /// How many messages had left at the last question, and how many must have before the next.
    asked_at: u64,
    next_question: u64,
}

impl Credit {
    fn covers(&self, message: u64) -> bool {
        message < self.limit
    }

    /// Whether to ask for more, now that `sent` messages have left. One question is open at a time.
    fn asks(&mut self, sent: u64) -> bool {
        let is_due = sent >= self.next_question;
        if is_due {
            (self.asked_at, self.next_question) = (sent, u64::MAX);
        }
        is_due
    }

    /// The next question comes with half of this left, so that its answer is here in time.
    pub fn grant(&mut self, limit: u64) {
        self.limit = self.limit.max(limit);
        self.next_question = self.asked_at + (limit.saturating_sub(self.asked_at) / 2).max(1);
    }
}

/// How far a send queue has got.
#[derive(Debug, Default)]
pub struct Order {
    /// The entries at its back that have not started.
    pub held: usize,
    /// The entries at its front that no read or write can overtake.
    pub cleared: usize,
    /// The messages that have been posted to it.
    pub messages: u64,
    pub credit: Credit,
}

impl Pairs<'_> {
    /// Starts the sends, reads and writes that could no longer overtake anything.
    pub(super) fn start_held(&mut self, port: &mut Port, id: Id) {
        loop {
            let (pair, done) = (self.connections.pair(id), &mut self.transport.done);
            let place = pair.sends.entries.len() - pair.order.held;
            let Some(&entry) = pair.sends.entries.get(place).filter(|_| pair.is_open) else {
                return;
            };
            let operation = &done.operations[entry.operation];
            if let Some(refusal) = operation.error() {
                if place == 0 && operation.stage != Stage::Done {
                    done.fail(entry.operation, refusal);
                }
                return;
            }
            let is_access = operation.kind != Kind::Send;
            let before = place.checked_sub(1).map(|place| pair.sends.entries[place]);
            // A link's transfers end in order, so one long write may follow another.
            let is_behind_bulk = before.is_some_and(|it| {
                it.is_long_write
                    && !entry.is_long_write
                    && done.operations[it.operation].stage != Stage::Done
            });
            if entry.is_fenced && place > 0
                || is_behind_bulk
                || !self.is_target_ready(id, is_access)
                || is_access && !self.clear_up_to(port, id, place)
            {
                return;
            }
            let operation = &mut self.transport.done.operations[entry.operation];
            if operation.buffer.len() < operation.len
                && let Err(error) = operation.join_segments()
            {
                operation.options().error = Some(error);
                continue;
            }
            self.connections.pair(id).order.held -= 1;
            self.launch(port, entry.operation);
        }
    }

    fn launch(&mut self, port: &mut Port, id: Id) {
        let transport = &mut *self.transport;
        let operation = &mut transport.done.operations[id];
        let (peer, awaits_ack) = (operation.peer, operation.awaits_ack);
        if operation.is_access() {
            return transport.start_access(port, id);
        }
        if operation.kind != Kind::Send || !transport.flow.limits.is_short(operation) {
            return transport.enqueue(id);
        }
        let packet = operation.packet.with_operation(awaits_ack.then_some(id));
        let bytes = std::mem::take(&mut operation.buffer);
        let has_left = transport.try_send(port, peer, packet, bytes.view());
        let operation = &mut transport.done.operations[id];
        operation.buffer = bytes;
        match has_left {
            false => transport.enqueue(id),
            true if awaits_ack => operation.stage = Stage::Sent,
            true => transport.finish(id, None),
        }
    }

    /// Whether every message ahead of `place` will be in its buffer before a packet that leaves now
    /// arrives. One whose send is complete may instead be waiting for a receive.
    fn clear_up_to(&mut self, port: &mut Port, id: Id, place: usize) -> bool {
        loop {
            let pair = self.connections.pair(id);
            if pair.order.cleared >= place {
                return true;
            }
            let entry = pair.sends.entries[pair.order.cleared];
            if self.transport.done.operations[entry.operation].stage == Stage::Queued {
                // Only its leaving shows whether its bytes go with it.
                self.transport.flush(port);
            }
            let operation = &self.transport.done.operations[entry.operation];
            if operation.kind == Kind::Send && operation.stage != Stage::Done {
                if operation.stage != Stage::Sent || operation.is_announced() {
                    return false;
                }
                let (credit, sent) = (&mut pair.order.credit, entry.messages_before + 1);
                let is_covered = credit.covers(entry.messages_before);
                if credit.asks(sent) {
                    self.tell(id, Control::Ask(sent));
                }
                if !is_covered {
                    return false;
                }
            }
            self.connections.pair(id).order.cleared += 1;
        }
    }

    /// The answer to a peer that has sent so many messages, all of which have come.
    pub(super) fn credit_after(&mut self, id: Id, sent: u64) -> Control {
        let operations = &self.transport.done.operations;
        let receives = &self.connections.pair(id).receives.entries;
        let taken = receives.partition_point(|it| operations[it.operation].stage != Stage::Posted);
        // With no receive to spare, some of those messages may be waiting for one.
        let spare = (receives.len() - taken) as u64;
        Control::Credit(if spare == 0 { 0 } else { sent.saturating_add(spare) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn more_is_asked_for_before_it_runs_out() {
        let mut credit = Credit::default();
        assert!(!credit.covers(0) && credit.asks(1) && !credit.asks(2));
        credit.grant(11);
        assert!(credit.covers(10) && !credit.covers(11));
        assert!(!credit.asks(5) && credit.asks(6));
    }

    #[test]
    fn a_refusal_is_not_questioned_until_another_message_has_left() {
        let mut credit = Credit::default();
        assert!(credit.asks(1));
        credit.grant(0);
        assert!(!credit.asks(1) && credit.asks(2));
    }
}
