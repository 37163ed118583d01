//! `tagwire run`: starts the ranks of a job on this host.
//!
//! It is two processes. The one that the user started only passes on signals to the other, the
//! keeper, whose children the ranks are. Whichever is killed, the other ends all that is left.

mod children;
mod cores;
mod output;
mod pmi;

use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{
    Pid, Resource, Rlimit, getpgid, getpgrp, getpid, getrlimit, kill_process, setrlimit,
};
use tagwire_os::signal::{Sender, Signal, Signals};
use tagwire_os::{Attempt, inherited_stream, wait_readable};

use self::children::Ending;
use self::output::Output;
use crate::Outcome;
use crate::exec::NotStarted;
use crate::values::{DEVICE_HELP, count_in, time_limit};

const PASSED_ON: [Signal; 6] =
    [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::USR1, Signal::USR2];
/// Ends a keeper that is left with only output to pass on, when the first process is killed.
const ORPHANED: Signal = Signal::POWER;
/// For the keeper alone: the socket on which it gets the signals to pass on, which would merge with
/// others if they came as signals.
const KEEPERS_SOCKET: &str = "TAGWIRE_RUN_KEEPER";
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
    let Ok(number) = std::env::var(KEEPERS_SOCKET) else {
        return mind_keeper(&signals).map(ExitCode::from);
    };
    let orders = inherited_stream(number.parse()?)?;
    orders.set_nonblocking(true)?;
    let status = keep(&arguments, &signals, &orders);
    children::kill_all(&[]);
    status.map(ExitCode::from)
}

fn mind_keeper(signals: &Signals) -> Outcome<u8> {
    // A shell that has become this process leaves it its children, such as the `tee` of `> >(tee log)`.
    let inherited = children::descendants();
    let (mut orders, theirs) = socket_for_a_child()?;
    let (mut command, mut words) = (Command::new(std::env::current_exe()?), std::env::args_os());
    command
        .arg0(words.next().unwrap_or_default())
        .args(words)
        .env(KEEPERS_SOCKET, theirs.as_raw_fd().to_string());
    signals.prepare(&mut command, ORPHANED);
    let keeper = Pid::from_child(&command.spawn().to("start a process")?);
    let mut was_interrupted = false;
    let ending = loop {
        wait_readable([signals.as_fd()], None);
        while let Some((signal, sender)) = signals.take() {
            was_interrupted |= signal == Signal::INT;
            // The keeper has had a key's signal too, but a hang-up may be for this process alone.
            if PASSED_ON.contains(&signal) && (sender != Sender::Terminal || signal == Signal::HUP)
            {
                // The signal itself acts only if the ranks have ended already.
                let _ = kill_process(keeper, signal);
                let _ = orders.write_all(&[signal.as_raw() as u8]);
            }
        }
        if let Some((_, ending)) = children::reap().find(|&(child, _)| child == keeper) {
            break ending;
        }
    };
    if ending.was_killed() {
        children::kill_all(&inherited);
    }
    // A shell leaves its loop only if the command has died of Ctrl-C.
    if was_interrupted && ending.status() == 128 + Signal::INT.as_raw() as u8 {
        signals.release();
        let _ = kill_process(getpid(), Signal::INT);
    }
    Ok(ending.status())
}

/// The second end is left open in the next child.
fn socket_for_a_child() -> Outcome<(UnixStream, UnixStream)> {
    let (ours, theirs) = UnixStream::pair().to("make a socket")?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    Ok((ours, theirs))
}

fn keep(arguments: &Arguments, signals: &Signals, orders: &UnixStream) -> Outcome<u8> {
    let cores = cores::Cores::allowed()?;
    let size = arguments.ranks.unwrap_or(cores.count());
    // Each rank takes three descriptors here, and needs one for each of its peers.
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = (3 * size as u64 + 64).min(maximum.unwrap_or(u64::MAX));
    setrlimit(Resource::Nofile, Rlimit { current: current.map(|it| it.max(wanted)), maximum })?;
    let (mut ranks, mut sockets) = (Vec::new(), Vec::new());
    for rank in 0..size {
        let share = cores.share(rank, size).filter(|_| !arguments.no_pin);
        let (child, socket) = cores.within(share, || start(arguments, signals, rank, size))??;
        ranks.push(child);
        sockets.push(socket);
    }
    pmi::serve(sockets)?;
    let mut output = output::pass_on(&mut ranks)?;
    let ranks = ranks.iter().map(Pid::from_child).map(Some).collect();
    let Some(status) = supervise(ranks, arguments.grace, (signals, orders), &mut output) else {
        return Ok(1);
    };
    // The reader may never take the rest.
    signals.release();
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
    let (ours, theirs) = socket_for_a_child()?;
    let (program, rest) = arguments.command.split_first().expect("clap requires a command");
    let mut command = Command::new(program);
    let numbers = [("PMI_RANK", rank), ("PMI_SIZE", size), ("PMI_FD", theirs.as_raw_fd() as usize)];
    command.args(rest).envs(numbers.map(|(name, number)| (name, number.to_string())));
    // A job inside another launcher's is one of its own.
    for name in [KEEPERS_SOCKET, "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE", "PMIX_RANK"] {
        command.env_remove(name);
    }
    command.stdin(if rank == 0 { Stdio::inherit() } else { Stdio::null() });
    signals.prepare(command.stdout(Stdio::piped()).stderr(Stdio::piped()), Signal::KILL);
    Ok((command.spawn().map_err(|cause| NotStarted { program: program.into(), cause })?, ours))
}

/// Waits until no child is left, and gives the first failure's status. `None` if the user's process
/// has been killed.
fn supervise(
    mut ranks: Vec<Option<Pid>>,
    grace: Duration,
    (signals, mut orders): (&Signals, &UnixStream),
    output: &mut Output,
) -> Option<u8> {
    let mut failure = None::<Ending>;
    let (mut deadline, mut was_warned) = (None::<Instant>, false);
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        wait_readable([signals.as_fd(), orders.as_fd()], left);
        let mut numbers = Vec::new();
        // Only its end is a success.
        if orders.read_to_end(&mut numbers).is_ok() {
            return None;
        }
        for signal in numbers.into_iter().filter_map(|it| Signal::from_named_raw(it.into())) {
            ranks.iter().flatten().for_each(|&rank| _ = kill_process(rank, signal));
        }
        while let Some((signal, sender)) = signals.take() {
            // A key's signal reaches only the ranks that have stayed in this process group.
            if sender == Sender::Terminal && [Signal::INT, Signal::QUIT].contains(&signal) {
                let apart =
                    ranks.iter().flatten().filter(|&&it| getpgid(Some(it)) != Ok(getpgrp()));
                apart.for_each(|&rank| _ = kill_process(rank, signal));
            }
        }
        for (child, ending) in children::reap() {
            let Some(rank) = ranks.iter().position(|&rank| rank == Some(child)) else { continue };
            ranks[rank] = None;
            if ending.status() != 0 && failure.is_none() {
                output.remark(format!("tagwire: rank {rank} {ending}"));
                (failure, deadline) = (Some(ending), Instant::now().checked_add(grace));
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
                children::kill_all(&[]);
                return Some(failure.map_or(0, Ending::status));
            }
            children::signal_all(Signal::TERM, &[]);
            deadline = Some(Instant::now() + LAST_CHANCE);
        }
    }
}
