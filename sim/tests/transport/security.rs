//! What somebody without the key can do to a link, and what a wrong set-up says.

use tagwire_driver::context::{Cause, Contexts};
use tagwire_driver::{Address, Job, Locator};
use tagwire_sim::{Conditions, MICROSECOND, MILLISECOND, Packet, World, seal, set_checksum};

use crate::log::Told::{Down, Message, Up};
use crate::log::{LINK, SECOND, Scene, TIMEOUT, send};

const KIND: usize = 6;
const FLAGS: usize = 7;
const REFUSE: u8 = 1;
const RESET: u8 = 4;
const PLAIN: u8 = 8;

/// Runs for `span`, and returns each packet that was on its way meanwhile.
fn record(scene: &mut Scene, span: u64) -> Vec<Packet> {
    let mut seen: Vec<Packet> = Vec::new();
    for _ in 0..span / (5 * MICROSECOND) {
        for packet in scene.world.in_transit() {
            if seen.iter().all(|known| known.bytes != packet.bytes) {
                seen.push(packet);
            }
        }
        scene.run(5 * MICROSECOND);
    }
    seen
}

/// What `host` answers to a packet from a stranger's address.
fn replies_of(scene: &mut Scene, host: usize, bytes: &[u8]) -> Vec<Vec<u8>> {
    let (from, to) = (World::socket(99).into(), World::socket(host).into());
    scene.world.inject(Packet { from, to, bytes: bytes.to_vec() });
    scene.wake(host);
    let replies = scene.world.in_transit().into_iter().filter(|packet| packet.to == from);
    let replies = replies.map(|packet| packet.bytes).collect();
    scene.run(MICROSECOND);
    replies
}

/// Has `bytes` reach the sender of `packet`, as if from its destination.
fn answer(scene: &mut Scene, packet: &Packet, bytes: Vec<u8>) {
    scene.world.inject(Packet { from: packet.to, to: packet.from, bytes });
    scene.run(0);
}

fn refusal_of(hello: &Packet, version: u8, flags: u8) -> Vec<u8> {
    let mut bytes = hello.bytes[..16].to_vec();
    (bytes[4], bytes[KIND], bytes[FLAGS]) = (version, REFUSE, flags);
    set_checksum(&mut bytes);
    bytes
}

fn assert_works(scene: &mut Scene) {
    send(&mut scene.ends[0], LINK, 8).unwrap();
    send(&mut scene.ends[1], LINK, 9).unwrap();
    scene.run(2 * TIMEOUT);
    assert_eq!((scene.told(0), scene.told(1)), (vec![Message(9)], vec![Message(8)]));
}

#[test]
fn the_wire_shows_neither_data_nor_job_nor_key_unless_security_is_off() {
    for key in [Some(1), None] {
        let mut scene = Scene::with(2, Conditions { key, ..Conditions::default() });
        let job = Job::named("secret");
        (0..2).for_each(|host| scene.restart(host, job));
        scene.connect(0, 1);
        let mut seen = record(&mut scene, MILLISECOND);
        send(&mut scene.ends[0], LINK, 1).unwrap();
        seen.extend(record(&mut scene, MILLISECOND));
        let shows = |text: &[u8]| {
            seen.iter().any(|packet| packet.bytes.windows(text.len()).any(|part| part == text))
        };
        assert_eq!([shows(b"8 bytes."), shows(&job.key().to_le_bytes())], [key.is_none(); 2]);
        assert!(!shows(&[1; 8]));
    }
}

#[test]
fn a_packet_with_any_bit_changed_or_cut_short_is_dropped() {
    for key in [Some(1), None] {
        let mut scene = Scene::with(2, Conditions { key, ..Conditions::default() });
        scene.connect(0, 1);
        scene.run(MILLISECOND);
        let _ = scene.told(1);
        send(&mut scene.ends[0], LINK, 1).unwrap();
        let genuine = scene.world.in_transit().remove(0);
        for bit in 0..genuine.bytes.len() * 8 {
            let [mut changed, mut cut] = [genuine.clone(), genuine.clone()];
            changed.bytes[bit / 8] ^= 1 << (bit % 8);
            cut.bytes.truncate(bit / 8);
            [changed, cut].into_iter().for_each(|packet| scene.world.inject(packet));
            scene.run(0);
        }
        assert_eq!(scene.told(1), []);
        scene.run(SECOND);
        assert_eq!(scene.told(1), [Message(1)]);
    }
}

#[test]
fn a_whole_conversation_replayed_or_reflected_changes_nothing() {
    let mut scene = Scene::new(2);
    let any = Address::new(World::socket(1), 0);
    scene.ends[0].connect(any).unwrap();
    let mut seen = record(&mut scene, MILLISECOND);
    (0..2).for_each(|host| send(&mut scene.ends[host], LINK, 1).unwrap());
    seen.extend(record(&mut scene, MILLISECOND));
    let replay = |scene: &mut Scene, seen: &[Packet]| {
        let _ = (scene.told(0), scene.told(1));
        for packet in seen {
            scene.world.inject(packet.clone());
            scene.world.inject(Packet { from: packet.from.with_port(9), ..packet.clone() });
            answer(scene, packet, packet.bytes.clone());
            scene.run(MILLISECOND);
        }
        assert_eq!((scene.told(0), scene.told(1)), (vec![], vec![]));
    };
    replay(&mut scene, &seen);
    assert_works(&mut scene);

    scene.ends[0].close(LINK);
    seen.extend(record(&mut scene, MILLISECOND));
    scene.ends[1].close(LINK);
    replay(&mut scene, &seen);
    scene.connect(0, 1);
    scene.run(MILLISECOND);
    replay(&mut scene, &seen);
    assert_works(&mut scene);
}

#[test]
fn a_call_that_is_reflected_makes_no_link() {
    let mut scene = Scene::new(2);
    scene.world.cut_off(1, true);
    scene.ends[0].connect(Address::new(World::socket(1), 0)).unwrap();
    for _ in 0..4 {
        for packet in scene.world.in_transit() {
            answer(&mut scene, &packet, packet.bytes.clone());
            assert_eq!(replies_of(&mut scene, 0, &packet.bytes), [[]; 0]);
        }
    }
    assert_eq!(scene.told(0), []);
}

#[test]
fn a_stranger_gets_no_more_bytes_than_it_sends() {
    let mut scene = Scene::new(3);
    scene.ends[0].connect(Address::new(World::socket(1), 0)).unwrap();
    let mut answered = 0;
    for packet in record(&mut scene, MILLISECOND) {
        for (host, len) in (0..3).flat_map(|host| (0..=packet.bytes.len()).map(move |n| (host, n)))
        {
            let mut bytes = packet.bytes[..len].to_vec();
            if packet.bytes[KIND] <= RESET {
                set_checksum(&mut bytes);
            }
            let replies = replies_of(&mut scene, host, &bytes);
            assert!(replies.concat().len() <= len);
            answered += replies.len();
        }
    }
    let before = scene.world.carried();
    scene.run(SECOND / 2);
    assert!(answered > 100 && scene.world.carried() == before && scene.told(2).is_empty());
}

#[test]
fn a_reset_that_is_forged_borrowed_or_stale_ends_no_link() {
    let mut scene = Scene::new(3);
    scene.connect(0, 1);
    scene.run(MILLISECOND);
    let _ = (scene.told(0), scene.told(1));
    scene.ends[0].connect(Address::new(World::socket(1), 0)).unwrap();
    let ping = scene.world.in_transit().remove(0);
    // Another endpoint with the key knows nothing of the link, and nor does the sender that way.
    for host in [2, 0] {
        let reset = replies_of(&mut scene, host, &ping.bytes).remove(0);
        assert_eq!(reset[KIND], RESET);
        answer(&mut scene, &ping, reset.clone());
        for key in [None, Some(2)] {
            let mut forged = reset.clone();
            seal(&mut forged, key);
            answer(&mut scene, &ping, forged);
        }
    }
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
    assert_works(&mut scene);

    // The peer's next life is believed, but only about a packet that was really sent.
    scene.restart(1, Job::default());
    scene.world.cut_off(1, true);
    send(&mut scene.ends[0], LINK, 1).unwrap();
    scene.run(MICROSECOND);
    scene.world.cut_off(1, false);
    let mut invented = ping.bytes.clone();
    invented[16] ^= 1;
    for ahead in 0..64 {
        tagwire_sim::renumber(&mut invented, u32::from(ahead > 0));
        let reset = replies_of(&mut scene, 1, &invented).remove(0);
        answer(&mut scene, &ping, reset);
    }
    assert_eq!(scene.told(0), []);
    scene.run(10 * MILLISECOND);
    assert_eq!(scene.told(0), [Down(LINK, Cause::Closed)]);
}

#[test]
fn forged_refusals_do_not_defeat_a_connect() {
    let mut scene = Scene::new(3);
    scene.world.cut_off(1, true);
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    let borrowed = replies_of(&mut scene, 2, &hello.bytes).remove(0);
    assert_eq!((borrowed[KIND], borrowed.len()), (REFUSE, 40));
    for _ in 0..50 {
        for (version, flags) in [(1, 0), (2, 0), (2, PLAIN)] {
            answer(&mut scene, &hello, refusal_of(&hello, version, flags));
        }
        answer(&mut scene, &hello, borrowed.clone());
        scene.run(10 * MILLISECOND);
    }
    scene.world.cut_off(1, false);
    // Nor does the callee sign a refusal for a stranger who has seen the token.
    let mut spoilt = hello.bytes.clone();
    spoilt[40] ^= 1;
    set_checksum(&mut spoilt);
    let refusal = replies_of(&mut scene, 1, &spoilt).remove(0);
    answer(&mut scene, &hello, refusal);
    scene.run(SECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
}

#[test]
fn another_key_or_security_off_on_one_side_is_named_long_before_the_timeout() {
    for (keys, cause) in [
        ([Some(1), Some(2)], Cause::OtherKey),
        ([Some(1), None], Cause::SecurityOffThere),
        ([None, Some(1)], Cause::SecurityOffHere),
    ] {
        let mut scene = Scene::new(2);
        for (host, key) in keys.into_iter().enumerate() {
            scene.world.change(|conditions| conditions.key = key);
            scene.restart(host, Job::default());
        }
        scene.connect(0, 1);
        scene.run(SECOND * 3 / 2);
        assert_eq!((scene.told(0), scene.told(1)), (vec![Down(LINK, cause)], vec![]));
    }
}

#[test]
fn nobody_is_talked_down_to_security_off() {
    let mut scene = Scene::new(2);
    scene.world.change(|conditions| conditions.key = None);
    scene.restart(1, Job::default());
    scene.connect(0, 1);
    scene.connect(1, 0);
    let hellos = scene.world.in_transit();
    let [sealed, plain] = [0, 1]
        .map(|host| hellos.iter().find(|hello| hello.from == World::socket(host).into()).unwrap());
    for flags in [0, PLAIN] {
        // A call with no key, and a welcome made of its terms.
        let mut hello = plain.bytes.clone();
        let mut welcome = [&sealed.bytes[..16], &plain.bytes[24..]].concat();
        welcome[KIND] = 2;
        for bytes in [&mut hello, &mut welcome] {
            bytes[FLAGS] = flags;
            seal(bytes, None);
            answer(&mut scene, sealed, bytes.clone());
        }
    }
    scene.run(2 * SECOND);
    assert_eq!(scene.told(0), [Down(LINK, Cause::SecurityOffThere)]);
}

#[test]
fn versions_refuse_each_other_by_name() {
    let mut scene = Scene::new(2);
    scene.world.cut_off(1, true);
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    // Version 1 reads this much: the checksum, the version, the kind and the token.
    let mut old = hello.bytes[..48].to_vec();
    assert_eq!(hello.bytes[..4], crc_fast::crc32_iscsi(&hello.bytes[4..]).to_le_bytes());
    assert_eq!(old[4..8], [2, 0, 0, 0]);
    old[4] = 1;
    set_checksum(&mut old);
    assert_eq!(replies_of(&mut scene, 0, &old), [refusal_of(&hello, 2, 0)]);
    for _ in 0..12 {
        answer(&mut scene, &hello, refusal_of(&hello, 1, 0));
        scene.run(SECOND / 10);
    }
    assert_eq!(scene.told(0), [Down(LINK, Cause::Version { ours: 2, theirs: 1 })]);
}

#[test]
fn a_welcome_that_is_borrowed_from_another_endpoint_does_not_take_a_call() {
    let mut scene = Scene::new(3);
    scene.ends[0].connect(Address::new(World::socket(1), 0)).unwrap();
    let hello = scene.world.in_transit().remove(0);
    let borrowed = replies_of(&mut scene, 2, &hello.bytes).remove(0);
    answer(&mut scene, &hello, borrowed);
    scene.run(MILLISECOND);
    assert_eq!(scene.told(0), [Up(LINK, scene.ends[1].address())]);
}

#[test]
fn a_cookie_that_is_borrowed_from_another_endpoint_replaces_no_rightful_one() {
    let mut scene = Scene::new(2);
    scene.world.cut_off(1, true);
    scene.connect(0, 1);
    let hello = scene.world.in_transit().remove(0);
    scene.run(MILLISECOND);
    for (host, cookie) in [(1, [1; 8]), (2, [2; 8])] {
        let home = Locator::from(World::socket(host)).to_bytes();
        let name = ring::digest::digest(&ring::digest::SHA256, &home);
        let mut retry = [&hello.bytes[..16], &name.as_ref()[..8], &cookie, &[0; 16]].concat();
        retry[KIND] = 3;
        seal(&mut retry, Some(1));
        answer(&mut scene, &hello, retry);
    }
    assert_eq!(scene.world.in_transit().pop().unwrap().bytes[16..24], [1; 8]);
}

#[test]
fn first_packets_that_are_held_back_past_the_timeout_make_no_link() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    scene.run(25 * MICROSECOND);
    send(&mut scene.ends[0], LINK, 1).unwrap();
    let held = scene.world.in_transit();
    scene.world.cut_off(1, true);
    scene.run(2 * TIMEOUT);
    scene.world.cut_off(1, false);
    held.into_iter().for_each(|packet| scene.world.inject(packet));
    scene.run(SECOND);
    assert_eq!(scene.told(1), []);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_sends_nothing_since_it_would_repeat_its_parents_nonces() {
    let mut scene = Scene::linked();
    let before = scene.world.carried();
    // SAFETY: the child uses only its own copy of the scene and the allocator, and then exits.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            let is_taken = (0..100).all(|word| send(&mut scene.ends[0], LINK, word).is_ok());
            scene.run(SECOND);
            scene.ends.clear();
            libc::_exit(i32::from(!is_taken || scene.world.carried() != before));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    };
    assert_eq!(status, 0);
    assert_works(&mut scene);
}

#[test]
fn crossed_connects_a_swap_and_a_close_take_few_packets() {
    let mut scene = Scene::new(2);
    scene.connect(0, 1);
    scene.connect(1, 0);
    for word in 0..2 {
        scene.run(MILLISECOND);
        (0..2).for_each(|host| send(&mut scene.ends[host], LINK, word).unwrap());
    }
    scene.run(MILLISECOND);
    scene.ends[1].close(LINK);
    scene.ends.pop();
    scene.run(MILLISECOND);
    scene.ends.clear();
    assert!(scene.world.carried() <= 16, "{}", scene.world.carried());
}
