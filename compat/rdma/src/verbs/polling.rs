//! Extended completion queues: `ibv_start_poll`, and reading a completion field by field. The header
//! calls these through the queue.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use tagwire_compat::lock;
use tagwire_compat::objects::Object;

use super::completion::{QUEUES, Queue, ibv_create_cq, poll_cq};
use crate::abi::verbs::*;
use crate::call::*;

type This = Object<Cq, Queue>;

pub extern "C" fn create_cq_ex(context: *mut Context, init: Option<&CqInitAttrEx>) -> *mut Cq {
    const FLAGS: u32 = IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    macro_rules! reader {
        ($field:ident: $type:ty) => {{
            extern "C" fn read(cq: &This) -> $type {
                lock(&cq.current).$field.into()
            }
            read as *const ()
        }};
    }
    pointer(|| {
        let init = init.required()?;
        if init.wc_flags & !IBV_WC_STANDARD_FLAGS != 0
            || init.comp_mask & !IBV_CQ_INIT_ATTR_MASK_FLAGS != 0
            || init.comp_mask != 0 && init.flags & !FLAGS != 0
        {
            return Err(Errno::OPNOTSUPP);
        }
        let cq = ibv_create_cq(context, init.cqe, init.cq_context, init.channel, init.comp_vector);
        succeeded(!cq.is_null())?;
        QUEUES.get(cq).required()?.edit(|cq| {
            cq.start_poll = start_poll as *const ();
            cq.next_poll = next_poll as *const ();
            cq.end_poll = end_poll as *const ();
            cq.read_opcode = reader!(opcode: u32);
            cq.read_vendor_err = reader!(vendor_err: u32);
            cq.read_byte_len = reader!(byte_len: u32);
            cq.read_imm_data = reader!(imm_data: u32);
            cq.read_qp_num = reader!(qp_num: u32);
            cq.read_src_qp = reader!(src_qp: u32);
            cq.read_wc_flags = reader!(wc_flags: u32);
            cq.read_slid = reader!(slid: u32);
            cq.read_sl = reader!(sl: u8);
            cq.read_dlid_path_bits = reader!(dlid_path_bits: u8);
        });
        Ok(cq)
    })
}

/// If it fails, the program does not call [`end_poll`].
extern "C" fn start_poll(cq: &This, comp_mask: Option<&u32>) -> c_int {
    if comp_mask.is_some_and(|&mask| mask != 0) {
        return libc::EINVAL;
    }
    cq.polling.enter();
    let result = next_poll(cq);
    if result != 0 {
        cq.polling.leave();
    }
    result
}

extern "C" fn next_poll(cq: &This) -> c_int {
    let mut wc = MaybeUninit::uninit();
    // SAFETY: that is room for one, which is written if one is counted.
    let wc = match unsafe { poll_cq(cq, 1, &mut wc) } {
        0 => return libc::ENOENT,
        // SAFETY: as above.
        1 => unsafe { wc.assume_init() },
        negative => return -negative,
    };
    cq.edit(|cq| (cq.wr_id, cq.status) = (wc.wr_id, wc.status));
    *lock(&cq.current) = wc;
    0
}

extern "C" fn end_poll(cq: &This) {
    cq.polling.leave();
}
