//! Connections, through the public interface, on each kind of device.

mod atomics;
mod endings;
mod families;
mod handshake;
mod order;
mod servers;
mod shared;
mod work;

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tagwire::connection::{
    CompletionQueue, ConnectRequest, Connection, Destination, Domain, Done, EventChannel,
    EventKind, Listener, Options, Service,
};
use tagwire::{Config, Endpoint, Job};

const LONG: Duration = Duration::from_secs(60);

const UDP: &str = "udp:127.0.0.1";
const FAULTY: &str = "emu-eth,drop=5%,duplicate=2%,reorder=5%";
const DEVICES: [&str; 3] = ["emu", UDP, FAULTY];

/// An endpoint with one of everything.
struct Side {
    endpoint: Endpoint,
    domain: Domain,
    queue: CompletionQueue,
    channel: EventChannel,
}

impl Side {
    fn open(device: &str, job: &str, plug: u8) -> Self {
        Self::open_with(Config::default(), device, job, plug)
    }

    fn open_with(config: Config, device: &str, job: &str, plug: u8) -> Self {
        let wire =
            if device == FAULTY { format!(",wire={job},plug={plug}") } else { String::new() };
        let config = config.device(format!("{device}{wire}")).job(Job::named(job));
        let endpoint = Endpoint::open_with(&config.local(false).timeout(LONG)).unwrap();
        let (queue, channel) =
            (endpoint.completion_queue().unwrap(), endpoint.event_channel().unwrap());
        Self { domain: endpoint.domain(), endpoint, queue, channel }
    }

    /// A connection that reports to the side's queue and channel.
    fn connection(&self, context: u64) -> Connection {
        let connection = self.blocking();
        connection.set_channel(Some(&self.channel), context);
        connection
    }

    fn blocking(&self) -> Connection {
        self.domain.connection(Options::new().queues(&self.queue, &self.queue)).unwrap()
    }

    fn event(&self) -> EventKind {
        self.channel.wait_timeout(LONG).expect("an event comes").kind
    }

    fn done(&self) -> Done {
        self.queue.wait_timeout(LONG).expect("the work ends")
    }
}

fn unique_job() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("c{}x{}", std::process::id(), COUNT.fetch_add(1, Relaxed))
}

/// A listening server, and a client that knows where.
struct Scene {
    server: Side,
    client: Side,
    listener: Listener,
    destination: Destination,
}

impl Scene {
    fn new(device: &str) -> Self {
        Self::with_server(Config::default(), device)
    }

    fn with_server(config: Config, device: &str) -> Self {
        let job = unique_job();
        let (server, client) =
            (Side::open_with(config, device, &job, 1), Side::open(device, &job, 2));
        let listener = server.endpoint.listen(Service::port(0), 16).unwrap();
        let host = server.endpoint.host().unwrap_or([127, 0, 0, 1].into());
        let destination = client.endpoint.resolve_ip(host, listener.service().clone()).unwrap();
        Self { server, client, listener, destination }
    }

    fn resolve(&self, service: Service) -> Destination {
        let host = self.server.endpoint.host().unwrap_or([127, 0, 0, 1].into());
        self.client.endpoint.resolve_ip(host, service).unwrap()
    }

    fn request(&self) -> ConnectRequest {
        self.listener.wait_timeout(LONG).expect("a request comes")
    }

    /// The client's end, and the server's.
    fn connect(&self) -> (Connection, Connection) {
        let (near, far) = (self.client.connection(0), self.server.connection(0));
        self.establish(&near, &far);
        (near, far)
    }

    /// Connects the two with no handshake, and so with no events.
    fn join(&self, near: &Connection, far: &Connection) {
        near.join(self.server.endpoint.address(), far.number()).unwrap();
        far.join(self.client.endpoint.address(), near.number()).unwrap();
    }

    fn establish(&self, near: &Connection, far: &Connection) {
        near.connect(&self.destination, b"", LONG).unwrap();
        self.request().accept(far, b"").unwrap();
        assert!(matches!(self.client.event(), EventKind::Established));
        assert!(matches!(self.server.event(), EventKind::Established));
    }
}

fn on_each_device(test: impl Fn(Scene)) {
    for device in DEVICES {
        eprintln!("on {device}");
        test(Scene::new(device));
    }
}

fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < LONG, "it never came about");
        std::thread::sleep(Duration::from_millis(1));
    }
}
