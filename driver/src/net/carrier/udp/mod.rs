//! The `udp:` carrier: a kernel socket.

mod intake;
mod lanes;
mod target;

use std::net::{IpAddr, SocketAddr, SocketAddrV6};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tagwire_os::Poller;
use tagwire_os::udp::{self, SendScratch, UdpSocket};

use super::capture::Capture;
use super::headers::{USUAL_MTU, least_mtu, overhead};
use super::hints::{Fate, Flag, Hints};
use super::{Arrival, Carrier, Datagram, MAX_PAYLOAD, MAX_QUOTE, MIN_PAYLOAD};
use crate::host::is_link_local;
use crate::{DeviceKind, DeviceSpec, Error, Locator, OsError};
use intake::Intake;
use lanes::{Lanes, Remedy};
use target::Target;

const SOCKET_BUFFER: usize = 4 << 20;

/// Linux takes up to two seconds over a new IPv6 address.
const TENTATIVE_FOR: Duration = Duration::from_secs(3);

/// The most datagrams that every kernel with GSO cuts from one message.
const MAX_SEGMENTS: usize = 64;

/// The most messages, or reports, that one call deals with.
const BATCH: usize = 64;

/// Up to this size, a lone payload takes the cheapest system calls.
const SMALL: usize = 512;

/// A UDP socket. It is in no epoll set while polled, which spares every sender a wake-up.
#[derive(Debug)]
pub struct UdpCarrier {
    socket: UdpSocket,
    local: Locator,
    lanes: Lanes,
    /// A target that leads to this very address and interface.
    name: String,
    intake: Intake,
    scratch: SendScratch,
    /// The longest IP packet to send, whatever the route says.
    mtu: Option<usize>,
    segmenting: bool,
    /// Whether the kernel may hold reports that no error will tell of.
    reports_due: bool,
    hints: Hints,
    poller: Poller,
    hinted: Flag,
    armed: bool,
    capture: Capture,
}

impl UdpCarrier {
    /// Opens `port`, or any if it is zero, on the [`Target`] that `target` names. With
    /// `offload`, it uses GSO and GRO where the kernel has them.
    pub fn open(target: &str, port: u16, offload: bool, capture: Capture) -> Result<Self, Error> {
        let interfaces = udp::interfaces()?;
        let Target { ip, zone, port: named, interface } = Target::find(target, &interfaces)?;
        if port != 0 && named.is_some_and(|named| named != port) {
            let expected = format!("no other port than that of udp:{target}");
            return Err(Error::invalid("the device option port", port.to_string(), expected));
        }
        let address = match (ip, named.unwrap_or(port)) {
            (IpAddr::V6(ip), port) => SocketAddrV6::new(ip, port, 0, zone).into(),
            ipv4 => SocketAddr::from(ipv4),
        };
        let is_listed = interfaces.iter().flat_map(|it| &it.addresses).any(|&(own, _)| own == ip);
        let cause = if is_listed { target::TENTATIVE } else { target::FOREIGN };
        let socket = bind(address, interface.as_deref(), is_listed).map_err(|error| match error
            .errno()
        {
            Errno::ADDRNOTAVAIL | Errno::AFNOSUPPORT => target::refusal(target, cause, &interfaces),
            Errno::ADDRINUSE => Error::port_taken(address.into()),
            _ => error.into(),
        })?;
        let name = match &interface {
            Some(interface) if ip.is_ipv4() => interface.clone(),
            _ if is_link_local(ip) || interface.is_some() => format!("{ip}%{zone}"),
            _ => ip.to_string(),
        };
        let (poller, hinted) = (Poller::new()?, Flag::new()?);
        poller.add(&hinted, 0)?;
        Ok(Self {
            mtu: None,
            segmenting: offload && socket.can_segment(),
            local: socket.local().into(),
            intake: Intake::new(&socket, offload),
            socket,
            lanes: Lanes::default(),
            name,
            scratch: SendScratch::default(),
            reports_due: false,
            hints: Hints::default(),
            poller,
            hinted,
            armed: false,
            capture,
        })
    }

    /// The address that [`open`](Self::open) would bind to.
    pub fn address_of(target: &str) -> Option<IpAddr> {
        Some(Target::find(target, &udp::interfaces().ok()?).ok()?.ip)
    }

    /// Sends no IP packet longer than `mtu`, if there is one.
    pub fn with_mtu(self, mtu: Option<usize>) -> Result<Self, Error> {
        let least = least_mtu(self.local().ip());
        if let Some(mtu) = mtu.filter(|&mtu| mtu < least) {
            let expected = format!("at least {least} with IPv6");
            return Err(Error::invalid("the device option mtu", mtu.to_string(), expected));
        }
        Ok(Self { mtu, ..self })
    }

    /// A name, without a port, that leads to this very address and interface.
    pub fn device(&self) -> DeviceSpec {
        let kind = DeviceKind::Udp(self.name.clone());
        let mut device = DeviceSpec { kind, ..DeviceSpec::default() };
        if !self.segmenting {
            device.options.set_default("offload", "off");
        }
        if let Some(mtu) = self.mtu {
            device.options.set_default("mtu", mtu);
        }
        device
    }

    /// The socket, for a set of the caller's own. It is readable while a receive would find
    /// something, or a report waits.
    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Has the next receive that finds no payload look for reports.
    pub fn expect_reports(&mut self) {
        self.reports_due = true;
    }

    /// Whether a send has left hints for the next receive.
    pub fn has_hints(&self) -> bool {
        !self.hints.is_empty()
    }

    /// Makes one system call for the front of `batch`, and returns how many datagrams went.
    #[inline]
    fn attempt(&mut self, batch: &[Datagram<'_>], segmenting: bool) -> Result<usize, Errno> {
        let (socket, batch) = self.lanes.choose(&self.socket, batch);
        if let [only] = batch
            && only.payload.len() <= SMALL
        {
            return socket.send_one(only.to.into(), only.payload).map(|()| 1);
        }
        let messages = trains(batch, segmenting).take(BATCH).map(|train| {
            let segment = (train.len() > 1).then(|| train[0].payload.len() as u16);
            (train[0].to.into(), segment, train.iter().map(|one| one.payload.into()))
        });
        let sent = socket.send(&mut self.scratch, messages)?;
        let sent = trains(batch, segmenting).take(sent).map(<[_]>::len).sum();
        // The kernel swallows the error that ends a batch early.
        self.reports_due |= sent < batch.len();
        Ok(sent)
    }

    /// Finds out why the first of `batch` did not go. Returns how many were taken after all.
    #[cold]
    fn recover(&mut self, batch: &[Datagram<'_>], mut errno: Errno) -> usize {
        let first = batch[0];
        // A send also fails to tell of an earlier datagram, which may have gone anywhere.
        self.collect_reports();
        for _ in 0..BATCH {
            match self.attempt(&[first], false) {
                Ok(sent) => {
                    // Older kernels segment only for devices that compute checksums.
                    self.segmenting &= errno != Errno::IO;
                    return sent;
                }
                Err(again) => errno = again,
            }
            if !self.collect_reports() {
                break;
            }
        }
        match errno {
            Errno::AGAIN => return 0,
            Errno::NETUNREACH
            | Errno::HOSTUNREACH
            | Errno::NETDOWN
            | Errno::INVAL
            | Errno::ACCESS => {
                self.hint(Fate::Unreachable, first.to, first.payload);
            }
            Errno::MSGSIZE if first.payload.len() <= MAX_PAYLOAD => {
                let longest = self.max_payload(first.to.ip());
                self.hint(Fate::Narrowed(longest), first.to, first.payload);
            }
            // Such as a firewall's verdict or a full queue (`ENOBUFS`): loss like any other. It may
            // be this destination's alone, so a retry would hold up the rest.
            _ => log!(TRACE, "a datagram to {} was not sent: {errno}", first.to),
        }
        1
    }

    /// Turns the kernel's reports into hints, and tells whether any came from the network.
    #[cold]
    fn collect_reports(&mut self) -> bool {
        let (mut remote, mut quote) = (false, [0; MAX_QUOTE]);
        self.reports_due = true;
        for _ in 0..BATCH {
            let Some(report) = self.socket.report(&mut quote) else {
                self.reports_due = false;
                break;
            };
            let fate = match report.errno {
                Errno::CONNREFUSED => Fate::Refused,
                Errno::MSGSIZE => Fate::too_long(report.to.ip(), report.mtu),
                _ => Fate::Unreachable,
            };
            // The send that fails on this host gives its own hint, and has the payload to quote.
            if report.remote {
                remote = true;
                self.hint(fate, report.to.into(), report.quote);
            }
        }
        remote
    }

    fn hint(&mut self, fate: Fate, to: Locator, payload: &[u8]) {
        self.hints.push(fate, to, payload);
        self.hinted.set(self.armed);
    }
}

impl Carrier for UdpCarrier {
    fn local(&self) -> Locator {
        self.local
    }

    fn max_payload(&mut self, peer: IpAddr) -> usize {
        let mtu = self.socket.path_mtu(peer).unwrap_or(USUAL_MTU);
        let mtu = mtu.min(self.mtu.unwrap_or(mtu));
        mtu.saturating_sub(overhead(peer)).clamp(MIN_PAYLOAD, MAX_PAYLOAD)
    }

    fn backlog(&self) -> usize {
        self.socket.receive_buffer()
    }

    #[inline]
    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let mut taken = 0;
        while taken < batch.len() {
            let rest = &batch[taken..];
            let sent = match self.attempt(rest, self.segmenting) {
                Ok(sent) => sent,
                Err(Errno::AGAIN) => 0,
                Err(errno) => self.recover(rest, errno),
            };
            taken += sent;
            if sent == 0 {
                match self.lanes.on_full(&self.socket, rest[0].to) {
                    Remedy::Wait => break,
                    Remedy::Retry => {}
                    Remedy::Drop => taken += 1,
                }
            }
        }
        if taken == batch.len() {
            self.lanes.on_sent(&self.socket);
        }
        for one in batch[..taken].iter().filter(|one| one.payload.len() <= MAX_PAYLOAD) {
            self.capture.datagram(self.local, one.to, one.payload);
        }
        taken
    }

    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        let (local, mut count) = (self.local, 0);
        // Bounded at about 256 KiB.
        for _ in 0..4 {
            let received = self.intake.look(&self.socket, |from, payload, ecn| {
                let from = from.into();
                self.capture.datagram(from, local, payload);
                deliver(Arrival::Payload(from, payload, ecn));
                count += 1;
            });
            match received {
                Ok(true) => {}
                Ok(false) | Err(Errno::AGAIN) => break,
                Err(_) => self.reports_due = true,
            }
        }
        // What a peer sent before it closed comes ahead of the refusals that followed.
        if count == 0 {
            if self.reports_due {
                self.collect_reports();
            }
            count = self.hints.deliver(deliver);
        }
        Ok(count)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn arm(&mut self) {
        // A report that was left unread would keep the descriptor readable.
        self.reports_due = true;
        self.armed = self.armed || self.poller.add(&self.socket, 0).is_ok();
        // A sleeper that nothing could wake had better not sleep.
        self.hinted.set(!self.armed || !self.hints.is_empty());
    }

    fn disarm(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.poller.remove(&self.socket);
        }
        self.hinted.set(false);
    }
}

/// The kernel looks for a twin of a new IPv6 address, as a container's is, before it may be used.
fn bind(
    address: SocketAddr,
    interface: Option<&str>,
    is_listed: bool,
) -> Result<UdpSocket, OsError> {
    let deadline = Instant::now() + TENTATIVE_FOR;
    loop {
        match UdpSocket::bind(address, interface, SOCKET_BUFFER) {
            Err(error)
                if error.errno() == Errno::ADDRNOTAVAIL
                    && is_listed
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(20));
            }
            bound => return bound,
        }
    }
}

/// Cuts `batch` into runs that the kernel can make from one message each.
#[inline]
fn trains<'a, 'b>(
    mut batch: &'a [Datagram<'b>],
    segmenting: bool,
) -> impl Iterator<Item = &'a [Datagram<'b>]> {
    std::iter::from_fn(move || {
        let first = batch.first()?;
        let (size, mut total, mut count) = (first.payload.len(), first.payload.len(), 1);
        while segmenting
            && count < MAX_SEGMENTS
            && batch[count - 1].payload.len() == size
            && let Some(next) = batch.get(count)
            && next.to == first.to
            && (1..=size).contains(&next.payload.len())
            && total + next.payload.len() <= MAX_PAYLOAD
        {
            (total, count) = (total + next.payload.len(), count + 1);
        }
        batch.split_off(..count)
    })
}
