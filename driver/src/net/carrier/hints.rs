//! News of destinations that waits for the next receive, and the flag that tells a sleeper of it.

use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};

use tagwire_os::Event;

use super::headers::{least_mtu, overhead};
use super::{Arrival, MAX_QUOTE};
use crate::{Locator, OsError};

/// The most that wait, in all and for one destination.
const MAX_HINTS: usize = 256;
const MAX_HINTS_EACH: usize = 8;

/// What became of a payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Refused,
    Unreachable,
    /// With the longest payload that would have passed.
    Narrowed(usize),
}

impl Fate {
    /// A router on the way to `to` takes no IP packet longer than `mtu`.
    pub fn too_long(to: IpAddr, mtu: usize) -> Self {
        Self::Narrowed(mtu.max(least_mtu(to)) - overhead(to))
    }
}

/// A bounded list without repeats. One that does not fit is lost, as a hint may be.
#[derive(Debug, Default)]
pub struct Hints(Vec<(Fate, Locator, Vec<u8>)>);

impl Hints {
    pub fn push(&mut self, fate: Fate, to: Locator, payload: &[u8]) {
        let hint = (fate, to, payload[..payload.len().min(MAX_QUOTE)].to_vec());
        let alike = self.0.iter().filter(|known| known.1 == to).count();
        if self.0.len() < MAX_HINTS && alike < MAX_HINTS_EACH && !self.0.contains(&hint) {
            self.0.push(hint);
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Hands them all over, and returns how many.
    #[inline]
    pub fn deliver(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> usize {
        let count = self.0.len();
        if count != 0 {
            for (fate, to, quote) in self.0.drain(..) {
                deliver(match fate {
                    Fate::Refused => Arrival::Refused(to, &quote),
                    Fate::Unreachable => Arrival::Unreachable(to, &quote),
                    Fate::Narrowed(longest) => Arrival::Narrowed(to, &quote, longest),
                });
            }
        }
        count
    }
}

/// An [`Event`] that costs a system call only when it changes.
#[derive(Debug)]
pub struct Flag {
    event: Event,
    raised: bool,
}

impl Flag {
    pub fn new() -> Result<Self, OsError> {
        Ok(Self { event: Event::new()?, raised: false })
    }

    #[inline]
    pub fn set(&mut self, raised: bool) {
        match (std::mem::replace(&mut self.raised, raised), raised) {
            (false, true) => self.event.raise(),
            (true, false) => drop(self.event.lower()),
            _ => {}
        }
    }
}

impl AsFd for Flag {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}
