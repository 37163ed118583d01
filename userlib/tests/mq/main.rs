//! One suite for every kind of device.
//!
//! Each test runs on `emu`, `udp:`, and a clean and a faulty `emu-eth`. If the variables `NIC_A`
//! and `NIC_B` name two devices that reach each other, it runs between those instead. `NETNS_B`
//! may give the path of the second one's network namespace.

mod active;
mod atomics;
mod bed;
#[path = "../common/mod.rs"]
mod common;
mod completion;
mod connections;
mod delivery;
mod discarding;
mod dropping;
mod failure;
mod flood;
mod futures;
mod listening;
mod matching;
mod messages;
mod multi;
#[path = "../../../driver/tests/support/panicking.rs"]
mod panicking;
mod remote;
mod scopes;
mod sleeping;
mod subscriber;
mod threads;
mod values;
