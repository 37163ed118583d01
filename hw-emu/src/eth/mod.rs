//! An emulated virtio-net, and the Ethernet switch that joins such NICs across processes.
//!
//! The model follows the virtio 1.2 specification, and shares no definition with any driver.

mod cable;
mod device;
mod engine;
mod faults;
#[cfg(all(test, feature = "loom"))]
mod orderings;
mod registers;
mod settings;
mod virtqueue;
mod wire;

pub use device::VirtioNet;
pub use settings::{Chance, Faults, Outage, Quirk, Settings, WireName};

/// The largest MTU.
const MTU: usize = 9000;
/// The longest frame: an Ethernet header, a VLAN tag and the MTU.
const MAX_FRAME: usize = 18 + MTU;
