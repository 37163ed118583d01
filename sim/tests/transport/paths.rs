//! Paths that are shared, long, narrow or briefly broken. Virtual time does not depend on the
//! machine's load, so these can assert a speed.

use tagwire_driver::context::{Awaited, Cause, Contexts, MAX_EAGER};
use tagwire_sim::paths::{cramped, shallow};
use tagwire_sim::stream::{Path, contest};
use tagwire_sim::{Conditions, MILLISECOND};

use crate::log::Told::{Down, Message, Up};
use crate::log::{LINK, SECOND, Scene, TIMEOUT, send};

#[test]
fn beside_cubic_each_keeps_a_quarter_of_the_link() {
    for (megabits, round_trip, span) in [(100, 10, 2), (20, 50, 8)] {
        let path = shallow(megabits, round_trip * MILLISECOND);
        let outcome = contest(1, path, Path::Eager, (1, 1), span * SECOND);
        let least = outcome.ours[0].min(outcome.tcp[0]);
        assert!(least > megabits as f64 / 4000.0, "{round_trip} ms: {outcome:?}");
    }
}

#[test]
fn alone_behind_a_short_queue_few_packets_are_dropped() {
    for (megabits, round_trip, span) in [(100, 10, 1), (20, 50, 6)] {
        let path = shallow(megabits, round_trip * MILLISECOND);
        let [ours, cubic] =
            [(1, 0), (0, 1)].map(|flows| contest(1, path, Path::Eager, flows, span * SECOND));
        assert!(ours.dropped < 0.01 && ours.ours[0] > 0.85 * cubic.tcp[0], "{ours:?}, {cubic:?}");
    }
}

#[test]
fn a_crowd_at_a_small_queue_drops_no_more_than_twice_what_cubic_does() {
    let [ours, cubic] =
        [(16, 0), (0, 16)].map(|flows| contest(1, cramped(100), Path::Short, flows, SECOND));
    assert!(ours.dropped < 2.0 * cubic.dropped, "{ours:?}, {cubic:?}");
    assert!(ours.ours.iter().sum::<f64>() > 0.085, "{ours:?}");
}

#[test]
fn none_of_256_senders_starves() {
    let shares = contest(1, Conditions::default(), Path::Short, (256, 0), 20 * MILLISECOND).ours;
    let mean = shares.iter().sum::<f64>() / 256.0;
    assert!(mean > 0.85 * 25.0 / 256.0 && shares.iter().all(|&one| one > mean / 4.0), "{shares:?}");
}

#[test]
fn windows_credit_and_buffers_grow_with_the_path() {
    // It holds 3 MB, which is more than any of them allows on a short path.
    let long = shallow(500, 50 * MILLISECOND);
    let conditions = Conditions { mtu: 9000, ..long };
    for path in [Path::Short, Path::Rendezvous] {
        let outcome = contest(1, conditions, path, (1, 0), 3 * SECOND / 2);
        assert!(outcome.ours[0] > 0.33, "{path:?}: {outcome:?}");
    }
}

#[test]
fn marks_take_the_place_of_drops() {
    let deep = Conditions { buffer: 120_000, ..cramped(100) };
    let [dropping, marking] = [usize::MAX, 30_000]
        .map(|marking| contest(1, Conditions { marking, ..deep }, Path::Short, (2, 0), SECOND));
    assert!(dropping.dropped > 0.0 && marking.dropped == 0.0, "{dropping:?}, {marking:?}");
    assert!(marking.ours.iter().sum::<f64>() > 0.09, "{marking:?}");
}

/// Sends long messages until one packet of `longest` bytes after another crosses the link.
fn assert_packets_settle_at(scene: &mut Scene, longest: usize) {
    let mut seen = 0;
    for word in 0..40 {
        scene.ends[0]
            .send_eager(LINK, &[word, 0, 0, 0], vec![0; MAX_EAGER / 8][..].into())
            .unwrap();
        seen = scene.world.in_transit().iter().map(|sent| sent.bytes.len()).max().unwrap_or(0);
        scene.run(50 * MILLISECOND);
        assert_eq!(scene.told(1), [Message(word)]);
    }
    assert!((longest - 8..=longest).contains(&seen), "{seen} bytes, where {longest} fit");
}

#[test]
fn a_path_that_narrows_with_no_icmp_is_probed_and_so_is_one_that_widens_again() {
    for mtu in [1400, 1280, 700] {
        let mut scene = Scene::linked();
        scene.world.change(|conditions| conditions.black_hole = mtu);
        assert_packets_settle_at(&mut scene, mtu - 28);
        scene.world.change(|conditions| conditions.black_hole = usize::MAX);
        scene.run(600 * SECOND);
        assert_packets_settle_at(&mut scene, 1472);
    }
}

#[test]
fn a_brief_run_of_refusals_ends_no_link_and_a_long_one_does() {
    let mut scene = Scene::linked();
    for word in 0..5 {
        scene.world.change(|conditions| conditions.rejects = true);
        send(&mut scene.ends[0], LINK, word).unwrap();
        scene.run(SECOND / 2);
        scene.world.change(|conditions| conditions.rejects = false);
        scene.run(SECOND / 2);
        assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![Message(word)]));
    }
    for phase in 0..15 {
        let mut scene = Scene::linked();
        scene.run(phase * SECOND / 10);
        scene.world.change(|conditions| conditions.rejects = true);
        scene.run(2 * SECOND);
        assert_eq!(scene.told(0), [Down(LINK, Cause::Closed)]);
    }
}

#[test]
fn a_peer_that_nothing_waits_for_gets_only_keep_alives_and_is_given_up_in_the_end() {
    let mut scene = Scene::linked();
    (0..2).for_each(|host| scene.await_only(host, Awaited::Nobody, &[]));
    for _ in 0..4 {
        let before = scene.world.carried();
        scene.run(21 * SECOND);
        assert!((2..=4).contains(&(scene.world.carried() - before)));
    }
    // The silence before a send is not held against the peer.
    scene.run(15 * SECOND);
    scene.world.cut_off(1, true);
    send(&mut scene.ends[0], LINK, 1).unwrap();
    scene.run(SECOND);
    scene.world.cut_off(1, false);
    scene.run(SECOND);
    assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![Message(1)]));
    scene.world.cut_off(1, true);
    scene.run(20 * SECOND + TIMEOUT);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Silent)]);
}

#[test]
fn a_peer_is_probed_as_soon_as_something_waits_for_it_or_for_anyone() {
    for (awaited, listed) in [(Awaited::Nobody, &[LINK][..]), (Awaited::Anyone, &[])] {
        let mut scene = Scene::linked();
        (0..2).for_each(|host| scene.await_only(host, Awaited::Nobody, &[]));
        scene.world.change(|conditions| conditions.rejects = true);
        scene.run(5 * SECOND);
        assert_eq!(scene.told(0), []);
        scene.await_only(0, awaited, listed);
        scene.run(2 * SECOND);
        assert_eq!(scene.told(0), [Down(LINK, Cause::Closed)]);
    }
}

#[test]
fn waiting_for_any_of_many_peers_costs_no_more_than_their_keep_alives() {
    let mut scene = Scene::new(41);
    (1..=40).for_each(|host| _ = scene.connect(0, host));
    (0..=40).for_each(|host| scene.await_only(host, Awaited::Nobody, &[]));
    scene.await_only(0, Awaited::Anyone, &[]);
    scene.run(SECOND);
    let (before, _) = (scene.world.carried(), scene.told(0));
    scene.world.cut_off(40, true);
    scene.run(18 * SECOND);
    assert_eq!(scene.world.carried(), before);
    scene.run(2 * SECOND + TIMEOUT);
    assert!(matches!(scene.told(0)[..], [Down(_, Cause::Silent)]));
}

#[test]
fn a_call_goes_on_for_as_long_as_its_caller_asks() {
    for is_back in [true, false] {
        let mut scene = Scene::new(2);
        scene.world.cut_off(1, true);
        scene.connect(0, 1);
        scene.ends[0].keep_calling(LINK, std::time::Duration::from_nanos(3 * TIMEOUT));
        scene.run(3 * TIMEOUT - SECOND);
        assert_eq!(scene.told(0), []);
        scene.world.cut_off(1, !is_back);
        scene.run(SECOND);
        let end =
            if is_back { Up(LINK, scene.ends[1].address()) } else { Down(LINK, Cause::Silent) };
        assert_eq!(scene.told(0), [end]);
    }
}
