//! Remote memory. Unless a test says otherwise, the target makes no call while it is accessed.

use std::thread;

use tagwire::{Access, Error, Kind, Op, Region, RegionOptions, Remote};

use crate::bed::{PATHS, Pair, on_each_device};
use crate::common::{LONG, MOMENT, buffer, eventually, pattern};

const SIZE: usize = 160_000;

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

/// Such a link is up at once, so no answer wakes the helper.
#[test]
fn a_first_write_to_oneself_lands_though_the_program_never_polls() {
    on_each_device(|bed| {
        let Pair { a, .. } = bed.pair();
        let region = a.register(vec![0], Access::ReadWrite).unwrap();
        std::thread::sleep(MOMENT);
        let oneself = a.start_connect(a.address()).unwrap();
        a.submit(Op::write(Remote::new(oneself, region.key()), vec![7]));
        let mut byte = [0];
        eventually(|| region.read(0, &mut byte).is_ok() && byte == [7]);
    });
}

#[test]
fn reads_and_writes_reach_a_target_that_is_away_or_is_oneself() {
    on_each_device(|bed| {
        let Pair { a, b, .. } = bed.pair();
        for (target, shared) in [(&b, false), (&b, true), (&a, false), (&a, true)] {
            let region = target.register(buffer(vec![0; SIZE], shared), Access::ReadWrite).unwrap();
            let start = Remote::new(a.connect(target.address()).unwrap(), region.key());
            let mut model = vec![0; SIZE];
            for (offset, len) in
                [(3, 150_001), (9, 65_536), (1, 8193), (7, 8192), (SIZE - 1, 1), (SIZE, 0)]
            {
                let (place, bytes) = (start.at(offset as u64), pattern(len as u64, len));
                model[offset..][..len].copy_from_slice(&bytes);
                a.write(place, &buffer(bytes.clone(), shared)).unwrap();
                let mut back = buffer(vec![0; len], shared);
                a.read(place, &mut back).unwrap();
                assert!(*back == bytes, "{len} bytes at {offset}");
            }
            assert!(*region.deregister() == model);
        }
    });
}

#[test]
fn only_long_transfers_take_the_rendezvous_path() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; SIZE], Access::ReadWrite).unwrap();
        for (len, transfers) in [(8, 0), (4096, 0), (SIZE, 1)] {
            a.write(Remote::new(to_b, region.key()), &pattern(1, len)).unwrap();
            a.read(Remote::new(to_b, region.key()), &mut vec![0; len]).unwrap();
            assert_eq!([bed.paths(&a)[2], bed.paths(&b)[2]], [transfers; 2]);
        }
    });
}

#[test]
fn vectors_are_gathered_and_scattered() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; SIZE], Access::ReadWrite).unwrap();
        let place = Remote::new(to_b, region.key()).at(5);
        for len in PATHS {
            let whole = pattern(len as u64, len);
            let write = Op::write(place, whole[..30].to_vec()).followed_by(whole[30..].to_vec());
            assert_eq!(a.post(write).wait().unwrap().status.len, len);
            let read = Op::read(place, vec![0; 1]).followed_by(vec![0; len - 8]);
            let got = a.post(read.followed_by(vec![0; 7])).wait().unwrap();
            assert!([&got.buffer[..], &got.more[0], &got.more[1]].concat() == whole);
        }
    });
}

#[test]
fn immediate_data_is_reported_once_the_bytes_are_in_place() {
    on_each_device(|bed| {
        let Pair { a, b, to_a, to_b } = bed.pair();
        let (reports, writes) = (b.queue().unwrap(), b.counter().unwrap());
        let options = RegionOptions::new(Access::Write).key(5).base(1 << 40);
        let region =
            b.register(vec![0; SIZE], options.queue(&reports, 77).counter(&writes)).unwrap();
        assert!(b.register(vec![0], options).is_err(), "the key is taken");
        let start = Remote::new(to_b, 5).at(1 << 40);
        a.write(start, b"no data, no report").unwrap();
        for len in [0].into_iter().chain(PATHS) {
            a.submit(Op::write(start.at(20), pattern(len as u64, len)).data(len as u64));
            let report = reports.wait().unwrap();
            assert!(contents(&region)[20..][..len] == pattern(len as u64, len));
            assert_eq!((report.kind, report.context, report.offset), (Kind::RemoteWrite, 77, 20));
            let status = report.status;
            assert_eq!((status.peer, status.len, status.data), (to_a, len, Some(len as u64)));
        }
        assert_eq!(writes.counts().successes, 5);
        assert_eq!(a.write(Remote::new(to_b, 5), b"below the base"), Err(Error::OutOfRange));
    });
}

#[test]
fn a_fence_orders_and_a_flush_waits() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; SIZE], Access::ReadWrite).unwrap();
        let (start, done) = (Remote::new(to_b, region.key()), a.counter().unwrap());
        for round in 1..=3 {
            let mut expected = pattern(round, SIZE);
            a.submit(Op::write(start, expected.clone()).counter(&done));
            a.fence(to_b);
            let read = a.post(Op::read(start, vec![0; SIZE]).counter(&done));
            a.fence(to_b);
            a.submit(Op::write(start.at(SIZE as u64 - 5), b"short".to_vec()).counter(&done));
            a.flush(to_b).unwrap();
            assert_eq!(done.counts().successes, 3 * round);
            assert!(read.wait().unwrap().bytes() == expected);
            expected[SIZE - 5..].copy_from_slice(b"short");
            assert!(contents(&region) == expected);
        }
        a.submit(Op::write(start, pattern(9, SIZE)));
        a.fence(to_b);
        a.send(to_b, 1, &[]).unwrap();
        b.recv(1, &mut []).unwrap();
        assert!(contents(&region) == pattern(9, SIZE));
    });
}

#[test]
fn a_wrong_key_range_or_right_fails_and_touches_nothing() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let regions = [Access::Read, Access::Write, Access::ReadWrite]
            .map(|access| b.register(pattern(1, SIZE), access).unwrap());
        let [readable, writable, both] = regions.each_ref().map(|it| Remote::new(to_b, it.key()));
        let wrong = Remote::new(to_b, regions[2].key() ^ 1);
        for len in PATHS {
            let (past, mut bytes) = (both.at((SIZE - len + 1) as u64), vec![0xee; len]);
            for (from, to, error) in [
                (wrong, wrong, Error::UnknownKey),
                (past, past, Error::OutOfRange),
                (both.at((1 << 56) - 1), both.at(u64::MAX), Error::OutOfRange),
                (writable, readable, Error::AccessDenied),
            ] {
                assert_eq!(
                    (a.read(from, &mut bytes), a.write(to, &bytes)),
                    (Err(error), Err(error))
                );
            }
            assert!(bytes == vec![0xee; len]);
        }
        a.flush(to_b).unwrap();
        assert!(regions.iter().all(|region| contents(region) == pattern(1, SIZE)));
        assert_eq!(regions[0].write(SIZE, &[0]), Err(Error::OutOfRange));
    });
}

#[test]
fn no_value_makes_an_unknown_key_anything_else() {
    on_each_device(|bed| {
        let Pair { a, b: _b, to_b, .. } = bed.pair();
        for top in [0, 0xfe, 0xff] {
            assert_eq!(a.write(Remote::new(to_b, top << 56 | 1), b"x"), Err(Error::UnknownKey));
        }
    });
}

#[test]
fn a_region_is_never_touched_after_deregistration() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let len = if bed.is_network() { 1 << 20 } else { 8 << 20 };
        for (is_write, shared) in [(true, false), (true, true), (false, false), (false, true)] {
            let region = b.register(buffer(pattern(0, len), shared), Access::ReadWrite).unwrap();
            let start = Remote::new(to_b, region.key());
            let buffers = [1, 2, 3, 4].map(|seed| buffer(pattern(seed, len), shared));
            let access = if is_write { Op::write } else { Op::read };
            let before = b.stats().received;
            let requests = buffers.map(|buffer| a.post(access(start, buffer)));
            assert!(b.progress_until(LONG, || b.stats().received >= before + 4));
            let mut memory = region.deregister();
            memory.fill(0xee);
            for request in requests {
                match request.wait() {
                    Ok(done) => assert!(is_write || done.bytes() == pattern(0, len)),
                    Err(failure) => assert_eq!(failure.error(), Error::UnknownKey),
                }
            }
            assert_eq!(a.write(start, b"late"), Err(Error::UnknownKey));
            a.flush(to_b).unwrap();
            thread::sleep(MOMENT / 3);
            assert!(*memory == vec![0xee; len]);
        }
    });
}

#[test]
fn many_accesses_at_once_in_both_directions_all_complete() {
    on_each_device(|bed| {
        let Pair { a, b, to_a, to_b } = bed.pair_with(|config| config.eager_limit(1000));
        let options = RegionOptions::new(Access::ReadWrite).key(1);
        let _regions = [&a, &b].map(|end| end.register(vec![0; 4000], options).unwrap());
        let counters = [(&a, to_b), (&b, to_a)].map(|(end, peer)| {
            let done = end.counter().unwrap();
            for number in 0..600 {
                let access = if number % 2 == 0 { Op::write } else { Op::read };
                let bytes = vec![0; [8, 900, 4000][number % 3]];
                end.submit(access(Remote::new(peer, 1), bytes).counter(&done));
            }
            done
        });
        assert_eq!(
            counters.each_ref().map(|done| done.wait(600, LONG).unwrap().successes),
            [600; 2]
        );
    });
}
