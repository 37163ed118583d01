//! What `/proc` says of processes and their threads.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// What launchers tell a process its rank by. `srun` may have started a launcher of its own.
const RANK_VARIABLES: [&str; 3] = ["PMIX_RANK=", "PMI_RANK=", "SLURM_PROCID="];

/// A process, or one of its threads.
#[derive(Clone, Debug)]
pub struct Task {
    folder: PathBuf,
    pub id: u32,
    /// Its number in its own PID namespace.
    pub inner_id: u32,
    pub process: u32,
    parent: u32,
    pub user: u32,
    /// The letter that `ps` shows.
    pub state: char,
}

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read(path).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn tasks_in(folder: impl AsRef<Path>) -> Vec<Task> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let numbered = entries.filter(|it| it.file_name().to_string_lossy().parse::<u32>().is_ok());
    let mut tasks = Vec::from_iter(numbered.filter_map(|entry| Task::at(entry.path())));
    tasks.sort_by_key(|task| task.id);
    tasks
}

impl Task {
    /// The process that has this number, or whose thread has.
    pub fn process(id: u32) -> Option<Self> {
        let numbered = |id| Self::at(format!("/proc/{id}").into());
        numbered(numbered(id)?.process)
    }

    pub fn all_processes() -> Vec<Self> {
        tasks_in("/proc")
    }

    fn at(folder: PathBuf) -> Option<Self> {
        let status = text(folder.join("status"))?;
        let field = |name: &str| {
            Some(status.split('\n').find_map(|line| line.strip_prefix(name))?.split_whitespace())
        };
        let number = |name, place| field(name)?.nth(place)?.parse().ok();
        let id = number("Pid:", 0)?;
        Some(Self {
            id,
            inner_id: field("NSpid:").and_then(|ids| ids.last()?.parse().ok()).unwrap_or(id),
            process: number("Tgid:", 0)?,
            parent: number("PPid:", 0)?,
            user: number("Uid:", 1)?,
            state: field("State:")?.next()?.chars().next()?,
            folder,
        })
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn name(&self) -> String {
        let mut name = text(self.file("comm")).unwrap_or_default();
        name.pop();
        name
    }

    pub fn threads(&self) -> Vec<Self> {
        tasks_in(self.file("task"))
    }

    /// Its children, theirs, and so on.
    pub fn descendants(&self) -> Vec<Self> {
        let mut children = HashMap::<u32, Vec<Self>>::new();
        Self::all_processes()
            .into_iter()
            .for_each(|it| children.entry(it.parent).or_default().push(it));
        let (mut found, mut parents) = (Vec::new(), vec![self.id]);
        while let Some(parent) = parents.pop() {
            let theirs = children.remove(&parent).unwrap_or_default();
            parents.extend(theirs.iter().map(|child| child.id));
            found.extend(theirs);
        }
        found.sort_by_key(|task| task.id);
        found
    }

    /// The rank that its launcher gave it.
    pub fn rank(&self) -> Option<usize> {
        let variables = text(self.file("environ"))?;
        let value = |name| variables.split('\0').find_map(|it| it.strip_prefix(name)?.parse().ok());
        RANK_VARIABLES.into_iter().find_map(value)
    }
}
