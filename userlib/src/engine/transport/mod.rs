//! The links to peers: what waits to be sent on each, and what each is owed.
//!
//! The port is busy while it delivers an arrival, so answers are queued here, and
//! [`Transport::flush`] sends them once the poll is over.

pub mod parting;
pub mod peers;
mod rendezvous;
mod send;

use tagwire_driver::Port;
use tagwire_driver::context::{Cause, Contexts, Link};

use self::peers::{Answer, PeerState, Peers};
pub use self::send::{HANDSHAKE, SHORT_READ};
use super::completion::Completions;
use super::flow::{self, FlowControl};
use super::operation::{Stage, Target};
use super::recycler::Recycler;
use crate::arena::Id;
use crate::config::Limits;
use crate::header::{self, Channel, Packet};
use crate::{Address, Error, Kind, Peer, Tag};

#[derive(Default)]
pub struct Transport {
    pub done: Completions,
    pub peers: Peers,
    pub flow: FlowControl,
    pub recycler: Recycler,
    /// Links with something to send.
    pending: Vec<Link>,
    /// Peers that have been given a flag.
    flagged: Vec<Peer>,
    /// Links to close.
    pub ended: Vec<(Link, Cause)>,
    /// Operations to complete, once their buffers are back from the device.
    pub to_settle: Vec<(Id, Option<Error>)>,
    /// How often a peer has said that it is alive while we were closing.
    signs_of_life: u64,
    /// No link is made, and no message is kept that no receive is posted for.
    pub is_closing: bool,
    /// Links are ended as they come.
    pub is_closed: bool,
    has_warned: bool,
    /// Where a packet's words are joined to its payload.
    scratch: Vec<u8>,
    /// The endpoint's address, for the log.
    pub name: String,
}

impl Transport {
    pub fn new(address: Address, limits: Limits) -> Self {
        Self { name: address.to_string(), flow: FlowControl::new(limits), ..Self::default() }
    }

    /// Starts connecting. What is sent meanwhile waits in the backlog.
    pub fn connect(&mut self, port: &mut Port, address: Address) -> Result<Peer, Error> {
        if self.is_closing { Err(Error::Closed) } else { self.link_to(port, address) }
    }

    /// The same, even while the endpoint is closing.
    pub fn link_to(&mut self, port: &mut Port, address: Address) -> Result<Peer, Error> {
        if self.is_closed {
            return Err(Error::Closed);
        }
        if let Some(peer) = self.peers.find(address) {
            return Ok(peer);
        }
        log!(DEBUG, "{} connects to {address}", self.name);
        let link = port.connect(address).map_err(|cause| {
            log!(INFO, "{} cannot connect to {address}: {cause}", self.name);
            Error::Peer { address, cause }
        })?;
        Ok(self.peers.adopt(link, address))
    }

    pub fn link_up(&mut self, link: Link, address: Address) {
        self.peers.adopt(link, address);
        if self.is_closed {
            return self.end_link(link, Cause::Disconnected);
        }
        let device = if Port::is_local(link) { "emu" } else { "the network" };
        log!(DEBUG, "{} is connected to {address} through {device}", self.name);
        self.peers.on(link).is_up = true;
        self.mark_pending(link);
    }

    /// Has the engine close a link after this poll.
    #[cold]
    pub fn end_link(&mut self, link: Link, cause: Cause) {
        // A caller's link may end before it was up, and must leave no mark for the next to find.
        if let Some(state) = self.peers.at(link) {
            state.is_broken = true;
            self.peers.set_ready(link, false);
        }
        if self.ended.iter().all(|&(other, _)| other != link) {
            self.ended.push((link, cause));
        }
        self.done.has_work = true;
    }

    /// Closes a link, and gives what was kept for it.
    pub fn remove(&mut self, port: &mut Port, link: Link, cause: Cause) -> Option<PeerState> {
        port.close(link);
        self.pending.retain(|&pending| pending != link);
        let state = self.peers.remove(link, cause)?;
        let (own, peer) = (&self.name, state.peer.address);
        match state.is_up {
            true => log!(DEBUG, "{own} is no longer connected to {peer}: {cause}"),
            false => log!(INFO, "{own} cannot connect to {peer}: {cause}"),
        }
        Some(state)
    }

    pub fn has_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn mark_pending(&mut self, link: Link) {
        if !std::mem::replace(&mut self.peers.on(link).is_pending, true) {
            self.pending.push(link);
        }
        self.done.has_work = true;
    }

    /// Queues a packet for `peer`, unless that connection has ended.
    pub fn answer(&mut self, peer: Peer, packet: Packet, payload: Vec<u8>) {
        if let Some(state) = self.peers.get(peer) {
            state.flow.owed += flow::cost(payload.len());
            state.promised += usize::from(packet.kind() == header::REPLY);
            state.answers.push_back(Answer::Packet(packet, payload));
            self.mark_pending(peer.link());
        }
    }

    /// Tells the sender of `packet` how it fared, if it asked.
    #[inline]
    pub fn acknowledge(&mut self, peer: Peer, packet: Packet, error: Option<Error>) {
        if packet.operation().is_some() {
            self.answer(peer, packet.ack(error), Vec::new());
        }
    }

    /// Ends an operation whose buffer the device does not have, and squares its peer's accounts.
    pub fn finish(&mut self, id: Id, error: Option<Error>) {
        let operation = &mut self.done.operations[id];
        let (kind, peer, packet, target) =
            (operation.kind, operation.peer, operation.packet, operation.target);
        let was_under_way =
            matches!(operation.stage, Stage::Sent | Stage::Expecting | Stage::Moving);
        let verdict = error.or(operation.error());
        let was_promised = operation.is_injected() && operation.stage != Stage::Deferred;
        match kind {
            Kind::Receive if was_under_way => {
                operation.packet = packet.with_operation(None);
                self.acknowledge(peer, packet, verdict);
            }
            Kind::RemoteRead | Kind::RemoteWrite => {
                // Its bytes lie in a region, which may go before the record is read.
                operation.buffer = Default::default();
                let label = operation.options.as_ref().map_or(0, |options| options.label);
                operation.packet = packet.with_tag(Tag { low: 0, high: label }, Channel::TAGGED);
                if kind == Kind::RemoteWrite || error.is_some() {
                    self.acknowledge(peer, packet, error);
                }
                self.repay(peer, flow::cost(0));
            }
            Kind::Read | Kind::Write | Kind::Atomic if was_under_way => {
                self.peers.get(peer).into_iter().for_each(|state| state.accesses -= 1);
            }
            _ if target == Target::Bounced => {
                let bytes = std::mem::take(&mut operation.buffer).into_vec();
                self.flow.bounced_bytes -= flow::operation_cost(bytes.len());
                self.recycler.recycle(bytes);
                self.keep_promise(peer);
            }
            _ => {}
        }
        if kind == Kind::Send && error == Some(Error::Refused) {
            self.note_refusal(peer, packet);
        }
        if was_promised {
            self.keep_promise(peer);
        }
        match error {
            Some(error) => self.done.fail(id, error),
            None => self.done.complete(id),
        }
    }

    #[cold]
    pub fn note_refusal(&mut self, peer: Peer, message: Packet) {
        self.done.strays.note_refusal(peer, message.tag());
        self.done.has_work = true;
    }

    /// Something that was reported complete has left.
    fn keep_promise(&mut self, peer: Peer) {
        if let Some(state) = self.peers.get(peer) {
            state.promised -= 1;
            if state.promised == 0 {
                self.mark_pending(peer.link());
            }
        }
    }

    pub fn settle_later(&mut self, id: Id, error: Option<Error>) {
        self.to_settle.push((id, error));
        self.done.has_work = true;
    }

    /// Call when `peer` has added `len` bytes to the load that `flag` limits.
    pub fn press(&mut self, peer: Peer, flag: u8, len: usize) {
        let Some(PeerState { flow: state, .. }) = self.peers.get(peer) else { return };
        let (before, was_flagged) = (state.flags(), state.is_flagged());
        let outcome = self.flow.press(state, flag, len, self.done.requests());
        if state.is_flagged() && !was_flagged {
            self.flagged.push(peer);
        }
        if outcome.is_err() {
            self.end_link(peer.link(), Cause::Protocol);
        } else if state.flags() != before {
            self.mark_pending(peer.link());
        }
    }

    /// The same for an active message or a remote access.
    #[inline]
    pub fn press_for_request(&mut self, peer: Peer, len: usize) {
        if !FlowControl::is_calm_for(&self.peers.on(peer.link()).flow, self.done.requests()) {
            self.press(peer, flow::HOLD_REQUESTS, len);
        }
    }

    /// Call when an answer to `peer` has left, or an access of its has ended.
    fn repay(&mut self, peer: Peer, cost: usize) {
        if self.peers.get(peer).is_some_and(|state| state.flow.repay(cost)) {
            self.mark_pending(peer.link());
        }
    }

    /// Call when a load has shrunk.
    #[inline]
    pub fn ease(&mut self) {
        if self.flow.ease(self.done.requests()) {
            self.lower_flags();
        }
    }

    #[cold]
    fn lower_flags(&mut self) {
        let mut flagged = std::mem::take(&mut self.flagged);
        flagged.retain(|&peer| {
            let Some(state) = self.peers.get(peer) else { return false };
            state.flow.lower_to(self.flow.raised);
            let is_flagged = state.flow.is_flagged();
            self.mark_pending(peer.link());
            is_flagged
        });
        self.flagged = flagged;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_that_ends_before_it_is_up_does_not_break_the_next() {
        let (mut transport, link) = (Transport::default(), Link(0));
        transport.link_up(Link(1), Address::from_bits(1));
        transport.end_link(link, Cause::Closed);
        transport.peers.remove(link, Cause::Closed);
        transport.link_up(link, Address::from_bits(2));
        assert!(!transport.peers.on(link).is_broken);
    }
}
