//! The service: when it polls, and when it sleeps.

mod admission;
mod clients;
mod forwarding;
mod orders;
mod round;

use std::ops::ControlFlow;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tagwire_os::{Attempt, Poller, QuickClock, wait_readable};

use super::folder::Tenancy;
use super::messages::{Handshake, VERSION, Verdict};
use super::{ServiceError, rings};
use crate::host::Host;
use crate::net::carrier::capture::Capture;
use crate::net::carrier::ethernet::interface::Interface;
use crate::net::carrier::ethernet::sharing::Lease;
use crate::net::clock::{MICROSECOND, Nanos};
use crate::{DeviceKind, DeviceSpec, Error};
use admission::Admission;
pub use admission::Guests;
pub use clients::Clients;
use forwarding::Forwarder;
use orders::{Mailbox, Order, Reply};

/// With no traffic, it spins for this long, then yields, and then sleeps, as an endpoint's wait does.
const SPIN: Nanos = 100 * MICROSECOND;
const AWAKE: Nanos = 1000 * MICROSECOND;

/// How often doorbells and orders are looked at while it is awake. Each look is a system call.
const LOOK_PERIOD: Nanos = 20 * MICROSECOND;

/// A client that has sent nothing for one or two of these is not polled.
const SWEEP_PERIOD: Nanos = 1000 * MICROSECOND;

/// The longest sleep. An unplugged card raises no interrupt to say so.
const HEALTH_PERIOD: Duration = Duration::from_secs(1);

// The poller's keys, beside the slots of doorbells.
const MAILBOX: u64 = u64::MAX;
const STOP: u64 = u64::MAX - 1;

/// A NIC that other processes can attach to.
#[derive(Debug)]
pub struct Service {
    lease: Lease,
    admission: Admission,
    worker: Worker,
    tenancy: Tenancy,
}

impl Service {
    /// Opens the NIC that `spec` names. If `is_auto`, endpoints whose device is `auto` use it too.
    /// Callers wait until it [runs](Self::run).
    pub fn open(mut spec: DeviceSpec, guests: Guests, is_auto: bool) -> Result<Self, Error> {
        match spec.kind {
            DeviceKind::Emu | DeviceKind::Auto | DeviceKind::Udp(_) => {
                let expected = "a NIC by its name, such as vfio:03:00.0, xdp:eth0 or emu-eth";
                return Err(Error::invalid("the device to serve", spec.to_string(), expected));
            }
            DeviceKind::Vfio(address) | DeviceKind::Uio(address) => {
                let record = Host::new().function(address)?.record()?;
                record.and_then(|it| it.ip).inspect(|ip| spec.options.set_default("ip", ip));
            }
            _ => {}
        }
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });

        // First, so that an endpoint which comes meanwhile waits, and does not take the NIC itself.
        let nic = DeviceSpec { kind: spec.kind.clone(), ..Default::default() }.to_string();
        let (tenancy, listener) =
            Tenancy::take(&spec, &guests, is_auto)?.ok_or(ServiceError::Running(nic))?;
        let alarm = Poller::new()?;
        let lease = Lease::take(spec, |_| Capture::from_environment(), |it| it.serve(&alarm))?;
        // An emulated NIC may have chosen its own address.
        tenancy.add_name(&lease.device);
        let claims = tenancy.folder.claims();
        let kept = claims.held();
        let handshake = lease.with(|interface| {
            interface.clients.kept.clone_from(&kept);
            Handshake {
                version: VERSION.into(),
                verdict: Verdict::Welcome,
                host: lease.local.to_bytes(),
                max_payload: (interface.max_payload() as u16).into(),
                backlog: (interface.backlog().min(rings::BACKLOG) as u32).into(),
            }
        });
        let ((theirs, mailbox), poller) = (Mailbox::pair()?, Poller::new()?);
        poller.add(&mailbox, MAILBOX)?;
        let handshake = (handshake, lease.device.to_string());
        let admission = Admission::new((claims, listener), guests, handshake, theirs, kept)?;
        let worker = Worker { forwarder: Forwarder::default(), mailbox, poller, alarm };
        Ok(Self { lease, admission, worker, tenancy })
    }

    /// The NIC's name, with its address and its other options.
    pub fn device(&self) -> &DeviceSpec {
        &self.lease.device
    }

    /// The name of its driver.
    pub fn driver(&self) -> &'static str {
        self.lease.with(|interface| interface.driver())
    }

    /// Serves until `stop` is readable, or the NIC fails.
    pub fn run(self, stop: BorrowedFd<'_>) -> Result<(), Error> {
        let Self { lease, admission, mut worker, tenancy: _tenancy } = self;
        worker.poller.add(stop, STOP)?;
        let thread = std::thread::Builder::new().name("admission".into());
        let admitting = thread.spawn(|| admission.run()).to("start a thread")?;
        let outcome = lease.with(|interface| worker.run(interface));
        // The NIC is free by the time that anybody can see that the service is over.
        drop(lease);
        worker.mailbox.send(Reply::Stop);
        admitting.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        outcome
    }
}

#[derive(Debug)]
struct Worker {
    forwarder: Forwarder,
    mailbox: Mailbox<Reply, Order>,
    /// The doorbells, the mailbox and the request to stop.
    poller: Poller,
    /// Readable when the armed interface has work.
    alarm: Poller,
}

impl Worker {
    fn run(&mut self, interface: &mut Interface) -> Result<(), Error> {
        let clock = QuickClock::default();
        let (mut last_packet, mut next_look, mut next_sweep) = (0, 0, 0);
        loop {
            let has_moved = self.forwarder.forward(interface, &self.poller)?;
            let now = clock.now();
            if has_moved {
                last_packet = now;
            }
            if now >= next_look {
                if now >= next_sweep {
                    self.sweep(interface, false);
                    next_sweep = now + SWEEP_PERIOD;
                }
                next_look = now + LOOK_PERIOD;
                match self.look(interface) {
                    ControlFlow::Break(()) => return Ok(()),
                    ControlFlow::Continue(true) => continue,
                    ControlFlow::Continue(false) => {}
                }
            }
            if now >= last_packet + AWAKE {
                if self.sleep(interface)? {
                    last_packet = now;
                }
                next_look = 0;
            } else if now >= last_packet + SPIN {
                std::thread::yield_now();
            }
        }
    }

    /// Answers doorbells and orders. Tells whether there were any.
    fn look(&mut self, interface: &mut Interface) -> ControlFlow<(), bool> {
        let mut has_news = false;
        for key in self.poller.ready() {
            has_news = true;
            match key {
                STOP => return ControlFlow::Break(()),
                MAILBOX => self.mailbox.take().into_iter().for_each(|it| self.obey(interface, it)),
                slot => self.forwarder.wake(slot as usize),
            }
        }
        ControlFlow::Continue(has_news)
    }

    fn obey(&mut self, interface: &mut Interface, order: Order) {
        match order {
            Order::Open { slot, port, shared } => {
                let outcome = self.forwarder.open(interface, &self.poller, (slot, port), shared);
                self.mailbox.send(Reply::Opened { slot, outcome });
            }
            Order::Close { slot } => self.forwarder.close(slot),
            Order::Keep(ports) => interface.clients.kept = ports,
        }
    }

    fn sweep(&mut self, interface: &mut Interface, is_thorough: bool) -> bool {
        let is_polling = self.forwarder.sweep(interface, &self.poller, is_thorough);
        self.forwarder.closed.drain(..).for_each(|slot| self.mailbox.send(Reply::Closed { slot }));
        is_polling
    }

    /// Sleeps until there may be work. Tells whether a last look moved a packet instead.
    fn sleep(&mut self, interface: &mut Interface) -> Result<bool, Error> {
        // A ring that is still polled waits for room in the NIC, which wakes nobody.
        let is_polling = self.sweep(interface, true);
        let longest = if is_polling { Duration::from_nanos(SWEEP_PERIOD) } else { HEALTH_PERIOD };
        interface.arm(Interface::SERVICE_PORT, &self.alarm);
        let has_moved = self.forwarder.forward(interface, &self.poller)?;
        if !has_moved {
            wait_readable([self.poller.as_fd(), self.alarm.as_fd()], Some(longest));
        }
        interface.disarm(Interface::SERVICE_PORT, Some(&self.alarm));
        Ok(has_moved)
    }
}
