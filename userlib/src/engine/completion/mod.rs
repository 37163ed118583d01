//! The table of operations, and where each one's record goes when it is done.
//!
//! Every operation ends in [`Completions::complete`]. A request, a queue, a counter and a callback
//! differ only in where the record is then listed.

mod collecting;
pub mod counters;
pub mod inbox;
pub mod sleepers;
pub mod strays;

use std::collections::VecDeque;

use tagwire_os::likely;

use self::counters::Counters;
use self::inbox::Inbox;
use self::sleepers::Sleepers;
use self::strays::Strays;
use super::operation::{Operation, Stage, Target};
use crate::arena::{Arena, Id};
use crate::{Error, Kind};

/// What an unread report of a peer's write counts for.
const REPORT_COST: usize = 256;

#[cold]
fn log_failure(operation: &Operation, error: Error) {
    let (kind, peer) = (operation.kind, operation.peer.address);
    match error {
        // These come by the thousand, and the end of a link or connection has a line of its own.
        Error::Cancelled | Error::Closed | Error::Disconnected | Error::NoMessage => {}
        Error::Peer { .. } => log!(TRACE, "{kind:?} failed: {error}"),
        _ => log!(DEBUG, "{kind:?} with {peer} failed: {error}"),
    }
}

/// Where records wait to be found.
#[derive(Default)]
pub struct Lists {
    /// Requests in the order of their completion; some have been collected since. It is kept only
    /// once the program has peeked.
    finished: VecDeque<Id>,
    has_peeked: bool,
    pub queues: Arena<VecDeque<Id>>,
}

impl Lists {
    /// Marks an operation as done, and lists it if that is all that its completion takes. If not,
    /// go on with [`Completions::complete_slowly`].
    #[inline(always)]
    pub fn add(&mut self, id: Id, operation: &mut Operation, events: &mut u64) -> bool {
        operation.set_done(events);
        likely(operation.is_plain) && self.try_list(id, operation, operation.target)
    }

    /// Lists a record whose target is a request or a queue, unless that list would have to grow.
    #[inline(always)]
    pub fn try_list(&mut self, id: Id, operation: &Operation, target: Target) -> bool {
        let list = match target {
            Target::Queue => operation.queue.and_then(|queue| self.queues.get(queue)),
            _ if !self.has_peeked || target == Target::Caller => return true,
            _ => Some(&mut self.finished),
        };
        let Some(list) = list.filter(|list| list.len() != list.capacity()) else {
            std::hint::cold_path();
            return false;
        };
        list.push_back(id);
        true
    }
}

#[derive(Default)]
pub struct Completions {
    pub operations: Arena<Operation>,
    /// Grows whenever something happens that a sleeper could be waiting for.
    pub events: u64,
    /// How many operations have failed, so that one who waits for many need not keep looking.
    pub failures: u64,
    /// Whether any part has left work for the engine's loop.
    pub has_work: bool,
    pub lists: Lists,
    /// What the reports of peers' writes in those queues count for.
    reports: usize,
    /// Finished work that its queue pair has yet to pass on.
    pub for_pairs: VecDeque<Id>,
    pub counters: Counters,
    pub inbox: Inbox,
    pub sleepers: Sleepers,
    pub strays: Strays,
}

impl Completions {
    /// Fails if the program may start no further operation.
    pub fn check_room(&mut self) -> Result<(), Error> {
        self.operations.check_room("the number of pending operations")
    }

    /// The load of what peers have asked for, and the program has not yet seen to.
    #[inline]
    pub fn requests(&self) -> usize {
        self.inbox.load + self.reports
    }

    /// Ends a send that was over as it started, and whose record nobody is to read.
    pub fn forget(&mut self, Operation { counter, buffer, .. }: Operation) {
        self.sleepers.dispose(buffer);
        counter.into_iter().for_each(|counter| self.count(counter, 1, 0));
    }

    /// Ends an operation that no other part of the engine knows of any more.
    #[inline]
    pub fn complete(&mut self, id: Id) {
        if !self.lists.add(id, &mut self.operations[id], &mut self.events) {
            self.complete_slowly(id);
        }
    }

    /// The same with an error.
    #[cold]
    pub fn fail(&mut self, id: Id, error: Error) {
        let operation = &mut self.operations[id];
        if operation.kind == Kind::MultiReceive {
            operation.options().error = Some(error);
            return self.release_multi(id);
        }
        operation.set_error(error);
        self.complete(id);
    }

    /// The rest of completing, for an operation that has options, a counter or a rarer target.
    #[inline(never)]
    pub fn complete_slowly(&mut self, id: Id) {
        let operation = &mut self.operations[id];
        if operation.options.is_none() && operation.counter.is_none() {
            return self.list(id);
        }
        operation.scatter();
        if let Some(error) = operation.error() {
            log_failure(operation, error);
        }
        let (has_failed, options) = (operation.error().is_some(), operation.options.as_deref_mut());
        let (second, parent) =
            options.map_or((None, None), |it| (it.second_counter, it.parent.take()));
        if parent.is_some() {
            // Its bytes lie in the parent's buffer, which may be given back next.
            let part = std::mem::take(&mut operation.buffer);
            if operation.target == Target::Held {
                operation.buffer = part.view().take(operation.len).to_vec().into();
            }
        }
        let counter = operation.counter;
        self.failures += u64::from(has_failed);
        self.sleepers.wake_future(id);
        self.list(id);
        for counter in counter.into_iter().chain(second) {
            self.count(counter, (!has_failed).into(), has_failed.into());
        }
        parent.into_iter().for_each(|parent| self.end_child(parent));
    }

    /// Puts a record where its target will look for it.
    #[inline]
    pub fn list(&mut self, id: Id) {
        match self.operations[id].target {
            target @ (Target::Request | Target::Caller | Target::Queue)
                if self.lists.try_list(id, &self.operations[id], target) => {}
            Target::Request => {
                // Requests that have been collected are still listed, and must not pile up.
                self.lists.finished.retain(|&id| self.operations.view(id).is_some());
                self.lists.finished.reserve(self.lists.finished.len().max(64));
                self.lists.finished.push_back(id);
            }
            Target::Pair => {
                self.for_pairs.push_back(id);
                self.has_work = true;
            }
            Target::Held => self.relay(id),
            _ => self.publish(id),
        }
    }

    /// Hands a record to its callback or queue, or else frees it.
    fn publish(&mut self, id: Id) {
        let operation = &mut self.operations[id];
        if let Some(callback) = operation.options.as_mut().and_then(|it| it.callback.take()) {
            self.inbox.push_callback(callback, operation.outcome());
            return self.release(id);
        }
        let error = operation.error();
        let queue = operation.queue.filter(|_| error.is_some() || !operation.is_quiet);
        if let Some(queue) = queue.and_then(|queue| self.lists.queues.get(queue)) {
            self.reports += if operation.kind == Kind::RemoteWrite { REPORT_COST } else { 0 };
            return queue.push_back(id);
        }
        let is_unheard =
            matches!(operation.kind, Kind::Send | Kind::Active | Kind::Write | Kind::Atomic)
                && operation.counter.is_none()
                && operation.options.as_ref().is_some_and(|it| !it.is_forsaken);
        let (kind, peer, packet) = (operation.kind, operation.peer, operation.packet);
        self.release(id);
        if let Some(error) = error.filter(|&error| is_unheard && error != Error::Cancelled) {
            self.report_stray(Operation::new(kind, peer, packet, Default::default()), error);
        }
    }

    /// Completes the receive, if there is one, that waits for the bytes of this held one.
    pub fn relay(&mut self, held: Id) {
        let Some(heir) = self.operations[held].options.as_ref().and_then(|it| it.relay) else {
            return;
        };
        let held = std::mem::take(self.operations.release(held).expect("it is done"));
        let receive = &mut self.operations[heir];
        receive.options().relay = None;
        receive.len =
            receive.buffer.region().fill(held.buffer.view().take(held.len.min(receive.len)));
        match held.error() {
            // It was cut short by a receive that was then dropped.
            Some(Error::Truncated { message_len, .. }) => {
                let len = match receive.error() {
                    Some(Error::Truncated { len, .. }) => len.min(receive.len),
                    _ => receive.len,
                };
                let options = receive.options();
                options.has_whole = false;
                (options.error, options.message_len) =
                    (Some(Error::Truncated { len, message_len }), message_len);
            }
            Some(error) => {
                receive.len = held.message_len();
                receive.set_error(error);
            }
            None => {}
        }
        self.complete(heir);
    }

    /// One of a multi-receive's messages is done.
    pub fn end_child(&mut self, id: Id) {
        let parent = &mut self.operations[id];
        parent.options().multi.children -= 1;
        if parent.stage == Stage::Moving {
            self.release_multi(id);
        }
    }

    /// Completes a multi-receive that is no longer posted, once its last message has.
    fn release_multi(&mut self, id: Id) {
        let parent = &mut self.operations[id];
        parent.stage = Stage::Moving;
        let multi = parent.options().multi;
        if multi.children == 0 {
            // The counter has counted the messages, and adds only a failure. The release is news
            // even to a quiet queue.
            parent.counter = parent.counter.filter(|_| parent.error().is_some());
            (parent.len, parent.options().message_len, parent.is_quiet) =
                (multi.used, multi.used, false);
            self.complete(id);
        }
    }

    /// Adds to a counter, which may trigger operations.
    pub fn count(&mut self, counter: Id, successes: u64, errors: u64) {
        self.has_work |= self.counters.add(counter, successes, errors);
        self.events += 1;
    }

    /// Puts an operation that was never started into a queue, as done.
    pub fn append(&mut self, queue: Id, mut operation: Operation, error: Option<Error>) -> Id {
        error.into_iter().for_each(|error| operation.set_error(error));
        let id = self.operations.insert(Operation {
            target: Target::Queue,
            queue: Some(queue),
            ..operation
        });
        self.complete(id);
        id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub(super) fn start(done: &mut Completions, target: Target, queue: Option<Id>) -> Id {
        done.operations.insert(Operation {
            kind: Kind::Send,
            target,
            queue,
            ..Operation::default()
        })
    }

    #[test]
    fn a_send_that_nobody_listens_to_takes_no_slot() {
        let mut done = Completions::default();
        let (counter, _) = done.counters.states.take();
        let send = Operation { counter: Some(counter), ..Operation::default() };
        done.forget(send);
        assert_eq!(
            (done.operations.capacity(), done.counters.states[counter].counts.successes),
            (0, 1)
        );
    }

    #[test]
    fn a_failure_whose_queue_has_gone_is_a_stray_error() {
        let mut done = Completions::default();
        let (queue, _) = done.lists.queues.take();
        let id = start(&mut done, Target::Queue, Some(queue));
        done.remove_queue(queue);
        done.fail(id, Error::Refused);
        assert_eq!([done.strays.take(), done.strays.take()], [Some(Error::Refused), None]);
    }
}
