//! The passive side: listeners, and the requests that come to them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use super::{ConnectError, Connection, EventChannel, ListenError, Service, private_data};
use crate::engine::Engine;
use crate::engine::connection::listeners::{Origin, RequestKey, Taken};
use crate::engine::connection::message::Reason;
use crate::engine::waiters::Wait;
use crate::{Address, Endpoint, Error, OpenError};

/// Where a port is picked when any will do, and how many are tried.
const FREE_PORTS: std::ops::Range<u16> = 49152..65535;
const TRIES: usize = 64;

/// Takes requests for one service. Dropping it turns away those that are still waiting.
#[derive(Debug)]
pub struct Listener {
    endpoint: Endpoint,
    number: u32,
    service: Service,
    _redirector: Option<Arc<Endpoint>>,
}

impl Endpoint {
    /// [Binds](Self::bind) a service and [listens](Listener::listen) on it.
    pub fn listen(&self, service: Service, backlog: usize) -> Result<Listener, ListenError> {
        self.bind(service).inspect(|listener| listener.listen(backlog))
    }

    /// Reserves a service on all of this host's addresses. Callers find nobody there until
    /// [`Listener::listen`].
    pub fn bind(&self, service: Service) -> Result<Listener, ListenError> {
        self.bind_to(Ipv4Addr::UNSPECIFIED, service)
    }

    /// Like [`bind`](Self::bind), for the callers that come to `ip` alone. On a loopback address,
    /// those are all on this host. `::` is the same as `0.0.0.0`, and `::1` as `127.0.0.1`.
    pub fn bind_to(
        &self,
        ip: impl Into<IpAddr>,
        service: Service,
    ) -> Result<Listener, ListenError> {
        let ip = ip.into().to_canonical();
        if !self.is_this_host(ip) {
            return Err(ListenError::NotOnThisHost(ip));
        }
        let mut tries = if service.port_number() == 0 { TRIES } else { 0 };
        while tries > 0 {
            let offset = tagwire_os::random().map_err(OpenError::from)? % FREE_PORTS.len() as u64;
            match self.bind_to(ip, service.on_port(FREE_PORTS.start + offset as u16)) {
                Err(ListenError::InUse(_)) if tries > 1 => tries -= 1,
                bound => return bound,
            }
        }
        let redirector = self.shared.redirectors.open(self, service.port_number())?;
        let number = self.shared.with(|engine| {
            let connections = &mut engine.parts.connections;
            let number = connections.take_number(None)?;
            let listeners = &mut connections.manager.listeners;
            listeners.device = self.host_addr();
            let is_free = listeners.bind(ip, service.clone(), number);
            if !is_free {
                connections.free_number(number);
            }
            is_free.then_some(number).ok_or(ListenError::InUse(service.port_number()))
        })?;
        Ok(Listener { endpoint: self.clone(), number, service, _redirector: redirector })
    }
}

impl Listener {
    /// Lets up to `backlog` requests, and at least one, wait to be taken. Further callers hold
    /// their requests, and ask again until their time is up.
    pub fn listen(&self, backlog: usize) {
        self.endpoint.shared.with(|engine| {
            if let Some(state) = engine.parts.connections.manager.listeners.backlog(self.number) {
                state.limit = backlog.max(1);
            }
        });
    }

    /// The service, with the port that it got.
    pub fn service(&self) -> &Service {
        &self.service
    }

    /// Waits up to `timeout` for a request. It gives up at once if the endpoint is closed.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<ConnectRequest> {
        let next = |engine: &mut Engine| self.take(engine);
        let taken = self.endpoint.wait_at_most(|| Wait::Caller, timeout, next)??;
        Some(ConnectRequest::new(&self.endpoint, taken))
    }

    /// The next request, or `None` once the endpoint is closed. Dropping the future loses nothing.
    pub async fn next(&self) -> Option<ConnectRequest> {
        let taken = self.endpoint.until(|engine| self.take(engine)).await?;
        Some(ConnectRequest::new(&self.endpoint, taken))
    }

    /// `Some(None)` if no request can come.
    fn take(&self, engine: &mut Engine) -> Option<Option<Taken>> {
        let listeners = &mut engine.parts.connections.manager.listeners;
        match listeners.backlog(self.number).and_then(|it| it.waiting.front().copied()) {
            Some(key) => Some(listeners.take(key)),
            None => engine.transport().is_closed.then_some(None),
        }
    }

    /// Sends its requests to `channel` with `context`, or to none. Those that wait go along.
    ///
    /// # Panics
    /// If the channel is another endpoint's.
    pub fn set_channel(&self, channel: Option<&EventChannel>, context: u64) {
        self.endpoint.reroute(self.number, channel, context);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.endpoint.shared.clean_up(|engine| {
            engine.with_pairs(|pairs, _| {
                pairs.manage(|manager| {
                    for key in manager.listeners.unbind(&self.service, self.number) {
                        manager.reject(key, Reason::NoListener, Vec::new());
                    }
                })
            });
            engine.parts.connections.free_number(self.number);
        });
    }
}

/// Somebody wants to connect. Dropping the request rejects it.
///
/// An answer uses it up, so there cannot be a second:
///
/// ```compile_fail,E0382
/// # use tagwire::connection::{ConnectRequest, Connection};
/// fn answer(request: ConnectRequest, connection: &Connection) {
///     let _ = request.reject(b"no");
///     let _ = request.accept(connection, b"yes");
/// }
/// ```
#[derive(Debug)]
#[must_use = "dropping a request rejects it"]
pub struct ConnectRequest {
    endpoint: Endpoint,
    key: RequestKey,
    address: Address,
    origin: Origin,
    data: Vec<u8>,
}

impl ConnectRequest {
    pub(super) fn new(endpoint: &Endpoint, Taken { key, peer, origin, data }: Taken) -> Self {
        Self { endpoint: endpoint.clone(), key, address: peer.address, origin, data }
    }

    /// The caller's endpoint, and the number of its queue pair.
    pub fn caller(&self) -> (Address, u32) {
        (self.address, self.key.call.number())
    }

    /// The address of this host that the caller came to.
    pub fn called_ip(&self) -> IpAddr {
        let is_real = |ip: &IpAddr| !ip.is_unspecified() && self.endpoint.is_this_host(*ip);
        Some(self.origin.called()).filter(is_real).unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    /// The address that the caller's packets come from. A caller on this host has the one that it
    /// called, as it would with TCP.
    pub fn caller_ip(&self) -> IpAddr {
        match self.origin {
            Origin::Network { caller, .. } => caller,
            Origin::ThisHost { .. } => self.called_ip(),
        }
    }

    /// Whether the caller is on this host.
    pub fn is_local(&self) -> bool {
        matches!(self.origin, Origin::ThisHost { .. })
    }

    /// What the caller sent along.
    pub fn private_data(&self) -> &[u8] {
        &self.data
    }

    /// Makes an idle `connection` the caller's other end. Unless that has a channel, it waits
    /// until the caller has heard. If an argument is wrong, the request is rejected.
    pub fn accept(self, connection: &Connection, data: &[u8]) -> Result<(), ConnectError> {
        self.answer(connection, data)?;
        connection.await_handshake()
    }

    /// Like [`accept`](Self::accept), as a future. Once it has been polled, the handshake goes on even
    /// if the future is dropped.
    pub async fn accept_async(
        self,
        connection: &Connection,
        data: &[u8],
    ) -> Result<(), ConnectError> {
        self.answer(connection, data)?;
        connection.endpoint.until(|engine| connection.handshake(engine)).await
    }

    fn answer(self, connection: &Connection, data: &[u8]) -> Result<(), ConnectError> {
        if !connection.endpoint.is(&self.endpoint) {
            return Err(Error::Invalid("the connection belongs to another endpoint").into());
        }
        let (key, id, data) = (self.key, connection.id, private_data(data)?);
        self.endpoint.with_pairs(|pairs, port| pairs.accept(port, key, id, data))
    }

    /// Refuses, with `data` as the reason. If that is too long, the caller gets none.
    pub fn reject(self, data: &[u8]) -> Result<(), Error> {
        self.refuse(private_data(data)?);
        Ok(())
    }

    /// Does nothing to a request that has been answered.
    fn refuse(&self, data: Vec<u8>) {
        self.endpoint.shared.clean_up(|engine| {
            engine.with_pairs(|pairs, _| {
                pairs.manage(|manager| manager.reject(self.key, Reason::Refused, data))
            });
        });
    }
}

impl Drop for ConnectRequest {
    fn drop(&mut self) {
        self.refuse(Vec::new());
    }
}
