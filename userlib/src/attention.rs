//! How closely the helper minds an endpoint whose program is not away.
//!
//! A program may make calls, and yet wait for a peer's write by spinning on its own memory. So while
//! remote accesses are left to the helper, it keeps the devices armed. Once they are not, it looks in
//! at growing intervals. A program that polls takes an access before the helper has woken, and so is
//! soon left alone.

use std::time::Duration;

/// Turns for which the devices stay armed. The answers to the program's own accesses take some.
const ARMED_TURNS: u32 = 6;
const SHORTEST_REST: Duration = Duration::from_micros(50);

#[derive(Default)]
pub struct Attention {
    /// The count of accesses that the helper last saw.
    served: u64,
    /// Whether the program has served none since the last turn.
    is_alone: bool,
    turns_left: u32,
    /// `None` once it has grown to the devices' patience.
    rest: Option<Duration>,
    patience: Duration,
}

impl Attention {
    /// Starts a turn, at this count of accesses.
    pub fn begin(&mut self, served: u64, patience: Duration) {
        self.is_alone = std::mem::replace(&mut self.served, served) == served;
        self.turns_left = if self.is_alone { self.turns_left.saturating_sub(1) } else { 0 };
        self.patience = patience;
    }

    /// Notes the count that the turn has reached, and tells whether the program relies on the helper.
    pub fn note(&mut self, served: u64) -> bool {
        if std::mem::replace(&mut self.served, served) != served {
            self.turns_left = if self.is_alone { ARMED_TURNS } else { 0 };
            self.rest = self.rest.filter(|_| !self.is_alone).or(Some(SHORTEST_REST));
        }
        self.turns_left > 0
    }

    /// How long to leave the devices to the program, unless that is as long as ever.
    pub fn rest(&mut self) -> Option<Duration> {
        let rest = self.rest?.min(self.patience);
        (self.turns_left, self.rest) = (0, (rest < self.patience).then(|| rest * 2));
        Some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turn(attention: &mut Attention, before: u64, after: u64) -> bool {
        attention.begin(before, Duration::from_millis(1));
        attention.note(after)
    }

    #[test]
    fn the_helper_stays_while_accesses_are_left_to_it_and_then_backs_off() {
        let mut attention = Attention::default();
        assert!(!turn(&mut attention, 0, 0) && attention.rest().is_none());
        assert!((0..100).all(|count| turn(&mut attention, count, count + 1)));
        let idle_turns = (0..100).take_while(|_| turn(&mut attention, 100, 100)).count();
        assert_eq!(idle_turns as u32, ARMED_TURNS - 1);
        let rests = std::iter::from_fn(|| attention.rest()).map(|rest| rest.as_micros());
        assert_eq!(Vec::from_iter(rests), [50, 100, 200, 400, 800, 1000]);
    }

    #[test]
    fn the_helper_leaves_as_soon_as_the_program_serves_an_access() {
        let mut attention = Attention::default();
        assert!(turn(&mut attention, 0, 1));
        assert!((1..100).all(|count| !turn(&mut attention, 10 * count, 10 * count + 3)));
    }
}
