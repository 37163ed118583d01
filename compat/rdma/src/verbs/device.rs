//! The one device, which is the process's endpoint. A forked child opens one of its own.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::fs::{OFlags, fcntl_setfl};
use tagwire::connection::EventChannel;
use tagwire::{Config, Endpoint};
use tagwire_compat::memory::write_string;
use tagwire_compat::objects::{Held, Object, Table};
use tagwire_compat::process::Uninherited;
use tagwire_compat::{at_exit, explain, lock};

use super::memory::{self, Domain};
use super::path::gid_of;
use super::*;
use crate::abi::verbs::{self as abi, *};
use crate::call::*;

pub struct Device {
    pub endpoint: Endpoint,
    /// For the ids that are given none.
    pub default_pd: Held<Pd, Domain>,
    context: Arc<Object<ExtendedContext, ()>>,
    public: Arc<Object<abi::Device, ()>>,
    pub async_events: EventChannel,
}

static DEVICE: Uninherited<OnceLock<Device>> = Uninherited::new();
/// A parent's lead to its child's device too.
static DEVICES: Table<abi::Device, ()> = Table::new();
static CONTEXTS: Table<ExtendedContext, ()> = Table::new();
static IS_EXITING: AtomicBool = AtomicBool::new(false);
/// Lists of the one device or context, each ended by a null pointer. They come from `calloc`, since
/// programs such as `qperf` give them to `free`.
static LISTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Opens the endpoint at the first call that needs it.
pub fn device() -> Result<&'static Device> {
    static OPENING: Uninherited<Mutex<()>> = Uninherited::new();
    if let Some(device) = DEVICE.get() {
        return Ok(device);
    }
    let _alone = lock(&OPENING);
    match DEVICE.get() {
        Some(device) => Ok(device),
        None => Device::open().map(|device| DEVICE.get_or_init(|| device)),
    }
}

/// The device that `context` belongs to.
pub fn device_of(context: *mut Context) -> Result<&'static Device> {
    require(is_context(context)).and_then(|()| device())
}

const AHEAD_OF_CONTEXT: usize = std::mem::offset_of!(ExtendedContext, context);

fn is_context(context: *mut Context) -> bool {
    CONTEXTS.get(context.wrapping_byte_sub(AHEAD_OF_CONTEXT).cast()).is_some()
}

fn context_in(extended: &Object<ExtendedContext, ()>) -> *mut Context {
    extended.pointer().wrapping_byte_add(AHEAD_OF_CONTEXT).cast()
}

/// Ends an object. A forked child does not know its parent's, and has nothing to do for them.
pub fn releasing(body: impl FnOnce() -> Result) -> Result {
    match body() {
        Err(Errno::INVAL) if DEVICE.is_in_child() => Ok(()),
        result => result,
    }
}

impl Device {
    fn open() -> Result<Self> {
        let opened = Config::from_env().and_then(|it| Endpoint::open_with(&it.local_id(true)));
        let endpoint = opened.map_err(|error| {
            explain(error);
            Errno::NODEV
        })?;
        let async_events = endpoint.event_channel().map_err(errno_of)?;
        fcntl_setfl(&async_events, OFlags::empty())?;
        let mut public = abi::Device { node_type: IBV_NODE_CA, ..Default::default() };
        write_string("tagwire0", &mut public.name);
        let public = DEVICES.insert(public, ());
        let mut context = Context {
            device: public.pointer(),
            cmd_fd: -1,
            async_fd: async_events.as_raw_fd(),
            num_comp_vectors: 1,
            // This tells the header that the context is an extended one.
            abi_compat: std::ptr::without_provenance_mut(usize::MAX),
            ..Default::default()
        };
        context.ops[POLL_CQ] = completion::poll_cq as *const ();
        context.ops[REQ_NOTIFY_CQ] = completion::req_notify_cq as *const ();
        context.ops[POST_SEND] = post::post_send as *const ();
        context.ops[POST_RECV] = post::post_recv as *const ();
        context.ops[POST_SRQ_RECV] = post::post_srq_recv as *const ();
        let mut extended = ExtendedContext::default();
        (extended.context, extended.sz) = (context, size_of::<ExtendedContext>());
        extended.create_cq_ex = polling::create_cq_ex as *const ();
        extended.create_qp_ex = pair::create_qp_ex as *const ();
        extended.query_device_ex = query_device_ex as *const ();
        let context = CONTEXTS.insert(extended, ());
        let default_pd = memory::new_domain(&endpoint, context_in(&context)).hold();
        Ok(Self { endpoint, default_pd, context, public, async_events })
    }

    /// Verbs hears of a lost peer through its work, so the endpoint's other reports of one would only
    /// pile up. Call it as new peers come.
    pub fn forget_lost_peers(&self) {
        while self.endpoint.take_error().is_some() {}
    }

    pub fn context(&self) -> *mut Context {
        context_in(&self.context)
    }
}

// The kernel disconnects the ids of a process that exits.
at_exit!({
    if let Some(device) = DEVICE.get() {
        IS_EXITING.store(true, Relaxed);
        device.endpoint.close_at_exit();
    }
});

/// Threads that are still running are not told of the failures that exiting causes.
#[inline]
pub fn is_exiting() -> bool {
    IS_EXITING.load(Relaxed)
}

fn list<T>(count: Out<'_, c_int>, pick: impl FnOnce(&Device) -> *mut T) -> *mut *mut T {
    pointer(|| {
        let only = pick(device()?);
        // SAFETY: it has no preconditions.
        let list = unsafe { libc::calloc(2, size_of::<*mut T>()) }.cast::<*mut T>();
        if list.is_null() {
            return Err(Errno::NOMEM);
        }
        // SAFETY: that is room for two pointers.
        unsafe { list.write(only) };
        lock(&LISTS).insert(list.addr());
        count.map(|count| count.write(1));
        Ok(list)
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_list(count: Out<'_, c_int>) -> *mut *mut abi::Device {
    list(count, |device| device.public.pointer())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Out<'_, c_int>) -> *mut *mut Context {
    list(count, Device::context)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_free_device_list(list: *mut c_void) {
    if lock(&LISTS).remove(&list.addr()) {
        // SAFETY: it came from `calloc`, and a program frees a list in only one way.
        unsafe { libc::free(list) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_free_devices(list: *mut c_void) {
    ibv_free_device_list(list);
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_name(device: Option<&abi::Device>) -> *const c_char {
    device.map_or(std::ptr::null(), |device| device.name.as_ptr().cast())
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_guid(_: *mut abi::Device) -> u64 {
    device().map_or(0, |device| gid_of(device.endpoint.address()).interface)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(public: *mut abi::Device) -> *mut Context {
    pointer(|| DEVICES.get(public).required().and_then(|_| device()).map(Device::context))
}

/// Every opening shares one context, which lasts as long as the process.
#[unsafe(no_mangle)]
extern "C" fn ibv_close_device(context: *mut Context) -> c_int {
    minus_one(|| require(is_context(context)))
}

/// No memory is pinned, so a fork needs no preparing.
#[unsafe(no_mangle)]
extern "C" fn ibv_fork_init() -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn ibv_is_fork_initialized() -> u32 {
    IBV_FORK_UNNEEDED
}

/// The kernel does not know the device, so it has no index.
#[unsafe(no_mangle)]
extern "C" fn ibv_get_device_index() -> c_int {
    -1
}

/// A message's bytes are copied in no set order, so only a completion says that they are there.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp_data_in_order() -> c_int {
    0
}

fn attributes(context: *mut Context) -> Result<DeviceAttr> {
    let guid = gid_of(device_of(context)?.endpoint.address()).interface;
    let mut attr = DeviceAttr {
        node_guid: guid,
        sys_image_guid: guid,
        max_mr_size: u64::MAX,
        page_size_cap: !0xfff,
        // No vendor has this, and soft RoCE reports it too.
        vendor_id: 0xff_ffff,
        max_qp: MAX_OBJECTS,
        max_qp_wr: MAX_DEPTH,
        max_sge: MAX_SEGMENTS,
        max_sge_rd: MAX_SEGMENTS,
        max_cq: MAX_OBJECTS,
        max_cqe: MAX_DEPTH,
        max_mr: MAX_OBJECTS,
        max_pd: MAX_OBJECTS,
        max_ah: MAX_OBJECTS,
        max_qp_rd_atom: MAX_READS.into(),
        max_qp_init_rd_atom: MAX_READS.into(),
        max_res_rd_atom: MAX_OBJECTS,
        device_cap_flags: IBV_DEVICE_RC_RNR_NAK_GEN | IBV_DEVICE_SRQ_RESIZE,
        atomic_cap: IBV_ATOMIC_GLOB,
        max_srq: MAX_OBJECTS,
        max_srq_wr: MAX_DEPTH,
        max_srq_sge: MAX_SEGMENTS,
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    };
    write_string(env!("CARGO_PKG_VERSION"), &mut attr.fw_ver);
    Ok(attr)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_device(context: *mut Context, out: Out<'_, DeviceAttr>) -> c_int {
    code(|| {
        out.required()?.write(attributes(context)?);
        Ok(())
    })
}

/// Fills as much of the structure as the program knows of.
unsafe extern "C" fn query_device_ex(
    context: *mut Context,
    _input: *const (),
    out: *mut u8,
    size: usize,
) -> c_int {
    code(|| {
        require(!out.is_null() && size >= size_of::<DeviceAttr>())?;
        let mut attr = DeviceAttrEx::default();
        attr.orig_attr = attributes(context)?;
        attr.device_cap_flags_ex = attr.orig_attr.device_cap_flags.into();
        attr.phys_port_cnt_ex = attr.orig_attr.phys_port_cnt.into();
        // SAFETY: the caller has room for `size` bytes.
        unsafe {
            out.write_bytes(0, size);
            out.copy_from_nonoverlapping((&raw const attr).cast(), size.min(size_of_val(&attr)));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_port_state_str(state: c_int) -> *const c_char {
    name_in("no state change\0down\0init\0armed\0active\0active defer\0", state, "unknown\0")
}

#[unsafe(no_mangle)]
extern "C" fn ibv_node_type_str(kind: c_int) -> *const c_char {
    name_in("unknown\0channel adapter\0switch\0router\0", kind, "unknown\0")
}
