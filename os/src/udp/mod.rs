//! UDP sockets that move many datagrams in one system call. No call blocks.
#![allow(unsafe_code)]

mod address;
mod interfaces;
mod receive;
mod send;

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use libc::{c_int, c_long};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

pub use interfaces::{Interface, interfaces};
pub use receive::{ReceiveBuffers, Report};
pub use send::SendScratch;

use crate::{Attempt, OsError, PrivateFd};
use address::KernelAddress;

/// ECT(0), in IPv4's type of service or IPv6's traffic class (RFC 3168).
const ECN_CAPABLE: c_int = 2;

/// A bound socket that hears of ICMP errors, never fragments, and takes part in ECN.
#[derive(Debug)]
pub struct UdpSocket {
    fd: PrivateFd,
    local: SocketAddr,
    /// The index of the interface on which link-local peers are.
    zone: u32,
}

impl UdpSocket {
    /// Binds to `address`, with buffers as near to `buffer` bytes as this process may have. Given
    /// an `interface`, it gets only what comes in by that, or from this host. Link-local peers are
    /// in the zone of `address`, whether or not that is link-local itself.
    pub fn bind(
        address: SocketAddr,
        interface: Option<&str>,
        buffer: usize,
    ) -> Result<Self, OsError> {
        let mut socket = Self { fd: create(address)?, local: address, zone: zone(address) };
        if let Some(name) = interface {
            socket.filter(name).to("confine a UDP socket to its interface")?;
        }
        net::bind(&socket, &address).to("bind a UDP socket")?;
        socket.local =
            net::getsockname(&socket).and_then(TryInto::try_into).to("name a UDP socket")?;
        socket.prepare(buffer)
    }

    /// A socket on a free port of the same address, with the least buffers.
    pub fn on_another_port(&self) -> Result<Self, OsError> {
        Self::bind(self.in_zone(self.local.ip(), 0), None, 0)
    }

    /// A socket on the same address and port, with a send buffer of its own. It is connected to
    /// `anchor`, so all that comes from elsewhere still reaches this one, ICMP errors too.
    /// `others` are the siblings that are open.
    pub fn sibling(&self, anchor: &Self, others: &[&Self]) -> Result<Self, OsError> {
        let sibling = Self { fd: create(self.local)?, ..*self };
        // Only for this moment, and only this user's sockets, can share the port.
        let all = [&[self, &sibling], others].concat();
        let share = |on| all.iter().try_for_each(|it| sockopt::set_socket_reuseport(it, on));
        let bound = share(true)
            .and_then(|()| net::bind(&sibling, &self.local))
            .and_then(|()| net::connect(&sibling, &anchor.local));
        share(false).and(bound).to("open a further socket on a UDP port")?;
        sibling.prepare(sockopt::socket_send_buffer_size(self).unwrap_or(0) / 2)
    }

    /// The memory of what it has sent that is still in this machine's queues.
    pub fn unsent(&self) -> usize {
        let mut bytes: c_int = 0;
        // SAFETY: this request writes one `int`.
        unsafe { libc::ioctl(self.raw(), libc::TIOCOUTQ, &mut bytes) };
        bytes as usize
    }

    /// An address in this socket's zone.
    fn in_zone(&self, ip: IpAddr, port: u16) -> SocketAddr {
        match ip {
            IpAddr::V4(_) => SocketAddr::new(ip, port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.zone).into(),
        }
    }

    /// `SO_BINDTODEVICE` would also choose the way out, even to this host's other addresses.
    fn filter(&self, interface: &str) -> Result<(), Errno> {
        use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET};
        /// The index of `lo` in every network namespace.
        const LOOPBACK: u32 = 1;
        let step = |code: u32, jt, k| libc::sock_filter { code: code as u16, jt, jf: 0, k };
        let mut steps = [
            step(BPF_LD | BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32),
            step(BPF_JMP | BPF_JEQ, 2, net::netdevice::name_to_index(self, interface)?),
            step(BPF_JMP | BPF_JEQ, 1, LOOPBACK),
            step(BPF_RET, 0, 0),
            step(BPF_RET, 0, u32::MAX),
        ];
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        self.set(libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, program)
    }

    fn prepare(self, buffer: usize) -> Result<Self, OsError> {
        use libc::*;
        let (level, [errors, discovery, class, get_class]) = match self.local {
            SocketAddr::V4(_) => (SOL_IP, [IP_RECVERR, IP_MTU_DISCOVER, IP_TOS, IP_RECVTOS]),
            SocketAddr::V6(_) => {
                (SOL_IPV6, [IPV6_RECVERR, IPV6_MTU_DISCOVER, IPV6_TCLASS, IPV6_RECVTCLASS])
            }
        };
        self.set(level, errors, 1).to("ask for ICMP errors")?;
        // Whatever the kernel has heard of the path: it believes any ICMP error, and the transport
        // does not. The value is the same for both families.
        self.set(level, discovery, IP_PMTUDISC_PROBE).to("ask for path MTU discovery")?;
        // Only a socket that sees the marks may ask for them. Some sandboxes have neither option.
        let _ = self.set(level, get_class, 1).and_then(|()| self.set(level, class, ECN_CAPABLE));
        let buffer: c_int = buffer.try_into().unwrap_or(c_int::MAX);
        for (privileged, capped) in
            [(libc::SO_RCVBUFFORCE, libc::SO_RCVBUF), (libc::SO_SNDBUFFORCE, libc::SO_SNDBUF)]
        {
            self.set(libc::SOL_SOCKET, privileged, buffer)
                .or_else(|_| self.set(libc::SOL_SOCKET, capped, buffer))
                .to("size a socket's buffers")?;
        }
        Ok(self)
    }

    /// The address that it is bound to.
    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// The payload bytes that its receive buffer holds. The kernel reports twice that, to allow
    /// for its own overhead.
    pub fn receive_buffer(&self) -> usize {
        sockopt::socket_recv_buffer_size(&self.fd).unwrap_or(0) / 2
    }

    /// Whether the kernel can cut one message into many datagrams (GSO).
    pub fn can_segment(&self) -> bool {
        self.set(libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok()
    }

    /// Lets the kernel join datagrams from one sender (GRO) or not, and tells whether it can.
    pub fn coalesce(&self, is_on: bool) -> bool {
        self.set(libc::SOL_UDP, libc::UDP_GRO, c_int::from(is_on)).is_ok()
    }

    /// The MTU of the kernel's route to `peer`. Nothing is sent.
    pub fn path_mtu(&self, peer: IpAddr) -> Result<usize, OsError> {
        let probe = create(self.local)?;
        net::bind(&probe, &self.in_zone(self.local.ip(), 0)).to("bind a UDP socket")?;
        net::connect(&probe, &self.in_zone(peer, self.local.port())).to("find a route")?;
        let mtu = if peer.is_ipv4() { sockopt::ip_mtu(&probe) } else { sockopt::ipv6_mtu(&probe) };
        mtu.map(|mtu| mtu as usize).to("read a route's MTU")
    }

    fn set<T>(&self, level: c_int, name: c_int, value: T) -> Result<(), Errno> {
        let (value, len) = ((&raw const value).cast(), size_of::<T>() as libc::socklen_t);
        // SAFETY: `value` points to `len` bytes, and the kernel only reads them.
        outcome(unsafe { libc::setsockopt(self.raw(), level, name, value, len) }.into()).map(drop)
    }

    #[inline]
    fn raw(&self) -> c_int {
        self.fd.as_fd().as_raw_fd()
    }
}

impl AsFd for UdpSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

fn zone(address: SocketAddr) -> u32 {
    if let SocketAddr::V6(address) = address { address.scope_id() } else { 0 }
}

fn create(like: SocketAddr) -> Result<PrivateFd, OsError> {
    let family = if like.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    PrivateFd::open(|| net::socket_with(family, SocketType::DGRAM, flags, None))
        .to("create a UDP socket")
}

#[inline]
pub(crate) fn outcome(result: c_long) -> Result<usize, Errno> {
    usize::try_from(result)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}

/// One control message, laid out as `CMSG_DATA` and `CMSG_SPACE` would.
#[repr(C)]
#[derive(Clone, Copy)]
struct Control<T> {
    header: libc::cmsghdr,
    data: T,
}

/// The header of a message with this address, data and control space.
#[inline]
fn message<T>(
    address: *mut KernelAddress,
    parts: *mut [libc::iovec],
    control: Option<*mut T>,
) -> libc::mmsghdr {
    // SAFETY: it holds only integers and raw pointers.
    let mut message: libc::mmsghdr = unsafe { std::mem::zeroed() };
    let header = &mut message.msg_hdr;
    (header.msg_name, header.msg_namelen) = (address.cast(), size_of::<KernelAddress>() as _);
    (header.msg_iov, header.msg_iovlen) = (parts.cast(), parts.len() as _);
    if let Some(control) = control {
        (header.msg_control, header.msg_controllen) = (control.cast(), size_of::<T>() as _);
    }
    message
}
