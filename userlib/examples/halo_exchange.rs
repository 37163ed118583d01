//! Heat spreads round a ring. Each rank has a stretch of it, and swaps edge cells with its neighbours
//! at every step. Run it alone, or under `tagwire run -n 4`.

use tagwire::World;

const CELLS: usize = 8;
const STEPS: usize = 50;
const LEFTWARD: u64 = 1;
const RIGHTWARD: u64 = 2;

fn diffuse(left: f64, cells: &[f64], right: f64) -> Vec<f64> {
    [&[left], cells, &[right]].concat().windows(3).map(|it| it.iter().sum::<f64>() / 3.0).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let world = World::join()?;
    let (rank, size) = (world.rank(), world.size());
    let (left, right) = ((rank + size - 1) % size, (rank + 1) % size);

    let mut ring = vec![0.0; size * CELLS];
    ring[0] = 1000.0;
    let mut cells = vec![0.0; CELLS];
    world.scatter(0, &ring, &mut cells)?;

    let (mut from_left, mut from_right) = ([0.0], [0.0]);
    for _ in 0..STEPS {
        // Short sends never wait for their receives, so everyone can send first.
        world.send(left, LEFTWARD, &cells[..1])?;
        world.send(right, RIGHTWARD, &cells[CELLS - 1..])?;
        world.recv(left, RIGHTWARD, &mut from_left)?;
        world.recv(right, LEFTWARD, &mut from_right)?;
        cells = diffuse(from_left[0], &cells, from_right[0]);
    }

    let mut result = vec![0.0; ring.len()];
    world.gather(0, &cells, &mut result)?;
    if rank == 0 {
        for _ in 0..STEPS {
            ring = diffuse(ring[ring.len() - 1], &ring, ring[0]);
        }
        assert_eq!(result, ring, "the ranks agree with one that does it all");
        println!("{ring:.0?}");
    }
    Ok(())
}
