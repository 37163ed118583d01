//! The wire format: packet layouts, and the parsers that check them.

use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Locator;
use crate::net::carrier::MIN_PAYLOAD;

/// The version of the wire format.
pub const VERSION: u16 = 2;

/// How far a sequence number may run ahead of the cumulative acknowledgement.
pub const SPAN: usize = 16_384;

/// The bytes ahead of the body in a packet of an established link.
pub const LINK_HEADER: usize = size_of::<Envelope>() + size_of::<Status>();

/// What shows that a packet is genuine.
pub type Tag = [u8; 16];

/// What a packet is. The first two keep their numbers in every version. From `Piece` on, packets
/// belong to a link and are sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Hello = 0,
    Refuse = 1,
    Welcome = 2,
    Retry = 3,
    Reset = 4,
    Piece = 5,
    Ack = 6,
    Messages = 7,
    Bulk = 8,
    Close = 9,
    Goodbye = 10,
}

/// The bits of [`Prefix::flags`].
pub mod flag {
    /// Acknowledge this without delay.
    pub const URGENT: u8 = 1;
    /// The sender holds packets beyond a gap, which only its `Ack` packets list.
    pub const GAPS: u8 = 2;
    /// `Bulk`: the transfer ends here.
    pub const LAST: u8 = 4;
    /// On a packet that belongs to no link: the sender has security off.
    pub const PLAIN: u8 = 8;
    /// This is the first answer to the packet that it echoes, so it times the round trip.
    pub const PROMPT: u8 = 16;
}

/// The start of every packet, in every version.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Prefix {
    /// The low bits of a sealed packet's number. In any other, the CRC-32C of the rest.
    pub check: U32,
    version: U16,
    kind: u8,
    pub flags: u8,
    /// The caller's token during a handshake, and then the link's stamp.
    pub token: U64,
}

impl Prefix {
    #[inline]
    pub fn new(kind: Kind, flags: u8, token: u64) -> Self {
        let (check, version) = (U32::ZERO, VERSION.into());
        Self { check, version, kind: kind as u8, flags, token: token.into() }
    }

    pub fn version(&self) -> u16 {
        self.version.get()
    }

    #[inline]
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind as u8
    }

    /// The packet that has nothing more.
    pub fn alone(mut self) -> [u8; size_of::<Self>()] {
        set_checksum(self.as_mut_bytes());
        zerocopy::transmute!(self)
    }
}

/// The start of a sealed packet. All that follows is encrypted.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Envelope {
    pub prefix: Prefix,
    /// In front, so that an ICMP error quotes it.
    pub tag: Tag,
}

impl Envelope {
    #[inline]
    pub fn quote(&self) -> Quote {
        let [a, b, c, d, ..] = self.tag;
        Quote { number: self.prefix.check, tag: U32::from_bytes([a, b, c, d]) }
    }
}

/// Names one sealed packet, in a way that nobody can before it is sent.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Quote {
    pub number: U32,
    pub tag: U32,
}

/// The body of a `Reset`.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reset {
    pub quote: Quote,
    /// Of the sender's address.
    pub name: U64,
}

impl Reset {
    /// The length of the whole packet.
    pub const PACKET: usize = size_of::<Prefix>() + size_of::<Self>() + size_of::<Tag>();
}

/// What each side tells the other in a handshake, encrypted.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Terms {
    pub job: U128,
    pub token: U64,
    /// A random number, by which an endpoint knows its own packets.
    pub life: U64,
    /// The address and port that the sender knows itself by.
    pub home: [u8; 18],
    /// Settles which of two calls that cross makes the link.
    pub order: U64,
    pub from_incarnation: U16,
    /// Zero for whichever endpoint has the port.
    pub to_incarnation: U16,
    pub max_packet: U16,
    pub credit: U16,
}

impl Terms {
    pub fn home(&self) -> Locator {
        Locator::from_bytes(self.home)
    }

    pub fn is_sound(&self) -> bool {
        self.from_incarnation != 0 && usize::from(self.max_packet.get()) >= MIN_PAYLOAD
    }
}

/// What every packet of an established link says about both directions.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Status {
    /// Counts transmissions: a packet that is sent again gets a new one.
    pub serial: U32,
    /// The packet's place in the stream. An `Ack` has none.
    pub sequence: U32,
    /// The first sequence number that the sender lacks.
    pub ack: U32,
    /// The latest serial number that the sender has received.
    pub echo: U32,
    /// How many packets the receiver may have on the way.
    pub credit: U16,
    pub signal: u8,
    /// Counts the packets that came with a router's mark of congestion, and wraps.
    pub marks: u8,
}

/// Where the bytes of a `Bulk` packet belong.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Placement {
    pub ticket: U64,
    pub offset: U64,
}

/// Where the bytes of a `Piece` belong.
#[derive(Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Piece {
    /// Of the packet that was cut.
    pub sequence: U32,
    pub offset: U16,
    pub total: U16,
}

/// A packet as it arrives. Nothing in it is known to be genuine.
#[derive(Debug)]
pub enum Packet<'a> {
    Sealed(&'a Envelope),
    /// Another version's `Hello`, which is owed a refusal.
    ForeignHello(&'a Prefix),
    Hello(&'a Prefix),
    /// It may be another version's.
    Refuse(&'a Prefix),
    Welcome(u64),
    Retry(u64),
    Reset(u64),
}

/// What a sealed packet held.
#[derive(Debug)]
pub enum Contents<'a> {
    Link(&'a Prefix, &'a Status, Body<'a>),
    Piece(&'a Piece, &'a [u8]),
    /// The end of a link, with its last cumulative acknowledgement.
    Goodbye(u32),
}

/// What follows the [`Status`].
#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    /// Which packets after `ack` have arrived; see `receipts`.
    Ack(&'a [u8]),
    Messages(&'a [u8]),
    Bulk(&'a Placement, &'a [u8]),
    Close,
}

/// Why bytes are not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("its length does not suit its kind")]
    Length,
    #[error("its checksum is wrong")]
    Checksum,
    #[error("it has wire version {0}")]
    Version(u16),
    #[error("it has the unknown kind {0}")]
    Kind(u8),
}

/// What the checksum covers, of a packet that is not sealed.
pub fn checked_part(packet: &[u8]) -> &[u8] {
    &packet[size_of::<U32>()..]
}

/// Fills in the checksum of a packet that is not sealed.
pub fn set_checksum(packet: &mut [u8]) {
    let checksum = crc_fast::crc32_iscsi(checked_part(packet));
    packet[..size_of::<U32>()].copy_from_slice(&checksum.to_le_bytes());
}

/// The tag with security off: the body's CRC-32C, and a copy of the prefix's start.
#[inline]
pub fn plain_tag(prefix: &Prefix, body: &[u8]) -> Tag {
    let mut tag = Tag::default();
    tag[..4].copy_from_slice(&crc_fast::crc32_iscsi(body).to_le_bytes());
    tag[4..].copy_from_slice(&prefix.as_bytes()[..12]);
    tag
}

/// Tells what kind of packet has arrived.
#[inline(always)]
pub fn parse(bytes: &[u8]) -> Result<Packet<'_>, Malformed> {
    let prefix = split::<Prefix>(bytes)?.0;
    if prefix.kind >= Kind::Piece as u8 && prefix.version == VERSION {
        return Ok(Packet::Sealed(split(bytes)?.0));
    }
    parse_unsealed(prefix, bytes)
}

#[cold]
fn parse_unsealed<'a>(prefix: &'a Prefix, bytes: &[u8]) -> Result<Packet<'a>, Malformed> {
    use Kind::*;
    if prefix.check != crc_fast::crc32_iscsi(checked_part(bytes)) {
        return Err(Malformed::Checksum);
    }
    let (version, token) = (prefix.version(), prefix.token.get());
    Ok(match [Hello, Refuse, Welcome, Retry, Reset].get(usize::from(prefix.kind)) {
        Some(Refuse) => Packet::Refuse(prefix),
        Some(Hello) if version != VERSION => Packet::ForeignHello(prefix),
        _ if version != VERSION => return Err(Malformed::Version(version)),
        Some(Hello) => Packet::Hello(prefix),
        Some(Welcome) => Packet::Welcome(token),
        Some(Retry) => Packet::Retry(token),
        _ => Packet::Reset(token),
    })
}

/// Takes apart a sealed packet that has been opened.
#[inline(always)]
pub fn parse_opened(bytes: &[u8]) -> Result<Contents<'_>, Malformed> {
    use Kind::*;
    const KINDS: [Kind; 6] = [Piece, Ack, Messages, Bulk, Close, Goodbye];

    let (Envelope { prefix, .. }, rest) = split(bytes)?;
    let link = |status, body| Contents::Link(prefix, status, body);
    match KINDS.get(usize::from(prefix.kind.wrapping_sub(Piece as u8))) {
        Some(Piece) => split(rest).map(|(piece, bytes)| Contents::Piece(piece, bytes)),
        Some(Ack) => split(rest).map(|(status, bits)| link(status, Body::Ack(bits))),
        Some(Messages) => split(rest).map(|(status, bytes)| link(status, Body::Messages(bytes))),
        Some(Bulk) => {
            let (status, rest) = split(rest)?;
            split(rest).map(|(placement, bytes)| link(status, Body::Bulk(placement, bytes)))
        }
        Some(Close) => Ok(link(split(rest)?.0, Body::Close)),
        Some(Goodbye) => Ok(Contents::Goodbye(split::<U32>(rest)?.0.get())),
        _ => Err(Malformed::Kind(prefix.kind)),
    }
}

#[inline]
fn split<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Result<(&T, &[u8]), Malformed> {
    T::ref_from_prefix(bytes).map_err(|_| Malformed::Length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_layout_is_the_documented_one() {
        let refusal = Prefix::new(Kind::Refuse, 0, 0x0102_0304_0506_0708).alone();
        assert_eq!(refusal[4..], [2, 0, 1, 0, 8, 7, 6, 5, 4, 3, 2, 1]);
        assert_eq!((LINK_HEADER, size_of::<Terms>(), size_of::<Placement>()), (52, 66, 16));
        let mut check = *b"....123456789";
        set_checksum(&mut check);
        assert_eq!(check[..4], 0xe306_9283_u32.to_le_bytes());
    }
}
