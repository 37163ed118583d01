//! The bus to a real PCI function. VFIO and UIO differ only in how they set it up.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::io::Errno;
use tagwire_os::{Attempt, OsError, fork};

use super::mmio::Bar;
use super::pages::{self, Chunk};
use super::uio::Uio;
use super::vfio::Vfio;
use super::{Bus, Register};
use crate::host::{ASPM_IS_ON, Access, Host, Model, aspm_control};
use crate::{Dma, Error, PciAddress};

/// What a kernel driver gives us of a function.
pub(super) trait Backend: Send {
    /// The file that holds configuration space, and where in it that starts.
    fn config(&self) -> (BorrowedFd<'_>, u64);

    fn map_bar(&self, bar: u8) -> Result<Bar, Error>;

    /// Gives at least `len` bytes that the device can reach. `outstanding` is how many it is
    /// still expected to need, for the advice that comes with a shortage. A driver resets its
    /// NIC before it asks for memory.
    fn pin(&mut self, len: usize, outstanding: usize) -> Result<Chunk, Error>;

    fn interrupt(&mut self, vector: u16) -> Result<BorrowedFd<'_>, Error>;

    /// Resets the function. `false` if it has no way to be reset alone.
    fn reset(&mut self) -> Result<bool, Error>;
}

/// A real PCI function, freshly reset and with bus mastering off.
///
/// It keeps all DMA memory until it is dropped, and stops DMA first. So no order of drops in a
/// driver leaves the device writing to freed memory. It is not public, since under UIO a
/// register write can aim DMA anywhere.
pub(crate) struct Hardware {
    bars: [Bar; 6],
    backend: Box<dyn Backend>,
    chunks: Vec<Carved>,
    expected_dma: usize,
    epoch: usize,
}

/// A chunk, and how much of it has been handed out.
struct Carved {
    chunk: Chunk,
    used: usize,
}

impl Hardware {
    /// Takes a function that is bound to the kernel driver of `access`. A shortage of memory is
    /// explained in terms of `expected_dma` bytes in all; that is not a limit.
    pub fn open(access: Access, address: PciAddress, expected_dma: usize) -> Result<Self, Error> {
        let function = Host::new().function(address)?;
        function.require(function.obstacles_to_opening(access))?;
        let backend: Box<dyn Backend> = match access {
            Access::Vfio => Box::new(Vfio::open(function.clone())?),
            Access::Uio => Box::new(Uio::open(function.clone())?),
        };
        let mut bus = Self {
            bars: Default::default(),
            backend,
            chunks: Vec::new(),
            expected_dma,
            epoch: fork::epoch(),
        };
        bus.set_bus_master(false)?;
        // A killed owner may have left the rings running. Where no reset exists, the NIC's
        // driver stops them before it turns bus mastering on.
        let was_reset = bus.backend.reset()?;
        if function.model() == Some(Model::E1000e) {
            // Without privileges, the card's end of the link can be seen only through the bus.
            let read = |at, byte: &mut [u8]| bus.config_read(at as usize, byte).is_ok();
            if !function.keep_link_awake() || aspm_control(read).is_some() {
                log!(WARN, "{address}: {ASPM_IS_ON}");
            }
        }
        log!(DEBUG, "opened {address} through {access}; it was reset: {was_reset}");
        Ok(bus)
    }

    /// In a forked child the BARs and descriptors are gone, and the device is the parent's.
    #[inline]
    fn is_ours(&self) -> bool {
        self.epoch == fork::epoch()
    }

    fn backend(&mut self) -> Result<&mut dyn Backend, Error> {
        if !self.is_ours() {
            return Err(Error::Unsupported("use from a forked child"));
        }
        Ok(&mut *self.backend)
    }
}

fn whole(moved: Result<usize, Errno>, len: usize, action: &'static str) -> Result<(), Error> {
    if moved.to(action)? == len { Ok(()) } else { Err(OsError::new(action, Errno::IO).into()) }
}

impl Bus for Hardware {
    fn config_read(&mut self, offset: usize, data: &mut [u8]) -> Result<(), Error> {
        let (file, start) = self.backend()?.config();
        let read = rustix::io::pread(file, &mut *data, start + offset as u64);
        whole(read, data.len(), "read PCI configuration space")
    }

    fn config_write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error> {
        let (file, start) = self.backend()?.config();
        let written = rustix::io::pwrite(file, data, start + offset as u64);
        whole(written, data.len(), "write PCI configuration space")
    }

    fn map_bar(&mut self, bar: u8) -> Result<usize, Error> {
        let index = usize::from(bar);
        if self.bars.get(index).is_some_and(|mapped| mapped.len() == 0) {
            self.bars[index] = self.backend()?.map_bar(bar)?;
        }
        let len = self.bars.get(index).map(Bar::len).filter(|&len| len > 0);
        len.ok_or(Error::Misbehaved("a BAR is missing"))
    }

    #[inline]
    fn read<R: Register>(&mut self, bar: u8, offset: usize) -> R {
        let bar = self.bars.get(usize::from(bar)).filter(|_| self.is_ours());
        bar.and_then(|bar| bar.read(offset)).unwrap_or(R::truncate(u64::MAX))
    }

    #[inline]
    fn write<R: Register>(&mut self, bar: u8, offset: usize, value: R) {
        if let Some(bar) = self.bars.get(usize::from(bar)).filter(|_| self.is_ours()) {
            bar.write(offset, value);
        }
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        if !(1..=1 << 40).contains(&len) {
            return Err(Error::invalid("a size of DMA memory", len.to_string(), "1 byte to 1 TiB"));
        }
        let room = len.next_multiple_of(rustix::param::page_size());
        // Rings are small, so they share huge pages.
        let roomy = self.chunks.iter().position(|held| held.chunk.len() - held.used >= room);
        let index = roomy.unwrap_or(self.chunks.len());
        if roomy.is_none() {
            let pinned = self.chunks.iter().map(|held| held.chunk.len()).sum();
            let outstanding = self.expected_dma.saturating_sub(pinned).max(room);
            let chunk = self.backend()?.pin(room, outstanding)?;
            self.chunks.push(Carved { chunk, used: 0 });
        }
        let Carved { chunk, used } = &mut self.chunks[index];
        let offset = std::mem::replace(used, *used + room);
        Ok(Dma::new(Arc::new(pages::part(chunk, offset, len)), chunk.iova + offset as u64, ()))
    }

    fn interrupt(&mut self, vector: u16) -> Result<BorrowedFd<'_>, Error> {
        self.backend()?.interrupt(vector)
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        if !self.is_ours() {
            return;
        }
        // The answer to a read cannot overtake the device's earlier writes, so they have landed.
        if let Err(error) = self.set_bus_master(false).and_then(|()| self.ids()) {
            log!(WARN, "cannot stop a NIC's DMA, so its memory stays allocated: {error}");
            std::mem::forget(std::mem::take(&mut self.chunks));
        }
    }
}
