//! Opening, connecting and closing.

use std::ffi::c_int;
use std::time::Duration;

use tagwire_compat::memory;

use super::options::set_mq_option;
use super::{call, manner_of, required, timeout_of};
use crate::abi::{self, Code, OpenOptions, Uuid};
use crate::fault::{Fault, Outcome};
use crate::handle::{EpHandle, EpPointer};
use crate::peers::Epaddr;
use crate::{epid, library};

/// Null asks for the defaults. Only the fields that every version of the structure has are read.
///
/// # Safety
/// `options` must be null, or point to some version of the structure.
unsafe fn check_options(options: *const OpenOptions) -> Outcome<()> {
    if options.is_null() {
        return Ok(());
    }
    // SAFETY: it is not null, and every version of the structure begins with these fields.
    let (unit, affinity) = unsafe { ((*options).unit, (*options).affinity) };
    if unit > 0 {
        let message = format!("there is no unit {unit}; TAGWIRE_DEVICE chooses the only one");
        return Err(Fault::new(Code::EP_UNIT_NOT_FOUND, message).explained(true));
    }
    // Clients fill the structure with -1 for "as you like".
    if !(-1..=abi::EP_OPEN_AFFINITY_FORCE).contains(&affinity) {
        return Err(Fault::parameter(format_args!("affinity {affinity} is not a mode")));
    }
    Ok(())
}

/// The positions in a call's arrays that `mask` selects: all of them if it is null.
///
/// # Safety
/// `mask` must be null, or point to `count` elements.
unsafe fn selected(count: c_int, mask: *const c_int) -> Outcome<Vec<usize>> {
    let count = usize::try_from(count).map_err(|_| Fault::parameter("the count is negative"))?;
    // SAFETY: it is null or has `count` elements, and is not used after this function.
    let mask = unsafe { memory::slice(mask, count) };
    Ok((0..count).filter(|&index| mask.is_none_or(|mask| mask[index] != 0)).collect())
}

/// Fills in each position's code, and gives the first fault.
fn record(errors: &mut [Code], outcomes: impl Iterator<Item = (usize, Outcome)>) -> Outcome {
    let mut first = Ok(Code::OK);
    for (index, outcome) in outcomes {
        errors[index] = outcome.as_ref().map_or_else(Fault::code, |&code| code);
        first = first.and(outcome);
    }
    first
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_ep_disconnect2(
    ep: EpPointer,
    count: c_int,
    epaddrs: *mut Option<&Epaddr>,
    mask: *const c_int,
    errors: *mut Code,
    mode: c_int,
    timeout: i64,
) -> Code {
    let handle = ep.handle();
    call(handle, || {
        let (ep, manner) = (library::endpoint(handle)?, manner_of(mode, timeout)?);
        // SAFETY: each array is null or has `count` elements. The mask has been read by the time
        // that the other two are borrowed, and those are distinct.
        let (selected, epaddrs, errors) = unsafe {
            (
                selected(count, mask)?,
                memory::slice_mut(epaddrs, count),
                memory::slice_mut(errors, count),
            )
        };
        let epaddrs = required(epaddrs, "array_of_epaddr")?;
        let mut disconnect = |index: usize| {
            let code = ep.disconnect(required(epaddrs[index], "an epaddr")?, manner)?;
            epaddrs[index] = None;
            Ok(code)
        };
        let outcomes = selected.into_iter().map(|index| (index, disconnect(index)));
        record(required(errors, "array_of_errors")?, outcomes)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_ep_disconnect(
    ep: EpPointer,
    count: c_int,
    epaddrs: *mut Option<&Epaddr>,
    mask: *const c_int,
    errors: *mut Code,
    timeout: i64,
) -> Code {
    // SAFETY: the arrays are as `psm2_ep_disconnect2` needs them: null, or of `count` elements.
    unsafe {
        psm2_ep_disconnect2(ep, count, epaddrs, mask, errors, abi::EP_CLOSE_GRACEFUL, timeout)
    }
}

twins! {
    fn psm2_ep_open_opts_get_defaults / psm_ep_open_opts_get_defaults(
        options: Option<&mut OpenOptions>,
    ) -> Code {
        call(EpHandle::NULL, || {
            library::state().interface()?;
            *required(options, "opts")? = OpenOptions {
                timeout: 30_000_000_000,
                unit: -1,
                affinity: abi::EP_OPEN_AFFINITY_SKIP,
                shm_mbytes: 0,
                sendbufs_num: 1024,
                network_pkey: abi::EP_OPEN_PKEY_DEFAULT,
                port: 0,
                outsl: 0,
                service_id: 0,
                path_res_type: 0,
                senddesc_num: 4096,
                imm_size: 128,
            };
            Ok(Code::OK)
        })
    }

    fn psm2_ep_open / psm_ep_open(
        job: Option<&Uuid>, options: *const OpenOptions,
        handle: Option<&mut EpPointer>, epid: Option<&mut u64>,
    ) -> Code {
        call(EpHandle::NULL, || {
            library::state().interface()?;
            let (handle, epid) = (required(handle, "ep")?, required(epid, "epid")?);
            // SAFETY: the options are null, or a structure of some version of the header.
            unsafe { check_options(options) }?;
            let ep = library::open(*required(job, "the job key")?)?;
            (*handle, *epid) = (ep.handle.pointer(), epid::of(ep.endpoint.address()));
            Ok(Code::OK)
        })
    }

    fn psm2_ep_close / psm_ep_close(ep: EpPointer, mode: c_int, timeout: i64) -> Code {
        call(ep.handle(), || library::close(ep.handle(), manner_of(mode, timeout)?))
    }

    fn psm2_ep_connect / psm_ep_connect(
        ep: EpPointer, count: c_int, epids: *const u64, mask: *const c_int,
        errors: *mut Code, epaddrs: *mut *const Epaddr, timeout: i64,
    ) -> Code {
        let handle = ep.handle();
        call(handle, || {
            let ep = library::endpoint(handle)?;
            // SAFETY: the mask and the ids are null, or have `count` elements.
            let (selected, epids) = unsafe { (selected(count, mask)?, memory::slice(epids, count)) };
            let epids = required(epids, "array_of_epid")?;
            let addresses: Vec<_> = selected.iter().map(|&at| epid::address(epids[at])).collect();
            // SAFETY: they are distinct arrays of `count` elements. The addresses may overwrite the
            // ids, which have been copied.
            let (errors, epaddrs) =
                unsafe { (memory::slice_mut(errors, count), memory::slice_mut(epaddrs, count)) };
            let (errors, epaddrs) =
                (required(errors, "array_of_errors")?, required(epaddrs, "array_of_epaddr")?);
            let entries = ep.connect(&addresses, timeout_of(timeout).unwrap_or(Duration::MAX));
            record(errors, selected.into_iter().zip(entries).map(|(at, entry)| {
                epaddrs[at] = entry.as_ref().map_or(std::ptr::null(), |&entry| entry);
                (at, entry.map(|_| Code::OK))
            }))
        })
    }

    /// Messages are kept from the moment that the endpoint opens, so this only names its MQ.
    fn psm2_mq_init / psm_mq_init(
        ep: EpPointer, _order_mask: u64, options: *const abi::OptKey, count: c_int,
        mq: Option<&mut EpHandle>,
    ) -> Code {
        let handle = ep.handle();
        call(handle, || {
            let (ep, mq) = (library::endpoint(handle)?, required(mq, "mq")?);
            // SAFETY: there are `count` options, which stay unchanged during the call.
            for option in required(unsafe { memory::slice(options, count) }, "opts")? {
                // SAFETY: the value of every MQ option is null or points to a 32-bit number.
                set_mq_option(&ep, option.key as c_int, unsafe { option.value.cast::<u32>().as_ref() })?;
            }
            *mq = handle;
            Ok(Code::OK)
        })
    }

    /// The MQ lasts as long as its endpoint.
    fn psm2_mq_finalize / psm_mq_finalize(mq: EpHandle) -> Code {
        call(mq, || {
            let is_inherited = library::state().is_inherited(mq);
            if is_inherited { Ok(Code::OK) } else { library::endpoint(mq).map(|_| Code::OK) }
        })
    }

    fn psm2_poll / psm_poll(ep: EpPointer) -> Code {
        let handle = ep.handle();
        call(handle, || {
            // SAFETY: no thread closes an endpoint while another moves messages on it.
            let ep = unsafe { handle.get() }?;
            let has_progressed = ep.endpoint.progress();
            ep.idleness.note(has_progressed);
            if let Some(fault) = ep.take_fault() {
                return Err(fault);
            }
            Ok(if has_progressed { Code::OK } else { Code::OK_NO_PROGRESS })
        })
    }
}
