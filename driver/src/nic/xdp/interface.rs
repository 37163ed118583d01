//! The kernel's interface that `xdp:` names, and the settings that follow from it.

use std::os::unix::fs::MetadataExt;

use tagwire_os::netlink::Netlink;
use tagwire_os::udp;

use super::rings::{CHUNK, buffers_per_queue};
use crate::frame::{Mac, NicConfig};
use crate::host::InterfaceAddress;
use crate::{DeviceKind, DeviceSpec, Error, Options, values};

/// The largest MTU whose frames every driver keeps in one buffer.
pub const LARGEST_MTU: usize = 3000;

/// Set aside by IEEE 802 for local experiments.
const EXPERIMENTAL: u16 = 0x88b5;

/// What the kernel cannot do without: IPv4, ARP, IPv6, VLAN tags, LACP and 802.1X.
const KERNELS_TYPES: [u16; 7] = [0x0800, 0x0806, 0x86dd, 0x8100, 0x88a8, 0x8809, 0x888e];

/// An Ethernet interface of this network namespace.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelInterface {
    /// Its name.
    pub name: String,
    /// Its MTU.
    pub mtu: usize,
    /// Its receive queues.
    pub queues: u32,
    /// Its addresses, with the one that an endpoint takes first.
    pub addresses: Vec<InterfaceAddress>,
    pub(crate) index: u32,
    pub(super) mac: Mac,
    pub(super) is_up: bool,
}

/// The options of an `xdp:` device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub config: NicConfig,
    /// `zerocopy=`. Without it, the driver decides.
    pub zero_copy: Option<bool>,
}

impl KernelInterface {
    /// All of them.
    pub fn all() -> Result<Vec<Self>, Error> {
        let (mut netlink, listed) = (Netlink::new()?, udp::interfaces()?);
        Ok(listed.iter().filter_map(|it| Self::describe(&mut netlink, it)).collect())
    }

    /// The one that a user named.
    pub fn find(name: &str) -> Result<Self, Error> {
        let listed = udp::interfaces()?;
        // Names may differ in case alone, so an exact match comes first.
        let alike = listed.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
        if let Some(named) = alike.min_by_key(|it| it.name != name)
            && let Some(found) = Self::describe(&mut Netlink::new()?, named)
        {
            return Ok(found);
        }
        let names: Vec<_> = Self::all()?.into_iter().map(|it| it.name).collect();
        let names = if names.is_empty() { "it has none".into() } else { names.join(", ") };
        let expected = format!("an Ethernet interface of this host: {names}");
        Err(Error::invalid("the target of xdp:", name, expected))
    }

    /// `None` for an alias, for another kind of link, and for one that has just gone.
    fn describe(netlink: &mut Netlink, listed: &udp::Interface) -> Option<Self> {
        let (link, addresses) = (netlink.link(listed.index).ok()?, listed.addresses.iter());
        Some(Self {
            mac: Mac(link.mac?),
            name: listed.name.clone(),
            mtu: link.mtu,
            queues: netlink.receive_queues(listed.index).ok()?,
            addresses: addresses.filter_map(|&(ip, len)| InterfaceAddress::new(ip, len)).collect(),
            index: listed.index,
            is_up: listed.is_up,
        })
    }

    /// The device that opens it.
    pub fn device(&self) -> DeviceSpec {
        DeviceSpec { kind: DeviceKind::Xdp(self.name.clone()), options: Options::default() }
    }

    /// The same for every spelling of an interface's name, and for none in another namespace.
    pub(crate) fn identity(name: &str) -> String {
        let name = Self::find(name).map_or_else(|_| name.to_owned(), |found| found.name);
        let namespace = std::fs::metadata("/proc/thread-self/ns/net").map_or(0, |it| it.ino());
        format!("xdp:{name} of namespace {namespace}")
    }

    /// The address for an endpoint: the one that `wanted` names, or else the first.
    pub(crate) fn address(
        &self,
        wanted: Option<InterfaceAddress>,
    ) -> Result<InterfaceAddress, Error> {
        let fits = |own: &&InterfaceAddress| wanted.is_none_or(|it| it.ip() == own.ip());
        match (self.addresses.iter().find(fits), wanted) {
            (Some(&own), _) => Ok(own),
            (None, Some(wanted)) if !self.addresses.is_empty() => {
                let all: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
                let expected = format!("an address of {}: {}", self.name, all.join(", "));
                Err(Error::invalid("the device option ip", wanted.to_string(), expected))
            }
            (None, _) => Err(self.unavailable(vec![super::Obstacle::NoAddress])),
        }
    }

    /// Takes the options that raw frames and endpoints have in common.
    pub(crate) fn settings(&self, options: &mut Options) -> Result<Settings, Error> {
        let mtu = self.usable_mtu();
        let config = NicConfig { mtu, ..NicConfig::default() }.with_options(options)?;
        config.check_mtu(mtu)?;
        if config.queues != 1 {
            let expected = "none, since xdp: serves all that the interface has (ethtool -L)";
            return Err(Error::invalid(
                "the device option queues",
                config.queues.to_string(),
                expected,
            ));
        }
        Ok(Settings { config, zero_copy: options.take("zerocopy", values::switch)? })
    }

    pub(super) fn usable_mtu(&self) -> usize {
        self.mtu.min(LARGEST_MTU)
    }

    /// The bytes of UMEM that these settings need.
    pub(super) fn memory(&self, NicConfig { ring_len, spare_frames, .. }: NicConfig) -> usize {
        let frames = self.queues as usize * buffers_per_queue(ring_len) + ring_len + spare_frames;
        (frames * CHUNK).next_multiple_of(rustix::param::page_size())
    }
}

/// Takes the option that says which raw frames are ours.
pub(super) fn take_ether_type(options: &mut Options) -> Result<u16, Error> {
    let parse = |text: &str| {
        let text = text.to_ascii_lowercase();
        let kind = u16::from_str_radix(text.strip_prefix("0x").unwrap_or(&text), 16).ok();
        kind.filter(|kind| *kind >= 0x600 && !KERNELS_TYPES.contains(kind)).ok_or_else(|| {
            values::Expected::new(
                "0x0600 to 0xffff, and no type that the kernel needs, such as IP's",
            )
        })
    };
    Ok(options.take("ethertype", parse)?.unwrap_or(EXPERIMENTAL))
}
