//! How a driver reaches a PCI function, real or emulated.

mod emulated;
mod hardware;
mod mmio;
mod pages;
mod uio;
mod vfio;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use tagwire_hw_emu::pci::Aperture;

pub use emulated::Emulated;
pub(crate) use hardware::Hardware;
pub(crate) use vfio::{open_node as open_vfio_group, try_group as try_vfio_group};

use crate::sealed::Sealed;
use crate::{Dma, Error, Loan};

const COMMAND: usize = 4;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;

/// The integer type of a register: `u8`, `u16`, `u32` or `u64`.
pub trait Register: Copy + Into<u64> + Sealed {
    /// The low bits of `value`.
    fn truncate(value: u64) -> Self;
}

macro_rules! registers {
    ($($integer:ty),*) => {$(
        impl Sealed for $integer {}
        impl Register for $integer {
            #[inline]
            fn truncate(value: u64) -> Self {
                value as Self
            }
        }
    )*};
}
registers!(u8, u16, u32, u64);

/// One PCI function: its configuration space, registers, DMA and interrupts.
///
/// Registers are ordered against DMA memory as Linux orders `writel` and `readl`: the device
/// sees a write after all earlier writes to memory, and a read comes before all later reads.
pub trait Bus: Send {
    /// Reads configuration space.
    fn config_read(&mut self, offset: usize, data: &mut [u8]) -> Result<(), Error>;

    /// Writes configuration space.
    fn config_write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error>;

    /// Makes a BAR's registers reachable, and returns its size.
    fn map_bar(&mut self, bar: u8) -> Result<usize, Error>;

    /// Reads a register. Outside a mapped BAR it gives all ones, as an unplugged card does.
    fn read<R: Register>(&mut self, bar: u8, offset: usize) -> R;

    /// Writes a register. Outside a mapped BAR the write is lost.
    fn write<R: Register>(&mut self, bar: u8, offset: usize, value: R);

    /// Maps the memory that the device shows for one of its contexts.
    fn aperture(&mut self, _context: usize) -> Option<Aperture> {
        None
    }

    /// Allocates rings or buffers.
    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error>;

    /// Lets the device reach a caller's buffer, and returns its address. Gives the buffer back
    /// if this bus cannot.
    fn lend(&mut self, buffer: Loan) -> Result<u64, Loan> {
        Err(buffer)
    }

    /// Ends a [`lend`](Self::lend). The device cannot reach the buffer afterwards.
    fn reclaim(&mut self, _iova: u64) -> Option<Loan> {
        None
    }

    /// Enables an MSI-X vector, and returns the descriptor that it makes readable. A wake-up may
    /// be spurious.
    fn interrupt(&mut self, vector: u16) -> Result<BorrowedFd<'_>, Error>;

    /// Clears an emulated device's interrupts. On a real bus, reading the descriptor does that.
    fn acknowledge(&mut self) {}

    /// Lets an emulated device run. A driver calls it whenever it polls memory; hardware needs
    /// no prompting, so on a real bus it is nothing.
    #[inline]
    fn step(&mut self) {}

    /// The vendor and device ids.
    fn ids(&mut self) -> Result<(u16, u16), Error> {
        let mut ids = [0; 4];
        self.config_read(0, &mut ids)?;
        Ok((u16::from_le_bytes([ids[0], ids[1]]), u16::from_le_bytes([ids[2], ids[3]])))
    }

    /// Allows or forbids DMA. Forbid it before freeing memory that the device was told of.
    fn set_bus_master(&mut self, on: bool) -> Result<(), Error> {
        let mut command = [0; 2];
        self.config_read(COMMAND, &mut command)?;
        let others = u16::from_le_bytes(command) & !BUS_MASTER | MEMORY_SPACE;
        self.config_write(COMMAND, &(others | if on { BUS_MASTER } else { 0 }).to_le_bytes())
    }

    /// Polls until `ready` gives a value. `what` completes "the device did not ... in time".
    #[inline]
    fn wait_for<T>(
        &mut self,
        what: &'static str,
        limit: Duration,
        mut ready: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        let mut deadline = None;
        loop {
            // Read before the look, so that a stopped process still gets a last one.
            let expired = deadline.is_some_and(|deadline| Instant::now() > deadline);
            if let Some(value) = ready(self) {
                return Ok(value);
            }
            if expired {
                return Err(Error::Timeout(what));
            }
            deadline.get_or_insert_with(|| Instant::now() + limit);
            self.step();
            std::thread::yield_now();
        }
    }
}
