//! What sends, receives, reads, writes and atomics have in common.
//!
//! A send or receive of one buffer, with a completion entry and no other option, takes the fast
//! path, which is inlined into each call of `calls`. All else is put together out of line.

use std::ffi::c_void;
use std::sync::Arc;

use libc::iovec;
use tagwire::{Buffer, Op, Peer, Queue};

use super::{Direction, Enabled, Shared};
use crate::abi::*;
use crate::counter::Counter;
use crate::cq::CompletionQueue;
use crate::errno::{BAD_STATE, INVALID, NOT_CONNECTED, NOT_OFFERED, Result};
use crate::info::offer::MAX_SEGMENTS;
use crate::label::MAX_NUMBER;
use crate::name::Name;
use crate::object::AnyObject;
use crate::route::Use;
use crate::table::Entry;

/// Marks an inject, which has no completion unless it fails. It is no flag of libfabric's.
pub const SILENT: u64 = 1;
/// The flags that ask for nothing more than the fast path does. Programs pass those of a send to a
/// receive too, as other providers let them.
pub const FAST: u64 = FI_COMPLETION | FI_INJECT_COMPLETE | FI_REMOTE_CQ_DATA | FI_MORE;

/// No pointer is this, so `fi_cancel` finds no fence.
const FENCE_CONTEXT: u64 = u64::MAX;

/// What any transfer has.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    pub(super) segments: &'a [iovec],
    pub(super) address: u64,
    pub(super) context: *mut c_void,
    pub(super) flags: u64,
}

impl<'a> Transfer<'a> {
    /// # Safety
    /// The segments' memory is the provider's until the transfer completes, or with `FI_INJECT`
    /// for `'a`. With `FI_TRIGGER` or `FI_CLAIM`, the context is null or what the manual requires.
    #[inline(always)]
    pub unsafe fn new(
        segments: &'a [iovec],
        address: u64,
        context: *mut c_void,
        flags: u64,
    ) -> Result<Self> {
        INVALID.unless(segments.len() <= MAX_SEGMENTS)?;
        for segment in segments.iter().filter(|segment| segment.iov_base.is_null()) {
            std::hint::cold_path();
            INVALID.unless(segment.iov_len == 0 || flags & (FI_PEEK | FI_DISCARD) != 0)?;
        }
        Ok(Self { segments, address, context, flags })
    }

    #[inline(always)]
    pub(super) fn has(self, flags: u64) -> bool {
        self.flags & flags != 0
    }

    #[inline(always)]
    fn is_quiet(self, direction: &Direction) -> bool {
        self.has(SILENT) || direction.is_selective && !self.has(FI_COMPLETION)
    }

    pub fn len(self) -> usize {
        self.segments.iter().fold(0, |len, segment| len.saturating_add(segment.iov_len))
    }

    /// One segment, or nothing if there is no such.
    #[inline(always)]
    pub(super) fn buffer(self, index: usize) -> Buffer {
        // SAFETY: `new` was promised the memory, and only an inbound transfer writes it.
        self.segments.get(index).map_or_else(Buffer::default, |segment| unsafe {
            Buffer::from_raw_mut(segment.iov_base.cast(), segment.iov_len)
        })
    }

    /// The operation on all the segments, or with `FI_INJECT` on a copy of them.
    pub(super) fn on_segments<'o>(self, op: impl FnOnce(Buffer) -> Op<'o>) -> Op<'o> {
        let all = 0..self.segments.len();
        if !self.has(FI_INJECT) {
            return all
                .skip(1)
                .fold(op(self.buffer(0)), |op, index| op.followed_by(self.buffer(index)));
        }
        let mut copy = Vec::with_capacity(self.len());
        all.for_each(|index| copy.extend_from_slice(&self.buffer(index)));
        op(copy.into())
    }
}

/// Which of a direction's transfers take the fast path.
pub(super) struct FastPath {
    /// `None` if none does.
    queue: Option<Arc<CompletionQueue>>,
    /// The flags that a transfer must have, and those that it must or must not.
    required: u64,
    checked: u64,
}

impl FastPath {
    pub fn new(direction: &Direction, counter: &Option<Arc<Counter>>, is_capable: bool) -> Self {
        let required = if direction.is_selective { FI_COMPLETION } else { 0 };
        let queue = direction.queue.clone().filter(|_| is_capable && counter.is_none());
        Self { queue, required, checked: !FAST | required }
    }

    /// The queue for `transfer`, if it is one of them.
    #[inline(always)]
    pub fn queue_for(&self, transfer: Transfer<'_>) -> Option<&Queue> {
        let is_fast =
            transfer.segments.len() == 1 && transfer.flags & self.checked == self.required;
        self.queue.as_ref().filter(|_| is_fast).map(|queue| &queue.tagwire)
    }
}

impl Shared {
    /// The bindings, if the endpoint is enabled and has the capability for this role.
    #[inline(always)]
    pub(super) fn enabled_for(&self, role: u64) -> Result<&Enabled> {
        NOT_OFFERED.unless(self.caps & role != 0)?;
        self.enabled.get().ok_or(BAD_STATE)
    }

    /// The entry that an address stands for, and the receive context that it names.
    pub(super) fn look_up<'e>(
        &self,
        enabled: &'e Enabled,
        address: u64,
    ) -> Result<(&'e Entry, Name, u16)> {
        let (place, absent) = match self.connected {
            Some(_) => (Some((0, 0)), NOT_CONNECTED),
            None => (enabled.table.split(address), INVALID),
        };
        let (index, context) = place.ok_or(absent)?;
        let (entry, name) = enabled.table.get(index).ok_or(absent)?;
        INVALID.unless(name.number + context <= MAX_NUMBER)?;
        Ok((entry, name, name.number + context))
    }

    /// Holds back what follows for `peer` until the reads, writes and atomics before are complete,
    /// and with `covers_sends` this endpoint's sends too. It waits for the transfer's trigger.
    pub(super) fn fence(&self, peer: Peer, transfer: Transfer<'_>, covers_sends: bool) -> Result {
        let fence = Op::fence(peer).group(self.group).context(FENCE_CONTEXT);
        let fence = if covers_sends { fence.synchronous() } else { fence };
        if transfer.has(FI_TRIGGER) {
            return self.submit_triggered(fence, transfer);
        }
        self.domain.tagwire.submit(fence);
        Ok(())
    }

    /// What `FI_FENCE` asks for, if the transfer has it.
    pub(super) fn fence_before(&self, peer: Peer, transfer: Transfer<'_>) -> Result {
        match transfer.has(FI_FENCE) {
            true => self.fence(peer, transfer, self.caps & FI_SEND != 0),
            false => Ok(()),
        }
    }

    /// The fast path's way to start an operation.
    #[inline(always)]
    pub(super) fn submit_fast<'o>(&self, op: Op<'o>, transfer: Transfer<'_>, queue: &'o Queue) {
        queue.submit(op.context(transfer.context.addr() as u64).group(self.group));
    }

    /// Says who is to hear of the outcome, and starts the operation at once or at its trigger.
    pub(super) fn submit<'o>(
        &self,
        enabled: &Enabled,
        op: Op<'o>,
        transfer: Transfer<'_>,
        (direction, counter): (&'o Direction, Option<&'o Arc<Counter>>),
    ) -> Result {
        let mut op = op.context(transfer.context.addr() as u64);
        // An inject is the program's no longer, so neither cancelling nor closing takes it back.
        if !transfer.has(SILENT) {
            op = op.group(self.group);
        }
        let is_quiet = transfer.is_quiet(direction);
        if is_quiet {
            op = op.quiet();
        }
        if let Some(queue) = &direction.queue
            && !(is_quiet && enabled.serves_mpi && transfer.context.is_null())
        {
            op = op.queue(&queue.tagwire);
        }
        if let Some(counter) = counter {
            op = op.counter(&counter.tagwire);
        }
        if transfer.has(FI_TRIGGER) {
            return self.submit_triggered(op, transfer);
        }
        if transfer.has(FI_INJECT) {
            op = op.injected();
        }
        enabled.tagwire.submit(op);
        Ok(())
    }

    fn submit_triggered(&self, op: Op<'_>, transfer: Transfer<'_>) -> Result {
        // SAFETY: with this flag the context is null or a triggered one, whose counter is open.
        let (counter, threshold) = unsafe {
            let context =
                transfer.context.cast::<fi_triggered_context>().as_ref().ok_or(INVALID)?;
            INVALID.unless(context.event_type == FI_TRIGGER_THRESHOLD)?;
            (AnyObject::new(context.trigger.cntr), context.trigger.threshold)
        };
        let counter = counter.get::<Counter>().ok_or(INVALID)?;
        self.domain.check_same(&counter.domain)?;
        self.domain.tagwire.submit(op.after(&counter.tagwire, threshold));
        Ok(())
    }
}

impl Enabled {
    /// The domain and endpoint that an address stands for, if that is known without looking.
    #[inline(always)]
    pub(super) fn cached(&self, address: u64, purpose: Use) -> Option<(Peer, u16)> {
        let entry = self.table.entries.get(address)?;
        Some((entry.route.cached(&self.tagwire, purpose)?, entry.number()))
    }
}

/// Runs `rest` out of line. Its captures are copies, so the fast path's values stay in registers.
#[cold]
#[inline(never)]
pub(super) fn slowly(rest: impl FnOnce() -> Result) -> Result {
    rest()
}
