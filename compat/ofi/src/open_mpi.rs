//! Keeps Open MPI 4's dynamic windows from deadlocking between hosts.
//!
//! On the first access to another host's dynamic window, its component `rdma` takes the window's
//! lock exclusively, and then waits to share it. Its component `pt2pt` has no such fault, but needs
//! the target to poll, and refuses threads. No variable chooses by the kind of window, so this
//! changes what `pt2pt` bids. Open MPI 5 has neither the fault nor `pt2pt`.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use crate::libfabric::find;

const FLAVOR_DYNAMIC: c_int = 3;
const FLAVOR_SHARED: c_int = 4;

type Pointer = *mut c_void;
type Query = extern "C" fn(Pointer, Pointer, usize, c_int, Pointer, Pointer, c_int) -> c_int;

/// The start of an `ompi_osc_base_component_t`.
#[repr(C)]
struct Component {
    base_version: [c_int; 3],
    project: [u8; 16],
    project_version: [c_int; 3],
    framework: [u8; 32],
    framework_version: [c_int; 3],
    rest: [u8; 180],
    init: Pointer,
    query: Query,
}

/// The highest bid gets a window. All but the first are `pt2pt`'s own.
extern "C" fn bid(
    _window: Pointer,
    _base: Pointer,
    _size: usize,
    _unit: c_int,
    _communicator: Pointer,
    _info: Pointer,
    flavor: c_int,
) -> c_int {
    match flavor {
        FLAVOR_DYNAMIC => c_int::MAX,
        FLAVOR_SHARED => -1,
        _ => 10,
    }
}

/// Does nothing unless the process has loaded `pt2pt`.
pub fn give_dynamic_windows_to_pt2pt() {
    // SAFETY: the symbol is a component, whose versions say that it has this layout before the rest
    // is touched. Open MPI reads the function only as it makes a window, and first opens endpoints
    // within `MPI_Init`. This library is never unloaded.
    unsafe {
        let found = find::<*mut Component>(libc::RTLD_DEFAULT, c"mca_osc_pt2pt_component");
        if let Some(component) = found
            && (*component).base_version == [2, 1, 0]
            && (*component).framework_version == [3, 0, 0]
        {
            (*component).query = bid;
        }
    }
}
