//! What `tagwire inspect` sees of an endpoint.

use std::time::Instant;

use crate::Endpoint;
use crate::engine::waiters::{Wait, Waiter};
use crate::shared::Shared;

/// Keeps a thread on the list of those that are blocked.
pub(crate) struct Blocked<'a>(&'a Shared, usize);

impl Endpoint {
    #[cold]
    #[inline(never)]
    pub(crate) fn list_as_blocked(&self, what: Wait) -> Blocked<'_> {
        let waiter = Waiter { thread: tagwire_os::thread::id(), since: Instant::now(), what };
        Blocked(&self.shared, self.shared.with(|engine| engine.waiters.insert(waiter)))
    }
}

impl Drop for Blocked<'_> {
    #[cold]
    #[inline(never)]
    fn drop(&mut self) {
        self.0.clean_up(|engine| engine.waiters.remove(self.1));
    }
}
