//! Tagwire's poll-mode userspace driver, for programs that do without the `tagwire` crate's
//! matching.
//!
//! - A [`Port`] offers [`context`]s, alike on every device: reliable links to peers, with three
//!   paths on each.
//! - A [`frame::Nic`] sends and receives raw Ethernet frames.
//!
//! Items that this documentation does not show serve Tagwire's other crates, and may change in
//! any release.

#[doc(hidden)]
#[macro_use]
pub mod log;

mod address;
pub mod context;
mod dma;
mod error;
pub mod frame;
mod io_error;
mod nic;
mod port;
mod sealed;
mod security;
mod spec;

// Internal: for the `tagwire` command, the simulator, the tests and the benchmarks.
#[doc(hidden)]
pub mod bus;
#[doc(hidden)]
pub mod fabric;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod net;
#[doc(hidden)]
pub mod values;
#[doc(hidden)]
pub use {address::Locator, dma::Dma, nic::xdp, spec::Options};

pub use address::{Address, Job, ParseAddressError, TooManyHosts};
pub use error::Error;
#[doc(inline)]
pub use fabric::Reach;
pub use port::Port;
pub use security::{Key, ParseKeyError, Security};
#[doc(hidden)]
pub use security::{KeyFile, KeyFileError};
pub use spec::{DeviceKind, DeviceSpec, PciAddress};
pub use tagwire_os::{Loan, OsError, View};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct FramesManual;
