//! Completion queues and their channels.

use std::ffi::{c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::sync::Mutex;

use tagwire::connection::{CompletionQueue, Done, EventChannel, Notify};
use tagwire::{AtomicOp, Endpoint, Error, Kind};
use tagwire_compat::objects::{Held, Object, Table};
use tagwire_compat::process::Uninherited;
use tagwire_compat::{guard, memory};

use super::device::{device_of, is_exiting};
use super::path::explain_lid;
use super::{MAX_DEPTH, destroy};
use crate::abi::verbs::*;
use crate::call::*;

static CHANNELS: Uninherited<Table<CompChannel, EventChannel>> = Uninherited::new();
pub static QUEUES: Uninherited<Table<Cq, Queue>> = Uninherited::new();

pub struct Queue {
    pub queue: CompletionQueue,
    endpoint: &'static Endpoint,
    channel: Option<Held<CompChannel, EventChannel>>,
    events: Unacknowledged,
    /// From `ibv_start_poll` to `ibv_end_poll`, and the completion that is read meanwhile.
    pub polling: Section,
    pub current: Mutex<Wc>,
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_comp_channel(context: *mut Context) -> *mut CompChannel {
    pointer(|| {
        let channel = device_of(context).and_then(|_| new_channel())?;
        let public = CompChannel { context, fd: channel.as_raw_fd(), refcnt: 0 };
        Ok(CHANNELS.insert(public, channel).pointer())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_comp_channel(channel: *mut CompChannel) -> c_int {
    code(|| {
        note_destroyed(channel);
        destroy(&CHANNELS, channel)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_cq(
    context: *mut Context,
    cqe: c_int,
    cq_context: *mut c_void,
    channel: *mut CompChannel,
    vector: c_int,
) -> *mut Cq {
    pointer(|| {
        require((1..=MAX_DEPTH as c_int).contains(&cqe) && vector == 0)?;
        let endpoint = &device_of(context)?.endpoint;
        let queue = endpoint.completion_queue().map_err(errno_of)?;
        let public = Cq { context, channel, cq_context, cqe, ..Default::default() };
        let channel = (!channel.is_null()).then(|| CHANNELS.get(channel).required());
        let channel = channel.transpose()?.map(Object::hold);
        let (events, polling, current) = Default::default();
        let cq =
            QUEUES.insert(public, Queue { queue, endpoint, channel, events, polling, current });
        cq.queue.set_channel(cq.channel.as_deref().map(|it| &**it), cq.pointer().addr() as u64);
        Ok(cq.pointer())
    })
}

/// A queue grows as needed, so its size is only recorded.
#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: *mut Cq, cqe: c_int) -> c_int {
    code(|| {
        require((1..=MAX_DEPTH as c_int).contains(&cqe))?;
        let cq = QUEUES.get(cq).required()?;
        require(cq.queue.waiting() <= cqe as usize)?;
        cq.edit(|cq| cq.cqe = cqe);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_cq(cq: *mut Cq) -> c_int {
    code(|| {
        if let Some(cq) = QUEUES.get(cq).filter(|cq| !cq.is_held()) {
            cq.queue.set_channel(None, 0);
            cq.events.close();
        }
        destroy(&QUEUES, cq)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ibv_get_cq_event(
    channel: *mut CompChannel,
    cq_out: *mut *mut Cq,
    context_out: *mut *mut c_void,
) -> c_int {
    blocking(|| {
        require(!cq_out.is_null() && !context_out.is_null())?;
        let Some(channel) = CHANNELS.get(channel) else { return without_channel(channel) };
        let context = match next_event(&channel)? {
            Step::Done(event) => event.context as usize,
            Step::Sleep(fd) => return Ok(Step::Sleep(fd)),
        };
        let Some(cq) =
            QUEUES.get(std::ptr::without_provenance(context)).filter(|cq| cq.events.add())
        else {
            return Ok(Step::Sleep(channel.as_raw_fd()));
        };
        // SAFETY: the caller gives places for both.
        unsafe { (*cq_out, *context_out) = (cq.pointer(), cq.edit(|cq| cq.cq_context)) };
        Ok(Step::Done(()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: *mut Cq, count: u32) {
    QUEUES.get(cq).inspect(|cq| cq.events.acknowledge(count as usize));
}

/// The header has followed the queue's pointer to get here, as for [`poll_cq`].
pub extern "C" fn req_notify_cq(cq: &Object<Cq, Queue>, solicited_only: c_int) -> c_int {
    code(|| {
        require(!cq.endpoint.is_inherited())?;
        cq.queue.arm(if solicited_only == 0 { Notify::Any } else { Notify::Solicited });
        Ok(())
    })
}

pub unsafe extern "C" fn poll_cq(
    cq: &Object<Cq, Queue>,
    room: c_int,
    out: *mut MaybeUninit<Wc>,
) -> c_int {
    guard(-libc::EIO, || {
        // SAFETY: the caller has that much room.
        let slots = unsafe { memory::slice_mut(out, room) };
        let Some(slots) = slots.filter(|_| !cq.endpoint.is_inherited()) else {
            return -libc::EINVAL;
        };
        // A card takes long to give up on a peer that has left. So a program gets its last
        // successes without the failures of any surplus work, and can stop at them.
        let mut has_succeeded = false;
        let completions = std::iter::from_fn(|| {
            let done = if has_succeeded { cq.queue.poll_success() } else { cq.queue.poll() }?;
            has_succeeded |= done.error.is_none();
            (!is_exiting()).then_some(done)
        });
        slots.iter_mut().zip(completions).map(|(slot, done)| slot.write(entry(&done))).count()
            as c_int
    })
}

#[inline]
fn entry(done: &Done) -> Wc {
    let opcode = match done.kind {
        Kind::Receive => IBV_WC_RECV,
        Kind::RemoteWrite => IBV_WC_RECV_RDMA_WITH_IMM,
        Kind::Read => IBV_WC_RDMA_READ,
        Kind::Write => IBV_WC_RDMA_WRITE,
        Kind::Atomic if done.atomic == Some(AtomicOp::Add) => IBV_WC_FETCH_ADD,
        Kind::Atomic => IBV_WC_COMP_SWAP,
        _ => IBV_WC_SEND,
    };
    let is_receive = opcode & IBV_WC_RECV != 0;
    let status = match done.error {
        None => IBV_WC_SUCCESS,
        Some(Error::Peer { address, .. }) if !is_receive => {
            explain_lid(address);
            IBV_WC_RETRY_EXC_ERR
        }
        Some(Error::Peer { .. } | Error::Disconnected | Error::Timeout | Error::Closed) => {
            IBV_WC_WR_FLUSH_ERR
        }
        Some(Error::NoReceive) => IBV_WC_RNR_RETRY_EXC_ERR,
        Some(Error::Misaligned) => IBV_WC_REM_INV_REQ_ERR,
        Some(Error::Refused) => IBV_WC_REM_OP_ERR,
        Some(Error::Truncated { .. }) if !is_receive => IBV_WC_REM_INV_REQ_ERR,
        Some(Error::Truncated { .. } | Error::Limit { .. }) => IBV_WC_LOC_LEN_ERR,
        Some(Error::Invalid(_)) => IBV_WC_LOC_PROT_ERR,
        Some(Error::UnknownKey | Error::OutOfRange | Error::AccessDenied) => IBV_WC_REM_ACCESS_ERR,
        Some(_) => IBV_WC_GENERAL_ERR,
    };
    let data = done.data.filter(|_| is_receive);
    Wc {
        wr_id: done.context,
        status,
        opcode,
        byte_len: done.len as u32,
        imm_data: data.unwrap_or(0) as u32,
        qp_num: done.number,
        src_qp: done.source.map_or(0, |(_, number)| number),
        slid: done.source.map_or(0, |(address, _)| address.port()),
        wc_flags: data.map_or(0, |_| IBV_WC_WITH_IMM) | done.source.map_or(0, |_| IBV_WC_GRH),
        ..Default::default()
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_wc_status_str(status: u32) -> *const c_char {
    match status {
        IBV_WC_SUCCESS => c"success",
        IBV_WC_LOC_LEN_ERR => c"local length error",
        IBV_WC_LOC_PROT_ERR => c"local protection error",
        IBV_WC_WR_FLUSH_ERR => c"work request flushed",
        IBV_WC_REM_ACCESS_ERR => c"remote access error",
        IBV_WC_REM_INV_REQ_ERR => c"remote invalid request error",
        IBV_WC_REM_OP_ERR => c"remote operation error",
        IBV_WC_RETRY_EXC_ERR => c"transport retry counter exceeded",
        IBV_WC_RNR_RETRY_EXC_ERR => c"RNR retry counter exceeded",
        IBV_WC_GENERAL_ERR => c"general error",
        _ => c"unknown",
    }
    .as_ptr()
}
