use std::net::{IpAddr, Ipv4Addr};

use super::*;
use crate::frame::Nic;
use crate::frame::checksum::sum;
use crate::net::carrier::ethernet::EthernetCarrier;

const PEER: Locator = Locator::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)), 9);
const FAR: Locator = Locator::new(IpAddr::V4(Ipv4Addr::new(203, 0, 113, 7)), 9);

/// The name of a NIC on a new wire.
pub fn wire() -> String {
    format!("emu-eth,wire=carrier-{}", tagwire_os::random().unwrap())
}

/// A carrier at 192.0.2.1:7 and a bare NIC at 192.0.2.2, whose frames the test spells out.
pub struct Bench {
    pub carrier: AnyCarrier,
    nic: Nic,
}

pub const OUR_MAC: [u8; 6] = [2, 0x54, 0x57, 0, 0, 1];
pub const PEER_MAC: [u8; 6] = [2, 0x54, 0x57, 0, 0, 2];

impl Bench {
    /// With the carrier at another address.
    pub fn at(ip: &str, options: &str) -> Self {
        let wire = wire();
        let nic = Nic::open(&format!("{wire},plug=2")).unwrap();
        Self { carrier: open(&format!("{wire},plug=1,ip={ip},port=7,{options}")), nic }
    }

    fn new(options: &str) -> Self {
        let mut bench = Self::at("192.0.2.1/24", options);
        assert_eq!(bench.next_frame(), arp([0xff; 6], OUR_MAC, 1, [1, 1]));
        bench
    }

    pub fn inject(&mut self, bytes: &[u8]) {
        let mut frame = self.nic.alloc().unwrap();
        frame.append(bytes).unwrap();
        assert_eq!(self.nic.transmit(0, &mut vec![frame]).unwrap(), 1);
    }

    pub fn next_frame(&mut self) -> Vec<u8> {
        let frames = gather(1, || {
            let mut frames = Vec::new();
            self.nic.receive(0, &mut frames, 1).unwrap();
            if frames.is_empty() {
                assert_eq!(poll(&mut self.carrier), []);
            }
            frames
        });
        frames[0].to_vec()
    }

    /// The next frame but for ARP requests, which are repeated if the test is slow.
    fn next_packet(&mut self) -> Vec<u8> {
        std::iter::repeat_with(|| self.next_frame()).find(|frame| frame[13] == 0).unwrap()
    }

    /// Sends "hello" to `to`, by way of the peer.
    fn greet(&mut self, to: Locator) -> Vec<u8> {
        assert_eq!(self.carrier.send(&[datagram(to, b"hello")]), 1);
        assert_eq!(self.next_frame(), arp([0xff; 6], OUR_MAC, 1, [1, 2]));
        self.inject(&arp(OUR_MAC, PEER_MAC, 2, [2, 1]));
        self.next_packet()
    }

    pub fn next_arrival(&mut self) -> Vec<Seen> {
        gather(1, || poll(&mut self.carrier))
    }
}

fn padded(mut frame: Vec<u8>) -> Vec<u8> {
    frame.resize(frame.len().max(60), 0);
    frame
}

fn arp(to: [u8; 6], from: [u8; 6], operation: u8, [sender, target]: [u8; 2]) -> Vec<u8> {
    let asked = if operation == 2 { to } else { [0; 6] };
    let head = [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
    padded(
        [&to[..], &from, &head, &from, &[192, 0, 2, sender], &asked, &[192, 0, 2, target]].concat(),
    )
}

fn sealed(mut bytes: Vec<u8>, field: usize) -> Vec<u8> {
    let checksum = !sum(0, &bytes);
    bytes[field..field + 2].copy_from_slice(&checksum.to_be_bytes());
    bytes
}

/// An IPv4 frame from the carrier to the peer, or if `inward` the other way.
fn ipv4(inward: bool, protocol: u8, contents: &[u8]) -> Vec<u8> {
    let (to, from, a, b) =
        if inward { (OUR_MAC, PEER_MAC, 2, 1) } else { (PEER_MAC, OUR_MAC, 1, 2) };
    let [high, low] = (20 + contents.len() as u16).to_be_bytes();
    let ecn = if protocol == 17 { 2 } else { 0 };
    let header =
        vec![0x45, ecn, high, low, 0, 0, 0x40, 0, 64, protocol, 0, 0, 192, 0, 2, a, 192, 0, 2, b];
    padded([&to[..], &from, &[8, 0], &sealed(header, 10), contents].concat())
}

/// "hello" from the peer to port 7, with its checksum.
fn hello() -> Vec<u8> {
    ipv4(true, 17, b"\x00\x09\x00\x07\x00\x0d\x37\xee\x68\x65\x6c\x6c\x6f")
}

#[test]
fn keeps_payloads_whole() {
    for (options, longest) in [("", 1472), ("mtu=9000,offload=off,queues=2", 8972)] {
        let name = format!("{},{options}", wire());
        let (mut a, mut b) = (open(&name), open(&name));
        assert_ne!(a.local().ip(), b.local().ip());
        assert_eq!(a.max_payload(b.local().ip()), longest);
        keeps_bytes_and_boundaries(&mut a, &mut b);
    }
}

#[test]
fn is_quiet_unless_armed_even_under_three_epoll_sets() {
    let name = wire();
    let (mut a, mut b) = (open(&name), open(&name));
    // The transport's, the endpoint's and the program's. Linux nests no more than five.
    let sets = [(); 3].map(|()| tagwire_os::Poller::new().unwrap());
    sets[0].add(b.descriptor(), 0).unwrap();
    sets.windows(2).for_each(|pair| pair[1].add(&pair[0], 0).unwrap());
    wakes_only_when_armed(&mut a, &mut b);
}

#[test]
fn speaks_udp_arp_and_ping_as_the_rfcs_spell_them() {
    let mut bench = Bench::new("");
    assert_eq!(bench.greet(PEER), ipv4(false, 17, b"\x00\x07\x00\x09\x00\x0d\x00\x00hello"));
    bench.inject(&hello());
    assert_eq!(bench.next_arrival(), [Seen::Payload(PEER, b"hello".to_vec())]);

    let ping = |kind| sealed([&[kind, 0, 0, 0, 1, 2, 3, 4], &pattern(1, 1471)[..]].concat(), 2);
    bench.inject(&ipv4(true, 1, &ping(8)));
    assert_eq!(bench.next_packet(), ipv4(false, 1, &ping(0)));

    bench.inject(&arp([0xff; 6], PEER_MAC, 1, [2, 3]));
    bench.inject(&arp([0xff; 6], PEER_MAC, 1, [2, 1]));
    assert_eq!(bench.next_frame(), arp(PEER_MAC, OUR_MAC, 2, [1, 2]));

    let stray = ipv4(true, 17, b"\x00\x09\x00\x08\x00\x09\x00\x00?");
    bench.inject(&stray);
    let refusal = sealed([&[3, 3, 0, 0, 0, 0, 0, 0], &stray[14..43]].concat(), 2);
    assert_eq!(bench.next_packet(), ipv4(false, 1, &refusal));
}

#[test]
fn a_gateway_carries_the_rest_and_its_reports_are_heeded() {
    let mut bench = Bench::new("gateway=192.0.2.2");
    let sent = bench.greet(FAR);
    assert_eq!((&sent[..6], &sent[30..34]), (&PEER_MAC[..], &[203, 0, 113, 7][..]));
    for (head, fate) in [
        ([3, 3, 0, 0, 0, 0, 0, 0], Fate::Refused),
        ([3, 1, 0, 0, 0, 0, 0, 0], Fate::Unreachable),
        ([11, 0, 0, 0, 0, 0, 0, 0], Fate::Unreachable),
        ([3, 4, 0, 0, 0, 0, 4, 0], Fate::Narrowed(1024 - 28)),
        ([3, 4, 0, 0, 0, 0, 0, 9], Fate::Narrowed(576 - 28)),
    ] {
        bench.inject(&ipv4(true, 1, &sealed([&head, &sent[14..47]].concat(), 2)));
        assert_eq!(bench.next_arrival(), [hint(fate, FAR, b"hello")]);
    }
    assert_eq!(bench.carrier.max_payload(FAR.ip()), 1472, "a report may be forged");
}

#[test]
fn lent_frames_leave_in_order_and_never_overfill_the_ring() {
    for [one, other] in [["192.0.2.1/24", "192.0.2.2/24"], ["2001:db8::1/64", "2001:db8::2/64"]] {
        let wire = format!("emu-eth,offload=off,wire={}", tagwire_os::random().unwrap());
        let [mut a, mut b] = [one, other].map(|ip| open(&format!("{wire},ip={ip}")));
        let (to, longest) = (b.local(), a.max_payload(b.local().ip()));
        assert!(a.lend(to, 9).is_none(), "its neighbour is unknown");
        deliver(&mut a, &mut b, &[9]);
        assert!(a.lend(to, longest + 1).is_none() && a.lend(a.local(), 9).is_none());
        let mut payloads = Vec::new();
        while let Some(room) = a.lend(to, 1 + payloads.len() % 100) {
            room.copy_from_slice(payloads.push_mut(pattern(payloads.len(), room.len())));
        }
        assert!(payloads.len() >= 64 && poll(&mut b).is_empty());
        let mut last = &[datagram(to, b"last")][..];
        payloads.push(b"last".to_vec());
        let seen = gather(payloads.len(), || {
            last = &last[a.send(last)..];
            poll(&mut b)
        });
        assert!(payloads.into_iter().map(|it| Seen::Payload(a.local(), it)).eq(seen));
    }
}

#[test]
fn damaged_frames_are_dropped() {
    let (mut bench, good) = (Bench::new(""), hello());
    // Every bit but those of the sender's MAC, which nothing covers.
    for bit in (0..6 * 8).chain(12 * 8..47 * 8) {
        let mut frame = good.clone();
        frame[bit / 8] ^= 1 << (bit % 8);
        bench.inject(&frame);
        assert_eq!(poll(&mut bench.carrier), [], "bit {bit}");
    }
    // Any lengths and flags, under a right header checksum.
    for (at, value) in [0, 2, 3, 6, 7, 9, 24, 25]
        .into_iter()
        .flat_map(|at| (0..=255).map(move |value| (at, value)))
    {
        let mut packet = good[14..].to_vec();
        (packet[at], packet[10], packet[11], packet[26], packet[27]) = (value, 0, 0, 0, 0);
        bench.inject(&[&good[..14], &sealed(packet[..20].to_vec(), 10), &packet[20..]].concat());
        for seen in poll(&mut bench.carrier) {
            assert!(matches!(seen, Seen::Payload(PEER, bytes) if b"hello".starts_with(&bytes)));
        }
    }
    bench.inject(&good);
    assert_eq!(bench.next_arrival(), [Seen::Payload(PEER, b"hello".to_vec())]);
}

#[test]
fn a_sleeper_learns_that_no_route_leads_to_a_host() {
    let mut a = open(&format!("{},ip=192.0.2.1/24", wire()));
    a.arm();
    assert_eq!(a.send(&[datagram(FAR, b"no route")]), 1);
    assert!(is_readable(&a, PATIENCE));
    assert_eq!(poll(&mut a), [hint(Fate::Unreachable, FAR, b"no route")]);
}

#[test]
fn neighbours_are_found_behind_a_switch_that_blocks_a_new_link_for_a_while() {
    let mut pairs =
        [["192.0.2.1/24", "192.0.2.2/24"], ["2001:db8::1/64", "2001:db8::2/64"]].map(|[a, b]| {
            let wire = wire();
            [format!("{wire},ip={a},outage=0s..4s"), format!("{wire},ip={b}")].map(|it| open(&it))
        });
    let mut is_through = [false; 2];
    gather(2, || {
        let mut news = Vec::new();
        for ([a, b], is_through) in pairs.iter_mut().zip(&mut is_through) {
            // As the transport calls, until its own timeout.
            a.send(&[datagram(b.local(), b"hello")]);
            assert_eq!(poll(a), [], "a hint would end the call");
            if !poll(b).is_empty() && !std::mem::replace(is_through, true) {
                news.push(());
            }
        }
        std::thread::sleep(Duration::from_millis(10));
        news
    });
}

#[test]
fn a_sleeper_wakes_to_ask_for_a_neighbour_again() {
    let wire = wire();
    let mut a = open(&format!("{wire},ip=192.0.2.1/24,outage=0s..100ms"));
    let mut b = open(&format!("{wire},ip=192.0.2.2/24"));
    a.arm();
    assert_eq!(a.send(&[datagram(b.local(), b"held")]), 1);
    let seen = gather(1, || {
        assert!(is_readable(&a, PATIENCE));
        a.arm();
        assert_eq!(poll(&mut a), []);
        poll(&mut b)
    });
    assert_eq!(seen, [Seen::Payload(a.local(), b"held".to_vec())]);
}

#[test]
fn silent_neighbours_hold_up_no_other() {
    let wire = wire();
    let [mut a, mut b] = [1, 2].map(|host| open(&format!("{wire},ip=192.0.2.{host}/24")));
    deliver(&mut a, &mut b, &[1]);
    // More than may wait for ARP, and then one for a neighbour that is known.
    let silent = (10..22).map(|host| Locator::new(IpAddr::V4(Ipv4Addr::new(192, 0, 2, host)), 9));
    let mut batch: Vec<_> = silent.flat_map(|to| [datagram(to, b"anyone?"); 130]).collect();
    batch.push(datagram(b.local(), b"hello"));
    let mut taken = 0;
    let seen = gather(1, || {
        taken += a.send(&batch[taken..]);
        poll(&mut b)
    });
    assert_eq!(seen, [Seen::Payload(a.local(), b"hello".to_vec())]);
}

#[test]
fn endpoints_share_a_nic_by_port() {
    let wire = wire();
    let name = format!("{wire},ip=192.0.2.1/24");
    let (mut a, mut b) = (open(&format!("{name},ring=256")), open(&name));
    let mut far = open(&format!("{wire},ip=192.0.2.2/24"));
    assert_eq!(a.local().ip(), b.local().ip());
    keeps_bytes_and_boundaries(&mut a, &mut b);
    wakes_only_when_armed(&mut a, &mut b);
    deliver(&mut far, &mut a, &[1]);

    // One that sleeps is woken by the other, which took its frame from the NIC.
    b.arm();
    assert_eq!(far.send(&[datagram(b.local(), b"b"), datagram(a.local(), b"a")]), 2);
    assert_eq!(gather(1, || poll(&mut a)), [Seen::Payload(far.local(), b"a".to_vec())]);
    b.arm();
    assert!(is_readable(&b, Duration::ZERO) && !is_readable(&a, Duration::ZERO));
    assert_eq!(poll(&mut b), [Seen::Payload(far.local(), b"b".to_vec())]);

    // One that never polls costs bounded memory, and holds nobody up.
    let long = pattern(0, 1472);
    for _ in 0..100 {
        assert_eq!(far.send(&[datagram(b.local(), &long); 16]), 16);
        deliver(&mut far, &mut a, &[1]);
    }
    assert!((b.backlog()..=2 * b.backlog()).contains(&(1472 * poll(&mut b).len())));

    assert!(refusal(&format!("{name},port={}", a.local().port())).contains("is in use"));
    assert!(refusal(&format!("{name},mtu=9000")).contains("ring=256"));
    let gone = a.local();
    drop(a);
    for sender in [&mut b, &mut far] {
        assert_eq!(sender.send(&[datagram(gone, b"late")]), 1);
    }
    let seen = gather(2, || poll(&mut b).into_iter().chain(poll(&mut far)).collect());
    assert_eq!(seen, [(); 2].map(|()| hint(Fate::Refused, gone, b"late")));
    drop(b);
    assert_eq!(open(&format!("{name},mtu=9000")).max_payload(PEER.ip()), 8972);
}

#[test]
fn a_second_process_is_told_what_else_to_use() {
    const NAME: &str = "TAGWIRE_TEST_TAKEN_NIC";
    if let Ok(name) = std::env::var(NAME) {
        return println!("{}", refusal(&name));
    }
    let name = format!("{},ip=192.0.2.1/24", wire());
    let _first = open(&name);
    let this_test = ["a_second_process_is_told_what_else_to_use", "--nocapture"];
    let mut second = std::process::Command::new(std::env::current_exe().unwrap());
    let output = second.args(this_test).env(NAME, name).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("share it with `tagwire serve`"));
}

#[test]
fn a_failed_nic_fails_every_port() {
    let name = format!("{},ip=192.0.2.1/24,misbehave=unplug,after=3", wire());
    let (mut a, mut b) = (open(&name), open(&name));
    b.arm();
    a.send(&[datagram(PEER, b"asks until the card goes")]);
    gather(1, || a.receive(|_| {}).err().into_iter().collect());
    assert!(is_readable(&b, Duration::ZERO));
    assert!(b.receive(|_| {}).unwrap_err().to_string().contains("unplugged"));
    assert_eq!(b.send(&[datagram(PEER, b"lost")]), 1);
}

#[test]
fn a_wrong_name_says_what_would_do() {
    let wire = wire();
    for (options, expected) in [
        ("ip=192.0.2.1", "IP/PREFIX"),
        ("ip=192.0.2.255/24", "one host"),
        ("ip=127.0.0.1/8", "one host"),
        ("ip=192.0.2.1/24,gateway=192.0.3.1", "network 192.0.2.1/24"),
        ("mtu=500", "576 to 9000"),
        ("gatewya=1", "ip, gateway"),
    ] {
        assert!(refusal(&format!("{wire},{options}")).contains(expected), "{options}");
    }
    assert!(refusal("vhost-user:/no/such/socket").contains("ip=192.0.2.1/24"));
    assert!(refusal("auto,mtu=500").contains("576 to 9000"));
    assert!(refusal("auto,ip=192.0.2.1/24,gateway=192.0.3.1").contains("network 192.0.2.1/24"));
    assert!(refusal("auto,gatewya=1").contains("ip, gateway"));
}

#[test]
fn records_whole_frames() {
    let frames = captured(|capture| {
        let name = wire();
        let mut b = open(&name);
        let mut a = EthernetCarrier::open(name.parse().unwrap(), 0, |_| Ok(capture)).unwrap();
        deliver(&mut a, &mut b, &[100]);
        deliver(&mut b, &mut a, &[700]);
    });
    let (arp, ip): (Vec<_>, Vec<_>) = frames.iter().partition(|frame| frame[13] == 6);
    assert!(arp.len() >= 3);
    assert_eq!(
        ip.iter().map(|frame| &frame[42..]).collect::<Vec<_>>(),
        [pattern(0, 100), pattern(0, 700)]
    );
}
