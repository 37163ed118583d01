//! An endpoint's part in a job: it carries out what the [`Roster`] asks for, and ends the operations
//! of each world that has lost a rank.

mod roster;

use std::collections::HashMap;
use std::sync::Arc;

use tagwire_driver::Port;
use tagwire_driver::context::Contexts;

use self::roster::{Action, Notice, Roster};
use super::Engine;
use super::mq::world_of;
use super::operation::{Stage, Target};
use crate::header::{self, Packet};
use crate::{Address, Cause, Error, Fault, Kind, Match};

const FAULTS: [Fault; 3] = [Fault::Died, Fault::Absent, Fault::Disagreed];

/// Ranks are those of the whole job.
pub struct Job {
    pub roster: Roster,
    /// Empty until the ranks have swapped them. Till then the roster's actions wait.
    pub addresses: Arc<[Address]>,
    ranks: HashMap<Address, u32>,
    /// The members of each world.
    worlds: HashMap<u32, Arc<[u32]>>,
    /// A link to a rank has ended, perhaps for a failure that has not been heard of yet.
    pub has_lost_a_rank: bool,
}

impl Job {
    pub fn new(own: u32, size: u32) -> Self {
        let (addresses, ranks, worlds) = Default::default();
        Self { roster: Roster::new(own, size), addresses, ranks, worlds, has_lost_a_rank: false }
    }

    pub fn set_addresses(&mut self, addresses: Arc<[Address]>) {
        self.ranks = addresses.iter().copied().zip(0..).collect();
        self.addresses = addresses;
    }

    pub fn rank_of(&self, address: Address) -> Option<u32> {
        self.ranks.get(&address).copied()
    }

    pub(super) fn has_finished(&self, address: Address) -> bool {
        self.rank_of(address).is_some_and(|rank| self.roster.finished.contains(&rank))
    }

    pub fn neighbours(&self) -> impl Iterator<Item = Address> {
        self.roster.neighbours().filter_map(|rank| self.addresses.get(rank as usize).copied())
    }

    #[inline]
    pub(super) fn has_work(&self) -> bool {
        !self.roster.actions.is_empty() && !self.addresses.is_empty()
    }

    /// `None` if the packet breaks the protocol.
    pub(super) fn on_packet(&mut self, packet: Packet) -> Option<()> {
        let size = self.roster.size;
        let rank = |word: u64| match word as u32 {
            u32::MAX => Some(None),
            rank => (rank < size).then_some(Some(rank)),
        };
        let (low, high) = (packet.value(), packet.value() >> 32);
        let notice = match packet.detail() {
            0 => Notice::Leaving { right: rank(high)? },
            1 => Notice::Granted,
            2 => Notice::Left { left: rank(low)? },
            3 => Notice::Failed(rank(low)??, *FAULTS.get(high as usize)?),
            4 => Notice::Hello,
            5 => Notice::Finished(rank(low)??, rank(high)??),
            _ => return None,
        };
        self.roster.on_notice(rank(packet.subject())??, notice);
        Some(())
    }

    fn packet(&self, notice: Notice) -> Packet {
        let (kind, low, high) = match notice {
            Notice::Leaving { right } => (0, None, right),
            Notice::Granted => (1, None, None),
            Notice::Left { left } => (2, left, None),
            Notice::Failed(rank, fault) => (3, Some(rank), Some(fault as u32)),
            Notice::Hello => (4, None, None),
            Notice::Finished(first, last) => (5, Some(first), Some(last)),
        };
        let [low, high] = [low, high].map(|it| u64::from(it.unwrap_or(u32::MAX)));
        Packet::new(header::ROSTER, self.roster.own.into(), kind).with_value(high << 32 | low)
    }

    pub(super) fn on_link_end(&mut self, address: Address, error: Error) {
        if let Some(rank) = self.rank_of(address) {
            self.has_lost_a_rank = true;
            self.on_lost(rank, error);
        }
    }

    fn on_lost(&mut self, rank: u32, error: Error) {
        if matches!(error, Error::Peer { cause: Cause::Os(_), .. }) {
            log!(WARN, "rank {rank} may be taken for dead: {error}");
        }
        self.roster.on_lost(rank);
    }
}

impl Engine {
    /// Acts on the job, if this endpoint has one, and does what follows from that.
    pub fn with_job<R>(&mut self, action: impl FnOnce(&mut Job) -> R) -> Option<R> {
        let result = action(self.parts.job.as_mut()?);
        self.work();
        Some(result)
    }

    /// Has a world's operations fail once one of its members has.
    pub fn add_world(&mut self, world: u32, members: Arc<[u32]>) {
        let Some(job) = &mut self.parts.job else { return };
        let error =
            job.roster.failures.iter().find_map(|&(rank, fault)| blame(&members, rank, fault));
        job.worlds.insert(world, members);
        error.into_iter().for_each(|error| self.break_world(world, error));
        self.work_if_any();
    }

    pub fn remove_world(&mut self, world: u32) {
        self.parts.job.iter_mut().for_each(|job| _ = job.worlds.remove(&world));
        self.parts.mq.broken.remove(&world);
    }

    /// Whether a rank that is leaving has nothing more to wait for.
    pub fn has_left_job(&mut self) -> bool {
        let Some(job) = self.parts.job.as_ref().filter(|it| !it.addresses.is_empty()) else {
            return true;
        };
        let peers = &mut self.parts.transport.peers;
        // The link may have to come up first, or have no room.
        let mut is_unheard = |rank: u32| {
            let peer = peers.find(job.addresses[rank as usize]);
            peer.is_some_and(|peer| peers.watch(peer).is_ok_and(|it| !it.answers.is_empty()))
        };
        job.roster.heir().is_some_and(|heir| !heir.is_some_and(&mut is_unheard))
    }

    /// Tells peers on the network at once that this process is ending. Its operations stay pending.
    pub fn hang_up(&mut self) {
        let transport = &mut self.parts.transport;
        let links = transport.peers.states(None).map(|state| state.peer.link());
        for link in Vec::from_iter(links.filter(|&link| !Port::is_local(link))) {
            transport.peers.on(link).is_broken = true;
            transport.peers.set_ready(link, false);
            self.port.close(link);
        }
    }

    /// Does the roster's next action.
    #[cold]
    pub(super) fn serve_roster(&mut self) {
        let Some(job) = &mut self.parts.job else { return };
        let Some(action) = job.roster.actions.pop_front() else { return };
        let transport = &mut self.parts.transport;
        match action {
            Action::Watch(rank) | Action::Tell(rank, _) => {
                match (transport.link_to(&mut self.port, job.addresses[rank as usize]), action) {
                    (Ok(peer), Action::Tell(_, notice)) => {
                        transport.answer(peer, job.packet(notice), Vec::new());
                    }
                    (Ok(_), _) => {}
                    (Err(error), _) => job.on_lost(rank, error),
                }
            }
            Action::Fail(rank, fault) => {
                log!(INFO, "{}", Error::Rank { rank: rank as usize, fault });
                let worlds = job.worlds.iter();
                let broken = worlds.filter_map(|(&id, it)| Some((id, blame(it, rank, fault)?)));
                Vec::from_iter(broken).into_iter().for_each(|(id, it)| self.break_world(id, it));
            }
        }
    }

    fn break_world(&mut self, world: u32, error: Error) {
        if self.parts.mq.broken.contains_key(&world) {
            return;
        }
        self.parts.mq.broken.insert(world, error);
        self.takes_fast_path = false;
        self.settle_all(error, |it| {
            matches!(it.kind, Kind::Send | Kind::Receive | Kind::MultiReceive)
                && it.stage != Stage::Deferred
                && !matches!(it.target, Target::Bounced | Target::Held)
                && world_of(it.packet, it.peer) == Some(world)
        });
        // A root that has run ahead may be waiting for the room that these take.
        let pattern = Match::collectives_of(world).pattern();
        self.parts.mq.discard_matching(&mut self.parts.transport, Some(error), pattern);
    }
}

/// The error of a world that has these members, if `rank` is one.
fn blame(members: &[u32], rank: u32, fault: Fault) -> Option<Error> {
    members.iter().position(|&member| member == rank).map(|rank| Error::Rank { rank, fault })
}
