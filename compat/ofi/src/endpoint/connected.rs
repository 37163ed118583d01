//! Connected endpoints.
//!
//! The connection manager makes and ends a connection, and each side's name goes before its
//! private data. Transfers then take the way that any endpoint's do, to that one name. So a request
//! can be accepted in any domain.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use tagwire::connection::{ConnectError, Connection, EventKind, Listener, Options, Service};
use tagwire_compat::lock;

use super::{Endpoint, Shared};
use crate::abi::*;
use crate::domain::Domain;
use crate::eq::{Entry, Subscription};
use crate::errno::{BAD_FLAGS, BAD_STATE, Errno, INVALID, NOT_CONNECTED, NOT_OFFERED, Result};
use crate::info::Info;
use crate::name::{Format, Name};
use crate::object::Object;
use crate::passive::{PassiveEndpoint, Request};
use crate::raw;
use crate::table::Table;

/// The most private data that a program may send.
pub const MAX_DATA: usize = 256;
/// How long a caller waits to be accepted or rejected.
const PATIENCE: Duration = Duration::from_secs(120);

type This = Object<Endpoint>;

pub struct Connected {
    /// Its one entry is the other end, while there is one.
    pub(super) table: Arc<Table>,
    /// What it was opened to accept.
    request: Option<Arc<Request>>,
    /// The name of the passive endpoint that it was opened from, and its hold on the port.
    taken: Option<(Name, Arc<Listener>)>,
    /// Whom it calls unless `fi_connect` says.
    destination: Option<Name>,
    /// The other end, as the program knows it.
    peer: OnceLock<Name>,
    link: Mutex<Option<(Subscription, Arc<Connection>)>>,
}

impl Connected {
    pub(super) fn new(domain: &Domain, info: &Info) -> Result<Self> {
        let (handle, table) = (info.handle(), Arc::new(Table::new()));
        let request = handle.get::<Request>().map(|it| Arc::clone(&it.state));
        let taken = handle.get::<PassiveEndpoint>().map(|it| it.lend_name()).transpose()?;
        if request.is_none() && taken.is_none() && !handle.is_null() {
            return Err(INVALID.because("the handle is neither a request nor a passive endpoint"));
        }
        domain.add_table(&table);
        let (destination, peer) = (info.destination()?, OnceLock::new());
        Ok(Self { table, request, taken, destination, peer, link: Mutex::default() })
    }

    /// The name that it has from a passive endpoint, if any.
    pub(super) fn passive_name(&self) -> Option<Name> {
        let taken = self.taken.as_ref().map(|(name, _)| *name);
        taken.or(self.request.as_ref().map(|request| request.listener))
    }

    /// Has the other end's domain take the sends that are complete.
    pub(super) fn deliver(&self, domain: &Domain) {
        if let Some(peer) = self.table.get(0).and_then(|(entry, _)| entry.route.last()) {
            // A peer that is gone has no use for them.
            let _ = domain.tagwire.deliver_completed(peer);
        }
    }
}

/// The sender's name, the port that it has from a passive endpoint or else zero, and the program's data.
pub fn split(private_data: &[u8]) -> Option<(Name, u16, &[u8])> {
    let (name, rest) = private_data.split_at_checked(Format::Ipv6.size())?;
    let (port, data) = rest.split_first_chunk()?;
    Some((Name::from_raw(name).ok()?, u16::from_be_bytes(*port), data))
}

/// # Safety
/// `data` is null or has this length.
pub unsafe fn checked_data<'a>(data: *const u8, len: usize) -> Result<&'a [u8]> {
    INVALID.unless(len <= MAX_DATA)?;
    // SAFETY: the caller promises this.
    unsafe { raw::array(data, len) }
}

fn code(error: &ConnectError) -> Errno {
    match *error {
        ConnectError::NoListener | ConnectError::Rejected(_) => Errno(libc::ECONNREFUSED),
        ConnectError::Timeout => Errno(libc::ETIMEDOUT),
        ConnectError::Withdrawn => Errno(libc::ECONNABORTED),
        ConnectError::Local(error) => error.into(),
        _ => Errno(libc::EHOSTUNREACH),
    }
}

impl Shared {
    fn connection(&self) -> Result<&Connected> {
        self.connected.as_ref().ok_or(NOT_OFFERED)
    }

    fn private_data(&self, data: &[u8]) -> Vec<u8> {
        let name = Name { has_fixed_port: false, ..self.name() }.to_raw(Format::Ipv6);
        let passive = self.connected.as_ref().and_then(Connected::passive_name);
        let port = passive.map_or(0, |name| name.address.socket_addr().port());
        [&name[..], &port.to_be_bytes(), data].concat()
    }
}

/// Enables the endpoint, and has `start` begin the handshake of a new connection of `manager`,
/// whose events go to the endpoint's event queue.
fn shake_hands(
    endpoint: &This,
    manager: &tagwire::Endpoint,
    start: impl FnOnce(&Connection) -> Result,
) -> Result {
    let (shared, connected) = (&endpoint.shared, endpoint.shared.connection()?);
    let bound = lock(&shared.bindings).event_queue.clone();
    let queue =
        bound.or_else(|| lock(&shared.domain.event_queue).clone()).ok_or(Errno(FI_ENOEQ))?;
    shared.enable()?;
    let mut link = lock(&connected.link);
    Errno(libc::EISCONN).unless(link.is_none())?;
    let connection = Arc::new(manager.domain().connection(Options::new())?);
    let channel = manager.event_channel()?;
    connection.set_channel(Some(&channel), 0);
    start(&connection)?;
    let (table, is_caller) = (Arc::clone(&connected.table), connected.request.is_none());
    let own = Arc::clone(&connection);
    let translate = move |event| match event {
        EventKind::Established if is_caller => match split(&own.private_data()) {
            Some((name, _, data)) => {
                table.insert(name);
                Some(Entry::connection(FI_CONNECTED, data))
            }
            None => Some(Entry::error(
                Errno(libc::EPROTO),
                Vec::new(),
                "the listener is no passive endpoint",
            )),
        },
        EventKind::Established => Some(Entry::connection(FI_CONNECTED, &[])),
        EventKind::Failed(error) => {
            table.remove(0);
            let data =
                if let ConnectError::Rejected(data) = &error { data.clone() } else { Vec::new() };
            Some(Entry::error(code(&error), data, error))
        }
        EventKind::Disconnected(_) => {
            table.remove(0);
            Some(Entry::connection(FI_SHUTDOWN, &[]))
        }
        _ => None,
    };
    *link = Some((queue.subscribe(&endpoint.head.fid, channel, translate)?, connection));
    Ok(())
}

pub unsafe extern "C" fn connect(
    endpoint: &This,
    address: *const u8,
    data: *const u8,
    len: usize,
) -> c_int {
    endpoint.status(|| {
        let (shared, connected) = (&endpoint.shared, endpoint.shared.connection()?);
        // SAFETY: the program passes null or an address, and data with its length.
        let (given, data) = unsafe {
            ((!address.is_null()).then(|| Name::read(address)), checked_data(data, len)?)
        };
        let name = given.transpose()?.or(connected.destination).ok_or(INVALID)?;
        BAD_STATE.unless(connected.request.is_none())?;
        let (manager, called) = (&shared.domain.tagwire, name.address.socket_addr());
        let destination = manager.resolve_addr(called.ip(), Service::port(called.port()));
        let destination = destination.map_err(|error| code(&error).aloud(error))?;
        shake_hands(endpoint, manager, |connection| {
            let started = connection.connect(&destination, &shared.private_data(data), PATIENCE);
            started.map_err(|error| code(&error))
        })?;
        connected.peer.get_or_init(|| name);
        Ok(())
    })
}

pub unsafe extern "C" fn accept(endpoint: &This, data: *const u8, len: usize) -> c_int {
    endpoint.status(|| {
        let (shared, connected) = (&endpoint.shared, endpoint.shared.connection()?);
        // SAFETY: the program passes data with its length.
        let data = unsafe { checked_data(data, len) }?;
        let request = connected.request.as_ref().ok_or(BAD_STATE)?;
        shake_hands(endpoint, &request.manager, |connection| {
            let accepted = request.take()?.accept(connection, &shared.private_data(data));
            accepted.map_err(|error| code(&error))?;
            connected.peer.get_or_init(|| request.known_as);
            connected.table.insert(request.caller);
            Ok(())
        })
    })
}

/// What is under way is discarded, as the manual allows. What is complete arrives.
pub extern "C" fn shutdown(endpoint: &This, flags: u64) -> c_int {
    endpoint.status(|| {
        let (shared, connected) = (&endpoint.shared, endpoint.shared.connection()?);
        BAD_FLAGS.unless(flags == 0)?;
        let link = lock(&connected.link);
        let (_, connection) = link.as_ref().ok_or(NOT_CONNECTED)?;
        shared.domain.tagwire.abandon_group(shared.group);
        connected.deliver(&shared.domain);
        connected.table.remove(0);
        connection.disconnect();
        Ok(())
    })
}

pub unsafe extern "C" fn getpeer(
    endpoint: &This,
    buffer: *mut u8,
    len: Option<&mut usize>,
) -> c_int {
    endpoint.status(|| {
        let peer = endpoint.shared.connection()?.peer.get().ok_or(NOT_CONNECTED)?;
        // SAFETY: the program passes a buffer with its length.
        unsafe { peer.write(endpoint.shared.domain.format, buffer, len) }
    })
}

impl Drop for Connected {
    fn drop(&mut self) {
        // A request that was never accepted is rejected.
        self.request.iter().for_each(|request| drop(request.take()));
    }
}
