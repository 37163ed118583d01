//! What a message is labelled with, and what a receive asks for.

use std::hash::{Hash, Hasher};

use tagwire_driver::context::Link;

use crate::Address;
use crate::header::{Channel, Packet};
use crate::matching::Pattern;

/// An endpoint that this one is, or was, connected to. Peers are equal if their addresses are.
#[derive(Clone, Copy, Eq)]
pub struct Peer {
    pub(crate) address: Address,
    /// Its [life](Self::life) above its link. As one word they take one register, and one comparison.
    pub(crate) connection: u64,
}

impl Peer {
    /// Stands for "any" in a receive that has not matched yet.
    pub(crate) const ANY: Self = Self { address: Address::from_bits(0), connection: u64::MAX };

    pub(crate) fn new(address: Address, link: Link, life: u32) -> Self {
        Self { address, connection: u64::from(life) << 32 | u64::from(link.0) }
    }

    #[inline(always)]
    pub(crate) fn link(self) -> Link {
        Link(self.connection as u32)
    }

    /// Tells this connection from others that had or will have its link number.
    #[inline(always)]
    pub(crate) fn life(self) -> u32 {
        (self.connection >> 32) as u32
    }

    /// Names an endpoint without connecting to it. A receive from it takes what it has already
    /// sent; all else fails unless there is a connection by then.
    #[doc(hidden)]
    pub fn unconnected(address: Address) -> Self {
        Self { address, ..Self::ANY }
    }

    /// The handle as two words, to keep in atomics.
    #[doc(hidden)]
    #[inline]
    pub fn to_bits(self) -> [u64; 2] {
        [self.address.id(), self.connection]
    }

    /// The inverse of [`to_bits`](Self::to_bits).
    #[doc(hidden)]
    #[inline]
    pub fn from_bits([address, connection]: [u64; 2]) -> Self {
        Self { address: Address::from_id(address), connection }
    }

    /// The peer's address.
    #[inline]
    pub fn address(self) -> Address {
        self.address
    }
}

/// Only what is kept for an unused link starts out with no peer.
#[doc(hidden)]
impl Default for Peer {
    fn default() -> Self {
        Self::ANY
    }
}

impl PartialEq for Peer {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Hash for Peer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.address.hash(state);
    }
}

impl std::fmt::Debug for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Peer({})", self.address)
    }
}

/// A 96-bit tag, or a mask over one. A `u64` converts to a tag whose high bits are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tag {
    /// Bits 0 to 63.
    pub low: u64,
    /// Bits 64 to 95.
    pub high: u32,
}

impl Tag {
    /// Every bit set: as a mask, an exact match.
    pub const ALL: Self = Self { low: u64::MAX, high: u32::MAX };
}

impl From<u64> for Tag {
    #[inline]
    fn from(low: u64) -> Self {
        Self { low, high: 0 }
    }
}

impl From<[u32; 3]> for Tag {
    /// The least significant word comes first.
    #[inline]
    fn from([low, middle, high]: [u32; 3]) -> Self {
        Self { low: u64::from(middle) << 32 | u64::from(low), high }
    }
}

impl From<Tag> for [u32; 3] {
    #[inline]
    fn from(tag: Tag) -> Self {
        [tag.low as u32, (tag.low >> 32) as u32, tag.high]
    }
}

/// What goes with a message besides its bytes. A [`Tag`] or a `u64` converts to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    pub(crate) tag: Tag,
    pub(crate) channel: Channel,
    pub(crate) data: Option<u64>,
}

impl Envelope {
    /// For a message that only [`Match::untagged`] accepts.
    #[inline]
    pub fn untagged() -> Self {
        Self { tag: Tag::default(), channel: Channel::UNTAGGED, data: None }
    }

    /// Adds immediate data, which the receiver finds in [`Status::data`](crate::Status::data).
    #[inline]
    #[must_use]
    pub fn with_data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }
}

impl<T: Into<Tag>> From<T> for Envelope {
    #[inline]
    fn from(tag: T) -> Self {
        Self { tag: tag.into(), channel: Channel::TAGGED, data: None }
    }
}

/// The messages that a receive or probe accepts. A [`Tag`] or a `u64` converts to an exact match
/// from any peer.
///
/// Of two messages from one peer that both match, the first sent is taken first. Of two receives
/// that both match, the first posted takes the message.
#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub(crate) packet: Packet,
    pub(crate) source: Peer,
}

impl Match {
    /// Exactly this tag.
    #[inline]
    pub fn tag(tag: impl Into<Tag>) -> Self {
        Self::masked(tag, Tag::ALL)
    }

    /// Any tag that equals `tag` in the bits that `mask` has set.
    #[inline]
    pub fn masked(tag: impl Into<Tag>, mask: impl Into<Tag>) -> Self {
        Self { packet: Packet::wanted(tag.into(), mask.into(), Channel::TAGGED), source: Peer::ANY }
    }

    /// Any tag.
    #[inline]
    pub fn any() -> Self {
        Self::masked(0, 0)
    }

    /// Messages sent with [`Envelope::untagged`].
    #[inline]
    pub fn untagged() -> Self {
        Self { packet: Packet::wanted(0.into(), 0.into(), Channel::UNTAGGED), source: Peer::ANY }
    }

    /// The messages of a world's collectives, whatever they were called for.
    #[inline]
    pub(crate) fn collectives_of(world: u32) -> Self {
        let (tag, mask) = (Tag { low: 0, high: world }, Tag { low: 0, high: u32::MAX });
        Self { packet: Packet::wanted(tag, mask, Channel::COLLECTIVE), source: Peer::ANY }
    }

    /// Only from this peer. Such a receive fails if the peer does.
    #[inline]
    #[must_use]
    pub fn from_peer(self, peer: Peer) -> Self {
        Self { source: peer, ..self }
    }

    pub(crate) fn pattern(&self) -> Pattern {
        Pattern::new(self.packet.0, self.source.address.id())
    }
}

impl<T: Into<Tag>> From<T> for Match {
    #[inline]
    fn from(tag: T) -> Self {
        Self::tag(tag)
    }
}
