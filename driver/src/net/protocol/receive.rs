//! Packets in.

use super::connection::{Connection, Doubt, News, Phase};
use super::flight::Report;
use super::reassembly::Fate;
use super::sequence::Sequence;
use super::session::Rejected;
use super::wire::{
    self, Body, Contents, Envelope, Kind, Malformed, Packet, Piece, Prefix, Status, flag,
};
use super::{ACK_DELAY, Engine, NEVER, Nanos, Violation};
use crate::context::{Cause, Events, Header, Link};
use crate::net::carrier::Ecn;
use crate::net::copies::Copies;
use crate::{Address, Loan, Locator, View};

/// An acknowledgement waits for no more packets than this, nor bytes.
const ACK_PACKETS: u32 = 32;
const ACK_BYTES: u32 = 128 << 10;

/// A packet that came when no handler was at hand.
#[derive(Clone, Copy, Debug)]
pub enum Postponed {
    /// It is as it came from there.
    Unread(Locator),
    /// It has been opened, for the link with this stamp.
    Opened(u64),
}

impl Engine {
    /// Takes in one packet, and delivers what it completes.
    #[inline]
    pub fn receive(
        &mut self,
        from: Locator,
        bytes: &mut [u8],
        now: Nanos,
        events: &mut impl Events,
    ) {
        let envelope = match wire::parse(bytes) {
            Ok(Packet::Sealed(envelope)) => envelope,
            Ok(packet) => return self.on_unsealed(from, (packet, bytes), now, events),
            Err(malformed) => return self.on_malformed(from, malformed),
        };
        let Some(link) = self.table.by_stamp(envelope.prefix.token.get()) else {
            return self.on_unknown_stamp(from, (*envelope, bytes), now, events);
        };
        if self.open(link, from, bytes, now) {
            self.on_opened(link, bytes, now, events);
        }
    }

    /// Takes in only what a packet says about our own, which needs no handler. If there is more to
    /// it, it goes to `later`, and from there to [`resume`](Self::resume).
    pub fn receive_status(
        &mut self,
        from: Locator,
        bytes: &mut [u8],
        now: Nanos,
        later: &mut Copies<Postponed>,
    ) {
        let known = match wire::parse(bytes) {
            Ok(Packet::Sealed(envelope)) => self.table.by_stamp(envelope.prefix.token.get()),
            _ => None,
        };
        let Some(link) = known else { return later.push(Postponed::Unread(from), bytes) };
        let stamp = self.table[link].session.stamp_in;
        if self.open(link, from, bytes, now) && !self.take_status(link, bytes, now) {
            later.push(Postponed::Opened(stamp), bytes);
        }
    }

    /// Tells whether the status was all of the packet.
    fn take_status(&mut self, link: Link, opened: &[u8], now: Nanos) -> bool {
        let Ok(Contents::Link(prefix, status, body)) = wire::parse_opened(opened) else {
            return false;
        };
        match self.on_status(link, (prefix, status, body), now) {
            Ok(()) => self.attend(link, now),
            Err(Violation) => self.part(link, Cause::Protocol),
        }
        matches!(body, Body::Ack(_)) && prefix.flags & flag::URGENT == 0
    }

    /// Takes in a packet that [`receive_status`](Self::receive_status) has put off.
    pub fn resume(
        &mut self,
        state: Postponed,
        bytes: &mut [u8],
        now: Nanos,
        events: &mut impl Events,
    ) {
        match state {
            Postponed::Unread(from) => self.receive(from, bytes, now, events),
            Postponed::Opened(stamp) => {
                if let Some(link) = self.table.by_stamp(stamp) {
                    self.on_opened(link, bytes, now, events);
                }
            }
        }
    }

    /// Decrypts a packet, and tells whether it is the peer's and has not come before.
    #[inline]
    fn open(&mut self, link: Link, from: Locator, bytes: &mut [u8], now: Nanos) -> bool {
        let session = &mut self.table[link].session;
        let has_moved = from != session.to || session.former.is_some();
        if has_moved && from.ip() != session.to.ip() {
            self.stats.dropped_foreign += 1;
            return false;
        }
        let opened = session.open(bytes).map_err(|reason| self.on_rejected(reason));
        if has_moved && opened == Ok(true) {
            self.follow(link, from, bytes, now);
        }
        opened.is_ok()
    }

    #[cold]
    fn on_rejected(&mut self, reason: Rejected) {
        match reason {
            Rejected::Replayed => self.stats.dropped_duplicate += 1,
            Rejected::Changed => self.stats.dropped_corrupt += 1,
        }
    }

    #[cold]
    fn on_malformed(&mut self, from: Locator, malformed: Malformed) {
        log!(TRACE, "dropped a packet from {from}: {malformed}");
        match malformed {
            Malformed::Version(_) => self.stats.dropped_foreign += 1,
            _ => self.stats.dropped_corrupt += 1,
        }
    }

    #[cold]
    fn on_unsealed(
        &mut self,
        from: Locator,
        (packet, bytes): (Packet<'_>, &[u8]),
        now: Nanos,
        events: &mut impl Events,
    ) {
        match packet {
            Packet::ForeignHello(prefix) => self.refuse_stranger(from, prefix.token.get()),
            Packet::Hello(prefix) => self.on_hello(from, prefix, bytes),
            Packet::Refuse(prefix) => self.on_refuse(from, prefix, bytes, now),
            Packet::Welcome(token) => self.on_welcome(from, (token, bytes), now, events),
            Packet::Retry(token) => self.on_retry(from, (token, bytes), now),
            Packet::Reset(stamp) => self.on_reset(from, stamp, bytes),
            Packet::Sealed(_) => {}
        }
    }

    /// The packet confirms a call that we have answered, or its link is gone.
    #[cold]
    fn on_unknown_stamp(
        &mut self,
        from: Locator,
        (envelope, bytes): (Envelope, &mut [u8]),
        now: Nanos,
        events: &mut impl Events,
    ) {
        let stamp = envelope.prefix.token.get();
        let Some((session, is_its_source)) = self.answered(stamp, from, now) else {
            return self.reset(from, &envelope, bytes.len(), now);
        };
        // Before opening, which would use up the number of the packet that this one copies.
        if !is_its_source {
            return self.stats.dropped_foreign += 1;
        }
        match session.open(bytes) {
            Err(reason) => self.on_rejected(reason),
            Ok(_) if envelope.prefix.is(Kind::Goodbye) => self.answers.forget(stamp),
            Ok(_) => {
                if let Some(link) = self.confirm(from, stamp, now, events) {
                    self.on_opened(link, bytes, now, events);
                }
            }
        }
    }

    #[inline]
    fn on_opened(&mut self, link: Link, opened: &[u8], now: Nanos, events: &mut impl Events) {
        match wire::parse_opened(opened) {
            Ok(Contents::Link(prefix, status, body)) => {
                self.on_link_packet(link, (prefix, status, body), now, events);
            }
            Ok(Contents::Piece(piece, bytes)) => self.on_piece(link, (piece, bytes), now, events),
            Ok(Contents::Goodbye(ack)) => self.on_goodbye(link, ack, now),
            Err(_) => self.part(link, Cause::Protocol),
        }
    }

    #[cold]
    fn on_piece(
        &mut self,
        link: Link,
        (piece, bytes): (&Piece, &[u8]),
        now: Nanos,
        events: &mut impl Events,
    ) {
        let Some(whole) = self.table[link].reassembly.join(piece, bytes) else {
            return self.attend(link, now);
        };
        match wire::parse_opened(&whole) {
            Ok(Contents::Link(prefix, status, body)) => {
                self.on_link_packet(link, (prefix, status, body), now, events);
            }
            _ => self.part(link, Cause::Protocol),
        }
    }

    #[inline]
    fn on_link_packet(
        &mut self,
        link: Link,
        packet: (&Prefix, &Status, Body<'_>),
        now: Nanos,
        events: &mut impl Events,
    ) {
        let fate = self.on_status(link, packet, now).and_then(|()| match self.table[link].phase {
            Phase::Up => self.on_body(link, packet, now, events),
            _ => self.on_body(link, packet, now, &mut Discard),
        });
        match fate {
            Ok(Fate::Closed) => self.part(link, Cause::Closed),
            Ok(_) => self.attend(link, now),
            Err(Violation) => self.part(link, Cause::Protocol),
        }
    }

    /// Takes in acknowledgements, credit and the signal, unless a later packet has told them.
    #[inline]
    fn on_status(
        &mut self,
        link: Link,
        (prefix, status, body): (&Prefix, &Status, Body<'_>),
        now: Nanos,
    ) -> Result<(), Violation> {
        let connection = &mut self.table[link];
        let (serial, echo) = (Sequence(status.serial.get()), Sequence(status.echo.get()));
        if !serial.is_after(connection.newest) {
            return Ok(());
        }
        if echo.is_after(connection.serial) {
            return Err(Violation);
        }
        (connection.newest, connection.heard_at, connection.doubt) = (serial, now, Doubt::None);
        connection.pinged_at = NEVER;
        connection.marks = connection.marks.wrapping_add(u8::from(self.ecn == Ecn::Marked));
        let beyond = match body {
            Body::Ack(bits) => Some(bits),
            _ => (prefix.flags & flag::GAPS == 0).then_some(&[][..]),
        };
        let Connection { flight, send_queue, .. } = connection;
        let prompt = prefix.flags & flag::PROMPT != 0;
        let marks = Some(status.marks);
        let report = Report { ack: Sequence(status.ack.get()), echo, prompt, marks, beyond };
        flight.acknowledge(report, now, |done| send_queue.retire(done, &mut self.send_pool))?;
        flight.grant(status.credit.get());

        let mut news = send_queue.has_news();
        if status.signal != connection.peer_signal {
            (connection.peer_signal, connection.signal_unread, news) = (status.signal, true, true);
        }
        if connection.asked {
            (connection.asked, connection.news, news) = (false, Some(News::Up), true);
        }
        if news {
            self.table.notice(link);
        }
        Ok(())
    }

    /// Takes in a packet's body, and decides when to acknowledge it.
    #[inline]
    fn on_body(
        &mut self,
        link: Link,
        (prefix, status, body): (&Prefix, &Status, Body<'_>),
        now: Nanos,
        events: &mut impl Events,
    ) -> Result<Fate, Violation> {
        let Connection { reassembly, owed, echo, received_at, flight, .. } = &mut self.table[link];
        let serial = Sequence(status.serial.get());
        if serial.is_after(*echo) {
            *echo = serial;
        }
        if prefix.flags & flag::URGENT != 0 {
            owed.ack_at = 0;
        }
        let len = match body {
            Body::Ack(_) => return Ok(Fate::Delivered),
            Body::Messages(bytes) | Body::Bulk(_, bytes) => bytes.len(),
            Body::Close => 0,
        };
        owed.bytes = owed.bytes.saturating_add(len as u32);
        owed.packets = owed.packets.saturating_add(1);
        self.credit.note(std::mem::replace(received_at, now), now);
        let had_gaps = reassembly.has_gaps();
        let packet = (Sequence(status.sequence.get()), body, prefix.flags & flag::LAST != 0);
        let room = (&mut self.receive_pool, &flight.round_trip);
        let fate = reassembly.accept(link, packet, room, events)?;
        self.stats.dropped_duplicate += u64::from(fate == Fate::Duplicate);
        self.stats.dropped_for_room += u64::from(fate == Fate::NoRoom);
        let routine = fate == Fate::Delivered && !had_gaps;
        let can_wait = routine && owed.packets < ACK_PACKETS && owed.bytes < ACK_BYTES;
        owed.ack_at = if can_wait { owed.ack_at.min(now + ACK_DELAY) } else { 0 };
        Ok(fate)
    }
}

/// The handler for links that the user has closed.
struct Discard;

impl Events for Discard {
    fn up(&mut self, _: Link, _: Address) {}
    fn down(&mut self, _: Link, _: Cause) {}
    fn message(&mut self, _: Link, _: &Header, _: usize, _: View<'_>) {}
    fn fragment(&mut self, _: Link, _: View<'_>) {}
    fn sent(&mut self, _: Link, _: u64, _: Loan, _: bool) {}
    fn placed(&mut self, _: Link, _: u64, _: Loan, _: bool) {}
}
