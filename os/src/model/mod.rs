//! Runs the code of a shared-memory ring, unchanged, under the model checker loom.
//!
//! During a [`race`], each access to a [`SharedFile`](crate::SharedFile) also goes to a shadow that
//! loom can see. An [atomic](crate::atomic) load may then give any value that a weakly ordered
//! processor could, and two copies of one cache line that nothing orders are a failure.
//! At other times all works as it does without this module.
//!
//! A race must take the same steps whenever it is given the same values, so it must not act on the time.

pub(crate) mod atomic;
pub(crate) mod shadow;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// In words. Unoptimised code needs far more than loom's default.
const STACK: usize = 1 << 18;

/// Runs `test` once for each interleaving and reordering of its [`race`]. It tells whether the two
/// sides met, as when one saw the other's message, and they must have in some run.
pub fn check(test: impl Fn() -> bool + Send + Sync + 'static) {
    let (test, have_met) = (Arc::new(test), Arc::new(AtomicBool::new(false)));
    let outcome = Arc::clone(&have_met);
    let mut model = loom::model::Builder::new();
    model.max_branches = 10_000;
    model.check(move || {
        let test = Arc::clone(&test);
        outcome.fetch_or(spawn(move || test()).join().unwrap(), Relaxed);
    });
    assert!(have_met.load(Relaxed), "the two sides never met");
}

/// Within [`check`], runs two sides at once.
pub fn race<A, B: Send + 'static>(
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send + 'static,
) -> (A, B) {
    let _shadow = shadow::start();
    let second = spawn(second);
    (first(), second.join().unwrap())
}

/// Makes light barriers nothing in the next [`race`], which has no heavy one. As fences they
/// could hide the lack of another ordering.
pub fn without_light_barriers() {
    shadow::LIGHT_BARRIERS.set(false);
}

/// What loom takes a light barrier for.
pub(crate) fn light_barrier() {
    if shadow::LIGHT_BARRIERS.get() {
        atomic::model_fence(SeqCst);
    }
}

fn spawn<T: Send + 'static>(
    body: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new().stack_size(STACK).spawn(body).expect("loom has a thread to spare")
}
