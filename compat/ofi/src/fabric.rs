//! The fabric, which holds nothing but the program's version of the interface.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use tagwire_compat::memory::string;

use crate::abi::*;
use crate::counter::Counter;
use crate::cq::CompletionQueue;
use crate::eq::EventQueue;
use crate::errno::{self, AGAIN, INVALID, NO_DATA};
use crate::info::refusal;
use crate::object::{AnyObject, Object, Opened, class};
use crate::{domain, eq, passive, provider, raw};

pub struct Fabric;

class!(Fabric, fid_fabric, FI_CLASS_FABRIC);

static OPS: fi_ops_fabric = fi_ops_fabric {
    domain: domain::open as Call,
    passive_ep: passive::open as Call,
    eq_open: eq::open as Call,
    trywait: trywait as Call,
    ..fi_ops_fabric::UNSUPPORTED
};

pub unsafe extern "C" fn open(
    attr: &fi_fabric_attr,
    out: Opened<'_, Fabric>,
    context: *mut c_void,
) -> c_int {
    errno::status(|| {
        // SAFETY: it is null or a string.
        let name = unsafe { string(attr.name) };
        NO_DATA.unless(name.is_none_or(|name| name.eq_ignore_ascii_case(provider::NAME)))?;
        refusal::note_use();
        let api_version = attr.api_version;
        Object::open(out, context, Fabric, |fid| fid_fabric { fid, ops: &OPS, api_version })
    })
}

unsafe extern "C" fn trywait(_: &Object<Fabric>, objects: *const AnyObject, count: c_int) -> c_int {
    errno::status(|| {
        // SAFETY: the program passes this many objects.
        for object in unsafe { raw::array(objects, count.try_into().map_err(|_| INVALID)?) }? {
            let may_sleep = if let Some(queue) = object.get::<CompletionQueue>() {
                queue.check_process().and_then(|()| queue.prepare_to_sleep())?
            } else if let Some(counter) = object.get::<Counter>() {
                counter.check_process().and_then(|()| counter.waiting.arm())?
            } else {
                let queue = object.get::<EventQueue>().ok_or(INVALID)?;
                queue.check_process().map(|()| queue.prepare_to_sleep())?
            };
            AGAIN.unless(may_sleep)?;
        }
        Ok(())
    })
}
