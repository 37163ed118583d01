//! How the program finds records and frees them: by request, in order of finishing, or from a queue.

use std::hint::cold_path;

use super::{Completions, REPORT_COST};
use crate::Kind;
use crate::arena::Id;
use crate::engine::operation::{Operation, Stage, Target};

impl Completions {
    /// Frees an operation, with whatever it still owns.
    pub fn release(&mut self, id: Id) {
        self.consume(id, |_| true);
    }

    /// Lends a record to `take`, and frees it if that says so.
    #[inline(always)]
    fn consume(&mut self, id: Id, take: impl FnOnce(&mut Operation) -> bool) -> bool {
        let Some(operation) = self.operations.release_if(id, take) else { return false };
        if operation.needs_emptying() {
            cold_path();
            self.empty(id);
        }
        true
    }

    #[inline(never)]
    fn empty(&mut self, id: Id) {
        let mut operation = std::mem::take(&mut self.operations[id]);
        let (first, more) = operation.take_buffers();
        [first].into_iter().chain(more).for_each(|buffer| self.sleepers.dispose(buffer.0));
        if operation.kind == Kind::RemoteWrite
            && operation.queue.is_some_and(|it| self.lists.queues.view(it).is_some())
        {
            self.reports -= REPORT_COST;
            self.has_work = true;
        }
    }

    /// Whether a request is done. `None` if there is no such request.
    #[inline]
    pub fn is_done(&self, id: Id, target: Target) -> Option<bool> {
        let operation = self.operations.view(id).filter(|it| it.target == target)?;
        Some(operation.stage == Stage::Done)
    }

    /// Lends `take` a request's record if it is done, and frees its slot if that says so. Gives
    /// what is left there.
    #[inline(always)]
    pub fn collect_if(
        &mut self,
        id: Id,
        target: Target,
        take: impl FnOnce(&mut Operation) -> bool,
    ) -> Option<&mut Operation> {
        self.operations.release_if(
            id,
            #[inline(always)]
            |operation| {
                [operation.stage as u8, operation.target as u8] == [Stage::Done as u8, target as u8]
                    && take(operation)
            },
        )
    }

    /// Lends a request's record to `read` and frees it, if it is done.
    #[inline(always)]
    pub fn collect<R>(
        &mut self,
        id: Id,
        target: Target,
        read: impl FnOnce(&mut Operation) -> R,
    ) -> Option<R> {
        let mut result = None;
        let rest = self.collect_if(
            id,
            target,
            #[inline(always)]
            |operation| {
                result = Some(read(operation));
                true
            },
        )?;
        if rest.needs_emptying() {
            self.empty(id);
        }
        result
    }

    /// The request that finished first, of those not yet collected.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<(Id, &mut Operation)> {
        if !self.lists.has_peeked {
            self.list_finished();
        }
        loop {
            let id = *self.lists.finished.front()?;
            if self.operations.view(id).is_some() {
                return Some((id, &mut self.operations[id]));
            }
            self.lists.finished.pop_front();
        }
    }

    #[cold]
    fn list_finished(&mut self) {
        let is_listed = |it: &Operation| it.stage == Stage::Done && it.target == Target::Request;
        let finished = self.operations.iter().filter(|(_, it)| is_listed(it));
        let mut finished: Vec<_> = finished.map(|(id, it)| (it.finished_at, id)).collect();
        finished.sort_unstable();
        (self.lists.finished, self.lists.has_peeked) =
            (finished.into_iter().map(|(_, id)| id).collect(), true);
    }

    /// Lends `take` one record of a queue after another, and frees each until it says no.
    #[inline(always)]
    pub fn dequeue_while(&mut self, queue: Id, mut take: impl FnMut(Id, &mut Operation) -> bool) {
        let mut list = &mut self.lists.queues[queue];
        while let Some(&id) = list.front()
            && let Some(operation) = self.operations.release_if(
                id,
                #[inline(always)]
                |operation| take(id, operation),
            )
        {
            list.pop_front();
            if operation.needs_emptying() {
                cold_path();
                self.empty(id);
                list = &mut self.lists.queues[queue];
            }
        }
    }

    /// Frees a queue's next record if it has no options, and gives what is left in its slot. It
    /// declines while handlers are due, or a queue that is never empty would keep them waiting.
    #[inline(always)]
    pub fn dequeue_plain(&mut self, queue: Id) -> Option<&mut Operation> {
        let list = &mut self.lists.queues[queue];
        let id = *list.front().filter(|_| !self.inbox.needs_a_thread())?;
        let operation = self.operations.release_if(id, |it| it.options.is_none())?;
        list.pop_front();
        Some(operation)
    }

    /// Lends `read` the next record of a queue, and frees it.
    #[inline(always)]
    pub fn dequeue<R>(&mut self, queue: Id, read: impl FnOnce(&mut Operation) -> R) -> Option<R> {
        let (id, mut result) = (self.lists.queues[queue].pop_front()?, None);
        self.consume(id, |operation| {
            result = Some(read(operation));
            true
        });
        result
    }

    /// Frees a queue and its records.
    pub fn remove_queue(&mut self, queue: Id) {
        self.dequeue_while(queue, |_, _| true);
        self.lists.queues.release(queue).map(std::mem::take);
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::start;
    use super::*;

    #[test]
    fn requests_are_peeked_in_the_order_of_finishing_from_before_the_first_peek() {
        let mut done = Completions::default();
        let ids = [(); 3].map(|()| start(&mut done, Target::Request, None));
        [2, 0].into_iter().for_each(|index| done.complete(ids[index]));
        assert_eq!(done.peek().map(|(id, _)| id), Some(ids[2]));
        done.complete(ids[1]);
        for index in [2, 0, 1] {
            assert_eq!(done.peek().map(|(id, _)| id), Some(ids[index]));
            assert_eq!(done.collect(ids[index], Target::Caller, |_| ()), None);
            assert_eq!(done.collect(ids[index], Target::Request, |_| ()), Some(()));
        }
        assert!(done.peek().is_none());
    }

    #[test]
    fn requests_that_are_collected_out_of_turn_do_not_pile_up() {
        let mut done = Completions::default();
        let first = start(&mut done, Target::Request, None);
        done.complete(first);
        done.peek();
        for _ in 0..10_000 {
            let id = start(&mut done, Target::Request, None);
            done.complete(id);
            done.collect(id, Target::Request, |_| ()).unwrap();
        }
        assert!(done.lists.finished.len() < 1000 && done.lists.finished[0] == first);
    }
}
