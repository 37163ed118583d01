//! Batched and coalesced receives, and the queue of ICMP errors.

use std::fmt;
use std::net::SocketAddr;

use libc::c_int;
use rustix::io::Errno;

use super::{Control, KernelAddress, UdpSocket, message, outcome};

/// No datagram is longer, nor is anything that the kernel joins from several.
const SLOT: usize = 1 << 16;
const SLOTS: usize = 16;

#[derive(Clone, Copy)]
struct Slot {
    from: KernelAddress,
    /// The size of joined datagrams and the traffic class, in any order. Each takes this space.
    controls: [Control<[u8; 4]>; 2],
    part: libc::iovec,
}

/// Room for what one system call receives.
pub struct ReceiveBuffers {
    bytes: Vec<u8>,
    slots: Vec<Slot>,
    messages: Vec<libc::mmsghdr>,
}

// SAFETY: its pointers are set and used within one call.
unsafe impl Send for ReceiveBuffers {}

impl Default for ReceiveBuffers {
    fn default() -> Self {
        // SAFETY: it holds only integers and raw pointers.
        let slot = unsafe { std::mem::zeroed() };
        Self { bytes: vec![0; SLOTS * SLOT], slots: vec![slot; SLOTS], messages: Vec::new() }
    }
}

impl fmt::Debug for ReceiveBuffers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReceiveBuffers").finish_non_exhaustive()
    }
}

/// An error that a datagram met after it was sent, or on its way out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Report<'a> {
    /// Where the datagram was going.
    pub to: SocketAddr,
    /// What happened to it.
    pub errno: Errno,
    /// With `EMSGSIZE`, the longest IP packet that would have passed.
    pub mtu: usize,
    /// Whether an ICMP message told of it, and not the send itself.
    pub remote: bool,
    /// The start of its payload, as far as that message quoted it.
    pub quote: &'a [u8],
}

impl UdpSocket {
    /// Receives one message or, if `many`, up to 16. Hands over each datagram in them with its
    /// traffic class, and returns their bytes in all.
    ///
    /// An error other than `EAGAIN` tells of a waiting [`Report`].
    #[inline]
    pub fn receive(
        &self,
        buffers: &mut ReceiveBuffers,
        many: bool,
        mut deliver: impl FnMut(SocketAddr, &mut [u8], u8),
    ) -> Result<usize, Errno> {
        let ReceiveBuffers { bytes, slots, messages } = buffers;
        let offered = slots.iter_mut().zip(bytes.chunks_exact_mut(SLOT));
        messages.clear();
        messages.extend(offered.take(if many { SLOTS } else { 1 }).map(|(slot, bytes)| {
            slot.part = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: SLOT };
            let parts = std::slice::from_mut(&mut slot.part);
            message(&mut slot.from, parts, Some(&raw mut slot.controls))
        }));
        let (fd, first) = (self.raw(), messages.as_mut_ptr());
        let count = if many {
            // SAFETY: there are that many messages, and each points to a slot of its own.
            outcome(unsafe { libc::syscall(libc::SYS_recvmmsg, fd, first, SLOTS, 0, 0usize) })?
        } else {
            // SAFETY: the message starts with its `msghdr`, which points to the first slot.
            let len = outcome(unsafe { libc::syscall(libc::SYS_recvmsg, fd, first, 0) })?;
            messages[0].msg_len = len as u32;
            1
        };
        let mut total = 0;
        for ((message, slot), bytes) in
            messages[..count].iter().zip(slots).zip(bytes.chunks_mut(SLOT))
        {
            let (from, bytes) = (slot.from.get(), &mut bytes[..message.msg_len as usize]);
            let (mut segment, mut class) = (0, 0);
            let written = message.msg_hdr.msg_controllen.div_ceil(size_of::<Control<c_int>>() as _);
            for Control { header, data } in slot.controls.iter().take(written as _) {
                match header.cmsg_level {
                    libc::SOL_UDP => segment = c_int::from_ne_bytes(*data),
                    libc::SOL_IP => class = data[0],
                    _ => class = c_int::from_ne_bytes(*data) as u8,
                }
            }
            if segment > 0 {
                bytes.chunks_mut(segment as usize).for_each(|one| deliver(from, one, class));
            } else {
                deliver(from, bytes, class);
            }
            total += bytes.len();
        }
        Ok(total)
    }

    /// Receives one datagram, for less than [`receive`](Self::receive) costs. It cannot tell the
    /// traffic class, nor take apart what the kernel has [joined](Self::coalesce).
    #[inline]
    pub fn receive_one<'a>(
        &self,
        buffers: &'a mut ReceiveBuffers,
    ) -> Result<(SocketAddr, &'a mut [u8]), Errno> {
        let (room, mut from) = (&mut buffers.bytes[..SLOT], KernelAddress::default());
        let (fd, mut size) = (self.raw(), size_of_val(&from) as libc::socklen_t);
        // SAFETY: each pointer comes with the length of what it points to.
        let len = outcome(unsafe {
            libc::syscall(libc::SYS_recvfrom, fd, room.as_mut_ptr(), SLOT, 0, &mut from, &mut size)
        })?;
        Ok((from.get(), &mut room[..len]))
    }

    /// Takes the oldest waiting report, and puts what fits of its quote in `room`.
    pub fn report<'a>(&self, room: &'a mut [u8]) -> Option<Report<'a>> {
        let (mut to, mut controls) = (KernelAddress::default(), [0u64; 32]);
        let mut parts = [libc::iovec { iov_base: room.as_mut_ptr().cast(), iov_len: room.len() }];
        let mut header = message(&mut to, &mut parts, Some(&raw mut controls)).msg_hdr;
        // SAFETY: the header points to `to`, `room` and `controls`, and gives their sizes.
        let received = unsafe {
            libc::syscall(libc::SYS_recvmsg, self.raw(), &mut header, libc::MSG_ERRQUEUE)
        };
        let quoted = outcome(received).ok()?.min(room.len());
        // SAFETY: the kernel has filled `controls`, which has room for all that it adds, and the
        // macros stay within that. A message of either kind starts with a `sock_extended_err`.
        let error = unsafe {
            let first = libc::CMSG_FIRSTHDR(&header);
            let next = |&last: &*mut libc::cmsghdr| {
                (!last.is_null()).then(|| libc::CMSG_NXTHDR(&header, last))
            };
            let kinds = [(libc::SOL_IP, libc::IP_RECVERR), (libc::SOL_IPV6, libc::IPV6_RECVERR)];
            let found = std::iter::successors(Some(first), next)
                .take_while(|control| !control.is_null())
                .find(|&control| kinds.contains(&((*control).cmsg_level, (*control).cmsg_type)))?;
            libc::CMSG_DATA(found).cast::<libc::sock_extended_err>().read_unaligned()
        };
        Some(Report {
            to: to.get(),
            errno: Errno::from_raw_os_error(error.ee_errno.clamp(1, 4095) as i32),
            mtu: error.ee_info as usize,
            remote: matches!(error.ee_origin, libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6),
            quote: &room[..quoted],
        })
    }
}
