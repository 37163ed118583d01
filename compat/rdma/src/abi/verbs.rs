use std::ffi::{c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

/// Where the functions that the header calls inline lie in a context's table.
pub const POLL_CQ: usize = 11;
pub const REQ_NOTIFY_CQ: usize = 12;
pub const POST_SRQ_RECV: usize = 20;
pub const POST_SEND: usize = 25;
pub const POST_RECV: usize = 26;

type Function = *const ();

tagwire_compat::interface! {
    const u32 {
        IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
        IBV_ACCESS_REMOTE_ATOMIC = 8, IBV_ACCESS_ZERO_BASED = 32, IBV_ACCESS_ON_DEMAND = 64,
        IBV_QPT_RC = 2, IBV_QPT_UD = 4, IBV_QP_INIT_ATTR_PD = 1,
        IBV_QP_INIT_ATTR_CREATE_FLAGS = 4, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS = 64,
        IBV_QPS_RESET = 0, IBV_QPS_INIT = 1, IBV_QPS_RTR = 2, IBV_QPS_RTS = 3, IBV_QPS_ERR = 6,
        IBV_WR_RDMA_WRITE = 0, IBV_WR_RDMA_WRITE_WITH_IMM = 1, IBV_WR_SEND = 2,
        IBV_WR_SEND_WITH_IMM = 3, IBV_WR_RDMA_READ = 4, IBV_WR_ATOMIC_CMP_AND_SWP = 5,
        IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
        IBV_SEND_FENCE = 1, IBV_SEND_SIGNALED = 2, IBV_SEND_SOLICITED = 4, IBV_SEND_INLINE = 8,
        IBV_WC_SUCCESS = 0, IBV_WC_LOC_LEN_ERR = 1, IBV_WC_LOC_PROT_ERR = 4,
        IBV_WC_WR_FLUSH_ERR = 5, IBV_WC_REM_INV_REQ_ERR = 9, IBV_WC_REM_ACCESS_ERR = 10,
        IBV_WC_REM_OP_ERR = 11, IBV_WC_RETRY_EXC_ERR = 12, IBV_WC_RNR_RETRY_EXC_ERR = 13,
        IBV_WC_GENERAL_ERR = 21,
        IBV_WC_SEND = 0, IBV_WC_RDMA_WRITE = 1, IBV_WC_RDMA_READ = 2, IBV_WC_RECV = 128,
        IBV_WC_RECV_RDMA_WITH_IMM = 129, IBV_WC_GRH = 1, IBV_WC_WITH_IMM = 2,
        IBV_WC_COMP_SWAP = 3, IBV_WC_FETCH_ADD = 4,
        IBV_EVENT_QP_REQ_ERR = 2, IBV_EVENT_QP_ACCESS_ERR = 3, IBV_EVENT_SRQ_LIMIT_REACHED = 15,
        IBV_EVENT_QP_LAST_WQE_REACHED = 16,
        IBV_SRQT_BASIC = 0, IBV_SRQ_INIT_ATTR_TYPE = 1, IBV_SRQ_INIT_ATTR_PD = 2,
        IBV_CQ_INIT_ATTR_MASK_FLAGS = 1, IBV_CREATE_CQ_ATTR_SINGLE_THREADED = 1,
        IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN = 2,
        IBV_ATOMIC_GLOB = 2, IBV_DEVICE_RC_RNR_NAK_GEN = 1 << 12, IBV_DEVICE_SRQ_RESIZE = 1 << 13,
        IBV_NODE_CA = 1, IBV_PORT_ACTIVE = 4, IBV_MTU_4096 = 5,
        IBV_GID_TYPE_ROCE_V1 = 1, IBV_FORK_UNNEEDED = 2,
    }
    const u64 {
        IBV_QP_EX_WITH_RDMA_WRITE = 1, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM = 2,
        IBV_QP_EX_WITH_SEND = 4, IBV_QP_EX_WITH_SEND_WITH_IMM = 8, IBV_QP_EX_WITH_RDMA_READ = 16,
        IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP = 32, IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD = 64,
        IBV_WC_STANDARD_FLAGS = 127,
    }
    const u8 { IBV_LINK_LAYER_ETHERNET = 2 }
    const c_int {
        IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4,
        IBV_QP_PORT = 1 << 5, IBV_QP_QKEY = 1 << 6, IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8,
        IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10, IBV_QP_RNR_RETRY = 1 << 11,
        IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_DEST_QPN = 1 << 20,
        IBV_QP_RQ_PSN = 1 << 12, IBV_QP_SQ_PSN = 1 << 16, IBV_SRQ_MAX_WR = 1, IBV_SRQ_LIMIT = 2,
    }

    struct Device = "struct ibv_device" {
        _ops: [usize; 2], node_type: u32, transport_type: u32, name: [u8; 64], dev_name: [u8; 64],
        dev_path: [u8; 256], ibdev_path: [u8; 256]
    }
    struct Context = "struct ibv_context" {
        device: *mut Device, ops: [*const (); 32], cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: pthread_mutex_t, abi_compat: *mut c_void
    }
    struct DeviceAttr = "struct ibv_device_attr" {
        fw_ver: [u8; 64], node_guid: u64, sys_image_guid: u64, max_mr_size: u64,
        page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32,
        max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32,
        max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32, max_ee_rd_atom: u32,
        max_res_rd_atom: u32, max_qp_init_rd_atom: u32, max_ee_init_rd_atom: u32, atomic_cap: u32,
        max_ee: u32, max_rdd: u32, max_mw: u32, max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32,
        max_mcast_grp: u32, max_mcast_qp_attach: u32, max_total_mcast_qp_attach: u32, max_ah: u32,
        max_fmr: u32, max_map_per_fmr: u32, max_srq: u32, max_srq_wr: u32, max_srq_sge: u32,
        max_pkeys: u16, local_ca_ack_delay: u8, phys_port_cnt: u8
    }
    struct PortAttr = "struct ibv_port_attr" {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: c_int, port_cap_flags: u32,
        max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32, pkey_tbl_len: u16, lid: u16,
        sm_lid: u16, lmc: u8, max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8,
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8,
        port_cap_flags2: u16
    }
    struct Gid = "union ibv_gid" {
        prefix = "global.subnet_prefix": u64, interface = "global.interface_id": u64
    }
    struct GidEntry = "struct ibv_gid_entry" {
        gid: Gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32
    }
    struct Grh = "struct ibv_grh" {
        version_tclass_flow: u32, paylen: u16, next_hdr: u8, hop_limit: u8, sgid: Gid, dgid: Gid
    }
    struct GlobalRoute = "struct ibv_global_route" {
        dgid: Gid, flow_label: u32, sgid_index: u8, hop_limit: u8, traffic_class: u8
    }
    struct AhAttr = "struct ibv_ah_attr" {
        grh: GlobalRoute, dlid: u16, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8,
        port_num: u8
    }
    struct Ah = "struct ibv_ah" { context: *mut Context, pd: *mut Pd, handle: u32 }
    struct Pd = "struct ibv_pd" { context: *mut Context, handle: u32 }
    struct Mr = "struct ibv_mr" {
        context: *mut Context, pd: *mut Pd, addr: *mut u8, length: usize, handle: u32, lkey: u32,
        rkey: u32
    }
    struct CompChannel = "struct ibv_comp_channel" {
        context: *mut Context, fd: c_int, refcnt: c_int
    }
    // Every queue has room for the extended form, which begins as `struct ibv_cq` does.
    struct Cq = "struct ibv_cq_ex" {
        context: *mut Context, channel: *mut CompChannel, cq_context: *mut c_void, handle: u32,
        cqe: c_int, mutex: pthread_mutex_t, cond: pthread_cond_t, comp_events_completed: u32,
        async_events_completed: u32, comp_mask: u32, status: u32, wr_id: u64,
        start_poll: Function, next_poll: Function, end_poll: Function, read_opcode: Function,
        read_vendor_err: Function, read_byte_len: Function, read_imm_data: Function,
        read_qp_num: Function, read_src_qp: Function, read_wc_flags: Function, read_slid: Function,
        read_sl: Function, read_dlid_path_bits: Function; _rest: [Function; 5]
    }
    struct CqInitAttrEx = "struct ibv_cq_init_attr_ex" {
        cqe: c_int, cq_context: *mut c_void, channel: *mut CompChannel, comp_vector: c_int,
        wc_flags: u64, comp_mask: u32, flags: u32, parent_domain: *mut Pd
    }
    struct Srq = "struct ibv_srq" {
        context: *mut Context, srq_context: *mut c_void, pd: *mut Pd, handle: u32,
        mutex: pthread_mutex_t, cond: pthread_cond_t, events_completed: u32
    }
    struct SrqAttr = "struct ibv_srq_attr" { max_wr: u32, max_sge: u32, srq_limit: u32 }
    struct SrqInitAttr = "struct ibv_srq_init_attr" { srq_context: *mut c_void, attr: SrqAttr }
    struct SrqInitAttrEx = "struct ibv_srq_init_attr_ex" {
        srq_context: *mut c_void, attr: SrqAttr, comp_mask: u32, srq_type: u32, pd: *mut Pd;
        _rest: [u64; 3]
    }
    struct AsyncEvent = "struct ibv_async_event" { element: usize, event_type: u32 }
    struct DataBuf = "struct ibv_data_buf" { addr: *const u8, length: usize }
    struct Wc = "struct ibv_wc" {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8
    }
    struct QpCap = "struct ibv_qp_cap" {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32
    }
    struct QpInitAttr = "struct ibv_qp_init_attr" {
        qp_context: *mut c_void, send_cq: *mut Cq, recv_cq: *mut Cq, srq: *mut Srq, cap: QpCap,
        qp_type: u32, sq_sig_all: c_int
    }
    struct QpInitAttrEx = "struct ibv_qp_init_attr_ex" {
        qp_context: *mut c_void, send_cq: *mut Cq, recv_cq: *mut Cq, srq: *mut Srq, cap: QpCap,
        qp_type: u32, sq_sig_all: c_int, comp_mask: u32, pd: *mut Pd, xrcd: *mut c_void,
        create_flags: u32, max_tso_header: u16, rwq_ind_tbl: *mut c_void, rx_hash_conf: [u64; 3],
        source_qpn: u32, send_ops_flags: u64
    }
    struct QpAttr = "struct ibv_qp_attr" {
        qp_state: u32, cur_qp_state: u32, path_mtu: u32, path_mig_state: u32, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: u32, cap: QpCap,
        ah_attr: AhAttr, alt_ah_attr: AhAttr, pkey_index: u16, alt_pkey_index: u16,
        en_sqd_async_notify: u8, sq_draining: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8,
        min_rnr_timer: u8, port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8,
        alt_port_num: u8, alt_timeout: u8, rate_limit: u32
    }
    // Every queue pair has room for the extended form.
    struct Qp = "struct ibv_qp_ex" {
        context = "qp_base.context": *mut Context, qp_context = "qp_base.qp_context": *mut c_void,
        pd = "qp_base.pd": *mut Pd, send_cq = "qp_base.send_cq": *mut Cq,
        recv_cq = "qp_base.recv_cq": *mut Cq, srq = "qp_base.srq": *mut Srq,
        handle = "qp_base.handle": u32, qp_num = "qp_base.qp_num": u32,
        state = "qp_base.state": u32, qp_type = "qp_base.qp_type": u32,
        mutex = "qp_base.mutex": pthread_mutex_t, cond = "qp_base.cond": pthread_cond_t,
        events_completed = "qp_base.events_completed": u32, comp_mask: u64, wr_id: u64,
        wr_flags: u32, wr_atomic_cmp_swp: Function, wr_atomic_fetch_add: Function,
        wr_bind_mw: Function, wr_local_inv: Function, wr_rdma_read: Function,
        wr_rdma_write: Function, wr_rdma_write_imm: Function, wr_send: Function,
        wr_send_imm: Function, wr_send_inv: Function, wr_send_tso: Function,
        wr_set_ud_addr: Function, wr_set_xrc_srqn: Function, wr_set_inline_data: Function,
        wr_set_inline_data_list: Function, wr_set_sge: Function, wr_set_sge_list: Function,
        wr_start: Function, wr_complete: Function, wr_abort: Function, wr_atomic_write: Function
    }
    struct Sge = "struct ibv_sge" { addr: u64, length: u32, lkey: u32 }
    struct RecvWr = "struct ibv_recv_wr" {
        wr_id: u64, next: *mut RecvWr, sg_list: *mut Sge, num_sge: c_int
    }
    // A datagram's address handle and queue pair share their places with an access's address and key.
    struct SendWr = "struct ibv_send_wr" {
        wr_id: u64, next: *mut SendWr, sg_list: *mut Sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, target = "wr.rdma.remote_addr": u64,
        key = "wr.rdma.rkey": u32, remote_qkey = "wr.ud.remote_qkey": u32,
        swap = "wr.atomic.swap": u64, atomic_key = "wr.atomic.rkey": u32; _rest: [u32; 15]
    }
}

/// The header finds further functions ahead of a context.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct ExtendedContext {
    _newer: [usize; 25],
    pub create_cq_ex: Function,
    _private: usize,
    pub query_device_ex: Function,
    _flows: [usize; 5],
    pub create_qp_ex: Function,
    _xrc: [usize; 5],
    pub sz: usize,
    pub context: Context,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct DeviceAttrEx {
    pub orig_attr: DeviceAttr,
    _offloads: [u64; 6],
    pub device_cap_flags_ex: u64,
    _more_offloads: [u32; 27],
    pub phys_port_cnt_ex: u32,
}

#[allow(dead_code)]
pub fn check_extended(layouts: &mut tagwire_compat::layout::Layouts) {
    tagwire_compat::layout!(layouts, ExtendedContext = "struct verbs_context" {
        create_cq_ex, query_device_ex, create_qp_ex, sz, context
    });
    tagwire_compat::layout!(layouts, DeviceAttrEx = "struct ibv_device_attr_ex" {
        orig_attr, device_cap_flags_ex, phys_port_cnt_ex
    });
    let place = "offsetof(struct ibv_context_ops, post_srq_recv) / sizeof(void *)";
    layouts.constant(place, POST_SRQ_RECV);
}

impl SendWr {
    /// An atomic's first operand lies where other requests have their keys.
    pub fn compare_add(&self) -> u64 {
        zerocopy::transmute!([self.key, self.remote_qkey])
    }

    pub fn with_compare_add(self, operand: u64) -> Self {
        let [key, remote_qkey]: [u32; 2] = zerocopy::transmute!(operand);
        Self { key, remote_qkey, ..self }
    }

    pub fn fills_its_segments(&self) -> bool {
        [IBV_WR_RDMA_READ, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD]
            .contains(&self.opcode)
    }
}
