//! Remote memory, at its target. Short accesses carry their bytes in requests and replies; long ones
//! take the rendezvous path. Each is checked before it touches anything.

use std::collections::HashMap;
use std::sync::atomic::{Ordering::Release, fence};

use tagwire_driver::context::Ticket;
use tagwire_driver::{Loan, View};

use super::flow;
use super::operation::{self, Operation, Stage};
use super::transport::{SHORT_READ, Transport};
use crate::arena::Id;
use crate::header::{self, Packet, Rts};
use crate::{Access, Error, Kind, Peer};

pub struct RegionState {
    pub buffer: Loan,
    pub access: Access,
    /// The offset by which peers know the first byte.
    pub base: u64,
    /// Where peers' writes with immediate data are reported, and with what context.
    pub queue: Option<(Id, u64)>,
    pub write_counters: [Option<Id>; 2],
    pub read_counter: Option<Id>,
    /// Only connections reach it, and they reach no other kind.
    pub is_in_domain: bool,
}

/// A peer's read or write, as its packet has it.
pub struct RemoteAccess<'a> {
    pub packet: Packet,
    len: usize,
    label: u32,
    /// A short write's.
    bytes: View<'a>,
    /// A long read's.
    ticket: Option<Ticket>,
}

impl<'a> RemoteAccess<'a> {
    /// `None` if the packet breaks the protocol.
    pub fn decode(packet: Packet, payload: View<'a>) -> Option<Self> {
        packet.operation()?;
        let ([label], bytes) = match packet.kind() != header::READ && packet.data().is_some() {
            true => header::split_words(payload)?,
            false => ([0], payload),
        };
        let asked = packet.value() as usize;
        let (len, ticket) = match packet.kind() {
            header::WRITE => (bytes.len(), None),
            header::WRITE_RTS => (Rts::from_word(header::words::<1>(bytes)?[0]).len, None),
            _ if bytes.is_empty() && asked <= SHORT_READ => (asked, None),
            _ => (Some(asked).filter(|&len| len > 0)?, Some(Ticket(header::words(bytes)?))),
        };
        Some(Self { packet, len, label: label as u32, bytes, ticket })
    }
}

#[derive(Default)]
pub struct Rma {
    pub regions: HashMap<u64, RegionState>,
}

impl Rma {
    /// Carries out an access, or starts to, if its region allows it.
    pub fn serve(
        &mut self,
        transport: &mut Transport,
        peer: Peer,
        access: RemoteAccess<'_>,
        is_connected: bool,
    ) -> Result<(), Error> {
        let packet = access.packet;
        let reply = Packet::new(header::READ_REPLY, 0, 0).with_operation(packet.operation());
        // On a connection it needs no key if it touches nothing.
        if is_connected && access.len == 0 {
            let answer = if packet.kind() == header::READ { reply } else { packet.ack(None) };
            transport.answer(peer, answer, Vec::new());
            return Ok(());
        }
        let id = transport.done.operations.insert(self.admit(peer, &access, is_connected)?);
        transport.peers.on(peer.link).flow.owed += flow::cost(0);
        let operation = &mut transport.done.operations[id];
        // A program may poll its memory for this write, and then count on the ones before it.
        fence(Release);
        match (packet.kind(), access.ticket) {
            (header::WRITE_RTS, _) => transport.ask_for_data(id),
            (header::WRITE, _) => {
                operation.buffer.region().fill(access.bytes);
                transport.finish(id, None);
            }
            (_, Some(ticket)) => transport.queue_transfer(id, ticket, access.len),
            (_, None) => {
                let bytes = transport.recycler.copy(operation.buffer.view());
                transport.answer(peer, reply, bytes);
                transport.finish(id, None);
            }
        }
        Ok(())
    }

    /// The operation that serves an access.
    #[allow(unsafe_code)]
    fn admit(
        &self,
        peer: Peer,
        access: &RemoteAccess<'_>,
        is_connected: bool,
    ) -> Result<Operation, Error> {
        let RemoteAccess { packet, len, label, .. } = *access;
        let region = self.regions.get(&packet.subject());
        let region =
            region.filter(|it| it.is_in_domain == is_connected).ok_or(Error::UnknownKey)?;
        let is_read = packet.kind() == header::READ;
        if !if is_read { region.access.allows_read() } else { region.access.allows_write() } {
            return Err(Error::AccessDenied);
        }
        let offset = packet.detail().checked_sub(region.base).ok_or(Error::OutOfRange)? as usize;
        region.buffer.view().get(offset, len).ok_or(Error::OutOfRange)?;
        // SAFETY: `Engine::deregister` ends a region's operations before it gives up the buffer, each
        // lets go of its part as it ends, and all of them only copy to and from it.
        let part = unsafe { operation::part(&region.buffer, offset, len) };
        let kind = if is_read { Kind::RemoteRead } else { Kind::RemoteWrite };
        let [counter, second] =
            if is_read { [region.read_counter, None] } else { region.write_counters };
        let mut operation = Operation {
            stage: Stage::Moving,
            awaits_ack: true,
            counter,
            ..Operation::new(kind, peer, packet, part)
        };
        if let Some((queue, context)) = region.queue.filter(|_| !is_read && packet.data().is_some())
        {
            (operation.queue, operation.context) = (Some(queue), context);
        }
        if operation.queue.is_some() || second.is_some() {
            let options = operation.options();
            (options.offset, options.label, options.second_counter) = (offset, label, second);
        }
        Ok(operation)
    }
}
