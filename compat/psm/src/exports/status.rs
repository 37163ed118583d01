//! The three forms in which a program learns how an operation went.

use std::ffi::c_void;

use tagwire::{Completion, Peer, Record, Tag};

use crate::abi::{Code, Status, Status2, UserRequest};
use crate::endpoint::Ep;
use crate::fault::code_of;

/// A status in its 64-bit or its 96-bit form.
pub trait Form: Send + Sized {
    fn new(ep: &Ep, status: &tagwire::Status, context: u64, error_code: Code) -> Self;

    #[inline(always)]
    fn of(ep: &Ep, record: &Record<'_>) -> Self {
        let code =
            if record.has_failed() { record.error().map_or(Code::OK, code_of) } else { Code::OK };
        Self::new(ep, &record.status(), record.context(), code)
    }
}

/// Null for a receive from any peer that never matched.
#[inline(always)]
fn peer_of(ep: &Ep, status: &tagwire::Status) -> *const c_void {
    match status.peer == Peer::default() {
        true => std::ptr::null(),
        false => ep.peers.entry(status.peer).as_ptr(),
    }
}

#[inline(always)]
fn words_of(tag: Tag) -> [u32; 4] {
    let [low, middle, high] = tag.into();
    [low, middle, high, 0]
}

/// A peer that is not a PSM program can send more than 32 bits count.
#[inline(always)]
fn length_of(len: usize) -> u32 {
    len.try_into().unwrap_or(u32::MAX)
}

#[inline(always)]
fn pointer_of(context: u64) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(context as usize)
}

// SAFETY: a status only carries its pointers for the program, and never follows them.
unsafe impl Send for Status {}
// SAFETY: as above.
unsafe impl Send for Status2 {}

impl Form for Status {
    #[inline(always)]
    fn new(_: &Ep, status: &tagwire::Status, context: u64, error_code: Code) -> Self {
        Self {
            msg_tag: status.tag.low,
            msg_length: length_of(status.message_len),
            nbytes: length_of(status.len),
            error_code,
            context: pointer_of(context),
        }
    }
}

impl Form for Status2 {
    #[inline(always)]
    fn new(ep: &Ep, status: &tagwire::Status, context: u64, error_code: Code) -> Self {
        Self {
            msg_peer: peer_of(ep, status),
            before_tag: 0,
            msg_tag: words_of(status.tag),
            msg_length: length_of(status.message_len),
            nbytes: length_of(status.len),
            error_code,
            context: pointer_of(context),
            after_context: 0,
        }
    }
}

impl UserRequest {
    pub fn new(ep: &Ep, completion: &Completion, error_code: Code) -> Self {
        let status = &completion.status;
        Self {
            peer: peer_of(ep, status),
            before_tag: 0,
            tag: words_of(status.tag),
            tagsel: [0; 4],
            buf: completion.buffer.as_ptr(),
            buf_len: length_of(completion.buffer.len()),
            error_code,
            recv_msglen: length_of(status.len),
            send_msglen: length_of(status.message_len),
            context: pointer_of(completion.context),
            user_reserved: [0; 4],
        }
    }
}
