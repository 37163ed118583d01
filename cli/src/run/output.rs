//! Passes on the ranks' output in whole lines, so that those of two ranks do not mix.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::Child;
use std::sync::{Mutex, PoisonError};
use std::thread::{Builder, JoinHandle};
use std::time::{Duration, Instant};

use tagwire_os::{Attempt, OsError, wait_readable};

use crate::Outcome;

/// A line that stays unfinished this long, such as a prompt, goes as it is. So does a longer one.
const PATIENCE: Duration = Duration::from_millis(200);
const LONGEST_LINE: usize = 1 << 20;

/// The two streams are often one file.
static WRITING: Mutex<()> = Mutex::new(());

pub struct Output(Vec<JoinHandle<io::Result<()>>>);

pub fn pass_on(ranks: &mut [Child]) -> Result<Output, OsError> {
    let mut threads = Vec::new();
    for rank in ranks {
        threads.extend(rank.stdout.take().map(|pipe| start(pipe.into(), io::stdout())));
        threads.extend(rank.stderr.take().map(|pipe| start(pipe.into(), io::stderr())));
    }
    threads.into_iter().collect::<io::Result<_>>().map(Output).to("start a thread")
}

impl Output {
    /// Prints a line of the launcher's own, without waiting for a reader.
    pub fn remark(&mut self, line: String) {
        let print = move || {
            let _turn = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
            crate::remark(line);
            Ok(())
        };
        self.0.extend(Builder::new().spawn(print));
    }

    /// Call it when no process is left to write.
    pub fn finish(self) -> Outcome {
        let ends = Vec::from_iter(self.0.into_iter().filter_map(|it| it.join().ok()?.err()));
        // The ranks hear of a reader that has left, as their own pipes close.
        match ends.into_iter().find(|error| error.kind() != ErrorKind::BrokenPipe) {
            Some(error) => Err(format!("cannot pass on the ranks' output: {error}").into()),
            None => Ok(()),
        }
    }
}

fn start(pipe: OwnedFd, to: impl Write + Send + 'static) -> io::Result<JoinHandle<io::Result<()>>> {
    Builder::new().spawn(move || copy_lines(pipe.into(), to))
}

fn copy_lines(mut pipe: File, mut to: impl Write) -> io::Result<()> {
    let (mut held, mut chunk, mut since) = (Vec::new(), vec![0; 64 << 10], Instant::now());
    loop {
        let left = (!held.is_empty()).then(|| PATIENCE.saturating_sub(since.elapsed()));
        let [is_readable] = wait_readable([pipe.as_fd()], left);
        let came = if is_readable { Some(pipe.read(&mut chunk)?) } else { None };
        let (fresh, before) = (&chunk[..came.unwrap_or(0)], held.len());
        held.extend_from_slice(fresh);
        let whole = match fresh.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => before + last + 1,
            None if fresh.is_empty() || held.len() > LONGEST_LINE => held.len(),
            None => 0,
        };
        if whole > 0 {
            let _turn = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
            to.write_all(held.drain(..whole).as_slice())?;
            to.flush()?;
        }
        if came == Some(0) {
            return Ok(());
        }
        if whole > 0 || before == 0 {
            since = Instant::now();
        }
    }
}
