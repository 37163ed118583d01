//! This machine's PCI NICs: finding them, setting them aside, and explaining why one cannot be used.

mod aspm;
mod auto;
mod binding;
mod checks;
mod function;
mod interface_address;
mod model;
mod obstacle;
mod page_files;
mod process;
mod record;
mod sriov;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

pub use aspm::ASPM_IS_ON;
pub(crate) use aspm::aspm_control;
pub use auto::NoFreeNic;
pub use binding::{BindError, BindOptions};
pub use function::Function;
pub use interface_address::{InterfaceAddress, is_link_local};
pub(crate) use interface_address::{is_broadcast_of, share_prefix};
pub use model::Model;
pub use obstacle::{Obstacle, Unavailable};
pub use record::{Record, RecordError};
pub use sriov::SriovError;

use crate::{DeviceKind, Error, PciAddress};

/// VFIO's IOMMU back end. `vfio-pci` needs it, but not every `modprobe` knows that.
pub(crate) const VFIO_IOMMU_MODULE: &str = "vfio_iommu_type1";

/// The kernel driver through which a process reaches a NIC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// `vfio-pci`, behind an IOMMU.
    #[default]
    Vfio,
    /// `uio_pci_generic`, with nothing between the NIC and the machine's memory.
    Uio,
}

impl Access {
    const ALL: [Self; 2] = [Self::Vfio, Self::Uio];

    /// The kernel driver's name, which `modprobe` takes too.
    pub fn driver(self) -> &'static str {
        match self {
            Self::Vfio => "vfio-pci",
            Self::Uio => "uio_pci_generic",
        }
    }

    /// The device that is the NIC at `address`, reached this way.
    pub fn device(self, address: PciAddress) -> DeviceKind {
        match self {
            Self::Vfio => DeviceKind::Vfio(address),
            Self::Uio => DeviceKind::Uio(address),
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Vfio => "vfio",
            Self::Uio => "uio",
        })
    }
}

/// The machine, as `/sys`, `/proc`, `/dev` and `/run` show it.
#[derive(Clone, Debug)]
pub struct Host {
    root: PathBuf,
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Host {
    /// This machine.
    pub fn new() -> Self {
        Self { root: "/".into() }
    }

    /// Every PCI network controller, in order of address.
    pub fn nics(&self) -> Vec<Function> {
        let functions = self.functions_in(&self.path("sys/bus/pci/devices"));
        functions.into_iter().filter(Function::is_nic).collect()
    }

    /// The PCI function at `address`.
    pub fn function(&self, address: PciAddress) -> Result<Function, Error> {
        let function = Function::new(self.clone(), address);
        function.require((!function.path("vendor").exists()).then_some(Obstacle::NoSuchDevice))?;
        Ok(function)
    }

    /// The function that a user named: by PCI address, by interface, or by the interface that it
    /// had before it was set aside. `vfio:` or `uio:` may come before an address.
    pub fn find(&self, name: &str) -> Result<Function, Error> {
        self.function(self.address_of(name.trim())?)
    }

    /// Like [`find`](Self::find), but also gives a NIC of which only its record is left.
    pub fn find_to_unbind(&self, name: &str) -> Result<Function, Error> {
        let nic = Function::new(self.clone(), self.address_of(name.trim())?);
        let is_recorded = nic.record_path().exists() || nic.is_divided();
        if is_recorded { Ok(nic) } else { self.function(nic.address()) }
    }

    fn address_of(&self, name: &str) -> Result<PciAddress, Error> {
        if let Ok(DeviceKind::Vfio(address) | DeviceKind::Uio(address)) =
            name.parse().map(|spec: crate::DeviceSpec| spec.kind)
        {
            return Ok(address);
        }
        if let Ok(address) = name.parse() {
            return Ok(address);
        }
        // The kernel may give the name that a record remembers to another NIC.
        let has_it = |nic: &Function| nic.interfaces().iter().any(|has| has == name);
        let had_it = |nic: &Function| matches!(nic.record(), Ok(Some(record)) if record.interface.as_deref() == Some(name));
        let present = self.nics().into_iter().filter(has_it);
        let recorded = self.functions_in(&self.records()).into_iter().filter(had_it);
        let named: BTreeSet<_> = present.chain(recorded).map(|nic| nic.address()).collect();
        let expected = match Vec::from_iter(named).as_slice() {
            [only] => return Ok(*only),
            [] => "0000:03:00.0, 03:00.0 or a PCI NIC's interface; see `tagwire devices`".into(),
            several => {
                let addresses: Vec<_> = several.iter().map(PciAddress::to_string).collect();
                format!("{}, each of which has or had that name", addresses.join(" or "))
            }
        };
        Err(Error::invalid("a NIC", name, expected))
    }

    pub(crate) fn vfio_container(&self) -> PathBuf {
        self.path("dev/vfio/vfio")
    }

    fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.join(relative)
    }

    /// The functions that the entries of `folder` are named after.
    fn functions_in(&self, folder: &Path) -> Vec<Function> {
        let addresses = entries(folder).into_iter().filter_map(|name| name.parse().ok());
        addresses.map(|address| Function::new(self.clone(), address)).collect()
    }
}

// Devices come and go while we look, so what cannot be read counts as absent.

fn read(path: &Path) -> Option<String> {
    Some(std::fs::read_to_string(path).ok()?.trim().to_owned())
}

fn entries(folder: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
