//! Ethernet frames in and out of any NIC, in batches and without copies.
//!
//! ```no_run
//! use std::time::Duration;
//! use tagwire_driver::frame::Nic;
//!
//! // Sends every frame back to where it came from.
//! let mut nic = Nic::open("vfio:03:00.0,mtu=9000")?;
//! let mut batch = Vec::new();
//! while nic.wait(Duration::from_secs(10))? {
//!     nic.receive(0, &mut batch, 32)?;
//!     for frame in &mut batch {
//!         frame.copy_within(6..12, 0);
//!         frame[6..12].copy_from_slice(&nic.mac().0);
//!     }
//!     // What the ring has no room for stays in `batch`.
//!     nic.transmit(0, &mut batch)?;
//! }
//! # Ok::<(), tagwire_driver::Error>(())
//! ```

mod buffer;
pub(crate) mod checksum;
mod config;
pub(crate) mod driver;
mod nic;
mod pool;
mod pump;
mod sleep;
mod status;

pub use buffer::Frame;
pub(crate) use config::NicConfig;
pub use nic::Nic;
pub use status::{Counters, LinkState, Mac, NicInfo};

/// The bytes of an Ethernet header: two addresses and a type.
pub const HEADER_LEN: usize = 14;

/// The shortest frame on a wire, without its CRC. Shorter ones are padded with zeros.
pub const MIN_LEN: usize = 60;

/// A received frame may exceed the MTU by a VLAN tag.
pub(crate) const VLAN_TAG_LEN: usize = 4;
