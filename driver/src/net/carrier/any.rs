//! From a device's name to its carrier.

use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use super::capture::Capture;
use super::ethernet::EthernetCarrier;
use super::service::{ServiceCarrier, served};
use super::udp::UdpCarrier;
use super::{Arrival, Carrier, Datagram};
use crate::context::Cause;
use crate::host::{Host, InterfaceAddress};
use crate::xdp::KernelInterface;
use crate::{DeviceKind, DeviceSpec, Error, Locator, values};

/// The carrier of any network device.
#[derive(Debug)]
pub struct AnyCarrier(Kind);

#[derive(Debug)]
enum Kind {
    Udp(Box<UdpCarrier>),
    Ethernet(EthernetCarrier),
    Service(Box<ServiceCarrier>),
}

/// Opens a port on the device that `spec` names. Gives `None` for `emu`, and for `auto` when no
/// NIC is free.
///
/// It fails on an option that it does not know, so take your own from `spec` first.
pub fn open(mut spec: DeviceSpec) -> Result<Option<AnyCarrier>, Error> {
    let port = spec.options.take_port()?.unwrap_or(0);
    let kind = match &spec.kind {
        DeviceKind::Emu => return spec.options.finish().map(|()| None),
        DeviceKind::Udp(target) => {
            let offload = spec.options.take("offload", values::switch)?.unwrap_or(true);
            let mtu = spec.options.take("mtu", values::count_in(576..=65_536))?;
            spec.options.finish()?;
            let capture = Capture::from_environment()?;
            let carrier = UdpCarrier::open(target, port, offload, capture)?;
            Some(Kind::Udp(Box::new(carrier.with_mtu(mtu)?)))
        }
        _ if let Some(carrier) = ServiceCarrier::open(&spec, port)? => Some(Kind::Service(carrier)),
        DeviceKind::Auto => EthernetCarrier::open_free(&spec.options, port)?.map(Kind::Ethernet),
        _ => Some(Kind::Ethernet(EthernetCarrier::open(spec, port, |_| {
            Capture::from_environment()
        })?)),
    };
    Ok(kind.map(AnyCarrier))
}

/// Whether the device that `spec` names would have an IPv6 address. It is not opened, so for `auto`
/// this goes by the first NIC that is served, or else set aside.
pub fn is_ipv6(spec: &DeviceSpec) -> bool {
    let address = |spec: &DeviceSpec| InterfaceAddress::take(&mut spec.options.clone()).ok()?;
    let given = || address(spec).or_else(|| address(&served(spec)?.ok()?));
    let recorded = || Host::new().nics().iter().find_map(|nic| nic.record().ok()??.ip);
    let ip = match &spec.kind {
        DeviceKind::Udp(target) => UdpCarrier::address_of(target),
        DeviceKind::Emu => None,
        DeviceKind::Xdp(name) => KernelInterface::find(name)
            .and_then(|interface| interface.address(given()))
            .map(InterfaceAddress::ip)
            .ok(),
        DeviceKind::Auto => given().or_else(recorded).map(InterfaceAddress::ip),
        _ => given().map(InterfaceAddress::ip),
    };
    ip.is_some_and(|ip| ip.is_ipv6())
}

impl AnyCarrier {
    /// A name, without a port, that leads to this very NIC or kernel address.
    pub(crate) fn device(&self) -> DeviceSpec {
        match &self.0 {
            Kind::Udp(carrier) => carrier.device(),
            Kind::Ethernet(carrier) => carrier.device(),
            Kind::Service(carrier) => carrier.device(),
        }
    }
}

macro_rules! either {
    ($any:expr, $carrier:ident => $call:expr) => {
        match $any {
            Kind::Udp($carrier) => $call,
            Kind::Ethernet($carrier) => $call,
            Kind::Service($carrier) => $call,
        }
    };
}

impl Carrier for AnyCarrier {
    fn local(&self) -> Locator {
        either!(&self.0, carrier => carrier.local())
    }

    fn max_payload(&mut self, peer: IpAddr) -> usize {
        either!(&mut self.0, carrier => carrier.max_payload(peer))
    }

    fn backlog(&self) -> usize {
        either!(&self.0, carrier => carrier.backlog())
    }

    #[inline]
    fn lend(&mut self, to: Locator, len: usize) -> Option<&mut [u8]> {
        either!(&mut self.0, carrier => carrier.lend(to, len))
    }

    #[inline]
    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        either!(&mut self.0, carrier => carrier.send(batch))
    }

    #[inline]
    fn receive(&mut self, deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        either!(&mut self.0, carrier => carrier.receive(deliver))
    }

    #[inline]
    fn silence(&self) -> Cause {
        either!(&self.0, carrier => carrier.silence())
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        either!(&self.0, carrier => carrier.descriptor())
    }

    fn arm(&mut self) {
        either!(&mut self.0, carrier => carrier.arm())
    }

    fn disarm(&mut self) {
        either!(&mut self.0, carrier => carrier.disarm())
    }
}
