//! Threads and futures that wait without polling.
//!
//! A sleeper leaves a waker and arms the devices. The helper thread then stands in for an
//! interrupt handler: it polls, and wakes those whose wait may be over.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::{Wake, Waker};

use tagwire_driver::Loan;

use crate::arena::Id;

#[derive(Debug, Default)]
pub struct Sleepers {
    /// Whether leaving the engine has to look at any of the rest.
    pub is_watched: bool,
    /// Woken by whatever happens. The key is what `Waker::will_wake` compares.
    any: HashMap<[usize; 2], Waker>,
    /// Woken by one operation each.
    futures: HashMap<Id, Waker>,
    /// Wakers run users' code, even in `drop`, so they are woken outside the lock.
    due: Vec<Waker>,
    pub is_armed: bool,
    /// A poll has found something since the devices were armed, so they may not be any more.
    pub is_spent: bool,
    /// The count of events that the sleepers have seen.
    seen: u64,
}

/// A waker that only drops a buffer.
struct Disposal {
    _buffer: Loan,
}

impl Wake for Disposal {
    fn wake(self: Arc<Self>) {}
}

impl Sleepers {
    /// Drops a buffer. If that runs users' code, it does so outside the lock.
    #[inline(never)]
    pub fn dispose(&mut self, buffer: Loan) {
        if buffer.is_frozen() {
            self.is_watched = true;
            self.due.push(Arc::new(Disposal { _buffer: buffer }).into());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.any.is_empty() && self.futures.is_empty()
    }

    /// Has `waker` woken by `operation`, or else by any event. Returns a waker that this made
    /// needless, for the caller to drop outside the lock.
    pub fn add(&mut self, waker: Waker, operation: Option<Id>) -> Option<Waker> {
        self.is_watched = true;
        match operation {
            Some(id) => self.futures.insert(id, waker),
            None => {
                let key = [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()];
                self.any.insert(key, waker)
            }
        }
    }

    pub fn wake_future(&mut self, id: Id) {
        if !self.futures.is_empty() {
            self.due.extend(self.futures.remove(&id));
        }
    }

    /// Makes the sleepers due if the count of events has moved. Tells whether that spent the arming.
    pub fn notice(&mut self, events: u64, needs_a_thread: bool) -> bool {
        if std::mem::replace(&mut self.seen, events) == events {
            return false;
        }
        if !self.any.is_empty() {
            // Draining takes time in proportion to the capacity.
            self.any.shrink_to(2 * self.any.len());
            self.due.extend(self.any.drain().map(|(_, waker)| waker));
        }
        // Any one of them may belong to a task that no longer polls it.
        if needs_a_thread {
            self.due.extend(self.futures.drain().map(|(_, waker)| waker));
        }
        self.is_spent && std::mem::take(&mut self.is_armed)
    }

    pub fn take_due(&mut self) -> Vec<Waker> {
        self.is_watched = self.is_armed || !self.is_empty();
        std::mem::take(&mut self.due)
    }
}
