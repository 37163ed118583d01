//! What the provider offers, and whether that meets a program's hints.

use std::ffi::c_int;
use std::fmt;
use std::ptr::null_mut;

use tagwire::MAX_INJECT;

use crate::abi::*;
use crate::libfabric;

/// The longest that the engine sends.
pub const MAX_MESSAGE: usize = (1 << 40) - 1;
pub const MAX_SEGMENTS: usize = 1024;
pub const MAX_ENDPOINTS: usize = u8::MAX as usize;
/// Of each direction of a scalable endpoint. Every context counts as an endpoint.
pub const MAX_CONTEXTS: usize = 64;
pub const MAX_ERROR_TEXT: usize = 256;
/// Queues and tables grow as needed; this only keeps clear of the engine's 26-bit indices.
const MAX_OBJECTS: usize = 1 << 24;
/// What is reported unless more is asked for. Programs size their own arrays by these.
const USUAL_DEPTH: usize = 4096;
const USUAL_SEGMENTS: usize = 4;
/// The top bit marks a protocol as a provider's own.
const PROTOCOL: u32 = 1 << 31 | u32::from_be_bytes(*b"\0\0TW");

const ACCESSES: u64 = FI_RMA | FI_ATOMIC;
const KINDS: u64 = FI_MSG | FI_TAGGED | ACCESSES;
const MESSAGE_ROLES: u64 = FI_SEND | FI_RECV;
const RMA_ROLES: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
pub const TX_CAPS: u64 =
    KINDS | FI_SEND | FI_READ | FI_WRITE | FI_TRIGGER | FI_FENCE | FI_NAMED_RX_CTX;
pub const RX_CAPS: u64 = KINDS
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_SOURCE
    | FI_RMA_EVENT
    | FI_TRIGGER;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;

/// Sends and atomics keep their order anyway.
const FREE_ORDERS: u64 = FI_ORDER_SAS
    | FI_ORDER_ATOMIC_RAR
    | FI_ORDER_ATOMIC_RAW
    | FI_ORDER_ATOMIC_WAR
    | FI_ORDER_ATOMIC_WAW;
/// These cost a fence after each long read or write.
pub const FENCED_ORDERS: u64 = FI_ORDER_STRICT & !FI_ORDER_SAS
    | FI_ORDER_RMA_RAR
    | FI_ORDER_RMA_RAW
    | FI_ORDER_RMA_WAR
    | FI_ORDER_RMA_WAW;

/// The flags that may be an endpoint's defaults.
pub const TX_DEFAULTS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_TRIGGER
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
pub const RX_DEFAULTS: u64 = FI_COMPLETION | FI_MULTI_RECV | FI_TRIGGER | FI_TRANSMIT_COMPLETE;

/// The parts of an `fi_info` that are negotiated. As hints, zero means anything.
#[derive(Clone, Copy)]
pub struct Attributes {
    pub caps: u64,
    pub addr_format: u32,
    pub tx: fi_tx_attr,
    pub rx: fi_rx_attr,
    pub ep: fi_ep_attr,
    pub domain: fi_domain_attr,
}

/// A hint that cannot be met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    hint: &'static str,
    lack: Lack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lack {
    /// These bits, of a type that `fi_tostr` knows.
    Bits(u64, c_int),
    /// A value that is above a limit.
    Above(u64, u64),
    Other(&'static str),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot meet the hint {}: ", self.hint.replace("r#", ""))?;
        match self.lack {
            Lack::Bits(bits, kind) => write!(f, "it lacks {}", libfabric::names_of(bits, kind)),
            Lack::Above(value, limit) => write!(f, "{value} is above its limit of {limit}"),
            Lack::Other(reason) => f.write_str(reason),
        }
    }
}

macro_rules! require {
    ($hint:expr, $condition:expr, $lack:expr) => {
        if !$condition {
            return Err(Refusal { hint: stringify!($hint), lack: $lack });
        }
    };
}

/// The limit, unless the hint is above it.
macro_rules! up_to {
    ($hint:expr, $limit:expr) => {{
        require!($hint, (0..=$limit).contains(&$hint), Lack::Above($hint as u64, $limit as u64));
        $limit
    }};
}

/// The hint, unless it has bits that these do not.
macro_rules! among {
    ($hint:expr, $bits:expr, $kind:expr) => {{
        require!($hint, $hint & !($bits) == 0, Lack::Bits($hint & !($bits), $kind));
        $hint
    }};
}

fn or<T: Default + PartialEq>(hint: T, default: T) -> T {
    if hint == T::default() { default } else { hint }
}

/// The attributes for these hints, on a device that does or does not reach other hosts.
pub fn answer(
    hints: &Attributes,
    api_version: u32,
    is_network: bool,
) -> Result<Attributes, Refusal> {
    let Attributes { addr_format, tx, rx, ep, domain, .. } = *hints;
    require!(
        addr_format,
        [0, FI_SOCKADDR, FI_SOCKADDR_IN, FI_SOCKADDR_IN6, FI_SOCKADDR_IP].contains(&addr_format),
        Lack::Other("its addresses are FI_SOCKADDR_IN or FI_SOCKADDR_IN6")
    );
    let caps = capabilities(hints, is_network)?;
    let context_caps = |hint: u64, ours: u64| with_roles(or(hint, caps)) & caps & ours;
    let orders = FREE_ORDERS | FENCED_ORDERS;
    let msg_order = FREE_ORDERS
        | among!(tx.msg_order, orders, FI_TYPE_MSG_ORDER)
        | among!(rx.msg_order, orders, FI_TYPE_MSG_ORDER);
    require!(tx.comp_order, tx.comp_order == 0, Lack::Other("completions come in any order"));
    require!(rx.comp_order, rx.comp_order == 0, Lack::Other("completions come in any order"));
    Ok(Attributes {
        caps,
        // The device and the addresses settle it.
        addr_format,
        tx: fi_tx_attr {
            caps: context_caps(tx.caps, TX_CAPS),
            mode: 0,
            op_flags: among!(tx.op_flags, TX_DEFAULTS, FI_TYPE_OP_FLAGS),
            msg_order,
            comp_order: 0,
            inject_size: up_to!(tx.inject_size, MAX_INJECT),
            size: up_to!(tx.size, MAX_OBJECTS).min(tx.size.max(USUAL_DEPTH)),
            iov_limit: up_to!(tx.iov_limit, MAX_SEGMENTS).min(tx.iov_limit.max(USUAL_SEGMENTS)),
            rma_iov_limit: up_to!(tx.rma_iov_limit, 1),
            tclass: 0,
        },
        rx: fi_rx_attr {
            caps: context_caps(rx.caps, RX_CAPS),
            mode: 0,
            op_flags: among!(rx.op_flags, RX_DEFAULTS, FI_TYPE_OP_FLAGS),
            msg_order,
            comp_order: 0,
            // The manual lets a provider ignore this, and no message is dropped for want of room.
            total_buffered_recv: rx.total_buffered_recv,
            size: up_to!(rx.size, MAX_OBJECTS).min(rx.size.max(USUAL_DEPTH)),
            iov_limit: up_to!(rx.iov_limit, MAX_SEGMENTS).min(rx.iov_limit.max(USUAL_SEGMENTS)),
        },
        ep: endpoint(ep)?,
        domain: self::domain(domain, api_version, caps)?,
    })
}

/// A kind of transfer that comes with none of its roles has them all.
fn with_roles(caps: u64) -> u64 {
    [(FI_MSG | FI_TAGGED, MESSAGE_ROLES), (ACCESSES, RMA_ROLES)]
        .into_iter()
        .filter(|&(kinds, roles)| caps & kinds != 0 && caps & roles == 0)
        .fold(caps, |caps, (_, roles)| caps | roles)
}

fn capabilities(hints: &Attributes, is_network: bool) -> Result<u64, Refusal> {
    let Attributes { caps, tx, rx, domain, .. } = *hints;
    let all = TX_CAPS | RX_CAPS;
    // Older programs ask for remote CQ data as if it were a capability.
    let known = all | REACH | FI_REMOTE_CQ_DATA;
    let asked = among!(caps, known, FI_TYPE_CAPS)
        | among!(tx.caps, known, FI_TYPE_CAPS)
        | among!(rx.caps, known, FI_TYPE_CAPS);
    let granted = match (caps, asked & KINDS) {
        (0, _) => asked | all,
        (_, 0) => with_roles(asked | FI_MSG),
        _ => with_roles(asked),
    };
    require!(
        caps,
        granted & ACCESSES != 0 || granted & (RMA_ROLES | FI_RMA_EVENT) == 0,
        Lack::Other("reads, writes and their events need FI_RMA or FI_ATOMIC")
    );
    // `emu` grants FI_REMOTE_COMM to those who ask, as Open MPI does even for a job on one host.
    let reach = if is_network { REACH } else { FI_LOCAL_COMM };
    Ok(granted | reach | among!(domain.caps, REACH, FI_TYPE_CAPS))
}

fn endpoint(ep: fi_ep_attr) -> Result<fi_ep_attr, Refusal> {
    require!(
        ep.r#type,
        [0, FI_EP_RDM, FI_EP_MSG].contains(&ep.r#type),
        Lack::Other("it has only FI_EP_RDM and FI_EP_MSG")
    );
    require!(
        ep.protocol,
        [0, PROTOCOL].contains(&ep.protocol),
        Lack::Other("it has a protocol of its own")
    );
    // libfabric 2 gives small values to tags of a set structure, which restrict `ignore`.
    require!(
        ep.mem_tag_format,
        !(1..=2).contains(&ep.mem_tag_format),
        Lack::Other("it lacks FI_TAG_MPI and FI_TAG_CCL")
    );
    let contexts = |hint: usize| if hint == FI_SHARED_CONTEXT { 1 } else { hint };
    let (tx_ctx_cnt, rx_ctx_cnt) = (contexts(ep.tx_ctx_cnt), contexts(ep.rx_ctx_cnt));
    up_to!(tx_ctx_cnt, MAX_CONTEXTS);
    up_to!(rx_ctx_cnt, MAX_CONTEXTS);
    Ok(fi_ep_attr {
        r#type: or(ep.r#type, FI_EP_RDM),
        protocol: PROTOCOL,
        protocol_version: up_to!(ep.protocol_version, 1),
        max_msg_size: up_to!(ep.max_msg_size, MAX_MESSAGE),
        msg_prefix_size: 0,
        // The orders that are granted hold at any size.
        max_order_raw_size: usize::MAX,
        max_order_war_size: usize::MAX,
        max_order_waw_size: usize::MAX,
        // Sixty-four fields of one bit: any mask works.
        mem_tag_format: or(ep.mem_tag_format, 0xaaaa_aaaa_aaaa_aaaa),
        tx_ctx_cnt: or(ep.tx_ctx_cnt, 1),
        rx_ctx_cnt: or(ep.rx_ctx_cnt, 1),
        auth_key_size: up_to!(ep.auth_key_size, 0),
        auth_key: null_mut(),
    })
}

/// No mode is required. The two that programs from before 1.5 choose between are given as asked.
fn mr_mode(hint: c_int, api_version: u32) -> c_int {
    match hint {
        FI_MR_BASIC | FI_MR_SCALABLE => hint,
        _ if api_version < version(1, 5) => FI_MR_SCALABLE,
        _ => 0,
    }
}

fn domain(domain: fi_domain_attr, api_version: u32, caps: u64) -> Result<fi_domain_attr, Refusal> {
    // Every level of these is met by the strongest, and some programs insist on their own.
    up_to!(domain.threading, 5);
    up_to!(domain.control_progress, 3);
    up_to!(domain.data_progress, 3);
    up_to!(domain.resource_mgmt, 2);
    up_to!(domain.av_type, 2);
    Ok(fi_domain_attr {
        domain: domain.domain,
        name: null_mut(),
        threading: or(domain.threading, FI_THREAD_SAFE),
        control_progress: or(domain.control_progress, FI_PROGRESS_AUTO),
        data_progress: or(domain.data_progress, FI_PROGRESS_AUTO),
        resource_mgmt: or(domain.resource_mgmt, FI_RM_ENABLED),
        av_type: domain.av_type,
        mr_mode: mr_mode(domain.mr_mode, api_version),
        mr_key_size: up_to!(domain.mr_key_size, size_of::<u64>()),
        cq_data_size: up_to!(domain.cq_data_size, size_of::<u64>()),
        cq_cnt: up_to!(domain.cq_cnt, MAX_OBJECTS),
        ep_cnt: up_to!(domain.ep_cnt, MAX_ENDPOINTS),
        tx_ctx_cnt: up_to!(domain.tx_ctx_cnt, MAX_ENDPOINTS),
        rx_ctx_cnt: up_to!(domain.rx_ctx_cnt, MAX_ENDPOINTS),
        max_ep_tx_ctx: up_to!(domain.max_ep_tx_ctx, MAX_CONTEXTS),
        max_ep_rx_ctx: up_to!(domain.max_ep_rx_ctx, MAX_CONTEXTS),
        max_ep_stx_ctx: up_to!(domain.max_ep_stx_ctx, MAX_ENDPOINTS),
        max_ep_srx_ctx: up_to!(domain.max_ep_srx_ctx, MAX_ENDPOINTS),
        cntr_cnt: up_to!(domain.cntr_cnt, MAX_OBJECTS),
        mr_iov_limit: up_to!(domain.mr_iov_limit, 1),
        caps: caps & REACH,
        mode: 0,
        auth_key: null_mut(),
        auth_key_size: up_to!(domain.auth_key_size, 0),
        max_err_data: up_to!(domain.max_err_data, MAX_ERROR_TEXT),
        mr_cnt: up_to!(domain.mr_cnt, MAX_OBJECTS),
        tclass: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::info::Info;

    fn with(change: impl FnOnce(&mut Attributes)) -> Result<Attributes, Refusal> {
        let mut hints = Info::attributes(None);
        change(&mut hints);
        answer(&hints, version(1, 17), false)
    }

    #[test]
    fn only_the_primary_capabilities_asked_for_are_granted() {
        let caps = |caps| with(|hints| hints.caps = caps).map(|offer| offer.caps & !FI_LOCAL_COMM);
        assert_eq!(caps(FI_TAGGED), Ok(FI_TAGGED | FI_SEND | FI_RECV));
        assert_eq!(caps(FI_MSG | FI_SEND | FI_RMA), Ok(FI_MSG | FI_SEND | FI_RMA | RMA_ROLES));
        assert_eq!(caps(0), Ok(TX_CAPS | RX_CAPS));
        assert_eq!(caps(FI_ATOMIC), Ok(FI_ATOMIC | RMA_ROLES));
        assert!(caps(FI_MSG | FI_READ).is_err() && caps(FI_READ).is_err());
        let lack = Lack::Bits(1 << 6, FI_TYPE_CAPS);
        assert_eq!(caps(FI_MSG | 1 << 6), Err(Refusal { hint: "caps", lack }), "FI_COLLECTIVE");
    }

    #[test]
    fn a_hint_beyond_a_limit_is_refused_by_name() {
        let refused = |change: fn(&mut Attributes)| with(change).err().map(|it| it.hint);
        assert_eq!(refused(|hints| hints.tx.inject_size = 16_001), Some("tx.inject_size"));
        assert_eq!(refused(|hints| hints.tx.msg_order = 1 << 20), Some("tx.msg_order"));
        assert_eq!(refused(|hints| hints.ep.rx_ctx_cnt = 65), Some("rx_ctx_cnt"));
        assert_eq!(refused(|hints| hints.ep.r#type = 2), Some("ep.r#type"));
        assert_eq!(with(|hints| hints.rx.size = 100_000).unwrap().rx.size, 100_000);
    }

    #[test]
    fn an_offer_is_met_by_itself() {
        let offer = with(|hints| hints.domain.threading = 3).unwrap();
        let again = with(|hints| *hints = offer).unwrap();
        assert_eq!((again.caps, again.domain.threading), (offer.caps, 3));
    }
}
