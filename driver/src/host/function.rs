//! One PCI function, as sysfs shows it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use tagwire_os::{Attempt, PrivateFd};

use super::{Access, Host, Model, Obstacle, Unavailable, entries, hex, read};
use crate::{Error, PciAddress};

const NETWORK_CONTROLLER: u64 = 0x02;
const IORESOURCE_MEM: u64 = 0x200;

/// A PCI function. Each method reads the present state.
#[derive(Clone, Debug)]
pub struct Function {
    host: Host,
    address: PciAddress,
}

impl Function {
    pub(super) fn new(host: Host, address: PciAddress) -> Self {
        Self { host, address }
    }

    /// Where it is on the bus.
    pub fn address(&self) -> PciAddress {
        self.address
    }

    /// The vendor and device ids: all ones once it is gone.
    pub fn ids(&self) -> (u16, u16) {
        let id = |name| self.number(name).map_or(u16::MAX, |id| id as u16);
        (id("vendor"), id("device"))
    }

    /// Its family, if Tagwire has a driver for it.
    pub fn model(&self) -> Option<Model> {
        Model::of(self.ids())
    }

    /// The kernel driver that has it.
    pub fn driver(&self) -> Option<String> {
        self.link("driver")
    }

    /// How a process can reach it, if its kernel driver is one of those made for that.
    pub fn access(&self) -> Option<Access> {
        let driver = self.driver()?;
        Access::ALL.into_iter().find(|access| access.driver() == driver)
    }

    /// Its IOMMU group, if it is behind an IOMMU.
    pub fn iommu_group(&self) -> Option<u32> {
        // VFIO's no-IOMMU mode makes up groups that translate nothing.
        let is_real =
            read(&self.path("iommu_group/name")).is_none_or(|name| name != "vfio-noiommu");
        self.link("iommu_group").filter(|_| is_real)?.parse().ok()
    }

    /// Its interfaces in this network namespace.
    pub fn interfaces(&self) -> Vec<String> {
        self.interface_folder().map(|folder| entries(&folder)).unwrap_or_default()
    }

    /// The device file that a process opens to take it.
    pub fn node(&self, access: Access) -> Option<PathBuf> {
        Some(self.host.path(match access {
            Access::Vfio => format!("dev/vfio/{}", self.iommu_group()?),
            Access::Uio => format!("dev/{}", entries(&self.path("uio")).first()?),
        }))
    }

    /// Whether a network controller is at its address.
    pub fn is_nic(&self) -> bool {
        self.number("class").is_some_and(|class| class >> 16 == NETWORK_CONTROLLER)
    }

    /// Whether one of its interfaces is up, or cannot be seen to be down.
    pub(super) fn is_up(&self, interface: &str) -> bool {
        let flags = self.interface_folder().and_then(|at| read(&at.join(interface).join("flags")));
        flags.and_then(|flags| hex(&flags)).is_none_or(|flags| flags & 1 != 0)
    }

    /// It exists while there are interfaces, but lists only those of this network namespace.
    pub(super) fn interface_folder(&self) -> Option<PathBuf> {
        // virtio puts a bus of its own in between.
        let children =
            entries(&self.path("")).into_iter().filter(|name| name.starts_with("virtio"));
        let parents = children.chain([String::new()]);
        parents.map(|parent| self.path(&parent).join("net")).find(|folder| folder.is_dir())
    }

    /// The physical addresses of a BAR, unless it is unused or in port space.
    pub(crate) fn memory_bar(&self, bar: u8) -> Option<Range<u64>> {
        let resources = read(&self.path("resource"))?;
        let mut fields = resources.lines().nth(bar.into())?.split_whitespace().map(hex);
        let (first, last, flags) = (fields.next()??, fields.next()??, fields.next()??);
        (flags & IORESOURCE_MEM != 0).then_some(first..last.checked_add(1)?)
    }

    /// Has the kernel reset it. `false` if it has no way to be reset alone.
    pub(crate) fn reset(&self) -> bool {
        std::fs::write(self.path("reset"), "1").is_ok()
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    /// A file in its sysfs folder.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.host.path(format!("sys/bus/pci/devices/{}/{name}", self.address))
    }

    /// Opens one of the files that give access to it.
    pub(crate) fn open(&self, path: &Path) -> Result<PrivateFd, Error> {
        let flags = OFlags::RDWR | OFlags::CLOEXEC;
        match PrivateFd::open(|| rustix::fs::open(path, flags, Mode::empty())) {
            Err(Errno::ACCESS | Errno::PERM | Errno::ROFS) => Err(self.blocked(self.denied(path))),
            opened => Ok(opened.to("open a NIC's device file")?),
        }
    }

    pub(crate) fn blocked(&self, obstacle: Obstacle) -> Error {
        Unavailable { address: self.address, obstacles: vec![obstacle] }.into()
    }

    /// Fails if there are any obstacles.
    pub(crate) fn require(
        &self,
        obstacles: impl IntoIterator<Item = Obstacle>,
    ) -> Result<(), Error> {
        let obstacles: Vec<_> = obstacles.into_iter().collect();
        if obstacles.is_empty() {
            return Ok(());
        }
        Err(Unavailable { address: self.address, obstacles }.into())
    }

    fn number(&self, name: &str) -> Option<u64> {
        hex(&read(&self.path(name))?)
    }

    pub(super) fn link(&self, name: &str) -> Option<String> {
        Some(std::fs::read_link(self.path(name)).ok()?.file_name()?.to_str()?.to_owned())
    }
}
