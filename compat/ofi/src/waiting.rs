//! How a program may wait on a completion queue or counter.

use std::ffi::c_int;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use tagwire::{Endpoint, Notifier};
use tagwire_compat::lock;
use tagwire_os::wait_readable;

use crate::abi::*;
use crate::errno::{INVALID, NO_DATA, Result, UNSUPPORTED};
use crate::raw::Out;

/// How long a blocked thread waits as any other of Tagwire's does. After that it sleeps on a
/// descriptor, where a POSIX signal can end its wait.
const SPIN: Duration = Duration::from_millis(1);

/// A wait object, and the threads that are blocked on its owner.
pub struct Waiting {
    endpoint: Endpoint,
    kind: c_int,
    /// The one that the program has, with `FI_WAIT_FD`.
    notifier: Option<Notifier>,
    /// A thread that sleeps needs one to itself.
    spare_notifiers: Mutex<Vec<Notifier>>,
    blocked: AtomicUsize,
    /// How many signals there have been, and how many of them have ended a wait.
    signals: AtomicU64,
    signals_taken: AtomicU64,
    is_closing: AtomicBool,
}

/// Counts a thread as blocked. The object may be closed as soon as this is dropped.
pub struct Blocked<'a>(&'a Waiting);

impl Waiting {
    pub fn new(endpoint: &Endpoint, kind: c_int) -> Result<Self> {
        check_kind(kind)?;
        Ok(Self {
            endpoint: endpoint.clone(),
            kind,
            notifier: (kind == FI_WAIT_FD).then(|| endpoint.notifier()).transpose()?,
            spare_notifiers: Mutex::default(),
            blocked: 0.into(),
            signals: 0.into(),
            signals_taken: 0.into(),
            is_closing: false.into(),
        })
    }

    /// Tells whether the descriptor will announce the next thing that happens.
    pub fn arm(&self) -> Result<bool> {
        Ok(self.notifier.as_ref().ok_or(INVALID)?.arm())
    }

    pub fn control(&self, command: c_int, out: Out<'_, c_int>) -> Result {
        control(self.kind, self.notifier.as_ref().map(Notifier::as_raw_fd), command, out)
    }

    pub fn block(&self) -> Blocked<'_> {
        self.blocked.fetch_add(1, SeqCst);
        Blocked(self)
    }

    /// Ends the wait of every thread that is blocked, or else the next one.
    pub fn signal(&self) {
        self.signals.fetch_add(1, SeqCst);
        self.endpoint.wake_waiters();
    }

    /// Ends the wait of every thread that is blocked.
    pub fn interrupt(&self) {
        self.signals_taken.fetch_max(self.signals.fetch_add(1, SeqCst) + 1, SeqCst);
        self.endpoint.wake_waiters();
    }

    /// Ends every wait, and returns when those threads have left.
    pub fn end(&self) {
        self.is_closing.store(true, SeqCst);
        while self.blocked.load(SeqCst) > 0 {
            self.endpoint.wake_waiters();
            std::thread::sleep(SPIN);
        }
    }
}

impl Blocked<'_> {
    pub fn is_closing(&self) -> bool {
        self.0.is_closing.load(SeqCst)
    }

    /// Makes progress until `is_done`, the timeout, or a signal of either kind.
    pub fn until(&self, timeout: Duration, mut is_done: impl FnMut() -> bool) {
        let Waiting { endpoint, signals, signals_taken, .. } = self.0;
        let (start, taken) = (Instant::now(), signals_taken.load(SeqCst));
        let left = || timeout.saturating_sub(start.elapsed());
        let is_signalled = || {
            let signals = signals.load(SeqCst);
            if signals != taken {
                signals_taken.fetch_max(signals, SeqCst);
            }
            signals != taken
        };
        let mut is_over = || is_done() || is_signalled() || self.is_closing();
        while !endpoint.progress_until(left().min(SPIN), &mut is_over) && !left().is_zero() {
            let spare = lock(&self.0.spare_notifiers).pop();
            let Some(notifier) = spare.or_else(|| endpoint.notifier().ok()) else { continue };
            // The first call only catches up with what has happened since the last sleep.
            let _ = notifier.arm();
            let sleep = || {
                let _listing = endpoint.list_as_asleep();
                wait_readable([notifier.as_fd()], Some(left()))
            };
            let has_ended = is_over() || notifier.arm() && sleep() == [false];
            lock(&self.0.spare_notifiers).push(notifier);
            if has_ended {
                return;
            }
        }
    }
}

impl Drop for Blocked<'_> {
    fn drop(&mut self) {
        self.0.blocked.fetch_sub(1, SeqCst);
    }
}

pub fn check_kind(kind: c_int) -> Result {
    UNSUPPORTED.unless([FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD].contains(&kind))
}

/// Blocking calls work even with `FI_WAIT_NONE`, which programs get away with elsewhere.
pub fn timeout(milliseconds: c_int) -> Duration {
    milliseconds.try_into().map_or(Duration::MAX, Duration::from_millis)
}

/// `fi_control` on any object that can be waited on.
pub fn control(kind: c_int, fd: Option<RawFd>, command: c_int, out: Out<'_, c_int>) -> Result {
    let answer = match command {
        FI_GETWAIT => fd.ok_or(NO_DATA)?,
        FI_GETWAITOBJ => kind,
        _ => return Err(UNSUPPORTED),
    };
    out.ok_or(INVALID)?.write(answer);
    Ok(())
}
