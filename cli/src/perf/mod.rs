//! `tagwire perf`.

mod frames;
mod messages;
mod report;

use crate::Outcome;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    measurement: Option<Measurement>,

    #[command(flatten)]
    messages: messages::Arguments,
}

#[derive(clap::Subcommand)]
enum Measurement {
    /// Measure active messages
    Am(messages::Arguments),
    /// Measure remote writes and reads
    Rma(messages::Arguments),
    /// Measure fetch-and-add, on vectors of 64-bit numbers
    Atomic(messages::Arguments),
    /// Send numbered Ethernet frames, check them, and print the rate
    Frames(frames::Arguments),
}

pub fn run(arguments: Arguments) -> Outcome {
    match arguments.measurement {
        None => messages::run(&messages::MESSAGES, arguments.messages),
        Some(Measurement::Am(arguments)) => messages::run(&messages::ACTIVE, arguments),
        Some(Measurement::Rma(arguments)) => messages::run(&messages::REMOTE, arguments),
        Some(Measurement::Atomic(arguments)) => messages::run(&messages::ATOMIC, arguments),
        Some(Measurement::Frames(arguments)) => frames::run(arguments),
    }
}
