//! Starting sends and receives.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use tagwire::{Buffer, Claimed, Match, Op, Tag};

use super::{call, required};
use crate::abi::{Code, MQ_FLAG_SENDSYNC, MQ_IRECV_FP, MQ_ISEND_FP, TagWords};
use crate::fault::{Fault, Outcome};
use crate::handle::{EpHandle, EpPointer, RequestHandle};
use crate::peers::Epaddr;

#[inline(always)]
fn tag_of(words: Option<&TagWords>) -> Outcome<Tag> {
    // The caller has probably just stored them one by one, and a wider load would wait for that.
    required(words, "a tag").map(|words| {
        // SAFETY: each pointer comes from a reference, so it is aligned and readable.
        [0, 1, 2].map(|word| unsafe { (&raw const words[word]).read_volatile() }).into()
    })
}

/// What a 96-bit receive or probe accepts. A null source is any.
#[inline(always)]
pub fn match_of(
    source: Option<&Epaddr>,
    tag: Option<&TagWords>,
    mask: Option<&TagWords>,
) -> Outcome<Match> {
    let wanted = Match::masked(tag_of(tag)?, tag_of(mask)?);
    Ok(source.map_or(wanted, |source| wanted.from_peer(source.peer)))
}

/// The start and length of a buffer. Only an empty one may be null.
#[inline(always)]
fn check_buffer(start: *const u8, len: u32) -> Outcome<(*mut u8, usize)> {
    let start = match NonNull::new(start.cast_mut()) {
        Some(start) => start,
        None => {
            std::hint::cold_path();
            (len == 0).then(NonNull::dangling).ok_or_else(|| Fault::null("the buffer"))?
        }
    };
    Ok((start.as_ptr(), len as usize))
}

/// # Safety
/// The endpoint must stay open, and `len` bytes at `start` unchanged, until this returns.
#[inline(always)]
unsafe fn send(
    mq: EpHandle,
    to: Option<&Epaddr>,
    flags: u32,
    tag: Tag,
    start: *const u8,
    len: u32,
) -> Outcome {
    let (start, len) = check_buffer(start, len)?;
    // SAFETY: the endpoint stays open, and the bytes unchanged, until this returns.
    let (ep, bytes) = unsafe { (mq.get()?, std::slice::from_raw_parts(start, len)) };
    let peer = required(to, "dest")?.peer;
    let outcome = match flags & MQ_FLAG_SENDSYNC {
        0 => ep.endpoint.send(peer, tag, bytes),
        _ => send_sync(&ep.endpoint, peer, tag, bytes),
    };
    outcome.map(|()| Code::OK).map_err(|error| ep.fault(error))
}

/// Out of line, to keep the plain send small.
#[inline(never)]
fn send_sync(
    endpoint: &tagwire::Endpoint,
    peer: tagwire::Peer,
    tag: Tag,
    bytes: &[u8],
) -> Result<(), tagwire::Error> {
    endpoint.send_sync(peer, tag, bytes)
}

/// # Safety
/// The endpoint must stay open until this returns, and the bytes unchanged until the request ends.
#[inline(always)]
unsafe fn isend(
    mq: EpHandle,
    to: Option<&Epaddr>,
    flags: u32,
    tag: Tag,
    (start, len): (*const u8, u32),
    context: *mut c_void,
    request: Option<&mut RequestHandle>,
) -> Outcome {
    let (peer, request) = (required(to, "dest")?.peer, required(request, "req")?);
    let (start, len) = check_buffer(start, len)?;
    // SAFETY: the endpoint is open now, and the bytes outlast the request, which only reads them.
    let (ep, buffer) = unsafe { (mq.get()?, Buffer::from_raw(start, len)) };
    let mut op = Op::send(peer, tag, buffer).context(context.expose_provenance() as u64);
    if flags & MQ_FLAG_SENDSYNC != 0 {
        op = op.synchronous();
    }
    *request = mq.send_request(ep.endpoint.post(op).into_id());
    Ok(Code::OK)
}

/// # Safety
/// The endpoint must stay open until this returns. Nothing else may use the bytes until the request
/// ends.
#[inline(always)]
unsafe fn irecv(
    mq: EpHandle,
    wanted: Match,
    (start, len): (*mut u8, u32),
    context: *mut c_void,
    request: Option<&mut RequestHandle>,
) -> Outcome {
    let ((start, len), request) = (check_buffer(start, len)?, required(request, "req")?);
    // SAFETY: the endpoint is open now, and the bytes are the request's alone for as long as it
    // lasts.
    let (ep, buffer) = unsafe { (mq.get()?, Buffer::from_raw_mut(start, len)) };
    let op = Op::recv(wanted, buffer).context(context.expose_provenance() as u64);
    *request = mq.request(ep.endpoint.post(op).into_id());
    Ok(Code::OK)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_send2(
    mq: EpHandle,
    to: Option<&Epaddr>,
    flags: u32,
    tag: Option<&TagWords>,
    start: *const u8,
    len: u32,
) -> Code {
    // SAFETY: the program keeps the endpoint open, and `len` bytes at `start` unchanged, during the
    // call.
    call(
        mq,
        #[inline(always)]
        || unsafe { send(mq, to, flags, tag_of(tag)?, start, len) },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_isend2(
    mq: EpHandle,
    to: Option<&Epaddr>,
    flags: u32,
    tag: Option<&TagWords>,
    start: *const u8,
    len: u32,
    context: *mut c_void,
    request: Option<&mut RequestHandle>,
) -> Code {
    // SAFETY: the program keeps the endpoint open during the call, and `len` bytes at `start`
    // unchanged until it has collected the request.
    call(
        mq,
        #[inline(always)]
        || unsafe { isend(mq, to, flags, tag_of(tag)?, (start, len), context, request) },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_irecv2(
    mq: EpHandle,
    source: Option<&Epaddr>,
    tag: Option<&TagWords>,
    mask: Option<&TagWords>,
    _flags: u32,
    start: *mut u8,
    len: u32,
    context: *mut c_void,
    request: Option<&mut RequestHandle>,
) -> Code {
    // SAFETY: the program keeps the endpoint open during the call, and leaves `len` bytes at
    // `start` to the request until it has collected that.
    call(
        mq,
        #[inline(always)]
        || unsafe { irecv(mq, match_of(source, tag, mask)?, (start, len), context, request) },
    )
}

/// The vendor's variant for use within a handler. Here every call is fit for that.
#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_fp_msg(
    _ep: EpPointer,
    mq: EpHandle,
    peer: Option<&Epaddr>,
    tag: Option<&TagWords>,
    mask: Option<&TagWords>,
    flags: u32,
    start: *mut u8,
    len: u32,
    context: *mut c_void,
    kind: c_int,
    request: Option<&mut RequestHandle>,
) -> Code {
    // SAFETY: the program lends the buffer as it would to the call that `kind` names.
    unsafe {
        match kind {
            MQ_ISEND_FP => psm2_mq_isend2(mq, peer, flags, tag, start, len, context, request),
            MQ_IRECV_FP => psm2_mq_irecv2(mq, peer, tag, mask, flags, start, len, context, request),
            _ => call(mq, || Err(Fault::parameter("fp_type is neither a send nor a receive"))),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_mq_imrecv(
    mq: EpHandle,
    _flags: u32,
    start: *mut u8,
    len: u32,
    context: *mut c_void,
    request: Option<&mut RequestHandle>,
) -> Code {
    call(mq, || {
        let ((start, len), request) = (check_buffer(start, len)?, required(request, "req")?);
        // SAFETY: the program keeps the endpoint open during the call, and leaves `len` bytes at
        // `start` to the request until it has collected that.
        let (ep, buffer) = unsafe { (mq.get()?, Buffer::from_raw_mut(start, len)) };
        let message = request.claimed_at(mq).and_then(|id| Claimed::from_id(&ep.endpoint, id));
        let message = message.ok_or_else(|| Fault::parameter("req is not from a matched probe"))?;
        let op = Op::recv_claimed(message, buffer).context(context.expose_provenance() as u64);
        *request = mq.request(ep.endpoint.post(op).into_id());
        Ok(Code::OK)
    })
}

twins! {
    fn psm2_mq_send / psm_mq_send(
        mq: EpHandle, to: Option<&Epaddr>, flags: u32, tag: u64, start: *const u8, len: u32,
    ) -> Code {
        // SAFETY: the program keeps the endpoint open, and `len` bytes at `start` unchanged, during
        // the call.
        call(mq, || unsafe { send(mq, to, flags, tag.into(), start, len) })
    }

    fn psm2_mq_isend / psm_mq_isend(
        mq: EpHandle, to: Option<&Epaddr>, flags: u32, tag: u64, start: *const u8, len: u32,
        context: *mut c_void, request: Option<&mut RequestHandle>,
    ) -> Code {
        // SAFETY: the program keeps the endpoint open during the call, and `len` bytes at `start`
        // unchanged until it has collected the request.
        call(mq, || unsafe { isend(mq, to, flags, tag.into(), (start, len), context, request) })
    }

    fn psm2_mq_irecv / psm_mq_irecv(
        mq: EpHandle, tag: u64, mask: u64, _flags: u32, start: *mut u8, len: u32,
        context: *mut c_void, request: Option<&mut RequestHandle>,
    ) -> Code {
        // SAFETY: the program keeps the endpoint open during the call, and leaves `len` bytes at
        // `start` to the request until it has collected that.
        call(mq, || unsafe { irecv(mq, Match::masked(tag, mask), (start, len), context, request) })
    }
}
