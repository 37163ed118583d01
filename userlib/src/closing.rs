//! Delivering what was sent before a link or an endpoint ends.

use std::future::Ready;
use std::io::Write;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use crate::engine::Engine;
use crate::engine::waiters::Wait;
use crate::shared::Shared;
use crate::{Cause, Endpoint, Error, Peer, Stats};

/// The longest time between two requests to a peer to take what we hold.
const ASK_EVERY: Duration = Duration::from_secs(1);
/// How long to repeat our last word, that we hold nothing. If it is lost, a peer only warns needlessly.
const LAST_WORD: Duration = Duration::from_millis(250);

pub fn blocking(pause: impl Fn(Duration)) -> impl Fn(Duration) -> Ready<()> {
    move |step| {
        pause(step);
        std::future::ready(())
    }
}

/// Runs a future whose pauses are [`blocking`].
pub fn at_once<R>(future: Pin<&mut impl Future<Output = R>>) -> R {
    match future.poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("it awaits only its pauses"),
    }
}

/// Pauses that begin short.
fn steps() -> impl FnMut() -> Duration {
    let mut step = Duration::from_micros(20);
    move || {
        step = (2 * step).min(Duration::from_millis(20));
        step
    }
}

impl Shared {
    /// Prints once, when the endpoint closes or the process exits, if the user asked for it.
    pub fn print_stats(&self, stats: Stats) {
        if self.owes_stats.swap(false, Relaxed) {
            let line = format!("tagwire: stats address={} {stats}\n", self.address);
            let _ = std::io::stderr().write_all(line.as_bytes());
        }
    }

    /// [`drain_async`](Self::drain_async), with a pause that blocks.
    pub fn drain(
        &self,
        peer: Option<Peer>,
        patience: Option<Duration>,
        pause: impl Fn(Duration),
    ) -> Result<(), Error> {
        at_once(pin!(self.drain_async(peer, patience, blocking(pause))))
    }

    /// Waits until nothing for `peer`, or for anyone, is unsent, for as long as some of it moves.
    ///
    /// Sends that were reported complete get at least the endpoint's timeout, and for ever if their
    /// receiver lives. The others get `patience`, or with none are not waited for.
    async fn drain_async<Pause: Future>(
        &self,
        peer: Option<Peer>,
        patience: Option<Duration>,
        pause: impl Fn(Duration) -> Pause,
    ) -> Result<(), Error> {
        let unsent = || self.with(|engine| engine.parts.transport.unsent(&engine.port, peer));
        let mut next_step = steps();
        let (mut seen, mut since, mut asked) = (unsent(), Instant::now(), None::<Instant>);
        let mut least = seen.all;
        let outcome = loop {
            let limit = match patience {
                _ if seen.promised > 0 => patience.unwrap_or_default().max(self.timeout),
                Some(patience) if seen.all > 0 => patience,
                _ => break Ok(()),
            };
            if since.elapsed() >= limit {
                break Err(Error::Timeout);
            }
            if asked.is_none_or(|asked| asked.elapsed() >= ASK_EVERY.min(self.timeout / 4)) {
                asked = Some(Instant::now());
                self.with(|engine| engine.transport().ask_to_take(peer));
            }
            pause(next_step()).await;
            let now = unsent();
            if now.all < least || now.progress != seen.progress {
                since = Instant::now();
            }
            (seen, least) = (now, least.min(now.all));
        };
        let start = Instant::now();
        self.with(|engine| engine.transport().say_settled(peer));
        while self.with(|engine| {
            engine.progress();
            peer.is_none() && !engine.port.is_network_drained()
        }) && seen.promised == 0
            && start.elapsed() < LAST_WORD
        {
            pause(Duration::from_micros(100)).await;
        }
        outcome
    }

    /// Tells the neighbours in its job, if it has one, that this rank has finished.
    pub async fn leave_job<Pause: Future>(&self, pause: impl Fn(Duration) -> Pause) {
        if self.with(|engine| engine.with_job(|job| job.roster.leave())).is_some() {
            let mut next_step = steps();
            while !self.with(Engine::has_left_job) {
                pause(next_step()).await;
            }
            // A network device may still have to repeat the last word.
            let _ = self.drain_async(None, None, pause).await;
        }
    }
}

impl Endpoint {
    fn drain(&self, peer: Option<Peer>, patience: Duration) -> Result<(), Error> {
        self.shared.drain(peer, Some(patience), |step| self.pause(step))
    }

    fn pause(&self, step: Duration) {
        self.wait_for(|| Wait::Delivery, Some(step), |_| None::<()>);
    }

    /// Delivers the sends to `peer` that were reported complete, and stays connected.
    #[doc(hidden)]
    pub fn deliver_completed(&self, peer: Peer) -> Result<(), Error> {
        self.shared.drain(Some(peer), None, |step| self.pause(step))
    }

    /// Delivers what was sent to `peer`, as [`close`](Self::close) does, and ends the connection.
    /// Operations that name the peer fail, on both sides, until either connects again.
    pub fn disconnect(&self, peer: Peer) -> Result<(), Error> {
        // Its neighbours would take the link's end for a death.
        if self.shared.with(|engine| engine.parts.job.as_ref()?.rank_of(peer.address)).is_some() {
            return Err(Error::Invalid("the ranks of a job stay connected until they finish"));
        }
        let delivered = self.drain(Some(peer), self.shared.timeout);
        self.shared.with(|engine| {
            if let Ok(peer) = engine.transport().peers.current(peer) {
                engine.drop_peer(peer.link(), Cause::Disconnected);
                engine.work_if_any();
            }
        });
        delivered
    }

    /// Delivers what was sent, as [`close`](Self::close) does, and stays open.
    #[doc(hidden)]
    pub fn deliver(&self) -> Result<(), Error> {
        self.drain(None, self.shared.timeout)
    }

    /// Closes it from an exit handler, so that peers on other hosts hear of the end at once.
    #[doc(hidden)]
    pub fn close_at_exit(&self) {
        if !self.shared.is_held_by_this_thread() {
            let _ = self.close(Duration::ZERO);
        }
    }

    /// Delivers what was sent, and then ends every connection, every wait, and all that is pending.
    ///
    /// Sends that were reported complete reach a living receiver whatever its program does, and
    /// whatever `patience` is; one that is stopped gets the endpoint's [timeout](crate::Config::timeout).
    /// A longer or synchronous send needs its receiver to post a receive. If none leaves for
    /// `patience`, closing goes ahead and the result is [`Error::Timeout`].
    pub fn close(&self, patience: Duration) -> Result<(), Error> {
        at_once(pin!(self.close_with(patience, blocking(|step| self.pause(step)))))
    }

    /// Like [`close`](Self::close), as a future. If that is dropped, the endpoint takes no more
    /// messages but goes on delivering, until it is closed again or dropped.
    ///
    /// Dropping an endpoint that has something left to deliver blocks the thread, so a task should
    /// await this first.
    pub async fn close_async(&self, patience: Duration) -> Result<(), Error> {
        let pause = |step| self.until_deadline(Some(Instant::now() + step), |_| None::<()>);
        self.close_with(patience, pause).await
    }

    async fn close_with<Pause: Future>(
        &self,
        patience: Duration,
        pause: impl Fn(Duration) -> Pause,
    ) -> Result<(), Error> {
        self.shared.with(Engine::stop_receiving);
        let delivered = self.shared.drain_async(None, Some(patience), &pause).await;
        self.shared.leave_job(pause).await;
        self.shut();
        delivered
    }

    fn shut(&self) {
        let (stats, _handlers) = self.shared.with(|engine| {
            self.shared.is_closed.store(true, Relaxed);
            engine.close();
            (engine.stats(), engine.done().inbox.take_handlers())
        });
        // The callbacks of all that has just failed. The second batch is for those that had to wait
        // behind the rest of an earlier one.
        self.run_tasks();
        self.progress();
        self.shared.print_stats(stats);
    }
}
