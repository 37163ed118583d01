//! The helper's part: it takes askers, and works on their answer between its other turns.
//!
//! It reads nothing from an asker and never waits for one.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use tagwire_os::{Channel, Listener, OsError, contain};

use super::socket;
use super::survey::Survey;
use crate::Config;
use crate::shared::Shared;

/// The least time for a round. It shows whether the program polls, and bounds what askers can cost.
const ROUND: Duration = Duration::from_millis(20);
/// The callers that are looked at in one round, and the askers that share its answer.
const CALLERS: usize = 256;
const ASKERS: usize = 4;

pub struct Inspector {
    listener: Listener,
    opened: Instant,
    is_local: bool,
    round: Option<Box<Round>>,
}

struct Round {
    askers: Vec<Channel>,
    survey: Survey,
    ends: Instant,
    is_polled: bool,
}

impl Inspector {
    pub fn new(config: &Config) -> Result<Self, OsError> {
        let listener = Listener::bind_without_descriptors(&socket::name(tagwire_os::random()?))?;
        Ok(Self { listener, opened: Instant::now(), is_local: config.local, round: None })
    }

    /// Readable when somebody asks. During a round, further askers are left to wait.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.round.is_none().then(|| self.listener.as_fd())
    }

    /// How long the helper may rest.
    pub fn patience(&self) -> Option<Duration> {
        self.round.as_ref().map(|round| match round.has_work() {
            true => Duration::ZERO,
            false => round.ends.saturating_duration_since(Instant::now()),
        })
    }

    /// Does one bounded step. `has_polled` is whether the program has, since the last.
    pub fn step(&mut self, shared: &Shared, is_asked: bool, has_polled: bool) {
        // Peers depend on the helper, so a fault here must end no more than the round.
        contain(|| {
            self.round = match self.round.take() {
                None => is_asked.then(|| self.begin()),
                Some(round) => self.advance(shared, round, has_polled),
            }
        });
    }

    fn begin(&self) -> Box<Round> {
        let callers = std::iter::from_fn(|| self.listener.accept().ok()?).take(CALLERS);
        // Those who asked while this process was stopped have given up.
        let askers = callers.filter(|caller| caller.is_same_user() && !caller.is_closed());
        Box::new(Round {
            askers: askers.take(ASKERS).collect(),
            survey: Survey::default(),
            ends: Instant::now() + ROUND,
            is_polled: false,
        })
    }

    fn advance(
        &self,
        shared: &Shared,
        mut round: Box<Round>,
        has_polled: bool,
    ) -> Option<Box<Round>> {
        round.is_polled |= has_polled;
        if round.has_work() {
            round.survey.step(shared, self.opened, self.is_local);
            return Some(round);
        } else if Instant::now() < round.ends {
            return Some(round);
        }
        let Round { askers, survey, is_polled, .. } = *round;
        if !askers.is_empty() {
            let answer = socket::encode(&survey.finish(shared, is_polled));
            askers.iter().for_each(|asker| _ = asker.send(&answer, &[]));
        }
        None
    }
}

impl Round {
    fn has_work(&self) -> bool {
        !self.askers.is_empty() && !self.survey.is_done
    }
}
