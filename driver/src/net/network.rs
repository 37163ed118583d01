//! Joins the protocol to a carrier and a clock.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use tagwire_os::fork;

use super::carrier::{self, AnyCarrier, Arrival, Carrier, Datagram};
use super::clock::{Clock, MICROSECOND, NEVER, Nanos, SystemClock};
use super::copies::Copies;
use super::protocol::{Accepted, Engine, NoOutlet, Postponed};
use crate::context::{
    Cause, Contexts, DeviceStats, Events, Full, Header, Link, MAX_EAGER, MAX_PIO, Ticket,
};
use crate::{Address, DeviceSpec, Error, Job, Key, Loan, Locator, Security, View};

/// Acknowledgements and repeats wait for at most two of these after the user's last poll.
const PATIENCE: Duration = Duration::from_millis(4);

/// While messages wait, the alarm is set this far ahead, in case their sender goes away.
const REMINDER: Nanos = 750 * MICROSECOND;

/// A sender that is still there moves that alarm when it is this near.
const NEAR: Nanos = 250 * MICROSECOND;

/// The most batches that one call sends.
const BATCHES_AT_ONCE: usize = 4;

/// How long a sleeper leaves packets that were held, or that the carrier had no room for.
const RETRY: Nanos = 50 * MICROSECOND;

/// No more packets are fetched during sends once this many bytes of them wait.
const POSTPONED_BYTES: usize = 1 << 20;

/// How long a closing endpoint waits in all for a full carrier.
const LAST_WAIT: Duration = Duration::from_millis(20);

/// Reliable [`Contexts`] over a network device.
///
/// Connecting to incarnation zero when a link to that port is up returns that link, and
/// [`Events::up`] comes again once the peer has answered. If the port has changed hands, the link
/// goes down instead, and the next connect reaches the new owner.
#[derive(Debug)]
pub struct Network<C: Carrier = AnyCarrier, K: Clock = SystemClock> {
    engine: Engine,
    carrier: C,
    clock: K,
    /// Packets that came in during a send.
    postponed: Copies<Postponed>,
    armed: bool,
    /// What the clock's alarm is set to.
    alarm: Nanos,
    /// Whether a message has had to wait since the reminder was last renewed.
    has_waited: bool,
    failed: bool,
    epoch: usize,
}

impl Network {
    /// Opens an endpoint on a network device. A peer that is silent for `timeout` is dead.
    pub fn open(
        spec: DeviceSpec,
        job: Job,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let name = spec.to_string();
        Self::open_if_any(spec, job, security, timeout)?
            .ok_or_else(|| Error::invalid("a network device", name, "one that reaches other hosts"))
    }

    /// Like [`open`](Self::open), but gives `None` for `emu`, and for `auto` when no NIC is free.
    pub fn open_if_any(
        spec: DeviceSpec,
        job: Job,
        security: &Security,
        timeout: Duration,
    ) -> Result<Option<Self>, Error> {
        let Some(carrier) = carrier::open(spec)? else { return Ok(None) };
        // Gives the host its number while that can still fail with an error.
        Address::from_socket_addr(carrier.local().into(), 0)?;
        let clock = SystemClock::beside(carrier.descriptor())?;
        let key = security.key()?;
        Ok(Some(Self::over(carrier, clock, (job, key.as_ref()), timeout, tagwire_os::random()?)))
    }

    /// A name, without a port, that leads to this very device.
    pub(crate) fn device(&self) -> DeviceSpec {
        self.carrier.device()
    }
}

impl<C: Carrier, K: Clock> Network<C, K> {
    /// An endpoint on any carrier and clock. Its incarnation and tokens come from `random`. With
    /// no key, security is off.
    pub fn over(
        carrier: C,
        clock: K,
        job: (Job, Option<&Key>),
        timeout: Duration,
        random: u64,
    ) -> Self {
        let incarnation = Address::draw_incarnation(random);
        let address = Address::from_socket_addr(carrier.local().into(), incarnation)
            .expect("a carrier's address has a number");
        let timeout = Nanos::try_from(timeout.as_nanos()).unwrap_or(NEVER);
        Self {
            engine: Engine::new(address, job, timeout, carrier.backlog(), random),
            carrier,
            clock,
            postponed: Copies::default(),
            armed: false,
            alarm: NEVER,
            has_waited: false,
            failed: false,
            // This starts the count of forks, if no descriptor of the carrier's has.
            epoch: fork::excluded(fork::epoch),
        }
    }

    #[inline]
    fn send(
        &mut self,
        link: Link,
        header: &Header,
        payload: View<'_>,
        longest: usize,
    ) -> Result<(), Full> {
        if !self.engine.write_lone(link, header, payload, outlet(&mut self.carrier, self.epoch)) {
            // A lone message is within every limit.
            assert!(payload.len() <= longest, "the payload is too long for its path");
            return self.send_in_turn(link, header, payload);
        }
        self.flush();
        let now = self.clock.now();
        self.engine.keep_lone(link, header, payload, now);
        self.move_on(now);
        Ok(())
    }

    #[inline]
    fn move_on(&mut self, now: Nanos) {
        self.transmit(now);
        if self.has_output() {
            self.remind(now);
        }
    }

    #[inline]
    fn send_in_turn(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        let outlet = outlet(&mut self.carrier, self.epoch);
        match self.engine.send(link, header, payload, || self.clock.now(), outlet) {
            Ok(Accepted::Joined) => {}
            Ok(Accepted::Moving(now)) => self.move_on(now),
            Ok(Accepted::Blocked) => self.seek_room(),
            Err(Full) => {
                if self.engine.is_congested(link) {
                    self.seek_room();
                }
                return Err(Full);
            }
        }
        Ok(())
    }

    /// Takes in acknowledgements and serves timers, so that a user who only sends gets on.
    #[cold]
    fn seek_room(&mut self) {
        let now = self.clock.now();
        if self.postponed.size() < POSTPONED_BYTES {
            self.fetch(now, |engine, postponed, from, packet| {
                engine.receive_status(from, packet, now, postponed);
            });
        }
        self.engine.expire(now);
        self.transmit(now);
        self.remind(now);
    }

    /// Sees to it that messages which wait are not left for long.
    #[inline]
    fn remind(&mut self, now: Nanos) {
        self.has_waited = true;
        if !self.armed && !(now + NEAR..NEVER).contains(&self.alarm) {
            self.set_alarm(now + REMINDER);
        }
    }

    #[cold]
    fn renew_reminder(&mut self, now: Nanos) {
        let is_needed = std::mem::take(&mut self.has_waited) || self.has_output();
        self.set_alarm(if is_needed && !self.armed { now + REMINDER } else { NEVER });
    }

    /// Hands the carrier's packets to `deliver` and its hints to the engine.
    #[inline]
    fn fetch(
        &mut self,
        now: Nanos,
        mut deliver: impl FnMut(&mut Engine, &mut Copies<Postponed>, Locator, &mut [u8]),
    ) -> bool {
        if self.failed {
            return false;
        }
        let Self { carrier, engine, postponed, .. } = self;
        let fetched = carrier.receive(|arrival| match arrival {
            Arrival::Payload(from, packet, ecn) => {
                engine.ecn = ecn;
                deliver(engine, postponed, from, packet);
            }
            // Postponed packets come before the end of their link, and the hint will come again.
            Arrival::Refused(..) if !postponed.is_empty() => {}
            Arrival::Refused(to, quote) => {
                engine
                    .undelivered(to, quote)
                    .into_iter()
                    .for_each(|it| engine.on_port_closed(it, now));
            }
            Arrival::Unreachable(to, quote) => {
                engine.undelivered(to, quote).into_iter().for_each(|it| engine.on_unreachable(it));
            }
            Arrival::Narrowed(to, quote, longest) => {
                engine
                    .too_long(to, quote)
                    .into_iter()
                    .for_each(|it| engine.on_narrowed(it, longest, now));
            }
        });
        engine.silence = carrier.silence();
        fetched.map_or_else(|error| self.fail(&error), |count| count > 0)
    }

    pub(crate) fn silence(&self) -> Cause {
        self.engine.silence
    }

    pub(crate) fn was_left_unread(&mut self, link: Link) -> bool {
        self.engine.was_left_unread(link)
    }

    #[cold]
    fn fail(&mut self, error: &Error) -> bool {
        log!(ERROR, "the network device failed: {error}");
        self.failed = true;
        self.carrier.disarm();
        self.engine.end_all(Cause::Device);
        self.engine.batch.flush(|packets| packets.len());
        true
    }

    /// Sends what is ready, and sets the alarm. Tells whether it pays to poll again at once.
    #[inline(always)]
    fn transmit(&mut self, now: Nanos) -> bool {
        let busy = self.has_output() && self.send_batches(now);
        if self.armed {
            self.advance_alarm(now);
        }
        busy
    }

    #[inline]
    fn has_output(&self) -> bool {
        self.engine.has_ready() || !self.engine.batch.is_empty()
    }

    fn send_batches(&mut self, now: Nanos) -> bool {
        let mut busy = false;
        for _ in 0..BATCHES_AT_ONCE {
            self.engine.transmit(now, outlet(&mut self.carrier, self.epoch));
            if self.engine.batch.is_empty() {
                busy |= self.engine.has_ready();
                break;
            }
            busy = self.flush();
            if !busy || !self.engine.has_ready() {
                break;
            }
        }
        busy
    }

    #[inline(always)]
    fn flush(&mut self) -> bool {
        // A forked child has its parent's keys and packet numbers, and would repeat their nonces.
        let is_ours = self.epoch == fork::epoch();
        let send = |packets: &[Datagram<'_>]| {
            if is_ours { self.carrier.send(packets) } else { packets.len() }
        };
        self.engine.batch.flush(send)
    }

    /// Brings the alarm forward if need be. One that rings early costs less than moving it back.
    fn advance_alarm(&mut self, now: Nanos) {
        let mut deadline = if self.postponed.is_empty() { self.engine.deadline() } else { 0 };
        if self.has_output() {
            deadline = deadline.min(now + RETRY);
        }
        if deadline < self.alarm {
            self.set_alarm(deadline);
        }
    }

    fn set_alarm(&mut self, at: Nanos) {
        if std::mem::replace(&mut self.alarm, at) != at {
            self.clock.set_alarm(at);
        }
    }
}

/// The carrier, unless this is a forked child of the process that opened it.
#[inline(always)]
fn outlet(carrier: &mut impl Carrier, epoch: usize) -> &mut dyn super::protocol::Outlet {
    // A value of no size takes no memory.
    if epoch == fork::epoch() { carrier } else { Box::leak(Box::new(NoOutlet)) }
}

impl<C: Carrier, K: Clock> Contexts for Network<C, K> {
    fn address(&self) -> Address {
        self.engine.address
    }

    fn connect(&mut self, peer: Address) -> Result<Link, Cause> {
        if self.failed {
            return Err(Cause::Device);
        } else if peer.is_routable() && peer.is_ipv6() != self.address().is_ipv6() {
            return Err(Cause::OtherFamily);
        }
        let now = self.clock.now();
        let link = self.engine.connect(peer, now)?;
        self.transmit(now);
        Ok(link)
    }

    fn keep_calling(&mut self, link: Link, patience: Duration) {
        let patience = Nanos::try_from(patience.as_nanos()).unwrap_or(NEVER);
        self.engine.keep_calling(link, self.clock.now().saturating_add(patience));
    }

    fn close(&mut self, link: Link) {
        let now = self.clock.now();
        self.engine.close(link, now);
        self.transmit(now);
    }

    #[inline]
    fn send_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        self.send(link, header, payload, MAX_PIO)
            .map(|()| self.engine.stats.pio.count(payload.len()))
    }

    fn send_eager(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        self.send(link, header, payload, MAX_EAGER)
            .map(|()| self.engine.stats.eager.count(payload.len()))
    }

    fn expect(&mut self, link: Link, sink: Loan, cookie: u64) -> Result<Ticket, Loan> {
        self.engine.expect(link, sink, cookie)
    }

    fn revoke(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.engine.revoke(link, cookie)
    }

    fn send_expected(
        &mut self,
        link: Link,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
    ) -> Result<(), Loan> {
        self.engine.start(link, ticket, source, cookie)?;
        self.transmit(self.clock.now());
        Ok(())
    }

    fn withdraw(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.engine.withdraw(link, cookie)
    }

    fn set_signal(&mut self, link: Link, signal: u8) {
        self.engine.set_signal(link, signal);
        self.transmit(self.clock.now());
    }

    #[inline]
    fn signal(&mut self, link: Link) -> u8 {
        self.engine.signal(link)
    }

    #[inline]
    fn poll(&mut self, events: &mut impl Events) -> bool {
        let now = self.clock.now();
        let mut happened = !self.postponed.is_empty();
        self.postponed.drain(|state, packet| self.engine.resume(state, packet, now, events));
        happened |=
            self.fetch(now, |engine, _, from, packet| engine.receive(from, packet, now, events));
        happened |= self.engine.poll(now, happened, events);
        self.engine.watch(now, !self.armed, events);
        happened |= self.transmit(now);
        if self.alarm < now + NEAR && !self.armed {
            self.renew_reminder(now);
        }
        happened
    }

    fn service(&mut self) {
        // The poll that follows serves the timers, and sets the alarm again.
        let now = self.clock.now();
        if self.alarm <= now {
            self.renew_reminder(now);
        }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.clock.descriptor()
    }

    fn arm(&mut self) {
        self.armed = true;
        if !self.failed {
            self.carrier.arm();
        }
        self.service();
        self.advance_alarm(self.clock.now());
    }

    fn disarm(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.carrier.disarm();
            self.renew_reminder(self.clock.now());
        }
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn is_drained(&self) -> bool {
        self.engine.is_drained()
    }

    fn transfer_progress(&self, link: Link) -> u64 {
        self.engine.transfer_progress(link)
    }

    fn stats(&self) -> DeviceStats {
        self.engine.stats
    }
}

impl<C: Carrier, K: Clock> Drop for Network<C, K> {
    /// Tells the peers, so that they need not wait out the timeout.
    fn drop(&mut self) {
        if self.failed || self.epoch != fork::epoch() {
            return;
        }
        self.engine.release_held();
        self.transmit(self.clock.now());
        let mut naps = 0..LAST_WAIT.as_millis();
        for some in self.engine.goodbyes().chunks(32) {
            some.iter().for_each(|&goodbye| self.engine.say(goodbye));
            while !self.flush() && naps.next().is_some() {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}
