//! Posting work requests. The header calls these through the context, having followed the queue
//! pair's pointer to get there.

use std::ffi::c_int;

use tagwire::connection::{DatagramAddress, Work};
use tagwire::{Atomic, AtomicOp, Buffer, Datatype, Endpoint, Error, Failure};
use tagwire_compat::objects::Object;
use tagwire_compat::{lock, memory};
use zerocopy::IntoBytes;

use super::memory::Domain;
use super::pair::{Pair, Transport};
use super::path::{HANDLES, route_header};
use super::shared::Shared;
use super::{MAX_MESSAGE, MTU};
use crate::abi::verbs::*;
use crate::call::*;

const BAD_KEY: Error = Error::Invalid("a segment lies outside its key's region");

/// Posts each request of a list, and names the first that cannot be.
#[inline(always)]
unsafe fn post_list<T>(
    endpoint: &Endpoint,
    mut next: *mut T,
    bad: Out<'_, *mut T>,
    translate: impl Fn(&T) -> Result<(Work, *mut T)>,
    post: impl Fn(Work) -> std::result::Result<(), Failure>,
) -> c_int {
    let result = code(|| {
        require(!endpoint.is_inherited())?;
        // SAFETY: the caller gives a list.
        while let Some(request) = unsafe { next.as_ref() } {
            let (work, after) = translate(request)?;
            post(work).map_err(errno_of)?;
            next = after;
        }
        Ok(())
    });
    bad.filter(|_| result != 0).map(|bad| bad.write(next));
    result
}

/// Makes work of buffers. One that is missing fails it in its turn, as on a card.
#[inline(always)]
fn gather(
    mut buffers: impl Iterator<Item = Option<Buffer>>,
    start: impl FnOnce(Buffer) -> Work,
) -> Work {
    let work = match buffers.next() {
        Some(None) => return start(Buffer::default()).refused(BAD_KEY),
        first => start(first.flatten().unwrap_or_default()),
    };
    buffers.fold(work, |work, buffer| match buffer {
        Some(buffer) => work.followed_by(buffer),
        None => work.refused(BAD_KEY),
    })
}

#[inline(always)]
unsafe fn segments<'a>(list: *const Sge, count: c_int, limit: u32) -> Result<&'a [Sge]> {
    // SAFETY: the caller gives that many.
    unsafe { memory::slice(list, count) }.filter(|it| it.len() <= limit as usize).required()
}

#[inline(always)]
unsafe fn translate_recv(pd: &Domain, request: &RecvWr, limit: u32) -> Result<(Work, *mut RecvWr)> {
    // SAFETY: the caller gives a request whose list has as many segments as it says.
    let segments = unsafe { segments(request.sg_list, request.num_sge, limit) }?;
    let keys = lock(&pd.keys);
    let work = gather(segments.iter().map(|segment| keys.buffer(segment, true)), Work::recv);
    Ok((work.context(request.wr_id), request.next))
}

pub unsafe extern "C" fn post_recv(
    qp: &Object<Qp, Pair>,
    list: *mut RecvWr,
    bad: Out<'_, *mut RecvWr>,
) -> c_int {
    // SAFETY: the caller gives a list of requests, whose segments are as they say.
    unsafe {
        let translate = |request: &_| translate_recv(&qp.pd, request, qp.cap.max_recv_sge);
        post_list(qp.endpoint, list, bad, translate, |work| qp.queue_pair().post(work))
    }
}

pub unsafe extern "C" fn post_srq_recv(
    srq: &Object<Srq, Shared>,
    list: *mut RecvWr,
    bad: Out<'_, *mut RecvWr>,
) -> c_int {
    // SAFETY: the caller gives a list of requests, whose segments are as they say.
    unsafe {
        let translate = |request: &_| translate_recv(&srq.pd, request, srq.max_sge);
        post_list(srq.endpoint, list, bad, translate, |work| srq.queue.post(work))
    }
}

pub unsafe extern "C" fn post_send(
    qp: &Object<Qp, Pair>,
    list: *mut SendWr,
    bad: Out<'_, *mut SendWr>,
) -> c_int {
    // SAFETY: the caller gives a list of requests, whose segments are as they say. Each is posted
    // before this returns.
    unsafe {
        let translate = |request: &SendWr| {
            let segments = segments(request.sg_list, request.num_sge, qp.cap.max_send_sge)?;
            Ok((translate_send(qp, request, segments)?, request.next))
        };
        post_list(qp.endpoint, list, bad, translate, |work| qp.queue_pair().post(work))
    }
}

/// # Safety
/// The bytes of inline `segments` must stay valid until the work has been posted or dropped.
#[inline(always)]
pub unsafe fn translate_send(qp: &Pair, request: &SendWr, segments: &[Sge]) -> Result<Work> {
    let (has, opcode) = (|flag| request.send_flags & flag != 0, request.opcode);
    let len: u64 = segments.iter().map(|segment| u64::from(segment.length)).sum();
    let is_inline = has(IBV_SEND_INLINE) && !request.fills_its_segments();
    require(len <= if is_inline { qp.cap.max_inline_data } else { MAX_MESSAGE }.into())?;

    let keys = (!is_inline).then(|| lock(&qp.pd.keys));
    let buffers = segments.iter().map(|segment| match &keys {
        Some(keys) => keys.buffer(segment, request.fills_its_segments()),
        None => {
            let start = std::ptr::with_exposed_provenance(segment.addr as usize);
            // SAFETY: inline bytes are valid until the work is posted, and the work is marked as copied.
            Some(unsafe { Buffer::from_raw(start, segment.length as usize) })
        }
    });
    let (key, offset) = (request.key.into(), request.target);
    let work = match (opcode, &qp.transport) {
        (IBV_WR_SEND | IBV_WR_SEND_WITH_IMM, Transport::Reliable(_)) => gather(buffers, Work::send),
        (IBV_WR_SEND | IBV_WR_SEND_WITH_IMM, Transport::Datagrams(_)) => {
            require(len <= MTU as u64)?;
            let to = datagram_address(qp, request)?;
            let header = route_header(qp.endpoint.address(), to.address, len as usize);
            gather([Some(header.into())].into_iter().chain(buffers), Work::send).to(to)
        }
        (_, Transport::Datagrams(_)) => return Err(Errno::INVAL),
        (IBV_WR_RDMA_READ, _) => gather(buffers, |buffer| Work::read(key, offset, buffer)),
        (IBV_WR_RDMA_WRITE | IBV_WR_RDMA_WRITE_WITH_IMM, _) => {
            gather(buffers, |buffer| Work::write(key, offset, buffer))
        }
        (IBV_WR_ATOMIC_FETCH_AND_ADD | IBV_WR_ATOMIC_CMP_AND_SWP, _) => {
            require(len == 8)?;
            let operands = [request.swap, request.compare_add()];
            let (op, operands) = match opcode {
                IBV_WR_ATOMIC_CMP_AND_SWP => (AtomicOp::CompareSwap, operands.as_bytes()),
                _ => (AtomicOp::Add, operands[1].as_bytes()),
            };
            let (key, atomic) = (request.atomic_key.into(), Atomic::new(op, Datatype::U64));
            gather(buffers, |results| Work::fetch_atomic(key, offset, atomic, operands, results))
        }
        _ => return Err(Errno::OPNOTSUPP),
    };
    let has_data = matches!(opcode, IBV_WR_SEND_WITH_IMM | IBV_WR_RDMA_WRITE_WITH_IMM);
    Ok(work
        .context(request.wr_id)
        .data(has_data.then(|| request.imm_data.into()))
        .quiet(!qp.signals_all && !has(IBV_SEND_SIGNALED))
        .synchronous(qp.connection().is_some())
        .fenced(has(IBV_SEND_FENCE))
        .solicited(has(IBV_SEND_SOLICITED))
        .copied(is_inline))
}

fn datagram_address(qp: &Pair, request: &SendWr) -> Result<DatagramAddress> {
    const USE_OWN_KEY: u32 = 1 << 31;
    let handle = HANDLES.get(std::ptr::without_provenance(request.target as usize)).required()?;
    let key = match request.remote_qkey {
        key if key & USE_OWN_KEY == 0 => key,
        _ => lock(&qp.settings).qkey,
    };
    Ok(DatagramAddress::new(handle.address, request.key, key))
}
