//! An endpoint's answer. Its serialised form is also what `tagwire inspect --json` prints, so
//! change [`FORMAT`](super::socket::FORMAT) with it.
#![allow(missing_docs, reason = "most fields are what their names say")]

use serde::{Deserialize, Serialize};

use crate::Tag;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub address: String,
    /// Its place in its world, and that world's size.
    pub rank: Option<usize>,
    pub size: Option<usize>,
    /// `emu` first, if it is in use.
    pub devices: Vec<String>,
    /// `open`, `closing` or `closed`.
    pub state: String,
    /// It only holds a port for this other endpoint's listener.
    pub refers_to: Option<String>,
    /// How long it had been open when the counters were read.
    pub seconds: f64,
    /// Whether one of the program's threads polled it while it was being looked at.
    pub is_polled: bool,
    pub peers: List<PeerEntry>,
    /// The latest first.
    pub former_peers: List<FormerPeer>,
    pub receives: List<Entry>,
    pub messages: List<Entry>,
    /// Sends, and whatever else has started and is not a posted receive.
    pub pending: List<Entry>,
    /// Operations that are over, and that the program has not collected.
    pub finished: usize,
    pub threads: List<Thread>,
    pub hints: Vec<Hint>,
    pub budgets: Budgets,
    pub counters: Counters,
}

/// Some rows, which stand for all but `omitted` of `total` things.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct List<T> {
    pub total: usize,
    pub omitted: usize,
    pub rows: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self::of(0, Vec::new())
    }
}

impl<T> List<T> {
    /// For rows that stand for one thing each.
    pub(super) fn of(total: usize, rows: Vec<T>) -> Self {
        Self { total, omitted: total - rows.len(), rows }
    }
}

/// Another endpoint.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Party {
    pub address: String,
    pub rank: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerEntry {
    pub peer: Party,
    /// `emu` or `network`.
    pub through: String,
    /// `connecting` or `connected`.
    pub state: String,
    /// Operations that have not left for it.
    pub backlog: usize,
    /// What it has told this endpoint to keep back, and what this endpoint has told it to.
    pub held_here: Option<String>,
    pub held_there: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FormerPeer {
    pub peer: Party,
    pub cause: String,
}

/// `count` equal receives, messages or other operations.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    pub count: usize,
    pub kind: String,
    /// `None` for any.
    pub peer: Option<Party>,
    pub stream: Option<String>,
    pub tag: Option<Bits>,
    pub mask: Option<Bits>,
    pub size: Option<usize>,
    /// What an operation waits for, or where a message's bytes are.
    pub state: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thread {
    pub id: u32,
    /// The asker fills it in.
    pub name: Option<String>,
    pub seconds: f64,
    pub waits_for: String,
    /// The operation, the probe, or with the kind `peer` only a peer.
    pub subject: Option<Entry>,
}

/// A receive that would take a message but for the `differing` bits of their tags.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hint {
    pub receive: Entry,
    pub message: Entry,
    pub differing: Bits,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budgets {
    pub unexpected_bytes: Budget,
    pub announcements: Budget,
    pub spill_bytes: Budget,
    /// Active messages and reports of writes that the program has not seen to.
    pub request_bytes: Budget,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Budget {
    pub used: usize,
    pub limit: usize,
}

/// Since the endpoint was opened. Packets include the protocol's own.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counters {
    pub sent_packets: u64,
    pub sent_bytes: u64,
    pub received_packets: u64,
    /// The bytes of the messages that came or were announced.
    pub received_bytes: u64,
    pub retransmitted: u64,
    pub dropped_corrupt: u64,
    pub dropped_foreign: u64,
    pub dropped_duplicate: u64,
    pub dropped_for_room: u64,
}

/// A tag or a mask. It is serialised as text, since many readers of JSON round long numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Spellings", try_from = "Spellings")]
pub struct Bits(pub u128);

#[derive(Serialize, Deserialize)]
struct Spellings {
    decimal: String,
    hex: String,
}

impl From<Tag> for Bits {
    fn from(tag: Tag) -> Self {
        Self(u128::from(tag.high) << 64 | u128::from(tag.low))
    }
}

impl From<Bits> for Spellings {
    fn from(Bits(bits): Bits) -> Self {
        Self { decimal: bits.to_string(), hex: format!("{bits:#x}") }
    }
}

impl TryFrom<Spellings> for Bits {
    type Error = std::num::ParseIntError;

    fn try_from(spellings: Spellings) -> Result<Self, Self::Error> {
        spellings.decimal.parse().map(Self)
    }
}
