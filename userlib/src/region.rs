//! Memory that peers read and write.

use crate::engine::rma::RegionState;
use crate::{Buffer, Counter, Endpoint, Error, Failure, Kind, Op, OsError, Peer, Queue};

/// What peers may do with a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// Only read it.
    Read,
    /// Only write it.
    Write,
    /// Both.
    ReadWrite,
}

impl Access {
    /// The access that these two rights make, if either is given.
    pub fn allowing(read: bool, write: bool) -> Option<Self> {
        match (read, write) {
            (true, true) => Some(Self::ReadWrite),
            (true, false) => Some(Self::Read),
            (false, true) => Some(Self::Write),
            (false, false) => None,
        }
    }
}

/// What peers may do, for interfaces in which atomics are a right of their own.
#[doc(hidden)] // Internal: for the C libraries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights {
    access: Option<Access>,
    /// Without this, an atomic takes the rights to read and write that it uses.
    atomics: Option<bool>,
}

impl Rights {
    pub const NONE: Self = Self::new(None, false);

    pub const fn new(access: Option<Access>, atomics: bool) -> Self {
        Self { access, atomics: Some(atomics) }
    }

    pub(crate) fn cover(self, (needs, is_atomic): (Access, bool)) -> bool {
        let has_access = self.access.is_some_and(|it| it == Access::ReadWrite || it == needs);
        self.atomics.filter(|_| is_atomic).unwrap_or(has_access)
    }

    fn allow_changes(self) -> bool {
        self.cover((Access::Write, false)) || self.cover((Access::Write, true))
    }
}

impl From<Option<Access>> for Rights {
    fn from(access: Option<Access>) -> Self {
        Self { access, atomics: None }
    }
}

/// How to register a region. An [`Access`] converts to it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RegionOptions<'a> {
    rights: Rights,
    key: Option<u64>,
    base: u64,
    context: u64,
    queue: Option<&'a Queue>,
    counter: Option<&'a Counter>,
    second_counter: Option<&'a Counter>,
    read_counter: Option<&'a Counter>,
    is_in_domain: bool,
}

impl<'a> RegionOptions<'a> {
    /// These rights, a random key, and no reports.
    pub fn new(access: Access) -> Self {
        Self::with_rights(Some(access).into())
    }

    #[doc(hidden)] // Internal: for the C libraries.
    pub fn with_rights(rights: Rights) -> Self {
        Self {
            rights,
            key: None,
            base: 0,
            context: 0,
            queue: None,
            counter: None,
            second_counter: None,
            read_counter: None,
            is_in_domain: false,
        }
    }

    /// Uses this key, for interfaces that let the program choose one.
    pub fn key(self, key: u64) -> Self {
        Self { key: Some(key), ..self }
    }

    pub(crate) fn in_domain(self) -> Self {
        Self { is_in_domain: true, ..self }
    }

    /// Has peers know the first byte by this offset, such as its address, rather than by zero.
    #[doc(hidden)]
    pub fn base(self, base: u64) -> Self {
        Self { base, ..self }
    }

    /// Reports each write that has [immediate data](Op::data) to `queue`, with `context`, once its
    /// bytes are in place. Writers wait while some thousands of reports are unread.
    pub fn queue(self, queue: &'a Queue, context: u64) -> Self {
        Self { queue: Some(queue), context, ..self }
    }

    /// Counts each write or atomic, once its bytes are in place.
    pub fn counter(self, counter: &'a Counter) -> Self {
        Self { counter: Some(counter), ..self }
    }

    /// Counts each write in this one too.
    #[doc(hidden)]
    pub fn second_counter(self, counter: &'a Counter) -> Self {
        Self { second_counter: Some(counter), ..self }
    }

    /// Counts each read or atomic read, once its bytes have been taken.
    pub fn read_counter(self, counter: &'a Counter) -> Self {
        Self { read_counter: Some(counter), ..self }
    }
}

impl From<Access> for RegionOptions<'_> {
    fn from(access: Access) -> Self {
        Self::new(access)
    }
}

/// A place in a peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Remote {
    pub(crate) peer: Peer,
    pub(crate) key: u64,
    pub(crate) offset: u64,
}

impl Remote {
    /// The start of the region that has this [key](Region::key) at `peer`.
    #[inline]
    pub fn new(peer: Peer, key: u64) -> Self {
        Self { peer, key, offset: 0 }
    }

    /// The place `offset` bytes further on.
    #[inline]
    #[must_use]
    pub fn at(self, offset: u64) -> Self {
        Self { offset: self.offset.saturating_add(offset), ..self }
    }
}

/// Registered memory, which peers that know its key reach even while this program is away.
///
/// A peer may write it at any time, so it lends no reference: [`read`](Self::read) and
/// [`write`](Self::write) copy. Dropping it deregisters it.
#[derive(Debug)]
pub struct Region {
    endpoint: Endpoint,
    /// `None` once deregistered.
    key: Option<u64>,
    len: usize,
}

impl Endpoint {
    /// Opens `buffer` to peers. On failure the buffer comes back with the error.
    pub fn register<'a>(
        &self,
        buffer: impl Into<Buffer>,
        options: impl Into<RegionOptions<'a>>,
    ) -> Result<Region, Failure> {
        let (Buffer(buffer), options) = (buffer.into(), options.into());
        let RegionOptions {
            rights,
            base,
            context,
            queue,
            counter,
            second_counter,
            read_counter,
            is_in_domain,
            ..
        } = options;
        let counters =
            [counter, second_counter, read_counter].into_iter().flatten().map(|it| &it.endpoint);
        let mut owners = counters.chain(queue.map(|it| &it.endpoint));
        let key = if !owners.all(|owner| owner.is(self)) {
            Err(Error::Invalid("the counter or queue belongs to another endpoint"))
        } else if rights.allow_changes() && !buffer.is_writable() {
            Err(Error::Invalid("a read-only buffer cannot be opened to writes"))
        } else {
            options.key.map_or_else(|| Ok(tagwire_os::random()?), Ok)
        };
        let write_counters = [counter, second_counter].map(|it| Some(it?.id));
        let queue = queue.map(|it| (it.id, context));
        let (len, read_counter) = (buffer.len(), read_counter.map(|it| it.id));
        let registered = self.shared.with(|engine| match key {
            Ok(_) if engine.parts.rma.regions.try_reserve(1).is_err() => {
                Err((OsError::out_of_memory("register a region").into(), buffer))
            }
            Ok(key) if !engine.parts.rma.regions.contains_key(&key) => {
                let region = RegionState {
                    buffer,
                    rights,
                    base,
                    queue,
                    write_counters,
                    read_counter,
                    is_in_domain,
                };
                engine.parts.rma.regions.insert(key, region);
                Ok(key)
            }
            _ => Err((key.err().unwrap_or(Error::Invalid("another region has that key")), buffer)),
        });
        match registered {
            Ok(key) => Ok(Region { endpoint: self.clone(), key: Some(key), len }),
            Err((error, buffer)) => Err(Failure::before_starting(error, Kind::RemoteWrite, buffer)),
        }
    }

    /// Fills `bytes` from a peer's region, and waits for that.
    pub fn read(&self, from: Remote, bytes: &mut [u8]) -> Result<(), Error> {
        self.run_writing(bytes, |buffer| Op::read(from, buffer)).map(drop)
    }

    /// Copies `bytes` to a peer's region, and waits until they are there.
    pub fn write(&self, to: Remote, bytes: &[u8]) -> Result<(), Error> {
        self.run_reading(bytes, |buffer| Op::write(to, buffer)).map(drop)
    }

    /// Orders the reads, writes and atomics to `peer` so far before all that is sent to it from now on.
    /// Without a fence, a short one may overtake a long one. It does not wait.
    pub fn fence(&self, peer: Peer) {
        self.submit(Op::fence(peer));
    }

    /// Waits until the accesses to `peer` so far are complete. Each reports its own error.
    pub fn flush(&self, peer: Peer) -> Result<(), Error> {
        self.run(Op::fence(peer)).map(drop)
    }
}

impl Region {
    /// What a peer needs for [`Remote::new`]: unless one was chosen, 64 random bits.
    pub fn key(&self) -> u64 {
        self.key.expect("only a consumed region has no key")
    }

    /// The number of bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Fills `bytes` from `offset`. A short remote write is seen whole or not at all.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Error> {
        self.endpoint.shared.with(|engine| {
            let memory = engine.parts.rma.regions[&self.key()].buffer.view();
            memory.get(offset, bytes.len()).ok_or(Error::OutOfRange)?.copy_to(bytes);
            Ok(())
        })
    }

    /// Copies `bytes` to `offset`. A remote read of up to 8 KiB sees this whole or not at all.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        self.endpoint.shared.with(|engine| {
            let memory =
                engine.parts.rma.regions.get_mut(&self.key()).map(|region| region.buffer.region());
            memory
                .and_then(|memory| memory.get(offset, bytes.len()))
                .ok_or(Error::OutOfRange)?
                .fill(bytes.into());
            Ok(())
        })
    }

    /// Takes the memory back. Accesses that are under way fail, and none touches it again.
    pub fn deregister(mut self) -> Buffer {
        let key = self.key.take();
        Buffer(self.endpoint.shared.with(|engine| engine.deregister(key?)).unwrap_or_default())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            self.endpoint.shared.clean_up(|engine| engine.deregister(key));
        }
    }
}
