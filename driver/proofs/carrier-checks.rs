//! The two ends of `scripts/proofs/carriers`.
//!
//! `carrier-checks DEVICE` echoes every payload, asleep in between, until it is killed.
//! `carrier-checks DEVICE PEER` has payloads of all sizes echoed, and prints what came of it.

use std::collections::BTreeSet;
use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tagwire_driver::Locator;
use tagwire_driver::net::carrier::{self, AnyCarrier, Arrival, Carrier, Datagram};
use tagwire_os::wait_readable;

const PATIENCE: Duration = Duration::from_secs(60);
const RESEND_AFTER: Duration = Duration::from_millis(500);

type Outcome<T> = Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    run().map_err(|error| eprintln!("{error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run() -> Outcome<()> {
    let mut arguments = std::env::args().skip(1);
    let device = arguments.next().ok_or("usage: carrier-checks DEVICE [PEER]")?;
    let mut carrier = carrier::open(device.parse()?)?.ok_or("no network device")?;
    let Some(peer) = arguments.next() else { return echo(&mut carrier) };
    println!("{}", probe(&mut carrier, peer.parse()?)?);
    Ok(())
}

fn send(carrier: &mut AnyCarrier, payloads: &[(Locator, Vec<u8>)]) {
    let datagrams = payloads.iter().map(|(to, payload)| Datagram { to: *to, payload });
    carrier.send(&datagrams.collect::<Vec<_>>());
}

fn receive(
    carrier: &mut AnyCarrier,
    limit: Option<Duration>,
    deliver: impl FnMut(Arrival<'_>),
) -> Outcome<()> {
    carrier.arm();
    if carrier.receive(deliver)? == 0 {
        wait_readable([carrier.descriptor()], limit);
    }
    Ok(())
}

fn echo(carrier: &mut AnyCarrier) -> Outcome<()> {
    println!("{}", carrier.local());
    loop {
        let mut payloads = Vec::new();
        receive(carrier, None, |arrival| {
            if let Arrival::Payload(from, payload, _) = arrival {
                payloads.push((from, payload.to_vec()));
            }
        })?;
        send(carrier, &payloads);
    }
}

/// Payload `index`, whose first byte that is. Most are as long as can be, to make a train.
fn payload(index: u8, longest: usize) -> Vec<u8> {
    let len = if index < 24 { 1 + usize::from(index).pow(2) } else { longest };
    (0..len).map(|at| index.wrapping_add((at * 7 + at / 256) as u8)).collect()
}

fn probe(carrier: &mut AnyCarrier, peer: Locator) -> Outcome<String> {
    let (start, mut missing) = (Instant::now(), (0..64).collect::<BTreeSet<u8>>());
    let (mut longest, mut verdict) = (carrier.max_payload(peer.ip()), None);
    let mut narrowed = None;
    while start.elapsed() < PATIENCE {
        longest = narrowed.unwrap_or(longest);
        let sent = Instant::now();
        send(
            carrier,
            &missing.iter().map(|&index| (peer, payload(index, longest))).collect::<Vec<_>>(),
        );
        while let Some(left) = RESEND_AFTER.checked_sub(sent.elapsed()) {
            receive(carrier, Some(left), |arrival| match arrival {
                Arrival::Payload(from, bytes, _) => match bytes.first() {
                    Some(index) if from == peer && *bytes == payload(*index, longest) => {
                        _ = missing.remove(index)
                    }
                    _ => verdict = Some(format!("{} wrong bytes from {from}", bytes.len())),
                },
                Arrival::Narrowed(_, _, fits) => narrowed = Some(fits),
                Arrival::Refused(to, _) => verdict = Some(format!("{to} refused")),
                Arrival::Unreachable(to, _) => verdict = Some(format!("{to} unreachable")),
            })?;
            if verdict.is_some() || missing.is_empty() {
                return Ok(verdict.unwrap_or(format!("echoed up to {longest} bytes")));
            }
        }
    }
    Err(format!("no echo of {missing:?}").into())
}
