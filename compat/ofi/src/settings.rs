//! Variables and devices.

use tagwire::{Config, Endpoint, OpenError};
use tagwire_driver::host::{Host, is_link_local};
use tagwire_driver::{DeviceKind, DeviceSpec};

use crate::errno::{self, Errno, INVALID};
use crate::info::Info;
use crate::libfabric;

const VARIABLES: [(&str, &str); 10] = [
    (
        "DEVICE",
        "The device: emu, auto, udp:IP, udp:INTERFACE, xdp:INTERFACE, vfio:BDF, uio:BDF, emu-eth \
         or vhost-user:PATH, with options after commas (default: emu, which reaches only this host)",
    ),
    ("LOCAL", "Whether peers on this host are reached through emu on any device (default: on)"),
    ("JOB", "A name that peers must share (default: none)"),
    ("TIMEOUT", "How long a peer may be silent (default: 10s)"),
    ("STATS", "Whether a domain prints its counters when it is closed (default: off)"),
    ("PIO_LIMIT", "The longest message sent by PIO (default: 1k)"),
    ("EAGER_LIMIT", "The longest message sent without a rendezvous (default: 64k)"),
    ("UNEXPECTED_BUDGET", "The memory for messages that no receive has matched (default: 64M)"),
    ("MAX_ANNOUNCEMENTS", "The unmatched messages past which senders wait (default: 1000000)"),
    ("SPILL_BUDGET", "The memory for injects that cannot leave yet (default: 32M)"),
];

pub fn define_variables() {
    for (name, help) in VARIABLES {
        libfabric::define_variable(name, format_args!("{help}. Overrides TAGWIRE_{name}"));
    }
}

pub fn config() -> Result<Config, OpenError> {
    Config::from_env_with_prefix("FI_")
}

pub fn open(device: String) -> errno::Result<Endpoint> {
    let opened = config().and_then(|config| Endpoint::open_with(&config.device(device)));
    opened.map_err(|error| Errno(libc::ENODEV).aloud(error))
}

/// The device that `info` names, or else the user's choice.
pub fn device_for(info: &Info) -> errno::Result<DeviceSpec> {
    let named = info.device().map_err(|_| INVALID.because("the domain's name is no device"))?;
    Ok(named.or_else(chosen_device).unwrap_or_default())
}

/// The device that the user chose, if any. [`config`] reports a wrong name.
pub fn chosen_device() -> Option<DeviceSpec> {
    let mut values = ["FI_TAGWIRE_DEVICE", "TAGWIRE_DEVICE"].into_iter().flat_map(std::env::var);
    values.find(|value| !value.trim().is_empty())?.parse().ok()
}

/// `emu`, the NICs that have been set aside, and a socket on each interface that is up and has
/// more than a link-local address.
pub fn all_devices() -> Vec<DeviceSpec> {
    let nics = Host::new().nics().into_iter().filter(|nic| nic.model().is_some());
    let nics = nics.filter_map(|nic| Some(nic.access()?.device(nic.address())));
    let interfaces = tagwire_os::udp::interfaces().unwrap_or_default();
    let usable = interfaces
        .into_iter()
        .filter(|it| it.is_up && it.addresses.iter().any(|&(ip, _)| !is_link_local(ip)));
    let sockets = usable.map(|interface| DeviceKind::Udp(interface.name));
    let device = |kind| {
        let mut device = DeviceSpec::default();
        device.kind = kind;
        device
    };
    [DeviceKind::Emu].into_iter().chain(nics).chain(sockets).map(device).collect()
}
