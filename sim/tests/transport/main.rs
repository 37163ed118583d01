//! The network transport, through its contexts: in virtual time, and on real carriers.

mod devices;
mod flow;
mod icmp;
mod links;
mod log;
mod memory;
mod moves;
mod paths;
mod security;
mod seeded;
