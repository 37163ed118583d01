//! Protection domains and memory regions.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use tagwire::{Access, Buffer, Endpoint, Region, RegionOptions, Rights, connection};
use tagwire_compat::lock;
use tagwire_compat::memory::is_mapped;
use tagwire_compat::objects::{Held, Object, Table};
use tagwire_compat::process::Uninherited;

use super::destroy;
use super::device::{device_of, releasing};
use crate::abi::verbs::*;
use crate::call::*;

pub static DOMAINS: Uninherited<Table<Pd, Domain>> = Uninherited::new();
static REGIONS: Uninherited<Table<Mr, Registration>> = Uninherited::new();

pub struct Domain {
    pub domain: connection::Domain,
    pub keys: Mutex<Keys>,
}

/// The registered memory, by local key.
#[derive(Default)]
pub struct Keys(BTreeMap<u32, Span>);

#[derive(Clone, Copy)]
struct Span {
    start: usize,
    len: usize,
    /// The address by which work names the first byte.
    base: u64,
    is_writable: bool,
}

struct Registration {
    pd: Held<Pd, Domain>,
    key: u32,
    _region: Option<Region>,
}

impl Keys {
    /// The bytes of a segment, if its key covers them.
    #[inline]
    pub fn buffer(&self, segment: &Sge, is_written: bool) -> Option<Buffer> {
        let len = segment.length as usize;
        if len == 0 {
            return Some(Buffer::default());
        }
        let span = self.0.get(&segment.lkey).filter(|span| span.is_writable || !is_written)?;
        let offset = segment.addr.checked_sub(span.base)? as usize;
        (offset.checked_add(len)? <= span.len).then(|| span.buffer(offset, len))
    }
}

impl Span {
    #[inline]
    fn buffer(self, offset: usize, len: usize) -> Buffer {
        let start = std::ptr::with_exposed_provenance_mut(self.start + offset);
        // SAFETY: the program keeps registered memory valid, and deregistering takes it away from
        // all work and all peers.
        unsafe {
            if self.is_writable {
                Buffer::from_raw_mut(start, len)
            } else {
                Buffer::from_raw(start, len)
            }
        }
    }
}

pub const ALL_REMOTE: u32 =
    IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;

/// What these flags let a peer do.
pub fn remote_rights(flags: u32) -> Rights {
    let has = |flag| flags & flag != 0;
    let access = Access::allowing(has(IBV_ACCESS_REMOTE_READ), has(IBV_ACCESS_REMOTE_WRITE));
    Rights::new(access, has(IBV_ACCESS_REMOTE_ATOMIC))
}

pub fn new_domain(endpoint: &Endpoint, context: *mut Context) -> Arc<Object<Pd, Domain>> {
    let domain = Domain { domain: endpoint.domain(), keys: Mutex::default() };
    DOMAINS.insert(Pd { context, handle: 0 }, domain)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_alloc_pd(context: *mut Context) -> *mut Pd {
    pointer(|| Ok(new_domain(&device_of(context)?.endpoint, context).pointer()))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    code(|| destroy(&DOMAINS, pd))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: *mut Pd, addr: *mut u8, length: usize, access: u32) -> *mut Mr {
    ibv_reg_mr_iova2(pd, addr, length, addr.addr() as u64, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova(
    pd: *mut Pd,
    addr: *mut u8,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    ibv_reg_mr_iova2(pd, addr, length, iova, access)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: *mut Pd,
    addr: *mut u8,
    length: usize,
    iova: u64,
    access: u32,
) -> *mut Mr {
    static LAST_KEY: AtomicU32 = AtomicU32::new(0);
    pointer(|| {
        let (domain, start) = (DOMAINS.get(pd).required()?, addr.expose_provenance());
        let is_writable = access & IBV_ACCESS_LOCAL_WRITE != 0;
        require(is_writable || access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC) == 0)?;
        if access & IBV_ACCESS_ON_DEMAND != 0 {
            return Err(Errno::OPNOTSUPP);
        }
        if !is_mapped(&(start..start.checked_add(length).required()?)) {
            return Err(Errno::FAULT);
        }
        let base = if access & IBV_ACCESS_ZERO_BASED == 0 { iova } else { 0 };
        let span = Span { start, len: length, base, is_writable };
        let rights = remote_rights(access);
        let options = RegionOptions::with_rights(rights).base(base);
        let register = || domain.domain.register(span.buffer(0, length), options);
        let region = (rights != Rights::NONE).then(register).transpose().map_err(errno_of)?;

        let mut keys = lock(&domain.keys);
        let mut fresh = std::iter::repeat_with(|| LAST_KEY.fetch_add(1, Relaxed));
        let lkey = fresh.find(|key| *key != 0 && !keys.0.contains_key(key)).required()?;
        keys.0.insert(lkey, span);
        drop(keys);
        let rkey = region.as_ref().map_or(lkey, |region| region.key() as u32);
        let context = domain.edit(|pd| pd.context);
        let public = Mr { context, pd, addr, length, handle: lkey, lkey, rkey };
        let registration = Registration { pd: domain.hold(), key: lkey, _region: region };
        Ok(REGIONS.insert(public, registration).pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    let deregister = || {
        let region = REGIONS.remove(mr).required()?;
        let mut keys = lock(&region.pd.keys);
        let Span { start, len, .. } = keys.0.remove(&region.key).required()?;
        // Work does not remember its key, so what another key still covers is left alone.
        let others = &keys.0;
        region.pd.domain.revoke(start..start + len, |buffer| {
            others.values().any(|it| it.start <= buffer.start && buffer.end <= it.start + it.len)
        });
        Ok(())
    };
    code(|| releasing(deregister))
}
