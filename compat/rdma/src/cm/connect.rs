//! Connecting, accepting, rejecting and disconnecting.

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;

use tagwire::connection::{ConnectError, ConnectRequest, Connection, Options, State};
use tagwire_compat::lock;

use super::event::{self, then_complete};
use super::id::{self, Id, Inner, Stage};
use super::parameters::{Carrier, Parameters};
use crate::abi::cm::*;
use crate::abi::verbs::*;
use crate::call::*;
use crate::verbs::MAX_READS;
use crate::verbs::device::device;
use crate::verbs::memory::ALL_REMOTE;
use crate::verbs::pair::{PAIRS, establish};
use crate::verbs::path::path_to;
use crate::verbs::retries::MOST_RETRIES;

/// About how long Linux goes on repeating a request that is not answered.
const TIMEOUT: Duration = Duration::from_secs(60);

fn errno_of_connect(error: ConnectError) -> Errno {
    match error {
        ConnectError::Local(error) => errno_of(error),
        _ => Errno::CONNRESET,
    }
}

/// Finds the connection that a handshake is for, and what to send along. An id with no reliable
/// queue pair gets a connection of its own, which carries nothing else.
unsafe fn prepare(
    id: &Id,
    inner: &Inner,
    carrier: Carrier,
    given: Option<&ConnParam>,
) -> Result<(Arc<Connection>, Vec<u8>)> {
    let asked = inner.peer.map(|(_, theirs)| theirs.mirrored());
    let mut given = given.copied().unwrap_or(ConnParam {
        responder_resources: asked.map_or(MAX_READS, |it| it.responder_resources),
        initiator_depth: asked.map_or(MAX_READS, |it| it.initiator_depth),
        retry_count: MOST_RETRIES,
        rnr_retry_count: MOST_RETRIES,
        ..Default::default()
    });
    // The caller's count holds for both sides.
    given.retry_count = asked.map_or(given.retry_count, |it| it.retry_count);
    // SAFETY: the caller's parameters hold their private data.
    let data = unsafe {
        carrier.private_data(id.is_datagram, given.private_data, given.private_data_len)
    }?;
    let own = PAIRS.get(id.edit(|public| public.id.qp));
    let qp = own.or_else(|| PAIRS.select(|it| it.queue_pair().number() == given.qp_num).pop());
    given.qp_num = qp.as_ref().map_or(given.qp_num, |qp| qp.queue_pair().number());
    let qkey = qp.as_ref().map_or(RDMA_UDP_QKEY, |qp| lock(&qp.settings).qkey);
    let connection = match qp.as_ref().and_then(|qp| qp.connection()).filter(|_| !id.is_datagram) {
        Some(connection) => Arc::clone(connection),
        None => device()?.default_pd.domain.connection(Options::new()).map_err(errno_of)?.into(),
    };
    require(matches!(connection.state(), State::Idle | State::Established))?;
    Ok((connection, Parameters::new(&given, qkey, inner.source).followed_by(data)))
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_connect(id: *mut CmId, given: Option<&ConnParam>) -> c_int {
    then_complete(id, |id, inner| {
        let Stage::RouteResolved(destination) = &inner.stage else { return Err(Errno::INVAL) };
        // SAFETY: the caller's parameters hold their private data.
        let (connection, data) = unsafe { prepare(id, inner, Carrier::Request, given) }?;
        require(connection.state() == State::Idle)?;
        connection.set_channel(Some(&inner.channel), id::context_of(id));
        connection.connect(destination, &data, TIMEOUT).map_err(errno_of_connect)?;
        (inner.stage, inner.connection) = (Stage::Connecting, Some(connection));
        Ok(true)
    })
}

/// A request can be answered once.
fn take_request(inner: &mut Inner) -> Result<ConnectRequest> {
    match std::mem::replace(&mut inner.stage, Stage::Finished) {
        Stage::Requested(request) => Ok(request),
        other => {
            inner.stage = other;
            Err(Errno::INVAL)
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rdma_accept(id: *mut CmId, given: Option<&ConnParam>) -> c_int {
    then_complete(id, |id, inner| {
        require(matches!(inner.stage, Stage::Requested(_)))?;
        let qp = PAIRS.get(id.edit(|public| public.id.qp));
        require(qp.is_some() || given.is_some())?;
        // SAFETY: the caller's parameters hold their private data.
        let (connection, data) = unsafe { prepare(id, inner, Carrier::Reply, given) }?;
        let request = take_request(inner)?;
        if id.is_datagram {
            // The answer is all that there is to it: no event follows.
            connection.set_channel(Some(&inner.channel), 0);
            request.accept(&connection, &data).map_err(errno_of_connect)?;
            event::release_last(id);
            return Ok(false);
        }
        connection.set_channel(Some(&inner.channel), id::context_of(id));
        request.accept(&connection, &data).map_err(errno_of_connect)?;
        qp.zip(inner.peer).inspect(|(qp, (_, theirs))| establish(qp, inner.retries(*theirs)));
        (inner.stage, inner.connection) = (Stage::Accepted, Some(connection));
        Ok(true)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_reject(id: *mut CmId, data: *const u8, len: u8) -> c_int {
    minus_one(|| {
        let id = id::find(id)?;
        // SAFETY: the caller gives that many bytes.
        let data = unsafe { Carrier::Rejection.private_data(id.is_datagram, data, len) }?;
        take_request(&mut lock(&id.inner))?.reject(data).map_err(errno_of)
    })
}

/// The peer has been told already, since work can be posted in any state.
#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: *mut CmId) -> c_int {
    minus_one(|| {
        let id = id::find(id)?;
        let mut inner = lock(&id.inner);
        require(matches!(inner.stage, Stage::Responded))?;
        inner.stage = Stage::Established;
        Ok(())
    })
}

/// Data never comes ahead of the handshake's end, so there is nothing to be told of.
#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: *mut CmId, _event: c_int) -> c_int {
    minus_one(|| id::find(id).and(Err(Errno::ISCONN)))
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_disconnect(id: *mut CmId) -> c_int {
    then_complete(id, |id, inner| {
        PAIRS.get(id.edit(|public| public.id.qp)).inspect(|qp| {
            qp.queue_pair().halt();
            qp.edit(|qp| qp.state = IBV_QPS_ERR);
        });
        require(matches!(
            inner.stage,
            Stage::Accepted | Stage::Responded | Stage::Established | Stage::Disconnected
        ))?;
        inner.connection.iter().for_each(|connection| connection.halt());
        Ok(!matches!(inner.stage, Stage::Disconnected))
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_init_qp_attr(
    id: *mut CmId,
    attr: Option<&mut QpAttr>,
    mask: Out<'_, c_int>,
) -> c_int {
    minus_one(|| {
        let (id, attr, mask) = (id::find(id)?, attr.required()?, mask.required()?);
        let (qp_state, peer) = (attr.qp_state, lock(&id.inner).peer);
        let mut filled = QpAttr { qp_state, port_num: 1, ..Default::default() };
        let fields = match (qp_state, id.is_datagram) {
            (IBV_QPS_INIT, true) => {
                filled.qkey = RDMA_UDP_QKEY;
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY
            }
            (IBV_QPS_INIT, false) => {
                filled.qp_access_flags = ALL_REMOTE;
                IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS
            }
            (IBV_QPS_RTR, false) => {
                let (address, theirs) = peer.required()?;
                (filled.ah_attr, filled.dest_qp_num) = (path_to(address), theirs.qp_num.get());
                filled.path_mtu = IBV_MTU_4096;
                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_MIN_RNR_TIMER
            }
            (IBV_QPS_RTS, false) => {
                lock(&id.inner).retries(peer.required()?.1).write_to(&mut filled);
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY
            }
            (IBV_QPS_RTR | IBV_QPS_RTS, true) => 0,
            _ => return Err(Errno::INVAL),
        };
        *attr = filled;
        mask.write(IBV_QP_STATE | fields);
        Ok(())
    })
}
