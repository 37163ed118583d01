//! The ranks of a parallel job.

mod call;
mod join;
mod launcher;
mod moving;
mod reducing;
mod tree;

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

pub use self::join::JoinError;
use crate::header::{Channel, Packet};
use crate::{Address, Cause, Endpoint, Envelope, Error, Match, Peer, Plain, Tag};

/// Some processes of a job, numbered from zero, that send to each other and compute together.
///
/// ```
/// let world = tagwire::World::join()?;
/// let mut total = [world.rank() + 1];
/// world.all_reduce(&mut total, |a, b| a + b)?;
/// assert_eq!(total, [world.size() * (world.size() + 1) / 2]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Every rank must call a world's collectives in the same order, with the same root and lengths.
/// Their messages never match a receive of the program's. Once a rank has failed, the collectives
/// and the receives from any rank fail with [`Error::Rank`], in each world that it is in.
///
/// Clones are handles to the same world. Threads take turns in its collectives; to run several at
/// once, give each thread a world from [`split`](Self::split).
#[derive(Clone)]
pub struct World(Arc<Members>);

struct Members {
    directory: Arc<Directory>,
    /// Zero for the whole job. No other world of the job has had it.
    number: u32,
    rank: usize,
    /// Each one's rank in the whole job.
    in_job: Arc<[u32]>,
    by_address: OnceLock<HashMap<Address, usize>>,
    /// Where a reduction receives. The collective that is under way holds it.
    scratch: Mutex<Vec<u8>>,
}

/// What a process's worlds share. Its ranks are those of the whole job.
struct Directory {
    endpoint: Endpoint,
    addresses: Arc<[Address]>,
    peers: Box<[OnceLock<Peer>]>,
    splits: AtomicU32,
}

impl Directory {
    fn new(endpoint: Endpoint, addresses: Arc<[Address]>) -> Arc<Self> {
        let peers = addresses.iter().map(|_| OnceLock::new()).collect();
        Arc::new(Self { endpoint, addresses, peers, splits: AtomicU32::new(0) })
    }

    #[cold]
    fn connect(&self, rank: usize) -> Result<Peer, Error> {
        match self.endpoint.peer(self.addresses[rank]) {
            Ok(peer) => Ok(*self.peers[rank].get_or_init(|| peer)),
            // It has ended. Its address was good, so the operations give a better cause.
            Err(Error::Peer { address, cause: Cause::NotOnThisHost }) => {
                Ok(Peer::unconnected(address))
            }
            Err(error) => Err(error),
        }
    }
}

impl World {
    fn new(directory: Arc<Directory>, number: u32, rank: usize, in_job: Arc<[u32]>) -> Self {
        directory.endpoint.shared.with(|engine| engine.add_world(number, Arc::clone(&in_job)));
        let (by_address, scratch) = Default::default();
        Self(Arc::new(Members { directory, number, rank, in_job, by_address, scratch }))
    }

    fn whole(directory: Arc<Directory>, rank: u32) -> Self {
        let in_job = (0..directory.addresses.len() as u32).collect();
        Self::new(directory, 0, rank as usize, in_job)
    }

    /// This process's number, from zero.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many ranks there are.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.in_job.len()
    }

    /// The endpoint, which all the worlds of this process share.
    #[inline]
    pub fn endpoint(&self) -> &Endpoint {
        &self.0.directory.endpoint
    }

    /// A rank as the endpoint's calls name it. The first use starts connecting, and does not wait.
    #[inline]
    pub fn peer(&self, rank: usize) -> Result<Peer, Error> {
        Error::check("the rank", rank, self.size() - 1)?;
        let (directory, in_job) = (&self.0.directory, self.0.in_job[rank] as usize);
        directory.peers[in_job].get().map_or_else(|| directory.connect(in_job), |&peer| Ok(peer))
    }

    /// The rank of a peer, such as a message's source, if it is in this world.
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        let Members { directory, in_job, by_address, .. } = &*self.0;
        let addresses = || in_job.iter().map(|&rank| directory.addresses[rank as usize]);
        by_address.get_or_init(|| addresses().zip(0..).collect()).get(&peer.address()).copied()
    }

    /// A tag of this world's, for the endpoint's sends. In the world that [`join`](Self::join) gives,
    /// it is the plain tag.
    #[inline]
    pub fn envelope(&self, tag: u64) -> Envelope {
        let channel = if self.0.number == 0 { Channel::TAGGED } else { Channel::WORLD };
        Envelope { tag: Tag { low: tag, high: self.0.number }, channel, data: None }
    }

    /// The messages that were sent with [`envelope`](Self::envelope) and this tag, for the endpoint's
    /// receives and probes.
    #[inline]
    pub fn matching(&self, tag: u64) -> Match {
        let Envelope { tag, channel, .. } = self.envelope(tag);
        Match { packet: Packet::wanted(tag, Tag::ALL, channel), source: Peer::ANY }
    }

    /// Sends `values` to a rank, as [`Endpoint::send`] does.
    #[inline]
    pub fn send<T: Plain>(&self, rank: usize, tag: u64, values: &[T]) -> Result<(), Error> {
        let sent = self.endpoint().send_values(self.peer(rank)?, self.envelope(tag), values);
        sent.map_err(|error| self.cause_of(error))
    }

    /// Receives from a rank into `values`, and tells how many came.
    #[inline]
    pub fn recv<T: Plain>(&self, rank: usize, tag: u64, values: &mut [T]) -> Result<usize, Error> {
        let status =
            self.endpoint().recv_values(self.matching(tag).from_peer(self.peer(rank)?), values);
        let status = status.map_err(|error| self.cause_of(error))?;
        Ok(status.count::<T>())
    }

    /// Receives from any rank into `values`, and tells from which, and how many came.
    pub fn recv_any<T: Plain>(&self, tag: u64, values: &mut [T]) -> Result<(usize, usize), Error> {
        let status = self.endpoint().recv_values(self.matching(tag), values)?;
        let stranger = Error::Invalid("the message came from an endpoint that is no rank");
        Ok((self.rank_of(status.peer).ok_or(stranger)?, status.count::<T>()))
    }

    /// Makes a world of the ranks that give the same `colour`, in order of `key` and then of rank.
    /// It is a collective. The new world's messages never match those of another.
    pub fn split(&self, colour: usize, key: usize) -> Result<Self, Error> {
        let Members { directory, rank, in_job, .. } = &*self.0;
        // Each rank offers a number that is its alone, and a world takes its first rank's.
        let job_size = directory.addresses.len();
        let splits = directory.splits.fetch_add(1, Relaxed) as usize + 1;
        let own = [colour, key, *rank, splits * job_size + in_job[*rank] as usize];
        let mut all = vec![[0; 4]; self.size()];
        self.all_gather(&[own], &mut all)?;
        let most = all.iter().map(|&[.., number]| number / job_size).max().unwrap_or(splits);
        Error::check("the number of splits", most, (1 << 32) / job_size - 1)?;
        all.retain(|other| other[0] == colour);
        all.sort_unstable();
        let members = all.iter().map(|&[_, _, rank, _]| in_job[rank]).collect();
        let new_rank = all.partition_point(|other| *other < own);
        Ok(Self::new(Arc::clone(directory), all[0][3] as u32, new_rank, members))
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        self.directory.endpoint.shared.clean_up(|engine| engine.remove_world(self.number));
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "World(rank {} of {})", self.rank(), self.size())
    }
}
