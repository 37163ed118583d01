//! Checks both queues against the plainest model: two lists, searched from the front.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Arrive(Key),
    Post(Pattern, bool),
    Probe(Pattern),
    Cancel(usize),
    /// Puts back a message that a receive had taken.
    Restore(usize),
}

impl Message for (Key, u64) {
    fn key(&self) -> Key {
        self.0
    }

    fn sequence(&self) -> u64 {
        self.1
    }
}

fn key() -> impl Strategy<Value = Key> {
    [0..8u64, 0..2u64, 1..4u64].prop_map(Key)
}

fn pattern() -> impl Strategy<Value = Pattern> {
    // 32 masks, which is more than there are tables for.
    let mask = prop_oneof![(0..8u64, 0..2u64, any::<bool>()), Just((!0, !0, true))];
    (key(), mask).prop_map(|(Key([tag, label, source]), (tag_mask, label_mask, is_directed))| {
        Pattern::new([tag, label, tag_mask, label_mask], if is_directed { source } else { 0 })
    })
}

fn step(arrivals: u32) -> impl Strategy<Value = Step> {
    prop_oneof![
        arrivals => key().prop_map(Step::Arrive),
        10 => (pattern(), prop::bool::weighted(0.02)).prop_map(|(p, stays)| Step::Post(p, stays)),
        4 => pattern().prop_map(Step::Probe),
        1 => any::<usize>().prop_map(Step::Cancel),
        2 => any::<usize>().prop_map(Step::Restore),
    ]
}

fn accepts(pattern: &Pattern, key: Key) -> bool {
    (0..3).all(|word| (key.0[word] ^ pattern.key.0[word]) & pattern.mask.0[word] == 0)
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn queues_agree_with_linear_lists(steps in (4..20u32).prop_flat_map(|n| prop::collection::vec(step(n), 0..400))) {
        let (mut posted, mut unexpected) = (Posted::default(), Unexpected::default());
        let (mut receives, mut messages) = (Vec::<(u32, bool)>::new(), Vec::new());
        let (mut patterns, mut taken) = ([Pattern::default(); 400], Vec::new());
        for (number, step) in (1..).zip(steps) {
            match step {
                Step::Arrive(key) => {
                    let first = receives.iter().position(|it| accepts(&patterns[it.0 as usize], key));
                    prop_assert_eq!(posted.take(key, |it| patterns[it as usize]), first.map(|at| receives[at].0));
                    match first {
                        Some(at) if receives[at].1 => {}
                        Some(at) => {
                            receives.remove(at);
                            taken.push((key, number));
                        }
                        None => {
                            *unexpected.push().1 = (key, number);
                            messages.push((key, number));
                        }
                    }
                }
                Step::Post(pattern, _) | Step::Probe(pattern) => {
                    let first = messages.iter().position(|&(key, _)| accepts(&pattern, key));
                    let place = unexpected.find(pattern);
                    prop_assert_eq!(place.and_then(|place| unexpected.get(place)), first.map(|at| &messages[at]));
                    let Step::Post(_, stays) = step else { continue };
                    if let (Some(place), Some(at)) = (place, first) {
                        taken.push(messages[at]);
                        prop_assert_eq!(*unexpected.remove(place), messages.remove(at));
                        continue;
                    }
                    let free = (0..).find(|&id| receives.iter().all(|receive| receive.0 != id)).unwrap();
                    patterns[free as usize] = pattern;
                    let pattern_of = |it: u32| patterns[it as usize];
                    if stays { posted.push_staying(free, pattern_of) } else { posted.push(free, pattern_of) }
                    receives.push((free, stays));
                }
                Step::Cancel(choice) if !receives.is_empty() => {
                    posted.remove(receives.remove(choice % receives.len()).0, |it| patterns[it as usize]);
                }
                Step::Restore(choice) if !taken.is_empty() => {
                    let message = taken.swap_remove(choice % taken.len());
                    unexpected.restore(message);
                    messages.insert(messages.partition_point(|it| it.1 < message.1), message);
                }
                Step::Cancel(_) | Step::Restore(_) => {}
            }
        }
    }
}

#[test]
fn more_receives_than_the_ring_holds_keep_their_order() {
    let (mut posted, pattern_of) = (Posted::default(), |_| Pattern::new([1, 2, !0, !0], 3));
    (0..1000).for_each(|receive| posted.push(receive, pattern_of));
    assert!(std::iter::from_fn(|| posted.take(Key([1, 2, 3]), pattern_of)).eq(0..1000));
}

#[test]
fn entries_that_stay_are_not_passed_for_ever() {
    let (mut posted, looks) = (Posted::default(), std::cell::Cell::new(0));
    let pattern_of = |receive: u32| {
        looks.set(looks.get() + 1);
        Pattern::new([receive.into(), 0, !0, !0], 1)
    };
    (0..20).for_each(|receive| posted.push(receive, pattern_of));
    for _ in 0..1000 {
        posted.push(20, pattern_of);
        assert_eq!(posted.take(Key([20, 0, 1]), pattern_of), Some(20));
    }
    assert!(looks.get() < 3000, "{}", looks.get());
}
