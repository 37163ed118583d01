//! Descriptors: posting them, and writing their status.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Release};

use tagwire::connection::{Done, Work};
use tagwire::{Buffer, Error, Kind};
use tagwire_compat::lock;

use crate::nic::buffer;
use crate::vi::{VIS, Vi};
use crate::*;

const FORMAT: Error = Error::Invalid("the descriptor is malformed");
const PROTECTION: Error = Error::Invalid("a segment lies outside its handle's memory");

/// What is wrong with the descriptor's place is the call's error; the rest, the descriptor's.
fn translate(vi: &Vi, address: usize, handle: u32, is_receive: bool) -> Result<Work> {
    let (memory, attributes) = (lock(&vi.nic.memory), *lock(&vi.attributes));
    let covers = |handle, start: usize, len: usize| {
        let memory = memory.get(&handle).filter(|it| it.attributes.tag == attributes.tag);
        memory.is_some_and(|it| {
            it.addresses.start <= start && start.saturating_add(len) <= it.addresses.end
        })
    };
    let is_aligned = address.is_multiple_of(VIP_DESCRIPTOR_ALIGNMENT);
    require(is_aligned && covers(handle, address, size_of::<Control>()), VIP_INVALID_PARAMETER)?;
    let pointer = std::ptr::with_exposed_provenance_mut::<Control>(address);
    // A peer may be writing the descriptor, so each part is read once, and the copy is checked.
    // SAFETY: it is aligned, and lies in registered memory.
    let control = unsafe { pointer.read_volatile() };
    let count = usize::from(control.segments);
    require(
        covers(handle, address, size_of::<Control>() + count * size_of::<Segment>()),
        VIP_INVALID_PARAMETER,
    )?;
    // SAFETY: so do the segments.
    let segment = |index| unsafe { pointer.add(1).cast::<Segment>().add(index).read_volatile() };
    let segments: Vec<_> = (0..count).map(segment).collect();

    let operation = control.control & VIP_CONTROL_OP_MASK;
    let is_remote =
        !is_receive && matches!(operation, VIP_CONTROL_OP_RDMAWRITE | VIP_CONTROL_OP_RDMAREAD);
    let (remote, local) = segments.split_at(usize::from(is_remote).min(count));
    let start = |buffer: Buffer| match remote {
        [at] if operation == VIP_CONTROL_OP_RDMAREAD => {
            Work::read(at.handle.into(), at.address, buffer)
        }
        [at] => Work::write(at.handle.into(), at.address, buffer),
        _ if is_receive => Work::recv(buffer),
        _ => Work::send(buffer),
    };
    let len: u64 = local.iter().map(|segment| u64::from(segment.len)).sum();
    let refusal = if control.control & VIP_CONTROL_RESERVED != 0
        || control.segments > MAX_SEGMENTS
        || operation != VIP_CONTROL_OP_SENDRECV && remote.is_empty()
    {
        Some(FORMAT)
    } else if !local
        .iter()
        .all(|it| it.len == 0 || covers(it.handle, it.address as usize, it.len as usize))
    {
        Some(PROTECTION)
    } else if !is_receive && (len > attributes.mtu || len != u64::from(control.len)) {
        let limit = attributes.mtu.min(control.len.into()) as usize;
        Some(Error::Limit { what: "the segments' length", value: len as usize, limit })
    } else {
        None
    };
    let work = match refusal {
        Some(error) => start(Buffer::default()).refused(error),
        None => {
            // SAFETY: each was just found to be empty, or covered by its handle.
            let borrow = |it: &Segment| unsafe { buffer(it.address as usize, it.len as usize) };
            let mut buffers = local.iter().map(borrow);
            let first = start(buffers.next().unwrap_or_default());
            buffers.fold(first, Work::followed_by)
        }
    };
    let has = |flag| control.control & flag != 0;
    let data = has(VIP_CONTROL_IMMEDIATE).then_some(control.immediate.into());
    Ok(work
        .context(address as u64)
        .data(data)
        .fenced(has(VIP_CONTROL_QFENCE))
        .synchronous(attributes.level == VIP_SERVICE_RELIABLE_RECEPTION))
}

/// Writes how a descriptor ended, unless its memory has been deregistered since.
pub fn finish(vi: &Vi, address: usize, kind: Kind, error: Option<Error>, done: Option<&Done>) {
    let operation = match kind {
        Kind::Receive => VIP_STATUS_OP_RECEIVE,
        Kind::RemoteWrite => VIP_STATUS_OP_REMOTE_RDMA_WRITE,
        Kind::Write => VIP_STATUS_OP_RDMA_WRITE,
        Kind::Read => VIP_STATUS_OP_RDMA_READ,
        _ => VIP_STATUS_OP_SEND,
    };
    let failure = match error {
        None => 0,
        Some(FORMAT) => VIP_STATUS_FORMAT_ERROR,
        Some(Error::Invalid(_)) => VIP_STATUS_PROTECTION_ERROR,
        Some(Error::Truncated { .. } | Error::Refused) if kind != Kind::Receive => {
            VIP_STATUS_REMOTE_DESC_ERROR
        }
        Some(Error::Truncated { .. } | Error::Limit { .. }) => VIP_STATUS_LENGTH_ERROR,
        Some(Error::UnknownKey | Error::OutOfRange | Error::AccessDenied) => {
            VIP_STATUS_RDMA_PROT_ERROR
        }
        Some(Error::Peer { .. }) => VIP_STATUS_TRANSPORT_ERROR,
        Some(_) => VIP_STATUS_DESC_FLUSHED_ERROR,
    };
    let memory = lock(&vi.nic.memory);
    if !memory.values().any(|it| {
        it.addresses.contains(&address) && address + size_of::<Control>() <= it.addresses.end
    }) {
        return;
    }
    let received = done.filter(|_| matches!(kind, Kind::Receive | Kind::RemoteWrite));
    let data = received.and_then(|done| done.data);
    let status = VIP_STATUS_DONE | operation | failure | data.map_or(0, |_| VIP_STATUS_IMMEDIATE);
    let control = std::ptr::with_exposed_provenance_mut::<Control>(address);
    // SAFETY: it was aligned when posted, and is still registered. The status comes last, since
    // a thread that sees it may read the rest, or reuse the descriptor.
    unsafe {
        if let Some(done) = received {
            (*control).len = done.len as u32;
        }
        if let Some(data) = data {
            (*control).immediate = data as u32;
        }
        AtomicU32::from_ptr(&raw mut (*control).status).store(status, Release);
    }
}

fn post(vi: Handle, descriptor: *mut Control, handle: u32, is_receive: bool) -> c_int {
    call(|| {
        let (vi, address) = (find(&VIS, vi)?, descriptor.expose_provenance());
        let work = translate(&vi, address, handle, is_receive)?;
        let queue = &vi.queues[usize::from(is_receive)];
        lock(&queue.descriptors).count += 1;
        if let Err(failure) = vi.connection.post(work) {
            queue.completions.flush(&vi, address, failure.completion().kind);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn VipPostSend(vi: Handle, descriptor: *mut Control, handle: u32) -> c_int {
    post(vi, descriptor, handle, false)
}

#[unsafe(no_mangle)]
extern "C" fn VipPostRecv(vi: Handle, descriptor: *mut Control, handle: u32) -> c_int {
    post(vi, descriptor, handle, true)
}
