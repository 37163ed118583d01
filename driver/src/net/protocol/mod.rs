//! The reliability protocol, as a state machine with no socket or clock inside.
//!
//! Packets, the user's calls and the time go into an [`Engine`]; events, a [`Batch`] of packets
//! and a deadline come out. `docs/protocol.md` describes the protocol itself.
//!
//! A message's way out is `transmit`, `send_queue`, `flight`, `batch`, `session`; its way in is
//! `receive`, `session`, `reassembly`, `records`.

mod answers;
mod batch;
mod census;
mod cipher;
mod closing;
mod congestion;
mod connection;
mod credentials;
mod credit;
mod flight;
mod handshake;
mod liveness;
mod migration;
mod path_mtu;
mod pieces;
mod pool;
mod quotes;
mod reassembly;
mod receipts;
mod receive;
mod records;
mod replay;
mod round_trip;
mod send_queue;
mod sequence;
mod session;
mod sinks;
mod table;
mod transmit;
mod wire;

use std::collections::VecDeque;

use self::answers::Answers;
use self::batch::Batch;
pub use self::batch::{NoOutlet, Outlet};
use self::closing::Goodbye;
use self::connection::News;
use self::credentials::Credentials;
use self::credit::Credit;
use self::liveness::Liveness;
use self::pool::PacketPool;
pub use self::receive::Postponed;
use self::table::Table;
pub use self::transmit::Accepted;
use super::carrier::Ecn;
use super::clock::{MICROSECOND, NEVER, Nanos};
use crate::context::{Cause, DeviceStats, Events, Link, Ticket, progress_mark};
use crate::{Address, Job, Key, Loan};

/// The longest that an acknowledgement waits for a packet to ride on.
const ACK_DELAY: Nanos = 50 * MICROSECOND;

/// The most transfers that a link has open in each direction.
const MAX_TRANSFERS: usize = 256;

/// The peer sent something that the protocol rules out.
#[derive(Clone, Copy, Debug)]
struct Violation;

/// One endpoint's side of all its links.
#[derive(Debug)]
pub struct Engine {
    pub address: Address,
    pub stats: DeviceStats,
    /// Packets for the carrier.
    pub batch: Batch,
    /// What routers have said of the packet that is being taken in.
    pub ecn: Ecn,
    /// What the carrier blames for a peer's silence.
    pub silence: Cause,
    job: Job,
    liveness: Liveness,
    /// When to look at the quiet links.
    census_at: Nanos,
    table: Table,
    credit: Credit,
    send_pool: PacketPool,
    receive_pool: PacketPool,
    goodbyes: VecDeque<Goodbye>,
    polls: u64,
    /// How many polls in a row have put off the timers.
    catching_up: u8,
    credentials: Credentials,
    answers: Answers,
    /// What handshakes call this endpoint's address, and this life of it.
    name: u64,
    life: u64,
    /// The latest order of a call that has been answered.
    calls: u64,
    timeout: Nanos,
    last_ticket: u64,
}

impl Engine {
    /// `backlog` is the bytes that the device can hold for us, and `seed` is random. With no `key`,
    /// security is off.
    pub fn new(
        address: Address,
        (job, key): (Job, Option<&Key>),
        timeout: Nanos,
        backlog: usize,
        seed: u64,
    ) -> Self {
        let mut credentials = Credentials::new(key, seed);
        Self {
            address,
            stats: DeviceStats::default(),
            batch: Batch::default(),
            ecn: Ecn::Unmarked,
            silence: Cause::Silent,
            job,
            liveness: Liveness::new(timeout),
            census_at: NEVER,
            table: Table::default(),
            credit: Credit::new(backlog),
            send_pool: PacketPool::default(),
            receive_pool: PacketPool::default(),
            goodbyes: VecDeque::new(),
            polls: 0,
            catching_up: 0,
            name: credentials::name(address.locator()),
            life: credentials.token(),
            credentials,
            answers: Answers::default(),
            calls: 0,
            timeout,
            last_ticket: 0,
        }
    }

    /// Counts a poll, serves timers and reports what is new. Tells whether anything was.
    #[inline]
    pub fn poll(&mut self, now: Nanos, has_input: bool, events: &mut impl Events) -> bool {
        self.polls += 1;
        if !self.is_catching_up(now, has_input) {
            self.expire(now);
        }
        if now >= self.answers.sweep_at {
            self.answers.sweep(now, self.timeout);
        }
        let news = self.table.has_noticed();
        if news {
            self.report(events);
        }
        news
    }

    fn report(&mut self, events: &mut impl Events) {
        while let Some(link) = self.table.pop_noticed() {
            let connection = &mut self.table[link];
            let news = connection.news.take();
            connection.send_queue.report(link, matches!(news, Some(News::Down(_))), events);
            match news {
                Some(News::Up) => events.up(link, connection.peer),
                Some(News::Down(cause)) => {
                    connection.reassembly.sinks.fail(link, events);
                    events.down(link, cause);
                }
                None => {}
            }
        }
    }

    /// Whether [`transmit`](Self::transmit) has links or calls to look at.
    #[inline]
    pub fn has_ready(&self) -> bool {
        self.table.ready_count() > 0 || self.answers.has_waiting()
    }

    /// When [`poll`](Self::poll) next has work, if no packet comes.
    #[inline]
    pub fn deadline(&self) -> Nanos {
        if self.table.has_noticed() {
            0
        } else {
            self.table.first_timer().min(self.answers.sweep_at).min(self.census_at)
        }
    }

    /// Whether acknowledgements could make room on this link.
    pub fn is_congested(&mut self, link: Link) -> bool {
        self.table.up(link).is_some_and(|connection| !connection.signal_unread)
    }

    pub fn expect(&mut self, link: Link, sink: Loan, cookie: u64) -> Result<Ticket, Loan> {
        let Some(connection) = self.table.up(link) else { return Err(sink) };
        self.last_ticket += 1;
        connection.reassembly.sinks.open(self.last_ticket, sink, cookie)?;
        Ok(Ticket([self.last_ticket, 0]))
    }

    pub fn revoke(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.table.get(link)?.reassembly.sinks.revoke(cookie)
    }

    pub fn start(
        &mut self,
        link: Link,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
    ) -> Result<(), Loan> {
        let Some(connection) = self.table.up(link) else { return Err(source) };
        let len = source.len();
        connection.send_queue.start(ticket, source, cookie)?;
        self.stats.rendezvous.count(len);
        self.table.make_ready(link);
        Ok(())
    }

    pub fn withdraw(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.table.get(link)?.send_queue.withdraw(cookie)
    }

    pub fn transfer_progress(&self, link: Link) -> u64 {
        let Some(connection) = self.table.peek(link) else { return 0 };
        let position = connection.send_queue.bulk_position();
        position.map_or(0, |cut| progress_mark((cut, connection.flight.bulk_on_the_way())))
    }

    /// Every packet carries the signal. A numbered one follows a change, so that one arrives.
    pub fn set_signal(&mut self, link: Link, signal: u8) {
        let Some(connection) = self.table.up(link) else { return };
        if std::mem::replace(&mut connection.signal, signal) != signal {
            let limit = connection.max_body();
            connection.send_queue.push_nothing(limit, &mut self.send_pool);
            connection.owed.ack_at = 0;
            self.table.make_ready(link);
        }
    }

    pub fn signal(&mut self, link: Link) -> u8 {
        self.table.get(link).map_or(0, |connection| {
            connection.signal_unread = false;
            connection.peer_signal
        })
    }
}
