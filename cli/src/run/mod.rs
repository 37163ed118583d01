//! `tagwire run`: starts the ranks of a job on this host.
//!
//! It is two processes. The one that the user started only passes on signals to the other, the
//! keeper, whose children the ranks are. Whichever is killed, the other ends all that is left.

mod children;
mod cores;
mod output;
mod pmi;

use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, getppid, kill_process};
use tagwire_os::signal::{Signal, Signals};
use tagwire_os::{Attempt, wait_readable};

use self::children::Ending;
use crate::exec::NotStarted;
use crate::values::{DEVICE_HELP, count_in, time_limit};
use crate::{Outcome, remark};

const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];
/// What the keeper gets when the first process is killed.
const ORPHANED: Signal = Signal::POWER;
/// Set for the keeper alone.
const IS_KEEPER: &str = "TAGWIRE_RUN_KEEPER";
/// What the ranks leave running gets this long to end by itself, as a `tee` of their output will.
const AFTERMATH: Duration = Duration::from_secs(1);
/// The time from SIGTERM to SIGKILL.
const LAST_CHANCE: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = format!("\
Examples:
  tagwire run -n 4 -- ./program
  tagwire run -n 2 -- sh -c 'exec valgrind --log-file=log.$PMI_RANK ./program'

Each rank has PMI_RANK and PMI_SIZE, and rank 0 has the standard input. The exit status is that of \
the first rank to fail. For several hosts use mpirun, mpiexec or srun.

{DEVICE_HELP}"))]
pub struct Arguments {
    /// How many ranks to start [default: one for each core]
    #[arg(short = 'n', long, value_parser = count_in(1..=4096_usize), allow_negative_numbers = true)]
    ranks: Option<usize>,
    /// Let every rank use all the cores, even if there are enough to share out
    #[arg(long)]
    no_pin: bool,
    /// How long the other ranks may go on after one has failed, or `off` for no limit
    #[arg(long, value_name = "TIME", value_parser = time_limit, default_value = "3s")]
    grace: Duration,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Outcome<ExitCode> {
    let signals = Signals::catch(&[&PASSED_ON[..], &[Signal::CHILD, ORPHANED]].concat())?;
    children::adopt_orphans()?;
    let status = match std::env::var_os(IS_KEEPER) {
        Some(_) => keep(&arguments, &signals),
        None => mind_keeper(&signals),
    };
    children::kill_all();
    status.map(ExitCode::from)
}

fn mind_keeper(signals: &Signals) -> Outcome<u8> {
    let (mut command, mut words) = (Command::new(std::env::current_exe()?), std::env::args_os());
    command.arg0(words.next().unwrap_or_default()).args(words).env(IS_KEEPER, "1");
    signals.prepare(&mut command, ORPHANED);
    let keeper = Pid::from_child(&command.spawn().to("start a process")?);
    loop {
        wait_readable([signals.as_fd()], None);
        while let Some((signal, sender)) = signals.take() {
            // What a terminal sends, the ranks have too.
            if PASSED_ON.contains(&signal) && sender.is_some() {
                let _ = kill_process(keeper, signal);
            }
        }
        if let Some((_, ending)) = children::reap().find(|&(child, _)| child == keeper) {
            return Ok(ending.status());
        }
    }
}

fn keep(arguments: &Arguments, signals: &Signals) -> Outcome<u8> {
    let cores = cores::Cores::allowed()?;
    let size = arguments.ranks.unwrap_or(cores.count());
    let (mut ranks, mut sockets) = (Vec::new(), Vec::new());
    for rank in 0..size {
        let share = cores.share(rank, size).filter(|_| !arguments.no_pin);
        let (child, socket) = cores.within(share, || start(arguments, signals, rank, size))??;
        ranks.push(child);
        sockets.push(socket);
    }
    pmi::serve(sockets)?;
    let output = output::pass_on(&mut ranks)?;
    let status =
        supervise(ranks.iter().map(Pid::from_child).map(Some).collect(), arguments, signals);
    let Some(status) = status else { return Ok(1) };
    output.finish()?;
    Ok(status)
}

/// Also gives the launcher's end of the rank's PMI socket.
fn start(
    arguments: &Arguments,
    signals: &Signals,
    rank: usize,
    size: usize,
) -> Outcome<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair().to("make a socket for a rank")?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let (program, rest) = arguments.command.split_first().expect("clap requires a command");
    let mut command = Command::new(program);
    let numbers = [("PMI_RANK", rank), ("PMI_SIZE", size), ("PMI_FD", theirs.as_raw_fd() as usize)];
    command.args(rest).envs(numbers.map(|(name, number)| (name, number.to_string())));
    // A job inside another launcher's is one of its own.
    for name in [IS_KEEPER, "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", "PMIX_RANK"] {
        command.env_remove(name);
    }
    command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    signals.prepare(command.stdout(Stdio::piped()).stderr(Stdio::piped()), Signal::KILL);
    Ok((command.spawn().map_err(|cause| NotStarted { program: program.into(), cause })?, ours))
}

/// Waits until no child is left, and gives the first failure's status. `None` if the user's process
/// has been killed.
fn supervise(mut ranks: Vec<Option<Pid>>, arguments: &Arguments, signals: &Signals) -> Option<u8> {
    let (parent, mut failure) = (getppid(), None::<Ending>);
    let (mut deadline, mut was_warned) = (None::<Instant>, false);
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        wait_readable([signals.as_fd()], left);
        while let Some((signal, sender)) = signals.take() {
            if signal == ORPHANED {
                return None;
            } else if PASSED_ON.contains(&signal) && sender == parent {
                ranks.iter().flatten().for_each(|&rank| _ = kill_process(rank, signal));
            }
        }
        for (child, ending) in children::reap() {
            let Some(rank) = ranks.iter().position(|&rank| rank == Some(child)) else { continue };
            ranks[rank] = None;
            if ending.status() != 0 && failure.is_none() {
                remark(format_args!("tagwire: rank {rank} {ending}"));
                (failure, deadline) = (Some(ending), Instant::now().checked_add(arguments.grace));
            }
            if ranks.iter().all(Option::is_none) && !was_warned {
                deadline = Some(Instant::now() + AFTERMATH);
            }
        }
        if !children::any() {
            return Some(failure.map_or(0, Ending::status));
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            if std::mem::replace(&mut was_warned, true) {
                children::kill_all();
                return Some(failure.map_or(0, Ending::status));
            }
            children::signal_all(Signal::TERM);
            deadline = Some(Instant::now() + LAST_CHANCE);
        }
    }
}
