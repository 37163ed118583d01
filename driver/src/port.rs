//! One endpoint's devices, behind one set of contexts.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::Errno;
use tagwire_os::{Poller, Timer, out_of_line};

use crate::context::{Awaited, Cause, Contexts, DeviceStats, Events, Full, Header, Link, Ticket};
use crate::fabric::{FabricNic, Reach, TRIM_PERIOD};
use crate::net::Network;
use crate::{Address, DeviceSpec, Error, Job, Loan, OsError, Security, View};

/// The fabric NIC for peers on this host, and perhaps a network device for the rest.
///
/// Even link numbers are the fabric's, and odd ones the network's.
#[derive(Debug)]
pub struct Port {
    fabric: FabricNic,
    network: Option<Box<Network>>,
    descriptors: Poller,
    /// Has the fabric trim its links while nobody polls it.
    trim_timer: Timer,
    is_trim_timer_set: bool,
}

const FABRIC: u32 = 0;
const NETWORK: u32 = 1;
const TRIM_TIMER: u64 = 2;

#[inline(always)]
fn outer<const DEVICE: u32>(link: Link) -> Link {
    Link(link.0 << 1 | DEVICE)
}

/// Calls the device that has `$link`, under its own number for it.
macro_rules! route {
    ($port:ident, $link:ident, |$device:ident| $call:expr, $otherwise:expr) => {{
        let (device, $link) = ($link.0 & 1, Link($link.0 >> 1));
        if device == FABRIC {
            let $device = &mut $port.fabric;
            $call
        } else if let Some($device) = $port.network.as_deref_mut() {
            out_of_line(move || $call)
        } else {
            $otherwise
        }
    }};
}

impl Port {
    /// Opens `device`. With [`Reach::Loopback`], peers on this host are reached through it too.
    /// A network peer that is silent for `timeout` is taken for dead; zero is
    /// [`Invalid`](Error::Invalid). Links between hosts are protected as [`Security::from_env`]
    /// says.
    pub fn open(
        device: DeviceSpec,
        job: Job,
        reach: Reach,
        timeout: Duration,
    ) -> Result<Self, Error> {
        Self::open_with(device, job, reach, timeout, &Security::from_env()?)
    }

    /// Like [`open`](Self::open), with the program's own choice of `security`.
    pub fn open_with(
        device: DeviceSpec,
        job: Job,
        reach: Reach,
        timeout: Duration,
        security: &Security,
    ) -> Result<Self, Error> {
        crate::log::read_level()?;
        if timeout.is_zero() {
            return Err(Error::invalid("the timeout", "0s", "a time above zero"));
        }
        // `auto` keeps its port if it comes to `emu`.
        let port = device.options.clone().take_port()?;
        let network = Network::open_if_any(device, job, security, timeout)?.map(Box::new);
        Self::beside(network, job, reach, port)
    }

    /// Its large frame is not on the stack while a NIC opens, which a 32 KiB stack could not bear.
    #[inline(never)]
    fn beside(
        network: Option<Box<Network>>,
        job: Job,
        reach: Reach,
        port: Option<u16>,
    ) -> Result<Self, Error> {
        let (address, reach) = match &network {
            Some(network) => (network.address(), reach),
            None => (local_address(port)?, Reach::Host),
        };
        let fabric = FabricNic::emulated(address, job, reach).map_err(|error| match error {
            Error::Os(error) if error.errno() == Errno::ADDRINUSE => {
                Error::port_taken(address.locator())
            }
            error => error,
        })?;
        let descriptors = Poller::new()?;
        descriptors.add(fabric.descriptor(), FABRIC.into())?;
        if let Some(network) = &network {
            descriptors.add(network.descriptor(), NETWORK.into())?;
        }
        let trim_timer = Timer::new()?;
        descriptors.add(&trim_timer, TRIM_TIMER)?;
        Ok(Self { fabric, network, descriptors, trim_timer, is_trim_timer_set: false })
    }

    /// The very NIC, or kernel address, that this port is on, with what was chosen in opening it.
    pub fn device(&self) -> DeviceSpec {
        self.network.as_deref().map(Network::device).unwrap_or_default()
    }

    /// The device that opens `port` there.
    #[doc(hidden)]
    pub fn device_with_port(&self, port: u16) -> DeviceSpec {
        let mut device = self.device();
        device.options.set_default("port", port);
        device
    }

    /// Has the [descriptor](Contexts::descriptor) be readable whenever `other` is.
    #[doc(hidden)]
    pub fn watch(&self, other: BorrowedFd<'_>) -> Result<(), OsError> {
        self.descriptors.add(other, FABRIC.into())
    }

    /// About how many polls that find nothing take a microsecond.
    #[doc(hidden)]
    #[inline]
    pub fn polls_in_a_microsecond(&self) -> u32 {
        if self.network.is_some() { 16 } else { 256 }
    }

    /// Whether the fabric NIC carries `link`, so that what it accepts is in the peer's memory.
    #[doc(hidden)]
    pub fn is_local(link: Link) -> bool {
        link.0 & 1 == FABRIC
    }

    /// The fast path of [`send_pio`](Contexts::send_pio). It takes only what a local peer is known
    /// to have room for.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_send_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> bool {
        // The network's numbers become too large for the fabric.
        self.fabric.try_write_pio(Link(link.0.rotate_right(1)), header, payload)
    }

    /// Whether a link has gone down with messages that its peer surely never read.
    #[doc(hidden)]
    pub fn was_left_unread(&mut self, link: Link) -> bool {
        route!(self, link, |device| device.was_left_unread(link), false)
    }

    /// Whether a call has left something for the next poll that raises no interrupt, such as a link
    /// that was up as soon as it was asked for.
    #[doc(hidden)]
    pub fn needs_a_poll(&self) -> bool {
        self.fabric.has_changes()
    }

    /// Why `link` has not come up in time.
    #[doc(hidden)]
    pub fn silence(&self, link: Link) -> Cause {
        let network = self.network.as_deref().filter(|_| !Self::is_local(link));
        network.map_or(Cause::Silent, Network::silence)
    }

    /// Whether every peer on the network has all that was sent to it.
    pub fn is_network_drained(&self) -> bool {
        self.network.as_deref().is_none_or(Network::is_drained)
    }

    /// The counters of the fabric NIC, and of the network device.
    #[doc(hidden)]
    pub fn stats_by_device(&self) -> (DeviceStats, DeviceStats) {
        (self.fabric.stats(), self.network.as_deref().map(Network::stats).unwrap_or_default())
    }
}

/// Random, so that an address from another host names nobody here.
fn local_address(port: Option<u16>) -> Result<Address, Error> {
    let random = Address::from_bits(tagwire_os::random()? >> 8);
    let socket =
        port.filter(|&port| port != 0).map(|port| SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, port));
    Ok(Address::new(socket.unwrap_or(random.socket()), Address::draw_incarnation(random.to_bits())))
}

impl Contexts for Port {
    fn address(&self) -> Address {
        self.fabric.address()
    }

    fn connect(&mut self, peer: Address) -> Result<Link, Cause> {
        if peer.is_truncated() {
            return Err(Cause::TruncatedAddress);
        }
        match (self.fabric.connect(peer), &mut self.network) {
            (Err(Cause::NotOnThisHost | Cause::OtherUser), Some(network)) if peer.is_routable() => {
                network.connect(peer).map(outer::<NETWORK>)
            }
            (link, _) => link.map(outer::<FABRIC>),
        }
    }

    fn keep_calling(&mut self, link: Link, patience: Duration) {
        route!(self, link, |device| device.keep_calling(link, patience), ());
    }

    fn close(&mut self, link: Link) {
        route!(self, link, |device| device.close(link), ());
    }

    #[inline]
    fn send_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        route!(self, link, |device| device.send_pio(link, header, payload), Err(Full))
    }

    #[inline]
    fn send_eager(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        route!(self, link, |device| device.send_eager(link, header, payload), Err(Full))
    }

    fn expect(&mut self, link: Link, sink: Loan, cookie: u64) -> Result<Ticket, Loan> {
        route!(self, link, |device| device.expect(link, sink, cookie), Err(sink))
    }

    fn revoke(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        route!(self, link, |device| device.revoke(link, cookie), None)
    }

    fn send_expected(
        &mut self,
        link: Link,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
    ) -> Result<(), Loan> {
        route!(self, link, |device| device.send_expected(link, ticket, source, cookie), Err(source))
    }

    fn withdraw(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        route!(self, link, |device| device.withdraw(link, cookie), None)
    }

    fn set_signal(&mut self, link: Link, signal: u8) {
        route!(self, link, |device| device.set_signal(link, signal), ());
    }

    fn signal(&mut self, link: Link) -> u8 {
        route!(self, link, |device| device.signal(link), 0)
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut impl Events) -> bool {
        let happened = self.fabric.poll(&mut Renumbered::<_, FABRIC>(events));
        match self.network.as_deref_mut() {
            Some(network) => {
                happened | out_of_line(|| network.poll(&mut Renumbered::<_, NETWORK>(events)))
            }
            None => happened,
        }
    }

    fn service(&mut self) {
        for device in self.descriptors.ready() {
            match &mut self.network {
                Some(network) if device == NETWORK.into() => network.service(),
                _ if device == TRIM_TIMER => {
                    self.trim_timer.set(None);
                    self.is_trim_timer_set = false;
                    self.fabric.trim_if_due(usize::MAX);
                }
                _ => self.fabric.service(),
            }
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.descriptors.as_fd()
    }

    fn arm(&mut self) {
        if !self.is_trim_timer_set && self.fabric.has_untrimmed() {
            self.trim_timer.set(Some(TRIM_PERIOD));
            self.is_trim_timer_set = true;
        }
        self.fabric.arm();
        self.network.iter_mut().for_each(|network| network.arm());
    }

    fn disarm(&mut self) {
        self.fabric.disarm();
        self.network.iter_mut().for_each(|network| network.disarm());
    }

    fn patience(&self) -> Duration {
        self.network
            .iter()
            .map(|network| network.patience())
            .fold(self.fabric.patience(), Duration::min)
    }

    fn is_drained(&self) -> bool {
        self.fabric.is_drained() && self.is_network_drained()
    }

    fn transfer_progress(&self, link: Link) -> u64 {
        let inner = Link(link.0 >> 1);
        match link.0 & 1 {
            FABRIC => self.fabric.transfer_progress(inner),
            _ => self.network.as_ref().map_or(0, |network| network.transfer_progress(inner)),
        }
    }

    fn stats(&self) -> DeviceStats {
        let (local, mut sum) = self.stats_by_device();
        for (sum, local) in [
            (&mut sum.pio, local.pio),
            (&mut sum.eager, local.eager),
            (&mut sum.rendezvous, local.rendezvous),
        ] {
            sum.messages += local.messages;
            sum.bytes += local.bytes;
        }
        sum
    }
}

/// Gives a device's events the port's link numbers.
struct Renumbered<'a, E, const DEVICE: u32>(&'a mut E);

impl<E: Events, const DEVICE: u32> Events for Renumbered<'_, E, DEVICE> {
    fn up(&mut self, link: Link, peer: Address) {
        self.0.up(outer::<DEVICE>(link), peer);
    }

    fn down(&mut self, link: Link, cause: Cause) {
        self.0.down(outer::<DEVICE>(link), cause);
    }

    #[inline(always)]
    fn message(&mut self, link: Link, header: &Header, len: usize, first: View<'_>) {
        self.0.message(outer::<DEVICE>(link), header, len, first);
    }

    fn fragment(&mut self, link: Link, bytes: View<'_>) {
        self.0.fragment(outer::<DEVICE>(link), bytes);
    }

    fn sent(&mut self, link: Link, cookie: u64, source: Loan, whole: bool) {
        self.0.sent(outer::<DEVICE>(link), cookie, source, whole);
    }

    fn placed(&mut self, link: Link, cookie: u64, sink: Loan, whole: bool) {
        self.0.placed(outer::<DEVICE>(link), cookie, sink, whole);
    }

    fn awaited(&mut self, list: &mut impl FnMut(Link)) -> Awaited {
        self.0.awaited(&mut |link| {
            if link.0 & 1 == DEVICE {
                list(Link(link.0 >> 1));
            }
        })
    }

    #[inline(always)]
    fn is_satisfied(&self) -> bool {
        self.0.is_satisfied()
    }
}
