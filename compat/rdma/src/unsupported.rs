//! Calls that programs import beside those that they need. Each fails in its own way.

use std::ffi::{c_int, c_void};

use crate::call::{code, minus_one, pointer};

macro_rules! unsupported {
    ($convention:ident -> $result:ty: $($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $result {
            $convention(|| Err($crate::call::Errno::OPNOTSUPP))
        }
    )*};
}
pub(crate) use unsupported;

unsupported!(minus_one -> c_int:
    rdma_join_multicast rdma_join_multicast_ex rdma_leave_multicast
    rdma_set_local_ece rdma_get_remote_ece rdma_reject_ece ibv_rereg_mr
);
unsupported!(code -> c_int:
    ibv_attach_mcast ibv_detach_mcast
    ibv_query_ece ibv_set_ece ibv_resolve_eth_l2_from_gid
    ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm
);
unsupported!(pointer -> *mut c_void:
    ibv_reg_dmabuf_mr ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm
);

/// With no rsockets, every descriptor is the kernel's.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn rpoll(
    descriptors: *mut libc::pollfd,
    count: libc::nfds_t,
    timeout: c_int,
) -> c_int {
    // SAFETY: the caller promises what `poll` needs.
    unsafe { crate::call::poll(descriptors, count, timeout) }
}
