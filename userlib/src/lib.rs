//! Kernel-bypass messaging: tagged messages, active messages and remote memory, between the
//! processes of one host or across a network.
//!
//! ```
//! use tagwire::{Endpoint, Match};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (left, right) = (Endpoint::open()?, Endpoint::open()?);
//! // An address is 64 bits, or a short string. Get it to the other process in any way you like.
//! let peer = left.connect(right.address())?;
//!
//! let request = right.irecv(Match::any(), vec![0; 64]);
//! left.send(peer, 7, b"hello")?;
//!
//! let message = request.wait()?;
//! assert_eq!((message.status.tag.low, message.bytes()), (7, &b"hello"[..]));
//! # Ok(()) }
//! ```
//!
//! For a parallel job, start at [`World`], and otherwise at [`Endpoint`].
//!
//! Blocking calls borrow their bytes. Nonblocking ones own a [`Buffer`],
//! and give it back in a [`Completion`]; [`Op`] describes them with all their options. In a
//! [scope](Endpoint::scope) they borrow slices instead. Each [`Request`] is a future, and the calls that
//! end in `_values` take any [`Plain`] type.
//!
//! Items that this documentation does not show serve Tagwire's C libraries and its command, and may
//! change in any release.

#[macro_use(log)]
extern crate tagwire_driver;

mod active;
mod address_table;
mod arena;
mod arithmetic;
mod atomic;
mod attention;
mod blocking;
mod buffer;
mod closing;
mod collect;
mod completion;
mod config;
pub mod connection;
mod counter;
mod discard;
mod endpoint;
mod engine;
mod envelope;
mod error;
mod exit;
mod forms;
mod group;
mod header;
mod helper;
#[doc(hidden)]
pub mod inspect;
mod io_error;
mod matching;
mod messages;
mod notifier;
mod op;
mod peers;
mod queue;
mod record;
mod region;
mod request;
mod scope;
mod shared;
mod stats;
mod values;
mod wait;
mod world;

pub use active::{ActiveMessage, MAX_ACTIVE_PAYLOAD, MAX_ARGUMENTS, MAX_HANDLERS};
pub use address_table::AddressTable;
pub use arithmetic::{Atomic, AtomicOp, Datatype, MAX_ATOMIC, Number};
pub use buffer::{Buffer, Payload};
pub use completion::{Completion, Kind, Outcome, Status};
pub use config::Config;
pub use counter::{Counter, Counts};
pub use discard::Discarding;
pub use endpoint::Endpoint;
pub use envelope::{Envelope, Match, Peer, Tag};
pub use error::{Error, Failure, Fault, OpenError};
#[doc(hidden)]
pub use forms::parse_size;
pub use messages::{Claimed, MAX_INJECT};
pub use notifier::Notifier;
pub use op::Op;
pub use queue::Queue;
#[doc(hidden)]
pub use record::{Record, Records};
pub use region::{Access, Region, RegionOptions, Remote, Rights};
pub use request::{Finished, OwnedRequest, Request, RequestId};
pub use scope::{Scope, ScopedRequest};
pub use stats::Stats;
pub use tagwire_driver::context::{Cause, DeviceStats, Traffic};
pub use tagwire_driver::{
    Address, Job, Key, OsError, ParseAddressError, ParseKeyError, Security, TooManyHosts,
};
pub use values::Plain;
pub use world::{JoinError, World};

#[cfg(doctest)]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
struct Readme;

// A link to the manual's page, which packing the crate turns into a copy.
#[cfg(doctest)]
#[doc = include_str!("../tests/programming.md")]
struct Programming;

#[cfg(doctest)]
#[doc = include_str!("../tests/jobs.md")]
struct Jobs;
