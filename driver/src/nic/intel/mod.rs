//! What Intel's gigabit controllers have in common: reset, link, rings and counters.
//!
//! [`Chip`] is the rest, which `e1000e` and `igb` each supply.

#[cfg(test)]
pub(super) mod model;
#[cfg(all(test, feature = "loom"))]
mod orderings;
pub(super) mod phy;
pub(super) mod registers;
pub(super) mod ring;
#[cfg(test)]
mod tests;

use std::os::fd::BorrowedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use registers::*;
use ring::{Rx, Tx};

use crate::bus::Bus;
use crate::frame::checksum::ChecksumRequest;
use crate::frame::driver::Driver;
use crate::frame::{LinkState, Mac, NicConfig, NicInfo};
use crate::{Dma, Error};

pub(super) const CRC_LEN: usize = 4;

/// The offset of the checksum in a TCP header.
pub(super) const TCP_CHECKSUM: usize = 16;

/// How long starting waits for a link. Gigabit copper negotiates for about three seconds.
const NEGOTIATION: Duration = Duration::from_secs(5);

/// How long the 40 KiB that a chip can hold take to leave it at 100 Mb/s.
pub(super) const DRAIN: Duration = Duration::from_millis(4);

/// What differs between controllers.
pub(crate) trait Chip: Send + 'static {
    const NAME: &'static str;
    const MAX_QUEUES: usize;
    /// Registers, and bits in them that `prepare` may set and that no reset clears.
    const BORROWED: &[(usize, u32)] = &[];

    /// The size of receive buffer to use for frames of `frame_len` bytes with their CRC.
    fn buffer_len(frame_len: usize) -> usize;

    /// Starts a software reset.
    fn reset(bus: &mut impl Bus) -> Result<(), Error>;

    /// Does what the chip needs after a reset, and powers its PHY up.
    fn prepare(bus: &mut impl Bus) -> Result<(), Error>;

    /// Sets up the queues, with `install` to tell the chip of one's rings, and their interrupt.
    /// Enables the receiver and the transmitter with [`enable`].
    fn start<B: Bus>(
        bus: &mut B,
        config: &NicConfig,
        install: impl Fn(&mut B, usize),
    ) -> Result<(), Error>;

    /// The type and lengths in the second word of the descriptor for a frame of `len` bytes.
    fn data_descriptor(len: usize) -> u64;

    /// The descriptor that tells the chip where the checksums of frames like this one go.
    fn context_descriptor(request: ChecksumRequest, frame: &[u8]) -> [u64; 2];

    /// Forgets earlier frames and unmasks MSI-X vector 0, or masks it.
    fn set_interrupt(bus: &mut impl Bus, on: bool);

    /// The frames that a queue has dropped since the last call, besides those in `MPC`.
    fn take_drops(_bus: &mut impl Bus, _queue: usize) -> u32 {
        0
    }
}

/// The driver of chip `C`.
pub(crate) struct Intel<C, B> {
    bus: B,
    tx: Vec<Tx<C>>,
    rx: Vec<Rx>,
    config: NicConfig,
    mac: Mac,
    has_interrupt: bool,
    missed: u64,
    /// Those of [`Chip::BORROWED`] that were clear.
    to_clear: Vec<(usize, u32)>,
}

impl<C: Chip, B: Bus> Intel<C, B> {
    /// Resets the chip and allocates its rings. It does no DMA until it is started.
    pub fn new(mut bus: B, config: &NicConfig) -> Result<Self, Error> {
        config.check_queues(C::MAX_QUEUES)?;
        bus.set_bus_master(false)?;
        bus.map_bar(BAR)?;
        reset::<C>(&mut bus)?;
        let to_clear = C::BORROWED.iter().map(|&(at, bits)| (at, bits & !bus.get(at))).collect();
        C::prepare(&mut bus)?;
        let queues = || 0..config.queues;
        Ok(Self {
            mac: read_mac(&mut bus)?,
            tx: queues().map(|_| Tx::new(&mut bus, config.ring_len)).collect::<Result<_, _>>()?,
            rx: queues().map(|_| Rx::new(&mut bus, config.ring_len)).collect::<Result<_, _>>()?,
            config: *config,
            has_interrupt: bus.interrupt(0).is_ok(),
            missed: 0,
            to_clear,
            bus,
        })
    }
}

/// Stops both directions, and waits for the DMA that is under way.
fn quiesce(bus: &mut impl Bus) -> Result<(), Error> {
    bus.set(IMC, u32::MAX);
    bus.set(RCTL, 0);
    bus.modify(TCTL, TCTL_EN, 0);
    bus.status()?;
    // A jumbo frame takes 7 ms at 10 Mb/s.
    sleep(Duration::from_millis(10));
    bus.modify(CTRL, 0, CTRL_GIO_MASTER_DISABLE);
    bus.wait_until("finish its DMA", STATUS, STATUS_GIO_MASTER_ENABLE, 0).map(drop)
}

fn reset<C: Chip>(bus: &mut impl Bus) -> Result<(), Error> {
    // If DMA will not finish, the reset is the cure.
    if let Err(Error::Unplugged) = quiesce(bus) {
        return Err(Error::Unplugged);
    }
    C::reset(bus)?;
    // No register may be read at first.
    sleep(Duration::from_millis(3));
    bus.wait_until("finish its reset", CTRL, CTRL_RST, 0)?;
    // Some boards never report this. If it did not happen, `read_mac` finds no address.
    let _ = bus.wait_for("read its EEPROM", Duration::from_millis(20), |bus| {
        (bus.get(EEC) & EEC_AUTO_RD != 0).then_some(())
    });
    // The PHY's settings load after that.
    sleep(Duration::from_millis(25));
    bus.set(IMC, u32::MAX);
    bus.get(ICR);
    // Speed and duplex follow the PHY. Pause frames are off, and VLAN tags stay in their frames.
    let unwanted = CTRL_FRCSPD | CTRL_FRCDPX | CTRL_RFCE | CTRL_TFCE | CTRL_VME;
    bus.modify(CTRL, CTRL_GIO_MASTER_DISABLE | unwanted, CTRL_SLU);
    // We poll descriptors, so none may overtake its frame on the way to memory.
    bus.modify(CTRL_EXT, 0, CTRL_EXT_RO_DIS);
    Ok(())
}

/// A reset loads the first address filter from the EEPROM.
fn read_mac(bus: &mut impl Bus) -> Result<Mac, Error> {
    let (low, high) = (bus.get(RAL), bus.get(RAH));
    let [mac @ .., _, _] = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
    if high & RAH_AV == 0 || mac == [0; 6] || mac[0] & 1 != 0 {
        return Err(Error::Misbehaved("its EEPROM holds no valid Ethernet address"));
    }
    Ok(Mac(mac))
}

pub(super) fn link(bus: &mut impl Bus) -> Result<LinkState, Error> {
    let status = bus.status()?;
    let up = status & STATUS_LU != 0;
    let speed = [10, 100, 1000, 1000][(status >> STATUS_SPEED_SHIFT & 3) as usize];
    Ok(LinkState { up, speed: up.then_some(speed) })
}

/// Frames sent before the link is up would be lost. A NIC with no cable still opens.
pub(super) fn await_link(bus: &mut impl Bus) -> Result<(), Error> {
    let start = Instant::now();
    while !link(bus)?.up && start.elapsed() < NEGOTIATION {
        sleep(Duration::from_millis(10));
    }
    Ok(())
}

/// Enables the receiver, with `buffer_size` as the chip's own bits of `RCTL`, and the transmitter.
pub(super) fn enable(bus: &mut impl Bus, config: &NicConfig, buffer_size: u32) {
    let checksums = if config.checksum_offload { RXCSUM_IPOFLD | RXCSUM_TUOFLD } else { 0 };
    bus.set(RXCSUM, RXCSUM_PCSD | checksums);
    let long = if config.mtu > 1500 { RCTL_LPE } else { 0 };
    bus.set(RCTL, RCTL_EN | RCTL_BAM | RCTL_MPE | RCTL_SECRC | long | buffer_size);
    bus.modify(TCTL, TCTL_CT, TCTL_EN | TCTL_PSP | TCTL_CT_STANDARD | TCTL_RTLC);
}

impl<C: Chip, B: Bus + 'static> Driver for Intel<C, B> {
    type Tx = Tx<C>;
    type Rx = Rx;

    fn info(&self) -> NicInfo {
        let offload = self.config.checksum_offload;
        NicInfo { driver: C::NAME, mac: self.mac, tx_checksum: offload, rx_checksum: offload }
    }

    fn buffer_len(&self) -> usize {
        C::buffer_len(self.config.max_frame_len() + CRC_LEN)
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        self.bus.dma_alloc(len)
    }

    fn start(&mut self) -> Result<(), Error> {
        await_link(&mut self.bus)?;
        // Tells management firmware that the port has a driver.
        self.bus.modify(CTRL_EXT, 0, CTRL_EXT_DRV_LOAD);
        self.bus.set_bus_master(true)?;
        C::start(&mut self.bus, &self.config, |bus, queue| {
            self.tx[queue].descriptors.install(bus, tx_block(queue));
            self.rx[queue].descriptors.install(bus, rx_block(queue));
        })?;
        // The counters clear when read.
        self.missed();
        self.missed = 0;
        self.bus.status().map(drop)
    }

    fn stop(&mut self) {
        C::set_interrupt(&mut self.bus, false);
        // A frame is reported once the chip has fetched it, and a stopped chip keeps what it has.
        sleep(DRAIN);
        let quiet = quiesce(&mut self.bus);
        for &(register, bits) in self.to_clear.iter().filter(|&&(_, bits)| bits != 0) {
            self.bus.modify(register, bits, 0);
        }
        self.bus.modify(CTRL_EXT, CTRL_EXT_DRV_LOAD, 0);
        if let Err(error) = self.bus.set_bus_master(false).and(quiet) {
            log!(DEBUG, "the {} NIC did not stop cleanly: {error}", C::NAME);
        }
    }

    #[inline]
    fn tx(&mut self, queue: usize) -> &mut Tx<C> {
        &mut self.tx[queue]
    }

    #[inline]
    fn rx(&mut self, queue: usize) -> &mut Rx {
        &mut self.rx[queue]
    }

    #[inline]
    fn tx_doorbell(&mut self, queue: usize) {
        self.tx[queue].publish(&mut self.bus, tx_block(queue));
    }

    #[inline]
    fn rx_doorbell(&mut self, queue: usize) {
        self.rx[queue].descriptors.publish(&mut self.bus, rx_block(queue));
    }

    #[inline]
    fn step(&mut self) {
        self.bus.step();
    }

    fn link(&mut self) -> Result<LinkState, Error> {
        link(&mut self.bus)
    }

    fn missed(&mut self) -> u64 {
        let bus = &mut self.bus;
        let drops: u64 = (0..self.rx.len()).map(|queue| u64::from(C::take_drops(bus, queue))).sum();
        let fresh = drops + u64::from(bus.get(MPC));
        if bus.status().is_ok() {
            self.missed += fresh;
        }
        self.missed
    }

    fn interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        self.has_interrupt.then(|| self.bus.interrupt(0).ok()).flatten()
    }

    fn set_interrupt(&mut self, on: bool) {
        C::set_interrupt(&mut self.bus, on);
        if on {
            // Register writes are posted. After this read, a frame whose cause they cleared is
            // in memory for the caller's last look, and any later one interrupts.
            let _ = self.bus.status();
        }
    }
}
