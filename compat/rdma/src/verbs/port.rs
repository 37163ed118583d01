//! The device's one port, with its one LID, GID and partition key.

use std::ffi::c_int;

use super::MAX_MESSAGE;
use super::device::device_of;
use super::path::gid_of;
use crate::abi::verbs::*;
use crate::call::*;

/// Older programs' structure ends with `flags`, so nothing after that is written.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(context: *mut Context, port: u8, out: *mut PortAttr) -> c_int {
    code(|| {
        let lid = device_of(context)?.endpoint.local_id().unwrap_or(0);
        require(port == 1 && !out.is_null())?;
        let attr = PortAttr {
            state: IBV_PORT_ACTIVE,
            max_mtu: IBV_MTU_4096,
            active_mtu: IBV_MTU_4096,
            gid_tbl_len: 1,
            max_msg_sz: MAX_MESSAGE,
            pkey_tbl_len: 1,
            lid,
            max_vl_num: 1,
            active_width: 1,
            active_speed: 1,
            phys_state: 5,
            link_layer: IBV_LINK_LAYER_ETHERNET,
            ..Default::default()
        };
        let len = std::mem::offset_of!(PortAttr, port_cap_flags2);
        // SAFETY: the caller has room for either form of the structure.
        unsafe { out.cast::<u8>().copy_from_nonoverlapping((&raw const attr).cast(), len) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid(
    context: *mut Context,
    port: u8,
    index: c_int,
    out: Out<'_, Gid>,
) -> c_int {
    minus_one(|| {
        require((port, index) == (1, 0))?;
        out.required()?.write(gid_of(device_of(context)?.endpoint.address()));
        Ok(())
    })
}

/// In sysfs's terms, where zero stands for InfiniBand and RoCE v1.
#[unsafe(no_mangle)]
extern "C" fn ibv_query_gid_type(
    context: *mut Context,
    port: u8,
    index: u32,
    out: Out<'_, u32>,
) -> c_int {
    minus_one(|| {
        device_of(context)?;
        require((port, index) == (1, 0))?;
        out.required()?.write(0);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_query_pkey(
    context: *mut Context,
    port: u8,
    index: c_int,
    out: Out<'_, u16>,
) -> c_int {
    minus_one(|| {
        device_of(context)?;
        require((port, index) == (1, 0))?;
        out.required()?.write(u16::MAX);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(context: *mut Context, port: u8, key: u16) -> c_int {
    minus_one(|| {
        device_of(context)?;
        require(port == 1)?;
        if key == u16::MAX { Ok(()) } else { Err(Errno::NOENT) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_ex(
    context: *mut Context,
    port: u32,
    index: u32,
    out: Out<'_, GidEntry>,
    flags: u32,
    size: usize,
) -> c_int {
    code(|| {
        require((port, index, flags) == (1, 0, 0) && size >= size_of::<GidEntry>())?;
        let gid = gid_of(device_of(context)?.endpoint.address());
        let entry =
            GidEntry { gid, port_num: 1, gid_type: IBV_GID_TYPE_ROCE_V1, ..Default::default() };
        out.required()?.write(entry);
        Ok(())
    })
}

/// The number of entries, or a negative `errno`.
#[unsafe(no_mangle)]
extern "C" fn _ibv_query_gid_table(
    context: *mut Context,
    out: Out<'_, GidEntry>,
    room: usize,
    flags: u32,
    size: usize,
) -> isize {
    match _ibv_query_gid_ex(context, 1, 0, out.filter(|_| room > 0), flags, size) {
        0 => 1,
        errno => -(errno as isize),
    }
}
