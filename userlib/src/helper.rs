//! The thread that minds an endpoint while its program is away.
//!
//! While the program polls, the helper only serves handshakes, and looks in now and then without
//! taking the lock. Once the program has gone, the helper arms the devices and
//! answers their interrupts. It runs none of the program's handlers. Between its turns it answers
//! `tagwire inspect`.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use tagwire_driver::context::Contexts;
use tagwire_os::{Attempt, OsError, PrivateFd, thread, wait_readable};

use crate::Config;
use crate::attention::Attention;
use crate::engine::Engine;
use crate::inspect::Inspector;
use crate::shared::Shared;

/// The name of its thread.
pub const HELPER: &str = "tagwire";
/// Polls in one turn with the lock, which a returning program has to wait for.
const POLLS_PER_TURN: usize = 8;

pub struct Helper(JoinHandle<()>);

impl Helper {
    pub fn start(shared: &Arc<Shared>, config: &Config) -> Result<Self, OsError> {
        let devices = shared.with(|engine| {
            let descriptor = engine.port.descriptor();
            PrivateFd::open(|| descriptor.try_clone_to_owned())
        });
        let (shared, devices) = (Arc::clone(shared), devices.to("copy a descriptor")?);
        let inspector = Inspector::new(config)?;
        thread::spawn_without_signals(HELPER, move || mind(&shared, &devices, inspector)).map(Self)
    }

    pub fn stop(self, shared: &Shared) {
        shared.is_stopping.store(true, Release);
        shared.kick.raise();
        // A waker that the helper runs may drop the endpoint's last handle.
        if self.0.thread().id() != std::thread::current().id() {
            let _ = self.0.join();
        }
    }
}

fn mind(shared: &Shared, devices: &PrivateFd, mut inspector: Inspector) {
    let mut timeout = Some(Duration::from_millis(1));
    let mut attention = Attention::default();
    loop {
        let time_to_wake = shared.time_to_wake();
        if time_to_wake == Some(Duration::ZERO) {
            shared.with_as_helper(|engine| engine.done().events += 1);
            timeout = Some(Duration::ZERO);
        }
        let kick = shared.kick.as_fd();
        let [is_due, was_kicked, is_asked] = wait_readable(
            [devices.as_fd(), kick, inspector.descriptor().unwrap_or(kick)],
            timeout.into_iter().chain(inspector.patience()).chain(time_to_wake).min(),
        );
        if was_kicked {
            shared.kick.lower();
        }
        if shared.is_stopping.load(Acquire) {
            return;
        }
        let is_away = !shared.is_present.swap(false, Relaxed);
        // A program that only sends is there, but still leaves its arrivals to us.
        let is_deaf = !shared.has_polled.swap(false, Relaxed);
        if is_deaf || is_due || was_kicked || timeout == Some(Duration::ZERO) {
            let (rest, is_spent) =
                shared.with_as_helper(|engine| take_turn(engine, &mut attention, is_due, is_away));
            timeout = rest.or(is_spent.then_some(Duration::ZERO));
        } else {
            timeout = attention.rest().or(timeout);
        }
        inspector.step(shared, is_asked, !is_deaf);
    }
}

/// Returns how long the helper may rest, if not until the next interrupt.
fn take_turn(
    engine: &mut Engine,
    attention: &mut Attention,
    is_due: bool,
    is_away: bool,
) -> Option<Duration> {
    let had_sleepers = engine.has_sleepers();
    attention.begin(engine.parts.rma.served, engine.port.patience());
    if is_due {
        engine.port.service();
        engine.with_pairs(|pairs, _| pairs.expire());
    }
    let is_busy = (0..POLLS_PER_TURN).all(|_| engine.progress());
    let is_relied_on = attention.note(engine.parts.rma.served);
    // A sleeper that is being woken will poll for itself.
    let is_needed = engine.has_sleepers() || (is_away || is_relied_on) && !had_sleepers;
    if !is_needed {
        engine.disarm();
        return attention.rest().or(Some(engine.port.patience()));
    }
    let is_quiet = !is_busy && engine.arm();
    attention.note(engine.parts.rma.served);
    (!is_quiet).then_some(Duration::ZERO)
}
