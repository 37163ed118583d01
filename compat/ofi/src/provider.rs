//! The library's one symbol.
#![allow(unsafe_code)]

use std::ptr;

use crate::abi::*;
use crate::{fabric, info, libfabric, settings};

/// The name of the provider, and of its one fabric.
pub const NAME: &str = "tagwire";

const fn number(digits: &str) -> u32 {
    match u32::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => panic!("a version is made of numbers"),
    }
}

/// libfabric keeps notes of its own in `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    ),
    // libfabric skips a provider that is older than its caller. Any 2.x caller is safe: what it
    // can newly ask for takes a capability or a flag, and those that we do not know are refused.
    fi_version: version(2, 0xffff),
    context: [0; 4],
    name: c"tagwire".as_ptr(),
    getinfo: info::getinfo as Call,
    fabric: fabric::open as Call,
    cleanup: info::refusal::explain as Call,
};

pub fn get() -> *mut fi_provider {
    &raw mut PROVIDER
}

/// What libfabric calls when it has loaded this library.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    tagwire_compat::guard(ptr::null_mut(), || {
        libfabric::load().map_or(ptr::null_mut(), |()| {
            settings::define_variables();
            get()
        })
    })
}
