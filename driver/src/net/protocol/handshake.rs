//! How a link comes up, from the caller's side. [`answers`](super::answers) has the other.
//!
//! The caller repeats its `Hello` until a `Welcome` comes. It is then up, and sends a numbered
//! packet, which brings the callee up.

use rustix::io::Errno;
use zerocopy::FromBytes;
use zerocopy::little_endian::{U32, U64};

use super::connection::{Connection, Doubt, News, Phase};
use super::credentials::{Handshake, name};
use super::quotes::EARLY_HELLOS;
use super::session::Session;
use super::wire::{Kind, Prefix, Terms, VERSION, flag};
use super::{Engine, MICROSECOND, Nanos};
use crate::context::{Cause, Events, Link};
use crate::net::carrier::is_host;
use crate::{Address, Locator, OsError};

/// Refusals that anybody could have forged end a call only when they have gone on for this long,
/// or for a quarter of the timeout, with no `Welcome` among them.
pub const GRACE: Nanos = 1_000_000 * MICROSECOND;

/// Whether two incarnations can be the same endpoint's. Zero stands for any.
pub fn agree(one: u16, other: u16) -> bool {
    one == other || one == 0 || other == 0
}

/// What a link keeps while it is calling.
#[derive(Debug, Default)]
pub struct Call {
    /// A Lamport clock: it is later than every call that this endpoint had answered. So two
    /// endpoints never both answer the other's call.
    pub order: u64,
    /// Until when the user wants the peer called, whatever the timeout.
    pub until: Nanos,
    /// The handshake and its first message, once that has been written.
    begun: Option<(Handshake, Vec<u8>)>,
    begun_at: Nanos,
    cookie: u64,
    /// The cookie came in the name of the address that is called.
    is_cookie_sure: bool,
    /// The `Hello` is for incarnation zero, so any endpoint of the job would answer a copy.
    is_for_anybody: bool,
    /// When the first `Welcome` came in another name.
    doubted_at: Option<Nanos>,
    /// When the first refusal came that proves nothing.
    refused_at: Option<Nanos>,
}

impl Engine {
    /// Asks for a link to `peer`, or returns the one that is up or coming up.
    pub fn connect(&mut self, peer: Address, now: Nanos) -> Result<Link, Cause> {
        let (socket, wanted) = (peer.locator(), peer.incarnation());
        if !is_host(socket.ip()) || socket.port() == 0 {
            return Err(Cause::Unreachable);
        }
        let suits = |known: &Connection| match known.phase {
            Phase::Up | Phase::Calling => agree(known.peer.incarnation(), wanted),
            _ => false,
        };
        let Some(link) = self.table.find(socket, suits) else { return self.call(peer, now) };
        let connection = &mut self.table[link];
        match connection.phase {
            // The port may have changed hands, so only an answer settles who has it.
            Phase::Up if wanted == 0 => (connection.asked, connection.owed.ping) = (true, true),
            Phase::Calling if wanted != 0 => connection.peer = peer,
            _ => {}
        }
        self.attend(link, now);
        Ok(link)
    }

    fn call(&mut self, peer: Address, now: Nanos) -> Result<Link, Cause> {
        if self.table.calling() == 0 {
            self.liveness.crowd = 0;
        }
        let link = (self.table.insert(peer, self.credentials.token(), now))
            .ok_or(Cause::Os(OsError::new("open another link", Errno::NOBUFS)))?;
        self.liveness.crowd = self.liveness.crowd.max(self.table.calling());
        let connection = &mut self.table[link];
        let order = self.calls.saturating_add(1);
        connection.call = Some(Box::new(Call { order, ..Call::default() }));
        connection.owed.hello = true;
        self.attend(link, now);
        Ok(link)
    }

    /// What we tell a peer in a handshake.
    pub(super) fn terms(&self, token: u64, order: u64, wanted: u16, max_packet: usize) -> Terms {
        Terms {
            job: self.job.key().into(),
            token: token.into(),
            life: self.life.into(),
            home: self.address.locator().to_bytes(),
            order: order.into(),
            from_incarnation: self.address.incarnation().into(),
            to_incarnation: wanted.into(),
            max_packet: (max_packet as u16).into(),
            credit: self.credit.grant(max_packet).into(),
        }
    }

    #[cold]
    pub(super) fn write_hello(&mut self, link: Link, now: Nanos) {
        let peer = self.table[link].peer;
        let closing = |known: &Connection| {
            known.phase == Phase::Closing && agree(known.peer.incarnation(), peer.incarnation())
        };
        let earlier = self.table.find(peer.locator(), closing).map(|old| self.table[old].heard_at);
        let Connection { token, max_packet, ref call, .. } = self.table[link];
        let order = call.as_ref().map_or(0, |call| call.order);
        let terms = self.terms(token, order, peer.incarnation(), max_packet);
        let connection = &mut self.table[link];
        (connection.owed.hello, connection.called_at) = (false, now);
        connection.hellos = connection.hellos.saturating_add(1);
        // A new link waits for the last to close: the peer may not even have seen that one yet.
        if let Some(heard_at) = earlier {
            return connection.heard_at = connection.heard_at.max(heard_at);
        }
        if peer.with_incarnation(0) == self.address.with_incarnation(0)
            && agree(peer.incarnation(), self.address.incarnation())
        {
            return self.reach_self(link, &terms, now);
        }
        let Some(call) = &mut connection.call else { return };
        if call.begun.is_none() {
            (call.is_for_anybody, call.begun_at) = (peer.incarnation() == 0, now);
            let mut handshake = self.credentials.handshake(token, true);
            call.begun = handshake.write(&terms).map(|message| (handshake, message));
        }
        if let Some((_, message)) = &call.begun {
            // The zeros make it as long as a `Welcome`.
            let body = [&call.cookie.to_le_bytes(), &message[..], &[0; size_of::<U32>()]];
            self.batch.reply(peer.locator(), &self.credentials.sign(Kind::Hello, token, &body));
        }
    }

    /// A link to this very endpoint needs no handshake.
    fn reach_self(&mut self, link: Link, terms: &Terms, now: Nanos) {
        let Some(keys) = self.credentials.keys_to_self() else { return };
        let token = self.table[link].token;
        let session = Session::new(self.address.locator(), self.name, (token, token), keys);
        self.establish(link, session, terms, now);
        self.table.notice(link);
    }

    /// The link that is calling `peer` with this token.
    pub(super) fn call_with(&self, token: u64, peer: Locator) -> Option<Link> {
        self.table.find(peer, |known| known.phase == Phase::Calling && known.token == token)
    }

    /// Whether a signed packet bears the name of `callee`, and what follows the name. Any endpoint
    /// with the key would answer a copy of a `Hello` that was shown to it.
    fn signed_by<'a>(&self, callee: Locator, packet: &'a [u8]) -> Option<(bool, &'a [u8])> {
        let (signer, rest) = U64::read_from_prefix(self.credentials.verify(packet)?).ok()?;
        Some((signer == name(callee), rest))
    }

    pub(super) fn on_welcome(
        &mut self,
        from: Locator,
        (token, packet): (u64, &[u8]),
        now: Nanos,
        events: &mut impl Events,
    ) {
        let Some(link) = self.call_with(token, from) else { return };
        let signed = self.signed_by(from, packet);
        let Some((is_named, Ok((message, postmark)))) =
            signed.map(|(is_named, body)| (is_named, U32::read_from_suffix(body)))
        else {
            return self.stats.dropped_corrupt += 1;
        };
        let connection = &mut self.table[link];
        let Some(call) = &mut connection.call else { return };
        // The callee is behind NAT, or this is another's answer: the callee's own gets time to come.
        let wait = (GRACE / 10).min(self.timeout / 128);
        if call.is_for_anybody && !is_named && now < *call.doubted_at.get_or_insert(now) + wait {
            return;
        }
        let theirs = call.begun.as_mut().and_then(|(handshake, _)| handshake.read(message));
        let begun_at = call.begun_at;
        let Some((theirs, (handshake, _))) = theirs.and_then(|it| Some((it, call.begun.take()?)))
        else {
            return self.stats.dropped_corrupt += 1;
        };
        if !theirs.is_sound() {
            return self.end(link, Cause::Protocol);
        }
        if !agree(connection.peer.incarnation(), theirs.from_incarnation.get()) {
            return self.end(link, Cause::Refused);
        }
        connection.flight.round_trip.begin(now.saturating_sub(begun_at));
        let tokens = (token, theirs.token.get());
        let mut session = Session::new(from, name(theirs.home()), tokens, handshake.finish());
        session.stamp_out ^= u64::from(postmark.get());
        self.establish(link, session, &theirs, now);
        let connection = &mut self.table[link];
        let limit = connection.max_body();
        connection.send_queue.push_nothing(limit, &mut self.send_pool);
        self.announce(link, events);
        self.attend(link, now);
    }

    /// Brings a link up.
    pub(super) fn establish(&mut self, link: Link, session: Session, theirs: &Terms, now: Nanos) {
        let peer = self.table[link].peer.with_incarnation(theirs.from_incarnation.get());
        self.answers.forget_life(theirs.life);
        // The peer would not have answered while it had another link to us.
        while let Some(old) = self.table.established_at(peer.locator()) {
            self.end(old, Cause::Closed);
        }
        let connection = &mut self.table[link];
        (connection.peer, connection.peer_token) = (peer, theirs.token.get());
        (connection.session, connection.call, connection.owed.hello) = (session, None, false);
        connection.max_packet = connection.max_packet.min(theirs.max_packet.get().into());
        connection.flight.grant(theirs.credit.get());
        (connection.heard_at, connection.doubt) = (now, Doubt::None);
        connection.news = Some(News::Up);
        self.table.set_phase(link, Phase::Up);
    }

    /// Reports a link that has come up, after the end of an earlier one.
    pub(super) fn announce(&mut self, link: Link, events: &mut impl Events) {
        self.report(events);
        self.table.notice(link);
        self.report(events);
    }

    pub(super) fn on_retry(&mut self, from: Locator, (token, packet): (u64, &[u8]), now: Nanos) {
        let Some(link) = self.call_with(token, from) else { return };
        let Some((is_named, cookie)) = self.signed_by(from, packet) else { return };
        let connection = &mut self.table[link];
        let call = connection.call.as_mut().filter(|call| is_named || !call.is_cookie_sure);
        let Some((cookie, call)) = U64::read_from_bytes(cookie).ok().zip(call) else { return };
        call.is_cookie_sure = is_named;
        let is_new = std::mem::replace(&mut call.cookie, cookie.get()) != cookie.get();
        connection.owed.hello |= is_new && connection.hellos < EARLY_HELLOS;
        self.attend(link, now);
    }

    pub(super) fn on_refuse(&mut self, from: Locator, prefix: &Prefix, packet: &[u8], now: Nanos) {
        let Some(link) = self.call_with(prefix.token.get(), from) else { return };
        let (theirs, is_off_there) = (prefix.version(), prefix.flags & flag::PLAIN != 0);
        let cause = match self.signed_by(from, packet) {
            _ if theirs != VERSION => Cause::Version { ours: VERSION, theirs },
            Some((true, _)) => return self.end(link, Cause::Refused),
            Some(_) => Cause::Refused,
            None => match (self.credentials.mode() == flag::PLAIN, is_off_there) {
                (true, false) => Cause::SecurityOffHere,
                (false, true) => Cause::SecurityOffThere,
                _ => Cause::OtherKey,
            },
        };
        let Some(call) = &mut self.table[link].call else { return };
        if now >= *call.refused_at.get_or_insert(now) + GRACE.min(self.timeout / 4) {
            self.end(link, cause);
        }
    }
}
