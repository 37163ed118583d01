//! A reliable queue pair's retry counts and timers, as InfiniBand encodes them.

use std::ffi::c_int;
use std::time::Duration;

use tagwire::connection::Retries;

use crate::abi::verbs::*;
use crate::call::*;

/// The highest count. For a missing receive it means "for ever".
pub const MOST_RETRIES: u8 = 7;
pub const LAST_TIMER: u8 = 31;

#[derive(Clone, Copy)]
pub struct Attributes {
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub min_rnr_timer: u8,
}

impl Attributes {
    /// Linux's connection manager also sets a timeout of about a second, and the longest pause.
    pub const DEFAULT: Self =
        Self { timeout: 18, retry_cnt: MOST_RETRIES, rnr_retry: MOST_RETRIES, min_rnr_timer: 0 };

    /// With the fields of `attr` that `mask` names.
    pub fn modified(self, attr: &QpAttr, mask: c_int) -> Result<Self> {
        let pick = |bit, new, old| if mask & bit == 0 { old } else { new };
        let new = Self {
            timeout: pick(IBV_QP_TIMEOUT, attr.timeout, self.timeout),
            retry_cnt: pick(IBV_QP_RETRY_CNT, attr.retry_cnt.min(MOST_RETRIES), self.retry_cnt),
            rnr_retry: pick(IBV_QP_RNR_RETRY, attr.rnr_retry.min(MOST_RETRIES), self.rnr_retry),
            min_rnr_timer: pick(IBV_QP_MIN_RNR_TIMER, attr.min_rnr_timer, self.min_rnr_timer),
        };
        require(new.timeout.max(new.min_rnr_timer) <= LAST_TIMER).map(|()| new)
    }

    pub fn write_to(self, attr: &mut QpAttr) {
        Self {
            timeout: attr.timeout,
            retry_cnt: attr.retry_cnt,
            rnr_retry: attr.rnr_retry,
            min_rnr_timer: attr.min_rnr_timer,
        } = self;
    }

    /// A handshake here ends before the program hears of it, where a card's peer would still wait.
    /// So no retry is counted until the program has seen its pair become ready to receive.
    pub fn retries(self, is_ready: bool) -> Retries {
        let attempt = Duration::from_nanos(4096 << self.timeout);
        Retries {
            target: (self.timeout != 0).then(|| attempt * (u32::from(self.retry_cnt) + 1)),
            receive: (self.rnr_retry != MOST_RETRIES).then_some(self.rnr_retry),
            pause: is_ready.then(|| pause(self.min_rnr_timer)),
        }
    }
}

/// In units of 10 µs the codes from 1 stand for 1, 2, 3, 4, 6, 8, 12, 16 and so on. Zero comes last.
fn pause(code: u8) -> Duration {
    let code = if code == 0 { LAST_TIMER + 1 } else { code };
    let units = if code == 1 { 1 } else { (2 + u64::from(code % 2)) << (code / 2 - 1) };
    Duration::from_micros(10 * units)
}
