//! ICMP errors, which anybody can forge: each counts only for what it quotes.

use tagwire_driver::context::{Awaited, Cause, Contexts};
use tagwire_sim::{MILLISECOND, Packet, renumber};

use crate::log::Told::{Down, Message, Up};
use crate::log::{LINK, SECOND, Scene};

const STAMP: usize = 8;
const TAG: usize = 16;

fn changed(packet: &Packet, change: impl FnOnce(&mut Vec<u8>)) -> Packet {
    let mut packet = packet.clone();
    change(&mut packet.bytes);
    packet
}

/// Quotes of `packet` by somebody who has seen only an `earlier` one, or too little.
fn forgeries(packet: &Packet, earlier: &Packet) -> Vec<Packet> {
    vec![
        changed(packet, |bytes| bytes[STAMP] ^= 1),
        changed(packet, |bytes| bytes[TAG] ^= 1),
        changed(packet, |bytes| renumber(bytes, 1000)),
        changed(packet, |bytes| bytes.truncate(TAG)),
        changed(packet, Vec::clear),
        changed(earlier, |bytes| bytes[..4].copy_from_slice(&packet.bytes[..4])),
        Packet { to: packet.to.with_port(9), ..packet.clone() },
    ]
}

fn report(scene: &mut Scene, packets: impl IntoIterator<Item = Packet>, longest: Option<usize>) {
    for packet in packets {
        scene.world.report(packet, longest);
        scene.run(0);
    }
}

/// A link whose peer has gone silent, and a packet that it still answered.
fn silenced() -> (Scene, Packet) {
    let mut scene = Scene::linked();
    let answered = scene.ping(0, 1);
    scene.run(MILLISECOND);
    let _ = scene.told(0);
    scene.world.change(|conditions| conditions.loss = 1.0);
    (scene, answered)
}

#[test]
fn refusals_end_a_link_only_if_they_quote_its_fresh_packets() {
    let (mut scene, answered) = silenced();
    for _ in 0..20 {
        let packet = scene.ping(0, 1);
        report(&mut scene, forgeries(&packet, &answered), None);
        report(&mut scene, [answered.clone()], None);
        scene.run(SECOND / 10);
    }
    // One that is genuine counts once, however often it comes.
    let first = scene.ping(0, 1);
    for _ in 0..10 {
        report(&mut scene, [first.clone()], None);
        scene.run(SECOND / 10);
    }
    assert_eq!(scene.told(0), []);
    let second = scene.ping(0, 1);
    report(&mut scene, [second], None);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Closed)]);
}

#[test]
fn the_refusal_that_ends_a_link_needs_a_tag_and_not_just_a_guessed_number() {
    let (mut scene, _) = silenced();
    for _ in 0..20 {
        // The tag of a packet this old is forgotten.
        let guessed = changed(&scene.ping(0, 1), |bytes| bytes[TAG] ^= 1);
        (0..8).for_each(|_| _ = scene.ping(0, 1));
        report(&mut scene, [guessed], None);
        scene.run(SECOND / 10);
    }
    assert_eq!(scene.told(0), []);
    let seen = scene.ping(0, 1);
    report(&mut scene, [seen], None);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Closed)]);
}

#[test]
fn refusals_end_a_call_only_if_they_quote_its_token() {
    let mut scene = Scene::new(2);
    scene.world.cut_off(1, true);
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    for (quoted, told) in [
        (changed(&hello, |bytes| bytes[STAMP] ^= 1), vec![]),
        (hello, vec![Down(LINK, Cause::Refused)]),
    ] {
        report(&mut scene, vec![quoted; 3], None);
        assert_eq!(scene.told(0), told);
    }
}

/// The longest packet of a long message from host 0.
fn longest_packet(scene: &mut Scene) -> usize {
    scene.ends[0].send_eager(LINK, &[1, 0, 0, 0], vec![0; 40_000][..].into()).unwrap();
    let lengths = scene.world.in_transit().into_iter().map(|packet| packet.bytes.len());
    let longest = lengths.max().unwrap();
    scene.run(MILLISECOND);
    assert_eq!(scene.told(1).last(), Some(&Message(1)));
    longest
}

#[test]
fn only_a_genuine_word_that_a_packet_was_too_long_shortens_packets() {
    let mut scene = Scene::new(2);
    (0..2).for_each(|host| scene.await_only(host, Awaited::Nobody, &[]));
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    report(&mut scene, [hello], Some(600));
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
    let (earlier, packet) = (scene.ping(0, 1), scene.ping(0, 1));
    report(&mut scene, forgeries(&packet, &earlier), Some(600));
    assert_eq!(longest_packet(&mut scene), 1472);
    for (told, kept) in [(1300, 1300), (1400, 1300), (0, 548)] {
        let packet = scene.ping(0, 1);
        report(&mut scene, [packet], Some(told));
        assert_eq!(longest_packet(&mut scene), kept);
    }
}
