//! The work of calls that are dropped before its end, as futures are.
//!
//! A queue pair's work cannot be cancelled once it has begun. So a receive that has matched is left
//! for the next call, which takes it in place of its own.

use std::collections::BTreeMap;

use tagwire_driver::Port;

use super::Pairs;
use super::pair::Listens;
use crate::Error;
use crate::arena::Id;
use crate::connection::work::Work;
use crate::engine::operation::Stage;

#[derive(Debug, Default)]
pub struct Calls {
    /// Counts the receives that calls have posted, which gives each its turn.
    posted: u64,
    /// By turn, those whose calls have gone.
    pub left: BTreeMap<u64, Id>,
}

impl Pairs<'_> {
    /// Posts a call's receive, unless one has been left. Gives its turn and its record.
    pub fn post_for_call(
        &mut self,
        port: &mut Port,
        id: Id,
        work: Work,
    ) -> Result<(u64, Id), Error> {
        let calls = &mut self.connections.pair(id).calls;
        if let Some(left) = calls.left.pop_first() {
            return Ok(left);
        }
        calls.posted += 1;
        Ok((calls.posted, self.post(port, id, work, Listens::Caller)?))
    }

    /// Takes the place of a call's receive with an older one that has been left, if there is any.
    pub fn trade(&mut self, id: Id, turn: u64, receive: Id) -> Option<(u64, Id)> {
        let oldest = self.connections.pair(id).calls.left.first_entry();
        let older = oldest.filter(|it| *it.key() < turn)?.remove_entry();
        self.leave_receive(id, turn, receive);
        Some(older)
    }

    pub fn leave_receive(&mut self, id: Id, turn: u64, receive: Id) {
        let pair = self.connections.pair(id);
        if self.transport.done.operations[receive].stage == Stage::Posted {
            pair.receives.entries.retain(|entry| entry.operation != receive);
            self.mq.unpost(self.transport, receive);
            self.transport.done.release(receive);
        } else {
            pair.calls.left.insert(turn, receive);
            self.transport.done.events += 1;
        }
    }

    pub fn leave_send(&mut self, id: Id, send: Id) {
        let sends = &mut self.connections.pair(id).sends;
        match sends.entries.iter_mut().find(|entry| entry.operation == send) {
            Some(entry) => (entry.listens, sends.hidden) = (Listens::Nobody, sends.hidden + 1),
            None => self.transport.done.release(send),
        }
    }
}
