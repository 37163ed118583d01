//! Questions to the kernel about its interfaces, routes and neighbours. Nothing here changes them.

mod ioctl;
mod message;

use std::net::IpAddr;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::{Attempt, OsError, PrivateFd};
use message::{Attributes, Request, family, ip_of};

/// From `linux/if_link.h` and `linux/rtnetlink.h`.
const IFLA_XDP_ATTACHED: u16 = 2;
const RTA_VIA: u16 = 18;
const RTA_ENCAP: u16 = 22;

/// The lengths of `ifinfomsg`, and of `rtmsg` and `ndmsg`.
const LINK_HEADER: usize = 16;
const HEADER: usize = 12;

/// What an interface is like.
#[derive(Clone, Copy, Debug)]
pub struct LinkInfo {
    /// Its address, if it is an Ethernet interface.
    pub mac: Option<[u8; 6]>,
    /// The most bytes after the link's header.
    pub mtu: usize,
    /// Whether it has an XDP program, in any mode.
    pub has_program: bool,
}

/// A plain way to another host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The index of the interface that it leaves by.
    pub interface: u32,
    /// The host itself, or a router.
    pub next_hop: IpAddr,
}

/// A neighbour whose Ethernet address the kernel knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbour {
    /// That address.
    pub mac: [u8; 6],
    /// Whether the kernel will check it when it next sends there.
    pub is_stale: bool,
}

/// A routing socket. It speaks for the network namespace in which it was made.
#[derive(Debug)]
pub struct Netlink {
    fd: PrivateFd,
    reply: Vec<u8>,
}

impl Netlink {
    /// Needs no privileges.
    pub fn new() -> Result<Self, OsError> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let open = || net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None);
        Ok(Self { fd: PrivateFd::open(open).to("create a routing socket")?, reply: Vec::new() })
    }

    /// Describes the interface with this index.
    pub fn link(&mut self, interface: u32) -> Result<LinkInfo, OsError> {
        let mut header = [0; LINK_HEADER];
        header[4..8].copy_from_slice(&interface.to_ne_bytes());
        let request = Request::new(libc::RTM_GETLINK, &header);
        let (header, attributes) = self.ask::<LINK_HEADER>(request).to("describe an interface")?;
        let is_ethernet = u16::from_ne_bytes([header[2], header[3]]) == libc::ARPHRD_ETHER;
        let xdp = attributes.get(libc::IFLA_XDP).map(Attributes);
        Ok(LinkInfo {
            mac: attributes.array(libc::IFLA_ADDRESS).filter(|_| is_ethernet),
            mtu: attributes.array(libc::IFLA_MTU).map_or(0, u32::from_ne_bytes) as usize,
            has_program: xdp.and_then(|it| it.array(IFLA_XDP_ATTACHED)).is_some_and(|it| it != [0]),
        })
    }

    /// The way that a packet would take. There is none to this host itself, or through a tunnel that
    /// is no interface. A link-local `to` is on the interface `zone`.
    pub fn route(&mut self, from: IpAddr, to: IpAddr, zone: u32) -> Option<Route> {
        let (mut header, bits) = ([0; HEADER], if to.is_ipv4() { 32 } else { 128 });
        header[..3].copy_from_slice(&[family(to), bits, bits]);
        let mut request = Request::new(libc::RTM_GETROUTE, &header)
            .with_ip(libc::RTA_DST, to)
            .with_ip(libc::RTA_SRC, from);
        if matches!(to, IpAddr::V6(to) if to.is_unicast_link_local()) {
            request = request.with(libc::RTA_OIF, &zone.to_ne_bytes());
        }
        let (header, attributes) = self.ask::<HEADER>(request).ok()?;
        // A router of the other family comes after two bytes that name that.
        let router =
            attributes.get(libc::RTA_GATEWAY).or_else(|| attributes.get(RTA_VIA)?.get(2..));
        let route = Route {
            interface: u32::from_ne_bytes(attributes.array(libc::RTA_OIF)?),
            next_hop: router.map_or(Some(to), ip_of)?,
        };
        (header[7] == libc::RTN_UNICAST && attributes.get(RTA_ENCAP).is_none()).then_some(route)
    }

    /// The next hop of `route`, if it has answered.
    pub fn neighbour(&mut self, Route { interface, next_hop }: Route) -> Option<Neighbour> {
        let mut header = [0; HEADER];
        header[0] = family(next_hop);
        header[4..8].copy_from_slice(&interface.to_ne_bytes());
        let request = Request::new(libc::RTM_GETNEIGH, &header).with_ip(libc::NDA_DST, next_hop);
        let (header, attributes) = self.ask::<HEADER>(request).ok()?;
        let is_stale = u16::from_ne_bytes([header[8], header[9]]) == libc::NUD_STALE;
        // The kernel gives an address only in the states in which it would use it.
        Some(Neighbour { mac: attributes.array(libc::NDA_LLADDR)?, is_stale })
    }

    /// Gives the reply's header of `N` bytes, and its attributes.
    fn ask<const N: usize>(
        &mut self,
        request: Request,
    ) -> Result<([u8; N], Attributes<'_>), Errno> {
        // The reply is there when the send returns. What does not fit is not of interest.
        net::send(&self.fd, &request.finish(), SendFlags::empty())?;
        self.reply.resize(16 << 10, 0);
        let (len, _) = net::recv(&self.fd, &mut self.reply[..], RecvFlags::empty())?;
        message::parse(&self.reply[..len])
    }
}
