use std::time::Duration;

use tagwire_driver::Address;
use tagwire_driver::bus::Bus;
use tagwire_driver::context::{Cause, Contexts, Full, MAX_EAGER, MAX_PIO};
use tagwire_hw_emu::fabric::registers::EXPECTED_ENTRIES;
use tagwire_hw_emu::fabric::ring::{ALIGN, LAP};

use crate::station::*;

const LONG: Duration = Duration::from_secs(60);
/// More messages than a ring holds.
const WINDOW: u64 = LAP / ALIGN as u64;

pub fn messages_keep_their_order_on_both_paths_and_round_the_rings<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    let sizes = [0, 8, 24, 25, 300, MAX_PIO, MAX_PIO + 1, 16 << 10, 40_001, MAX_EAGER];
    for number in 0..300 {
        let payload = pattern(sizes[number % 10], number as u64);
        a.send_to(&mut b, number as u64, &payload);
    }
    run_until(&mut a, &mut b, |_, b| b.whole_messages() == 300);
    for (number, (header, _, bytes)) in (0..).zip(&b.record.messages) {
        assert_eq!(*header, [number, !number, 2, 3]);
        assert!(*bytes == pattern(sizes[number as usize % 10], number), "message {number}");
    }
    let stats = a.nic.stats();
    assert_eq!(
        (stats.pio.messages, stats.eager.messages, stats.rendezvous.messages),
        (180, 120, 0)
    );
    assert_eq!(stats.pio.bytes + stats.eager.bytes, 30 * sizes.iter().sum::<usize>() as u64);
}

pub fn every_header_arrives_whatever_the_payloads_before_it_held<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    let (link, plain) = (a.link(), 0xff00_0003_ffff_ffff);
    let forms = [[!0, plain, 0, 0], [!0, plain, !0, 0], [!0, !0, 0, 0], [0, 0, 0, 1], [0; 4]];
    let messages = Vec::from_iter((0..3000u64).map(|number| {
        // Each word would pass for a record in one of the first laps.
        let word = (number % 60 * LAP) << 34;
        let len = ((number * number % 1031) >> (number % 4 * 2)).min(MAX_PIO as u64) as usize;
        (forms[number as usize % 5], len, word.to_le_bytes().repeat(129)[..len].to_vec())
    }));
    for (count, (header, _, payload)) in (1..).zip(&messages) {
        a.nic.send_pio(link, header, payload.as_slice().into()).unwrap();
        // With the ring read dry each time, the reader looks at what the last lap left.
        b.nic.poll(&mut b.record);
        assert_eq!(b.record.messages.len(), count);
    }
    assert!(b.record.messages == messages && b.record.down.is_empty());
}

pub fn a_full_link_refuses_and_loses_nothing<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    let sent = a.fill();
    assert!((256..WINDOW).contains(&sent));
    assert_eq!(a.send(0, &[0; MAX_EAGER]), Err(Full));
    run_until(&mut a, &mut b, |_, b| b.messages.len() as u64 == sent);
    eventually(|| a.send(0, &[0; MAX_EAGER]).is_ok());
}

pub fn transfers_arrive_whole_between_private_and_shared_buffers<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    for len in [1, 4096, 100_001, (3 << 20) + 5] {
        for (shared_source, shared_sink) in
            [(false, false), (true, false), (false, true), (true, true)]
        {
            let (data, cookie) =
                (pattern(len, a.record.sent.len() as u64), a.record.sent.len() as u64);
            let ticket = b.nic.expect(b.link(), loan(&vec![0; len], shared_sink), cookie).unwrap();
            a.nic.send_expected(a.link(), ticket, loan(&data, shared_source), cookie).unwrap();
            run_until(&mut a, &mut b, |a, b| {
                a.sent.last() == Some(&(cookie, true)) && !b.placed.is_empty()
            });
            let (placed, sink, whole) = b.record.placed.pop().unwrap();
            assert!(
                placed == cookie && whole && sink.as_slice() == data,
                "{len} {shared_source} {shared_sink}"
            );
        }
    }
    assert_eq!(a.nic.stats().rendezvous.messages, 16);
}

pub fn a_poll_ends_between_a_message_and_bulk_data<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    let ticket = b.nic.expect(b.link(), loan(&[0; 100], false), 1).unwrap();
    a.send(0, b"answer me first").unwrap();
    a.nic.send_expected(a.link(), ticket, loan(&[7; 100], false), 1).unwrap();
    eventually(|| a.poll() && !a.record.sent.is_empty());
    for transfers in [0, 1] {
        assert!(b.poll());
        assert_eq!((b.record.messages.len(), b.record.placed.len()), (1, transfers));
    }
}

pub fn eager_messages_do_not_starve_a_transfer<B: Bus>(bus: fn() -> B) {
    let ((mut a, mut b), len) = (linked(bus), 100_000);
    let ticket = b.nic.expect(b.link(), loan(&vec![0; len], false), 1).unwrap();
    a.nic.send_expected(a.link(), ticket, loan(&vec![7; len], false), 1).unwrap();
    let rounds = (0..200).take_while(|_| {
        // More than the transfer's window, and less than the link's share.
        while a.nic.stats().eager.messages < b.record.messages.len() as u64 + 48 {
            a.send(0, &[0; 16 << 10]).unwrap();
        }
        a.poll();
        b.poll();
        b.record.placed.is_empty()
    });
    assert!(rounds.count() < 200);
}

pub fn a_transfer_that_fits_the_pool_ends_without_its_receiver<B: Bus>(bus: fn() -> B) {
    let ((mut a, mut b), data) = (linked(bus), pattern(768 << 10, 0));
    let ticket = b.nic.expect(b.link(), loan(&vec![0; data.len()], false), 1).unwrap();
    a.nic.send_expected(a.link(), ticket, loan(&data, false), 1).unwrap();
    eventually(|| a.poll() && a.record.sent == [(1, true)]);
    eventually(|| b.poll() && !b.record.placed.is_empty());
    assert!(b.record.placed[0].1.as_slice() == data);
}

pub fn progress_shows_only_while_the_receiver_takes_a_transfer<B: Bus>(bus: fn() -> B) {
    for shared in [false, true] {
        let (mut a, mut b) = linked(bus);
        let (link, data) = (a.link(), pattern(4 << 20, 0));
        assert_eq!(a.nic.transfer_progress(link), 0);
        let ticket = b.nic.expect(b.link(), loan(&data, false), 1).unwrap();
        a.nic.send_expected(link, ticket, loan(&data, shared), 2).unwrap();
        let started = a.nic.transfer_progress(link);
        (0..32).for_each(|_| _ = a.poll());
        let stalled = a.nic.transfer_progress(link);
        // References all leave at the start.
        assert!(started != 0 && stalled != 0 && (stalled == started) == shared);

        a.fill();
        b.send(0, &[]).unwrap();
        eventually(|| a.poll() && a.record.messages.len() == 1);
        assert_eq!(a.nic.transfer_progress(link), stalled);

        eventually(|| {
            b.poll();
            a.poll();
            a.nic.transfer_progress(link) != stalled
        });
        run_until(&mut a, &mut b, |a, _| !a.sent.is_empty());
        assert_eq!(a.nic.transfer_progress(link), 0);
    }
}

pub fn a_pulled_transfer_is_whole_only_once_its_sender_confirms_it<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    // The second and the fourth transfer of a length are trials of the method that seems slower.
    for (cookie, is_withdrawn) in [(0, false), (1, true), (2, false), (3, false)] {
        let data = pattern(3 << 19, cookie);
        let ticket = b.nic.expect(b.link(), vec![0; data.len()].into(), cookie).unwrap();
        a.nic.send_expected(a.link(), ticket, data.clone().into(), cookie).unwrap();
        while b.poll() {}
        assert!(b.record.placed.is_empty());
        if is_withdrawn {
            a.nic.withdraw(a.link(), cookie).unwrap();
        }
        run_until(&mut a, &mut b, |_, b| !b.placed.is_empty());
        let (_, sink, whole) = b.record.placed.pop().unwrap();
        assert_eq!(whole, !is_withdrawn);
        // The withdrawn one came though its sender never polled, unless a filter forbids pulls.
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        assert_eq!(sink.as_slice() == data, whole || !status.contains("Seccomp:\t2"));
    }
}

pub fn a_revoked_sink_is_never_written<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    for (cookie, shared) in [(0, false), (1, true)] {
        let zeros = vec![0; 2 << 20];
        let ticket = b.nic.expect(b.link(), loan(&zeros, shared), cookie).unwrap();
        let sink = b.nic.revoke(b.link(), cookie).unwrap();
        // This takes the same entry, in its next generation.
        b.nic.expect(b.link(), loan(&zeros, shared), 9).unwrap();
        a.nic.send_expected(a.link(), ticket, pattern(zeros.len(), 0).into(), cookie).unwrap();
        run_until(&mut a, &mut b, |a, _| a.sent.contains(&(cookie, true)));
        a.send_to(&mut b, 0, &[]);
        run_until(&mut a, &mut b, |_, b| b.messages.len() as u64 > cookie);
        assert!(b.record.placed.is_empty());
        assert!(sink.as_slice() == zeros && b.nic.revoke(b.link(), 9).unwrap().as_slice() == zeros);
    }
}

pub fn a_withdrawn_transfer_is_not_whole<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    for shared in [false, true] {
        let data = pattern(4 << 20, 0);
        let ticket = b.nic.expect(b.link(), loan(&data, false), 1).unwrap();
        a.nic.send_expected(a.link(), ticket, loan(&data, shared), 2).unwrap();
        a.poll();
        assert_eq!(a.nic.withdraw(a.link(), 2).unwrap().len(), data.len());
        run_until(&mut a, &mut b, |_, b| !b.placed.is_empty());
        assert!(!b.record.placed.pop().unwrap().2);
        assert!(a.record.sent.is_empty() && a.record.down.is_empty() && b.record.down.is_empty());
    }
}

pub fn the_table_of_expected_receives_fills_and_empties<B: Bus>(bus: fn() -> B) {
    let (_a, mut b) = linked(bus);
    for cookie in 0..EXPECTED_ENTRIES as u64 {
        b.nic.expect(b.link(), vec![0].into(), cookie).unwrap();
    }
    let refused = b.nic.expect(b.link(), vec![7].into(), 100).unwrap_err();
    assert_eq!(refused.as_slice(), [7]);
    b.nic.revoke(b.link(), 3).unwrap();
    b.nic.expect(b.link(), refused, 100).unwrap();
}

pub fn a_signal_stops_a_sender_within_one_window<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    b.nic.set_signal(b.link(), 5);
    let sent = a.fill();
    run_until(&mut a, &mut b, |_, b| b.messages.len() as u64 == sent);
    // With all its credit back, it still refuses until the signal has been read.
    assert!(sent <= WINDOW && a.fill() == 0);
    eventually(|| a.nic.signal(a.link()) == 5);
    eventually(|| a.send(0, &[]).is_ok());
}

pub fn a_signal_shows_at_once_and_outlives_its_link<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    a.fill();
    a.nic.set_signal(a.link(), 5);
    assert_eq!(b.nic.signal(b.link()), 5);
    a.nic.set_signal(a.link(), 6);
    drop(a);
    eventually(|| b.poll() && !b.record.down.is_empty());
    assert_eq!(b.nic.signal(b.link()), 6);
}

pub fn crossing_connects_make_one_link<B: Bus>(bus: fn() -> B) {
    for _ in 0..8 {
        let (mut a, mut b) = (Station::new(bus(), 1), Station::new(bus(), 1));
        let links =
            (a.nic.connect(b.nic.address()).unwrap(), b.nic.connect(a.nic.address()).unwrap());
        run_until(&mut a, &mut b, |a, b| !a.up.is_empty() && !b.up.is_empty());
        a.send(1, &[1]).and(b.send(2, &[2])).unwrap();
        run_until(&mut a, &mut b, |a, b| a.messages.len() == 1 && b.messages.len() == 1);
        assert_eq!(a.record.up, [(links.0, b.nic.address())]);
        assert_eq!(b.record.up, [(links.1, a.nic.address())]);
        assert_eq!(a.nic.connect(Address::new(b.nic.address().socket(), 0)), Ok(links.0));
        assert!(a.record.down.is_empty() && b.record.down.is_empty());
    }
}

pub fn closing_delivers_what_was_sent_and_returns_buffers<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    b.nic.expect(b.link(), vec![3; 100].into(), 7).unwrap();
    let sent = a.fill();
    drop(a);
    eventually(|| b.poll() && !b.record.down.is_empty());
    assert_eq!(b.record.down, [(b.link(), Cause::Closed)]);
    assert_eq!(b.record.messages.len() as u64, sent);
    assert!(matches!(&b.record.placed[..], [(7, sink, false)] if sink.as_slice() == [3; 100]));
    assert_eq!(b.send(0, &[]), Err(Full));
}

pub fn an_absent_port_or_another_job_is_refused_at_once<B: Bus>(bus: fn() -> B) {
    let (mut a, other_job) = (Station::new(bus(), 1), Station::new(bus(), 2));
    assert_eq!(a.nic.connect(fresh_address()), Err(Cause::NotOnThisHost));
    assert_eq!(a.nic.connect(other_job.nic.address()), Err(Cause::NotOnThisHost));
    assert!(Cause::NotOnThisHost.to_string().contains("TAGWIRE_DEVICE"));
}

pub fn an_armed_port_wakes_for_a_packet_and_for_credit<B: Bus>(bus: fn() -> B) {
    let (mut a, mut b) = linked(bus);
    let sleep = |station: &mut Station<B>| {
        eventually(|| {
            station.nic.arm();
            !station.poll() && !station.is_readable(Duration::from_millis(5))
        });
    };
    sleep(&mut b);
    let sent = a.fill();
    assert!(b.is_readable(LONG));

    sleep(&mut a);
    eventually(|| b.poll() && b.record.messages.len() as u64 == sent);
    assert!(a.is_readable(LONG));
}
