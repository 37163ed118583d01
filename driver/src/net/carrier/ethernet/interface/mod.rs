//! A NIC with an IP address, and the ports that are open on it.

mod control;
mod kernel;
mod receive;
mod send;
mod serving;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tagwire_os::Poller;

use super::icmpv6::{ALL_NODES, group_mac, solicited_nodes};
use super::neighbours::{FIRST_WAIT, Neighbours};
use super::port::Port;
use super::route::{Addressing, Routes};
use super::service::Clients;
use crate::frame::{Frame, Mac, Nic, NicConfig};
use crate::host::InterfaceAddress;
use crate::net::carrier::Ecn;
use crate::net::carrier::capture::Capture;
use crate::net::carrier::headers::{least_mtu, overhead};
use crate::net::carrier::hints::Fate;
use crate::xdp::is_zero_copy;
use crate::{DeviceKind, DeviceSpec, Error, Locator, Options};
use kernel::Kernel;
use send::Held;

/// The first of IANA's dynamic ports.
const DYNAMIC_PORTS: u16 = 49152;

#[derive(Debug)]
pub struct Interface {
    nic: Nic,
    /// Zero for none.
    vlan: u16,
    routes: Routes,
    neighbours: Neighbours,
    /// With `xdp:`, what stands in for those two.
    kernel: Option<Box<Kernel>>,
    /// The last host that was sent to, and the Ethernet address that leads there.
    last_route: Option<(IpAddr, Mac)>,
    ports: BTreeMap<u16, Port>,
    pub(super) clients: Clients,
    /// Datagrams that wait for their neighbour's address.
    held: Vec<Held>,
    /// When those are next looked at.
    next_retry: Duration,
    /// Frames on their way in and out. Both are empty between calls.
    inbound: Vec<Frame>,
    outbound: Vec<Frame>,
    /// How many frames are lent out. The transmit ring keeps room for them.
    lent: usize,
    /// A tick of the clock, and how many answers were due in it.
    answers: (Duration, u32),
    has_warned_of_twin: bool,
    capture: Capture,
}

/// The time to a few milliseconds, which costs little to read.
#[inline]
pub fn now() -> Duration {
    let now = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
}

/// The port `wanted`, or if that is zero all dynamic ports, from a random one on.
pub fn candidate_ports(wanted: u16) -> Result<impl Iterator<Item = u16>, Error> {
    let first = tagwire_os::random()? as u16 | DYNAMIC_PORTS;
    Ok(match wanted {
        0 => (first..=u16::MAX).chain(DYNAMIC_PORTS..first),
        _ => (wanted..=wanted).chain(0..0),
    })
}

/// Takes the options that every NIC has, and checks that they suit an endpoint at `own`.
pub fn take_nic_config(
    options: &mut Options,
    own: Option<InterfaceAddress>,
) -> Result<NicConfig, Error> {
    let config = NicConfig::default().with_options(options)?;
    check_mtu(config.mtu, own.map_or(Ipv4Addr::UNSPECIFIED.into(), InterfaceAddress::ip))?;
    Ok(config)
}

fn check_mtu(mtu: usize, own: IpAddr) -> Result<(), Error> {
    if mtu < least_mtu(own) {
        let cargo = if own.is_ipv4() { "messages" } else { "IPv6" };
        let expected = format!("{} to 9000 for a NIC that carries {cargo}", least_mtu(own));
        return Err(Error::invalid("the device option mtu", mtu.to_string(), expected));
    }
    Ok(())
}

/// Opens a NIC that is ours alone.
fn open_nic(spec: DeviceSpec, name: String, addressing: Addressing) -> Result<Nic, Error> {
    let DeviceSpec { kind, mut options } = spec;
    if addressing.ip.is_none() && kind != DeviceKind::EmuEth {
        let expected = format!("its address too, as in {name},ip=192.0.2.1/24");
        return Err(Error::invalid("a NIC that carries messages", name, expected));
    }
    let mut config = take_nic_config(&mut options, addressing.ip)?;
    config.vlan = addressing.vlan;
    if let Some(IpAddr::V6(own)) = addressing.ip.map(InterfaceAddress::ip) {
        config.groups = Some([ALL_NODES, solicited_nodes(own)].map(group_mac));
    }
    let nic = crate::nic::open(&kind, &mut options, &config)?;
    options.finish().map(|()| nic)
}

impl Interface {
    pub fn open(mut spec: DeviceSpec, capture: Capture) -> Result<Self, Error> {
        let (name, mut addressing) = (spec.to_string(), Addressing::take(&mut spec.options)?);
        let (nic, kernel) = match &spec.kind {
            DeviceKind::Xdp(name) => {
                let (nic, kernel) = Kernel::open(name, &mut addressing, spec.options)?;
                (nic, Some(kernel))
            }
            _ => (open_nic(spec, name, addressing)?, None),
        };
        let mut interface = Self {
            routes: Routes::new(addressing, nic.mac())?,
            nic,
            vlan: addressing.vlan.unwrap_or(0),
            neighbours: Neighbours::default(),
            kernel,
            last_route: None,
            ports: BTreeMap::new(),
            clients: Clients::default(),
            held: Vec::new(),
            next_retry: Duration::ZERO,
            inbound: Vec::new(),
            outbound: Vec::new(),
            lent: 0,
            answers: Default::default(),
            has_warned_of_twin: false,
            capture,
        };
        if interface.kernel.is_none() {
            interface.announce();
            interface.transmit();
        }
        Ok(interface)
    }

    /// Opens the port `wanted`, or any if that is zero. `poller` is the port's descriptor.
    pub fn bind(&mut self, wanted: u16, poller: &Poller) -> Result<Locator, Error> {
        self.nic.link()?;
        let queue = Port::new(2 * self.backlog(), poller)?;
        let wanted = match &mut self.kernel {
            Some(kernel) => kernel.open_port(wanted)?,
            None => wanted,
        };
        let free = candidate_ports(wanted)?.find(|port| !self.ports.contains_key(port));
        let port = free.ok_or(Error::port_taken(Locator::new(self.routes.own.ip(), wanted)))?;
        self.ports.insert(port, queue);
        Ok(Locator::new(self.routes.own.ip(), port))
    }

    pub fn address(&self) -> InterfaceAddress {
        self.routes.own
    }

    /// Adds to the options that it was opened with what it chose for itself.
    pub fn note_choices(&self, options: &mut Options) {
        options.set_default("ip", self.routes.own);
        if self.kernel.is_some() {
            options.set_default("zerocopy", if is_zero_copy(&self.nic) { "on" } else { "off" });
        }
    }

    pub fn unbind(&mut self, port: u16) {
        self.disarm(port, None);
        self.ports.remove(&port);
        self.kernel.iter_mut().for_each(|kernel| kernel.close_port(port));
    }

    #[inline]
    pub fn max_payload(&self) -> usize {
        self.nic.mtu() - overhead(self.routes.own.ip())
    }

    /// Half the ring. The rest is for acknowledgements and the like, which take no credit.
    pub fn backlog(&self) -> usize {
        self.nic.rx_capacity() / 2 * self.max_payload()
    }

    /// The NIC's interrupt wakes every armed port, and whichever comes first sorts the frames.
    pub fn arm(&mut self, number: u16, poller: &Poller) {
        let Some(port) = self.ports.get_mut(&number) else { return };
        let is_watched = port.armed || poller.add(&self.nic, 0).inspect_err(unwatchable).is_ok();
        port.set_armed(true);
        self.kernel.iter_mut().for_each(|kernel| kernel.look_soon());
        if !self.held.is_empty() {
            port.wake_after(FIRST_WAIT);
        }
        if !is_watched {
            // A sleeper that nothing could wake had better not sleep.
            port.wake();
            port.armed = false;
        }
        if !matches!(self.nic.arm(), Ok(true)) {
            self.wake_all();
        }
    }

    pub fn disarm(&mut self, number: u16, poller: Option<&Poller>) {
        let Some(port) = self.ports.get_mut(&number) else { return };
        if let Some(poller) = poller.filter(|_| port.armed) {
            poller.remove(&self.nic);
        }
        port.set_armed(false);
        self.kernel.iter_mut().for_each(|kernel| kernel.look_soon());
        if !self.ports.values().any(|port| port.armed) {
            self.nic.disarm();
        }
    }

    fn wake_all(&mut self) {
        self.ports.values_mut().filter(|port| port.armed).for_each(Port::wake);
    }

    /// Copies a payload to its port, and tells whether there is one.
    fn post(&mut self, port: u16, from: (Locator, Ecn), payload: &[u8]) -> bool {
        self.ports.get_mut(&port).map(|port| port.post(from, payload)).is_some()
            || self.clients.post(port, from, payload)
    }

    #[cold]
    fn hint(&mut self, port: u16, fate: Fate, to: Locator, payload: &[u8]) {
        match self.ports.get_mut(&port) {
            Some(port) => port.hint(fate, to, payload),
            None => self.clients.hint(port, fate, to, payload),
        }
    }
}

#[cold]
fn unwatchable(error: &crate::OsError) {
    log!(DEBUG, "cannot sleep on the NIC, so it is polled: {error}");
}
