//! A NIC's IP address, and who else can be on its network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::net::carrier::is_host;
use crate::{Error, Options, values};

/// An IP address and the length of its network's prefix, as in `192.0.2.1/24` or `2001:db8::1/64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InterfaceAddress {
    ip: IpAddr,
    prefix: u8,
}

/// Whether the first `prefix` bits of two addresses are the same, and so is their family.
#[inline]
pub(crate) fn share_prefix(one: IpAddr, other: IpAddr, prefix: u8) -> bool {
    let same = match (one, other) {
        (IpAddr::V4(one), IpAddr::V4(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        (IpAddr::V6(one), IpAddr::V6(other)) => (one.to_bits() ^ other.to_bits()).leading_zeros(),
        _ => return false,
    };
    same >= prefix.into()
}

/// Whether `ip` is the broadcast address of the network of `own`. Only IPv4 has those, and not in
/// networks of one or two addresses (RFC 3021).
#[inline]
pub(crate) fn is_broadcast_of(ip: IpAddr, own: IpAddr, prefix: u8) -> bool {
    let (IpAddr::V4(ip), IpAddr::V4(own)) = (ip, own) else { return false };
    prefix < 31 && ip.to_bits() == own.to_bits() | u32::MAX >> prefix
}

/// Whether `ip` means something only on one IPv6 link.
#[inline]
pub fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl InterfaceAddress {
    /// The accepted forms, for an error.
    pub const FORMS: &str =
        "IP/PREFIX that one host of a network can have, as 192.0.2.1/24 or 2001:db8::1/64";

    /// `None` unless one host on a wire can have `ip`, and `ip` has `prefix` bits.
    pub fn new(ip: IpAddr, prefix: u8) -> Option<Self> {
        Some(Self { ip, prefix }).filter(|it| share_prefix(ip, ip, prefix) && it.is_peer(ip))
    }

    /// Removes the option `ip` from `options`.
    pub fn take(options: &mut Options) -> Result<Option<Self>, Error> {
        options.take("ip", values::parsed(Self::FORMS))
    }

    /// The address.
    #[inline]
    pub fn ip(self) -> IpAddr {
        self.ip
    }

    /// `count` consecutive addresses from this one on. Fails unless hosts of its network can have
    /// them all.
    pub fn range(self, count: usize) -> Result<Vec<Self>, Error> {
        let next = |&Self { ip, prefix }: &Self| {
            let next = match ip {
                IpAddr::V4(ip) => IpAddr::V4(ip.to_bits().checked_add(1)?.into()),
                IpAddr::V6(ip) => IpAddr::V6(ip.to_bits().checked_add(1)?.into()),
            };
            Self::new(next, prefix).filter(|_| share_prefix(ip, next, prefix))
        };
        let range: Vec<_> = std::iter::successors(Some(self), next).take(count).collect();
        if range.len() < count {
            let (what, room) = (format!("the first of {count} addresses"), range.len());
            let expected = format!("room for them all in its subnet, which ends after {room}");
            return Err(Error::invalid(what, self.to_string(), expected));
        }
        Ok(range)
    }

    /// Fails unless `gateway` is another host of its network.
    pub fn check_gateway(self, gateway: IpAddr) -> Result<(), Error> {
        if self.is_neighbour(gateway) {
            return Ok(());
        }
        let expected = match self.ip {
            IpAddr::V4(_) => format!("another host of the network {self}, so IPv4 too"),
            IpAddr::V6(_) => format!("another host of the network {self}, or link-local IPv6"),
        };
        Err(Error::invalid("the device option gateway", gateway.to_string(), expected))
    }

    /// Whether `ip` is of this family, can be one host on a wire, and is not this network's
    /// broadcast address.
    #[inline]
    pub(crate) fn is_peer(self, ip: IpAddr) -> bool {
        ip.is_ipv4() == self.ip.is_ipv4()
            && is_host(ip)
            && !ip.is_loopback()
            && !is_broadcast_of(ip, self.ip, self.prefix)
    }

    /// Whether `ip` is another host of this link.
    #[inline]
    pub(crate) fn is_neighbour(self, ip: IpAddr) -> bool {
        let is_on_link = share_prefix(ip, self.ip, self.prefix) || is_link_local(ip);
        is_on_link && ip != self.ip && self.is_peer(ip)
    }
}

impl FromStr for InterfaceAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parsed = text.split_once('/').and_then(|(ip, prefix)| {
            let ip = values::ip(ip).ok()?;
            Self::new(ip, values::prefix(ip, prefix).ok()?)
        });
        parsed.ok_or_else(|| Error::invalid("a NIC's address", text, Self::FORMS))
    }
}

impl fmt::Display for InterfaceAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.ip, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_that_an_endpoint_can_use_is_accepted() {
        for text in
            ["192.0.2.1/24", "192.0.2.255/23", "192.0.2.255/31", "192.0.2.1/32", "192.0.2.1/0"]
        {
            assert_eq!(text.parse::<InterfaceAddress>().unwrap().to_string(), text);
        }
        for text in ["192.0.2.255/24", "127.0.0.1/8", "0.1.2.3/8", "224.0.0.1/4", "192.0.2.1/33"] {
            assert!(text.parse::<InterfaceAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_range_stays_among_the_hosts_of_its_subnet() {
        for (first, room, last) in [
            ("192.0.2.252/24", 3, "192.0.2.254/24"),
            ("192.0.2.254/23", 257, "192.0.3.254/23"),
            ("192.0.2.254/31", 2, "192.0.2.255/31"),
            ("192.0.2.1/32", 1, "192.0.2.1/32"),
            ("2001:db8::fffe/111", 0x1_0002, "2001:db8::1:ffff/111"),
        ] {
            let first: InterfaceAddress = first.parse().unwrap();
            assert_eq!(first.range(room).unwrap()[room - 1].to_string(), last);
            let refusal = first.range(room + 1).unwrap_err().to_string();
            assert!(refusal.ends_with(&format!("ends after {room}")), "{refusal}");
        }
    }

    #[test]
    fn ipv6_is_read_as_people_write_it() {
        for text in ["fe80::1/64", " FE80:0::0001 / 64", "[fe80::1]/64", "fe80::1%eth0/64"] {
            assert_eq!(text.parse::<InterfaceAddress>().unwrap().to_string(), "fe80::1/64");
        }
        for text in ["2001:db8::1", "2001:db8::1/129", "::1/128", "::/0", "ff02::1/64"] {
            assert!(text.parse::<InterfaceAddress>().is_err(), "{text}");
        }
    }
}
