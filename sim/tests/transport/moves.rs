//! Where a link's packets go, when NAT or a stranger has the peer appear at another address.

use tagwire_driver::Locator;
use tagwire_driver::context::Contexts;
use tagwire_sim::{MICROSECOND, MILLISECOND, Packet, World};

use crate::log::Told::{Message, Up};
use crate::log::{LINK, SECOND, Scene, send};

/// Sends a message from host 0, of which a copy from `port` arrives first.
fn send_from_port(scene: &mut Scene, port: u16) {
    send(&mut scene.ends[0], LINK, 1).unwrap();
    let packet = scene.world.in_transit().remove(0);
    scene.world.inject(Packet { from: packet.from.with_port(port), ..packet });
    scene.run(0);
    assert_eq!(scene.told(1), [Message(1)]);
}

#[test]
fn a_link_follows_its_peer_to_another_port() {
    let mut scene = Scene::linked();
    send_from_port(&mut scene, 4000);
    send(&mut scene.ends[1], LINK, 2).unwrap();
    for moved in scene.world.in_transit().into_iter().filter(|sent| sent.to.port() == 4000) {
        scene.world.inject(Packet { to: World::socket(0).into(), ..moved });
    }
    scene.run(0);
    assert_eq!(scene.told(0), [Message(2)]);
}

#[test]
fn a_copy_that_wins_the_race_does_not_keep_the_link() {
    let mut scene = Scene::linked();
    send_from_port(&mut scene, 4000);
    // So does the answer to the ping that checks.
    scene.run(15 * MICROSECOND);
    let answers = scene.world.in_transit().into_iter().filter(|sent| sent.from.port() == 7471);
    for packet in answers.filter(|sent| sent.to == World::socket(1).into()) {
        scene.world.inject(Packet { from: packet.from.with_port(4000), ..packet });
    }
    scene.run(100 * MICROSECOND);
    send(&mut scene.ends[1], LINK, 2).unwrap();
    scene.run(15 * MICROSECOND);
    assert_eq!(scene.told(0), [Message(2)]);
}

#[test]
fn a_copy_of_the_handshake_from_elsewhere_does_not_take_the_link() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    for _ in 0..20 {
        for packet in scene.world.in_transit().into_iter().filter(|sent| sent.to.port() != 9) {
            scene.world.inject(Packet { from: packet.from.with_port(9), ..packet });
        }
        scene.run(5 * MICROSECOND);
    }
    assert_eq!(scene.ends[0].stats().retransmitted, 0);
    assert_eq!(scene.told(1), [Up(LINK, scene.ends[0].address())]);
}

/// Takes the packets off the wire, as a NAT between the hosts does.
fn intercept(scene: &mut Scene) -> Vec<Packet> {
    let packets = scene.world.in_transit();
    scene.world.change(|conditions| conditions.loss = 1.0);
    scene.run(MICROSECOND);
    packets
}

/// Has host 0 call host 1, which sees the `Hello` come from each of `hellos`. The caller gets the
/// answer to the last. Then its packets come from each of `later`. Returns who host 1 links to.
fn call_through_nat(hellos: &[Locator], later: &[Locator]) -> Vec<Locator> {
    let (mut scene, inside) = (Scene::new(2), World::socket(0).into());
    let pass = |scene: &mut Scene, packet: &Packet, sources: &[Locator]| {
        for &from in sources {
            scene.world.inject(Packet { from, ..packet.clone() });
            scene.wake(1);
        }
    };
    scene.connect(0, 1);
    let hello = intercept(&mut scene).remove(0);
    pass(&mut scene, &hello, hellos);
    let welcome = scene.world.in_transit().pop().unwrap();
    scene.run(MICROSECOND);
    scene.world.inject(Packet { to: inside, ..welcome });
    scene.wake(0);
    let confirmation = intercept(&mut scene).remove(0);
    for _ in 0..2 {
        pass(&mut scene, &confirmation, later);
        scene.run(SECOND);
    }
    let peer =
        |told| if let Up(_, peer) = told { Some(Locator::from(peer.socket())) } else { None };
    scene.told(1).into_iter().filter_map(peer).collect()
}

#[test]
fn behind_nat_a_copy_of_the_handshake_that_wins_every_race_does_not_take_the_link() {
    let [home, nat, other] = [0, 50, 99].map(|host| Locator::from(World::socket(host)));
    for racer in [other, nat.with_port(9)] {
        assert_eq!(call_through_nat(&[racer, nat], &[racer, nat]), [nat]);
    }
    assert_eq!(call_through_nat(&[nat], &[home, nat]), [nat]);
    // Neither a forged `Hello` from home nor a port that changes keeps the caller out.
    assert_eq!(call_through_nat(&[home, nat], &[other, nat]), [nat]);
    assert_eq!(call_through_nat(&[nat], &[nat.with_port(9)]), [nat.with_port(9)]);
    // With no NAT, not even the answer to another's copy does.
    assert_eq!(call_through_nat(&[home, other], &[other, home]), [home]);
}

#[test]
fn a_link_turns_back_when_the_old_port_answers_or_the_new_one_is_refused() {
    let mut scene = Scene::linked();
    send_from_port(&mut scene, 4000);
    scene.run(MILLISECOND);
    assert_eq!(scene.ping(1, 0).to.port(), 7471);

    let mut scene = Scene::linked();
    scene.world.change(|conditions| conditions.loss = 1.0);
    send_from_port(&mut scene, 4000);
    let astray = scene.ping(1, 0);
    assert_eq!(astray.to.port(), 4000);
    scene.world.report(astray, None);
    scene.run(0);
    assert_eq!(scene.ping(1, 0).to.port(), 7471);
    scene.world.change(|conditions| conditions.loss = 0.0);
    scene.run(2 * SECOND);
    assert_eq!(scene.told(1), [Up(LINK, scene.ends[0].address())]);
}
