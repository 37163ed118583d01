//! The bus to a device model. Dispatch is static, so a model's handlers inline into its driver.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use tagwire_hw_emu::iommu::{MAX_WINDOW, Window};
use tagwire_hw_emu::pci::{Aperture, Device};
use tagwire_os::SharedFile;

use super::{Bus, Register};
use crate::{Dma, Error, Loan};

/// A bus with one emulated device on it. That is boxed, since a bus passes by value through the
/// steps of opening, on a stack that may be of 32 KiB.
#[derive(Debug)]
pub struct Emulated<D>(Box<D>);

impl<D: Device> Emulated<D> {
    /// Plugs `device` in.
    pub fn new(device: D) -> Self {
        Self(Box::new(device))
    }
}

impl<D: Device> Bus for Emulated<D> {
    fn config_read(&mut self, offset: usize, data: &mut [u8]) -> Result<(), Error> {
        self.0.config_read(offset, data);
        Ok(())
    }

    fn config_write(&mut self, offset: usize, data: &[u8]) -> Result<(), Error> {
        self.0.config_write(offset, data);
        Ok(())
    }

    fn map_bar(&mut self, bar: u8) -> Result<usize, Error> {
        self.0.bar_len(bar).ok_or(Error::Misbehaved("a BAR is missing"))
    }

    #[inline(always)]
    fn read<R: Register>(&mut self, bar: u8, offset: usize) -> R {
        R::truncate(self.0.read(bar, offset, size_of::<R>()))
    }

    #[inline(always)]
    fn write<R: Register>(&mut self, bar: u8, offset: usize, value: R) {
        self.0.write(bar, offset, size_of::<R>(), value.into());
    }

    fn aperture(&mut self, context: usize) -> Option<Aperture> {
        self.0.aperture(context)
    }

    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error> {
        let file = SharedFile::new("tagwire-dma", len)?;
        let memory = Arc::new(file.map()?);
        let iova = self.0.map(Window::Coherent(Arc::downgrade(&memory), Some(file)));
        // The window is weak, so it closes with the memory.
        Ok(Dma::new(memory, iova, ()))
    }

    #[inline]
    fn lend(&mut self, buffer: Loan) -> Result<u64, Loan> {
        if buffer.len() >= MAX_WINDOW {
            return Err(buffer);
        }
        Ok(self.0.map(Window::Streaming(buffer)))
    }

    #[inline]
    fn reclaim(&mut self, iova: u64) -> Option<Loan> {
        match self.0.unmap(iova)? {
            Window::Streaming(buffer) => Some(buffer),
            Window::Coherent(..) => None,
        }
    }

    fn interrupt(&mut self, vector: u16) -> Result<BorrowedFd<'_>, Error> {
        self.0.interrupt(vector).ok_or(Error::Unsupported("this interrupt vector"))
    }

    fn acknowledge(&mut self) {
        self.0.acknowledge();
    }

    #[inline(always)]
    fn step(&mut self) {
        self.0.step();
    }
}
