//! What an endpoint keeps for each idle network peer.

use std::alloc::System;
use std::time::Duration;

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tagwire::{Config, Endpoint};
use tagwire_driver::Job;
use tagwire_driver::context::Contexts;
use tagwire_sim::{Conditions, MICROSECOND, MILLISECOND, World, wake};

use crate::bystanders::{self, converse};
use crate::sink::Sink;
use crate::{Result, report};

const SIMULATED: usize = 10_000;
/// A sixteenth as many, so that tables which grow by doubling are just as full.
const REAL: usize = SIMULATED / 16;
const LOOPBACK: &str = "udp:127.0.0.1";
const TIMEOUT: Duration = Duration::from_secs(10);
/// A link frees its queues within a second of going idle.
const REST: Duration = Duration::from_secs(3);

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

pub fn run() -> Result {
    for (peers, how, bytes) in [
        (SIMULATED, "in simulation, the driver alone", in_simulation(SIMULATED)?),
        (REAL, "on loopback, with the MQ", on_loopback(REAL)?),
    ] {
        let case = format!("Heap for each of {peers} idle network peers, {how}");
        let measured = format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
        report(&case, &measured, bytes as f64 / peers as f64, 1024.0, "B");
    }
    Ok(())
}

/// The bytes that one endpoint holds when so many hosts have called it and had a message.
pub fn in_simulation(peers: usize) -> Result<usize> {
    let world = World::new(1, Conditions::default());
    let open = |host| world.open(host, Job::default(), TIMEOUT.as_nanos() as u64);
    let mut ends = Vec::from_iter((0..=peers).map(open));
    let mut sinks = Vec::from_iter((0..=peers).map(|_| Sink::new(8)));
    let pass = |span, ends: &mut [tagwire_sim::Endpoint], sinks: &mut [Sink]| {
        let limit = world.now() + span;
        while let Some(host) = world.next(limit) {
            wake(&mut ends[host], &mut sinks[host]);
        }
    };
    let hub = ends[0].address();
    for host in 1..=peers {
        ends[host].connect(hub).map_err(|cause| cause.to_string())?;
        pass(MICROSECOND, &mut ends, &mut sinks);
    }
    pass(MILLISECOND, &mut ends, &mut sinks);
    for link in std::mem::take(&mut sinks[0].links) {
        let sent = ends[0].send_pio(link, &[0; 4], [0; 8][..].into());
        sent.map_err(|_| "a fresh link was full")?;
    }
    pass(REST.as_nanos() as u64, &mut ends, &mut sinks);
    if sinks[1..].iter().any(|sink| sink.messages != 1) {
        return Err("a simulated peer did not get its message".into());
    }
    let with_hub = heap();
    world.crash(0, ends.swap_remove(0));
    Ok(with_hub - heap())
}

/// The bytes that so many peers add to a real endpoint, after a first has set up what all share.
fn on_loopback(peers: usize) -> Result<usize> {
    let (_process, addresses) = bystanders::start(1 + peers, LOOPBACK)?;
    let hub = Endpoint::open_with(&Config::default().device(LOOPBACK).local(false))?;
    let greet = |&address| converse(&hub, hub.connect(address)?, &[(8, 1)], &mut [0; 8]);
    greet(&addresses[0])?;
    let before = heap();
    addresses[1..].iter().try_for_each(greet)?;
    std::thread::sleep(REST);
    if hub.stats().peers != addresses.len() {
        return Err("an idle peer was lost".into());
    }
    Ok(heap() - before)
}
