//! The wire and the device's side of a virtqueue, under every reordering that loom can find.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use tagwire_os::atomic::{AtomicU16, AtomicU32, AtomicU64};
use tagwire_os::model::{check, race};
use tagwire_os::{Event, SharedFile, wait_readable};

use super::cable::{Cable, FILE_LEN, Signal};
use super::virtqueue::{Chain, Memory, Virtqueue};
use super::wire::Wire;
use super::{MAX_FRAME, WireName};
use crate::iommu::Window;

fn signal(bytes: &[u8]) -> Signal<'_> {
    Signal { bytes: bytes.into(), checksummed: false, due: None }
}

fn ends() -> [Cable; 2] {
    let file = SharedFile::new("cable", FILE_LEN).unwrap();
    [false, true].map(|side| Cable::new(&file, side).unwrap().unwrap())
}

fn receive(cable: &mut Cable) -> Option<Vec<u8>> {
    let mut frame = None;
    cable.receive(|signal| frame.replace(signal.bytes.to_vec()).is_none());
    frame
}

#[test]
fn a_frame_is_seen_whole_or_not_at_all() {
    for len in [60, 1500] {
        check(move || {
            let [mut a, mut b] = ends();
            let (frame, ()) = race(|| receive(&mut b), move || a.send(signal(&vec![7; len])));
            frame.inspect(|frame| assert_eq!(*frame, vec![7; len])).is_some()
        });
    }
}

#[test]
fn a_frame_is_not_overwritten_until_it_has_been_read() {
    for len in [60, MAX_FRAME] {
        check(move || {
            let ([mut a, mut b], old) = (ends(), vec![1; len]);
            (0..1100).for_each(|_| a.send(signal(&old)));
            let (frames, ()) =
                race(|| [(); 2].map(|()| receive(&mut b)), move || a.send(signal(&vec![2; len])));
            assert!(frames.into_iter().all(|frame| frame.as_ref() == Some(&old)));
            std::iter::from_fn(|| receive(&mut b)).last() == Some(vec![2; len])
        });
    }
}

#[test]
fn the_last_frame_comes_before_the_news_that_its_sender_is_gone() {
    check(|| {
        let [mut a, b] = ends();
        let look = || b.is_closed().then(|| assert!(b.has_frame())).is_some();
        race(look, move || a.send(signal(&[7; 60]))).0
    });
}

#[test]
fn a_nic_that_dozes_misses_no_frame() {
    check(|| {
        let name = WireName(format!("{:x}", tagwire_os::random().unwrap()));
        let interrupt = Event::new().unwrap();
        let [mut a, mut b] = [0, 1].map(|plug| Wire::join(&name, Some(plug), &interrupt).unwrap());
        let (to, mut has_seen) = (a.mac(), false);
        a.service();
        let doze = || {
            a.set_dozing(true);
            a.receive(|_| !std::mem::replace(&mut has_seen, true));
        };
        let ((), _b) = race(doze, move || {
            b.send(to, signal(&[7; 60]));
            b.flush();
            b
        });
        assert!(has_seen || wait_readable([a.as_fd()], Some(Duration::ZERO))[0]);
        !has_seen
    });
}

/// The test plays the driver, as the specification has it.
#[test]
fn the_device_reads_only_what_is_available_and_is_done_with_what_it_has_used() {
    const AVAIL: usize = 512;
    const USED: usize = 1024;
    const BUFFER: usize = 2048;
    check(|| {
        let mapping = Arc::new(SharedFile::new("ring", 4096).unwrap().map().unwrap());
        let (mut memory, ring) = (Memory::default(), mapping.region());
        let base = memory.iommu.map(Window::Coherent(Arc::downgrade(&mapping), None));
        let areas = [0, AVAIL, USED].map(|at| base + at as u64);
        let mut queue = Virtqueue::new(&memory.iommu, 4, areas).unwrap();
        let driver = || {
            ring.write(BUFFER, &[7; 8][..]);
            ring.atomic::<AtomicU64>(16).store(base + BUFFER as u64, Relaxed);
            ring.atomic::<AtomicU64>(24).store(8, Relaxed);
            ring.atomic::<AtomicU16>(AVAIL + 4).store(1, Relaxed);
            ring.atomic::<AtomicU16>(AVAIL + 2).store(1, Release);
            let is_used = ring.atomic::<AtomicU16>(USED + 2).load(Acquire) == 1;
            if is_used {
                assert_eq!(ring.atomic::<AtomicU32>(USED + 4).load(Relaxed), 1);
                ring.write(BUFFER, &[8; 8][..]);
            }
            is_used
        };
        let device = move || {
            let Some(head) = queue.pop().unwrap() else { return };
            let mut chain = Chain::default();
            queue.walk(head, &mut memory, &mut chain).unwrap();
            assert_eq!(chain.gather(&memory, &mut Vec::new(), 8).unwrap().to_vec(), [7; 8]);
            queue.push_used(head.into(), 0);
        };
        race(driver, device).0
    });
}
