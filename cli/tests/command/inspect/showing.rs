//! What is shown of one process.

use std::mem::forget;
use std::net::UdpSocket;
use std::time::Duration;

use serde_json::{Value, json};
use tagwire::connection::{Options, Work};
use tagwire::{Address, Endpoint, Envelope, Match, Op, Remote, Tag};

use super::*;
use crate::assert_ends;

/// Each row's `fields`, with a peer's address and a tag's hex for the peer and the tag.
fn rows(list: &Value, fields: &[&str]) -> Value {
    let plain = |it: &Value| it.get("address").or(it.get("hex")).unwrap_or(it).clone();
    let row = |row: &Value| Value::from_iter(fields.iter().map(|&field| plain(&row[field])));
    list["rows"].as_array().unwrap().iter().map(row).collect()
}

#[test]
fn a_wrong_tag_and_the_thread_that_it_blocks_are_shown_on_each_device() {
    let program = program(|| {
        let (receiver, sender) = (open(), open());
        let (to_sender, to_receiver) = meet(receiver, sender);
        sender.send(to_receiver, 26, b"hello").unwrap();
        let wanted = Match::tag(27).from_peer(to_sender);
        let thread = spawn("halo", move || _ = receiver.recv(wanted, &mut [0; 64]));
        ready(format!("{} {} {thread}", receiver.address(), sender.address()));
    });
    let wire = format!("emu-eth,wire=inspect{}", std::process::id());
    for (device, local, devices, through) in [
        ("emu", "on", "on emu.", "emu"),
        ("udp:127.0.0.1", "on", "on emu and udp:127.0.0.1", "emu"),
        ("udp:127.0.0.1", "off", "on udp:127.0.0.1", "network"),
        (&wire, "off", "on emu-eth", "network"),
    ] {
        let variables = [("TAGWIRE_DEVICE", device), ("TAGWIRE_LOCAL", local)];
        let (target, words) = Target::start(program().envs(variables));
        let [receiver, sender, thread] = &words[..] else { panic!() };
        let is_stuck = |it: &Value| it["threads"]["total"] == 1 && it["messages"]["total"] == 1;
        let endpoint = target.endpoint(receiver, is_stuck);
        assert_eq!(endpoint["threads"]["rows"][0]["id"].to_string(), *thread);
        assert_eq!(endpoint["threads"]["rows"][0]["subject"]["tag"]["decimal"], "27");
        assert_eq!(endpoint["hints"][0]["message"]["tag"], json!({"decimal": "26", "hex": "0x1a"}));
        assert_has(
            &target.text(),
            &[
                &format!("Endpoint {receiver} of process {}", target.process.id()),
                &format!("Endpoint {sender} of process"),
                devices,
                &format!("a receive and a message from {sender} differ only in tag."),
                "The receive wants 27 (0x1b). The message has 26 (0x1a).",
                &format!("{thread} halo"),
                &format!("receive from {sender}, tag 27 (0x1b), 64 bytes"),
                &format!("1 receive {sender} tagged 27 (0x1b) exact 64"),
                &format!("1 {sender} tagged 26 (0x1a) 5 here"),
                &format!("{sender} {through} 0 connected"),
                "unmatched messages 192 B 64.00 MiB",
                " retransmitted",
            ],
        );
    }
}

#[test]
fn hints_respect_source_stream_and_mask() {
    let program = program(|| {
        let (sender, other) = (open(), open());
        let receivers = [(); 5].map(|()| open());
        for (case, receiver) in receivers.into_iter().enumerate() {
            let ((to_sender, to_receiver), (to_other, _)) =
                (meet(receiver, sender), meet(receiver, other));
            let sent = Tag { low: 5 << 32 | 0x18, high: 1 };
            sender.send(to_receiver, sent, b"").unwrap();
            receiver.wait_probe(sent, LONG).unwrap().unwrap();
            let wanted = [
                Match::tag(7).from_peer(to_other),
                Match::untagged().from_peer(to_sender),
                Match::masked(0x27, 0xf0),
                Match::tag(Tag { low: 5 << 32 | 0x19, high: 1 }).from_peer(to_sender),
            ];
            match wanted.get(case) {
                Some(&wanted) => forget(receiver.irecv(wanted, vec![])),
                None => _ = spawn("prober", move || _ = receiver.wait_probe(9, LONG)),
            }
        }
        ready(receivers.map(|it| it.address().to_string()).join(" "));
    });
    let (target, receivers) = Target::start(&mut program());
    let expected = [None, None, Some("0x30"), Some("0x1"), Some("0x10000000500000011")];
    for (receiver, differing) in receivers.iter().zip(expected) {
        let waits = |it: &Value| it["receives"]["total"] == 1 || it["threads"]["total"] == 1;
        assert_eq!(
            target.endpoint(receiver, waits)["hints"][0]["differing"]["hex"].as_str(),
            differing
        );
    }
    assert_has(
        &target.text(),
        &[
            "The receive wants 39 (0x27) under mask 0xf0 from any peer.",
            "1 receive any tagged 39 (0x27) 0xf0 0",
            "The message has 1:5:24 (0x1_00000005_00000018). They differ in bits 0 to 31: 25 and 24.",
            "a probe and a message from",
            "untagged - - 0",
        ],
    );
}

/// An address at which nothing ever answers.
fn silent_address() -> Address {
    let socket = Box::leak(Box::new(UdpSocket::bind("127.0.0.1:0").unwrap()));
    Address::from_socket_addr(socket.local_addr().unwrap(), 1).unwrap()
}

#[test]
fn sends_say_what_they_wait_for_and_peers_their_state() {
    let program = program(|| {
        let sender = open_with(|config| config.device("udp:127.0.0.1").spill_budget(1 << 20));
        let (idle, full) = (open(), open_with(|config| config.max_announcements(1)));
        let gone = Endpoint::open().unwrap();
        let [(to_idle, _), (to_full, _), (to_gone, _)] =
            [idle, full, &gone].map(|it| meet(sender, it));
        drop(gone);
        let to_silent = sender.start_connect(silent_address()).unwrap();
        let counter = Box::leak(Box::new(sender.counter().unwrap()));
        forget(sender.isend(to_idle, 1, vec![0; 1 << 20]));
        forget(sender.post(Op::send(to_idle, 2, vec![0; 2]).after(counter, 3)));
        forget(sender.isend(to_silent, 3, vec![0; 3]));
        forget(sender.isend(to_full, 4, vec![0; 1 << 20]));
        spawn("flood", move || while sender.send(to_full, 5, &[0; 16_000]).is_ok() {});
        let counter = &*counter;
        spawn("counting", move || _ = counter.wait(3, LONG));
        let peers = [to_idle, to_full, to_silent, to_gone].map(|it| it.address().to_string());
        ready(format!("{} {}", sender.address(), peers.join(" ")));
    });
    let (target, words) = Target::start(program().stderr(Stdio::null()));
    let [sender, idle, full, silent, gone] = &words[..] else { panic!() };
    let endpoint = target.endpoint(sender, |it| {
        let threads = it["threads"]["rows"].as_array().unwrap();
        let is_held = it["pending"].to_string().contains("the peer's budget");
        let are_stuck = threads.iter().filter(|it| it["seconds"].as_f64() > Some(0.2)).count() == 2;
        is_held && are_stuck && it["former_peers"]["total"] == 1
    });
    let spill = &endpoint["budgets"]["spill_bytes"];
    assert!(spill["limit"] == 1 << 20 && spill["used"].as_u64() > Some(1 << 19), "{spill}");
    assert_has(
        &target.text(),
        &[
            &format!("1 send {idle} tagged 1 (0x1) 1048576 a matching receive"),
            &format!("1 send {idle} tagged 2 (0x2) 2 a counter to start it"),
            &format!("1 send {silent} tagged 3 (0x3) 3 the connection"),
            &format!("buffered send {full} tagged 5 (0x5) 16000 room in the peer's budget"),
            &format!("1 {sender} tagged 1 (0x1) 1048576 with the sender"),
            &format!("room to send to {full}"),
            "a counter at 0 to reach 3",
            &format!("{silent} network 1 connecting"),
            "connected; has no room for our messages",
            "connected; we have no room for its messages",
            &format!("{gone} it closed the connection or died"),
            "announcements 1 1000000",
        ],
    );
}

#[test]
fn a_thread_is_listed_for_as_long_as_it_waits_even_if_traffic_keeps_it_awake() {
    let program = program(|| {
        let endpoint = open();
        let own = endpoint.connect(endpoint.address()).unwrap();
        assert!(endpoint.wait_probe(1, Duration::from_millis(20)).unwrap().is_none());
        endpoint
            .set_handler(0, move |message| _ = message.endpoint().try_send_active(own, 0, &[], &[]))
            .unwrap();
        endpoint.send_active(own, 0, &[], &[]).unwrap();
        let thread = spawn("busy", move || _ = endpoint.recv(2, &mut []));
        ready(format!("{} {thread}", endpoint.address()));
    });
    let (target, words) = Target::start(&mut program());
    let endpoint = target.endpoint(&words[0], |it| it["threads"]["total"] != 0);
    assert_eq!(rows(&endpoint["threads"], &["id"]).to_string(), format!("[[{}]]", words[1]));
}

#[test]
fn a_program_that_polls_is_told_from_one_that_is_away() {
    let program = program(|| {
        let (polled, idle) = (open(), open());
        idle.progress();
        let thread = spawn("poller", || {
            loop {
                polled.progress();
            }
        });
        ready(format!("{} {} {thread}", polled.address(), idle.address()));
    });
    let (target, words) = Target::start(&mut program());
    assert_eq!(target.endpoint(&words[1], |_| true)["is_polled"], false);
    target.endpoint(&words[0], |it| it["is_polled"] == true);
    let polls = format!("The program polls it. Running threads: {}.", words[2]);
    assert!((0..100).any(|_| target.text().contains(&polls)), "{}", target.text());
}

#[test]
fn a_million_receives_are_counted_and_do_not_hide_the_last() {
    let program = program(|| {
        let (receiver, sender) = (open(), open());
        let (to_sender, to_receiver) = meet(receiver, sender);
        let own = receiver.connect(receiver.address()).unwrap();
        let wanted = |tag: u64| Match::tag(tag.saturating_sub(999_000)).from_peer(own);
        (0..1_000_000).for_each(|tag| forget(receiver.irecv(wanted(tag), vec![])));
        forget(receiver.irecv(Match::tag(7).from_peer(to_sender), vec![]));
        (0..5000).for_each(|_| sender.send(to_receiver, 8, b"").unwrap());
        sender.send(to_receiver, 9000, b"").unwrap();
        receiver.wait_probe(9000, LONG).unwrap().unwrap();
        ready(format!("{} {}", receiver.address(), sender.address()));
    });
    let (target, words) = Target::start(&mut program());
    let (text, [receiver, sender]) = (target.text(), &words[..]) else { panic!() };
    assert!(text.lines().count() < 100, "{text}");
    assert_has(
        &text,
        &[
            "Posted receives: 1000001",
            &format!("999001 receive {receiver} tagged 0 (0x0)"),
            &format!("1 receive {sender} tagged 7 (0x7)"),
            "and 969 more Unmatched messages: 5001",
            &format!("5000 {sender} tagged 8 (0x8)"),
            "The receive wants 7 (0x7). The message has 8 (0x8).",
        ],
    );
}

#[test]
fn no_payload_or_key_is_shown_or_logged() {
    const SECRET: u64 = 0x7ec2_e75e_7ec2_e75e;
    let program = program(|| {
        let (near, far) = (open(), open());
        let (to_far, _) = meet(near, far);
        let payload = || b"7ec2e75e".to_vec();
        near.send(to_far, Envelope::from(1).with_data(SECRET), &payload()).unwrap();
        far.wait_probe(1, LONG).unwrap().unwrap();
        near.read(Remote::new(to_far, SECRET), &mut [0; 8]).unwrap_err();
        let to_silent = near.start_connect(silent_address()).unwrap();
        forget(near.post(Op::write(Remote::new(to_silent, SECRET), payload())));
        spawn("reader", move || _ = near.read(Remote::new(to_silent, SECRET), &mut [0; 8]));
        let queue = near.completion_queue().unwrap();
        let options = Options::new().queues(&queue, &queue);
        let pair = near.domain().datagrams(options, SECRET as u32).unwrap();
        pair.post(Work::recv(payload())).unwrap();
        ready(format!("{} {}", near.address(), pair.number()));
    });
    let (log, stderr) = std::io::pipe().unwrap();
    let key = format!("{SECRET:x}").repeat(4);
    let variables = [("TAGWIRE_KEY", &*key), ("TAGWIRE_LOG", "trace"), ("TAGWIRE_LOCAL", "off")];
    let (target, words) =
        Target::start(program().envs(variables).env("TAGWIRE_DEVICE", "udp:lo").stderr(stderr));
    let endpoint = target.endpoint(&words[0], |it| it["threads"]["total"] == 1);
    assert_eq!(
        rows(&endpoint["pending"], &["kind", "tag"]),
        json!([["read", null], ["write", null]])
    );
    let stream = format!("queue pair {}", words[1]);
    assert_eq!(rows(&endpoint["receives"], &["stream", "tag"]), json!([[stream, null]]));
    let shown = target.text() + &printed(&mut target.inspect("--json"));
    drop(target);
    let all = shown + &std::io::read_to_string(log).unwrap();
    assert_has(&all, &["Read with", "failed: the peer has no region with that key"]);
    for secret in ["7ec2e75e".into(), SECRET.to_string(), (SECRET as u32).to_string()] {
        assert!(!all.contains(&secret), "{all}");
    }
}

#[test]
fn watching_gives_rates_and_ends_with_the_process() {
    let program = program(|| {
        let (receiver, sender) = (open(), open());
        let (_, to_receiver) = meet(receiver, sender);
        spawn("traffic", move || {
            loop {
                sender.send(to_receiver, 1, &[0; 1000]).unwrap();
                receiver.recv(1, &mut [0; 1000]).unwrap();
                thread::sleep(Duration::from_millis(1));
            }
        });
        ready(format!("{} {}", receiver.address(), sender.address()));
    });
    let device = format!("emu-eth,wire=watch{},drop=10%", std::process::id());
    let (target, words) =
        Target::start(program().env("TAGWIRE_DEVICE", device).env("TAGWIRE_LOCAL", "off"));
    target.endpoint(&words[1], |it| it["counters"]["retransmitted"] != 0);
    let lines = printed(&mut target.inspect("--watch --json --count 2 --interval 300ms"));
    let lines = Vec::from_iter(lines.lines().map(|line| line.parse::<Value>().unwrap()));
    assert_eq!(lines.len(), 4);
    for line in &lines {
        let way = if line["address"] == words[0] { "received" } else { "sent" };
        let rate = |unit| line[format!("{way}_{unit}_per_s")].as_f64().unwrap();
        assert!((rate("bytes") - 1000.0 * rate("packets")).abs() < 1.0, "{line}");
        assert!(rate("packets") < 1100.0, "{line}");
    }
    assert!(lines.iter().any(|line| line["sent_bytes_per_s"].as_f64() > Some(0.0)));

    let mut watcher =
        target.inspect("--watch --interval 50ms").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_has(&lines.next().unwrap(), &["OUT PKT/s", "RETRANS/s"]);
    assert_has(&lines.next().unwrap(), &[&words[0]]);
    drop(target);
    lines.for_each(drop);
    assert!(watcher.wait().unwrap().success());
    assert_ends(&mut tagwire("inspect 1 --watch --interval 0"), 2, &["--interval", "above zero"]);
}
