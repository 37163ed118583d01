//! Where an endpoint is asked, and the form of its answer.
//!
//! To connect is to ask. The answer is one record: a line that names its version, and then the
//! snapshot in postcard's encoding. Linking `serde_json` here would upset type inference in users' crates.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Snapshot;

/// Grows with each change to [`Snapshot`].
pub const FORMAT: u32 = 1;
/// More than any answer, whose lists are all cut short. A socket's buffer takes it at once.
pub const LONGEST_ANSWER: usize = 128 << 10;
const PREFIX: &str = "tagwire-inspect/";

/// An abstract name. Nobody can take it first, as it cannot be guessed. A process's names sort in
/// the order in which its endpoints were opened.
pub(super) fn name(random: u64) -> String {
    static OPENED: AtomicU32 = AtomicU32::new(0);
    format!("{PREFIX}{:08x}-{random:016x}/{}", OPENED.fetch_add(1, Relaxed), std::process::id())
}

/// The process that an abstract name claims to be of, by its number in its own PID namespace.
pub fn claimant(name: &str) -> Option<u32> {
    name.strip_prefix(PREFIX)?.split_once('/')?.1.parse().ok()
}

fn version() -> String {
    format!("Tagwire {} with format {FORMAT}", env!("CARGO_PKG_VERSION"))
}

pub(super) fn encode(snapshot: &Snapshot) -> Vec<u8> {
    let record = format!("{}\n", version()).into_bytes();
    postcard::to_extend(snapshot, record).expect("a snapshot has only plain fields")
}

/// An answer that cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    /// It begins with this line.
    #[error("it has {0}, and this command is of {ours}; use the one that came with it", ours = version())]
    Version(String),
    /// It is not a snapshot.
    #[error("its answer is malformed: {0}")]
    Malformed(#[from] postcard::Error),
}

/// Reads an answer. It is inline so that only the command is built with the parser.
#[inline]
pub fn decode(record: &[u8]) -> Result<Snapshot, Unreadable> {
    let mut parts = record.splitn(2, |&byte| byte == b'\n');
    let line = String::from_utf8_lossy(parts.next().unwrap_or_default());
    if !line.ends_with(&format!(" format {FORMAT}")) {
        return Err(Unreadable::Version(line.chars().take(80).collect()));
    }
    Ok(postcard::from_bytes(parts.next().unwrap_or_default())?)
}
