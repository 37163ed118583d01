//! How a thread waits: it spins briefly, then yields, and then sleeps.

use std::cell::Cell;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::Endpoint;
use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::waiters::Wait;
use crate::inspect::Blocked;
use crate::shared::Shared;

/// Idle turns of about a microsecond between two looks at the clock.
const TURNS_PER_LOOK: u32 = 4;
/// How long to spin on a core that nobody else wants.
const SPIN: Duration = Duration::from_micros(100);
/// How long to go on yielding. Sleeping and waking cost some tens of microseconds.
const YIELD: Duration = Duration::from_millis(1);
/// A yield that takes longer than this gave the core to another thread.
const SWITCH: Duration = Duration::from_micros(4);
/// One that takes longer than this gave it to a thread that does not yield back.
const HOG: Duration = Duration::from_micros(700);
/// Pauses for which such a yield is remembered.
const CROWDED_WAITS: u32 = 64;

thread_local! {
    static CROWDED: Cell<(Backoff, u32)> = const { Cell::new((Backoff::ALONE, 0)) };
    static UNPARKER: Waker = unparker();
}

/// When a pause stops spinning, and when it stops yielding.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Backoff {
    spin: Duration,
    sleep: Duration,
}

impl Backoff {
    const ALONE: Self = Self { spin: SPIN, sleep: YIELD };
    const AMONG_WAITERS: Self = Self { spin: Duration::ZERO, sleep: YIELD };
    /// A yield would cost a whole time slice, where a wake-up takes the core back.
    const BESIDE_A_HOG: Self =
        Self { spin: Duration::from_micros(20), sleep: Duration::from_micros(20) };

    fn for_next_pause() -> Self {
        let (backoff, pauses) = CROWDED.get();
        CROWDED.set((backoff, pauses.saturating_sub(1)));
        if pauses == 0 { Self::ALONE } else { backoff }
    }
}

struct Unparker(Thread);

impl Wake for Unparker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn unparker() -> Waker {
    Arc::new(Unparker(thread::current())).into()
}

/// What a wait does next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Next {
    /// So many turns of spinning.
    Spin(u32),
    /// One poll.
    Poll,
    /// It has become long: list the thread for `tagwire inspect`, and poll.
    List,
    Sleep,
    GiveUp,
}

/// The slow part of a wait, which begins only when the first polls have found nothing.
struct Patience {
    timeout: Option<Duration>,
    started: Option<Instant>,
    /// When the present pause began, and how to spend it.
    idle: Option<(Instant, Backoff)>,
    listing: Option<Blocked>,
}

impl Patience {
    #[inline(always)]
    fn new(timeout: Option<Duration>) -> Self {
        Self { timeout, started: None, idle: None, listing: None }
    }

    fn is_spent(&mut self, now: Instant) -> bool {
        self.time_left(now) == Some(Duration::ZERO)
    }

    fn time_left(&mut self, now: Instant) -> Option<Duration> {
        Some(self.timeout?.saturating_sub(now - *self.started.get_or_insert(now)))
    }

    #[inline(never)]
    fn pause(&mut self, was_busy: bool) -> Next {
        let now = Instant::now();
        if self.is_spent(now) {
            return Next::GiveUp;
        }
        // Others' traffic can keep a thread awake for ever.
        if self.listing.is_none() && now - *self.started.get_or_insert(now) >= YIELD {
            return Next::List;
        }
        if was_busy {
            self.idle = None;
            return Next::Spin(TURNS_PER_LOOK);
        }
        let (start, backoff) = *self.idle.get_or_insert_with(|| (now, Backoff::for_next_pause()));
        if now - start < backoff.spin {
            return Next::Spin(TURNS_PER_LOOK);
        }
        if now - start >= backoff.sleep {
            return if self.listing.is_some() { Next::Sleep } else { Next::List };
        }
        thread::yield_now();
        match now.elapsed() {
            away if away > HOG => CROWDED.set((Backoff::BESIDE_A_HOG, CROWDED_WAITS)),
            away if away > SWITCH && backoff == Backoff::ALONE => {
                CROWDED.set((Backoff::AMONG_WAITERS, CROWDED_WAITS))
            }
            _ => {}
        }
        Next::Poll
    }
}

/// Also tells whether anything happened, and whether handlers are due.
#[inline(always)]
fn take_turn<R>(
    shared: &Shared,
    engine: &mut Engine,
    may_spin: bool,
    ready: &mut impl FnMut(&mut Engine) -> Option<R>,
) -> (Option<R>, bool, bool) {
    let mut happened = false;
    let result = loop {
        let result = ready(engine);
        if result.is_some() || happened {
            break result;
        }
        shared.has_polled.store(true, Relaxed);
        happened = engine.poll(if may_spin { engine.port.polls_in_a_microsecond() } else { 1 });
        if !happened {
            break None;
        }
    };
    (result, happened, engine.done().inbox.needs_a_thread())
}

impl Endpoint {
    /// Looks for `ready`'s result, before and after polling. Also tells whether anything happened.
    ///
    /// With `may_spin`, a thread that has the engine to itself polls for about a microsecond, or until
    /// something happens. Otherwise it polls once.
    #[inline(always)]
    pub(crate) fn poll_once<R: Send>(
        &self,
        may_spin: bool,
        ready: &mut (impl FnMut(&mut Engine) -> Option<R> + Send),
    ) -> (Option<R>, bool) {
        let shared = &*self.shared;
        let (result, happened, has_tasks) = match shared.enter() {
            Some(mut entered) => {
                let turn = take_turn(shared, entered.get(), may_spin, ready);
                shared.leave(entered);
                turn
            }
            None => shared.without_bias(|engine| (take_turn(shared, engine, false, ready),)).0,
        };
        if has_tasks {
            self.run_tasks();
        }
        (result, happened | has_tasks)
    }

    /// Gives `ready`'s result, for which it polls once if need be.
    #[inline(always)]
    pub(crate) fn look<R: Send>(
        &self,
        mut ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Option<R> {
        self.poll_once(false, &mut ready).0
    }

    /// Makes progress until `ready` gives a result. With a timeout it gives up when that has passed,
    /// or the endpoint has closed. `what` is asked only if the wait is long.
    #[inline(always)]
    pub(crate) fn wait_for<R: Send>(
        &self,
        what: impl Fn() -> Wait,
        timeout: Option<Duration>,
        ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Option<R> {
        self.wait_patiently(what, &mut Patience::new(timeout), ready)
    }

    /// Makes progress until `is_done`, which is asked outside the lock whenever something happens.
    #[inline]
    pub(crate) fn wait_for_news(
        &self,
        timeout: Duration,
        mut is_done: impl FnMut() -> bool,
    ) -> bool {
        let (mut patience, mut is_first) = (Patience::new(Some(timeout)), true);
        let mut seen = self.shared.with(|engine| engine.done().events);
        while !is_done() {
            if !std::mem::take(&mut is_first) && patience.is_spent(Instant::now()) {
                return false;
            }
            let changed =
                |engine: &mut Engine| Some(engine.done().events).filter(|&now| now != seen);
            let Some(now) = self.wait_patiently(|| Wait::News, &mut patience, changed) else {
                return is_done();
            };
            (seen, patience.idle) = (now, None);
        }
        true
    }

    #[inline(always)]
    fn wait_patiently<R: Send>(
        &self,
        what: impl Fn() -> Wait,
        patience: &mut Patience,
        mut ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Option<R> {
        let timeout = patience.timeout;
        let mut next = if timeout == Some(Duration::ZERO) { Next::Poll } else { Next::Spin(1) };
        let mut was_busy = false;
        loop {
            let (result, happened) = self.poll_once(matches!(next, Next::Spin(_)), &mut ready);
            if result.is_some() {
                return result;
            }
            was_busy |= happened;
            next = match next {
                Next::Spin(turns @ 2..) => Next::Spin(turns - 1),
                _ if timeout.is_some() && self.shared.is_closed.load(Relaxed) => return None,
                _ => patience.pause(std::mem::take(&mut was_busy)),
            };
            match next {
                Next::GiveUp => return None,
                Next::List => patience.listing = Some(self.list_as_blocked(what())),
                Next::Sleep => {
                    if let result @ Some(_) =
                        self.sleep(patience.time_left(Instant::now()), &mut ready)
                    {
                        return result;
                    }
                }
                Next::Spin(_) | Next::Poll => {}
            }
        }
    }

    /// Like [`wait_for`](Self::wait_for), but with a zero timeout it does not read the clock.
    #[inline]
    pub(crate) fn wait_at_most<R: Send>(
        &self,
        what: impl Fn() -> Wait,
        timeout: Duration,
        ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Option<R> {
        if timeout.is_zero() { self.look(ready) } else { self.wait_for(what, Some(timeout), ready) }
    }

    /// Like [`wait_for`](Self::wait_for), with no end. `ready` must give a result once the endpoint
    /// has closed.
    #[inline(always)]
    pub(crate) fn wait_until<R: Send>(
        &self,
        what: impl Fn() -> Wait,
        ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> R {
        self.wait_for(what, None, ready).expect("a wait with no timeout has a result")
    }

    #[cold]
    fn sleep<R: Send>(
        &self,
        timeout: Option<Duration>,
        ready: &mut (dyn FnMut(&mut Engine) -> Option<R> + Send),
    ) -> Option<R> {
        let waker = UNPARKER.try_with(Waker::clone).unwrap_or_else(|_| unparker());
        let result = self.ready_or_watch(waker, None, ready);
        match (&result, timeout) {
            (Some(_), _) => {}
            (None, Some(_)) if self.shared.is_closed.load(Relaxed) => {}
            (None, Some(timeout)) => thread::park_timeout(timeout),
            (None, None) => thread::park(),
        }
        result
    }

    /// Gives `ready`'s result, or else leaves `waker` to be woken when there may be one.
    pub(crate) fn ready_or_watch<R: Send>(
        &self,
        waker: Waker,
        operation: Option<Id>,
        ready: &mut (dyn FnMut(&mut Engine) -> Option<R> + Send),
    ) -> Option<R> {
        let (result, spare, has_tasks) = self.shared.with(|engine| match ready(engine) {
            None if engine.done().inbox.needs_a_thread() => (None, Some(waker), true),
            None => (None, engine.sleep(waker, operation), false),
            result => (result, Some(waker), false),
        });
        if let Some(waker) = spare.filter(|_| has_tasks) {
            waker.wake();
        }
        result
    }

    /// What a future does when it is polled.
    pub(crate) fn poll_future<R: Send>(
        &self,
        context: &mut Context<'_>,
        operation: Option<Id>,
        mut ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Poll<R> {
        let result = self.look(&mut ready);
        result
            .or_else(|| self.ready_or_watch(context.waker().clone(), operation, &mut ready))
            .map_or(Poll::Pending, Poll::Ready)
    }

    /// Resolves when `ready` gives a result.
    pub(crate) async fn until<R: Send>(
        &self,
        mut ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> R {
        poll_fn(|context| self.poll_future(context, None, &mut ready)).await
    }

    /// The same, or with `None` once the deadline has passed.
    pub(crate) async fn until_deadline<R: Send>(
        &self,
        deadline: Option<Instant>,
        mut ready: impl FnMut(&mut Engine) -> Option<R> + Send,
    ) -> Option<R> {
        poll_fn(|context| match (self.poll_future(context, None, &mut ready), deadline) {
            (Poll::Pending, Some(deadline)) if deadline <= Instant::now() => Poll::Ready(None),
            (Poll::Pending, Some(deadline)) => {
                self.shared.wake_by(deadline);
                Poll::Pending
            }
            (poll, _) => poll.map(Some),
        })
        .await
    }
}
