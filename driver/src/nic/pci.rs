//! From a PCI NIC's ids to its driver.

use super::e1000e::E1000e;
use super::igb::Igb;
use super::igbvf::IgbVf;
use super::intel::Intel;
use super::virtio;
use crate::bus::{Bus, Hardware};
use crate::frame::{Nic, NicConfig};
use crate::host::{Access, Host, Model};
use crate::{Error, PciAddress};

pub(super) fn open(access: Access, address: PciAddress, config: &NicConfig) -> Result<Nic, Error> {
    let mut bus = Hardware::open(access, address, config.most_dma())?;
    match Model::of(bus.ids()?) {
        Some(Model::Virtio) => virtio::open(virtio::Pci::new(bus, access)?, config),
        Some(Model::E1000e) => Nic::new(Intel::<E1000e, _>::new(bus, config)?, config),
        Some(Model::Igb) => Nic::new(Intel::<Igb, _>::new(bus, config)?, config),
        Some(Model::IgbVf) => Nic::new(IgbVf::new(bus, config)?, config),
        // The kernel saw a known model here, so the card no longer answers.
        None => Err(Error::Unplugged),
    }
}

/// The first free NIC of those that `tagwire bind` set aside.
pub(super) fn open_free(config: &NicConfig) -> Result<Nic, Error> {
    Host::new().open_free(|record| open(record.access, record.address, config))
}
