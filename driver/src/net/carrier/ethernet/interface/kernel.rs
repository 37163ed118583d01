//! An interface that stays Linux's: `xdp:`.
//!
//! Each port is also a kernel socket. That keeps the port from other programs, hears ICMP errors,
//! and carries the packets that cannot go as frames of ours, such as those for a neighbour that the
//! kernel has yet to find.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::{Interface, check_mtu, now};
use crate::frame::{Mac, Nic};
use crate::host::is_link_local;
use crate::net::carrier::capture::Capture;
use crate::net::carrier::ethernet::kernel_routes::{KernelRoutes, Way};
use crate::net::carrier::ethernet::route::Addressing;
use crate::net::carrier::hints::Fate;
use crate::net::carrier::udp::UdpCarrier;
use crate::net::carrier::{Arrival, Carrier, Datagram};
use crate::xdp::{self, KernelInterface, Steering};
use crate::{Error, Locator, Options};

/// The sockets are looked at in every poll for this long after one had a packet. Otherwise a poll
/// costs no system call, but for one in each tick of the clock.
const LIVELY_FOR: Duration = Duration::from_millis(20);

/// The kernel's part in an interface.
#[derive(Debug)]
pub struct Kernel {
    routes: KernelRoutes,
    steering: Arc<Steering>,
    /// Our address, as `udp:` takes it.
    target: String,
    sockets: BTreeMap<u16, UdpCarrier>,
    /// The tick in which they were last looked at.
    looked_at: Duration,
    lively_until: Duration,
}

impl Kernel {
    /// Opens the interface `name`, and fills in its address.
    pub fn open(
        name: &str,
        addressing: &mut Addressing,
        mut options: Options,
    ) -> Result<(Nic, Box<Self>), Error> {
        let unwanted = |name, value: String, instead| {
            Err(Error::invalid(format!("the device option {name}"), value, instead))
        };
        if let Some(gateway) = addressing.gateway {
            return unwanted("gateway", gateway.to_string(), "none: xdp: has the kernel's routes");
        } else if let Some(vlan) = addressing.vlan {
            return unwanted("vlan", vlan.to_string(), "none: name the kernel's VLAN interface");
        }
        let interface = KernelInterface::find(name)?;
        let settings = interface.settings(&mut options)?;
        options.finish()?;
        let ip = addressing.ip.insert(interface.address(addressing.ip)?).ip();
        check_mtu(settings.config.mtu, ip)?;
        let (nic, steering) = xdp::open_for_ports(&interface, ip, settings)?;
        let zone = if is_link_local(ip) { format!("%{}", interface.index) } else { String::new() };
        let kernel = Self {
            routes: KernelRoutes::new(interface.index, ip)?,
            steering,
            target: format!("{ip}{zone}"),
            sockets: BTreeMap::new(),
            looked_at: Duration::ZERO,
            lively_until: Duration::ZERO,
        };
        Ok((nic, Box::new(kernel)))
    }

    /// Takes the port `wanted` from the kernel, or any if that is zero.
    pub fn open_port(&mut self, wanted: u16) -> Result<u16, Error> {
        let carrier = UdpCarrier::open(&self.target, wanted, false, Capture::default())?;
        let port = carrier.local().port();
        self.steering.wakers.add(carrier.socket(), port.into())?;
        self.steering.redirect(port, true);
        self.sockets.insert(port, carrier);
        Ok(port)
    }

    pub fn close_port(&mut self, port: u16) {
        if let Some(carrier) = self.sockets.remove(&port) {
            self.steering.redirect(port, false);
            self.steering.wakers.remove(carrier.socket());
        }
    }

    /// The neighbour that takes our frames for `ip`, unless its packets must go through the kernel.
    #[inline]
    pub fn neighbour(&mut self, ip: IpAddr, now: Duration) -> Option<Mac> {
        if let Way::Direct(mac) = self.routes.way(ip, now) { Some(mac) } else { None }
    }

    /// Has the next poll look at the sockets, as one of them may be what ends a sleep.
    #[inline]
    pub fn look_soon(&mut self) {
        self.looked_at = Duration::ZERO;
    }
}

impl Interface {
    /// Sends by the port's socket. Returns `false` if the datagram must be offered again.
    #[cold]
    pub(super) fn send_through_kernel(&mut self, port: u16, datagram: &Datagram<'_>) -> bool {
        // What was queued earlier goes first.
        self.transmit();
        let socket = self.kernel.as_mut().and_then(|kernel| kernel.sockets.get_mut(&port));
        let Some(socket) = socket else { return true };
        if socket.send(&[*datagram]) == 0 {
            return false;
        }
        self.capture.datagram(socket.local(), datagram.to, datagram.payload);
        if socket.has_hints() {
            self.collect_socket(port);
        }
        true
    }

    /// Deals with what the sockets have, if it is time to look.
    #[inline]
    pub(super) fn collect_from_kernel(&mut self) {
        let Some(kernel) = &mut self.kernel else { return };
        let now = now();
        if std::mem::replace(&mut kernel.looked_at, now) != now || now < kernel.lively_until {
            self.collect_sockets();
        }
    }

    #[inline(never)]
    fn collect_sockets(&mut self) {
        let ready = self.kernel.as_ref().map(|kernel| kernel.steering.wakers.ready());
        for port in ready.into_iter().flatten().filter(|&key| key != 0) {
            self.collect_socket(port as u16);
        }
    }

    fn collect_socket(&mut self, port: u16) {
        let Some(mut kernel) = self.kernel.take() else { return };
        let Kernel { routes, sockets, lively_until, .. } = &mut *kernel;
        if let Some(socket) = sockets.get_mut(&port) {
            let local = Locator::new(self.routes.own.ip(), port);
            socket.expect_reports();
            let received = socket.receive(|arrival| match arrival {
                Arrival::Payload(from, payload, ecn) => {
                    self.capture.datagram(from, local, payload);
                    self.post(port, (from, ecn), payload);
                }
                // The kernel gives up on a neighbour after 3 s, which is for the transport to judge.
                Arrival::Unreachable(to, _) if routes.way(to.ip(), now()) == Way::Asking => {}
                Arrival::Unreachable(to, quote) => self.hint(port, Fate::Unreachable, to, quote),
                Arrival::Refused(to, quote) => self.hint(port, Fate::Refused, to, quote),
                Arrival::Narrowed(to, quote, longest) => {
                    self.hint(port, Fate::Narrowed(longest), to, quote);
                }
            });
            if received.is_ok_and(|count| count > 0) {
                *lively_until = now() + LIVELY_FOR;
            }
        }
        self.kernel = Some(kernel);
    }
}
