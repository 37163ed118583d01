//! Takes cache lines from the peer before a send needs them.
//!
//! The peer polls the line that the next record goes to, and takes it back about one miss after it has
//! lost it. So that line is asked for at the last poll before an answer, and the others after a send.

use tagwire_hw_emu::fabric::ring;
use tagwire_os::out_of_line;

use super::link::{Hardware, LinkState};
use super::send::FRAGMENT;
use crate::bus::Bus;
use crate::context::MAX_PIO;

/// Each record fetches the line this far ahead, where the receiver is not polling.
pub const AHEAD: usize = 256;
/// After a message of up to this length, that line is enough.
pub const SHORT: usize = 64;
/// The most that is fetched for the next message. More would delay a receive that follows.
const MOST: usize = 8 << 10;
/// How far the receiver's prefetcher reads on past a message, and so takes those lines back.
const OVERSHOOT: usize = 1024;

/// Learns whether the program answers a message at once, or polls again first as Open MPI does.
#[derive(Debug, Default)]
pub struct Answers {
    /// The link that the last poll took something from, and its tail then.
    heard: Option<(u32, u64)>,
    come_late: bool,
}

impl Answers {
    /// Call when a poll has taken something from a link. If no answer follows, the peer reads the
    /// line once more.
    #[inline(always)]
    pub fn note_arrival(&mut self, state: &LinkState, hardware: &Hardware<impl Bus>) {
        self.heard = Some((state.link.0, state.producer.tail()));
        if !self.come_late {
            state.prepare_to_answer(hardware);
        }
    }

    /// Call as a poll begins.
    #[inline(always)]
    pub fn note_poll(&mut self, links: &slab::Slab<LinkState>, hardware: &Hardware<impl Bus>) {
        let Some((link, tail)) = self.heard else { return };
        let unanswered = links.get(link as usize).filter(|state| state.producer.tail() == tail);
        *self = Self { heard: None, come_late: unanswered.is_some() };
        if let Some(state) = unanswered {
            state.prepare_to_answer(hardware);
        }
    }
}

impl LinkState {
    /// Call after sending a message. The next is likely to be as long.
    #[inline]
    pub fn prepare_for_more(&mut self, hardware: &Hardware<impl Bus>, len: usize) {
        if len > SHORT && len <= FRAGMENT {
            self.last_long = (self.producer.tail(), len);
            self.fetch_payload(hardware, len, MOST);
        }
    }

    #[inline(always)]
    fn prepare_to_answer(&self, hardware: &Hardware<impl Bus>) {
        let (tail, (end, len)) = (self.producer.tail(), self.last_long);
        self.window.region().slice(ring::offset(tail), 1).prefetch_for_write();
        if end == tail {
            out_of_line(|| self.fetch_payload(hardware, len, OVERSHOOT));
        }
    }

    /// Fetches up to `most` bytes of the room for a message of `len`, but for the line that is polled.
    #[inline]
    fn fetch_payload(&self, hardware: &Hardware<impl Bus>, len: usize, most: usize) {
        let second_line = ring::offset(self.producer.tail()) + ring::ALIGN;
        let room = match len {
            ..=MAX_PIO => self.window.region().get(second_line, len + ring::SHORT_HEADER),
            _ => hardware.pool.next(&self.share, len),
        };
        room.inspect(|room| room.slice(0, room.len().min(most)).prefetch_for_write());
    }
}
