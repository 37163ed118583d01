//! Reports a queue pair's finished work, in the order of its posting.

use super::Pairs;
use super::pair::{Entry, Listens, SOLICITED};
use crate::arena::Id;
use crate::engine::operation::{Stage, Target};
use crate::header::Channel;
use crate::{Cause, Error, Kind, Tag};

impl Pairs<'_> {
    /// Passes on all finished work. Call it before deciding anything by a pair's state.
    pub(in crate::engine) fn retire_finished(&mut self) {
        while let Some(id) = self.transport.done.for_pairs.pop_front() {
            self.retire(id);
        }
    }

    /// An operation of a queue pair has finished. Reports it, once all before it have been.
    pub(in crate::engine) fn retire(&mut self, operation: Id) {
        // It may have gone with one that finished before it.
        let operation =
            self.transport.done.operations.view(operation).filter(|it| it.target == Target::Pair);
        let Some((Some(id), is_receive)) = operation.map(|it| (it.queue, it.kind == Kind::Receive))
        else {
            return;
        };
        while self.retire_first(id, is_receive) {}
        let pair = self.connections.pair(id);
        let may_be_drained = pair.end.is_some() && pair.shared.is_some();
        if may_be_drained || !is_receive && pair.order.held > 0 {
            self.stir(id);
        }
    }

    #[inline(always)]
    fn retire_first(&mut self, id: Id, is_receive: bool) -> bool {
        let (pair, operations) = (self.connections.pair(id), &self.transport.done.operations);
        let end = pair.end;
        let ring = pair.ring(is_receive);
        let outcome = |entry: &Entry| {
            let operation = &operations[entry.operation];
            (operation.stage == Stage::Done).then(|| operation.error())
        };
        let Some(&entry) = ring.entries.front() else { return false };
        let own = match outcome(&entry) {
            Some(None) if entry.has_notice => outcome(&ring.entries[1]),
            own => own,
        };
        let Some(own) = own else { return false };
        ring.entries.pop_front();
        let is_cut_short = end.filter(|end| !is_receive || ring.messages >= end.delivered);
        let error = is_cut_short.map(|end| end.error).or(own);
        let is_message = matches!(operations[entry.operation].kind, Kind::Send | Kind::Receive);
        ring.messages += u64::from(is_message && error.is_none());
        if !is_receive {
            ring.hidden -= usize::from(entry.listens == Listens::Nobody);
            pair.order.held = pair.order.held.min(pair.sends.entries.len());
            pair.order.cleared = pair.order.cleared.saturating_sub(1);
        }
        match error {
            None => self.hand_over(id, entry.operation, entry.listens),
            Some(error) => self.retire_failed(id, entry, is_receive, error),
        }
        true
    }

    /// Reports work that has failed, and ends its connection.
    #[cold]
    fn retire_failed(&mut self, id: Id, entry: Entry, is_receive: bool, error: Error) {
        let (pair, operation) =
            (self.connections.pair(id), &mut self.transport.done.operations[entry.operation]);
        let is_peer_gone = !is_receive && matches!(error, Error::Peer { .. } | Error::Withdrawn);
        let is_flushed = !is_receive && std::mem::replace(&mut pair.has_failed, true);
        let error = match (error, pair.remote) {
            // A card names the cause once.
            _ if is_flushed && pair.retries.is_some() => Error::Disconnected,
            // With no manager to say that the other end has gone, a card would hear nothing.
            (Error::Withdrawn, Some((peer, _)))
                if is_peer_gone && pair.is_joined && pair.retries.is_some() =>
            {
                Error::Peer { address: peer.address, cause: Cause::Closed }
            }
            (Error::Withdrawn, _) => Error::Disconnected,
            _ => error,
        };
        operation.options().error = Some(error);
        let has_crossed =
            operation.arrived_at != 0 || matches!(error, Error::Truncated { .. } | Error::Refused);
        let is_outlived = pair.outlives_errors
            && (has_crossed && !is_peer_gone
                || matches!(error, Error::Invalid(_) | Error::Limit { .. }));
        pair.ring(is_receive).messages += u64::from(is_outlived && has_crossed);
        let ends_pair = !is_outlived
            && pair.key.is_none()
            && pair.end.is_none_or(|end| is_receive && end.delivered > 0);
        self.hand_over(id, entry.operation, entry.listens);
        if !ends_pair {
            return;
        }
        // The peer has been told that these were received.
        while !is_receive && self.retire_first(id, true) {}
        match error {
            // That takes nothing from what the peer had sent.
            _ if is_peer_gone => self.stop(id, u64::MAX, error),
            Error::Peer { .. } | Error::Closed => self.break_off(id, error),
            _ => self.break_off(id, Error::Disconnected),
        }
    }

    /// Passes the record of a pair's finished operation on. Its channel is then the pair's number.
    #[inline(always)]
    pub(super) fn hand_over(&mut self, pair: Id, id: Id, listens: Listens) {
        let (pair, done) = (self.connections.pair(pair), &mut self.transport.done);
        let operation = &mut done.operations[id];
        let (is_receive, has_failed) =
            (operation.kind == Kind::Receive, operation.error().is_some());
        if !is_receive {
            operation.packet = operation.packet.with_tag(Tag::default(), Channel(pair.number));
        }
        let is_urgent = has_failed || operation.packet.subject() & SOLICITED != 0;
        let is_wanted = listens == Listens::Queue || listens == Listens::QueueOnError && has_failed;
        let queue = pair.ring(is_receive).queue.filter(|_| is_wanted);
        done.events += 1;
        match queue.and_then(|it| Some((it, done.lists.queues.get(it)?))) {
            _ if listens == Listens::Caller => operation.target = Target::Caller,
            None => done.release(id),
            Some((queue, list)) => {
                (operation.target, operation.queue) = (Target::Queue, Some(queue));
                list.push_back(id);
                self.connections.notify(queue, is_urgent);
            }
        }
    }
}
