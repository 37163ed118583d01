//! The `tagwire` command, as a user runs it.

mod exec;
mod frames;
mod inspect;
mod key;
mod perf;
mod run;
mod serve;
mod usage;
mod world;

use std::process::{Command, Output};

const TAGWIRE: &str = env!("CARGO_BIN_EXE_tagwire");

/// The command, with `arguments` split at spaces.
fn tagwire(arguments: &str) -> Command {
    let mut command = Command::new(TAGWIRE);
    command.args(arguments.split_whitespace()).env_remove("TAGWIRE_DEVICE");
    command
}

/// Checks the exit status, and that each part of `saying` was printed.
#[track_caller]
fn assert_ended(output: Output, status: i32, saying: &[&str]) {
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(status), "{text}");
    assert!(saying.iter().all(|part| text.contains(part)), "expected {saying:?} in: {text}");
}

#[track_caller]
fn assert_ends(command: &mut Command, status: i32, saying: &[&str]) {
    assert_ended(command.output().unwrap(), status, saying);
}
