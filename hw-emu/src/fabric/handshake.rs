//! The records that two ports exchange on their socket.

use std::sync::Arc;

use rustix::io::Errno;
use tagwire_os::{Fixed, OsError, PrivateFd, ReadOnly, SharedFile};
use zerocopy::little_endian::{U16, U32, U64, U128};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::registers::{CONTEXTS, Status};
use super::{bell, pool, ring};

/// The version of everything that two ports share. Every version's handshake starts with it.
pub const VERSION: u16 = 3;

/// Asks a sleeping port to wake. One byte.
pub const WAKE: u8 = 0;
/// Comes with a file of the sender's heap, whose number is the second byte.
pub const SEGMENT: u8 = 1;

/// Takes the place of the callee's handshake, if it has no room for the link.
pub const REFUSAL: [u8; 2] = VERSION.to_le_bytes();

/// Each side's first record. It comes with the sender's receive context, bell page and pool.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Handshake {
    pub version: U16,
    /// Not zero if the sender's heavy barrier is only a fence.
    pub needs_fences: U16,
    /// The sender's context, for its bell.
    pub context: U32,
    pub from: U64,
    pub to: U64,
    /// Where the sender has its bell page mapped.
    pub bell_address: U64,
}

/// Follows a handshake, unless both are zero: the hosts of `from` and `to`.
type Hosts = [U128; 2];

/// What a port is called.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    /// Zero, or an IPv6 address, for which `address` has no room.
    pub host: u128,
    /// Its low 16 bits are the incarnation.
    pub address: u64,
}

impl Handshake {
    pub fn to_record(self, hosts: [u128; 2]) -> Vec<u8> {
        let tail: Hosts = hosts.map(U128::new);
        [self.as_bytes(), if hosts == [0; 2] { &[] } else { tail.as_bytes() }].concat()
    }
}

/// A peer's handshake, checked, with its memory mapped.
#[derive(Debug)]
pub struct Heard {
    pub handshake: Handshake,
    pub from: Name,
    pub to: Name,
    pub ring: Fixed<{ ring::LEN }>,
    pub bell: Fixed<{ bell::LEN }>,
    pub pool: ReadOnly,
}

impl Heard {
    pub fn parse(record: &[u8], fds: Vec<PrivateFd>) -> Result<Self, Status> {
        let (version, _) = U16::read_from_prefix(record).map_err(|_| Status::Violation)?;
        if version != VERSION {
            return Err(Status::Version(version.get()));
        }
        if record == REFUSAL {
            return Err(OsError::new("call a port", Errno::CONNREFUSED).into());
        }
        let (handshake, tail) =
            Handshake::read_from_prefix(record).map_err(|_| Status::Violation)?;
        let hosts =
            if tail.is_empty() { Ok(Hosts::default()) } else { Hosts::read_from_bytes(tail) };
        let hosts = hosts.map_err(|_| Status::Violation)?;
        let from = Name { host: hosts[0].get(), address: handshake.from.get() };
        let to = Name { host: hosts[1].get(), address: handshake.to.get() };
        let [ring, bell, pool] = fds.try_into().map_err(|_| Status::Violation)?;
        if handshake.context.get() as usize >= CONTEXTS {
            return Err(Status::Violation);
        }
        // A stray write of ours must not reach what the peer sends to others.
        let pool = ReadOnly::protect(map::<{ pool::LEN }>(pool)?)?;
        Ok(Self { handshake, from, to, ring: map(ring)?, bell: map(bell)?, pool })
    }
}

fn map<const LEN: usize>(fd: PrivateFd) -> Result<Fixed<LEN>, Status> {
    let file = SharedFile::from_peer(fd).map_err(|_| Status::Violation)?;
    let mapping = file.map().map_err(|error| match error.errno() {
        // Past the limit on locked memory. As it stands, it would pass for a full socket.
        Errno::AGAIN => OsError::out_of_memory("map a peer's memory"),
        _ => error,
    })?;
    Fixed::new(Arc::new(mapping)).ok_or(Status::Violation)
}

/// Whether `wanted` names `port`. Incarnation zero names any life of a port.
pub fn names(wanted: Name, port: Name) -> bool {
    wanted == port || wanted == Name { address: port.address & !0xffff, ..port }
}

impl From<OsError> for Status {
    fn from(error: OsError) -> Self {
        Self::Host(error.errno().raw_os_error() as u16)
    }
}
