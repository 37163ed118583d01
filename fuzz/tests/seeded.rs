//! Each target on random inputs. `TAGWIRE_SEEDS=FIRST..END` chooses others.

use std::panic;

use tagwire_driver::values;
use tagwire_fuzz::TARGETS;

fn run(target: &str, runs: u64) {
    // Nobody joins an endpoint's helper thread to hear of its panic.
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        usual(panic);
        if std::thread::current().name() == Some("tagwire") {
            std::process::abort();
        }
    }));
    let chosen = std::env::var("TAGWIRE_SEEDS").ok().filter(|text| !text.trim().is_empty());
    let seeds = chosen.map_or(0..runs, |text| values::range(&text).expect("TAGWIRE_SEEDS"));
    let (_, play) = TARGETS.into_iter().find(|&(name, _)| name == target).unwrap();
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let longest = random.choice([12, 600, 600]).unwrap();
        let input = Vec::from_iter((0..random.usize(..longest)).map(|_| random.u8(..)));
        let outcome = panic::catch_unwind(|| play(&input));
        assert!(outcome.is_ok(), "repeat this with TAGWIRE_SEEDS={seed}..{}", seed + 1);
    }
}

macro_rules! seeded {
    ($($target:ident: $runs:literal),*) => {
        const _: () = assert!([$($runs),*].len() == TARGETS.len(), "a target has no seeded run");
        $(
            #[test]
            fn $target() {
                run(stringify!($target), $runs);
            }
        )*
    };
}

seeded!(
    packets: 300, calls: 150, stranger: 300, frames: 100, frames6: 50, handshake: 300, rings: 150,
    service: 40, headers: 150, names: 3000, record: 3000
);
