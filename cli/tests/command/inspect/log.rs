//! `TAGWIRE_LOG`.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tagwire::Address;

use super::*;
use crate::assert_ends;

#[path = "../../../../driver/tests/support/panicking.rs"]
mod panicking;

fn logged(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{log}");
    log
}

#[test]
fn the_level_chooses_among_devices_connections_and_failures() {
    let program = program(|| {
        Endpoint::open_with(&Config::default().device("udp:lo,no=such")).unwrap_err();
        let near = Endpoint::open_with(&Config::default().device("udp:lo")).unwrap();
        let far = Endpoint::open().unwrap();
        let (to_far, _) = meet(&near, &far);
        near.send(to_far, 1, b"long").unwrap();
        far.recv(1, &mut [0; 2]).unwrap_err();
        far.connect(Address::from_bits(1)).unwrap_err();
        let hasty = Endpoint::open_with(&Config::default().timeout(Duration::from_millis(20)));
        let hasty = hasty.unwrap();
        drop(hasty.isend(hasty.start_connect(far.address()).unwrap(), 2, vec![0; 1 << 20]));
    });
    let at = |level: &str| logged(program().env("TAGWIRE_LOG", level));
    let warning = "closed with messages that no receiver had taken";
    let info =
        ["opened on udp:", "(asked for udp:lo)", "opened on emu", "cannot connect to", warning];
    let debug = at(" Debug\r");
    assert_has(&debug, &info);
    assert_has(
        &debug,
        &[
            "DEBUG: cannot open udp:lo,no=such",
            "is connected to",
            "through emu",
            "failed: a message of 4 bytes was cut",
            "is no longer connected to",
            "closes",
        ],
    );
    assert!(debug.lines().all(|line| line.starts_with("tagwire: 2") && line.contains(" pid ")));
    let less = at("INFO");
    assert_has(&less, &info);
    assert!(!less.contains("DEBUG"), "{less}");
    for only_warnings in [at("warn"), at(""), logged(&mut program())] {
        assert!(only_warnings.lines().count() == 1 && only_warnings.contains(warning));
    }
    assert_eq!(at("off"), "");
}

#[test]
fn a_wrong_level_fails_the_open_and_names_the_right_ones() {
    let saying = ["TAGWIRE_LOG", "loud", "off, error, warn, info, debug or trace"];
    assert_ends(tagwire("perf").env("TAGWIRE_LOG", "loud"), 1, &saying);
}

#[test]
fn a_programs_own_subscriber_can_still_be_set_and_gets_its_events() {
    let program = program(|| {
        let (_first, events) = (Endpoint::open().unwrap(), Arc::default());
        assert!(!tracing::dispatcher::has_been_set());
        tracing::subscriber::set_global_default(panicking::Panicking(Arc::clone(&events))).unwrap();
        let _second = Endpoint::open().unwrap();
        assert_eq!(events.load(Relaxed), 1);
    });
    for (level, lines) in [("info", 2), ("off", 0), ("", 0)] {
        let log = logged(program().env("TAGWIRE_LOG", level));
        assert_eq!(log.matches("opened on emu").count(), lines, "{log}");
    }
}
