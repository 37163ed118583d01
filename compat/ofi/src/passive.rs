//! Passive endpoints, and the requests that come to them.
//!
//! One belongs to no domain, so it has a Tagwire endpoint of its own, for handshakes alone.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::{Arc, Mutex};

use tagwire::connection::{ConnectRequest, EventKind, ListenError, Listener, Service};
use tagwire_compat::lock;

use crate::abi::*;
use crate::endpoint::{connected, options};
use crate::eq::{Entry, EventQueue, Subscription};
use crate::errno::{BAD_STATE, Errno, INVALID, Result, UNSUPPORTED};
use crate::fabric::Fabric;
use crate::info::Info;
use crate::libfabric::InfoList;
use crate::name::{Format, Name};
use crate::object::{AnyObject, Class, Object, Opened, class};
use crate::{raw, settings};

const DEFAULT_BACKLOG: usize = 1024;

pub struct PassiveEndpoint {
    setup: Mutex<State>,
    handles: Arc<Handles>,
    info: Arc<InfoList>,
    format: Format,
    manager: tagwire::Endpoint,
    _fabric: Arc<Fabric>,
}

struct State {
    /// Set while it listens.
    subscription: Option<Subscription>,
    queue: Option<Arc<EventQueue>>,
    /// Shared with an active endpoint that has taken the name.
    listener: Arc<Listener>,
    name: Name,
    backlog: usize,
}

/// What the handle in the info of an `FI_CONNREQ` stands for.
pub struct Request {
    /// `None` once it is answered.
    asked: Mutex<Option<ConnectRequest>>,
    pub caller: Name,
    /// The name that the caller's program has for its end.
    pub known_as: Name,
    pub listener: Name,
    pub manager: tagwire::Endpoint,
}

impl PassiveEndpoint {
    /// Its name for an active endpoint to call from, and what keeps the port taken.
    pub fn lend_name(&self) -> Result<(Name, Arc<Listener>)> {
        let state = lock(&self.setup);
        match state.subscription {
            None => Ok((state.name, Arc::clone(&state.listener))),
            Some(_) => Err(BAD_STATE.because("a passive endpoint that listens keeps its address")),
        }
    }
}

impl Request {
    pub fn take(&self) -> Result<ConnectRequest> {
        lock(&self.asked).take().ok_or_else(|| INVALID.because("the request has been answered"))
    }
}

// SAFETY: the head is a `fid`, and the table is this class's own.
unsafe impl Class for Request {
    type Head = fid;
    const CLASS: usize = FI_CLASS_CONNREQ;

    /// The program does not close a handle: its passive endpoint frees it.
    fn ops() -> &'static fi_ops {
        static OPS: fi_ops = fi_ops::UNSUPPORTED;
        &OPS
    }
}

/// A request where C can see it.
struct Handle(Box<Object<Request>>);

// SAFETY: its head points only at a static table.
unsafe impl Send for Handle {}

type Handles = Mutex<Vec<Handle>>;
type This = Object<PassiveEndpoint>;

class!(PassiveEndpoint, fid_pep, FI_CLASS_PEP, bind, control);

static OPS: fi_ops_ep = fi_ops_ep { getopt: getopt as Call, ..fi_ops_ep::UNSUPPORTED };
static CM: fi_ops_cm = fi_ops_cm {
    setname: setname as Call,
    getname: getname as Call,
    listen: listen as Call,
    reject: reject as Call,
    ..fi_ops_cm::UNSUPPORTED
};

pub extern "C" fn open(
    fabric: &Object<Fabric>,
    info: Option<&Info>,
    out: Opened<'_, PassiveEndpoint>,
    context: *mut c_void,
) -> c_int {
    fabric.status(|| {
        let info = info.ok_or(INVALID)?;
        let attributes = Info::attributes(Some(info));
        if attributes.ep.r#type != FI_EP_MSG {
            return Err(INVALID.because("a passive endpoint is FI_EP_MSG"));
        }
        let mut device = settings::device_for(info)?;
        // That port is the domain's.
        let _ = device.options.take_port();
        let manager = settings::open(device.to_string())?;
        let format = Format::ipv6_if(
            manager.address().is_ipv6() || attributes.addr_format == FI_SOCKADDR_IN6,
        );
        let (listener, name) = reserve(&manager, info.source()?.unwrap_or(Name::ANY), format)?;
        let state =
            State { subscription: None, queue: None, listener, name, backlog: DEFAULT_BACKLOG };
        let endpoint = PassiveEndpoint {
            setup: Mutex::new(state),
            handles: Arc::default(),
            info: Arc::new(InfoList::copy_of(info)?),
            format,
            manager,
            _fabric: Arc::clone(&fabric.state),
        };
        Object::open(out, context, endpoint, |fid| fid_pep { fid, ops: &OPS, cm: &CM })
    })
}

/// Takes the port of `wanted`, or any, and gives the name by which callers reach it.
fn reserve(
    manager: &tagwire::Endpoint,
    wanted: Name,
    format: Format,
) -> Result<(Arc<Listener>, Name)> {
    let wanted = wanted.address.socket_addr();
    let bound = manager.bind_to(wanted.ip(), Service::port(wanted.port()));
    let listener = bound.map_err(|error| match error {
        ListenError::InUse(_) => Errno(libc::EADDRINUSE).because(error),
        ListenError::NotOnThisHost(_) => Errno(libc::EADDRNOTAVAIL).because(error),
        _ => Errno(libc::ENODEV).aloud(error),
    })?;
    let loopback: IpAddr = match format {
        Format::Ipv4 => Ipv4Addr::LOCALHOST.into(),
        Format::Ipv6 => Ipv6Addr::LOCALHOST.into(),
    };
    let ip = Some(wanted.ip()).filter(|ip| !ip.is_unspecified()).or(manager.host_addr());
    let name = Name::plain(ip.unwrap_or(loopback), listener.service().port_number())?;
    Ok((Arc::new(listener), name))
}

extern "C" fn bind(endpoint: &This, object: AnyObject, _flags: u64) -> c_int {
    endpoint.status(|| {
        let (queue, mut state) =
            (object.get::<EventQueue>().ok_or(INVALID)?, lock(&endpoint.setup));
        BAD_STATE.unless(state.subscription.is_none())?;
        state.queue = Some(Arc::clone(&queue.state));
        Ok(())
    })
}

unsafe extern "C" fn control(endpoint: &This, command: c_int, argument: *const c_int) -> c_int {
    endpoint.status(|| {
        UNSUPPORTED.unless(command == FI_BACKLOG)?;
        // SAFETY: this command takes an integer.
        let backlog = unsafe { raw::array(argument, 1) }?[0];
        let mut state = lock(&endpoint.setup);
        state.backlog = backlog.try_into().map_err(|_| INVALID)?;
        if state.subscription.is_some() {
            state.listener.listen(state.backlog);
        }
        Ok(())
    })
}

unsafe extern "C" fn getopt(
    endpoint: &This,
    level: c_int,
    option: c_int,
    out: *mut usize,
    len: Option<&mut usize>,
) -> c_int {
    // SAFETY: the program passes room with its length.
    endpoint.status(|| unsafe { options::get_option((level, option), None, out, len) })
}

unsafe extern "C" fn setname(endpoint: &This, name: *const u8, len: usize) -> c_int {
    endpoint.status(|| {
        // SAFETY: the program passes an address with its length.
        let wanted = Name::from_raw(unsafe { raw::array(name, len) }?)?;
        let mut state = lock(&endpoint.setup);
        BAD_STATE.unless(state.subscription.is_none())?;
        if wanted != state.name {
            (state.listener, state.name) = reserve(&endpoint.manager, wanted, endpoint.format)?;
        }
        Ok(())
    })
}

unsafe extern "C" fn getname(endpoint: &This, buffer: *mut u8, len: Option<&mut usize>) -> c_int {
    // SAFETY: the program passes a buffer with its length.
    endpoint.status(|| unsafe { lock(&endpoint.setup).name.write(endpoint.format, buffer, len) })
}

extern "C" fn listen(endpoint: &This) -> c_int {
    endpoint.status(|| {
        let PassiveEndpoint { setup, handles, info, format, manager, .. } = &*endpoint.state;
        let mut state = lock(setup);
        BAD_STATE.unless(state.subscription.is_none())?;
        let queue = state.queue.clone().ok_or(Errno(FI_ENOEQ))?;
        let channel = manager.event_channel()?;
        state.listener.set_channel(Some(&channel), 0);
        let (handles, info, manager) = (Arc::clone(handles), Arc::clone(info), manager.clone());
        let (format, listener) = (*format, state.name);
        // A request that cannot be passed on is dropped, which rejects it.
        let translate = move |event| {
            let EventKind::Request(asked) = event else { return None };
            let (caller, port, data) = connected::split(asked.private_data())?;
            // Replies must go to whoever called, and to nobody else.
            let caller = Name { address: asked.caller().0, has_fixed_port: false, ..caller };
            let known_as =
                if port == 0 { caller } else { Name::plain(asked.caller_ip(), port).ok()? };
            let entry = Entry::connection(FI_CONNREQ, data);
            let (asked, manager) = (Mutex::new(Some(asked)), manager.clone());
            let request = Request { asked, caller, known_as, listener, manager };
            let handle = Handle(Box::new(Object::new(std::ptr::null_mut(), request, |fid| fid)));
            let mut handles = lock(&handles);
            handles.retain(|it| Arc::strong_count(&it.0.state) > 1 || lock(&it.0.asked).is_some());
            handles.push(handle);
            let start = std::ptr::from_ref(&*handles.last()?.0).cast_mut().cast();
            let info = info.for_request(start, &known_as.to_raw(format));
            info.inspect_err(|_| drop(handles.pop())).ok().map(|info| entry.with_info(info))
        };
        state.subscription = Some(queue.subscribe(&endpoint.head.fid, channel, translate)?);
        state.listener.listen(state.backlog);
        Ok(())
    })
}

unsafe extern "C" fn reject(
    endpoint: &This,
    handle: *const fid,
    data: *const u8,
    len: usize,
) -> c_int {
    endpoint.status(|| {
        // SAFETY: the program passes data with its length.
        let data = unsafe { connected::checked_data(data, len) }?;
        // Programs reject after any failure, when the handle may be gone, so it is only compared.
        let handles = lock(&endpoint.handles);
        let found = handles.iter().find(|it| std::ptr::eq(&it.0.head, handle)).ok_or(INVALID)?;
        Ok(found.0.take()?.reject(data)?)
    })
}
