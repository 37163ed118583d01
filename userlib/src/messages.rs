//! Sending, receiving and probing for messages.

use std::time::Duration;

use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::dispatch::Parts;
use crate::engine::transport::HANDSHAKE;
use crate::engine::waiters::Wait;
use crate::header::Packet;
use crate::{
    Buffer, Endpoint, Envelope, Error, Match, Op, Payload, Peer, Request, RequestId, Status,
};

/// The longest inject. A blocking send up to this length is one, so it returns without waiting
/// for its receive.
pub const MAX_INJECT: usize = 16_000;

fn probe(engine: &mut Engine, wanted: &Match) -> Result<Option<(Status, u32)>, Error> {
    let Parts { transport, mq, .. } = &mut engine.parts;
    match mq.probe(transport, wanted.pattern(), wanted.source)? {
        None => mq.verdict(wanted.packet, wanted.source).map_or(Ok(None), Err),
        found => Ok(found),
    }
}

fn claim(engine: &mut Engine, wanted: &Match) -> Option<Result<(Status, Id), Error>> {
    let claimed = probe(engine, wanted)
        .transpose()?
        .map(|(status, place)| (status, engine.parts.mq.claim(&mut engine.parts.transport, place)));
    engine.work_if_any();
    Some(claimed)
}

impl Endpoint {
    /// Sends a message, and returns when `bytes` may be reused.
    ///
    /// Above [`MAX_INJECT`] bytes that may not be until a receive has matched it.
    #[inline(always)]
    pub fn send(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        if bytes.len() <= MAX_INJECT {
            return self.inject(peer, envelope, bytes);
        }
        self.send_long(peer, envelope.into(), bytes)
    }

    #[inline(never)]
    fn send_long(&self, peer: Peer, envelope: Envelope, bytes: &[u8]) -> Result<(), Error> {
        self.run_reading(bytes, |buffer| Op::send(peer, envelope, buffer)).map(drop)
    }

    /// Sends a message, and returns when a receive has matched it.
    pub fn send_sync(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        self.run_reading(bytes, |buffer| Op::send(peer, envelope, buffer).synchronous()).map(drop)
    }

    /// Sends a copy of up to [`MAX_INJECT`] bytes. It waits only if the bounce buffer is full,
    /// or briefly for a connection that has just been started.
    #[inline(always)]
    pub fn inject(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        Error::check("an inject's length", bytes.len(), MAX_INJECT)?;
        self.inject_packet(peer, Packet::message(envelope.into()), bytes, true)
    }

    /// Like [`inject`](Self::inject), but fails with [`Error::Busy`] rather than wait.
    #[inline(always)]
    pub fn try_inject(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        bytes: &[u8],
    ) -> Result<(), Error> {
        Error::check("an inject's length", bytes.len(), MAX_INJECT)?;
        self.inject_packet(peer, Packet::message(envelope.into()), bytes, false)
    }

    /// Sends a copy of a message or an active message.
    #[inline(always)]
    pub(crate) fn inject_packet(
        &self,
        peer: Peer,
        packet: Packet,
        bytes: &[u8],
        may_wait: bool,
    ) -> Result<(), Error> {
        // A send that leaves at once wakes nobody, so there is no need to `leave`.
        if let Some(mut entered) = self.shared.enter()
            && let Engine { port, parts: Parts { transport, .. }, .. } = entered.get()
            && transport.may_send(packet)
            && transport.peers.try_send_pio(port, &transport.flow, peer, packet, bytes.into())
        {
            return Ok(());
        }
        std::hint::cold_path();
        let Packet([a, b, c, d]) = packet;
        self.inject_slowly((peer, Packet([a, b, c, d]), bytes), may_wait).0
    }

    /// In tuples, for the reason given at `Shared::enter`.
    #[inline(never)]
    fn inject_slowly(
        &self,
        (peer, packet, bytes): (Peer, Packet, &[u8]),
        may_wait: bool,
    ) -> (Result<(), Error>,) {
        let attempt = |engine: &mut Engine| {
            Some(engine.inject(peer, packet, bytes.into())).filter(|it| *it != Err(Error::Busy))
        };
        (match self.shared.with(attempt) {
            Some(outcome) => outcome,
            None if !may_wait => Err(Error::Busy),
            // No event marks the end of the time that a new connection is waited for.
            None => self
                .wait_for(|| Wait::Room(peer), Some(HANDSHAKE), attempt)
                .unwrap_or_else(|| self.wait_until(|| Wait::Room(peer), attempt)),
        },)
    }

    /// Starts a send. For a synchronous one, or other options, see [`Op::send`].
    #[inline(always)]
    pub fn isend(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        buffer: impl Payload,
    ) -> Request<'_> {
        self.post(Op::send(peer, envelope, buffer))
    }

    /// Receives a message into `bytes`. If it is longer, the error is [`Error::Truncated`].
    #[inline(always)]
    pub fn recv(&self, wanted: impl Into<Match>, bytes: &mut [u8]) -> Result<Status, Error> {
        self.run_writing(bytes, |buffer| Op::recv(wanted, buffer))
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&self, wanted: impl Into<Match>, buffer: impl Into<Buffer>) -> Request<'_> {
        self.post(Op::recv(wanted, buffer))
    }

    /// Describes the message that a receive would get now. If there is none, it polls once.
    ///
    /// It fails if `wanted` names a peer that has failed and left no such message.
    pub fn probe(&self, wanted: impl Into<Match>) -> Result<Option<Status>, Error> {
        self.wait_probe(wanted, Duration::ZERO)
    }

    /// Like [`probe`](Self::probe), but waits up to `timeout` for a message.
    pub fn wait_probe(
        &self,
        wanted: impl Into<Match>,
        timeout: Duration,
    ) -> Result<Option<Status>, Error> {
        let wanted = wanted.into();
        let found = self.wait_at_most(
            || Wait::Probe(wanted),
            timeout,
            |engine| probe(engine, &wanted).transpose(),
        );
        Ok(found.transpose()?.map(|(status, _)| status))
    }

    /// Like [`probe`](Self::probe), as a future that waits for a message.
    pub async fn probe_async(&self, wanted: impl Into<Match>) -> Result<Status, Error> {
        let wanted = wanted.into();
        let found = self.until(|engine| probe(engine, &wanted).transpose()).await;
        found.map(|(status, _)| status)
    }

    /// A matched probe: like [`probe`](Self::probe), but no other receive or probe will see the
    /// message.
    pub fn claim(&self, wanted: impl Into<Match>) -> Result<Option<Claimed<'_>>, Error> {
        self.wait_claim(wanted, Duration::ZERO)
    }

    /// Like [`claim`](Self::claim), but waits up to `timeout` for a message.
    pub fn wait_claim(
        &self,
        wanted: impl Into<Match>,
        timeout: Duration,
    ) -> Result<Option<Claimed<'_>>, Error> {
        let wanted = wanted.into();
        let found =
            self.wait_at_most(|| Wait::Probe(wanted), timeout, |engine| claim(engine, &wanted));
        Ok(found.transpose()?.map(|found| self.claimed(found)))
    }

    /// Like [`claim`](Self::claim), as a future that waits for a message. It takes the message only
    /// as it resolves, so dropping it loses nothing.
    pub async fn claim_async(&self, wanted: impl Into<Match>) -> Result<Claimed<'_>, Error> {
        let wanted = wanted.into();
        self.until(|engine| claim(engine, &wanted)).await.map(|found| self.claimed(found))
    }

    fn claimed(&self, (status, id): (Status, Id)) -> Claimed<'_> {
        Claimed { hold: Hold { endpoint: self, id }, status }
    }
}

/// A message that [`Endpoint::claim`] has taken. Dropping it discards the message, which its
/// sender then sees as received.
#[derive(Debug)]
#[must_use = "dropping a claimed message discards it"]
pub struct Claimed<'a> {
    pub(crate) hold: Hold<'a>,
    status: Status,
}

/// Discards a claimed message when it is dropped.
#[derive(Debug)]
pub(crate) struct Hold<'a> {
    pub endpoint: &'a Endpoint,
    pub id: Id,
}

impl<'a> Claimed<'a> {
    /// The message's source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// Receives it into `bytes`.
    pub fn recv(self, bytes: &mut [u8]) -> Result<Status, Error> {
        self.hold.endpoint.run_writing(bytes, |buffer| Op::recv_claimed(self, buffer))
    }

    /// Starts receiving it. For options, see [`Op::recv_claimed`].
    pub fn irecv(self, buffer: impl Into<Buffer>) -> Request<'a> {
        self.hold.endpoint.post(Op::recv_claimed(self, buffer))
    }

    /// Drops the message.
    pub fn discard(self) {}

    /// Gives up the handle for a number, which only [`from_id`](Self::from_id) takes.
    #[doc(hidden)]
    pub fn into_id(self) -> RequestId {
        RequestId(std::mem::ManuallyDrop::new(self).hold.id)
    }

    /// The message that `id` stands for, unless it has been received or discarded.
    #[doc(hidden)]
    pub fn from_id(endpoint: &'a Endpoint, id: RequestId) -> Option<Self> {
        let status = endpoint.shared.with(|engine| engine.parts.mq.claimed_status(id.0))?;
        Some(Self { hold: Hold { endpoint, id: id.0 }, status })
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            if let Some(message) = engine.parts.mq.take_claimed(self.id) {
                message.discard(engine.transport(), None);
            }
            engine.work_if_any();
        });
    }
}
