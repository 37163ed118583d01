//! An endpoint's name, which is a `sockaddr_in` or a `sockaddr_in6`.
//!
//! The first's padding, or the second's flow label, holds the incarnation and the endpoint's
//! number. So a plain IP address and port is
//! a name too: that of the first endpoint of whichever domain has the port. So is that endpoint's
//! full name if the program chose the port, as a server does that may be started again.
#![allow(unsafe_code)]

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use tagwire::Address;
use tagwire_driver::host::is_link_local;
use tagwire_driver::values;

use crate::abi::{FI_SOCKADDR_IN, FI_SOCKADDR_IN6};
use crate::errno::{INVALID, NO_DATA, Result, TOO_SMALL};
use crate::label::MAX_NUMBER;
use crate::raw;

const SCHEMES: [&str; 2] = ["fi_sockaddr_in://", "fi_sockaddr_in6://"];
const FIXED_PORT: &str = "port=fixed";

/// Beside the endpoint's number in a flow label.
const FIXED_PORT_BIT: u16 = 1 << 15;
const _: () = assert!(MAX_NUMBER < FIXED_PORT_BIT);

/// How C sees a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ipv4,
    Ipv6,
}

impl Format {
    /// The format of the name that starts with `family`.
    pub fn of(family: [u8; 2]) -> Result<Self> {
        match u16::from_ne_bytes(family).into() {
            libc::AF_INET => Ok(Self::Ipv4),
            libc::AF_INET6 => Ok(Self::Ipv6),
            _ => Err(INVALID),
        }
    }

    /// # Safety
    /// `name` is null, or a socket address.
    pub unsafe fn at(name: *const u8) -> Result<Self> {
        // SAFETY: every socket address starts with two bytes of family.
        Self::of(unsafe { raw::array(name.cast(), 1) }?[0])
    }

    pub fn ipv6_if(is_ipv6: bool) -> Self {
        if is_ipv6 { Self::Ipv6 } else { Self::Ipv4 }
    }

    /// The bytes in a name.
    pub fn size(self) -> usize {
        match self {
            Self::Ipv4 => size_of::<libc::sockaddr_in>(),
            Self::Ipv6 => size_of::<libc::sockaddr_in6>(),
        }
    }

    /// As an `addr_format`.
    pub fn code(self) -> u32 {
        if self == Self::Ipv4 { FI_SOCKADDR_IN } else { FI_SOCKADDR_IN6 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    /// The domain's.
    pub address: Address,
    /// Which endpoint of the domain.
    pub number: u16,
    /// Set only for a first endpoint.
    pub has_fixed_port: bool,
}

impl Name {
    /// Any IP address, and any port.
    pub const ANY: Self = Self { address: Address::from_bits(0), number: 0, has_fixed_port: false };

    /// Whether it stands for whichever domain has its port.
    pub fn means_port(self) -> bool {
        self.has_fixed_port || self.address.incarnation() == 0
    }

    /// A plain IP address and port.
    pub fn plain(ip: IpAddr, port: u16) -> Result<Self> {
        Ok(Self { address: address_at(ip, port, 0)?, ..Self::ANY })
    }

    /// Any port of the same host.
    pub fn without_port(self) -> Self {
        Self::plain(self.address.socket_addr().ip(), 0).unwrap_or(Self::ANY)
    }

    /// An IPv6 address is never cut to fit `format`.
    pub fn to_raw(self, format: Format) -> Vec<u8> {
        let [port, incarnation] =
            [self.address.port(), self.address.incarnation()].map(u16::to_be_bytes);
        let ip = match (self.address.socket_addr().ip(), format) {
            (IpAddr::V4(ip), Format::Ipv4) => {
                let (family, fixed) = (libc::AF_INET as u16, [self.has_fixed_port.into(), 0, 0, 0]);
                let number = self.number.to_be_bytes();
                return [
                    &family.to_ne_bytes()[..],
                    &port,
                    &ip.octets(),
                    &incarnation,
                    &number,
                    &fixed,
                ]
                .concat();
            }
            (IpAddr::V4(Ipv4Addr::UNSPECIFIED), _) => Ipv6Addr::UNSPECIFIED,
            (IpAddr::V4(ip), _) => ip.to_ipv6_mapped(),
            (IpAddr::V6(ip), _) => ip,
        };
        let number = self.number | if self.has_fixed_port { FIXED_PORT_BIT } else { 0 };
        let head = [(libc::AF_INET6 as u16).to_ne_bytes(), port, incarnation, number.to_be_bytes()];
        [head.as_flattened(), &ip.octets(), &[0; 4]].concat()
    }

    /// Gives it to C, as `fi_getname` does.
    ///
    /// # Safety
    /// `buffer` is null or has room for `len` bytes.
    pub unsafe fn write(self, format: Format, buffer: *mut u8, len: Option<&mut usize>) -> Result {
        let name = self.to_raw(format);
        let room = std::mem::replace(len.ok_or(INVALID)?, name.len());
        // SAFETY: the caller promises this.
        let copied = raw::fill(unsafe { raw::room(buffer, room) }.unwrap_or_default(), &name);
        TOO_SMALL.unless(copied == name.len())
    }

    /// # Safety
    /// `start` is null, or a socket address that is as long as its family says.
    pub unsafe fn read(start: *const u8) -> Result<Self> {
        // SAFETY: the caller promises this.
        Self::from_raw(unsafe { raw::array(start, Format::at(start)?.size()) }?)
    }

    pub fn from_raw(raw: &[u8]) -> Result<Self> {
        let format = Format::of(*raw.first_chunk().ok_or(INVALID)?)?;
        INVALID.unless(raw.len() >= format.size())?;
        let word = |at: usize| u16::from_be_bytes([raw[at], raw[at + 1]]);
        let (ip, incarnation, number, has_fixed_port) = match format {
            Format::Ipv4 => {
                ([raw[4], raw[5], raw[6], raw[7]].into(), word(8), word(10), raw[12] == 1)
            }
            Format::Ipv6 => {
                let ip: [u16; 8] = std::array::from_fn(|index| word(8 + 2 * index));
                (ip.into(), word(4), word(6) & !FIXED_PORT_BIT, word(6) & FIXED_PORT_BIT != 0)
            }
        };
        INVALID.unless(number <= MAX_NUMBER)?;
        Ok(Self { address: address_at(ip, word(2), incarnation)?, number, has_fixed_port })
    }

    /// Resolves a host and port, or with no service what [`to_text`](Self::to_text) gave. Of a
    /// host's addresses it takes one in the `preferred` format.
    pub fn resolve(
        node: Option<&str>,
        service: Option<&str>,
        is_numeric: bool,
        preferred: Format,
    ) -> Result<Self> {
        let text =
            node.and_then(|node| SCHEMES.iter().find_map(|scheme| node.strip_prefix(scheme)));
        if let (Some(text), None) = (text, service) {
            return Self::from_text(text).ok_or(NO_DATA);
        }
        let port = service.map_or(Ok(0), |service| service.trim().parse()).map_err(|_| NO_DATA)?;
        let ip = match node {
            None => Some(Ipv4Addr::UNSPECIFIED.into()),
            Some(node) if is_numeric => values::ip(node).ok(),
            Some(node) => (values::hosts(node).into_iter().flatten())
                .min_by_key(|ip| Format::ipv6_if(ip.is_ipv6()) != preferred),
        };
        Self::plain(ip.ok_or(NO_DATA)?, port)
    }

    fn from_text(text: &str) -> Option<Self> {
        let (address, query) = text.split_once('?').unwrap_or((text, ""));
        let number = match query {
            "" | FIXED_PORT => 0,
            _ => query.strip_prefix("endpoint=")?.parse().ok().filter(|&it| it <= MAX_NUMBER)?,
        };
        Some(Self { address: address.parse().ok()?, number, has_fixed_port: query == FIXED_PORT })
    }

    pub fn to_text(self) -> String {
        let scheme = SCHEMES[usize::from(self.address.is_ipv6())];
        match self.number {
            0 if self.has_fixed_port => format!("{scheme}{}?{FIXED_PORT}", self.address),
            0 => format!("{scheme}{}", self.address),
            number => format!("{scheme}{}?endpoint={number}", self.address),
        }
    }

    /// Whether a program that asked for this name may be given the domain at `address`.
    pub fn accepts(self, address: Address) -> bool {
        let (wanted, given) = (self.address.socket_addr(), address.socket_addr());
        let is_ip_right = wanted.ip().is_unspecified()
            || wanted.ip() == given.ip()
            || !address.is_routable() && is_this_host(wanted.ip());
        is_ip_right && [0, given.port()].contains(&wanted.port())
    }
}

/// "Any address" is one thing in both families.
fn address_at(ip: IpAddr, port: u16, incarnation: u16) -> Result<Address> {
    let ip = if ip.is_unspecified() { Ipv4Addr::UNSPECIFIED.into() } else { ip };
    Address::from_socket_addr(SocketAddr::new(ip, port), incarnation)
        .map_err(|error| INVALID.aloud(error))
}

/// Whether the kernel has this address. Nothing is sent.
pub fn is_this_host(ip: IpAddr) -> bool {
    if is_link_local(ip) {
        // To bind to it would take its zone.
        let interfaces = tagwire_os::udp::interfaces().unwrap_or_default();
        return interfaces.iter().flat_map(|it| &it.addresses).any(|&(own, _)| own == ip);
    }
    ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_survives_bytes_and_text() {
        let name =
            Name { address: "192.0.2.1:7471/3f2a".parse().unwrap(), number: 259, ..Name::ANY };
        assert_eq!(name.to_raw(Format::Ipv4)[2..12], [0x1d, 0x2f, 192, 0, 2, 1, 0x3f, 0x2a, 1, 3]);
        for name in [name, Name { number: 0, has_fixed_port: true, ..name }] {
            assert_eq!(Name::from_raw(&name.to_raw(Format::Ipv4)), Ok(name));
            assert_eq!(Name::resolve(Some(&name.to_text()), None, true, Format::Ipv4), Ok(name));
        }
        assert_eq!(Name::from_raw(&[0; 16]), Err(INVALID));
        assert_eq!(Name::from_raw(&name.to_raw(Format::Ipv4)[..8]), Err(INVALID));
    }

    #[test]
    fn an_ipv6_name_is_a_socket_address_too() {
        let name =
            Name { address: "[2001:db8::1]:7471/3f2a".parse().unwrap(), number: 259, ..Name::ANY };
        let raw = name.to_raw(Format::Ipv6);
        assert_eq!((raw.len(), &raw[2..10]), (28, &[0x1d, 0x2f, 0x3f, 0x2a, 1, 3, 0x20, 1][..]));
        assert_eq!(name.to_text(), "fi_sockaddr_in6://[2001:db8::1]:7471/3f2a?endpoint=259");
        let on_emu = Name { address: Address::from_bits(0x12_3456_789a), ..name };
        for name in [name, on_emu, Name { number: 0, has_fixed_port: true, ..name }, Name::ANY] {
            assert_eq!(Name::from_raw(&name.to_raw(Format::Ipv6)), Ok(name));
            assert_eq!(Name::resolve(Some(&name.to_text()), None, true, Format::Ipv4), Ok(name));
        }
        assert_eq!(Name::from_raw(&raw[..16]), Err(INVALID));
    }

    #[test]
    fn a_host_and_port_mean_any_incarnation() {
        let name = Name::resolve(Some("127.0.0.1"), Some("9"), true, Format::Ipv4).unwrap();
        assert_eq!(name.address, "127.0.0.1:9".parse().unwrap());
        assert!(name.accepts("0.0.0.0:9/1".parse().unwrap()));
        assert!(!name.accepts("0.0.0.0:8/1".parse().unwrap()));
        assert!(!name.accepts("192.0.2.1:9/1".parse().unwrap()));
        assert_eq!(Name::resolve(Some("localhost"), None, true, Format::Ipv4), Err(NO_DATA));
        assert_eq!(Name::resolve(None, Some("65536"), true, Format::Ipv4), Err(NO_DATA));
    }
}
