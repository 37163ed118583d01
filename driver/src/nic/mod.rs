//! The Ethernet drivers, and which of them a device name leads to.

mod e1000e;
mod emu_eth;
mod igb;
mod igbvf;
mod intel;
mod pci;
mod virtio;
pub mod xdp;

use crate::frame::{Nic, NicConfig};
use crate::host::Access;
use crate::{DeviceKind, DeviceSpec, Error, Options};

const NIC_FORMS: &str = "auto, vfio:BDF, uio:BDF, xdp:INTERFACE, emu-eth or vhost-user:PATH";

pub(crate) fn open(
    kind: &DeviceKind,
    options: &mut Options,
    config: &NicConfig,
) -> Result<Nic, Error> {
    match kind {
        DeviceKind::Vfio(address) => pci::open(Access::Vfio, *address, config),
        DeviceKind::Uio(address) => pci::open(Access::Uio, *address, config),
        DeviceKind::Auto => pci::open_free(config),
        DeviceKind::EmuEth => emu_eth::open(options, config),
        DeviceKind::VhostUser(path) => {
            virtio::open(virtio::VhostUser::open(path, options)?, config)
        }
        _ => {
            let name = DeviceSpec { kind: kind.clone(), options: Options::default() };
            Err(Error::invalid("an Ethernet NIC", name.to_string(), NIC_FORMS))
        }
    }
}
