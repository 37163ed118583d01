//! Finds the quicker of two ways to copy, and notices when that changes.
//!
//! What a copy costs depends on where the last one left those cache lines. So a challenger is timed
//! only once it has been through the whole of a link's share of the pool.

/// The bytes that a method copies before it is timed.
const WARM_UP: usize = 3 << 19;
/// The bytes between two challenges: after a change, and at most.
const SHORTEST_REIGN: usize = 8 << 20;
const LONGEST_REIGN: usize = 64 << 20;
/// The copies that are timed. Their median counts, as any one may be interrupted.
const SAMPLES: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    String,
    Loop,
}

pub struct Contest {
    /// How to make the next copy.
    pub method: Method,
    /// The bytes until copies are timed again.
    untimed: usize,
    reign: usize,
    /// The holder's time, while its challenger runs.
    to_beat: Option<u32>,
    times: [u32; SAMPLES],
    timed: usize,
}

impl Contest {
    pub const fn new() -> Self {
        Self {
            method: Method::String,
            untimed: WARM_UP,
            reign: SHORTEST_REIGN,
            to_beat: None,
            times: [0; SAMPLES],
            timed: 0,
        }
    }

    /// Counts a copy of `len` bytes, and tells whether to time it and [`report`](Self::report).
    #[inline]
    pub fn is_timed(&mut self, len: usize) -> bool {
        self.untimed = self.untimed.saturating_sub(len);
        self.untimed == 0
    }

    /// Takes the last copy's time for a mebibyte.
    pub fn report(&mut self, time: u32) {
        self.times[self.timed] = time;
        self.timed = (self.timed + 1) % SAMPLES;
        if self.timed != 0 {
            return;
        }
        let time = *self.times.select_nth_unstable(SAMPLES / 2).1;
        let is_loop = self.method == Method::Loop;
        let Some(to_beat) = self.to_beat.take() else {
            self.method = if is_loop { Method::String } else { Method::Loop };
            (self.to_beat, self.untimed) = (Some(time), WARM_UP);
            return;
        };
        let (by_loop, by_string) = if is_loop { (time, to_beat) } else { (to_beat, time) };
        // A close result goes to the loop: a string move also costs the program, whose buffer it
        // may leave outside the cache.
        let winner = if by_string < by_loop - by_loop / 32 { Method::String } else { Method::Loop };
        self.reign = match winner == self.method {
            true => SHORTEST_REIGN,
            false => LONGEST_REIGN.min(2 * self.reign),
        };
        (self.method, self.untimed) = (winner, self.reign);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LEN: usize = 32 << 10;

    /// The hundredths of a gibibyte that go by the loop. `time` is also told whether the method has
    /// been in use for a mebibyte.
    fn by_loop(contest: &mut Contest, time: impl Fn(Method, bool) -> u32) -> usize {
        let (copies, mut last, mut streak) = ((1 << 30) / LEN, contest.method, 0);
        let copy = |_: &usize| {
            streak = if contest.method == last { streak + LEN } else { 0 };
            last = contest.method;
            if contest.is_timed(LEN) {
                contest.report(time(last, streak >= 1 << 20));
            }
            last == Method::Loop
        };
        100 * (0..copies).filter(copy).count() / copies
    }

    #[test]
    fn the_quicker_method_does_nearly_all_the_copies_and_a_change_is_noticed() {
        let contest = &mut Contest::new();
        assert!(by_loop(contest, |method, _| [30, 20][method as usize]) >= 95);
        assert!(by_loop(contest, |method, _| [20, 30][method as usize]) <= 10);
        assert!(by_loop(contest, |method, _| [200, 204][method as usize]) >= 90);
    }

    #[test]
    fn a_method_that_is_slow_only_after_the_other_still_wins() {
        let time = |method, is_warm| if is_warm { [30, 20][method as usize] } else { 60 };
        assert!(by_loop(&mut Contest::new(), time) >= 95);
    }
}
