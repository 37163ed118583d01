//! The layout of netlink's messages: `nlmsghdr`, a header of the request's kind, and attributes.

use std::net::IpAddr;

use rustix::io::Errno;

const NLMSGHDR: usize = 16;
/// An attribute's length and type, and the multiple to which its value is padded.
const NLATTR: usize = 4;

pub struct Request(Vec<u8>);

impl Request {
    pub fn new(kind: u16, header: &[u8]) -> Self {
        let flags = libc::NLM_F_REQUEST as u16;
        Self([&[0; 4][..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], header].concat())
    }

    pub fn with(mut self, kind: u16, value: &[u8]) -> Self {
        self.0.extend(((NLATTR + value.len()) as u16).to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(NLATTR), 0);
        self
    }

    pub fn with_ip(self, kind: u16, ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(ip) => self.with(kind, &ip.octets()),
            IpAddr::V6(ip) => self.with(kind, &ip.octets()),
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        let len = self.0.len() as u32;
        self.0[..4].copy_from_slice(&len.to_ne_bytes());
        self.0
    }
}

/// Splits a reply into its header of `N` bytes and its attributes, or gives the error that it is.
pub fn parse<const N: usize>(reply: &[u8]) -> Result<([u8; N], Attributes<'_>), Errno> {
    let (head, body) = reply.split_first_chunk::<NLMSGHDR>().ok_or(Errno::BADMSG)?;
    if u16::from_ne_bytes([head[4], head[5]]) == libc::NLMSG_ERROR as u16 {
        let error = i32::from_ne_bytes(*body.first_chunk().ok_or(Errno::BADMSG)?);
        return Err(Errno::from_raw_os_error(error.saturating_neg().clamp(1, 4095)));
    }
    let (header, attributes) = body.split_first_chunk().ok_or(Errno::BADMSG)?;
    Ok((*header, Attributes(attributes)))
}

#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The value of the first attribute of this kind.
    pub fn get(mut self, kind: u16) -> Option<&'a [u8]> {
        loop {
            let &[a, b, c, d] = self.0.first_chunk()?;
            let len = usize::from(u16::from_ne_bytes([a, b]));
            let value = self.0.get(NLATTR..len)?;
            if u16::from_ne_bytes([c, d]) & libc::NLA_TYPE_MASK as u16 == kind {
                return Some(value);
            }
            self.0 = self.0.get(len.next_multiple_of(NLATTR)..)?;
        }
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.try_into().ok()
    }
}

pub fn family(ip: IpAddr) -> u8 {
    (if ip.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 }) as u8
}

pub fn ip_of(bytes: &[u8]) -> Option<IpAddr> {
    let ipv6 = || <[u8; 16]>::try_from(bytes).map(IpAddr::from);
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| ipv6()).ok()
}
