//! The launcher's side of PMI-1: a key-value store and a barrier, with a thread for each rank.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use tagwire_os::{Attempt, OsError};

const LONGEST_LINE: u64 = 4096;

#[derive(Default)]
struct State {
    store: HashMap<String, String>,
    /// How often a rank has come to a barrier.
    arrivals: usize,
    /// No further barrier can be passed.
    has_lost_a_rank: bool,
}

struct Server {
    size: usize,
    state: Mutex<State>,
    changed: Condvar,
}

pub fn serve(sockets: Vec<UnixStream>) -> Result<(), OsError> {
    let (state, changed) = Default::default();
    let server = Arc::new(Server { size: sockets.len(), state, changed });
    // MPI libraries look here for which ranks share a host.
    let mapping = format!("(vector,(0,1,{}))", server.size);
    server.lock().store.insert("PMI_process_mapping".to_owned(), mapping);
    sockets.into_iter().try_for_each(|socket| {
        let server = Arc::clone(&server);
        let converse = move || {
            server.converse(&socket);
            server.lock().has_lost_a_rank = true;
            server.changed.notify_all();
        };
        std::thread::Builder::new().spawn(converse).map(drop).to("start a thread")
    })
}

impl Server {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns when the rank hangs up, or is to be hung up on.
    fn converse(&self, mut socket: &UnixStream) -> Option<()> {
        let mut reader = BufReader::new(socket);
        loop {
            let mut line = String::new();
            (&mut reader).take(LONGEST_LINE).read_line(&mut line).ok()?;
            socket.write_all(format!("cmd={}\n", self.answer(&line)?).as_bytes()).ok()?;
        }
    }

    fn answer(&self, line: &str) -> Option<String> {
        let fields =
            HashMap::<_, _>::from_iter(line.split_whitespace().flat_map(|it| it.split_once('=')));
        let field = |name: &str| fields.get(name).map(|&value| value.to_owned());
        Some(match *fields.get("cmd")? {
            "init" => "response_to_init pmi_version=1 pmi_subversion=1 rc=0".to_owned(),
            "get_maxes" => "maxes kvsname_max=256 keylen_max=64 vallen_max=1024".to_owned(),
            "get_appnum" => "appnum appnum=0".to_owned(),
            "get_universe_size" => format!("universe_size size={}", self.size),
            "get_my_kvsname" => format!("my_kvsname kvsname=tagwire_{}", std::process::id()),
            "put" => {
                self.lock().store.insert(field("key")?, field("value")?);
                "put_result rc=0 msg=success".to_owned()
            }
            "get" => match self.lock().store.get(&field("key")?) {
                Some(value) => format!("get_result rc=0 msg=success value={value}"),
                None => "get_result rc=-1 msg=key_not_found value=unknown".to_owned(),
            },
            "barrier_in" => self.barrier().then(|| "barrier_out".to_owned())?,
            "finalize" => "finalize_ack".to_owned(),
            _ => return None,
        })
    }

    /// Tells whether all the ranks came.
    fn barrier(&self) -> bool {
        let mut state = self.lock();
        state.arrivals += 1;
        let goal = state.arrivals.next_multiple_of(self.size);
        if state.arrivals == goal {
            self.changed.notify_all();
        }
        let waited = self.changed.wait_while(state, |it| it.arrivals < goal && !it.has_lost_a_rank);
        waited.is_ok_and(|state| state.arrivals >= goal)
    }
}
