//! The rendezvous path.
//!
//! How a piece of a transfer moves depends on which buffers lie in memory that the two
//! processes share:
//!
//! | Source | Sink | Method |
//! |---|---|---|
//! | private | private | staged through the pool, both cores copying at once; or pulled by the receiver's kernel, if that [costs](super::costs) less |
//! | shared | private | by reference: the receiver copies |
//! | private | shared | direct: the sender copies |
//! | shared | shared | by reference and direct in turn, so each core copies half |

use std::time::{Duration, Instant};

use rustix::param::page_size;
use tagwire_hw_emu::fabric::pool::{BLOCK, Extent};
use tagwire_hw_emu::fabric::registers::{SEGMENT_SHIFT, context, control, sdma};
use tagwire_hw_emu::fabric::ring::kind;

use super::FabricNic;
use super::costs::{BEYOND_CACHE, Meter, Step};
use super::link::{Hardware, LinkState};
use crate::bus::Bus;
use crate::context::{Cause, Events, Header, Link, Ticket, progress_mark};
use crate::{Loan, View};

/// The longest piece that moves other than through the pool.
const LONGEST_PIECE: usize = 1 << 20;
/// The bytes that one link may copy in one poll, give or take a piece.
const QUANTUM: usize = 256 << 10;
/// The blocks that a transfer keeps under way if its buffers fit the cache. More would evict them.
const WINDOW: usize = 8;
/// A receiver that leaves the window full for this long is away. Its sender then goes on without it.
const WINDOW_WAIT: Duration = Duration::from_micros(20);

/// An open entry in the device's table.
#[derive(Debug)]
pub struct Expected {
    pub cookie: u64,
    tag: u64,
    sink: u64,
    len: usize,
    staged: Meter,
    pulled: Meter,
}

#[derive(Debug, Default)]
pub struct Transfer {
    pub cookie: u64,
    /// The DMA address of the source, until it is withdrawn.
    pub source: Option<u64>,
    tag: u64,
    len: usize,
    /// Where the other side can reach each buffer, or zero.
    source_location: u64,
    sink_location: u64,
    /// The address of the source, if the receiver is to pull it.
    pulled_from: Option<u64>,
    meter: Meter,
    /// Since when the window has been full.
    full_since: Option<Instant>,
    moved: usize,
    written_directly: usize,
    /// The position at which the receiver has finished with our references.
    referenced_until: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Staged,
    Reference,
    Pull,
    Direct,
}

impl Transfer {
    /// How the next bytes move, and how many.
    fn next_piece(&self) -> (Method, usize) {
        let (indirect, longest) = match self.source_location {
            0 if self.pulled_from.is_some() => (Method::Pull, LONGEST_PIECE),
            // The first piece is copied twice before the cores work side by side.
            0 if self.len < 16 * BLOCK => (Method::Staged, BLOCK / 2),
            0 => (Method::Staged, BLOCK),
            _ => (Method::Reference, LONGEST_PIECE),
        };
        // Only whole pages are written directly, as only those can be taken back from us.
        let page = page_size();
        let start = (self.sink_location as usize).wrapping_neg() % page;
        let end = start + self.len.saturating_sub(start) / page * page;
        if self.sink_location == 0 || start == end || self.moved >= end {
            return (indirect, longest.min(self.len - self.moved));
        }
        if self.moved < start {
            return (indirect, longest.min(start - self.moved));
        }
        let piece = ((end - start) / 2).next_multiple_of(page).min(LONGEST_PIECE);
        let receivers_turn =
            indirect == Method::Reference && ((self.moved - start) / piece).is_multiple_of(2);
        (
            if receivers_turn { Method::Reference } else { Method::Direct },
            piece.min(end - self.moved),
        )
    }
}

impl<B: Bus> Hardware<B> {
    /// Lends `buffer` to the device and selects it in the context's registers.
    fn select(&mut self, link: Link, buffer: Loan) -> Result<u64, Loan> {
        let len = buffer.len();
        let iova = self.bus.lend(buffer)?;
        self.write(link, context::BUFFER, iova);
        self.write(link, context::BUFFER_LEN, len as u64);
        Ok(iova)
    }
}

impl LinkState {
    /// The ticket is the tag, and the sink's location or else what copying into it costs.
    pub fn expect(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        sink: Loan,
        cookie: u64,
    ) -> Result<Ticket, Loan> {
        let len = sink.len();
        let sink = hardware.select(self.link, sink)?;
        let tag = hardware.read(self.link, context::EXPECT);
        if tag == control::NONE {
            return Err(hardware.bus.reclaim(sink).unwrap_or_default());
        }
        let (staged, pulled) = Default::default();
        self.expected.push(Expected { cookie, tag, sink, len, staged, pulled });
        hardware.sinks += 1;
        let location = hardware.read(self.link, context::LOCATION);
        Ok(Ticket([tag, if location == 0 { self.costs.quote(len) } else { location }]))
    }

    pub fn revoke(&mut self, hardware: &mut Hardware<impl Bus>, cookie: u64) -> Option<Loan> {
        let tag = self.expected.iter().find(|expected| expected.cookie == cookie)?.tag;
        hardware.write(self.link, context::EXPECT, tag);
        self.take_expected(hardware, tag).map(|(_, sink)| sink)
    }

    /// The cookie and sink of an entry that the device has closed.
    fn take_expected(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        tag: u64,
    ) -> Option<(u64, Loan)> {
        let index = self.expected.iter().position(|expected| expected.tag == tag)?;
        let Expected { cookie, sink, len, staged, pulled, .. } = self.expected.swap_remove(index);
        self.costs.learn(Step::OutOfPool, len, staged);
        self.costs.learn(Step::Pull, len, pulled);
        hardware.sinks -= 1;
        Some((cookie, hardware.bus.reclaim(sink)?))
    }

    /// Has the device act on a bulk record.
    pub fn place(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
        kind: u32,
        [tag, offset, len, last]: Header,
        extent: Extent,
    ) -> Result<(), Cause> {
        let is_timed = kind == kind::PULL || kind == kind::DATA && Meter::samples(offset);
        let start = is_timed.then(Instant::now);
        let words = [extent.to_bits(), kind.into(), tag, offset, len, last];
        match hardware.run(sdma::PLACE, self.link, words)? {
            sdma::DENIED => self.cannot_pull = true,
            sdma::DONE => {
                let Some(start) = start else { return Ok(()) };
                match self.expected.iter_mut().find(|expected| expected.tag == tag) {
                    Some(expected) if kind == kind::PULL => {
                        expected.pulled.add(start, len as usize)
                    }
                    Some(expected) => expected.staged.add(start, extent.len),
                    None => {}
                }
            }
            outcome => {
                let (cookie, sink) = self.take_expected(hardware, tag).ok_or(Cause::Device)?;
                events.placed(self.link, cookie, sink, outcome == sdma::WHOLE);
            }
        }
        Ok(())
    }

    pub fn start_transfer(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
        is_busy: bool,
    ) -> Result<(), Loan> {
        let (len, Ticket([tag, sink])) = (source.len(), ticket);
        let address = source.view().as_ptr().expose_provenance() as u64;
        let source = hardware.select(self.link, source)?;
        let source_location = hardware.read(self.link, context::LOCATION);
        let sink_location = if sink >> SEGMENT_SHIFT == 0 { 0 } else { sink };
        let is_pulled = (source_location, sink_location, self.peer_cannot_pull) == (0, 0, false)
            && self.costs.should_pull(len, sink, is_busy);
        let mut transfer = Transfer {
            cookie,
            source: Some(source),
            tag,
            len,
            source_location,
            sink_location,
            pulled_from: is_pulled.then_some(address),
            ..Transfer::default()
        };
        // At once, or the peer would idle through any copy that this poll goes on to make.
        while self.transfers.is_empty()
            && transfer.moved < len
            && self.refer(hardware, &mut transfer)
        {}
        self.transfers.push_back(transfer);
        Ok(())
    }

    pub fn withdraw(&mut self, hardware: &mut Hardware<impl Bus>, cookie: u64) -> Option<Loan> {
        let mut pending = self.transfers.iter_mut().filter(|transfer| transfer.source.is_some());
        hardware.bus.reclaim(pending.find(|transfer| transfer.cookie == cookie)?.source.take()?)
    }

    /// Only the first transfer moves. While it waits, each poll reads the peer's credit afresh.
    pub fn transfer_progress(&self) -> u64 {
        self.transfers.front().map_or(0, |first| {
            let unread = |until: u64| until.saturating_sub(self.acknowledged);
            progress_mark((first.tag, first.moved, first.referenced_until.map(unread)))
        })
    }

    /// Moves the link's transfers on, and tells whether any did.
    fn pump(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
    ) -> Result<bool, Cause> {
        let mut work = 0;
        while work < QUANTUM {
            let Some(mut transfer) = self.transfers.pop_front() else { break };
            let step = match transfer.source {
                Some(source) if transfer.moved < transfer.len => {
                    self.move_piece(hardware, &mut transfer, source)
                }
                _ if self.end(hardware, &transfer) => {
                    self.costs.learn(Step::IntoPool, transfer.len, transfer.meter);
                    if let Some(source) =
                        transfer.source.and_then(|iova| hardware.bus.reclaim(iova))
                    {
                        events.sent(self.link, transfer.cookie, source, true);
                    }
                    work += 1;
                    continue;
                }
                _ if self.is_denied(&transfer) => {
                    (transfer.pulled_from, transfer.referenced_until, transfer.moved) =
                        (None, None, 0);
                    Ok(Some(0))
                }
                _ => Ok(None),
            };
            self.transfers.push_front(transfer);
            let Some(copied) = step? else { break };
            work += copied.max(1);
        }
        Ok(work > 0)
    }

    /// Returns how many bytes this core copied, or `None` if there is no credit.
    fn move_piece(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        transfer: &mut Transfer,
        source: u64,
    ) -> Result<Option<usize>, Cause> {
        let (method, len) = transfer.next_piece();
        let offset = transfer.moved as u64;
        match method {
            Method::Reference | Method::Pull => {
                return Ok(self.refer(hardware, transfer).then_some(0));
            }
            Method::Staged => {
                if transfer.len >= BEYOND_CACHE || self.is_within_window(hardware) {
                    transfer.full_since = None;
                } else if transfer.full_since.get_or_insert_with(Instant::now).elapsed()
                    < WINDOW_WAIT
                {
                    return Ok(None);
                }
                // A short last piece has the same right to blocks as those before it.
                if !(self.has_room(hardware) && self.has_blocks(hardware, [len].into_iter(), BLOCK))
                {
                    return Ok(None);
                }
                let start = Meter::samples(offset).then(Instant::now);
                let place = hardware.pool.take(&mut self.share, len, self.producer.tail());
                let extent = Extent { place, len, total: 0 }.to_bits();
                hardware.run(sdma::SEND, self.link, [source + offset, extent, 0, 0, 0, 0])?;
                start.inspect(|&start| transfer.meter.add(start, len));
                let header = [transfer.tag, offset, 0, 0];
                self.push(hardware, kind::DATA, &header, extent.to_le_bytes().as_slice().into());
                self.staged_until = self.producer.tail();
            }
            Method::Direct => {
                let location = transfer.sink_location.wrapping_add(offset);
                let words = [source + offset, location, len as u64, 0, 0, 0];
                hardware.run(sdma::WRITE, self.link, words)?;
                transfer.written_directly += len;
            }
        }
        transfer.moved += len;
        Ok(Some(len))
    }

    /// Whether the link holds less than a window. One piece may always be under way, or eager messages
    /// could keep a transfer waiting for ever.
    fn is_within_window(&mut self, hardware: &mut Hardware<impl Bus>) -> bool {
        let is_within =
            |this: &Self| this.share.len() < WINDOW || this.acknowledged >= this.staged_until;
        is_within(self) || {
            self.hear_credit(hardware);
            is_within(self)
        }
    }

    /// Leaves the next piece to the receiver, if that is its method and there is credit.
    fn refer(&mut self, hardware: &mut Hardware<impl Bus>, transfer: &mut Transfer) -> bool {
        let (kind, start, len) = match (transfer.next_piece(), transfer.pulled_from) {
            ((Method::Reference, len), _) => (kind::REFERENCE, transfer.source_location, len),
            ((Method::Pull, len), Some(address)) => (kind::PULL, address, len),
            _ => return false,
        };
        let offset = transfer.moved as u64;
        let is_sent =
            self.send_bare(hardware, kind, &[transfer.tag, offset, len as u64, start + offset]);
        if is_sent {
            transfer.referenced_until = Some(self.producer.tail());
            transfer.moved += len;
        }
        is_sent
    }

    /// Whether the receiver has failed to pull, so that all must be staged after all.
    fn is_denied(&self, transfer: &Transfer) -> bool {
        self.peer_cannot_pull && transfer.pulled_from.is_some() && transfer.source.is_some()
    }

    /// Sends a transfer's last record, once the receiver has finished with its references. So a
    /// receiver never takes for whole what it copied from a buffer that was being reused.
    fn end(&mut self, hardware: &mut Hardware<impl Bus>, transfer: &Transfer) -> bool {
        let withdrawn = transfer.source.is_none();
        if let Some(until) = transfer.referenced_until.filter(|_| !withdrawn) {
            self.hear_credit(hardware);
            if self.acknowledged < until || self.is_denied(transfer) {
                return false;
            }
        }
        let (direct, pulled) = (transfer.written_directly as u64, transfer.pulled_from.is_some());
        self.send_bare(
            hardware,
            kind::END,
            &[transfer.tag, direct, withdrawn.into(), pulled.into()],
        )
    }

    fn send_bare(&mut self, hardware: &mut Hardware<impl Bus>, kind: u32, header: &Header) -> bool {
        let has_room = self.has_room(hardware);
        if has_room {
            self.push(hardware, kind, header, View::from(&[][..]));
        }
        has_room
    }
}

impl<B: Bus> FabricNic<B> {
    pub(super) fn pump(&mut self, events: &mut impl Events) -> bool {
        let mut moved = false;
        self.pumping.retain(|&number| {
            let state = &mut self.links[number as usize];
            moved |= state.pump(&mut self.hardware, events).unwrap_or_else(|cause| {
                self.hardware.break_link(Link(number), cause);
                true
            });
            !state.transfers.is_empty()
        });
        moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(source_location: u64, sink_location: u64, len: usize) -> Vec<(Method, usize)> {
        let mut transfer = Transfer { len, source_location, sink_location, ..Transfer::default() };
        let mut pieces = Vec::new();
        while transfer.moved < len {
            pieces.push(transfer.next_piece());
            transfer.moved += transfer.next_piece().1;
        }
        pieces
    }

    #[test]
    fn shared_buffers_split_the_copy_at_whole_pages() {
        use Method::*;
        let (page, shared) = (page_size(), 1 << 56);
        assert_eq!(plan(shared, shared, 16 * page), [(Reference, 8 * page), (Direct, 8 * page)]);
        assert_eq!(
            plan(0, shared + 1, 2 * page),
            [(Staged, page - 1), (Direct, page), (Staged, 1)]
        );
        assert_eq!(plan(0, shared + 1, page), [(Staged, page)]);
        assert_eq!(plan(shared, 0, 3 << 19), [(Reference, 1 << 20), (Reference, 1 << 19)]);
    }
}
