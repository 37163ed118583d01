//! `tagwire run`, with shell scripts for ranks.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use rustix::thread::sched_getaffinity;

use crate::{assert_ended, assert_ends, tagwire};

fn ranks(options: &str, script: &str) -> Command {
    let mut command = tagwire(&format!("run {options} -- sh -c"));
    command.arg(script).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn sorted_lines(command: &mut Command) -> Vec<String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let mut lines = Vec::from_iter(output.stdout.lines().map(Result::unwrap));
    lines.sort();
    lines
}

/// Starts a job, and reads so many process numbers that its ranks print.
fn started(command: &mut Command, count: usize) -> (Child, Vec<Pid>) {
    let mut job = command.spawn().unwrap();
    let lines = BufReader::with_capacity(1, job.stdout.as_mut().unwrap()).lines().take(count);
    let processes = lines.map(|it| Pid::from_raw(it.unwrap().parse().unwrap()).unwrap()).collect();
    (job, processes)
}

fn assert_gone(processes: &[Pid]) {
    let start = Instant::now();
    while processes.iter().any(|&process| test_kill_process(process).is_ok()) {
        assert!(start.elapsed() < Duration::from_secs(60), "one of {processes:?} is left");
        std::thread::sleep(Duration::from_millis(5));
    }
}

#[test]
fn each_rank_has_its_number_and_the_first_has_the_input() {
    let mut command = ranks("-n 3", r#"echo "$PMI_RANK of $PMI_SIZE: $(cat) $0""#);
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"input").unwrap();
    drop(writer);
    let lines = sorted_lines(command.arg("a 'b' $c").stdin(reader));
    assert_eq!(lines, ["0 of 3: input a 'b' $c", "1 of 3:  a 'b' $c", "2 of 3:  a 'b' $c"]);
}

#[test]
fn lines_stay_whole_and_every_byte_is_passed_on() {
    let lines = sorted_lines(&mut ranks("-n 4", "seq 100000 139999"));
    assert_eq!(lines.len(), 4 * 40_000);
    assert!(lines.chunks(4).zip(100_000..).all(|(four, n)| four == vec![n.to_string(); 4]));

    let output = ranks("-n 1", r"printf 'a\0\377'; printf b >&2").output().unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"a\0\xff"[..], &b"b"[..]));
}

#[test]
fn a_prompt_is_shown_before_its_line_ends() {
    let mut job = ranks("-n 1", "printf '? '; read -r _").stdin(Stdio::piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    job.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    assert!(job.wait().unwrap().success());
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = std::fs::File::create("/dev/full").unwrap();
    assert_ends(ranks("-n 1", "echo result").stdout(full), 1, &["output", "No space"]);

    let mut job = ranks("-n 2", "exec yes").spawn().unwrap();
    drop(job.stdout.take());
    assert_eq!(job.wait().unwrap().code(), Some(141));
}

#[test]
fn ranks_get_cores_of_their_own_if_there_are_enough() {
    let cpus = sched_getaffinity(None).unwrap().count() as usize;
    let counts = |options: String| sorted_lines(&mut ranks(&options, "nproc"));
    let mut masks =
        sorted_lines(&mut ranks(&format!("-n {cpus}"), "grep Cpus_allowed: /proc/$$/status"));
    masks.dedup();
    assert_eq!(masks.len(), cpus);
    assert_eq!(counts(format!("-n {cpus}")), vec!["1"; cpus]);
    assert_eq!(counts(format!("-n {cpus} --no-pin")), vec![cpus.to_string(); cpus]);
    assert_eq!(counts(format!("-n {}", cpus + 1)), vec![cpus.to_string(); cpus + 1]);
}

#[test]
fn the_status_is_the_first_failures_and_the_rest_are_ended() {
    let script = "[ $PMI_RANK != 1 ] || exit 7; exec sleep 600";
    assert_ends(&mut ranks("-n 3 --grace 10ms", script), 7, &["rank 1 ended with exit status: 7"]);
    assert_ends(&mut ranks("-n 1", "kill -SEGV $$"), 139, &["rank 0", "SIGSEGV"]);
    let script = "[ $PMI_RANK = 0 ] && exit 3; sleep 0.3; echo finished";
    assert_ends(&mut ranks("-n 2 --grace off", script), 3, &["finished"]);
}

#[test]
fn signals_reach_every_rank() {
    let script =
        r#"trap 'echo got $PMI_RANK; kill $!; exit 0' TERM USR1; sleep 600 & echo $$; wait"#;
    for signal in [Signal::TERM, Signal::USR1] {
        let (job, _) = started(&mut ranks("-n 2", script), 2);
        kill_process(Pid::from_child(&job), signal).unwrap();
        assert_ended(job.wait_with_output().unwrap(), 0, &["got 0", "got 1"]);
    }
}

#[test]
fn what_a_rank_leaves_running_is_ended_even_if_it_resists() {
    let (job, left) = started(&mut ranks("-n 2", "trap '' TERM; setsid sleep 600 & echo $!"), 2);
    assert_ended(job.wait_with_output().unwrap(), 0, &[]);
    assert!(left.iter().all(|&process| test_kill_process(process).is_err()));
}

#[test]
fn no_process_outlives_a_launcher_that_is_killed() {
    for kills_keeper in [false, true] {
        let script = "sleep 600 & printf '%s\n' $PPID $$ $!; wait";
        let (mut job, processes) = started(&mut ranks("-n 2", script), 6);
        let victim = if kills_keeper { processes[0] } else { Pid::from_child(&job) };
        kill_process(victim, Signal::KILL).unwrap();
        assert!(!job.wait().unwrap().success());
        // The keeper itself is then for the system to reap.
        assert_gone(&Vec::from_iter(processes.iter().copied().filter(|&it| it != processes[0])));
    }
}

#[test]
fn a_shells_own_children_are_spared_and_its_limits_raised() {
    let script = r#"ulimit -Sn 64; exec "$0" run -n 30 -- echo line > >(sleep 0.5; wc -l)"#;
    assert_ends(Command::new("bash").args(["-c", script, crate::TAGWIRE]), 0, &["30"]);
}

#[test]
fn a_reader_that_stalls_does_not_keep_ranks_alive() {
    let script = "echo $$; [ $PMI_RANK = 1 ] && exec sleep 600; sleep 0.2; timeout 1 yes >&2";
    let (mut job, processes) = started(&mut ranks("-n 2 --grace 10ms", script), 2);
    assert_gone(&processes);
    kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
    assert!(!job.wait().unwrap().success());
}

#[test]
fn ctrl_c_reaches_ranks_in_any_process_group() {
    // `script` gives the job a terminal, and `timeout` leaves the process group.
    let rank = "echo ready; [ $PMI_RANK = 0 ] && exec sleep 60; exec timeout 60 sleep 60";
    let mut terminal = Command::new("env");
    // Tests that run in the background have SIGINT ignored.
    terminal.args(["--default-signal=INT", "script"]);
    terminal.args([
        "-qec",
        r#"exec "$TAGWIRE" run -n 2 --grace off -- sh -c "$RANK""#,
        "/dev/null",
    ]);
    terminal.envs([("TAGWIRE", crate::TAGWIRE), ("RANK", rank), ("SHELL", "/bin/sh")]);
    let mut job = terminal.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keys, mut screen) = (job.stdin.take().unwrap(), job.stdout.take().unwrap());
    screen.read_exact(&mut [0; 2 * "ready\r\n".len()]).unwrap();
    std::thread::sleep(Duration::from_millis(200));
    keys.write_all(b"\x03").unwrap();
    assert_eq!(job.wait().unwrap().code(), Some(130));
}

#[test]
fn bad_arguments_are_named() {
    assert_ends(&mut tagwire("run -n 2 -- ./no/such/program"), 127, &["./no/such/program"]);
    for count in ["0", "-1", "four", "1000000"] {
        assert_ends(&mut tagwire(&format!("run -n {count} true")), 2, &["--ranks", "1 to 4096"]);
    }
    assert_ends(&mut tagwire("run -n 2"), 2, &["COMMAND"]);
}
