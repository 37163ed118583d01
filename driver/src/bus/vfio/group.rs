//! An IOMMU group with a container of its own: one address space for the devices in it.
//!
//! The kernel lets a group be open only once, so a process's devices of one group share it.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tagwire_os::{Attempt, Mapping, OsError, PrivateFd, fork};

use super::iova::IovaSpace;
use super::{info, ioctl};
use crate::host::{Access, Function, Obstacle, VFIO_IOMMU_MODULE};
use crate::{Error, PciAddress};

/// How long a group may stay busy for no lasting reason: a thread that is closing it, a spawned
/// child that has not reached `exec`, or `tagwire doctor` trying it.
const PASSING_USE: Duration = Duration::from_millis(200);

static GROUPS: Mutex<Vec<Weak<Group>>> = Mutex::new(Vec::new());

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Group {
    number: u32,
    node: PrivateFd,
    container: PrivateFd,
    addresses: Mutex<IovaSpace>,
    open_devices: Mutex<Vec<PciAddress>>,
    epoch: usize,
}

impl Group {
    fn shared(function: &Function) -> Result<Arc<Self>, Error> {
        let number = function.iommu_group().ok_or(Errno::NODEV).to("find an IOMMU group")?;
        let mut groups = lock(&GROUPS);
        groups.retain(|group| group.strong_count() > 0);
        let mut open = groups.iter().filter_map(Weak::upgrade);
        if let Some(group) = open.find(|group| group.number == number && group.is_ours()) {
            return Ok(group);
        }
        let group = Arc::new(Self::attach(function, number)?);
        groups.push(Arc::downgrade(&group));
        Ok(group)
    }

    fn attach(function: &Function, number: u32) -> Result<Self, Error> {
        let container = function.open(&function.host().vfio_container())?;
        let node = open_node(function)?;
        if !ioctl::is_viable(node.as_fd()).to("query an IOMMU group")? {
            return Err(function.blocked(function.group_not_viable(number)));
        }
        if !ioctl::has_type1(container.as_fd()).to("query VFIO")? {
            return Err(function.blocked(Obstacle::ModuleMissing { module: VFIO_IOMMU_MODULE }));
        }
        let attached = ioctl::set_container(node.as_fd(), container.as_fd());
        function.require(attached.err().and_then(|errno| function.reserved_regions(errno)))?;
        attached.to("attach an IOMMU group")?;
        let set = ioctl::set_type1(container.as_fd());
        function.require(set.err().and_then(|errno| function.iommu_refusal(errno)))?;
        set.to("set up the IOMMU")?;
        let answer = ioctl::iommu_info(container.as_fd()).to("query the IOMMU")?;
        let ranges = info::iova_ranges(&answer).ok_or(info::MALFORMED)?;
        Ok(Self {
            number,
            node,
            container,
            addresses: Mutex::new(IovaSpace::new(ranges)),
            open_devices: Mutex::default(),
            epoch: fork::epoch(),
        })
    }

    fn is_ours(&self) -> bool {
        self.epoch == fork::epoch()
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.node.as_fd()
    }

    /// Pins `memory` and lets the group's devices reach it.
    pub fn map(self: &Arc<Self>, memory: &Mapping, align: u64) -> Result<Window, OsError> {
        let len = memory.region().len() as u64;
        let mut addresses = lock(&self.addresses);
        let iova = addresses.allocate(len, align).ok_or(Errno::NOSPC).to("find a DMA address")?;
        ioctl::map_dma(self.container.as_fd(), memory, iova)
            .inspect_err(|_| addresses.free(iova))
            .to("pin DMA memory")?;
        Ok(Window { group: Arc::clone(self), iova, len })
    }
}

/// The group's file, which only one process can have open.
pub(crate) fn open_node(function: &Function) -> Result<PrivateFd, Error> {
    let path = function.node(Access::Vfio).ok_or(Errno::NOENT).to("find an IOMMU group")?;
    let deadline = Instant::now() + PASSING_USE;
    loop {
        match function.open(&path) {
            Err(Error::Os(error)) if error.errno() == Errno::BUSY => {
                if Instant::now() > deadline {
                    return Err(function.blocked(function.in_use(Access::Vfio)));
                }
                std::thread::sleep(PASSING_USE / 20);
            }
            opened => return opened,
        }
    }
}

/// The right to drive one device of a group. The kernel would hand the same device out twice.
pub(super) struct Membership {
    group: Arc<Group>,
    address: PciAddress,
}

impl Membership {
    pub fn claim(function: &Function) -> Result<Self, Error> {
        let (group, address) = (Group::shared(function)?, function.address());
        {
            let mut open = lock(&group.open_devices);
            if open.contains(&address) {
                return Err(function.blocked(function.in_use(Access::Vfio)));
            }
            open.push(address);
        }
        Ok(Self { group, address })
    }

    pub fn group(&self) -> &Arc<Group> {
        &self.group
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        if self.group.is_ours() {
            lock(&self.group.open_devices).retain(|&address| address != self.address);
        }
    }
}

/// Memory that a group's devices can reach until this is dropped.
pub(super) struct Window {
    group: Arc<Group>,
    iova: u64,
    len: u64,
}

impl Window {
    pub fn iova(&self) -> u64 {
        self.iova
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        if !self.group.is_ours() {
            return;
        }
        // After a failure the kernel keeps the pages pinned, so only the addresses are lost.
        match ioctl::unmap_dma(self.group.container.as_fd(), self.iova, self.len) {
            Ok(()) => lock(&self.group.addresses).free(self.iova),
            Err(error) => log!(WARN, "cannot unmap DMA memory: {error}"),
        }
    }
}
