use std::ffi::{c_char, c_int, c_void};

use libc::{sockaddr, sockaddr_storage};

use super::verbs::{AhAttr, CompChannel, Context, Cq, Gid, Pd, Qp, Srq};

tagwire_compat::interface! {
    const u32 {
        RDMA_CM_EVENT_ADDR_RESOLVED = 0, RDMA_CM_EVENT_ADDR_ERROR = 1,
        RDMA_CM_EVENT_ROUTE_RESOLVED = 2, RDMA_CM_EVENT_CONNECT_REQUEST = 4,
        RDMA_CM_EVENT_CONNECT_RESPONSE = 5, RDMA_CM_EVENT_CONNECT_ERROR = 6,
        RDMA_CM_EVENT_UNREACHABLE = 7, RDMA_CM_EVENT_REJECTED = 8, RDMA_CM_EVENT_ESTABLISHED = 9,
        RDMA_CM_EVENT_DISCONNECTED = 10, RDMA_CM_EVENT_TIMEWAIT_EXIT = 15,
        RDMA_PS_IPOIB = 2, RDMA_PS_TCP = 0x106, RDMA_PS_UDP = 0x111, RDMA_PS_IB = 0x13f,
        RDMA_UDP_QKEY = 0x0123_4567,
    }
    const c_int {
        RAI_PASSIVE = 1, RAI_NUMERICHOST = 2, RDMA_OPTION_ID = 0, RDMA_OPTION_ID_TOS = 0,
        RDMA_OPTION_ID_REUSEADDR = 1, RDMA_OPTION_ID_AFONLY = 2, RDMA_OPTION_ID_ACK_TIMEOUT = 3,
    }

    struct EventChannel = "struct rdma_event_channel" { fd: c_int }
    struct Addr = "struct rdma_addr" {
        source = "src_storage": sockaddr_storage, destination = "dst_storage": sockaddr_storage,
        sgid = "addr.ibaddr.sgid": Gid, dgid = "addr.ibaddr.dgid": Gid,
        pkey = "addr.ibaddr.pkey": u16
    }
    struct Route = "struct rdma_route" { addr: Addr, path_rec: *mut c_void, num_paths: c_int }
    struct CmId = "struct rdma_cm_id" {
        verbs: *mut Context, channel: *mut EventChannel, context: *mut c_void, qp: *mut Qp,
        route: Route, ps: u32, port_num: u8, event: *mut CmEvent,
        send_cq_channel: *mut CompChannel, send_cq: *mut Cq, recv_cq_channel: *mut CompChannel,
        recv_cq: *mut Cq, srq: *mut Srq, pd: *mut Pd, qp_type: u32
    }
    struct ConnParam = "struct rdma_conn_param" {
        private_data: *const u8, private_data_len: u8, responder_resources: u8,
        initiator_depth: u8, flow_control: u8, retry_count: u8, rnr_retry_count: u8, srq: u8,
        qp_num: u32
    }
    struct UdParam = "struct rdma_ud_param" {
        private_data: *const u8, private_data_len: u8, ah_attr: AhAttr, qp_num: u32, qkey: u32
    }
    struct CmEvent = "struct rdma_cm_event" {
        id: *mut CmId, listen_id: *mut CmId, event: u32, status: c_int, param: Param
    }
    struct AddrInfo = "struct rdma_addrinfo" {
        ai_flags: c_int, ai_family: c_int, ai_qp_type: u32, ai_port_space: u32, ai_src_len: u32,
        ai_dst_len: u32, ai_src_addr: *mut sockaddr, ai_dst_addr: *mut sockaddr,
        ai_src_canonname: *mut c_char, ai_dst_canonname: *mut c_char, ai_route_len: usize,
        ai_route: *mut c_void, ai_connect_len: usize, ai_connect: *mut c_void,
        ai_next: *mut AddrInfo
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union Param {
    pub conn: ConnParam,
    pub ud: UdParam,
}
