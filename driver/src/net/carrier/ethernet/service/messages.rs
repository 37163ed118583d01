//! What a service and a client say on their socket.
//!
//! | From | Message | With |
//! |---|---|---|
//! | Service | [`Handshake`] | The NIC's device name |
//! | Client | [`Request`] | |
//! | Service | [`Answer`] | The rings' file, the doorbell, and the claim on the port |
//!
//! After that the service sends a byte to wake the client, and the client sends nothing.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Of these messages and of the rings. It stays the first field of a handshake.
pub const VERSION: u16 = 1;

/// Whether a caller may go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(u8)]
pub enum Verdict {
    /// It may.
    Welcome,
    /// Its user is not admitted.
    Denied,
    /// The service, or this user's share of it, is used up.
    Full,
    /// The port is somebody else's.
    PortTaken,
    /// The port is one of those below [`OPEN_PORTS`].
    PortReserved,
}

/// Ports below this are for root and for the service's own user, as peers may believe of them.
pub const OPEN_PORTS: u16 = 1024;

/// What the service says to every caller.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct Handshake {
    /// [`VERSION`].
    pub version: U16,
    /// Whether to make a request.
    pub verdict: Verdict,
    /// The NIC's address, as the bytes of a locator.
    pub host: [u8; 18],
    /// The longest payload that the NIC sends.
    pub max_payload: U16,
    /// How many payload bytes can wait for one client.
    pub backlog: U32,
}

/// A client asks for a port.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Request {
    /// Zero for any.
    pub port: U16,
    /// What an earlier service gave it with that port, if anything.
    pub token: U64,
}

/// What the service says to that.
#[derive(Clone, Copy, Debug, Immutable, IntoBytes, KnownLayout, TryFromBytes)]
#[repr(C)]
pub struct Answer {
    /// Whether the port is the client's.
    pub verdict: Verdict,
    /// The port.
    pub port: U16,
    /// What gets it back from a later service.
    pub token: U64,
}
