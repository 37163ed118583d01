//! Protection domains, and the making of queue pairs.

use std::ops::Range;

use super::{CompletionQueue, Connection, QueuePair, SharedReceiveQueue};
use crate::engine::connection::access::region_key;
use crate::engine::connection::pair::Pair;
use crate::{Access, Buffer, Endpoint, Error, Failure, Kind, Region, RegionOptions};

/// How to make a queue pair.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Options<'a> {
    queues: [Option<&'a CompletionQueue>; 2],
    depths: [usize; 2],
    shared: Option<&'a SharedReceiveQueue>,
}

impl Default for Options<'_> {
    fn default() -> Self {
        Self { queues: [None; 2], depths: [usize::MAX; 2], shared: None }
    }
}

impl<'a> Options<'a> {
    /// No completion queues, and no limit on posted work.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where posted sends, reads and writes report, and where posted receives do.
    pub fn queues(self, sends: &'a CompletionQueue, receives: &'a CompletionQueue) -> Self {
        Self { queues: [Some(sends), Some(receives)], ..self }
    }

    /// The most unfinished work in the send queue, and in the receive queue; at least one.
    pub fn depths(self, sends: usize, receives: usize) -> Self {
        Self { depths: [sends.max(1), receives.max(1)], ..self }
    }

    /// Has it take its receives from `queue`, and refuse any that are posted to itself.
    pub fn shared_receives(self, queue: &'a SharedReceiveQueue) -> Self {
        Self { shared: Some(queue), ..self }
    }
}

/// Regions and connections that belong together: a connection's peer reaches these regions and
/// no others.
#[derive(Clone, Debug)]
pub struct Domain {
    pub(super) endpoint: Endpoint,
    pub(super) number: u32,
}

impl Endpoint {
    /// Makes an empty protection domain.
    pub fn domain(&self) -> Domain {
        let number = self.shared.with(|engine| {
            let domains = &mut engine.parts.connections.domains;
            *domains = domains.wrapping_add(1);
            *domains
        });
        Domain { endpoint: self.clone(), number }
    }

    /// How many connections and unanswered requests the connection manager holds.
    #[doc(hidden)] // Internal: for tests of leaks.
    pub fn connections(&self) -> usize {
        self.shared.with(|engine| engine.parts.connections.manager.load())
    }
}

impl Domain {
    /// Makes an idle connection.
    pub fn connection(&self, options: Options<'_>) -> Result<Connection, Error> {
        self.pair(options, None).map(Connection)
    }

    /// Makes a queue pair for unreliable datagrams. It takes those that are sent with `key` while
    /// it has a receive posted, and drops the rest.
    pub fn datagrams(&self, options: Options<'_>, key: u32) -> Result<QueuePair, Error> {
        self.pair(options, Some(key))
    }

    fn pair(&self, options: Options<'_>, key: Option<u32>) -> Result<QueuePair, Error> {
        let [sends, receives] =
            options.queues.map(|queue| queue.map(|it| it.id_at(&self.endpoint)).transpose());
        let (sends, receives) = (sends?, receives?);
        let shared = options.shared.map(|it| it.id_at(&self.endpoint)).transpose()?;
        let (id, number) = self.endpoint.shared.with(|engine| {
            let connections = &mut engine.parts.connections;
            let (id, number) = connections.take_pair()?;
            let pair: &mut Pair = connections.pair(id);
            (pair.number, pair.domain, pair.key) = (number, self.number, key);
            (pair.sends.queue, pair.receives.queue) = (sends, receives);
            pair.shared = shared;
            [pair.sends.depth, pair.receives.depth] = options.depths;
            pair.rights = Some(Access::ReadWrite).into();
            Ok::<_, Error>((id, number))
        })?;
        Ok(QueuePair { endpoint: self.endpoint.clone(), id, number })
    }

    /// Opens `buffer` to the peers of this domain's connections. The low 32 bits of the region's
    /// key are random, and are all that a peer needs.
    pub fn register<'a>(
        &self,
        buffer: impl Into<Buffer>,
        options: impl Into<RegionOptions<'a>>,
    ) -> Result<Region, Failure> {
        loop {
            let key = match tagwire_os::random() {
                Ok(random) => region_key(self.number, random as u32),
                Err(error) => {
                    let buffer = buffer.into().0;
                    return Err(Failure::before_starting(error.into(), Kind::RemoteWrite, buffer));
                }
            };
            if !self.endpoint.shared.with(|engine| engine.parts.rma.regions.contains_key(&key)) {
                return self.endpoint.register(buffer, options.into().key(key).in_domain());
            }
        }
    }

    /// Makes sure that no work posted so far touches these [borrowed](Buffer::from_raw) addresses
    /// again, unless its buffer `is_kept`. Work that would have, fails.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn revoke(&self, addresses: Range<usize>, is_kept: impl Fn(Range<usize>) -> bool + Send) {
        self.endpoint.with_pairs(|pairs, _| pairs.revoke(self.number, addresses, is_kept));
    }
}
