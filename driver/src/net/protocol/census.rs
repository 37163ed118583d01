//! Which quiet peers to ask for a sign of life.
//!
//! Nothing is noted as operations come and go. Instead, about once a second, the layer above is
//! asked what it waits for.

use super::connection::{Connection, Phase};
use super::{Engine, MICROSECOND, NEVER, Nanos};
use crate::context::{Awaited, Events, Link};

/// A link that has carried nothing for this long frees its queues.
const IDLE: Nanos = 100_000 * MICROSECOND;

/// One census sends at most this many keep-alives, and one more for every 16 links.
const KEEP_ALIVES: usize = 32;

impl Engine {
    /// Takes the census if it is due. `is_polled`: the user is there, and so may be waiting.
    #[inline]
    pub fn watch(&mut self, now: Nanos, is_polled: bool, events: &mut impl Events) {
        if now >= self.census_at {
            self.take_census(now, is_polled, events);
        }
    }

    #[cold]
    fn take_census(&mut self, now: Nanos, is_polled: bool, events: &mut impl Events) {
        let (period, keep_alive) = (self.liveness.census, self.liveness.keep_alive);
        let (mut links, mut quiet) = (0, Vec::new());
        for (link, connection) in self.table.iter_mut() {
            links += 1;
            if connection.shrink_if_idle(now) {
                self.send_pool.trim();
                self.receive_pool.trim();
            }
            if connection.is_quiet(period / 2, now) {
                quiet.push((connection.heard_at, link));
            }
        }
        self.census_at = if links == 0 { NEVER } else { now + period };
        if quiet.is_empty() {
            return;
        }
        let awaited = events.awaited(&mut |link| self.ping_if_quiet(link, now));
        // Turns that come round no sooner than keep-alives would only wake the peers more often.
        let takes_turns =
            (is_polled || awaited == Awaited::Anyone) && (links as Nanos) < keep_alive / period;
        let mut keep_alives = KEEP_ALIVES + links / 16;
        quiet.retain(|&(heard_at, link)| {
            let connection = &self.table[link];
            let is_stale = now >= heard_at + keep_alive && keep_alives > 0;
            keep_alives -= usize::from(is_stale);
            if is_stale || awaited == Awaited::Everyone || connection.reassembly.is_waiting() {
                self.ping_if_quiet(link, now);
            }
            !self.table[link].owed.ping
        });
        // Asking everyone would cost too much, so they take turns.
        let longest_quiet = quiet.iter().min_by_key(|&&(heard_at, _)| heard_at);
        if let Some(&(_, link)) = longest_quiet.filter(|_| takes_turns) {
            self.ping_if_quiet(link, now);
        }
    }

    fn ping_if_quiet(&mut self, link: Link, now: Nanos) {
        let span = self.liveness.census / 2;
        if let Some(connection) = self.table.get(link).filter(|it| it.is_quiet(span, now)) {
            connection.owed.ping = true;
            self.table.make_ready(link);
        }
    }
}

impl Connection {
    /// Whether the peer has said nothing for `span`, and has not been asked to.
    fn is_quiet(&self, span: Nanos, now: Nanos) -> bool {
        self.phase == Phase::Up && self.pinged_at == NEVER && now >= self.heard_at + span
    }

    fn is_idle(&self, now: Nanos) -> bool {
        now >= self.flight.sent_at.max(self.received_at) + IDLE
    }

    /// Frees what a ping or its answer has made an idle link set up.
    pub fn rest(&mut self, now: Nanos) {
        if self.is_idle(now) {
            self.session.shrink();
        }
    }

    /// Tells whether that freed anything.
    fn shrink_if_idle(&mut self, now: Nanos) -> bool {
        self.is_idle(now) && {
            self.send_queue.shrink();
            self.reassembly.shrink();
            self.session.shrink();
            self.flight.shrink()
        }
    }
}
