//! Device names, such as `vfio:0000:03:00.0,ip=192.0.2.1/24`.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Error;
use crate::values::{self, Expected};

const DEVICE_FORMS: &str = "emu, auto, udp:IP, udp:INTERFACE, xdp:INTERFACE, vfio:BDF, uio:BDF, emu-eth or vhost-user:PATH";

/// A PCI function's domain, bus, device and function numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PciAddress {
    domain: u32,
    bus: u8,
    device: u8,
    function: u8,
}

impl FromStr for PciAddress {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let (slot, function) = text.trim().split_once('.')?;
            let mut fields = slot.rsplitn(3, ':');
            let byte = |field: &str| u8::from_str_radix(field, 16).ok();
            Some(Self {
                device: byte(fields.next()?).filter(|&device| device < 32)?,
                bus: byte(fields.next()?)?,
                domain: u32::from_str_radix(fields.next().unwrap_or("0"), 16).ok()?,
                function: byte(function).filter(|&function| function < 8)?,
            })
        };
        parse().ok_or_else(|| Error::invalid("a PCI address", text, "0000:03:00.0 or 03:00.0"))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{:x}", self.domain, self.bus, self.device, self.function)
    }
}

/// The part of a device name before its options.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The emulated fabric NIC.
    #[default]
    Emu,
    /// A free NIC that `tagwire bind` set aside, else the emulated fabric NIC.
    Auto,
    /// A kernel socket on this IP address, host name or interface.
    Udp(String),
    /// A PCI NIC through VFIO.
    Vfio(PciAddress),
    /// A PCI NIC through UIO.
    Uio(PciAddress),
    /// An emulated virtio-net.
    EmuEth,
    /// A virtio-net behind this vhost-user socket.
    VhostUser(PathBuf),
    /// AF_XDP on this interface, which stays the kernel's.
    Xdp(String),
}

/// The `name=value` pairs after a device. Each layer takes those that it knows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Options {
    /// Removes an option and parses it, with one of [`values`].
    pub fn take<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, Expected>,
    ) -> Result<Option<T>, Error> {
        if !self.known.contains(&name) {
            self.known.push(name);
        }
        let Some(index) = self.pairs.iter().position(|(given, _)| given == name) else {
            return Ok(None);
        };
        let (_, value) = self.pairs.remove(index);
        parse(&value).map(Some).map_err(|it| it.of(format!("the device option {name}"), value))
    }

    /// Removes the option `port`.
    pub fn take_port(&mut self) -> Result<Option<u16>, Error> {
        self.take("port", values::port)
    }

    /// The options that are left, in order of name.
    pub(crate) fn sorted(&self) -> Vec<String> {
        let mut pairs: Vec<_> =
            self.pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        pairs.sort();
        pairs
    }

    /// Adds an option, unless it was given.
    pub(crate) fn set_default(&mut self, name: &str, value: impl fmt::Display) {
        if self.pairs.iter().all(|(given, _)| given != name) {
            self.pairs.push((name.to_owned(), value.to_string()));
        }
    }

    /// Fails if an option is left that nobody took.
    pub fn finish(self) -> Result<(), Error> {
        let Some((name, _)) = self.pairs.first() else { return Ok(()) };
        let expected = match self.known.as_slice() {
            [] => "none".to_owned(),
            [only] => (*only).to_owned(),
            known => format!("one of {}", known.join(", ")),
        };
        Err(Error::invalid("an option of this device", name, expected))
    }
}

impl FromStr for Options {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut options = Self::default();
        for field in text.split(',').map(str::trim).filter(|field| !field.is_empty()) {
            let expected = "NAME=VALUE, with no comma in the value";
            let (name, value) = field
                .split_once('=')
                .filter(|(name, _)| !name.is_empty())
                .ok_or_else(|| Error::invalid("a device option", field, expected))?;
            let name = name.trim().to_ascii_lowercase();
            if options.pairs.iter().any(|(given, _)| *given == name) {
                return Err(Error::invalid("a device option", field, "each option once"));
            }
            options.pairs.push((name, value.trim().to_owned()));
        }
        Ok(options)
    }
}

/// A device name with its options. Case and stray spaces do not matter, except in paths and
/// the names of wires.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceSpec {
    /// Which device.
    pub kind: DeviceKind,
    /// How to set it up.
    #[doc(hidden)]
    pub options: Options,
}

impl FromStr for DeviceSpec {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, options) = text.split_once(',').unwrap_or((text, ""));
        let name = name.trim();
        let (scheme, target) = name.split_once(':').unwrap_or((name, ""));
        let kind = match (scheme.trim().to_ascii_lowercase().as_str(), target.trim()) {
            ("emu", "") => DeviceKind::Emu,
            ("auto", "") => DeviceKind::Auto,
            ("emu-eth", "") => DeviceKind::EmuEth,
            ("vfio", target) => DeviceKind::Vfio(target.parse()?),
            ("uio", target) => DeviceKind::Uio(target.parse()?),
            ("udp", target) if !target.is_empty() => DeviceKind::Udp(target.to_owned()),
            ("xdp", name) if !name.is_empty() => DeviceKind::Xdp(name.to_owned()),
            ("vhost-user", path) if !path.is_empty() => DeviceKind::VhostUser(path.into()),
            _ => return Err(Error::invalid("a device", name, DEVICE_FORMS)),
        };
        Ok(Self { kind, options: options.parse()? })
    }
}

impl fmt::Display for DeviceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            DeviceKind::Emu => write!(f, "emu"),
            DeviceKind::Auto => write!(f, "auto"),
            DeviceKind::Udp(target) => write!(f, "udp:{target}"),
            DeviceKind::Xdp(name) => write!(f, "xdp:{name}"),
            DeviceKind::Vfio(address) => write!(f, "vfio:{address}"),
            DeviceKind::Uio(address) => write!(f, "uio:{address}"),
            DeviceKind::EmuEth => write!(f, "emu-eth"),
            DeviceKind::VhostUser(path) => write!(f, "vhost-user:{}", path.display()),
        }?;
        self.options.pairs.iter().try_for_each(|(name, value)| write!(f, ",{name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(text: &str) -> String {
        text.parse::<DeviceSpec>().unwrap_err().to_string()
    }

    #[test]
    fn case_spaces_and_short_addresses_are_accepted() {
        let spec: DeviceSpec = " VFIO: 0A:00.1 , IP = 192.0.2.1/24,".parse().unwrap();
        assert_eq!(spec.to_string(), "vfio:0000:0a:00.1,ip=192.0.2.1/24");
    }

    #[test]
    fn a_wrong_name_says_what_is_accepted() {
        assert!(error("tcp:1").contains("udp:INTERFACE"));
        assert!(error("udp").contains("udp:INTERFACE"));
        assert!(error("vfio:03:20.0").contains("0000:03:00.0"));
        assert!(error("emu,fast").contains("NAME=VALUE"));
        assert!(error("emu, =1").contains("NAME=VALUE"));
        assert!(error("emu,a=1,A=2").contains("once"));
    }

    #[test]
    fn an_unknown_option_lists_the_known_ones() {
        let mut options = "emu,mut=9000".parse::<DeviceSpec>().unwrap().options;
        assert_eq!(options.take("mtu", values::count).unwrap(), None);
        assert!(options.clone().finish().unwrap_err().to_string().ends_with("expected mtu"));
        for name in ["ip", "mtu"] {
            assert_eq!(options.take(name, values::count).unwrap(), None);
        }
        assert!(options.finish().unwrap_err().to_string().ends_with("one of mtu, ip"));
    }
}
