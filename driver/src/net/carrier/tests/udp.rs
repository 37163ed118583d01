use std::net::{Ipv4Addr, UdpSocket};

use super::*;
use crate::net::carrier::MAX_PAYLOAD;
use crate::net::carrier::udp::UdpCarrier;

/// An address where nothing listens while the socket lives: it has the port only for its peer.
fn closed_port() -> (UdpSocket, Locator) {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    socket.connect(address).unwrap();
    (socket, address.into())
}

#[test]
fn keeps_payloads_whole() {
    let (mut a, mut b) = (open("udp:127.0.0.1"), open("udp:lo"));
    assert_eq!(b.local().ip(), Ipv4Addr::LOCALHOST);
    assert_eq!(a.max_payload(b.local().ip()), MAX_PAYLOAD);
    keeps_bytes_and_boundaries(&mut a, &mut b);
    keeps_bytes_and_boundaries(&mut a, &mut open("udp:LO,offload=off"));
}

#[test]
fn trains_and_refusals_come_whole_at_every_stage_of_sparse_traffic() {
    let (mut a, mut b, (_guard, dead)) = (open("udp:lo"), open("udp:lo"), closed_port());
    for (singles, empty_looks) in [(63, 1), (70, 1), (70, 2), (200, 3)] {
        for train in [&[100; 3][..], &[100; 40], &[1400; 20], &[60_000, 9]] {
            (0..singles).for_each(|_| deliver(&mut a, &mut b, &[9]));
            (0..empty_looks).for_each(|_| assert_eq!(poll(&mut b), []));
            deliver(&mut a, &mut b, train);
        }
    }
    for _ in 0..70 {
        deliver(&mut a, &mut b, &[9]);
        assert_eq!(poll(&mut b), []);
    }
    assert_eq!(b.send(&[datagram(dead, b"hello")]), 1);
    assert_eq!(gather(1, || poll(&mut b)), [hint(Fate::Refused, dead, b"hello")]);
    wakes_only_when_armed(&mut a, &mut b);
}

#[test]
fn is_quiet_unless_armed() {
    wakes_only_when_armed(&mut open("udp:lo"), &mut open("udp:lo"));
}

#[test]
fn a_refusal_names_its_destination_and_costs_others_nothing() {
    let (mut a, mut b, (_guard, dead)) = (open("udp:lo"), open("udp:lo"), closed_port());
    let batch = [dead, b.local()].map(|to| datagram(to, b"hello")).repeat(10);
    assert_eq!(a.send(&batch), 20);
    assert_eq!(gather(10, || poll(&mut b)).len(), 10);
    assert_eq!(gather(1, || poll(&mut a)), [hint(Fate::Refused, dead, b"hello")]);

    a.arm();
    assert_eq!(a.send(&batch[..2]), 2);
    assert!(is_readable(&a, PATIENCE));
    assert_eq!(gather(1, || poll(&mut a)), [hint(Fate::Refused, dead, b"hello")]);
    a.arm();
    assert!(!is_readable(&a, Duration::ZERO));
}

#[test]
fn a_payload_that_udp_cannot_carry_is_lost_alone() {
    let (mut a, mut b) = (open("udp:lo"), open("udp:lo"));
    let long = vec![0; MAX_PAYLOAD + 100];
    assert_eq!(a.send(&[datagram(b.local(), &long), datagram(b.local(), b"next")]), 2);
    assert_eq!(gather(1, || poll(&mut b)), [Seen::Payload(a.local(), b"next".to_vec())]);
}

#[test]
fn a_wrong_name_says_what_would_do() {
    for name in ["udp:no such nic", "udp:0.0.0.0", "udp:224.0.0.1", "udp:192.0.2.213"] {
        assert!(refusal(name).contains("lo (127.0.0.1)"), "{name}");
    }
    assert!(refusal("udp:lo,port=70000").contains("65535"));
    assert!(refusal("udp:lo,ip=1").contains("one of port"));
    let holder = open("udp:lo");
    assert!(refusal(&format!("udp:lo,port={}", holder.local().port())).contains("is in use"));
}

#[test]
fn an_mtu_shortens_payloads_and_never_lengthens_them() {
    let longest = |name| open(name).max_payload([127, 0, 0, 1].into());
    assert_eq!((longest("udp:lo,mtu=1400"), longest("udp:lo,mtu=9k")), (1372, 8972));
    assert_eq!(longest("udp:lo,mtu=65536"), longest("udp:lo"));
    assert!(refusal("udp:lo,mtu=500").contains("576"));
}

#[test]
fn records_both_directions() {
    let frames = captured(|capture| {
        let (mut a, mut b) = (UdpCarrier::open("lo", 0, true, capture).unwrap(), open("udp:lo"));
        deliver(&mut a, &mut b, &[9, 9]);
        deliver(&mut b, &mut a, &[700]);
    });
    let payloads: Vec<_> = frames.iter().map(|frame| &frame[42..]).collect();
    assert_eq!(payloads, [pattern(0, 9), pattern(1, 9), pattern(0, 700)]);
    assert_eq!(frames[0][12..18], [8, 0, 0x45, 2, 0, 37]);
}

#[test]
fn a_port_may_follow_the_address() {
    let holder = open("udp:localhost");
    let (address, port) = (holder.local(), holder.local().port());
    assert!(refusal(&format!("udp:{address}")).contains(&format!("{address} is in use")));
    assert!(refusal(&format!("udp:{address},port={}", port ^ 1)).contains("no other port"));
}
