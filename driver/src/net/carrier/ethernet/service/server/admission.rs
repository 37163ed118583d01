//! The thread that talks to callers. Whatever they do to their sockets, packets do not wait for it.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use slab::Slab;
use tagwire_os::{
    Channel, Credentials, Event, Listener, OsError, Poller, Received, SharedFile, wait_readable,
};
use zerocopy::{FromBytes, IntoBytes};

use super::orders::{Mailbox, Order, Reply, Shared};
use crate::Error;
use crate::net::carrier::ethernet::service::messages::{Greeting, OPEN_PORTS, Request, Verdict};
use crate::net::carrier::ethernet::service::names::{Name, is_ours_or_roots};
use crate::net::carrier::ethernet::service::rings::FILE_LEN;

const MAX_CLIENTS: u64 = 8192;
/// A client's socket and doorbell, its rings' file until that is sent, and its port in Linux.
const DESCRIPTORS_EACH: u64 = 4;
const OTHER_DESCRIPTORS: u64 = 64;

/// How often the claims are looked at, while ports wait for their owners.
const CLAIMS_PERIOD: Duration = Duration::from_secs(1);

// The poller's keys, beside the slots.
const MAILBOX: u64 = u64::MAX;
const LISTENERS: u64 = u64::MAX - 1;

/// Who may attach. If nobody is named, it is the service's own user.
#[derive(Clone, Debug, Default)]
pub struct Guests {
    /// These users.
    pub users: Vec<u32>,
    /// Processes in any of these groups.
    pub groups: Vec<u32>,
}

impl Guests {
    fn admit(&self, channel: &Channel, caller: &Credentials) -> bool {
        if self.users.is_empty() && self.groups.is_empty() {
            return channel.is_same_user();
        }
        caller.user.is_some_and(|user| self.users.contains(&user))
            || caller.groups.iter().any(|group| self.groups.contains(group))
    }
}

#[derive(Debug)]
struct Caller {
    channel: Arc<Channel>,
    credentials: Credentials,
    /// From when the forwarding thread is told of it, until that has let go.
    shared: Option<Shared>,
    /// The rings' file, until it is sent.
    file: Option<SharedFile>,
}

#[derive(Debug)]
pub struct Admission {
    nic: Name,
    listeners: Vec<Listener>,
    guests: Guests,
    greeting: Greeting,
    device: String,
    mailbox: Mailbox<Order, Reply>,
    poller: Poller,
    callers: Slab<Caller>,
    capacity: usize,
    /// How many slots each user has.
    shares: HashMap<Option<u32>, usize>,
    kept: BTreeSet<u16>,
}

impl Admission {
    pub fn new(
        (nic, listeners): (Name, Vec<Listener>),
        guests: Guests,
        (greeting, device): (Greeting, String),
        mailbox: Mailbox<Order, Reply>,
        kept: BTreeSet<u16>,
    ) -> Result<Self, OsError> {
        let poller = Poller::new()?;
        poller.add(&mailbox, MAILBOX)?;
        listeners.iter().try_for_each(|listener| poller.add(listener, LISTENERS))?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = descriptors.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_EACH;
        Ok(Self {
            nic,
            listeners,
            guests,
            greeting,
            device,
            mailbox,
            poller,
            callers: Slab::new(),
            capacity: capacity.min(MAX_CLIENTS) as usize,
            shares: HashMap::new(),
            kept,
        })
    }

    pub fn run(mut self) {
        let mut last_look = Instant::now();
        loop {
            wait_readable([self.poller.as_fd()], (!self.kept.is_empty()).then_some(CLAIMS_PERIOD));
            for key in self.poller.ready() {
                match key {
                    LISTENERS => self.accept(),
                    MAILBOX => {
                        for reply in self.mailbox.take() {
                            match reply {
                                Reply::Opened { slot, outcome } => self.answer(slot, outcome),
                                Reply::Closed { slot } => self.forget(slot),
                                Reply::Stop => return,
                            }
                        }
                    }
                    slot => self.hear(slot as usize),
                }
            }
            if !self.kept.is_empty() && last_look.elapsed() >= CLAIMS_PERIOD {
                self.kept = &self.kept & &self.nic.claimed_ports();
                self.mailbox.send(Order::Keep(self.kept.clone()));
                last_look = Instant::now();
            }
        }
    }

    fn accept(&mut self) {
        for index in 0..self.listeners.len() {
            match self.listeners[index].accept() {
                Ok(Some(channel)) => self.greet(channel),
                Ok(None) => {}
                // The caller still waits, and would keep this thread spinning.
                Err(_) => std::thread::sleep(Duration::from_millis(10)),
            }
        }
    }

    fn greet(&mut self, channel: Channel) {
        let Some(credentials) = channel.peer() else { return };
        let entry = self.callers.vacant_key();
        // A user gets no more than it leaves free, so none can lock the others out.
        let share = self.shares.get(&credentials.user).copied().unwrap_or(0);
        let verdict = if !self.guests.admit(&channel, &credentials) {
            Verdict::Denied
        } else if share >= self.capacity - self.callers.len()
            || self.poller.add(&channel, entry as u64).is_err()
        {
            Verdict::Full
        } else {
            Verdict::Welcome
        };
        let greeting = Greeting { verdict, ..self.greeting };
        let _ = channel.send(&[greeting.as_bytes(), self.device.as_bytes()].concat(), &[]);
        if verdict == Verdict::Welcome {
            *self.shares.entry(credentials.user).or_default() += 1;
            let channel = Arc::new(channel);
            self.callers.insert(Caller { channel, credentials, shared: None, file: None });
        }
    }

    fn hear(&mut self, slot: usize) {
        // The key may be from before an earlier one of this round freed the slot.
        let Some(caller) = self.callers.get(slot) else { return };
        let mut record = [0; size_of::<Request>() + 1];
        let request = match caller.channel.receive_bytes(&mut record) {
            Received::Nothing => return,
            Received::Record(len, _) => Request::read_from_bytes(&record[..len]).ok(),
            Received::Closed => None,
        };
        match (request, &caller.shared) {
            (Some(request), None) => {
                if let Err(verdict) = self.open(slot, request.port.get()) {
                    self.tell(slot, verdict, &[]);
                }
            }
            (None, None) => self.forget(slot),
            (_, Some(_)) => {
                caller.channel.hang_up();
                self.poller.remove(&caller.channel);
                self.mailbox.send(Order::Close { slot });
            }
        }
    }

    fn open(&mut self, slot: usize, port: u16) -> Result<(), Verdict> {
        let caller = &mut self.callers[slot];
        if port == 0 || port < OPEN_PORTS && !is_ours_or_roots(&caller.channel) {
            return Err(Verdict::PortReserved);
        } else if !self.nic.is_claimed_by(port, &caller.credentials) {
            return Err(Verdict::PortTaken);
        }
        let make = || {
            let file = SharedFile::new("tagwire-serve", FILE_LEN)?;
            let (memory, doorbell) = (Arc::new(file.map()?), Arc::new(Event::new()?));
            Ok((Shared { channel: Arc::clone(&caller.channel), memory, doorbell }, file))
        };
        let (shared, file) = make().map_err(|_: OsError| Verdict::Full)?;
        (caller.shared, caller.file) = (Some(shared.clone()), Some(file));
        // It is not heard again until it has been answered, so it has one order under way at most.
        self.poller.remove(&caller.channel);
        self.mailbox.send(Order::Open { slot, port, shared });
        if self.kept.remove(&port) {
            self.mailbox.send(Order::Keep(self.kept.clone()));
        }
        Ok(())
    }

    fn answer(&mut self, slot: usize, outcome: Result<Option<OwnedFd>, Error>) {
        let caller = &mut self.callers[slot];
        let (file, shared) = (caller.file.take(), caller.shared.clone());
        let is_open = outcome.is_ok();
        match (outcome, file.zip(shared)) {
            (Ok(reservation), Some((file, shared))) => {
                let fds = [file.as_fd(), shared.doorbell.as_fd()].into_iter();
                let fds: Vec<_> = fds.chain(reservation.as_ref().map(AsFd::as_fd)).collect();
                self.tell(slot, Verdict::Welcome, &fds);
            }
            (Err(Error::PortTaken(_) | Error::Ipv6PortTaken(_)), _) => {
                self.tell(slot, Verdict::PortTaken, &[]);
            }
            _ => self.tell(slot, Verdict::Full, &[]),
        }
        let caller = &mut self.callers[slot];
        caller.shared.take_if(|_| !is_open);
        if self.poller.add(&caller.channel, slot as u64).is_err() {
            if is_open { self.mailbox.send(Order::Close { slot }) } else { self.forget(slot) }
        }
    }

    fn tell(&self, slot: usize, verdict: Verdict, fds: &[BorrowedFd<'_>]) {
        let channel = &self.callers[slot].channel;
        if channel.send(verdict.as_bytes(), fds).is_err() {
            channel.hang_up();
        }
    }

    fn forget(&mut self, slot: usize) {
        let Caller { channel, credentials, .. } = self.callers.remove(slot);
        self.poller.remove(&channel);
        self.shares.entry(credentials.user).and_modify(|share| *share -= 1);
    }
}
