//! `tagwire inspect`.

mod asking;
mod text;
mod watch;
mod words;

use std::io;
use std::time::Duration;

use tagwire_driver::log::printable;
use tagwire_driver::values::{Expected, parsed, time};

use self::asking::Report;
use crate::processes::Task;
use crate::values::{count_in, time_limit};
use crate::{Outcome, print, remark};

const NOTES: &str = "\
It works on any live program that uses Tagwire, through Rust, MPI, libfabric, PSM or verbs, and \
needs no setting there. Only a process's own user may ask. No payload or key is shown.

Examples:
  tagwire inspect                 This user's endpoints on this host
  tagwire inspect 4711            What process 4711 waits for, and what has come instead
  tagwire inspect 4711 --watch    Its rates, every second";

#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Arguments {
    /// The process to show in full, or a launcher whose processes to list
    #[arg(value_parser = process_id)]
    pid: Option<u32>,
    /// Print one JSON array of processes instead; with --watch, one line for each rate
    #[arg(long)]
    json: bool,
    /// Print rates until the process ends
    #[arg(long)]
    watch: bool,
    /// The time between two lines of --watch
    #[arg(long, default_value = "1s", value_parser = interval, requires = "watch")]
    interval: Duration,
    /// End --watch after this many intervals
    #[arg(long, value_parser = count_in(1..=usize::MAX), requires = "watch")]
    count: Option<usize>,
    /// How long to wait for an answer
    #[arg(long, default_value = "5s", value_parser = time_limit)]
    timeout: Duration,
}

fn process_id(text: &str) -> Result<u32, Expected> {
    parsed("a process's number, as `tagwire inspect` lists them")(text)
}

fn interval(text: &str) -> Result<Duration, Expected> {
    Some(time(text)?).filter(|it| !it.is_zero()).ok_or_else(|| Expected::new("a time above zero"))
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no process {0}; `tagwire inspect` lists those that have endpoints")]
    NoProcess(u32),
    #[error(
        "process {0} belongs to user {1}, and only its own user may inspect it; \
         try `sudo -u '#{1}' tagwire inspect {0}`"
    )]
    OtherUser(u32, u32),
    #[error(
        "process {0} ({1}) has no endpoint, and nor has any that it started: it has not opened one \
         yet, does not use Tagwire, or has a version from before `tagwire inspect`"
    )]
    NoEndpoint(u32, String),
    #[error("process {0}: {1}")]
    Unanswered(u32, String),
}

/// The reports on `pid`, or else on its descendants, or with none on all of this user's processes.
fn gather(pid: Option<u32>, timeout: Duration) -> Result<Vec<Report>, Error> {
    let user = rustix::process::geteuid().as_raw();
    let ask = |mut processes: Vec<Task>| {
        processes.retain(|process| process.user == user);
        asking::ask(&processes, timeout)
    };
    let Some(pid) = pid else { return Ok(ask(Task::all_processes())) };
    let process = Task::process(pid).ok_or(Error::NoProcess(pid))?;
    let mut reports = ask(vec![process.clone()]);
    if reports.is_empty() {
        reports = ask(process.descendants());
    }
    match reports.is_empty() {
        true if process.user != user => Err(Error::OtherUser(pid, process.user)),
        true => Err(Error::NoEndpoint(pid, printable(&process.name()))),
        false => Ok(reports),
    }
}

pub fn run(mut arguments: Arguments) -> Outcome {
    // A thread's number stands for its process.
    arguments.pid = arguments.pid.map(|pid| Task::process(pid).map_or(pid, |process| process.id));
    let Arguments { pid, json, timeout, .. } = arguments;
    let reports = gather(pid, timeout)?;
    if arguments.watch {
        return Ok(watch::run(reports, &arguments)?);
    }
    let named = reports.first().filter(|report| Some(report.pid) == pid);
    if let (Some(pid), None) = (pid, named) {
        remark(format_args!(
            "process {pid} has no endpoint; inspect one of these, which it started"
        ));
    }
    match named {
        _ if json => print_json(serde_json::to_string_pretty(&reports)?)?,
        Some(report) => text::print_in_full(report)?,
        None if reports.is_empty() => print("this user has no endpoint on this host")?,
        None => text::print_list(&reports)?,
    }
    match named.filter(|report| !report.errors.is_empty()) {
        Some(it) => Err(Error::Unanswered(it.pid, printable(&it.errors.join("; "))).into()),
        None => Ok(()),
    }
}

/// JSON allows some control characters as they are, which a terminal would act on.
fn print_json(json: String) -> io::Result<()> {
    let escaped = |c: char| match c.is_control() && c != '\n' {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.to_string(),
    };
    print(json.chars().map(escaped).collect::<String>())
}
