//! IPv6 on both carriers against Linux's own stack, which reaches `emu-eth` through a tap.
//!
//! ```text
//! emu-eth           this namespace, which routes          namespace "far"
//! 2001:db8::1 ----- 2001:db8::2       2001:db8:1::1 ----- 2001:db8:1::2
//!            MTU 1500                          MTU 1300
//! ```

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tagwire_driver::Locator;
use tagwire_driver::frame::Nic;
use tagwire_driver::net::carrier::Ecn;

use super::*;

/// Makes the interface `tap`, if this user may.
#[allow(unsafe_code)]
fn tap() -> Option<File> {
    let mut options = File::options();
    let tap =
        options.read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun").ok()?;
    // A `struct ifreq`: a name, and then flags.
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..3].copy_from_slice(b"tap");
    request[16..18].copy_from_slice(&((libc::IFF_TAP | libc::IFF_NO_PI) as u16).to_ne_bytes());
    // SAFETY: the kernel reads and writes one `ifreq`, and `request` is that long.
    (unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) } == 0)
        .then_some(tap)
}

/// The bridge is congested for payloads of this length.
const MARKED_LEN: usize = 77;

/// Turns ECT(0) into CE.
fn mark(frame: &mut [u8]) -> &[u8] {
    if frame.len() == 14 + 48 + MARKED_LEN && frame[15] & 0x30 == 0x20 {
        frame[15] |= 0x30;
    }
    frame
}

/// Carries frames both ways until `is_over`.
fn bridge(mut tap: File, mut nic: Nic, is_over: &AtomicBool) {
    let (mut frames, mut bytes) = (Vec::new(), [0; 2048]);
    while !is_over.load(Relaxed) {
        nic.receive(0, &mut frames, 64).unwrap();
        frames.drain(..).for_each(|mut frame| drop(tap.write(mark(&mut frame))));
        while let Ok(len) = tap.read(&mut bytes) {
            let mut frame = nic.alloc().unwrap();
            frame.append(mark(&mut bytes[..len])).unwrap();
            nic.transmit(0, &mut vec![frame]).unwrap();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

fn afar<T: Send>(act: impl FnOnce() -> T + Send) -> T {
    let enter = || {
        let far = File::open("/run/netns/far").unwrap();
        rustix::thread::move_into_link_name_space(far.as_fd(), None).unwrap();
        act()
    };
    std::thread::scope(|scope| scope.spawn(enter).join().unwrap())
}

/// Sends `len` bytes from the first carrier, and tells what any of them gets for it.
pub fn outcome<const N: usize>(
    mut carriers: [&mut AnyCarrier; N],
    to: Locator,
    len: usize,
) -> String {
    let (payload, from) = (Vec::from_iter((0..len).map(|at| at as u8)), carriers[0].local());
    assert_eq!(carriers[0].send(&[Datagram { to, payload: &payload }]), 1);
    let (start, mut seen) = (Instant::now(), None);
    let note = |arrival: Arrival<'_>| {
        let (what, whom, bytes) = match arrival {
            Arrival::Payload(sender, bytes, ecn) => {
                assert_eq!((sender, &*bytes), (from, &payload[..]));
                (if ecn == Ecn::Marked { "marked" } else { "came" }.to_owned(), to, &*bytes)
            }
            Arrival::Refused(to, quote) => ("refused".to_owned(), to, quote),
            Arrival::Unreachable(to, quote) => ("unreachable".to_owned(), to, quote),
            Arrival::Narrowed(to, quote, fits) => (format!("narrowed to {fits}"), to, quote),
        };
        assert!(
            whom == to && payload.starts_with(bytes) && bytes.len() >= len.min(512),
            "{what}: {whom}, {bytes:?}"
        );
        what
    };
    while seen.is_none() {
        assert!(start.elapsed() < Duration::from_secs(20), "nothing came of {from} to {to}");
        for carrier in &mut carriers {
            carrier.receive(|arrival| seen = Some(note(arrival))).unwrap();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    seen.unwrap()
}

fn talk(wire: &str) {
    let mut ours = open(&format!("{wire},plug=1,ip=2001:db8::1/64,gateway=fe80::2")).unwrap();
    let (mut near, mut far) = (open("udp:tap").unwrap(), afar(|| open("udp:far").unwrap()));
    let [at_ours, at_near, at_far] = [&ours, &near, &far].map(Carrier::local);
    assert_eq!(at_near.ip().to_string(), "2001:db8::2");
    assert_eq!([ours.max_payload(at_near.ip()), near.max_payload(at_ours.ip())], [1452; 2]);

    // Linux asks first, and then we do.
    assert_eq!(outcome([&mut near, &mut ours], at_ours, 1452), "came");
    assert_eq!(outcome([&mut ours, &mut near], at_near, 1451), "came");
    assert_eq!(outcome([&mut ours, &mut far], at_far, 100), "came");
    assert_eq!(outcome([&mut far, &mut ours], at_ours, 100), "came");
    let mut link_local = open("udp:fe80::2%tap").unwrap();
    let at_link_local = link_local.local();
    assert_eq!(outcome([&mut ours, &mut link_local], at_link_local, 9), "came");
    assert_eq!(outcome([&mut link_local, &mut ours], at_ours, 9), "came");
    assert_eq!(outcome([&mut near, &mut link_local], at_link_local, 9), "came");

    assert_eq!(outcome([&mut ours], at_near.with_port(9), 1000), "refused");
    assert_eq!(outcome([&mut near, &mut ours], at_ours.with_port(9), 1000), "refused");
    let nowhere = "[2001:db8:2::1]:9".parse().unwrap();
    assert_eq!(outcome([&mut ours], nowhere, 9), "unreachable");
    assert_eq!(outcome([&mut far], nowhere, 9), "unreachable");
    assert_eq!(outcome([&mut ours], at_far, 1452), "narrowed to 1252");
    assert_eq!(outcome([&mut ours, &mut far], at_far, 1300 - 48), "came");
    shell("ip route add 2001:db8::1 dev tap mtu lock 1280");
    assert_eq!(outcome([&mut far], at_ours, 1300 - 48), "narrowed to 1232");
    assert_eq!(afar(|| far.max_payload(at_ours.ip())), 1280 - 48);

    assert_eq!(outcome([&mut ours, &mut far], at_far, MARKED_LEN), "marked");
    assert_eq!(outcome([&mut far, &mut ours], at_ours, MARKED_LEN), "marked");

    // Linux finds that the address is taken.
    shell("ip address add 2001:db8::1/64 dev tap");
    let start = Instant::now();
    while !shell("ip address show dev tap").contains("dadfailed") {
        assert!(start.elapsed() < Duration::from_secs(20), "the address was not defended");
        ours.receive(|_| {}).unwrap();
    }
}

#[test]
fn ipv6_works_with_the_kernel_as_neighbour_and_router() {
    if !is_inside() {
        return;
    }
    let Some(tap) = tap() else { return eprintln!("left out: it needs /dev/net/tun") };
    // Without offload, each side's CPU makes and checks every checksum.
    let wire = format!("emu-eth,offload=off,wire=tap-{}", tagwire_os::random().unwrap());
    let nic = Nic::open(&format!("{wire},plug=2")).unwrap();
    shell(&format!(
        "mount -t tmpfs none /run
         ip netns add far
         echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
         echo >/proc/sys/net/ipv6/icmp/ratemask
         echo 0 >/proc/sys/net/ipv6/conf/tap/router_solicitation_delay
         ip link set tap address {} up
         ip link add near mtu 1300 type veth peer name far mtu 1300 netns far
         ip link set near up
         ip -n far link set far up
         ip address add fe80::2/64 dev tap nodad
         ip address add 2001:db8::2/64 dev tap nodad
         ip address add 2001:db8::3/64 dev tap nodad preferred_lft 0
         ip address add fe80::2/64 dev near nodad
         ip address add 2001:db8:1::1/64 dev near nodad
         ip -n far address add 2001:db8:1::2/64 dev far
         ip -n far route add default via 2001:db8:1::1",
        nic.mac()
    ));
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| bridge(tap, nic, &is_over));
        let talked = scope.spawn(|| talk(&wire)).join();
        is_over.store(true, Relaxed);
        talked.unwrap();
    });
}
