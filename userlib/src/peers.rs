//! Connecting to peers, naming them, and hearing of their end.

use std::time::{Duration, Instant};

use tagwire_driver::context::Contexts;

use crate::engine::Engine;
use crate::engine::waiters::Wait;
use crate::matching::Pattern;
use crate::{Address, Endpoint, Error, Peer};

fn connected(engine: &mut Engine, peer: Peer) -> Option<Result<Peer, Error>> {
    let state = engine.transport().peers.watch(peer);
    state.map(|state| state.is_up.then_some(state.peer)).transpose()
}

fn check_whole(address: Address) -> Result<(), Error> {
    let partial = Error::Invalid("only `connect` takes an address with no incarnation");
    if address.incarnation() == 0 { Err(partial) } else { Ok(()) }
}

impl Endpoint {
    /// Connects to an endpoint, which may be this one, and waits until that is done.
    ///
    /// The other side need not make any call. It learns of this side from [`Status::peer`], or
    /// by connecting too, which makes no second connection.
    ///
    /// [`Status::peer`]: crate::Status::peer
    pub fn connect(&self, address: Address) -> Result<Peer, Error> {
        let peer = self.call(address)?;
        self.wait_connected(peer, self.shared.timeout).map_err(|error| match error {
            Error::Timeout => self.give_up_calling(peer),
            other => other,
        })
    }

    /// Like [`connect`](Self::connect), as a future. If that is dropped, connecting goes on as after
    /// [`start_connect`](Self::start_connect).
    pub async fn connect_async(&self, address: Address) -> Result<Peer, Error> {
        let (peer, timeout) = (self.call(address)?, self.shared.timeout);
        self.keep_calling(peer, timeout);
        let deadline = Instant::now().checked_add(timeout);
        let outcome = self.until_deadline(deadline, |engine| connected(engine, peer)).await;
        outcome.unwrap_or_else(|| Err(self.give_up_calling(peer)))
    }

    fn call(&self, address: Address) -> Result<Peer, Error> {
        self.shared.with(|engine| engine.parts.transport.connect(&mut engine.port, address))
    }

    fn give_up_calling(&self, peer: Peer) -> Error {
        let cause = self.shared.with(|engine| {
            let cause = engine.port.silence(peer.link());
            if engine.transport().peers.get(peer).is_some_and(|state| !state.is_up) {
                engine.drop_peer(peer.link(), cause);
            }
            cause
        });
        Error::Peer { address: peer.address, cause }
    }

    /// Starts connecting, and returns at once. What is sent meanwhile waits, and fails if the
    /// connection does.
    pub fn start_connect(&self, address: Address) -> Result<Peer, Error> {
        check_whole(address).and_then(|()| self.call(address))
    }

    /// Names the endpoint at `address`, even if it has gone. A receive from such a peer gets the
    /// messages that it left, and after those fails.
    ///
    /// It does not wait. To an endpoint that this one has not met, it
    /// [starts connecting](Self::start_connect). A connection that has ended, it leaves ended.
    ///
    /// ```
    /// # use tagwire::{Endpoint, Match};
    /// let (worker, collector) = (Endpoint::open()?, Endpoint::open()?);
    /// let address = worker.address();
    /// worker.send(worker.connect(collector.address())?, 1, b"result")?;
    /// drop(worker);
    ///
    /// let from_worker = Match::any().from_peer(collector.peer(address)?);
    /// assert_eq!(collector.recv_vec::<u8>(from_worker)?.buffer, b"result");
    /// assert!(collector.recv_vec::<u8>(from_worker).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn peer(&self, address: Address) -> Result<Peer, Error> {
        check_whole(address)?;
        self.shared.with(|engine| {
            if let Some(peer) = engine.transport().peers.find(address) {
                return Ok(peer);
            }
            // It may have come and gone since the last poll.
            engine.progress();
            let Engine { port, parts, .. } = engine;
            let peers = &parts.transport.peers;
            if let Some(peer) = peers.find(address).or_else(|| peers.find_departed(address)) {
                return Ok(peer);
            }
            // Its messages outlast the memory of its end.
            let anything = Pattern::new([0; 4], address.id());
            match parts.mq.probe(&mut parts.transport, anything, Peer::ANY)? {
                Some((status, _)) => Ok(status.peer),
                None => parts.transport.connect(port, address),
            }
        })
    }

    /// The same as [`start_connect`](Self::start_connect), for whichever endpoint has this host and
    /// port. The handle is only for [`wait_connected`](Self::wait_connected), which gives one with the
    /// whole address.
    #[doc(hidden)]
    pub fn start_connect_to_port(&self, port: Address) -> Result<Peer, Error> {
        self.call(port.with_incarnation(0))
    }

    /// Has a connection that is being made wait this long for a silent peer, even if that is longer
    /// than [`Config::timeout`](crate::Config::timeout).
    #[doc(hidden)]
    pub fn keep_calling(&self, peer: Peer, timeout: Duration) {
        self.shared.with(|engine| {
            if let Ok(peer) = engine.transport().peers.current(peer) {
                engine.port.keep_calling(peer.link(), timeout);
            }
        });
    }

    /// Waits until `peer` is connected, for `timeout` whatever
    /// [`Config::timeout`](crate::Config::timeout) is. With a zero timeout it tells whether a peer
    /// still is.
    pub fn wait_connected(&self, peer: Peer, timeout: Duration) -> Result<Peer, Error> {
        if !timeout.is_zero() {
            self.keep_calling(peer, timeout);
        }
        self.wait_for(|| Wait::Connection(peer), Some(timeout), |engine| connected(engine, peer))
            .unwrap_or(Err(Error::Timeout))
    }

    /// Resolves when the connection to `peer` has ended, with the reason: [`Error::Peer`] if the peer
    /// died, closed or fell silent, and [`Error::Closed`] if this endpoint closed. The messages that
    /// the peer left can still be received.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use tagwire::{Endpoint, Error};
    /// let (server, client) = (Endpoint::open()?, Endpoint::open()?);
    /// let peer = server.connect_async(client.address()).await?;
    /// drop(client);
    /// assert!(matches!(server.departed(peer).await, Error::Peer { .. }));
    /// # Ok(()) }
    /// ```
    pub async fn departed(&self, peer: Peer) -> Error {
        let mut watched = None;
        let has_ended = |engine: &mut Engine| {
            let transport = engine.transport();
            match watched {
                _ if transport.is_closed => Some(Error::Closed),
                // Even if a new connection has been made since.
                Some(peer) if !transport.peers.has(peer) => Some(transport.peers.error(peer)),
                _ => transport.peers.watch(peer).map(|state| watched = Some(state.peer)).err(),
            }
        };
        self.until(has_ended).await
    }
}
