//! Hosts around one switch, and the packets between them.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;
use tagwire_driver::Locator;
use tagwire_driver::net::carrier::Ecn;
use tagwire_driver::net::{NEVER, Nanos};

use crate::MICROSECOND;
use crate::tcp::{self, Flow};

/// What UDP and IPv4 add to a payload.
pub(crate) const IP_OVERHEAD: usize = 28;

/// What Ethernet adds to that: header, check sequence, preamble and gap.
const ETHERNET_OVERHEAD: usize = 38;

/// The bytes that a host's transmit ring holds.
const RING: usize = 384 << 10;

/// What the network is like. The shares are of packets, from 0 to 1.
#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    /// The rate of every port.
    pub gigabits: u64,
    /// The rate of the switch's ports toward the hosts in Mb/s, if that is less.
    pub bottleneck: Option<u64>,
    /// From host to host, on top of sending and queueing.
    pub delay: Nanos,
    /// The bytes that wait at one port of the switch before it drops the next packet.
    pub buffer: usize,
    /// The bytes that wait there before it marks the next packet with CE.
    pub marking: usize,
    /// The longest IP packet.
    pub mtu: usize,
    /// The switch drops longer ones, and tells nobody.
    pub black_hole: usize,
    /// The switch answers every packet with "port unreachable", as a firewall can.
    pub rejects: bool,
    /// The bytes that a host says it can hold.
    pub backlog: usize,
    /// The share that is lost.
    pub loss: f64,
    /// The share that comes twice.
    pub duplication: f64,
    /// The share that is late, by up to `lateness`. Second copies always are.
    pub reordering: f64,
    /// See `reordering`.
    pub lateness: Nanos,
    /// The share in which a bit flips.
    pub corruption: f64,
    /// Each byte of the key that endpoints open with. With none, security is off.
    pub key: Option<u8>,
}

impl Default for Conditions {
    /// 25 Gb/s, a round trip of 20 µs, 256 KiB of buffer, and no faults.
    fn default() -> Self {
        Self {
            gigabits: 25,
            bottleneck: None,
            delay: 10 * MICROSECOND,
            buffer: 256 << 10,
            marking: usize::MAX,
            mtu: 1500,
            black_hole: usize::MAX,
            rejects: false,
            backlog: 4 << 20,
            loss: 0.0,
            duplication: 0.0,
            reordering: 0.0,
            lateness: 100 * MICROSECOND,
            corruption: 0.0,
            key: Some(1),
        }
    }
}

impl Conditions {
    fn time_for(&self, bytes: usize) -> Nanos {
        bytes as u64 * 8 / self.gigabits
    }

    fn time_at_switch(&self, bytes: usize) -> Nanos {
        (bytes as u64).saturating_mul(8000) / self.bottleneck.unwrap_or(1000 * self.gigabits)
    }
}

/// A UDP datagram.
#[derive(Clone, Debug)]
pub struct Packet {
    /// Its sender.
    pub from: Locator,
    /// Its destination.
    pub to: Locator,
    /// Its payload.
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
enum Step {
    AtSwitch(Packet),
    AtHost(Packet, Ecn),
    Alarm(usize),
    /// A TCP flow's segment is acknowledged. It left at this time.
    TcpAck(usize, u64, Nanos),
    TcpTimer(usize),
}

#[derive(Debug, Default)]
pub(crate) struct Host {
    pub inbox: VecDeque<(Packet, Ecn)>,
    /// Packets that proved too long, and the longest payload that would have passed.
    pub narrowed: Vec<(Packet, usize)>,
    /// Packets that were answered with "port unreachable".
    pub refused: Vec<Packet>,
    pub cut_off: bool,
    alarm: Option<(Nanos, u64)>,
    /// When its cable will be free, toward the switch and from it.
    up_free: Nanos,
    down_free: Nanos,
}

#[derive(Debug)]
pub(crate) struct State {
    pub now: Nanos,
    pub conditions: Conditions,
    pub hosts: Vec<Host>,
    pub random: Rng,
    steps: BTreeMap<(Nanos, u64), Step>,
    planned: u64,
    woken: BTreeSet<usize>,
    carried: u64,
    flows: Vec<Flow>,
    /// Long packets that have come to a queue of the switch, and those that found it full.
    queued: (u64, u64),
}

/// A handle on the simulated network. Hosts have numbers, and one port each.
#[derive(Clone, Debug)]
pub struct World(Arc<Mutex<State>>);

impl World {
    /// A network with no hosts yet.
    pub fn new(seed: u64, conditions: Conditions) -> Self {
        let (hosts, steps, woken, flows, queued, planned, carried) = Default::default();
        let (now, random) = (1_000_000_000, Rng::with_seed(seed));
        let state =
            State { now, conditions, hosts, random, steps, planned, woken, carried, flows, queued };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where a host is.
    pub fn socket(host: usize) -> SocketAddrV4 {
        SocketAddrV4::new(Ipv4Addr::from_bits(0x0a00_0000 + host as u32), 7471)
    }

    /// The time.
    pub fn now(&self) -> Nanos {
        self.state().now
    }

    /// How many packets hosts have sent.
    pub fn carried(&self) -> u64 {
        self.state().carried
    }

    /// How many packets of over half the MTU have come to a queue of the switch, and how many of
    /// those it has dropped.
    pub fn queued(&self) -> (u64, u64) {
        self.state().queued
    }

    /// Starts an endless TCP flow through the switch's port toward a host.
    pub fn start_tcp(&self, to: usize) {
        let mut state = self.state();
        let (flow, now) = (state.flows.len(), state.now);
        state.flows.push(Flow::new(to, now));
        state.plan(now, Step::TcpTimer(flow));
    }

    /// The payload bytes that each TCP flow has delivered.
    pub fn tcp_bytes(&self) -> Vec<u64> {
        let state = self.state();
        let payload = (state.conditions.mtu - tcp::OVERHEAD) as u64;
        state.flows.iter().map(|flow| flow.arrived * payload).collect()
    }

    /// Changes the conditions.
    pub fn change(&self, change: impl FnOnce(&mut Conditions)) {
        change(&mut self.state().conditions);
    }

    /// Pulls a host's cable, or puts it back.
    pub fn cut_off(&self, host: usize, cut_off: bool) {
        self.state().hosts[host].cut_off = cut_off;
    }

    /// Makes a packet arrive now.
    pub fn inject(&self, packet: Packet) {
        self.state().arrive(packet, Ecn::Unmarked);
    }

    /// Gives a packet's sender an ICMP error that quotes it: that the path takes no payload over
    /// `longest`, or without one that nothing has the port.
    pub fn report(&self, packet: Packet, longest: Option<usize>) {
        let mut state = self.state();
        let sender = state.host_at(packet.from).expect("a host sent it");
        match longest {
            Some(longest) => state.hosts[sender].narrowed.push((packet, longest)),
            None => state.hosts[sender].refused.push(packet),
        }
        state.woken.insert(sender);
    }

    /// Copies of the packets that are on their way.
    pub fn in_transit(&self) -> Vec<Packet> {
        let packet = |step: &Step| match step {
            Step::AtSwitch(packet) | Step::AtHost(packet, _) => Some(packet.clone()),
            _ => None,
        };
        self.state().steps.values().filter_map(packet).collect()
    }

    /// Lets time pass until a packet or an alarm wakes a host, or until `limit`.
    pub fn next(&self, limit: Nanos) -> Option<usize> {
        let mut state = self.state();
        loop {
            if let Some(host) = state.woken.pop_first() {
                return Some(host);
            }
            let Some(first) = state.steps.first_entry().filter(|first| first.key().0 <= limit)
            else {
                state.now = state.now.max(limit);
                return None;
            };
            let ((at, _), step) = first.remove_entry();
            state.now = state.now.max(at);
            match step {
                Step::AtSwitch(packet) => state.switch(packet),
                Step::AtHost(packet, ecn) => state.arrive(packet, ecn),
                Step::Alarm(host) => _ = state.woken.insert(host),
                Step::TcpAck(flow, segment, sent_at) => {
                    state.flows[flow].acknowledge(segment, sent_at, at);
                    state.send_tcp(flow);
                }
                Step::TcpTimer(flow) => {
                    let again = state.flows[flow].expire(at);
                    state.plan(again, Step::TcpTimer(flow));
                    state.send_tcp(flow);
                }
            }
        }
    }
}

impl State {
    fn plan(&mut self, at: Nanos, step: Step) -> (Nanos, u64) {
        self.planned += 1;
        self.steps.insert((at, self.planned), step);
        (at, self.planned)
    }

    pub fn set_alarm(&mut self, host: usize, at: Nanos) {
        if let Some(key) = self.hosts[host].alarm.take() {
            self.steps.remove(&key);
        }
        if at != NEVER {
            self.hosts[host].alarm = Some(self.plan(at, Step::Alarm(host)));
        }
    }

    fn host_at(&self, locator: Locator) -> Option<usize> {
        let SocketAddr::V4(socket) = locator.into() else { return None };
        let host = socket.ip().to_bits().wrapping_sub(0x0a00_0000) as usize;
        (host < self.hosts.len() && World::socket(host) == socket && !self.hosts[host].cut_off)
            .then_some(host)
    }

    pub fn is_cable_free(&self, host: usize) -> bool {
        self.hosts[host].up_free <= self.now
    }

    /// Puts a packet on a host's cable, unless its ring is full.
    pub fn send(&mut self, host: usize, packet: Packet) -> bool {
        let (now, conditions) = (self.now, self.conditions);
        let sender = &mut self.hosts[host];
        if sender.up_free > now + conditions.time_for(RING) {
            return false;
        }
        self.carried += 1;
        let size = packet.bytes.len() + IP_OVERHEAD;
        if size > conditions.mtu {
            sender.narrowed.push((packet, conditions.mtu - IP_OVERHEAD));
            self.woken.insert(host);
        } else if !sender.cut_off {
            sender.up_free =
                sender.up_free.max(now) + conditions.time_for(size + ETHERNET_OVERHEAD);
            let at = sender.up_free;
            self.plan(at, Step::AtSwitch(packet));
        }
        true
    }

    /// Queues an IP packet at the port toward `host`. Tells when it will have left, unless dropped.
    fn enqueue(&mut self, host: usize, size: usize) -> Option<(Nanos, Ecn)> {
        let (now, conditions) = (self.now, self.conditions);
        let free = &mut self.hosts[host].down_free;
        let wait = free.saturating_sub(now) + conditions.time_at_switch(size + ETHERNET_OVERHEAD);
        let (is_long, is_dropped) =
            (2 * size > conditions.mtu, wait > conditions.time_at_switch(conditions.buffer));
        self.queued.0 += u64::from(is_long);
        self.queued.1 += u64::from(is_long && is_dropped);
        if is_dropped {
            return None;
        }
        *free = now + wait;
        let is_marked = wait > conditions.time_at_switch(conditions.marking);
        Some((now + wait, if is_marked { Ecn::Marked } else { Ecn::Unmarked }))
    }

    fn send_tcp(&mut self, flow: usize) {
        let Conditions { mtu, delay, .. } = self.conditions;
        while let Some(segment) = self.flows[flow].next() {
            if let Some((sent, _)) = self.enqueue(self.flows[flow].to, mtu) {
                // Without jitter, the flows' phases would decide whose packets are dropped.
                let jitter = self.random.u64(..=self.conditions.time_at_switch(mtu));
                let at = (sent + 2 * delay + jitter).max(self.flows[flow].last_ack + 1);
                self.flows[flow].last_ack = at;
                self.plan(at, Step::TcpAck(flow, segment, self.now));
            }
        }
    }

    fn switch(&mut self, mut packet: Packet) {
        let (conditions, size) = (self.conditions, packet.bytes.len() + IP_OVERHEAD);
        if let Some(sender) = self.host_at(packet.from).filter(|_| conditions.rejects) {
            self.woken.insert(sender);
            return self.hosts[sender].refused.push(packet);
        }
        let host = self.host_at(packet.to).filter(|_| size <= conditions.black_hole);
        let Some((sent, ecn)) = host.and_then(|host| self.enqueue(host, size)) else { return };
        let mut at = sent + conditions.delay;
        if self.random.f64() < conditions.loss {
            return;
        }
        if self.random.f64() < conditions.duplication {
            let late = at + self.random.u64(..=conditions.lateness);
            self.plan(late, Step::AtHost(packet.clone(), ecn));
        }
        if self.random.f64() < conditions.corruption {
            let byte = self.random.usize(..packet.bytes.len());
            packet.bytes[byte] ^= 1 << self.random.u8(..8);
        }
        if self.random.f64() < conditions.reordering {
            at += self.random.u64(..=conditions.lateness);
        }
        self.plan(at, Step::AtHost(packet, ecn));
    }

    fn arrive(&mut self, packet: Packet, ecn: Ecn) {
        let Some(host) = self.host_at(packet.to) else { return };
        let inbox = &mut self.hosts[host].inbox;
        if inbox.len() < self.conditions.backlog / (self.conditions.mtu - IP_OVERHEAD) {
            inbox.push_back((packet, ecn));
        }
        self.woken.insert(host);
    }
}
