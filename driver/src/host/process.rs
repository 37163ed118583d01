//! What `/proc` tells of memory, privileges and other processes.

use std::path::Path;

use super::{Host, entries, hex, read};

/// A capability, by its bit in a process's set.
#[derive(Clone, Copy)]
pub(super) enum Capability {
    IpcLock = 14,
    SysAdmin = 21,
}

/// The pool of huge pages of the default size.
pub(crate) struct HugePages {
    pub size: usize,
    pub total: usize,
    pub free: usize,
}

impl Host {
    /// `None` if the kernel has no huge pages at all.
    pub(crate) fn huge_pages(&self) -> Option<HugePages> {
        let meminfo = read(&self.path("proc/meminfo"))?;
        let number = |name| value(&meminfo, name)?.parse::<usize>().ok();
        Some(HugePages {
            size: number("Hugepagesize").filter(|&size| size > 0)? << 10,
            total: number("HugePages_Total")?,
            free: number("HugePages_Free")?.saturating_sub(number("HugePages_Rsvd")?),
        })
    }

    pub(super) fn has(&self, capability: Capability) -> bool {
        let set = self.status("CapEff").and_then(|set| hex(&set));
        set.is_some_and(|set| set >> capability as u32 & 1 == 1)
    }

    /// The bytes that this process has locked or pinned.
    pub(super) fn locked_memory(&self) -> u64 {
        self.status("VmLck").and_then(|kib| kib.parse::<u64>().ok()).unwrap_or(0) << 10
    }

    /// The bytes that it may lock, unless there is no limit.
    pub(super) fn memory_lock_limit(&self) -> Option<u64> {
        let limits = read(&self.path("proc/self/limits"))?;
        let line = limits.lines().find_map(|line| line.strip_prefix("Max locked memory"))?;
        line.split_whitespace().next()?.parse().ok()
    }

    /// The id and name of each process that has `file` open, among those that we may look into.
    pub(super) fn holders(&self, file: &Path) -> Vec<(u32, String)> {
        let processes = entries(&self.path("proc")).into_iter();
        let name = |id| read(&self.path(format!("proc/{id}/comm"))).unwrap_or_default();
        let holder = |id: u32| self.holds(&id.to_string(), file).then(|| (id, name(id)));
        processes.filter_map(|name| holder(name.parse().ok()?)).collect()
    }

    /// Whether the process that has this folder in `/proc` has `file` open.
    pub(super) fn holds(&self, process: &str, file: &Path) -> bool {
        let open = std::fs::read_dir(self.path(format!("proc/{process}/fd")));
        let mut open = open.into_iter().flatten().flatten();
        open.any(|fd| std::fs::read_link(fd.path()).is_ok_and(|target| target == file))
    }

    fn status(&self, name: &str) -> Option<String> {
        value(&read(&self.path("proc/self/status"))?, name).map(str::to_owned)
    }
}

/// The first word after `name:`.
fn value<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    rest.split_whitespace().next()
}
