//! The callee's side of a handshake.
//!
//! A `Hello` may be a recording, so it makes no link. It gets an [`Answer`], which becomes a link
//! when a packet comes that is sealed with the answer's keys. An answer is sent only in reply, and
//! is no longer than the `Hello`.
//!
//! Anybody can send a copy of that packet from elsewhere. So each `Welcome` bears a *postmark* of
//! the address that it goes to, which the caller mixes into the low half of its stamp.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use zerocopy::FromBytes;
use zerocopy::little_endian::{U32, U64};

use super::batch::Outlet;
use super::connection::{Connection, Phase};
use super::credentials::name;
use super::handshake::{GRACE, agree};
use super::session::{Session, stamp};
use super::wire::{Kind, Prefix, Terms, flag};
use super::{Engine, MICROSECOND, NEVER, Nanos};
use crate::context::{Events, Link};
use crate::net::carrier::{MAX_PAYLOAD, MIN_PAYLOAD};
use crate::{Address, Locator};

/// The most `Hello`s that wait for their turn.
const MAX_WAITING: usize = 1024;

/// With this many answers unconfirmed, a caller must first show that it is no recording.
const CROWD: usize = 256;

/// With this many, the oldest makes room.
const MAX_ANSWERS: usize = 4096;

/// A cookie holds for this long, and at most twice as long. In a crowd, so long does an answer.
const PERIOD: Nanos = 10_000_000 * MICROSECOND;

/// A call that has been answered, and not confirmed.
#[derive(Debug)]
struct Answer {
    session: Session,
    theirs: Terms,
    max_packet: usize,
    /// Noise's second message.
    message: Vec<u8>,
    given_at: Nanos,
    /// How many sweeps it has seen.
    sweeps: u8,
    /// A `Hello` came from the very address that it names, so no NAT lies between.
    is_direct: bool,
    /// When a confirmation first came from an address that is in doubt.
    doubted_at: Option<Nanos>,
}

/// Calls from peers. Each has one answer, from however many addresses its `Hello` comes.
#[derive(Debug)]
pub struct Answers {
    /// Signed `Hello`s: sender, token and body. To answer takes the carrier, which is busy
    /// while they arrive.
    waiting: VecDeque<(Locator, u64, Vec<u8>)>,
    /// By the caller's token, and those tokens in two other orders.
    given: BTreeMap<u64, Box<Answer>>,
    by_stamp: BTreeMap<u32, u64>,
    by_age: BTreeSet<(Nanos, u64)>,
    pub sweep_at: Nanos,
}

/// The half of a stamp that no postmark changes.
fn upper(stamp: u64) -> u32 {
    (stamp >> 32) as u32
}

impl Default for Answers {
    fn default() -> Self {
        let (waiting, given, by_stamp, by_age) = Default::default();
        Self { waiting, given, by_stamp, by_age, sweep_at: NEVER }
    }
}

impl Answers {
    #[inline]
    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Forgets answers that are older than `timeout`. Age is counted in sweeps, so that a handshake
    /// outlasts a suspension.
    #[cold]
    pub fn sweep(&mut self, now: Nanos, timeout: Nanos) {
        self.given.values_mut().for_each(|answer| answer.sweeps += 1);
        self.forget_all(|answer| answer.sweeps > 4);
        self.sweep_at = if self.given.is_empty() { NEVER } else { now.saturating_add(timeout / 4) };
    }

    /// Forgets the other calls of an endpoint that has got a link.
    pub fn forget_life(&mut self, life: U64) {
        self.forget_all(|answer| answer.theirs.life == life);
    }

    fn forget_all(&mut self, is_over: impl Fn(&Answer) -> bool) {
        let over = self.given.iter().filter(|(_, answer)| is_over(answer));
        for token in over.map(|(&token, _)| token).collect::<Vec<_>>() {
            self.remove(token);
        }
    }

    /// Forgets the call whose packets carry `stamp`.
    pub fn forget(&mut self, stamp: u64) {
        if let Some(&token) = self.by_stamp.get(&upper(stamp)) {
            self.remove(token);
        }
    }

    fn insert(&mut self, token: u64, answer: Answer) {
        self.by_stamp.insert(upper(answer.session.stamp_in), token);
        self.by_age.insert((answer.given_at, token));
        self.given.insert(token, Box::new(answer));
        if self.given.len() > MAX_ANSWERS {
            self.remove_oldest(Nanos::MAX);
        }
    }

    fn remove(&mut self, token: u64) -> Option<Box<Answer>> {
        let answer = self.given.remove(&token)?;
        self.by_stamp.remove(&upper(answer.session.stamp_in));
        self.by_age.remove(&(answer.given_at, token));
        Some(answer)
    }

    fn remove_oldest(&mut self, before: Nanos) -> bool {
        let oldest = self.by_age.first().copied().filter(|&(given_at, _)| given_at < before);
        oldest.and_then(|(_, token)| self.remove(token)).is_some()
    }

    fn is_crowded(&mut self, now: Nanos) -> bool {
        while self.given.len() >= CROWD && self.remove_oldest(now.saturating_sub(PERIOD)) {}
        self.given.len() >= CROWD
    }
}

impl Engine {
    pub(super) fn on_hello(&mut self, from: Locator, prefix: &Prefix, packet: &[u8]) {
        let token = prefix.token.get();
        let is_alike = prefix.flags & flag::PLAIN == self.credentials.mode();
        match self.credentials.verify(packet).filter(|_| is_alike) {
            None => self.refuse_stranger(from, token),
            Some(body) if self.answers.waiting.len() < MAX_WAITING && body.len() < MIN_PAYLOAD => {
                self.answers.waiting.push_back((from, token, body.to_vec()));
            }
            Some(_) => self.stats.dropped_for_room += 1,
        }
    }

    /// Tells our version and whether security is on. It is not signed: a stranger could then have
    /// any call refused in our name.
    pub(super) fn refuse_stranger(&mut self, from: Locator, token: u64) {
        log!(DEBUG, "refused a call from {from} with another version, key or security");
        self.stats.dropped_foreign += 1;
        self.batch.reply(from, &Prefix::new(Kind::Refuse, self.credentials.mode(), token).alone());
    }

    /// Answers the `Hello`s that wait, as far as the batch has room.
    #[cold]
    pub(super) fn answer_calls(&mut self, now: Nanos, outlet: &mut dyn Outlet) {
        while self.batch.has_room(MIN_PAYLOAD) {
            let Some((from, token, body)) = self.answers.waiting.pop_front() else {
                return self.answers.waiting.shrink_to_fit();
            };
            if self.answer(from, token, &body, now, outlet).is_none() {
                self.stats.dropped_corrupt += 1;
            }
        }
    }

    /// Gives `None` for a `Hello` that makes no sense.
    fn answer(
        &mut self,
        from: Locator,
        token: u64,
        body: &[u8],
        now: Nanos,
        outlet: &mut dyn Outlet,
    ) -> Option<()> {
        let (cookie, message) = U64::read_from_prefix(U32::read_from_suffix(body).ok()?.0).ok()?;
        if let Some(answer) = self.answers.given.get_mut(&token) {
            answer.is_direct |= answer.theirs.home() == from;
            self.welcome(from, token);
            return Some(());
        }
        if self.answers.is_crowded(now) {
            let cookies = [0, 1].map(|ago| self.credentials.cookie(token, now / PERIOD + 1 - ago));
            if !cookies.contains(&cookie.get()) {
                let retry = self.credentials.sign(
                    Kind::Retry,
                    token,
                    &[&self.name.to_le_bytes(), &cookies[0].to_le_bytes()],
                );
                self.batch.reply(from, &retry);
                return Some(());
            }
        }
        let mut handshake = self.credentials.handshake(token, false);
        let theirs = handshake.read(message).filter(Terms::is_sound)?;
        if theirs.job != self.job.key()
            || !agree(theirs.to_incarnation.get(), self.address.incarnation())
        {
            self.stats.dropped_foreign += 1;
            let refusal = self.credentials.sign(Kind::Refuse, token, &[&self.name.to_le_bytes()]);
            self.batch.reply(from, &refusal);
            return Some(());
        }
        if !self.is_wanted(from, token, &theirs, now) {
            return Some(());
        }
        self.calls = self.calls.max(theirs.order.get());
        let max_packet = outlet.max_payload(from.ip()).clamp(MIN_PAYLOAD, MAX_PAYLOAD);
        let is_free = |&ours: &u64| !self.answers.by_stamp.contains_key(&upper(stamp(ours, token)));
        let ours = std::iter::repeat_with(|| self.credentials.token()).find(is_free)?;
        let message = handshake.write(&self.terms(ours, 0, 0, max_packet))?;
        let answer = Answer {
            session: Session::new(from, name(theirs.home()), (ours, token), handshake.finish()),
            is_direct: theirs.home() == from,
            theirs,
            max_packet,
            message,
            doubted_at: None,
            given_at: now,
            sweeps: 0,
        };
        self.answers.insert(token, answer);
        self.welcome(from, token);
        self.answers.sweep_at = self.answers.sweep_at.min(now.saturating_add(self.timeout / 4));
        Some(())
    }

    /// Sends the answer to the call with this `token`.
    fn welcome(&mut self, to: Locator, token: u64) {
        let Some(answer) = self.answers.given.get(&token) else { return };
        let postmark = self.credentials.postmark(token, to).to_le_bytes();
        let body = [&self.name.to_le_bytes(), &answer.message[..], &postmark];
        self.batch.reply(to, &self.credentials.sign(Kind::Welcome, token, &body));
    }

    /// The answered session whose packets may carry `stamp`, and whether one `from` there counts.
    pub(super) fn answered(
        &mut self,
        stamp: u64,
        from: Locator,
        now: Nanos,
    ) -> Option<(&mut Session, bool)> {
        let token = *self.answers.by_stamp.get(&upper(stamp))?;
        let answer = self.answers.given.get_mut(&token)?;
        let postmark = u64::from(self.credentials.postmark(token, from));
        let is_postmarked = stamp == answer.session.stamp_in ^ postmark;
        let is_sure = if answer.is_direct { answer.theirs.home() == from } else { is_postmarked };
        // A NAT may have changed its port since, or the `Hello` from home was forged. A caller at
        // a surer address gets time to be heard first.
        let counts = is_sure
            || (is_postmarked || !answer.is_direct)
                && now >= *answer.doubted_at.get_or_insert(now) + GRACE.min(self.timeout / 4);
        Some((&mut answer.session, counts))
    }

    /// Whether a genuine call is to be answered.
    fn is_wanted(&mut self, from: Locator, token: u64, theirs: &Terms, now: Nanos) -> bool {
        if theirs.life == self.life {
            // It is our own, reflected.
            self.stats.dropped_foreign += 1;
            return false;
        }
        // It may be a copy that somebody sends from elsewhere, so the home in it counts too.
        let (home, incarnation) = (theirs.home(), theirs.from_incarnation.get());
        let at_home = (self.table.established_at(home))
            .filter(|&link| self.table[link].peer.incarnation() == incarnation);
        if let Some(link) = self.table.established_at(from).or(at_home) {
            if self.table[link].peer_token != token {
                self.ask_if_alive(link, now);
            }
            return false;
        }
        // Of two calls that cross, the earlier makes the link.
        let prevails = |known: &Connection| {
            known.call.as_ref().is_some_and(|ours| {
                agree(known.peer.incarnation(), incarnation)
                    && (ours.order, known.token) < (theirs.order.get(), token)
            })
        };
        [from, home].into_iter().all(|socket| self.table.find(socket, prevails).is_none())
    }

    /// A peer that has started over resets the old link, and its next try succeeds.
    fn ask_if_alive(&mut self, link: Link, now: Nanos) {
        let connection = &mut self.table[link];
        connection.owed.ping |= connection.flight.is_empty();
        self.attend(link, now);
    }

    /// Makes a link of an answer, for which a genuine packet with `stamp` has come.
    pub(super) fn confirm(
        &mut self,
        from: Locator,
        stamp: u64,
        now: Nanos,
        events: &mut impl Events,
    ) -> Option<Link> {
        let token = *self.answers.by_stamp.get(&upper(stamp))?;
        let incarnation = self.answers.given[&token].theirs.from_incarnation.get();
        if let Some(other) = self.table.established_at(from) {
            self.ask_if_alive(other, now);
            return None;
        }
        let crossed = |known: &Connection| {
            known.phase == Phase::Calling && agree(known.peer.incarnation(), incarnation)
        };
        let link = Address::of_caller(from, incarnation).ok().and_then(|peer| {
            self.table.find(from, crossed).or_else(|| self.table.insert(peer, 0, now))
        });
        let Some(link) = link else {
            self.stats.dropped_for_room += 1;
            return None;
        };
        let Answer { mut session, theirs, max_packet, given_at, .. } =
            *self.answers.remove(token)?;
        (session.to, session.stamp_in) = (from, stamp);
        let connection = &mut self.table[link];
        (connection.max_packet, connection.measured) = (max_packet, true);
        connection.flight.round_trip.begin(now.saturating_sub(given_at));
        self.establish(link, session, &theirs, now);
        self.announce(link, events);
        Some(link)
    }
}
