//! Descriptors to sleep on.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{self, EventfdFlags, PollFd, PollFlags, Timespec, epoll};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use crate::{Attempt, OsError, PrivateFd};

/// A flag that is readable while raised: an `eventfd`.
#[derive(Debug)]
pub struct Event(PrivateFd);

impl Event {
    /// Makes a lowered flag.
    pub fn new() -> Result<Self, OsError> {
        PrivateFd::open(|| event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
            .map(Self)
            .to("create an event descriptor")
    }

    /// Adopts a flag that a trusted process has made.
    pub fn from_peer(fd: PrivateFd) -> Self {
        Self(fd)
    }

    /// Makes the descriptor readable.
    pub fn raise(&self) {
        // It fails only on a full counter, which is readable already.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }

    /// Lowers the flag, and tells whether it was raised.
    pub fn lower(&self) -> bool {
        rustix::io::read(&self.0, &mut [0; 8]).is_ok()
    }
}

impl AsFd for Event {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that becomes readable after a delay: a `timerfd`.
#[derive(Debug)]
pub struct Timer(PrivateFd);

impl Timer {
    /// Makes a stopped timer.
    pub fn new() -> Result<Self, OsError> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        PrivateFd::open(|| time::timerfd_create(TimerfdClockId::Monotonic, flags))
            .map(Self)
            .to("create a timer")
    }

    /// Makes the descriptor unreadable until `delay` has passed, or with `None` for good.
    pub fn set(&self, delay: Option<Duration>) {
        // A delay of zero would stop the timer.
        let delay = delay.and_then(|delay| delay.max(Duration::from_nanos(1)).try_into().ok());
        let once =
            Itimerspec { it_interval: Timespec::default(), it_value: delay.unwrap_or_default() };
        // It fails only on an invalid time.
        let _ = time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A set of descriptors that is readable while any of them is: an `epoll` instance.
#[derive(Debug)]
pub struct Poller(PrivateFd);

impl Poller {
    /// Makes an empty set.
    pub fn new() -> Result<Self, OsError> {
        PrivateFd::open(|| epoll::create(epoll::CreateFlags::CLOEXEC))
            .map(Self)
            .to("create an epoll descriptor")
    }

    /// Watches `fd` until it is closed or [`remove`](Self::remove)d.
    pub fn add(&self, fd: impl AsFd, key: u64) -> Result<(), OsError> {
        epoll::add(&self.0, fd, epoll::EventData::new_u64(key), epoll::EventFlags::IN)
            .to("watch a descriptor")
    }

    /// Reports `event` once each time that it is raised, so that it need never be lowered. Another
    /// process that holds it could make lowering block.
    pub fn add_edge(&self, event: &Event, key: u64) -> Result<(), OsError> {
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.0, event, epoll::EventData::new_u64(key), flags).to("watch a descriptor")
    }

    /// Stops watching `fd`, if it was watched.
    pub fn remove(&self, fd: impl AsFd) {
        let _ = epoll::delete(&self.0, fd);
    }

    /// The keys of up to 64 descriptors that are readable or closed now.
    pub fn ready(&self) -> impl Iterator<Item = u64> + use<> {
        let none =
            epoll::Event { flags: epoll::EventFlags::empty(), data: epoll::EventData::new_u64(0) };
        let mut events = [none; 64];
        let count = epoll::wait(&self.0, &mut events, Some(&Timespec::default())).unwrap_or(0);
        events.into_iter().take(count).map(|event| event.data.u64())
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `fds` is readable, `timeout` passes or a signal comes. Tells which are.
pub fn wait_readable<const N: usize>(
    fds: [BorrowedFd<'_>; N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut fds = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = event::poll(&mut fds, timeout.as_ref());
    fds.map(|fd| !fd.revents().is_empty())
}
