//! Wakes a sleeping owner now and then, so that it notices a reset of the card.
//!
//! No interrupt can: the reset also clears the function's interrupt settings.

use std::os::fd::BorrowedFd;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use tagwire_os::thread::spawn_without_signals;
use tagwire_os::{Attempt, PrivateFd, fork};

use crate::Error;

/// Small beside the seconds that a link takes to come back.
const PERIOD: Duration = Duration::from_millis(500);

pub(super) struct Watchdog {
    /// The thread ends when the sender is dropped.
    running: Option<(Sender<()>, JoinHandle<()>)>,
    epoch: usize,
}

impl Watchdog {
    /// Keeps raising `interrupt`, which is an `eventfd`.
    pub fn start(interrupt: BorrowedFd<'_>) -> Result<Self, Error> {
        let interrupt = PrivateFd::open(|| interrupt.try_clone_to_owned())
            .to("copy an interrupt's descriptor")?;
        let (sender, stop) = mpsc::channel();
        let thread = spawn_without_signals("tagwire-igbvf", move || {
            while stop.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                // It fails only on a full counter, which is readable already.
                let _ = rustix::io::write(&interrupt, &1_u64.to_ne_bytes());
            }
        })?;
        Ok(Self { running: Some((sender, thread)), epoch: fork::epoch() })
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        match self.running.take() {
            Some((sender, thread)) if self.epoch == fork::epoch() => {
                drop(sender);
                let _ = thread.join();
            }
            // A forked child has no such thread.
            running => std::mem::forget(running),
        }
    }
}
