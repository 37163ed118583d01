//! A domain: one Tagwire endpoint, on the device that the domain is named after.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::num::NonZeroU8;
use std::sync::{Arc, Mutex, Weak};

use tagwire::Tag;
use tagwire_compat::{Idleness, lock};
use tagwire_driver::DeviceSpec;

use crate::abi::*;
use crate::eq::EventQueue;
use crate::errno::{self, Errno, INVALID, UNSUPPORTED};
use crate::fabric::Fabric;
use crate::faults::Faults;
use crate::info::Info;
use crate::info::offer::Attributes;
use crate::label::Label;
use crate::mr::Exposure;
use crate::name::{Format, Name};
use crate::numbers::{Numbers, Span};
use crate::object::{AnyObject, Object, Opened, class};
use crate::table::Table;
use crate::{av, counter, cq, endpoint, libfabric, mr, settings};

pub struct Domain {
    pub tagwire: tagwire::Endpoint,
    idleness: Idleness,
    pub faults: Faults,
    pub device: DeviceSpec,
    /// That of all its names.
    pub format: Format,
    pub api_version: u32,
    pub av_type: c_int,
    pub mr_mode: c_int,
    /// The longest read or write that keeps its order with no fence.
    pub ordered_limit: usize,
    /// Whether the program or the user chose the port.
    pub has_fixed_port: bool,
    numbers: Mutex<Numbers>,
    /// Those of its address vectors.
    tables: Mutex<Vec<Weak<Table>>>,
    pub exposure: Mutex<Exposure>,
    pub event_queue: Mutex<Option<Arc<EventQueue>>>,
    _fabric: Arc<Fabric>,
}

class!(Domain, fid_domain, FI_CLASS_DOMAIN, bind);

static OPS: fi_ops_domain = fi_ops_domain {
    av_open: av::open as Call,
    cq_open: cq::open as Call,
    endpoint: endpoint::open as Call,
    scalable_ep: endpoint::contexts::open_scalable as Call,
    stx_ctx: endpoint::contexts::open_shared_transmit as Call,
    srx_ctx: endpoint::contexts::open_shared_receive as Call,
    query_atomic: endpoint::atomic::query as Call,
    cntr_open: counter::open as Call,
    ..fi_ops_domain::UNSUPPORTED
};

pub extern "C" fn open(
    fabric: &Object<Fabric>,
    info: Option<&Info>,
    out: Opened<'_, Domain>,
    context: *mut c_void,
) -> c_int {
    errno::status(|| {
        let info = info.ok_or(INVALID)?;
        let mut device = settings::device_for(info)?;
        let Attributes { caps, addr_format, ep, domain: attr, .. } = Info::attributes(Some(info));
        // Open MPI opens a domain for its windows before the one for its messages, which the port is for.
        if caps & (FI_MSG | FI_TAGGED) == 0 && libfabric::has_mpi() {
            let _ = device.options.take_port();
        }
        let source = info.source()?.unwrap_or(Name::ANY);
        // That port is a passive endpoint's.
        let source = if ep.r#type == FI_EP_MSG { source.without_port() } else { source };
        let device_port = device.options.clone().take_port().ok().flatten();
        let port = device_port.unwrap_or(source.address.port());
        let name = match device_port {
            None if port != 0 => format!("{device},port={port}"),
            _ => device.to_string(),
        };
        let tagwire = settings::open(name)?;
        if !source.accepts(tagwire.address()) {
            let reason = format_args!("{device} is not at {}", source.address.socket_addr());
            return Err(Errno(libc::EADDRNOTAVAIL).aloud(reason));
        }
        if tagwire.address().is_ipv6() && addr_format == FI_SOCKADDR_IN {
            return Err(
                INVALID.aloud(format_args!("{device} has IPv6, and FI_SOCKADDR_IN is IPv4"))
            );
        }
        let domain = Domain {
            format: Format::ipv6_if(tagwire.address().is_ipv6() || addr_format == FI_SOCKADDR_IN6),
            ordered_limit: tagwire.ordered_limit(),
            tagwire,
            idleness: Idleness::default(),
            faults: Faults::default(),
            device,
            api_version: fabric.head.api_version,
            av_type: attr.av_type,
            mr_mode: match attr.mr_mode {
                FI_MR_BASIC => FI_MR_VIRT_ADDR | FI_MR_PROV_KEY,
                mode => mode,
            },
            has_fixed_port: port != 0,
            tables: Mutex::default(),
            numbers: Mutex::default(),
            exposure: Mutex::default(),
            event_queue: Mutex::default(),
            _fabric: Arc::clone(&fabric.state),
        };
        Object::open(out, context, domain, |fid| fid_domain { fid, ops: &OPS, mr: &mr::OPS })
    })
}

extern "C" fn bind(domain: &Object<Domain>, object: AnyObject, flags: u64) -> c_int {
    domain.status(|| {
        // The one flag asks for registrations to be asynchronous.
        UNSUPPORTED.unless(flags == 0)?;
        let queue = object.get::<EventQueue>().ok_or(INVALID)?;
        *lock(&domain.event_queue) = Some(Arc::clone(&queue.state));
        Ok(())
    })
}

impl Domain {
    /// Notes a poll that the program made.
    #[inline(always)]
    pub fn note_poll(&self, found_something: bool) {
        if self.idleness.note(found_something) {
            self.faults.take_stray_errors(&self.tagwire);
        }
    }

    /// A new endpoint's first number, and the group of its operations.
    pub fn open_endpoint(&self, span: Span) -> errno::Result<(u16, NonZeroU8)> {
        let mut numbers = lock(&self.numbers);
        let opened = numbers.open(span, self.has_fixed_port).ok_or(Errno(libc::ENOSPC))?;
        self.admit(&numbers);
        Ok(opened)
    }

    /// Refuses the messages that wait for an endpoint, and those that come later.
    pub fn close_endpoint(&self, group: NonZeroU8) {
        let mut numbers = lock(&self.numbers);
        numbers.close(group);
        self.admit(&numbers);
        // The program may end without closing the domain, and without running exit handlers.
        if numbers.is_empty() && self.tagwire.deliver().is_err() {
            libfabric::log(FI_LOG_WARN, "closed with messages that no receiver had taken");
        }
    }

    fn admit(&self, numbers: &Numbers) {
        if let Some(filter) = numbers.filter() {
            self.tagwire.admit_only(filter);
        }
    }

    pub fn add_table(&self, table: &Arc<Table>) {
        let mut tables = lock(&self.tables);
        tables.retain(|other| other.strong_count() > 0);
        tables.push(Arc::downgrade(table));
    }

    /// Marks the addresses of the endpoints that have refused a message.
    pub fn take_refusals(&self) {
        for (address, high) in self.tagwire.take_refusals() {
            let number = Label::of(Tag { low: 0, high }).destination;
            for table in lock(&self.tables).iter().filter_map(Weak::upgrade) {
                for (entry, name) in table.all_for(address, number) {
                    entry.route.refused(name);
                }
            }
        }
    }

    /// Fails unless an object that is being bound belongs to this domain too.
    pub fn check_same(&self, other: &Self) -> errno::Result {
        Errno(FI_EDOMAIN).unless(std::ptr::eq(self, other))
    }
}
