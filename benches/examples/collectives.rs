//! Times the collectives between two ranks, for `benches/compare`. It takes the arguments and prints
//! the lines of `comparison/loops/main.c`, and does the work of `mpi_collectives.c` there.
//!
//!     tagwire run -n 2 -- collectives BATCHES MILLISECONDS COLLECTIVE:BYTES...

use std::error::Error;
use std::time::Instant;

use tagwire::World;

const LINE: usize = 64 / 8;
const PAGE: usize = 4096;

#[derive(Clone, Copy)]
enum Collective {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    Reduce,
    AllReduce,
}
use Collective::*;

const NAMES: [(&str, Collective); 8] = [
    ("barrier", Barrier),
    ("broadcast", Broadcast),
    ("gather", Gather),
    ("scatter", Scatter),
    ("all-gather", AllGather),
    ("all-to-all", AllToAll),
    ("reduce", Reduce),
    ("all-reduce", AllReduce),
];

struct Boxes<'a> {
    world: &'a World,
    /// The words in one rank's block, and from one that is written and checked to the next.
    len: usize,
    step: usize,
    serial: u64,
    outbox: &'a mut [u64],
    inbox: &'a mut [u64],
}

fn word_at(index: usize, number: u64) -> u64 {
    number.wrapping_add((8 * index as u64).wrapping_mul(0x0101_0101_0101))
}

fn mark(block: &mut [u64], step: usize, number: u64) {
    (0..block.len()).step_by(step).for_each(|at| block[at] = word_at(at, number));
    block[block.len() - 1] = word_at(block.len() - 1, number);
}

fn check(block: &[u64], step: usize, expected: impl Fn(usize) -> u64) {
    (0..block.len()).step_by(step).for_each(|at| assert!(block[at] == expected(at)));
    assert!(block[block.len() - 1] == expected(block.len() - 1));
}

impl Boxes<'_> {
    #[inline(always)]
    fn call(&mut self, collective: Collective, root: usize) -> Result<(), tagwire::Error> {
        self.serial += 1;
        let Self { world, len, step, serial, ref mut outbox, ref mut inbox } = *self;
        let (rank, is_root) = (world.rank(), world.rank() == root);
        let number = |from: usize, to: usize| 4 * serial + (2 * from + to) as u64;
        let mark_blocks = |all: &mut [u64]| {
            (0..2).for_each(|to| mark(&mut all[to * len..][..len], step, number(rank, to)));
        };
        let check_block =
            |block: &[u64], from, to| check(block, step, |at| word_at(at, number(from, to)));
        let check_blocks = |all: &[u64], to| {
            (0..2).for_each(|from| check_block(&all[from * len..][..len], from, to))
        };
        let sum = |at| word_at(at, number(0, root)).wrapping_add(word_at(at, number(1, root)));
        match collective {
            Barrier => world.barrier()?,
            Broadcast if is_root => {
                mark(&mut outbox[..len], step, number(root, 0));
                world.broadcast(root, &mut outbox[..len])?;
            }
            Broadcast => {
                world.broadcast(root, &mut inbox[..len])?;
                check_block(&inbox[..len], root, 0);
            }
            Scatter => {
                is_root.then(|| mark_blocks(outbox));
                world.scatter(root, outbox, &mut inbox[..len])?;
                check_block(&inbox[..len], root, rank);
            }
            AllToAll => {
                mark_blocks(outbox);
                world.all_to_all(outbox, inbox)?;
                check_blocks(inbox, rank);
            }
            _ => {
                let own = &mut outbox[..len];
                mark(own, step, number(rank, root));
                match collective {
                    Gather => world.gather(root, own, inbox)?,
                    AllGather => world.all_gather(own, inbox)?,
                    Reduce => world.reduce(root, own, u64::wrapping_add)?,
                    _ => world.all_reduce(own, u64::wrapping_add)?,
                }
                match collective {
                    Gather | Reduce if !is_root => {}
                    Gather | AllGather => check_blocks(inbox, root),
                    _ => check(own, step, sum),
                }
            }
        }
        Ok(())
    }

    /// The seconds that `rounds` take, in each of which both ranks are the root once.
    fn time(&mut self, collective: Collective, rounds: usize) -> Result<f64, tagwire::Error> {
        let start = Instant::now();
        (0..2 * rounds).try_for_each(|round| self.call(collective, round % 2))?;
        Ok(start.elapsed().as_secs_f64())
    }
}

/// The median seconds for a call.
fn measure(
    world: &World,
    (collective, len): (Collective, usize),
    (batches, seconds): (usize, f64),
) -> Result<f64, tagwire::Error> {
    let mut memory = [(); 2].map(|()| vec![u64::MAX; 2 * len + PAGE / 8]);
    let [outbox, inbox] = memory.each_mut().map(|words| {
        let start = words.as_ptr().align_offset(PAGE);
        &mut words[start..][..2 * len]
    });
    let mut boxes = Boxes { world, len, step: 1, serial: 0, outbox, inbox };
    boxes.time(collective, 1)?;
    boxes.step = LINE;
    let (mut rounds, mut share) = (1, [0.0]);
    while share[0] <= 0.5 {
        rounds *= 2;
        share[0] = boxes.time(collective, rounds / 2)? / seconds;
        world.broadcast(0, &mut share)?;
    }
    let rounds = ((rounds / 2) as f64 / share[0]) as usize + 1;
    let times = (0..batches).map(|_| boxes.time(collective, rounds));
    let mut times = times.collect::<Result<Vec<_>, _>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[batches / 2] / (2 * rounds) as f64)
}

fn main() -> Result<(), Box<dyn Error>> {
    let (world, words) = (World::join()?, Vec::from_iter(std::env::args().skip(1)));
    let ([batches, milliseconds, trials @ ..], 2) = (&words[..], world.size()) else {
        return Err(
            "usage: tagwire run -n 2 -- collectives BATCHES MILLISECONDS NAME:BYTES...".into()
        );
    };
    let pace = (batches.parse::<usize>()?.max(1), milliseconds.parse::<f64>()? / 1e3);
    // As in the C loops, the endpoint's own thread stays free to move.
    tagwire_benches::pin(world.rank());
    let mut lines = vec![format!("Tagwire {}", env!("CARGO_PKG_VERSION"))];
    for trial in trials {
        let (name, bytes) = trial.split_once(':').ok_or("a trial is NAME:BYTES")?;
        let (_, collective) =
            NAMES.into_iter().find(|it| it.0 == name).ok_or("no such collective")?;
        let seconds =
            measure(&world, (collective, bytes.parse::<usize>()?.div_ceil(8).max(1)), pace)?;
        lines.push(format!("{trial} {seconds:e}"));
    }
    if world.rank() == 0 {
        println!("{}", lines.join("\n"));
    }
    Ok(())
}
