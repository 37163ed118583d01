//! How links come and go.

use tagwire_driver::context::{Awaited, Cause, Contexts, Full, Link};
use tagwire_driver::{Address, Job};
use tagwire_sim::{MICROSECOND, MILLISECOND, Packet, World};

use crate::log::Told::{Down, Message, Placed, Sent, Up};
use crate::log::{LINK, SECOND, Scene, TIMEOUT, send};

fn port(host: usize) -> Address {
    Address::new(World::socket(host), 0)
}

#[test]
fn connects_that_cross_make_one_link() {
    let mut scene = Scene::new(2);
    assert_eq!([scene.connect(0, 1), scene.connect(1, 0), scene.connect(0, 1)], [LINK; 3]);
    assert_eq!(send(&mut scene.ends[0], LINK, 1), Err(Full));
    scene.run(SECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
    assert_eq!(scene.told(1), [Up(LINK, scene.ends[0].address())]);
}

#[test]
fn a_lost_hello_is_soon_repeated_and_a_silent_peer_is_called_ever_less_often() {
    let mut scene = Scene::new(3);
    (1..3).for_each(|host| scene.world.cut_off(host, true));
    scene.connect(0, 1);
    scene.run(MILLISECOND);
    scene.world.cut_off(1, false);
    scene.run(5 * MILLISECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);

    (0..2).for_each(|host| scene.await_only(host, Awaited::Nobody, &[]));
    let (before, _) = (scene.world.carried(), scene.connect(0, 2));
    scene.run(TIMEOUT);
    assert!((64..72).contains(&(scene.world.carried() - before)));
}

#[test]
fn many_calls_at_once_give_their_busy_callees_time() {
    let mut scene = Scene::new(65);
    for host in 1..65 {
        scene.world.cut_off(host, true);
        scene.connect(0, host);
    }
    scene.run(SECOND / 4);
    assert_eq!(scene.world.carried(), 64);
    (1..65).for_each(|host| scene.world.cut_off(host, false));
    scene.run(SECOND / 4);
    assert_eq!(scene.told(0).len(), 64);
}

#[test]
fn an_endpoint_reaches_itself() {
    let mut scene = Scene::new(1);
    let link = scene.connect(0, 0);
    scene.run(MILLISECOND);
    send(&mut scene.ends[0], link, 1).unwrap();
    scene.run(2 * TIMEOUT);
    assert_eq!(scene.told(0), [Up(link, scene.ends[0].address()), Message(1)]);
}

#[test]
fn incarnation_zero_reaches_whoever_has_the_port() {
    let mut scene = Scene::new(2);
    for _ in 0..2 {
        assert_eq!(scene.ends[0].connect(port(1)), Ok(LINK));
        scene.run(MILLISECOND);
        assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
    }
    assert_eq!(scene.told(1).len(), 1);

    scene.restart(1, Job::default());
    assert_eq!(scene.ends[0].connect(port(1)), Ok(LINK));
    scene.run(MILLISECOND);
    let next = scene.ends[0].connect(port(1)).unwrap();
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Closed), Up(next, scene.ends[1].address())]);
}

#[test]
fn an_earlier_life_is_dropped_and_counted() {
    let mut scene = Scene::linked();
    let old = scene.ends[1].address();
    scene.restart(1, Job::default());
    send(&mut scene.ends[0], LINK, 1).unwrap();
    scene.run(MILLISECOND);
    let again = scene.ends[0].connect(old).unwrap();
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Closed), Down(again, Cause::Refused)]);
    assert_eq!((scene.told(1), scene.ends[1].stats().dropped_foreign), (vec![], 2));
}

#[test]
fn a_new_life_replaces_the_old_whichever_side_calls() {
    for (from, to) in [(0, 1), (1, 0)] {
        let mut scene = Scene::linked();
        scene.restart(1, Job::default());
        scene.connect(from, to);
        scene.run(10 * MILLISECOND);
        assert_eq!(
            scene.told(0),
            [Down(LINK, Cause::Closed), Up(Link(1), scene.ends[1].address())]
        );
    }
}

#[test]
fn another_job_is_refused_and_counted() {
    let mut scene = Scene::new(2);
    scene.restart(1, Job::named("other"));
    scene.connect(0, 1);
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Refused)]);
    assert_eq!((scene.told(1), scene.ends[1].stats().dropped_foreign), (vec![], 1));
}

#[test]
fn a_hello_from_the_past_neither_makes_nor_breaks_a_link() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    scene.run(MILLISECOND);
    for reconnect in [true, false] {
        scene.ends[0].close(LINK);
        scene.run(MILLISECOND);
        scene.ends[1].close(LINK);
        if reconnect {
            scene.connect(0, 1);
        }
        scene.run(MILLISECOND);
        let _ = (scene.told(0), scene.told(1));
        scene.world.inject(hello.clone());
        scene.run(2 * TIMEOUT);
        assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![]));
    }
}

#[test]
fn closing_delivers_what_was_sent_before_the_next_link_comes_up() {
    let mut scene = Scene::linked();
    scene.world.change(|conditions| conditions.loss = 0.3);
    (0..2000).for_each(|word| send(&mut scene.ends[0], LINK, word).unwrap());
    scene.ends[0].close(LINK);
    assert!(!scene.ends[0].is_drained());
    let next = scene.connect(0, 1);
    scene.run(SECOND);
    let end = [Down(LINK, Cause::Closed), Up(Link(1), scene.ends[0].address())];
    assert_eq!(scene.told(1), (0..2000).map(Message).chain(end).collect::<Vec<_>>());
    assert_eq!(scene.told(0), [Up(next, scene.ends[1].address())]);
    assert!(scene.ends[0].is_drained());
}

#[test]
fn a_closing_endpoint_sends_what_it_held_and_says_goodbye() {
    let mut scene = Scene::linked();
    send(&mut scene.ends[0], LINK, 1).unwrap();
    (2..5).for_each(|word| send(&mut scene.ends[1], LINK, word).unwrap());
    scene.ends.pop();
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Message(2), Message(3), Message(4), Down(LINK, Cause::Closed)]);
    assert!(scene.ends[0].is_drained());
}

#[test]
fn a_silent_peer_fails_on_time_and_buffers_come_back() {
    let mut scene = Scene::linked();
    let ticket = scene.ends[1].expect(LINK, vec![0; 1 << 20].into(), 5).unwrap();
    scene.ends[0].send_expected(LINK, ticket, vec![1; 1 << 20].into(), 6).unwrap();
    scene.world.cut_off(1, true);
    scene.run(TIMEOUT - 10 * MILLISECOND);
    assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![]));
    scene.run(10 * MILLISECOND);
    assert_eq!(scene.told(0), [Sent(6, false), Down(LINK, Cause::Silent)]);
    assert_eq!(scene.told(1), [Placed(5, false), Down(LINK, Cause::Silent)]);

    let unanswered = scene.connect(0, 1);
    scene.run(TIMEOUT);
    assert_eq!(scene.told(0), [Down(unanswered, Cause::Silent)]);
}

#[test]
fn an_idle_link_lives_on_few_packets_and_survives_an_outage() {
    let mut scene = Scene::linked();
    // While something waits, a death must show within 2 s. That takes a ping every 0.75 s.
    for (awaited, most) in [(Awaited::Everyone, 170), (Awaited::Nobody, 12)] {
        let before = scene.world.carried();
        (0..2).for_each(|host| scene.await_only(host, awaited, &[]));
        scene.run(60 * SECOND);
        let carried = scene.world.carried() - before;
        assert!(carried <= most, "{carried} packets with {awaited:?}");
    }
    scene.world.cut_off(1, true);
    send(&mut scene.ends[0], LINK, 1).unwrap();
    scene.run(7 * SECOND);
    scene.world.cut_off(1, false);
    scene.run(SECOND / 4);
    assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![Message(1)]));
}

#[test]
fn a_job_that_is_suspended_as_a_whole_keeps_its_links() {
    for span in [TIMEOUT - MILLISECOND, TIMEOUT, 100 * TIMEOUT] {
        let mut scene = Scene::linked();
        scene.suspend(span);
        scene.run(2 * TIMEOUT);
        assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![]));

        // Now with a message that was lost, and is still to be sent again.
        scene.world.cut_off(1, true);
        send(&mut scene.ends[0], LINK, 1).unwrap();
        scene.run(TIMEOUT / 2);
        scene.world.cut_off(1, false);
        scene.suspend(span);
        scene.run(2 * TIMEOUT);
        assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![Message(1)]));
    }
}

#[test]
fn a_connect_outlasts_a_suspension() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    scene.suspend(3 * TIMEOUT);
    scene.run(SECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
}

#[test]
fn a_peer_that_died_during_a_suspension_fails_within_the_timeout_of_resuming() {
    let mut scene = Scene::linked();
    scene.world.cut_off(1, true);
    scene.suspend(100 * TIMEOUT);
    scene.run(TIMEOUT / 2);
    assert_eq!(scene.told(0), []);
    scene.run(TIMEOUT / 2);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Silent)]);
}

#[test]
fn late_polls_do_not_put_off_the_report_of_a_death() {
    let mut scene = Scene::linked();
    scene.world.cut_off(1, true);
    (0..20).for_each(|_| scene.suspend(TIMEOUT / 20));
    assert_eq!(scene.told(0), [Down(LINK, Cause::Silent)]);
}

/// Lets a call come up on the caller's side only, and returns what it sent that never arrived.
fn half_made_link(scene: &mut Scene) -> Vec<Packet> {
    scene.connect(0, 1);
    scene.run(25 * MICROSECOND);
    assert_eq!((scene.told(0).len(), scene.told(1).len()), (1, 0));
    send(&mut scene.ends[0], LINK, 1).unwrap();
    let lost = scene.world.in_transit();
    scene.world.cut_off(1, true);
    scene.run(15 * MICROSECOND);
    scene.world.cut_off(1, false);
    lost
}

#[test]
fn a_link_that_is_closed_before_the_peer_has_seen_it_still_delivers() {
    let mut scene = Scene::new(2);
    half_made_link(&mut scene);
    scene.ends[0].close(LINK);
    scene.connect(0, 1);
    scene.run(SECOND);
    let peer = scene.ends[0].address();
    assert_eq!(
        scene.told(1),
        [Up(LINK, peer), Message(1), Down(LINK, Cause::Closed), Up(Link(1), peer)]
    );
}

#[test]
fn a_life_that_ended_during_the_handshake_cannot_speak_for_the_next() {
    let mut scene = Scene::new(2);
    let late = half_made_link(&mut scene);
    scene.restart(0, Job::default());
    scene.connect(0, 1);
    scene.run(MILLISECOND);
    late.into_iter().for_each(|packet| scene.world.inject(packet));
    scene.run(SECOND);
    assert_eq!(scene.told(1), [Up(LINK, scene.ends[0].address())]);
}

#[test]
fn a_late_hello_does_not_derail_the_next_handshake() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    let late = scene.world.in_transit().remove(0);
    scene.ends[0].close(LINK);
    half_made_link(&mut scene);
    scene.world.inject(late);
    scene.run(SECOND);
    assert_eq!(scene.told(1), [Up(LINK, scene.ends[0].address()), Message(1)]);
}
