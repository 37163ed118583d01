//! What `tagwire inspect` sees of an endpoint.
//!
//! Each endpoint listens on an abstract socket, and its helper answers this user with a
//! [`Snapshot`]. The program's own threads do nothing for that, except that one whose wait has
//! become long lists itself.

mod inspector;
mod snapshot;
mod socket;
mod survey;
mod tally;

use std::time::Instant;

pub(crate) use self::inspector::Inspector;
pub use self::snapshot::*;
pub use self::socket::{FORMAT, LONGEST_ANSWER, Unreadable, claimant, decode};
use crate::Endpoint;
use crate::engine::waiters::{Wait, Waiter};
pub use crate::helper::HELPER;
use crate::shared::Shared;

/// Keeps a thread on the list of those that are blocked.
pub(crate) struct Blocked<'a>(&'a Shared, usize);

impl Endpoint {
    /// Shows this thread as blocked during `sleep`, which waits on a [`Notifier`](crate::Notifier).
    #[doc(hidden)]
    pub fn while_blocked<R>(&self, sleep: impl FnOnce() -> R) -> R {
        let _listing = self.list_as_blocked(Wait::News);
        sleep()
    }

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
