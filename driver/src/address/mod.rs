//! Who an endpoint is, and which job it belongs to.

mod hosts;
mod locator;

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV4};
use std::str::FromStr;

use hosts::{HOSTS, MAX_HOSTS};
pub use locator::Locator;

use crate::values;

/// An endpoint's address: IP address, port and incarnation.
///
/// The incarnation tells the lives of one port apart. An endpoint with no network device has a
/// random address within 0.0.0.0/8, which no network routes. To hand an address to a peer, use its
/// text (`192.0.2.1:7471/3f2a`, `[2001:db8::1]:7471/3f2a`) or [`to_bytes`](Self::to_bytes). Any
/// but an IPv6 address also fits in the 64 [bits](Self::to_bits).
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(u64);

/// The top byte of an IPv6 address, above its host's number in [`HOSTS`]. As IPv4 this is reserved
/// multicast (RFC 5771), which no endpoint has.
const NUMBERED: u64 = 225;

/// The same outside the process, where that number means nothing.
const TRUNCATED: u64 = 226;

/// Keeps a host's number from getting out of the process, and any from getting in.
#[inline]
const fn truncated(bits: u64) -> u64 {
    if bits >> 56 == NUMBERED { bits ^ (NUMBERED ^ TRUNCATED) << 56 } else { bits }
}

impl Address {
    /// Puts an IPv4 address together. No endpoint has incarnation zero: to connect to it means
    /// "whichever endpoint has this port now".
    pub fn new(socket: SocketAddrV4, incarnation: u16) -> Self {
        Self::from_bits(Self::pack(socket.ip().to_bits(), socket.port(), incarnation).0)
    }

    /// Like [`new`](Self::new), for either family. A zone is dropped: a link-local peer is on the
    /// link of the endpoint that connects to it.
    pub fn from_socket_addr(socket: SocketAddr, incarnation: u16) -> Result<Self, TooManyHosts> {
        Self::numbered(socket.into(), incarnation, MAX_HOSTS)
    }

    /// The address of a peer that has called. An IPv6 host takes room for good, so the caller must
    /// have proved itself. Callers get half of that room, and the rest is the program's.
    #[doc(hidden)]
    pub fn of_caller(locator: Locator, incarnation: u16) -> Result<Self, TooManyHosts> {
        Self::numbered(locator, incarnation, MAX_HOSTS / 2)
    }

    fn numbered(locator: Locator, incarnation: u16, limit: usize) -> Result<Self, TooManyHosts> {
        Ok(match locator.ip() {
            IpAddr::V4(ip) => Self::new(SocketAddrV4::new(ip, locator.port()), incarnation),
            IpAddr::V6(ip) => {
                let number = HOSTS.number(ip, limit).ok_or(TooManyHosts)?;
                Self::pack((NUMBERED as u32) << 24 | number, locator.port(), incarnation)
            }
        })
    }

    fn pack(host: u32, port: u16, incarnation: u16) -> Self {
        Self(u64::from(host) << 32 | u64::from(port) << 16 | u64::from(incarnation))
    }

    /// The inverse of [`to_bits`](Self::to_bits), for any but an IPv6 address.
    #[inline]
    pub const fn from_bits(bits: u64) -> Self {
        Self(truncated(bits))
    }

    /// The address as a number, to hand to a peer. An IPv6 address does not fit: what
    /// [`from_bits`](Self::from_bits) makes of its number names no endpoint, and to connect to
    /// that fails with a cause that says so.
    #[inline]
    pub const fn to_bits(self) -> u64 {
        truncated(self.0)
    }

    /// The inverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes([locator @ .., high, low]: [u8; 20]) -> Result<Self, TooManyHosts> {
        Self::from_socket_addr(Locator::from_bytes(locator).into(), u16::from_be_bytes([high, low]))
    }

    /// Any address, to hand to a peer: the IPv6 or IPv4-mapped address, the port and the
    /// incarnation, in network order.
    pub fn to_bytes(self) -> [u8; 20] {
        let mut bytes = [0; 20];
        bytes[..18].copy_from_slice(&self.locator().to_bytes());
        bytes[18..].copy_from_slice(&self.incarnation().to_be_bytes());
        bytes
    }

    /// A number that no other address has in this process, and that must not leave it.
    #[doc(hidden)]
    #[inline]
    pub const fn id(self) -> u64 {
        self.0
    }

    /// The inverse of [`id`](Self::id).
    #[doc(hidden)]
    #[inline]
    pub const fn from_id(id: u64) -> Self {
        Self(id)
    }

    /// The IPv4 address and port. For IPv6 it is the port, at an address that names no endpoint.
    pub fn socket(self) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::from_bits((self.to_bits() >> 32) as u32), self.port())
    }

    /// The IP address and port, of either family.
    pub fn socket_addr(self) -> SocketAddr {
        self.locator().into()
    }

    /// Where packets for it go.
    #[doc(hidden)]
    #[inline]
    pub fn locator(self) -> Locator {
        let host = (self.0 >> 32) as u32;
        let ip = match self.is_ipv6() {
            true => HOSTS.ip(host & 0xff_ffff).into(),
            false => Ipv4Addr::from_bits(host).into(),
        };
        Locator::new(ip, self.port())
    }

    /// The port.
    #[inline]
    pub fn port(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// Which life of its port this is.
    pub fn incarnation(self) -> u16 {
        self.0 as u16
    }

    /// The incarnation of a new endpoint. Its top two bits are clear, as PSM's ids need the room.
    pub(crate) fn draw_incarnation(random: u64) -> u16 {
        (random as u16 & u16::MAX >> 2).max(1)
    }

    /// Another life of the same port.
    pub fn with_incarnation(self, incarnation: u16) -> Self {
        Self::pack((self.0 >> 32) as u32, self.port(), incarnation)
    }

    /// Whichever endpoint has `port` on the same host.
    #[doc(hidden)]
    pub fn with_port(self, port: u16) -> Self {
        Self::pack((self.0 >> 32) as u32, port, 0)
    }

    /// Whether a network device could reach it.
    pub fn is_routable(self) -> bool {
        self.0 >> 56 != 0
    }

    /// Whether its IP address is of version 6.
    #[inline]
    pub fn is_ipv6(self) -> bool {
        self.0 >> 56 == NUMBERED
    }

    /// Whether it is what 64 bits have kept of an IPv6 address.
    #[doc(hidden)]
    pub fn is_truncated(self) -> bool {
        self.0 >> 56 == TRUNCATED
    }
}

/// This process has met as many IPv6 hosts as it can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this process has met too many IPv6 hosts; it can tell {MAX_HOSTS} apart")]
#[non_exhaustive]
pub struct TooManyHosts;

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{:04x}", self.locator(), self.incarnation())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not an [`Address`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("'{0}' is not an address; {1}")]
pub struct ParseAddressError(String, String);

impl FromStr for Address {
    type Err = ParseAddressError;

    fn from_str(text: &str) -> Result<Self, ParseAddressError> {
        let forms =
            "expected IP:PORT/INCARNATION, as in 192.0.2.1:7471/3f2a or [2001:db8::1]:7471/3f2a";
        let refuse =
            |cause: &dyn fmt::Display| ParseAddressError(text.to_owned(), cause.to_string());
        let (host, port, incarnation) =
            values::address_parts(text).ok_or_else(|| refuse(&forms))?;
        let ip = values::ip(host).map_err(|_| refuse(&forms))?;
        Self::from_socket_addr(SocketAddr::new(ip, port), incarnation).map_err(|it| refuse(&it))
    }
}

/// A key that keeps jobs apart: endpoints connect only if theirs are equal.
///
/// It is no secret: [`Key`](crate::Key) is what keeps strangers out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Job(u128);

impl Job {
    /// The job with this key, such as a UUID.
    pub const fn new(key: u128) -> Self {
        Self(key)
    }

    /// The job with this name.
    pub fn named(name: &str) -> Self {
        // FNV-1a, which unlike std's hasher is the same in every build.
        const BASIS: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
        const PRIME: u128 = 1 << 88 | 0x13b;
        Self(name.bytes().fold(BASIS, |hash, byte| (hash ^ u128::from(byte)).wrapping_mul(PRIME)))
    }

    /// The key.
    pub const fn key(self) -> u128 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_survives_text() {
        let address = Address::from_bits(0xc000_0201_1d2f_3f2a);
        assert_eq!(address.to_string(), "192.0.2.1:7471/3f2a");
        assert_eq!(" 192.0.2.1:7471/3F2A\n".parse::<Address>().unwrap(), address);
        assert_eq!("192.0.2.1:7471".parse::<Address>().unwrap().incarnation(), 0);
        assert!("192.0.2.1".parse::<Address>().unwrap_err().to_string().contains("IP:PORT"));
    }

    #[test]
    fn an_address_of_either_family_survives_bytes() {
        for (text, mapped) in
            [("[2001:db8::1]:7471/3f2a", [0, 0]), ("192.0.2.1:7471/3f2a", [255; 2])]
        {
            let address: Address = text.parse().unwrap();
            let bytes = address.to_bytes();
            assert_eq!(
                (&bytes[10..12], &bytes[16..]),
                (&mapped[..], &[0x1d, 0x2f, 0x3f, 0x2a][..])
            );
            assert_eq!(Address::from_bytes(bytes), Ok(address));
            assert_eq!(address.to_string(), text);
        }
        assert_eq!("[::ffff:192.0.2.1]:7".parse::<Address>(), "192.0.2.1:7".parse());
        assert!("2001:db8::1:7471".parse::<Address>().unwrap_err().to_string().contains("]:7471"));
    }

    #[test]
    fn no_short_form_leads_to_an_ipv6_endpoint() {
        let address: Address = "[2001:db8::1]:7471/3f2a".parse().unwrap();
        let forged = SocketAddrV4::new(Ipv4Addr::from_bits((address.id() >> 32) as u32), 7471);
        let short = [address.to_bits(), address.id()].map(Address::from_bits);
        for short in
            short.into_iter().chain([address.socket(), forged].map(|it| Address::new(it, 1)))
        {
            assert!(short.is_truncated() && !short.is_ipv6());
            assert_eq!(short.to_string().parse(), Ok(short));
        }
    }
}
