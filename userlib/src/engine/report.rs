//! What the engine holds, copied out for `tagwire inspect` a bounded piece at a time.
//!
//! An [`Item`] has no room for a payload, immediate data or a key, so none can be shown.

use std::ops::Range;

use tagwire_driver::Port;
use tagwire_driver::context::{Contexts, Link};

pub use super::flow::REQUEST_BUDGET;
use super::mq::{Arrival, Body};
use super::operation::{Operation, Stage, Target};
use super::waiters::Wait;
use super::{Engine, flow};
use crate::arena::Id;
use crate::header::{Channel, Packet};
use crate::{Address, Kind, Peer, Tag};

/// A receive, a message or another operation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Item {
    pub kind: &'static str,
    /// `None` for any.
    pub peer: Option<Address>,
    pub channel: Option<Channel>,
    pub tag: Option<Tag>,
    pub mask: Option<Tag>,
    pub size: Option<usize>,
    /// What it waits for, or where a message's bytes are.
    pub state: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct PeerItem {
    pub address: Address,
    pub is_local: bool,
    pub is_up: bool,
    pub backlog: usize,
    /// The backpressure from it, and on it.
    pub theirs: Option<&'static str>,
    pub ours: Option<&'static str>,
}

/// What lies in some slots of the engine's tables.
#[derive(Debug, Default)]
pub struct Piece {
    pub peers: Vec<PeerItem>,
    pub receives: Vec<(Item, usize)>,
    pub messages: Vec<Item>,
    pub pending: Vec<Item>,
    pub finished: usize,
    pub is_last: bool,
}

/// The name of a matching space.
pub fn stream_name(channel: Channel) -> String {
    match channel {
        Channel::TAGGED => "tagged".into(),
        Channel::UNTAGGED => "untagged".into(),
        Channel::WORLD => "split world".into(),
        Channel::COLLECTIVE => "collective".into(),
        Channel(number) => format!("queue pair {number}"),
    }
}

impl Item {
    fn of(kind: &'static str, peer: Peer) -> Self {
        Self { kind, peer: (peer != Peer::ANY).then_some(peer.address), ..Self::default() }
    }

    fn message(kind: &'static str, peer: Peer, packet: Packet) -> Self {
        let channel = packet.channel();
        // A queue pair's tags are not the program's, and hold the keys of datagrams.
        let has_tag = matches!(channel, Channel::TAGGED | Channel::WORLD);
        Self { channel: Some(channel), tag: has_tag.then(|| packet.tag()), ..Self::of(kind, peer) }
    }

    /// For a packet that is [wanted](Packet::wanted).
    fn wanted(kind: &'static str, peer: Peer, packet: Packet) -> Self {
        let item = Self::message(kind, peer, packet);
        let Packet([.., low, high]) = packet;
        Self { mask: item.tag.map(|_| Tag { low, high: high as u32 }), ..item }
    }

    fn arrival(arrival: &Arrival) -> Self {
        let state = match arrival.body {
            Body::Here | Body::Held(..) => "here",
            Body::Announced(_) => "with the sender",
            Body::Lost(_) => "lost with the sender",
        };
        let item = Self::message("message", arrival.peer, arrival.packet);
        Self { size: Some(arrival.len()), state: Some(state), ..item }
    }

    fn operation(operation: &Operation) -> Self {
        let Operation { kind, peer, packet, stage, .. } = *operation;
        let is_unmatched = matches!(stage, Stage::Deferred | Stage::Posted);
        let item = match kind {
            Kind::Receive if is_unmatched => Self::wanted("receive", peer, packet),
            Kind::Receive => Self::message("receive", peer, packet),
            Kind::MultiReceive => Self::wanted("multi-receive", peer, packet),
            Kind::Send if operation.target == Target::Bounced => {
                Self::message("buffered send", peer, packet)
            }
            Kind::Send if operation.awaits_ack && !packet.wants_receipt() => {
                Self::message("synchronous send", peer, packet)
            }
            Kind::Send => Self::message("send", peer, packet),
            // Where a message has its tag, these have a region's key.
            Kind::Read => Self::of("read", peer),
            Kind::Write => Self::of("write", peer),
            Kind::Atomic => Self::of("atomic", peer),
            Kind::RemoteRead => Self::of("peer's read", peer),
            Kind::RemoteWrite => Self::of("peer's write", peer),
            Kind::Active => Self::of("active message", peer),
            Kind::Fence => Self::of("fence", peer),
            Kind::Probe => Self::of("probe", peer),
        };
        Self { size: Some(operation.len), ..item }
    }
}

/// What is held back by `flags`.
fn backpressure(flags: u8) -> Option<&'static str> {
    match (flags & flow::STOP != 0, flags & flow::ANNOUNCE != 0, flags & flow::HOLD_REQUESTS != 0) {
        (true, _, true) => Some("messages and requests"),
        (true, _, false) => Some("messages"),
        (false, true, true) => Some("payloads and requests"),
        (false, true, false) => Some("payloads"),
        (false, false, true) => Some("requests"),
        (false, false, false) => None,
    }
}

impl Engine {
    /// Copies out these slots of each table.
    pub fn report(&mut self, slots: Range<usize>) -> Piece {
        let mut piece = Piece::default();
        let links = self.parts.transport.peers.links();
        let used = slots.start..slots.end.min(links);
        piece.peers.extend(used.filter_map(|link| self.report_peer(Link(link as u32))));

        let waiting = self.parts.mq.waiting();
        let arrivals = slots.clone().filter_map(|place| waiting.get(place as u32));
        piece.messages.extend(arrivals.map(Item::arrival));

        let shared = &self.parts.connections.shared;
        for (_, queue) in shared.within(slots.clone()).filter(|(_, it)| !it.receives.is_empty()) {
            piece.receives.push((Item::of("shared receive", Peer::ANY), queue.receives.len()));
        }

        let operations = &self.parts.transport.done.operations;
        let tables = [links, waiting.capacity(), shared.capacity(), operations.capacity()];
        piece.is_last = tables.into_iter().all(|len| len <= slots.end);
        // What a held receive fetches is listed as a message.
        let listed = operations.within(slots).filter(|(_, it)| it.target != Target::Held);
        for id in Vec::from_iter(listed.map(|(id, _)| id)) {
            let operation = &self.parts.transport.done.operations[id];
            match operation.stage {
                Stage::Done => piece.finished += 1,
                Stage::Posted => piece.receives.push((Item::operation(operation), 1)),
                _ => piece.pending.extend(self.report_operation(id)),
            }
        }
        piece
    }

    fn report_peer(&mut self, link: Link) -> Option<PeerItem> {
        let peer = self.parts.transport.peers.at(link)?.peer;
        let theirs = backpressure(self.flags_of(peer));
        let state = self.parts.transport.peers.on(link);
        Some(PeerItem {
            address: peer.address,
            is_local: Port::is_local(link),
            is_up: state.is_up,
            backlog: state.backlog.len(),
            theirs,
            ours: backpressure(state.flow.flags()),
        })
    }

    /// The peer's backpressure. The device refuses a send until new flags have been read, and that
    /// is how a ready link learns of them. So they are read only where a flush will read them again.
    fn flags_of(&mut self, peer: Peer) -> u8 {
        let peers = &mut self.parts.transport.peers;
        let is_held = !peers.is_ready(peer) && peers.get(peer).is_some_and(|state| state.is_up);
        if is_held { self.port.signal(peer.link()) } else { 0 }
    }

    fn report_operation(&mut self, id: Id) -> Option<Item> {
        let operation = self.parts.transport.done.operations.view(id)?;
        let (item, Operation { kind, peer, packet, stage, target, .. }) =
            (Item::operation(operation), operation);
        let state = match (*stage, *kind) {
            (Stage::Posted | Stage::Done, _) => return Some(item),
            (Stage::Deferred, _) if *target == Target::Pair => "its turn on its queue pair",
            (Stage::Deferred, _) => "a counter to start it",
            (Stage::Queued, kind) => self.obstacle(*peer, kind),
            (Stage::Sent, Kind::Send) if !packet.wants_receipt() => "a matching receive",
            (Stage::Sent, _) => "the peer's answer",
            (Stage::Expecting, _) => "earlier transfers to end",
            (Stage::Moving, _) => "its transfer to end",
        };
        Some(Item { state: Some(state), ..item })
    }

    /// Why something of this kind has not left for `peer`.
    fn obstacle(&mut self, peer: Peer, kind: Kind) -> &'static str {
        let flags = self.flags_of(peer);
        if !self.parts.transport.peers.get(peer).is_some_and(|state| state.is_up) {
            "the connection"
        } else if kind == Kind::Fence {
            "earlier operations to end"
        } else if flags & flow::STOP != 0 {
            "room in the peer's budget"
        } else if flags & flow::HOLD_REQUESTS != 0 {
            "the peer to handle earlier requests"
        } else {
            "room on the link"
        }
    }

    /// What a thread waits for: in words, or as an item, or as words that end with the item's peer.
    pub fn report_wait(&mut self, wait: Wait) -> (String, Option<Item>) {
        let with = |peer| Some(Item::of("peer", peer));
        let (words, item) = match wait {
            Wait::Operation(id) => ("an operation", self.report_operation(id)),
            Wait::Probe(it) => ("a message", Some(Item::wanted("probe", it.source, it.packet))),
            Wait::Room(peer) => ("room to send to", with(peer)),
            Wait::Connection(peer) => ("a connection to", with(peer)),
            Wait::AnyRequest => ("any request to finish", None),
            Wait::Queue => ("a completion on a queue", None),
            Wait::Delivery => ("its sends to be delivered, to close or disconnect", None),
            Wait::Caller => ("a caller at a listener", None),
            Wait::Event => ("an event on a channel", None),
            Wait::News => ("a completion or another event", None),
            Wait::Handshake(number) => return (format!("the peer of queue pair {number}"), None),
            Wait::Counter(id, threshold) => {
                let counts = self.done().counters.states.view(id).map(|state| state.counts);
                let now = counts.map_or(0, |it| it.successes.saturating_add(it.errors));
                return (format!("a counter at {now} to reach {threshold}"), None);
            }
        };
        (words.into(), item)
    }
}
