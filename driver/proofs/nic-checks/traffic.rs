//! Frames between two NICs that we drive.

use std::os::fd::AsFd;
use std::time::Duration;

use tagwire_driver::frame::{Frame, HEADER_LEN, MIN_LEN, Nic};
use tagwire_os::wait_readable;

use crate::{PATIENCE, open, packet, until};

/// Frames in flight. A real NIC drops what it has no buffer for.
const WINDOW: usize = 24;

/// The shortest and longest frames come first, then lengths of every alignment.
pub fn length(number: usize, mtu: usize) -> usize {
    let longest = HEADER_LEN + mtu;
    if number == 1 { longest } else { MIN_LEN + number * 769 % (longest - MIN_LEN) }
}

pub fn send(nic: &mut Nic, queue: usize, mut frames: Vec<Frame>) {
    until("the frames are sent", || {
        nic.transmit(queue, &mut frames).unwrap();
        frames.is_empty()
    });
}

fn send_numbered(from: &mut Nic, to: &Nic, numbers: std::ops::Range<usize>) {
    let frame = |number| packet::frame(from, to.mac(), 1, number, length(number, to.mtu()));
    let frames = numbers.map(frame).collect();
    send(from, 0, frames);
}

fn receive_numbered(nic: &mut Nic, numbers: std::ops::Range<usize>) {
    let mut frames = Vec::new();
    until("the frames arrive", || {
        nic.receive(0, &mut frames, WINDOW).unwrap();
        frames.len() >= numbers.len()
    });
    assert_eq!(frames.len(), numbers.len());
    for (frame, number) in frames.iter().zip(numbers) {
        packet::check(frame, number, length(number, nic.mtu()));
    }
}

/// Sends `count` frames each way. All must arrive whole and in order, and be counted.
pub fn exchange(a: &mut Nic, b: &mut Nic, count: usize) {
    let one_way = |from: &mut Nic, to: &mut Nic| {
        let before = (from.counters(), to.counters());
        for first in (0..count).step_by(WINDOW) {
            let numbers = first..count.min(first + WINDOW);
            send_numbered(from, to, numbers.clone());
            receive_numbered(to, numbers);
        }
        let bytes: usize = (0..count).map(|number| length(number, to.mtu())).sum();
        let (sent, received) = (from.counters(), to.counters());
        assert_eq!(sent.tx_frames - before.0.tx_frames, count as u64);
        assert_eq!(received.rx_bytes - before.1.rx_bytes, bytes as u64);
        assert_eq!((received.rx_errors, received.rx_missed), (0, 0));
    };
    one_way(a, b);
    one_way(b, a);
}

/// Goes round small rings several times with frames of up to 9,000 bytes, then sleeps on them.
pub fn rings(a: &str, b: &str) {
    let options = "ring=64,mtu=9000,spare=64";
    let (mut sender, mut receiver) = (open(a, options), open(b, options));
    assert_ne!(sender.mac(), receiver.mac());
    exchange(&mut sender, &mut receiver, 300);
    for _ in 0..2 {
        let (address, before) = (b.strip_prefix("vfio:"), b.strip_prefix("vfio:").map(interrupts));
        burst_then_silence(&mut sender, &mut receiver, address.is_some());
        // A driver may wake a sleeper by itself, too.
        assert!(address.is_none() || address.map(interrupts) > before, "{b} raised no interrupt");
    }
}

/// How many the kernel has had from the NIC at `address`.
fn interrupts(address: &str) -> u64 {
    let table = std::fs::read_to_string("/proc/interrupts").unwrap();
    let cells = table.lines().filter(|line| line.contains(address)).flat_map(str::split_whitespace);
    cells.filter_map(|cell| cell.parse::<u64>().ok()).sum()
}

fn burst_then_silence(sender: &mut Nic, receiver: &mut Nic, has_interrupts: bool) {
    if has_interrupts {
        // One wake-up may be left over from earlier frames. After that, silence wakes nobody.
        let mut wakes = || {
            assert!(receiver.arm().unwrap());
            wait_readable([receiver.as_fd()], Some(Duration::from_millis(50))) == [true]
        };
        assert!((0..3).any(|_| !wakes()), "an idle NIC keeps interrupting");
    } else {
        assert!(receiver.arm().unwrap());
    }
    send_numbered(sender, receiver, 0..WINDOW);
    assert_eq!(wait_readable([receiver.as_fd()], Some(PATIENCE)), [true], "no wake-up came");
    receiver.disarm();

    // Nothing follows the burst, so a frame that is slept through is never fetched.
    let mut frames = Vec::new();
    while frames.len() < WINDOW {
        let came = receiver.wait(PATIENCE).unwrap();
        assert!(came, "a burst ended after {} frames: {:?}", frames.len(), receiver.counters());
        receiver.receive(0, &mut frames, 5).unwrap();
    }
    for (number, frame) in frames.iter().enumerate() {
        packet::check(frame, number, length(number, receiver.mtu()));
    }
    assert!(!receiver.wait(Duration::from_millis(20)).unwrap());
}

/// Sends many flows on each of two queues. Each receive queue must get some, and wake a sleeper.
pub fn queues(a: &str, b: &str) {
    const FLOWS: usize = 64;
    let (mut sender, mut receiver) = (open(a, "queues=2"), open(b, "queues=2"));
    let mut arrivals = [0; 2];
    for number in 0..FLOWS {
        receiver.arm().unwrap();
        let frame =
            packet::frame(&mut sender, receiver.mac(), 1000 + 37 * number as u16, number, 99);
        send(&mut sender, number % 2, vec![frame]);
        assert_eq!(wait_readable([receiver.as_fd()], Some(PATIENCE)), [true], "no wake-up came");
        let mut frames = Vec::new();
        until("the frame arrives", || {
            for (queue, count) in arrivals.iter_mut().enumerate() {
                *count += receiver.receive(queue, &mut frames, 1).unwrap();
            }
            !frames.is_empty()
        });
        packet::check(&frames[0], number, 99);
    }
    assert!(arrivals[0] + arrivals[1] == FLOWS && !arrivals.contains(&0), "{arrivals:?}");
}
