//! One seeded run: a few endpoints talk, all to all, while things go wrong.

use std::cell::RefCell;
use std::rc::Rc;

use fastrand::Rng;
use tagwire_driver::context::{Cause, Contexts};
use tagwire_driver::net::Nanos;
use tagwire_driver::{Address, Job};

use crate::{Actor, Conditions, Endpoint, Ledger, MICROSECOND, MILLISECOND, World, wake};

const TIMEOUT: Nanos = 400 * MILLISECOND;

/// Hosts, each with an endpoint and its user.
#[derive(Debug)]
pub(crate) struct Cast {
    pub world: World,
    pub ledger: Rc<RefCell<Ledger>>,
    pub hosts: Vec<(Endpoint, Actor)>,
    pub random: Rng,
    steps: u32,
}

impl Cast {
    pub fn new(seed: u64, conditions: Conditions, count: usize, steps: u32) -> Self {
        let (world, random) = (World::new(seed, conditions), Rng::with_seed(!seed));
        let mut cast = Self { world, ledger: Rc::default(), hosts: Vec::new(), random, steps };
        cast.hosts = (0..count).map(|host| cast.open(host)).collect();
        cast
    }

    fn open(&mut self, host: usize) -> (Endpoint, Actor) {
        let actor = Actor::new(&self.ledger, self.random.u64(..), self.steps);
        (self.world.open(host, Job::default(), TIMEOUT), actor)
    }

    /// Asks for a link to every other host, by its full address or by its port.
    pub fn connect(&mut self, host: usize) {
        for other in (0..self.hosts.len()).filter(|&other| other != host) {
            let address = self.hosts[other].0.address();
            let peer = if self.random.bool() { address } else { Address::new(address.socket(), 0) };
            self.hosts[host].0.connect(peer).expect("the address is routable");
        }
    }

    pub fn restart(&mut self, host: usize) {
        let (endpoint, actor) = self.hosts.remove(host);
        self.world.crash(host, endpoint);
        actor.crash();
        let fresh = self.open(host);
        self.hosts.insert(host, fresh);
        self.connect(host);
    }

    pub fn run(&mut self, span: Nanos) {
        let limit = self.world.now() + span;
        while let Some(host) = self.world.next(limit) {
            let (endpoint, actor) = &mut self.hosts[host];
            wake(endpoint, actor);
            let burst = 1 << self.random.u8(..6);
            actor.act(endpoint, burst);
        }
    }

    /// Runs until all is done, and fails if that takes unreasonably long.
    pub fn finish(&mut self) {
        let limit = self.world.now() + 50 * TIMEOUT;
        let done = |(endpoint, actor): &(Endpoint, Actor)| actor.is_done() && endpoint.is_drained();
        while !(self.hosts.iter().all(done) && self.ledger.borrow().is_settled()) {
            assert!(self.world.now() < limit, "something hangs or is lost: {:?}", self.ledger);
            self.hosts.iter_mut().for_each(|(endpoint, actor)| _ = actor.act(endpoint, 8));
            self.run(MILLISECOND);
        }
    }
}

/// What a run got through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Messages that arrived.
    pub messages: u64,
    /// Transfers that arrived.
    pub transfers: u64,
    /// Links that were reported down.
    pub failures: usize,
    /// Packets that were sent.
    pub packets: u64,
}

fn conditions(random: &mut Rng) -> Conditions {
    let mut share = |most: f64| [0.0, most * random.f64(), most][random.usize(..3)];
    let (loss, duplication, reordering, corruption) =
        (share(0.3), share(0.1), share(0.3), share(0.03));
    Conditions {
        gigabits: [1, 25, 100][random.usize(..3)],
        delay: [2, 10, 500][random.usize(..3)] * MICROSECOND,
        buffer: [32 << 10, 256 << 10][random.usize(..2)],
        mtu: [576, 1500, 1500, 9000][random.usize(..4)],
        backlog: [64 << 10, 4 << 20][random.usize(..2)],
        lateness: [20, 200, 5000][random.usize(..3)] * MICROSECOND,
        loss,
        duplication,
        reordering,
        corruption,
        marking: [usize::MAX, 16 << 10][random.usize(..2)],
        ..Conditions::default()
    }
}

/// Runs the scenario of this seed, and panics if a promise is broken.
///
/// A third of the seeds add only trouble that must cost nothing: brief partitions and a path
/// that narrows, with or without ICMP. A third also close links, and the rest crash hosts and cut them off for long.
pub fn run(seed: u64) -> Outcome {
    let mut random = Rng::with_seed(seed);
    let (count, severity) = (random.usize(2..=3), seed % 3);
    let mut cast = Cast::new(seed, conditions(&mut random), count, 150);
    (0..count).for_each(|host| cast.connect(host));
    let mut blinked = false;
    for _ in 0..4 {
        cast.run(random.u64(..4 * MILLISECOND) >> random.u8(..8));
        let host = random.usize(..count);
        let outage = |cast: &mut Cast, span| {
            cast.world.cut_off(host, true);
            cast.run(span);
            cast.world.cut_off(host, false);
        };
        match random.u64(..2 + 2 * severity) {
            0 if !std::mem::replace(&mut blinked, true) => outage(&mut cast, TIMEOUT / 4),
            0 => cast.world.change(|conditions| conditions.black_hole = 1300),
            1 => cast.world.change(|conditions| conditions.mtu = conditions.mtu.min(1400)),
            2 | 3 => {
                let (endpoint, actor) = &mut cast.hosts[host];
                actor.close_one(endpoint, severity == 1);
                cast.connect(host);
                // If the other side closed too, neither would want what the other sent.
                if severity == 1 {
                    cast.finish();
                }
            }
            4 => cast.restart(host),
            _ => outage(&mut cast, 2 * TIMEOUT),
        }
    }
    cast.finish();

    // Whatever happened, all can reach one another again, and idle links stay up.
    for _ in 0..2 {
        (0..count).for_each(|host| cast.connect(host));
        cast.run(2 * TIMEOUT);
    }
    cast.finish();
    assert!(cast.hosts.iter().all(|(_, actor)| actor.links() == count - 1), "one link to each");
    let ledger = cast.ledger.borrow();
    let expected = |cause: &Cause| match severity {
        0 => false,
        1 => *cause == Cause::Closed,
        _ => matches!(cause, Cause::Closed | Cause::Silent | Cause::Refused),
    };
    assert!(ledger.causes.iter().all(expected), "links failed for no reason: {:?}", ledger.causes);
    let (messages, transfers) = (ledger.messages(), ledger.transfers);
    Outcome { messages, transfers, failures: ledger.causes.len(), packets: cast.world.carried() }
}
