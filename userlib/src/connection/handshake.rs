//! The life of a connection.

use std::ops::Deref;
use std::time::Duration;

use super::{ConnectError, Destination, EventChannel, QueuePair, Retries, private_data};
use crate::engine::Engine;
use crate::engine::connection::manager::Phase;
use crate::engine::waiters::Wait;
use crate::{Access, Address, Error, Rights};

/// Where a connection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It takes receives, and can connect or accept.
    Idle,
    /// A handshake is under way. If that fails it is idle again, with its receives, unless it
    /// has sends posted or was an accept that timed out.
    Connecting,
    /// It carries work.
    Established,
    /// It has ended, for this reason.
    Ended(Error),
}

/// A reliable, ordered [`QueuePair`] with one other end.
///
/// Any work that fails ends the connection, on both sides. Dropping it disconnects without
/// waiting. Either way, the peer can still receive every message whose send had completed.
#[derive(Debug)]
pub struct Connection(pub(super) QueuePair);

impl Deref for Connection {
    type Target = QueuePair;

    #[inline]
    fn deref(&self) -> &QueuePair {
        &self.0
    }
}

impl Connection {
    /// Asks a listener for a connection. Unless this has a channel, it waits for the answer.
    pub fn connect(
        &self,
        to: &Destination,
        data: &[u8],
        timeout: Duration,
    ) -> Result<(), ConnectError> {
        self.call(to, data, timeout)?;
        self.await_handshake()
    }

    /// Like [`connect`](Self::connect), as a future. If that is dropped, the handshake goes on:
    /// [`state`](Self::state) tells how it went, and dropping the connection withdraws the request.
    pub async fn connect_async(
        &self,
        to: &Destination,
        data: &[u8],
        timeout: Duration,
    ) -> Result<(), ConnectError> {
        self.call(to, data, timeout)?;
        self.endpoint.until(|engine| self.handshake(engine)).await
    }

    fn call(&self, to: &Destination, data: &[u8], timeout: Duration) -> Result<(), Error> {
        let (to, data) = (to.clone(), private_data(data)?);
        self.endpoint.with_pairs(|pairs, port| pairs.call(port, self.id, to, data, timeout))
    }

    /// Connects with no handshake, for programs that exchange addresses and
    /// [numbers](QueuePair::number) themselves. Both sides must: a read or write waits up to the
    /// endpoint's timeout for the other to. Neither is told when the other disconnects, but the loss
    /// of its endpoint ends the connection.
    pub fn join(&self, address: Address, number: u32) -> Result<(), Error> {
        self.endpoint.with_pairs(|pairs, port| pairs.join(port, self.id, address, number))
    }

    pub(super) fn await_handshake(&self) -> Result<(), ConnectError> {
        self.endpoint.wait_until(|| Wait::Handshake(self.number()), |engine| self.handshake(engine))
    }

    /// How the handshake went, if its caller need wait no longer.
    pub(super) fn handshake(&self, engine: &mut Engine) -> Option<Result<(), ConnectError>> {
        let connections = &mut engine.parts.connections;
        if connections.has_channel(self.number()) {
            return Some(Ok(()));
        }
        let is_over = connections.manager.phase(self.number()).is_none();
        let outcome = connections.pair(self.id).outcome.clone();
        outcome.or(is_over.then(|| Err(Error::Cancelled.into())))
    }

    /// Fails all posted work, and ends the connection or gives up connecting. Unless this has a
    /// channel, it waits until the peer has heard.
    pub fn disconnect(&self) {
        self.halt();
        self.endpoint.wait_until(
            || Wait::Handshake(self.number()),
            |engine| {
                let connections = &mut engine.parts.connections;
                let is_over = connections.manager.phase(self.number()).is_none();
                (is_over || connections.has_channel(self.number())).then_some(())
            },
        );
    }

    /// Sends its events to `channel` with `context`, or to none. Those that wait go along.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    pub fn set_channel(&self, channel: Option<&EventChannel>, context: u64) {
        self.endpoint.reroute(self.number(), channel, context);
    }

    /// Has its channel get [`EventKind::Posted`](super::EventKind::Posted) with `value` after
    /// `delay`, unless it is in a new handshake or connection by then. It must have had one before.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn post_after(&self, delay: Duration, value: u64) {
        self.endpoint.with_pairs(|pairs, _| pairs.connections.remind(self.number(), delay, value));
    }

    /// Sets what the peer may do to the domain's regions. At first it may read and write.
    pub fn set_access(&self, access: Option<Access>) {
        self.set_rights(access.into());
    }

    #[doc(hidden)] // Internal: for the C libraries.
    pub fn set_rights(&self, rights: Rights) {
        self.with(|pair| pair.rights = rights);
    }

    /// Has it behave as a card's reliable queue pair does.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn set_retries(&self, retries: Retries) {
        self.endpoint.with_pairs(|pairs, _| pairs.set_retries(self.id, retries));
    }

    /// Has it go on after work that is unfit, and after a message that is too long.
    #[doc(hidden)] // Internal: for the C libraries.
    pub fn set_outlives_errors(&self, outlives_errors: bool) {
        self.with(|pair| pair.outlives_errors = outlives_errors);
    }

    /// Where it stands.
    pub fn state(&self) -> State {
        self.endpoint.shared.with(|engine| {
            let connections = &mut engine.parts.connections;
            let is_managed = matches!(
                connections.manager.phase(self.number()),
                Some(Phase::Calling(_) | Phase::Accepting)
            );
            let pair = connections.pair(self.id);
            match pair.end {
                Some(end) => State::Ended(end.error),
                None if is_managed => State::Connecting,
                None if pair.is_open => State::Established,
                None => State::Idle,
            }
        })
    }

    /// The other end's endpoint, and the number of its queue pair.
    pub fn peer(&self) -> Option<(Address, u32)> {
        self.with(|pair| pair.remote.map(|(peer, number)| (peer.address, number)))
    }

    /// What the listener accepted this connection with.
    pub fn private_data(&self) -> Vec<u8> {
        self.with(|pair| pair.private_data.clone())
    }
}
