//! The protocol: everything that an endpoint does under its lock.
//!
//! Each part owns its state, and calls only those below it:
//!
//! | Part | Keeps |
//! |---|---|
//! | [`Engine`], `start`, `dispatch`, `cancel`, `awaited` | The port. They poll, start operations, hand out arrivals, end what must end early, and say which peers to probe |
//! | `job` | Who has left a job and who has died, and the worlds that fail for it |
//! | `connection` | Queue pairs, and the connection manager |
//! | `mq`, `rma` | Posted receives and unexpected messages; regions |
//! | `transport` | Each peer's send queues, the bounce buffer, and rendezvous |
//! | `completion`, `flow` | The operations, and where their records go; the budgets |

mod awaited;
mod cancel;
pub mod completion;
pub mod connection;
pub mod dispatch;
mod flow;
mod groups;
pub mod job;
mod mq;
pub mod operation;
mod recycler;
pub mod report;
pub mod rma;
mod start;
pub mod transport;
pub mod waiters;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use slab::Slab;
use tagwire_driver::Port;
use tagwire_driver::context::Contexts;

use self::completion::Completions;
use self::connection::Pairs;
use self::dispatch::Parts;
use self::groups::Groups;
use self::operation::Operation;
use self::transport::Transport;
use self::waiters::Waiter;
use crate::arena::Id;
use crate::config::Limits;
use crate::{Stats, Traffic};

pub struct Engine {
    // Dropped first: it may hold parts of the operations' buffers.
    pub port: Port,
    pub parts: Parts,
    /// Whether a new receive needs nothing but posting, if no message waits.
    takes_fast_path: bool,
    groups: Groups,
    /// Counts the links that have ended and the refusals, for readers outside the lock.
    pub departures: Arc<AtomicU64>,
    pub waiters: Slab<Waiter>,
}

/// What to do after leaving the engine.
#[derive(Debug, Default)]
pub struct Alarms {
    pub wakers: Vec<Waker>,
    /// The devices need arming again, or the helper needs to know that they do not.
    pub helper: bool,
}

impl Engine {
    pub fn new(port: Port, limits: Limits) -> Self {
        let parts = Parts::new(Transport::new(port.address(), limits));
        Self {
            port,
            parts,
            takes_fast_path: true,
            groups: Groups::default(),
            departures: Arc::default(),
            waiters: Slab::with_capacity(1),
        }
    }

    #[inline]
    pub fn done(&mut self) -> &mut Completions {
        &mut self.parts.transport.done
    }

    #[inline]
    pub fn transport(&mut self) -> &mut Transport {
        &mut self.parts.transport
    }

    /// Acts on the queue pairs, and does what follows from that.
    #[inline]
    pub fn with_pairs<R>(&mut self, action: impl FnOnce(&mut Pairs<'_>, &mut Port) -> R) -> R {
        let result = action(&mut self.parts.pairs(), &mut self.port);
        self.work_if_any();
        result
    }

    /// Polls the devices once and answers what came. Tells whether anything happened.
    #[inline]
    pub fn progress(&mut self) -> bool {
        self.poll(1)
    }

    /// The same, until something happens or it has polled so many times.
    #[inline(never)]
    pub fn poll(&mut self, mut times: u32) -> bool {
        (self.parts.is_draining, self.parts.has_idled) = (false, false);
        while !(self.port.poll(&mut self.parts) | self.work_if_any()) {
            self.parts.has_idled = true;
            times -= 1;
            if times == 0 {
                return false;
            }
        }
        let done = self.done();
        (done.events, done.sleepers.is_spent) = (done.events + 1, true);
        true
    }

    /// Does what the parts have queued. Tells whether any of it could be done.
    #[inline]
    pub fn work_if_any(&mut self) -> bool {
        self.done().has_work && self.work()
    }

    #[inline(never)]
    pub fn work(&mut self) -> bool {
        let mut worked = false;
        loop {
            let Parts { transport, connections, job, .. } = &mut self.parts;
            if let Some((link, cause)) = transport.ended.pop() {
                self.drop_peer(link, cause);
            } else if let Some((id, error)) = transport.to_settle.pop() {
                self.settle(id, error);
            } else if std::mem::take(&mut transport.done.strays.has_new_refusal) {
                self.departures.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            } else if let Some(id) = transport.done.for_pairs.pop_front() {
                self.parts.pairs().retire(id);
            } else if let Some(id) = transport.done.counters.triggered.pop_front() {
                self.launch(id);
            } else if !connections.manager.actions.is_empty() {
                self.parts.pairs().act(&mut self.port);
            } else if let Some(id) = connections.stirred.pop_front() {
                self.parts.pairs().attend(&mut self.port, id);
            } else if job.as_ref().is_some_and(|job| job.has_work()) {
                self.serve_roster();
            } else {
                transport.ease();
                let moved = transport.has_pending() && transport.flush(&mut self.port);
                worked |= moved;
                let done = &mut transport.done;
                if !moved || done.for_pairs.is_empty() && done.counters.triggered.is_empty() {
                    done.events += u64::from(worked);
                    transport.done.has_work = transport.has_pending();
                    return worked;
                }
            }
            worked = true;
        }
    }

    /// Has `waker` woken by `operation`, or else by anything that happens from now on. Returns a
    /// waker that this made needless, for the caller to drop outside the lock.
    pub fn sleep(&mut self, waker: Waker, operation: Option<Id>) -> Option<Waker> {
        self.notice_events();
        let done = self.done();
        // Only an operation with options looks for its future as it completes.
        operation.and_then(|id| done.operations.get(id)).map(Operation::options);
        let needless = done.sleepers.add(waker, operation);
        if !done.sleepers.is_armed {
            self.arm();
        }
        needless
    }

    /// Arms the devices and looks once more. Tells whether all is quiet.
    pub fn arm(&mut self) -> bool {
        self.notice_events();
        let sleepers = &mut self.done().sleepers;
        (sleepers.is_armed, sleepers.is_watched, sleepers.is_spent) = (true, true, false);
        self.port.arm();
        !self.progress()
    }

    pub fn disarm(&mut self) {
        self.done().sleepers.is_armed = false;
        self.port.disarm();
    }

    fn notice_events(&mut self) -> bool {
        let done = self.done();
        done.sleepers.notice(done.events, done.inbox.needs_a_thread())
    }

    #[cold]
    pub fn alarms(&mut self) -> Alarms {
        // While the helper sleeps, nobody else would do what the last call left queued.
        self.work_if_any();
        let helper = self.notice_events()
            || self.port.needs_a_poll() && std::mem::take(&mut self.done().sleepers.is_armed);
        Alarms { wakers: self.done().sleepers.take_due(), helper }
    }

    /// Whether a sleeper will still be asleep after the next [`alarms`](Self::alarms).
    pub fn has_sleepers(&mut self) -> bool {
        self.notice_events();
        !self.done().sleepers.is_empty()
    }

    pub fn stats(&self) -> Stats {
        let (local, network) = self.port.stats_by_device();
        let Parts { transport, mq, .. } = &self.parts;
        let mut expected = Traffic::default();
        (expected.messages, expected.bytes) = (mq.expected, mq.expected_bytes);
        Stats {
            local,
            network,
            received: self.parts.received(),
            expected,
            unexpected: mq.unexpected_traffic,
            peers: transport.peers.count(),
            unexpected_bytes: transport.flow.unexpected_bytes,
            announcements: transport.flow.announcements,
            spilled_bytes: transport.flow.bounced_bytes,
        }
    }
}
