//! `tagwire serve`, on emulated NICs.

mod access;
mod clients;
mod restart;
mod sharing;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use tagwire::{Config, Endpoint, Security};
use tagwire_driver::net::carrier::service::{Attachment, Call, Folder};
use tagwire_driver::net::carrier::{self, AnyCarrier, Arrival, Carrier, Datagram};
use tagwire_driver::{Error, Locator};

use crate::tagwire;

/// For what should come at once, on however slow a machine.
const LONG: Duration = Duration::from_secs(60);

/// Two NICs on a new wire. The first is the one to serve.
fn nics() -> [String; 2] {
    let wire = tagwire_os::random().unwrap();
    [1, 2].map(|host| format!("emu-eth,wire={wire:x},ip=192.0.2.{host}/24"))
}

/// A command that has printed its first line. Dropping it kills it.
struct Running {
    process: Child,
    line: String,
}

/// No other test's `auto` may find it.
fn serve(arguments: &str) -> Running {
    Running::start(&mut tagwire(&format!("serve --no-auto {arguments}")))
}

impl Running {
    fn start(command: &mut Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert!(!line.is_empty(), "{command:?} ended with {:?}", process.wait());
        Self { process, line: line.trim().to_owned() }
    }

    fn device(&self) -> &str {
        self.line.split(' ').nth(1).unwrap()
    }

    fn signal(&self, signal: Signal) {
        let process = Pid::from_child(&self.process);
        kill_process(process, signal).unwrap();
        if signal == Signal::STOP {
            assert!(waitpid(Some(process), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
        }
    }

    fn read(&self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.process.id())).unwrap()
    }

    /// How many clients' rings it has mapped, and how many descriptors it has.
    fn holdings(&self) -> (usize, usize) {
        let descriptors = std::fs::read_dir(format!("/proc/{}/fd", self.process.id())).unwrap();
        (self.read("maps").matches("tagwire-serve").count(), descriptors.count())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[track_caller]
fn until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < LONG, "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}

fn try_open(device: &str) -> Result<AnyCarrier, String> {
    carrier::open(device.parse().unwrap()).map(Option::unwrap).map_err(|error| error.to_string())
}

fn open(device: &str) -> AnyCarrier {
    try_open(device).unwrap()
}

fn endpoint(device: &str, timeout: Duration) -> Endpoint {
    let config = Config::default().device(device).local(false).timeout(timeout);
    Endpoint::open_with(&config.security(Security::Key("5a".repeat(32).parse().unwrap()))).unwrap()
}

#[derive(Debug, PartialEq)]
enum Seen {
    Payload(Locator, Vec<u8>),
    Refused(Locator),
    Unreachable(Locator),
    Narrowed(usize),
}

fn poll(carrier: &mut AnyCarrier) -> Vec<Seen> {
    let mut seen = Vec::new();
    let note = |arrival: Arrival<'_>| {
        seen.push(match arrival {
            Arrival::Payload(from, payload, _) => Seen::Payload(from, payload.to_vec()),
            Arrival::Refused(to, _) => Seen::Refused(to),
            Arrival::Unreachable(to, _) => Seen::Unreachable(to),
            Arrival::Narrowed(.., longest) => Seen::Narrowed(longest),
        });
    };
    carrier.receive(note).unwrap();
    seen
}

#[track_caller]
fn gather(carrier: &mut AnyCarrier, count: usize) -> Vec<Seen> {
    let mut seen = Vec::new();
    until(|| {
        seen.extend(poll(carrier));
        seen.len() >= count
    });
    seen
}

#[track_caller]
fn send(from: &mut AnyCarrier, to: Locator, payload: &[u8]) {
    until(|| from.send(&[Datagram { to, payload }]) == 1);
}

/// Checks that a payload arrives, and that neither side has anything else.
#[track_caller]
fn deliver(from: &mut AnyCarrier, to: &mut AnyCarrier, payload: &[u8]) {
    send(from, to.local(), payload);
    let mut seen = Vec::new();
    until(|| {
        seen.extend(poll(from).into_iter().chain(poll(to)));
        !seen.is_empty()
    });
    assert_eq!(seen, [Seen::Payload(from.local(), payload.to_vec())]);
}

/// A client that keeps no rules.
struct Raw {
    call: Call,
    attachment: Attachment,
    local: Locator,
}

impl Raw {
    fn ask(nic: &str, port: u16, token: u64) -> Result<Self, Error> {
        let nic = nic.parse()?;
        let mut call =
            Folder::each(&nic).iter().find_map(|it| Call::new(it, &nic).unwrap()).unwrap();
        let host = call.wait(Call::hear_offer)?.host;
        call.ask(port, token);
        let attachment = call.wait(|call| call.hear_attachment(host))?;
        Ok(Self { call, local: host.with_port(attachment.port), attachment })
    }
}

/// Has `fill` fill the clients' rings while the service stands still.
fn all_at_once(service: &Running, fill: impl FnOnce()) {
    until(|| service.read("stat").contains(") S "));
    service.signal(Signal::STOP);
    fill();
    service.signal(Signal::CONT);
}
