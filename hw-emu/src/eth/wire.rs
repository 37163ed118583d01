//! A switch with no process of its own.
//!
//! Each NIC listens on an abstract socket named by user, wire and plug. A newcomer hands every
//! other NIC a cable, without waiting for it. The socket stays, to wake a sleeper and to tell of
//! its death. A NIC's MAC holds its plug, so there is nothing to learn.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::io::Errno;
use rustix::time::{ClockId, Timespec, clock_gettime};
use tagwire_os::atomic::fence;
use tagwire_os::{Channel, Event, Listener, OsError, Poller, Received, SharedFile, Timer};

use super::WireName;
use super::cable::{Cable, FILE_LEN, Signal};

/// Locally administered, then "TW".
const MAC_PREFIX: [u8; 5] = [0x02, 0x54, 0x57, 0, 0];
/// The most frames taken from one cable in a turn.
const BURST: usize = 64;
/// The most delayed frames that wait here. More wait in their cables.
const MAX_HELD: usize = 4096;
/// The poller's key for everything but a neighbour's socket.
const OTHER: u64 = 0;

struct Neighbour {
    cable: Cable,
    /// `None` once the other end is gone. What it sent still arrives.
    channel: Option<Channel>,
    key: u64,
    plug: u8,
    /// Whether it was sent a frame since the last `flush`.
    touched: bool,
}

/// One NIC's place on a wire.
pub(super) struct Wire {
    plug: u8,
    listener: Listener,
    /// Connections whose cable has not come yet.
    strangers: Vec<Channel>,
    neighbours: Vec<Neighbour>,
    /// For each plug, its index in `neighbours`. Two NICs that join at once have two cables, and
    /// each sends on its first.
    routes: Box<[Option<u16>; 256]>,
    /// Whose turn it is to be heard first.
    turn: usize,
    /// The index of the neighbour that was last sent to. It is only a guess.
    last_sent: usize,
    /// Delayed frames, by when they are due and then by arrival.
    held: BTreeMap<(u64, u64), (Vec<u8>, bool)>,
    serial: u64,
    last_service: Timespec,
    dozing: bool,
    poller: Poller,
    timer: Timer,
}

pub(super) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn listen(name: impl Fn(u8) -> String, plug: Option<u8>) -> Result<(u8, Listener), OsError> {
    for candidate in plug.map_or(0..=u8::MAX, |plug| plug..=plug) {
        match Listener::bind(&name(candidate)) {
            Err(error) if error.errno() == Errno::ADDRINUSE => {}
            bound => return bound.map(|listener| (candidate, listener)),
        }
    }
    let action = if plug.is_some() { "take that plug" } else { "find a free plug on the wire" };
    Err(OsError::new(action, Errno::ADDRINUSE))
}

impl Wire {
    /// Joins a wire. Its descriptor is also readable while `interrupt` is raised.
    pub(super) fn join(
        WireName(wire): &WireName,
        plug: Option<u8>,
        interrupt: &Event,
    ) -> Result<Self, OsError> {
        let user = rustix::process::geteuid().as_raw();
        let name = |plug: u8| format!("tagwire/eth1/{user}/{wire}/{plug}");
        let (plug, listener) = listen(name, plug)?;
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        for fd in [listener.as_fd(), timer.as_fd(), interrupt.as_fd()] {
            poller.add(fd, OTHER)?;
        }
        let mut this = Self {
            plug,
            listener,
            strangers: Vec::new(),
            neighbours: Vec::new(),
            routes: Box::new([None; 256]),
            turn: 0,
            last_sent: 0,
            held: BTreeMap::new(),
            serial: OTHER,
            last_service: Timespec::default(),
            dozing: false,
            poller,
            timer,
        };
        for other in (0..=u8::MAX).filter(|&other| other != plug) {
            let absent = [Errno::CONNREFUSED, Errno::CONNRESET, Errno::PIPE];
            match Channel::connect(&name(other)).and_then(|channel| this.greet(channel, other)) {
                Err(error) if !absent.contains(&error.errno()) => return Err(error),
                _ => {}
            }
        }
        this.reroute();
        Ok(this)
    }

    pub(super) fn mac(&self) -> [u8; 6] {
        let [a, b, c, d, e] = MAC_PREFIX;
        [a, b, c, d, e, self.plug]
    }

    fn greet(&mut self, channel: Channel, plug: u8) -> Result<(), OsError> {
        if !channel.is_same_user() {
            return Ok(());
        }
        let file = SharedFile::new("tagwire-eth", FILE_LEN)?;
        channel.send(&[self.plug], &[file.as_fd()])?;
        self.add(channel, plug, &file, false)
    }

    fn add(
        &mut self,
        channel: Channel,
        plug: u8,
        file: &SharedFile,
        side: bool,
    ) -> Result<(), OsError> {
        let Some(cable) = Cable::new(file, side)? else { return Ok(()) };
        self.serial += 1;
        self.poller.add(&channel, self.serial)?;
        let (channel, key) = (Some(channel), self.serial);
        self.neighbours.push(Neighbour { cable, channel, key, plug, touched: false });
        Ok(())
    }

    fn reroute(&mut self) {
        for neighbour in self.neighbours.iter_mut().filter(|one| one.cable.is_closed()) {
            neighbour.channel = None;
        }
        self.neighbours.retain(|one| one.channel.is_some() || one.cable.has_frame());
        self.routes.fill(None);
        for (index, neighbour) in self.neighbours.iter().enumerate() {
            if neighbour.channel.is_some() {
                self.routes[usize::from(neighbour.plug)].get_or_insert(index as u16);
            }
        }
    }

    fn admit_newcomers(&mut self) {
        // A NIC that is out of descriptors or memory stays deaf to a newcomer, as on a bad cable.
        while let Ok(Some(channel)) = self.listener.accept() {
            if channel.is_same_user() && self.poller.add(&channel, OTHER).is_ok() {
                self.strangers.push(channel);
            }
        }
        for channel in std::mem::take(&mut self.strangers) {
            let mut plug = [0];
            match channel.receive(&mut plug) {
                Ok(Received::Nothing) => self.strangers.push(channel),
                Ok(Received::Record(_, mut fds)) => {
                    self.poller.remove(&channel);
                    if let Some(Ok(file)) = fds.pop().map(SharedFile::from_peer) {
                        let _ = self.add(channel, plug[0], &file, true);
                    }
                }
                Ok(Received::Closed) | Err(_) => {}
            }
        }
    }

    /// Attends to the sockets: newcomers, wake-up calls and deaths.
    #[cold]
    pub(super) fn service(&mut self) {
        let mut changed = false;
        for key in self.poller.ready() {
            changed = true;
            let Some(neighbour) = self.neighbours.iter_mut().find(|one| one.key == key) else {
                self.admit_newcomers();
                continue;
            };
            let Some(channel) = &neighbour.channel else { continue };
            // Wake-up calls may stand before the news of a death.
            let mut heard = (0..BURST).map(|_| channel.receive(&mut [0]));
            let last = heard.find(|heard| !matches!(heard, Ok(Received::Record(..))));
            if let Some(Ok(Received::Closed) | Err(_)) = last {
                neighbour.channel = None;
            }
        }
        if changed || self.neighbours.iter().any(|one| one.channel.is_none()) {
            // A wake-up call may have been swallowed, or be due from a new cable.
            self.set_dozing(false);
            self.reroute();
        }
    }

    /// Runs `service` once in each tick of the kernel's clock, which is a few milliseconds.
    #[inline]
    pub(super) fn service_if_due(&mut self) {
        let tick = clock_gettime(ClockId::MonotonicCoarse);
        if tick != self.last_service {
            self.last_service = tick;
            self.service();
        }
    }

    /// While dozing, a frame that the next `receive` misses makes the descriptor readable.
    #[inline]
    pub(super) fn set_dozing(&mut self, dozing: bool) {
        if dozing != self.dozing {
            self.dozing = dozing;
            self.neighbours.iter().for_each(|one| one.cable.set_sleeping(dozing));
            // Pairs with the fence in `flush`.
            fence(SeqCst);
        }
    }

    /// Makes the descriptor unreadable, as far as old news goes.
    pub(super) fn acknowledge(&mut self) {
        self.timer.set(None);
        self.set_dozing(false);
        self.service();
    }

    /// Prepares for a frame to the neighbour that was last sent to.
    #[inline(always)]
    pub(super) fn warm(&self) {
        if let Some(neighbour) = self.neighbours.get(self.last_sent) {
            neighbour.cable.warm();
        }
    }

    #[inline]
    fn route(&mut self, destination: [u8; 6]) -> Option<&mut Neighbour> {
        let [prefix @ .., plug] = destination;
        let index = self.routes[usize::from(plug)].filter(|_| prefix == MAC_PREFIX)?;
        self.last_sent = index.into();
        self.neighbours.get_mut(self.last_sent).filter(|one| !one.cable.is_closed())
    }

    /// Sends a frame of at least a header. Call `flush` after a batch.
    #[inline]
    pub(super) fn send(&mut self, destination: [u8; 6], signal: Signal<'_>) {
        match self.route(destination) {
            Some(neighbour) => neighbour.send(signal),
            None => self.send_unrouted(destination, signal),
        }
    }

    /// As a switch does, floods all but what it finds to be for one NIC.
    #[cold]
    fn send_unrouted(&mut self, destination: [u8; 6], signal: Signal<'_>) {
        // A NIC that has joined must miss nothing. One look does for a batch.
        if !self.neighbours.iter().any(|one| one.touched) || destination[..5] == MAC_PREFIX {
            self.service();
        }
        if let Some(neighbour) = self.route(destination) {
            neighbour.send(signal);
        } else if destination != self.mac() {
            for (index, neighbour) in self.neighbours.iter_mut().enumerate() {
                if self.routes[usize::from(neighbour.plug)] == Some(index as u16) {
                    neighbour.send(signal);
                }
            }
        }
    }

    /// Wakes the sleepers among those that were sent to.
    #[inline]
    pub(super) fn flush(&mut self) {
        fence(SeqCst);
        for neighbour in &mut self.neighbours {
            if std::mem::take(&mut neighbour.touched)
                && neighbour.cable.take_sleeper()
                && let Some(channel) = &neighbour.channel
            {
                // It fails if the socket is full of such calls, or the sleeper is dead.
                let _ = channel.send(&[0], &[]);
            }
        }
    }

    #[inline]
    pub(super) fn is_quiet(&self) -> bool {
        self.held.is_empty() && !self.neighbours.iter().any(|one| one.cable.has_frame())
    }

    /// Offers arrived frames to `take`. One that it refuses is offered again later.
    #[inline]
    pub(super) fn receive(&mut self, mut take: impl FnMut(Signal<'_>) -> bool) {
        if !self.held.is_empty() {
            self.release_held(&mut take);
        }
        self.turn = if self.turn + 1 < self.neighbours.len() { self.turn + 1 } else { 0 };
        let (last, first) = self.neighbours.split_at_mut(self.turn);
        let mut more = false;
        for neighbour in first.iter_mut().chain(last) {
            let mut take_or_hold = |signal: Signal<'_>| {
                let Some(due) = signal.due else { return take(signal) };
                self.serial += 1;
                let frame = || (signal.bytes.to_vec(), signal.checksummed);
                self.held.len() < MAX_HELD
                    && self.held.insert((due, self.serial), frame()).is_none()
            };
            more |= (0..BURST).all(|_| neighbour.cable.receive(&mut take_or_hold));
        }
        if self.dozing {
            self.set_timer(more);
        }
    }

    #[cold]
    fn release_held(&mut self, take: &mut impl FnMut(Signal<'_>) -> bool) {
        let now = now();
        while let Some(entry) = self.held.first_entry().filter(|entry| entry.key().0 <= now) {
            let (bytes, checksummed) = entry.get();
            if !take(Signal { bytes: bytes[..].into(), checksummed: *checksummed, due: None }) {
                break;
            }
            entry.remove();
        }
    }

    /// No neighbour will call about frames that are here already.
    #[cold]
    fn set_timer(&self, more_in_cables: bool) {
        let next_due = self.held.first_key_value().map(|(&(due, _), _)| due);
        if let Some(due) = more_in_cables.then_some(0).or(next_due) {
            self.timer.set(Some(Duration::from_nanos(due.saturating_sub(now()))));
        }
    }
}

impl Neighbour {
    #[inline]
    fn send(&mut self, signal: Signal<'_>) {
        self.cable.send(signal);
        self.touched = true;
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}
