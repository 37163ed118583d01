//! The thread that talks to callers. Whatever they do to their sockets, packets do not wait for it.

use std::collections::{BTreeSet, HashMap};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Resource, getrlimit};
use slab::Slab;
use tagwire_os::{
    Channel, Credentials, Event, Fixed, Listener, OsError, Poller, PrivateFd, Received, SharedFile,
    wait_readable,
};
use zerocopy::{FromBytes, IntoBytes};

use super::orders::{Mailbox, Order, Reply, Shared};
use super::round::User;
use crate::Error;
use crate::net::carrier::ethernet::interface::candidate_ports;
use crate::net::carrier::ethernet::service::claims::Claims;
use crate::net::carrier::ethernet::service::folder::is_ours_or_roots;
use crate::net::carrier::ethernet::service::messages::{
    Answer, Handshake, OPEN_PORTS, Request, Verdict,
};
use crate::net::carrier::ethernet::service::rings::FILE_LEN;

const MAX_CLIENTS: u64 = 8192;
/// A client's socket and doorbell, its rings' file and its claim until they are sent, and what its
/// port takes where Linux shares the NIC.
const DESCRIPTORS_EACH: u64 = 8;
const OTHER_DESCRIPTORS: u64 = 64;

/// How often the claims are looked at, while ports wait for their owners.
const CLAIMS_PERIOD: Duration = Duration::from_secs(1);

// The poller's keys, beside the slots.
const MAILBOX: u64 = u64::MAX;
const LISTENER: u64 = u64::MAX - 1;

/// Who may attach. If nobody is named, it is the service's own user.
#[derive(Clone, Debug, Default)]
pub struct Guests {
    /// These users.
    pub users: Vec<u32>,
    /// Processes in any of these groups.
    pub groups: Vec<u32>,
}

impl Guests {
    pub(crate) fn is_unnamed(&self) -> bool {
        self.users.is_empty() && self.groups.is_empty()
    }

    fn admit(&self, channel: &Channel, caller: &Credentials) -> bool {
        if self.is_unnamed() {
            return channel.is_same_user();
        }
        caller.user.is_some_and(|user| self.users.contains(&user))
            || caller.groups.iter().any(|group| self.groups.contains(group))
    }
}

#[derive(Debug)]
struct Caller {
    channel: Arc<Channel>,
    user: User,
    /// Its port and memory, from when the forwarding thread is told of it until that has let go.
    attached: Option<(u16, Shared)>,
    /// The rings' file, the claim and its token, until they are sent.
    parcel: Option<(SharedFile, PrivateFd, u64)>,
}

#[derive(Debug)]
pub struct Admission {
    claims: Claims,
    listener: Listener,
    guests: Guests,
    handshake: Handshake,
    device: String,
    mailbox: Mailbox<Order, Reply>,
    poller: Poller,
    callers: Slab<Caller>,
    capacity: usize,
    /// How many slots each user has.
    shares: HashMap<User, usize>,
    /// The slot that each port was last granted to.
    owners: HashMap<u16, usize>,
    /// The ports that were claimed before this service, and whose owners have not called yet.
    kept: BTreeSet<u16>,
}

impl Admission {
    pub fn new(
        (claims, listener): (Claims, Listener),
        guests: Guests,
        (handshake, device): (Handshake, String),
        mailbox: Mailbox<Order, Reply>,
        kept: BTreeSet<u16>,
    ) -> Result<Self, OsError> {
        let poller = Poller::new()?;
        poller.add(&mailbox, MAILBOX)?;
        poller.add(&listener, LISTENER)?;
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = descriptors.saturating_sub(OTHER_DESCRIPTORS) / DESCRIPTORS_EACH;
        Ok(Self {
            claims,
            listener,
            guests,
            handshake,
            device,
            mailbox,
            poller,
            callers: Slab::new(),
            capacity: capacity.min(MAX_CLIENTS) as usize,
            shares: HashMap::new(),
            owners: HashMap::new(),
            kept,
        })
    }

    pub fn run(mut self) {
        let mut last_look = Instant::now();
        loop {
            wait_readable([self.poller.as_fd()], (!self.kept.is_empty()).then_some(CLAIMS_PERIOD));
            for key in self.poller.ready() {
                match key {
                    LISTENER => self.accept(),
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
                self.kept.retain(|&port| self.claims.is_held(port));
                self.mailbox.send(Order::Keep(self.kept.clone()));
                last_look = Instant::now();
            }
        }
    }

    fn accept(&mut self) {
        match self.listener.accept() {
            Ok(Some(channel)) => self.shake_hands(channel),
            Ok(None) => {}
            // The caller still waits, and would keep this thread spinning.
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }

    fn shake_hands(&mut self, channel: Channel) {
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
        let handshake = Handshake { verdict, ..self.handshake };
        let _ = channel.send(&[handshake.as_bytes(), self.device.as_bytes()].concat(), &[]);
        if verdict != Verdict::Welcome {
            return drain(&channel);
        }
        *self.shares.entry(credentials.user).or_default() += 1;
        let (channel, user) = (Arc::new(channel), credentials.user);
        self.callers.insert(Caller { channel, user, attached: None, parcel: None });
    }

    fn hear(&mut self, slot: usize) {
        let (caller, mut record) = (&self.callers[slot], [0; size_of::<Request>() + 1]);
        let request = match caller.channel.receive_bytes(&mut record) {
            Received::Nothing => return,
            Received::Record(len, _) => Request::read_from_bytes(&record[..len]).ok(),
            Received::Closed => None,
        };
        match (request, &caller.attached) {
            (Some(request), None) => {
                if let Err(verdict) = self.open(slot, request) {
                    self.tell(slot, Answer { verdict, port: request.port, token: 0.into() }, &[]);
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

    fn open(
        &mut self,
        slot: usize,
        Request { port: wanted, token }: Request,
    ) -> Result<(), Verdict> {
        let (caller, wanted) = (&mut self.callers[slot], wanted.get());
        if (1..OPEN_PORTS).contains(&wanted) && !is_ours_or_roots(&caller.channel) {
            return Err(Verdict::PortReserved);
        }
        let is_free = |port: &u16| match wanted {
            0 => !self.owners.contains_key(port) && !self.kept.contains(port),
            _ => !self.claims.is_held(wanted) || self.claims.has_token(wanted, token.get()),
        };
        let mut ports = candidate_ports(wanted).map_err(|_| Verdict::Full)?;
        let port = ports.find(is_free).ok_or(Verdict::PortTaken)?;
        let make = || {
            let file = SharedFile::new("tagwire-serve", FILE_LEN)?;
            let (memory, doorbell) = (Arc::new(file.map()?), Arc::new(Event::new()?));
            let (channel, (claim, token)) = (Arc::clone(&caller.channel), self.claims.grant(port)?);
            Ok((Shared { channel, memory, doorbell, user: caller.user }, (file, claim, token)))
        };
        let (shared, parcel) = make().map_err(|_: OsError| Verdict::Full)?;
        (caller.attached, caller.parcel) = (Some((port, shared.clone())), Some(parcel));
        self.owners.insert(port, slot);
        // It is not heard again until it has been answered, so it has one order under way at most.
        self.poller.remove(&caller.channel);
        self.mailbox.send(Order::Open { slot, port, shared });
        if self.kept.remove(&port) {
            self.mailbox.send(Order::Keep(self.kept.clone()));
        }
        Ok(())
    }

    fn answer(&mut self, slot: usize, outcome: Result<(), Error>) {
        let caller = &mut self.callers[slot];
        let ((file, claim, token), (port, shared)) =
            caller.parcel.take().zip(caller.attached.clone()).expect("it has been opened");
        let verdict = match outcome {
            Ok(()) => Verdict::Welcome,
            Err(Error::PortTaken(_) | Error::Ipv6PortTaken(_)) => Verdict::PortTaken,
            Err(_) => Verdict::Full,
        };
        let is_open = verdict == Verdict::Welcome;
        if !is_open {
            self.detach(slot);
        }
        let fds = [file.as_fd(), shared.doorbell.as_fd(), claim.as_fd()];
        let answer = Answer { verdict, port: port.into(), token: token.into() };
        self.tell(slot, answer, if is_open { &fds } else { &[] });
        if self.poller.add(&shared.channel, slot as u64).is_err() {
            if is_open { self.mailbox.send(Order::Close { slot }) } else { self.forget(slot) }
        }
    }

    fn tell(&self, slot: usize, answer: Answer, fds: &[BorrowedFd<'_>]) {
        let channel = &self.callers[slot].channel;
        if channel.send(answer.as_bytes(), fds).is_err() {
            channel.hang_up();
        }
    }

    /// Takes back the port and the memory, which a client that lives on could otherwise hoard.
    fn detach(&mut self, slot: usize) {
        let Some((port, shared)) = self.callers[slot].attached.take() else { return };
        if self.owners.get(&port) == Some(&slot) {
            self.owners.remove(&port);
            self.claims.revoke(port);
        }
        Fixed::<FILE_LEN>::new(shared.memory).inspect(|memory| memory.discard(0..FILE_LEN));
    }

    fn forget(&mut self, slot: usize) {
        self.detach(slot);
        let Caller { channel, user, .. } = self.callers.remove(slot);
        self.poller.remove(&channel);
        self.shares.entry(user).and_modify(|share| *share -= 1);
        drain(&channel);
    }
}

/// Drops what a caller has sent. Descriptors among that can be slow to close, and closing the socket
/// itself takes a lock that the other thread needs.
fn drain(channel: &Channel) {
    channel.hang_up();
    while let Received::Record(..) = channel.receive_bytes(&mut [0]) {}
}
