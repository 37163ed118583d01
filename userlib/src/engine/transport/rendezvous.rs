//! RTS, match, CTS, and then the bytes go straight into the posted buffer. Also the answers that
//! end an operation of ours.
//!
//! A handler of packets returns `None` if its packet breaks the protocol.

use tagwire_driver::context::{Contexts, Full, Link, Ticket};
use tagwire_driver::{Loan, Port, View};

use super::Transport;
use super::peers::Answer;
use crate::arena::Id;
use crate::engine::operation::{self, Operation, Stage, Target};
use crate::header::{self, Packet};
use crate::{Error, Kind, Peer};

/// The part of an operation's buffer that the device gets for a transfer.
#[allow(unsafe_code)]
fn lend(operation: &Operation, len: usize) -> Loan {
    // SAFETY: the callers set `is_lent` once the device has the part, and such an operation ends
    // only after the device has given it back, or `Engine::settle` has taken it back. The engine
    // drops its port before its operations, and a device only copies.
    unsafe { operation::part(&operation.buffer, 0, len) }
}

impl Transport {
    /// Has the sender of an RTS send its bytes to the operation that it matched.
    pub fn ask_for_data(&mut self, id: Id) {
        let operation = &mut self.done.operations[id];
        let peer = operation.peer;
        match self.peers.get(peer) {
            None => self.finish(id, Some(self.peers.error(peer))),
            Some(_) if operation.len == 0 => self.finish(id, None),
            Some(state) => {
                operation.stage = Stage::Expecting;
                state.expecting.push_back(id);
                self.mark_pending(peer.link());
            }
        }
    }

    /// Gives waiting receives entries in the device's table, and their senders the keys.
    pub(super) fn open_expected(&mut self, port: &mut Port, link: Link) -> bool {
        let mut opened = false;
        while let Some(&id) = self.peers.on(link).expecting.front() {
            if self.done.operations.view(id).is_some_and(|it| it.stage == Stage::Expecting) {
                let Ok(Ticket([subject, value])) = self.expect(port, link, id) else { break };
                let operation = &mut self.done.operations[id];
                let (peer, sender) = (operation.peer, operation.packet.operation());
                let cts = Packet::new(header::CTS, subject, operation.len as u64).with_value(value);
                // From here on, only a sender that asked for it hears how the transfer ended.
                operation.packet =
                    operation.packet.with_operation(sender.filter(|_| operation.awaits_ack));
                operation.stage = Stage::Moving;
                self.answer(peer, cts.with_operation(sender), Vec::new());
                self.peers.on(link).put_before_transfers();
                opened = true;
            }
            self.peers.on(link).expecting.pop_front();
        }
        opened
    }

    fn expect(&mut self, port: &mut Port, link: Link, id: Id) -> Result<Ticket, Full> {
        let operation = &mut self.done.operations[id];
        let ticket =
            port.expect(link, lend(operation, operation.len), id.to_bits()).map_err(|_| Full)?;
        operation.is_lent = true;
        Ok(ticket)
    }

    /// Opens a long read's buffer to its data, the first time that the read is tried.
    pub(super) fn read_ticket(
        &mut self,
        port: &mut Port,
        link: Link,
        id: Id,
    ) -> Result<Ticket, Full> {
        if let Some(ticket) = self.done.operations[id].options().ticket {
            return Ok(ticket);
        }
        let ticket = self.expect(port, link, id)?;
        self.done.operations[id].options().ticket = Some(ticket);
        Ok(ticket)
    }

    /// The operation of ours that a packet from `peer` answers, if it is still waiting.
    fn answered(&mut self, peer: Peer, packet: Packet) -> Option<(Id, &mut Operation)> {
        let id = packet.operation()?;
        let operation = self.done.operations.get(id)?;
        let is_ours = matches!(
            operation.kind,
            Kind::Send | Kind::Active | Kind::Read | Kind::Write | Kind::Atomic
        );
        let is_waiting = matches!(operation.stage, Stage::Sent | Stage::Moving);
        (is_ours && is_waiting && operation.peer.life() == peer.life()).then_some((id, operation))
    }

    pub fn on_cts(&mut self, peer: Peer, packet: Packet) -> Option<()> {
        let Some((id, operation)) = self.answered(peer, packet) else {
            self.withdraw(peer, packet.operation()?);
            return Some(());
        };
        let len = packet.detail() as usize;
        let can_send =
            matches!(operation.kind, Kind::Send | Kind::Write) && operation.stage == Stage::Sent;
        (can_send && (1..=operation.len.min(operation.buffer.len())).contains(&len))
            .then_some(())?;
        self.queue_transfer(id, Ticket([packet.subject(), packet.value()]), len);
        Some(())
    }

    /// Without this, the peer's entry in its device's table would stay open for good.
    fn withdraw(&mut self, peer: Peer, id: Id) {
        self.answer(
            peer,
            Packet::new(header::WITHDRAWAL, 0, 0).with_operation(Some(id)),
            Vec::new(),
        );
    }

    pub fn on_withdrawal(&mut self, peer: Peer, packet: Packet) -> Option<()> {
        let sender = packet.operation()?;
        let waiting = self.done.operations.iter().find(|(_, it)| {
            matches!(it.kind, Kind::Receive | Kind::RemoteWrite)
                && it.stage == Stage::Moving
                && (it.peer.life(), it.packet.operation()) == (peer.life(), Some(sender))
        });
        if let Some(id) = waiting.map(|(id, _)| id) {
            self.settle_later(id, Some(Error::Withdrawn));
        }
        Some(())
    }

    pub fn queue_transfer(&mut self, id: Id, ticket: Ticket, len: usize) {
        let operation = &mut self.done.operations[id];
        operation.stage = Stage::Moving;
        let link = operation.peer.link();
        self.peers.on(link).answers.push_back(Answer::Transfer(id, ticket, len));
        self.mark_pending(link);
    }

    pub(super) fn start_transfer(
        &mut self,
        port: &mut Port,
        link: Link,
        id: Id,
        ticket: Ticket,
        len: usize,
    ) -> Result<(), Full> {
        if let Some(operation) = self.done.operations.get(id).filter(|it| it.stage == Stage::Moving)
        {
            port.send_expected(link, ticket, lend(operation, len), id.to_bits())
                .map_err(|_| Full)?;
            operation.is_lent = true;
        } else {
            let peer = self.peers.on(link).peer;
            self.withdraw(peer, id);
        }
        Ok(())
    }

    /// The device has given back the part that an operation lent it.
    pub fn transfer_ended(&mut self, link: Link, cookie: u64, whole: bool) {
        // An entry in the device's table may have come free.
        self.mark_pending(link);
        let Some(id) = Id::from_bits(cookie) else { return };
        let Some(operation) = self.done.operations.get(id) else { return };
        operation.is_lent = false;
        match operation.kind {
            // If the link is down, the operation fails with that cause first.
            Kind::Read if !whole => self.settle_later(id, Some(Error::UnknownKey)),
            _ if !whole => self.settle_later(id, Some(Error::Withdrawn)),
            Kind::Write => {}
            Kind::Send if operation.awaits_ack => {}
            _ => self.finish(id, None),
        }
    }

    pub fn on_ack(&mut self, peer: Peer, packet: Packet) -> Option<()> {
        let Some((id, operation)) = self.answered(peer, packet) else {
            if let Some(error @ Error::UnknownHandler(_)) = packet.verdict(peer.address, 0) {
                self.done.report_stray(
                    Operation { kind: Kind::Active, peer, ..Operation::default() },
                    error,
                );
            }
            return Some(());
        };
        let is_connected = operation.target == Target::Pair;
        let verdict = match packet.verdict(peer.address, operation.len) {
            None if operation.is_inbound() => return None,
            // Outside connections, a send whose receiver cuts it short still counts as whole.
            Some(Error::Truncated { .. }) if !is_connected => None,
            // The target took an unknown key for that of a connection that has ended.
            Some(Error::Withdrawn) if !is_connected && operation.kind != Kind::Send => {
                Some(Error::UnknownKey)
            }
            verdict => verdict,
        };
        match verdict {
            _ if !operation.is_lent => self.finish(id, verdict),
            _ => self.settle_later(id, verdict),
        }
        Some(())
    }

    pub fn on_read_reply(&mut self, peer: Peer, packet: Packet, bytes: View<'_>) -> Option<()> {
        let Some((id, read)) = self.answered(peer, packet) else { return Some(()) };
        (read.is_inbound() && !read.is_lent && bytes.len() == read.len).then_some(())?;
        read.buffer.region().fill(bytes);
        self.finish(id, None);
        Some(())
    }
}
