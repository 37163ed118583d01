//! The protocol: everything that an endpoint does under its lock.
//!
//! Each part owns its state, and calls only those below it:
//!
//! | Part | Keeps |
//! |---|---|
//! | [`Engine`], `dispatch`, `cancel`, `awaited` | The port. They start operations, hand out arrivals, end what must end early, and say which peers to probe |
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
pub mod transport;
pub mod waiters;

use std::mem::ManuallyDrop;
use std::num::NonZeroU8;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::task::Waker;

use slab::Slab;
use tagwire_driver::context::Contexts;
use tagwire_driver::{Port, View};
use tagwire_os::likely;

use self::completion::Completions;
use self::connection::Pairs;
use self::dispatch::Parts;
use self::groups::Groups;
use self::operation::{Operation, Stage, Target};
use self::transport::Transport;
use self::waiters::Waiter;
use crate::arena::Id;
use crate::config::Limits;
use crate::header::Packet;
use crate::{Error, Kind, Peer, Stats, Traffic};

/// Copying this many bytes takes over ten times as long as waiting a microsecond for the receiver.
const LONG: usize = 128 << 10;
/// The most polls that starting such a send makes. Each copies up to 256 KiB.
const FOLLOWING_POLLS: usize = 64;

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

    /// Whether there is a free slot for an operation.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.parts.transport.done.operations.has_room()
    }

    /// Gives a slot to an operation that [is plain](Operation::is_plain), once there
    /// [is room](Self::has_room), and starts it if that takes no call. If not, [`launch_new`] is next.
    ///
    /// [`launch_new`]: Self::launch_new
    #[inline(always)]
    pub fn try_start(&mut self, mut operation: ManuallyDrop<Operation>) -> (Id, bool) {
        let Operation { kind, target, peer, packet, len, awaits_ack, .. } = *operation;
        let Self { port, parts: Parts { transport, mq, .. }, .. } = self;
        operation.is_plain = true;
        operation.stage = if kind == Kind::Receive { Stage::Posted } else { Stage::Deferred };
        let (id, operation) = transport.done.operations.insert_into_room(operation);
        let is_started = match kind {
            Kind::Receive => self.takes_fast_path && mq.try_post(transport, id, peer),
            Kind::Send if !awaits_ack => {
                let Transport { peers, flow, .. } = transport;
                let bytes = operation.buffer.view().take(len);
                let is_sent = peers.try_send_short(port, flow, peer, packet, bytes);
                if is_sent
                    && !transport.done.lists.add_plain(
                        id,
                        operation,
                        target,
                        &mut transport.done.events,
                    )
                {
                    std::hint::cold_path();
                    transport.done.complete_slowly(id);
                }
                is_sent
            }
            _ => false,
        };
        (id, likely(is_started))
    }

    /// The rest of starting a receive.
    #[inline(always)]
    pub fn launch_receive(&mut self, id: Id) {
        if !likely(self.takes_fast_path) {
            self.note(id);
        }
        let Parts { transport, mq, .. } = &mut self.parts;
        if !likely(mq.try_take_waiting(transport, id)) {
            mq.receive(transport, id);
        }
        self.work_if_any();
    }

    /// The same for anything else.
    #[inline(always)]
    pub fn launch_new(&mut self, id: Id) {
        let transport = &mut self.parts.transport;
        let operation = &transport.done.operations[id];
        if operation.options.is_none() && transport.try_send_whole(&mut self.port, operation) {
            transport.done.complete(id);
            self.work_if_any();
            return;
        }
        let is_access = operation.options.is_none() && operation.is_access();
        if !self.takes_fast_path {
            self.note(id);
        }
        match is_access {
            true => self.parts.transport.start_access(&mut self.port, id),
            false => self.launch(id),
        }
        self.work_if_any();
        let operation = self.done().operations.view(id);
        if operation.is_some_and(|it| it.kind == Kind::Send && it.stage == Stage::Sent) {
            self.follow_up(id);
        }
    }

    /// Polls after a send has been announced, as the answers to earlier ones may have come.
    ///
    /// A long message on this host moves only while the sender polls. So if its receiver is ready,
    /// it is copied now, while its bytes are in the cache, and not after the program's next step.
    fn follow_up(&mut self, id: Id) {
        let Operation { peer, len, .. } = self.done().operations[id];
        if len < LONG || !Port::is_local(peer.link()) {
            self.progress();
            return;
        }
        for _ in 0..FOLLOWING_POLLS {
            let microseconds = match self.done().operations.view(id).map(|it| it.stage) {
                Some(Stage::Sent) => 1,
                Some(Stage::Moving) => (len / LONG).min(8) as u32,
                _ => return,
            };
            if !self.poll(microseconds * self.port.polls_in_a_microsecond()) {
                return;
            }
        }
    }

    /// Starts any operation. A send that is over at once takes no slot unless somebody is to read
    /// its record.
    pub fn start(&mut self, operation: Operation) -> Id {
        let transport = &mut self.parts.transport;
        if operation.target == Target::Detached
            && operation.options.is_none()
            && transport.try_send_whole(&mut self.port, &operation)
        {
            transport.done.forget(operation);
            self.work_if_any();
            return Id::NONE;
        }
        let refusal = operation.error().or_else(|| transport.done.check_room().err());
        let trigger = operation.options.as_ref().and_then(|options| options.trigger);
        let is_plain = operation.may_be_plain();
        let id = transport.done.operations.insert(Operation { is_plain, ..operation });
        match (refusal, trigger) {
            (Some(_), _) => self.settle(id, refusal),
            (None, Some((counter, threshold))) => {
                self.note(id);
                self.defer(id, counter, threshold);
            }
            (None, None) => self.launch_new(id),
        }
        self.work_if_any();
        id
    }

    fn note(&mut self, id: Id) {
        self.groups.note(id, &self.parts.transport.done.operations);
        let Parts { transport, mq, .. } = &self.parts;
        self.takes_fast_path =
            !transport.is_closing && !self.groups.is_indexing() && mq.broken.is_empty();
    }

    /// Cancels one operation of `group` that has this context, if any can be.
    pub fn cancel_in(&mut self, group: NonZeroU8, context: u64) -> bool {
        self.takes_fast_path = false;
        while let Some(id) = self.groups.take(group, context, &self.parts.transport.done.operations)
        {
            if self.cancel(id) {
                return true;
            }
        }
        false
    }

    /// Leaves an operation to a counter. One that cannot start now fails as it would have, had its
    /// peer gone or the endpoint closed a moment later.
    fn defer(&mut self, id: Id, counter: Id, threshold: u64) {
        let Transport { done, peers, is_closed, .. } = self.transport();
        if done.counters.has_reached(counter, threshold) {
            return self.launch(id);
        }
        let operation = &mut done.operations[id];
        let current = match operation.peer {
            _ if *is_closed => Err(Error::Closed),
            peer if peer.life() == Peer::ANY.life() => Ok(peer),
            peer => peers.current(peer),
        };
        match current {
            Ok(peer) => operation.peer = peer,
            Err(error) => return self.settle(id, Some(error)),
        }
        done.counters.defer(id, counter, threshold, &done.operations);
    }

    fn launch(&mut self, id: Id) {
        let Parts { transport, mq, .. } = &mut self.parts;
        let Some(operation) =
            transport.done.operations.get(id).filter(|it| it.stage == Stage::Deferred)
        else {
            return;
        };
        if let Err(error) = operation.join_segments() {
            return self.settle(id, Some(error));
        }
        match (operation.kind, operation.options.as_mut().and_then(|it| it.claim.take())) {
            (_, Some(claim)) => match mq.take_claimed(claim) {
                Some(arrival) => mq.deliver(transport, id, arrival),
                None => transport
                    .done
                    .fail(id, Error::Invalid("the claimed message has been taken already")),
            },
            (Kind::Receive, _) => mq.receive(transport, id),
            (Kind::MultiReceive, _) => mq.receive_many(transport, id),
            (Kind::Send, _) if let Some(error) = mq.verdict(operation.packet, operation.peer) => {
                transport.done.fail(id, error);
            }
            (Kind::Read | Kind::Write | Kind::Atomic, _) => {
                transport.start_access(&mut self.port, id)
            }
            _ => transport.enqueue(id),
        }
    }

    /// Sends a short message or an active message, or copies it to the bounce buffer.
    #[inline]
    pub fn inject(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Result<(), Error> {
        if !self.parts.transport.may_send(packet) {
            return Err(Error::Busy);
        }
        match self.parts.transport.try_send(&mut self.port, peer, packet, payload) {
            true => Ok(()),
            false => self.bounce(peer, packet, payload),
        }
    }

    #[cold]
    #[inline(never)]
    fn bounce(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Result<(), Error> {
        let link = self.transport().peers.current(peer)?.link();
        // There may be fresh credit, or flags to read.
        self.transport().mark_pending(link);
        self.progress();
        let Self { port, parts: Parts { transport, .. }, .. } = self;
        let peer = transport.peers.current(peer)?;
        if transport.is_shaking_hands(peer) {
            return Err(Error::Busy);
        }
        if !transport.try_send(port, peer, packet, payload) {
            transport.bounce(port, peer, packet, payload)?;
            self.work();
        }
        Ok(())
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
