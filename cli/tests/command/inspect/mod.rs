//! `tagwire inspect` and `TAGWIRE_LOG`, on processes that each test starts for itself.

mod access;
mod listing;
mod log;
mod showing;

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use serde_json::Value;
use tagwire::{Config, Endpoint, Peer};

use crate::tagwire;

const IS_TARGET: &str = "TEST_TARGET";
const LONG: Duration = Duration::from_secs(60);

/// The arguments that run this test again.
fn this_test() -> [std::ffi::OsString; 4] {
    let name = thread::current().name().unwrap().to_owned();
    [env::current_exe().unwrap().into(), "--exact".into(), name.into(), "--nocapture".into()]
}

/// A process to inspect. Dropping it kills it.
struct Target {
    process: Child,
    line: BufReader<UnixStream>,
}

/// What this test's targets do. In one of them, it runs `body` and exits.
fn program(body: impl FnOnce()) -> impl Fn() -> Command {
    if env::var_os(IS_TARGET).is_some() {
        body();
        std::process::exit(0);
    }
    || {
        let [program, arguments @ ..] = this_test();
        let mut command = Command::new(program);
        command.args(arguments).env(IS_TARGET, "1").stdout(Stdio::null());
        command.env_remove("TAGWIRE_DEVICE").env_remove("TAGWIRE_LOG");
        command
    }
}

/// In a target: tells the test something, and then waits for the test's end.
fn ready(words: impl std::fmt::Display) -> ! {
    let line = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    writeln!(&line, "{words}").unwrap();
    let _ = std::io::stdin().read_line(&mut String::new());
    // Not `exit`, which would try to deliver what is stuck.
    kill_process(rustix::process::getpid(), Signal::KILL).unwrap();
    unreachable!()
}

impl Target {
    /// Also gives the words with which it is [`ready`].
    fn start(command: &mut Command) -> (Self, Vec<String>) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(LONG)).unwrap();
        let process = command.stdin(OwnedFd::from(theirs)).spawn().unwrap();
        command.stdin(Stdio::null());
        let (mut target, mut words) = (Self { process, line: BufReader::new(ours) }, String::new());
        assert_ne!(target.line.read_line(&mut words).unwrap(), 0, "the target has ended");
        (target, words.split_whitespace().map(String::from).collect())
    }

    fn inspect(&self, flags: &str) -> Command {
        tagwire(&format!("inspect {} --timeout 1min {flags}", self.process.id()))
    }

    fn text(&self) -> String {
        printed(&mut self.inspect(""))
    }

    /// The snapshot of the endpoint at `address`, once `is_settled` holds for it.
    fn endpoint(&self, address: &str, is_settled: impl Fn(&Value) -> bool) -> Value {
        let start = Instant::now();
        loop {
            let report: Value = printed(&mut self.inspect("--json")).parse().unwrap();
            let all = report[0]["endpoints"].as_array().unwrap();
            let endpoint = all.iter().find(|it| it["address"] == address).unwrap();
            if is_settled(endpoint) {
                return endpoint.clone();
            }
            assert!(start.elapsed() < LONG, "{endpoint:#}");
        }
    }

    fn stop(&self) {
        let pid = Pid::from_child(&self.process);
        kill_process(pid, Signal::STOP).unwrap();
        waitpid(Some(pid), WaitOptions::UNTRACED).unwrap();
    }

    fn resume(&self) {
        kill_process(Pid::from_child(&self.process), Signal::CONT).unwrap();
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Checks that `text` has each of `parts`, however its columns are padded.
#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let plain = Vec::from_iter(text.split_whitespace()).join(" ");
    parts.iter().for_each(|part| assert!(plain.contains(part), "expected {part:?} in:\n{text}"));
}

/// An endpoint that stays open.
fn open_with(adjust: impl FnOnce(Config) -> Config) -> &'static Endpoint {
    let config = adjust(Config::from_env().unwrap().timeout(LONG));
    Box::leak(Endpoint::open_with(&config).unwrap().into())
}

fn open() -> &'static Endpoint {
    open_with(|config| config)
}

/// Connects them, and gives the second as the first's peer, and the first as the second's.
fn meet(first: &Endpoint, second: &Endpoint) -> (Peer, Peer) {
    (first.connect(second.address()).unwrap(), second.connect(first.address()).unwrap())
}

/// Starts a thread with this name, and gives its number.
fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> u32 {
    let (sender, receiver) = std::sync::mpsc::channel();
    let run = move || {
        sender.send(tagwire_os::thread::id()).unwrap();
        body();
    };
    thread::Builder::new().name(name.into()).spawn(run).unwrap();
    receiver.recv().unwrap()
}
