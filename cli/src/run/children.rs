//! This process's children. Only they are signalled, since until they are reaped their numbers
//! cannot be another's.

use std::time::Duration;
use std::{fmt, fs};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, kill_process,
    set_child_subreaper, wait, waitid,
};

/// How a process ended.
#[derive(Clone, Copy)]
pub struct Ending(WaitStatus);

impl Ending {
    /// As a shell has it.
    pub fn status(self) -> u8 {
        self.0.terminating_signal().map_or(self.0.exit_status(), |it| Some(128 + it)).unwrap_or(1)
            as u8
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use std::os::unix::process::ExitStatusExt;
        write!(f, "ended with {}", std::process::ExitStatus::from_raw(self.0.as_raw()))
    }
}

/// Makes each descendant whose parent ends a child.
pub fn adopt_orphans() -> rustix::io::Result<()> {
    set_child_subreaper(Some(getpid()))
}

/// Those that have ended.
pub fn reap() -> impl Iterator<Item = (Pid, Ending)> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?).map(|(child, it)| (child, Ending(it)))
}

pub fn any() -> bool {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, options).is_ok()
}

/// Tells whether any could be signalled.
pub fn signal_all(signal: Signal) -> bool {
    // The first thread starts the ranks, and is the one that orphans go to.
    let listed = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let children = listed.split_whitespace().filter_map(|it| Pid::from_raw(it.parse().ok()?));
    children.filter(|&child| kill_process(child, signal).is_ok()).count() > 0
}

/// Ends all descendants, a generation at a time.
pub fn kill_all() {
    while signal_all(Signal::KILL) {
        std::thread::sleep(Duration::from_millis(1));
        reap().for_each(drop);
    }
}
