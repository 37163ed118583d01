//! Atomics.

use std::ffi::{c_int, c_void};

use libc::iovec;
use tagwire::{Atomic, AtomicOp, Datatype, MAX_ATOMIC, Op, Remote};

use super::calls::calls;
use super::transfer::{SILENT, Transfer};
use super::transmit::ALLOWED;
use super::{Enabled, Endpoint};
use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{BAD_FLAGS, Errno, INVALID, NOT_OFFERED, Result};
use crate::info::offer::MAX_SEGMENTS;
use crate::mr::wire_key;
use crate::object::Object;
use crate::raw::{Out, array};

type Pointer = *mut c_void;
/// An array of buffers, and its length.
type List = (*const fi_ioc, usize);

const NONE: List = (std::ptr::null(), 0);
const TOO_LONG: Errno = Errno(libc::EMSGSIZE);

/// The three families of calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Write,
    Fetch,
    Compare,
}

/// Tagwire's atomic and the size of its elements, if that family has it.
fn translate(family: Family, datatype: c_int, op: c_int) -> Result<(Atomic, usize)> {
    let datatype = match datatype {
        FI_INT8 => Datatype::I8,
        FI_UINT8 => Datatype::U8,
        FI_INT16 => Datatype::I16,
        FI_UINT16 => Datatype::U16,
        FI_INT32 => Datatype::I32,
        FI_UINT32 => Datatype::U32,
        FI_INT64 => Datatype::I64,
        FI_UINT64 => Datatype::U64,
        FI_FLOAT => Datatype::F32,
        FI_DOUBLE => Datatype::F64,
        _ => return Err(NOT_OFFERED),
    };
    let op = match (op, family) {
        (FI_CSWAP, Family::Compare) => AtomicOp::CompareSwap,
        (FI_CSWAP_NE, Family::Compare) => AtomicOp::SwapIfNotEqual,
        (FI_CSWAP_LE, Family::Compare) => AtomicOp::SwapIfLessOrEqual,
        (FI_CSWAP_LT, Family::Compare) => AtomicOp::SwapIfLess,
        (FI_CSWAP_GE, Family::Compare) => AtomicOp::SwapIfGreaterOrEqual,
        (FI_CSWAP_GT, Family::Compare) => AtomicOp::SwapIfGreater,
        (FI_MSWAP, Family::Compare) => AtomicOp::MaskedSwap,
        (_, Family::Compare) => return Err(NOT_OFFERED),
        (FI_ATOMIC_READ, Family::Fetch) => AtomicOp::Read,
        (FI_ATOMIC_WRITE, _) => AtomicOp::Swap,
        (FI_MIN, _) => AtomicOp::Min,
        (FI_MAX, _) => AtomicOp::Max,
        (FI_SUM, _) => AtomicOp::Add,
        (FI_PROD, _) => AtomicOp::Multiply,
        (FI_LOR, _) => AtomicOp::LogicalOr,
        (FI_LAND, _) => AtomicOp::LogicalAnd,
        (FI_LXOR, _) => AtomicOp::LogicalXor,
        (FI_BOR, _) => AtomicOp::Or,
        (FI_BAND, _) => AtomicOp::And,
        (FI_BXOR, _) => AtomicOp::Xor,
        _ => return Err(NOT_OFFERED),
    };
    let atomic = Atomic::new(op, datatype);
    NOT_OFFERED.unless(atomic.is_supported()).map(|()| (atomic, datatype.size()))
}

/// What all the calls say, besides their buffers.
struct Request {
    family: Family,
    address: u64,
    /// The offset and the key.
    place: (u64, u64),
    /// The elements that the place has, where the call says.
    room: usize,
    datatype: c_int,
    op: c_int,
    context: Pointer,
    flags: u64,
}

impl Request {
    fn new(
        family: Family,
        (address, at, key): (u64, u64, u64),
        (datatype, op): (c_int, c_int),
        context: Pointer,
        flags: u64,
    ) -> Self {
        Self { family, address, place: (at, key), room: usize::MAX, datatype, op, context, flags }
    }

    /// # Safety
    /// The message's array of places is as long as it says.
    unsafe fn of(family: Family, msg: &fi_msg_atomic, flags: u64) -> Result<Self> {
        // SAFETY: the caller promises this.
        let [place] = (unsafe { array(msg.rma_iov, msg.rma_iov_count) })? else {
            return Err(INVALID);
        };
        let to = (msg.addr, place.addr, place.key);
        let request = Self::new(family, to, (msg.datatype, msg.op), msg.context, flags);
        Ok(Self { room: place.count, ..request })
    }

    /// # Safety
    /// The lists and their buffers are valid, the results' until the atomic completes. The context
    /// is as [`Transfer::new`] asks.
    unsafe fn start(self, ep: &Endpoint, values: List, compared: List, results: List) -> Result {
        BAD_FLAGS.unless(self.flags & !(ALLOWED & !FI_REMOTE_CQ_DATA | SILENT) == 0)?;
        let (atomic, size) = translate(self.family, self.datatype, self.op)?;
        // A read has no values, whatever the program passes.
        let values = if self.op == FI_ATOMIC_READ { NONE } else { values };
        // SAFETY: the caller promises this.
        let [values, compared, results] =
            [values, compared, results].map(|(start, len)| unsafe { array(start, len) });
        let (values, compared, results) = (values?, compared?, results?);
        let count = elements(if self.op == FI_ATOMIC_READ { results } else { values })?;
        TOO_LONG.unless(count <= MAX_ATOMIC / size)?;
        INVALID.unless(
            (1..=self.room).contains(&count)
                && (self.family == Family::Write || elements(results)? == count)
                && (self.family != Family::Compare || elements(compared)? == count),
        )?;
        // SAFETY: the same, and the counts are small.
        let bytes = |it: &fi_ioc| unsafe { array(it.addr.cast::<u8>(), it.count * size) };
        let mut joined = Vec::new();
        let operands = match (values, compared) {
            ([only], []) => bytes(only)?,
            _ => {
                for buffer in values.iter().chain(compared) {
                    joined.extend_from_slice(bytes(buffer)?);
                }
                &joined
            }
        };
        let segment = |it: &fi_ioc| iovec { iov_base: it.addr, iov_len: it.count * size };
        let segments = match results {
            [only] => &[segment(only)][..],
            _ => &results.iter().map(segment).collect::<Vec<_>>(),
        };
        // SAFETY: the same. With `FI_INJECT` too, the results stay the provider's.
        let transfer = unsafe { Transfer::new(segments, self.address, self.context, self.flags) }?;
        self.submit(ep, atomic, operands, transfer)
    }

    fn submit(
        self,
        ep: &Endpoint,
        atomic: Atomic,
        operands: &[u8],
        mut transfer: Transfer<'_>,
    ) -> Result {
        let (shared, (offset, key), fetches) =
            (&ep.shared, self.place, self.family != Family::Write);
        NOT_OFFERED.unless(shared.caps & FI_ATOMIC != 0)?;
        let enabled @ Enabled { bound, .. } =
            shared.enabled_for(if fetches { FI_READ } else { FI_WRITE })?;
        let (peer, number) = shared.target(enabled, transfer.address)?;
        enabled.admit_copy(transfer, peer)?;
        let to = Remote::new(peer, wire_key(key, number)).at(offset);
        let (op, counter) = if fetches {
            // Operands are copied anyway, and results must not outlast the endpoint.
            transfer.flags &= !FI_INJECT;
            let more = (1..transfer.segments.len()).map(|index| transfer.buffer(index));
            (
                Op::fetch_atomic_vectored(to, atomic, operands, transfer.buffer(0), more),
                &shared.reads,
            )
        } else {
            (Op::atomic(to, atomic, operands), &shared.writes)
        };
        shared.fence_before(peer, transfer)?;
        shared.submit(enabled, op, transfer, (&bound.tx, counter.get()))
    }
}

fn elements(buffers: &[fi_ioc]) -> Result<usize> {
    INVALID.unless(buffers.len() <= MAX_SEGMENTS)?;
    Ok(buffers.iter().fold(0, |count, it| count.saturating_add(it.count)))
}

fn valid(family: Family, datatype: c_int, op: c_int, count: Out<'_, usize>) -> Result {
    let (_, size) = translate(family, datatype, op)?;
    count.map(|count| count.write(MAX_ATOMIC / size));
    Ok(())
}

pub extern "C" fn query(
    domain: &Object<Domain>,
    datatype: c_int,
    op: c_int,
    out: Out<'_, fi_atomic_attr>,
    flags: u64,
) -> c_int {
    domain.status(|| {
        let family = match flags {
            0 => Family::Write,
            FI_FETCH_ATOMIC => Family::Fetch,
            FI_COMPARE_ATOMIC => Family::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(NOT_OFFERED),
            _ => return Err(BAD_FLAGS),
        };
        let (_, size) = translate(family, datatype, op)?;
        out.map(|out| out.write(fi_atomic_attr { count: MAX_ATOMIC / size, size }));
        Ok(())
    })
}

calls! {
    OPS: fi_ops_atomic, ep;

    write(
        addr: Pointer, count: usize, _: Pointer,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let request = Request::new(Family::Write, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (&fi_ioc { addr, count }, 1), NONE, NONE)
    }
    writev(
        values: *const fi_ioc, _: Pointer, count: usize,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let request = Request::new(Family::Write, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (values, count), NONE, NONE)
    }
    writemsg(msg: Option<&fi_msg_atomic>, flags: u64) {
        let msg = msg.ok_or(INVALID)?;
        Request::of(Family::Write, msg, flags)?.start(ep, (msg.msg_iov, msg.iov_count), NONE, NONE)
    }
    inject(addr: Pointer, count: usize, to: u64, at: u64, key: u64, datatype: c_int, op: c_int) {
        let (context, flags) = (std::ptr::null_mut(), FI_INJECT | SILENT);
        let request = Request::new(Family::Write, (to, at, key), (datatype, op), context, flags);
        request.start(ep, (&fi_ioc { addr, count }, 1), NONE, NONE)
    }
    readwrite(
        addr: Pointer, count: usize, _: Pointer, result: Pointer, _: Pointer,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let [value, result] = [addr, result].map(|addr| fi_ioc { addr, count });
        let request = Request::new(Family::Fetch, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (&value, 1), NONE, (&result, 1))
    }
    readwritev(
        values: *const fi_ioc, _: Pointer, count: usize,
        results: *const fi_ioc, _: Pointer, result_count: usize,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let request = Request::new(Family::Fetch, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (values, count), NONE, (results, result_count))
    }
    readwritemsg(
        msg: Option<&fi_msg_atomic>, results: *const fi_ioc, _: Pointer, result_count: usize, flags: u64
    ) {
        let msg = msg.ok_or(INVALID)?;
        let request = Request::of(Family::Fetch, msg, flags)?;
        request.start(ep, (msg.msg_iov, msg.iov_count), NONE, (results, result_count))
    }
    compwrite(
        addr: Pointer, count: usize, _: Pointer, compared: Pointer, _: Pointer, result: Pointer, _: Pointer,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let [value, compared, result] = [addr, compared, result].map(|addr| fi_ioc { addr, count });
        let request = Request::new(Family::Compare, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (&value, 1), (&compared, 1), (&result, 1))
    }
    compwritev(
        values: *const fi_ioc, _: Pointer, count: usize,
        compared: *const fi_ioc, _: Pointer, compared_count: usize,
        results: *const fi_ioc, _: Pointer, result_count: usize,
        to: u64, at: u64, key: u64, datatype: c_int, op: c_int, context: Pointer
    ) {
        let request = Request::new(Family::Compare, (to, at, key), (datatype, op), context, ep.tx_flags());
        request.start(ep, (values, count), (compared, compared_count), (results, result_count))
    }
    compwritemsg(
        msg: Option<&fi_msg_atomic>, compared: *const fi_ioc, _: Pointer, compared_count: usize,
        results: *const fi_ioc, _: Pointer, result_count: usize, flags: u64
    ) {
        let msg = msg.ok_or(INVALID)?;
        let request = Request::of(Family::Compare, msg, flags)?;
        request.start(ep, (msg.msg_iov, msg.iov_count), (compared, compared_count), (results, result_count))
    }
    writevalid(datatype: c_int, op: c_int, count: Out<'_, usize>) {
        valid(Family::Write, datatype, op, count)
    }
    readwritevalid(datatype: c_int, op: c_int, count: Out<'_, usize>) {
        valid(Family::Fetch, datatype, op, count)
    }
    compwritevalid(datatype: c_int, op: c_int, count: Out<'_, usize>) {
        valid(Family::Compare, datatype, op, count)
    }
}
