//! An id's shared receive queue.

use std::ffi::c_int;
use std::ptr::null_mut;

use super::id::{self, Id};
use crate::abi::cm::CmId;
use crate::abi::verbs::*;
use crate::call::*;
use crate::verbs::shared::{ibv_create_srq, ibv_destroy_srq};

fn create(id: &Id, pd: *mut Pd, init: &mut SrqInitAttr) -> Result {
    let now = id.edit(|public| public.id);
    require(now.srq.is_null() && !now.verbs.is_null())?;
    let pd = if pd.is_null() { now.pd } else { pd };
    let srq = ibv_create_srq(pd, Some(init));
    succeeded(!srq.is_null())?;
    id.edit(|public| (public.id.srq, public.id.pd) = (srq, pd));
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq(id: *mut CmId, pd: *mut Pd, init: Option<&mut SrqInitAttr>) -> c_int {
    minus_one(|| create(&*id::find(id)?, pd, init.required()?))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_srq_ex(id: *mut CmId, init: Option<&mut SrqInitAttrEx>) -> c_int {
    minus_one(|| {
        let init = init.required()?;
        let has = |bit| init.comp_mask & bit != 0;
        if has(IBV_SRQ_INIT_ATTR_TYPE) && init.srq_type != IBV_SRQT_BASIC {
            return Err(Errno::OPNOTSUPP);
        }
        let pd = if has(IBV_SRQ_INIT_ATTR_PD) { init.pd } else { null_mut() };
        let mut basic = SrqInitAttr { srq_context: init.srq_context, attr: init.attr };
        create(&*id::find(id)?, pd, &mut basic).map(|()| init.attr = basic.attr)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_srq(id: *mut CmId) {
    minus_one(|| {
        let srq = id::find(id)?.edit(|public| std::mem::take(&mut public.id.srq));
        succeeded(srq.is_null() || ibv_destroy_srq(srq) == 0)
    });
}
