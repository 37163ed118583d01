//! Reliable contexts between machines.
//!
//! A [`carrier`] moves datagrams, the protocol makes links of them, and [`Network`] joins the two.

pub mod carrier;
mod clock;
mod copies;
mod network;
mod protocol;

pub use clock::{Clock, NEVER, Nanos, SystemClock};
pub use network::Network;

/// Fills the start of `room`, and returns the rest.
#[inline(always)]
fn put<'a>(room: &'a mut [u8], bytes: &[u8]) -> &'a mut [u8] {
    let (place, rest) = room.split_at_mut(bytes.len());
    place.copy_from_slice(bytes);
    rest
}
