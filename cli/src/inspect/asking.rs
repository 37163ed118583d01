//! Finding processes' endpoints, and getting their answers.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Serialize;
use tagwire::inspect::{self, Snapshot, Unreadable};
use tagwire_os::{Channel, OsError, Received, wait_readable};

use crate::processes::Task;

/// The endpoints that are asked at once. Each takes a descriptor.
const BATCH: usize = 256;
/// The flags of a listening socket in `/proc/net/unix`.
const LISTENING: &str = "00010000";
const RUNNING_THREADS: usize = 16;

/// A process that has endpoints.
#[derive(Debug, Serialize)]
pub struct Report {
    pub pid: u32,
    pub name: String,
    pub launcher_rank: Option<usize>,
    /// A program that polls in a loop of its own, as MPI does, has no blocked thread.
    pub running_threads: Vec<u32>,
    /// The oldest first.
    pub endpoints: Vec<Snapshot>,
    /// Why others are missing.
    pub errors: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("it is stopped, and cannot answer until `kill -CONT {0}`")]
    Stopped(u32),
    #[error("it is stopped by a debugger, and cannot answer until that lets it run")]
    Traced,
    #[error(
        "it does not answer: it may be frozen, out of descriptors, or stuck within a call; \
         --timeout waits longer"
    )]
    Silent,
    #[error("it refuses this user")]
    HungUp,
    #[error(
        "it is in another network namespace, which this user cannot enter ({1}); if it has a user \
         namespace too, try `nsenter -t {0} -U -n --preserve-credentials tagwire inspect {0}`"
    )]
    OtherNamespace(u32, io::Error),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
    #[error(transparent)]
    Os(#[from] OsError),
}

/// A number for a process's network namespace. Unlike `ns/net`, anybody may read it.
fn namespace(sockets: impl AsRef<std::path::Path>) -> Option<u64> {
    fs::metadata(sockets).ok().map(|facts| facts.ino())
}

/// The names in a process's network namespace, by the process that each claims to be of.
fn claims(process: &Task) -> HashMap<u32, BTreeSet<String>> {
    // A reading can miss a line if another socket closes meanwhile.
    let table = [(); 2].map(|()| fs::read(process.file("net/unix")).unwrap_or_default()).concat();
    let mut claims = HashMap::<_, BTreeSet<_>>::new();
    for line in String::from_utf8_lossy(&table).lines() {
        if let [_, _, _, LISTENING, _, _, _, path] = Vec::from_iter(line.split_whitespace())[..]
            && let Some(name) = path.strip_prefix('@')
            && let Some(claimant) = inspect::claimant(name)
        {
            claims.entry(claimant).or_default().insert(name.to_owned());
        }
    }
    claims
}

/// Asks each endpoint of `processes`, and reports on those that have any.
pub fn ask(processes: &[Task], timeout: Duration) -> Vec<Report> {
    let (mut by_namespace, mut calls) = (HashMap::new(), Vec::new());
    for process in processes {
        let Some(namespace) = namespace(process.file("net/unix")) else { continue };
        let claims = by_namespace.entry(namespace).or_insert_with(|| claims(process));
        let names = claims.get(&process.inner_id).into_iter().flatten();
        calls.extend(names.map(|name| (process, name.clone())));
    }
    let mut answers = Vec::new();
    for batch in calls.chunks(BATCH) {
        let called =
            batch.iter().filter_map(|(it, name)| Some((*it, name, call(it, name).transpose()?)));
        let (called, start) = (Vec::from_iter(called), Instant::now());
        for (process, name, channel) in called {
            let left = timeout.saturating_sub(start.elapsed());
            match channel.and_then(|channel| hear(process, &channel, left)) {
                // It has been closed meanwhile.
                Err(Problem::HungUp) if matches!(call(process, name), Ok(None)) => {}
                answer => answers.push((process, answer)),
            }
        }
    }
    let mut reports = Vec::<(&Task, Report)>::new();
    for (process, answer) in answers {
        if reports.last().is_none_or(|(last, _)| last.id != process.id) {
            reports.push((process, Report::of(process)));
        }
        let (_, report) = reports.last_mut().expect("it has just been added");
        match answer {
            Ok(snapshot) => report.endpoints.push(snapshot),
            Err(problem) => report.errors.push(problem.to_string()),
        }
    }
    reports.into_iter().map(|(process, report)| report.completed(process)).collect()
}

/// `None` if the name has gone, or is not this process's: anybody can take any name.
fn call(process: &Task, name: &str) -> Result<Option<Channel>, Problem> {
    let connected = if namespace(process.file("net/unix")) == namespace("/proc/self/net/unix") {
        Channel::connect(name)
    } else {
        match connect_beside(process, name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            entered => entered.map_err(|error| Problem::OtherNamespace(process.id, error))?,
        }
    };
    let channel = match connected {
        Err(error) if error.errno() == Errno::CONNREFUSED => return Ok(None),
        Err(error) if error.errno() == Errno::AGAIN => return Err(silence(process)),
        connected => connected?,
    };
    // A process that has given up root since it opened its endpoint still listens as root.
    let is_trusted = channel.is_same_user() || channel.peer().is_some_and(|it| it.user == Some(0));
    Ok((is_trusted && channel.peer_process() == Some(process.id)).then_some(channel))
}

/// Connects from a thread that has entered the process's network namespace.
fn connect_beside(process: &Task, name: &str) -> io::Result<Result<Channel, OsError>> {
    let namespace = File::open(process.file("ns/net"))?;
    let connect = || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        Ok(Channel::connect(name))
    };
    thread::scope(|scope| scope.spawn(connect).join().expect("connecting does not panic"))
}

fn silence(process: &Task) -> Problem {
    match Task::process(process.id).map(|now| now.state) {
        Some('T') => Problem::Stopped(process.id),
        Some('t') => Problem::Traced,
        _ => Problem::Silent,
    }
}

fn hear(process: &Task, channel: &Channel, left: Duration) -> Result<Snapshot, Problem> {
    wait_readable(
        [channel.as_fd()],
        Some(if process.state == 'T' { Duration::ZERO } else { left }),
    );
    let mut record = vec![0; inspect::LONGEST_ANSWER];
    match channel.receive_bytes(&mut record) {
        Received::Record(len, _) => Ok(inspect::decode(&record[..len])?),
        Received::Nothing => Err(silence(process)),
        Received::Closed => Err(Problem::HungUp),
    }
}

impl Report {
    fn of(process: &Task) -> Self {
        Self {
            pid: process.id,
            name: process.name(),
            launcher_rank: process.rank(),
            running_threads: Vec::new(),
            endpoints: Vec::new(),
            errors: Vec::new(),
        }
    }

    /// Gives its threads their names, and the numbers that they have outside their PID namespace.
    fn completed(mut self, process: &Task) -> Self {
        let threads = process.threads();
        for blocked in self.endpoints.iter_mut().flat_map(|it| &mut it.threads.rows) {
            if let Some(thread) = threads.iter().find(|it| it.inner_id == blocked.id) {
                (blocked.id, blocked.name) = (thread.id, Some(thread.name()));
            }
        }
        let is_helper = |it: &Task| it.id != it.process && it.name() == inspect::HELPER;
        let running = threads.iter().filter(|it| it.state == 'R' && !is_helper(it));
        self.running_threads = running.take(RUNNING_THREADS).map(|it| it.id).collect();
        self.errors.sort();
        self.errors.dedup();
        self
    }
}
