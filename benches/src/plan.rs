//! One batch of a measurement, as both sides know it.

use std::time::Duration;

use tagwire::{Buffer, Endpoint, OsError, Peer};

use crate::pattern::Check;
use crate::{Error, active, atomics, connections, messages, remote};

/// What to repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loop {
    /// A message each way.
    PingPong,
    /// A window of nonblocking sends over distinct buffers, and then an acknowledgement.
    Stream,
    /// An active message each way.
    ActivePingPong,
    /// Windows of active messages, two in flight, each acknowledged.
    ActiveStream,
    /// One remote write at a time.
    Write,
    /// A window of remote writes.
    WriteStream,
    /// One remote read at a time.
    Read,
    /// A window of remote reads.
    ReadStream,
    /// One fetch-and-add at a time.
    FetchAdd,
    /// A window of them.
    FetchAddStream,
    /// A message each way on a connection.
    ConnectedPingPong,
    /// A connection is made and ended.
    Connect,
    /// The same with the kernel's TCP, on loopback.
    TcpConnect,
}

impl Loop {
    const ALL: [Self; 13] = [
        Self::PingPong,
        Self::Stream,
        Self::ActivePingPong,
        Self::ActiveStream,
        Self::Write,
        Self::WriteStream,
        Self::Read,
        Self::ReadStream,
        Self::FetchAdd,
        Self::FetchAddStream,
        Self::ConnectedPingPong,
        Self::Connect,
        Self::TcpConnect,
    ];
}

/// What a loop achieved.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    /// The time for each message or access. For a ping-pong, half the round trip.
    pub seconds: f64,
    /// The size of each.
    pub size: usize,
}

impl Figure {
    /// Millions a second.
    pub fn rate(self) -> f64 {
        1e-6 / self.seconds
    }

    /// Gigabytes a second.
    pub fn bandwidth(self) -> f64 {
        self.size as f64 * 1e-9 / self.seconds
    }
}

/// A batch: so many rounds of a loop.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub kind: Loop,
    pub size: usize,
    pub rounds: u64,
    pub shared: bool,
    pub check: Check,
    /// Differs between batches, so that stale data cannot pass.
    pub first_number: u64,
}

/// One side of a pair, with the buffers of its last batch.
pub struct Side {
    pub endpoint: Endpoint,
    pub peer: Peer,
    pub leads: bool,
    pub buffers: Vec<Buffer>,
    pub are_shared: bool,
}

impl Plan {
    pub const BYTES: usize = 48;

    pub fn to_bytes(self) -> Vec<u8> {
        let thorough = self.check == Check::EveryByte;
        let words = [
            self.kind as u64,
            self.size as u64,
            self.rounds,
            self.shared.into(),
            thorough.into(),
            self.first_number,
        ];
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let words: [[u8; 8]; 6] = bytes.as_chunks().0.try_into().ok()?;
        let [kind, size, rounds, shared, thorough, first_number] = words.map(u64::from_le_bytes);
        let check = if thorough == 0 { Check::EveryLine } else { Check::EveryByte };
        Some(Self {
            kind: *Loop::ALL.get(kind as usize)?,
            size: size as usize,
            rounds,
            shared: shared != 0,
            check,
            first_number,
        })
    }

    /// The operations of a round. In a stream they are in flight at once.
    pub fn window(&self) -> usize {
        let within = |bytes: usize| (bytes / self.size.max(1)).clamp(1, 64);
        match self.kind {
            Loop::Stream => within(16 << 20),
            Loop::ActiveStream | Loop::FetchAddStream => 64,
            Loop::Write | Loop::WriteStream | Loop::Read | Loop::ReadStream => within(4 << 20),
            _ => 1,
        }
    }

    /// The messages or accesses that the batch's time is divided by.
    pub fn operations(&self) -> f64 {
        let both_ways =
            matches!(self.kind, Loop::PingPong | Loop::ActivePingPong | Loop::ConnectedPingPong);
        self.rounds as f64 * if both_ways { 2.0 } else { self.window() as f64 }
    }

    /// Runs this side's part. The time is the leader's, and leaves out the setting up.
    pub fn run(&self, side: &mut Side) -> Result<Duration, Error> {
        match self.kind {
            Loop::PingPong => messages::ping_pong(self, side),
            Loop::Stream => messages::stream(self, side),
            Loop::ActivePingPong | Loop::ActiveStream => active::run(self, side),
            Loop::Write | Loop::WriteStream => remote::run(self, side, true),
            Loop::Read | Loop::ReadStream => remote::run(self, side, false),
            Loop::FetchAdd | Loop::FetchAddStream => atomics::run(self, side),
            Loop::ConnectedPingPong => connections::ping_pong(self, side),
            Loop::Connect => connections::cycles(self, side),
            Loop::TcpConnect => connections::tcp_cycles(self, side),
        }
    }
}

impl Side {
    /// Makes `buffers` hold `count` of `size`. They are kept between batches, so that their pages
    /// are in place when the time runs.
    pub fn prepare(&mut self, count: usize, size: usize, shared: bool) -> Result<(), Error> {
        if self.buffers.len() != count || self.buffers[0].len() != size || self.are_shared != shared
        {
            self.buffers.clear();
            self.are_shared = shared;
            for _ in 0..count {
                self.buffers.push(if shared { Buffer::shared(size)? } else { private(size)? });
            }
        }
        Ok(())
    }

    /// Returns on the leader once the follower has got here.
    pub fn acknowledge(&self) -> Result<(), Error> {
        const ACKNOWLEDGEMENT: u64 = 2;
        if self.leads {
            self.endpoint
                .recv(tagwire::Match::tag(ACKNOWLEDGEMENT).from_peer(self.peer), &mut [])?;
        } else {
            self.endpoint.send(self.peer, ACKNOWLEDGEMENT, &[])?;
        }
        Ok(())
    }
}

fn private(size: usize) -> Result<Buffer, tagwire::Error> {
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(size)
        .map_err(|_| OsError::out_of_memory("allocate a buffer of that size"))?;
    bytes.resize(size, 1);
    Ok(bytes.into())
}
