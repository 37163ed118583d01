//! Remote memory, at its target. Short accesses carry their bytes in requests and replies; long ones
//! take the rendezvous path. Each is checked before it touches anything.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::sync::atomic::{Ordering::Release, fence};

use tagwire_driver::context::Ticket;
use tagwire_driver::{Loan, View};

use super::flow;
use super::operation::{self, Operation, Stage};
use super::transport::{SHORT_READ, Transport};
use crate::arena::Id;
use crate::arithmetic::Vector;
use crate::header::{self, Packet, Rts};
use crate::{Access, Error, Kind, Peer, Rights};

pub struct RegionState {
    pub buffer: Loan,
    pub rights: Rights,
    /// The offset by which peers know the first byte.
    pub base: u64,
    /// Where peers' writes with immediate data are reported, and with what context.
    pub queue: Option<(Id, u64)>,
    pub write_counters: [Option<Id>; 2],
    pub read_counter: Option<Id>,
    /// Only connections reach it, and they reach no other kind.
    pub is_in_domain: bool,
}

/// A peer's read, write or atomic, as its packet has it.
pub struct RemoteAccess<'a> {
    pub packet: Packet,
    len: usize,
    label: u32,
    /// A short write's, or an atomic's operands.
    bytes: View<'a>,
    /// A long read's.
    ticket: Option<Ticket>,
    vector: Option<Vector>,
}

impl<'a> RemoteAccess<'a> {
    /// `None` if the packet breaks the protocol.
    pub fn decode(packet: Packet, payload: View<'a>) -> Option<Self> {
        packet.operation()?;
        if packet.kind() == header::ATOMIC {
            let vector = Vector::from_word(packet.value())?;
            let (len, bytes) = (vector.len, payload.get(0, vector.operands())?);
            return Some(Self { packet, len, label: 0, bytes, ticket: None, vector: Some(vector) });
        }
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
        Some(Self { packet, len, label: label as u32, bytes, ticket, vector: None })
    }

    /// The bytes of a copy that its answer holds until it has left.
    pub fn answer_len(&self) -> usize {
        if self.ticket.is_none() && self.needs().0 != Access::Write { self.len } else { 0 }
    }

    /// The access that it takes, and whether it is an atomic.
    pub fn needs(&self) -> (Access, bool) {
        let access = match self.vector {
            None if self.packet.kind() == header::READ => Access::Read,
            Some(vector) if !vector.writes() => Access::Read,
            Some(vector) if vector.fetches => Access::ReadWrite,
            _ => Access::Write,
        };
        (access, self.vector.is_some())
    }
}

/// Only this process puts keys in the table, so no peer can make them collide.
#[derive(Default)]
pub struct KeyHasher(u64);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    #[inline]
    fn write_u64(&mut self, key: u64) {
        let product = u128::from(self.0 ^ key) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct Rma {
    pub regions: HashMap<u64, RegionState, BuildHasherDefault<KeyHasher>>,
    /// How many accesses have come.
    pub served: u64,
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
        self.served += 1;
        let packet = access.packet;
        let reply = Packet::new(header::READ_REPLY, 0, 0).with_operation(packet.operation());
        if let Some(vector) = access.vector {
            let results = self.apply(transport, &access, vector, is_connected)?;
            transport.answer(peer, reply, results);
            return Ok(());
        }
        // On a connection it needs no key if it touches nothing.
        if is_connected && access.len == 0 {
            let answer = if packet.kind() == header::READ { reply } else { packet.ack(None) };
            transport.answer(peer, answer, Vec::new());
            return Ok(());
        }
        let id = transport.done.operations.insert(self.admit(peer, &access, is_connected)?);
        transport.peers.on(peer.link()).flow.owed += flow::cost(0);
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

    /// Carries out an atomic, and gives what it fetched.
    fn apply(
        &mut self,
        transport: &mut Transport,
        access: &RemoteAccess<'_>,
        vector: Vector,
        is_connected: bool,
    ) -> Result<Vec<u8>, Error> {
        let (region, offset) = self.locate(access, is_connected)?;
        let elements = region.buffer.view().get(offset, vector.len).ok_or(Error::OutOfRange)?;
        if vector.len > 0 && !vector.atomic.datatype.divides(elements.as_ptr().addr()) {
            return Err(Error::Misaligned);
        }
        let mut results = transport.recycler.take(if vector.fetches { vector.len } else { 0 });
        let counters = if vector.writes() {
            let elements = region.buffer.region().slice(offset, vector.len);
            vector.apply(elements, access.bytes, &mut results);
            region.write_counters
        } else {
            vector.read(elements, &mut results);
            [region.read_counter, None]
        };
        counters.into_iter().flatten().for_each(|counter| transport.done.count(counter, 1, 0));
        // A thread may be waiting for its own memory to change.
        transport.done.events += 1;
        Ok(results)
    }

    /// The region that allows an access, and the offset in it.
    #[inline(always)]
    fn locate(
        &mut self,
        access: &RemoteAccess<'_>,
        is_connected: bool,
    ) -> Result<(&mut RegionState, usize), Error> {
        let region = self.regions.get_mut(&access.packet.subject());
        let region =
            region.filter(|it| it.is_in_domain == is_connected).ok_or(Error::UnknownKey)?;
        if !region.rights.cover(access.needs()) {
            return Err(Error::AccessDenied);
        }
        let offset = access.packet.detail().checked_sub(region.base).ok_or(Error::OutOfRange)?;
        region.buffer.view().get(offset as usize, access.len).ok_or(Error::OutOfRange)?;
        Ok((region, offset as usize))
    }

    /// The operation that serves a read or a write.
    #[allow(unsafe_code)]
    fn admit(
        &mut self,
        peer: Peer,
        access: &RemoteAccess<'_>,
        is_connected: bool,
    ) -> Result<Operation, Error> {
        let RemoteAccess { packet, len, label, .. } = *access;
        let (region, offset) = self.locate(access, is_connected)?;
        let is_read = packet.kind() == header::READ;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Atomic, AtomicOp, Datatype};

    #[test]
    fn an_access_is_charged_for_the_answer_that_it_has_us_hold() {
        let charge = |kind, value, payload: &[u8]| {
            let packet = Packet::new(kind, 1, 0).with_value(value).with_operation(Some(Id::NONE));
            RemoteAccess::decode(packet, payload.into()).unwrap().answer_len()
        };
        let atomic = Atomic::new(AtomicOp::Add, Datatype::U64);
        let add = |fetches| Vector { atomic, len: 64, fetches }.to_word();
        assert_eq!(charge(header::READ, 4096, &[]), 4096);
        assert_eq!(charge(header::READ, 1 << 20, &[0; 16]), 0);
        assert_eq!(charge(header::WRITE, 0, &[0; 64]), 0);
        assert_eq!([true, false].map(|it| charge(header::ATOMIC, add(it), &[0; 64])), [64, 0]);
    }
}
