//! What `tagwire serve` costs: frames between two `emu-eth` NICs, of which one is served or not.
//!
//! Whoever drives that NIC, the service or a direct user, has the first core, and the far NIC's user
//! the second. A client has the third, or where there is none takes turns with the far NIC's user.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tagwire_benches::pin;
use tagwire_driver::net::carrier::service::{Guests, Service};
use tagwire_driver::net::carrier::{self, AnyCarrier, Arrival, Carrier, Datagram};
use tagwire_driver::{DeviceSpec, Locator};
use tagwire_os::Event;

/// The Ethernet, IPv4 and UDP headers, which a frame's size includes.
const HEADERS: usize = 42;
const BATCH: usize = 32;
/// Frames under way in a stream. The wire drops what it has no room for.
const WINDOW: u64 = 256;
const BURST: usize = 960;
const IDLE: usize = 256;
const ROUNDS: usize = 7;
const RUN: Duration = Duration::from_millis(60);

#[derive(Default)]
#[repr(align(128))]
struct Apart<T>(T);

/// Sends numbered payloads, and checks those that come.
struct Station {
    carrier: AnyCarrier,
    peer: Locator,
    payloads: Vec<Vec<u8>>,
    sent: u64,
    received: u64,
}

impl Station {
    fn send(&mut self, count: usize) {
        let (to, mut lent) = (self.peer, 0);
        for (number, payload) in (self.sent..).zip(&mut self.payloads[..count]) {
            payload[..8].copy_from_slice(&number.to_le_bytes());
        }
        while let Some(payload) = self.payloads[..count].get(lent)
            && let Some(room) = self.carrier.lend(to, payload.len())
        {
            room.copy_from_slice(payload);
            lent += 1;
        }
        let datagram = |index: usize| Datagram { to, payload: &self.payloads[index] };
        let taken = match count - lent {
            0 => self.carrier.send(&[]),
            1 => self.carrier.send(&[datagram(lent)]),
            _ => self.carrier.send(&Vec::from_iter((lent..count).map(datagram))),
        };
        self.sent += (lent + taken) as u64;
    }

    fn receive(&mut self) -> bool {
        let len = self.payloads[0].len();
        let check = |arrival: Arrival<'_>| {
            let Arrival::Payload(_, payload, _) = arrival else { panic!("{arrival:?}") };
            assert!(
                payload.len() == len && payload[..8] == self.received.to_le_bytes(),
                "a frame is lost"
            );
            // Each cache line, as a user would.
            assert!(payload[8..].iter().step_by(64).all(|&byte| byte == 0x5a));
            self.received += 1;
        };
        self.carrier.receive(check).unwrap() > 0
    }
}

/// The two ends, with nothing under way.
struct Ends {
    near: Station,
    far: Station,
    /// Where the near end runs.
    core: usize,
}

impl Ends {
    fn open([near, far]: &[DeviceSpec; 2], core: usize) -> Self {
        let [near, far] = [near, far].map(|nic| carrier::open(nic.clone()).unwrap().unwrap());
        let station =
            |carrier, peer| Station { carrier, peer, payloads: Vec::new(), sent: 0, received: 0 };
        let peers = (far.local(), near.local());
        let mut ends = Self { near: station(near, peers.0), far: station(far, peers.1), core };
        // For ARP.
        ends.resize(64);
        ends.round_trip();
        ends
    }

    fn resize(&mut self, frame: usize) {
        self.near.payloads = vec![vec![0x5a; frame - HEADERS]; BURST];
        self.far.payloads.clone_from(&self.near.payloads);
    }

    /// Repeats both steps, each on its core, and gives the nanoseconds for each frame that arrived.
    fn run(
        &mut self,
        near_step: impl Fn(&mut Station) + Sync,
        far_step: impl Fn(&mut Station) + Sync,
    ) -> f64 {
        let (Self { near, far, core }, is_over) = (self, Apart(AtomicBool::new(false)));
        let (before, start) = (near.received + far.received, Instant::now());
        let repeat = |core, step: &mut dyn FnMut()| {
            pin(core);
            while !is_over.0.load(Relaxed) {
                step();
            }
        };
        thread::scope(|scope| {
            if *core == 1 {
                scope.spawn(|| repeat(1, &mut || (near_step(near), far_step(far)).0));
            } else {
                scope.spawn(|| repeat(*core, &mut || near_step(near)));
                scope.spawn(|| repeat(1, &mut || far_step(far)));
            }
            thread::sleep(RUN);
            is_over.0.store(true, Relaxed);
        });
        let each =
            start.elapsed().as_nanos() as f64 / (near.received + far.received - before) as f64;
        while (near.received, far.received) != (far.sent, near.sent) {
            assert!(start.elapsed() < 100 * RUN, "a frame is lost");
            let _ = (near.receive(), far.receive());
        }
        each
    }

    fn stream(&mut self, frame: usize, is_outward: bool) -> f64 {
        self.resize(frame);
        let arrived =
            Apart(AtomicU64::new(if is_outward { self.near.sent } else { self.far.sent }));
        let send = |it: &mut Station| {
            if it.sent + BATCH as u64 <= arrived.0.load(Relaxed) + WINDOW {
                it.send(BATCH);
            } else {
                it.receive();
            }
        };
        let receive = |it: &mut Station| {
            if it.receive() {
                arrived.0.store(it.received, Relaxed);
            }
        };
        if is_outward { self.run(send, receive) } else { self.run(receive, send) }
    }

    /// Half a round trip.
    fn round_trip(&mut self) -> f64 {
        self.resize(64);
        self.near.send(1);
        let echo = |it: &mut Station| {
            if it.receive() {
                it.send(1);
            }
        };
        self.run(echo, echo)
    }

    /// The time for each frame of a burst that is in the ring already, so that the client's own
    /// work cannot hide the service's.
    fn burst(&mut self) -> f64 {
        self.resize(64);
        let time = || {
            pin(1);
            let times = (0..200).map(|_| {
                self.near.send(BURST);
                let start = Instant::now();
                while self.far.received < self.near.sent {
                    assert!(self.far.receive() || start.elapsed() < 100 * RUN, "a frame is lost");
                }
                start.elapsed().as_nanos() as f64 / BURST as f64
            });
            median(times.collect())
        };
        thread::scope(|scope| scope.spawn(time).join().unwrap())
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn nics() -> [DeviceSpec; 2] {
    let wire = tagwire_os::random().unwrap();
    [1, 2].map(|host| format!("emu-eth,wire={wire:x},ip=192.0.2.{host}/24").parse().unwrap())
}

/// Prints the medians of rounds in which the two take turns, and of the ratios of their rates.
fn compare(what: &str, mut ends: [&mut Ends; 2], measure: impl Fn(&mut Ends) -> f64) {
    let rounds = [(); ROUNDS].map(|()| ends.each_mut().map(|ends| measure(ends)));
    let [first, second] = [0, 1].map(|side| median(rounds.map(|round| round[side]).into()));
    let ratio = median(rounds.map(|[first, second]| first / second).into());
    println!("{what:<28}{first:>10.1}{second:>10.1}{:>10.1}{ratio:>10.2}", second - first);
}

fn main() {
    let client_core = if thread::available_parallelism().unwrap().get() > 2 { 2 } else { 1 };
    let (stop, [lone, crowded]) = (&*Box::leak(Box::new(Event::new().unwrap())), [nics(), nics()]);
    for [near, _] in [&lone, &crowded] {
        let service = Service::open(near.clone(), Guests::default(), false).unwrap();
        thread::spawn(|| {
            pin(0);
            service.run(stop.as_fd()).unwrap();
        });
    }
    let _idle = Vec::from_iter((0..IDLE).map(|_| carrier::open(crowded[0].clone()).unwrap()));
    let mut direct = Ends::open(&nics(), 0);
    let [mut lone, mut crowded] = [lone, crowded].map(|nics| Ends::open(&nics, client_core));

    println!("{:<28}{:>10}{:>10}{:>10}{:>10}", "ns a frame", "direct", "served", "added", "rate");
    for (frame, is_outward) in [(64, true), (64, false), (1500, true), (1500, false)] {
        let what = format!("{} {frame} B", if is_outward { "sending" } else { "receiving" });
        compare(&what, [&mut direct, &mut lone], |ends| ends.stream(frame, is_outward));
    }
    compare("half a round trip", [&mut direct, &mut lone], Ends::round_trip);
    println!(
        "\n{:<28}{:>10}{:>10}{:>10}{:>10}",
        "",
        "alone",
        format!("{IDLE} idle"),
        "added",
        "rate"
    );
    compare("sending 64 B from a full ring", [&mut lone, &mut crowded], Ends::burst);
    compare("receiving 64 B", [&mut lone, &mut crowded], |ends| ends.stream(64, false));
}
