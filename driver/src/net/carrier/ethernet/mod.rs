//! The carrier over a NIC that we drive ourselves: just enough IP to be a good neighbour.

mod arp;
mod icmp;
mod icmpv6;
mod interface;
mod kernel_routes;
mod neighbours;
mod port;
mod route;
pub mod service;
mod sharing;

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use tagwire_os::Poller;

use super::capture::Capture;
use super::{Arrival, Carrier, Datagram};
use crate::frame::Frame;
use crate::host::{Host, InterfaceAddress, Obstacle, Record, Unavailable};
use crate::{DeviceKind, DeviceSpec, Error, Locator, Options};
use port::ReceiveBatch;
use route::Addressing;
use sharing::Lease;

/// Removes the options that only an endpoint has. If there are any, it checks them and the rest as
/// opening an endpoint would, on a NIC that was set aside with the address `recorded`.
pub fn take_endpoint_options(
    options: &mut Options,
    recorded: Option<InterfaceAddress>,
) -> Result<(), Error> {
    let (Addressing { ip, gateway, vlan }, port) =
        (Addressing::take(options)?, options.take_port()?);
    if ip.is_some() || gateway.is_some() || vlan.is_some() || port.is_some() {
        check_nic_options(options.clone(), ip.or(recorded))?;
    }
    ip.or(recorded).zip(gateway).map_or(Ok(()), |(ip, gateway)| ip.check_gateway(gateway))
}

/// Fails unless these are options that every NIC has, with values that suit an endpoint.
fn check_nic_options(mut options: Options, ip: Option<InterfaceAddress>) -> Result<(), Error> {
    interface::take_nic_config(&mut options, ip)?;
    options.finish()
}

/// One UDP port of an [`Interface`](interface::Interface).
#[derive(Debug)]
pub struct EthernetCarrier {
    lease: Lease,
    local: Locator,
    backlog: usize,
    batch: Box<ReceiveBatch>,
    /// Frames that leave with the next send.
    lent: Vec<Frame>,
    poller: Poller,
}

impl EthernetCarrier {
    /// Opens `port`, or any if it is zero. If the NIC is not open yet, `prepare` may add to its
    /// options, and gives its capture.
    // Its large frame stays off the stack of a caller that opens another kind of device.
    #[inline(never)]
    pub fn open(
        spec: DeviceSpec,
        port: u16,
        prepare: impl FnOnce(&mut Options) -> Result<Capture, Error>,
    ) -> Result<Self, Error> {
        let (poller, mut batch) = (Poller::new()?, Box::<ReceiveBatch>::default());
        // A back end maps the frames, and has no right to the plaintext.
        batch.bounce = matches!(spec.kind, DeviceKind::VhostUser(_)).then(Vec::new);
        let lease = Lease::take(spec, prepare, |interface| interface.bind(port, &poller))?;
        let backlog = lease.with(|interface| interface.backlog());
        Ok(Self { local: lease.local, backlog, lease, batch, lent: Vec::new(), poller })
    }

    /// A name, without a port, that leads to this very NIC.
    pub fn device(&self) -> DeviceSpec {
        (*self.lease.device).clone()
    }

    /// Opens a port on the first NIC that is set aside and that this process can have.
    pub fn open_free(options: &Options, port: u16) -> Result<Option<Self>, Error> {
        // A mistake in the options is an error whether or not there is a NIC.
        let mut unchecked = options.clone();
        let given_ip = Addressing::take(&mut unchecked)?.ip;
        check_nic_options(unchecked, given_ip)?;
        let opened = Host::new().open_free(|&Record { address, access, ip, .. }| {
            let spec = DeviceSpec { kind: access.device(address), options: options.clone() };
            // A NIC that this process has open keeps its address, whatever the record says.
            Self::open(spec, port, |options| {
                let Some(ip) = given_ip.or(ip) else {
                    let obstacles = vec![Obstacle::NoAddress { address, access }];
                    return Err(Unavailable { address, obstacles }.into());
                };
                options.set_default("ip", ip);
                Capture::from_environment()
            })
        });
        match opened {
            Err(Error::NoFreeNic(why)) if why.tried.is_empty() => log!(DEBUG, "auto is emu: {why}"),
            Err(Error::NoFreeNic(why)) => log!(WARN, "auto is emu: {why}"),
            opened => return opened.map(Some),
        }
        Ok(None)
    }
}

impl Carrier for EthernetCarrier {
    fn local(&self) -> Locator {
        self.local
    }

    fn max_payload(&mut self, _: IpAddr) -> usize {
        self.lease.with(|interface| interface.max_payload())
    }

    fn backlog(&self) -> usize {
        self.backlog
    }

    #[inline]
    fn lend(&mut self, to: Locator, len: usize) -> Option<&mut [u8]> {
        let port = self.batch.bounce.is_none().then_some(self.local.port())?;
        // It is filled with the lock released, so endpoints that share a NIC encrypt in parallel.
        let frame = self.lent.push_mut(self.lease.with(move |it| it.lend(port, to, len))?);
        let start = frame.len() - len;
        Some(&mut frame[start..])
    }

    #[inline]
    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let (port, lent) = (self.local.port(), &mut self.lent);
        self.lease.with(move |interface| interface.send(port, lent, batch))
    }

    #[inline]
    fn receive(&mut self, deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        let (port, batch) = (self.local.port(), &mut *self.batch);
        self.lease.with(move |interface| interface.collect(port, batch))?;
        // With the lock released, as a handler may use another endpoint of this NIC.
        Ok(self.batch.deliver(deliver))
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn arm(&mut self) {
        self.lease.with(|interface| interface.arm(self.local.port(), &self.poller));
    }

    fn disarm(&mut self) {
        self.lease.with(|interface| interface.disarm(self.local.port(), Some(&self.poller)));
    }
}
