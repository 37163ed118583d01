//! The file that marks a NIC as set aside.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use tagwire_os::{Attempt, growing_file};

use super::{Access, Function, Host, InterfaceAddress};
use crate::{DeviceSpec, Error, PciAddress};

const VERSION: &str = "1";

/// What `tagwire bind` noted about a NIC.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The NIC.
    pub address: PciAddress,
    /// How it is reached.
    pub access: Access,
    /// The address that it was given.
    pub ip: Option<InterfaceAddress>,
    /// The driver that it had.
    pub driver: Option<String>,
    /// What its `driver_override` held.
    pub driver_override: Option<String>,
    /// The interface that it had.
    pub interface: Option<String>,
    /// The card that it was made from, if `tagwire bind` made it as a virtual function.
    pub card: Option<PciAddress>,
}

/// A bind record that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}; `sudo tagwire unbind --force {address}` discards it", path.display())]
pub struct RecordError {
    address: PciAddress,
    path: PathBuf,
    cause: String,
}

impl Record {
    /// The record of `nic` as it is now, with no address.
    pub(super) fn new(nic: &Function, access: Access) -> Self {
        let (driver, driver_override) = (nic.driver(), nic.driver_override());
        let (address, interface) = (nic.address(), nic.interfaces().into_iter().next());
        Self { address, access, ip: None, driver, driver_override, interface, card: None }
    }

    /// The NIC's device name, with its address as an option.
    pub fn device(&self) -> DeviceSpec {
        let mut spec = DeviceSpec { kind: self.access.device(self.address), ..Default::default() };
        if let Some(ip) = self.ip {
            spec.options.set_default("ip", ip);
        }
        spec
    }

    /// Reads a record's file, which somebody may have edited. Keys that it does not know are for
    /// later builds, and an empty value counts as none.
    pub fn parse(address: PciAddress, text: &str) -> Result<Self, String> {
        let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
        let mut values = HashMap::new();
        for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (key, value) = line.split_once('=').ok_or(format!("{line:?} is not KEY=VALUE"))?;
            let key = key.trim().to_ascii_lowercase();
            if values.insert(key.clone(), value.trim()).is_some_and(|other| other != value.trim()) {
                return Err(format!("it has two values for {key}"));
            }
        }
        let get = |key| values.get(key).copied().filter(|value| !value.is_empty());
        match get("version") {
            Some(VERSION) => {}
            Some(other) => {
                return Err(format!("it has version {other}, and this build reads {VERSION}"));
            }
            None => return Err("it has no version".into()),
        }
        let name = get("access").unwrap_or_default();
        let access = Access::ALL.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(name));
        Ok(Self {
            address,
            access: access.ok_or("its access is neither vfio nor uio")?,
            ip: get("ip").map(str::parse).transpose().map_err(|error: Error| error.to_string())?,
            driver: get("driver").map(Into::into),
            driver_override: get("driver_override").map(Into::into),
            interface: get("interface").map(Into::into),
            card: get("card").map(str::parse).transpose().map_err(|it: Error| it.to_string())?,
        })
    }

    /// What its file holds.
    pub fn text(&self) -> String {
        let mut text = format!("version={VERSION}\naccess={}\n", self.access);
        let optional = [
            ("ip", &self.ip.map(|ip| ip.to_string())),
            ("driver", &self.driver),
            ("driver_override", &self.driver_override),
            ("interface", &self.interface),
            ("card", &self.card.map(|card| card.to_string())),
        ];
        for (key, value) in optional {
            if let Some(value) = value {
                let _ = writeln!(text, "{key}={value}");
            }
        }
        text
    }
}

impl Function {
    /// Its bind record, if it has been set aside.
    pub fn record(&self) -> Result<Option<Record>, RecordError> {
        let path = self.record_path();
        let record = match std::fs::read_to_string(&path) {
            Ok(text) => Record::parse(self.address(), &text),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            Err(error) => Err(error.to_string()),
        };
        record.map(Some).map_err(|cause| RecordError { address: self.address(), path, cause })
    }

    pub(super) fn record_path(&self) -> PathBuf {
        self.host().records().join(self.address().to_string())
    }

    /// Replaces or removes the record, so that no reader sees half of one.
    pub(super) fn store(&self, record: Option<&Record>) -> io::Result<()> {
        let path = self.record_path();
        let Some(record) = record else {
            return if path.exists() { std::fs::remove_file(path) } else { Ok(()) };
        };
        let draft = path.with_added_extension("new");
        growing_file(|| std::fs::write(&draft, record.text()))
            .to("write the bind record")
            .map_err(|error| io::Error::new(error.kind(), error))?;
        std::fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        std::fs::rename(draft, path)
    }
}

impl Host {
    pub(super) fn readable_records(&self) -> Vec<Record> {
        let nics = self.functions_in(&self.records());
        nics.iter().filter_map(|nic| nic.record().ok()?).collect()
    }

    /// Under `/run`, since a reboot undoes the binding too.
    pub(super) fn records(&self) -> PathBuf {
        self.path("run/tagwire/nics")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "version=1\naccess=uio\nip=192.0.2.1/24\ndriver=igb\n";

    fn parse(text: &str) -> Result<Record, String> {
        Record::parse("03:00.0".parse().unwrap(), text)
    }

    #[test]
    fn a_record_is_read_as_editors_save_it() {
        for text in [
            format!("\u{feff}{TEXT}"),
            TEXT.replace('\n', "\r\n"),
            TEXT.replace('\n', "\r"),
            TEXT.replace('\n', " \n\n\t"),
            TEXT.replace('=', " = "),
            TEXT.replace("access=uio\nip", "Access=UIO\nIP"),
            format!("# ip=192.0.2.9/24\n{}", TEXT.trim_end()),
            format!("{TEXT}interface=\n{TEXT}"),
        ] {
            assert_eq!(parse(&text).unwrap().text(), TEXT, "{text:?}");
        }
    }

    /// Each text is what release 624fb45 wrote.
    #[test]
    fn a_record_of_the_first_release_opens_and_is_written_alike() {
        for (text, device, had) in [
            ("version=1\naccess=vfio\n", "vfio:0000:03:00.0", [None; 3]),
            (
                "version=1\naccess=vfio\nip=192.0.2.1/24\ndriver=e1000e\ninterface=eth1\n",
                "vfio:0000:03:00.0,ip=192.0.2.1/24",
                [Some("e1000e"), None, Some("eth1")],
            ),
            (
                "version=1\naccess=uio\nip=192.0.2.1/24\ndriver=igb\ndriver_override=igb\ninterface=eth0\n",
                "uio:0000:03:00.0,ip=192.0.2.1/24",
                [Some("igb"), Some("igb"), Some("eth0")],
            ),
        ] {
            let record = parse(text).unwrap();
            assert_eq!((record.device().to_string(), record.card), (device.into(), None));
            let names = [&record.driver, &record.driver_override, &record.interface];
            assert_eq!(names.map(Option::as_deref), had);
            assert_eq!(record.text(), text);
        }
    }

    #[test]
    fn a_line_that_could_be_misread_is_named() {
        assert!(
            parse(&format!("{TEXT}ip=192.0.2.2/24")).unwrap_err().contains("two values for ip")
        );
        assert!(parse(&TEXT.replace("ip=", "ip: ")).unwrap_err().contains("ip: 192.0.2.1/24"));
    }
}
