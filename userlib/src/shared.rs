//! What an endpoint's handles and its helper thread have in common.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use tagwire_driver::context::Contexts;
use tagwire_os::{BiasedLock, Entered, Event, OsError, contain, fork};

use crate::connection::Redirectors;
use crate::engine::{Alarms, Engine};
use crate::{Address, Config};

pub struct Shared {
    lock: BiasedLock<Engine>,
    /// Set whenever a user's thread enters the engine, and whenever one polls. The helper clears
    /// both.
    pub is_present: AtomicBool,
    pub has_polled: AtomicBool,
    /// Stops a running batch of handlers, so that it takes up a change.
    pub has_new_handlers: AtomicBool,
    /// Makes the helper look at the engine now.
    pub kick: Event,
    /// When the helper is to wake the sleepers, for a future that has no runtime's timer.
    deadline: Mutex<Option<Instant>>,
    pub is_stopping: AtomicBool,
    pub is_closed: AtomicBool,
    pub departures: Arc<AtomicU64>,
    pub address: Address,
    pub timeout: Duration,
    /// `TAGWIRE_STATS` is on, and the counters have not been printed yet.
    pub owes_stats: AtomicBool,
    pub redirectors: Redirectors,
    epoch: usize,
}

impl Shared {
    #[inline(never)]
    #[allow(clippy::boxed_local, reason = "it keeps the engine off the caller's stack")]
    pub fn new(engine: Box<Engine>, config: &Config) -> Result<Arc<Self>, OsError> {
        let kick = Event::new()?;
        Ok(Arc::new(Self {
            is_closed: AtomicBool::new(false),
            departures: Arc::clone(&engine.departures),
            address: engine.port.address(),
            timeout: config.timeout,
            owes_stats: AtomicBool::new(config.prints_stats),
            redirectors: Redirectors::new(config),
            lock: BiasedLock::new(*engine),
            is_present: AtomicBool::new(false),
            has_polled: AtomicBool::new(false),
            has_new_handlers: AtomicBool::new(false),
            kick,
            deadline: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            epoch: fork::epoch(),
        }))
    }

    /// Whether this is a forked child, which has none of the engine's memory or descriptors.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.epoch != fork::epoch()
    }

    pub fn is_held_by_this_thread(&self) -> bool {
        self.lock.is_held_by_this_thread()
    }

    /// Enters the engine if that costs this thread nothing. End with [`leave`](Self::leave).
    ///
    /// The hottest calls use this rather than [`with`](Self::with), to keep their arguments and
    /// results out of memory. Copying a struct that was just written field by field stalls the
    /// core until all earlier stores are done, and the last packet's is a cache miss.
    #[inline(always)]
    pub fn enter(&self) -> Option<Entered<'_, Engine>> {
        self.is_present.store(true, Relaxed);
        self.lock.enter()
    }

    /// The same for a call that moves nothing, so that the helper need not know of it.
    #[inline(always)]
    pub fn enter_quietly(&self) -> Option<Entered<'_, Engine>> {
        self.lock.enter()
    }

    #[inline(always)]
    pub fn leave(&self, mut entered: Entered<'_, Engine>) {
        let is_watched = entered.get().done().sleepers.is_watched;
        drop(entered);
        if is_watched {
            self.raise_alarms();
        }
    }

    /// Runs `operation` on the engine, for a user's thread.
    #[inline(always)]
    pub fn with<R: Send>(&self, operation: impl FnOnce(&mut Engine) -> R + Send) -> R {
        // In a tuple, for the reason given at `enter`.
        let Some(mut entered) = self.enter() else {
            return self.without_bias(move |engine| (operation(engine),)).0;
        };
        let result = operation(entered.get());
        self.leave(entered);
        result
    }

    /// The same for a destructor, which in a forked child does nothing.
    pub fn clean_up<R: Send>(&self, operation: impl FnOnce(&mut Engine) -> R + Send) -> Option<R> {
        (!self.is_inherited()).then(|| self.with(operation))
    }

    /// The same, out of line and without trying [`enter`](Self::enter).
    #[cold]
    #[inline(never)]
    pub fn without_bias<R: Send>(&self, operation: impl FnOnce(&mut Engine) -> R + Send) -> R {
        assert!(!self.is_inherited(), "an endpoint cannot be used in a forked child");
        let (result, alarms) = self.lock.with(true, |engine| {
            (operation(engine), engine.done().sleepers.is_watched.then(|| engine.alarms()))
        });
        alarms.into_iter().for_each(|alarms| self.sound(alarms));
        result
    }

    #[cold]
    #[inline(never)]
    fn raise_alarms(&self) {
        let alarms = self.lock.enter().map(|mut entered| entered.get().alarms());
        alarms.map_or_else(|| self.without_bias(|_| ()), |alarms| self.sound(alarms));
    }

    fn sound(&self, alarms: Alarms) {
        if alarms.helper {
            self.kick.raise();
        }
        wake(alarms.wakers);
    }

    /// Runs `look`, which moves nothing and so wakes nobody, for the helper.
    pub fn look_as_helper<R: Send>(&self, look: impl FnOnce(&mut Engine) -> R + Send) -> R {
        self.lock.with(false, look)
    }

    /// Has the present sleepers woken at `deadline`, or before it.
    pub fn wake_by(&self, deadline: Instant) {
        let mut earliest = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        if earliest.is_none_or(|earliest| deadline < earliest) {
            *earliest = Some(deadline);
            self.kick.raise();
        }
    }

    /// The time until that deadline. It is zero only once.
    pub fn time_to_wake(&self) -> Option<Duration> {
        let mut deadline = self.deadline.lock().unwrap_or_else(PoisonError::into_inner);
        let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
        deadline.take_if(|_| left == Some(Duration::ZERO));
        left
    }

    /// Runs `operation` for the helper, which never keeps the lock. Also tells whether the
    /// devices' arming has been spent.
    pub fn with_as_helper<R: Send>(
        &self,
        operation: impl FnOnce(&mut Engine) -> R + Send,
    ) -> (R, bool) {
        let (result, Alarms { wakers, helper }) =
            self.lock.with(false, |engine| (operation(engine), engine.alarms()));
        wake(wakers);
        (result, helper)
    }
}

fn wake(wakers: Vec<Waker>) {
    wakers.into_iter().for_each(|waker| contain(|| waker.wake()));
}
