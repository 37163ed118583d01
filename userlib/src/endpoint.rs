//! Opening an endpoint, and asking about it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tagwire_driver::context::{Contexts, MAX_EAGER};
use tagwire_driver::fabric::Reach;
use tagwire_driver::{DeviceKind, Port};

use crate::engine::Engine;
use crate::helper::Helper;
use crate::shared::Shared;
use crate::{Address, Config, Error, OpenError, Peer, Stats, Tag};

/// A place to send from and receive at.
///
/// Clones are handles to the same endpoint, and any thread may use one at any time. Each thread's
/// operations keep their order. A thread that has the endpoint to itself pays nothing for that.
///
/// Dropping the last handle [closes](Self::close) the endpoint. In a forked child dropping does
/// nothing, and any other use panics.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) shared: Arc<Shared>,
    /// `None` only in the handle that the owner itself closes with.
    _owner: Option<Arc<Owner>>,
}

/// Lives as long as the users' handles do.
struct Owner {
    endpoint: Endpoint,
    helper: Option<Helper>,
}

// The steps of opening are out of line and pass boxes, so that the stack holds only one step's
// copies. User-level threads often have 32 KiB.
#[inline(never)]
fn open_port(config: &Config) -> Result<Box<Port>, OpenError> {
    let reach = if config.local { Reach::Host } else { Reach::Loopback };
    let device = config.device.parse().map_err(OpenError)?;
    let port = Port::open_with(device, config.job, reach, config.timeout, &config.security);
    port.map(Box::new).map_err(|error| {
        log!(DEBUG, "cannot open {}: {error}", config.device);
        OpenError(error)
    })
}

#[inline(never)]
fn log_opening(port: &Port, config: &Config) {
    let (address, device) = (port.address(), port.device());
    let reach = match (device.kind == DeviceKind::Emu, config.local) {
        (true, _) => "it reaches only this host",
        (false, true) => "this host's peers are reached through emu",
        (false, false) => "this host's peers are reached through it too",
    };
    log!(INFO, "{address} opened on {device} (asked for {}); {reach}", config.device);
}

#[inline(never)]
#[allow(clippy::boxed_local)]
fn new_engine(port: Box<Port>, config: &Config) -> Box<Engine> {
    let mut engine = Box::new(Engine::new(*port, config.limits));
    engine.parts.connections.manager.patience = config.timeout;
    engine
}

impl Endpoint {
    /// Opens an endpoint as the `TAGWIRE_` variables say. With none set, it reaches the processes
    /// of this user on this host, and needs no privileges.
    pub fn open() -> Result<Self, OpenError> {
        Self::open_with(&Config::from_env()?)
    }

    /// Opens an endpoint as `config` says.
    pub fn open_with(config: &Config) -> Result<Self, OpenError> {
        let port = crate::connection::with_local_id(open_port(config)?, config, open_port)?;
        log_opening(&port, config);
        let engine = new_engine(port, config);
        let endpoint = Self { shared: Shared::new(engine, config)?, _owner: None };
        endpoint.shared.deliver_at_exit();
        let helper = Some(Helper::start(&endpoint.shared, config)?);
        Ok(Self {
            _owner: Some(Arc::new(Owner { endpoint: endpoint.clone(), helper })),
            ..endpoint
        })
    }

    /// The address that peers connect to.
    #[inline]
    pub fn address(&self) -> Address {
        self.shared.address
    }

    /// The name of the device that it is on, with what was chosen in opening it: the NIC that `auto`
    /// took, say, or whether `xdp:` is zero-copy.
    pub fn device(&self) -> String {
        self.shared.with(|engine| engine.port.device().to_string())
    }

    /// Polls once, and runs any handlers and callbacks that are due. Tells whether anything
    /// happened. Every call that waits or tests does this too.
    #[inline]
    pub fn progress(&self) -> bool {
        self.poll_once(false, &mut |_| None::<()>).1
    }

    /// Makes progress until `is_done`, which is asked again whenever something has happened.
    /// Returns `false` if `timeout` passes or the endpoint closes first. This is how to wait for what a handler does.
    pub fn progress_until(&self, timeout: Duration, is_done: impl FnMut() -> bool) -> bool {
        self.wait_for_news(timeout, is_done)
    }

    /// Has each [`progress_until`](Self::progress_until) ask again, for news that the endpoint
    /// knows nothing of.
    #[doc(hidden)]
    pub fn wake_waiters(&self) {
        self.shared.with(|engine| engine.done().events += 1);
    }

    /// The oldest error that had no request, queue, counter or callback to go to: an inject whose
    /// peer failed before it could leave, an active message for which there was no handler, or a peer
    /// that ended abruptly and took messages with it ([`Cause::Lost`]). None is dropped, but equal
    /// ones that wait together are told once.
    ///
    /// [`Cause::Lost`]: crate::Cause::Lost
    pub fn take_error(&self) -> Option<Error> {
        self.shared.with(|engine| engine.done().strays.take())
    }

    /// The longest message that is sent by PIO.
    #[doc(hidden)]
    pub fn pio_limit(&self) -> usize {
        self.shared.with(|engine| engine.transport().flow.limits.pio)
    }

    /// The longest message that is sent without a rendezvous.
    #[doc(hidden)]
    pub fn eager_limit(&self) -> usize {
        self.shared.with(|engine| engine.transport().flow.limits.eager)
    }

    /// Changes [`Config::eager_limit`] for the messages that have not left yet.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// endpoint.set_eager_limit(4);
    /// endpoint.send(endpoint.connect(endpoint.address())?, 7, b"hello")?;
    /// endpoint.recv(7, &mut [0; 5])?;
    /// let stats = endpoint.stats();
    /// assert_eq!(stats.local.rendezvous.bytes, 5);
    /// assert_eq!(stats.expected.bytes + stats.unexpected.bytes, 5);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[doc(hidden)]
    pub fn set_eager_limit(&self, bytes: usize) {
        self.shared.with(|engine| engine.transport().flow.set_eager_limit(bytes.min(MAX_EAGER)));
    }

    /// The counters.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// let peer = endpoint.connect(endpoint.address())?;
    /// let requests = [endpoint.irecv(1, vec![0; 8]), endpoint.irecv(2, vec![0; 8])];
    /// endpoint.send(peer, 2, b"one")?;
    /// endpoint.send(peer, 1, b"more")?;
    /// requests.into_iter().try_for_each(|request| request.wait().map(drop))?;
    /// assert_eq!(endpoint.stats().expected.bytes, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> Stats {
        self.shared.with(|engine| engine.stats())
    }

    /// The longest read or write that nothing later can overtake, even without a fence.
    #[doc(hidden)]
    pub fn ordered_limit(&self) -> usize {
        // A write's label takes a word of the packet.
        self.eager_limit().saturating_sub(8).min(crate::engine::transport::SHORT_READ)
    }

    /// How many operations wait for their turn to be sent to `peer`.
    #[doc(hidden)]
    pub fn backlog(&self, peer: Peer) -> usize {
        self.shared
            .with(|engine| engine.transport().peers.get(peer).map_or(0, |it| it.backlog.len()))
    }

    /// The peers that have refused a message since the last call, each with its tag's high word.
    #[doc(hidden)]
    pub fn take_refusals(&self) -> Vec<(Address, u32)> {
        self.shared.with(|engine| engine.done().strays.refusals.drain().collect())
    }

    /// A number that grows whenever a link ends or a peer refuses a message. It costs one load.
    #[doc(hidden)]
    #[inline]
    pub fn departures(&self) -> u64 {
        self.shared.departures.load(Relaxed)
    }

    /// Whether this is a forked child, in which any call but a drop would panic.
    #[doc(hidden)]
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.shared.is_inherited()
    }

    /// Drops each message that finds no receive and whose tag `admits` refuses, those that wait
    /// or are claimed too. Its sender gets [`Error::Refused`]. The filter must not use the endpoint.
    #[doc(hidden)]
    pub fn admit_only(&self, admits: impl Fn(Tag) -> bool + Send + 'static) {
        self.shared.with(|engine| engine.admit_only(Box::new(admits)));
    }

    /// Whether both are handles to one endpoint.
    #[inline]
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.shared, &other.shared)
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let endpoint = &self.endpoint;
        if endpoint.shared.is_inherited() {
            // The helper did not come with the fork, and the engine may have been in use.
            return std::mem::forget((self.helper.take(), endpoint.clone()));
        }
        if endpoint.close(endpoint.shared.timeout).is_err() {
            log!(WARN, "{} closed with messages that no receiver had taken", endpoint.address());
        }
        if let Some(helper) = self.helper.take() {
            helper.stop(&endpoint.shared);
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Endpoint({})", self.address())
    }
}
