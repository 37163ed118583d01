//! What must run on a user's thread: active messages and callbacks.
//!
//! A thread takes all that waits as one batch, with the handlers, and runs it outside the lock.
//! So handlers may call the endpoint freely, and run one at a time and in order.

use std::any::Any;
use std::collections::VecDeque;

use tagwire_driver::View;

use crate::engine::flow::OVERHEAD;
use crate::engine::operation::Callback;
use crate::header::Packet;
use crate::{Outcome, Peer};

/// What a flood has grown the lists to is given back down to this.
const KEPT: usize = 2 << 20;

/// It is given the endpoint, of which the engine knows nothing, and a message with its bytes.
pub type Handler = Box<dyn FnMut(&dyn Any, &(Peer, Packet), &[u8]) + Send>;

pub enum Task {
    /// An active message, whose arguments and payload are the next so many of its list's bytes.
    Message((Peer, Packet), usize),
    Callback(Box<(Callback, Outcome)>),
}

#[derive(Default)]
pub struct Tasks {
    pub queue: VecDeque<Task>,
    pub bytes: Vec<u8>,
    /// The bytes of the messages that have been run.
    pub consumed: usize,
    cost: usize,
}

#[derive(Default)]
pub struct Batch {
    pub tasks: Tasks,
    pub handlers: Vec<Option<Handler>>,
}

impl Batch {
    fn register(&mut self, number: usize, handler: Option<Handler>) -> Option<Handler> {
        self.handlers.resize_with(self.handlers.len().max(number + 1), || None);
        std::mem::replace(&mut self.handlers[number], handler)
    }
}

pub struct Inbox {
    /// What the messages that have not been run count for.
    pub load: usize,
    waiting: Tasks,
    /// `None` while a thread is running it. It has tasks left if that thread stopped early.
    batch: Option<Box<Batch>>,
    /// Handlers that were set or removed meanwhile.
    changes: Vec<(usize, Option<Handler>)>,
    has_tasks: bool,
    handler_slots: usize,
}

impl Default for Inbox {
    fn default() -> Self {
        Self {
            load: 0,
            waiting: Tasks::default(),
            batch: Some(Box::default()),
            changes: Vec::new(),
            has_tasks: false,
            handler_slots: 0,
        }
    }
}

impl Inbox {
    pub(super) fn push_callback(&mut self, callback: Callback, outcome: Outcome) {
        self.waiting.queue.push_back(Task::Callback(Box::new((callback, outcome))));
        self.has_tasks = true;
    }

    #[inline(always)]
    pub fn push_message(&mut self, peer: Peer, packet: Packet, bytes: View<'_>) {
        self.waiting.queue.push_back(Task::Message((peer, packet), bytes.len()));
        bytes.append_to(&mut self.waiting.bytes);
        self.waiting.cost += OVERHEAD + bytes.len();
        self.load += OVERHEAD + bytes.len();
        self.has_tasks = true;
    }

    #[inline]
    pub fn needs_a_thread(&self) -> bool {
        self.has_tasks && self.batch.is_some()
    }

    /// Returns the handler that was there, for the caller to drop outside the lock.
    pub fn register(&mut self, number: usize, handler: Option<Handler>) -> Option<Handler> {
        self.handler_slots = self.handler_slots.max(number + 1);
        let Some(batch) = &mut self.batch else {
            self.changes.push((number, handler));
            return None;
        };
        batch.register(number, handler)
    }

    /// Removes every handler, since one may hold the endpoint.
    pub fn take_handlers(&mut self) -> Vec<Handler> {
        (0..self.handler_slots).filter_map(|number| self.register(number, None)).collect()
    }

    /// Gives this thread the batch to run. Call [`end_batch`](Self::end_batch) afterwards.
    #[inline]
    pub fn begin_batch(&mut self) -> Option<Box<Batch>> {
        let mut batch = self.batch.take_if(|_| self.has_tasks)?;
        if batch.tasks.queue.is_empty() {
            std::mem::swap(&mut batch.tasks, &mut self.waiting);
        }
        Some(batch)
    }

    /// Returns the handlers that were replaced meanwhile, for the caller to drop outside the lock.
    #[inline]
    pub fn end_batch(&mut self, mut batch: Box<Batch>) -> Vec<Handler> {
        let mut replaced = Vec::new();
        if !self.changes.is_empty() {
            let changes = self.changes.drain(..);
            replaced
                .extend(changes.filter_map(|(number, handler)| batch.register(number, handler)));
        }
        let tasks = &mut batch.tasks;
        if tasks.queue.is_empty() {
            self.load -= tasks.cost;
            if std::mem::take(&mut tasks.cost) > KEPT {
                *tasks = Tasks::default();
            }
            tasks.bytes.clear();
            tasks.consumed = 0;
            self.has_tasks = !self.waiting.queue.is_empty();
        }
        self.batch = Some(batch);
        replaced
    }
}
