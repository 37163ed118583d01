//! The data transfer calls, in C's many spellings of the few in `transmit` and `receive`.

use std::ffi::c_void;

use libc::iovec;

use super::Endpoint;
use super::transfer::{SILENT, Transfer};
use crate::abi::*;
use crate::errno::{INVALID, Result};
use crate::object::Object;
use crate::raw::array;

type Pointer = *mut c_void;

/// Defines a table and its calls. Each has the endpoint as its first argument.
macro_rules! calls {
    ($name:ident: $table:ident, $ep:ident; $($call:ident($($argument:tt: $type:ty),*) $body:block)*) => {
        pub static $name: $table = {
            $(#[allow(unused_unsafe, reason = "a few calls pass no pointers")]
            unsafe extern "C" fn $call($ep: &Object<Endpoint>, $($argument: $type),*) -> isize {
                $ep.count(
                    #[inline(always)]
                    // SAFETY: each body only passes the program's pointers on, with their lengths
                    // and flags, and the manual asks of them what `array` and `Transfer::new` do.
                    || unsafe { $body }.map(|()| 0),
                )
            })*
            $table { size: size_of::<$table>(), $($call: $call as Call),* }
        };
    };
}
pub(super) use calls;

#[inline(always)]
fn one(iov_base: Pointer, iov_len: usize) -> [iovec; 1] {
    [iovec { iov_base, iov_len }]
}

#[inline(always)]
fn data_if(flags: u64, data: u64) -> Option<u64> {
    (flags & FI_REMOTE_CQ_DATA != 0).then_some(data)
}

/// # Safety
/// As for the calls.
unsafe fn access(ep: &Endpoint, role: u64, msg: Option<&fi_msg_rma>, flags: u64) -> Result {
    let msg = msg.ok_or(INVALID)?;
    // SAFETY: the caller promises this.
    let (transfer, places) = unsafe {
        let segments = array(msg.msg_iov, msg.iov_count)?;
        (
            Transfer::new(segments, msg.addr, msg.context, flags)?,
            array(msg.rma_iov, msg.rma_iov_count)?,
        )
    };
    let [place] = places else { return Err(INVALID) };
    INVALID.unless(transfer.len() <= place.len)?;
    ep.shared.access(role, transfer, (place.addr, place.key), data_if(flags, msg.data))
}

calls! {
    MSG: fi_ops_msg, ep;

    recv(buf: Pointer, len: usize, _: Pointer, addr: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.rx_flags())?;
        ep.shared.receive(transfer, None)
    }
    recvv(iov: *const iovec, _: Pointer, count: usize, addr: u64, context: Pointer) {
        let transfer = Transfer::new(array(iov, count)?, addr, context, ep.rx_flags())?;
        ep.shared.receive(transfer, None)
    }
    recvmsg(msg: Option<&fi_msg>, flags: u64) {
        let msg = msg.ok_or(INVALID)?;
        let segments = array(msg.msg_iov, msg.iov_count)?;
        let transfer = Transfer::new(segments, msg.addr, msg.context, flags)?;
        ep.shared.receive(transfer, None)
    }
    send(buf: Pointer, len: usize, _: Pointer, addr: u64, context: Pointer) {
        ep.shared.send(Transfer::new(&one(buf, len), addr, context, ep.tx_flags())?, None, None)
    }
    sendv(iov: *const iovec, _: Pointer, count: usize, addr: u64, context: Pointer) {
        let transfer = Transfer::new(array(iov, count)?, addr, context, ep.tx_flags())?;
        ep.shared.send(transfer, None, None)
    }
    sendmsg(msg: Option<&fi_msg>, flags: u64) {
        let msg = msg.ok_or(INVALID)?;
        let segments = array(msg.msg_iov, msg.iov_count)?;
        let transfer = Transfer::new(segments, msg.addr, msg.context, flags)?;
        ep.shared.send(transfer, None, data_if(flags, msg.data))
    }
    inject(buf: *const u8, len: usize, addr: u64) {
        ep.shared.inject(array(buf, len)?, addr, None, None)
    }
    senddata(buf: Pointer, len: usize, _: Pointer, data: u64, addr: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.tx_flags())?;
        ep.shared.send(transfer, None, Some(data))
    }
    injectdata(buf: *const u8, len: usize, data: u64, addr: u64) {
        ep.shared.inject(array(buf, len)?, addr, None, Some(data))
    }
}

calls! {
    TAGGED: fi_ops_tagged, ep;

    recv(buf: Pointer, len: usize, _: Pointer, addr: u64, tag: u64, ignore: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.rx_flags() & !FI_MULTI_RECV)?;
        ep.shared.receive(transfer, Some((tag, ignore)))
    }
    recvv(iov: *const iovec, _: Pointer, count: usize, addr: u64, tag: u64, ignore: u64, context: Pointer) {
        let flags = ep.rx_flags() & !FI_MULTI_RECV;
        let transfer = Transfer::new(array(iov, count)?, addr, context, flags)?;
        ep.shared.receive(transfer, Some((tag, ignore)))
    }
    recvmsg(msg: Option<&fi_msg_tagged>, flags: u64) {
        let msg = msg.ok_or(INVALID)?;
        let segments = array(msg.msg_iov, msg.iov_count)?;
        let transfer = Transfer::new(segments, msg.addr, msg.context, flags)?;
        ep.shared.receive(transfer, Some((msg.tag, msg.ignore)))
    }
    send(buf: Pointer, len: usize, _: Pointer, addr: u64, tag: u64, context: Pointer) {
        ep.shared.send(Transfer::new(&one(buf, len), addr, context, ep.tx_flags())?, Some(tag), None)
    }
    sendv(iov: *const iovec, _: Pointer, count: usize, addr: u64, tag: u64, context: Pointer) {
        let transfer = Transfer::new(array(iov, count)?, addr, context, ep.tx_flags())?;
        ep.shared.send(transfer, Some(tag), None)
    }
    sendmsg(msg: Option<&fi_msg_tagged>, flags: u64) {
        let msg = msg.ok_or(INVALID)?;
        let segments = array(msg.msg_iov, msg.iov_count)?;
        let transfer = Transfer::new(segments, msg.addr, msg.context, flags)?;
        ep.shared.send(transfer, Some(msg.tag), data_if(flags, msg.data))
    }
    inject(buf: *const u8, len: usize, addr: u64, tag: u64) {
        ep.shared.inject(array(buf, len)?, addr, Some(tag), None)
    }
    senddata(buf: Pointer, len: usize, _: Pointer, data: u64, addr: u64, tag: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.tx_flags())?;
        ep.shared.send(transfer, Some(tag), Some(data))
    }
    injectdata(buf: *const u8, len: usize, data: u64, addr: u64, tag: u64) {
        ep.shared.inject(array(buf, len)?, addr, Some(tag), Some(data))
    }
}

calls! {
    RMA: fi_ops_rma, ep;

    read(buf: Pointer, len: usize, _: Pointer, addr: u64, at: u64, key: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.tx_flags())?;
        ep.shared.access(FI_READ, transfer, (at, key), None)
    }
    readv(iov: *const iovec, _: Pointer, count: usize, addr: u64, at: u64, key: u64, context: Pointer) {
        let transfer = Transfer::new(array(iov, count)?, addr, context, ep.tx_flags())?;
        ep.shared.access(FI_READ, transfer, (at, key), None)
    }
    readmsg(msg: Option<&fi_msg_rma>, flags: u64) {
        access(ep, FI_READ, msg, flags)
    }
    write(buf: Pointer, len: usize, _: Pointer, addr: u64, at: u64, key: u64, context: Pointer) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.tx_flags())?;
        ep.shared.access(FI_WRITE, transfer, (at, key), None)
    }
    writev(iov: *const iovec, _: Pointer, count: usize, addr: u64, at: u64, key: u64, context: Pointer) {
        let transfer = Transfer::new(array(iov, count)?, addr, context, ep.tx_flags())?;
        ep.shared.access(FI_WRITE, transfer, (at, key), None)
    }
    writemsg(msg: Option<&fi_msg_rma>, flags: u64) {
        access(ep, FI_WRITE, msg, flags)
    }
    inject(buf: Pointer, len: usize, addr: u64, at: u64, key: u64) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, std::ptr::null_mut(), FI_INJECT | SILENT)?;
        ep.shared.access(FI_WRITE, transfer, (at, key), None)
    }
    writedata(
        buf: Pointer, len: usize, _: Pointer, data: u64, addr: u64, at: u64, key: u64, context: Pointer
    ) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, context, ep.tx_flags())?;
        ep.shared.access(FI_WRITE, transfer, (at, key), Some(data))
    }
    injectdata(buf: Pointer, len: usize, data: u64, addr: u64, at: u64, key: u64) {
        let segments = one(buf, len);
        let transfer = Transfer::new(&segments, addr, std::ptr::null_mut(), FI_INJECT | SILENT)?;
        ep.shared.access(FI_WRITE, transfer, (at, key), Some(data))
    }
}
