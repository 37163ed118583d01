//! The parts of a snapshot, in words.

use tagwire::inspect::{Bits, Entry, Hint, Party, Thread};

const EXACT: Bits = Bits((1 << 96) - 1);

/// The 32-bit words from the highest that is not zero. MPI keeps one field in each.
fn words(Bits(bits): Bits) -> Vec<u32> {
    let count = (128 - bits.leading_zeros()).div_ceil(32).max(1);
    (0..count).rev().map(|word| (bits >> (32 * word)) as u32).collect()
}

pub fn hex(bits: Bits) -> String {
    let words = words(bits);
    let rest = words[1..].iter().map(|word| format!("_{word:08x}"));
    format!("{:#x}{}", words[0], rest.collect::<String>())
}

/// In decimal and hex. Past 64 bits nobody means it as one number, so each word is given alone.
pub fn tag(bits: Bits) -> String {
    let decimal = match u64::try_from(bits.0) {
        Ok(number) => number.to_string(),
        Err(_) => Vec::from_iter(words(bits).iter().map(u32::to_string)).join(":"),
    };
    format!("{decimal} ({})", hex(bits))
}

/// What a receive's tag is, if any bit of it counts.
pub fn wanted_tag(entry: &Entry) -> Option<String> {
    entry.tag.map(|bits| if entry.mask == Some(Bits(0)) { "any".into() } else { tag(bits) })
}

pub fn mask(bits: Bits) -> String {
    if bits == EXACT { "exact".into() } else { hex(bits) }
}

pub fn party(party: Option<&Party>) -> String {
    match party {
        Some(Party { address, rank: Some(rank) }) => format!("rank {rank} ({address})"),
        Some(Party { address, .. }) => address.clone(),
        None => "any".into(),
    }
}

pub fn seconds(seconds: f64) -> String {
    match seconds {
        ..120.0 => format!("{seconds:.1} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

/// What a blocked thread waits for.
pub fn wait(thread: &Thread) -> String {
    let Some(entry) = &thread.subject else { return thread.waits_for.clone() };
    let (kind, peer) = (entry.kind.as_str(), party(entry.peer.as_ref()));
    let start = match kind {
        "peer" => format!("{} {peer}", thread.waits_for),
        "receive" | "multi-receive" | "probe" | "read" => format!("{kind} from {peer}"),
        _ => format!("{kind} to {peer}"),
    };
    let parts = [
        Some(start),
        entry.stream.clone().filter(|stream| stream != "tagged"),
        wanted_tag(entry).map(|tag| format!("tag {tag}")),
        entry.mask.filter(|&it| it != EXACT && it != Bits(0)).map(|it| format!("mask {}", hex(it))),
        entry.size.map(|size| format!("{size} bytes")),
        entry.state.as_ref().map(|state| format!("which needs {state}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// A hint, line by line.
pub fn hint(Hint { receive, message, differing }: &Hint) -> Vec<String> {
    let [wanted, sent] = [receive, message].map(|it| it.tag.unwrap_or(Bits(0)));
    let (kind, peer) = (&receive.kind, party(message.peer.as_ref()));
    let stream = message.stream.as_ref().filter(|&stream| stream != "tagged");
    let stream = stream.map(|stream| format!(" ({stream})")).unwrap_or_default();
    let source = if receive.peer.is_none() { " from any peer" } else { "" };
    let mask = receive.mask.filter(|&it| it != EXACT).map(|it| format!(" under mask {}", hex(it)));
    let mut lines = vec![
        format!("Hint: a {kind} and a message from {peer} differ only in tag{stream}."),
        format!("  The {kind} wants {}{}{source}.", tag(wanted), mask.unwrap_or_default()),
        format!("  The message has {}.", tag(sent)),
    ];
    // Where a library has packed more into the tag, this is the program's own part.
    let shift = differing.0.trailing_zeros().min(95) / 32 * 32;
    if differing.0 >> shift >> 32 == 0 && (wanted.0 | sent.0) >> 32 != 0 {
        let [wanted, sent] = [wanted, sent].map(|Bits(bits)| (bits >> shift) as u32);
        lines
            .push(format!("  They differ in bits {shift} to {}: {wanted} and {sent}.", shift + 31));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_is_given_in_decimal_and_hex() {
        let expected = ["0 (0x0)", "4294967322 (0x1_0000001a)", "3:0:26 (0x3_00000000_0000001a)"];
        assert_eq!([0, 1 << 32 | 26, 3 << 64 | 26].map(|bits| tag(Bits(bits))), expected);
    }
}
