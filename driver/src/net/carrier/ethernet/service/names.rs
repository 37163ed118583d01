//! The abstract sockets by which clients find a service, and keep their ports while it is away.
//!
//! Anybody can take such a name. So a name proves nothing until the kernel has said who holds it,
//! and a service whose usual name is taken uses one that could not have been guessed.

use std::collections::BTreeSet;

use rustix::io::Errno;
use tagwire_os::{Channel, Credentials, Listener, OsError};

use crate::net::carrier::ethernet::sharing::identity;
use crate::{DeviceKind, DeviceSpec, Job};

/// How many numbered names a service tries. They give `auto` its order.
const NUMBERED: u64 = 8;

/// What stands for a NIC, or for `auto`, in a socket's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(u128);

impl Name {
    /// The same for all ways to write one NIC, whatever its other options.
    pub fn of(spec: &DeviceSpec) -> Self {
        Self(Job::named(&identity(spec)).key())
    }

    pub(super) fn auto() -> Self {
        Self::of(&DeviceSpec { kind: DeviceKind::Auto, ..Default::default() })
    }

    /// The service's socket with this number. Zero is the usual one.
    pub fn socket(self, number: u64) -> String {
        format!("{}{number:016x}", self.services())
    }

    fn services(self) -> String {
        format!("tagwire/serve/{:032x}/", self.0)
    }

    fn ports(self) -> String {
        format!("tagwire/port/{:032x}/", self.0)
    }

    pub(super) fn listen(self) -> Result<Listener, OsError> {
        let free = (0..NUMBERED)
            .map(|number| Listener::bind(&self.socket(number)))
            .find(|bound| !bound.as_ref().is_err_and(|error| error.errno() == Errno::ADDRINUSE));
        let listener =
            free.unwrap_or_else(|| Listener::bind(&self.socket(tagwire_os::random()?)))?;
        listener.refuse_descriptors();
        Ok(listener)
    }

    /// Connects to each service of this name that root or this user runs. All but the first cost a
    /// search of the host's sockets, and are left out unless `is_thorough`.
    pub(super) fn dial(self, is_thorough: bool) -> impl Iterator<Item = Result<Channel, OsError>> {
        let search = move |()| {
            let mut others = Listener::names(&self.services());
            others.remove(&self.socket(0));
            others
        };
        let others = is_thorough.then_some(()).into_iter().flat_map(search);
        std::iter::once(self.socket(0)).chain(others).filter_map(|socket| {
            match Channel::connect(&socket) {
                Ok(channel) if is_ours_or_roots(&channel) => return Some(Ok(channel)),
                Ok(_) => log!(debug, "another user's `tagwire serve` is passed over"),
                Err(error) if is_shortage(error) => return Some(Err(error)),
                // Anybody can cause the other errors, with a name that is no listener's.
                Err(_) => {}
            }
            None
        })
    }

    /// The ports that somebody has claimed.
    pub(super) fn claimed_ports(self) -> BTreeSet<u16> {
        let prefix = self.ports();
        Listener::names(&prefix).iter().flat_map(|name| name[prefix.len()..].parse()).collect()
    }

    /// Whether the process that has claimed `port` is `caller`.
    pub(super) fn is_claimed_by(self, port: u16, caller: &Credentials) -> bool {
        let holder = Channel::connect(&format!("{}{port}", self.ports())).ok();
        let holder = holder.and_then(|holder| holder.peer());
        holder.is_some_and(|it| (it.process, it.user) == (caller.process, caller.user))
    }
}

fn is_shortage(error: OsError) -> bool {
    [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS].contains(&error.errno())
}

pub(super) fn is_ours_or_roots(channel: &Channel) -> bool {
    channel.is_same_user() || channel.peer().is_some_and(|peer| peer.user == Some(0))
}

/// The right to one port of a served NIC. It lasts as long as its process, whatever the service does.
#[derive(Debug)]
pub struct Claim {
    port: u16,
    listener: Listener,
}

impl Claim {
    /// `None` if another has the port.
    pub fn new(nic: Name, port: u16) -> Result<Option<Self>, OsError> {
        match Listener::bind(&format!("{}{port}", nic.ports())) {
            Err(error) if error.errno() == Errno::ADDRINUSE => Ok(None),
            bound => {
                let listener = bound?;
                listener.refuse_descriptors();
                Ok(Some(Self { port, listener }))
            }
        }
    }

    /// The port.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Makes room for the connection by which a service checks it.
    pub(super) fn clear(&self) {
        (0..64).take_while(|_| matches!(self.listener.accept(), Ok(Some(_)))).for_each(drop);
    }
}
