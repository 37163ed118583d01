//! Seeded runs. `TAGWIRE_SEEDS=FIRST..END` chooses others.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

use tagwire_driver::values;
use tagwire_sim::stream::{Path, goodput};
use tagwire_sim::{Conditions, MILLISECOND, chaos};

fn for_seeds<T>(usual: Range<u64>, run: impl Fn(u64) -> T + RefUnwindSafe) -> Vec<T> {
    let chosen = std::env::var("TAGWIRE_SEEDS").ok().filter(|text| !text.trim().is_empty());
    let seeds = chosen.map_or(usual, |text| values::range(&text).expect("TAGWIRE_SEEDS"));
    let failed = |seed: u64| format!("repeat this with TAGWIRE_SEEDS={seed}..{}", seed + 1);
    seeds
        .map(|seed| catch_unwind(|| run(seed)).unwrap_or_else(|_| panic!("{}", failed(seed))))
        .collect()
}

#[test]
fn every_message_arrives_once_whole_and_in_order_or_its_peer_is_reported() {
    let outcomes = for_seeds(0..45, chaos::run);
    assert!(outcomes.iter().all(|outcome| outcome.messages > 200 && outcome.transfers > 0));
    let sum = |part: fn(&chaos::Outcome) -> u64| outcomes.iter().map(part).sum::<u64>();
    let (messages, failures) = (sum(|run| run.messages), sum(|run| run.failures as u64));
    println!("{messages} messages, {} packets, {failures} links down", sum(|run| run.packets));
}

#[test]
fn an_outage_during_the_handshake_is_not_taken_for_the_round_trip() {
    // Its path then narrows in silence, which takes many tries to find.
    assert_eq!(chaos::run(222).failures, 0);
}

#[test]
fn a_seed_gives_the_same_run_whatever_keys_the_handshakes_draw() {
    (0..3).for_each(|seed| assert_eq!(chaos::run(seed), chaos::run(seed)));
}

// Virtual time does not depend on the machine's load, so these two can assert a speed.

#[test]
fn a_little_loss_costs_little() {
    let at = |loss| {
        let conditions = Conditions { loss, ..Conditions::default() };
        goodput(1, conditions, Path::Eager, 1, 4 * MILLISECOND)[0]
    };
    let (clean, lossy) = (at(0.0), at(0.01));
    assert!(clean > 22.0 && lossy > 0.9 * clean, "{lossy} of {clean} Gb/s");
}

#[test]
fn many_senders_share_one_receiver() {
    let shares = goodput(1, Conditions::default(), Path::Eager, 32, 12 * MILLISECOND);
    let total: f64 = shares.iter().sum();
    assert!(total > 0.85 * 25.0 && shares.iter().all(|&one| one > total / 64.0), "{shares:?}");
}
