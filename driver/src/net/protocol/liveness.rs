//! Timers, and hints from the network: when to call again, and when to give up.

use super::connection::{Connection, Doubt, Phase};
use super::{ACK_DELAY, Engine, MICROSECOND, NEVER, Nanos};
use crate::Locator;
use crate::context::{Cause, Link};
use crate::net::carrier::MIN_PAYLOAD;

/// The longest time between two looks at the quiet links.
const CENSUS: Nanos = 750_000 * MICROSECOND;

/// A peer that nothing waits for is pinged after this long, which keeps a NAT's mapping alive and
/// clears away the dead. Linux forgets a mapping after 30 s.
const KEEP_ALIVE: Nanos = 20_000_000 * MICROSECOND;

/// A host must say for this long that a port is closed, before a link that was up believes it.
const REFUSALS: Nanos = 700_000 * MICROSECOND;

/// The most timers that one poll serves.
const TIMERS_AT_ONCE: usize = 256;

/// The intervals that follow from the time after which a silent peer is taken for dead.
#[derive(Clone, Copy, Debug)]
pub struct Liveness {
    timeout: Nanos,
    /// The longest wait between two tries. Many fit in the timeout, so loss is not taken for
    /// death, and a path that comes back is found soon.
    retry: Nanos,
    pub census: Nanos,
    pub keep_alive: Nanos,
}

impl Liveness {
    pub fn new(timeout: Nanos) -> Self {
        Self {
            timeout,
            retry: (timeout / 64).clamp(100 * MICROSECOND, 250_000 * MICROSECOND),
            census: (timeout / 8).clamp(1000 * MICROSECOND, CENSUS),
            keep_alive: timeout.saturating_mul(2).min(KEEP_ALIVE),
        }
    }

    /// Silence counts only from shortly before a peer was asked. A peer that talks but takes none
    /// of our packets is as good as dead too.
    #[inline]
    fn death(self, connection: &Connection) -> Nanos {
        let Connection { flight, heard_at, pinged_at, calls_until, .. } = connection;
        if connection.is_greeting() {
            return heard_at.saturating_add(self.timeout).max(*calls_until);
        }
        let silent_since = match *pinged_at {
            NEVER => NEVER,
            at => at.saturating_sub(2 * self.census).max(*heard_at),
        };
        silent_since.min(flight.stuck_since()).saturating_add(self.timeout)
    }

    /// How long this side did not run, if it serves a timer this `late`. Ordinary delays do not
    /// count, or a busy host would put off every death.
    fn absence(self, late: Nanos) -> Nanos {
        late.saturating_sub(self.timeout / 16)
    }

    /// When to send the next `Hello` or ping.
    #[inline]
    fn call(self, connection: &Connection) -> Nanos {
        let Connection { owed, flight, called_at, pinged_at, .. } = connection;
        if owed.hello || owed.ping {
            NEVER
        } else if connection.is_greeting() {
            // A busy callee is slow to answer, and a repeat would only add to its work.
            called_at + self.retry
        } else if connection.asked {
            called_at + flight.round_trip.timeout(6, self.retry)
        } else if *pinged_at != NEVER {
            called_at + flight.round_trip.timeout(u8::MAX, self.retry)
        } else {
            NEVER
        }
    }

    #[inline]
    fn deadline(self, connection: &Connection, now: Nanos) -> Nanos {
        let ack = if connection.owed.ack_at > now { connection.owed.ack_at } else { NEVER };
        let resend = connection.flight.deadline(self.retry);
        self.death(connection).min(self.call(connection)).min(resend).min(ack)
    }
}

impl Engine {
    /// Sets a link's timer, and lists it if it has packets to send.
    #[inline(always)]
    pub(super) fn attend(&mut self, link: Link, now: Nanos) {
        let connection = &self.table[link];
        let ready = connection.has_output(now);
        // While packets flow, the timer is mostly set as early as any new deadline could be.
        if connection.timer > now + ACK_DELAY || connection.flight.is_pressed() {
            self.set_timer(link, now);
        }
        if ready {
            self.table.make_ready(link);
        }
    }

    #[inline(never)]
    fn set_timer(&mut self, link: Link, now: Nanos) {
        self.table.schedule(link, self.liveness.deadline(&self.table[link], now));
        self.census_at = self.census_at.min(now + self.liveness.census);
    }

    /// Has a link that is coming up call until `deadline`, if the timeout would end it sooner.
    pub fn keep_calling(&mut self, link: Link, deadline: Nanos) {
        if let Some(connection) = self.table.get(link) {
            connection.calls_until = connection.calls_until.max(deadline);
        }
    }

    /// Serves the timers that have gone off.
    #[inline]
    pub fn expire(&mut self, now: Nanos) {
        for _ in 0..TIMERS_AT_ONCE {
            let Some((link, due)) = self.table.pop_expired(now) else { return };
            self.expire_link(link, due, now);
        }
    }

    fn expire_link(&mut self, link: Link, due: Nanos, now: Nanos) {
        let connection = &mut self.table[link];
        connection.excuse(self.liveness.absence(now - due), now);
        if now >= self.liveness.death(connection) {
            return self.part(link, self.silence);
        }
        if now >= self.liveness.call(connection) {
            connection.call();
        }
        connection.owed.ping |= connection.flight.expire(now, self.liveness.retry);
        connection.rest(now);
        self.attend(link, now);
    }

    /// A host says that nothing has this port.
    pub fn on_port_closed(&mut self, socket: Locator, now: Nanos) {
        for link in self.table.within(socket..=socket).collect::<Vec<_>>() {
            let connection = &mut self.table[link];
            match connection.doubt {
                Doubt::Checking if connection.is_greeting() => self.end(link, Cause::Refused),
                Doubt::Checking => self.end(link, Cause::Closed),
                Doubt::Raised(_) => {}
                Doubt::None => {
                    let span = REFUSALS.min(self.liveness.timeout / 2);
                    let span = if connection.is_greeting() { 0 } else { span };
                    connection.doubt = Doubt::Raised(now + span);
                    connection.call();
                    self.attend(link, now);
                }
            }
        }
    }

    /// No route leads to this socket now. Established links wait: it may come back in time.
    pub fn on_unreachable(&mut self, socket: Locator) {
        while let Some(link) = self.table.find(socket, |known| known.phase == Phase::Calling) {
            self.end(link, Cause::Unreachable);
        }
    }

    /// The path to this host takes no packet that is longer than `longest`.
    pub fn on_narrowed(&mut self, host: Locator, longest: usize, now: Nanos) {
        let ports = host.with_port(0)..=host.with_port(u16::MAX);
        for link in self.table.within(ports).collect::<Vec<_>>() {
            self.table[link].narrow(longest.max(MIN_PAYLOAD), now);
            self.table.make_ready(link);
        }
    }
}

impl Connection {
    /// Takes an `absence` of ours, in which the peer was asked nothing, off its silence.
    fn excuse(&mut self, absence: Nanos, now: Nanos) {
        self.heard_at = (self.heard_at + absence).min(now);
        if self.pinged_at != NEVER {
            self.pinged_at = (self.pinged_at + absence).min(now);
        }
        self.flight.excuse(absence, now);
    }

    /// Asks the peer for a sign of life.
    fn call(&mut self) {
        if self.is_greeting() { self.owed.hello = true } else { self.owed.ping = true }
    }
}
