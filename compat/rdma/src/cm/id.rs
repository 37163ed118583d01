//! Ids: making, binding, resolving, moving and destroying them.

use std::ffi::{c_int, c_void};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use libc::sockaddr;
use tagwire::connection::{
    ConnectRequest, Connection, Destination, ListenError, Listener, Service,
};
use tagwire::{Address, connection};
use tagwire_compat::objects::{Object, Table};
use tagwire_compat::process::Uninherited;
use tagwire_compat::{explain, lock};

use super::address;
use super::event::{self, CHANNELS, Channel, then_complete};
use super::parameters::Parameters;
use crate::abi::cm::*;
use crate::abi::verbs::{IBV_QPT_RC, IBV_QPT_UD, QpInitAttr};
use crate::call::*;
use crate::verbs::device::{device, releasing};
use crate::verbs::path::gid_of;
use crate::verbs::retries::{Attributes, LAST_TIMER};

/// The backlog of a listener that asks for none, and the most that one gets.
const BACKLOG: usize = 1024;

pub static IDS: Uninherited<Table<Public, State>> = Uninherited::new();

pub type Id = Object<Public, State>;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Public {
    pub id: CmId,
    /// What a listener from `rdma_create_ep` makes its requests' queue pairs with.
    pub template: Option<QpInitAttr>,
}

pub struct State {
    pub is_datagram: bool,
    pub events: Unacknowledged,
    pub inner: Mutex<Inner>,
}

pub struct Inner {
    pub stage: Stage,
    pub channel: Arc<Channel>,
    /// The channel is the id's own, and calls wait on it.
    pub is_synchronous: bool,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// Holds the port, if the program named one or listens.
    listener: Option<Listener>,
    pub connection: Option<Arc<Connection>>,
    pub peer: Option<(Address, Parameters)>,
    ack_timeout: u8,
}

pub enum Stage {
    Idle,
    Bound,
    Listening,
    AddressResolved(Destination),
    RouteResolved(Destination),
    Connecting,
    Requested(ConnectRequest),
    Accepted,
    /// Accepted by the peer, for a queue pair that the program sets up itself.
    Responded,
    Established,
    Disconnected,
    /// Rejected, failed, or a lookup of a datagram service that is over.
    Finished,
}

pub fn find(id: *mut CmId) -> Result<Arc<Id>> {
    IDS.get(id.cast()).required()
}

/// What the id's events carry.
pub fn context_of(id: &Id) -> u64 {
    id.pointer().addr() as u64
}

pub fn create(
    channel: *mut EventChannel,
    context: *mut c_void,
    ps: u32,
    is_datagram: bool,
) -> Result<Arc<Id>> {
    require([RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IPOIB, RDMA_PS_IB].contains(&ps))?;
    let is_synchronous = channel.is_null();
    let channel =
        if is_synchronous { event::open_channel()? } else { CHANNELS.get(channel).required()? };
    let qp_type = if is_datagram { IBV_QPT_UD } else { IBV_QPT_RC };
    let id = CmId { channel: channel.pointer(), context, ps, qp_type, ..Default::default() };
    let nowhere = SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), 0);
    let inner = Inner {
        stage: Stage::Idle,
        channel,
        is_synchronous,
        source: nowhere,
        destination: nowhere,
        listener: None,
        connection: None,
        peer: None,
        ack_timeout: Attributes::DEFAULT.timeout,
    };
    let state = State { is_datagram, events: Default::default(), inner: inner.into() };
    Ok(IDS.insert(Public { id, template: None }, state))
}

/// Gives an id its device and its own address.
pub fn set_source(id: &Id, inner: &mut Inner, source: SocketAddr) -> Result {
    let device = device()?;
    inner.source = address::plain(source);
    id.edit(|Public { id, .. }| {
        (id.verbs, id.port_num) = (device.context(), 1);
        if id.pd.is_null() {
            id.pd = device.default_pd.pointer();
        }
        (id.route.addr.sgid, id.route.addr.pkey) = (gid_of(device.endpoint.address()), u16::MAX);
        address::write(source, &mut id.route.addr.source);
    });
    Ok(())
}

pub fn set_destination(id: &Id, inner: &mut Inner, destination: SocketAddr) {
    inner.destination = address::plain(destination);
    id.edit(|public| address::write(destination, &mut public.id.route.addr.destination));
}

fn service(id: &Id, port: u16) -> Result<Service> {
    let name: &[u8] = if id.is_datagram { b"datagrams" } else { b"" };
    Service::port(port).with_name(name).map_err(errno_of)
}

fn reserve(id: &Id, ip: IpAddr, port: u16) -> Result<Listener> {
    device()?.endpoint.bind_to(ip, service(id, port)?).map_err(|error| match error {
        ListenError::InUse(_) => Errno::ADDRINUSE,
        ListenError::Local(error) => errno_of(error),
        other => {
            explain(other);
            Errno::ADDRNOTAVAIL
        }
    })
}

/// A port for an id that may never listen, and so need not hold it.
fn nominal_port() -> u16 {
    static COUNT: AtomicU16 = AtomicU16::new(0);
    let spread = (std::process::id() as u16).wrapping_mul(1021);
    49152 | spread.wrapping_add(COUNT.fetch_add(1, Relaxed))
}

fn bind(id: &Id, inner: &mut Inner, mut source: SocketAddr) -> Result {
    require(matches!(inner.stage, Stage::Idle))?;
    let ip = source.ip().to_canonical();
    if !device()?.endpoint.is_this_host(ip) {
        return Err(Errno::ADDRNOTAVAIL);
    }
    match source.port() {
        0 => source.set_port(nominal_port()),
        port => inner.listener = Some(reserve(id, ip, port)?),
    }
    inner.stage = Stage::Bound;
    set_source(id, inner, source)
}

impl Inner {
    /// Its queue pair's, with a peer that has these parameters.
    pub fn retries(&self, theirs: Parameters) -> Attributes {
        Attributes { timeout: self.ack_timeout, ..theirs.retries() }
    }

    /// Sends the id's events, those that wait too, to `channel`.
    pub fn route(&self, id: &Id, channel: Option<&connection::EventChannel>) {
        let context = context_of(id);
        self.channel.move_posted(context, channel);
        self.listener.iter().for_each(|listener| listener.set_channel(channel, context));
        self.connection.iter().for_each(|connection| connection.set_channel(channel, context));
    }

    fn close_own_channel(&self) {
        if self.is_synchronous {
            CHANNELS.remove(self.channel.pointer());
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_id(
    channel: *mut EventChannel,
    out: Out<'_, *mut CmId>,
    context: *mut c_void,
    ps: u32,
) -> c_int {
    minus_one(|| {
        let is_datagram = [RDMA_PS_UDP, RDMA_PS_IPOIB].contains(&ps);
        out.required()?.write(create(channel, context, ps, is_datagram)?.pointer().cast());
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn rdma_destroy_id(id: *mut CmId) -> c_int {
    let destroy = || {
        let id = find(id)?;
        lock(&id.inner).route(&id, None);
        event::release_last(&id);
        id.events.close();
        IDS.remove(id.pointer());
        let mut inner = lock(&id.inner);
        inner.route(&id, None);
        inner.connection.take().inspect(|connection| connection.halt());
        (inner.stage, inner.listener) = (Stage::Finished, None);
        inner.close_own_channel();
        Ok(())
    };
    minus_one(|| releasing(destroy))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_migrate_id(id: *mut CmId, channel: *mut EventChannel) -> c_int {
    minus_one(|| {
        let id = find(id)?;
        let mut inner = lock(&id.inner);
        let is_synchronous = channel.is_null();
        require(!(is_synchronous && inner.is_synchronous))?;
        let channel = if is_synchronous {
            event::open_channel()?
        } else {
            CHANNELS.get(channel).required()?
        };
        inner.route(&id, Some(&channel));
        inner.close_own_channel();
        id.edit(|public| public.id.channel = channel.pointer());
        (inner.channel, inner.is_synchronous) = (channel, is_synchronous);
        drop(inner);
        event::release_last(&id);
        id.events.wait();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn rdma_bind_addr(id: *mut CmId, source: *const sockaddr) -> c_int {
    minus_one(|| {
        // SAFETY: the caller gives an address.
        let (id, source) = (find(id)?, unsafe { address::read(source) }?.required()?);
        bind(&id, &mut lock(&id.inner), source)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: *mut CmId, backlog: c_int) -> c_int {
    minus_one(|| {
        let id = find(id)?;
        let mut inner = lock(&id.inner);
        require(matches!(inner.stage, Stage::Idle | Stage::Bound | Stage::Listening))?;
        if inner.listener.is_none() {
            let (ip, port) = (inner.source.ip(), inner.source.port());
            let listener = reserve(&id, ip, port).or_else(|_| reserve(&id, ip, 0))?;
            let source = SocketAddr::new(ip, listener.service().port_number());
            set_source(&id, &mut inner, source)?;
            inner.listener = Some(listener);
        }
        inner.stage = Stage::Listening;
        inner.route(&id, Some(&inner.channel));
        let backlog = usize::try_from(backlog).ok().filter(|&it| it > 0).unwrap_or(BACKLOG);
        inner.listener.iter().for_each(|listener| listener.listen(backlog.min(BACKLOG)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn rdma_resolve_addr(
    id: *mut CmId,
    source: *const sockaddr,
    destination: *const sockaddr,
    _timeout: c_int,
) -> c_int {
    then_complete(id, |id, inner| {
        // SAFETY: the caller gives addresses, or null pointers.
        let (source, destination) =
            unsafe { (address::read(source)?, address::read(destination)?.required()?) };
        let (endpoint, host) = (&device()?.endpoint, destination.ip().to_canonical());
        if let Stage::Idle = inner.stage {
            bind(id, inner, source.unwrap_or(inner.source))?;
        }
        require(matches!(inner.stage, Stage::Bound))?;
        if inner.source.ip().is_unspecified() {
            let device = endpoint.host_addr().filter(|_| !endpoint.is_this_host(host));
            let own = device.unwrap_or(destination.ip());
            set_source(id, inner, SocketAddr::new(own, inner.source.port()))?;
        }
        set_destination(id, inner, destination);
        let event = match endpoint.resolve_addr(host, service(id, destination.port())?) {
            Ok(resolved) => {
                inner.stage = Stage::AddressResolved(resolved);
                RDMA_CM_EVENT_ADDR_RESOLVED
            }
            Err(error) => {
                explain(format_args!("{destination}: {error}"));
                RDMA_CM_EVENT_ADDR_ERROR
            }
        };
        inner.channel.post(context_of(id), event.into());
        Ok(true)
    })
}

#[unsafe(no_mangle)]
pub extern "C-unwind" fn rdma_resolve_route(id: *mut CmId, _timeout: c_int) -> c_int {
    then_complete(id, |id, inner| {
        let Stage::AddressResolved(destination) = &inner.stage else { return Err(Errno::INVAL) };
        inner.stage = Stage::RouteResolved(destination.clone());
        inner.channel.post(context_of(id), RDMA_CM_EVENT_ROUTE_RESOLVED.into());
        Ok(true)
    })
}

/// The options of an id are accepted, and all but the timeout have nothing to change.
#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_set_option(
    id: *mut CmId,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    minus_one(|| {
        let id = find(id)?;
        let wanted = match (level, name) {
            (RDMA_OPTION_ID, RDMA_OPTION_ID_TOS | RDMA_OPTION_ID_ACK_TIMEOUT) => 1,
            (RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR | RDMA_OPTION_ID_AFONLY) => {
                size_of::<c_int>()
            }
            _ => return Err(Errno::NOSYS),
        };
        require(!value.is_null() && len == wanted)?;
        if name == RDMA_OPTION_ID_ACK_TIMEOUT {
            // SAFETY: the caller gives that one byte.
            lock(&id.inner).ack_timeout = unsafe { *value.cast::<u8>() }.min(LAST_TIMER);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: *mut CmId) -> u16 {
    find(id).map_or(0, |id| lock(&id.inner).source.port().to_be())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: *mut CmId) -> u16 {
    find(id).map_or(0, |id| lock(&id.inner).destination.port().to_be())
}
