//! The words for each thing that can keep a NIC from a process: its cause, and its remedy.

use std::fmt;
use std::path::PathBuf;

use super::Access;
use crate::PciAddress;

/// Why a NIC cannot be used. It displays as the cause; [`remedy`](Self::remedy) is the cure.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// Nothing is at the address.
    #[error("there is no such PCI device")]
    NoSuchDevice,

    /// Tagwire has no driver for it.
    #[error("Tagwire has no driver for PCI id {:04x}:{:04x}", ids.0, ids.1)]
    UnknownModel {
        /// The vendor and device ids.
        ids: (u16, u16),
    },

    /// VFIO needs an IOMMU.
    #[error("there is no IOMMU: the firmware reports {}",
        if *in_firmware { "one, but the kernel does not use it" } else { "none" })]
    NoIommu {
        /// Whether the firmware describes one.
        in_firmware: bool,
    },

    /// VFIO refuses an IOMMU that lets a device forge interrupts.
    #[error("the IOMMU does not remap interrupts, so VFIO refuses it")]
    NoInterruptRemapping,

    /// The firmware has the NIC, or a device in its group, reach fixed addresses at all times.
    #[error("the firmware reserves DMA regions (RMRR) for it, so VFIO refuses it: {}",
        regions.join(", "))]
    ReservedRegions {
        /// Their physical addresses.
        regions: Vec<String>,
    },

    /// A locked-down kernel lets no process write a device's registers through sysfs.
    #[error("the kernel is locked down, as under Secure Boot, which rules out UIO")]
    Lockdown,

    /// A virtual function was to be reached through UIO.
    #[error("a virtual function needs VFIO")]
    FunctionWithoutVfio,

    /// The card's virtual functions are set aside, and they need its kernel driver.
    #[error("Linux keeps it for its {count} virtual functions")]
    Divided {
        /// The card.
        address: PciAddress,
        /// How many it has.
        count: usize,
    },

    /// A virtual function works only while its card is up.
    #[error("its card's interface, {interface}, is down")]
    CardDown {
        /// That interface.
        interface: String,
    },

    /// `auto` found no virtual function left.
    #[error("no virtual function is free: {count} in use by {}",
        list(holders, |(id, name)| format!("process {id} ({name})"), "other processes"))]
    FunctionsTaken {
        /// How many are in use, on all cards.
        count: usize,
        /// The processes' ids and names, as far as this user may see them.
        holders: Vec<(u32, String)>,
    },

    /// UIO hands the NIC physical addresses, which this IOMMU would block.
    #[error("the IOMMU translates for it, and would block UIO's physical addresses")]
    TranslatingIommu,

    /// A kernel module is not loaded.
    #[error("the kernel module {module} is not loaded")]
    ModuleMissing {
        /// Its name.
        module: &'static str,
    },

    /// The NIC has not been set aside for this kind of access.
    #[error("it is bound to {}, not to {}",
        driver.as_deref().unwrap_or("no driver"), access.driver())]
    NotBound {
        /// The NIC.
        address: PciAddress,
        /// The driver that has it.
        driver: Option<String>,
        /// The access that was wanted.
        access: Access,
    },

    /// Kernel drivers run other devices that the IOMMU cannot tell from this one.
    #[error("IOMMU group {group} is not viable: it also holds {}",
        list(others, |(address, driver)| format!("{address} ({driver})"), "a busy device"))]
    GroupNotViable {
        /// The IOMMU group.
        group: u32,
        /// The devices in the way, and their drivers.
        others: Vec<(PciAddress, String)>,
    },

    /// DMA memory counts against the limit on locked memory.
    #[error("the memlock limit is too low: {} KiB needed, {} KiB allowed",
        needed.div_ceil(1024), allowed / 1024)]
    MemoryLockLimit {
        /// Bytes needed.
        needed: u64,
        /// Bytes allowed.
        allowed: u64,
    },

    /// A device file is missing, as in a container that was not given it.
    #[error("{} does not exist", path.display())]
    NodeMissing {
        /// The file.
        path: PathBuf,
    },

    /// This user may not open a file.
    #[error("user {user} has no permission to read and write {}", path.display())]
    Permission {
        /// The file.
        path: PathBuf,
        /// The user's id.
        user: u32,
    },

    /// Only a privileged process learns where its pages are.
    #[error("UIO needs physical addresses, which only a process with CAP_SYS_ADMIN may read")]
    NoPhysicalAddresses,

    /// UIO needs huge pages that are neighbours in RAM.
    #[error("too few huge pages: {needed} needed, {free} free{}",
        if free < needed { "" } else { " but not adjacent" })]
    NoHugePages {
        /// Pages needed.
        needed: usize,
        /// Pages free.
        free: usize,
        /// Pages in the pool.
        total: usize,
    },

    /// An endpoint needs an address, and neither the record nor the options give one.
    #[error("it has no IP address")]
    NoAddress {
        /// The NIC.
        address: PciAddress,
        /// How it is reached.
        access: Access,
    },

    /// A process has the NIC, or under VFIO another device of its group.
    #[error("it is in use by {}",
        list(holders, |(id, name)| format!("process {id} ({name})"), "another process"))]
    InUse {
        /// The processes' ids and names, as far as this user may see them.
        holders: Vec<(u32, String)>,
        /// The device file that they hold.
        node: PathBuf,
    },
}

impl Obstacle {
    /// What to do about it.
    pub fn remedy(&self) -> String {
        match self {
            Self::NoSuchDevice => "pick a NIC from `tagwire devices`".into(),
            Self::UnknownModel { .. } => {
                "leave it to the kernel and use the device xdp:INTERFACE or udp:INTERFACE".into()
            }
            Self::NoIommu { in_firmware } => {
                let firmware = "turn on VT-d or AMD-Vi in the firmware (or give the virtual \
                                machine an IOMMU), ";
                format!(
                    "{}boot with intel_iommu=on and without iommu=off or amd_iommu=off; or do \
                     without its protection: `sudo tagwire bind --uio NIC`",
                    if *in_firmware { "" } else { firmware }
                )
            }
            Self::NoInterruptRemapping => "turn on interrupt remapping in the firmware (QEMU: \
                intremap=on) and boot without intremap=off; or, if you trust every user of VFIO: \
                `echo 1 | sudo tee /sys/module/vfio_iommu_type1/parameters/allow_unsafe_interrupts`"
                .into(),
            Self::ReservedRegions { .. } => "update the firmware, or turn off what shares the \
                card's memory with the management controller; or try another slot; or leave the \
                NIC to the kernel and use xdp: or udp:"
                .into(),
            Self::Lockdown => {
                "use VFIO, or leave the NIC to the kernel and use xdp: or udp:".into()
            }
            Self::FunctionWithoutVfio => "name it with vfio:, and leave out --uio".into(),
            Self::Divided { address, .. } => {
                format!("use auto, which takes one of them; or run `sudo tagwire unbind {address}`")
            }
            Self::CardDown { interface } => format!("run `sudo ip link set dev {interface} up`"),
            Self::FunctionsTaken { .. } => "run fewer processes on this host, or make more \
                functions with `tagwire bind --vfs`, or share a NIC with `tagwire serve`"
                .into(),
            Self::TranslatingIommu => {
                "use VFIO (`sudo tagwire bind NIC`), or boot with iommu=pt".into()
            }
            Self::ModuleMissing { module } => format!("run `sudo modprobe {module}`"),
            Self::NotBound { address, access, .. } => {
                let flag = if *access == Access::Uio { "--uio " } else { "" };
                format!("run `sudo tagwire bind {flag}{address}`")
            }
            Self::GroupNotViable { group, others } => {
                let unbind = |(address, driver): &(PciAddress, String)| {
                    format!("`echo {address} | sudo tee /sys/bus/pci/drivers/{driver}/unbind`")
                };
                let folder = format!("see /sys/kernel/iommu_groups/{group}/devices");
                format!(
                    "move the card to a slot with a group of its own, or take the others from \
                     their drivers: with `sudo tagwire bind` if they are NICs, else {}",
                    list(others, unbind, &folder)
                )
            }
            Self::MemoryLockLimit { needed, .. } => {
                let kib = needed.div_ceil(1024);
                format!(
                    "run `ulimit -l {kib}`; if that is refused, add `USER - memlock {kib}` to \
                     /etc/security/limits.conf and log in again (a service: LimitMEMLOCK={kib}K)"
                )
            }
            Self::NodeMissing { path } => {
                format!("pass it into the container, as with `--device {}`", path.display())
            }
            Self::Permission { path, .. } if path.ends_with("vfio/vfio") => {
                format!("run `sudo chmod 666 {}`; by itself it gives no device", path.display())
            }
            Self::Permission { path, user }
                if path.parent().is_some_and(|at| at.ends_with("vfio")) =>
            {
                format!("run `sudo chown {user} {}`", path.display())
            }
            Self::Permission { .. } | Self::NoPhysicalAddresses => {
                "run as root with /sys writable, or use VFIO, which needs no privileges".into()
            }
            Self::NoHugePages { needed, total, .. } => {
                format!("run `sudo sysctl vm.nr_hugepages={}`", total + needed)
            }
            Self::NoAddress { address, access } => format!(
                "add the option ip=, or run `sudo tagwire bind {access}:{address} --ip ADDRESS/PREFIX`"
            ),
            Self::InUse { node, .. } => format!(
                "end that process (`sudo fuser -v {}` shows it), and let endpoints share the NIC \
                 through `tagwire serve`; or use another NIC or udp:",
                node.display()
            ),
        }
    }
}

fn list<T>(items: &[T], show: impl Fn(&T) -> String, if_none: &str) -> String {
    if items.is_empty() {
        return if_none.to_owned();
    }
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

/// A NIC that cannot be used, and all that is in the way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// The NIC.
    pub address: PciAddress,
    /// At least one obstacle.
    pub obstacles: Vec<Obstacle>,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use {}:", self.address)?;
        self.obstacles.iter().try_for_each(|obstacle| {
            write!(f, "\n  problem: {obstacle}\n  remedy:  {}", obstacle.remedy())
        })
    }
}

impl std::error::Error for Unavailable {}
