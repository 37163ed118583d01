//! What keeps a process from an interface, in words: each cause, and its remedy.

use std::fmt;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use tagwire_os::netlink::Netlink;
use tagwire_os::xdp::XdpSocket;
use tagwire_os::{Listener, OsError};

use super::interface::take_ether_type;
use super::program::Traffic;
use super::{KernelInterface, Steering};
use crate::frame::NicConfig;
use crate::host::{self, InterfaceAddress};
use crate::{Error, Options};

/// How long the kernel may take to clear away what a process had that has just ended.
const CLEARING: Duration = Duration::from_secs(2);

/// Why an interface cannot be used. It displays as the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Obstacle {
    /// It is not up.
    #[error("it is down")]
    Down,
    /// An endpoint needs an address.
    #[error("it has no IP address")]
    NoAddress,
    /// The process lacks these capabilities.
    #[error("this process lacks {}", .0.join(", "))]
    Capabilities(Vec<&'static str>),
    /// It has them, to no avail.
    #[error("the kernel lets this process load no BPF program, though it has the capabilities")]
    BpfForbidden,
    /// The kernel is too old, or was built without a part.
    #[error("the kernel lacks AF_XDP or BPF ({0})")]
    OldKernel(OsError),
    /// The limit on locked memory.
    #[error(transparent)]
    Memory(host::Obstacle),
    /// The limit would do, if the user had locked nothing else.
    #[error("this user's other locked memory leaves less of the memlock limit than the {} KiB needed", .0 >> 10)]
    MemoryInUse(usize),
    /// Another Tagwire process has it.
    #[error("it is in use by another Tagwire process")]
    InUse,
    /// Somebody else's program is attached.
    #[error("it has another XDP program, which Tagwire will not replace")]
    ForeignProgram,
    /// Somebody else's socket is bound.
    #[error("another program has an AF_XDP socket on one of its queues")]
    QueueTaken,
    /// `zerocopy=on` cannot be had.
    #[error("its driver has no zero-copy mode, or none with these queues and this MTU")]
    NoZeroCopy,
}

impl Obstacle {
    fn remedy(&self, name: &str) -> String {
        match self {
            Self::Down => format!("run `sudo ip link set {name} up`"),
            Self::NoAddress => format!("run `sudo ip address add ADDRESS/PREFIX dev {name}`"),
            Self::Capabilities(missing) => format!(
                "go through `sudo tagwire serve xdp:{name}`, or run `sudo setcap {}+ep PROGRAM`",
                NEEDED
                    .iter()
                    .chain(missing.iter().filter(|it| !NEEDED.contains(it)))
                    .map(|it| it.to_ascii_lowercase())
                    .collect::<Vec<_>>()
                    .join(",")
            ),
            Self::BpfForbidden => {
                "run outside any user namespace, and under no filter that denies bpf(2)".into()
            }
            Self::OldKernel(_) => {
                format!("use Linux 5.10 or later with CONFIG_XDP_SOCKETS, or the device udp:{name}")
            }
            Self::Memory(limit) => limit.remedy(),
            Self::MemoryInUse(_) => "raise `ulimit -l` by that much".into(),
            Self::InUse => {
                format!("share it through `tagwire serve xdp:{name}`, or use udp:{name}")
            }
            Self::ForeignProgram => {
                format!(
                    "end its owner (`ip link show {name}` names the program), or use udp:{name}"
                )
            }
            Self::QueueTaken => format!("end that program (`ss --xdp -p`), or use udp:{name}"),
            Self::NoZeroCopy => "leave out zerocopy=on".into(),
        }
    }
}

/// An interface that cannot be used, and all that is in the way.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unavailable {
    /// Its name.
    pub interface: String,
    /// At least one obstacle.
    pub obstacles: Vec<Obstacle>,
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use xdp:{}:", self.interface)?;
        self.obstacles.iter().try_for_each(|obstacle| {
            write!(f, "\n  problem: {obstacle}\n  remedy:  {}", obstacle.remedy(&self.interface))
        })
    }
}

impl std::error::Error for Unavailable {}

const NEEDED: [&str; 3] = ["CAP_NET_RAW", "CAP_NET_ADMIN", "CAP_BPF"];

/// Whether this thread has any of these capabilities.
fn has(any: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(any))
}

/// Repeats `attempt` for as long as it may be failing over the remains of a process.
pub(super) fn patiently<T>(
    busy: &[Errno],
    mut attempt: impl FnMut() -> Result<T, OsError>,
) -> Result<T, OsError> {
    let deadline = Instant::now() + CLEARING;
    loop {
        match attempt() {
            Err(error) if busy.contains(&error.errno()) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

impl KernelInterface {
    /// Fails as opening it with `options` would, and attaches nothing. With `ip=` or `port=` it is
    /// judged for an endpoint, and else for raw frames.
    pub fn examine(&self, mut options: Options) -> Result<(), Error> {
        let (ip, port) = (InterfaceAddress::take(&mut options)?, options.take_port()?);
        let config = self.settings(&mut options)?.config;
        let traffic = match (ip, port) {
            (None, None) => Traffic::EtherType(take_ether_type(&mut options)?),
            _ => Traffic::Udp(self.address(ip)?.ip()),
        };
        options.finish()?;
        let mut obstacles = self.obstacles(config);
        if !obstacles.iter().any(|it| matches!(it, Obstacle::Capabilities(_))) {
            let tried = XdpSocket::new().and_then(|_| Steering::load(self, traffic));
            obstacles.extend(tried.err().map(refusal).transpose()?);
        }
        if Netlink::new()?.link(self.index)?.has_program {
            obstacles.push(self.occupant());
        }
        if obstacles.is_empty() { Ok(()) } else { Err(self.unavailable(obstacles)) }
    }

    /// What can be seen without trying.
    pub(super) fn obstacles(&self, config: NicConfig) -> Vec<Obstacle> {
        use CapabilitySet as Set;
        let enough = [Set::NET_RAW, Set::NET_ADMIN | Set::SYS_ADMIN, Set::BPF | Set::SYS_ADMIN];
        let missing = NEEDED.into_iter().zip(enough).filter(|&(_, any)| !has(any));
        let missing: Vec<_> = missing.map(|(name, _)| name).collect();
        let needed = self.memory(config) as u64;
        let limit = getrlimit(Resource::Memlock).current.filter(|_| !has(Set::IPC_LOCK));
        let too_low =
            |allowed| Obstacle::Memory(host::Obstacle::MemoryLockLimit { needed, allowed });
        let found = [
            (!missing.is_empty()).then_some(Obstacle::Capabilities(missing)),
            limit.filter(|&allowed| allowed < needed).map(too_low),
            (!self.is_up).then_some(Obstacle::Down),
        ];
        found.into_iter().flatten().collect()
    }

    /// A name that tells others whose program is attached. It keeps nobody out.
    pub(super) fn nameplate(&self) -> Result<Listener, OsError> {
        Listener::bind(&format!("tagwire/xdp/{}", self.index))
    }

    /// Whose the attached program is.
    pub(super) fn occupant(&self) -> Obstacle {
        match self.nameplate() {
            Err(error) if error.errno() == Errno::ADDRINUSE => Obstacle::InUse,
            _ => Obstacle::ForeignProgram,
        }
    }

    pub(super) fn unavailable(&self, obstacles: Vec<Obstacle>) -> Error {
        Unavailable { interface: self.name.clone(), obstacles }.into()
    }
}

/// Why a process that has the capabilities got no socket or program, if that is known.
pub(super) fn refusal(error: OsError) -> Result<Obstacle, OsError> {
    match error.errno() {
        Errno::PERM => Ok(Obstacle::BpfForbidden),
        // Older verifiers let no other process compare a frame's start with its end.
        Errno::ACCESS if !has(CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN) => {
            Ok(Obstacle::Capabilities(vec!["CAP_PERFMON"]))
        }
        Errno::AFNOSUPPORT | Errno::NOSYS | Errno::INVAL => Ok(Obstacle::OldKernel(error)),
        _ => Err(error),
    }
}
