//! Fuzz targets for each of Tagwire's parsers.
//!
//! Random bytes would stop at the first check. So each target makes real traffic or text, and its
//! input says how to alter that. `cargo test` plays seeded inputs, and `scripts/proofs/fuzz` lets
//! libFuzzer choose them.

mod frames;
mod frames6;
mod headers;
mod input;
mod local;
mod service;
mod station;
mod text;

/// Plays one input. It panics if the code under test does, or breaks a promise.
pub type Target = fn(&[u8]);

/// Every target, by name.
pub const TARGETS: [(&str, Target); 11] = [
    ("packets", tagwire_sim::fuzz::run),
    ("calls", tagwire_sim::fuzz::calls),
    ("stranger", tagwire_sim::fuzz::stranger),
    ("frames", frames::run),
    ("frames6", frames6::run),
    ("handshake", local::handshake),
    ("rings", local::rings),
    ("service", service::run),
    ("headers", headers::run),
    ("names", text::names),
    ("record", text::record),
];

/// For what should come at once, on however slow a machine.
const LONG: std::time::Duration = std::time::Duration::from_secs(30);

/// Runs `step` until it returns `true`.
#[track_caller]
fn until(mut step: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !step() {
        assert!(start.elapsed() < LONG, "it hangs");
        std::thread::yield_now();
    }
}
