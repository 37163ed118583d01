//! What works while all is well.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use tagwire_os::wait_readable;

use super::*;
use crate::{TAGWIRE, assert_ends};

#[test]
fn clients_share_the_address_and_each_has_its_own_port() {
    for options in ["", ",mtu=9000"] {
        let [near, far] = nics().map(|nic| nic + options);
        let service = serve(&near);
        assert_eq!(service.line, format!("serving {near} (virtio-net)"));
        let mut ports = [open(&near), open(&format!("{near},port=7000")), open(&far)];
        assert_eq!(ports[1].local(), ports[0].local().with_port(7000));
        assert_eq!(service.holdings().0, 2);
        let longest = ports[0].max_payload([192, 0, 2, 2].into());
        assert_eq!(longest, if options.is_empty() { 1472 } else { 8972 });
        for pair in [[0, 2], [2, 0], [1, 2], [2, 1], [0, 1], [1, 0]] {
            let [from, to] = ports.get_disjoint_mut(pair).unwrap();
            for len in [0, 1, 40, 41, longest] {
                deliver(from, to, &Vec::from_iter((0..len).map(|at| (at % 251) as u8)));
            }
        }
        assert!(ports.iter_mut().all(|port| poll(port).is_empty()));
    }
}

#[test]
fn a_client_hears_what_became_of_its_packets() {
    let [near, far] = nics();
    let _service = serve(&near);
    let (mut client, mut far) = (open(&near), open(&far));
    deliver(&mut client, &mut far, b"hello");
    let (closed, elsewhere) = (client.local().with_port(9), "203.0.113.1:9".parse().unwrap());
    send(&mut client, closed, b"closed");
    send(&mut client, elsewhere, b"no route");
    send(&mut client, far.local(), &[0; 20_000]);
    let expected = [Seen::Refused(closed), Seen::Unreachable(elsewhere), Seen::Narrowed(1472)];
    assert_eq!(gather(&mut client, 3), expected);
    send(&mut client, far.local().with_port(9), b"closed there");
    until(|| {
        poll(&mut far).is_empty() && poll(&mut client) == [Seen::Refused(far.local().with_port(9))]
    });
}

#[test]
fn a_wrong_name_says_what_would_do() {
    let [near, _] = nics();
    let _service = serve(&format!("{near},ring=256"));
    let _first = open(&format!("{},RING=256,port=7000", near.replace(",ip=", " , IP = ")));
    assert!(
        try_open(&format!("{near},port=7000")).unwrap_err().contains("192.0.2.1:7000 is in use")
    );
    assert!(try_open(&format!("{near},mtu=9000")).unwrap_err().contains("ring=256"));
    assert_ends(&mut tagwire(&format!("serve {near}")), 1, &["is running for emu-eth already"]);
    assert_ends(&mut tagwire("serve udp:lo"), 1, &["vfio:03:00.0"]);
    assert_ends(&mut tagwire("serve emu-eth --group no-such-group"), 2, &["no such group"]);
}

#[test]
fn a_second_process_is_told_about_the_service() {
    let [near, far] = nics();
    let _lone = open(&near);
    let mut second = tagwire(&format!("perf --devices {near} {far}"));
    assert_ends(&mut second, 1, &["share it with `tagwire serve`"]);
}

#[test]
fn an_emulated_nic_that_chose_its_address_is_found_by_both_names() {
    let given = format!("emu-eth,wire={:x}", tagwire_os::random().unwrap());
    let service = serve(&given);
    let _clients = [&given, service.device()].map(open);
    assert_eq!(service.holdings().0, 2);
}

#[test]
fn auto_goes_through_it() {
    // In a network namespace of its own, where no other test's `auto` can find it.
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net"]);
        command
    };
    if !unshare().arg("true").status().is_ok_and(|status| status.success()) {
        return eprintln!("left out: it needs unshare and user namespaces");
    }
    let script = r#"
        for options in "ip=2001:db8::1/64 --no-auto" ip=2001:db8::2/64; do
            exec {ready}< <(exec setpriv --pdeathsig KILL "$0" serve emu-eth,$options 2>&1)
            read -r -u $ready
        done
        read -r address < <(TAGWIRE_DEVICE=auto exec setpriv --pdeathsig KILL "$0" perf --listen 2>&-)
        echo "$address"
    "#;
    let mut command = unshare();
    command.args(["bash", "-ec", script, TAGWIRE]).env("TAGWIRE_SECURITY", "off");
    assert_ends(&mut command, 0, &["[2001:db8::2]:"]);
}

#[test]
fn it_sleeps_while_there_is_no_traffic_and_so_do_its_clients() {
    let [near, far] = nics();
    let service = serve(&near);
    let (mut client, mut far) = (open(&near), open(&far));
    // The nanoseconds that it has run, and how often.
    let usage = || -> Vec<u64> {
        service.read("schedstat").split_whitespace().step_by(2).flat_map(str::parse).collect()
    };
    let rests = || {
        let before = usage();
        std::thread::sleep(Duration::from_millis(200));
        usage() == before && service.read("stat").contains(") S ")
    };
    for _ in 0..2 {
        until(rests);
        deliver(&mut client, &mut far, b"wakes the service");
        client.arm();
        until(rests);
        assert_eq!(wait_readable([client.descriptor()], Some(Duration::ZERO)), [false]);
        send(&mut far, client.local(), b"wakes both");
        assert_eq!(wait_readable([client.descriptor()], Some(LONG)), [true]);
        client.disarm();
        assert_eq!(wait_readable([client.descriptor()], Some(Duration::ZERO)), [false]);
        assert_eq!(poll(&mut client), [Seen::Payload(far.local(), b"wakes both".to_vec())]);
    }
}

#[test]
fn it_tells_systemd_when_it_is_ready_and_ends_well_on_a_signal() {
    let name = format!("tagwire-test/{}", tagwire_os::random().unwrap());
    let systemd = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let mut command = tagwire(&format!("serve --no-auto {}", nics()[0]));
    let mut service = Running::start(command.env("NOTIFY_SOCKET", format!("@{name}")));
    let mut message = [0; 16];
    systemd.set_read_timeout(Some(LONG)).unwrap();
    let len = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..len], b"READY=1");
    service.signal(Signal::TERM);
    assert!(service.process.wait().unwrap().success());
}

#[test]
fn it_ends_with_an_error_when_its_nic_fails() {
    let mut command = tagwire(&format!("serve --no-auto {},misbehave=unplug,after=2", nics()[0]));
    let mut service = Running::start(command.stderr(Stdio::piped()));
    let mut client = open(service.device());
    send(&mut client, "192.0.2.9:9".parse().unwrap(), b"asks until the card goes");
    let complaint = std::io::read_to_string(service.process.stderr.take().unwrap()).unwrap();
    assert!(complaint.contains("unplugged"), "{complaint}");
    assert_eq!(service.process.wait().unwrap().code(), Some(1));
}
