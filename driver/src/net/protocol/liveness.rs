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

/// How long the first `Hello` of a lone call waits for an answer.
const FIRST_HELLO: Nanos = 5000 * MICROSECOND;

/// Timers that are this late show that this side has not been running. They wait for up to so many
/// polls while packets come in.
const LATE: Nanos = 1000 * MICROSECOND;
const CATCHING_UP: u8 = 32;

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
    /// The most calls that have been open at once, since there was none.
    pub crowd: u32,
}

impl Liveness {
    pub fn new(timeout: Nanos) -> Self {
        Self {
            timeout,
            retry: (timeout / 64).clamp(100 * MICROSECOND, 250_000 * MICROSECOND),
            census: (timeout / 8).clamp(1000 * MICROSECOND, CENSUS),
            keep_alive: timeout.saturating_mul(2).min(KEEP_ALIVE),
            crowd: 0,
        }
    }

    /// Silence counts only from shortly before a peer was asked. A peer that talks but takes none
    /// of our packets is as good as dead too.
    #[inline]
    fn death(self, connection: &Connection) -> Nanos {
        let Connection { flight, heard_at, pinged_at, call, .. } = connection;
        if let Some(call) = call {
            return heard_at.saturating_add(self.timeout).max(call.until);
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

    /// How long to wait after so many `Hello`s. Whoever calls many peers at once is likely to be one
    /// of many who do. Then callees are slow to answer, and repeats would only add to their work.
    fn hello_wait(self, hellos: u8) -> Nanos {
        let first = FIRST_HELLO * Nanos::from(self.crowd.max(1));
        let longest = (2 * first).clamp(self.retry, 4 * self.retry);
        (first << (hellos.clamp(1, 16) - 1)).min(longest)
    }

    /// When to send the next `Hello` or ping.
    #[inline]
    fn call(self, connection: &Connection) -> Nanos {
        let Connection { owed, flight, called_at, pinged_at, .. } = connection;
        if owed.hello || owed.ping {
            NEVER
        } else if connection.is_shaking_hands() {
            called_at + self.hello_wait(connection.hellos)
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
        if let Some(call) = self.table.get(link).and_then(|it| it.call.as_mut()) {
            call.until = call.until.max(deadline);
        }
    }

    /// Whether to put off the timers, as the answers that they wait for may lie unread in the device.
    #[inline]
    pub(super) fn is_catching_up(&mut self, now: Nanos, has_input: bool) -> bool {
        let is_behind = has_input && now.saturating_sub(LATE) > self.table.first_timer();
        let waits = is_behind && self.catching_up < CATCHING_UP;
        self.catching_up = if waits { self.catching_up + 1 } else { 0 };
        waits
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
                Doubt::Checking if connection.is_shaking_hands() => self.end(link, Cause::Refused),
                Doubt::Checking => self.end(link, Cause::Closed),
                Doubt::Raised(_) => {}
                Doubt::None => {
                    let span = REFUSALS.min(self.liveness.timeout / 2);
                    let span = if connection.is_shaking_hands() { 0 } else { span };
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
        if self.is_shaking_hands() { self.owed.hello = true } else { self.owed.ping = true }
    }
}
