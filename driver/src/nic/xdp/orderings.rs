//! AF_XDP's rings, under every reordering that loom can find. Each end plays the kernel for the
//! other, as the kernel's ends take the same steps.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tagwire_os::atomic::{AtomicU32, fence};
use tagwire_os::model::{check, race};
use tagwire_os::xdp::{Consumer, Layout, Producer};
use tagwire_os::{Mapping, SharedFile};

/// With one entry, the second goes where the first was.
const LAYOUT: Layout = Layout { producer: 0, consumer: 64, flags: 128, entries: 192, capacity: 1 };
const FRAME: usize = 256;

fn ring() -> (Producer<2>, Consumer<2>, Arc<Mapping>) {
    let memory = Arc::new(SharedFile::new("ring", FRAME + 8).unwrap().map().unwrap());
    (Producer::new(memory.clone(), LAYOUT), Consumer::new(memory.clone(), LAYOUT), memory)
}

#[test]
fn an_entry_and_its_frame_arrive_whole() {
    check(|| {
        let (mut producer, mut consumer, ours) = ring();
        let theirs = Arc::clone(&ours);
        let produce = || {
            ours.region().write(FRAME, &[7; 8][..]);
            assert!(producer.push([FRAME as u64, 8]) && producer.publish() && !producer.publish());
        };
        let consume = move || {
            let Some([offset, len]) = consumer.pop() else { return false };
            assert_eq!(
                theirs.region().slice(offset as usize, len as usize).view().to_vec(),
                [7; 8]
            );
            true
        };
        race(produce, consume).1
    });
}

#[test]
fn a_place_is_written_again_only_after_it_was_read() {
    check(|| {
        let (mut producer, mut consumer, _) = ring();
        assert!(producer.push([1, 1]) && !producer.push([2, 2]) && producer.publish());
        let produce = || producer.push([2, 2]) && producer.publish();
        let (_, [first, second]) = race(produce, move || [consumer.pop(), consumer.pop()]);
        assert!(first == Some([1, 1]) && second.is_none_or(|second| second == [2, 2]));
        second.is_some()
    });
}

#[test]
fn a_consumer_that_stops_polling_misses_no_entry() {
    check(|| {
        let (mut producer, mut consumer, memory) = ring();
        let produce = || producer.push([1, 1]) && producer.publish() && producer.needs_wakeup();
        let (is_woken, has_seen) = race(produce, move || {
            let flags = memory.region().atomic::<AtomicU32>(LAYOUT.flags);
            flags.store(libc::XDP_RING_NEED_WAKEUP, Relaxed);
            fence(SeqCst);
            consumer.is_ready()
        });
        assert!(is_woken || has_seen);
        !has_seen
    });
}
