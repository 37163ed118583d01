//! Futures need no runtime, sleep while they wait, and lose nothing when they are dropped.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use tagwire::connection::{ConnectError, Connection, ListenError, Listener, Options, Service};
use tagwire::{Address, Config, Endpoint, Error, Key, Match};

use crate::bed::{PATHS, Pair, on_each_device, on_host_b};
use crate::common::{LONG, MOMENT, assert_lost, pattern};

/// The whole of a runtime. It takes only futures that could be spawned.
fn block_on<F: Future + Send>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => thread::park(),
        }
    }
}

/// Awaits `future`, which must not spin until another thread brings its end about, a moment later.
#[track_caller]
fn sleeps_until<F: Future + Send>(cause: impl FnOnce() + Send, future: F) -> F::Output {
    let (polls, mut future) = (AtomicUsize::new(0), pin!(future));
    let (output, idle_polls) = thread::scope(|scope| {
        let causing = scope.spawn(|| {
            thread::sleep(MOMENT);
            let idle_polls = polls.load(Relaxed);
            cause();
            idle_polls
        });
        let output = block_on(poll_fn(|context| {
            polls.fetch_add(1, Relaxed);
            future.as_mut().poll(context)
        }));
        (output, causing.join().unwrap())
    });
    assert!(idle_polls < 100, "it was polled {idle_polls} times");
    output
}

fn poll_once<F: Future>(future: std::pin::Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn a_probe_a_claim_and_a_message_of_unknown_length_are_awaited() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = &bed.pair();
        for len in PATHS {
            let send = |tag| move || drop(a.isend(*to_b, tag, pattern(tag, len)));
            assert!(poll_once(pin!(b.claim_async(Match::any()))).is_pending());
            assert_eq!(sleeps_until(send(1), b.probe_async(1)).unwrap().len, len);
            let claimed = sleeps_until(send(2), b.claim_async(2)).unwrap();
            assert_eq!((claimed.status().len, b.probe(2)), (len, Ok(None)));
            assert!(block_on(claimed.irecv(vec![0; len])).unwrap().bytes() == pattern(2, len));
            assert!(sleeps_until(send(3), b.irecv_vec::<u8>(3)).unwrap().buffer == pattern(3, len));
            assert!(block_on(b.irecv_vec::<u8>(Match::any())).unwrap().buffer == pattern(1, len));
        }
    });
}

#[test]
fn a_connect_and_a_peers_end_are_awaited_and_its_messages_stay() {
    on_each_device(|bed| {
        let (a, b) = (bed.open_a(|it| it), bed.open_b(|it| it));
        let address = b.address();
        _ = poll_once(pin!(a.connect_async(address)));
        let to_b = block_on(a.connect_async(address)).unwrap();
        let to_a = block_on(b.connect_async(a.address())).unwrap();
        (1..3).for_each(|tag| b.send(to_a, tag, &pattern(tag, 100)).unwrap());

        let never = a.probe_async(Match::tag(9).from_peer(to_b));
        let both = async { tokio::join!(a.departed(to_b), never) };
        let (ended, probed) = sleeps_until(move || drop(b), both);
        assert_lost(Err::<(), _>(ended), address);
        assert_lost(probed, address);
        assert_eq!(block_on(a.departed(to_b)), ended);

        let named = [to_b, a.peer(address).unwrap()];
        for (tag, peer) in (1..).zip(named) {
            let message = a.recv_vec::<u8>(Match::any().from_peer(peer)).unwrap();
            assert_eq!(message.buffer, pattern(tag, 100));
        }
        assert_lost(a.recv(Match::any().from_peer(a.peer(address).unwrap()), &mut []), address);
    });
}

#[test]
fn a_receive_from_a_peer_that_is_named_before_it_connects_waits_for_it() {
    on_each_device(|bed| {
        let (a, b) = (bed.open_a(|it| it), bed.open_b(|it| it));
        let receive = a.irecv_vec::<u8>(Match::any().from_peer(a.peer(b.address()).unwrap()));
        let send = || b.send(b.peer(a.address()).unwrap(), 1, b"hello").unwrap();
        assert_eq!(sleeps_until(send, receive).unwrap().buffer, b"hello");
    });
}

#[test]
fn a_peer_is_named_after_more_departures_than_are_remembered() {
    let [collector, worker, other] = [(); 3].map(|()| Endpoint::open().unwrap());
    let address = worker.address();
    worker.send(worker.connect(collector.address()).unwrap(), 1, b"result").unwrap();
    drop(worker);
    block_on(collector.departed(collector.peer(address).unwrap()));
    for _ in 0..1100 {
        collector.disconnect(collector.connect(other.address()).unwrap()).unwrap();
    }
    let from_worker = Match::any().from_peer(collector.peer(address).unwrap());
    assert_eq!(collector.recv_vec::<u8>(from_worker).unwrap().buffer, b"result");
}

#[test]
fn a_close_is_awaited_on_the_thread_that_must_also_receive() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = &bed.pair();
        drop(a.isend(*to_b, 1, pattern(1, PATHS[2])));
        assert!(poll_once(pin!(a.close_async(LONG))).is_pending());
        let receive = async { b.irecv_vec::<u8>(1).await };
        let (closed, ended, message) =
            block_on(async { tokio::join!(a.close_async(LONG), a.departed(*to_b), receive) });
        assert_eq!((closed, ended), (Ok(()), Error::Closed));
        assert!(message.unwrap().buffer == pattern(1, PATHS[2]));
        assert_eq!(block_on(a.probe_async(1)), Err(Error::Closed));
        assert_eq!(block_on(a.connect_async(b.address())), Err(Error::Closed));
    });
}

#[test]
fn an_awaited_close_runs_out_of_patience_without_spinning() {
    let (a, b) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
    let send = a.isend(a.connect(b.address()).unwrap(), 1, vec![0; PATHS[2]]);
    assert_eq!(sleeps_until(|| (), a.close_async(5 * MOMENT)), Err(Error::Timeout));
    assert_eq!(send.wait().unwrap_err().error(), Error::Closed);
}

#[tokio::test]
async fn owned_requests_are_spawned_and_keep_their_endpoint_open() {
    let (a, b) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
    let to_b = a.connect(b.address()).unwrap();
    let aborted = tokio::spawn(b.irecv(1, vec![0; 8]).into_owned());
    let spawned = tokio::spawn(b.irecv_vec::<f64>(1).into_owned());
    let [cancelled, moved] = [2, 2].map(|tag| b.irecv(tag, vec![0; 8]).into_owned());
    drop(b);
    tokio::task::yield_now().await;
    aborted.abort();
    assert!(aborted.await.is_err());
    assert!(!cancelled.test() && cancelled.cancel() && cancelled.wait_timeout(LONG));
    assert_eq!(cancelled.await.unwrap_err().error(), Error::Cancelled);

    let row = vec![0.5; PATHS[2]];
    let sent = tokio::spawn(a.isend_values(to_b, 1, row).into_owned()).await.unwrap();
    assert!(spawned.await.unwrap().unwrap().buffer == sent.unwrap().buffer);
    a.send(to_b, 2, b"thread").unwrap();
    assert_eq!(thread::spawn(|| moved.wait()).join().unwrap().unwrap().bytes(), b"thread");
    assert!(matches!(a.departed(to_b).await, Error::Peer { .. }));
}

fn listen(server: &Endpoint) -> Listener {
    server.listen(Service::port(0), 1).unwrap()
}

fn connected(client: &Endpoint, server: &Endpoint, listener: Listener) -> (Connection, Connection) {
    let host = server.host_addr().unwrap_or([127, 0, 0, 1].into());
    let destination = client.resolve_addr(host, listener.service().clone()).unwrap();
    let [calling, called] =
        [client, server].map(|it| it.domain().connection(Options::new()).unwrap());
    let accept = async { listener.next().await.unwrap().accept_async(&called, b"welcome").await };
    let both = async { tokio::join!(calling.connect_async(&destination, b"", LONG), accept) };
    assert_eq!(block_on(both), (Ok(()), Ok(())));
    assert_eq!(calling.private_data(), b"welcome");
    (calling, called)
}

#[test]
fn a_connections_messages_are_awaited_and_survive_dropped_futures() {
    on_each_device(|bed| {
        let pair @ Pair { a, b, .. } = &bed.pair();
        let (sender, receiver) = connected(a, b, on_host_b(|| listen(b)));
        let receive = || Box::pin(receiver.recv_async(usize::MAX));
        for len in PATHS {
            assert!(poll_once(pin!(receiver.recv_async(1))).is_pending());
            let mut receives = [(); 3].map(|()| receive());
            receives.iter_mut().for_each(|it| assert!(poll_once(it.as_mut()).is_pending()));
            for seed in [1, 2] {
                _ = poll_once(pin!(sender.send_async(&pattern(seed, len))));
            }
            pair.sync();
            // The third has no message of its own, and gets the oldest.
            let [first, second, third] = receives;
            drop((second, first));
            assert!(block_on(third).unwrap() == pattern(1, len));
            assert!(receiver.recv(len).unwrap() == pattern(2, len));

            let send = || block_on(sender.send_async(&pattern(3, len))).unwrap();
            assert!(sleeps_until(send, receive()).unwrap() == pattern(3, len));
        }
        assert_eq!(sleeps_until(|| sender.disconnect(), receive()), Err(Error::Disconnected));
    });
}

#[test]
fn a_connections_limit_holds_however_its_buffer_is_made() {
    let (a, b) = (Endpoint::open().unwrap(), Endpoint::open().unwrap());
    for limit in [10, 20_000] {
        let (sender, receiver) = connected(&a, &b, listen(&b));
        sender.send(&vec![1; limit + 1]).unwrap();
        let cut = block_on(receiver.recv_async(limit));
        assert!(matches!(cut, Err(Error::Truncated { len, .. }) if len == limit));
    }
    let listener = listen(&b);
    assert!(sleeps_until(|| b.close(LONG).unwrap(), listener.next()).is_none());
}

#[test]
fn errors_become_io_errors_with_their_kind_and_text() {
    #[track_caller]
    fn kind<T, E>(outcome: Result<T, E>) -> ErrorKind
    where
        E: Into<io::Error> + ToString,
    {
        let error = outcome.err().expect("it fails");
        let (text, error) = (error.to_string(), error.into());
        assert_eq!(error.to_string(), text);
        error.kind()
    }
    let (endpoint, gone) = (Endpoint::open().unwrap(), Endpoint::open().unwrap().address());
    let peer = endpoint.connect(endpoint.address()).unwrap();
    endpoint.send(peer, 1, b"long").unwrap();
    assert_eq!(kind(endpoint.irecv(1, vec![0; 1]).wait()), ErrorKind::InvalidData);
    assert_eq!(kind(endpoint.connect(gone)), ErrorKind::ConnectionRefused);
    assert_eq!(kind(endpoint.inject(peer, 1, &[0; 16_001])), ErrorKind::InvalidInput);
    assert_eq!(kind(tagwire::Buffer::shared(usize::MAX)), ErrorKind::OutOfMemory);
    assert_eq!(kind("nonsense".parse::<Address>()), ErrorKind::InvalidInput);
    assert_eq!(kind("nonsense".parse::<Key>()), ErrorKind::InvalidInput);
    let unknown = Config::default().device("nonsense");
    assert_eq!(kind(Endpoint::open_with(&unknown)), ErrorKind::InvalidInput);
    assert_eq!(kind(Err::<(), _>(ListenError::InUse(1))), ErrorKind::AddrInUse);
    assert_eq!(kind(Err::<(), _>(ConnectError::NoListener)), ErrorKind::ConnectionRefused);
    assert_eq!(kind(Err::<(), _>(ConnectError::Local(Error::Timeout))), ErrorKind::TimedOut);
    endpoint.close(Duration::ZERO).unwrap();
    let closed = io::Error::from(endpoint.irecv(1, vec![]).wait().unwrap_err());
    assert_eq!(closed.kind(), ErrorKind::NotConnected);
    assert_eq!(closed.downcast::<Error>().unwrap(), Error::Closed);
}
