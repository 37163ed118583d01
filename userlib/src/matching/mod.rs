//! Tag matching whose cost does not grow with depth.
//!
//! Both queues keep one hash table for each mask in use. Both look at their oldest entries
//! first, and hash only once those have missed, so a program that receives nearly in order never does.
//! The tables hold numbers and no keys: an entry's key is read where the entry itself lies.

mod chains;
#[cfg(test)]
mod model;
mod posted;
mod unexpected;

use tagwire_os::likely;

pub use posted::Posted;
pub use unexpected::{Message, Unexpected};

/// The oldest entries that are tried one by one. On average that is quicker than hashing them.
const SCANNED: usize = 32;
/// So few are tried again at each miss. More are hashed, so that the next miss is quick.
const FEW: usize = 4;

/// Counts the entries that long scans in a row have passed, so that those which stay are hashed in the end.
#[derive(Debug, Default)]
struct Scans(usize);

impl Scans {
    /// Notes a scan that found its entry, and tells whether scanning has now cost more than hashing would.
    #[inline(always)]
    fn are_too_long(&mut self, passed: usize) -> bool {
        self.0 = if passed <= FEW || self.0 > SCANNED * SCANNED { 0 } else { self.0 + passed };
        self.0 > SCANNED * SCANNED
    }
}

/// All that a message is matched on: tag, channel and source.
#[derive(Clone, Copy, Debug, Default, Eq)]
pub struct Key(pub [u64; 3]);

impl Key {
    #[inline]
    fn masked(self, mask: Self) -> Self {
        Self([self.0[0] & mask.0[0], self.0[1] & mask.0[1], self.0[2] & mask.0[2]])
    }
}

impl PartialEq for Key {
    /// Word by word: a vector load of words that were just stored singly would stall.
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0[0] == other.0[0] && self.0[1] == other.0[1] && self.0[2] == other.0[2]
    }
}

/// The keys that a receive accepts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pattern {
    key: Key,
    mask: Key,
}

impl Pattern {
    /// Takes the first two words of a key, their masks, and a source, which is zero for any.
    #[inline]
    pub fn new([tag, label, tag_mask, label_mask]: [u64; 4], source: u64) -> Self {
        let source_mask = if source == 0 { 0 } else { u64::MAX };
        Self { key: Key([tag, label, source]), mask: Key([tag_mask, label_mask, source_mask]) }
    }

    /// The key under which its mask's table lists it.
    #[inline]
    fn listed(&self) -> Key {
        self.key.masked(self.mask)
    }

    #[inline]
    pub fn accepts(&self, key: Key) -> bool {
        let differences = |word: usize| (key.0[word] ^ self.key.0[word]) & self.mask.0[word];
        differences(0) == 0
            && differences(1) == 0
            && (likely(self.key.0[2] == key.0[2]) || self.key.0[2] == 0)
    }
}
