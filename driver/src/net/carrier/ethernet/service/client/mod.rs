//! The carrier that goes through a service, and finds the next one if that ends.

mod call;
mod link;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use tagwire_os::{Poller, PrivateFd, Timer};

use super::{Folder, ServiceError};
use crate::context::Cause;
use crate::net::carrier::capture::Capture;
use crate::net::carrier::ethernet::interface::now;
use crate::net::carrier::ethernet::sharing::check_options;
use crate::net::carrier::{Arrival, Carrier, Datagram};
use crate::{DeviceKind, DeviceSpec, Error, Locator};
pub use call::{Attachment, Call};
use call::{Offer, PATIENCE};
use link::Link;

/// How often a client that is not asleep looks after its service, and any looks for a new one.
const LOOK_PERIOD: Duration = Duration::from_millis(20);

/// How many free-looking ports are asked for. Where Linux shares the NIC, it may have some.
const PORT_ATTEMPTS: usize = 64;

/// If the NIC that `spec` names is served: its name with all options, or why this process cannot
/// use it.
pub fn served(spec: &DeviceSpec) -> Option<Result<DeviceSpec, Error>> {
    first(spec, |_, mut call| Ok(call.wait(Call::hear_offer)?.device)).transpose()
}

/// What `attach` makes of the first service for `spec` that it succeeds with. `auto` passes over
/// those that do not admit this user.
fn first<T>(
    spec: &DeviceSpec,
    attach: impl Fn(&Folder, Call) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    let mut first_error = None;
    for folder in Folder::each(spec) {
        match Call::new(&folder, spec).and_then(|it| it.map(|it| attach(&folder, it)).transpose()) {
            Ok(None) => {}
            Err(Error::Service(ServiceError::Denied(_))) if spec.kind == DeviceKind::Auto => {
                log!(WARN, "auto passes over a `tagwire serve` that does not admit this user");
            }
            // The port must not get a second owner on another NIC.
            outcome @ (Ok(_) | Err(Error::PortTaken(_) | Error::Ipv6PortTaken(_))) => {
                return outcome;
            }
            Err(error) => drop(first_error.get_or_insert(error)),
        }
    }
    first_error.map_or(Ok(None), Err)
}

#[derive(Debug)]
enum State {
    Attached(Link),
    /// No service has answered yet.
    Away,
    Called(Call),
    Asked(Call),
}

/// One UDP port of a NIC that a [`Service`](super::Service) drives.
///
/// While there is no service it is like a cable that was pulled: it loses what it is given, and
/// never fails. The links above it time out, or carry on.
///
/// It lends no room, since the protocol would put a payload there before it is encrypted.
#[derive(Debug)]
pub struct ServiceCarrier {
    state: State,
    local: Locator,
    offer: Offer,
    folder: Folder,
    /// What keeps the port while no service runs, and the token that gets it back from the next.
    claim: (PrivateFd, u64),
    /// Where Linux shares the NIC: keeps it from refusing the port's packets while no service has it.
    stand_in: Option<PrivateFd>,
    capture: Capture,
    /// Has the timer, and while armed the state's socket.
    poller: Poller,
    timer: Timer,
    is_timer_set: bool,
    armed: bool,
    is_served: bool,
    next_look: Duration,
}

impl ServiceCarrier {
    /// Opens `port`, or any if it is zero, through a service for `spec`, if there is one.
    #[inline(never)]
    pub fn open(spec: &DeviceSpec, port: u16) -> Result<Option<Box<Self>>, Error> {
        let start = Instant::now();
        loop {
            match first(spec, |folder, call| Self::open_through(folder, call, spec, port)) {
                // To open the NIC itself would keep the service from coming back.
                Err(Error::Service(ServiceError::Ended(_))) if start.elapsed() < PATIENCE => {
                    std::thread::sleep(LOOK_PERIOD);
                }
                outcome => return outcome,
            }
        }
    }

    fn open_through(
        folder: &Folder,
        mut call: Call,
        spec: &DeviceSpec,
        wanted: u16,
    ) -> Result<Box<Self>, Error> {
        let offer = call.wait(Call::hear_offer)?;
        let what = "an option of a NIC that `tagwire serve` has";
        check_options(what, &spec.options, &offer.device.options)?;
        let mut attempts = 1..if wanted == 0 { PORT_ATTEMPTS } else { 0 };
        let Attachment { memory, doorbell, port, claim, token } = loop {
            call.ask(wanted, 0);
            match call.wait(|call| call.hear_attachment(offer.host)) {
                Err(Error::PortTaken(_) | Error::Ipv6PortTaken(_)) if attempts.next().is_some() => {
                }
                attachment => break attachment?,
            }
        };
        let (poller, timer) = (Poller::new()?, Timer::new()?);
        poller.add(&timer, 0)?;
        Ok(Box::new(Self {
            stand_in: None,
            state: State::Attached(Link::new(call, &memory, doorbell)?),
            local: offer.host.with_port(port),
            offer,
            folder: folder.clone(),
            claim: (claim, token),
            capture: Capture::from_environment()?,
            poller,
            timer,
            is_timer_set: false,
            armed: false,
            is_served: true,
            next_look: Duration::ZERO,
        }))
    }

    /// A name, without a port, that leads to this very NIC.
    pub fn device(&self) -> DeviceSpec {
        self.offer.device.clone()
    }

    fn socket(&self) -> Option<BorrowedFd<'_>> {
        match &self.state {
            State::Attached(link) => Some(link.as_fd()),
            State::Called(call) | State::Asked(call) => Some(call.as_fd()),
            State::Away => None,
        }
    }

    /// Replaces the state by what `step` makes of it. An armed carrier stays armed.
    fn change(&mut self, step: impl FnOnce(&mut Self, State) -> State) {
        let was_armed = self.armed;
        self.disarm();
        let state = std::mem::replace(&mut self.state, State::Away);
        self.state = step(self, state);
        self.is_served = matches!(self.state, State::Attached(_));
        if matches!(self.state, State::Away | State::Called(_)) && self.stand_in.is_none() {
            self.stand_in = stand_in(&self.offer.device.kind, self.local);
        }
        if was_armed {
            if let State::Attached(link) = &mut self.state {
                link.arm();
            }
            self.watch();
        }
    }

    /// Notices that the service has gone, or takes a step toward the next.
    #[cold]
    fn look(&mut self, now: Duration) {
        self.next_look = now + LOOK_PERIOD;
        if let State::Attached(link) = &mut self.state {
            self.is_served = !link.is_stalled(now);
            if !link.is_over() {
                return;
            }
            log!(WARN, "`tagwire serve` for {} has ended; waiting for it", self.offer.device);
        }
        self.change(|this, state| {
            this.rejoin(state).unwrap_or_else(|error| {
                log!(DEBUG, "the service does not take this endpoint back: {error}");
                State::Away
            })
        });
    }

    fn rejoin(&mut self, state: State) -> Result<State, Error> {
        Ok(match state {
            State::Attached(_) => State::Away,
            State::Away => {
                Call::new(&self.folder, &self.offer.device)?.map_or(State::Away, State::Called)
            }
            State::Called(mut call) => {
                let Some(offer) = call.hear_offer()? else { return Ok(State::Called(call)) };
                if offer.host != self.offer.host {
                    let (found, own) = (offer.host.ip().to_string(), self.local.ip().to_string());
                    return Err(Error::invalid("the NIC's address", found, own));
                }
                (self.offer, self.stand_in) = (offer, None);
                call.ask(self.local.port(), self.claim.1);
                State::Asked(call)
            }
            State::Asked(mut call) => match call.hear_attachment(self.local)? {
                Some(Attachment { memory, doorbell, claim, token, .. }) => {
                    self.claim = (claim, token);
                    State::Attached(Link::new(call, &memory, doorbell)?)
                }
                None => State::Asked(call),
            },
        })
    }

    /// Has the descriptor become readable when the state may change, or a packet comes.
    fn watch(&mut self) {
        let was_armed = std::mem::replace(&mut self.armed, true);
        let is_watched = was_armed && !self.is_timer_set
            || self.socket().is_some_and(|socket| self.poller.add(socket, 0).is_ok());
        if !is_watched {
            self.timer.set(Some(LOOK_PERIOD));
            self.is_timer_set = true;
        }
    }
}

/// A kernel socket on the port of `local`, if Linux shares the NIC and the port is free there.
fn stand_in(nic: &DeviceKind, local: Locator) -> Option<PrivateFd> {
    let DeviceKind::Xdp(_) = nic else { return None };
    let any: IpAddr = if local.ip().is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    PrivateFd::open(|| UdpSocket::bind((any, local.port())).map(OwnedFd::from)).ok()
}

impl Carrier for ServiceCarrier {
    fn local(&self) -> Locator {
        self.local
    }

    fn max_payload(&mut self, _: IpAddr) -> usize {
        self.offer.max_payload
    }

    fn backlog(&self) -> usize {
        self.offer.backlog
    }

    #[inline]
    fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let State::Attached(link) = &mut self.state else { return batch.len() };
        let taken = link.send(batch);
        if self.capture.is_on() {
            batch[..taken]
                .iter()
                .for_each(|it| self.capture.datagram(self.local, it.to, it.payload));
        }
        // To wait for room in a ring that nobody reads would only burn a core.
        if self.is_served { taken } else { batch.len() }
    }

    #[inline]
    fn receive(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Error> {
        let now = now();
        if now >= self.next_look {
            self.look(now);
        }
        let State::Attached(link) = &mut self.state else { return Ok(0) };
        let received = link.receive(|arrival| {
            if let Arrival::Payload(from, payload, _) = &arrival {
                self.capture.datagram(*from, self.local, payload);
            }
            deliver(arrival);
        });
        Ok(received.unwrap_or_else(|_| {
            log!(WARN, "something has overwritten this endpoint's ring; asking for a new one");
            self.change(|_, _| State::Away);
            1
        }))
    }

    fn silence(&self) -> Cause {
        if self.is_served { Cause::Silent } else { Cause::Service }
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }

    fn arm(&mut self) {
        // Whatever has woken a sleeper must be dealt with, or it would wake it again.
        let is_due = match &mut self.state {
            State::Attached(link) => link.arm() && link.is_over(),
            State::Away => now() >= self.next_look,
            State::Called(_) | State::Asked(_) => true,
        };
        self.watch();
        if is_due {
            self.look(now());
        }
    }

    fn disarm(&mut self) {
        if std::mem::take(&mut self.armed) {
            self.socket().into_iter().for_each(|socket| self.poller.remove(socket));
            if let State::Attached(link) = &mut self.state {
                link.disarm();
            }
            if std::mem::take(&mut self.is_timer_set) {
                self.timer.set(None);
            }
        }
    }
}
