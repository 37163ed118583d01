//! Signals as a descriptor, for a command that must end in good order. No library may use this.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
pub use rustix::process::Signal;
use rustix::process::{getpid, getppid, set_parent_process_death_signal};

use crate::{Attempt, OsError};

/// Where a signal came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sender {
    /// The kernel, as for a key that was pressed.
    Terminal,
    /// Another process.
    Process,
}

/// Signals that leave the process alone, and make this descriptor readable instead.
pub struct Signals {
    descriptor: OwnedFd,
    /// What was blocked before.
    blocked: libc::sigset_t,
}

impl Signals {
    /// One that is ignored, as under `nohup`, stays so, unless it is SIGCHLD. Call it before any
    /// thread is started.
    pub fn catch(wanted: &[Signal]) -> Result<Self, OsError> {
        let (mut signals, mut blocked) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: `sigemptyset` initialises each set, and zeros are a valid `sigaction`.
        let (fd, blocked) = unsafe {
            libc::sigemptyset(signals.as_mut_ptr());
            libc::sigemptyset(blocked.as_mut_ptr());
            for signal in wanted.iter().map(|signal| signal.as_raw()) {
                let mut action: libc::sigaction = std::mem::zeroed();
                if signal == libc::SIGCHLD {
                    // Ignoring it would have the kernel discard the children's statuses.
                    libc::signal(signal, libc::SIG_DFL);
                }
                libc::sigaction(signal, std::ptr::null(), &mut action);
                if action.sa_sigaction != libc::SIG_IGN {
                    libc::sigaddset(signals.as_mut_ptr(), signal);
                }
            }
            libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), blocked.as_mut_ptr());
            let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
            (libc::signalfd(-1, signals.as_ptr(), flags), blocked.assume_init())
        };
        if fd < 0 {
            return Err(std::io::Error::last_os_error()).to("watch for signals");
        }
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self { descriptor: unsafe { OwnedFd::from_raw_fd(fd) }, blocked })
    }

    /// A signal that has come, and who sent it.
    pub fn take(&self) -> Option<(Signal, Sender)> {
        use std::mem::offset_of;
        let mut record = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.descriptor, &mut record).ok()?;
        let word = |at: usize| i32::from_ne_bytes(std::array::from_fn(|byte| record[at + byte]));
        let signal = Signal::from_named_raw(word(offset_of!(libc::signalfd_siginfo, ssi_signo)))?;
        let is_kernels = word(offset_of!(libc::signalfd_siginfo, ssi_code)) == libc::SI_KERNEL;
        Some((signal, if is_kernels { Sender::Terminal } else { Sender::Process }))
    }

    /// Lets the signals act on this thread again, those that have come already too.
    pub fn release(&self) {
        // SAFETY: the set is initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.blocked, std::ptr::null_mut()) };
    }

    /// Has a child start with signals as this process had them, and get `farewell` when the thread
    /// that spawns it ends.
    pub fn prepare(&self, command: &mut Command, farewell: Signal) {
        let (blocked, parent) = (self.blocked, getpid());
        // SAFETY: it makes only system calls, which a forked child may, and the set is initialised.
        unsafe {
            command.pre_exec(move || {
                libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, std::ptr::null_mut());
                set_parent_process_death_signal(Some(farewell))?;
                if getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
            });
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
