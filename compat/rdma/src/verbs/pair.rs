//! Queue pairs and their states.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tagwire::Endpoint;
use tagwire::connection::{Connection, Options, QueuePair, State};
use tagwire_compat::lock;
use tagwire_compat::objects::{Held, Object, Table};
use tagwire_compat::process::Uninherited;

use super::batch::{self, Batch, DATAGRAM_OPS, RELIABLE_OPS};
use super::completion::{QUEUES, Queue};
use super::device::{device, device_of, releasing};
use super::memory::{ALL_REMOTE, DOMAINS, Domain, remote_rights};
use super::path::{address_of, path_to};
use super::retries::Attributes;
use super::shared::{SHARED, Shared};
use super::{MAX_DEPTH, MAX_INLINE, MAX_READS, MAX_SEGMENTS};
use crate::abi::cm::RDMA_UDP_QKEY;
use crate::abi::verbs::*;
use crate::call::*;

pub static PAIRS: Uninherited<Table<Qp, Pair>> = Uninherited::new();

pub enum Transport {
    /// An id shares it, since a program may destroy the two in either order.
    Reliable(Arc<Connection>),
    Datagrams(QueuePair),
}

pub struct Pair {
    pub transport: Transport,
    pub pd: Held<Pd, Domain>,
    queues: [Held<Cq, Queue>; 2],
    _shared: Option<Held<Srq, Shared>>,
    pub cap: QpCap,
    pub signals_all: bool,
    pub endpoint: &'static Endpoint,
    pub settings: Mutex<Settings>,
    pub batch: Batch,
    pub events: Unacknowledged,
}

pub struct Settings {
    pub qkey: u32,
    access: u32,
    retries: Attributes,
    /// These are only kept for `ibv_query_qp`.
    rq_psn: u32,
    sq_psn: u32,
}

impl Pair {
    #[inline]
    pub fn queue_pair(&self) -> &QueuePair {
        match &self.transport {
            Transport::Reliable(connection) => connection,
            Transport::Datagrams(pair) => pair,
        }
    }

    pub fn connection(&self) -> Option<&Arc<Connection>> {
        match &self.transport {
            Transport::Reliable(connection) => Some(connection),
            Transport::Datagrams(_) => None,
        }
    }

    /// Ends its work by `stop`, and drops its completions that have not been polled.
    fn discard_work(&self, stop: fn(&QueuePair)) {
        stop(self.queue_pair());
        self.queues.iter().for_each(|cq| cq.queue.forget(self.queue_pair().number()));
    }
}

/// Makes a reliable pair ready to send, as the connection manager does for an id's own.
pub fn establish(qp: &Object<Qp, Pair>, retries: Attributes) {
    let mut settings = lock(&qp.settings);
    settings.retries = retries;
    qp.connection().inspect(|connection| connection.set_retries(retries.retries(true)));
    qp.edit(|qp| qp.state = IBV_QPS_RTS);
}

/// Brings the state that the program sees up to date with the connection's.
fn state_of(qp: &Object<Qp, Pair>) -> u32 {
    let has_ended = qp.connection().is_some_and(|it| matches!(it.state(), State::Ended(_)));
    qp.edit(|qp| {
        qp.state = if has_ended { IBV_QPS_ERR } else { qp.state };
        qp.state
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_create_qp(pd: *mut Pd, init: Option<&mut QpInitAttr>) -> *mut Qp {
    pointer(|| {
        let (domain, init) = (DOMAINS.get(pd).required()?, init.required()?);
        let QpInitAttr { qp_context, send_cq, recv_cq, srq, qp_type, mut cap, .. } = *init;
        if ![IBV_QPT_RC, IBV_QPT_UD].contains(&qp_type) {
            return Err(Errno::OPNOTSUPP);
        }
        let shared = (!srq.is_null()).then(|| SHARED.get(srq).required());
        let shared = shared.transpose()?.map(Object::hold);
        if shared.is_some() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        require(cap.max_send_wr.max(cap.max_recv_wr) <= MAX_DEPTH)?;
        require(cap.max_send_sge.max(cap.max_recv_sge) <= MAX_SEGMENTS)?;
        require(cap.max_inline_data <= MAX_INLINE)?;
        let queues =
            [QUEUES.get(send_cq).required()?.hold(), QUEUES.get(recv_cq).required()?.hold()];
        let options = Options::new()
            .queues(&queues[0].queue, &queues[1].queue)
            .depths(cap.max_send_wr as usize, cap.max_recv_wr as usize);
        let options = shared.as_ref().map_or(options, |it| options.shared_receives(&it.queue));
        let transport = match qp_type {
            IBV_QPT_RC => {
                let connection = domain.domain.connection(options).map_err(errno_of)?;
                connection.set_retries(Attributes::DEFAULT.retries(false));
                Transport::Reliable(connection.into())
            }
            _ => Transport::Datagrams(
                domain.domain.datagrams(options, RDMA_UDP_QKEY).map_err(errno_of)?,
            ),
        };
        init.cap = QpCap {
            max_send_sge: cap.max_send_sge.max(1),
            max_recv_sge: cap.max_recv_sge.max(1),
            max_inline_data: MAX_INLINE,
            ..cap
        };
        let (device, access) = (device()?, ALL_REMOTE);
        let pair = Pair {
            transport,
            pd: domain.hold(),
            queues,
            _shared: shared,
            batch: Batch::default(),
            events: Unacknowledged::default(),
            cap: init.cap,
            signals_all: init.sq_sig_all != 0,
            endpoint: &device.endpoint,
            settings: Settings {
                qkey: RDMA_UDP_QKEY,
                access,
                retries: Attributes::DEFAULT,
                rq_psn: 0,
                sq_psn: 0,
            }
            .into(),
        };
        let (context, qp_num) = (device.context(), pair.queue_pair().number());
        let public = Qp {
            context,
            qp_context,
            pd,
            send_cq,
            recv_cq,
            srq,
            qp_num,
            qp_type,
            ..Default::default()
        };
        let qp = PAIRS.insert(public, pair);
        qp.queue_pair().set_alerts(Some(&device.async_events), qp.pointer().addr() as u64);
        Ok(qp.pointer())
    })
}

/// Makes a pair by `create`, with what `init` asks for beyond the basic attributes.
pub fn create_extended(
    init: &mut QpInitAttrEx,
    create: impl FnOnce(*mut Pd, &mut QpInitAttr) -> Result<*mut Qp>,
) -> Result<*mut Qp> {
    const KNOWN: u32 =
        IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    let QpInitAttrEx { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all, .. } = *init;
    let has = |bits| init.comp_mask & bits != 0;
    let is_extended = has(IBV_QP_INIT_ATTR_SEND_OPS_FLAGS);
    let offered = if qp_type == IBV_QPT_RC { RELIABLE_OPS } else { DATAGRAM_OPS };
    if has(!KNOWN)
        || has(IBV_QP_INIT_ATTR_CREATE_FLAGS) && init.create_flags != 0
        || is_extended && init.send_ops_flags & !offered != 0
    {
        return Err(Errno::OPNOTSUPP);
    }
    let pd = if has(IBV_QP_INIT_ATTR_PD) { init.pd } else { std::ptr::null_mut() };
    let mut basic = QpInitAttr { qp_context, send_cq, recv_cq, srq, cap, qp_type, sq_sig_all };
    let qp = create(pd, &mut basic)?;
    (init.send_cq, init.recv_cq, init.cap) = (basic.send_cq, basic.recv_cq, basic.cap);
    if is_extended {
        PAIRS.get(qp).required()?.edit(batch::extend);
    }
    Ok(qp)
}

pub extern "C" fn create_qp_ex(context: *mut Context, init: Option<&mut QpInitAttrEx>) -> *mut Qp {
    pointer(|| {
        device_of(context)?;
        create_extended(init.required()?, |pd, basic| {
            let qp = ibv_create_qp(pd, Some(basic));
            succeeded(!qp.is_null()).map(|()| qp)
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    let destroy = || {
        let pair = PAIRS.get(qp).required()?;
        pair.queue_pair().set_alerts(None, 0);
        pair.events.close();
        PAIRS.remove(qp).map(|qp| qp.discard_work(QueuePair::halt)).required()
    };
    code(|| releasing(destroy))
}

/// Of the attributes, sequence numbers and read depths mean nothing here.
#[unsafe(no_mangle)]
extern "C" fn ibv_modify_qp(qp: *mut Qp, attr: Option<&QpAttr>, mask: c_int) -> c_int {
    code(|| {
        let (qp, attr) = (PAIRS.get(qp).required()?, attr.required()?);
        let (has, old) = (|bits| mask & bits == bits, state_of(&qp));
        let new = if has(IBV_QP_STATE) { attr.qp_state } else { old };
        let mut settings = lock(&qp.settings);
        let retries = settings.retries.modified(attr, mask)?;
        match (old, new, qp.connection()) {
            (_, IBV_QPS_RESET, _) => qp.discard_work(QueuePair::reset),
            (_, IBV_QPS_ERR, _) => qp.queue_pair().halt(),
            (IBV_QPS_INIT, IBV_QPS_RTR, Some(connection)) if connection.state() == State::Idle => {
                require(has(IBV_QP_AV | IBV_QP_DEST_QPN))?;
                connection.join(address_of(&attr.ah_attr)?, attr.dest_qp_num).map_err(errno_of)?;
            }
            (IBV_QPS_RESET | IBV_QPS_INIT, IBV_QPS_INIT, _)
            | (IBV_QPS_INIT, IBV_QPS_RTR, _)
            | (IBV_QPS_RTR | IBV_QPS_RTS, IBV_QPS_RTS, _) => {}
            _ => return Err(Errno::INVAL),
        }
        settings.retries = retries;
        if has(IBV_QP_RQ_PSN) {
            settings.rq_psn = attr.rq_psn;
        }
        if has(IBV_QP_SQ_PSN) {
            settings.sq_psn = attr.sq_psn;
        }
        qp.connection().inspect(|it| it.set_retries(retries.retries(new >= IBV_QPS_RTR)));
        match &qp.transport {
            Transport::Reliable(connection) if has(IBV_QP_ACCESS_FLAGS) => {
                settings.access = attr.qp_access_flags;
                connection.set_rights(remote_rights(attr.qp_access_flags));
            }
            Transport::Datagrams(pair) if has(IBV_QP_QKEY) && settings.qkey != attr.qkey => {
                settings.qkey = attr.qkey;
                pair.set_key(attr.qkey);
            }
            _ => {}
        }
        qp.edit(|qp| qp.state = new);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_qp(
    qp: *mut Qp,
    attr: Out<'_, QpAttr>,
    _mask: c_int,
    init: Out<'_, QpInitAttr>,
) -> c_int {
    code(|| {
        let qp = PAIRS.get(qp).required()?;
        let (state, peer) = (state_of(&qp), qp.connection().and_then(|it| it.peer()));
        let settings = lock(&qp.settings);
        let attr = attr.required()?.write(QpAttr {
            qp_state: state,
            cur_qp_state: state,
            path_mtu: IBV_MTU_4096,
            qkey: settings.qkey,
            rq_psn: settings.rq_psn,
            sq_psn: settings.sq_psn,
            dest_qp_num: peer.map_or(0, |(_, number)| number),
            qp_access_flags: settings.access,
            cap: qp.cap,
            ah_attr: peer.map(|(address, _)| path_to(address)).unwrap_or_default(),
            max_rd_atomic: MAX_READS,
            max_dest_rd_atomic: MAX_READS,
            port_num: 1,
            ..Default::default()
        });
        settings.retries.write_to(attr);
        let Qp { qp_context, send_cq, recv_cq, srq, qp_type, .. } = qp.edit(|qp| *qp);
        let (cap, sq_sig_all) = (qp.cap, qp.signals_all.into());
        init.required()?.write(QpInitAttr {
            qp_context,
            send_cq,
            recv_cq,
            srq,
            cap,
            qp_type,
            sq_sig_all,
        });
        Ok(())
    })
}
