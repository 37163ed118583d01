//! The fabric's rings and bell, under every interleaving and reordering that loom can find.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use loom::sync::atomic::{AtomicU64, fence};
use loom::thread;
use tagwire_hw_emu::fabric::bell;
use tagwire_hw_emu::fabric::memory::Memory;
use tagwire_hw_emu::fabric::ring::{self, Credit, LAP, Producer, START, kind};
use tagwire_os::View;

/// The words that a test touches. Payloads are relaxed words too, so a missing ordering shows as
/// a stale value.
struct Words(HashMap<usize, AtomicU64>);

impl Words {
    fn new(ranges: &[(usize, usize)]) -> Arc<Self> {
        let offsets = ranges.iter().flat_map(|&(start, len)| (start..start + len).step_by(8));
        Arc::new(Self(offsets.map(|offset| (offset, AtomicU64::new(0))).collect()))
    }

    /// Credit, parked flag and the first three lines.
    fn ring() -> Arc<Self> {
        Self::new(&[(LAP as usize - 256, 8), (LAP as usize - 128, 8), (0, 192)])
    }
}

impl Memory for &Words {
    fn load(self, offset: usize, order: Ordering) -> u64 {
        self.0[&offset].load(order)
    }

    fn store(self, offset: usize, value: u64, order: Ordering) {
        // What fills the rest of a lap is never read.
        self.0.get(&offset).inspect(|word| word.store(value, order));
    }

    fn set_bits(self, offset: usize, bits: u64) {
        self.0[&offset].fetch_or(bits, SeqCst);
    }

    fn take_bits(self, offset: usize) -> u64 {
        self.0[&offset].swap(0, SeqCst)
    }

    fn fence(self) {
        fence(SeqCst);
    }

    fn put(self, offset: usize, bytes: View<'_>) {
        for (at, word) in (offset..).step_by(8).zip(bytes.to_vec().as_chunks().0) {
            self.store(at, u64::from_le_bytes(*word), Relaxed);
        }
    }
}

/// Every word of a payload is the first word of a short message in the second lap.
const PAYLOAD: u64 = (START + LAP) << 34;

fn push(memory: &Words, producer: &mut Producer, value: u64, len: usize) {
    let payload = PAYLOAD.to_le_bytes().repeat(len / 8);
    let header = [value, value, value - 1, 0];
    assert!(producer.push(memory, u64::MAX, kind::MESSAGE, header, payload.as_slice().into()));
    producer.wrap();
}

/// Takes a record if there is one, and checks that all of it is there.
fn pop(memory: &Words, head: &mut u64, value: u64) -> bool {
    let Some(mark) = ring::look(memory, *head) else { return false };
    let record = mark.compact(memory, *head).expect("an honest sender writes no garbage");
    assert_eq!(record.header, [value, value, value - 1, 0]);
    for at in (record.payload..record.payload + record.len).step_by(8) {
        assert_eq!(memory.load(at, Relaxed), PAYLOAD);
    }
    *head = record.end;
    true
}

/// A producer whose first lap began with a record of `len` bytes, and is over.
fn after_a_lap(memory: &Words, len: usize) -> Producer {
    let (mut producer, elsewhere) = (Producer::default(), Words::new(&[]));
    push(memory, &mut producer, 1, len);
    while producer.tail() < START + LAP {
        push(&elsewhere, &mut producer, 1, 1024);
    }
    producer
}

#[test]
fn a_record_is_seen_whole_or_not_at_all() {
    loom::model(|| {
        let memory = Words::ring();
        let theirs = Arc::clone(&memory);
        let sender = thread::spawn(move || {
            let mut producer = Producer::default();
            push(&theirs, &mut producer, 1, 8);
            push(&theirs, &mut producer, 2, 48);
        });
        let mut head = START;
        let early = (1..=2).take_while(|&value| pop(&memory, &mut head, value)).count() as u64;
        sender.join().unwrap();
        assert!((early + 1..=2).all(|value| pop(&memory, &mut head, value)));
    });
}

#[test]
fn old_payload_never_passes_for_a_record() {
    loom::model(|| {
        let memory = Words::ring();
        let (mut producer, theirs) = (after_a_lap(&memory, 128), Arc::clone(&memory));
        let sender = thread::spawn(move || push(&theirs, &mut producer, 2, 8));
        let mut head = START + LAP;
        if pop(&memory, &mut head, 2) {
            assert_eq!(ring::look(&*memory, head), None);
        }
        sender.join().unwrap();
    });
}

#[test]
fn a_record_is_not_overwritten_until_its_credit_is_back() {
    loom::model(|| {
        let memory = Words::ring();
        let (mut producer, theirs) = (after_a_lap(&memory, 8), Arc::clone(&memory));
        let sender = thread::spawn(move || {
            let head = Credit::load(&*theirs).head(producer.tail()).unwrap();
            if producer.room(head) > ring::SMALL_RECORD {
                push(&theirs, &mut producer, 2, 8);
            }
        });
        assert!(pop(&memory, &mut { START }, 1));
        // As if the rest of the lap had been read too.
        Credit::new(START + LAP, 0, false).store(&*memory);
        sender.join().unwrap();
    });
}

/// A fence on each side stands for the two halves of the asymmetric barrier.
#[test]
fn a_receiver_that_parks_and_sleeps_misses_no_record() {
    for was_parked in [false, true] {
        loom::model(move || {
            let (memory, page) = (Words::ring(), Words::new(&[(0, 16), (128, 16)]));
            bell::set_parked(&*memory, was_parked);
            let (their_memory, their_page) = (Arc::clone(&memory), Arc::clone(&page));
            let sender = thread::spawn(move || {
                push(&their_memory, &mut Producer::default(), 1, 0);
                fence(SeqCst);
                bell::is_parked(&*their_memory) && bell::ring(&*their_page, &*their_memory, 70)
            });

            bell::set_armed(&*page, true);
            let mut has_seen = false;
            if !was_parked {
                bell::set_parked(&*memory, true);
                fence(SeqCst);
                has_seen = pop(&memory, &mut { START }, 1);
            }
            if bell::is_ringing(&*page) {
                bell::answer(&*page, |context| {
                    has_seen |= context == 70 && pop(&memory, &mut { START }, 1)
                });
            }
            let was_interrupted = sender.join().unwrap();
            assert!(has_seen || was_interrupted);
        });
    }
}
