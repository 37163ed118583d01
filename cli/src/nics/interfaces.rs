//! The kernel's interfaces, which `xdp:` can use, as `devices` and `doctor` show them.

use serde_json::{Value, json};
use tagwire_driver::host::Host;
use tagwire_driver::xdp::KernelInterface;
use tagwire_driver::{DeviceKind, DeviceSpec, Error, Options};

use super::{SERVED, service_of, verdict};

/// An interface, and whether this user can open it now.
pub struct Entry {
    interface: KernelInterface,
    problems: Vec<String>,
    is_served: bool,
}

impl Entry {
    pub const HEADING: [&str; 5] = ["INTERFACE", "IP", "MTU", "QUEUES", "USABLE"];

    pub fn all() -> Result<Vec<Self>, Error> {
        Ok(KernelInterface::all()?.into_iter().map(Self::new).collect())
    }

    fn new(interface: KernelInterface) -> Self {
        if let Some((_, problems)) = service_of(interface.device()) {
            return Self { interface, problems, is_served: true };
        }
        let problems = match interface.examine(Options::default()) {
            Ok(()) => Vec::new(),
            Err(Error::XdpUnavailable(found)) => {
                found.obstacles.iter().map(ToString::to_string).collect()
            }
            Err(error) => vec![error.to_string()],
        };
        Self { interface, problems, is_served: false }
    }

    pub fn json(&self) -> Value {
        let KernelInterface { name, mtu, queues, addresses, .. } = &self.interface;
        json!({
            "interfaces": [name],
            "ips": Vec::from_iter(addresses.iter().map(ToString::to_string)),
            "mtu": mtu,
            "queues": queues,
            "device": self.interface.device().to_string(),
            "set_aside": false,
            "served": self.is_served,
            "usable": self.problems.is_empty(),
            "problems": self.problems,
        })
    }

    pub fn row(&self) -> [String; 5] {
        let KernelInterface { name, mtu, queues, addresses, .. } = &self.interface;
        let device = self.interface.device();
        let usable = match self.problems.first() {
            None if self.is_served => format!("yes, {SERVED}, as {device}"),
            None => format!("yes, as {device}"),
            Some(problem) => format!("not as {device}: {problem}"),
        };
        let ip = addresses.first().map_or("-".into(), ToString::to_string);
        [name.clone(), ip, mtu.to_string(), queues.to_string(), usable]
    }
}

/// The verdict on `name`, if that is an `xdp:` device or an interface that is no PCI NIC's.
pub fn examine(host: &Host, name: &str) -> Option<Result<String, Error>> {
    let (bare, options) = name.split_once(',').unwrap_or((name, ""));
    let interface = match bare.parse().map(|device: DeviceSpec| device.kind) {
        Ok(DeviceKind::Xdp(name)) => KernelInterface::find(&name),
        Err(_) if host.find(bare).is_err() => Ok(KernelInterface::find(bare.trim()).ok()?),
        _ => return None,
    };
    Some(interface.and_then(|it| verdict(it.device(), || it.examine(options.parse()?))))
}
