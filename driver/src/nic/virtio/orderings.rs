//! The driver's side of a virtqueue, under every reordering that loom can find. The tests play the
//! device, as the specification has it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use tagwire_os::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};
use tagwire_os::model::{check, race};
use tagwire_os::{Atomic, Mapping, SharedFile};

use super::ring::{Layout, RING_BYTES, SplitRing, WRITE};
use crate::Dma;

const BUFFER: usize = RING_BYTES;

/// Its addresses are offsets in the memory.
struct Device(Arc<Mapping>, Layout);

impl Device {
    fn at<A: Atomic>(&self, address: u64) -> &A {
        self.0.region().atomic(address as usize)
    }

    fn has_buffer(&self) -> bool {
        self.at::<AtomicU16>(self.1.avail + 2).load(Acquire) == 1
    }

    /// Adds one to each byte of the first buffer.
    fn use_buffer(&self) {
        let Layout { descriptors, avail, used, .. } = self.1;
        let id = self.at::<AtomicU16>(avail + 4).load(Relaxed);
        let address = self.at::<AtomicU64>(descriptors + 16 * u64::from(id)).load(Relaxed);
        let buffer = self.0.region().slice(address as usize, 8);
        assert_eq!(buffer.view().to_vec(), [7; 8]);
        buffer.write(0, &[8; 8][..]);
        self.at::<AtomicU32>(used + 4).store(id.into(), Relaxed);
        self.at::<AtomicU32>(used + 8).store(8, Relaxed);
        self.at::<AtomicU16>(used + 2).store(1, Release);
    }
}

fn ring() -> (Dma, SplitRing, Device) {
    let memory = Arc::new(SharedFile::new("ring", BUFFER + 8).unwrap().map().unwrap());
    let dma = Dma::new(Arc::clone(&memory), 0, ());
    let ring = SplitRing::new(&dma, 0, 0, 4);
    let device = Device(memory, ring.layout(true));
    (dma, ring, device)
}

/// Tells whether the device is notified.
fn offer(dma: &Dma, ring: &mut SplitRing) -> bool {
    dma.region().write(BUFFER, &[7; 8][..]);
    ring.describe(1, BUFFER as u64, 8, WRITE);
    ring.offer(1);
    ring.publish()
}

#[test]
fn a_buffer_goes_to_the_device_and_comes_back_whole() {
    check(|| {
        let (dma, mut ring, device) = ring();
        let driver = || {
            offer(&dma, &mut ring);
            let Some(used) = ring.take_used().unwrap() else { return false };
            assert_eq!((used, dma.region().slice(BUFFER, 8).view().to_vec()), ((1, 8), vec![8; 8]));
            true
        };
        race(driver, move || device.has_buffer().then(|| device.use_buffer())).0
    });
}

#[test]
fn a_device_that_stops_polling_misses_no_buffer() {
    check(|| {
        let (dma, mut ring, device) = ring();
        device.at::<AtomicU16>(device.1.used).store(1, Relaxed);
        let stop_polling = move || {
            device.at::<AtomicU16>(device.1.used).store(0, Relaxed);
            fence(SeqCst);
            device.has_buffer()
        };
        let (is_notified, has_seen) = race(|| offer(&dma, &mut ring), stop_polling);
        assert!(is_notified || has_seen);
        !has_seen
    });
}

#[test]
fn a_driver_that_sleeps_misses_no_buffer() {
    check(|| {
        let (dma, mut ring, device) = ring();
        offer(&dma, &mut ring);
        let sleep = || {
            ring.set_interrupt(true);
            ring.has_used()
        };
        let (has_seen, is_interrupted) = race(sleep, move || {
            device.use_buffer();
            fence(SeqCst);
            device.at::<AtomicU16>(device.1.avail).load(Relaxed) == 0
        });
        assert!(has_seen || is_interrupted);
        !has_seen
    });
}
