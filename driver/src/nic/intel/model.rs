//! A card for tests, which does what QEMU's models never do.

use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};

use tagwire_os::{Mapping, SharedFile};

use super::registers::*;
use crate::bus::{Bus, Register};
use crate::{Dma, Error};

const MDIC: usize = 0x20;

type OnWrite = Box<dyn FnMut(&mut HashMap<usize, u32>, usize, u32) -> u32 + Send>;

/// Registers that hold what was written, and memory in which a test plays the chip.
#[derive(Default)]
pub struct State {
    pub registers: HashMap<usize, u32>,
    /// Allocation `n` has the address `n << 32`.
    pub memory: Vec<Arc<Mapping>>,
    pub config: HashMap<usize, u8>,
    pub phy_control: u32,
    pub stuck_in_reset: bool,
    pub unplugged: bool,
    /// Sees each write first, and gives the value that the register then holds.
    pub on_write: Option<OnWrite>,
    /// For some registers, the bits that a read clears.
    pub cleared_by_read: HashMap<usize, u32>,
}

#[derive(Clone)]
pub struct Card(Arc<Mutex<State>>);

impl Card {
    pub fn new() -> Self {
        let registers =
            [(STATUS, STATUS_LU | 2 << 6), (EEC, EEC_AUTO_RD), (RAL, 2), (RAH, RAH_AV | 0x0100)];
        let state = State { registers: registers.into(), phy_control: 0x1140, ..State::default() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Runs `visit` on the second word of a descriptor in the ring at `block`.
    pub fn descriptor<T>(&self, block: usize, index: usize, visit: impl Fn(&AtomicU64) -> T) -> T {
        let state = self.state();
        let ring = &state.memory[state.registers[&(block + BASE_HIGH)] as usize];
        visit(ring.region().atomic(16 * index + 8))
    }
}

impl Bus for Card {
    fn config_read(&mut self, offset: usize, data: &mut [u8]) -> Result<(), Error> {
        let state = self.state();
        (offset..).zip(data).for_each(|(at, byte)| *byte = *state.config.get(&at).unwrap_or(&0));
        Ok(())
    }

    fn config_write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error> {
        self.state().config.extend((offset..).zip(data.iter().copied()));
        Ok(())
    }

    fn map_bar(&mut self, _: u8) -> Result<usize, Error> {
        Ok(128 << 10)
    }

    fn read<R: Register>(&mut self, _: u8, offset: usize) -> R {
        let mut state = self.state();
        let value = state.registers.get(&offset).copied().unwrap_or(0);
        if let Some(&cleared) = state.cleared_by_read.get(&offset) {
            state.registers.insert(offset, value & !cleared);
        }
        R::truncate(if state.unplugged { u64::MAX } else { value.into() })
    }

    fn write<R: Register>(&mut self, _: u8, offset: usize, value: R) {
        let (mut state, mut value) = (self.state(), value.into() as u32);
        if let State { on_write: Some(on_write), registers, .. } = &mut *state {
            value = on_write(registers, offset, value);
        }
        match offset {
            CTRL if !state.stuck_in_reset => value &= !CTRL_RST,
            MDIC if value & 1 << 26 != 0 => (state.phy_control, value) = (value & 0xffff, 1 << 28),
            MDIC => value = 1 << 28 | state.phy_control,
            _ => {}
        }
        state.registers.insert(offset, value);
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        let (mut state, memory) = (self.state(), Arc::new(SharedFile::new("card", len)?.map()?));
        state.memory.push(Arc::clone(&memory));
        Ok(Dma::new(memory, (state.memory.len() as u64 - 1) << 32, ()))
    }

    fn interrupt(&mut self, _: u16) -> Result<BorrowedFd<'_>, Error> {
        Err(Error::Unsupported("interrupts"))
    }
}

pub fn is_bus_master(card: &Card) -> bool {
    card.state().config[&4] & 1 << 2 != 0
}
