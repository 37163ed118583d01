//! A virtual function of the Intel 82576, which Linux drives with `igbvf`.
//!
//! It has one queue of the 82576's, at the same registers. The link, the filters and the longest
//! frame belong to the card's own driver, which is asked through the [`Mailbox`]. That driver
//! forgets them whenever it resets the card, so the function then asks again.

mod mailbox;
#[cfg(test)]
mod tests;
mod watchdog;

use std::os::fd::BorrowedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use mailbox::Mailbox;
use watchdog::Watchdog;

use super::igb::{self, EIAC, EIAM, IVAR, IVAR_VALID, Igb, VECTOR_0};
use super::intel::registers::*;
use super::intel::ring::{Rx, Tx};
use super::intel::{self, CRC_LEN, Chip, DRAIN};
use crate::bus::Bus;
use crate::frame::driver::Driver;
use crate::frame::{LinkState, Mac, NicConfig, NicInfo};
use crate::{Dma, Error};

// Requests. Bits 16 to 23 hold a count or flags.
const RESET: u32 = 1;
const SET_MAC: u32 = 2;
const SET_TWO_GROUPS: u32 = 3 | 2 << 16;
const JOIN_VLAN: u32 = 4 | 1 << 16;
const SET_FRAME_LEN: u32 = 5;
const JOIN_ALL_GROUPS: u32 = 6 | 2 << 16;

/// Within a transmit ring's block.
const TXCTL: usize = 0x14;
const TXCTL_RELAXED_WRITE_BACK: u32 = 1 << 11;

/// How long a disabled queue may go on with its DMA.
const SETTLE: Duration = Duration::from_millis(10);
/// Opening tries this often, which takes two seconds and so waits out a reset of the card.
const TRIES: usize = 8;
/// The pause after a try that got no answer, since each holds up the caller.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct IgbVf<B> {
    // Fields drop in order: the thread ends before the device closes.
    watchdog: Option<Watchdog>,
    bus: B,
    mailbox: Mailbox,
    tx: Tx<Igb>,
    rx: Rx,
    config: NicConfig,
    /// `None` only while opening.
    mac: Option<Mac>,
    /// While the card has forgotten this function: when to ask it next.
    next_try: Option<Instant>,
    is_armed: bool,
    missed: u64,
}

impl<B: Bus> IgbVf<B> {
    /// Allocates the rings. The function does no DMA until it is started.
    pub fn new(mut bus: B, config: &NicConfig) -> Result<Self, Error> {
        // Linux spreads no flows over a function's second queue.
        config.check_queues(1)?;
        bus.set_bus_master(false)?;
        bus.map_bar(BAR)?;
        reset(&mut bus)?;
        let mut rx = Rx::new(&mut bus, config.ring_len)?;
        rx.undo_offloads(config.vlan.is_some(), !config.checksum_offload);
        Ok(Self {
            tx: Tx::new(&mut bus, config.ring_len)?,
            rx,
            watchdog: bus.interrupt(0).ok().map(Watchdog::start).transpose()?,
            mailbox: Mailbox::default(),
            config: *config,
            mac: None,
            next_try: None,
            is_armed: false,
            missed: 0,
            bus,
        })
    }

    /// Resets the function, has the card's driver set it up, and starts its rings afresh.
    /// After [`Error::Timeout`] it can be tried again.
    fn attach(&mut self) -> Result<(), Error> {
        reset(&mut self.bus)?;
        self.mailbox.await_card(&mut self.bus)?;
        self.agree_on_mac()?;
        let frame_len = self.config.max_frame_len() + CRC_LEN;
        self.require(&[SET_FRAME_LEN, frame_len as u32], "this MTU: its card's driver refused")?;
        let multicast = "multicast: its card's driver refused";
        match self.config.groups.map(|groups| groups.map(multicast_hash)) {
            Some([one, other]) => self.require(&[SET_TWO_GROUPS, one | other << 16], multicast)?,
            None => self.require(&[JOIN_ALL_GROUPS], multicast)?,
        }
        if let Some(vlan) = self.config.vlan {
            let refusal = "vlan=: its card's driver refused, as it does if `ip link` set a VLAN";
            self.require(&[JOIN_VLAN, vlan.into()], refusal)?;
        }

        let bus = &mut self.bus;
        self.tx.restart();
        self.rx.restart();
        self.tx.descriptors.install(bus, tx_block(0));
        self.rx.descriptors.install(bus, rx_block(0));
        igb::size_buffers(bus, 0, frame_len, true);
        // One descriptor's report stands for the frames before it, so none may overtake.
        bus.modify(tx_block(0) + TXCTL, TXCTL_RELAXED_WRITE_BACK, 0);
        // The interrupt clears its cause and masks itself, so one wake-up costs one.
        bus.set(IVAR, IVAR_VALID);
        bus.set(EIAC, VECTOR_0);
        bus.set(EIAM, VECTOR_0);
        Igb::set_interrupt(bus, self.is_armed);
        bus.set_bus_master(true)?;
        igb::enable_queue(bus, 0)?;
        self.rx.descriptors.publish(bus, rx_block(0));
        Ok(())
    }

    /// The answer to a reset is the address that the administrator gave the function. Without
    /// one, the function picks its own.
    fn agree_on_mac(&mut self) -> Result<(), Error> {
        let mac = match self.mailbox.ask(&mut self.bus, &[RESET])? {
            Some([low, high]) => {
                let [mac @ .., _, _] = (u64::from(high) << 32 | u64::from(low)).to_le_bytes();
                Mac(mac)
            }
            None => {
                let mac @ Mac([a, b, c, d, e, f]) = self.mac.map_or_else(Mac::random, Ok)?;
                let [low, high] = [[a, b, c, d], [e, f, 0, 0]].map(u32::from_le_bytes);
                self.require(
                    &[SET_MAC, low, high],
                    "an address of its own; set one with `ip link`",
                )?;
                mac
            }
        };
        if mac == Mac::default() || mac.0[0] & 1 != 0 {
            return Err(Error::Misbehaved("its card's driver gave it no valid Ethernet address"));
        } else if self.mac.replace(mac).is_some_and(|earlier| earlier != mac) {
            return Err(Error::Unsupported("a change of its Ethernet address while it is open"));
        }
        Ok(())
    }

    fn require(&mut self, request: &[u32], what: &'static str) -> Result<(), Error> {
        self.mailbox.ask(&mut self.bus, request)?.map(drop).ok_or(Error::Unsupported(what))
    }

    /// Sets the function up again if the card has forgotten it, and tells whether it works.
    fn stay_attached(&mut self) -> Result<bool, Error> {
        if self.next_try.is_none() && self.mailbox.is_forgotten(&mut self.bus) {
            log!(WARN, "a virtual function's card was reset or taken down");
            self.next_try = Some(Instant::now());
        }
        if self.next_try.is_some_and(|next| next <= Instant::now())
            && !self.mailbox.is_card_down(&mut self.bus)
        {
            self.next_try = match self.attach() {
                Err(Error::Timeout(_)) => Some(Instant::now() + RETRY),
                attached => attached.map(|()| None)?,
            };
        }
        Ok(self.next_try.is_none())
    }
}

/// Stops the function's queue, and has the card drop its filters. Other functions notice nothing.
fn reset(bus: &mut impl Bus) -> Result<(), Error> {
    Igb::set_interrupt(bus, false);
    igb::disable_queue(bus, 0);
    bus.status()?;
    sleep(SETTLE);
    bus.set(CTRL, CTRL_RST);
    bus.status()?;
    // The card's driver hears of this by interrupt, and must do so before our first request.
    sleep(SETTLE);
    Ok(())
}

/// The last twelve bits of an address index the card's table of groups.
fn multicast_hash(Mac([.., low, high]): Mac) -> u32 {
    u32::from(u16::from_le_bytes([low, high]) >> 4)
}

impl<B: Bus + 'static> Driver for IgbVf<B> {
    type Tx = Tx<Igb>;
    type Rx = Rx;

    fn info(&self) -> NicInfo {
        let (mac, offload) = (self.mac.unwrap_or_default(), self.config.checksum_offload);
        NicInfo { driver: "igbvf", mac, tx_checksum: offload, rx_checksum: offload }
    }

    fn buffer_len(&self) -> usize {
        Igb::buffer_len(self.config.max_frame_len() + CRC_LEN)
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        self.bus.dma_alloc(len)
    }

    fn start(&mut self) -> Result<(), Error> {
        for tries in 1.. {
            match self.attach() {
                Err(Error::Timeout(_)) if tries < TRIES => {}
                attached => {
                    attached?;
                    break;
                }
            }
        }
        // The counter clears when read.
        Igb::take_drops(&mut self.bus, 0);
        intel::await_link(&mut self.bus)
    }

    fn stop(&mut self) {
        // A frame is reported once the card has fetched it, and a reset may drop what it has.
        sleep(DRAIN);
        let quiet = reset(&mut self.bus);
        if let Err(error) = self.bus.set_bus_master(false).and(quiet) {
            log!(DEBUG, "the igbvf NIC did not stop cleanly: {error}");
        }
    }

    #[inline]
    fn tx(&mut self, _: usize) -> &mut Tx<Igb> {
        &mut self.tx
    }

    #[inline]
    fn rx(&mut self, _: usize) -> &mut Rx {
        &mut self.rx
    }

    #[inline]
    fn tx_doorbell(&mut self, _: usize) {
        self.tx.publish(&mut self.bus, tx_block(0));
    }

    #[inline]
    fn rx_doorbell(&mut self, _: usize) {
        self.rx.descriptors.publish(&mut self.bus, rx_block(0));
    }

    #[inline]
    fn step(&mut self) {
        self.bus.step();
    }

    fn link(&mut self) -> Result<LinkState, Error> {
        let link = intel::link(&mut self.bus)?;
        Ok(if self.stay_attached()? { link } else { LinkState::default() })
    }

    fn missed(&mut self) -> u64 {
        let fresh = Igb::take_drops(&mut self.bus, 0);
        if self.bus.status().is_ok() {
            self.missed += u64::from(fresh);
        }
        self.missed
    }

    fn interrupt(&mut self) -> Option<BorrowedFd<'_>> {
        self.watchdog.as_ref().and_then(|_| self.bus.interrupt(0).ok())
    }

    fn set_interrupt(&mut self, on: bool) {
        self.is_armed = on;
        Igb::set_interrupt(&mut self.bus, on);
        if on {
            // Register writes are posted, and the caller's last look must come after them.
            let _ = self.bus.status();
        }
    }
}
