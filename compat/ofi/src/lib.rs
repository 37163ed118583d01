//! The libfabric provider `tagwire`: one library for libfabric 1.17 and 2.x.
//!
//! | libfabric | `tagwire` |
//! |---|---|
//! | Domain | `Endpoint` |
//! | Endpoint | A number, carried in the tag's high bits and in region keys |
//! | Scalable endpoint, shared receive context | A run of numbers |
//! | Passive endpoint | An `Endpoint` of its own, with a `Listener` |
//! | Connected endpoint | An endpoint with one address, and a `Connection` for its events |
//! | Completion queue, counter | `Queue`, `Counter` |
//! | Memory region | A `Region` for each endpoint of the domain |
//! | Address vector | A table of `Peer`s, each connected when it is needed (`route`) |
//!
//! So the endpoints of a domain share queues, counters and triggers with no lock of this crate's.
//! Start at `provider`, and follow a message through `endpoint::calls`, `endpoint::transmit` and
//! `cq`.
//!
//! Functions that C calls take references wherever the manual requires a valid pointer to one
//! object, and `Option`s of them where it is the program that supplies it.

mod abi;
mod av;
mod chunks;
mod counter;
mod cq;
mod domain;
mod endpoint;
mod entries;
mod eq;
mod errno;
mod fabric;
mod faults;
mod info;
mod label;
mod libfabric;
mod mr;
mod name;
mod numbers;
mod object;
mod open_mpi;
mod passive;
mod provider;
mod raw;
mod route;
mod settings;
mod sources;
mod table;
mod waiting;
