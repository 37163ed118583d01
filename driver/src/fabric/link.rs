//! The driver's state for one link, and for what the links share.

use std::collections::VecDeque;

use tagwire_hw_emu::fabric::registers::context;
use tagwire_hw_emu::fabric::ring::{self, Producer};
use tagwire_os::{Fixed, ReadOnly};

use super::bulk::{Expected, Transfer};
use super::costs::Costs;
use super::pool::{PayloadPool, Share};
use super::sdma::Sdma;
use crate::bus::Bus;
use crate::context::{Cause, Link};
use crate::{Address, Dma, Error};

/// What the links share.
#[derive(Debug)]
pub struct Hardware<B: Bus> {
    pub bus: B,
    pub sdma: Sdma,
    pub pool: PayloadPool,
    /// Whether a poll has more to do than look at rings.
    pub chores: bool,
    /// Whether a link has gone short of blocks that others may have finished with.
    pub is_pool_short: bool,
    /// The expected receives that are open on all links.
    pub sinks: usize,
    /// Links that the driver found broken, to report at the next poll.
    pub broken: Vec<(Link, Cause)>,
}

impl<B: Bus> Hardware<B> {
    #[inline]
    pub fn read(&mut self, link: Link, register: usize) -> u64 {
        self.bus.read(context::BAR, link.0 as usize * context::STRIDE + register)
    }

    #[inline]
    pub fn write(&mut self, link: Link, register: usize, value: u64) {
        self.bus.write(context::BAR, link.0 as usize * context::STRIDE + register, value);
    }

    #[cold]
    pub fn break_link(&mut self, link: Link, cause: Cause) {
        if self.broken.iter().all(|broken| broken.0 != link) {
            self.broken.push((link, cause));
        }
        self.chores = true;
    }
}

impl<B: Bus> Drop for Hardware<B> {
    fn drop(&mut self) {
        // Before the rings are freed. If the card is gone, so is its DMA.
        let _ = self.bus.set_bus_master(false);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Calling,
    Up,
    Down,
    /// Down and closed. It is kept only while the peer may read its share of the pool.
    Closed,
}

#[derive(Debug)]
pub struct LinkState {
    pub link: Link,
    pub peer: Address,
    pub phase: Phase,

    /// The PIO window: the peer's receive context. Unless the link is up, ours stands in for it.
    pub window: Fixed<{ ring::LEN }>,
    pub producer: Producer,
    /// A message that ends before this position needs no other check.
    pub limit: u64,
    /// The position after the last message that was not short, and its length.
    pub last_long: (u64, usize),
    /// Whether messages may go: the link is up, and the peer's signal has been read.
    pub accepting: bool,
    /// Whether the doorbell is due even if the peer does not seem parked.
    pub needs_doorbell: bool,
    /// All that the peer is known to have read.
    pub acknowledged: u64,
    pub peer_signal: u8,
    pub peer_cannot_pull: bool,
    pub share: Share,
    pub transfers: VecDeque<Transfer>,
    /// The position after the last piece that was staged.
    pub staged_until: u64,

    pub ring: Fixed<{ ring::LEN }>,
    /// The peer's pool, with the same stand-in.
    pub eager: ReadOnly,
    /// All that we have read.
    pub head: u64,
    /// The position from which on credit is due.
    pub credit_due: u64,
    pub own_signal: u8,
    pub cannot_pull: bool,
    /// Bytes of the current message that are still to come.
    pub lacking: usize,
    /// Bytes from outside the ring, since a poll last left the link for having taken enough.
    pub taken: usize,
    pub expected: Vec<Expected>,
    pub costs: Costs,

    pub is_polled: bool,
    /// `head` when idle links were last parked.
    pub head_at_parking: u64,
    pub memory: Dma,
}

impl LinkState {
    pub fn new(bus: &mut impl Bus, link: Link, peer: Address) -> Result<Self, Error> {
        let (memory, ring) = super::allocate(bus)?;
        Ok(Self {
            link,
            peer,
            phase: Phase::Calling,
            window: ring.clone(),
            producer: Producer::default(),
            limit: 0,
            last_long: (0, 0),
            accepting: false,
            needs_doorbell: false,
            acknowledged: ring::START,
            peer_signal: 0,
            peer_cannot_pull: false,
            share: Share::default(),
            transfers: VecDeque::new(),
            staged_until: 0,
            eager: ring.clone().into(),
            ring,
            head: ring::START,
            credit_due: 0,
            own_signal: 0,
            cannot_pull: false,
            lacking: 0,
            taken: 0,
            expected: Vec::new(),
            costs: Costs::default(),
            is_polled: false,
            head_at_parking: 0,
            memory,
        })
    }

    pub fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    pub fn is_live(&self) -> bool {
        matches!(self.phase, Phase::Calling | Phase::Up)
    }

    /// Maps what the device shows of the peer, and lets messages go.
    pub fn bring_up(&mut self, hardware: &mut Hardware<impl Bus>) -> Option<()> {
        let aperture = hardware.bus.aperture(self.link.0 as usize)?;
        (self.window, self.eager) = (Fixed::new(aperture.writable)?, aperture.readable);
        self.needs_doorbell = hardware.read(self.link, context::DOORBELL) != 0;
        self.peer = self.peer.with_incarnation(hardware.read(self.link, context::PEER) as u16);
        (self.phase, self.accepting) = (Phase::Up, true);
        // A signal that was set while the link came up.
        self.return_credit(hardware);
        Some(())
    }

    /// Keeps the peer's last signal, and lets go of its memory.
    pub fn bring_down(&mut self, hardware: &mut Hardware<impl Bus>) {
        if self.is_up() {
            self.hear_credit(hardware);
        }
        (self.window, self.eager) = (self.ring.clone(), self.ring.clone().into());
        (self.phase, self.accepting, self.limit, self.is_polled) = (Phase::Down, false, 0, false);
    }
}
