//! The high 32 bits of a message's tag, which say between which endpoints of two domains it goes.
//!
//! They are zero for a tagged message between two first endpoints, which therefore matches what
//! the Rust interface sends and receives with a plain `u64`.

use std::num::NonZeroU8;

use tagwire::{Match, Peer, Tag};

/// The highest number of an endpoint.
pub const MAX_NUMBER: u16 = 0x7fff;
const UNTAGGED: u32 = 1 << 15;
const SOURCE_SHIFT: u32 = 16;
const SOURCE: u32 = (MAX_NUMBER as u32) << SOURCE_SHIFT;

#[derive(Clone, Copy)]
pub struct Label {
    pub source: u16,
    pub destination: u16,
    pub is_tagged: bool,
}

impl Label {
    #[inline(always)]
    pub fn of(tag: Tag) -> Self {
        Self {
            source: (tag.high >> SOURCE_SHIFT) as u16 & MAX_NUMBER,
            destination: tag.high as u16 & MAX_NUMBER,
            is_tagged: tag.high & UNTAGGED == 0,
        }
    }

    #[inline(always)]
    pub fn bits(self) -> u32 {
        let numbers = u32::from(self.source) << SOURCE_SHIFT | u32::from(self.destination);
        numbers | if self.is_tagged { 0 } else { UNTAGGED }
    }

    #[inline(always)]
    pub fn tag(self, low: u64) -> Tag {
        Tag { low, high: self.bits() }
    }

    /// Messages with this label from `peer`, or with no peer from any source. The bits of `spread`
    /// are ignored in their destination.
    #[inline(always)]
    pub fn wanted(self, tag: u64, ignore: u64, spread: u16, peer: Option<Peer>) -> Match {
        let masked = |high: u32| {
            Match::masked(self.tag(tag), Tag { low: !ignore, high: high & !u32::from(spread) })
        };
        match peer {
            Some(peer) => masked(u32::MAX).from_peer(peer),
            None => masked(!SOURCE),
        }
    }
}

/// The tag and mask of all that endpoint `number` sends. The group only tells apart the contexts
/// that share a number.
pub fn all_from(number: u16, group: NonZeroU8) -> (Tag, Tag) {
    (
        Tag { low: group.get().into(), high: u32::from(number) << SOURCE_SHIFT },
        Tag { low: 0, high: SOURCE },
    )
}
