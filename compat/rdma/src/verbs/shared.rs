//! Shared receive queues.

use std::ffi::c_int;

use tagwire::Endpoint;
use tagwire::connection::SharedReceiveQueue;
use tagwire_compat::objects::{Held, Table};
use tagwire_compat::process::Uninherited;

use super::device::device;
use super::memory::{DOMAINS, Domain};
use super::{MAX_DEPTH, MAX_SEGMENTS, destroy};
use crate::abi::verbs::*;
use crate::call::*;

pub static SHARED: Uninherited<Table<Srq, Shared>> = Uninherited::new();

pub struct Shared {
    pub queue: SharedReceiveQueue,
    pub pd: Held<Pd, Domain>,
    pub max_sge: u32,
    pub endpoint: &'static Endpoint,
    pub events: Unacknowledged,
}

/// As on a card, the limit counts only when it is given to `ibv_modify_srq`.
#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_srq(pd: *mut Pd, init: Option<&mut SrqInitAttr>) -> *mut Srq {
    pointer(|| {
        let (domain, init, device) = (DOMAINS.get(pd).required()?, init.required()?, device()?);
        let attr = &mut init.attr;
        require((1..=MAX_DEPTH).contains(&attr.max_wr) && attr.max_sge <= MAX_SEGMENTS)?;
        attr.max_sge = attr.max_sge.max(1);
        let shared = Shared {
            queue: domain.domain.shared_receive_queue(attr.max_wr as usize).map_err(errno_of)?,
            pd: domain.hold(),
            max_sge: attr.max_sge,
            endpoint: &device.endpoint,
            events: Default::default(),
        };
        let (context, srq_context) = (device.context(), init.srq_context);
        let srq = SHARED.insert(Srq { context, srq_context, pd, ..Default::default() }, shared);
        srq.queue.set_alerts(Some(&device.async_events), srq.pointer().addr() as u64);
        Ok(srq.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_modify_srq(srq: *mut Srq, attr: Option<&SrqAttr>, mask: c_int) -> c_int {
    code(|| {
        let (srq, attr) = (SHARED.get(srq).required()?, attr.required()?);
        let given = |bit, value: u32| (mask & bit != 0).then_some(value as usize);
        let depth = given(IBV_SRQ_MAX_WR, attr.max_wr).unwrap_or(srq.queue.depth());
        let limit = given(IBV_SRQ_LIMIT, attr.srq_limit);
        require((1..=MAX_DEPTH as usize).contains(&depth) && limit.unwrap_or(0) <= depth)?;
        srq.queue.set_depth(depth);
        limit.inspect(|&limit| srq.queue.set_limit(limit));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_srq(srq: *mut Srq, out: Out<'_, SrqAttr>) -> c_int {
    code(|| {
        let srq = SHARED.get(srq).required()?;
        let (max_wr, srq_limit) = (srq.queue.depth() as u32, srq.queue.limit() as u32);
        out.required()?.write(SrqAttr { max_wr, max_sge: srq.max_sge, srq_limit });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_srq(srq: *mut Srq) -> c_int {
    code(|| {
        if let Some(srq) = SHARED.get(srq).filter(|srq| !srq.is_held()) {
            srq.queue.set_alerts(None, 0);
            srq.events.close();
        }
        destroy(&SHARED, srq)
    })
}
