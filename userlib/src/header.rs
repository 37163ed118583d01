//! The engine's use of a context's four header words.
//!
//! | Packet | Word 0 | Word 1, low 56 bits | Word 2 | Word 3 | Payload |
//! |---|---|---|---|---|---|
//! | `MESSAGE` | tag | tag, channel | data | operation, if it waits | the message |
//! | `RTS` | tag | tag, channel | data | operation | an [`Rts`] |
//! | `CTS` | rendezvous key | length | rendezvous key | operation | |
//! | `WITHDRAWAL` | | | | operation | |
//! | `ACK` | verdict | its detail | | operation | |
//! | `REFUSAL` | tag | tag, channel | | | |
//! | `REQUEST`, `REPLY` | handler | argument count | | operation, if it waits | arguments, bytes |
//! | `WRITE` | key | offset | data | operation | label if there is data, bytes |
//! | `WRITE_RTS` | key | offset | data | operation | label if there is data, length |
//! | `READ` | key | offset | length | operation | rendezvous key, if long |
//! | `ATOMIC` | key | offset | a [`Vector`](crate::arithmetic::Vector) | operation | operands, in whole words |
//! | `READ_REPLY` | | | | operation | the bytes, or what an atomic fetched |
//! | `PARTING` | a [`parting`] step | | | | |
//! | `ROSTER` | the sender's rank | which notice | two ranks, or a rank and its fault | | |
//!
//! The top byte of word 1 holds the packet's kind and two flags. Devices leave out what is zero, so
//! a plain message keeps to word 0 and the ends of word 1.

use tagwire_driver::View;
use tagwire_driver::context::Header;

use crate::arena::Id;
use crate::matching::Key;
use crate::{Address, Cause, Envelope, Error, Tag};

pub const MESSAGE: u8 = 0;
pub const RTS: u8 = 1;
pub const CTS: u8 = 2;
pub const ACK: u8 = 3;
pub const REQUEST: u8 = 4;
pub const REPLY: u8 = 5;
pub const WRITE: u8 = 6;
pub const WRITE_RTS: u8 = 7;
pub const READ: u8 = 8;
pub const READ_REPLY: u8 = 9;
/// Laid out in `engine::connection::message`.
pub const CONNECTION: u8 = 10;
/// A message whose sender was not waiting has been turned away.
pub const REFUSAL: u8 = 11;
pub const PARTING: u8 = 12;
/// Answers a CTS whose send or write has ended meanwhile.
pub const WITHDRAWAL: u8 = 13;
pub const ATOMIC: u8 = 14;
/// Between the ranks of a job: who leaves, and who has failed.
pub const ROSTER: u8 = 15;

/// The steps by which a sender that is about to go hands over its completed sends.
pub mod parting {
    /// Take what I still hold, whatever your budget says.
    pub const ASK: u64 = 0;
    /// The receiver is alive.
    pub const HEARD: u64 = 1;
    /// I hold nothing more.
    pub const SETTLED: u64 = 2;
}

const KIND_SHIFT: u32 = 56;
const KIND: u64 = 0x3f << KIND_SHIFT;
const HAS_DATA: u64 = 1 << 63;
/// A message that is to be answered once it is here, matched or not.
const WANTS_RECEIPT: u64 = 1 << 62;
/// The most that the low bits of word 1 can hold.
pub const MAX_DETAIL: u64 = (1 << KIND_SHIFT) - 1;

/// A matching space of 24 bits. Messages on one never match receives on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Channel(pub u32);

impl Channel {
    pub const TAGGED: Self = Self(0);
    pub const UNTAGGED: Self = Self(1);
    /// A split world's messages, and any world's collectives. A tag's high word names the world.
    pub const WORLD: Self = Self(2);
    pub const COLLECTIVE: Self = Self(3);
    pub const MASK: Self = Self((1 << 24) - 1);
}

/// The low bits of a message's word 1.
#[inline]
pub fn label(tag: Tag, channel: Channel) -> u64 {
    u64::from(channel.0) << 32 | u64::from(tag.high)
}

/// A header with its fields named.
#[derive(Clone, Copy, Debug, Default)]
pub struct Packet(pub Header);

impl Packet {
    #[inline]
    pub fn new(kind: u8, subject: u64, detail: u64) -> Self {
        Self([subject, u64::from(kind) << KIND_SHIFT | detail & MAX_DETAIL, 0, 0])
    }

    #[inline]
    pub fn message(envelope: Envelope) -> Self {
        Self::new(MESSAGE, envelope.tag.low, label(envelope.tag, envelope.channel))
            .with_data(envelope.data)
    }

    /// What a receive holds until it has matched: the words that it wants, and then their masks.
    #[inline]
    pub fn wanted(tag: Tag, mask: Tag, channel: Channel) -> Self {
        Self([tag.low, label(tag, channel), mask.low, label(mask, Channel::MASK)])
    }

    /// Answers the operation that `self` names, with its error if it failed here.
    pub fn ack(self, error: Option<Error>) -> Self {
        let (verdict, detail) = match error {
            None => (0, 0),
            Some(Error::UnknownHandler(handler)) => (1, handler.into()),
            Some(Error::OutOfRange) => (2, 0),
            Some(Error::AccessDenied) => (3, 0),
            Some(Error::UnknownKey) => (4, 0),
            Some(Error::Truncated { len, .. }) => (5, len as u64),
            Some(Error::Closed) => (6, 0),
            Some(Error::Refused | Error::Invalid(_)) => (7, 0),
            Some(Error::NoReceive) => (8, 0),
            Some(Error::Misaligned) => (9, 0),
            Some(_) => (10, 0),
        };
        Self::new(ACK, verdict, detail).with_operation(self.operation())
    }

    /// The error in an `ACK` from `address`, for an operation of `message_len` bytes.
    pub fn verdict(self, address: Address, message_len: usize) -> Option<Error> {
        Some(match self.subject() {
            0 => return None,
            1 => Error::UnknownHandler(self.detail() as u16),
            2 => Error::OutOfRange,
            3 => Error::AccessDenied,
            4 => Error::UnknownKey,
            5 => Error::Truncated { len: message_len.min(self.detail() as usize), message_len },
            6 => Error::Peer { address, cause: Cause::Closed },
            7 => Error::Refused,
            8 => Error::NoReceive,
            9 => Error::Misaligned,
            _ => Error::Withdrawn,
        })
    }

    #[inline]
    pub fn with_kind(mut self, kind: u8) -> Self {
        self.0[1] = self.0[1] & !KIND | u64::from(kind) << KIND_SHIFT;
        self
    }

    /// The same kind and data, under another tag and channel.
    #[inline]
    pub fn with_tag(mut self, tag: Tag, channel: Channel) -> Self {
        (self.0[0], self.0[1]) = (tag.low, self.0[1] & !MAX_DETAIL | label(tag, channel));
        self
    }

    #[inline]
    pub fn with_data(mut self, data: Option<u64>) -> Self {
        if let Some(data) = data {
            (self.0[1], self.0[2]) = (self.0[1] | HAS_DATA, data);
        }
        self
    }

    #[inline]
    pub fn with_receipt(mut self, is_wanted: bool) -> Self {
        self.0[1] = self.0[1] & !WANTS_RECEIPT | if is_wanted { WANTS_RECEIPT } else { 0 };
        self
    }

    #[inline]
    pub fn with_value(mut self, value: u64) -> Self {
        self.0[2] = value;
        self
    }

    #[inline]
    pub fn with_operation(mut self, operation: Option<Id>) -> Self {
        self.0[3] = operation.map_or(0, Id::to_bits);
        self
    }

    #[inline]
    pub fn kind(self) -> u8 {
        ((self.0[1] & KIND) >> KIND_SHIFT) as u8
    }

    #[inline]
    pub fn wants_receipt(self) -> bool {
        self.0[1] & WANTS_RECEIPT != 0
    }

    #[inline]
    pub fn subject(self) -> u64 {
        self.0[0]
    }

    #[inline]
    pub fn detail(self) -> u64 {
        self.0[1] & MAX_DETAIL
    }

    #[inline]
    pub fn value(self) -> u64 {
        self.0[2]
    }

    #[inline]
    pub fn data(self) -> Option<u64> {
        (self.0[1] & HAS_DATA != 0).then_some(self.0[2])
    }

    /// The operation that wants an answer, or that this answers.
    #[inline]
    pub fn operation(self) -> Option<Id> {
        Id::from_bits(self.0[3])
    }

    #[inline]
    pub fn tag(self) -> Tag {
        Tag { low: self.0[0], high: self.0[1] as u32 }
    }

    #[inline]
    pub fn channel(self) -> Channel {
        Channel((self.detail() >> 32) as u32)
    }

    /// No mask covers the kind and flags, so they can stay in.
    #[inline]
    pub fn key(self, source: Address) -> Key {
        Key([self.0[0], self.0[1], source.id()])
    }
}

/// What a request to send says of the message that it stands for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rts {
    pub len: usize,
    /// The sender waits for an `ACK` after the bytes.
    pub awaits_ack: bool,
    /// Only backpressure kept the bytes back, so the receiver may fetch them when it has room.
    pub is_eager: bool,
    /// The send has been reported complete.
    pub is_promised: bool,
}

impl Rts {
    pub fn to_word(self) -> u64 {
        let flags = [self.awaits_ack, self.is_eager, self.is_promised];
        (KIND_SHIFT..)
            .zip(flags)
            .fold(self.len as u64, |word, (bit, on)| word | u64::from(on) << bit)
    }

    pub fn from_word(word: u64) -> Self {
        let [awaits_ack, is_eager, is_promised] =
            [0, 1, 2].map(|bit| word >> (KIND_SHIFT + bit) & 1 != 0);
        Self { len: (word & MAX_DETAIL) as usize, awaits_ack, is_eager, is_promised }
    }
}

/// The first `N` little-endian words of a payload, and the rest.
pub fn split_words<const N: usize>(payload: View<'_>) -> Option<([u64; N], View<'_>)> {
    let rest = payload.get(8 * N, payload.len().checked_sub(8 * N)?)?;
    let mut words = [[0; 8]; N];
    payload.copy_to(words.as_flattened_mut());
    Some((words.map(u64::from_le_bytes), rest))
}

/// A payload of exactly `N` words.
pub fn words<const N: usize>(payload: View<'_>) -> Option<[u64; N]> {
    split_words(payload).filter(|(_, rest)| rest.is_empty()).map(|(words, _)| words)
}
