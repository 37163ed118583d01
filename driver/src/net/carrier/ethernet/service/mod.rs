//! `tagwire serve`: one process drives a NIC, and others send and receive through it.
//!
//! ```text
//!  client ── transmit ring ──▶ ┌─────────┐
//!         ◀── receive ring ─── │ Service │ ◀──▶ Interface ◀──▶ NIC
//!  client ◀──────────────────▶ └─────────┘
//! ```
//!
//! A client trusts its service, and the service trusts no client. The rings carry UDP payloads and
//! the far end's address, and never the client's own port: the service writes that.
//!
//! All that outlives a service is who owns which port. What was in the rings is lost as on a wire,
//! and the protocol above repeats it.

mod claims;
mod client;
mod folder;
pub mod messages;
#[cfg(all(test, feature = "loom"))]
mod orderings;
pub mod ring;
pub mod rings;
mod server;

pub use client::{Attachment, Call, ServiceCarrier, served};
pub use folder::Folder;
pub(super) use server::Clients;
pub use server::{Guests, Service};

/// Why a service could not be started or used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// The NIC has a service.
    #[error("`tagwire serve` is running for {0} already")]
    Running(String),
    /// The service does not admit this user.
    #[error(
        "`tagwire serve` has {0}, and does not admit this user; start it with --user or --group"
    )]
    Denied(String),
    /// The service has no room.
    #[error(
        "`tagwire serve` for {0} has no room for another endpoint; close some, or raise its ulimit -n"
    )]
    Full(String),
    /// The service is of another release.
    #[error("`tagwire serve` for {0} is of another release of Tagwire than this program")]
    Version(String),
    /// The service is stopped, or hangs.
    #[error("`tagwire serve` for {0} does not answer; see whether it has been stopped")]
    Silent(String),
    /// The service has ended, and the NIC is kept for its clients.
    #[error(
        "`tagwire serve` for {0} has ended, and endpoints wait for it; start it again, or end them"
    )]
    Ended(String),
}
