//! PMI-1, as `tagwire run`, MPICH's `mpiexec` and `srun --mpi=pmi2` speak it: lines of `name=value`
//! words, on a socket that the process inherits.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;

use super::{JoinError, Launcher, variable};

/// Launchers allow values of 1 KiB.
const LONGEST_LINE: u64 = 4096;

pub struct Client {
    socket: BufReader<UnixStream>,
    place: (u32, u32),
    store: String,
}

fn number(name: &str) -> Result<u32, JoinError> {
    let text = variable(name).unwrap_or_default();
    text.parse().map_err(|_| JoinError::launcher(format!("{name} is {text:?}, not a number")))
}

impl Client {
    pub fn open() -> Result<Self, JoinError> {
        let place = (number("PMI_RANK")?, number("PMI_SIZE")?);
        let socket = tagwire_os::inherited_stream(number("PMI_FD")?).map_err(|error| {
            JoinError::launcher(format!("{error}; in a rank's own child, unset PMI_FD"))
        })?;
        let mut client = Self { socket: BufReader::new(socket), place, store: String::new() };
        client.ask("init pmi_version=1 pmi_subversion=1", "cmd")?;
        client.store = client.ask("get_my_kvsname", "kvsname")?;
        Ok(client)
    }

    /// Sends a command, and gives one field of its answer.
    fn ask(&mut self, command: &str, field: &str) -> Result<String, JoinError> {
        let mut answer = String::new();
        let sent = self.socket.get_mut().write_all(format!("cmd={command}\n").as_bytes());
        let read = sent.and_then(|()| (&mut self.socket).take(LONGEST_LINE).read_line(&mut answer));
        if !read.is_ok_and(|len| len > 0) {
            return Err(JoinError::launcher("it has hung up, as when a rank ends without joining"));
        }
        let value = |name: &str| {
            answer.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
        };
        let found = value(field).filter(|_| value("rc").is_none_or(|status| status == "0"));
        let refusal = || JoinError::launcher(format!("it answers {command:?} with {answer:?}"));
        found.map(str::to_owned).ok_or_else(refusal)
    }
}

impl Launcher for Client {
    fn place(&self) -> (u32, u32) {
        self.place
    }

    fn publish(&mut self, address: &str) -> Result<(), JoinError> {
        let (store, rank) = (&self.store, self.place.0);
        self.ask(&format!("put kvsname={store} key=tagwire-{rank} value={address}"), "cmd")?;
        self.ask("barrier_in", "cmd").map(drop)
    }

    fn look_up(&mut self, rank: u32) -> Result<String, JoinError> {
        self.ask(&format!("get kvsname={} key=tagwire-{rank}", self.store), "value")
    }

    fn finish(&mut self) -> Result<(), JoinError> {
        self.ask("finalize", "cmd").map(drop)
    }
}
