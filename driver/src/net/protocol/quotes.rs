//! Word that comes without a link's keys: `Reset`s, and ICMP errors. It counts only if it quotes
//! a packet that we have sent of late.

use zerocopy::{FromBytes, IntoBytes};

use super::connection::{Connection, Doubt};
use super::session::Session;
use super::wire::{Envelope, Kind, Quote, Reset};
use super::{Engine, Nanos};
use crate::Locator;
use crate::context::{Cause, Link};

/// The most times that a call is repeated ahead of its timer, since anybody can prompt that.
pub const EARLY_HELLOS: u8 = 4;

impl Engine {
    /// Answers a packet whose stamp we do not know.
    #[cold]
    pub(super) fn reset(&mut self, from: Locator, envelope: &Envelope, len: usize, now: Nanos) {
        self.stats.dropped_foreign += 1;
        let stamp = envelope.prefix.token.get();
        if envelope.prefix.is(Kind::Goodbye) {
            return self.on_late_goodbye(from, stamp);
        } else if len < Reset::PACKET {
            return;
        }
        let reset = Reset { quote: envelope.quote(), name: self.name.into() };
        self.batch.reply(from, &self.credentials.sign(Kind::Reset, stamp, &[reset.as_bytes()]));
        // A link to our former life was in the way of our call, and is about to end.
        let held_up = |known: &Connection| known.is_shaking_hands() && known.hellos < EARLY_HELLOS;
        if let Some(link) = self.table.find(from, held_up) {
            self.table[link].owed.hello = true;
            self.attend(link, now);
        }
    }

    /// Any endpoint with the key signs a `Reset` for any packet, so it must bear the peer's name.
    pub(super) fn on_reset(&mut self, from: Locator, stamp: u64, packet: &[u8]) {
        let reset = self.credentials.verify(packet).and_then(|it| Reset::ref_from_bytes(it).ok());
        let link = reset.zip(self.link_toward(from, stamp)).filter(|&(reset, link)| {
            let session = &self.table[link].session;
            reset.name == session.peer_name && session.has_just_sent(&reset.quote)
        });
        match link {
            Some((_, link)) => self.end(link, Cause::Closed),
            None => self.stats.dropped_foreign += 1,
        }
    }

    /// The established link whose packets go to `to` with this stamp.
    fn link_toward(&self, to: Locator, stamp: u64) -> Option<Link> {
        self.table.within(to.with_port(0)..=to.with_port(u16::MAX)).find(|&link| {
            let connection = &self.table[link];
            let Session { to: known, stamp_out, .. } = connection.session;
            connection.is_established() && known == to && stamp_out == stamp
        })
    }

    /// The peer of the link that sent the `quoted` bytes to `to`, if they are fresh.
    fn sender_of(
        &mut self,
        to: Locator,
        quoted: &[u8],
        is_fresh: fn(&mut Connection, &Quote) -> bool,
    ) -> Option<Locator> {
        let envelope = Envelope::ref_from_prefix(quoted).ok()?.0;
        let token = envelope.prefix.token.get();
        let link = match envelope.prefix.is(Kind::Hello) {
            true => self.call_with(token, to)?,
            false => (self.link_toward(to, token))
                .filter(|&link| is_fresh(&mut self.table[link], &envelope.quote()))?,
        };
        // The error is about a port that may never have been the peer's.
        if self.turn_back(link) {
            return None;
        }
        Some(self.table[link].peer.locator())
    }

    /// The peer that an ICMP error is about, if it quotes a packet that is yet to be answered.
    pub fn undelivered(&mut self, to: Locator, quoted: &[u8]) -> Option<Locator> {
        self.sender_of(to, quoted, |Connection { doubt, session, .. }, quote| {
            // The error that ends a link must bear a tag, since a packet's number can be guessed.
            (*doubt != Doubt::Checking || session.has_just_sent(quote))
                && session.take_as_answer(quote)
        })
    }

    /// The same for word that a packet was too long. Shorter ones may have been answered since.
    pub fn too_long(&mut self, to: Locator, quoted: &[u8]) -> Option<Locator> {
        // Every path takes a `Hello`.
        Envelope::ref_from_prefix(quoted).ok().filter(|(it, _)| !it.prefix.is(Kind::Hello))?;
        self.sender_of(to, quoted, |it, quote| it.session.has_recently_sent(quote))
    }
}
