//! `vfio-pci`: the IOMMU confines the device to the memory that we map for it.

mod group;
mod info;
mod ioctl;
mod iova;

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use tagwire_os::{Attempt, Event, PrivateFd};
use vfio_bindings::bindings::vfio::{VFIO_DEVICE_FLAGS_RESET, VFIO_PCI_CONFIG_REGION_INDEX};

use super::hardware::Backend;
use super::mmio::Bar;
use super::pages::{self, Chunk};
use crate::Error;
use crate::host::Function;
pub(crate) use group::open_node;
use group::{Group, Membership};

/// Memory is pinned in multiples of this, which is one entry of an IOMMU's second level.
const CHUNK: usize = 2 << 20;
/// Each vector takes a descriptor and an interrupt number, used or not.
const MAX_VECTORS: u32 = 64;

pub(super) struct Vfio {
    // Fields drop in order: the device closes before its place in the group is free again.
    device: Arc<PrivateFd>,
    membership: Membership,
    config_start: u64,
    vectors: Vec<Event>,
    function: Function,
}

impl Vfio {
    pub fn open(function: Function) -> Result<Self, Error> {
        let membership = Membership::claim(&function)?;
        let device = ioctl::open_device(membership.group().fd(), function.address())
            .to("open a VFIO device")?;
        let config = ioctl::region_info(device.as_fd(), VFIO_PCI_CONFIG_REGION_INDEX)
            .to("find PCI configuration space")?;
        let config_start = info::region(&config).ok_or(info::MALFORMED)?.start;
        Ok(Self {
            device: Arc::new(device),
            membership,
            config_start,
            vectors: Vec::new(),
            function,
        })
    }

    /// Before Linux 6.5 the number of vectors cannot grow, so the first call enables them all.
    fn enable_vectors(&mut self) -> Result<(), Error> {
        let device = self.device.as_fd();
        let mut count = ioctl::msix_count(device).to("count MSI-X vectors")?.min(MAX_VECTORS);
        while count > 0 {
            let events = (0..count).map(|_| Event::new()).collect::<Result<Vec<_>, _>>()?;
            match ioctl::enable_msix(device, &events).to("enable MSI-X")? {
                None => {
                    self.vectors = events;
                    break;
                }
                Some(available) => count = available.min(count - 1),
            }
        }
        Ok(())
    }
}

/// Fails as opening `function` would if its group cannot be attached. The device is left alone.
pub(crate) fn try_group(function: &Function) -> Result<(), Error> {
    Membership::claim(function).map(drop)
}

impl Backend for Vfio {
    fn config(&self) -> (BorrowedFd<'_>, u64) {
        (self.device.as_fd(), self.config_start)
    }

    fn map_bar(&self, bar: u8) -> Result<Bar, Error> {
        let answer = ioctl::region_info(self.device.as_fd(), bar.into()).to("find a BAR")?;
        let region = info::region(&answer).ok_or(info::MALFORMED)?;
        Ok(Bar::map(Arc::clone(&self.device), region.start, region.len, region.mappable)?)
    }

    fn pin(&mut self, len: usize, outstanding: usize) -> Result<Chunk, Error> {
        let len = len.next_multiple_of(CHUNK);
        // Where the default huge page is a gigabyte, taking one for some rings would be waste.
        let huge = self.function.host().huge_pages().filter(|pages| pages.size <= len);
        let memory = match huge.and_then(|huge| pages::huge(len, huge.size)) {
            Some(memory) => memory,
            None => pages::ordinary(len, CHUNK).to("allocate DMA memory")?,
        };
        let window =
            Group::map(self.membership.group(), &memory, CHUNK as u64).map_err(|error| {
                self.function.explain_pinning(error, memory.region().len(), outstanding)
            })?;
        Ok(Chunk { iova: window.iova(), _device_side: Box::new(window), memory: Arc::new(memory) })
    }

    fn interrupt(&mut self, vector: u16) -> Result<BorrowedFd<'_>, Error> {
        if self.vectors.is_empty() {
            self.enable_vectors()?;
        }
        let event = self.vectors.get(usize::from(vector));
        event.map(Event::as_fd).ok_or(Error::Unsupported("this interrupt vector"))
    }

    fn reset(&mut self) -> Result<bool, Error> {
        let device = self.device.as_fd();
        if ioctl::device_flags(device).to("query a VFIO device")? & VFIO_DEVICE_FLAGS_RESET == 0 {
            return Ok(false);
        }
        match ioctl::reset(device) {
            // Someone holds the device's lock for a moment.
            Err(Errno::AGAIN) => Ok(false),
            done => Ok(done.to("reset a NIC").map(|()| true)?),
        }
    }
}
