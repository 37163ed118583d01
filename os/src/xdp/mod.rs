//! AF_XDP: sockets that trade frames with a Linux driver through rings in shared memory, and the
//! BPF objects that steer frames to them.

pub mod bpf;
mod memory;
mod ring;
mod socket;

pub use ring::{Consumer, Layout, Producer};
pub use socket::{Descriptor, Rings, XdpSocket};

/// The bytes that the kernel keeps before a received frame: `XDP_PACKET_HEADROOM`.
pub const HEADROOM: usize = 256;
