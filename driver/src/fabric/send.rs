//! The PIO and eager paths, and the credit that they need.

use tagwire_hw_emu::fabric::bell;
use tagwire_hw_emu::fabric::pool::Extent;
use tagwire_hw_emu::fabric::registers::context;
use tagwire_hw_emu::fabric::ring::{self, Credit, kind};
use tagwire_os::barrier::Barrier;
use tagwire_os::{likely, out_of_line};

use super::FabricNic;
use super::link::{Hardware, LinkState};
use super::prefetch::{AHEAD, SHORT};
use crate::View;
use crate::bus::Bus;
use crate::context::{Cause, Full, Header, Link, MAX_EAGER, MAX_PIO};

/// The receiver copies one fragment while the sender copies the next.
pub const FRAGMENT: usize = 16 << 10;
/// Room for any record.
const LONGEST_RECORD: u64 = ring::SMALL_RECORD + MAX_PIO as u64;

const _: () = assert!(MAX_PIO <= ring::MAX_PAYLOAD);

/// The length of each fragment of an eager message.
#[inline]
fn fragments(len: usize) -> impl Iterator<Item = usize> + Clone {
    (0..len.div_ceil(FRAGMENT)).map(move |index| FRAGMENT.min(len - index * FRAGMENT))
}

impl LinkState {
    /// Reads the peer's credit, which costs a cache miss whenever it has changed.
    #[inline(never)]
    pub fn hear_credit(&mut self, hardware: &mut Hardware<impl Bus>) {
        let credit = Credit::load(self.window.region());
        self.accepting &= credit.signal == self.peer_signal;
        (self.peer_signal, self.peer_cannot_pull) = (credit.signal, credit.cannot_pull);
        match credit.head(self.producer.tail()) {
            Some(head) => self.acknowledged = head,
            None => hardware.break_link(self.link, Cause::Protocol),
        }
        hardware.pool.release(&mut self.share, self.acknowledged);
        self.set_limit();
    }

    #[inline]
    fn set_limit(&mut self) {
        let tail = self.producer.tail();
        let limit = ring::lap_end(tail).min(tail + self.producer.room(self.acknowledged));
        self.limit = if self.accepting && !self.needs_doorbell { limit } else { 0 };
    }

    /// Whether the ring has room for any one record, or for the few of an eager message.
    #[inline]
    pub fn has_room(&mut self, hardware: &mut Hardware<impl Bus>) -> bool {
        let has_room = |this: &Self| this.producer.room(this.acknowledged) > LONGEST_RECORD;
        has_room(self) || {
            self.hear_credit(hardware);
            has_room(self)
        }
    }

    /// Whether the link may have extents of these lengths, which add up to `total`.
    #[inline]
    pub fn has_blocks(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        lens: impl Iterator<Item = usize> + Clone,
        total: usize,
    ) -> bool {
        self.share.has_room(total) || self.has_new_blocks(hardware, lens, total)
    }

    #[inline(never)]
    fn has_new_blocks(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        lens: impl Iterator<Item = usize> + Clone,
        total: usize,
    ) -> bool {
        if hardware.pool.can_spare(&self.share, self.share.lacks(lens.clone())) {
            return true;
        }
        self.hear_credit(hardware);
        let blocks = self.share.lacks(lens);
        blocks == 0 || hardware.pool.can_spare(&self.share, blocks) || {
            hardware.is_pool_short |= hardware.pool.is_held_beyond(&self.share);
            hardware.chores |= hardware.is_pool_short;
            self.share.is_owed(blocks, total)
        }
    }

    /// Call after writing anything that the peer may be waiting for.
    #[inline(always)]
    pub fn notify(&self, hardware: &mut Hardware<impl Bus>) {
        Barrier::registered_light();
        if self.needs_doorbell || bell::is_parked(self.window.region()) {
            out_of_line(|| hardware.write(self.link, context::DOORBELL, 1));
        }
    }

    /// Writes a record if it ends before `limit`.
    #[inline(always)]
    fn try_push(&mut self, limit: u64, kind: u32, header: &Header, payload: View<'_>) -> bool {
        let (window, at) = (self.window.region(), ring::offset(self.producer.tail()));
        let is_pushed = self.producer.push(window, limit, kind, *header, payload);
        if is_pushed {
            window.slice(at + AHEAD, 1).prefetch_for_write();
        }
        is_pushed
    }

    /// Writes a record, for which there must be [room](Self::has_room).
    #[inline(always)]
    pub fn push(
        &mut self,
        hardware: &mut Hardware<impl Bus>,
        kind: u32,
        header: &Header,
        payload: View<'_>,
    ) {
        self.try_push(u64::MAX, kind, header, payload);
        if self.producer.tail() >= self.limit {
            self.producer.wrap();
            self.set_limit();
        }
        self.notify(hardware);
    }
}

impl<B: Bus> FabricNic<B> {
    /// The fast path of [`write_pio`](Self::write_pio), for a message that has credit.
    #[inline(always)]
    pub(crate) fn try_write_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> bool {
        if likely(payload.len() <= MAX_PIO)
            && let Some(state) = self.links.get_mut(link.0 as usize)
            && state.try_push(state.limit, kind::MESSAGE, header, payload)
        {
            self.stats.pio.count(payload.len());
            Barrier::registered_light();
            let is_parked = bell::is_parked(state.window.region());
            if !likely(!is_parked && payload.len() <= SHORT) {
                let (hardware, len) = (&mut self.hardware, payload.len());
                out_of_line(move || {
                    state.notify(hardware);
                    state.prepare_for_more(hardware, len);
                });
            }
            return true;
        }
        std::hint::cold_path();
        false
    }

    #[inline(never)]
    pub(super) fn write_pio(
        &mut self,
        link: Link,
        header: &Header,
        payload: View<'_>,
    ) -> Result<(), Full> {
        assert!(payload.len() <= MAX_PIO, "the payload is too long for PIO");
        let state = self.links.get_mut(link.0 as usize).filter(|it| it.accepting).ok_or(Full)?;
        if !(state.has_room(&mut self.hardware) && state.accepting) {
            return Err(Full);
        }
        state.push(&mut self.hardware, kind::MESSAGE, header, payload);
        state.prepare_for_more(&self.hardware, payload.len());
        self.stats.pio.count(payload.len());
        Ok(())
    }

    pub(super) fn post_eager(
        &mut self,
        link: Link,
        header: &Header,
        payload: View<'_>,
    ) -> Result<(), Full> {
        let (hardware, total) = (&mut self.hardware, payload.len());
        assert!(total <= MAX_EAGER, "the payload is too long for the eager path");
        let state = self.links.get_mut(link.0 as usize).filter(|it| it.accepting).ok_or(Full)?;
        let fits = state.has_room(hardware) && state.has_blocks(hardware, fragments(total), total);
        if !(fits && state.accepting) {
            return Err(Full);
        }
        self.stats.eager.count(total);
        if total == 0 {
            state.push(hardware, kind::MESSAGE, header, payload);
            return Ok(());
        }
        // A descriptor would cost more than a short copy: the payload would have to be lent.
        for (index, len) in fragments(total).enumerate() {
            let place = hardware.pool.take(&mut state.share, len, state.producer.tail());
            let extent = Extent { place, len, total };
            let buffer = extent.region(hardware.pool.memory(), state.window.region());
            let bytes = payload.get(index * FRAGMENT, len);
            let (buffer, bytes) = buffer.zip(bytes).expect("both lie within their bounds");
            buffer.stage(bytes);
            let kind = if index == 0 { kind::EAGER } else { kind::FRAGMENT };
            state.push(hardware, kind, header, extent.to_bits().to_le_bytes().as_slice().into());
        }
        state.prepare_for_more(hardware, total);
        Ok(())
    }

    pub(super) fn read_signal(&mut self, link: Link) -> u8 {
        let Some(state) = self.links.get_mut(link.0 as usize) else { return 0 };
        if state.is_up() {
            state.hear_credit(&mut self.hardware);
            state.accepting = self.hardware.broken.iter().all(|broken| broken.0 != link);
            state.set_limit();
        }
        state.peer_signal
    }
}
