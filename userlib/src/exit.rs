//! What the end of the process does for the endpoints that are still open.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant};

use tagwire_os::{OsError, PerProcess};

use crate::closing::{at_once, blocking};
use crate::engine::Engine;
use crate::engine::job::Job;
use crate::shared::Shared;

/// How long a rank that fails because another has waits, so that launchers and the other ranks see
/// the cause before its effect.
const PRECEDENCE: Duration = Duration::from_millis(250);

static OPEN: PerProcess<Mutex<Vec<Weak<Shared>>>> = PerProcess::new();
static HAS_SUCCEEDED: AtomicBool = AtomicBool::new(false);

tagwire_os::at_exit!({
    let open = OPEN.get().lock().unwrap_or_else(PoisonError::into_inner).clone();
    // A signal handler may have called `exit` from within the engine.
    let open = open.iter().filter_map(Weak::upgrade).filter(|it| !it.is_held_by_this_thread());
    open.for_each(|shared| shared.exit());
});

/// Has the exit status decide whether a rank has finished or died.
pub fn heed_status() -> Result<(), OsError> {
    tagwire_os::on_exit(|status| HAS_SUCCEEDED.store(status == 0, Relaxed))
}

impl Shared {
    pub fn deliver_at_exit(self: &Arc<Self>) {
        let mut open = OPEN.get().lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(self));
    }

    /// Unlike closing, it fails nothing that other threads still wait for.
    fn exit(&self) {
        // The program's handlers must not run after its own end.
        let pause = |step: Duration| {
            let start = Instant::now();
            while start.elapsed() < step {
                if !self.with(Engine::progress) {
                    std::thread::sleep(step / 32);
                }
            }
        };
        let is_effect = |job: &mut Job| job.has_lost_a_rank || !job.roster.failures.is_empty();
        let as_rank = self.with(|engine| engine.with_job(is_effect));
        let as_rank = as_rank.filter(|_| !self.is_closed.load(Relaxed));
        let has_finished = as_rank.is_some() && HAS_SUCCEEDED.load(Relaxed);
        if as_rank == Some(true) && !has_finished {
            pause(PRECEDENCE);
        }
        if has_finished {
            // Or two ranks could each wait for the other to receive.
            self.with(|engine| engine.admit_only(Box::new(|_| false)));
        }
        // A rank never drops its endpoint, which is what gives unfinished sends their time.
        if self.drain(None, has_finished.then_some(self.timeout), pause).is_err() {
            log!(WARN, "{} exits with messages that their receiver has not taken", self.address);
        }
        if has_finished {
            at_once(pin!(self.leave_job(blocking(pause))));
        }
        if as_rank.is_some() {
            self.with(Engine::hang_up);
        }
        self.print_stats(self.with(|engine| engine.stats()));
    }
}
