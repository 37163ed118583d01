//! An AF_XDP socket, which serves one queue of one interface. No call waits for frames.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::xdp::{
    SocketAddrXdp, SocketAddrXdpFlags as Flags, SocketAddrXdpWithSharedUmem, XDP_PGOFF_RX_RING,
    XDP_PGOFF_TX_RING, XDP_UMEM_PGOFF_COMPLETION_RING, XDP_UMEM_PGOFF_FILL_RING, XdpOptionsFlags,
    XdpRingOffset, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use zerocopy::{FromBytes, IntoBytes};

use super::{Consumer, Layout, Producer, memory};
use crate::{Attempt, Mapping, OsError, PrivateFd};

/// A frame in a receive or transmit ring: `struct xdp_desc`.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes)]
pub struct Descriptor {
    /// Where its first byte is in the UMEM.
    pub offset: u64,
    /// Its bytes.
    pub len: u32,
    options: u32,
}

impl Descriptor {
    /// The ring entry for a whole frame.
    #[inline]
    pub fn entry(offset: u64, len: u32) -> [u64; 2] {
        zerocopy::transmute!(Self { offset, len, options: 0 })
    }

    /// Reads a ring entry.
    #[inline]
    pub fn of(entry: [u64; 2]) -> Self {
        zerocopy::transmute!(entry)
    }

    /// Whether the frame goes on in the next entry.
    #[inline]
    pub fn is_continued(self) -> bool {
        self.options & libc::XDP_PKT_CONTD != 0
    }
}

/// Our ends of a socket's four rings.
#[derive(Debug)]
pub struct Rings {
    /// The offsets of empty buffers.
    pub fill: Producer<1>,
    /// The [`Descriptor`]s of those that the kernel has filled.
    pub received: Consumer<2>,
    /// The [`Descriptor`]s of frames to send.
    pub transmit: Producer<2>,
    /// The offsets of those that the kernel is done with.
    pub completed: Consumer<1>,
}

/// A socket. It is readable while its receive ring holds a frame.
#[derive(Debug)]
pub struct XdpSocket(PrivateFd);

impl XdpSocket {
    /// Makes a socket that has no rings yet.
    pub fn new() -> Result<Self, OsError> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        PrivateFd::open(|| net::socket_with(AddressFamily::XDP, SocketType::RAW, flags, None))
            .map(Self)
            .to("create an AF_XDP socket")
    }

    /// Makes its rings, once. Their sizes are powers of two, and the completion ring's is `transmit`.
    pub fn rings(&self, fill: u32, received: u32, transmit: u32) -> Result<Rings, OsError> {
        let layout = sockopt::set_xdp_umem_fill_ring_size(self, fill)
            .and_then(|()| sockopt::set_xdp_rx_ring_size(self, received))
            .and_then(|()| sockopt::set_xdp_tx_ring_size(self, transmit))
            .and_then(|()| sockopt::set_xdp_umem_completion_ring_size(self, transmit))
            .and_then(|()| sockopt::xdp_mmap_offsets(self))
            .to("make an AF_XDP socket's rings")?;
        Ok(Rings {
            fill: self.map(Producer::new, XDP_UMEM_PGOFF_FILL_RING, layout.fr, fill, 1)?,
            received: self.map(Consumer::new, XDP_PGOFF_RX_RING, layout.rx, received, 2)?,
            transmit: self.map(Producer::new, XDP_PGOFF_TX_RING, layout.tx, transmit, 2)?,
            completed: self.map(
                Consumer::new,
                XDP_UMEM_PGOFF_COMPLETION_RING,
                layout.cr,
                transmit,
                1,
            )?,
        })
    }

    /// Our `end` of the ring at `page`, whose `capacity` entries have `words` words each. It keeps
    /// the socket open.
    fn map<T>(
        &self,
        end: fn(Arc<Mapping>, Layout) -> T,
        page: u64,
        at: XdpRingOffset,
        capacity: u32,
        words: usize,
    ) -> Result<T, OsError> {
        let action = "map an AF_XDP ring";
        let flags = at.flags.ok_or(Errno::INVAL).to(action)?;
        let [producer, consumer, flags, entries] =
            [at.producer, at.consumer, flags, at.desc].map(|offset| offset as usize);
        let len = entries + capacity as usize * words * size_of::<u64>();
        let memory = memory::map(self.as_fd(), page, len).to(action)?;
        Ok(end(Arc::new(memory), Layout { producer, consumer, flags, entries, capacity }))
    }

    /// Makes `memory` its UMEM, in buffers of `chunk` bytes. The kernel pins the pages, so they
    /// may be unmapped at any time. `ENOBUFS` stands for the memlock limit.
    pub fn register(&self, memory: &Mapping, chunk: u32) -> Result<(), OsError> {
        let umem = XdpUmemReg {
            addr: memory.region().as_ptr().expose_provenance() as u64,
            len: memory.region().len() as u64,
            chunk_size: chunk,
            headroom: 0,
            flags: XdpUmemRegFlags::empty(),
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(self, umem).to("register an AF_XDP socket's memory")
    }

    /// Binds the socket that has the UMEM to the first queue. With `zero_copy` the kernel tries
    /// that before it settles for copies. With `chained`, a frame may take several buffers.
    pub fn bind_first(
        &self,
        interface: u32,
        zero_copy: bool,
        chained: bool,
    ) -> Result<(), OsError> {
        let mut flags = Flags::XDP_USE_NEED_WAKEUP;
        flags.set(Flags::XDP_COPY, !zero_copy);
        flags.set(Flags::XDP_USE_SG, chained);
        net::bind(self, &SocketAddrXdp::new(flags, interface, 0)).to(BIND)
    }

    /// Binds it to a further queue, with the UMEM and the mode of `first`.
    pub fn bind_beside(&self, first: &Self, interface: u32, queue: u32) -> Result<(), OsError> {
        let addr = SocketAddrXdp::new(Flags::XDP_SHARED_UMEM, interface, queue);
        net::bind(self, &SocketAddrXdpWithSharedUmem { addr, shared_umem_fd: first.as_fd() })
            .to(BIND)
    }

    /// Whether the NIC itself reads and writes the UMEM.
    pub fn is_zero_copy(&self) -> bool {
        sockopt::xdp_options(self)
            .is_ok_and(|it| it.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY))
    }

    /// The total of frames that found no buffer, or no place in the receive ring.
    pub fn missed(&self) -> u64 {
        sockopt::xdp_statistics(self).map_or(0, |it| it.rx_dropped + it.rx_ring_full.unwrap_or(0))
    }

    /// Has the kernel look at the transmit ring. In copy mode it sends some frames before it
    /// returns: `EAGAIN` says that more are left, and `EBUSY` that it stopped at one that was lost.
    #[inline]
    pub fn wake_sender(&self) -> Result<(), Errno> {
        net::send(self, &[], SendFlags::DONTWAIT).map(drop)
    }

    /// Has the driver look at the fill ring.
    #[inline]
    pub fn wake_receiver(&self) {
        // It fails while the interface is down, and the driver looks when that comes up.
        let _ = net::recv(self, &mut [0_u8; 0], RecvFlags::DONTWAIT);
    }
}

const BIND: &str = "bind an AF_XDP socket to its queue";

impl AsFd for XdpSocket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
