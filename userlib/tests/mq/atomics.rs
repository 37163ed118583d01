//! Atomics. The target makes no call while it is accessed.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use tagwire::AtomicOp::*;
use tagwire::{
    Access, Atomic, AtomicOp, Buffer, Datatype, Endpoint, Error, Kind, MAX_ATOMIC, Number, Op,
    RegionOptions, Remote,
};

use crate::bed::{Pair, on_each_device};

/// Applies `op` to `before`, with and without fetching. Nothing beside it may change.
fn check<T: Number + PartialEq + Debug>(
    (a, place): (&Endpoint, Remote),
    op: AtomicOp,
    [before, operands, after]: [&[T]; 3],
) {
    let (start, mut seen) = (place.at(8), vec![T::default(); before.len()]);
    for fetches in [true, false] {
        a.write(place, &[0xa5; 64]).unwrap();
        a.atomic(start, Swap, before).unwrap();
        if fetches {
            a.fetch_atomic(start, op, operands, &mut seen).unwrap();
            assert_eq!(seen, before, "{op:?}");
        } else {
            a.atomic(start, op, operands).unwrap();
        }
        a.fetch_atomic(start, Read, &[], &mut seen).unwrap();
        assert_eq!(seen, after, "{op:?}");
        let mut all = [0; 64];
        a.read(place, &mut all).unwrap();
        assert!(all[..8].iter().chain(&all[8 + size_of_val(before)..]).all(|&byte| byte == 0xa5));
    }
}

#[test]
fn each_operation_gives_the_right_elements() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; 64], Access::ReadWrite).unwrap();
        let at = (&a, Remote::new(to_b, region.key()));
        check::<u8>(at, Add, [&[250, 1, 2], &[10, 1, 0], &[4, 2, 2]]);
        check::<i8>(at, Min, [&[-1, 5], &[1, -5], &[-1, -5]]);
        check::<u16>(at, Min, [&[u16::MAX, 5], &[1, 6], &[1, 5]]);
        check::<i16>(at, Multiply, [&[-3, 1 << 14], &[7, 4], &[-21, 0]]);
        check::<i32>(at, Max, [&[-1, 5], &[1, -5], &[1, 5]]);
        check::<u32>(at, And, [&[0b1100], &[0b1010], &[0b1000]]);
        check::<i64>(at, Or, [&[0b1100, i64::MIN], &[0b1010, 1], &[0b1110, i64::MIN + 1]]);
        check::<u64>(at, Xor, [&[0b1100], &[0b1010], &[0b0110]]);
        check::<i32>(at, LogicalAnd, [&[2, 2, 0], &[4, 0, 0], &[1, 0, 0]]);
        check::<i32>(at, LogicalOr, [&[2, 2, 0], &[4, 0, 0], &[1, 1, 0]]);
        check::<i32>(at, LogicalXor, [&[2, 2, 0], &[4, 0, 0], &[0, 1, 0]]);
        check::<i16>(at, CompareSwap, [&[-1, 2], &[7, 8, -1, 3], &[7, 2]]);
        check::<u8>(at, MaskedSwap, [&[0xf0], &[0x0f, 0x3c], &[0xcc]]);
        let (before, operands) = (&[0, 0, 0], &[7, 7, 7, -1, 0, 1]);
        check::<i8>(at, SwapIfNotEqual, [before, operands, &[7, 0, 7]]);
        check::<i8>(at, SwapIfLess, [before, operands, &[7, 0, 0]]);
        check::<i8>(at, SwapIfLessOrEqual, [before, operands, &[7, 7, 0]]);
        check::<i8>(at, SwapIfGreater, [before, operands, &[0, 0, 7]]);
        check::<i8>(at, SwapIfGreaterOrEqual, [before, operands, &[0, 7, 7]]);
        check::<f64>(at, SwapIfNotEqual, [&[0.0, 1.0], &[7.0, 7.0, -0.0, f64::NAN], &[0.0, 7.0]]);
        check::<f32>(at, SwapIfLess, [&[-1.0, 1.0], &[7.0, 7.0, -2.0, f32::NAN], &[7.0, 1.0]]);
        check::<f32>(at, Add, [&[1.5, -2.0], &[0.25, 2.0], &[1.75, 0.0]]);
        check::<f64>(at, Multiply, [&[1.5], &[-2.0], &[-3.0]]);
        check::<f64>(at, Min, [&[-1.0, 2.0, 3.0], &[-2.0, 4.0, f64::NAN], &[-2.0, 2.0, 3.0]]);
        check::<f32>(at, CompareSwap, [&[1.5, 0.0], &[7.0, 8.0, 1.5, -0.0], &[7.0, 0.0]]);
    });
}

#[test]
fn the_longest_vector_is_swapped_whole() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; MAX_ATOMIC], Access::ReadWrite).unwrap();
        let (place, count) = (Remote::new(to_b, region.key()), MAX_ATOMIC / 4);
        let new: Vec<u32> = (0..count as u32).collect();
        a.atomic(place, CompareSwap, &[new.clone(), vec![0; count]].concat()).unwrap();
        let mut seen = vec![0; count];
        a.fetch_atomic(place, Read, &[], &mut seen).unwrap();
        assert_eq!(seen, new);
        let too_many = a.atomic(place, Add, &vec![0u32; count + 1]).unwrap_err();
        assert!(too_many.to_string().contains("4096"), "{too_many}");
    });
}

#[test]
#[allow(unsafe_code)]
fn each_happens_once_beside_other_peers_and_the_targets_own_instructions() {
    const EACH: u64 = 300;
    on_each_device(|bed| {
        let (cell, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
        let Pair { a, b, .. } = bed.pair();
        // SAFETY: the region is dropped first, and both sides use only atomics on it.
        let memory = unsafe { Buffer::from_raw_mut(cell.as_ptr().cast(), 8) };
        let region = b.register(memory, Access::ReadWrite).unwrap();
        let take_tickets = |from: &Endpoint| -> Vec<u32> {
            let place = Remote::new(from.connect(b.address()).unwrap(), region.key());
            (0..EACH).map(|_| from.fetch_add(place, 1u64).unwrap() as u32).collect()
        };
        let (mut tickets, own) = thread::scope(|scope| {
            let own = scope.spawn(|| {
                let add = |_: &u64| {
                    cell.fetch_add(1 << 32, SeqCst);
                    thread::yield_now();
                    !is_over.load(SeqCst)
                };
                (0..).take_while(add).count() as u64 + 1
            });
            let other = scope.spawn(|| take_tickets(&bed.open_a(|config| config)));
            let tickets = [take_tickets(&a), other.join().unwrap(), take_tickets(&b)].concat();
            is_over.store(true, SeqCst);
            (tickets, own.join().unwrap())
        });
        tickets.sort_unstable();
        assert!(tickets.into_iter().eq(0..3 * EACH as u32));
        assert_eq!(cell.load(SeqCst), (own << 32) + 3 * EACH);
    });
}

#[test]
fn a_bad_key_range_right_or_alignment_touches_nothing() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let regions = [Access::ReadWrite, Access::Read, Access::Write]
            .map(|access| b.register(vec![0; 16], access).unwrap());
        let [both, readable, writable] = regions.each_ref().map(|it| Remote::new(to_b, it.key()));
        let stranger = Remote::new(to_b, regions[0].key() ^ 1);
        assert_eq!(a.fetch_add(stranger, 1u64), Err(Error::UnknownKey));
        assert_eq!(a.atomic(both.at(8), Add, &[1u64, 1]), Err(Error::OutOfRange));
        assert_eq!(a.fetch_add(both.at(u64::MAX), 1u8), Err(Error::OutOfRange));
        assert_eq!(a.fetch_add(both.at(4), 1u64), Err(Error::Misaligned));
        assert_eq!(a.atomic(readable, Add, &[1u64]), Err(Error::AccessDenied));
        assert_eq!(a.fetch_add(writable, 1u64), Err(Error::AccessDenied));
        assert_eq!(a.fetch_atomic(writable, Read, &[], &mut [0u64]), Err(Error::AccessDenied));
        for refused in [
            a.atomic(both, Xor, &[1f32]),
            a.atomic(both, CompareSwap, &[1u64, 0, 1]),
            a.atomic::<u64>(both, Read, &[]),
            a.fetch_atomic(both, Add, &[1u32], &mut [0; 2]),
        ] {
            assert!(matches!(refused, Err(Error::Invalid(_))), "{refused:?}");
        }
        assert_eq!(a.fetch_atomic(readable, Read, &[], &mut [0u64]), Ok(()));
        assert!(regions.into_iter().all(|region| *region.deregister() == [0; 16]));
    });
}

#[test]
fn atomics_keep_their_order_are_flushed_and_counted_and_outlive_their_requests() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let (writes, reads) = (b.counter().unwrap(), b.counter().unwrap());
        let options = RegionOptions::new(Access::ReadWrite).counter(&writes).read_counter(&reads);
        let region = b.register(vec![0; 8], options).unwrap();
        let place = Remote::new(to_b, region.key());
        let of = |op| Atomic::new(op, Datatype::U64);
        a.submit(Op::write(place, 2u64.to_le_bytes().to_vec()));
        a.submit(Op::atomic(place, of(Add), &3u64.to_le_bytes()));
        drop(a.post(Op::fetch_atomic(place, of(Multiply), &7u64.to_le_bytes(), vec![0; 8])));
        let read = a.post(Op::fetch_atomic(place, of(Read), &[], vec![0; 8]));
        a.flush(to_b).unwrap();
        assert_eq!([writes.counts().successes, reads.counts().successes], [3, 1]);
        let done = read.wait().unwrap();
        assert_eq!(
            (done.kind, done.status.len, &*done.buffer),
            (Kind::Atomic, 8, &35u64.to_le_bytes()[..])
        );
    });
}
