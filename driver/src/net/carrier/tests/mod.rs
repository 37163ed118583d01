//! What every carrier must do, and the helpers to see it.

mod ethernet;
mod ipv6;
mod udp;

use std::time::{Duration, Instant};

use tagwire_os::wait_readable;

use super::hints::Fate;
use super::{AnyCarrier, Arrival, Carrier, Datagram};
use crate::Locator;

const PATIENCE: Duration = Duration::from_secs(20);

/// An [`Arrival`] that owns its bytes.
#[derive(Debug, PartialEq)]
enum Seen {
    Payload(Locator, Vec<u8>),
    Hint(Fate, Locator, Vec<u8>),
}

fn hint(fate: Fate, to: Locator, quote: &[u8]) -> Seen {
    Seen::Hint(fate, to, quote.to_vec())
}

fn open(name: &str) -> AnyCarrier {
    super::open(name.parse().unwrap()).unwrap().unwrap()
}

fn refusal(name: &str) -> String {
    super::open(name.parse().unwrap()).unwrap_err().to_string()
}

fn datagram(to: Locator, payload: &[u8]) -> Datagram<'_> {
    Datagram { to, payload }
}

fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| (seed * 31 + index * 7 + index / 256) as u8).collect()
}

fn poll(carrier: &mut impl Carrier) -> Vec<Seen> {
    let mut seen = Vec::new();
    let count = carrier.receive(|arrival| {
        seen.push(match arrival {
            Arrival::Payload(from, payload, _) => Seen::Payload(from, payload.to_vec()),
            Arrival::Refused(to, quote) => Seen::Hint(Fate::Refused, to, quote.to_vec()),
            Arrival::Unreachable(to, quote) => Seen::Hint(Fate::Unreachable, to, quote.to_vec()),
            Arrival::Narrowed(to, quote, longest) => {
                Seen::Hint(Fate::Narrowed(longest), to, quote.to_vec())
            }
        });
    });
    assert_eq!(count.unwrap(), seen.len());
    seen
}

/// Gathers what `step` finds until there are `count`.
fn gather<T>(count: usize, mut step: impl FnMut() -> Vec<T>) -> Vec<T> {
    let (start, mut seen) = (Instant::now(), Vec::new());
    while seen.len() < count {
        assert!(start.elapsed() < PATIENCE, "only {} of {count} came", seen.len());
        seen.extend(step());
        std::thread::yield_now();
    }
    seen
}

fn is_readable(carrier: &impl Carrier, wait: Duration) -> bool {
    wait_readable([carrier.descriptor()], Some(wait))[0]
}

/// Sends payloads of these sizes as one batch, and checks that just those arrive, in order.
fn deliver(from: &mut impl Carrier, to: &mut impl Carrier, sizes: &[usize]) {
    let payloads: Vec<_> =
        sizes.iter().enumerate().map(|(seed, &len)| pattern(seed, len)).collect();
    let batch: Vec<_> = payloads.iter().map(|payload| datagram(to.local(), payload)).collect();
    let mut taken = 0;
    let seen = gather(sizes.len(), || {
        taken += from.send(&batch[taken..]);
        assert_eq!(poll(from), []);
        poll(to)
    });
    let sent = payloads.iter().map(|payload| Seen::Payload(from.local(), payload.clone()));
    assert!(sent.eq(seen), "the payloads of {sizes:?} bytes changed on the way");
}

fn keeps_bytes_and_boundaries(a: &mut impl Carrier, b: &mut impl Carrier) {
    let longest = a.max_payload(b.local().ip());
    deliver(a, b, &[0]);
    deliver(b, a, &[longest]);
    deliver(a, b, &(0..70).collect::<Vec<_>>());
    deliver(a, b, &[1000, 1000, 1000, 10, 10, 1000, 1001, 0, 0, 700, 700, 0, longest, 1]);
    deliver(b, a, &[longest.min(1472); 50]);
    deliver(b, a, &[40; 150]);
}

fn wakes_only_when_armed(a: &mut impl Carrier, b: &mut impl Carrier) {
    deliver(a, b, &[1]);
    for _ in 0..3 {
        assert_eq!(a.send(&[datagram(b.local(), b"polled")]), 1);
        assert!(!is_readable(b, Duration::from_millis(5)));
        gather(1, || poll(b));
        b.arm();
        assert_eq!(poll(b), []);
        assert!(!is_readable(b, Duration::ZERO));
        assert_eq!(a.send(&[datagram(b.local(), b"armed")]), 1);
        assert!(is_readable(b, PATIENCE));
        b.disarm();
        assert!(!is_readable(b, Duration::ZERO));
        assert_eq!(gather(1, || poll(b)), [Seen::Payload(a.local(), b"armed".to_vec())]);
    }
}

/// Opens a capture in a new file, runs `traffic`, and returns the frames in it.
fn captured(traffic: impl FnOnce(super::capture::Capture)) -> Vec<Vec<u8>> {
    let path = std::env::temp_dir().join(format!("tagwire-{}.pcap", tagwire_os::random().unwrap()));
    drop(super::capture::Capture::open(&path).unwrap());
    traffic(super::capture::Capture::open(&path).unwrap());
    let file = std::fs::read(&path).unwrap();
    std::fs::write(&path, "notes").unwrap();
    let error = super::capture::Capture::open(&path).unwrap_err();
    assert!(error.to_string().contains("a new file"));
    assert_eq!(std::fs::read(&path).unwrap(), b"notes");
    std::fs::remove_file(&path).unwrap();
    assert_eq!(file[..8], [0x4d, 0x3c, 0xb2, 0xa1, 2, 0, 4, 0]);
    let mut rest = &file[24..];
    std::iter::from_fn(|| {
        let len = u32::from_le_bytes(rest.split_off(..16)?[8..12].try_into().unwrap());
        Some(rest.split_off(..len as usize).unwrap().to_vec())
    })
    .collect()
}
