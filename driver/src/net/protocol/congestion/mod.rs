//! Congestion control: how many packets the path can take, and how far apart they leave.
//!
//! [`Congestion`] hears of arrivals, losses and marks, and answers with a window and a pause. It
//! knows nothing of packets or links.
//!
//! From Swift (Kumar et al., 2020) it has a target for the delay, pacing, and windows under one
//! packet. But delay alone never shrinks the window: between processes it mostly means that one
//! was busy, and beside TCP it would give the link away. Under the target the window grows fast,
//! and a loss is taken for a bad cable. Over it the window grows slowly, and a loss costs what it
//! costs CUBIC (RFC 9438). On a long path, where a full queue can be too short to show, the window
//! follows CUBIC throughout.

mod cubic;
mod pacer;
#[cfg(test)]
mod tests;

use self::cubic::Cubic;
use self::pacer::Pacer;
use super::round_trip::RoundTrip;
use super::wire::SPAN;
use super::{MICROSECOND, Nanos};

const FIRST_WINDOW: f32 = 16.0;

/// Below one packet, a sender leaves round trips out.
const MIN_WINDOW: f32 = 1.0 / 64.0;

/// A second window must fit the span, to go on sending while a loss is repaired.
const MAX_WINDOW: f32 = (SPAN / 2) as f32;

/// Loss with no queue leaves at least this window.
const LOSSY_WINDOW: f32 = 2.0;

/// With no queue in sight, the window grows by this share of itself in each round trip.
const FREE_GROWTH: f32 = 1.0 / 32.0;

/// Behind a queue it grows by this many packets, times its square root up to 2. If many small windows
/// grew as TCP's do, most packets would be lost; TCP escapes that only by its timeouts of 200 ms. If they
/// grew more slowly, unequal ones would stay so for long.
const QUEUED_GROWTH: f32 = 0.1;

/// On a long path that holds only under this window.
const CROWDED_WINDOW: f32 = 8.0;

/// Delay that is never taken for a queue.
const NOISE: Nanos = 4 * MICROSECOND;

/// From this far over the target, a loss costs all that it costs CUBIC.
const FULL_EXCESS: Nanos = 20 * MICROSECOND;

/// What a mark leaves of the window. It comes before the queue is full (RFC 8511).
const KEPT_AT_MARK: f32 = 0.8;

/// The congestion window, in packets, and the pace.
#[derive(Debug)]
pub struct Congestion {
    window: f32,
    /// The window in whole packets, of which there is at least one.
    packets: u16,
    /// Slow start: until the first loss or mark.
    is_starting: bool,
    /// When the window was last cut. Packets from before then say nothing about the effect.
    cut_at: Nanos,
    /// The window before that, and how many packets have been taken for lost since.
    uncut: f32,
    losses: u16,
    cubic: Cubic,
    pacer: Pacer,
}

impl Default for Congestion {
    fn default() -> Self {
        Self {
            window: FIRST_WINDOW,
            packets: FIRST_WINDOW as u16,
            is_starting: true,
            cut_at: 0,
            uncut: 0.0,
            losses: 0,
            cubic: Cubic::default(),
            pacer: Pacer::default(),
        }
    }
}

impl Congestion {
    /// How many packets may be on the way.
    #[inline]
    pub fn window(&self) -> usize {
        self.packets.into()
    }

    /// A packet leaves, with `flying` ahead of it. Tells until when the next must wait, if it must.
    #[inline]
    pub fn sent(&mut self, flying: usize, now: Nanos, path: &RoundTrip) -> Option<Nanos> {
        (self.window < 1.0 || path.is_long()).then(|| self.pace(flying, now, path))?
    }

    #[inline(never)]
    fn pace(&mut self, flying: usize, now: Nanos, path: &RoundTrip) -> Option<Nanos> {
        let interval = path.smoothed as f32 / self.window;
        if self.window < 1.0 {
            return Some(now + interval as Nanos);
        }
        // Faster than the window, so that late timers do not hold it back.
        let haste = if self.is_starting { 2.0 } else { 1.25 };
        self.pacer.sent((interval / haste) as Nanos, flying == 0, now, path.least)
    }

    /// `count` packets of the `flying` have arrived. The last of them left at `sent_at`.
    #[inline]
    pub fn arrived(&mut self, count: usize, flying: usize, sent_at: Nanos, path: &RoundTrip) {
        // A window that is not in use has not been put to the test.
        if count > 0 && 2 * flying >= self.window() {
            self.grow(count, sent_at, path);
        }
    }

    fn grow(&mut self, count: usize, sent_at: Nanos, path: &RoundTrip) {
        let is_queued = excess(path) > 0;
        let growth = if self.is_starting {
            match (is_queued, path.is_long()) {
                (false, _) => 1.0,
                // As in HyStart++ (RFC 9406), which loses fewer packets in the last round trip.
                (true, true) => 0.25,
                // Senders that start together stay closer to one another.
                (true, false) => 0.1,
            }
        } else if !is_queued && !path.is_long() {
            self.window.recip().clamp(FREE_GROWTH, 1.0).min(self.window / 4.0)
        } else if sent_at < self.cut_at {
            0.0
        } else if is_queued && (self.window < CROWDED_WINDOW || !path.is_long()) {
            let whole = self.window.max(1.0);
            QUEUED_GROWTH * whole.sqrt().min(2.0) / whole
        } else {
            self.cubic.growth(self.window, count, path.smoothed)
        };
        self.set(self.window + growth * count as f32);
    }

    /// A packet that left at `sent_at` is lost.
    pub fn lost(&mut self, sent_at: Nanos, now: Nanos, path: &RoundTrip) {
        let fullness = match path.is_long() {
            true => 1.0,
            false => (excess(path) as f32 / FULL_EXCESS as f32).min(1.0),
        };
        if fullness > 0.0 && sent_at >= self.cut_at {
            let kept = match self.is_starting && !path.is_long() {
                // Whoever got ahead at the start would keep that lead for long.
                true => (path.least as f32 / path.smoothed as f32).clamp(0.2, 0.5),
                false => cubic::KEPT,
            };
            self.cut(1.0 - fullness * (1.0 - kept), now);
        }
        if fullness < 1.0 {
            self.set((self.window - 0.5).max(self.window.min(LOSSY_WINDOW)));
        }
        (self.is_starting, self.losses) = (false, self.losses.saturating_add(1));
    }

    /// A packet that was taken for lost has arrived. If all have, the last cut is undone.
    pub fn found(&mut self) {
        if self.losses == 1 {
            self.set(self.window.max(self.uncut));
        }
        self.losses = self.losses.saturating_sub(1);
    }

    /// A router has marked a packet that left at about `sent_at`.
    pub fn marked(&mut self, sent_at: Nanos, now: Nanos) {
        if sent_at >= self.cut_at {
            self.cut(if self.is_starting { 0.5 } else { KEPT_AT_MARK }, now);
        }
        (self.is_starting, self.uncut) = (false, 0.0);
    }

    fn cut(&mut self, kept: f32, now: Nanos) {
        (self.cut_at, self.uncut, self.losses) = (now, self.window, 0);
        self.set(self.window * kept);
        self.cubic.restart(self.uncut, self.window);
    }

    #[inline]
    fn set(&mut self, window: f32) {
        self.window = window.clamp(MIN_WINDOW, MAX_WINDOW);
        self.packets = (self.window as u16).max(1);
    }
}

/// How far the round trip is over its target.
fn excess(path: &RoundTrip) -> Nanos {
    path.smoothed.saturating_sub(path.least + path.least / 8 + NOISE)
}
