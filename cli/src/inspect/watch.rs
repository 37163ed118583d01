//! Rates, from the counters of one snapshot and the next.

use std::collections::HashMap;
use std::io;
use std::time::Instant;

use serde::Serialize;
use tagwire::inspect::{Counters, Snapshot};
use tagwire_driver::log::printable;

use super::asking::Report;
use super::{Arguments, gather, print_json};
use crate::{print, remark};

const HEADING: [&str; 9] = [
    "PID",
    "OUT PKT/s",
    "OUT MB/s",
    "IN PKT/s",
    "IN MB/s",
    "RETRANS/s",
    "POSTED",
    "UNMATCHED",
    "PENDING",
];

#[derive(Serialize)]
struct Rates<'a> {
    pid: u32,
    address: &'a str,
    seconds: f64,
    sent_packets_per_s: f64,
    sent_bytes_per_s: f64,
    received_packets_per_s: f64,
    received_bytes_per_s: f64,
    retransmitted_per_s: f64,
    receives: usize,
    messages: usize,
    pending: usize,
}

impl<'a> Rates<'a> {
    /// By the endpoint's own clock, which a slow answer does not skew.
    fn between(pid: u32, before: &Snapshot, now: &'a Snapshot) -> Self {
        let seconds = now.seconds - before.seconds;
        let rate = |count: fn(&Counters) -> u64| {
            count(&now.counters).saturating_sub(count(&before.counters)) as f64 / seconds
        };
        Self {
            pid,
            address: &now.address,
            seconds,
            sent_packets_per_s: rate(|it| it.sent_packets),
            sent_bytes_per_s: rate(|it| it.sent_bytes),
            received_packets_per_s: rate(|it| it.received_packets),
            received_bytes_per_s: rate(|it| it.received_bytes),
            retransmitted_per_s: rate(|it| it.retransmitted),
            receives: now.receives.total,
            messages: now.messages.total,
            pending: now.pending.total,
        }
    }

    fn cells(&self) -> [String; 9] {
        [
            self.pid.to_string(),
            format!("{:.0}", self.sent_packets_per_s),
            format!("{:.2}", self.sent_bytes_per_s / 1e6),
            format!("{:.0}", self.received_packets_per_s),
            format!("{:.2}", self.received_bytes_per_s / 1e6),
            format!("{:.0}", self.retransmitted_per_s),
            self.receives.to_string(),
            self.messages.to_string(),
            self.pending.to_string(),
        ]
    }
}

/// Its columns are fixed, as later lines must fit under the heading.
fn print_line(cells: [String; 9], address: &str) -> io::Result<()> {
    print(printable(&(cells.map(|cell| format!("{cell:>9}  ")).concat() + address)))
}

/// Goes on from the first `reports`, until the process has gone or the count is reached.
pub fn run(mut reports: Vec<Report>, arguments: &Arguments) -> io::Result<()> {
    let &Arguments { pid, json, interval, count, timeout, .. } = arguments;
    if !json {
        print_line(HEADING.map(String::from), "ADDRESS")?;
    }
    let (mut earlier, mut asked) = (HashMap::new(), Instant::now());
    for _ in 0..count.unwrap_or(usize::MAX) {
        // One that has missed a turn keeps its last snapshot.
        earlier
            .retain(|(pid, _), _| reports.iter().any(|it| it.pid == *pid && !it.errors.is_empty()));
        for Report { pid, endpoints, .. } in reports {
            earlier.extend(endpoints.into_iter().map(|it| ((pid, it.address.clone()), it)));
        }
        std::thread::sleep(interval.saturating_sub(asked.elapsed()));
        asked = Instant::now();
        let Ok(now) = gather(pid, timeout) else { break };
        reports = now;
        for Report { pid, endpoints, errors, .. } in &reports {
            errors.iter().for_each(|error| remark(printable(&format!("process {pid}: {error}"))));
            for now in endpoints {
                let Some(before) = earlier.get(&(*pid, now.address.clone())) else { continue };
                let rates = Rates::between(*pid, before, now);
                match json {
                    true => print_json(serde_json::to_string(&rates)?)?,
                    false => print_line(rates.cells(), rates.address)?,
                }
            }
        }
    }
    Ok(())
}
