//! Each collective's result, beside what one process would compute.

use tagwire::{Error, World};

use super::{UDP, assert_finish, in_world};

/// Twelve bytes, so that no piece of a power of two holds a whole number of them.
type Item = [u32; 3];

fn block(rank: usize, len: usize, seed: usize) -> Vec<Item> {
    let mut block = vec![[rank as u32, seed as u32, 1]; len];
    // Unoptimized code could not fill long blocks in time.
    (0..len)
        .step_by(len / 40 + 1)
        .chain(len.checked_sub(1))
        .for_each(|at| block[at][2] = at as u32);
    block
}

fn check_moving(world: &World, root: usize, len: usize) {
    let (rank, size) = (world.rank(), world.size());
    let own = block(rank, len, root);
    let all = Vec::from_iter((0..size).map(|rank| block(rank, len, root))).concat();
    let at_root = |items: &[Item]| if rank == root { items.to_vec() } else { Vec::new() };
    let blank = |len| vec![[9; 3]; len];

    let mut got = if rank == root { all.clone() } else { blank(all.len()) };
    world.broadcast(root, &mut got).unwrap();
    assert!(got == all, "broadcast");
    let mut got = at_root(&blank(all.len()));
    world.gather(root, &own, &mut got).unwrap();
    assert!(got == at_root(&all), "gather");
    let mut got = blank(len);
    world.scatter(root, &at_root(&all), &mut got).unwrap();
    assert!(got == own, "scatter");
    let mut got = blank(all.len());
    world.all_gather(&own, &mut got).unwrap();
    assert!(got == all, "all-gather");
    let sent = Vec::from_iter((0..size).map(|to| block(rank, len, to))).concat();
    world.all_to_all(&sent, &mut got).unwrap();
    assert!(got == Vec::from_iter((0..size).map(|from| block(from, len, rank))).concat());
}

/// Each value is a run of ranks, and its place. Two join only if they meet, and in that order.
fn check_reducing(world: &World, root: usize, len: usize) {
    let runs = |first: usize, last: usize| {
        Vec::from_iter((0..len as u32).map(|place| [first as u32, last as u32, place]))
    };
    let join = |a: Item, b: Item| {
        assert!(a[1] + 1 == b[0] && a[2] == b[2], "{a:?} with {b:?}");
        [a[0], b[1], a[2]]
    };
    let (own, whole) = (runs(world.rank(), world.rank()), runs(0, world.size() - 1));
    let mut got = own.clone();
    world.reduce(root, &mut got, join).unwrap();
    assert!(got == *if world.rank() == root { &whole } else { &own }, "reduce");
    got = own;
    world.all_reduce(&mut got, join).unwrap();
    assert!(got == whole, "all-reduce");
}

#[test]
fn results_are_right_for_1_to_33_ranks() {
    in_world(|job| {
        // The two parts of each split have every size between them.
        for first in 0..=job.size() / 2 {
            let world = job.split(usize::from(job.rank() < first), job.rank() * 7 % 33).unwrap();
            let size = world.size();
            assert_eq!(size, if job.rank() < first { first } else { job.size() - first });
            // Nothing, a little, and enough for each collective's other algorithm.
            for (root, block, len) in
                [(0, 0, 0), (size - 1, 1, 1), (size / 3, 5501 / size + 1, 701)]
            {
                check_moving(&world, root, block);
                check_reducing(&world, root, len);
            }
        }
    })
    .passes_on(33);
}

#[test]
fn long_vectors_are_right_from_every_root() {
    let program = in_world(|world| {
        for root in 0..world.size() {
            check_moving(world, root, 6001);
            check_reducing(world, root, 11_001);
        }
        check_reducing(world, 0, 70_001);
    });
    [2, 3, 7].into_iter().for_each(|size| program.passes_on(size));
    assert_finish(program.ranks(4).envs(UDP), 0, 4);
    // Every message waits for its receive.
    let tight = [("TAGWIRE_UNEXPECTED_BUDGET", "0"), ("TAGWIRE_EAGER_LIMIT", "0")];
    assert_finish(program.ranks(5).envs(tight), 0, 5);
}

#[test]
fn a_sum_of_floats_depends_only_on_the_number_of_ranks() {
    let program = in_world(|world| {
        let term = |rank: usize| [1e16, 1.0, -1e16, 1.0, 3.0, 1e-3][rank];
        let expected: f64 = ((term(0) + term(1)) + (term(2) + term(3))) + (term(4) + term(5));
        assert_ne!(expected, (0..6).map(term).sum::<f64>());
        for (root, len) in [(1, 1), (4, 5000)] {
            let (mut all, mut one) = (vec![term(world.rank()); len], vec![term(world.rank()); len]);
            world.all_reduce(&mut all, |a, b| a + b).unwrap();
            world.reduce(root, &mut one, |a, b| a + b).unwrap();
            assert!(all == vec![expected; len] && (world.rank() != root || one == all));
        }
    });
    program.passes_on(6);
}

#[test]
fn no_rank_passes_a_barrier_before_the_last_has_come() {
    in_world(|world| {
        let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_nanos();
        for late in 0..world.size() {
            std::thread::sleep(
                std::time::Duration::from_millis(20) * u32::from(world.rank() == late),
            );
            let mut last_in = [now()];
            world.barrier().unwrap();
            let out = now();
            world.all_reduce(&mut last_in, u128::max).unwrap();
            assert!(out >= last_in[0]);
        }
    })
    .passes_on(5);
}

#[test]
fn rounds_grow_with_the_logarithm_and_long_vectors_are_not_sent_whole() {
    in_world(|world| {
        let sent_in = |call: &mut dyn FnMut() -> Result<(), Error>| {
            let total = || {
                let it = world.endpoint().stats().local;
                let bytes = it.pio.bytes + it.eager.bytes + it.rendezvous.bytes;
                [it.pio.messages + it.eager.messages, bytes]
            };
            // The second time, all its links are up.
            call().unwrap();
            let before = total();
            call().unwrap();
            [0, 1].map(|at| total()[at] - before[at])
        };
        let (mut all, mut long) = ([0_u8; 16], vec![[0_u64; 32]; 1 << 10]);
        assert_eq!(sent_in(&mut || world.barrier())[0], 4);
        assert_eq!(sent_in(&mut || world.all_reduce(&mut [1], i32::max))[0], 4);
        assert_eq!(sent_in(&mut || world.all_to_all(&[0; 16], &mut all))[0], 4);
        assert!(sent_in(&mut || world.all_gather(&[0], &mut all))[0] <= 8);
        assert!(sent_in(&mut || world.scatter(3, &all, &mut [0]))[0] <= 4);
        // Sent whole in each of four rounds, it would be 1 MiB.
        assert!(sent_in(&mut || world.all_reduce(&mut long, |a, _| a))[1] < 512 << 10);
        assert!(sent_in(&mut || world.broadcast(3, &mut long))[1] < 512 << 10);
        world.barrier().unwrap();
    })
    .passes_on(16);
}

#[test]
fn wrong_arguments_are_refused_and_harm_nothing() {
    in_world(|world| {
        assert!(matches!(world.broadcast(2, &mut [0]), Err(Error::Limit { what: "the root", .. })));
        assert!(matches!(world.all_gather(&[0], &mut [0; 3]), Err(Error::Invalid(_))));
        assert!(matches!(world.gather(world.rank(), &[0], &mut []), Err(Error::Invalid(_))));
        assert!(matches!(world.all_to_all(&[0; 3], &mut [0; 3]), Err(Error::Invalid(_))));
        check_moving(world, 0, 1);
    })
    .passes_on(2);
}
