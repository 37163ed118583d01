//! The launcher that started this process: it knows the ranks, and carries their first addresses.

mod pmi;
mod pmix;

use super::JoinError;

/// A launcher's key-value store.
pub trait Launcher {
    /// This process's rank, and the number of ranks.
    fn place(&self) -> (u32, u32);

    /// Returns once every rank has published.
    fn publish(&mut self, address: &str) -> Result<(), JoinError>;

    fn look_up(&mut self, rank: u32) -> Result<String, JoinError>;

    /// Without this, launchers take the process's end for a crash.
    fn finish(&mut self) -> Result<(), JoinError>;
}

/// `None` if the process was started alone.
pub fn find() -> Result<Option<Box<dyn Launcher>>, JoinError> {
    let is_set = |name| variable(name).is_some();
    // A launcher inside another's job leaves the outer one's variables in place. MPICH's is the
    // inner one where Slurm offers PMIx to its proxies, and Open MPI's has a variable of its own.
    if is_set("PMI_FD") && !is_set("OMPI_COMM_WORLD_SIZE") {
        Ok(Some(Box::new(pmi::Client::open()?)))
    } else if is_set("PMIX_NAMESPACE") {
        Ok(Some(Box::new(pmix::Client::open()?)))
    } else if is_set("PMI_PORT") {
        Err(JoinError::launcher("it offers PMI on a port; run mpiexec without -pmi-port"))
    } else if variable("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks != "1") {
        // Each would otherwise do the whole job, as a world of one.
        Err(JoinError::launcher("srun offers no PMI; give it --mpi=pmi2 or --mpi=pmix"))
    } else {
        Ok(None)
    }
}

fn variable(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}
