//! Keeping a thread on the list of those that are blocked.

use std::sync::{Arc, Weak};
use std::time::Instant;

use crate::Endpoint;
use crate::engine::waiters::{Wait, Waiter};
use crate::shared::Shared;

/// Lists a thread until it is dropped.
#[derive(Debug)]
pub struct Blocked(Weak<Shared>, usize);

impl Endpoint {
    /// For a thread that is about to sleep on a [`Notifier`](crate::Notifier).
    #[doc(hidden)]
    pub fn list_as_asleep(&self) -> Blocked {
        self.list_as_blocked(Wait::News)
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn list_as_blocked(&self, what: Wait) -> Blocked {
        let waiter = Waiter { thread: tagwire_os::thread::id(), since: Instant::now(), what };
        let key = self.shared.with(|engine| engine.waiters.insert(waiter));
        Blocked(Arc::downgrade(&self.shared), key)
    }
}

impl Drop for Blocked {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        if let Some(shared) = self.0.upgrade() {
            shared.clean_up(|engine| engine.waiters.remove(self.1));
        }
    }
}
