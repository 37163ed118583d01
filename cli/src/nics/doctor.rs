//! `tagwire doctor`.

use tagwire_driver::host::{Access, Function, Host};
use tagwire_driver::net::carrier::take_endpoint_options;
use tagwire_driver::{Error, Options};

use super::name::Name;
use super::{NO_NIC, device_name, intended_access, interfaces, verdict};
use crate::{Outcome, print};

#[derive(clap::Args)]
#[command(
    after_help = "It changes nothing. The exit status is 1 if a NIC or the key is not ready."
)]
pub struct Arguments {
    /// A NIC (0000:03:00.0, 03:00.0, eth1) or a device name (uio:03:00.0,mtu=9000, xdp:eth1)
    /// [default: every NIC that is bound to VFIO or UIO, or else every NIC]
    nic: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum NotReady {
    #[error("{NO_NIC}")]
    NoNic,
    #[error("the NIC is not ready")]
    Only,
    #[error("the key is not ready")]
    Key,
    #[error("NICs that are not ready: {failed} of {all}")]
    Some { failed: usize, all: usize },
}

/// A NIC, and how it is to be opened.
struct Patient {
    nic: Function,
    access: Access,
    options: Options,
}

pub fn run(arguments: Arguments) -> Outcome {
    let host = Host::new();
    let interface = arguments.nic.as_ref().and_then(|name| interfaces::examine(&host, name));
    let patients = match &arguments.nic {
        _ if interface.is_some() => Vec::new(),
        Some(name) => Patient::named(&host, name)?.or_its_functions(),
        None => {
            let (bound, others): (Vec<_>, Vec<_>) =
                host.nics().into_iter().partition(is_meant_for_us);
            if bound.is_empty() { others } else { bound }.into_iter().map(Patient::new).collect()
        }
    };
    let key = crate::key::examine();
    let (all, mut failed) = (patients.len() + interface.iter().len(), 0);
    for verdict in patients.into_iter().map(Patient::examine).chain(interface) {
        failed += usize::from(verdict.is_err());
        match verdict {
            Ok(line) => print(line)?,
            Err(error) => print(error)?,
        }
    }
    print(key.as_ref().map_or_else(ToString::to_string, Clone::clone))?;
    match (all, failed) {
        (0, _) => Err(NotReady::NoNic.into()),
        (_, 0) if key.is_err() => Err(NotReady::Key.into()),
        (_, 0) => Ok(()),
        (1, _) => Err(NotReady::Only.into()),
        _ => Err(NotReady::Some { failed, all }.into()),
    }
}

fn is_meant_for_us(nic: &Function) -> bool {
    let is_bound = nic.access().is_some() && nic.model().is_some();
    is_bound || !matches!(nic.record(), Ok(None))
}

impl Patient {
    fn new(nic: Function) -> Self {
        Self { access: intended_access(&nic), nic, options: Options::default() }
    }

    fn named(host: &Host, name: &str) -> Result<Self, Error> {
        let Name { nic, access, mut options } = Name::parse(name)?;
        // A mistake in the options is told whether or not there is such a NIC.
        let nic = host.find(nic);
        let recorded = nic.as_ref().ok().and_then(|nic| nic.record().ok()??.ip);
        take_endpoint_options(&mut options, recorded)?;
        let nic = nic?;
        Ok(Self { access: access.unwrap_or_else(|| intended_access(&nic)), nic, options })
    }

    /// A card that was bound with `--vfs` stands for its functions.
    fn or_its_functions(self) -> Vec<Self> {
        let functions = self.nic.virtual_functions();
        if !self.nic.is_divided() || functions.is_empty() {
            return vec![self];
        }
        let patient = |nic| Self { nic, access: self.access, options: self.options.clone() };
        functions.into_iter().map(patient).collect()
    }

    fn examine(mut self) -> Result<String, Error> {
        let record = self.nic.record();
        let device =
            device_name(&self.nic, self.access, record.as_ref().ok().and_then(Option::as_ref));
        verdict(device, || {
            self.nic.examine(self.access, &mut self.options)?;
            self.options.finish()?;
            Ok(record.map(drop)?)
        })
    }
}
