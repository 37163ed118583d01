//! What an `ioctl` tells of an interface more cheaply or simply than a message does.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;
use rustix::net::netdevice::index_to_name_inlined;

use super::Netlink;
use crate::{Attempt, OsError};

const ETHTOOL_GCHANNELS: u32 = 0x3c;

/// `struct ethtool_channels`.
#[repr(C)]
#[derive(Default)]
struct Channels {
    command: u32,
    most: [u32; 4],
    receive: u32,
    transmit: u32,
    other: u32,
    combined: u32,
}

impl Netlink {
    /// Whether an interface is up and has a carrier. `ENODEV` says that it is gone. It takes none
    /// of the locks that reconfiguring an interface holds.
    pub fn is_running(&self, interface: u32) -> Result<bool, Errno> {
        let mut request = self.request(interface)?;
        // SAFETY: this reads the request's name, and writes its flags.
        let failure = unsafe { libc::ioctl(self.raw(), libc::SIOCGIFFLAGS as _, &mut request) };
        // SAFETY: the flags are initialised, and every bit pattern is a value of them.
        let flags = i32::from(unsafe { request.ifr_ifru.ifru_flags });
        // It fails if the interface was renamed this very moment.
        Ok(failure == 0 && flags & libc::IFF_RUNNING != 0)
    }

    /// How many receive queues an interface uses. A driver that does not tell has one.
    pub fn receive_queues(&self, interface: u32) -> Result<u32, OsError> {
        let mut request = self.request(interface).to("count an interface's queues")?;
        let mut channels = Channels { command: ETHTOOL_GCHANNELS, ..Channels::default() };
        request.ifr_ifru.ifru_data = (&raw mut channels).cast();
        // SAFETY: with this command it reads the request, and writes only the `Channels`.
        unsafe { libc::ioctl(self.raw(), libc::SIOCETHTOOL as _, &mut request) };
        Ok((channels.receive + channels.combined).max(1))
    }

    fn request(&self, interface: u32) -> Result<libc::ifreq, Errno> {
        let name = index_to_name_inlined(&self.fd, interface)?;
        // SAFETY: it holds only integers and raw pointers.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name.iter_mut().zip(name.as_bytes()).for_each(|(to, &byte)| *to = byte as _);
        Ok(request)
    }

    fn raw(&self) -> libc::c_int {
        self.fd.as_fd().as_raw_fd()
    }
}
