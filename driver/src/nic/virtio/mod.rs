//! The virtio-net driver (virtio 1.2, section 5.1), for modern devices on PCI or vhost-user.

#[cfg(all(test, feature = "loom"))]
mod orderings;
mod pci;
mod queues;
mod ring;
mod transport;
mod vhost_socket;
mod vhost_user;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

pub(crate) use pci::Pci;
use queues::{Lent, RxQueue, TxQueue};
use ring::{MAX_LEN, NEXT, RING_BYTES, SplitRing, WRITE};
use transport::{Transport, feature};
pub(crate) use vhost_user::VhostUser;

use crate::frame::driver::Driver;
use crate::frame::{LinkState, Mac, Nic, NicConfig, NicInfo};
use crate::{Dma, Error};

/// The spec's least receive buffer, without its header.
const MIN_BUFFER_LEN: usize = 1514;
const CONTROL_TIME: Duration = Duration::from_secs(5);
/// The class and number of the command that sets how many queue pairs are in use.
const SET_QUEUE_PAIRS: [u8; 2] = [4, 0];

struct VirtioNet<T> {
    transport: T,
    info: NicInfo,
    rx: Vec<RxQueue>,
    tx: Vec<TxQueue>,
    control: Option<SplitRing>,
    /// A page for control commands, and then the rings.
    memory: Dma,
}

/// Resets a device, and starts it as `config` says.
pub(crate) fn open(mut transport: impl Transport, config: &NicConfig) -> Result<Nic, Error> {
    let offer = transport.reset()?;
    if offer.features & feature::VERSION_1 == 0 {
        return Err(Error::Unsupported("virtio 1.0; in QEMU, give it disable-modern=off"));
    }
    config.check_queues(offer.queue_pairs.into())?;
    config.check_mtu(offer.mtu.unwrap_or(u16::MAX).into())?;
    let when = |wanted: bool, features: u64| if wanted { features } else { 0 };
    let features = offer.features
        & (feature::VERSION_1
            | when(config.checksum_offload, feature::CSUM | feature::GUEST_CSUM)
            | when(config.queues > 1, feature::MQ | feature::CTRL_VQ)
            // To accept it is to promise buffers of that size.
            | when(offer.mtu.map(usize::from) == Some(config.mtu), feature::MTU));
    transport.accept(features)?;

    let memory = transport.dma_alloc(4096 + (2 * config.queues + 1) * RING_BYTES)?;
    let mut offsets = (4096..).step_by(RING_BYTES);
    let mut ring = |index: u16| {
        let len = transport.max_ring_len(index).min(MAX_LEN).min(config.ring_len as u16);
        if len < 2 {
            return Err(Error::Misbehaved("a virtqueue is missing"));
        }
        let offset = offsets.next().expect("the range has no end");
        Ok(SplitRing::new(&memory, offset, index, 1 << len.ilog2()))
    };
    let buffer_len = config.max_frame_len().max(MIN_BUFFER_LEN);
    let checksums = features & feature::GUEST_CSUM != 0;
    let (mut rx, mut tx) = (Vec::new(), Vec::new());
    for pair in 0..config.queues as u16 {
        rx.push(RxQueue { lent: Lent::new(ring(2 * pair)?), buffer_len, checksums });
        tx.push(TxQueue(Lent::new(ring(2 * pair + 1)?)));
    }
    let has_control = features & feature::CTRL_VQ != 0;
    let control = has_control.then(|| ring(2 * offer.queue_pairs)).transpose()?;
    let info = NicInfo {
        driver: "virtio-net",
        mac: offer.mac.map_or_else(random_mac, Ok)?,
        tx_checksum: features & feature::CSUM != 0,
        rx_checksum: checksums,
    };
    Nic::new(VirtioNet { transport, info, rx, tx, control, memory }, config)
}

/// A locally administered unicast address.
fn random_mac() -> Result<Mac, Error> {
    let [a, b, c, d, e, ..] = tagwire_os::random()?.to_le_bytes();
    Ok(Mac([2, a, b, c, d, e]))
}

impl<T: Transport> VirtioNet<T> {
    /// Without this command a device uses only the first pair.
    fn enable_queue_pairs(&mut self) -> Result<(), Error> {
        let Some(control) = &mut self.control else { return Ok(()) };
        let [class, command] = SET_QUEUE_PAIRS;
        let [low, high] = (self.rx.len() as u16).to_le_bytes();
        let mut answer = [0xff];
        self.memory.region().write(0, &[class, command, low, high, answer[0]][..]);
        control.describe(0, self.memory.iova(), 4, NEXT);
        control.describe(1, self.memory.iova() + 4, 1, WRITE);
        control.offer(0);
        publish(&mut self.transport, control);
        let deadline = Instant::now() + CONTROL_TIME;
        loop {
            let expired = Instant::now() > deadline;
            if control.take_used()?.is_some() {
                break;
            }
            self.transport.link()?;
            if expired {
                return Err(Error::Timeout("answer a control command"));
            }
            self.transport.step();
            std::thread::yield_now();
        }
        self.memory.region().read(4, &mut answer);
        if answer == [0] { Ok(()) } else { Err(Error::Misbehaved("it refused its own queues")) }
    }
}

#[inline]
fn publish(transport: &mut impl Transport, ring: &mut SplitRing) {
    if ring.publish() {
        transport.notify(ring.index());
    }
}

impl<T: Transport> Driver for VirtioNet<T> {
    type Tx = TxQueue;
    type Rx = RxQueue;

    const DMA_CHUNK: usize = T::DMA_CHUNK;

    #[inline]
    fn info(&self) -> NicInfo {
        self.info
    }

    fn buffer_len(&self) -> usize {
        self.rx[0].buffer_len
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        self.transport.dma_alloc(len)
    }

    fn start(&mut self) -> Result<(), Error> {
        let pairs = self.rx.iter().zip(&self.tx);
        let rings: Vec<_> = pairs
            .flat_map(|(rx, tx)| [rx.lent.ring.layout(true), tx.0.ring.layout(false)])
            .chain(self.control.iter().map(|ring| ring.layout(false)))
            .collect();
        self.transport.start(&rings)?;
        self.enable_queue_pairs()
    }

    fn stop(&mut self) {
        self.transport.stop();
    }

    #[inline]
    fn tx(&mut self, queue: usize) -> &mut TxQueue {
        &mut self.tx[queue]
    }

    #[inline]
    fn rx(&mut self, queue: usize) -> &mut RxQueue {
        &mut self.rx[queue]
    }

    #[inline]
    fn tx_doorbell(&mut self, queue: usize) {
        publish(&mut self.transport, &mut self.tx[queue].0.ring);
    }

    #[inline]
    fn rx_doorbell(&mut self, queue: usize) {
        publish(&mut self.transport, &mut self.rx[queue].lent.ring);
    }

    #[inline]
    fn step(&mut self) {
        self.transport.step();
    }

    fn link(&mut self) -> Result<LinkState, Error> {
        self.transport.link()
    }

    fn interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        self.transport.interrupt()
    }

    fn set_interrupt(&mut self, on: bool) {
        if on {
            self.transport.acknowledge();
        }
        self.rx.iter().for_each(|rx| rx.lent.ring.set_interrupt(on));
    }
}
