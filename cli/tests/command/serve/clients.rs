//! Clients that are greedy, stopped, killed or scribbling.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicU64, Ordering::Release};

use tagwire_driver::net::carrier::service::messages::Request;
use tagwire_driver::net::carrier::service::ring::{self, Producer};
use tagwire_driver::net::carrier::service::rings::{FILE_LEN, RECEIVE_AT, TRANSMIT};
use tagwire_os::{Channel, Received, wait_readable};

use super::*;

#[test]
fn a_client_sees_no_others_packets_and_sends_only_from_its_own_port() {
    let [near, far] = nics();
    let _service = serve(&near);
    let (mut victim, mut far, spy) = (open(&near), open(&far), Raw::ask(&near, 7000, 0).unwrap());
    deliver(&mut victim, &mut far, b"a secret");
    deliver(&mut far, &mut victim, b"a secret");
    let memory = spy.attachment.memory.region();
    assert_eq!(memory.len(), FILE_LEN);
    assert!(!memory.view().to_vec().windows(8).any(|bytes| bytes == b"a secret"));

    // A record has one free field, and a payload could pass for a header.
    let port = victim.local().port();
    let (mut producer, forged) = (Producer::<TRANSMIT>::default(), port.to_be_bytes().repeat(30));
    assert!(producer.push(memory, far.local(), u32::from(port) * 0x1_0001, forged[..].into()));
    producer.publish(memory);
    spy.attachment.doorbell.raise();
    assert_eq!(gather(&mut far, 1), [Seen::Payload(spy.local, forged)]);
}

#[test]
fn a_greedy_client_gets_no_more_than_its_turn() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut greedy, mut modest, mut far) = (open(&near), open(&near), open(&far));
    deliver(&mut modest, &mut far, b"hello");
    let datagram = Datagram { to: far.local(), payload: b"packet" };
    all_at_once(&service, || {
        assert_eq!(greedy.send(&[datagram; 900]) + modest.send(&[datagram; 96]), 996);
    });
    let modests = Seen::Payload(modest.local(), b"packet".to_vec());
    let last = gather(&mut far, 996).iter().rposition(|seen| *seen == modests).unwrap();
    assert!(last < 3 * 96, "{last} packets went ahead of its 96th");
}

#[test]
fn a_packet_that_has_no_known_way_takes_a_whole_turn() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut costly, mut modest, mut far) = (open(&near), open(&near), open(&far));
    deliver(&mut modest, &mut far, b"hello");
    let datagram = Datagram { to: far.local(), payload: b"packet" };
    all_at_once(&service, || {
        costly.send(&[Datagram { to: "192.0.2.9:9".parse().unwrap(), ..datagram }; 8]);
        assert_eq!(costly.send(&[datagram]) + modest.send(&[datagram; 96]), 97);
    });
    assert_eq!(gather(&mut far, 97)[96], Seen::Payload(costly.local(), b"packet".to_vec()));
}

#[test]
fn a_scribbler_is_cut_off_and_harms_nobody() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut bystander, mut far) = (open(&near), open(&far));
    deliver(&mut bystander, &mut far, b"before");
    let before = service.holdings().0;
    for (port, tail) in (7000..).zip([1, 64, u64::MAX]) {
        let scribbler = Raw::ask(&near, port, 0).unwrap();
        let memory = scribbler.attachment.memory.region();
        memory.write(RECEIVE_AT, &[0xff; ring::RECORDS][..]);
        send(&mut far, scribbler.local, b"into a ring that makes no sense");
        deliver(&mut far, &mut bystander, b"meanwhile");
        memory.write(ring::RECORDS, &[0xff; 64][..]);
        memory.atomic::<AtomicU64>(ring::TAIL).store(tail, Release);
        scribbler.attachment.doorbell.raise();
        until(|| service.holdings().0 == before);
        assert_eq!(wait_readable([scribbler.call.as_fd()], Some(LONG)), [true]);
        assert!(memory.view().to_vec() == vec![0; FILE_LEN], "its memory has not come back");
        drop(open(&format!("{near},port={port}")));
        deliver(&mut bystander, &mut far, b"after");
    }
}

#[test]
fn a_stopped_client_holds_nobody_up_and_a_killed_one_leaves_nothing() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut bystander, mut far) = (open(&near), open(&far));
    deliver(&mut far, &mut bystander, b"before");
    // Its NIC may still be taking in the other's cable.
    let mut before = service.holdings();
    until(|| std::mem::replace(&mut before, service.holdings()) == before);
    let mut listen = tagwire("perf --listen");
    listen.env("TAGWIRE_DEVICE", format!("{near},port=7000")).env("TAGWIRE_SECURITY", "off");
    let client = Running::start(listen.stderr(Stdio::null()));
    let port = bystander.local().with_port(7000);
    client.signal(Signal::STOP);
    // Three times what its ring holds.
    for _ in 0..64 {
        assert_eq!(far.send(&[Datagram { to: port, payload: &[0; 1472] }; 32]), 32);
        deliver(&mut far, &mut bystander, b"meanwhile");
    }
    drop(client);
    until(|| service.holdings().0 == before.0 && service.holdings().1 <= before.1);
    send(&mut far, port, b"too late");
    assert_eq!(gather(&mut far, 1), [Seen::Refused(port)]);
    deliver(&mut far, &mut open(&format!("{near},port=7000")), b"for its next owner alone");
}

#[test]
fn what_a_client_sent_before_it_closed_still_leaves() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut client, mut far) = (open(&near), open(&far));
    deliver(&mut client, &mut far, b"hello");
    service.signal(Signal::STOP);
    assert_eq!(client.send(&[Datagram { to: far.local(), payload: b"goodbye" }; 200]), 200);
    drop(client);
    service.signal(Signal::CONT);
    gather(&mut far, 200);
}

#[test]
fn clients_that_flood_another_leave_room_for_the_network() {
    let [near, far] = nics();
    let _service = serve(&near);
    let (mut flooder, mut victim, mut far) = (open(&near), open(&near), open(&far));
    deliver(&mut far, &mut victim, b"hello");
    (0..1000).for_each(|_| send(&mut flooder, victim.local(), &[0; 1472]));
    deliver(&mut flooder, &mut far, b"that was all");
    (0..100).for_each(|_| send(&mut far, victim.local(), &[1; 1472]));
    deliver(&mut far, &mut flooder, b"that was all");
    let (mut count, wanted) = (0, Seen::Payload(far.local(), vec![1; 1472]));
    until(|| {
        count += poll(&mut victim).iter().filter(|seen| **seen == wanted).count();
        count == 100
    });
}

#[test]
fn a_nic_that_sends_nothing_holds_up_no_packets_between_clients() {
    let [near, far] = nics();
    let _service = serve(&format!("{near},ring=64,misbehave=stall,after=20"));
    let (mut sender, mut receiver, mut far) = (open(&near), open(&near), open(&far));
    deliver(&mut sender, &mut far, b"hello");
    assert_eq!(sender.send(&[Datagram { to: far.local(), payload: b"stuck" }; 500]), 500);
    deliver(&mut sender, &mut receiver, b"behind those");
}

#[test]
fn a_client_cannot_shrink_its_rings_under_the_service() {
    let [near, _] = nics();
    let _service = serve(&near);
    let channel = Folder::each(&near.parse().unwrap())
        .iter()
        .find_map(|it| Channel::connect(&it.socket()).ok())
        .unwrap();
    channel.send(&[0; size_of::<Request>()], &[]).unwrap();
    let mut fds = Vec::new();
    until(|| {
        if let Received::Record(_, received) = channel.receive(&mut [0; 256]).unwrap() {
            fds = received;
        }
        !fds.is_empty()
    });
    assert_eq!(rustix::fs::ftruncate(&fds[0], 0), Err(rustix::io::Errno::PERM));
}
