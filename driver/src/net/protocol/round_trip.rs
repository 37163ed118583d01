//! The round trip, and the timeout that follows it.

use super::{ACK_DELAY, MICROSECOND, Nanos};

/// The least allowance for jitter: about what it takes to wake a sleeping peer.
const MIN_JITTER: Nanos = 50 * MICROSECOND;

/// A path is long from this round trip on: it leaves the data centre.
pub const LONG_PATH: Nanos = 1000 * MICROSECOND;

/// Estimates as in RFC 6298. Before the first sample all are zero but `latest`.
#[derive(Debug, Default)]
pub struct RoundTrip {
    pub smoothed: Nanos,
    pub least: Nanos,
    pub latest: Nanos,
    variation: Nanos,
}

impl RoundTrip {
    #[inline]
    pub fn sample(&mut self, time: Nanos) {
        let time = time.max(1);
        if self.smoothed == 0 {
            *self = Self { smoothed: time, least: time, latest: time, variation: time / 2 };
        }
        self.variation = (3 * self.variation + self.smoothed.abs_diff(time)) / 4;
        self.smoothed = (7 * self.smoothed + time) / 8;
        // A thread that is preempted after reading the clock makes one sample too short.
        self.least = self.least.min(time.max(self.latest));
        self.latest = time;
    }

    /// Takes in the time of the handshake. That is only a bound: it may include repeats, an outage,
    /// or a peer that was busy with other calls.
    pub fn begin(&mut self, time: Nanos) {
        self.latest = time;
    }

    /// The least round trip, or the bound if there has been no sample.
    #[inline]
    fn best_known(&self) -> Nanos {
        if self.smoothed == 0 { self.latest } else { self.least }
    }

    /// Like [`is_long`](Self::is_long), for a side that may never have had a sample.
    pub fn may_be_long(&self) -> bool {
        self.best_known() >= LONG_PATH
    }

    #[inline]
    pub fn is_long(&self) -> bool {
        self.least >= LONG_PATH
    }

    /// How long to wait for an answer. It doubles with every second of `misses`, up to `ceiling`:
    /// any faster, and senders that lose a few packets in a row would starve behind the others.
    #[inline]
    pub fn timeout(&self, misses: u8, ceiling: Nanos) -> Nanos {
        let first = match self.smoothed {
            0 => 2 * self.latest + MIN_JITTER + ACK_DELAY,
            smoothed => {
                smoothed + (4 * self.variation).max(MIN_JITTER).max(smoothed / 4) + ACK_DELAY
            }
        };
        // A long path needs more, but a stray sample must leave room for many tries.
        let ceiling = (2 * self.best_known()).clamp(ceiling, ceiling.saturating_mul(4));
        first.saturating_mul(1 << (misses.min(40) / 2)).min(ceiling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_timeout_follows_the_round_trip_and_backs_off_to_a_ceiling() {
        let mut round_trip = RoundTrip::default();
        for time in [20 * MICROSECOND, 5000 * MICROSECOND] {
            (0..200).for_each(|_| round_trip.sample(time));
            let timeout = round_trip.timeout(0, Nanos::MAX);
            assert!(timeout > time && timeout <= time + MIN_JITTER.max(time / 4) + ACK_DELAY);
            assert_eq!(round_trip.timeout(6, Nanos::MAX), 8 * timeout);
            assert_eq!(round_trip.timeout(u8::MAX, 9 * timeout), 9 * timeout);
        }
    }
}
