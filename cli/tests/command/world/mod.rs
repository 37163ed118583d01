//! `tagwire::World`, in jobs that `tagwire run` starts. Each rank runs its test again.

mod collectives;
mod endings;

use std::process::{Command, Stdio};
use std::time::Duration;

use tagwire::{Error, Match, World};

use crate::{TAGWIRE, assert_ends};

const IS_RANK: &str = "TEST_RANK";
const UDP: [(&str, &str); 2] = [("TAGWIRE_DEVICE", "udp:127.0.0.1"), ("TAGWIRE_LOCAL", "off")];

/// Starts this test's ranks.
struct Program;

/// In a rank it runs `body` and exits. Its last line proves that it did.
fn program(body: impl FnOnce()) -> Program {
    if std::env::var_os(IS_RANK).is_some() {
        std::thread::spawn(|| {
            std::thread::sleep(Duration::from_secs(240));
            eprintln!("a rank hangs");
            std::process::abort();
        });
        body();
        println!("a rank has finished");
        std::process::exit(0);
    }
    Program
}

fn in_world(body: impl FnOnce(&World)) -> Program {
    program(|| body(&World::join().unwrap()))
}

impl Program {
    fn after(&self, words: &[&str]) -> Command {
        let mut command = Command::new("nice");
        command.args(words).arg(std::env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap(), "--nocapture"]);
        command.env(IS_RANK, "1").env_remove("TAGWIRE_DEVICE").stdin(Stdio::null());
        command
    }

    fn ranks(&self, size: usize) -> Command {
        self.after(&[TAGWIRE, "run", "--grace", "off", "-n", &size.to_string(), "--"])
    }

    fn passes_on(&self, size: usize) {
        assert_finish(&mut self.ranks(size), 0, size);
    }
}

#[track_caller]
fn assert_finish(job: &mut Command, status: i32, ranks: usize) {
    let output = job.output().unwrap();
    let finished = String::from_utf8_lossy(&output.stdout).matches("a rank has finished").count();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), finished), (Some(status), ranks), "{errors}");
}

#[test]
fn a_program_that_is_started_alone_is_a_world_of_one() {
    let program = in_world(|world| {
        assert_eq!((world.rank(), world.size()), (0, 1));
        assert_eq!(World::join().unwrap().endpoint().address(), world.endpoint().address());
        world.send(0, 1, &[2.5]).unwrap();
        assert_eq!(world.recv_any(1, &mut [0.0; 2]), Ok((0, 1)));
        assert!(matches!(world.peer(1), Err(Error::Limit { value: 1, limit: 0, .. })));
    });
    assert_finish(&mut program.after(&[]), 0, 1);
    assert_finish(program.after(&[]).env("SLURM_STEP_NUM_TASKS", "1"), 0, 1);
}

#[test]
fn ranks_are_connected_as_they_are_used() {
    let program = in_world(|world| {
        let (rank, size) = (world.rank(), world.size());
        // Two neighbours, and the edges of a tree.
        assert!(world.endpoint().stats().peers <= 2 + 5);
        world.barrier().unwrap();
        (0..size).for_each(|other| world.send(other, 7, &[rank, other]).unwrap());
        for _ in 0..size {
            let mut message = [0; 2];
            let (source, _) = world.recv_any(7, &mut message).unwrap();
            assert_eq!(message, [source, rank]);
            assert_eq!(world.rank_of(world.peer(source).unwrap()), Some(source));
        }
        assert!(world.endpoint().disconnect(world.peer(0).unwrap()).is_err());
    });
    [2, 3, 6].into_iter().for_each(|size| program.passes_on(size));
    assert_finish(program.ranks(5).envs(UDP), 0, 5);
}

#[test]
fn no_message_is_matched_outside_its_world() {
    in_world(|world| {
        let anything = world.endpoint().irecv(Match::any(), vec![0; 8]);
        let twin = world.split(0, world.rank()).unwrap();
        let half = twin.split(world.rank() % 2, world.size() - world.rank()).unwrap();
        assert_eq!((half.size(), half.rank()), (2, 1 - world.rank() / 2));
        twin.send(world.rank() ^ 2, 1, b"twin").unwrap();
        half.send(1 - half.rank(), 1, b"half").unwrap();
        // Collectives of two worlds overlap, in a different order at each end.
        let (mut first, mut second) = ([world.rank()], [world.rank() + 10]);
        if world.rank() == 0 {
            twin.broadcast(0, &mut first).unwrap();
        }
        world.broadcast(0, &mut second).unwrap();
        if world.rank() != 0 {
            twin.broadcast(0, &mut first).unwrap();
        }
        assert_eq!((first, second), ([0], [10]));
        for (world, text) in [(&half, b"half"), (&twin, b"twin")] {
            let mut message = [0; 4];
            world.recv_any(1, &mut message).unwrap();
            assert_eq!(&message, text);
        }
        world.barrier().unwrap();
        assert!(!anything.test());
    })
    .passes_on(4);
}

#[test]
fn inspect_names_the_ranks_that_a_stuck_one_waits_for() {
    in_world(|world| {
        let mut process = [std::process::id()];
        world.broadcast(2, &mut process).unwrap();
        while world.rank() == 0 {
            let output =
                crate::tagwire(&format!("inspect --json {}", process[0])).output().unwrap();
            let text = String::from_utf8(output.stdout).unwrap().replace([' ', '\n'], "");
            if text.contains(r#""stream":"collective""#) {
                assert!([r#""rank":2,"size":3"#, r#""rank":0"#].iter().all(|it| text.contains(it)));
                break;
            }
        }
        world.barrier().unwrap();
    })
    .passes_on(3);
}

#[test]
fn a_launcher_that_cannot_be_used_is_explained() {
    let program = program(|| {
        if std::env::var_os("PMI_RANK").is_none_or(|rank| rank != "2") {
            eprintln!("{}", World::join().unwrap_err());
        }
    });
    assert_ends(&mut program.ranks(3), 0, &["a rank ends without joining"]);
    let pmi = |fd, rank| [("PMI_FD", fd), ("PMI_RANK", rank), ("PMI_SIZE", "2")];
    for (variables, saying) in [
        (&[("SLURM_STEP_NUM_TASKS", "4")][..], "--mpi=pmi2"),
        (&[("PMI_PORT", "host:1")], "-pmi-port"),
        (&pmi("999", "0"), "unset PMI_FD"),
        (&pmi("1", "0"), "unset PMI_FD"),
        (&pmi("3", "first"), "PMI_RANK is \"first\""),
    ] {
        assert_ends(program.after(&[]).envs(variables.iter().copied()), 0, &[saying]);
    }
}
