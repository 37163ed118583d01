//! The `tagwire` command.

// `println!` and `eprintln!` panic when nobody reads.
#![deny(clippy::print_stdout, clippy::print_stderr)]

mod accounts;
mod exec;
mod inspect;
mod key;
mod nics;
mod perf;
mod processes;
mod run;
mod serve;
mod table;
mod values;

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// What a command returns. Its error is printed after the program's name.
type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// What a shell reports of a program that SIGPIPE ended.
const READER_LEFT: u8 = 141;

/// Kernel-bypass messaging: measure it, run programs on it, and set NICs aside for it
#[derive(Parser)]
#[command(name = "tagwire", version, max_term_width = 100)]
#[command(after_help = "Start with `tagwire perf`, which needs no privileges or set-up.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure latency, message rate and bandwidth between two processes
    Perf(perf::Arguments),
    /// Start the ranks of a job on this host
    Run(run::Arguments),
    /// Run a PSM, libfabric, MPI or RDMA program on Tagwire's C libraries
    Exec(exec::Arguments),
    /// List this user's endpoints, or show what a live process's are waiting for
    Inspect(inspect::Arguments),
    /// Show the fingerprint of the key that hosts share, or make, print or install one
    Key(key::Arguments),
    /// List the PCI NICs, and whether each can be used
    Devices(nics::devices::Arguments),
    /// Take a NIC from the kernel and set it aside for the device `auto`
    Bind(nics::bind::Arguments),
    /// Give a NIC back to the driver that it had
    Unbind(nics::unbind::Arguments),
    /// Drive a NIC for many processes, which then share it and its address
    Serve(serve::Arguments),
    /// Explain what keeps a NIC from being used, and how to mend it
    Doctor(nics::doctor::Arguments),
}

fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Perf(arguments) => perf::run(arguments),
        Command::Run(arguments) => match run::run(arguments) {
            Ok(status) => return status,
            Err(error) => Err(error),
        },
        Command::Exec(arguments) => exec::run(arguments),
        Command::Inspect(arguments) => inspect::run(arguments),
        Command::Key(arguments) => key::run(arguments),
        Command::Devices(arguments) => nics::devices::run(arguments),
        Command::Bind(arguments) => nics::bind::run(arguments),
        Command::Unbind(arguments) => nics::unbind::run(arguments),
        Command::Serve(arguments) => serve::run(arguments),
        Command::Doctor(arguments) => nics::doctor::run(arguments),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == ErrorKind::BrokenPipe) {
        return READER_LEFT.into();
    }
    remark(format_args!("tagwire: {error}"));
    error.downcast_ref().map_or(ExitCode::FAILURE, exec::NotStarted::status)
}

/// Prints a line of a command's result.
fn print(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{line}")
}

/// Prints a line on standard error. The command goes on even if nobody reads it.
fn remark(line: impl Display) {
    // One write, so that the lines of two processes do not mix.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    fn assert_explained(command: &clap::Command) {
        assert!(command.get_about().is_some(), "{command} has no help");
        for argument in command.get_arguments() {
            assert!(argument.get_help().is_some(), "{command} {} has no help", argument.get_id());
        }
        command.get_subcommands().for_each(assert_explained);
    }

    #[test]
    fn every_command_and_argument_has_help() {
        let command = super::Arguments::command();
        assert_explained(&command);
        command.debug_assert();
    }
}
