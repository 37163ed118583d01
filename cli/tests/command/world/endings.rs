//! Ranks that die, finish early, or disagree.

use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};
use tagwire::{Error, Fault, Match, World};

use super::{UDP, assert_finish, in_world};

fn die() {
    match std::env::var("TEST_DEATH").as_deref() {
        Ok("exit") => std::process::exit(5),
        Ok("panic") => panic!("on purpose"),
        _ => kill_process(getpid(), Signal::KILL).unwrap(),
    }
}

/// Returns at `rank` once all the others have called it.
fn gather_at(world: &World, rank: usize) {
    match world.rank() == rank {
        true => (1..world.size()).for_each(|_| _ = world.recv_any::<u8>(99, &mut []).unwrap()),
        false => world.send::<u8>(rank, 99, &[]).unwrap(),
    }
}

fn died(rank: usize) -> Error {
    Error::Rank { rank, fault: Fault::Died }
}

#[test]
fn a_death_fails_whatever_each_other_rank_waits_in() {
    let program = in_world(|world| {
        let (waiting, mut long) = (world.split(0, world.rank()).unwrap(), vec![0_u8; 1 << 20]);
        gather_at(world, 5);
        let endpoint = world.endpoint();
        let outcome = match world.rank() {
            5 => return die(),
            0 => world.barrier(),
            1 => endpoint.recv(Match::any(), &mut []).map(drop),
            2 => waiting.recv_any::<u8>(1, &mut []).map(drop),
            3 => endpoint.wait_probe(1, Duration::MAX).map(drop),
            4 => waiting.recv::<u8>(5, 1, &mut []).map(drop),
            // Its first child lives, and never receives.
            6 => waiting.broadcast(6, &mut long),
            _ => endpoint.irecv(Match::untagged(), long).wait().map(drop).map_err(Error::from),
        };
        assert_eq!(outcome, Err(died(5)));
        assert_eq!(world.broadcast(world.rank(), &mut [0]), Err(died(5)));
        assert_eq!(world.recv_any::<u8>(1, &mut []), Err(died(5)));
    });
    for (death, status) in [("kill", 137), ("exit", 5), ("panic", 101)] {
        assert_finish(program.ranks(8).env("TEST_DEATH", death), status, 7);
    }
    assert_finish(program.ranks(8).envs(UDP), 137, 7);
}

#[test]
fn ranks_that_fail_in_turn_all_name_the_first() {
    let program = in_world(|world| {
        gather_at(world, 9);
        for step in 0.. {
            if (world.rank(), step) == (9, 20) {
                die();
            }
            if let Err(error) = world.all_reduce(&mut [1], i32::max) {
                assert_eq!(error, died(9));
                println!("a rank has finished");
                std::process::exit(1);
            }
        }
    });
    assert_finish(program.ranks(13).env("TEST_DEATH", "exit"), 5, 12);
}

#[test]
fn a_world_without_the_dead_rank_goes_on() {
    let program = in_world(|world| {
        let half = world.split(world.rank() % 2, world.rank()).unwrap();
        gather_at(world, 3);
        if world.rank() == 3 {
            die();
        }
        assert_eq!(world.recv_any::<u8>(1, &mut []), Err(died(3)));
        if world.rank() % 2 == 1 {
            return assert_eq!(half.barrier(), Err(died(1)));
        }
        let mut sum = [world.rank()];
        half.all_reduce(&mut sum, |a, b| a + b).unwrap();
        half.send((half.rank() + 1) % 3, 1, &sum).unwrap();
        assert_eq!((half.recv_any(1, &mut sum), sum), (Ok(((half.rank() + 2) % 3, 1)), [6]));
    });
    assert_finish(&mut program.ranks(6), 137, 5);
}

#[test]
fn each_of_many_that_die_together_is_missed_in_its_own_world() {
    let program = in_world(|world| {
        let pair = world.split(world.rank() % 4, world.rank()).unwrap();
        let mut processes = [0; 8];
        world.all_gather(&[getpid().as_raw_pid()], &mut processes).unwrap();
        gather_at(world, 0);
        if world.rank() == 0 {
            for signal in [Signal::STOP, Signal::KILL] {
                let upper = processes[4..].iter().filter_map(|&it| Pid::from_raw(it));
                upper.for_each(|process| kill_process(process, signal).unwrap());
            }
        }
        assert_eq!(pair.recv_any::<u8>(1, &mut []), Err(died(1)));
    });
    assert_finish(&mut program.ranks(8), 137, 4);
}

#[test]
fn finishing_delivers_what_was_started_and_troubles_no_other_thread() {
    let program = in_world(|world| {
        let endpoint = world.endpoint().clone();
        std::thread::spawn(move || {
            let _ = endpoint.recv(5, &mut []);
            std::process::abort();
        });
        if world.rank() == 1 {
            return drop(world.endpoint().isend(world.peer(0).unwrap(), 1, vec![7; 1 << 20]));
        }
        std::thread::sleep(Duration::from_millis(200));
        assert_eq!(world.endpoint().recv_vec::<u8>(1).unwrap().buffer, [7; 1 << 20]);
        assert!(matches!(world.recv::<u8>(1, 1, &mut []), Err(Error::Peer { .. })));
        assert_eq!(world.endpoint().take_error(), None);
    });
    program.passes_on(2);
    assert_finish(program.ranks(2).envs(UDP), 0, 2);
}

#[test]
fn ranks_that_finish_do_not_wait_for_each_other_to_receive() {
    let program = in_world(|world| {
        drop(world.endpoint().isend(world.peer(1 - world.rank()).unwrap(), 1, vec![0; 1 << 20]));
    });
    assert_finish(program.ranks(2).env("TAGWIRE_TIMEOUT", "off"), 0, 2);
}

#[test]
fn a_rank_that_has_finished_is_not_dead_and_hides_no_death() {
    let program = in_world(|world| match world.rank() {
        0 => {
            for rank in [1, 2, 4, 5, 6] {
                // This waits until the rank has gone.
                assert!(matches!(world.recv::<u8>(rank, 2, &mut []), Err(Error::Peer { .. })));
                let mut result = [0];
                assert_eq!((world.recv(rank, 1, &mut result), result), (Ok(1), [rank]));
            }
            assert_eq!(world.endpoint().probe(1), Ok(None));
            world.send::<u8>(3, 3, &[]).unwrap();
            assert_eq!(world.recv_any::<u8>(1, &mut []), Err(died(3)));
        }
        3 => {
            world.recv_any::<u8>(3, &mut []).unwrap();
            die();
        }
        7 => assert_eq!(world.recv_any::<u8>(1, &mut []), Err(died(3))),
        rank => {
            world.send(0, 1, &[rank]).unwrap();
            if rank == 5 {
                world.endpoint().close(Duration::ZERO).unwrap();
            }
        }
    });
    assert_finish(&mut program.ranks(8), 137, 7);
    assert_finish(program.ranks(8).envs(UDP), 137, 7);
}

#[test]
fn a_collective_that_a_finished_rank_skipped_fails() {
    in_world(|world| {
        if world.rank() != 2 {
            assert_eq!(world.barrier(), Err(Error::Rank { rank: 2, fault: Fault::Absent }));
        }
    })
    .passes_on(5);
}

#[test]
fn ranks_that_disagree_all_get_an_error() {
    let program = in_world(|world| {
        let is_odd_one = world.rank() == 1;
        let len: usize = std::env::var("TEST_LEN").unwrap().parse().unwrap();
        let outcome = match len {
            0 if is_odd_one => world.all_gather(&[0_u8], &mut [0; 4]),
            _ => world.all_reduce(&mut vec![0_u8; if is_odd_one { len } else { 1 }], u8::max),
        };
        let error = outcome.and_then(|()| world.barrier());
        assert!(matches!(error, Err(Error::Rank { fault: Fault::Disagreed, .. })), "{error:?}");
    });
    for len in ["0", "2", "1000000"] {
        assert_finish(program.ranks(4).env("TEST_LEN", len), 0, 4);
    }
}
