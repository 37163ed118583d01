//! This process's children. Only they are signalled, since until they are reaped their numbers
//! cannot be another's.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, kill_process,
    set_child_subreaper, wait, waitid,
};

use crate::processes::Task;

/// How a process ended.
#[derive(Clone, Copy)]
pub struct Ending(WaitStatus);

impl Ending {
    pub fn was_killed(self) -> bool {
        self.0.signaled()
    }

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

fn exists(child: WaitId<'_>) -> bool {
    waitid(child, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

pub fn any() -> bool {
    exists(WaitId::All)
}

pub fn descendants() -> Vec<Pid> {
    let found = Task::process(std::process::id()).filter(|_| any()).map(|it| it.descendants());
    found.into_iter().flatten().filter_map(|it| Pid::from_raw(it.id as i32)).collect()
}

fn list() -> Vec<Pid> {
    // `/proc` may be another PID namespace's, so the kernel has the last word.
    let listed = Task::all_processes().into_iter().flat_map(|it| [it.id, it.inner_id]);
    let listed = BTreeSet::from_iter(listed).into_iter().filter_map(|it| Pid::from_raw(it as i32));
    listed.filter(|&process| exists(WaitId::Pid(process))).collect()
}

/// Tells whether any could be signalled.
pub fn signal_all(signal: Signal, spared: &[Pid]) -> bool {
    let children = list().into_iter().filter(|child| !spared.contains(child));
    children.filter(|&child| kill_process(child, signal).is_ok()).count() > 0
}

/// Ends all descendants, a generation at a time.
pub fn kill_all(spared: &[Pid]) {
    while any() && signal_all(Signal::KILL, spared) {
        std::thread::sleep(Duration::from_millis(1));
        reap().for_each(drop);
    }
}
