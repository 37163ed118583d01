//! Endpoint ids and addresses, and finding one from the other.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use tagwire_compat::{lock, memory};

use super::{call, required};
use crate::abi::{Code, EpConn, EpInfo, Uuid};
use crate::endpoint::{Ep, node_of};
use crate::fault::{Fault, Outcome};
use crate::handle::{EpHandle, EpPointer};
use crate::peers::Epaddr;
use crate::{epid, library};

fn open_endpoints() -> Outcome<Vec<Arc<Ep>>> {
    let library = library::state();
    library.interface()?;
    Some(library.endpoints())
        .filter(|endpoints| !endpoints.is_empty())
        .ok_or_else(|| Fault::new(Code::EP_WAS_CLOSED, "no endpoint is open"))
}

fn look_up(endpoints: &[Arc<Ep>], epid: u64, connection: Option<&mut EpConn>) -> Outcome {
    let (address, connection) = (epid::address(epid), required(connection, "epconn")?);
    let entry = endpoints.iter().find_map(|ep| ep.lookup(address)).ok_or_else(|| {
        Fault::new(Code::EPID_UNKNOWN, format_args!("there is no connection to {address}"))
    })?;
    *connection = EpConn { addr: entry.as_ptr(), ep: entry.ep.pointer().0 as u64, mq: entry.ep.0 };
    Ok(Code::OK)
}

fn text_of(uuid: Uuid) -> [u8; 64] {
    let mut digits = format!("{:032x}", u128::from_be_bytes(uuid));
    [20, 16, 12, 8].into_iter().for_each(|at| digits.insert(at, '-'));
    let mut text = [0; 64];
    memory::write_string(&digits, &mut text);
    text
}

/// # Safety
/// `infos` must be null, or point to room for `count` elements.
unsafe fn list<Key: Default>(count: Option<&mut c_int>, infos: *mut EpInfo<Key>) -> Outcome {
    let count = required(count, "num_of_epinfo")?;
    // SAFETY: `infos` is null or has room for `count`, and only this call uses it.
    let infos = unsafe { memory::slice_mut(infos, *count) }.filter(|infos| !infos.is_empty());
    let infos = infos.ok_or_else(|| Fault::parameter("there is no room for an endpoint"))?;
    let endpoints = open_endpoints()?;
    for (info, ep) in infos.iter_mut().zip(&endpoints) {
        *info = EpInfo {
            ep: ep.handle.pointer().0 as u64,
            epid: epid::of(ep.endpoint.address()),
            uuid: ep.job,
            jkey: Key::default(),
            uuid_str: text_of(ep.job),
        };
    }
    *count = endpoints.len().min(infos.len()) as c_int;
    Ok(Code::OK)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm2_ep_query(count: Option<&mut c_int>, infos: *mut EpInfo<u16>) -> Code {
    // SAFETY: the program's array has room for `count` of PSM2's structures, which have a `jkey`.
    call(EpHandle::NULL, || unsafe { list(count, infos) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn psm_ep_query(count: Option<&mut c_int>, infos: *mut EpInfo<()>) -> Code {
    // SAFETY: the program's array has room for `count` of PSM's structures, which have no `jkey`.
    call(EpHandle::NULL, || unsafe { list(count, infos) })
}

#[unsafe(no_mangle)]
extern "C" fn psm2_ep_epid_lookup2(
    ep: EpPointer,
    epid: u64,
    connection: Option<&mut EpConn>,
) -> Code {
    let ep = ep.handle();
    call(ep, || look_up(&[library::endpoint(ep)?], epid, connection))
}

#[unsafe(no_mangle)]
extern "C" fn psm2_epaddr_to_epid(epaddr: Option<&Epaddr>, epid: Option<&mut u64>) -> Code {
    call(EpHandle::NULL, || {
        *required(epid, "epid")? = epid::of(required(epaddr, "epaddr")?.peer.address());
        Ok(Code::OK)
    })
}

twins! {
    fn psm2_ep_epid_lookup / psm_ep_epid_lookup(epid: u64, connection: Option<&mut EpConn>) -> Code {
        call(EpHandle::NULL, || look_up(&open_endpoints()?, epid, connection))
    }

    fn psm2_ep_epid_share_memory / psm_ep_epid_share_memory(
        ep: EpPointer, epid: u64, result: Option<&mut c_int>,
    ) -> Code {
        let ep = ep.handle();
        call(ep, || {
            let shares = library::endpoint(ep)?.shares_host_with(epid::address(epid));
            *required(result, "result")? = shares.into();
            Ok(Code::OK)
        })
    }

    fn psm2_epid_nid / psm_epid_nid(epid: u64) -> u64 {
        node_of(epid::address(epid))
    }

    /// The UDP port, which tells a host's endpoints apart.
    fn psm2_epid_context / psm_epid_context(epid: u64) -> u64 {
        epid::address(epid).socket().port().into()
    }

    /// An older name for the context.
    fn psm2_epid_port / psm_epid_port(epid: u64) -> u64 {
        epid::address(epid).socket().port().into()
    }

    /// The label appears in error messages.
    fn psm2_epaddr_setlabel / psm_epaddr_setlabel(epaddr: Option<&Epaddr>, label: *const c_char) {
        call(EpHandle::NULL, || {
            // SAFETY: the label is null or a C string, which is copied here.
            *lock(&required(epaddr, "epaddr")?.label) = unsafe { memory::string(label) };
            Ok(Code::OK)
        });
    }

    fn psm2_epaddr_setctxt / psm_epaddr_setctxt(epaddr: Option<&Epaddr>, context: *mut c_void) {
        call(EpHandle::NULL, || {
            required(epaddr, "epaddr")?.context.store(context, Release);
            Ok(Code::OK)
        });
    }

    fn psm2_epaddr_getctxt / psm_epaddr_getctxt(epaddr: Option<&Epaddr>) -> *mut c_void {
        epaddr.map_or(std::ptr::null_mut(), |epaddr| epaddr.context.load(Acquire))
    }
}
