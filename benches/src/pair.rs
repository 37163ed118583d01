//! Two processes that find each other, and the leader's way of timing a loop.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tagwire::{Address, Config, Endpoint, Match, Peer};

use crate::pattern::Check;
use crate::plan::{Plan, Side};
use crate::{Error, Figure, Loop, pin};

/// Set in a follower that the leader started: the leader's address.
const LEADER_VARIABLE: &str = "TAGWIRE_PERF_LEADER";
/// The tag of the follower's hello, and of plans. An empty plan ends the run.
const CONTROL: u64 = 0;
/// A figure is the median of this many batches.
const BATCHES: usize = 7;
/// A batch lasts at least this long.
const BATCH_TIME: Duration = Duration::from_millis(15);

/// Where the two sides run.
#[derive(Clone, Debug, Default)]
pub enum Placement {
    /// On this host, as the environment says.
    #[default]
    Here,
    /// On this host, and through these two devices.
    Devices(String, String),
    /// The follower is listening at one of these addresses of its host: at least one.
    Listener(Vec<Address>),
}

/// If a [`Leader`] started this process, follows it to the end and returns `true`.
pub fn follow_if_started_to() -> Result<bool, Error> {
    let Some(leader) = std::env::var(LEADER_VARIABLE).ok().and_then(|text| text.parse().ok())
    else {
        return Ok(false);
    };
    let endpoint = Endpoint::open()?;
    let peer = endpoint.connect(leader)?;
    endpoint.send(peer, CONTROL, &[])?;
    follow(endpoint, peer).map(|()| true)
}

/// Opens an endpoint, shows it to `announce`, and follows the first leader that comes.
pub fn listen(announce: impl FnOnce(&Endpoint)) -> Result<(), Error> {
    let endpoint = Endpoint::open()?;
    announce(&endpoint);
    let peer = endpoint.recv(CONTROL, &mut [])?.peer;
    follow(endpoint, peer)
}

fn follow(endpoint: Endpoint, peer: Peer) -> Result<(), Error> {
    pin(1);
    let mut side = Side { endpoint, peer, leads: false, buffers: Vec::new(), are_shared: false };
    loop {
        let mut bytes = [0; Plan::BYTES];
        let len = side.endpoint.recv(Match::tag(CONTROL).from_peer(peer), &mut bytes)?.len;
        let Some(plan) = Plan::from_bytes(&bytes[..len]) else { return Ok(()) };
        plan.run(&mut side)?;
    }
}

/// The side that keeps the time.
pub struct Leader {
    side: Side,
    follower: Option<Follower>,
    next_number: u64,
}

/// Ends with its leader.
struct Follower(Child);

impl Drop for Follower {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Leader {
    /// Finds the follower, starting it from this same program if it is to run on this host.
    pub fn start(placement: &Placement) -> Result<Self, Error> {
        let mut config = Config::from_env()?;
        if let Placement::Devices(ours, _) = placement {
            config = config.device(ours).local(false);
        }
        let endpoint = Endpoint::open_with(&config)?;
        let (peer, follower) = match placement {
            Placement::Listener(addresses) => {
                let suits = |it: &&Address| it.is_ipv6() == endpoint.address().is_ipv6();
                let peer =
                    endpoint.connect(*addresses.iter().find(suits).unwrap_or(&addresses[0]))?;
                endpoint.send(peer, CONTROL, &[])?;
                (peer, None)
            }
            _ => start_follower(&endpoint, placement)
                .map(|(peer, follower)| (peer, Some(follower)))?,
        };
        pin(0);
        let side = Side { endpoint, peer, leads: true, buffers: Vec::new(), are_shared: false };
        Ok(Self { side, follower, next_number: 1 })
    }

    /// The leader's endpoint.
    pub fn endpoint(&self) -> &Endpoint {
        &self.side.endpoint
    }

    /// Checks every byte of a few rounds, finds how many rounds fill a batch, and times some.
    pub fn measure(&mut self, kind: Loop, size: usize, shared: bool) -> Result<Figure, Error> {
        let mut plan =
            Plan { kind, size, rounds: 2, shared, check: Check::EveryByte, first_number: 0 };
        self.run(&mut plan)?;
        (plan.rounds, plan.check) = (1, Check::EveryLine);
        while self.run(&mut plan)? < BATCH_TIME {
            plan.rounds *= 2;
        }
        let mut times = (0..BATCHES).map(|_| self.run(&mut plan)).collect::<Result<Vec<_>, _>>()?;
        times.sort();
        Ok(Figure { seconds: times[BATCHES / 2].as_secs_f64() / plan.operations(), size })
    }

    fn run(&mut self, plan: &mut Plan) -> Result<Duration, Error> {
        plan.first_number = self.next_number;
        self.next_number += plan.operations() as u64 + 1;
        self.side.endpoint.send(self.side.peer, CONTROL, &plan.to_bytes())?;
        plan.run(&mut self.side)
    }

    /// Lets the follower go, and fails if it did.
    pub fn finish(mut self) -> Result<(), Error> {
        self.side.endpoint.send_sync(self.side.peer, CONTROL, &[])?;
        match self.follower.as_mut().map(|follower| follower.0.wait()) {
            Some(Ok(status)) if !status.success() => {
                Err(Error::Follower(format!("ended with {status}")))
            }
            _ => Ok(()),
        }
    }
}

fn start_follower(endpoint: &Endpoint, placement: &Placement) -> Result<(Peer, Follower), Error> {
    let not_started = |error| Error::Follower(format!("could not be started: {error}"));
    let mut command = Command::new(std::env::current_exe().map_err(not_started)?);
    command
        .args(std::env::args_os().skip(1))
        .env(LEADER_VARIABLE, endpoint.address().to_string())
        .stdin(Stdio::null());
    if let Placement::Devices(_, theirs) = placement {
        command.env("TAGWIRE_DEVICE", theirs).env("TAGWIRE_LOCAL", "off");
    }
    let mut follower = Follower(command.spawn().map_err(not_started)?);
    let hello = endpoint.irecv(CONTROL, Vec::new());
    // The follower's own connect has a timeout, so it either says hello or ends.
    while !hello.wait_timeout(Duration::from_millis(50)) {
        if let Ok(Some(status)) = follower.0.try_wait() {
            return Err(Error::Follower(format!("ended with {status}")));
        }
    }
    Ok((hello.wait()?.status.peer, follower))
}
