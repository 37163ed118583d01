//! What the network protocol costs one core, for each packet and each byte.
//!
//! `cargo bench --bench packet_cost`. One thread runs both ends of a stream, and times each. The
//! carrier `memory` only copies packets, so its rows are the protocol and its cryptography alone;
//! those of `emu-eth` add the IP stack, the NIC's driver and the emulated NIC. The two figures are
//! the line through the cost of a packet at two MTUs. A cycle is one of the nominal clock.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tagwire_driver::context::{Cause, Contexts, Events, Header, Link, MAX_EAGER};
use tagwire_driver::net::carrier::{Arrival, Carrier, Datagram, Ecn};
use tagwire_driver::net::{Network, SystemClock};
use tagwire_driver::{Address, Error, Job, Key, Loan, Locator, Security, View};
use tagwire_os::Event;

const MTUS: [usize; 2] = [1500, 9000];
const IP_HEADERS: usize = 28;
const LINK_HEADER: usize = 52;
const MESSAGES: u64 = 200;
const ROUNDS: usize = 15;
const LINK: Link = Link(0);
const TIMEOUT: Duration = Duration::from_secs(10);

/// One direction of a wire: packets on their way, and buffers for more.
#[derive(Default)]
struct Lane {
    full: VecDeque<Vec<u8>>,
    spare: Vec<Vec<u8>>,
}

struct Memory {
    side: usize,
    mtu: usize,
    lanes: Arc<Mutex<[Lane; 2]>>,
    quiet: Event,
}

fn locator(side: usize) -> Locator {
    Locator::new(Ipv4Addr::new(192, 0, 2, 1 + side as u8).into(), 7471)
}

impl Carrier for Memory {
    fn local(&self) -> Locator {
        locator(self.side)
    }

    fn max_payload(&mut self, _: IpAddr) -> usize {
        self.mtu - IP_HEADERS
    }

    fn backlog(&self) -> usize {
        256 << 10
    }

    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let lane = &mut self.lanes.lock().unwrap()[1 - self.side];
        for datagram in batch {
            let mut buffer = lane.spare.pop().unwrap_or_default();
            datagram.payload.clone_into(&mut buffer);
            lane.full.push_back(buffer);
        }
        batch.len()
    }

    fn receive(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        let Lane { full, spare } = &mut self.lanes.lock().unwrap()[self.side];
        let count = full.len();
        for mut buffer in full.drain(..) {
            deliver(Arrival::Payload(locator(1 - self.side), &mut buffer, Ecn::Unmarked));
            spare.push(buffer);
        }
        Ok(count)
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.quiet.as_fd()
    }

    fn arm(&mut self) {}

    fn disarm(&mut self) {}
}

fn in_memory(mtu: usize, security: &Security) -> [impl Contexts; 2] {
    let (lanes, key) = (Arc::default(), security.key().unwrap());
    [0, 1].map(|side| {
        let carrier = Memory { side, mtu, lanes: Arc::clone(&lanes), quiet: Event::new().unwrap() };
        let clock = SystemClock::beside(carrier.descriptor()).unwrap();
        let random = tagwire_os::random().unwrap();
        Network::over(carrier, clock, (Job::default(), key.as_ref()), TIMEOUT, random)
    })
}

fn on_emu_eth(mtu: usize, security: &Security) -> [impl Contexts; 2] {
    let wire = tagwire_os::random().unwrap();
    [1, 2].map(|plug| {
        let device = format!("emu-eth,wire={wire:x},plug={plug},mtu={mtu}").parse().unwrap();
        Network::open(device, Job::default(), security, TIMEOUT).unwrap()
    })
}

/// Copies each message to a buffer, as a posted receive would.
#[derive(Default)]
struct Receiver {
    is_up: bool,
    message: Vec<u8>,
    bytes: usize,
}

impl Events for Receiver {
    fn up(&mut self, _: Link, _: Address) {
        self.is_up = true;
    }

    fn down(&mut self, _: Link, cause: Cause) {
        panic!("the link ended: {cause}");
    }

    fn message(&mut self, link: Link, _: &Header, _: usize, first: View<'_>) {
        self.message.clear();
        self.fragment(link, first);
    }

    fn fragment(&mut self, _: Link, bytes: View<'_>) {
        bytes.append_to(&mut self.message);
        self.bytes += bytes.len();
    }

    fn sent(&mut self, _: Link, _: u64, _: Loan, _: bool) {}

    fn placed(&mut self, _: Link, _: u64, _: Loan, _: bool) {}
}

/// The seconds that a byte of eager messages takes the sender and the receiver: medians of rounds.
fn stream([mut sender, mut receiver]: [impl Contexts; 2]) -> [f64; 2] {
    let [mut acknowledged, mut received] = [(); 2].map(|()| Receiver::default());
    sender.connect(receiver.address()).unwrap();
    while !(acknowledged.is_up && received.is_up) {
        let _ = (sender.poll(&mut acknowledged), receiver.poll(&mut received));
    }
    let total = MESSAGES as usize * MAX_EAGER;
    let mut rounds = [(); ROUNDS].map(|()| {
        let salt = tagwire_os::random().unwrap() as usize >> 1;
        let message = Vec::from_iter((0..MAX_EAGER).map(|at| ((salt + at) % 251) as u8));
        let (mut times, mut sent) = ([Duration::ZERO; 2], 0);
        received.bytes = 0;
        while received.bytes < total {
            let start = Instant::now();
            if sent < MESSAGES && sender.send_eager(LINK, &[1, 0, 0, 0], message[..].into()).is_ok()
            {
                sent += 1;
            }
            sender.poll(&mut acknowledged);
            let between = Instant::now();
            while receiver.poll(&mut received) {}
            times = [times[0] + (between - start), times[1] + between.elapsed()];
        }
        assert!(received.message == message, "the data is wrong");
        times
    });
    [0, 1].map(|side| {
        rounds.sort_by_key(|times| times[side]);
        rounds[ROUNDS / 2][side].as_secs_f64() / total as f64
    })
}

fn nominal_hertz() -> Option<f64> {
    let facts = std::fs::read_to_string("/proc/cpuinfo").ok()?;
    let line = facts.lines().find(|line| line.starts_with("cpu MHz"))?;
    Some(line.split_once(':')?.1.trim().parse::<f64>().ok()? * 1e6)
}

fn main() {
    let (hertz, unit) = nominal_hertz().map_or((1e9, "ns"), |hertz| (hertz, "Cycles"));
    println!("At {:.2} GHz.\n", hertz / 1e9);
    println!(
        "| Carrier | Security | Side | {unit} a packet | {unit} a byte | Gb/s at MTU 1500 | At 9000 |"
    );
    println!("|---|---|---|---|---|---|---|");
    let [short, long] = MTUS.map(|mtu| (mtu - IP_HEADERS - LINK_HEADER) as f64);
    for (mode, security) in [("on", Security::Key(Key::random().unwrap())), ("off", Security::Off)]
    {
        for (carrier, figures) in [
            ("memory", MTUS.map(|mtu| stream(in_memory(mtu, &security)))),
            ("emu-eth", MTUS.map(|mtu| stream(on_emu_eth(mtu, &security)))),
        ] {
            for (index, side) in ["sender", "receiver"].into_iter().enumerate() {
                let times = figures.map(|sides| sides[index]);
                let byte = (times[1] * long - times[0] * short) / (long - short) * hertz;
                let packet = (times[0] * hertz - byte) * short;
                let [usual, jumbo] = times.map(|time| 8e-9 / time);
                println!(
                    "| {carrier} | {mode} | {side} | {packet:.0} | {byte:.2} | {usual:.1} | {jumbo:.1} |"
                );
            }
        }
    }
}
