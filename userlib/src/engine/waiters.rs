//! The threads whose waits have become long, for `tagwire inspect` to show.

use std::time::Instant;

use crate::arena::Id;
use crate::{Match, Peer};

/// What a thread waits for.
#[derive(Clone, Copy, Debug)]
pub enum Wait {
    Operation(Id),
    AnyRequest,
    Probe(Match),
    /// Room to send a copy to this peer.
    Room(Peer),
    Connection(Peer),
    Queue,
    /// This counter to reach this threshold.
    Counter(Id, u64),
    /// The delivery of what was sent, before a link or the endpoint closes.
    Delivery,
    /// This queue pair's peer to answer.
    Handshake(u32),
    /// A request at a listener.
    Caller,
    /// An event of an event channel.
    Event,
    /// Whatever happens, after which the program looks for itself.
    News,
}

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub thread: u32,
    pub since: Instant,
    pub what: Wait,
}
