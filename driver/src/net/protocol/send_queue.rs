//! What a link has accepted for sending, and how that is cut into packets.

use std::collections::VecDeque;

use zerocopy::IntoBytes;

use super::MAX_TRANSFERS;
use super::pool::PacketPool;
use super::records::{self, MAX_LEAD};
use super::wire::{Kind, Placement, flag};
use crate::context::{Events, Header, Link, Ticket};
use crate::net::put;
use crate::{Loan, View};

/// Bytes of messages, queued or unacknowledged, beyond which a link takes no more.
const MESSAGE_BUDGET: usize = 512 << 10;

/// The same for their number. An empty message is short on the wire, but a receiver that has
/// signalled for a stop must still keep a record of each.
const MAX_MESSAGES: u32 = 4096;

/// A long path adds what it holds to both, and at most this many bytes.
const PATH_BUDGET: usize = 16 << 20;

/// A payload of up to this many bytes starts a new packet rather than straddle two.
const KEPT_WHOLE: usize = 256;

/// What a numbered packet carries.
#[derive(Debug)]
pub enum Cargo {
    Messages(Vec<u8>),
    /// Part of a transfer. Its bytes stay in the source, and are read for each transmission.
    Bulk {
        transfer: u32,
        offset: usize,
        len: u16,
        last: bool,
    },
    /// A body of this length that only tests the path; zero once it has been lost. It goes as a
    /// `Bulk` packet with a ticket that nobody has.
    Probe(u16),
    Close,
}

#[derive(Debug)]
struct Transfer {
    ticket: u64,
    cookie: u64,
    /// `None` once withdrawn.
    source: Option<Loan>,
}

/// One link's unsent messages and unfinished transfers.
#[derive(Debug, Default)]
pub struct SendQueue {
    /// Bodies of `Messages` packets. The last may still grow.
    queue: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    flying_bytes: usize,
    /// About how many messages those bytes are.
    messages: u32,
    transfers: VecDeque<Transfer>,
    /// The number of the first of `transfers`.
    first: u32,
    /// How many of them have arrived whole, and how many are cut into packets.
    arrived: usize,
    cut: usize,
    /// How much of the next one is cut.
    offset: usize,
    /// Messages and transfers take turns.
    bulk_turn: bool,
    close: bool,
    /// The length of a probe that is to go, or zero; and whether the last one arrived.
    probe: u16,
    probe_fate: Option<bool>,
}

impl SendQueue {
    /// Whether another message fits. A link with none outstanding always takes one, so that
    /// peers which have stopped cannot hold up the rest by exhausting the pool.
    #[inline]
    pub fn has_room(&self, pool: &PacketPool) -> bool {
        let bytes = self.queued_bytes + self.flying_bytes;
        bytes < MESSAGE_BUDGET
            && self.messages < MAX_MESSAGES
            && (bytes == 0 || !pool.is_exhausted())
    }

    /// Whether another message fits beyond that, on a path that holds so many packets of `size`.
    /// A second round trip's worth must be kept while a loss is repaired.
    #[cold]
    pub fn has_room_on_path(&self, packets: usize, size: usize, pool: &PacketPool) -> bool {
        packets > 0
            && self.queued_bytes + self.flying_bytes
                < MESSAGE_BUDGET + PATH_BUDGET.min(2 * packets * size)
            && (self.messages as usize) < MAX_MESSAGES as usize + 2 * packets
            && !pool.is_full()
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    /// Whether anything waits to be numbered.
    #[inline]
    pub fn has_cargo(&self) -> bool {
        self.has_data() || self.close
    }

    #[inline]
    pub fn has_data(&self) -> bool {
        !self.queue.is_empty() || self.has_bulk()
    }

    #[inline]
    pub fn has_bulk(&self) -> bool {
        self.cut < self.transfers.len()
    }

    /// Appends a message to packet bodies of at most `limit` bytes.
    #[inline]
    pub fn push(
        &mut self,
        header: &Header,
        payload: View<'_>,
        limit: usize,
        pool: &mut PacketPool,
    ) {
        self.messages += 1;
        let needed = MAX_LEAD + payload.len().min(KEPT_WHOLE);
        let mut body = match self.queue.back_mut() {
            Some(body) if body.len() + needed <= limit.min(body.capacity()) => body,
            _ => self.queue.push_back_mut(pool.take(limit)),
        };
        let start = body.len();
        body.extend_from_slice(&[0; MAX_LEAD]);
        let unused = records::write_lead(&mut body[start..], header, payload.len()).len();
        body.truncate(start + MAX_LEAD - unused);
        self.queued_bytes += body.len() - start + payload.len();
        let mut rest = payload;
        loop {
            // The path may have widened since the buffer was taken.
            let part = rest.take(limit.min(body.capacity()) - body.len());
            part.append_to(body);
            match rest.get(part.len(), rest.len() - part.len()) {
                Some(more) if !more.is_empty() => rest = more,
                _ => return,
            }
            body = self.queue.push_back_mut(pool.take(limit));
        }
    }

    /// Makes sure that a numbered packet will follow, be it an empty one.
    pub fn push_nothing(&mut self, limit: usize, pool: &mut PacketPool) {
        if self.queue.is_empty() {
            self.queue.push_back(pool.take(limit));
        }
    }

    /// Sends a probe with a body of `len` bytes ahead of the next data.
    pub fn push_probe(&mut self, len: usize) {
        self.probe = len as u16;
    }

    /// Whether the last probe arrived whole, once that is known.
    pub fn take_probe_fate(&mut self) -> Option<bool> {
        self.probe_fate.take()
    }

    pub fn start(&mut self, ticket: Ticket, source: Loan, cookie: u64) -> Result<(), Loan> {
        if self.transfers.len() >= MAX_TRANSFERS {
            return Err(source);
        }
        self.transfers.push_back(Transfer { ticket: ticket.0[0], cookie, source: Some(source) });
        Ok(())
    }

    /// From now on the transfer's packets go out empty, so the receiver comes up short.
    pub fn withdraw(&mut self, cookie: u64) -> Option<Loan> {
        let mut named = self.transfers.iter_mut().filter(|transfer| transfer.cookie == cookie);
        named.find_map(|transfer| transfer.source.take())
    }

    /// Withdraws every transfer, and ends the stream after what is queued.
    pub fn close(&mut self) {
        self.transfers.iter_mut().for_each(|transfer| transfer.source = None);
        self.cut = self.transfers.len();
        self.close = true;
    }

    /// The next packet to number, with a body of at most `limit` bytes if it is cut now.
    #[inline]
    pub fn next(&mut self, limit: usize) -> Option<Cargo> {
        if self.probe > 0 {
            return Some(Cargo::Probe(std::mem::take(&mut self.probe)));
        }
        if self.has_bulk() && (self.bulk_turn || self.queue.is_empty()) {
            self.bulk_turn = false;
            return Some(self.cut_bulk(limit - size_of::<Placement>()));
        }
        self.bulk_turn = true;
        let Some(body) = self.queue.pop_front() else {
            return std::mem::take(&mut self.close).then_some(Cargo::Close);
        };
        self.queued_bytes -= body.len();
        self.flying_bytes += body.len();
        Some(Cargo::Messages(body))
    }

    fn cut_bulk(&mut self, limit: usize) -> Cargo {
        let (transfer, offset) = (self.first.wrapping_add(self.cut as u32), self.offset);
        let left = self.transfers[self.cut].source.as_ref().map_or(0, |all| all.len() - offset);
        let last = left <= limit;
        self.offset = if last { 0 } else { offset + limit };
        self.cut += usize::from(last);
        Cargo::Bulk { transfer, offset, len: left.min(limit) as u16, last }
    }

    /// The length of the body that carries `cargo` now. A withdrawn transfer's has no data.
    #[inline]
    pub fn body_len(&self, cargo: &Cargo) -> usize {
        match *cargo {
            Cargo::Bulk { transfer, .. } if self.transfer(transfer).source.is_none() => {
                size_of::<Placement>()
            }
            _ => cargo.len(),
        }
    }

    /// Fills a body of that length.
    #[inline]
    pub fn write(&self, cargo: &Cargo, body: &mut [u8]) {
        match *cargo {
            Cargo::Messages(ref bytes) => body.copy_from_slice(bytes),
            Cargo::Bulk { transfer, offset, len, .. } => {
                let Transfer { ticket, source, .. } = self.transfer(transfer);
                let place = Placement { ticket: (*ticket).into(), offset: (offset as u64).into() };
                let room = put(body, place.as_bytes());
                if let Some(all) = source {
                    all.view().get(offset, len.into()).expect("it was cut from this").copy_to(room);
                }
            }
            Cargo::Probe(_) | Cargo::Close => body.fill(0),
        }
    }

    #[inline]
    fn transfer(&self, number: u32) -> &Transfer {
        &self.transfers[number.wrapping_sub(self.first) as usize]
    }

    /// The peer has this packet, and all before it.
    #[inline]
    pub fn retire(&mut self, cargo: Cargo, pool: &mut PacketPool) {
        match cargo {
            Cargo::Messages(body) => {
                // In proportion, which spares each packet a count and is exact at zero.
                let before = (self.queued_bytes + self.flying_bytes).max(1);
                self.flying_bytes -= body.len();
                let left = self.queued_bytes + self.flying_bytes;
                self.messages = (self.messages as usize * left).div_ceil(before) as u32;
                pool.give(body);
            }
            Cargo::Bulk { last, .. } => self.arrived += usize::from(last),
            Cargo::Probe(len) => self.probe_fate = Some(len > 0),
            Cargo::Close => {}
        }
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        self.arrived > 0
    }

    /// Reports the transfers that have arrived, and if the link has `ended` the others too.
    pub fn report(&mut self, link: Link, ended: bool, events: &mut impl Events) {
        let count = if ended { self.transfers.len() } else { self.arrived };
        for (index, transfer) in self.transfers.drain(..count).enumerate() {
            if let Some(source) = transfer.source {
                events.sent(link, transfer.cookie, source, index < self.arrived);
            }
        }
        self.first = self.first.wrapping_add(count as u32);
        self.cut = self.cut.saturating_sub(count);
        self.arrived = 0;
    }

    /// Gives up on the queued messages, and on those in `flying`.
    pub fn abandon(&mut self, flying: impl Iterator<Item = Cargo>, pool: &mut PacketPool) {
        for cargo in flying.chain(self.queue.drain(..).map(Cargo::Messages)) {
            if let Cargo::Messages(body) = cargo {
                pool.give(body);
            }
        }
        (self.queued_bytes, self.flying_bytes, self.messages) = (0, 0, 0);
    }

    /// The transfer and offset at which the next `Bulk` packet starts, unless none is unfinished.
    pub fn bulk_position(&self) -> Option<(u32, usize)> {
        (!self.transfers.is_empty())
            .then(|| (self.first.wrapping_add(self.cut as u32), self.offset))
    }

    pub fn is_drained(&self) -> bool {
        self.queue.is_empty() && !self.has_bulk()
    }

    pub fn shrink(&mut self) {
        self.queue.shrink_to_fit();
        self.transfers.shrink_to_fit();
    }
}

impl Cargo {
    /// The length of its packet's body.
    pub fn len(&self) -> usize {
        match *self {
            Self::Messages(ref body) => body.len(),
            Self::Bulk { len, .. } => size_of::<Placement>() + usize::from(len),
            Self::Probe(len) => size_of::<Placement>().max(len.into()),
            Self::Close => 0,
        }
    }

    #[inline]
    pub fn is_probe(&self) -> bool {
        matches!(self, Self::Probe(_))
    }

    /// The kind and flags of its packet.
    #[inline]
    pub fn label(&self) -> (Kind, u8) {
        match self {
            // It confirms a handshake or bears a signal, and no reply will carry its answer.
            Self::Messages(body) if body.is_empty() => (Kind::Messages, flag::URGENT),
            Self::Messages(_) => (Kind::Messages, 0),
            // The sender's completion waits for this acknowledgement.
            Self::Bulk { last: true, .. } => (Kind::Bulk, flag::LAST | flag::URGENT),
            Self::Bulk { .. } => (Kind::Bulk, 0),
            Self::Probe(_) => (Kind::Bulk, flag::URGENT),
            Self::Close => (Kind::Close, flag::URGENT),
        }
    }
}
