//! Finding processes.

use super::*;
use crate::assert_ends;

/// Tells whether this is the test's second run, in which it sees only the processes that it starts.
fn is_alone() -> bool {
    if std::process::id() == 1 {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]);
    assert_ends(again.args(this_test()), 0, &["1 passed"]);
    false
}

/// `command`, after these words.
fn under(words: &[&str], command: Command) -> Command {
    let mut outer = Command::new(words[0]);
    outer.args(&words[1..]).arg(command.get_program()).args(command.get_args());
    outer.env(IS_TARGET, "1").env_remove("TAGWIRE_DEVICE").stdout(Stdio::null());
    outer
}

#[test]
fn every_endpoint_is_listed_with_its_rank_whatever_its_namespace() {
    let program = program(|| ready(format!("{} {}", open().address(), open().address())));
    if !is_alone() {
        return;
    }
    assert_ends(&mut tagwire("inspect"), 0, &["this user has no endpoint"]);
    assert_eq!(printed(&mut tagwire("inspect --json")).trim(), "[]");
    let ranked = [
        (Target::start(program().env("PMIX_RANK", "3").env("SLURM_PROCID", "0")), "3"),
        (Target::start(program().env("PMI_RANK", "4")), "4"),
        (Target::start(under(&["unshare", "--net"], program()).env("SLURM_PROCID", "5")), "5"),
        (Target::start(&mut under(&["unshare", "--pid", "--kill-child"], program())), "-"),
    ];
    let (stopped, _) = Target::start(&mut program());
    stopped.stop();
    let text = printed(&mut tagwire("inspect --timeout 1min"));
    for ((_, addresses), rank) in &ranked {
        for address in addresses {
            assert_has(&text, &[&format!("{rank} {address} emu 0 0 0 0 not polling")]);
        }
    }
    assert_has(&text, &[&format!("kill -CONT {}", stopped.process.id())]);
    assert_eq!(text.lines().count(), 10, "{text}");
    let reports: Value = printed(&mut tagwire("inspect --json --timeout 1min")).parse().unwrap();
    let ((first, addresses), _) = &ranked[0];
    assert_eq!(reports[0]["pid"], first.process.id());
    assert_eq!(reports[0]["launcher_rank"], 3);
    assert_eq!(reports[0]["endpoints"][1]["address"], addresses[1]);

    // Without the right to enter a namespace, it says how to get there.
    let ((elsewhere, _), _) = &ranked[2];
    let mut powerless = under(&["setpriv", "--bounding-set=-sys_admin"], elsewhere.inspect(""));
    assert_ends(&mut powerless, 1, &["another network namespace", "nsenter -t"]);
}

#[test]
fn a_launcher_stands_for_the_processes_that_it_started() {
    let program = program(|| ready(format!("{} {}", std::process::id(), open().address())));
    let (launcher, words) =
        Target::start(&mut under(&["sh", "-c", r#""$@"; true"#, "-"], program()));
    assert_ends(&mut launcher.inspect(""), 0, &["which it started", &words[0], &words[1]]);
}

#[test]
fn a_process_that_is_missing_or_has_no_endpoint_is_named() {
    let program = program(|| {
        drop(Endpoint::open().unwrap());
        ready("");
    });
    let (target, _) = Target::start(&mut program());
    assert_ends(&mut target.inspect(""), 1, &["has no endpoint", "not opened one"]);
    assert_ends(&mut tagwire("inspect 4000000000"), 1, &["there is no process 4000000000"]);
    assert_ends(&mut tagwire("inspect a.out"), 2, &["a.out", "a process's number"]);
}

#[test]
fn names_stay_text_and_a_thread_stands_for_its_process() {
    const NAME: &str = "a\x1b[2J\n\u{9b}b";
    let program = program(|| {
        std::fs::write("/proc/self/comm", NAME).unwrap();
        let endpoint = open();
        let thread = spawn(NAME, move || _ = endpoint.recv(1, &mut []));
        ready(format!("{} {thread}", endpoint.address()));
    });
    let (target, words) = Target::start(&mut program());
    let endpoint = target.endpoint(&words[0], |it| it["threads"]["total"] == 1);
    assert_eq!(endpoint["threads"]["rows"][0]["name"], NAME);
    let text = printed(tagwire("inspect --timeout 1min").arg(format!(" {}\r", words[1])));
    assert_eq!(text.matches(r"a\u{1b}[2J\n\u{9b}b").count(), 2, "{text}");
    let all = text + &printed(&mut target.inspect("--json"));
    assert!(all.chars().all(|c| c == '\n' || !c.is_control()), "{all:?}");
}
