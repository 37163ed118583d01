//! Endpoints: opening, binding, enabling and closing.
#![allow(unsafe_code)]

pub mod atomic;
mod calls;
pub mod connected;
pub mod contexts;
pub mod options;
mod peek;
mod receive;
mod transfer;
mod transmit;

use std::ffi::{c_int, c_void};
use std::num::NonZeroU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock};

use tagwire_compat::lock;

use self::connected::Connected;
use self::contexts::{Receivers, SharedTransmit};
use self::options::control;
use self::transfer::FastPath;
use crate::abi::*;
use crate::av::AddressVector;
use crate::counter::Counter;
use crate::cq::CompletionQueue;
use crate::domain::Domain;
use crate::eq::EventQueue;
use crate::errno::{BAD_FLAGS, BAD_STATE, Errno, INVALID, Result};
use crate::info::Info;
use crate::info::offer::{self, Attributes, FENCED_ORDERS};
use crate::mr::Target;
use crate::numbers::Span;
use crate::object::{AnyObject, Object, Opened, class};
use crate::table::Table;
use crate::{label, libfabric, open_mpi};

const DEFAULT_MIN_MULTI_RECV: usize = 64;

/// An endpoint or context, or an alias of one, which differs only in its default flags.
pub struct Endpoint {
    tx_flags: AtomicU64,
    rx_flags: AtomicU64,
    pub shared: Arc<Shared>,
}

pub struct Shared {
    /// Set by `fi_enable`, so that transfers need no lock.
    enabled: OnceLock<Enabled>,
    bindings: Mutex<Bindings>,
    /// The counters of its reads and of its writes. Sandia OpenSHMEM binds them after `fi_enable`.
    reads: OnceLock<Arc<Counter>>,
    writes: OnceLock<Arc<Counter>>,
    /// It changes only as a shared receive context is bound.
    number: AtomicU16,
    role: Role,
    /// Set for `FI_EP_MSG`.
    connected: Option<Connected>,
    /// Whether its reads and writes must keep their order.
    is_ordered: bool,
    /// Of its operations at the Tagwire endpoint.
    group: NonZeroU8,
    caps: u64,
    min_multi_recv: AtomicUsize,
    pub domain: Arc<Domain>,
}

enum Role {
    Plain,
    /// It takes its number from the shared receive context that it must be bound to.
    Sharing,
    /// It only has contexts: so many to transmit, and so many to receive.
    Scalable([usize; 2]),
    /// A context of this scalable endpoint.
    Transmit(Arc<Endpoint>),
    Receive(Arc<Endpoint>),
    SharedReceive(Receivers),
}

/// Where one direction's completions go.
#[derive(Clone, Default)]
struct Direction {
    queue: Option<Arc<CompletionQueue>>,
    is_selective: bool,
}

#[derive(Clone, Default)]
struct Bindings {
    vector: Option<Arc<AddressVector>>,
    event_queue: Option<Arc<EventQueue>>,
    shared_receive: Option<Arc<Endpoint>>,
    tx: Direction,
    rx: Direction,
    sends: Option<Arc<Counter>>,
    receives: Option<Arc<Counter>>,
    remote_reads: Option<Arc<Counter>>,
    remote_writes: Option<Arc<Counter>>,
}

struct Enabled {
    tagwire: tagwire::Endpoint,
    table: Arc<Table>,
    fast_sends: FastPath,
    fast_receives: FastPath,
    bound: Bindings,
    /// See [`faults`](crate::faults).
    serves_mpi: bool,
}

class!(Endpoint, fid_ep, FI_CLASS_EP, bind, control);

fn head(fid: fid) -> fid_ep {
    fid_ep {
        fid,
        ops: &options::OPS,
        cm: &options::NAMES,
        msg: &calls::MSG,
        rma: &calls::RMA,
        tagged: &calls::TAGGED,
        atomic: &atomic::OPS,
        collective: &fi_ops_collective::UNSUPPORTED,
    }
}

pub extern "C" fn open(
    domain: &Object<Domain>,
    info: Option<&Info>,
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let info = info.ok_or(INVALID)?;
        let attributes = attributes(domain, info)?;
        let connected = (attributes.ep.r#type == FI_EP_MSG).then(|| Connected::new(domain, info));
        let role = match attributes.ep.rx_ctx_cnt {
            FI_SHARED_CONTEXT => Role::Sharing,
            _ => Role::Plain,
        };
        let endpoint = Endpoint::new(&domain.state, &attributes, role, connected.transpose()?)?;
        Object::open(out, context, endpoint, head)
    })
}

/// What an endpoint gets that is opened with `info`.
fn attributes(domain: &Domain, info: &Info) -> Result<Attributes> {
    let attributes = grant(domain, &Info::attributes(Some(info)))?;
    let is_connected = attributes.ep.r#type == FI_EP_MSG;
    let source = info.source()?.map(|it| if is_connected { it.without_port() } else { it });
    if source.is_some_and(|source| !source.accepts(domain.tagwire.address())) {
        let reason = "an endpoint has its domain's address and port";
        return Err(Errno(libc::EADDRNOTAVAIL).because(reason));
    }
    Ok(attributes)
}

fn grant(domain: &Domain, wanted: &Attributes) -> Result<Attributes> {
    offer::answer(wanted, domain.api_version, true).map_err(|refusal| INVALID.because(refusal))
}

impl Endpoint {
    fn new(
        domain: &Arc<Domain>,
        attributes: &Attributes,
        role: Role,
        connected: Option<Connected>,
    ) -> Result<Self> {
        let (number, group) = domain.open_endpoint(match role {
            Role::Plain => Span::Run(1),
            Role::Scalable([_, receivers]) => Span::Run(receivers as u16),
            Role::SharedReceive(_) => Span::Aligned(contexts::SHARERS),
            Role::Sharing | Role::Transmit(_) | Role::Receive(_) => Span::Borrowed,
        })?;
        // A connection's receives have only one source anyway.
        let unused = if connected.is_some() { FI_DIRECTED_RECV | FI_SOURCE } else { 0 };
        let shared = Shared {
            enabled: OnceLock::new(),
            bindings: Mutex::default(),
            reads: OnceLock::new(),
            writes: OnceLock::new(),
            number: number.into(),
            role,
            connected,
            is_ordered: attributes.tx.msg_order & FENCED_ORDERS != 0,
            group,
            caps: attributes.caps & !unused,
            min_multi_recv: DEFAULT_MIN_MULTI_RECV.into(),
            domain: Arc::clone(domain),
        };
        Ok(Self {
            tx_flags: attributes.tx.op_flags.into(),
            rx_flags: attributes.rx.op_flags.into(),
            shared: Arc::new(shared),
        })
    }

    #[inline(always)]
    fn tx_flags(&self) -> u64 {
        self.tx_flags.load(Relaxed)
    }

    #[inline(always)]
    fn rx_flags(&self) -> u64 {
        self.rx_flags.load(Relaxed)
    }
}

/// Fills an empty binding.
fn set<T>(binding: &mut Option<Arc<T>>, state: &Arc<T>) -> Result {
    check_bound(binding.get_or_insert_with(|| Arc::clone(state)), state)
}

fn check_bound<T>(bound: &Arc<T>, state: &Arc<T>) -> Result {
    INVALID
        .unless(Arc::ptr_eq(bound, state))
        .map_err(|code| code.because("another object is bound there"))
}

extern "C" fn bind(endpoint: &Object<Endpoint>, object: AnyObject, flags: u64) -> c_int {
    endpoint.status(|| {
        let (domain, bound) = (&endpoint.shared.domain, &mut *lock(&endpoint.shared.bindings));
        if let Some(context) = object.get::<SharedTransmit>() {
            return domain.check_same(&context.domain);
        }
        let may_come_late = object.get::<Counter>().is_some() && flags & !(FI_READ | FI_WRITE) == 0;
        BAD_STATE.unless(may_come_late || endpoint.shared.enabled.get().is_none())?;
        if let Some(vector) = object.get::<AddressVector>() {
            domain.check_same(&vector.domain)?;
            set(&mut bound.vector, &vector.state)
        } else if let Some(queue) = object.get::<CompletionQueue>() {
            domain.check_same(&queue.domain)?;
            BAD_FLAGS.unless(flags & !(FI_SEND | FI_RECV | FI_SELECTIVE_COMPLETION) == 0)?;
            let directions = [(FI_SEND, &mut bound.tx), (FI_RECV, &mut bound.rx)];
            for (_, direction) in directions.into_iter().filter(|(flag, _)| flags & flag != 0) {
                set(&mut direction.queue, &queue.state)?;
                direction.is_selective = flags & FI_SELECTIVE_COMPLETION != 0;
            }
            Ok(())
        } else if let Some(counter) = object.get::<Counter>() {
            domain.check_same(&counter.domain)?;
            let events = [
                (FI_SEND, &mut bound.sends),
                (FI_RECV, &mut bound.receives),
                (FI_REMOTE_READ, &mut bound.remote_reads),
                (FI_REMOTE_WRITE, &mut bound.remote_writes),
            ];
            let known = events.iter().fold(FI_READ | FI_WRITE, |known, (flag, _)| known | flag);
            BAD_FLAGS.unless(flags & !known == 0)?;
            let accesses = [(FI_READ, &endpoint.shared.reads), (FI_WRITE, &endpoint.shared.writes)];
            for (_, binding) in accesses.into_iter().filter(|(flag, _)| flags & flag != 0) {
                check_bound(binding.get_or_init(|| Arc::clone(&counter.state)), &counter.state)?;
            }
            let mut events = events.into_iter().filter(|(flag, _)| flags & flag != 0);
            events.try_for_each(|(_, binding)| set(binding, &counter.state))
        } else if let Some(context) = object.get::<Endpoint>() {
            domain.check_same(&context.shared.domain)?;
            if bound.shared_receive.is_none() {
                endpoint.shared.join(&context.shared)?;
            }
            set(&mut bound.shared_receive, &context.state)
        } else {
            set(&mut bound.event_queue, &object.get::<EventQueue>().ok_or(INVALID)?.state)
        }
    })
}

impl Shared {
    #[inline(always)]
    fn number(&self) -> u16 {
        self.number.load(Relaxed)
    }

    /// Whether peers' reads and writes come to it under its number.
    fn is_target(&self) -> bool {
        !matches!(self.role, Role::Transmit(_))
    }

    fn table(&self, bound: &Bindings) -> Result<Arc<Table>> {
        match (&self.connected, &bound.vector, &self.role) {
            (Some(connected), ..) => Ok(Arc::clone(&connected.table)),
            (_, Some(vector), _) => Ok(Arc::clone(&vector.table)),
            (_, _, Role::Transmit(owner) | Role::Receive(owner)) => {
                owner.shared.table(&lock(&owner.shared.bindings))
            }
            _ => Err(Errno(FI_ENOAV)),
        }
    }

    fn enable(self: &Arc<Self>) -> Result {
        let bound = lock(&self.bindings);
        // Those two work through their contexts and their endpoints.
        if self.enabled.get().is_some()
            || matches!(self.role, Role::Scalable(_) | Role::SharedReceive(_))
        {
            return Ok(());
        }
        let Some(context) = &bound.shared_receive else {
            if matches!(self.role, Role::Sharing) {
                return Err(BAD_STATE.because("no shared receive context is bound"));
            }
            return self.start(&bound);
        };
        context.shared.serve(self, bound.clone())
    }

    fn start(&self, bound: &Bindings) -> Result {
        let table = self.table(bound)?;
        // Programs bind only the direction that they will use, whatever their capabilities say.
        let counters =
            [bound.sends.as_ref(), bound.receives.as_ref(), self.reads.get(), self.writes.get()];
        let is_heard = bound.tx.queue.is_some()
            || bound.rx.queue.is_some()
            || counters.iter().any(|counter| counter.is_some());
        Errno(FI_ENOCQ)
            .unless(is_heard || self.caps & (FI_SEND | FI_RECV | FI_READ | FI_WRITE) == 0)?;
        let target = Target {
            rights: self.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE),
            queue: bound.rx.queue.clone(),
            reads: bound.remote_reads.clone(),
            writes: bound.remote_writes.clone(),
        };
        if self.is_target() {
            let mut exposure = lock(&self.domain.exposure);
            let added = exposure.add_target(&self.domain, self.number(), target);
            added.inspect_err(|_| exposure.remove_target(self.number()))?;
        }
        if let Some(queue) = bound.rx.queue.as_ref().filter(|_| self.is_target()) {
            queue.sources.set(self.number(), (self.caps & FI_SOURCE != 0).then_some(&table));
        }
        bound.queues().for_each(|queue| queue.attach());
        // Every MPI library asks for selective completion, and most programs beside one do not.
        let serves_mpi = bound.tx.is_selective && libfabric::has_mpi();
        if serves_mpi {
            self.domain.faults.serve_mpi();
            if self.domain.tagwire.address().is_routable() {
                open_mpi::give_dynamic_windows_to_pt2pt();
            }
        } else {
            self.adopt_stray_errors(bound);
        }
        self.enabled.get_or_init(|| Enabled {
            tagwire: self.domain.tagwire.clone(),
            table,
            fast_sends: FastPath::new(&bound.tx, &bound.sends, self.caps & FI_SEND != 0),
            fast_receives: FastPath::new(&bound.rx, &bound.receives, self.caps & FI_RECV != 0),
            bound: bound.clone(),
            serves_mpi,
        });
        Ok(())
    }

    /// Has the transmit side hear of sends that fail after they have completed, and the receive
    /// side of peers whose last messages may be lost.
    fn adopt_stray_errors(&self, bound: &Bindings) {
        let [tx, rx] = [&bound.tx, &bound.rx].map(|it| it.queue.as_ref().map(|it| &it.tagwire));
        let counter = bound.sends.as_ref().map(|it| &it.tagwire);
        let sent = label::all_from(self.number(), self.group);
        self.domain.tagwire.adopt_stray_errors(sent, (tx, counter), rx);
    }
}

impl Bindings {
    fn queues(&self) -> impl Iterator<Item = &Arc<CompletionQueue>> {
        self.tx.queue.iter().chain(&self.rx.queue)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        let domain = &self.domain;
        domain.tagwire.disown_stray_errors(label::all_from(self.number(), self.group));
        domain.tagwire.abandon_group(self.group);
        if self.is_target() && self.enabled.get().is_some() {
            lock(&domain.exposure).remove_target(self.number());
        }
        // The peer must have what was sent before it hears of the end.
        self.connected.iter().for_each(|connected| connected.deliver(domain));
        if let Some(context) = &lock(&self.bindings).shared_receive {
            context.shared.leave(self.number());
        }
        self.enabled.get().into_iter().flat_map(|it| it.bound.queues()).for_each(|it| it.detach());
        domain.close_endpoint(self.group);
    }
}
