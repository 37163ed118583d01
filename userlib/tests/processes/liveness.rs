//! Across a network, telling the dead from the busy.

use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tagwire::connection::{ConnectError, Options, Service};
use tagwire::{Address, Cause, Config, Endpoint, Error, Match};

use crate::child::{UDP, program};
use crate::common::{MOMENT, assert_lost, eventually, pattern};

const TIMEOUT: Duration = Duration::from_millis(700);

#[test]
fn a_dead_or_stopped_peer_fails_within_the_set_time() {
    let mut program = program(|parent| {
        let _joined = parent.join();
        parent.hear();
    });
    (program.device, program.timeout) = (UDP.to_owned(), TIMEOUT);
    let endpoint = program.open();
    let [(mut dead, to_dead), (stopped, to_stopped)] = [(); 2].map(|()| program.meet(&endpoint));
    // With nothing in flight, only the endpoint's own probes can find out.
    let [from_dead, from_stopped] =
        [to_dead, to_stopped].map(|peer| endpoint.irecv(Match::any().from_peer(peer), vec![]));
    dead.kill();
    stopped.stop();
    let start = Instant::now();
    assert_lost(from_dead.wait(), to_dead.address());
    let silent = Error::Peer { address: to_stopped.address(), cause: Cause::Silent };
    assert_eq!(from_stopped.wait().unwrap_err().error(), silent);
    assert!(start.elapsed() < TIMEOUT + Duration::from_secs(1), "{:?}", start.elapsed());
}

#[test]
fn whatever_waits_on_a_killed_peer_hears_of_it_long_before_a_keep_alive_would_tell() {
    let mut program = program(|parent| {
        let (endpoint, peer) = parent.join();
        endpoint.send_sync(peer, 1, b"").unwrap();
        parent.say(0);
        parent.hear();
    });
    (program.device, program.timeout) = (UDP.to_owned(), Duration::from_secs(60));
    let (endpoint, start) = (program.open(), Instant::now());
    let [awaited, probed, unnamed] = [(); 3].map(|()| {
        let (mut child, peer) = program.meet(&endpoint);
        endpoint.recv(1, &mut []).unwrap();
        child.line.hear();
        child.kill();
        peer
    });
    let [receive, _any] = [Match::any().from_peer(awaited), Match::any()]
        .map(|wanted| endpoint.irecv(wanted, vec![]));
    assert_lost(
        endpoint.wait_probe(Match::any().from_peer(probed), Duration::MAX),
        probed.address(),
    );
    assert_lost(receive.wait(), awaited.address());
    let lost = Error::Peer { address: unnamed.address(), cause: Cause::Lost };
    eventually(|| endpoint.take_error() == Some(lost));
    assert!(start.elapsed() < Duration::from_secs(19), "{:?}", start.elapsed());
}

#[test]
fn a_connect_lasts_for_its_callers_time_and_not_for_the_timeout() {
    let silent = UdpSocket::bind("127.0.0.1:0").unwrap();
    let SocketAddr::V4(socket) = silent.local_addr().unwrap() else { unreachable!() };
    for timeout in [TIMEOUT / 2, Duration::MAX] {
        let config = Config::default().device(UDP).local(false).timeout(timeout);
        let endpoint = Endpoint::open_with(&config).unwrap();
        let peer = endpoint.start_connect(Address::new(socket, 1)).unwrap();
        let start = Instant::now();
        let error = endpoint.wait_connected(peer, TIMEOUT).unwrap_err();
        assert!(matches!(error, Error::Timeout | Error::Peer { cause: Cause::Silent, .. }));
        assert!(start.elapsed() >= TIMEOUT);

        let connection = endpoint.domain().connection(Options::new()).unwrap();
        let destination = endpoint.resolve("127.0.0.1", Service::port(socket.port())).unwrap();
        let start = Instant::now();
        assert_eq!(connection.connect(&destination, b"", TIMEOUT), Err(ConnectError::Timeout));
        assert!(start.elapsed() >= TIMEOUT);
        assert_eq!(endpoint.close(20 * TIMEOUT), Ok(()), "the silent peer is owed nothing");
    }
}

#[test]
fn a_peer_that_stays_away_for_many_timeouts_is_not_taken_for_dead() {
    let mut program = program(|parent| {
        let (endpoint, peer) = parent.join();
        thread::sleep(5 * TIMEOUT);
        let got = endpoint.irecv(1, vec![0; 1 << 20]).wait().unwrap();
        endpoint.send(peer, 2, got.bytes()).unwrap();
    });
    (program.device, program.timeout) = (UDP.to_owned(), TIMEOUT);
    let endpoint = program.open();
    let (child, peer) = program.meet(&endpoint);
    endpoint.send(peer, 1, &pattern(1, 1 << 20)).unwrap();
    assert!(endpoint.irecv(2, vec![0; 1 << 20]).wait().unwrap().bytes() == pattern(1, 1 << 20));
    child.finish();
}

/// The datagrams that the kernel has had no room for at `socket`.
fn drops(socket: SocketAddrV4) -> u64 {
    let name = format!(": {:08X}:{:04X} ", u32::from_ne_bytes(socket.ip().octets()), socket.port());
    let table = fs::read_to_string("/proc/net/udp").unwrap();
    let line = table.lines().find(|line| line.contains(&name));
    // The table skips lines if it changes while it is read.
    line.map_or_else(|| drops(socket), |it| it.split_whitespace().last().unwrap().parse().unwrap())
}

#[test]
fn a_lost_burst_is_sent_again_while_its_sender_is_away() {
    let mut program = program(|parent| {
        let (endpoint, _) = parent.join();
        for number in 0..20 {
            assert_eq!(endpoint.recv(Match::any(), &mut [0; 100]).unwrap().tag.low, number);
        }
        parent.say(0);
    });
    program.device = UDP.to_owned();
    let endpoint = program.open();
    let (child, peer) = program.meet(&endpoint);
    // Fills the stopped child's socket, so that the kernel drops what comes next.
    child.stop();
    let (filler, socket) = (UdpSocket::bind("127.0.0.1:0").unwrap(), peer.address().socket());
    for len in [60_000, 1] {
        let before = drops(socket);
        let mut tries = 0..200;
        assert!(tries.any(|_| {
            (0..20).for_each(|_| _ = filler.send_to(&vec![0; len], socket).unwrap());
            drops(socket) > before
        }));
    }
    let before = drops(socket);
    (0..20).for_each(|number| endpoint.send(peer, number, &[0; 100]).unwrap());
    eventually(|| drops(socket) > before);
    child.resume();
    child.line.hear();
    assert!(endpoint.stats().network.retransmitted > 0);
    child.finish();
}

#[test]
fn a_process_that_closes_and_exits_has_delivered() {
    let message = |number: u64| pattern(number, if number == 100 { 500_000 } else { 5000 });
    let mut program = program(|parent| {
        let (endpoint, peer) = parent.join();
        (0..200).for_each(|number| drop(endpoint.isend(peer, number, message(number))));
    });
    let wire = format!("emu-eth,wire={:x},drop=10%", tagwire_os::random().unwrap());
    for device in ["emu", UDP, &wire] {
        program.device = device.to_owned();
        let endpoint = program.open();
        let (child, _) = program.meet(&endpoint);
        thread::sleep(MOMENT);
        let long = endpoint.irecv(100, vec![0; 500_000]);
        child.finish();
        assert!(long.wait().unwrap().bytes() == message(100));
        for number in (0..200).filter(|&number| number != 100) {
            let got = endpoint.irecv(Match::any(), vec![0; 5000]).wait().unwrap();
            assert!(got.bytes() == message(number), "{device}: message {number}");
        }
    }
}

#[test]
fn a_link_that_comes_back_in_time_loses_nothing() {
    let mut program = program(|parent| {
        let ((endpoint, peer), mut bytes) = (parent.join(), vec![0; 100_000]);
        while let Ok(status) = endpoint.recv(Match::any().from_peer(peer), &mut bytes) {
            endpoint.send(peer, status.tag, &bytes).unwrap();
        }
    });
    program.device = format!("emu-eth,wire={:x}", tagwire_os::random().unwrap());
    let child = program.start();
    program.device += ",outage=200ms..700ms";
    let (endpoint, start) = (program.open(), Instant::now());
    let (peer, mut bytes) = (child.line.meet(&endpoint), vec![0; 100_000]);
    for round in (0..).take_while(|&round| round < 3 || start.elapsed().as_millis() < 800) {
        endpoint.send(peer, round, &pattern(round, 100_000)).unwrap();
        endpoint.recv(round, &mut bytes).unwrap();
        assert!(bytes == pattern(round, 100_000));
    }
    drop(endpoint);
    child.finish();
}
