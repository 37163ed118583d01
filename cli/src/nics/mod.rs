//! The commands that look after this machine's NICs.

pub mod bind;
pub mod devices;
pub mod doctor;
mod interfaces;
mod name;
pub mod unbind;

use tagwire_driver::host::{Access, Function, Record};
use tagwire_driver::net::carrier::service::served;
use tagwire_driver::{DeviceSpec, Error};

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

/// What `devices` and `doctor` say of a NIC that this user reaches through a service.
const SERVED: &str = "through `tagwire serve`";

/// If `device` is served: its name with all options, and this user's problems with the service.
fn service_of(device: DeviceSpec) -> Option<(DeviceSpec, Vec<String>)> {
    Some(
        served(&device)?
            .map_or_else(|error: Error| (device, vec![error.to_string()]), |it| (it, Vec::new())),
    )
}

/// Says that `device` is ready, unless it is not. A NIC that is served is not examined.
fn verdict(
    device: DeviceSpec,
    examine: impl FnOnce() -> Result<(), Error>,
) -> Result<String, Error> {
    match served(&device) {
        Some(served) => Ok(format!("{} is ready, {SERVED}", served?)),
        None => examine().map(|()| format!("{device} is ready")),
    }
}
