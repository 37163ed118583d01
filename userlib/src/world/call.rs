//! One rank's part in one collective: its messages, and what happens when they fail.

use std::sync::PoisonError;
use std::time::Duration;

use super::World;
use crate::engine::Engine;
use crate::engine::waiters::Wait;
use crate::header::Channel;
use crate::{Cause, Envelope, Error, Fault, MAX_INJECT, Match, Peer, Scope, Status, Tag};

/// How long to wait for news of why a rank has gone. It may have ended because another had.
const NEWS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Collective {
    Barrier,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    Reduce,
    AllReduce,
    AllToAll,
}

/// Messages between two ranks are matched in order. Their tag says what the sender was called for.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    world: &'a World,
    tag: Tag,
    pub rank: usize,
    pub size: usize,
}

impl World {
    /// Runs a collective on `count` elements of `width` bytes. `body` may use the scratch space.
    #[inline]
    pub(super) fn collective(
        &self,
        collective: Collective,
        root: usize,
        (width, count): (usize, usize),
        body: impl FnOnce(Call<'_>, &mut Vec<u8>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (rank, size) = (self.rank(), self.size());
        Error::check("the root", root, size - 1)?;
        let mut scratch = self.0.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        // One that only sends would not find out otherwise.
        self.endpoint().shared.with(|engine| self.failure(engine)).map_or(Ok(()), Err)?;
        let mix = |sum: u64, word: usize| (sum ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let low = [collective as usize + 1, root, width, count].into_iter().fold(0, mix);
        body(Call { world: self, tag: Tag { low, high: self.0.number }, rank, size }, &mut scratch)
    }

    #[inline]
    fn failure(&self, engine: &Engine) -> Option<Error> {
        engine.parts.mq.broken.get(&self.0.number).copied()
    }

    /// Turns an error that names a peer into the [`Error::Rank`] that lies behind it, if one does. As
    /// news of a death takes a moment, it may wait up to a second.
    #[cold]
    pub fn cause_of(&self, error: Error) -> Error {
        if !matches!(error, Error::Peer { .. } | Error::Withdrawn) {
            return error;
        }
        let endpoint = self.endpoint();
        endpoint.wait_for(|| Wait::News, Some(NEWS), |engine| self.failure(engine)).unwrap_or(error)
    }

    /// Tells the whole job, since other ranks may be waiting for this one.
    #[cold]
    fn declare(&self, rank: usize, fault: Fault) -> Error {
        let in_job = self.0.in_job[rank];
        let first = self.endpoint().shared.with(|engine| {
            engine.with_job(|job| job.roster.fail(in_job, fault));
            self.failure(engine)
        });
        first.unwrap_or(Error::Rank { rank, fault })
    }
}

impl Call<'_> {
    #[inline]
    fn envelope(self) -> Envelope {
        Envelope { tag: self.tag, channel: Channel::COLLECTIVE, data: None }
    }

    #[inline]
    fn wanted(self, source: Peer) -> Match {
        Match::collectives_of(self.tag.high).from_peer(source)
    }

    #[inline]
    fn peer(self, rank: usize) -> Result<Peer, Error> {
        self.world.peer(rank).map_err(|error| self.explain(error))
    }

    #[inline]
    fn check(self, status: Status, len: usize) -> Result<(), Error> {
        match status.tag == self.tag && status.len == len {
            true => Ok(()),
            false => Err(self.world.declare(self.rank, Fault::Disagreed)),
        }
    }

    #[cold]
    fn explain(self, error: Error) -> Error {
        let world = self.world;
        match world.cause_of(error) {
            cause @ Error::Rank { .. } => cause,
            Error::Truncated { .. } => world.declare(self.rank, Fault::Disagreed),
            Error::Peer { address, cause } if !matches!(cause, Cause::Os(_)) => {
                let rank = world.rank_of(Peer::unconnected(address));
                world.declare(rank.unwrap_or(self.rank), Fault::Absent)
            }
            _ => {
                world.declare(self.rank, Fault::Absent);
                error
            }
        }
    }

    pub fn send(self, to: usize, bytes: &[u8]) -> Result<(), Error> {
        let sent = self.world.endpoint().send(self.peer(to)?, self.envelope(), bytes);
        sent.map_err(|error| self.explain(error))
    }

    pub fn recv(self, from: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let status = self.world.endpoint().recv(self.wanted(self.peer(from)?), bytes);
        self.check(status.map_err(|error| self.explain(error))?, bytes.len())
    }

    /// Sends and receives at once.
    pub fn exchange(self, other: usize, ours: &[u8], theirs: &mut [u8]) -> Result<(), Error> {
        self.round([(other, ours)].into_iter(), [(other, theirs)].into_iter())
    }

    /// Runs sends and receives at once, each with its rank.
    #[inline]
    pub fn round<'b>(
        self,
        mut sends: impl Iterator<Item = (usize, &'b [u8])> + Clone,
        mut receives: impl Iterator<Item = (usize, &'b mut [u8])>,
    ) -> Result<(), Error> {
        // These sends never wait for their receives, so both ranks can send first.
        if sends.clone().all(|(_, bytes)| bytes.len() <= MAX_INJECT) {
            sends.try_for_each(|(to, bytes)| self.send(to, bytes))?;
            return receives.try_for_each(|(from, bytes)| self.recv(from, bytes));
        }
        self.scope(|scope| {
            let post = |(from, bytes): (usize, &'b mut [u8])| {
                Ok((bytes.len(), scope.irecv(self.wanted(self.peer(from)?), bytes)))
            };
            let posted = receives.map(post).collect::<Result<Vec<_>, Error>>()?;
            sends.try_for_each(|(to, bytes)| self.start_send(scope, to, bytes))?;
            posted.into_iter().try_for_each(|(len, request)| {
                self.check(request.wait().map_err(|error| self.explain(error))?.status, len)
            })
        })
    }

    /// Waits for the sends that `body` starts.
    pub fn scope<'env>(
        self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<(), Error>,
    ) -> Result<(), Error>
    where
        Self: 'env,
    {
        self.world.endpoint().scope(body).map_err(|error| self.explain(error))
    }

    pub fn start_send<'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        to: usize,
        bytes: &'scope [u8],
    ) -> Result<(), Error> {
        scope.isend(self.peer(to)?, self.envelope(), bytes);
        Ok(())
    }
}
