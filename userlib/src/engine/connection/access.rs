//! A connection's reads, writes and atomics reach only the regions of its own domain, while it lasts.
//!
//! On the wire the key names the target's queue pair. The target puts that pair's domain in its
//! place, which gives the key that the region was registered with.

use std::ops::Range;

use tagwire_driver::Loan;

use super::Pairs;
use super::pair::Pair;
use crate::arena::Id;
use crate::connection::work::Work;
use crate::engine::operation::{Stage, Target};
use crate::header::{Channel, Packet};
use crate::{Access, Error, Peer};

/// The top bytes of the two kinds of key.
const ON_THE_WIRE: u64 = 0xfe;
const REGISTERED: u64 = 0xff;

pub fn wire_key(number: u32, key: u32) -> u64 {
    ON_THE_WIRE << 56 | u64::from(number) << 32 | u64::from(key)
}

pub fn region_key(domain: u32, key: u32) -> u64 {
    REGISTERED << 56 | u64::from(domain & Channel::MASK.0) << 32 | u64::from(key)
}

pub fn is_wire_key(key: u64) -> bool {
    key >> 56 == ON_THE_WIRE
}

impl Pairs<'_> {
    /// Checks an access that comes by a connection, and gives it its region's key. Also returns
    /// the pair that a refusal is to end.
    pub(in crate::engine) fn vet(
        &mut self,
        peer: Peer,
        mut packet: Packet,
        needs: (Access, bool),
    ) -> (Result<Packet, Error>, Option<Id>) {
        // A receive that has just failed ends the connection first.
        self.retire_finished();
        let key = packet.subject();
        let found = self.connections.numbered((key >> 32) as u32 & Channel::MASK.0);
        let Some((id, pair)) =
            found.filter(|(_, it)| it.end.is_none() && !it.is_refusing && it.leads_to(peer))
        else {
            return (Err(Error::Withdrawn), None);
        };
        let is_allowed = pair.rights.cover(needs);
        packet.0[0] = region_key(pair.domain, key as u32);
        (if is_allowed { Ok(packet) } else { Err(Error::AccessDenied) }, Some(id))
    }

    /// Takes memory away from a domain's posted work, which fails when its turn comes.
    pub fn revoke(
        &mut self,
        domain: u32,
        memory: Range<usize>,
        is_kept: impl Fn(Range<usize>) -> bool,
    ) {
        const REVOKED: Error = Error::Invalid("the buffer's memory has been deregistered");
        let overlaps = |buffer: &Loan| {
            let start = buffer.view().as_ptr().addr();
            let end = start + buffer.len();
            start.max(memory.start) < end.min(memory.end) && !is_kept(start..end)
        };
        let shared = self.connections.shared.iter().filter(|(_, it)| it.domain == domain);
        let shared: Vec<_> = shared.map(|(id, _)| id).collect();
        for &id in &shared {
            for work in &mut self.connections.shared[id].receives {
                let more = work.rare.iter().flat_map(|rare| &rare.more);
                if more.chain([&work.buffer]).any(|buffer| overlaps(&buffer.0)) {
                    *work = Work::recv(Vec::new()).context(work.context).refused(REVOKED);
                }
            }
        }
        let is_in_domain = |pair: &Pair| {
            pair.domain == domain || pair.shared.is_some_and(|id| shared.contains(&id))
        };
        let affected = self.transport.done.operations.iter().filter(|(_, it)| {
            it.target == Target::Pair
                && it.stage != Stage::Done
                && it.queue.is_some_and(|id| is_in_domain(self.connections.pair(id)))
                && (overlaps(&it.buffer)
                    || it.segments().iter().any(|segment| overlaps(&segment.0)))
        });
        for id in affected.map(|(id, _)| id).collect::<Vec<_>>() {
            let operation = &mut self.transport.done.operations[id];
            if operation.stage == Stage::Posted {
                (operation.buffer, operation.len) = (Loan::default(), 0);
                let options = operation.options();
                (options.segments, options.error) = (Vec::new(), Some(REVOKED));
            } else {
                self.transport.settle_later(id, Some(REVOKED));
            }
        }
    }
}
