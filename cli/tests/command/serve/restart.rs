//! A service that ends, or is stopped.

use tagwire::{Cause, Error};

use super::*;

#[test]
fn links_carry_on_across_restarts_and_nothing_is_lost() {
    const COUNT: u64 = 300;
    let message = |tag: u64| vec![tag as u8; [8, 3000, 70_000][tag as usize % 3]];
    let [near, far] = nics();
    let mut service = serve(&near);
    let (client, far) = (endpoint(&near, LONG), endpoint(&far, LONG));
    let to_far = client.connect(far.address()).unwrap();
    let to_client = far.connect(client.address()).unwrap();
    let mut sends = Vec::new();
    for tag in 0..COUNT {
        if tag % 100 == 50 {
            service.signal(if tag < 100 { Signal::TERM } else { Signal::KILL });
            service.process.wait().unwrap();
        } else if tag % 100 == 70 {
            service = serve(&near);
        }
        sends.push(client.isend(to_far, tag, message(tag)));
        sends.push(far.isend(to_client, tag, message(tag)));
        if tag % 100 == 99 {
            let mut bytes = vec![0; 70_000];
            for (tag, receiver) in (tag - 99..=tag).flat_map(|tag| [(tag, &client), (tag, &far)]) {
                let status = receiver.recv(tag, &mut bytes).unwrap();
                assert!(bytes[..status.len] == message(tag), "message {tag} has changed");
            }
        }
    }
    sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
}

#[test]
fn a_port_is_kept_for_its_owner_for_as_long_as_that_lives() {
    let [near, far] = nics();
    let service = serve(&near);
    let [mut late, dead] = [7000, 7001].map(|port| open(&format!("{near},port={port}")));
    drop(service);
    let _service = serve(&near);
    let (mut far, ports) = (open(&far), [late.local(), dead.local(), dead.local().with_port(9)]);
    assert!(try_open(&format!("{near},port=7000")).unwrap_err().contains("is in use"));
    ports.iter().for_each(|&port| send(&mut far, port, b"anyone?"));
    assert_eq!(gather(&mut far, 1), [Seen::Refused(ports[2])]);

    drop(dead);
    until(|| {
        ports[..2].iter().for_each(|&port| send(&mut far, port, b"anyone?"));
        let seen = poll(&mut far);
        assert!(!seen.contains(&Seen::Refused(ports[0])));
        seen.contains(&Seen::Refused(ports[1]))
    });
    until(|| {
        send(&mut far, ports[0], b"back?");
        !poll(&mut late).is_empty()
    });
}

#[test]
fn an_error_names_a_service_that_stays_away_and_a_later_one_is_found() {
    for signal in [Signal::KILL, Signal::STOP] {
        let [near, far] = nics();
        let service = serve(&near);
        let (client, far) = (endpoint(&near, Duration::from_secs(1)), endpoint(&far, LONG));
        let connect = || {
            let mut peer = None;
            until(|| {
                peer = client.connect(far.address()).ok();
                peer.is_some()
            });
            peer.unwrap()
        };
        let peer = connect();
        service.signal(signal);
        for error in [
            client.send_sync(peer, 0, b"").unwrap_err(),
            client.connect(far.address()).unwrap_err(),
        ] {
            assert!(matches!(error, Error::Peer { cause: Cause::Service, .. }), "{error}");
            assert!(error.to_string().contains("`tagwire serve`"));
        }
        drop(service);
        let _service = serve(&near);
        connect();
    }
}

#[test]
fn a_silent_peer_is_not_blamed_on_the_service() {
    let [near, far] = nics();
    let _service = serve(&near);
    let client = endpoint(&near, Duration::from_secs(1));
    let mut far = open(&far);
    let address = format!("{}/0001", far.local()).parse().unwrap();
    let connecting = std::thread::spawn(move || client.connect(address).unwrap_err());
    until(|| poll(&mut far).is_empty() && connecting.is_finished());
    assert!(matches!(connecting.join().unwrap(), Error::Peer { cause: Cause::Silent, .. }));
}

#[test]
fn an_endpoint_that_comes_between_two_services_waits_for_the_second() {
    let [near, _] = nics();
    let (first, _client) = (serve(&near), open(&near));
    drop(first);
    std::thread::scope(|scope| {
        let late = scope.spawn(|| open(&near));
        // Time enough to take the NIC, which would keep the service from starting.
        std::thread::sleep(Duration::from_millis(100));
        let (second, _late) = (serve(&near), late.join().unwrap());
        assert_eq!(second.holdings().0, 1);
    });
}

#[test]
fn a_service_that_nobody_waits_for_leaves_nothing() {
    let [near, _] = nics();
    let mut service = serve(&near);
    let sockets = Vec::from_iter(Folder::each(&near.parse().unwrap()).iter().map(Folder::socket));
    let exists = || sockets.iter().any(|socket| std::fs::exists(socket).unwrap_or(false));
    assert!(exists());
    service.signal(Signal::TERM);
    service.process.wait().unwrap();
    assert!(!exists());
}
