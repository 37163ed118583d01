//! Solves Laplace's equation on a square by Jacobi's method. Each rank has a band of rows, between
//! two rows that mirror its neighbours'. It prints the same for any number of ranks:
//!
//! ```sh
//! cargo build --release --example jacobi
//! tagwire run -n 4 -- target/release/examples/jacobi
//! ```

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::process::ExitCode;

use tagwire::{Error, World};

/// Points along a side, the two on the boundary included.
const SIDE: usize = 18;
const TOLERANCE: f64 = 1e-5;
const UPWARD: u64 = 1;
const DOWNWARD: u64 = 2;

/// The boundary's values. The function is harmonic, so it is also the answer.
fn exact(row: usize, column: usize) -> f64 {
    let [x, y] = [column, row].map(|it| it as f64 / SIDE as f64);
    x * x - y * y + x * y
}

/// The rows that a rank computes.
fn band(world: &World) -> Range<usize> {
    let start = |rank: usize| 1 + rank * (SIDE - 2) / world.size();
    start(world.rank())..start(world.rank() + 1)
}

fn swap_edges(world: &World, grid: &mut [f64]) -> Result<(), Error> {
    let (above, rest) = grid.split_at_mut(SIDE);
    let (own, below) = rest.split_at_mut(rest.len() - SIDE);
    // The rows travel from where they lie, and the scope ends when all have.
    world.endpoint().scope(|scope| {
        if world.rank() > 0 {
            let neighbour = world.peer(world.rank() - 1)?;
            scope.irecv(world.matching(DOWNWARD), above);
            scope.isend(neighbour, world.envelope(UPWARD), &own[..SIDE]);
        }
        if world.rank() + 1 < world.size() {
            let neighbour = world.peer(world.rank() + 1)?;
            scope.irecv(world.matching(UPWARD), below);
            scope.isend(neighbour, world.envelope(DOWNWARD), &own[own.len() - SIDE..]);
        }
        Ok(())
    })
}

/// Makes each inner point the mean of its neighbours, and returns the largest change.
fn relax(grid: &[f64], next: &mut [f64]) -> f64 {
    let inner = (SIDE..grid.len() - SIDE).filter(|at| (1..SIDE - 1).contains(&(at % SIDE)));
    inner.fold(0.0, |largest, at| {
        next[at] = (grid[at - SIDE] + grid[at - 1] + grid[at + 1] + grid[at + SIDE]) / 4.0;
        f64::max(largest, (next[at] - grid[at]).abs())
    })
}

fn solve(world: &World) -> Result<(), Error> {
    let rows = band(world);
    let points = |rows: Range<usize>| rows.flat_map(|row| (0..SIDE).map(move |it| (row, it)));
    let is_boundary = |index: usize| index == 0 || index == SIDE - 1;
    let guess = |(row, it)| if is_boundary(row) || is_boundary(it) { exact(row, it) } else { 0.0 };
    let mut grid = Vec::from_iter(points(rows.start - 1..rows.end + 1).map(guess));
    let (mut next, mut change, mut steps) = (grid.clone(), [f64::INFINITY], 0);
    while change[0] > TOLERANCE {
        swap_edges(world, &mut grid).map_err(|error| world.cause_of(error))?;
        change = [relax(&grid, &mut next)];
        world.all_reduce(&mut change, f64::max)?;
        std::mem::swap(&mut grid, &mut next);
        steps += 1;
    }

    let (mut error, mut digest) = ([0.0], [0]);
    for (point @ (row, column), value) in points(rows).zip(&grid[SIDE..]) {
        let mut hasher = DefaultHasher::new();
        (point, value.to_bits()).hash(&mut hasher);
        digest[0] ^= hasher.finish();
        error[0] = f64::max(error[0], (value - exact(row, column)).abs());
    }
    world.reduce(0, &mut error, f64::max)?;
    world.reduce(0, &mut digest, |a, b| a ^ b)?;
    if world.rank() == 0 {
        assert!(error[0] < 100.0 * TOLERANCE, "the solution is near the exact one");
        println!("{steps} steps, error {:.3e}, digest {:016x}", error[0], digest[0]);
    }
    Ok(())
}

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let job = World::join()?;
    // Ranks for which there is no row sit it out.
    let has_rows = job.rank() < SIDE - 2;
    let world = job.split(usize::from(has_rows), job.rank())?;
    Ok(if has_rows { solve(&world) } else { Ok(()) }?)
}

fn main() -> ExitCode {
    let Err(error) = run() else { return ExitCode::SUCCESS };
    eprintln!("jacobi: {error}");
    ExitCode::FAILURE
}
