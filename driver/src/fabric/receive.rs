//! Reads a link's ring. The peer wrote every word of it, so each is checked.

use std::sync::atomic::Ordering::Relaxed;

use tagwire_hw_emu::fabric::memory::Memory;
use tagwire_hw_emu::fabric::pool::Extent;
use tagwire_hw_emu::fabric::ring::{self, Credit, Mark, Record, kind};
use tagwire_os::likely;

use super::link::{Hardware, LinkState};
use crate::View;
use crate::bus::Bus;
use crate::context::{Cause, Events, MAX_EAGER};

/// Credit for the ring goes back in lumps, as each return may cost both sides a cache miss. A poll
/// takes at most one lump from a link, so that a busy peer cannot starve the others.
const LUMP: u64 = ring::LAP / 4;
/// The same bound for bytes that lie outside the ring.
const QUANTUM: usize = 256 << 10;
/// The start of an extent, whose cache misses can run while its place is being found.
const FETCHED_EARLY: usize = 512;
/// A record's place depends on the one before, so without a prefetch their misses would not overlap.
/// From further on it would take lines that the sender is about to write.
const LOOKAHEAD: usize = 128;

impl LinkState {
    /// What has come, if anything.
    #[inline(always)]
    pub fn look(&self) -> Option<Mark> {
        ring::look(self.ring.region(), self.head)
    }

    /// Delivers a batch of records, starting with the one that [`look`](Self::look) has found.
    #[inline(always)]
    pub fn receive(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
        mut mark: Mark,
    ) {
        let (mut memory, mut head) = (self.ring.region(), self.head);
        let mut bulk_from = head;
        loop {
            if likely(self.lacking == 0)
                && let Some(Record { header, payload, len, end }) = mark.compact(memory, head)
            {
                self.head = end;
                events.message(self.link, &header, len, memory.slice(payload, len).view());
            } else {
                std::hint::cold_path();
                // The answers to the messages so far must not wait for a long copy.
                let is_bulk = mark.kind(head) >= kind::DATA;
                if mark.is_stale(head) || is_bulk && head != bulk_from {
                    return;
                }
                self.take_other(hardware, events, mark);
                bulk_from = if is_bulk { self.head } else { bulk_from };
            }
            if !likely(self.head < self.credit_due) && self.end_lump(hardware)
                || events.is_satisfied()
            {
                return;
            }
            (memory, head) = (self.ring.region(), self.head);
            memory.slice(ring::offset(head) + LOOKAHEAD, 1).view().prefetch();
            mark = Mark::load(memory, head);
        }
    }

    /// Takes a record that has a long header.
    #[inline(never)]
    fn take_other(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
        mark: Mark,
    ) {
        let (link, kind) = (self.link, mark.kind(self.head));
        let Some(record) = mark.long(self.ring.region(), self.head, kind) else {
            self.credit_due = 0;
            return hardware.break_link(self.link, Cause::Protocol);
        };
        let Record { header, payload, len, end } = record;
        self.head = end;
        let message = match kind {
            kind::MESSAGE if self.lacking == 0 => {
                Some((len, self.ring.region().slice(payload, len).view()))
            }
            _ => self.take_extent(hardware, events, kind, record),
        };
        if let Some((len, first)) = message {
            events.message(link, &header, len, first);
        }
    }

    /// Takes a record whose bytes lie outside the ring. If it starts a message, gives that one's
    /// length and first bytes.
    #[inline]
    fn take_extent(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
        kind: u32,
        Record { header, payload, len, .. }: Record,
    ) -> Option<(usize, View<'_>)> {
        // Credit is how a sender gets its blocks back, and learns that we have read its memory.
        self.credit_due = 0;
        let extent =
            Extent::from_bits(if len == 8 { self.ring.region().load(payload, Relaxed) } else { 0 });
        self.taken += extent.len.max(QUANTUM / 64);
        extent
            .view(self.eager.view(), self.ring.region().view())
            .inspect(|bytes| bytes.take(FETCHED_EARLY).prefetch());
        let is_in_turn = match kind {
            kind::EAGER => self.lacking == 0 && (extent.len..=MAX_EAGER).contains(&extent.total),
            kind::FRAGMENT => (1..=self.lacking).contains(&extent.len),
            kind::DATA..=kind::END => {
                self.taken +=
                    if matches!(kind, kind::REFERENCE | kind::PULL) { QUANTUM } else { 0 };
                let cause = self.place(hardware, events, kind, header, extent).err()?;
                hardware.break_link(self.link, cause);
                return None;
            }
            _ => false,
        };
        let bytes = extent.view(self.eager.view(), self.ring.region().view());
        let Some(bytes) = bytes.filter(|_| is_in_turn) else {
            hardware.break_link(self.link, Cause::Protocol);
            return None;
        };
        if kind == kind::FRAGMENT {
            self.lacking -= extent.len;
            events.fragment(self.link, bytes);
            return None;
        }
        self.lacking = extent.total - extent.len;
        Some((extent.total, bytes))
    }

    /// Returns credit, and tells whether the poll has taken enough from this link.
    #[inline(never)]
    fn end_lump(&mut self, hardware: &mut Hardware<impl Bus>) -> bool {
        let is_enough =
            self.credit_due != 0 || self.taken >= QUANTUM || !hardware.broken.is_empty();
        if is_enough {
            self.taken = 0;
        }
        self.head = ring::wrap(self.head);
        self.return_credit(hardware);
        is_enough
    }

    /// Whether the peer has surely not read all that was sent. Up to a lump, its credit cannot tell.
    pub fn has_unread(&self) -> bool {
        self.producer.tail() - self.acknowledged > LUMP + 2 * ring::MAX_PAYLOAD as u64
    }

    pub fn return_credit(&mut self, hardware: &mut Hardware<impl Bus>) {
        self.credit_due = ring::lap_end(self.head).min(self.head + LUMP);
        Credit::new(self.head, self.own_signal, self.cannot_pull).store(self.ring.region());
        self.notify(hardware);
    }

    /// Delivers all that a peer left behind: up to the first fault, unless it `skips_faults`.
    #[cold]
    pub fn drain(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        events: &mut impl Events,
        skips_faults: bool,
    ) -> Result<(), Cause> {
        let end = self.head + ring::LAP;
        loop {
            hardware.broken.retain(|broken| broken.0 != self.link);
            let before = self.head;
            let Some(mark) = self.look() else { return Ok(()) };
            self.receive(hardware, events, mark);
            match hardware.broken.iter().find(|broken| broken.0 == self.link) {
                Some(&(_, cause)) if !skips_faults => return Err(cause),
                _ if self.head == before || self.head >= end => return Ok(()),
                _ => {}
            }
        }
    }
}
