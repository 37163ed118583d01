//! An id's queue pair, and the calls that do several steps at once.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use tagwire_compat::lock;

use super::event;
use super::id::{self, Id, Stage};
use crate::abi::cm::*;
use crate::abi::verbs::*;
use crate::call::*;
use crate::verbs::completion::*;
use crate::verbs::pair::{PAIRS, create_extended, ibv_create_qp, ibv_destroy_qp};

/// Makes a completion queue with a channel, for a program that gave none.
fn create_queue(id: &CmId, pointer: *mut CmId, depth: u32) -> Result<(*mut CompChannel, *mut Cq)> {
    let channel = ibv_create_comp_channel(id.verbs);
    succeeded(!channel.is_null())?;
    let queue = ibv_create_cq(id.verbs, depth.max(1) as c_int, pointer.cast(), channel, 0);
    succeeded(!queue.is_null()).inspect_err(|_| _ = ibv_destroy_comp_channel(channel))?;
    Ok((channel, queue))
}

fn destroy_queues(id: &Id) {
    let taken = id.edit(|public| {
        let id = &mut public.id;
        [(&mut id.send_cq, &mut id.send_cq_channel), (&mut id.recv_cq, &mut id.recv_cq_channel)]
            .map(|(queue, channel)| (std::mem::take(queue), std::mem::take(channel)))
    });
    for (queue, channel) in taken.into_iter().filter(|(queue, _)| !queue.is_null()) {
        ibv_destroy_cq(queue);
        ibv_destroy_comp_channel(channel);
    }
}

fn create_qp(id: &Id, pd: *mut Pd, init: &mut QpInitAttr) -> Result {
    let (now, pointer, mut wanted) = (id.edit(|public| public.id), id.pointer().cast(), *init);
    require(now.qp.is_null() && !now.verbs.is_null())?;
    let pd = if pd.is_null() { now.pd } else { pd };
    if wanted.srq.is_null() {
        wanted.srq = now.srq;
    }
    let mut create = || {
        if wanted.send_cq.is_null() {
            let made = create_queue(&now, pointer, wanted.cap.max_send_wr)?;
            id.edit(|it| (it.id.send_cq_channel, it.id.send_cq) = made);
            wanted.send_cq = made.1;
        }
        if wanted.recv_cq.is_null() {
            let made = create_queue(&now, pointer, wanted.cap.max_recv_wr)?;
            id.edit(|it| (it.id.recv_cq_channel, it.id.recv_cq) = made);
            wanted.recv_cq = made.1;
        }
        let qp = ibv_create_qp(pd, Some(&mut wanted));
        succeeded(!qp.is_null()).and_then(|()| PAIRS.get(qp).required())
    };
    let qp = create().inspect_err(|_| destroy_queues(id))?;
    qp.edit(|qp| qp.state = if id.is_datagram { IBV_QPS_RTS } else { IBV_QPS_INIT });
    id.edit(|public| (public.id.qp, public.id.pd) = (qp.pointer(), pd));
    *init = wanted;
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp(id: *mut CmId, pd: *mut Pd, init: Option<&mut QpInitAttr>) -> c_int {
    minus_one(|| create_qp(&*id::find(id)?, pd, init.required()?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_qp_ex(id: *mut CmId, extended: Option<&mut QpInitAttrEx>) -> c_int {
    minus_one(|| {
        let id = id::find(id)?;
        let create = |pd, init: &mut _| create_qp(&id, pd, init).map(|()| id.edit(|it| it.id.qp));
        create_extended(extended.required()?, create).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_qp(id: *mut CmId) {
    minus_one(|| {
        let id = id::find(id)?;
        let qp = id.edit(|public| std::mem::take(&mut public.id.qp));
        if !qp.is_null() {
            ibv_destroy_qp(qp);
        }
        destroy_queues(&id);
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_create_ep(
    out: Out<'_, *mut CmId>,
    info: Option<&AddrInfo>,
    pd: *mut Pd,
    init: Option<&mut QpInitAttr>,
) -> c_int {
    minus_one(|| {
        let (out, info) = (out.required()?, info.required()?);
        let id =
            id::create(null_mut(), null_mut(), info.ai_port_space, info.ai_qp_type == IBV_QPT_UD)?;
        let pointer = id.pointer().cast();
        let set_up = || {
            let mut init = init;
            init.iter_mut().for_each(|init| init.qp_type = info.ai_qp_type);
            if info.ai_flags & RAI_PASSIVE != 0 {
                id.edit(|public| (public.id.pd, public.template) = (pd, init.copied()));
                // SAFETY: the caller's description holds its addresses.
                return succeeded(unsafe { id::rdma_bind_addr(pointer, info.ai_src_addr) } == 0);
            }
            let (from, to) = (info.ai_src_addr, info.ai_dst_addr);
            // SAFETY: as above.
            succeeded(unsafe { id::rdma_resolve_addr(pointer, from, to, 0) } == 0)?;
            succeeded(id::rdma_resolve_route(pointer, 0) == 0)?;
            init.map_or(Ok(()), |init| create_qp(&id, pd, init))
        };
        set_up().inspect_err(|_| rdma_destroy_ep(pointer))?;
        out.write(pointer);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: *mut CmId) {
    rdma_destroy_qp(id);
    super::shared::rdma_destroy_srq(id);
    id::rdma_destroy_id(id);
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_request(listener: *mut CmId, out: *mut *mut CmId) -> c_int {
    blocking(|| {
        let listener = id::find(listener)?;
        let inner = lock(&listener.inner);
        require(inner.is_synchronous && matches!(inner.stage, Stage::Listening) && !out.is_null())?;
        let channel = Arc::clone(&inner.channel);
        drop(inner);
        event::take(&channel, false, |pointer, event| {
            let child = id::find(event.id)?;
            child.edit(|public| public.id.event = pointer);
            if let (pd, Some(mut init)) = listener.edit(|public| (public.id.pd, public.template)) {
                create_qp(&child, pd, &mut init).inspect_err(|_| rdma_destroy_ep(event.id))?;
            }
            // SAFETY: the caller gives a place for it.
            unsafe { *out = event.id };
            Ok(())
        })
    })
}
