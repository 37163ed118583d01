//! Reports as text.

use std::io;

use indicatif::HumanBytes;
use tagwire::inspect::{Budget, Budgets, Counters, Entry, List, Snapshot};
use tagwire_driver::log::printable;

use super::asking::Report;
use super::words::{self, party};
use crate::print;
use crate::table::print_table;

fn say(line: impl AsRef<str>) -> io::Result<()> {
    print(printable(line.as_ref()))
}

fn or_dash(cell: Option<impl ToString>) -> String {
    cell.map_or("-".into(), |cell| cell.to_string())
}

/// One line for each endpoint.
pub fn print_list(reports: &[Report]) -> io::Result<()> {
    let heading = [
        "PID",
        "NAME",
        "RANK",
        "ADDRESS",
        "DEVICES",
        "PEERS",
        "POSTED",
        "UNMATCHED",
        "PENDING",
        "STATE",
    ];
    let rows = reports.iter().flat_map(|report| {
        let row = |it: Option<&Snapshot>, state: String| {
            [
                report.pid.to_string(),
                report.name.clone(),
                or_dash(it.and_then(|it| it.rank).or(report.launcher_rank)),
                or_dash(it.map(|it| &it.address)),
                or_dash(it.map(|it| it.devices.join("+"))),
                or_dash(it.map(|it| it.peers.total)),
                or_dash(it.map(|it| it.receives.total)),
                or_dash(it.map(|it| it.messages.total)),
                or_dash(it.map(|it| it.pending.total)),
                state,
            ]
        };
        let answered = report.endpoints.iter().map(move |it| row(Some(it), state(it)));
        answered.chain(report.errors.iter().map(move |error| row(None, error.clone())))
    });
    print_table("", heading, rows)
}

fn state(endpoint: &Snapshot) -> String {
    let state = match endpoint {
        Snapshot { refers_to: Some(owner), .. } => return format!("holds a port for {owner}"),
        Snapshot { state, .. } if state != "open" => state,
        Snapshot { threads: List { total: 1.., .. }, .. } => "blocked",
        Snapshot { is_polled: true, .. } => "polling",
        _ => "not polling",
    };
    format!("{state}{}", if endpoint.hints.is_empty() { "" } else { "; tags differ" })
}

pub fn print_in_full(report: &Report) -> io::Result<()> {
    for (place, endpoint) in report.endpoints.iter().enumerate() {
        if place > 0 {
            say("")?;
        }
        print_summary(report, endpoint)?;
        if is_unused(endpoint) {
            say("It has had no peer, and nothing is posted.")?;
        } else if endpoint.refers_to.is_none() {
            print_lists(endpoint)?;
            print_figures(endpoint)?;
        }
    }
    Ok(())
}

/// MPI libraries open endpoints that they may never need.
fn is_unused(it: &Snapshot) -> bool {
    let Counters { dropped_corrupt, dropped_foreign, .. } = it.counters;
    let operations = it.receives.total + it.pending.total + it.finished;
    it.peers.total + it.former_peers.total + it.threads.total + operations == 0
        && dropped_corrupt + dropped_foreign == 0
}

fn print_summary(report: &Report, endpoint: &Snapshot) -> io::Result<()> {
    let Snapshot { address, state, .. } = endpoint;
    let rank = match (endpoint.rank.zip(endpoint.size), report.launcher_rank) {
        (Some((rank, size)), _) => format!(", rank {rank} of {size}"),
        (None, rank) => rank.map(|rank| format!(", rank {rank}")).unwrap_or_default(),
    };
    say(format!("Endpoint {address} of process {} ({}){rank}", report.pid, report.name))?;
    let (devices, age) = (endpoint.devices.join(" and "), words::seconds(endpoint.seconds));
    let running = Vec::from_iter(report.running_threads.iter().map(u32::to_string)).join(", ");
    let activity = match endpoint {
        Snapshot { refers_to: Some(owner), .. } => format!("It only holds a port for {owner}."),
        _ if state != "open" => format!("It is {state}."),
        Snapshot { threads: List { total: 1.., .. }, .. } => "The program waits on it.".into(),
        Snapshot { is_polled: false, .. } => "The program is not polling it.".into(),
        _ if running.is_empty() => "The program polls it.".into(),
        _ => format!("The program polls it. Running threads: {running}."),
    };
    say(format!("Opened {age} ago on {devices}. {activity}"))?;
    for hint in &endpoint.hints {
        say("")?;
        words::hint(hint).into_iter().try_for_each(say)?;
    }
    Ok(())
}

fn print_lists(endpoint: &Snapshot) -> io::Result<()> {
    say("")?;
    section("Blocked threads", &endpoint.threads, ["THREAD", "NAME", "FOR", "WAITS FOR"], |it| {
        [it.id.to_string(), or_dash(it.name.as_ref()), words::seconds(it.seconds), words::wait(it)]
    })?;

    let count = |it: &Entry| it.count.to_string();
    let peer = |it: &Entry| party(it.peer.as_ref());
    let stream = |it: &Entry| or_dash(it.stream.as_ref());
    let tag = |it: &Entry| or_dash(words::wanted_tag(it));
    let size = |it: &Entry| or_dash(it.size);
    let state = |it: &Entry| or_dash(it.state.as_ref());
    let heading = ["COUNT", "KIND", "SOURCE", "STREAM", "TAG", "MASK", "SIZE"];
    section("Posted receives", &endpoint.receives, heading, |it| {
        let mask = or_dash(it.mask.map(words::mask));
        [count(it), it.kind.clone(), peer(it), stream(it), tag(it), mask, size(it)]
    })?;
    let heading = ["COUNT", "SOURCE", "STREAM", "TAG", "SIZE", "PAYLOAD"];
    section("Unmatched messages", &endpoint.messages, heading, |it| {
        [count(it), peer(it), stream(it), tag(it), size(it), state(it)]
    })?;
    let heading = ["COUNT", "KIND", "PEER", "STREAM", "TAG", "SIZE", "WAITS FOR"];
    section("Pending sends and transfers", &endpoint.pending, heading, |it| {
        [count(it), it.kind.clone(), peer(it), stream(it), tag(it), size(it), state(it)]
    })?;
    say(format!("Finished and not collected: {}", endpoint.finished))?;

    section("Peers", &endpoint.peers, ["PEER", "THROUGH", "BACKLOG", "STATE"], |it| {
        let here = it.held_here.as_ref().map(|held| format!("; has no room for our {held}"));
        let there = it.held_there.as_ref().map(|held| format!("; we have no room for its {held}"));
        let state = it.state.clone() + &here.unwrap_or_default() + &there.unwrap_or_default();
        [party(Some(&it.peer)), it.through.clone(), it.backlog.to_string(), state]
    })?;
    section("Former peers", &endpoint.former_peers, ["PEER", "CAUSE"], |it| {
        [party(Some(&it.peer)), it.cause.clone()]
    })
}

fn section<T, const N: usize>(
    title: &str,
    list: &List<T>,
    heading: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> io::Result<()> {
    say(format!("{title}: {}", list.total))?;
    if !list.rows.is_empty() {
        print_table("  ", heading, list.rows.iter().map(row))?;
    }
    if list.omitted > 0 { say(format!("  and {} more", list.omitted)) } else { Ok(()) }
}

fn print_figures(endpoint: &Snapshot) -> io::Result<()> {
    let Budgets { unexpected_bytes, announcements, spill_bytes, request_bytes } = endpoint.budgets;
    let bytes = |Budget { used, limit }| [used, limit].map(|it| HumanBytes(it as u64).to_string());
    let rows = [
        ("unmatched messages", bytes(unexpected_bytes)),
        ("announcements", [announcements.used, announcements.limit].map(|it| it.to_string())),
        ("bounce buffer", bytes(spill_bytes)),
        ("unhandled requests", bytes(request_bytes)),
    ];
    say("Budgets:")?;
    let rows = rows.into_iter().map(|(name, [used, limit])| [name.into(), used, limit]);
    print_table("  ", ["FOR", "USED", "LIMIT"], rows)?;

    let it @ Counters { sent_packets, received_packets, retransmitted, .. } = endpoint.counters;
    say(format!(
        "Packets: {sent_packets} sent, {received_packets} received, {retransmitted} retransmitted"
    ))?;
    say(format!(
        "Dropped: {} corrupt, {} foreign, {} duplicate, {} for lack of room",
        it.dropped_corrupt, it.dropped_foreign, it.dropped_duplicate, it.dropped_for_room
    ))
}
