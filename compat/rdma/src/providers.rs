//! What vendors' libraries and rdma-core's tools import beyond the public interface.
//!
//! `libmlx5`, `libefa` and their like bind all of it as they load. They then find that no device is
//! theirs, and so never reach the calls that would go to a kernel driver.

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tagwire_compat::memory;

use crate::call::*;
use crate::unsupported::unsupported;

unsupported!(code -> c_int:
    execute_ioctl ibv_cmd_advise_mr ibv_cmd_alloc_dm ibv_cmd_alloc_mw ibv_cmd_alloc_pd
    ibv_cmd_attach_mcast ibv_cmd_close_xrcd ibv_cmd_create_ah ibv_cmd_create_counters
    ibv_cmd_create_cq ibv_cmd_create_cq_ex ibv_cmd_create_flow ibv_cmd_create_flow_action_esp
    ibv_cmd_create_qp ibv_cmd_create_qp_ex ibv_cmd_create_qp_ex2 ibv_cmd_create_rwq_ind_table
    ibv_cmd_create_srq ibv_cmd_create_srq_ex ibv_cmd_create_wq ibv_cmd_dealloc_mw
    ibv_cmd_dealloc_pd ibv_cmd_dereg_mr ibv_cmd_destroy_ah ibv_cmd_destroy_counters
    ibv_cmd_destroy_cq ibv_cmd_destroy_flow ibv_cmd_destroy_flow_action ibv_cmd_destroy_qp
    ibv_cmd_destroy_rwq_ind_table ibv_cmd_destroy_srq ibv_cmd_destroy_wq ibv_cmd_detach_mcast
    ibv_cmd_free_dm ibv_cmd_get_context ibv_cmd_modify_cq ibv_cmd_modify_flow_action_esp
    ibv_cmd_modify_qp ibv_cmd_modify_qp_ex ibv_cmd_modify_srq ibv_cmd_modify_wq ibv_cmd_open_qp
    ibv_cmd_open_xrcd ibv_cmd_poll_cq ibv_cmd_post_recv ibv_cmd_post_send ibv_cmd_post_srq_recv
    ibv_cmd_query_context ibv_cmd_query_device_any ibv_cmd_query_mr ibv_cmd_query_port
    ibv_cmd_query_qp ibv_cmd_query_srq ibv_cmd_read_counters ibv_cmd_reg_dm_mr
    ibv_cmd_reg_dmabuf_mr ibv_cmd_reg_mr ibv_cmd_req_notify_cq ibv_cmd_rereg_mr ibv_cmd_resize_cq
);
unsupported!(minus_one -> c_int: ibv_read_ibdev_sysfs_file);
unsupported!(pointer -> *mut c_void: _verbs_init_and_alloc_context verbs_open_device);

macro_rules! ignored {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            0
        }
    )*};
}

// No memory is pinned, so a fork needs no ranges either.
ignored!(
    verbs_register_driver_34 verbs_set_ops verbs_init_cq verbs_uninit_context __verbs_log
    __ioctl_final_num_attrs ibv_dofork_range ibv_dontfork_range
);

#[unsafe(no_mangle)]
static verbs_allow_disassociate_destroy: bool = false;

#[unsafe(no_mangle)]
extern "C" fn ibv_get_sysfs_path() -> *const c_char {
    c"/sys".as_ptr()
}

/// Gives the length of the file's line, or -1. The device's own folder is empty text: it has none.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_read_sysfs_file(
    folder: *const c_char,
    file: *const c_char,
    out: *mut u8,
    room: usize,
) -> c_int {
    let mut len = 0;
    let failed = minus_one(|| {
        require(!folder.is_null() && !file.is_null())?;
        // SAFETY: the caller gives two strings, and that much room.
        let (names, out) =
            unsafe { ([folder, file].map(|it| CStr::from_ptr(it)), memory::slice_mut(out, room)) };
        let [folder, file] = names.map(|name| Path::new(OsStr::from_bytes(name.to_bytes())));
        let path = folder.is_dir().then(|| folder.join(file)).ok_or(Errno::NOENT)?;
        let text =
            std::fs::read(path).map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))?;
        let line = text.strip_suffix(b"\n").unwrap_or(&text);
        len = line.len();
        let place = out.required()?.get_mut(..=len).ok_or(Errno::OVERFLOW)?;
        place.copy_from_slice(&[line, &[0]].concat());
        Ok(())
    });
    if failed == 0 { len as c_int } else { failed }
}
