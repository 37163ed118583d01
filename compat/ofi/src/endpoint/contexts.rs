//! Scalable endpoints and shared contexts.
//!
//! A scalable endpoint has a run of numbers, one for each receive context, and all its transmit
//! contexts send under the first. A shared receive context has a run too, from which its endpoints
//! take theirs, and its receives match any of them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};

use libc::iovec;
use tagwire_compat::lock;

use super::transfer::Transfer;
use super::{Bindings, Endpoint, Role, Shared, attributes, grant, head};
use crate::abi::*;
use crate::domain::Domain;
use crate::errno::{BAD_STATE, Errno, INVALID, Result};
use crate::info::Info;
use crate::info::offer::{Attributes, FENCED_ORDERS, RX_CAPS, TX_CAPS};
use crate::object::{Object, Opened, class};

/// The numbers of a shared receive context, which are more than the endpoints that can be open.
pub const SHARERS: u16 = 256;

fn hand_over(
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
    it: Endpoint,
    fclass: usize,
) -> Result {
    Object::open(out, context, it, |own| head(fid { fclass, ..own }))
}

pub extern "C" fn open_scalable(
    domain: &Object<Domain>,
    info: Option<&Info>,
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let attributes @ Attributes { ep, .. } = attributes(domain, info.ok_or(INVALID)?)?;
        let counts = [ep.tx_ctx_cnt, ep.rx_ctx_cnt];
        if ep.r#type != FI_EP_RDM || counts.contains(&FI_SHARED_CONTEXT) {
            return Err(INVALID.because("a scalable endpoint is FI_EP_RDM, and shares no context"));
        }
        let endpoint = Endpoint::new(&domain.state, &attributes, Role::Scalable(counts), None)?;
        hand_over(out, context, endpoint, FI_CLASS_SEP)
    })
}

/// The attributes of a context that takes after its scalable endpoint, but for what `wish` asks.
fn inherited(owner: &Endpoint, wish: impl FnOnce(&mut Attributes)) -> Result<Attributes> {
    let mut wanted = Attributes { caps: owner.shared.caps, ..Info::attributes(None) };
    (wanted.tx.op_flags, wanted.rx.op_flags) = (owner.tx_flags(), owner.rx_flags());
    wish(&mut wanted);
    wanted.tx.msg_order |= if owner.shared.is_ordered { FENCED_ORDERS } else { 0 };
    grant(&owner.shared.domain, &wanted)
}

/// Checks the index of a context of the first or second direction.
fn index_in(owner: &Endpoint, direction: usize, index: c_int) -> Result<u16> {
    let Role::Scalable(counts) = owner.shared.role else { return Err(INVALID) };
    u16::try_from(index).ok().filter(|&it| usize::from(it) < counts[direction]).ok_or(INVALID)
}

pub extern "C" fn open_transmit(
    owner: &Object<Endpoint>,
    index: c_int,
    attr: Option<&fi_tx_attr>,
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
) -> c_int {
    owner.status(|| {
        index_in(owner, 0, index)?;
        let mut attributes = inherited(owner, |it| it.tx = attr.copied().unwrap_or(it.tx))?;
        attributes.caps &= TX_CAPS;
        let role = Role::Transmit(Arc::clone(&owner.state));
        let endpoint = Endpoint::new(&owner.shared.domain, &attributes, role, None)?;
        endpoint.shared.number.store(owner.shared.number(), Relaxed);
        hand_over(out, context, endpoint, FI_CLASS_TX_CTX)
    })
}

pub extern "C" fn open_receive(
    owner: &Object<Endpoint>,
    index: c_int,
    attr: Option<&fi_rx_attr>,
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
) -> c_int {
    owner.status(|| {
        let number = owner.shared.number() + index_in(owner, 1, index)?;
        let mut attributes = inherited(owner, |it| it.rx = attr.copied().unwrap_or(it.rx))?;
        attributes.caps &= RX_CAPS;
        let role = Role::Receive(Arc::clone(&owner.state));
        let endpoint = Endpoint::new(&owner.shared.domain, &attributes, role, None)?;
        endpoint.shared.number.store(number, Relaxed);
        hand_over(out, context, endpoint, FI_CLASS_RX_CTX)
    })
}

/// It holds nothing: a domain's endpoints share their send queues anyway.
pub struct SharedTransmit {
    pub domain: Arc<Domain>,
}

class!(SharedTransmit, fid_stx, FI_CLASS_STX_CTX);

pub extern "C" fn open_shared_transmit(
    domain: &Object<Domain>,
    attr: Option<&fi_tx_attr>,
    out: Opened<'_, SharedTransmit>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let none = Info::attributes(None);
        grant(domain, &Attributes { tx: attr.copied().unwrap_or(none.tx), ..none })?;
        let shared = SharedTransmit { domain: Arc::clone(&domain.state) };
        Object::open(out, context, shared, |fid| fid_stx { fid, ops: &fi_ops_ep::UNSUPPORTED })
    })
}

pub extern "C" fn open_shared_receive(
    domain: &Object<Domain>,
    attr: Option<&fi_rx_attr>,
    out: Opened<'_, Endpoint>,
    context: *mut c_void,
) -> c_int {
    domain.status(|| {
        let none = Info::attributes(None);
        let mut attributes =
            grant(domain, &Attributes { rx: attr.copied().unwrap_or(none.rx), ..none })?;
        attributes.caps &= RX_CAPS;
        let role = Role::SharedReceive(Receivers::default());
        let endpoint = Endpoint::new(&domain.state, &attributes, role, None)?;
        hand_over(out, context, endpoint, FI_CLASS_SRX_CTX)
    })
}

/// The endpoints of a shared receive context. A receive learns its queue as it is posted, so they
/// must all have the same.
#[derive(Default)]
pub struct Receivers(Mutex<Members>);

#[derive(Default)]
struct Members {
    /// By number. One that is not enabled yet has no link.
    endpoints: BTreeMap<u16, Weak<Shared>>,
    /// How many have joined.
    joined: u16,
    /// The receives that were posted while none was enabled.
    early: Vec<Early>,
}

struct Early {
    segments: Vec<iovec>,
    address: u64,
    context: *mut c_void,
    flags: u64,
    tag: Option<(u64, u64)>,
}

// SAFETY: the program has lent the memory that it points at, to whichever thread completes it.
unsafe impl Send for Early {}

impl Receivers {
    pub(super) fn receive(
        &self,
        context: &Shared,
        transfer: Transfer<'_>,
        tag: Option<(u64, u64)>,
    ) -> Result {
        let mut members = lock(&self.0);
        if let Some(endpoint) = members.endpoints.values().find_map(Weak::upgrade) {
            // This may be the last link to the endpoint, whose drop takes the lock.
            drop(members);
            return context.receive_through(&endpoint, transfer, tag);
        }
        BAD_STATE.unless(!transfer.has(FI_PEEK | FI_CLAIM | FI_DISCARD | FI_TRIGGER))?;
        INVALID.unless(!transfer.has(FI_MULTI_RECV) || transfer.segments.len() == 1)?;
        let Transfer { segments, address, context, flags } = transfer;
        members.early.push(Early { segments: segments.to_vec(), address, context, flags, tag });
        Ok(())
    }
}

fn is_same<T>(first: &Option<Arc<T>>, second: &Option<Arc<T>>) -> bool {
    first.as_ref().map(Arc::as_ptr) == second.as_ref().map(Arc::as_ptr)
}

impl Shared {
    fn members(&self) -> Result<&Mutex<Members>> {
        if let Role::SharedReceive(receivers) = &self.role {
            Ok(&receivers.0)
        } else {
            Err(INVALID)
        }
    }

    pub(super) fn has_number(&self) -> bool {
        !matches!(self.role, Role::Sharing) || lock(&self.bindings).shared_receive.is_some()
    }

    /// Takes one of the numbers of a shared receive context. They are given out in turn.
    pub(super) fn join(&self, context: &Self) -> Result {
        if !matches!(self.role, Role::Sharing) {
            return Err(INVALID.because("the endpoint's rx_ctx_cnt is not FI_SHARED_CONTEXT"));
        }
        let mut members = lock(context.members()?);
        let number = loop {
            let number = context.number() + members.joined % SHARERS;
            members.joined = members.joined.wrapping_add(1);
            if !members.endpoints.contains_key(&number) {
                break number;
            }
        };
        members.endpoints.insert(number, Weak::new());
        self.number.store(number, Relaxed);
        Ok(())
    }

    pub(super) fn leave(&self, number: u16) {
        self.members().into_iter().for_each(|members| _ = lock(members).endpoints.remove(&number));
    }

    /// Enables an endpoint of this shared receive context.
    pub(super) fn serve(&self, endpoint: &Arc<Self>, mut bound: Bindings) -> Result {
        let own = lock(&self.bindings).clone();
        if own.rx.queue.is_some() {
            bound.rx = own.rx;
        }
        bound.receives = own.receives.or(bound.receives);
        // It may be the last link to its endpoint, so it must outlast the lock.
        let other;
        let mut members = lock(self.members()?);
        other = members.endpoints.values().find_map(Weak::upgrade);
        if let Some(theirs) = other.as_ref().and_then(|it| it.enabled.get()).map(|it| &it.bound)
            && !(is_same(&theirs.rx.queue, &bound.rx.queue)
                && theirs.rx.is_selective == bound.rx.is_selective
                && is_same(&theirs.receives, &bound.receives))
        {
            return Err(Errno(libc::EOPNOTSUPP).aloud(
                "the endpoints of a shared receive context must have the same receive queue and counter",
            ));
        }
        endpoint.start(&bound)?;
        members.endpoints.insert(endpoint.number(), Arc::downgrade(endpoint));
        for Early { ref segments, address, context, flags, tag } in
            std::mem::take(&mut members.early)
        {
            let transfer = Transfer { segments, address, context, flags };
            if let Err(Errno(code)) = self.receive_through(endpoint, transfer, tag) {
                let reason = std::io::Error::from_raw_os_error(code);
                tagwire_compat::explain(format_args!("a shared receive was dropped: {reason}"));
            }
        }
        Ok(())
    }
}
