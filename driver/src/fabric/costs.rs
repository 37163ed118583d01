//! Chooses between two copies through the pool and one by the kernel, by timing both.
//!
//! Which is quicker depends on the processor, on how far apart the cores are and on the length.
//! Each side times its own copies, and the receiver's figures reach the sender in the ticket.

use std::time::Instant;

/// A shorter transfer is always staged.
const SHORTEST: usize = 64 << 10;
/// Lengths from there on fall into classes by their logarithm.
const CLASSES: usize = 8;
/// From this length on, a buffer does not stay in one core's own cache.
pub const BEYOND_CACHE: usize = 2 << 20;
/// One transfer in so many goes the way that seems slower, to keep its figure fresh. That costs
/// the next few too, whose buffers it has moved between the caches.
const TRIAL_PERIOD: u32 = 256;
/// A cost is the nanoseconds for 64 KiB, in this many bits. Zero stands for none yet.
const COST_BITS: u32 = 24;
const MAX_COST: u64 = (1 << COST_BITS) - 1;

/// A copy that one side makes.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    IntoPool,
    OutOfPool,
    Pull,
}

/// The time that some of a transfer's copies took.
#[derive(Clone, Copy, Debug, Default)]
pub struct Meter {
    nanoseconds: u64,
    bytes: u64,
}

impl Meter {
    /// Whether to time the staged piece at `offset`. The clock is too dear to read for all.
    pub fn samples(offset: u64) -> bool {
        offset / (SHORTEST as u64 / 2) % 4 == 1
    }

    pub fn add(&mut self, start: Instant, bytes: usize) {
        self.nanoseconds += start.elapsed().as_nanos() as u64;
        self.bytes = self.bytes.saturating_add(bytes as u64);
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Class {
    costs: [u32; 3],
    transfers: u32,
}

/// What one link's copies cost this side.
#[derive(Debug, Default)]
pub struct Costs([Class; CLASSES]);

impl Costs {
    fn class(&mut self, len: usize) -> Option<&mut Class> {
        Some(&mut self.0[((len / SHORTEST).checked_ilog2()? as usize).min(CLASSES - 1)])
    }

    /// Learns from a transfer of `len` bytes. A page fault or a preemption only ever adds time,
    /// so a cost falls at once and rises slowly.
    pub fn learn(&mut self, step: Step, len: usize, meter: Meter) {
        let sample = (meter.nanoseconds << 16).checked_div(meter.bytes);
        let (Some(class), Some(sample)) = (self.class(len), sample) else { return };
        let (cost, sample) = (&mut class.costs[step as usize], sample.clamp(1, MAX_COST) as u32);
        *cost = if *cost == 0 || sample < *cost {
            sample
        } else {
            *cost + (sample - *cost).min(*cost) / 4
        };
    }

    /// The receiver's figures for `len` bytes, for the sender's [`should_pull`](Self::should_pull).
    pub fn quote(&mut self, len: usize) -> u64 {
        let [_, out_of_pool, pull] = self.class(len).map_or([0; 3], |class| class.costs);
        u64::from(out_of_pool) | u64::from(pull) << COST_BITS
    }

    /// Whether the receiver should pull the next `len` bytes. The two staged copies run side by
    /// side, unless this core `is_busy` with other transfers.
    pub fn should_pull(&mut self, len: usize, quote: u64, is_busy: bool) -> bool {
        let Some(class) = self.class(len) else { return false };
        let into_pool = u64::from(class.costs[Step::IntoPool as usize]);
        let (out_of_pool, pull) = (quote & MAX_COST, quote >> COST_BITS & MAX_COST);
        let staged = if is_busy { into_pool + out_of_pool } else { into_pool.max(out_of_pool) };
        // Each way costs more than its time. After a pull the sender must win back the cache lines of
        // its buffer, if those fit its cache. If not, a busy core's staging also evicts what does.
        let is_cached = len < BEYOND_CACHE >> u32::from(is_busy);
        let pull = pull + if is_cached { pull / 4 } else { 0 };
        let staged = staged + if is_busy && !is_cached { staged / 3 } else { 0 };
        let is_quicker = pull != 0 && pull < staged;
        class.transfers = class.transfers.wrapping_add(1);
        let is_trial = [2, 4, 16].contains(&class.transfers) || class.transfers % TRIAL_PERIOD == 0;
        is_quicker != is_trial
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The pulls among 2,560 transfers, where the steps take these times.
    fn pulls(sides: &mut [Costs; 2], times: [u64; 3], is_busy: bool) -> usize {
        let ([sender, receiver], len) = (sides, 1 << 20);
        let meter = |step| Meter { nanoseconds: times[step as usize], bytes: 1 << 16 };
        let transfer = |_: &usize| {
            let is_pulled = sender.should_pull(len, receiver.quote(len), is_busy);
            if is_pulled {
                receiver.learn(Step::Pull, len, meter(Step::Pull));
            } else {
                sender.learn(Step::IntoPool, len, meter(Step::IntoPool));
                receiver.learn(Step::OutOfPool, len, meter(Step::OutOfPool));
            }
            is_pulled
        };
        (0..2560).filter(transfer).count()
    }

    #[test]
    fn the_choice_follows_the_times_and_the_load() {
        let sides = &mut Default::default();
        assert!(pulls(sides, [1000, 1000, 1500], false) < 15);
        assert!(pulls(sides, [1000, 1000, 1500], true) > 2545);
        assert!(pulls(sides, [1000, 1000, 2200], true) > 2545);
        assert!(pulls(sides, [1000, 1000, 5000], true) < 15);
        assert!(pulls(sides, [1000, 1000, 500], false) > 2240);
        assert!(!sides[0].should_pull(SHORTEST - 1, 1 << COST_BITS | MAX_COST, true));
    }
}
