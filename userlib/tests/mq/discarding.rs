//! Late replies that are discarded never hold up their sender.

use tagwire::{Config, Endpoint, Match, Op};

use crate::bed::{PATHS, Pair, on_each_device};
use crate::common::{LONG, pattern};

const REPLY: u64 = 1 << 40;
const BUDGET: usize = 64 << 10;

fn tight(config: Config) -> Config {
    config.unexpected_budget(BUDGET).max_announcements(16).spill_budget(BUDGET)
}

#[test]
fn late_replies_of_many_times_the_budget_take_no_memory_and_stall_nobody() {
    on_each_device(|bed| {
        let pair @ Pair { a: server, b: client, to_b, .. } = &bed.pair_with(tight);
        let late = client.discard(Match::masked(REPLY, !(REPLY - 1)));
        // More than the budgets in bytes, and in announcements.
        for (len, count) in PATHS.into_iter().zip([2000, 40, 40]) {
            let reply = pattern(1, len);
            (0..count).for_each(|call| server.send(*to_b, REPLY | call, &reply).unwrap());
            server.send_sync(*to_b, REPLY, &reply).unwrap();

            let awaited = client.irecv_vec::<u8>(REPLY | 7);
            server.send(*to_b, REPLY | 7, &reply).unwrap();
            assert!(awaited.wait().unwrap().buffer == reply);
        }
        pair.sync();
        let stats = client.stats();
        assert_eq!((stats.unexpected_bytes, stats.announcements), (0, 0));
        assert_eq!((client.probe(Match::any()), server.take_error()), (Ok(None), None));

        drop(late);
        server.send(*to_b, REPLY, b"kept").unwrap();
        pair.sync();
        assert_eq!(client.recv_vec::<u8>(Match::any()).unwrap().buffer, b"kept");
    });
}

#[test]
fn discarding_frees_a_sender_that_has_stalled_already() {
    on_each_device(|bed| {
        let Pair { a: server, b: client, to_b, .. } = bed.pair_with(tight);
        server.send(to_b, 1, b"wanted").unwrap();
        let sends = (0..150).map(|call| server.isend(to_b, REPLY, pattern(1, PATHS[call % 3])));
        let sends = Vec::from_iter(sends);
        assert!(client.progress_until(LONG, || client.stats().announcements >= 16));
        assert!(!sends[149].test());

        let _late = client.discard(REPLY);
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        assert_eq!(client.recv_vec::<u8>(Match::any()).unwrap().buffer, b"wanted");
        assert!(client.progress_until(LONG, || client.stats().unexpected_bytes == 0));
    });
}

#[test]
fn the_reply_that_a_dropped_receive_had_matched_is_discarded_too() {
    on_each_device(|bed| {
        let pair @ Pair { a: server, b: client, to_b, .. } = &bed.pair();
        let _late = client.discard(REPLY);
        for len in PATHS.into_iter().chain([1 << 20]) {
            let receive = client.irecv_vec::<u8>(REPLY);
            let send = server.post(Op::send(*to_b, REPLY, pattern(1, len)).synchronous());
            pair.sync();
            drop(receive);
            send.wait().unwrap();
            assert_eq!((client.probe(REPLY), client.stats().unexpected_bytes), (Ok(None), 0));
        }
    });
}

#[test]
fn each_rule_has_its_own_tag_source_and_end() {
    let [client, one, other] = [(); 3].map(|()| Endpoint::open().unwrap());
    let from_one = client.connect(one.address()).unwrap();
    let rule = |tag| client.discard(Match::tag(tag).from_peer(from_one));
    let mut rules = Vec::from_iter((0..1000).chain([1]).map(rule));
    drop(rules.drain(..3));
    for server in [&one, &other] {
        let to_client = server.connect(client.address()).unwrap();
        [0, 1, 2, 999].into_iter().for_each(|tag| server.send(to_client, tag, &[]).unwrap());
        server.send(to_client, REPLY, &[]).unwrap();
        client.recv(REPLY, &mut []).unwrap();
    }
    let kept = std::iter::from_fn(|| client.claim(Match::any()).unwrap());
    assert_eq!(Vec::from_iter(kept.map(|it| it.status().tag.low)), [0, 2, 0, 1, 2, 999]);
}
