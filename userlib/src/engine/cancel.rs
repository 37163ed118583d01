//! Ending an operation before its time: it is cancelled or dropped, or its peer has gone.

use tagwire_driver::Loan;
use tagwire_driver::context::{Cause, Contexts, Link};

use super::Engine;
use super::dispatch::{Filter, Parts};
use super::mq::Arrival;
use super::operation::{Operation, Stage, Target};
use super::transport::peers::Answer;
use crate::arena::Id;
use crate::header::{self, Packet};
use crate::{Error, Kind, Peer};

impl Engine {
    /// Ends an operation at whatever stage it is. Nothing touches its buffer afterwards.
    pub(super) fn settle(&mut self, id: Id, error: Option<Error>) {
        let Parts { transport, mq, .. } = &mut self.parts;
        let Some(operation) =
            transport.done.operations.get(id).filter(|it| it.stage != Stage::Done)
        else {
            return;
        };
        let (peer, stage) = (operation.peer, operation.stage);
        // Closing a link has taken its parts back, and its number may be another's by now.
        if std::mem::take(&mut operation.is_lent) && transport.peers.get(peer).is_some() {
            match operation.is_inbound() {
                true => drop(self.port.revoke(peer.link(), id.to_bits())),
                false => drop(self.port.withdraw(peer.link(), id.to_bits())),
            }
        }
        let is_held = operation.target == Target::Held;
        let (claim, held) = operation
            .options
            .as_mut()
            .filter(|_| !is_held)
            .map_or((None, None), |it| (it.claim.take(), it.relay.take()));
        if let Some(held) = held {
            transport.done.operations[held].target = Target::Detached;
        }
        claim
            .and_then(|claim| mq.take_claimed(claim))
            .into_iter()
            .for_each(|it| it.discard(transport, None));
        if stage == Stage::Posted {
            mq.unpost(transport, id);
        } else if transport.peers.get(peer).is_some() {
            transport.mark_pending(peer.link());
        }
        transport.finish(id, error);
    }

    /// Fails the operations that `is_affected` picks, and tells whether there were any.
    pub(super) fn settle_all(
        &mut self,
        error: Error,
        is_affected: impl Fn(&Operation) -> bool,
    ) -> bool {
        let affected = self
            .done()
            .operations
            .iter()
            .filter(|(_, it)| it.stage != Stage::Done && is_affected(it));
        let affected: Vec<Id> = affected.map(|(id, _)| id).collect();
        affected.iter().for_each(|&id| self.settle(id, Some(error)));
        !affected.is_empty()
    }

    /// Cancels an operation if nothing has come of it yet.
    pub fn cancel(&mut self, id: Id) -> bool {
        let can_cancel = self.done().operations.view(id).is_some_and(|it| {
            matches!(it.target, Target::Request | Target::Queue | Target::Detached)
                && matches!(it.stage, Stage::Deferred | Stage::Posted | Stage::Queued)
        });
        if can_cancel {
            self.settle(id, Some(Error::Cancelled));
            self.work_if_any();
        }
        can_cancel
    }

    /// Lets go of an operation. What it sends still goes, and a message that it has matched goes to
    /// the next receive. Memory that it only borrowed is not touched again.
    pub fn abandon(&mut self, id: Id, target: Target) {
        let done = self.done();
        // A needless wake-up is harmless, and gets the waker out of the lock.
        done.sleepers.wake_future(id);
        let Some(operation) = done.operations.get(id).filter(|it| it.target == target) else {
            return;
        };
        // A counter has told the program of the message, and would count it again.
        let was_counted = operation.stage == Stage::Done && operation.counter.is_some();
        if operation.kind == Kind::Receive && operation.arrived_at != 0 && !was_counted {
            let is_kept = operation.buffer.is_owned() || operation.buffer.is_empty();
            self.give_back(id, is_kept);
            self.work_if_any();
            return;
        }
        if operation.stage == Stage::Done {
            return done.release(id);
        }
        let (is_own, is_deferred) =
            (operation.owns_its_memory(), operation.stage == Stage::Deferred);
        (operation.target, operation.queue, operation.is_plain) = (Target::Detached, None, false);
        if operation.kind == Kind::MultiReceive {
            let is_child = |it: &Operation| {
                it.target != Target::Held
                    && it.options.as_ref().is_some_and(|it| it.parent == Some(id))
            };
            // It is unposted first, or it would be the next receive itself.
            self.settle(id, Some(Error::Cancelled));
            let children = self.done().operations.iter().filter(|(_, it)| is_child(it));
            let mut children: Vec<_> = children.map(|(child, it)| (it.arrived_at, child)).collect();
            children.sort_by_key(|&(arrived_at, _)| arrived_at);
            for (_, child) in children {
                self.give_back(child, is_own);
            }
        } else if operation.kind == Kind::Atomic {
            // It is still to take effect, and only its results are unwanted.
            operation.options().segments.clear();
            operation.buffer = vec![0; operation.len].into();
        } else if operation.is_inbound()
            || is_deferred && !is_own && !operation.segments().is_empty()
        {
            self.settle(id, Some(Error::Cancelled));
        } else if operation.is_lent && !operation.buffer.is_owned() {
            self.settle(id, Some(Error::Withdrawn));
        } else if !operation.buffer.is_owned() {
            operation.buffer = operation.buffer.view().to_vec().into();
        }
        self.work_if_any();
    }

    /// Has a receive that has matched hold its message for the next one. Its buffer `is_kept` if
    /// that lasts for as long as the receive needs it.
    fn give_back(&mut self, id: Id, is_kept: bool) {
        let operations = &mut self.done().operations;
        let held = operations[id].options().relay.take().unwrap_or(id);
        // A new id, since the old one may still be listed as a finished request.
        let held = if operations[held].stage == Stage::Done {
            let finished = std::mem::take(operations.release(held).expect("it is there"));
            operations.insert(finished)
        } else {
            held
        };
        let receive = &mut operations[held];
        let was_held = std::mem::replace(&mut receive.target, Target::Held) == Target::Held;
        (receive.queue, receive.counter, receive.group) = (None, None, None);
        let options = receive.options();
        (options.segments, options.relay, options.callback) = (Vec::new(), None, None);
        if std::mem::take(&mut options.has_whole)
            && matches!(options.error, Some(Error::Truncated { .. }))
        {
            options.error = None;
            receive.len = receive.buffer.len();
        }
        let arrival = Arrival::held_by(held, receive);
        if was_held {
            let heir = &mut operations[id];
            (heir.target, heir.queue, heir.counter) = (Target::Detached, None, None);
            self.settle(id, Some(Error::Cancelled));
        } else if !is_kept && receive.is_lent {
            // The device cannot be told of another buffer, so the next receive gets an error.
            self.settle(held, Some(Error::Withdrawn));
        } else if !is_kept {
            receive.buffer = receive.buffer.view().take(receive.len).to_vec().into();
        }
        let Parts { transport, mq, .. } = &mut self.parts;
        if let Some(arrival) = mq.offer(transport, arrival) {
            match self.parts.admit(arrival.peer, arrival.packet) {
                Ok(()) => self.parts.mq.restore(&mut self.parts.transport, arrival),
                Err(refusal) => arrival.discard(&mut self.parts.transport, refusal),
            }
        }
    }

    /// Frees a counter, and cancels what it would have triggered.
    pub fn remove_counter(&mut self, counter: Id) {
        self.done().counters.remove(counter).for_each(|id| self.settle(id, Some(Error::Cancelled)));
        self.work_if_any();
    }

    /// Ends all access to a region, and returns its memory.
    pub fn deregister(&mut self, key: u64) -> Option<Loan> {
        self.settle_all(Error::UnknownKey, |it| {
            matches!(it.kind, Kind::RemoteRead | Kind::RemoteWrite) && it.packet.subject() == key
        });
        self.work_if_any();
        self.parts.rma.regions.remove(&key).map(|region| region.buffer)
    }

    /// Closes a link, and fails every operation that names its peer.
    pub fn drop_peer(&mut self, link: Link, cause: Cause) {
        let transport = &mut self.parts.transport;
        let has_lost_sends = transport.has_lost_sends(&mut self.port, link, cause);
        let was_left_unread = !transport.is_closing && self.port.was_left_unread(link);
        let Some(state) = transport.remove(&mut self.port, link, cause) else { return };
        let (peer, error) = (state.peer, Error::Peer { address: state.peer.address, cause });
        self.departures.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        // What the peer confirmed in its last packets has succeeded.
        let confirmed = transport.to_settle.extract_if(.., |(_, error)| error.is_none());
        confirmed.collect::<Vec<_>>().into_iter().for_each(|(id, _)| self.settle(id, None));

        let Parts { transport, mq, .. } = &mut self.parts;
        if state
            .answers
            .iter()
            .any(|it| matches!(it, Answer::Packet(it, _) if it.kind() == header::REPLY))
        {
            transport.done.report_stray(subject(Kind::Active, peer), error);
        }
        let has_forgotten = mq.forget_announcements(transport, peer);
        let is_named = |it: &Operation| it.peer.life() == peer.life();
        let hears = |it: &Operation| {
            is_named(it)
                && it.stage != Stage::Done
                && !matches!(it.target, Target::Held | Target::Detached)
        };
        let was_told = transport.done.operations.iter().any(|(_, it)| hears(it));
        let was_told = self.parts.pairs().lose(peer, cause) || was_told;
        self.settle_all(error, is_named);
        // A rank that has finished need not have read its neighbours' notices.
        let has_finished = self.parts.job.as_ref().is_some_and(|it| it.has_finished(peer.address));
        if was_left_unread && !was_told && !has_finished {
            // Those sends were over at once, so no operation is left to fail.
            self.done().report_stray(subject(Kind::Active, peer), error);
        }
        if has_forgotten || has_lost_sends.is_some_and(|is_sure| is_sure || !was_told) {
            let lost = Error::Peer { address: peer.address, cause: Cause::Lost };
            self.done().report_stray(subject(Kind::Receive, peer), lost);
        }
        self.parts.job.iter_mut().for_each(|job| job.on_link_end(peer.address, error));
        self.done().events += 1;
    }

    /// Drops the messages that wait, and from now on any that would, so that no sender waits for us.
    pub fn stop_receiving(&mut self) {
        let Parts { transport, mq, .. } = &mut self.parts;
        (transport.is_closing, self.takes_fast_path) = (true, false);
        transport.done.events += 1;
        mq.discard_if(transport, Error::Closed, |_| true);
        self.work_if_any();
    }

    /// Refuses the messages that `admits` does not pick, unless a receive is posted for them. Gives
    /// back the filter before, to be dropped outside the lock.
    pub fn admit_only(&mut self, admits: Filter) -> Option<Filter> {
        let Parts { transport, mq, filter, .. } = &mut self.parts;
        mq.discard_if(transport, Error::Refused, |it| !admits(it.packet.tag()));
        mq.refuse_claimed(transport, |it| !admits(it.packet.tag()));
        let replaced = filter.replace(admits);
        self.work_if_any();
        replaced
    }

    /// Fails all that is pending, and ends every link.
    pub fn close(&mut self) {
        self.settle_all(Error::Closed, |_| true);
        if !std::mem::replace(&mut self.parts.transport.is_closed, true) {
            log!(DEBUG, "{} closes", self.parts.transport.name);
        }
        let links = self.parts.transport.peers.states(None).map(|state| state.peer.link());
        links
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|link| self.drop_peer(link, Cause::Disconnected));
        self.done().events += 1;
        self.work();
        self.parts.connections.close_channels();
    }
}

/// Stands for what failed, in the report of a stray error.
fn subject(kind: Kind, peer: Peer) -> Operation {
    Operation::new(kind, peer, Packet::default(), Loan::default())
}
