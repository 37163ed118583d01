//! `tagwire perf`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

use crate::{assert_ends, tagwire};

fn command(arguments: &str) -> Command {
    tagwire(&format!("perf {arguments}"))
}

fn report(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn run(arguments: &str) -> Value {
    report(command(&format!("{arguments} --json")).output().unwrap())
}

#[test]
fn it_measures_each_size_on_its_path() {
    let report = run("--sizes 0, 4k,128KiB");
    let rows = report["rows"].as_array().unwrap();
    assert_eq!(
        rows.iter().map(|row| row["size"].as_u64().unwrap()).collect::<Vec<_>>(),
        [0, 4096, 131_072]
    );
    assert!(
        rows.iter().all(|row| row["latency_ns"].as_f64() > Some(0.0)
            && row["rate_m_per_s"].as_f64() > Some(0.0))
    );
    assert!(
        ["pio", "eager", "rendezvous"].iter().all(|path| report["sent"][path].as_u64() > Some(0))
    );
    assert_eq!(report["sent"]["device"], "emu");
}

#[test]
fn it_prints_a_table() {
    assert_ends(&mut command("am --sizes 4096"), 0, &["latency ns", "4 KiB", "data checked"]);
}

#[test]
fn it_measures_remote_memory() {
    let row = &run("rma --shared --sizes 100001")["rows"][0];
    assert!(
        row["write_bandwidth_gb_per_s"].as_f64() > Some(0.0)
            && row["read_latency_ns"].as_f64() > Some(0.0)
    );
}

#[test]
fn it_measures_atomics_on_whole_numbers() {
    assert!(run("atomic --sizes 16")["rows"][0]["latency_ns"].as_f64() > Some(0.0));
    assert_ends(&mut command("atomic --sizes 12"), 1, &["12", "8 bytes each"]);
}

#[test]
fn it_runs_between_two_devices() {
    assert_eq!(run("--devices udp:127.0.0.1 udp:lo --sizes 8")["sent"]["device"], "the network");
}

#[test]
fn one_side_listens_and_the_other_connects() {
    let on_udp = |arguments: &str| {
        let mut command = command(arguments);
        command.env("TAGWIRE_DEVICE", "udp:127.0.0.1").env("TAGWIRE_LOCAL", "off");
        command
    };
    let mut listener =
        on_udp("--listen").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let address = BufReader::new(listener.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let output = on_udp(&format!("--connect {address} --sizes 8 --json")).output().unwrap();
    if !output.status.success() {
        listener.kill().unwrap();
    }
    let status = listener.wait().unwrap();
    assert_eq!(report(output)["sent"]["device"], "the network");
    assert!(status.success());
}
