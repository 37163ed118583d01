//! Who may attach, and whom a client believes. Only root can be other users, so for anybody else
//! those cases are left out, with a remark.

use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};
use tagwire_os::Channel;

use super::*;
use crate::{TAGWIRE, assert_ends};

const ALICE: u32 = 60_001;
const BOB: u32 = 60_002;
const STAFF: u32 = 60_003;

/// Runs `action` on a thread that has this user, and these groups, of which the first is its own.
fn being<T: Send>(user: u32, groups: &[u32], action: impl FnOnce() -> T + Send) -> T {
    let act = || {
        let (user, groups) =
            (Uid::from_raw(user), Vec::from_iter(groups.iter().map(|&it| Gid::from_raw(it))));
        set_thread_groups(&groups[1..]).unwrap();
        set_thread_res_gid(groups[0], groups[0], groups[0]).unwrap();
        set_thread_res_uid(user, user, user).unwrap();
        action()
    };
    std::thread::scope(|scope| scope.spawn(act).join().unwrap())
}

fn has_other_users() -> bool {
    let users = std::fs::read_to_string("/proc/self/uid_map").unwrap();
    let has_them = geteuid().is_root() && users.contains(&u32::MAX.to_string());
    if !has_them {
        eprintln!("left out: it needs root");
    }
    has_them
}

/// A service that `user` runs, who may not be able to reach the command by its path.
fn serve_as(user: u32, arguments: &str) -> Running {
    let file = std::fs::File::open(TAGWIRE).unwrap();
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    Running::start(
        command.args(["serve", "--no-auto"]).args(arguments.split(' ')).uid(user).gid(user),
    )
}

#[test]
fn only_those_that_it_names_may_attach() {
    if !has_other_users() {
        return;
    }
    let callers: [(u32, &[u32]); 5] =
        [(0, &[0]), (ALICE, &[ALICE]), (BOB, &[BOB]), (BOB, &[STAFF]), (BOB, &[BOB, 5, STAFF])];
    for (names, admitted) in [
        (String::new(), [true, false, false, false, false]),
        (format!("--user {ALICE}"), [false, true, false, false, false]),
        (format!("--group {STAFF}"), [false, false, false, true, true]),
        (format!("--user {ALICE} --user {BOB} --group root"), [true; 5]),
    ] {
        let [near, far] = nics();
        let _service = serve(&format!("{near} {names}"));
        let mut far = open(&far);
        let outcomes =
            callers.map(|(user, groups)| match being(user, groups, || try_open(&near)) {
                Ok(mut client) => {
                    deliver(&mut client, &mut far, b"with no privileges");
                    true
                }
                Err(error) => {
                    assert!(error.contains("does not admit this user"), "{error}");
                    false
                }
            });
        assert_eq!(outcomes, admitted, "{names}");
    }
}

#[test]
fn low_ports_are_not_for_guests() {
    if has_other_users() {
        let [near, _] = nics();
        let _service = serve(&format!("{near} --user root --user {ALICE}"));
        let low = format!("{near},port=53");
        assert!(being(ALICE, &[ALICE], || try_open(&low)).unwrap_err().contains("1024 or more"));
        assert_eq!(open(&low).local().port(), 53);
    }
}

#[test]
fn another_users_service_fools_nobody_and_keeps_no_true_one_away() {
    if !has_other_users() {
        return;
    }
    let [near, far] = nics();
    let impostor = serve_as(BOB, &format!("{near} --user root --user {ALICE} --user {BOB}"));
    assert_ends(
        &mut tagwire(&format!("perf --devices {near} {near}")),
        1,
        &["is in use by another"],
    );

    let arguments = format!("{near} --user {ALICE}");
    let service = serve(&arguments);
    let socket = Folder::each(&near.parse().unwrap())[0].socket();
    let error = being(BOB, &[BOB], || Channel::connect(&socket)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::PermissionDenied);
    let (mut client, mut far) = (being(ALICE, &[ALICE], || open(&near)), open(&far));
    deliver(&mut client, &mut far, b"through root's");
    drop(service);
    let service = serve(&arguments);
    until(|| being(ALICE, &[ALICE], || poll(&mut client).is_empty()) && service.holdings().0 == 1);
    assert_eq!(impostor.holdings().0, 0);
    let _own = being(BOB, &[BOB], || open(&near));
    assert_eq!(impostor.holdings().0, 1);
    drop(impostor);
    std::fs::remove_dir_all(format!("/tmp/tagwire-{BOB}")).unwrap();
}

#[test]
fn one_user_cannot_take_all_the_room() {
    if !has_other_users() {
        return;
    }
    let [near, _] = nics();
    let limited = format!("ulimit -n 128 && exec \"$0\" serve --no-auto {near} --group {STAFF}");
    let _service = Running::start(Command::new("sh").args(["-c", &limited, TAGWIRE]));
    let take_all = || {
        let mut clients = Vec::new();
        loop {
            match try_open(&near) {
                Ok(client) => clients.push(client),
                Err(error) if error.contains("no room") => break clients,
                Err(error) => panic!("{error}"),
            }
        }
    };
    let shares = [ALICE, BOB].map(|user| being(user, &[STAFF], take_all));
    assert_eq!(shares.each_ref().map(Vec::len), [4, 2]);
}

#[test]
fn a_user_gains_no_turns_by_having_many_clients() {
    if !has_other_users() {
        return;
    }
    let [near, far] = nics();
    let service = serve(&format!("{near} --group {STAFF}"));
    let mut many = being(ALICE, &[STAFF], || [(); 8].map(|()| open(&near)));
    let (mut one, mut far) = (being(BOB, &[STAFF], || open(&near)), open(&far));
    deliver(&mut one, &mut far, b"hello");
    let batch = [Datagram { to: far.local(), payload: b"packet" }; 96];
    all_at_once(&service, || {
        many.iter_mut().chain([&mut one]).for_each(|it| assert_eq!(it.send(&batch), 96))
    });
    let bobs = Seen::Payload(one.local(), b"packet".to_vec());
    let last = gather(&mut far, 9 * 96).iter().rposition(|seen| *seen == bobs).unwrap();
    assert!(last < 3 * 96, "{last} packets went ahead of its 96th");
}

#[test]
fn a_port_that_is_held_is_given_only_for_its_token() {
    let [near, _] = nics();
    let mut service = serve(&near);
    let mut owner = Raw::ask(&near, 7000, 0).unwrap();
    for _ in 0..2 {
        let token = owner.attachment.token;
        for guess in [0, token ^ 1] {
            assert!(matches!(Raw::ask(&near, 7000, guess), Err(Error::PortTaken(_))));
        }
        owner = Raw::ask(&near, 7000, token).unwrap();
        drop(service);
        service = serve(&near);
    }
}
