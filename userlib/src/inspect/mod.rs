//! What `tagwire inspect` sees of an endpoint.
//!
//! Each endpoint listens on an abstract socket, and its helper answers this user with a
//! [`Snapshot`]. The program's own threads do nothing for that, except that one whose wait has
//! become long lists itself.

mod blocked;
mod inspector;
mod snapshot;
mod socket;
mod survey;
mod tally;

pub use self::blocked::Blocked;
pub(crate) use self::inspector::Inspector;
pub use self::snapshot::*;
pub use self::socket::{FORMAT, LONGEST_ANSWER, Unreadable, claimant, decode};
pub use crate::helper::HELPER;
