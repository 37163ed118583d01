//! Shares out the cores that this process may use.

use std::collections::BTreeMap;
use std::fs;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tagwire_os::{Attempt, OsError};

pub struct Cores {
    allowed: CpuSet,
    /// Each core's hardware threads. Neighbours share a package.
    threads: Vec<Vec<usize>>,
}

impl Cores {
    pub fn allowed() -> Result<Self, OsError> {
        let allowed = sched_getaffinity(None).to("find the cores")?;
        let mut cores = BTreeMap::<_, Vec<usize>>::new();
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            let first_of = |list: &str| {
                let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/{list}");
                fs::read_to_string(path).ok()?.trim().split([',', '-']).next()?.parse().ok()
            };
            let core: usize = first_of("core_cpus_list").unwrap_or(cpu);
            cores.entry((first_of("package_cpus_list"), core)).or_default().push(cpu);
        }
        Ok(Self { allowed, threads: cores.into_values().collect() })
    }

    pub fn count(&self) -> usize {
        self.threads.len()
    }

    /// An equal run of whole cores, which leaves room for a rank's threads; or else of hardware
    /// threads; or else nothing.
    pub fn share(&self, rank: usize, size: usize) -> Option<Vec<usize>> {
        let part = |len: usize| (len >= size).then(|| rank * len / size..(rank + 1) * len / size);
        let all = self.threads.concat();
        let whole = part(self.count()).map(|cores| self.threads[cores].concat());
        whole.or_else(|| Some(all[part(all.len())?].to_vec()))
    }

    /// Runs `start` on a share, so that a child has it from its first instruction.
    pub fn within<R>(
        &self,
        share: Option<Vec<usize>>,
        start: impl FnOnce() -> R,
    ) -> Result<R, OsError> {
        let Some(share) = share else { return Ok(start()) };
        let mut only = CpuSet::new();
        share.into_iter().for_each(|cpu| only.set(cpu));
        sched_setaffinity(None, &only).to("pin a rank")?;
        let started = start();
        sched_setaffinity(None, &self.allowed).to("pin a rank")?;
        Ok(started)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_share_a_core_only_if_they_must() {
        let threads = vec![vec![0, 3], vec![1, 4], vec![2, 5]];
        let cores = Cores { allowed: CpuSet::new(), threads };
        let shares = |size| Option::<Vec<_>>::from_iter((0..size).map(|it| cores.share(it, size)));
        assert_eq!(shares(2).unwrap(), [vec![0, 3], vec![1, 4, 2, 5]]);
        assert_eq!(shares(3).unwrap(), cores.threads);
        assert_eq!(shares(6).unwrap().concat(), [0, 3, 1, 4, 2, 5]);
        assert_eq!(shares(7), None);
    }
}
