//! The loops of fetch-and-add, on a vector of 64-bit counters. Each result is checked.

use std::time::{Duration, Instant};

use tagwire::{Access, Atomic, AtomicOp, Datatype, Match, Op, Remote};

use crate::Error;
use crate::plan::{Plan, Side};

/// The tag of the region's key, and of the leader's word that it has finished.
const NOTICE: u64 = 3;

pub fn run(plan: &Plan, side: &mut Side) -> Result<Duration, Error> {
    if side.leads { initiate(plan, side) } else { serve(plan, side) }
}

fn numbers(bytes: &[u8]) -> impl ExactSizeIterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn verify(mut counters: impl ExactSizeIterator<Item = u64>, count: u64) -> Result<(), Error> {
    let len = 8 * counters.len();
    match counters.position(|counter| counter != count) {
        Some(index) => Err(Error::Corrupt { len, offset: 8 * index }),
        None => Ok(()),
    }
}

fn serve(plan: &Plan, side: &mut Side) -> Result<Duration, Error> {
    side.prepare(1, plan.size, plan.shared)?;
    side.buffers[0].fill(0);
    let region = side.endpoint.register(side.buffers.remove(0), Access::ReadWrite)?;
    side.endpoint.send(side.peer, NOTICE, &region.key().to_le_bytes())?;
    side.endpoint.recv(Match::tag(NOTICE).from_peer(side.peer), &mut [])?;
    side.buffers.push(region.deregister());
    verify(numbers(&side.buffers[0]), plan.rounds * plan.window() as u64).map(|()| Duration::ZERO)
}

fn initiate(plan: &Plan, side: &mut Side) -> Result<Duration, Error> {
    let mut key = [0; 8];
    side.endpoint.recv(Match::tag(NOTICE).from_peer(side.peer), &mut key)?;
    let counters = Remote::new(side.peer, u64::from_le_bytes(key));
    let run = if plan.window() == 1 { one_at_a_time } else { stream };
    let time = run(plan, side, counters)?;
    side.endpoint.send(side.peer, NOTICE, &[])?;
    Ok(time)
}

fn one_at_a_time(plan: &Plan, side: &mut Side, counters: Remote) -> Result<Duration, Error> {
    let (ones, mut results) = (vec![1u64; plan.size / 8], vec![0; plan.size / 8]);
    let start = Instant::now();
    for count in 0..plan.rounds {
        side.endpoint.fetch_atomic(counters, AtomicOp::Add, &ones, &mut results)?;
        verify(results.iter().copied(), count)?;
    }
    Ok(start.elapsed())
}

fn stream(plan: &Plan, side: &mut Side, counters: Remote) -> Result<Duration, Error> {
    side.prepare(plan.window(), plan.size, false)?;
    let (add, ones) =
        (Atomic::new(AtomicOp::Add, Datatype::U64), 1u64.to_le_bytes().repeat(plan.size / 8));
    let (mut requests, mut count, start) = (Vec::new(), 0, Instant::now());
    for _ in 0..plan.rounds {
        for results in side.buffers.drain(..) {
            requests.push(side.endpoint.post(Op::fetch_atomic(counters, add, &ones, results)));
        }
        for request in requests.drain(..) {
            let results = request.wait()?.buffer;
            verify(numbers(&results), count)?;
            side.buffers.push(results);
            count += 1;
        }
    }
    Ok(start.elapsed())
}
