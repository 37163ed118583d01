//! Real processes, which are killed, stopped, forked, flooded, crowded and confined.
#![allow(unsafe_code)]

#[path = "../common/child.rs"]
mod child;
#[path = "../common/mod.rs"]
mod common;
mod confined;
mod crowd;
mod death;
mod delivery;
mod futures;
mod limits;
mod liveness;
mod memory;
mod network;
mod settings;
