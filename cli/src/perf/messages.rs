//! Latency, rate and bandwidth by size, between two processes.

use indicatif::{ProgressBar, ProgressStyle};
use tagwire::{Address, Endpoint, MAX_ACTIVE_PAYLOAD, MAX_ATOMIC};
use tagwire_benches::{Leader, Loop, Placement};
use tagwire_driver::DeviceSpec;

use super::report::{Report, Row, describe_size};
use crate::values::{self, DEVICE_HELP};
use crate::{Outcome, print, remark};

const NOTES: &str = "\
It starts a second process, pins the two to a core each, and checks the data that they move. \
Latency is half a round trip, or a whole remote access. Each figure is the median of seven batches.

Examples:
  tagwire perf --sizes 8,4k,1M
  tagwire perf rma --devices udp:127.0.0.1 udp:127.0.0.1
  TAGWIRE_DEVICE=udp:eth0 tagwire perf --listen             # on one machine
  TAGWIRE_DEVICE=udp:eth0 tagwire perf --connect ADDRESS    # on another";

const SIZES: [usize; 10] =
    [8, 64, 256, 1 << 10, 4 << 10, 16_000, 64 << 10, 256 << 10, 1 << 20, 4 << 20];

/// One word of `--sizes`.
type Sizes = Vec<usize>;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = format!("{NOTES}\n\n{DEVICE_HELP}"))]
pub struct Arguments {
    /// The sizes to measure, such as 8,4096,4k,4KiB,1M [default: from 8 B to 4 MiB, or for
    /// active messages and atomics to their limit]
    #[arg(long, visible_alias = "size", num_args = 1.., allow_negative_numbers = true)]
    #[arg(value_parser = values::sizes)]
    sizes: Vec<Sizes>,

    /// Take the buffers from Tagwire's own allocator
    #[arg(long)]
    shared: bool,

    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,

    /// Run one side on each of these devices, with TAGWIRE_LOCAL=off
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    devices: Vec<DeviceSpec>,

    /// Print this side's address, and serve one run by --connect
    #[arg(long, conflicts_with_all = ["devices", "connect", "sizes", "shared", "json"])]
    listen: bool,

    /// Measure against the side that --listen started: what it printed, or HOST:PORT
    #[arg(long, value_name = "ADDRESS", conflicts_with = "devices", value_parser = values::addresses)]
    connect: Option<Addresses>,
}

/// Under a name of its own, clap takes it for one value.
type Addresses = Vec<Address>;

/// What to measure: for each name, a loop for latency and one for rate and bandwidth.
pub struct Suite {
    groups: &'static [(&'static str, Loop, Loop)],
    longest: usize,
    /// Each size is a multiple of this.
    element: usize,
}

pub const MESSAGES: Suite =
    Suite { groups: &[("", Loop::PingPong, Loop::Stream)], longest: usize::MAX, element: 1 };
pub const ACTIVE: Suite = Suite {
    groups: &[("", Loop::ActivePingPong, Loop::ActiveStream)],
    longest: MAX_ACTIVE_PAYLOAD,
    element: 1,
};
pub const REMOTE: Suite = Suite {
    groups: &[("write_", Loop::Write, Loop::WriteStream), ("read_", Loop::Read, Loop::ReadStream)],
    longest: usize::MAX,
    element: 1,
};
pub const ATOMIC: Suite = Suite {
    groups: &[("", Loop::FetchAdd, Loop::FetchAddStream)],
    longest: MAX_ATOMIC,
    element: 8,
};

#[derive(Debug, thiserror::Error)]
enum BadSize {
    #[error("--sizes has {size}, and these messages hold at most {longest} bytes")]
    TooLong { size: usize, longest: usize },
    #[error("--sizes has {size}, and these numbers take {element} bytes each")]
    Uneven { size: usize, element: usize },
}

impl Arguments {
    fn sizes(&self, &Suite { longest, element, .. }: &Suite) -> Result<Sizes, BadSize> {
        self.sizes.iter().for_each(|list| values::explain_doubt(list));
        let given = self.sizes.concat();
        match given.iter().find(|&&size| size > longest || size % element != 0) {
            Some(&size) if size > longest => Err(BadSize::TooLong { size, longest }),
            Some(&size) => Err(BadSize::Uneven { size, element }),
            None if given.is_empty() => Ok(SIZES.into_iter().filter(|&it| it <= longest).collect()),
            None => Ok(given),
        }
    }

    fn placement(&self) -> Placement {
        match (self.connect.clone(), self.devices.as_slice()) {
            (Some(addresses), _) => Placement::Listener(addresses),
            (None, [ours, theirs]) => Placement::Devices(ours.to_string(), theirs.to_string()),
            (None, _) => Placement::Here,
        }
    }
}

/// The figures of `xdp:` depend on the mode that its driver gave.
fn tell_mode(endpoint: &Endpoint) {
    let device = endpoint.device();
    if device.starts_with("xdp:") {
        remark(format_args!("on {device}"));
    }
}

pub fn run(suite: &Suite, arguments: Arguments) -> Outcome {
    if tagwire_benches::follow_if_started_to()? {
        return Ok(());
    } else if arguments.listen {
        return Ok(tagwire_benches::listen(|endpoint| {
            let address = endpoint.address();
            tell_mode(endpoint);
            // A shell would take the brackets for a pattern.
            let quote = if address.is_ipv6() { "'" } else { "" };
            remark(format_args!(
                "on the other side, run: tagwire perf --connect {quote}{address}{quote}"
            ));
            // The remark has the address too, so the run can do without a reader.
            let _ = print(address);
        })?);
    }
    let sizes = arguments.sizes(suite)?;
    let mut leader = Leader::start(&arguments.placement())?;
    tell_mode(leader.endpoint());
    let mut report = Report::new(suite.groups.iter().map(|group| group.0), arguments.json);

    // It draws only on a terminal, and only between batches.
    let progress = ProgressBar::new(sizes.len() as u64)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} {msg}")?);
    for size in sizes {
        progress.set_message(describe_size(size));
        let mut row = Row::new(size);
        for &(_, single, stream) in suite.groups {
            let mut measure = |kind| leader.measure(kind, size, arguments.shared);
            row.push(measure(single)?, measure(stream)?);
        }
        if let Err(unread) = progress.suspend(|| report.add(row)) {
            leader.finish()?;
            return Err(unread.into());
        }
        progress.inc(1);
    }
    progress.finish_and_clear();
    let stats = leader.endpoint().stats();
    leader.finish()?;
    Ok(report.finish(&stats)?)
}
