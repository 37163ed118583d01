//! `xdp:INTERFACE`: a NIC that stays Linux's, whose driver hands us our frames through AF_XDP.
//!
//! Each receive queue has a socket, and all share one UMEM, which is the frame pool. An XDP
//! program picks out our frames.

mod checks;
mod interface;
#[cfg(all(test, feature = "loom"))]
mod orderings;
mod program;
mod rings;

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use tagwire_os::netlink::Netlink;
use tagwire_os::xdp::HEADROOM;
use tagwire_os::xdp::bpf::{Attachment, ByteMap, Program, SocketMap};
use tagwire_os::{Listener, Mapping, OsError, Poller, SharedFile};

use crate::frame::driver::{Driver, Layout};
use crate::frame::{LinkState, Nic, NicInfo};
use crate::{Dma, Error, Options};
pub use checks::{Obstacle, Unavailable};
use checks::{patiently, refusal};
pub use interface::KernelInterface;
pub(crate) use interface::Settings;
use interface::{LARGEST_MTU, take_ether_type};
use program::Traffic;
use rings::{CHUNK, Rx, Tx};

const ZERO_COPY: &str = "AF_XDP in zero-copy mode";

/// Which mode an `xdp:` NIC got.
pub(crate) fn is_zero_copy(nic: &Nic) -> bool {
    nic.info().driver == ZERO_COPY
}

/// Opens an interface for raw frames.
pub(crate) fn open_for_frames(name: &str, options: &mut Options) -> Result<Nic, Error> {
    let interface = KernelInterface::find(name)?;
    let (settings, kind) = (interface.settings(options)?, take_ether_type(options)?);
    // Attaching a program resets some NICs, so a mistake must be found first.
    options.clone().finish()?;
    Ok(open(&interface, Traffic::EtherType(kind), settings)?.0)
}

/// Opens an interface for UDP packets to `ip`. It has no port yet.
pub(crate) fn open_for_ports(
    interface: &KernelInterface,
    ip: IpAddr,
    settings: Settings,
) -> Result<(Nic, Arc<Steering>), Error> {
    open(interface, Traffic::Udp(ip), settings)
}

fn open(
    interface: &KernelInterface,
    traffic: Traffic,
    settings: Settings,
) -> Result<(Nic, Arc<Steering>), Error> {
    let obstacles = interface.obstacles(settings.config);
    if !obstacles.is_empty() {
        return Err(interface.unavailable(obstacles));
    }
    let explain =
        |error| refusal(error).map_or_else(Error::Os, |it| interface.unavailable(vec![it]));
    let attempt = |settings: Settings| {
        let (tx, rx) = rings::open(interface.queues, settings.config.ring_len).map_err(explain)?;
        let steering = Arc::new(Steering::load(interface, traffic).map_err(explain)?);
        let driver = Xdp {
            attachment: None,
            tx,
            rx,
            steering: Arc::clone(&steering),
            umem: None,
            mode: Mode::Copy,
            is_armed: false,
            netlink: Netlink::new()?,
            interface: interface.clone(),
            settings,
        };
        Ok((Nic::new(driver, &settings.config)?, steering))
    };
    match attempt(settings) {
        // The driver had zero-copy for the first queue, but not for all.
        Err(Error::XdpUnavailable(found))
            if found.obstacles == [Obstacle::NoZeroCopy] && settings.zero_copy.is_none() =>
        {
            attempt(Settings { zero_copy: Some(false), ..settings })
        }
        opened => opened,
    }
}

/// What decides where a frame goes, and who hears of it.
#[derive(Debug)]
pub(crate) struct Steering {
    program: Program,
    ports: ByteMap,
    sockets: SocketMap,
    /// The NIC's interrupt. Its own sockets are in it with the key zero, and only while it is armed,
    /// since each frame would otherwise cost the kernel a call.
    pub wakers: Poller,
}

impl Steering {
    fn load(interface: &KernelInterface, traffic: Traffic) -> Result<Self, OsError> {
        let (ports, sockets) = (ByteMap::new()?, SocketMap::new(interface.queues)?);
        let code = program::assemble(interface, traffic, &ports, &sockets);
        let program = match Program::load(&code, interface.mtu > LARGEST_MTU) {
            // Before Linux 5.18.
            Err(error) if error.errno() == Errno::INVAL => Program::load(&code, false),
            loaded => loaded,
        }?;
        Ok(Self { program, ports, sockets, wakers: Poller::new()? })
    }

    /// Takes the packets for a UDP port from the kernel, or gives them back.
    pub(crate) fn redirect(&self, port: u16, is_ours: bool) {
        program::mark(&self.ports, port, is_ours);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    /// The NIC reads and writes the UMEM.
    ZeroCopy,
    /// The driver runs the program, and the kernel copies.
    Copy,
    /// The driver knows nothing of XDP.
    Generic,
}

struct Xdp {
    // Fields drop in order: the program goes before the sockets that it redirects to.
    attachment: Option<(Attachment, Option<Listener>)>,
    tx: Tx,
    rx: Rx,
    steering: Arc<Steering>,
    umem: Option<Arc<Mapping>>,
    mode: Mode,
    is_armed: bool,
    netlink: Netlink,
    interface: KernelInterface,
    settings: Settings,
}

impl Xdp {
    fn refuse(&self, obstacle: Obstacle) -> Error {
        self.interface.unavailable(vec![obstacle])
    }

    /// In the driver if that takes it, and tells whether it did.
    fn attach(&mut self) -> Result<bool, Error> {
        const TAKEN: [Errno; 2] = [Errno::BUSY, Errno::EXIST];
        let attach = |native| self.steering.program.attach(self.interface.index, native);
        let attached = patiently(&TAKEN, || match attach(true) {
            Err(error) if !TAKEN.contains(&error.errno()) => {
                log!(DEBUG, "the driver takes no XDP program: {error}");
                Ok((attach(false)?, false))
            }
            attached => Ok((attached?, true)),
        });
        let (attachment, is_native) = attached.map_err(|error| match error.errno() {
            errno if TAKEN.contains(&errno) => self.refuse(self.interface.occupant()),
            _ => error.into(),
        })?;
        self.attachment = Some((attachment, self.interface.nameplate().ok()));
        Ok(is_native)
    }

    /// Binds each socket to its queue, and tells whether they are zero-copy.
    fn bind(&self, zero_copy: bool) -> Result<bool, Error> {
        let (index, sockets) = (self.interface.index, Vec::from_iter(self.rx.sockets()));
        // The kernel's own frames pass through our buffers, and these need more than one.
        let chained = zero_copy && self.interface.mtu > LARGEST_MTU;
        for (queue, socket) in (0..).zip(&sockets) {
            let bound = patiently(&[Errno::BUSY], || match queue {
                0 => match socket.bind_first(index, zero_copy, chained) {
                    // Before Linux 6.6.
                    Err(error) if chained && error.errno() == Errno::INVAL => {
                        socket.bind_first(index, false, false)
                    }
                    bound => bound,
                },
                _ => socket.bind_beside(sockets[0], index, queue),
            });
            bound.map_err(|error| match error.errno() {
                Errno::BUSY => self.refuse(Obstacle::QueueTaken),
                _ if sockets[0].is_zero_copy() => self.refuse(Obstacle::NoZeroCopy),
                _ => error.into(),
            })?;
            self.steering.sockets.set(queue, socket)?;
        }
        Ok(sockets[0].is_zero_copy())
    }
}

impl Driver for Xdp {
    type Tx = Tx;
    type Rx = Rx;

    const DMA_CHUNK: usize = usize::MAX;
    // A zero-copy driver with no buffers would lose the kernel's frames too.
    const STARTS_FILLED: bool = true;

    #[inline]
    fn info(&self) -> NicInfo {
        let driver = match self.mode {
            Mode::ZeroCopy => ZERO_COPY,
            Mode::Copy => "AF_XDP in copy mode",
            Mode::Generic => "AF_XDP in generic copy mode",
        };
        NicInfo { driver, mac: self.interface.mac, tx_checksum: false, rx_checksum: false }
    }

    fn buffer_len(&self) -> usize {
        CHUNK - HEADROOM
    }

    fn layout(&self) -> Layout {
        Layout { stride: CHUNK, headroom: HEADROOM }
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        let len = len.next_multiple_of(rustix::param::page_size());
        let umem = self.umem.insert(Arc::new(SharedFile::new("tagwire-umem", len)?.map()?));
        // The kernel pins the pages, and frees them only when no driver can write to them.
        Ok(Dma::new(Arc::clone(umem), 0, ()))
    }

    fn start(&mut self) -> Result<(), Error> {
        let (first, umem) =
            self.rx.sockets().next().zip(self.umem.as_ref()).expect("both are made");
        patiently(&[Errno::NOBUFS], || first.register(umem, CHUNK as u32)).map_err(|error| {
            match error.errno() {
                Errno::NOBUFS => self.refuse(Obstacle::MemoryInUse(umem.region().len())),
                _ => error.into(),
            }
        })?;
        let is_native = self.attach()?;
        self.mode = match self.bind(is_native && self.settings.zero_copy != Some(false))? {
            true => Mode::ZeroCopy,
            false if self.settings.zero_copy == Some(true) => {
                return Err(self.refuse(Obstacle::NoZeroCopy));
            }
            false if is_native => Mode::Copy,
            false => Mode::Generic,
        };
        self.rx.wake();
        let KernelInterface { name, queues, .. } = &self.interface;
        log!(INFO, "xdp:{name} uses {} on {queues} queues", self.info().driver);
        Ok(())
    }

    fn stop(&mut self) {
        self.attachment = None;
    }

    #[inline]
    fn tx(&mut self, _: usize) -> &mut Tx {
        &mut self.tx
    }

    #[inline]
    fn rx(&mut self, queue: usize) -> &mut Rx {
        assert!(queue == 0, "an xdp: NIC shows one queue");
        &mut self.rx
    }

    fn rx_capacity(&mut self) -> usize {
        self.settings.config.ring_len
    }

    #[inline]
    fn tx_doorbell(&mut self, _: usize) {
        self.tx.doorbell();
    }

    #[inline]
    fn rx_doorbell(&mut self, _: usize) {
        self.rx.doorbell(self.mode == Mode::ZeroCopy);
    }

    #[inline]
    fn step(&mut self) {
        self.tx.catch_up();
    }

    fn link(&mut self) -> Result<LinkState, Error> {
        let up = self.netlink.is_running(self.interface.index).map_err(|_| Error::Unplugged)?;
        Ok(LinkState { up, speed: None })
    }

    fn missed(&mut self) -> u64 {
        self.rx.sockets().map(|socket| socket.missed()).sum()
    }

    fn interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        Some(self.steering.wakers.as_fd())
    }

    fn set_interrupt(&mut self, on: bool) {
        if std::mem::replace(&mut self.is_armed, on) == on {
            return;
        }
        for socket in self.rx.sockets() {
            if !on {
                self.steering.wakers.remove(socket);
            } else if let Err(error) = self.steering.wakers.add(socket, 0) {
                log!(WARN, "a frame may not wake this process: {error}");
            }
        }
    }
}
