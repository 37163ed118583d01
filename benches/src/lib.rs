//! Measurements between two pinned processes, which check the data that they move.
//!
//! The leader sends the follower a plan for each batch, and both then run its loop. This crate
//! is an internal part of Tagwire, shared by `tagwire perf` and the benchmark binaries.

mod active;
mod atomics;
mod connections;
mod messages;
mod pair;
mod pattern;
mod plan;
mod process;
mod remote;

use std::process::ExitCode;

pub use pair::{Leader, Placement, follow_if_started_to, listen};
pub use plan::{Figure, Loop};
pub use process::{Usage, pin};

/// Why a measurement failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An endpoint did not open.
    #[error(transparent)]
    Open(#[from] tagwire::OpenError),
    /// An operation failed.
    #[error(transparent)]
    Operation(#[from] tagwire::Error),
    /// A connection was not made.
    #[error(transparent)]
    Connect(#[from] tagwire::connection::ConnectError),
    /// A listener did not open.
    #[error(transparent)]
    Listen(#[from] tagwire::connection::ListenError),
    /// A kernel socket failed.
    #[error(transparent)]
    Socket(#[from] std::io::Error),
    /// The data was wrong.
    #[error("a message of {len} bytes arrived with wrong data near byte {offset}")]
    Corrupt {
        /// The message's length.
        len: usize,
        /// Where it was wrong.
        offset: usize,
    },
    /// The second process did not do its part.
    #[error("the second process {0}")]
    Follower(String),
}

impl From<tagwire::Failure> for Error {
    fn from(failure: tagwire::Failure) -> Self {
        failure.error().into()
    }
}

/// The whole of a benchmark binary: runs `kind` at each size on the command line, or else at each
/// of `sizes`, and prints `describe` of each figure. `--shared` takes buffers from Tagwire.
pub fn main_for(kind: Loop, sizes: &[&str], describe: impl Fn(Figure) -> String) -> ExitCode {
    let run = || -> Result<(), Error> {
        if follow_if_started_to()? {
            return Ok(());
        }
        let (flags, given): (Vec<String>, Vec<String>) =
            std::env::args().skip(1).partition(|word| word == "--shared");
        let given: Vec<&str> = given.iter().map(String::as_str).collect();
        let sizes = if given.is_empty() { sizes } else { &given }
            .iter()
            .map(|size| tagwire::parse_size(size));
        let sizes = sizes.collect::<Result<Vec<_>, _>>()?;
        let mut leader = Leader::start(&Placement::default())?;
        for size in sizes {
            println!("{size:>10} B  {}", describe(leader.measure(kind, size, !flags.is_empty())?));
        }
        leader.finish()
    };
    run().map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
