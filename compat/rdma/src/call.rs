//! The interfaces' ways of failing, and of blocking.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
pub use rustix::io::Errno;
use tagwire::Error;
use tagwire::connection::{Event, EventChannel};
use tagwire::inspect::Blocked;
pub use tagwire_compat::memory::Out;
use tagwire_compat::{explain, guard, lock};

use crate::verbs::device::{device, is_exiting};

pub type Result<T = ()> = std::result::Result<T, Errno>;

/// How long a blocking call polls before it sleeps.
const SPIN: Duration = Duration::from_micros(200);

/// A missing argument or a stale handle is an invalid one.
pub trait Required<T> {
    fn required(self) -> Result<T>;
}

impl<T> Required<T> for Option<T> {
    #[inline(always)]
    fn required(self) -> Result<T> {
        self.ok_or(Errno::INVAL)
    }
}

pub fn require(is_valid: bool) -> Result {
    is_valid.then_some(()).required()
}

pub fn errno_of(error: impl Into<Error>) -> Errno {
    match error.into() {
        Error::Busy => Errno::NOMEM,
        Error::Os(error) => error.errno(),
        Error::Invalid(_) | Error::Limit { .. } => Errno::INVAL,
        other => {
            explain(other);
            Errno::HOSTUNREACH
        }
    }
}

#[inline(always)]
fn attempt<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    guard(Err(Errno::IO), body).inspect_err(|errno| {
        // SAFETY: every thread has an `errno`.
        unsafe { *libc::__errno_location() = errno.raw_os_error() }
    })
}

/// Fails with -1 and `errno`.
#[inline(always)]
pub fn minus_one(body: impl FnOnce() -> Result) -> c_int {
    attempt(body).map_or(-1, |()| 0)
}

/// Fails with the value of `errno`.
#[inline(always)]
pub fn code(body: impl FnOnce() -> Result) -> c_int {
    attempt(body).map_or_else(Errno::raw_os_error, |()| 0)
}

/// Fails with a null pointer and `errno`.
pub fn pointer<T>(body: impl FnOnce() -> Result<*mut T>) -> *mut T {
    attempt(body).unwrap_or(std::ptr::null_mut())
}

/// For one exported function that calls another.
pub fn succeeded(is_so: bool) -> Result {
    let errno = || Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO);
    if is_so { Ok(()) } else { Err(errno()) }
}

/// The name with this number, in a list with a zero byte after each.
pub fn name_in(names: &'static str, index: c_int, unknown: &'static str) -> *const c_char {
    let name = usize::try_from(index).ok().and_then(|it| names.split_inclusive('\0').nth(it));
    name.unwrap_or(unknown).as_ptr().cast()
}

/// An event channel whose descriptor blocks until the program says otherwise.
pub fn new_channel() -> Result<EventChannel> {
    let channel = device()?.endpoint.event_channel().map_err(errno_of)?;
    fcntl_setfl(&channel, OFlags::empty())?;
    Ok(channel)
}

/// What one attempt of a blocking call came to.
pub enum Step<T> {
    Done(T),
    Sleep(RawFd),
}

thread_local! {
    /// Shows a sleeping thread to `tagwire inspect`. If the thread is cancelled, its end drops it.
    static ASLEEP: Cell<Option<Blocked>> = const { Cell::new(None) };
}

/// Takes a channel's next event, or says to sleep on its descriptor.
pub fn next_event(channel: &EventChannel) -> Result<Step<Event>> {
    let mut event = channel.wait_timeout(Duration::ZERO);
    if event.is_none() {
        if fcntl_getfl(channel)?.contains(OFlags::NONBLOCK) {
            return Err(Errno::AGAIN);
        }
        event = channel.wait_timeout(SPIN);
    }
    while is_exiting() {
        std::thread::park();
    }
    if event.is_none() {
        channel.before_sleeping();
        let _ = ASLEEP.try_with(|asleep| asleep.set(Some(channel.list_as_asleep())));
    }
    Ok(event.map_or(Step::Sleep(channel.as_raw_fd()), Step::Done))
}

/// Where channels were, and the thread that destroyed each.
static DESTROYED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

fn this_thread() -> usize {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() as usize }
}

/// Call ahead of destroying a channel.
pub fn note_destroyed<T>(channel: *mut T) {
    lock(&DESTROYED).insert(channel.addr(), this_thread());
}

/// What comes of waiting on a channel that is not there. Programs such as `rping` destroy theirs
/// under the thread that reads it, which in the kernel goes on waiting.
pub fn without_channel<T>(channel: *mut T) -> Result<Step<()>> {
    let destroyer = lock(&DESTROYED).get(&channel.addr()).copied();
    destroyer.filter(|&thread| thread != this_thread()).map(|_| Step::Sleep(-1)).required()
}

unsafe extern "C-unwind" {
    pub fn poll(descriptors: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
}

/// Repeats `step` until it is done, and fails as [`minus_one`] does.
///
/// The real libraries block in `read` or `write`, so programs cancel threads that wait here, and
/// interrupt them with signals. Cancelling unwinds: hence `Copy`, and no guard around the sleep.
pub fn blocking(step: impl Fn() -> Result<Step<()>> + Copy) -> c_int {
    loop {
        let fd = match attempt(step) {
            Ok(Step::Sleep(fd)) => fd,
            Ok(Step::Done(())) => return 0,
            Err(_) => return -1,
        };
        let mut wanted = libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        // SAFETY: that is one descriptor.
        let has_failed = unsafe { poll(&mut wanted, 1, -1) } < 0;
        guard((), || _ = ASLEEP.try_with(Cell::take));
        if has_failed && !would_restart() {
            return minus_one(|| Err(Errno::INTR));
        }
    }
}

/// Whether a `read` would have gone on after whichever signal interrupted `poll`.
fn would_restart() -> bool {
    let faults = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
    (1..=libc::SIGRTMAX()).filter(|signal| !faults.contains(signal)).all(|signal| {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: this only asks, and zeros are a valid action if it gets no answer.
        let action = unsafe {
            libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr());
            action.assume_init()
        };
        [libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
            || action.sa_flags & libc::SA_RESTART != 0
    })
}

/// A lock that one call takes, and another gives back.
#[derive(Default)]
pub struct Section(AtomicBool);

impl Section {
    pub fn enter(&self) {
        while self.0.swap(true, Acquire) {
            std::thread::yield_now();
        }
    }

    pub fn leave(&self) {
        self.0.store(false, Release);
    }
}

/// The events that the program has got and not acknowledged. Destroying their subject waits.
#[derive(Default)]
pub struct Unacknowledged(Mutex<Tally>, Condvar);

#[derive(Default)]
struct Tally {
    count: usize,
    is_closed: bool,
}

impl Unacknowledged {
    /// Counts an event, unless its subject is being destroyed and the program must not get it.
    #[must_use]
    pub fn add(&self) -> bool {
        let mut tally = lock(&self.0);
        tally.count += usize::from(!tally.is_closed);
        !tally.is_closed
    }

    pub fn acknowledge(&self, events: usize) {
        let mut tally = lock(&self.0);
        tally.count = tally.count.saturating_sub(events);
        self.1.notify_all();
    }

    pub fn wait(&self) {
        let none = self.1.wait_while(lock(&self.0), |tally| tally.count > 0);
        drop(none.unwrap_or_else(PoisonError::into_inner));
    }

    /// Refuses further events, and waits for those that there are.
    pub fn close(&self) {
        lock(&self.0).is_closed = true;
        self.wait();
    }
}
