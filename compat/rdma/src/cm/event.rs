//! Event channels, events, and the waiting that makes a call synchronous.

use std::ffi::{c_char, c_int};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use tagwire::Address;
use tagwire::connection::{self, ConnectError, ConnectRequest, EventKind};
use tagwire_compat::objects::{Object, Table};
use tagwire_compat::process::Uninherited;
use tagwire_compat::{explain, guard, lock};

use super::id::{self, IDS, Id, Inner, Stage};
use super::parameters::{Carrier, Parameters};
use crate::abi::cm::*;
use crate::call::*;
use crate::verbs::device::device;
use crate::verbs::pair::{PAIRS, establish};
use crate::verbs::path::{gid_of, path_to};

// InfiniBand's reasons for a rejection, and its answers to the lookup of a datagram service.
const INVALID_SERVICE_ID: c_int = 8;
const CONSUMER_REJECT: c_int = 28;
const SERVICE_UNSUPPORTED: c_int = 1;
const SERVICE_REJECTED: c_int = 2;

/// Links let no stale packet through, so nothing needs this wait. But programs that destroy an id
/// soon after its disconnection have never seen Linux's event, which takes about as long.
const TIME_WAIT: Duration = Duration::from_secs(1);

pub type Channel = Object<EventChannel, connection::EventChannel>;

pub static CHANNELS: Uninherited<Table<EventChannel, connection::EventChannel>> =
    Uninherited::new();
static EVENTS: Uninherited<Table<CmEvent, Kept>> = Uninherited::new();

/// What an event holds until it is acknowledged.
struct Kept {
    _private_data: Vec<u8>,
    counted_by: Option<Arc<Id>>,
}

/// An event on its way to the program.
#[derive(Default)]
struct Report {
    kind: u32,
    status: c_int,
    private_data: Vec<u8>,
    peer: Option<(Address, Parameters)>,
}

impl Report {
    fn new(kind: u32, status: c_int) -> Self {
        Self { kind, status, ..Self::default() }
    }

    fn carrying(mut self, id: &Id, carrier: Carrier, data: &[u8]) -> Self {
        self.private_data = data.to_vec();
        self.private_data.resize(carrier.room(id.is_datagram), 0);
        self
    }

    /// `subject` is the listener, if the event brings a new `id`.
    fn publish(self, id: &Id, subject: &Arc<Id>, is_counted: bool) -> *mut CmEvent {
        let private_data_len = self.private_data.len() as u8;
        let private_data =
            if private_data_len == 0 { std::ptr::null() } else { self.private_data.as_ptr() };
        let theirs = self.peer.map(|(_, theirs)| theirs).unwrap_or_default();
        let mut event = CmEvent {
            id: id.pointer().cast(),
            event: self.kind,
            status: self.status,
            ..Default::default()
        };
        if id.is_datagram {
            let ah_attr = self.peer.map(|(address, _)| path_to(address)).unwrap_or_default();
            let (qp_num, qkey) = (theirs.qp_num.get(), theirs.qkey.get());
            event.param.ud = UdParam { private_data, private_data_len, ah_attr, qp_num, qkey };
        } else {
            event.param.conn = ConnParam { private_data, private_data_len, ..theirs.mirrored() };
        }
        if self.kind == RDMA_CM_EVENT_CONNECT_REQUEST {
            event.listen_id = subject.pointer().cast();
        }
        let counted_by = is_counted.then(|| Arc::clone(subject));
        EVENTS.insert(event, Kept { _private_data: self.private_data, counted_by }).pointer()
    }
}

fn meet(id: &Id, inner: &mut Inner, address: Address, theirs: Parameters) {
    inner.peer = Some((address, theirs));
    id.edit(|public| public.id.route.addr.dgid = gid_of(address));
}

/// Only a caller on this host has a choice of addresses, and only among this host's.
fn caller_of(request: &ConnectRequest, claimed: SocketAddr) -> Result<SocketAddr> {
    let ip = claimed.ip();
    let is_true = request.is_local() && !ip.is_unspecified() && device()?.endpoint.is_this_host(ip);
    Ok(if is_true { claimed } else { SocketAddr::new(request.caller_ip(), claimed.port()) })
}

/// Makes the id of a request. If that fails, the request is rejected.
fn on_request(listener: &Id, inner: &Inner, request: ConnectRequest) -> Result<(Arc<Id>, Report)> {
    let CmId { context, ps, channel, .. } = listener.edit(|public| public.id);
    device()?.forget_lost_peers();
    let channel = if inner.is_synchronous { null_mut() } else { channel };
    let child = id::create(channel, context, ps, listener.is_datagram)?;
    let (theirs, data) = Parameters::split(request.private_data());
    let report =
        Report::new(RDMA_CM_EVENT_CONNECT_REQUEST, 0).carrying(&child, Carrier::Request, data);
    let called = SocketAddr::new(request.called_ip(), inner.source.port());
    let caller = caller_of(&request, theirs.source())?;
    let mut own = lock(&child.inner);
    id::set_source(&child, &mut own, called)?;
    id::set_destination(&child, &mut own, caller);
    meet(&child, &mut own, request.caller().0, theirs);
    own.stage = Stage::Requested(request);
    let peer = own.peer;
    drop(own);
    Ok((child, Report { peer, ..report }))
}

fn on_established(id: &Id, inner: &mut Inner) -> Option<Report> {
    if !matches!(inner.stage, Stage::Connecting) {
        inner.stage = Stage::Established;
        return Some(Report::new(RDMA_CM_EVENT_ESTABLISHED, 0));
    }
    let connection = inner.connection.clone()?;
    let reply = connection.private_data();
    let (theirs, data) = Parameters::split(&reply);
    meet(id, inner, connection.peer()?.0, theirs);
    let mut kind = RDMA_CM_EVENT_ESTABLISHED;
    if id.is_datagram {
        // It served only to look the service up.
        (inner.stage, inner.connection) = (Stage::Finished, None);
    } else if let Some(qp) = PAIRS.get(id.edit(|public| public.id.qp)) {
        establish(&qp, inner.retries(theirs));
        inner.stage = Stage::Established;
    } else {
        (inner.stage, kind) = (Stage::Responded, RDMA_CM_EVENT_CONNECT_RESPONSE);
    }
    Some(Report { peer: inner.peer, ..Report::new(kind, 0).carrying(id, Carrier::Reply, data) })
}

fn on_failure(id: &Id, inner: &mut Inner, error: ConnectError) -> Report {
    inner.stage = Stage::Finished;
    inner.connection.take().inspect(|it| it.set_channel(None, 0)).inspect(|it| it.halt());
    let refusal = |reason, answer, data: &[u8]| {
        let (kind, status) = if id.is_datagram {
            (RDMA_CM_EVENT_UNREACHABLE, answer)
        } else {
            (RDMA_CM_EVENT_REJECTED, reason)
        };
        Report::new(kind, status).carrying(id, Carrier::Rejection, data)
    };
    match error {
        ConnectError::NoListener => refusal(INVALID_SERVICE_ID, SERVICE_UNSUPPORTED, &[]),
        ConnectError::Rejected(data) => refusal(CONSUMER_REJECT, SERVICE_REJECTED, &data),
        ConnectError::Withdrawn => refusal(CONSUMER_REJECT, SERVICE_REJECTED, &[]),
        ConnectError::Timeout => Report::new(RDMA_CM_EVENT_UNREACHABLE, -libc::ETIMEDOUT),
        ConnectError::Unreachable(_) => {
            explain(format_args!("{}: {error}", inner.destination));
            Report::new(RDMA_CM_EVENT_UNREACHABLE, -libc::EHOSTUNREACH)
        }
        _ => Report::new(RDMA_CM_EVENT_CONNECT_ERROR, -libc::ECONNABORTED),
    }
}

/// `None` if the program is not to hear of it.
fn translate(event: connection::Event, is_counted: bool) -> Option<*mut CmEvent> {
    let id = IDS.get(std::ptr::without_provenance(event.context as usize))?;
    // Counted from here, so that another thread cannot finish destroying the id meanwhile.
    id.events.add().then_some(())?;
    let published = describe(&id, event.kind, is_counted);
    if !is_counted || published.is_none() {
        id.events.acknowledge(1);
    }
    published
}

fn describe(id: &Arc<Id>, kind: EventKind, is_counted: bool) -> Option<*mut CmEvent> {
    let mut inner = lock(&id.inner);
    let report = match kind {
        EventKind::Request(request) => {
            let (child, report) = on_request(id, &inner, request).ok()?;
            return Some(report.publish(&child, id, is_counted));
        }
        EventKind::Established => on_established(id, &mut inner)?,
        EventKind::Failed(error) => on_failure(id, &mut inner, error),
        EventKind::Disconnected(_) => {
            inner.stage = Stage::Disconnected;
            let over = RDMA_CM_EVENT_TIMEWAIT_EXIT.into();
            inner.connection.iter().for_each(|connection| connection.post_after(TIME_WAIT, over));
            Report::new(RDMA_CM_EVENT_DISCONNECTED, 0)
        }
        EventKind::Posted(kind) => match kind as u32 {
            RDMA_CM_EVENT_ADDR_ERROR => Report::new(RDMA_CM_EVENT_ADDR_ERROR, -libc::EHOSTUNREACH),
            kind => Report::new(kind, 0),
        },
        _ => return None,
    };
    Some(report.publish(id, id, is_counted))
}

/// One step of waiting for an event, which goes to `then`.
pub fn take(
    channel: &Channel,
    is_counted: bool,
    then: impl FnOnce(*mut CmEvent, CmEvent) -> Result,
) -> Result<Step<()>> {
    loop {
        let event = match next_event(channel)? {
            Step::Done(event) => translate(event, is_counted),
            Step::Sleep(fd) => return Ok(Step::Sleep(fd)),
        };
        if let Some(event) = event.and_then(|event| EVENTS.get(event)) {
            return then(event.pointer(), event.edit(|it| *it)).map(Step::Done);
        }
    }
}

/// Acknowledges the event that a synchronous call left in the id.
pub fn release_last(id: &Id) {
    EVENTS.remove(id.edit(|public| std::mem::take(&mut public.id.event)));
}

/// Starts something that tells whether an event will follow. A synchronous id waits for that
/// event, keeps it, and fails if it is a failure.
pub fn then_complete(id: *mut CmId, start: impl FnOnce(&Id, &mut Inner) -> Result<bool>) -> c_int {
    let mut waits = false;
    let started = minus_one(|| {
        let id = id::find(id)?;
        let mut inner = lock(&id.inner);
        waits = start(&id, &mut inner)? && inner.is_synchronous;
        Ok(())
    });
    if !waits {
        return started;
    }
    blocking(|| {
        let id = id::find(id)?;
        release_last(&id);
        let channel = Arc::clone(&lock(&id.inner).channel);
        take(&channel, false, |pointer, event| {
            id.edit(|public| public.id.event = pointer);
            match (event.event, event.status) {
                (_, 0) => Ok(()),
                (RDMA_CM_EVENT_REJECTED, _) => Err(Errno::CONNREFUSED),
                (_, status) => Err(Errno::from_raw_os_error(status.abs())),
            }
        })
    })
}

pub fn open_channel() -> Result<Arc<Channel>> {
    let channel = new_channel()?;
    Ok(CHANNELS.insert(EventChannel { fd: channel.as_raw_fd() }, channel))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut EventChannel {
    pointer(|| Ok(open_channel()?.pointer()))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: *mut EventChannel) {
    guard((), || {
        note_destroyed(channel);
        CHANNELS.remove(channel);
    });
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut EventChannel,
    out: *mut *mut CmEvent,
) -> c_int {
    blocking(|| {
        require(!out.is_null())?;
        let Some(channel) = CHANNELS.get(channel) else { return without_channel(channel) };
        take(&channel, true, |event, _| {
            // SAFETY: the caller gives a place for it.
            unsafe { *out = event };
            Ok(())
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_ack_cm_event(event: *mut CmEvent) -> c_int {
    minus_one(|| {
        let kept = EVENTS.remove(event).required()?;
        kept.counted_by.iter().for_each(|id| id.events.acknowledge(1));
        // A program may itself acknowledge what a synchronous call left.
        if let Ok(id) = id::find(kept.edit(|event| event.id)) {
            id.edit(|public| (public.id.event == event).then(|| public.id.event = null_mut()));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(kind: c_int) -> *const c_char {
    macro_rules! names {
        ($($name:ident)*) => { concat!($("RDMA_CM_EVENT_", stringify!($name), "\0"),*) };
    }
    let names = names!(
        ADDR_RESOLVED ADDR_ERROR ROUTE_RESOLVED ROUTE_ERROR CONNECT_REQUEST CONNECT_RESPONSE
        CONNECT_ERROR UNREACHABLE REJECTED ESTABLISHED DISCONNECTED DEVICE_REMOVAL MULTICAST_JOIN
        MULTICAST_ERROR ADDR_CHANGE TIMEWAIT_EXIT
    );
    name_in(names, kind, "UNKNOWN EVENT\0")
}
