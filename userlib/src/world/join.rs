//! How a process joins its job.

use std::sync::{Arc, Mutex, PoisonError};

use tagwire_os::PerProcess;

use super::launcher::{self, Launcher};
use super::{Directory, World, tree};
use crate::engine::job::Job;
use crate::{Address, Config, Endpoint, Error, OpenError};

/// Each world's number has room for its first rank's, and for thousands of splits.
const MAX_RANKS: u32 = 1 << 20;

static JOINED: PerProcess<Mutex<Option<World>>> = PerProcess::new();

/// Why a process could not join its job. It says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// The launcher could not be used.
    #[error("cannot use the launcher: {0}")]
    Launcher(String),
    /// This rank's endpoint could not be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
    /// Another rank could not be reached.
    #[error("cannot reach the other ranks: {0}")]
    Ranks(#[from] Error),
}

impl JoinError {
    pub(super) fn launcher(cause: impl Into<String>) -> Self {
        Self::Launcher(cause.into())
    }
}

impl World {
    /// Joins the job that this process was started in, and returns once all its ranks have. A process
    /// that no launcher started is a world of one.
    ///
    /// The rank stays in the job until its process ends, and another call gives the same world. To
    /// exit with status 0, or to [close](Endpoint::close) the endpoint, is to finish. Any other end
    /// is a death, which the other ranks hear of as [`Error::Rank`].
    pub fn join() -> Result<Self, JoinError> {
        Self::join_with(&Config::from_env()?)
    }

    /// Like [`join`](Self::join), with an endpoint that is opened as `config` says.
    pub fn join_with(config: &Config) -> Result<Self, JoinError> {
        let mut joined = JOINED.get().lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(world) = &*joined {
            return Ok(world.clone());
        }
        let mut launcher = launcher::find()?;
        let (rank, size) = launcher.as_ref().map_or((0, 1), |it| it.place());
        if rank >= size || size > MAX_RANKS {
            let cause = format!("it names rank {rank} of {size}; a job has up to {MAX_RANKS}");
            return Err(JoinError::launcher(cause));
        }
        let endpoint = Endpoint::open_with(config)?;
        crate::exit::heed_status().map_err(OpenError::from)?;
        // A neighbour may finish before this rank has all the addresses.
        endpoint.shared.with(|engine| engine.parts.job = Some(Box::new(Job::new(rank, size))));
        let addresses: Arc<[Address]> = match &mut launcher {
            Some(launcher) => swap_addresses(&endpoint, &mut **launcher)?.into(),
            None => [endpoint.address()].into(),
        };
        endpoint.shared.with(|engine| engine.with_job(|it| it.set_addresses(addresses.clone())));
        log!(INFO, "{} is rank {rank} of {size}", endpoint.address());
        Ok(joined.insert(Self::whole(Directory::new(endpoint, addresses), rank)).clone())
    }
}

/// Launchers are slow at this, so they carry only the addresses that make a tree of the ranks.
fn swap_addresses(
    endpoint: &Endpoint,
    launcher: &mut dyn Launcher,
) -> Result<Vec<Address>, JoinError> {
    let (rank, size) = launcher.place();
    launcher.publish(&endpoint.address().to_string())?;
    let mut addresses = vec![endpoint.address(); size as usize];
    let mut others = Vec::new();
    tree::walk(0..size as usize, 0, rank as usize, tree::Order::Down, &mut |edge| {
        let other = if edge.is_to_child { edge.child } else { edge.parent };
        let text = launcher.look_up(other as u32)?;
        let wrong = |_| JoinError::launcher(format!("it gives {text:?} as an address"));
        addresses[other] = text.parse().map_err(wrong)?;
        others.push(other);
        Ok::<_, JoinError>(())
    })?;
    // A failed connect says more about a wrong setting than a failed collective does.
    others.into_iter().try_for_each(|other| endpoint.connect(addresses[other]).map(drop))?;

    let sparse = World::whole(Directory::new(endpoint.clone(), addresses.into()), rank);
    let mut all = vec![[0; 20]; size as usize];
    sparse.gather(0, &[endpoint.address().to_bytes()], &mut all)?;
    sparse.collective(super::call::Collective::Broadcast, 0, (20, all.len()), |call, _| {
        call.broadcast_whole(0, all.as_flattened_mut())
    })?;
    launcher.finish()?;
    let addresses = all.into_iter().map(Address::from_bytes).collect::<Result<_, _>>();
    addresses.map_err(|error| JoinError::launcher(error.to_string()))
}
