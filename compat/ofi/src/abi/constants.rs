use std::ffi::c_int;

use super::c_constants;

c_constants! {
    // Capabilities and flags.
    FI_MSG: u64 = 1 << 1;
    FI_RMA: u64 = 1 << 2;
    FI_TAGGED: u64 = 1 << 3;
    FI_ATOMIC: u64 = 1 << 4;
    FI_READ: u64 = 1 << 8;
    FI_WRITE: u64 = 1 << 9;
    FI_RECV: u64 = 1 << 10;
    FI_SEND: u64 = 1 << 11;
    FI_REMOTE_READ: u64 = 1 << 12;
    FI_REMOTE_WRITE: u64 = 1 << 13;
    FI_MULTI_RECV: u64 = 1 << 16;
    FI_REMOTE_CQ_DATA: u64 = 1 << 17;
    FI_MORE: u64 = 1 << 18;
    FI_PEEK: u64 = 1 << 19;
    FI_TRIGGER: u64 = 1 << 20;
    FI_FENCE: u64 = 1 << 21;
    FI_COMPLETION: u64 = 1 << 24;
    FI_INJECT: u64 = 1 << 25;
    FI_INJECT_COMPLETE: u64 = 1 << 26;
    FI_TRANSMIT_COMPLETE: u64 = 1 << 27;
    FI_DELIVERY_COMPLETE: u64 = 1 << 28;
    FI_AFFINITY: u64 = 1 << 29;
    FI_MATCH_COMPLETE: u64 = 1 << 31;
    FI_LOCAL_COMM: u64 = 1 << 51;
    FI_REMOTE_COMM: u64 = 1 << 52;
    FI_NUMERICHOST: u64 = 1 << 55;
    FI_RMA_EVENT: u64 = 1 << 56;
    FI_SOURCE: u64 = 1 << 57;
    FI_DIRECTED_RECV: u64 = 1 << 59;
    FI_NAMED_RX_CTX: u64 = 1 << 58;
    FI_FETCH_ATOMIC: u64 = 1 << 58;
    FI_COMPARE_ATOMIC: u64 = 1 << 59;
    FI_DISCARD: u64 = 1 << 58;
    FI_CLAIM: u64 = 1 << 59;
    FI_SYNC_ERR: u64 = 1 << 58;
    FI_SYMMETRIC: u64 = 1 << 59;
    FI_SELECTIVE_COMPLETION: u64 = 1 << 59;

    // Orders.
    FI_ORDER_SAS: u64 = 1 << 8;
    FI_ORDER_STRICT: u64 = 0x1ff;
    FI_ORDER_RMA_RAR: u64 = 1 << 32;
    FI_ORDER_RMA_RAW: u64 = 1 << 33;
    FI_ORDER_RMA_WAR: u64 = 1 << 34;
    FI_ORDER_RMA_WAW: u64 = 1 << 35;
    FI_ORDER_ATOMIC_RAR: u64 = 1 << 36;
    FI_ORDER_ATOMIC_RAW: u64 = 1 << 37;
    FI_ORDER_ATOMIC_WAR: u64 = 1 << 38;
    FI_ORDER_ATOMIC_WAW: u64 = 1 << 39;

    // Atomics.
    FI_INT8: c_int = 0;
    FI_UINT8: c_int = 1;
    FI_INT16: c_int = 2;
    FI_UINT16: c_int = 3;
    FI_INT32: c_int = 4;
    FI_UINT32: c_int = 5;
    FI_INT64: c_int = 6;
    FI_UINT64: c_int = 7;
    FI_FLOAT: c_int = 8;
    FI_DOUBLE: c_int = 9;
    FI_MIN: c_int = 0;
    FI_MAX: c_int = 1;
    FI_SUM: c_int = 2;
    FI_PROD: c_int = 3;
    FI_LOR: c_int = 4;
    FI_LAND: c_int = 5;
    FI_BOR: c_int = 6;
    FI_BAND: c_int = 7;
    FI_LXOR: c_int = 8;
    FI_BXOR: c_int = 9;
    FI_ATOMIC_READ: c_int = 10;
    FI_ATOMIC_WRITE: c_int = 11;
    FI_CSWAP: c_int = 12;
    FI_CSWAP_NE: c_int = 13;
    FI_CSWAP_LE: c_int = 14;
    FI_CSWAP_LT: c_int = 15;
    FI_CSWAP_GE: c_int = 16;
    FI_CSWAP_GT: c_int = 17;
    FI_MSWAP: c_int = 18;

    // Addresses.
    FI_ADDR_UNSPEC: u64 = u64::MAX;
    FI_ADDR_NOTAVAIL: u64 = u64::MAX;
    FI_SOCKADDR: u32 = 1;
    FI_SOCKADDR_IN: u32 = 2;
    FI_SOCKADDR_IN6: u32 = 3;

    // Attributes.
    FI_SHARED_CONTEXT: usize = usize::MAX;
    FI_EP_MSG: c_int = 1;
    FI_EP_RDM: c_int = 3;
    FI_AV_TABLE: c_int = 2;
    FI_THREAD_SAFE: c_int = 1;
    FI_PROGRESS_AUTO: c_int = 1;
    FI_RM_ENABLED: c_int = 2;
    FI_MR_BASIC: c_int = 1;
    FI_MR_SCALABLE: c_int = 2;
    FI_MR_VIRT_ADDR: c_int = 1 << 4;
    FI_MR_PROV_KEY: c_int = 1 << 6;
    FI_WAIT_NONE: c_int = 0;
    FI_WAIT_UNSPEC: c_int = 1;
    FI_WAIT_FD: c_int = 3;
    FI_WAIT_YIELD: c_int = 5;
    FI_CQ_FORMAT_UNSPEC: c_int = 0;
    FI_CQ_FORMAT_CONTEXT: c_int = 1;
    FI_CQ_FORMAT_MSG: c_int = 2;
    FI_CQ_FORMAT_DATA: c_int = 3;
    FI_CQ_FORMAT_TAGGED: c_int = 4;
    FI_CNTR_EVENTS_COMP: c_int = 0;
    FI_TRIGGER_THRESHOLD: c_int = 0;

    // Classes of object.
    FI_CLASS_FABRIC: usize = 1;
    FI_CLASS_DOMAIN: usize = 2;
    FI_CLASS_EP: usize = 3;
    FI_CLASS_SEP: usize = 4;
    FI_CLASS_RX_CTX: usize = 5;
    FI_CLASS_SRX_CTX: usize = 6;
    FI_CLASS_TX_CTX: usize = 7;
    FI_CLASS_STX_CTX: usize = 8;
    FI_CLASS_PEP: usize = 9;
    FI_CLASS_AV: usize = 11;
    FI_CLASS_MR: usize = 12;
    FI_CLASS_EQ: usize = 13;
    FI_CLASS_CQ: usize = 14;
    FI_CLASS_CNTR: usize = 15;
    FI_CLASS_CONNREQ: usize = 18;

    // Events.
    FI_CONNREQ: u32 = 1;
    FI_CONNECTED: u32 = 2;
    FI_SHUTDOWN: u32 = 3;

    // Commands and options.
    FI_GETOPSFLAG: c_int = 2;
    FI_SETOPSFLAG: c_int = 3;
    FI_ALIAS: c_int = 4;
    FI_GETWAIT: c_int = 5;
    FI_ENABLE: c_int = 6;
    FI_BACKLOG: c_int = 7;
    FI_REFRESH: c_int = 14;
    FI_GETWAITOBJ: c_int = 16;
    FI_OPT_ENDPOINT: c_int = 0;
    FI_OPT_MIN_MULTI_RECV: c_int = 0;
    FI_OPT_CM_DATA_SIZE: c_int = 1;
    FI_TYPE_CAPS: c_int = 2;
    FI_TYPE_OP_FLAGS: c_int = 3;
    FI_TYPE_MSG_ORDER: c_int = 13;
    FI_PARAM_STRING: c_int = 0;
    FI_LOG_WARN: c_int = 0;
    FI_LOG_INFO: c_int = 2;
    FI_LOG_CORE: c_int = 0;

    // The error codes that are not the system's.
    FI_EOTHER: c_int = 256;
    FI_ETOOSMALL: c_int = 257;
    FI_EOPBADSTATE: c_int = 258;
    FI_EAVAIL: c_int = 259;
    FI_EBADFLAGS: c_int = 260;
    FI_ENOEQ: c_int = 261;
    FI_EDOMAIN: c_int = 262;
    FI_ENOCQ: c_int = 263;
    FI_ETRUNC: c_int = 265;
    FI_ENOKEY: c_int = 266;
    FI_ENOAV: c_int = 267;
}

// These are newer than the headers of 1.17.
pub const FI_SOCKADDR_IP: u32 = 17;
pub const FI_OPT_CUDA_API_PERMITTED: c_int = 10;
pub const FI_OPT_MAX_MSG_SIZE: c_int = 12;
pub const FI_OPT_MAX_RMA_SIZE: c_int = 14;
pub const FI_OPT_INJECT_MSG_SIZE: c_int = 16;
pub const FI_OPT_INJECT_RMA_SIZE: c_int = 18;
