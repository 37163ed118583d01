//! Who may ask, whose answer is believed, and what happens when either side is stuck.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use rustix::process::{Uid, geteuid};
use rustix::thread::set_thread_uid;
use tagwire::inspect::{FORMAT, Snapshot, claimant};
use tagwire_os::{Channel, Listener, Received, wait_readable};

use super::*;
use crate::assert_ends;

const NOBODY: u32 = 65534;

fn has_other_users() -> bool {
    let users = fs::read_to_string("/proc/self/uid_map").unwrap();
    let has_them = geteuid().is_root() && users.contains(&u32::MAX.to_string());
    if !has_them {
        eprintln!("left out: it needs root");
    }
    has_them
}

fn as_nobody<T: Send>(step: impl FnOnce() -> T + Send) -> T {
    let run = || {
        set_thread_uid(Uid::from_raw(NOBODY)).unwrap();
        step()
    };
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}

/// The name that a target's only endpoint is asked at.
fn socket_of(target: &Target) -> String {
    let table = [(); 2].map(|()| fs::read("/proc/net/unix").unwrap()).concat();
    let table = String::from_utf8_lossy(&table);
    let mut names = table.split_whitespace().filter_map(|word| word.strip_prefix('@'));
    names.find(|name| claimant(name) == Some(target.process.id())).unwrap().to_owned()
}

fn is_answered(channel: &Channel) -> bool {
    wait_readable([channel.as_fd()], Some(LONG));
    match channel.receive_bytes(&mut [0; 64]) {
        Received::Record(..) => true,
        Received::Closed => false,
        Received::Nothing => panic!("it neither answers nor hangs up"),
    }
}

fn pretend_to_be(process: u32) -> Listener {
    Listener::bind(&format!("tagwire-inspect/{:x}/{process}", tagwire_os::random().unwrap()))
        .unwrap()
}

/// Gives every caller this first line, and an empty snapshot.
fn answer_with(version: &str, listener: Listener) {
    let answer =
        postcard::to_extend(&Snapshot::default(), format!("{version}\n").into_bytes()).unwrap();
    thread::spawn(move || {
        while wait_readable([listener.as_fd()], Some(LONG)) == [true] {
            let _ = listener.accept().unwrap().map(|caller| caller.send(&answer, &[]));
        }
    });
}

#[test]
fn only_the_same_user_may_ask() {
    let program = program(|| {
        if env::var_os("AS_NOBODY").is_some() {
            as_nobody(|| ready(open().address()));
        }
        ready(open().address());
    });
    if !has_other_users() {
        return;
    }
    let (target, _) = Target::start(&mut program());
    let name = socket_of(&target);
    assert!(is_answered(&Channel::connect(&name).unwrap()));
    assert!(!is_answered(&as_nobody(|| Channel::connect(&name).unwrap())));

    let file = fs::File::open(crate::TAGWIRE).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    command.args(["inspect", &target.process.id().to_string()]).uid(NOBODY).gid(NOBODY);
    assert_ends(&mut command, 1, &["belongs to user 0", "only its own user", "sudo -u '#0'"]);

    // Not even root is let in.
    let (target, _) = Target::start(program().env("AS_NOBODY", "1"));
    assert!(!is_answered(&Channel::connect(&socket_of(&target)).unwrap()));
}

#[test]
fn a_name_that_another_process_or_user_has_taken_is_not_believed() {
    let version = format!("Tagwire with format {FORMAT}");
    let program = program(|| {
        let listen = || pretend_to_be(std::process::id());
        match env::var("LISTENER").as_deref() {
            Ok("own") => answer_with(&version, listen()),
            Ok("nobody") => answer_with(&version, as_nobody(listen)),
            _ => {}
        }
        ready("");
    });
    let (honest, _) = Target::start(program().env("LISTENER", "own"));
    assert_ends(&mut honest.inspect(""), 0, &["It has had no peer"]);
    let (target, _) = Target::start(&mut program());
    answer_with(&version, pretend_to_be(target.process.id()));
    assert_ends(&mut target.inspect(""), 1, &["has no endpoint"]);
    if has_other_users() {
        let (target, _) = Target::start(program().env("LISTENER", "nobody"));
        assert_ends(&mut target.inspect(""), 1, &["has no endpoint"]);
    }
}

#[test]
fn another_version_is_refused_by_name() {
    let program = program(|| {
        answer_with("Tagwire 9.9\x1b[2J with format 999", pretend_to_be(std::process::id()));
        ready("");
    });
    let (target, _) = Target::start(&mut program());
    let ours = format!("Tagwire {} with format {FORMAT}", env!("CARGO_PKG_VERSION"));
    assert_ends(&mut target.inspect(""), 1, &[r"Tagwire 9.9\u{1b}[2J with format 999", &ours]);
}

#[test]
fn a_stopped_process_is_named_as_such_and_answers_once_it_goes_on() {
    let program = program(|| ready(open().address()));
    let (target, words) = Target::start(&mut program());
    target.stop();
    assert_ends(&mut target.inspect(""), 1, &["is stopped", "kill -CONT"]);
    target.resume();
    assert_has(&target.text(), &[&words[0]]);
}

#[test]
fn a_process_that_is_stuck_within_the_engine_is_given_up_on() {
    let program = program(|| {
        let (endpoint, (inside, is_inside)) = (open(), std::sync::mpsc::channel());
        endpoint.send(endpoint.connect(endpoint.address()).unwrap(), 1, b"").unwrap();
        endpoint.wait_probe(1, LONG).unwrap().unwrap();
        let filter = move |_| {
            inside.send(()).unwrap();
            thread::sleep(LONG);
            true
        };
        spawn("stuck", move || endpoint.admit_only(filter));
        is_inside.recv().unwrap();
        ready("");
    });
    let (target, _) = Target::start(&mut program());
    let arguments = format!("inspect {} --timeout 200ms", target.process.id());
    assert_ends(&mut tagwire(&arguments), 1, &["does not answer", "--timeout"]);
}

#[test]
fn askers_that_never_read_hold_up_neither_peers_nor_other_askers() {
    let program = program(|| ready(open().address()));
    let (target, words) = Target::start(&mut program());
    let name = socket_of(&target);
    let deaf = [(); 40].map(|()| Channel::connect(&name).unwrap());
    // Only the target's helper can take this call.
    let endpoint = Endpoint::open_with(&Config::default().timeout(LONG)).unwrap();
    endpoint.connect(words[0].parse().unwrap()).unwrap();
    assert_has(&target.text(), &[&format!("{} emu 0 connected", endpoint.address())]);
    assert!(deaf.iter().all(is_answered));
}
