//! Finds what keeps a NIC from this process. Opening a device and `tagwire doctor` both ask here.

use std::path::Path;

use rustix::fs::{self, AtFlags};
use rustix::io::Errno;
use tagwire_os::OsError;

use super::process::Capability;
use super::{Access, Function, Host, Obstacle, read};
use crate::frame::NicConfig;
use crate::{Error, Options};

/// Drivers that do no DMA, so that VFIO lets them share a group.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];

impl Function {
    /// Fails with everything that would keep this process from opening the NIC with these
    /// options. It does not disturb the NIC or its user.
    pub fn examine(&self, access: Access, options: &mut Options) -> Result<(), Error> {
        let dma = NicConfig::default().with_options(options)?.most_dma();
        let mut obstacles = self.obstacles_to_opening(access);
        if self.obstacles_to_binding(access).is_some() {
            return self.require(obstacles);
        }
        let user = self.other_user(access);
        if obstacles.is_empty() && user.is_none() && access == Access::Vfio {
            // Some things only the kernel knows.
            match crate::bus::try_vfio_group(self) {
                Err(Error::Unavailable(found)) => obstacles = found.obstacles,
                tried => tried?,
            }
        }
        obstacles.extend(user);
        if !self.host().has(Capability::IpcLock) {
            obstacles.extend(self.host().memory_lock_shortage(dma));
        }
        if access == Access::Uio {
            // Opening frees what the last owner left.
            let shortage = self.host().huge_page_shortage(dma.saturating_sub(self.held_pages()));
            if matches!(shortage, Obstacle::NoHugePages { needed, free, .. } if free < needed) {
                obstacles.push(shortage);
            }
        }
        self.require(obstacles)
    }

    /// What no change of driver would cure.
    pub(super) fn obstacles_to_binding(&self, access: Access) -> Option<Obstacle> {
        if self.model().is_none() {
            return Some(Obstacle::UnknownModel { ids: self.ids() });
        }
        if self.is_divided() {
            let count = self.virtual_functions().len();
            return Some(Obstacle::Divided { address: self.address(), count });
        }
        match access {
            Access::Vfio => self.missing_iommu(),
            // Only VFIO makes up the ids that its configuration space lacks.
            Access::Uio if self.card().is_some() => Some(Obstacle::FunctionWithoutVfio),
            Access::Uio if self.host().is_locked_down() => Some(Obstacle::Lockdown),
            Access::Uio => {
                self.iommu_group()?;
                let domain = read(&self.path("iommu_group/type"));
                domain.is_none_or(|it| it != "identity").then_some(Obstacle::TranslatingIommu)
            }
        }
    }

    pub(super) fn missing_iommu(&self) -> Option<Obstacle> {
        let has = |table| self.host().path("sys/firmware/acpi/tables").join(table).exists();
        let missing = || Obstacle::NoIommu { in_firmware: ["DMAR", "IVRS"].into_iter().any(has) };
        self.iommu_group().is_none().then(missing)
    }

    /// [`Obstacle::ReservedRegions`], if that is why the kernel would not give the NIC's group an
    /// address space. Linux 6.1 says `EPERM`, and only on Intel's IOMMU; later ones say `EINVAL`.
    pub(crate) fn reserved_regions(&self, refusal: Errno) -> Option<Obstacle> {
        let is_intel = self.path("iommu/intel-iommu").exists();
        if refusal != Errno::INVAL && !(refusal == Errno::PERM && is_intel) {
            return None;
        }
        let regions = read(&self.path("iommu_group/reserved_regions"))?;
        let direct = regions.lines().filter_map(|line| line.strip_suffix(" direct"));
        let regions: Vec<_> = direct.map(|range| range.replace(' ', "-")).collect();
        (!regions.is_empty()).then_some(Obstacle::ReservedRegions { regions })
    }

    /// Why `VFIO_SET_IOMMU` failed, as far as that can be told.
    pub(crate) fn iommu_refusal(&self, refusal: Errno) -> Option<Obstacle> {
        let says = |file, text| read(&self.host().path(file)).is_some_and(|it| it.contains(text));
        // The advice weakens the host, so it is not given where it cannot help.
        let is_ruled_out = says("proc/interrupts", " IR-PCI-MSI")
            || says("sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts", "Y");
        let is_remapping = refusal == Errno::PERM && !is_ruled_out;
        self.reserved_regions(refusal).or(is_remapping.then_some(Obstacle::NoInterruptRemapping))
    }

    /// What rules out opening it, whatever the options.
    pub(crate) fn obstacles_to_opening(&self, access: Access) -> Vec<Obstacle> {
        if let Some(obstacle) = self.obstacles_to_binding(access) {
            return vec![obstacle];
        }
        let mut obstacles = Vec::from_iter(self.host().missing_module(access));
        if self.access() == Some(access) {
            let first = match access {
                Access::Vfio => self.host().vfio_container(),
                Access::Uio => self.path("config"),
            };
            let files = [first].into_iter().chain(self.node(access));
            obstacles.extend(files.filter_map(|file| self.unreachable(&file)));
        } else {
            let (address, driver) = (self.address(), self.driver());
            obstacles.push(Obstacle::NotBound { address, driver, access });
        }
        match (access, self.iommu_group()) {
            (Access::Vfio, Some(group)) => obstacles.extend(Some(self.group_not_viable(group)).filter(
                |found| matches!(found, Obstacle::GroupNotViable { others, .. } if !others.is_empty()),
            )),
            (Access::Uio, _) if !self.host().has(Capability::SysAdmin) => {
                obstacles.push(Obstacle::NoPhysicalAddresses);
            }
            _ => {}
        }
        obstacles.extend(self.card_down());
        obstacles
    }

    fn unreachable(&self, path: &Path) -> Option<Obstacle> {
        let wanted = fs::Access::READ_OK | fs::Access::WRITE_OK;
        match fs::accessat(fs::CWD, path, wanted, AtFlags::EACCESS) {
            Err(Errno::NOENT) => Some(Obstacle::NodeMissing { path: path.into() }),
            Err(Errno::ACCESS | Errno::ROFS) => Some(self.denied(path)),
            _ => None,
        }
    }

    pub(super) fn denied(&self, path: &Path) -> Obstacle {
        Obstacle::Permission { path: path.into(), user: rustix::process::geteuid().as_raw() }
    }

    pub(crate) fn group_not_viable(&self, group: u32) -> Obstacle {
        let members = self.host().functions_in(&self.path("iommu_group/devices"));
        let in_the_way = |member: &Function| {
            let driver = member.driver().filter(|_| member.address() != self.address())?;
            // VFIO's variant drivers have names such as mlx5_vfio_pci.
            let is_harmless = driver.contains("vfio") || HARMLESS_DRIVERS.contains(&&*driver);
            (!is_harmless).then(|| (member.address(), driver))
        };
        Obstacle::GroupNotViable { group, others: members.iter().filter_map(in_the_way).collect() }
    }

    pub(crate) fn in_use(&self, access: Access) -> Obstacle {
        let node = self.node(access).unwrap_or_default();
        Obstacle::InUse { holders: self.host().holders(&node), node }
    }

    /// [`Obstacle::InUse`], if a process is seen to hold the NIC.
    pub(crate) fn other_user(&self, access: Access) -> Option<Obstacle> {
        self.node(access)?;
        Some(self.in_use(access))
            .filter(|found| matches!(found, Obstacle::InUse { holders, .. } if !holders.is_empty()))
    }

    /// Blames the memlock limit for a failure to pin `len` more bytes, if it is to blame. The
    /// advice covers all the `outstanding` bytes that the NIC is yet to get.
    pub(crate) fn explain_pinning(&self, error: OsError, len: usize, outstanding: usize) -> Error {
        let host = self.host();
        let is_limit = matches!(error.errno(), Errno::NOMEM | Errno::PERM | Errno::AGAIN)
            && host.memory_lock_shortage(len).is_some();
        match host.memory_lock_shortage(len.max(outstanding)) {
            Some(shortage) if is_limit => self.blocked(shortage),
            _ => error.into(),
        }
    }
}

impl Host {
    pub(super) fn missing_module(&self, access: Access) -> Option<Obstacle> {
        let module = access.driver();
        let is_loaded = self.path("sys/bus/pci/drivers").join(module).exists();
        (!is_loaded).then_some(Obstacle::ModuleMissing { module })
    }

    /// The file lists the levels, with brackets round the one in force.
    fn is_locked_down(&self) -> bool {
        read(&self.path("sys/kernel/security/lockdown")).is_some_and(|it| !it.contains("[none]"))
    }

    fn memory_lock_shortage(&self, len: usize) -> Option<Obstacle> {
        let (needed, allowed) = (self.locked_memory() + len as u64, self.memory_lock_limit()?);
        (needed > allowed).then_some(Obstacle::MemoryLockLimit { needed, allowed })
    }

    /// The explanation for not getting `len` bytes of huge pages.
    pub(crate) fn huge_page_shortage(&self, len: usize) -> Obstacle {
        let (size, total, free) =
            self.huge_pages().map_or((2 << 20, 0, 0), |pool| (pool.size, pool.total, pool.free));
        Obstacle::NoHugePages { needed: len.div_ceil(size), free, total }
    }
}
