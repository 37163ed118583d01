//! `libibverbs`.

mod alerts;
mod batch;
pub mod completion;
pub mod device;
pub mod memory;
pub mod pair;
pub mod path;
mod polling;
mod port;
mod post;
mod rate;
pub mod retries;
pub mod shared;

use tagwire_compat::objects::Table;

use crate::call::{Errno, Required, Result};

/// The limits that the device reports, and holds programs to.
const MAX_OBJECTS: u32 = 1 << 20;
const MAX_DEPTH: u32 = 1 << 22;
const MAX_SEGMENTS: u32 = 32;
const MAX_INLINE: u32 = 1024;
const MAX_MESSAGE: u32 = 1 << 31;
const MTU: usize = 4096;
/// Any number of reads may be under way, but the interface has a byte for it.
pub const MAX_READS: u8 = 128;

/// Destroys an object, unless another still needs it.
fn destroy<C: Copy, S>(table: &Table<C, S>, pointer: *mut C) -> Result {
    device::releasing(|| {
        if table.get(pointer).required()?.is_held() {
            return Err(Errno::BUSY);
        }
        table.remove(pointer).map(drop).required()
    })
}
