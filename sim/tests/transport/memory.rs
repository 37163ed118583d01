//! What links cost, and that no peer can make it more.

use allocation_counter::measure;
use tagwire_driver::context::{Contexts, Link, MAX_EAGER};
use tagwire_sim::{Conditions, MICROSECOND, MILLISECOND, World, renumber, seal};

use crate::log::{LINK, SECOND, Scene, TIMEOUT, Told, send};

/// Ends the first host's endpoint, and tells how many bytes that frees.
fn weigh(scene: &mut Scene) -> i64 {
    let endpoint = scene.ends.remove(0);
    -measure(|| scene.world.crash(0, endpoint)).bytes_current
}

#[test]
fn idle_peers_cost_under_a_kibibyte_each() {
    const PEERS: usize = 2000;
    let mut scene = Scene::new(1 + PEERS);
    for host in 1..=PEERS {
        scene.connect(host, 0);
        scene.run(MILLISECOND / 1000);
    }
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0).len(), PEERS);
    (0..PEERS).for_each(|link| send(&mut scene.ends[0], Link(link as u32), 1).unwrap());
    scene.run(TIMEOUT / 4 + SECOND / 5);
    assert!((1..=PEERS).all(|host| scene.told(host).last() == Some(&Told::Message(1))));
    let each = weigh(&mut scene) / PEERS as i64;
    println!("{each} bytes for each idle peer");
    assert!(each <= 1024);
}

#[test]
fn a_server_is_no_larger_after_more_clients() {
    let [few, many] = [600, 1800].map(|clients| {
        let mut scene = Scene::new(2);
        for client in 0..clients {
            let link = scene.connect(1, 0);
            scene.run(10 * MILLISECOND);
            send(&mut scene.ends[1], link, 1).unwrap();
            if client % 2 == 0 {
                scene.ends[1].close(link);
            }
            scene.run(MILLISECOND);
            scene.restart(1, Default::default());
            for told in scene.told(0) {
                if let Told::Down(link, _) = told {
                    assert!(link.0 < 3);
                    scene.ends[0].close(link);
                }
            }
        }
        weigh(&mut scene)
    });
    assert_eq!(few, many);
}

#[test]
fn a_flood_of_recorded_calls_takes_bounded_memory_and_keeps_nobody_out() {
    let mut scene = Scene::new(2);
    scene.world.cut_off(0, true);
    let mut record = || {
        let link = scene.connect(1, 0);
        let hello = scene.world.in_transit().remove(0);
        scene.ends[1].close(link);
        scene.run(MILLISECOND);
        hello
    };
    let recorded: Vec<_> = (0..600).map(|_| record()).collect();
    scene.world.cut_off(0, false);
    for (host, mut hello) in (2..6000).zip(recorded.into_iter().cycle()) {
        hello.from = World::socket(host).into();
        scene.world.inject(hello);
        scene.run(MILLISECOND / 1000);
        if host == 5000 {
            assert_eq!(scene.told(0), []);
            scene.connect(1, 0);
        }
    }
    assert_eq!(scene.told(0), [Told::Up(LINK, scene.ends[1].address())]);
    assert!(weigh(&mut scene) < 256 << 10);
}

#[test]
fn packets_beyond_gaps_that_never_fill_take_bounded_memory() {
    assert!(weigh_packets_beyond_gaps(10 * MICROSECOND, 2000) < 5 << 20);
    // A long path holds more, and all of it may come behind one loss.
    assert!(weigh_packets_beyond_gaps(MILLISECOND, 5000) < 18 << 20);
}

fn weigh_packets_beyond_gaps(delay: u64, count: u32) -> i64 {
    let mut scene = Scene::with(5, Conditions { key: None, delay, ..Conditions::default() });
    for host in 1..5 {
        scene.connect(host, 0);
        scene.run(10 * delay);
        send(&mut scene.ends[host], LINK, 1).unwrap();
        let mut packet = scene.world.in_transit().remove(0);
        packet.bytes.resize(1000, 0);
        scene.world.cut_off(host, true);
        let first = u32::from_le_bytes(packet.bytes[36..40].try_into().unwrap());
        for ahead in 2..count {
            packet.bytes[36..40].copy_from_slice(&first.wrapping_add(ahead).to_le_bytes());
            renumber(&mut packet.bytes, 1);
            seal(&mut packet.bytes, None);
            scene.world.inject(packet.clone());
            scene.run(0);
        }
    }
    assert!(scene.ends[0].stats().dropped_for_room > 3000);
    weigh(&mut scene)
}

#[test]
fn peers_that_have_stopped_hold_bounded_memory_and_hold_up_nobody() {
    let mut scene = Scene::new(41);
    let links: Vec<_> = (1..=40).map(|host| scene.connect(0, host)).collect();
    scene.run(MILLISECOND);
    let message = vec![0; MAX_EAGER];
    for (host, &link) in (1..40).zip(&links) {
        scene.world.cut_off(host, true);
        while scene.ends[0].send_eager(link, &[0; 4], message[..].into()).is_ok() {}
    }
    for word in 0..5 {
        send(&mut scene.ends[0], links[39], word).unwrap();
        scene.run(MILLISECOND);
    }
    assert_eq!(scene.told(40).last(), Some(&Told::Message(4)));
    assert!(weigh(&mut scene) < 10 << 20);
}
