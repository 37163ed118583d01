//! Processes that are denied system calls, belong to another job, or write garbage.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::Duration;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, sock_filter, sock_fprog};
use tagwire::{Address, Cause, Endpoint, Error, Match};
use tagwire_hw_emu::fabric::ring::{LAP, START, kind};

use crate::child::{become_nobody, program};
use crate::common::{assert_lost, buffer, pattern};

/// Makes `calls` fail in every thread, as a container's filter does, and `fatal` end the process,
/// as systemd's does.
fn deny(calls: &[libc::c_long], fatal: &[libc::c_long]) {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![step(BPF_LD | BPF_ABS, 0, 0)];
    let refusal = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    for (calls, answer) in [(calls, refusal), (fatal, libc::SECCOMP_RET_KILL_PROCESS)] {
        for &call in calls {
            filter.push(step(BPF_JMP | BPF_JEQ, 1, call as u32));
            filter.push(step(BPF_RET, 0, answer));
        }
    }
    filter.push(step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    let filter = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
    // SAFETY: the filter outlives the first call, and the others never reach the kernel's code.
    unsafe {
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter), 0);
        calls.iter().for_each(|&call| assert_eq!(libc::syscall(call, 0, 0, 0, 0, 0, 0), -1));
    }
}

#[test]
fn messages_and_wake_ups_need_neither_process_vm_readv_nor_membarrier() {
    let rounds = || (0..40).map(|round| (round, if round < 4 { 4 << 20 } else { 8 }));
    let program = program(|parent| {
        let early = (parent.hear() == 1).then(|| parent.join());
        deny(&[libc::SYS_membarrier], &[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
        let (endpoint, peer) = early.unwrap_or_else(|| parent.join());
        for (round, len) in rounds() {
            let got = endpoint.irecv(1, buffer(vec![0; len], round & 1 == 0)).wait().unwrap();
            thread::sleep(Duration::from_micros(round * 50));
            endpoint.send(peer, 2, got.bytes()).unwrap();
        }
    });
    for opens_first in [0, 1] {
        let (endpoint, child) = (program.open(), program.start());
        child.line.say(opens_first);
        let peer = child.line.meet(&endpoint);
        for (round, len) in rounds() {
            let mut bytes = buffer(pattern(round, len), round & 2 == 0);
            thread::sleep(Duration::from_micros(round * 50));
            endpoint.send(peer, 1, &bytes).unwrap();
            bytes.fill(0);
            endpoint.recv(2, &mut bytes).unwrap();
            assert!(*bytes == pattern(round, len));
        }
        child.finish();
    }
}

#[test]
fn transfers_are_staged_after_all_where_a_pull_is_forbidden() {
    const LEN: usize = 3 << 19;
    let program = program(|parent| {
        let (endpoint, peer) = parent.join();
        match parent.hear() {
            0 => deny(&[libc::SYS_process_vm_readv], &[]),
            1 => deny(&[], &[libc::SYS_process_vm_readv]),
            // The kernel lets it read the parent only if both are still one user's.
            _ => become_nobody(),
        }
        for round in 0..5 {
            let got = endpoint.irecv(1, vec![0; LEN]).wait().unwrap();
            assert!(got.bytes() == pattern(round, LEN));
            endpoint.send(peer, 2, got.bytes()).unwrap();
        }
    });
    for obstacle in 0..3 {
        let endpoint = program.open();
        let (child, peer) = program.meet(&endpoint);
        child.line.say(obstacle);
        for round in 0..5 {
            endpoint.send(peer, 1, &pattern(round, LEN)).unwrap();
            assert!(endpoint.irecv(2, vec![0; LEN]).wait().unwrap().bytes() == pattern(round, LEN));
        }
        child.finish();
    }
}

#[test]
fn a_process_with_another_job_key_is_refused() {
    let program = program(|parent| {
        let (endpoint, address) = (Endpoint::open().unwrap(), Address::from_bits(parent.hear()));
        assert!(endpoint.connect(address).unwrap_err().to_string().contains("this job"));
    });
    let (endpoint, child) = (program.open(), program.start_with(|it| it.env("TAGWIRE_JOB", "x")));
    child.line.say(endpoint.address().to_bits());
    child.finish();
    assert_eq!(endpoint.stats().peers, 0);
}

const MARK: &[u8; 16] = b"the parent's own";

/// The address and contents of the receive context that `MARK` was sent to.
fn find_ring(memory: &File) -> (u64, Vec<u8>) {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut shared = maps.lines().filter(|line| line.contains("/memfd:"));
    let ring = shared.find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        let mut ring = vec![0; (LAP as usize).min((end - start) as usize)];
        memory.read_exact_at(&mut ring, start).unwrap();
        ring[..ring.len().min(8192)].windows(16).any(|it| it == MARK).then_some((start, ring))
    });
    ring.unwrap()
}

#[test]
fn garbage_in_a_ring_ends_that_connection_only() {
    let program = program(|parent| {
        let (endpoint, peer) = parent.join();
        endpoint.send(peer, 1, MARK).unwrap();
        let seed = parent.hear();
        let memory = File::options().read(true).write(true).open("/proc/self/mem").unwrap();
        let (start, ring) = find_ring(&memory);
        let mut garbage = pattern(seed, ring.len());
        // Ever more plausible: the right lap, then a known kind of record, then a whole message
        // with a known kind of header.
        for slot in garbage.as_chunks_mut::<64>().0 {
            let (len, pick) = (u64::from(slot[2] % 3) * 8, slot[3]);
            let fields = match seed % 4 {
                0 => continue,
                1 => u64::from_le_bytes(*slot.first_chunk().unwrap()) % LAP,
                2 => {
                    u64::from(kind::EAGER + u32::from(pick) % (kind::END - kind::MESSAGE)) << 11
                        | len
                }
                _ => u64::from(kind::MESSAGE) << 11 | len,
            };
            slot[..8].copy_from_slice(&((START | fields) << 34).to_le_bytes());
            slot[31] = pick % 10;
        }
        // The parent may hang up in the middle, which unmaps the ring.
        let _ = memory.write_all_at(&garbage, start);
        let _ = endpoint.send(peer, 1, b"rings the bell");
        assert_lost(endpoint.recv(Match::tag(9).from_peer(peer), &mut []), peer.address());
    });
    let (endpoint, bystander) = (program.open(), program.open());
    let to_bystander = endpoint.connect(bystander.address()).unwrap();
    for seed in 0..16 {
        let (child, peer) = program.meet(&endpoint);
        endpoint.recv(Match::tag(1).from_peer(peer), &mut [0; 16]).unwrap();
        child.line.say(seed);
        let broken = Error::Peer { address: peer.address(), cause: Cause::Protocol };
        assert_eq!(endpoint.recv(Match::tag(9).from_peer(peer), &mut []), Err(broken), "{seed}");
        child.finish();
        endpoint.send(to_bystander, seed, &[]).unwrap();
        bystander.recv(seed, &mut []).unwrap();
    }
}
