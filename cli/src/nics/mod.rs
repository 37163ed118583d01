//! The commands that look after this machine's NICs.

pub mod bind;
pub mod devices;
pub mod doctor;
mod interfaces;
mod name;
pub mod unbind;

use tagwire_driver::DeviceSpec;
use tagwire_driver::host::{Access, Function, Record};

const NO_NIC: &str = "this machine has no PCI NIC; the devices emu, udp: and xdp: need none";

/// The access that a NIC is bound for, else the one that `bind` would give it.
fn intended_access(nic: &Function) -> Access {
    nic.access().unwrap_or_default()
}

/// The device that opens `nic` by `access`, with the address that it was set aside with.
fn device_name(nic: &Function, access: Access, record: Option<&Record>) -> DeviceSpec {
    let mut device = record.map(Record::device).unwrap_or_default();
    device.kind = access.device(nic.address());
    device
}
