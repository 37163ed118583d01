//! Extended posting: the calls from `ibv_wr_start` to `ibv_wr_complete`. They build the requests
//! that `ibv_post_send` takes. The header calls them through the queue pair.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::Mutex;

use tagwire::connection::Work;
use tagwire_compat::objects::Object;
use tagwire_compat::{lock, memory};

use super::pair::{PAIRS, Pair};
use super::post::translate_send;
use crate::abi::verbs::*;
use crate::call::*;

type This = Object<Qp, Pair>;

/// The operations that a datagram pair can be made for, and those of a reliable one.
pub const DATAGRAM_OPS: u64 = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM;
pub const RELIABLE_OPS: u64 = DATAGRAM_OPS
    | IBV_QP_EX_WITH_RDMA_WRITE
    | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM
    | IBV_QP_EX_WITH_RDMA_READ
    | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;

#[derive(Default)]
pub struct Batch {
    section: Section,
    draft: Mutex<Draft>,
}

#[derive(Default)]
struct Draft {
    requests: Vec<Request>,
    segments: Vec<Sge>,
    /// Inline bytes are the program's again as soon as it has set them.
    inline: Vec<u8>,
    is_invalid: bool,
    work: Vec<Work>,
}

struct Request {
    head: SendWr,
    /// Its segments, or its inline bytes.
    data: Range<usize>,
}

// SAFETY: the pointers in `head` are null, and never followed.
unsafe impl Send for Request {}

/// Gives a queue pair the extended calls.
pub fn extend(qp: &mut Qp) {
    qp.wr_atomic_cmp_swp = compare_swap as *const ();
    qp.wr_atomic_fetch_add = fetch_add as *const ();
    qp.wr_rdma_read = read as *const ();
    qp.wr_rdma_write = write as *const ();
    qp.wr_rdma_write_imm = write_with_data as *const ();
    qp.wr_send = send as *const ();
    qp.wr_send_imm = send_with_data as *const ();
    qp.wr_set_ud_addr = set_address as *const ();
    qp.wr_set_inline_data = set_inline as *const ();
    qp.wr_set_inline_data_list = set_inline_list as *const ();
    qp.wr_set_sge = set_segment as *const ();
    qp.wr_set_sge_list = set_segments as *const ();
    qp.wr_start = start as *const ();
    qp.wr_complete = complete as *const ();
    qp.wr_abort = abort as *const ();
}

#[unsafe(no_mangle)]
extern "C" fn ibv_qp_to_qp_ex(qp: *mut Qp) -> *mut Qp {
    pointer(|| {
        let is_extended = PAIRS.get(qp).required()?.edit(|qp| !qp.wr_start.is_null());
        is_extended.then_some(qp).ok_or(Errno::OPNOTSUPP)
    })
}

extern "C" fn start(qp: &This) {
    qp.batch.section.enter();
}

extern "C" fn abort(qp: &This) {
    let draft = &mut *lock(&qp.batch.draft);
    draft.requests.clear();
    draft.segments.clear();
    draft.inline.clear();
    draft.work.clear();
    draft.is_invalid = false;
    qp.batch.section.leave();
}

/// Posts all of the batch, or none.
extern "C" fn complete(qp: &This) -> c_int {
    let result = code(|| {
        let Draft { requests, segments, inline, is_invalid, work } = &mut *lock(&qp.batch.draft);
        require(!*is_invalid && !qp.endpoint.is_inherited())?;
        for Request { head, data } in requests {
            let own;
            let segments = if head.send_flags & IBV_SEND_INLINE == 0 {
                &segments[data.clone()]
            } else {
                let addr = inline[data.clone()].as_ptr().expose_provenance() as u64;
                own = [Sge { addr, length: data.len() as u32, lkey: 0 }];
                &own
            };
            // SAFETY: inline bytes stay in the draft until the work has been posted or dropped.
            work.push(unsafe { translate_send(qp, head, segments) }?);
        }
        qp.queue_pair().post_all(work).map_err(errno_of)
    });
    abort(qp);
    result
}

fn add(qp: &This, opcode: u32, head: SendWr) {
    let (wr_id, flags) = qp.edit(|qp| (qp.wr_id, qp.wr_flags));
    let head = SendWr { wr_id, opcode, send_flags: flags & !IBV_SEND_INLINE, ..head };
    lock(&qp.batch.draft).requests.push(Request { head, data: 0..0 });
}

extern "C" fn send(qp: &This) {
    add(qp, IBV_WR_SEND, SendWr::default());
}

extern "C" fn send_with_data(qp: &This, imm_data: u32) {
    add(qp, IBV_WR_SEND_WITH_IMM, SendWr { imm_data, ..Default::default() });
}

extern "C" fn read(qp: &This, key: u32, target: u64) {
    add(qp, IBV_WR_RDMA_READ, SendWr { key, target, ..Default::default() });
}

extern "C" fn write(qp: &This, key: u32, target: u64) {
    add(qp, IBV_WR_RDMA_WRITE, SendWr { key, target, ..Default::default() });
}

extern "C" fn write_with_data(qp: &This, key: u32, target: u64, imm_data: u32) {
    add(qp, IBV_WR_RDMA_WRITE_WITH_IMM, SendWr { key, target, imm_data, ..Default::default() });
}

extern "C" fn compare_swap(qp: &This, atomic_key: u32, target: u64, expected: u64, swap: u64) {
    let head = SendWr { atomic_key, target, swap, ..Default::default() };
    add(qp, IBV_WR_ATOMIC_CMP_AND_SWP, head.with_compare_add(expected));
}

extern "C" fn fetch_add(qp: &This, atomic_key: u32, target: u64, addend: u64) {
    let head = SendWr { atomic_key, target, ..Default::default() };
    add(qp, IBV_WR_ATOMIC_FETCH_AND_ADD, head.with_compare_add(addend));
}

/// Changes the last request. What is wrong with that fails the batch when it is complete.
fn amend(qp: &This, change: impl FnOnce(&mut Request, &mut Vec<Sge>, &mut Vec<u8>) -> Option<()>) {
    let Draft { requests, segments, inline, is_invalid, .. } = &mut *lock(&qp.batch.draft);
    *is_invalid |= requests.last_mut().and_then(|last| change(last, segments, inline)).is_none();
}

extern "C" fn set_address(qp: &This, ah: *mut Ah, number: u32, qkey: u32) {
    amend(qp, |Request { head, .. }, _, _| {
        (head.target, head.key, head.remote_qkey) = (ah.addr() as u64, number, qkey);
        qp.connection().is_none().then_some(())
    });
}

extern "C" fn set_segment(qp: &This, lkey: u32, addr: u64, length: u32) {
    // SAFETY: that is one segment.
    unsafe { set_segments(qp, 1, &Sge { addr, length, lkey }) }
}

unsafe extern "C" fn set_segments(qp: &This, count: usize, list: *const Sge) {
    amend(qp, |request, segments, _| {
        (count <= qp.cap.max_send_sge as usize).then_some(())?;
        request.head.send_flags &= !IBV_SEND_INLINE;
        request.data = segments.len()..segments.len() + count;
        // SAFETY: the caller gives that many.
        segments.extend_from_slice(unsafe { memory::slice(list, count) }?);
        Some(())
    });
}

unsafe extern "C" fn set_inline(qp: &This, addr: *const u8, length: usize) {
    // SAFETY: that is one buffer, and the caller gives its bytes.
    unsafe { set_inline_list(qp, 1, &DataBuf { addr, length }) }
}

unsafe extern "C" fn set_inline_list(qp: &This, count: usize, list: *const DataBuf) {
    amend(qp, |request, _, inline| {
        let (start, limit) = (inline.len(), inline.len() + qp.cap.max_inline_data as usize);
        // SAFETY: the caller gives that many buffers.
        for buffer in unsafe { memory::slice(list, count) }? {
            (buffer.length <= limit - inline.len()).then_some(())?;
            // SAFETY: and their bytes.
            inline.extend_from_slice(unsafe { memory::slice(buffer.addr, buffer.length) }?);
        }
        request.head.send_flags |= IBV_SEND_INLINE;
        request.data = start..inline.len();
        (!request.head.fills_its_segments()).then_some(())
    });
}
