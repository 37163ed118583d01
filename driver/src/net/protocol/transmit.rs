//! Packets out, and when small messages wait to share one.
//!
//! A message goes at once unless it follows hard on another that is still unacknowledged, with
//! at most one poll in between. Then it is held for company: until enough has gathered, or a
//! poll finds that no more came since the one before, or [`HOLD`] has passed.

use zerocopy::IntoBytes;

use super::batch::{Batch, Outlet};
use super::connection::{Connection, Doubt, Owed, Phase};
use super::sequence::Sequence;
use super::wire::{Kind, LINK_HEADER, Status, flag};
use super::{Engine, MICROSECOND, Nanos, records};
use crate::View;
use crate::context::{Full, Header, Link};
use crate::net::carrier::MIN_PAYLOAD;
use crate::net::put;

/// The longest that polls leave a message held, and the longest pause within a burst.
const HOLD: Nanos = 25 * MICROSECOND;

/// Held messages go when they come to this many bytes.
const HELD_BYTES: usize = 32 << 10;

/// The longest payload that fits one packet on every path.
const LONE_BYTES: usize = MIN_PAYLOAD - LINK_HEADER - records::MAX_LEAD;

/// What became of an accepted message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    /// It joined others that wait, and there is nothing new to do.
    Joined,
    /// At this time it went into the batch, or began to wait for company.
    Moving(Nanos),
    /// It is the first to wait for an acknowledgement.
    Blocked,
}

impl Engine {
    /// Puts a short message in the batch if nothing is ahead of it, and tells whether it did.
    /// Then send the batch and call [`keep_lone`](Self::keep_lone): its books can wait until
    /// it has left.
    #[inline(always)]
    pub fn write_lone(
        &mut self,
        link: Link,
        header: &Header,
        payload: View<'_>,
        outlet: &mut dyn Outlet,
    ) -> bool {
        let Some(connection) = self.table.up(link) else { return false };
        let Some(sequence) = connection.flight.next_if_alone() else { return false };
        if payload.len() > LONE_BYTES || !connection.is_clear() || !self.batch.is_empty() {
            return false;
        }
        let (mut status, flags) = connection.status(self.credit.grant(connection.max_packet));
        status.sequence = sequence.0.into();
        let len = size_of::<Status>() + records::lead_len(header) + payload.len();
        let way = (&mut connection.session, outlet);
        self.batch.push(way, (Kind::Messages, flags), (len, usize::MAX), |room| {
            let room = put(room, status.as_bytes());
            payload.copy_to(records::write_lead(room, header, payload.len()));
        });
        true
    }

    /// Keeps what [`write_lone`](Self::write_lone) wrote until it is acknowledged.
    #[inline]
    pub fn keep_lone(&mut self, link: Link, header: &Header, payload: View<'_>, now: Nanos) {
        let connection = &mut self.table[link];
        let limit = connection.max_body();
        connection.send_queue.push(header, payload, limit, &mut self.send_pool);
        let cargo = connection.send_queue.next(limit).expect("a message was just queued");
        connection.flight.launch_new(cargo, connection.serial, now);
        (connection.last_send, connection.held_until) = (self.polls, 0);
        self.attend(link, now);
    }

    /// Queues a message. `clock` is not read for one that joins others.
    #[inline]
    pub fn send(
        &mut self,
        link: Link,
        header: &Header,
        payload: View<'_>,
        clock: impl FnOnce() -> Nanos,
        outlet: &mut dyn Outlet,
    ) -> Result<Accepted, Full> {
        let connection = self.table.up(link).ok_or(Full)?;
        if connection.signal_unread || !connection.has_room(&self.send_pool) {
            return Err(Full);
        }
        let (first, limit) = (connection.send_queue.queued_bytes() == 0, connection.max_body());
        connection.send_queue.push(header, payload, limit, &mut self.send_pool);
        let in_burst = self.polls - std::mem::replace(&mut connection.last_send, self.polls) <= 1;
        let few = connection.send_queue.queued_bytes() < HELD_BYTES;
        if !first && few {
            return Ok(Accepted::Joined);
        }
        if !connection.flight.is_open() {
            return Ok(if first { Accepted::Blocked } else { Accepted::Joined });
        }
        let now = clock();
        if few
            && in_burst
            && !connection.flight.is_empty()
            && now < connection.flight.sent_at + HOLD
        {
            connection.held_until = now + HOLD;
            self.table.make_ready(link);
        } else {
            self.transmit_link(link, now, outlet);
        }
        Ok(Accepted::Moving(now))
    }

    /// Fills the batch from the links that are ready, in turn.
    #[inline]
    pub fn transmit(&mut self, now: Nanos, outlet: &mut dyn Outlet) {
        if self.answers.has_waiting() {
            self.answer_calls(now, outlet);
        }
        for _ in 0..self.table.ready_count() {
            let Some(link) = self.table.pop_ready() else { return };
            let connection = &mut self.table[link];
            if connection.phase == Phase::Down {
                continue;
            }
            if !std::mem::replace(&mut connection.measured, true) {
                let path = outlet.max_payload(connection.peer.locator().ip()).max(MIN_PAYLOAD);
                connection.narrow(path, now);
            }
            let held = now < connection.held_until && self.polls - connection.last_send <= 1;
            if held && !connection.has_duty(now) && !connection.send_queue.has_bulk() {
                self.table.make_ready(link);
            } else if !self.transmit_link(link, now, outlet) {
                return;
            }
        }
    }

    /// Lets no message wait for company any longer.
    pub fn release_held(&mut self) {
        self.polls += 2;
    }

    /// Adds a link's packets to the batch, and tells whether there is room for more.
    #[inline]
    fn transmit_link(&mut self, link: Link, now: Nanos, outlet: &mut dyn Outlet) -> bool {
        self.table[link].mind_path(now);
        let (size, serial) = (self.table[link].max_packet, self.table[link].serial);
        let hello = self.table[link].owed.hello && self.batch.has_room(size);
        if hello {
            self.write_hello(link, now);
        }
        let (connection, credit) = (&mut self.table[link], self.credit.grant(size));
        connection.held_until = 0;
        while self.batch.has_room(size) {
            let ack_due = connection.owed.ack_at <= now;
            if connection.owed.ping || ack_due && connection.reassembly.has_gaps() {
                connection.write_ack((&mut self.batch, outlet), credit, now);
            } else if let Some(again) =
                connection.write_numbered((&mut self.batch, outlet), credit, now)
            {
                self.stats.retransmitted += u64::from(again);
            } else if ack_due {
                connection.write_ack((&mut self.batch, outlet), credit, now);
            } else {
                break;
            }
        }
        if matches!(connection.doubt, Doubt::Raised(at) if at <= now)
            && (hello || connection.serial != serial)
        {
            connection.doubt = Doubt::Checking;
        }
        self.attend(link, now);
        self.batch.has_room(size)
    }
}

impl Connection {
    /// Whether the link has nothing to send or settle ahead of a new message.
    #[inline]
    fn is_clear(&self) -> bool {
        let owes = self.owed.hello || self.owed.ping || self.reassembly.has_gaps();
        let is_settled = self.measured && self.doubt == Doubt::None && self.search.is_none();
        is_settled && !(owes || self.send_queue.has_cargo() || self.signal_unread)
    }

    /// Adds a numbered packet if one may go, and tells whether it has gone before.
    #[inline]
    fn write_numbered(
        &mut self,
        (batch, outlet): (&mut Batch, &mut dyn Outlet),
        credit: u16,
        now: Nanos,
    ) -> Option<bool> {
        let fresh = match self.flight.has_due() {
            true => None,
            false if self.send_queue.has_cargo() && self.flight.is_open() => {
                Some(self.send_queue.next(self.max_body())?)
            }
            false => return None,
        };
        let (mut status, mut flags) = self.status(credit);
        let launch = match fresh {
            Some(cargo) => self.flight.launch_new(cargo, self.serial, now),
            None => self.flight.launch_due(self.serial, now),
        };
        status.sequence = launch.sequence.0.into();
        let (kind, label) = launch.cargo.label();
        flags |= label | if launch.urgent { flag::URGENT } else { 0 };
        let limit = if launch.cargo.is_probe() { usize::MAX } else { self.max_packet };
        let len = size_of::<Status>() + self.send_queue.body_len(launch.cargo);
        batch.push((&mut self.session, outlet), (kind, flags), (len, limit), |room| {
            self.send_queue.write(launch.cargo, put(room, status.as_bytes()));
        });
        Some(launch.again)
    }

    #[inline(never)]
    pub(super) fn write_ack(
        &mut self,
        (batch, outlet): (&mut Batch, &mut dyn Outlet),
        credit: u16,
        now: Nanos,
    ) {
        let ping = self.owed.ping;
        let (status, mut flags) = self.status(credit);
        if ping {
            flags |= flag::URGENT;
            (self.called_at, self.pinged_at) = (now, self.pinged_at.min(now));
        }
        let mut list = Vec::new();
        self.reassembly.write_receipts(&mut list);
        let lengths = (size_of::<Status>() + list.len(), usize::MAX);
        batch.push((&mut self.session, outlet), (Kind::Ack, flags), lengths, |room| {
            put(room, status.as_bytes()).copy_from_slice(&list);
        });
        self.rest(now);
    }

    /// The status and flags of the next packet, which pays what the peer is owed.
    #[inline]
    fn status(&mut self, credit: u16) -> (Status, u8) {
        self.serial = self.serial.plus(1);
        let prompt = std::mem::replace(&mut self.owed, Owed::NOTHING).packets > 0;
        let status = Status {
            serial: self.serial.0.into(),
            sequence: Sequence::NONE.0.into(),
            ack: self.reassembly.next().0.into(),
            echo: self.echo.0.into(),
            credit: credit.into(),
            signal: self.signal,
            marks: self.marks,
        };
        let gaps = if self.reassembly.has_gaps() { flag::GAPS } else { 0 };
        (status, gaps | if prompt { flag::PROMPT } else { 0 })
    }
}
