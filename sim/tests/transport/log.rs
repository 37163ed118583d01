//! Endpoints in virtual time that write down what they are told.

use tagwire_driver::context::{Awaited, Cause, Contexts, Events, Full, Header, Link};
use tagwire_driver::{Address, Job, Loan, View};
use tagwire_sim::{Conditions, Endpoint, MICROSECOND, MILLISECOND, Packet, World, wake};

pub const SECOND: u64 = 1000 * MILLISECOND;
pub const TIMEOUT: u64 = 10 * SECOND;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Told {
    Up(Link, Address),
    Down(Link, Cause),
    /// The first word of a message's header.
    Message(u64),
    Sent(u64, bool),
    Placed(u64, bool),
}

#[derive(Debug, Default)]
pub struct Log(pub Vec<Told>, pub Option<(Awaited, Vec<Link>)>);

impl Events for Log {
    fn up(&mut self, link: Link, peer: Address) {
        self.0.push(Told::Up(link, peer));
    }

    fn down(&mut self, link: Link, cause: Cause) {
        self.0.push(Told::Down(link, cause));
    }

    fn message(&mut self, _: Link, header: &Header, _: usize, _: View<'_>) {
        self.0.push(Told::Message(header[0]));
    }

    fn fragment(&mut self, _: Link, _: View<'_>) {}

    fn sent(&mut self, _: Link, cookie: u64, _: Loan, whole: bool) {
        self.0.push(Told::Sent(cookie, whole));
    }

    fn placed(&mut self, _: Link, cookie: u64, _: Loan, whole: bool) {
        self.0.push(Told::Placed(cookie, whole));
    }

    fn awaited(&mut self, list: &mut impl FnMut(Link)) -> Awaited {
        let Some((others, listed)) = &self.1 else { return Awaited::Everyone };
        listed.iter().copied().for_each(list);
        *others
    }
}

pub fn send(contexts: &mut impl Contexts, link: Link, word: u64) -> Result<(), Full> {
    contexts.send_pio(link, &[word, 0, 0, 0], b"8 bytes."[..].into())
}

pub struct Scene {
    pub world: World,
    pub ends: Vec<Endpoint>,
    logs: Vec<Log>,
}

/// The first link of each endpoint.
pub const LINK: Link = Link(0);

impl Scene {
    pub fn new(count: usize) -> Self {
        Self::with(count, Conditions::default())
    }

    pub fn with(count: usize, conditions: Conditions) -> Self {
        let world = World::new(7, conditions);
        let ends = (0..count).map(|host| world.open(host, Job::default(), TIMEOUT)).collect();
        Self { world, ends, logs: (0..count).map(|_| Log::default()).collect() }
    }

    /// Two endpoints with [`LINK`] between them.
    pub fn linked() -> Self {
        let mut scene = Self::new(2);
        scene.connect(0, 1);
        scene.run(MILLISECOND);
        assert_eq!(scene.told(0), [Told::Up(LINK, scene.ends[1].address())]);
        assert_eq!(scene.told(1), [Told::Up(LINK, scene.ends[0].address())]);
        scene
    }

    pub fn connect(&mut self, from: usize, to: usize) -> Link {
        let address = self.ends[to].address();
        self.ends[from].connect(address).unwrap()
    }

    /// Has one host ping the other, and gives that packet. The answer is told as `Up`.
    pub fn ping(&mut self, from: usize, to: usize) -> Packet {
        let before = self.world.in_transit();
        self.ends[from].connect(Address::new(World::socket(to), 0)).unwrap();
        let is_new = |packet: &Packet| before.iter().all(|old| old.bytes != packet.bytes);
        let ping = self.world.in_transit().into_iter().find(is_new).unwrap();
        self.run(MICROSECOND);
        ping
    }

    pub fn restart(&mut self, host: usize, job: Job) {
        self.world.crash(host, self.ends.remove(host));
        self.ends.insert(host, self.world.open(host, job, TIMEOUT));
    }

    pub fn run(&mut self, span: u64) {
        self.run_without(usize::MAX, span);
    }

    /// Lets time pass while one host does not poll.
    pub fn run_without(&mut self, absent: usize, span: u64) {
        let limit = self.world.now() + span;
        while let Some(host) = self.world.next(limit) {
            if host != absent && host < self.ends.len() {
                self.wake(host);
            }
        }
    }

    /// Lets time pass while no host polls, and then wakes each.
    pub fn suspend(&mut self, span: u64) {
        let limit = self.world.now() + span;
        while self.world.next(limit).is_some() {}
        (0..self.ends.len()).for_each(|host| self.wake(host));
    }

    pub fn wake(&mut self, host: usize) {
        wake(&mut self.ends[host], &mut self.logs[host]);
    }

    /// Says whom a host waits for, in place of everyone.
    pub fn await_only(&mut self, host: usize, others: Awaited, listed: &[Link]) {
        self.logs[host].1 = Some((others, listed.to_vec()));
    }

    /// What a host has been told since the last call.
    pub fn told(&mut self, host: usize) -> Vec<Told> {
        std::mem::take(&mut self.logs[host].0)
    }
}
