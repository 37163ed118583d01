//! How a link ends.
//!
//! `Close` is numbered, so it arrives after all that was sent, and `Goodbye` answers it. Any packet
//! for a link that is gone gets a `Reset`, so neither side has to remember a link that has ended.

use zerocopy::IntoBytes;

use super::connection::{Connection, News, Phase};
use super::flight::Report;
use super::sequence::Sequence;
use super::wire::{Envelope, Kind};
use super::{Engine, Nanos};
use crate::Locator;
use crate::context::{Cause, Link};

/// How many ended links are remembered, to say goodbye again when the endpoint closes.
const REMEMBERED: usize = 256;

/// Fewer unsent bytes than this may be only the answers of the layer above, which nobody misses.
const MISSED_BYTES: usize = 10 << 10;

/// The last packet of a link, which acknowledges all that arrived. It is sealed once, and repeated
/// as it is.
#[derive(Clone, Copy, Debug)]
pub struct Goodbye {
    to: Locator,
    /// What the peer's packets carry.
    stamp_in: u64,
    packet: [u8; size_of::<Envelope>() + size_of::<u32>()],
}

impl Goodbye {
    /// `None` if the link never came up.
    fn of(Connection { session, reassembly, .. }: &mut Connection) -> Option<Self> {
        if session.is_pending() {
            return None;
        }
        let (envelope, ack) = (session.envelope(Kind::Goodbye, 0), reassembly.next().0);
        let mut packet = [envelope.as_bytes(), &ack.to_le_bytes()].concat();
        session.seal(&mut packet);
        Some(Self { to: session.to, stamp_in: session.stamp_in, packet: packet.try_into().ok()? })
    }
}

impl Engine {
    /// The user is done with a link.
    pub fn close(&mut self, link: Link, now: Nanos) {
        let Some(connection) = self.table.get(link) else { return };
        match connection.phase {
            Phase::Closing => {}
            Phase::Down => self.table.remove(link),
            Phase::Calling => {
                self.table.set_phase(link, Phase::Closing);
                self.part(link, Cause::Disconnected);
            }
            Phase::Up => {
                connection.send_queue.close();
                connection.reassembly.sinks = Default::default();
                (connection.news, connection.asked, connection.held_until) = (None, false, 0);
                self.table.set_phase(link, Phase::Closing);
                self.attend(link, now);
            }
        }
    }

    /// Ends a link, and tells the peer.
    #[cold]
    pub(super) fn part(&mut self, link: Link, cause: Cause) {
        if let Some(goodbye) = Goodbye::of(&mut self.table[link]) {
            self.say(goodbye);
            if self.goodbyes.len() == REMEMBERED {
                self.goodbyes.pop_front();
            }
            self.goodbyes.push_back(goodbye);
        }
        self.end(link, cause);
    }

    /// Ends a link. If the user holds its number, the next poll reports that.
    pub(super) fn end(&mut self, link: Link, cause: Cause) {
        let connection = &mut self.table[link];
        log!(DEBUG, "the network link to {} ended: {cause}", connection.peer);
        let held = matches!(connection.phase, Phase::Calling | Phase::Up);
        connection.was_left_unread |= connection.send_queue.queued_bytes() > MISSED_BYTES;
        connection.send_queue.abandon(connection.flight.abandon(), &mut self.send_pool);
        connection.reassembly.abandon(&mut self.receive_pool);
        (connection.news, connection.call) = (Some(News::Down(cause)), None);
        let (socket, closing) = (connection.peer.locator(), connection.phase == Phase::Closing);
        self.table.set_phase(link, Phase::Down);
        if closing && let Some(next) = self.table.find(socket, Connection::is_shaking_hands) {
            (self.table[next].owed.hello, self.table[next].hellos) = (true, 0);
            self.table.make_ready(next);
        }
        if held { self.table.notice(link) } else { self.table.remove(link) }
    }

    /// Whether a link has ended with messages that its peer surely never got.
    pub fn was_left_unread(&mut self, link: Link) -> bool {
        self.table.get(link).is_some_and(|connection| connection.was_left_unread)
    }

    /// Ends every link.
    pub fn end_all(&mut self, cause: Cause) {
        for link in self.table.within(Locator::MIN..=Locator::MAX).collect::<Vec<_>>() {
            self.end(link, cause);
        }
    }

    pub(super) fn on_goodbye(&mut self, link: Link, ack: u32, now: Nanos) {
        let Connection { flight, send_queue, .. } = &mut self.table[link];
        let report = Report {
            ack: Sequence(ack),
            echo: Sequence::NONE,
            prompt: false,
            marks: None,
            beyond: None,
        };
        // The link ends either way.
        let _ =
            flight.acknowledge(report, now, |done| send_queue.retire(done, &mut self.send_pool));
        self.end(link, Cause::Closed);
    }

    /// Whether live peers have all that was accepted.
    pub fn is_drained(&self) -> bool {
        let mut links = self.table.iter().filter(|connection| connection.is_established());
        links.all(|connection| connection.send_queue.is_drained() && connection.flight.is_drained())
    }

    /// A peer whose link has ended says goodbye too, so it needs no second one. It cannot be checked,
    /// but a forgery takes away only that spare.
    pub(super) fn on_late_goodbye(&mut self, from: Locator, stamp: u64) {
        self.goodbyes.retain(|ours| (ours.to, ours.stamp_in) != (from, stamp));
    }

    /// What to [`say`](Self::say) when the endpoint closes. Nobody will be there to make up for a
    /// loss, so each peer is told twice in all. A `Close` with nothing ahead of it counts as once.
    pub fn goodbyes(&mut self) -> Vec<Goodbye> {
        let (mut first, mut second) = (Vec::new(), Vec::new());
        for (_, connection) in self.table.iter_mut().filter(|(_, it)| it.is_established()) {
            let goodbye = Goodbye::of(connection);
            let is_told = !connection.flight.is_empty() && connection.flight.is_drained();
            first.extend(goodbye.filter(|_| !is_told));
            second.extend(goodbye);
        }
        first.iter().chain(&self.goodbyes).chain(&second).copied().collect()
    }

    /// Adds a goodbye to the batch.
    pub fn say(&mut self, Goodbye { to, packet, .. }: Goodbye) {
        self.batch.reply(to, &packet);
    }
}
