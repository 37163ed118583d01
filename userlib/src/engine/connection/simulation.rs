//! The manager over the real transport, on a simulated network that loses, repeats, delays and
//! damages packets.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use fastrand::Rng;
use tagwire_driver::context::{Contexts, Events, Header, Link};
use tagwire_driver::{Loan, View};
use tagwire_sim::{Conditions, MILLISECOND, World, wake};

use super::listeners::RequestKey;
use super::manager::{Action, Manager, Phase};
use super::message::{Message, Reason};
use crate::connection::error::ConnectError;
use crate::connection::service::{Destination, Service};
use crate::header::Packet;
use crate::{Address, Cause, Error, Job, Peer};

const SERVER: usize = 0;
const REDIRECTOR: usize = 1;
const LISTENER: u32 = 300;
const SILENCE: u64 = 2000 * MILLISECOND;
const LONG: Duration = Duration::from_secs(60);

/// What the engine is to the manager, with a log for a program.
#[derive(Default)]
struct Side {
    manager: Manager,
    peers: BTreeMap<u32, (Peer, Vec<Message>)>,
    lives: u32,
    now: Duration,
    ended: Vec<Link>,
    log: Vec<Action>,
}

impl Side {
    fn adopt(&mut self, link: Link, address: Address) -> Peer {
        self.lives += 1;
        let fresh = (Peer::new(address, link, self.lives), Vec::new());
        self.peers.entry(link.0).or_insert(fresh).0
    }
}

impl Events for Side {
    fn up(&mut self, link: Link, address: Address) {
        self.adopt(link, address);
        self.peers.get_mut(&link.0).unwrap().0.address = address;
    }

    fn down(&mut self, link: Link, cause: Cause) {
        self.ended.push(link);
        if let Some((peer, _)) = self.peers.remove(&link.0) {
            self.manager.on_peer_lost(peer, cause);
        }
    }

    fn message(&mut self, link: Link, header: &Header, len: usize, first: View<'_>) {
        assert_eq!(len, first.len());
        let message = Message::decode(Packet(*header), first).expect("it is well formed");
        self.manager.on_message(self.peers[&link.0].0, message, self.now);
    }

    fn fragment(&mut self, _: Link, _: View<'_>) {
        unreachable!("a handshake's message fits one packet");
    }

    fn sent(&mut self, _: Link, _: u64, _: Loan, _: bool) {}

    fn placed(&mut self, _: Link, _: u64, _: Loan, _: bool) {}
}

struct Hosts {
    world: World,
    ends: Vec<Option<tagwire_sim::Endpoint>>,
    sides: Vec<Side>,
}

impl Hosts {
    /// A server, its redirecting listener, and clients.
    fn new(seed: u64, clients: usize, backlog: usize) -> Self {
        let conditions = Conditions {
            loss: 0.2,
            duplication: 0.2,
            reordering: 0.3,
            lateness: 20 * MILLISECOND,
            corruption: 0.02,
            ..Conditions::default()
        };
        let world = World::new(seed, conditions);
        let open = |host| Some(world.open(host, Job::default(), SILENCE));
        let ends: Vec<_> = (0..2 + clients).map(open).collect();
        let mut sides: Vec<_> = ends.iter().map(|_| Side::default()).collect();
        sides.iter_mut().for_each(|side| side.manager.patience = LONG);
        sides[REDIRECTOR].manager.referral = ends[SERVER].as_ref().map(Contexts::address);
        let listeners = &mut sides[SERVER].manager.listeners;
        listeners.bind(Ipv4Addr::UNSPECIFIED.into(), Service::port(1), LISTENER);
        listeners.backlog(LISTENER).unwrap().limit = backlog;
        Self { world, ends, sides }
    }

    fn now(&self) -> Duration {
        Duration::from_nanos(self.world.now())
    }

    fn call(&mut self, from: usize, number: u32, (host, port): (usize, u16), timeout: Duration) {
        let socket = World::socket(host);
        let to = Destination {
            address: Address::new(socket, 0),
            called: (*socket.ip()).into(),
            service: Service::port(port),
        };
        let deadline = self.now() + timeout;
        self.sides[from].manager.connect(number, to, number.to_le_bytes().into(), deadline);
    }

    fn serve(&mut self, host: usize) {
        let now = self.now();
        let (Some(end), side) = (&mut self.ends[host], &mut self.sides[host]) else { return };
        side.now = now;
        wake(end, side);
        side.ended.drain(..).for_each(|link| end.close(link));
        side.manager.expire(now);
        while let Some(action) = side.manager.actions.pop_front() {
            match action {
                Action::Dial(call, address) => {
                    let link = end.connect(address).map(|link| side.adopt(link, address));
                    side.manager.dialed(call, link);
                }
                Action::Send(peer, message) => {
                    let state =
                        side.peers.get_mut(&peer.link().0).filter(|it| it.0.life() == peer.life());
                    state.into_iter().for_each(|it| it.1.push(message.clone()));
                }
                other => side.log.push(other),
            }
        }
        for (peer, unsent) in side.peers.values_mut() {
            let mut send = |message: &&Message| {
                let (packet, payload) = (*message).clone().encode();
                end.send_pio(peer.link(), &packet.0, payload.as_slice().into()).is_ok()
            };
            let sent = unsent.iter().take_while(&mut send).count();
            unsent.drain(..sent);
        }
    }

    /// Runs `program` every few virtual milliseconds until it says that it is done.
    fn run(&mut self, mut program: impl FnMut(&mut Self) -> bool) {
        let deadline = self.now() + LONG;
        while !program(self) {
            assert!(self.now() < deadline, "stuck");
            (0..self.sides.len()).for_each(|host| self.serve(host));
            let limit = self.world.now() + 2 * MILLISECOND;
            while let Some(host) = self.world.next(limit) {
                self.serve(host);
            }
        }
    }

    fn take_request(&mut self) -> Option<(RequestKey, Vec<u8>)> {
        let listeners = &mut self.sides[SERVER].manager.listeners;
        let key = *listeners.backlog(LISTENER)?.waiting.front()?;
        listeners.take(key).map(|taken| (key, taken.data))
    }

    fn load(&self) -> usize {
        self.sides.iter().map(|side| side.manager.load()).sum()
    }
}

#[test]
fn every_call_gets_its_own_answer_once_and_a_small_backlog_loses_none() {
    for seed in 0..20 {
        let mut hosts = Hosts::new(seed, 3, 4);
        for (client, number) in (2..5).flat_map(|client| (400..420).map(move |it| (client, it))) {
            hosts.call(client, number, (REDIRECTOR, 1), LONG);
        }
        let mut requests = 0;
        hosts.run(|hosts| {
            assert!(hosts.sides[SERVER].manager.listeners.requests() <= 4);
            while let Some((key, data)) = hosts.take_request() {
                requests += 1;
                let (now, server) = (hosts.now(), &mut hosts.sides[SERVER].manager);
                match data[0] % 2 {
                    0 => assert!(server.accept(key, 1000 + requests, data, now).is_some()),
                    _ => server.reject(key, Reason::Refused, data),
                }
            }
            let opened =
                hosts.sides[SERVER].log.iter().filter(|it| matches!(it, Action::Open { .. }));
            opened.count() == 30 && hosts.sides[2..].iter().all(|side| side.log.len() == 20)
        });
        assert_eq!((requests, hosts.load()), (60, 60));
        for action in hosts.sides[2..].iter().flat_map(|side| &side.log) {
            match action {
                Action::Open { number, data: Some(data), .. } if number % 2 == 0 => {
                    assert_eq!(*data, number.to_le_bytes());
                }
                Action::Fail(number, ConnectError::Rejected(data)) if number % 2 == 1 => {
                    assert_eq!(*data, number.to_le_bytes());
                }
                other => panic!("seed {seed}: {other:?}"),
            }
        }
        let stats = hosts.ends[SERVER].as_ref().unwrap().stats();
        assert!(stats.retransmitted > 0 && stats.dropped_duplicate > 0, "{stats:?}");
    }
}

/// Both sides give up, close and call again at random, so messages cross in every way.
#[test]
fn crossing_messages_leave_both_sides_agreed_and_nothing_behind() {
    for seed in 0..30 {
        let (mut hosts, mut random) = (Hosts::new(seed, 1, 8), Rng::with_seed(seed));
        let mut steps = 0;
        hosts.run(|hosts| {
            steps += 1;
            let now = hosts.now();
            let (number, host) = (random.u32(400..408), [SERVER, 2][random.usize(..2)]);
            let is_idle = hosts.sides[host].manager.phase(number).is_none();
            match (is_idle, host) {
                (false, _) if random.u8(..8) == 0 => {
                    hosts.sides[host].manager.disconnect(number, 0, now)
                }
                (false, _) => {}
                (true, SERVER) => {
                    if let Some((key, _)) = hosts.take_request() {
                        hosts.sides[SERVER].manager.accept(key, number, Vec::new(), now);
                    }
                }
                (true, _) => hosts.call(
                    2,
                    number,
                    (REDIRECTOR, 1),
                    Duration::from_millis(random.u64(1..200)),
                ),
            }
            steps == 600
        });
        let calm = hosts.now() + Duration::from_millis(1500);
        hosts.run(|hosts| hosts.now() > calm);
        let established = |side: &Side| {
            (400..408)
                .filter(|&it| matches!(side.manager.phase(it), Some(Phase::Established)))
                .count()
        };
        let count = established(&hosts.sides[2]);
        assert_eq!((established(&hosts.sides[SERVER]), hosts.load()), (count, 2 * count), "{seed}");
        assert!(hosts.sides[2].log.iter().any(|it| matches!(it, Action::Open { .. })), "{seed}");

        let now = hosts.now();
        (400..408).for_each(|number| hosts.sides[2].manager.disconnect(number, 0, now));
        hosts.run(|hosts| hosts.load() == 0);
    }
}

#[test]
fn each_kind_of_failure_has_its_own_error() {
    let mut hosts = Hosts::new(1, 2, 4);
    hosts.call(2, 400, (REDIRECTOR, 2), LONG);
    hosts.call(2, 401, (REDIRECTOR, 1), Duration::from_millis(500));
    hosts.world.cut_off(3, true);
    hosts.call(2, 402, (3, 1), LONG);
    let address = "224.0.0.1:1".parse().unwrap();
    let nowhere =
        Destination { address, called: Ipv4Addr::LOCALHOST.into(), service: Service::port(1) };
    hosts.sides[2].manager.connect(403, nowhere, Vec::new(), Duration::MAX);
    hosts.run(|hosts| hosts.sides[2].log.len() == 4 && hosts.load() == 0);
    for failure in [
        Action::Fail(400, ConnectError::NoListener),
        Action::Fail(401, ConnectError::Timeout),
        Action::Fail(402, ConnectError::Timeout),
        Action::Fail(403, ConnectError::Unreachable(Cause::Unreachable)),
    ] {
        assert!(hosts.sides[2].log.contains(&failure), "{failure:?}: {:?}", hosts.sides[2].log);
    }
    assert!(matches!(hosts.sides[SERVER].log[..], [Action::Requested(..), Action::Withdrawn(..)]));
}

#[test]
fn a_client_that_crashes_leaves_nothing_at_the_server() {
    for seed in 0..10 {
        let mut hosts = Hosts::new(seed, 1, 4);
        (400..403).for_each(|number| hosts.call(2, number, (SERVER, 1), LONG));
        hosts.run(|hosts| hosts.sides[SERVER].manager.load() == 3);
        let ((key, _), now) = (hosts.take_request().unwrap(), hosts.now());
        hosts.sides[SERVER].manager.accept(key, 500, Vec::new(), now);
        hosts.run(|hosts| {
            matches!(hosts.sides[SERVER].manager.phase(500), Some(Phase::Established))
        });
        let (taken, _) = hosts.take_request().unwrap();

        hosts.world.crash(2, hosts.ends[2].take().unwrap());
        hosts.run(|hosts| hosts.sides[SERVER].manager.load() == 0);
        let server = &mut hosts.sides[SERVER];
        assert!(matches!(server.log.last(), Some(Action::Closed(500, Error::Peer { .. }))));
        assert_eq!(server.manager.accept(taken, 501, Vec::new(), now), None);
    }
}
