//! Connections, for servers that do not know their peers in advance.
//!
//! ```
//! use std::time::Duration;
//! use tagwire::Endpoint;
//! use tagwire::connection::{Options, Service};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let (server, client) = (Endpoint::open()?, Endpoint::open()?);
//! let listener = server.listen(Service::port(0), 16)?;
//! let destination = client.resolve("localhost", listener.service().clone())?;
//!
//! let serving = std::thread::spawn(move || {
//!     let request = listener.wait_timeout(Duration::MAX).expect("a request comes");
//!     assert_eq!(request.private_data(), b"it is I");
//!     let connection = server.domain().connection(Options::new())?;
//!     request.accept(&connection, b"welcome").expect("the caller is still there");
//!     connection.recv(64)
//! });
//!
//! let connection = client.domain().connection(Options::new())?;
//! connection.connect(&destination, b"it is I", Duration::from_secs(10))?;
//! assert_eq!(connection.private_data(), b"welcome");
//! connection.send(b"hello")?;
//! assert_eq!(serving.join().unwrap()?, b"hello");
//! # Ok(()) }
//! ```
//!
//! Those calls block, and each has a future: [`Listener::next`], and the same names with `_async`.
//! Give a [`Listener`] or [`Connection`] an [`EventChannel`], and they return
//! at once and report there. [`Work`] that is posted reports to a [`CompletionQueue`].

// The engine shares the types of the modules that are open to the crate, which know nothing of it.
mod completions;
mod domain;
pub(crate) mod error;
mod events;
mod handshake;
mod listener;
mod local_id;
mod messages;
mod pair;
mod redirect;
mod resolve;
pub(crate) mod service;
mod shared;
pub(crate) mod work;

pub use completions::CompletionQueue;
pub use domain::{Domain, Options};
pub use error::{ConnectError, ListenError};
pub use events::{Event, EventChannel, EventKind};
pub use handshake::{Connection, State};
pub use listener::{ConnectRequest, Listener};
pub(crate) use local_id::with_local_id;
pub use pair::QueuePair;
pub(crate) use redirect::Redirectors;
pub use service::{Destination, MAX_NAME, MAX_PRIVATE_DATA, Service};
pub use shared::SharedReceiveQueue;
pub use work::{Alert, DatagramAddress, Done, MAX_DATAGRAM, Notify, Retries, Work};

fn private_data(bytes: &[u8]) -> Result<Vec<u8>, crate::Error> {
    crate::Error::check("the private data's length", bytes.len(), MAX_PRIVATE_DATA)?;
    Ok(bytes.to_vec())
}
