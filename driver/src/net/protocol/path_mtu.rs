//! Finds the longest packet that a path takes, with no help from ICMP (RFC 8899).
//!
//! A link starts with the longest that its devices take. If a long packet is lost again and again
//! while short ones arrive, the link falls back to a length that is safe. While it has data to
//! send, it then probes: first the old length, in case that was bad luck, and then by halves.

use super::connection::Connection;
use super::wire::LINK_HEADER;
use super::{MICROSECOND, Nanos};
use crate::net::carrier::MIN_PAYLOAD;

/// What nearly every path takes, tunnels included.
const BASE: usize = 1200;

/// A length is too long when this many probes of it are lost in a row.
const PROBES: u8 = 3;

/// A search ends this near to the limit.
const PRECISION: usize = 8;

/// How long after a search the next begins, in case the path has widened.
const REST: Nanos = 600_000_000 * MICROSECOND;

/// What a link knows while its packets are shorter than its devices allow.
#[derive(Debug)]
pub struct Search {
    /// The longest packet that the devices take.
    ceiling: usize,
    /// The longest that is not known to fail, and the one being tried.
    limit: usize,
    trying: usize,
    failures: u8,
    /// When to send the next probe, unless one is on its way.
    probe_at: Option<Nanos>,
    /// The congestion window has paid for losses that may have been the black hole's.
    is_owed_window: bool,
}

impl Search {
    fn new(ceiling: usize, probe_at: Nanos) -> Self {
        let probe_at = Some(probe_at);
        Self {
            ceiling,
            limit: ceiling,
            trying: ceiling,
            failures: 0,
            probe_at,
            is_owed_window: false,
        }
    }

    /// Takes in the fate of a probe, and gives the longest packet that is known to pass.
    fn advance(&mut self, has_arrived: bool, passes: usize, now: Nanos) -> usize {
        self.probe_at = Some(now);
        self.failures += 1;
        let passes = match has_arrived {
            true => passes.max(self.trying),
            false if self.failures < PROBES => return passes,
            false => {
                self.limit = self.trying - 1;
                passes
            }
        };
        (self.trying, self.failures) = ((passes + self.limit).div_ceil(2), 0);
        if self.limit < passes + PRECISION {
            *self = Self::new(self.ceiling, now + REST);
        }
        passes
    }
}

impl Connection {
    /// The carrier says that the path takes no packet longer than `longest`.
    pub fn narrow(&mut self, longest: usize, now: Nanos) {
        if longest < self.max_packet && self.is_established() {
            self.search.get_or_insert_with(|| Search::new(self.max_packet, now + REST).into());
        }
        self.max_packet = self.max_packet.min(longest);
    }

    /// Call before sending: falls back from a black hole, and queues a probe if one is due.
    #[inline]
    pub fn mind_path(&mut self, now: Nanos) {
        if self.flight.swallowed > 0 || self.search.is_some() {
            self.search_path(now);
        }
    }

    #[cold]
    fn search_path(&mut self, now: Nanos) {
        let body = usize::from(std::mem::take(&mut self.flight.swallowed));
        let lost = self.max_packet.min(LINK_HEADER + body);
        if lost > MIN_PAYLOAD {
            log!(DEBUG, "packets of {lost} bytes vanish on the path to {}", self.peer);
            let search =
                self.search.get_or_insert_with(|| Search::new(self.max_packet, now).into());
            search.probe_at = search.probe_at.map(|_| now);
            search.is_owed_window = true;
            self.flight.try_anew(now);
            self.max_packet = if lost > BASE { BASE } else { MIN_PAYLOAD };
        }
        let Some(search) = &mut self.search else { return };
        if let Some(has_arrived) = self.send_queue.take_probe_fate() {
            self.max_packet = search.advance(has_arrived, self.max_packet, now);
            if search.limit < search.ceiling && std::mem::take(&mut search.is_owed_window) {
                self.flight.restart_window();
            }
        }
        if self.max_packet >= search.ceiling {
            self.search = None;
        } else if self.send_queue.has_data() && search.probe_at.take_if(|at| *at <= now).is_some() {
            self.send_queue.push_probe(search.trying - LINK_HEADER);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_ends_just_under_the_limit_after_few_probes() {
        for (ceiling, limit) in [(1472, 1472), (1472, 1372), (1472, BASE), (65_507, 8972)] {
            let (mut search, mut passes, mut probes) = (Search::new(ceiling, 0), BASE, 0);
            while search.probe_at == Some(0) {
                passes = search.advance(search.trying <= limit, passes, 0);
                probes += 1;
            }
            assert!(passes <= limit && limit < passes + PRECISION, "{passes} for {limit}");
            assert!(probes <= if limit == ceiling { 1 } else { 42 }, "{probes} for {limit}");
        }
    }
}
