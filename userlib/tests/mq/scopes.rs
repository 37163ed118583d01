//! Operations on borrowed slices, and every way in which their scope can end.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use tagwire::{Access, Endpoint, Error, Match, Peer, Remote};

use crate::bed::{PATHS, Pair, on_each_device};
use crate::common::{LONG, MOMENT, assert_lost, pattern};

const NEVER: u64 = 99;

#[test]
fn rows_of_one_grid_are_exchanged_in_place() {
    fn exchange(endpoint: &Endpoint, peer: Peer, width: usize, rows: [f64; 2]) -> Vec<f64> {
        let mut grid = [0.0, rows[0], rows[1], 0.0].map(|it| vec![it; width]).concat();
        let (above, rest) = grid.split_at_mut(width);
        let (own, below) = rest.split_at_mut(2 * width);
        let exchanged = endpoint.scope(|scope| {
            scope.isend(peer, 1, &own[..width]);
            scope.isend(peer, 2, &own[width..]);
            scope.irecv(2, above);
            let below = scope.irecv(1, below).wait()?;
            assert_eq!(below.values().len(), width);
            below.buffer.iter_mut().for_each(|it| *it = -*it);
            Ok(())
        });
        exchanged.unwrap();
        grid
    }
    on_each_device(|bed| {
        let Pair { a, b, to_a, to_b } = &bed.pair();
        for width in PATHS.map(|len| len / 8) {
            let grids = thread::scope(|threads| {
                let other = threads.spawn(|| exchange(b, *to_a, width, [3.0, 4.0]));
                [exchange(a, *to_b, width, [1.0, 2.0]), other.join().unwrap()]
            });
            let rows = [[4.0, 1.0, 2.0, -3.0], [2.0, 3.0, 4.0, -1.0]];
            assert!(grids == rows.map(|rows| rows.map(|it| vec![it; width]).concat()));
        }
    });
}

#[test]
fn a_scope_reads_and_writes_regions() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let region = b.register(vec![0; PATHS[2]], Access::ReadWrite).unwrap();
        let (remote, out, mut back) =
            (Remote::new(to_b, region.key()), pattern(1, PATHS[2]), vec![0_u8; PATHS[2]]);
        let copied = a.scope(|scope| {
            scope.iwrite(remote, &out).wait()?;
            scope.iread(remote, &mut back);
            Ok(())
        });
        assert!(copied.is_ok() && back == out);
    });
}

#[test]
fn a_forgotten_request_is_still_waited_for() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = &bed.pair();
        let mut row = vec![0_u8; PATHS[2]];
        thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(MOMENT);
                a.send(*to_b, 1, &pattern(1, PATHS[2])).unwrap();
            });
            b.scope(|scope| Ok(_ = ManuallyDrop::new(scope.irecv(1, &mut row)))).unwrap();
            assert!(row == pattern(1, PATHS[2]));
        });
    });
}

#[test]
fn a_scope_that_fails_sends_copies_and_gives_its_messages_back() {
    on_each_device(|bed| {
        let Pair { a, b, to_a, to_b } = bed.pair();
        for (len, panics) in PATHS.into_iter().zip([false, true, true]).chain([(1 << 20, false)]) {
            let sends = [1, 2].map(|tag| b.isend(to_a, tag, pattern(tag, len)));
            a.wait_probe(2, LONG).unwrap().unwrap();
            let (mut out, mut rows) = (pattern(3, len), vec![0_u8; 3 * len]);
            let ended = catch_unwind(AssertUnwindSafe(|| {
                a.try_scope(|scope| -> Result<(), Box<dyn std::error::Error>> {
                    scope.isend(to_b, 3, &out);
                    for row in rows.chunks_mut(len) {
                        scope.irecv(Match::any(), row);
                    }
                    assert!(!panics, "as it should");
                    Err("it failed".into())
                })
            }));
            assert_eq!(ended.ok().map(|it| it.is_err()), (!panics).then_some(true));
            out.fill(0);
            rows.fill(0);

            assert!(b.recv_vec::<u8>(3).unwrap().buffer == pattern(3, len));
            let last = b.isend(to_a, 4, pattern(4, len));
            for tag in [1, 2, 4] {
                assert!(a.recv_vec::<u8>(Match::any()).unwrap().buffer == pattern(tag, len));
            }
            sends.into_iter().chain([last]).for_each(|send| drop(send.wait().unwrap()));
            assert!(rows.iter().all(|&it| it == 0));
        }
    });
}

#[test]
fn a_send_that_is_moving_when_its_scope_fails_arrives_whole() {
    const LEN: usize = 2 << 20;
    on_each_device(|bed| {
        let Pair { a, b, to_a, to_b } = bed.pair();
        let (mut out, receive) = (pattern(1, LEN), b.irecv_vec::<u8>(1));
        let failed = a.scope(|scope| {
            scope.isend(to_b, 1, &out);
            // The answer comes behind the request for the bytes.
            a.send(to_b, 2, &[])?;
            b.recv(2, &mut [])?;
            b.send(to_a, 2, &[])?;
            a.recv(2, &mut [])?;
            Err::<(), _>(Error::Timeout)
        });
        out.fill(0);
        assert_eq!(failed, Err(Error::Timeout));
        assert!(receive.wait().unwrap().buffer == pattern(1, LEN));
    });
}

#[test]
fn a_peers_end_fails_the_scope_although_other_receives_never_match() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let ([mut first, mut second], address) = ([[0.0; 4]; 2], b.address());
        let ended = thread::scope(|threads| {
            a.scope(|scope| {
                scope.irecv(NEVER, &mut first);
                scope.irecv(Match::tag(1).from_peer(to_b), &mut second);
                threads.spawn(move || {
                    thread::sleep(MOMENT);
                    drop(b);
                });
                Ok(())
            })
        });
        assert_lost(ended, address);
    });
}

#[test]
fn a_partial_element_fails_the_scope_although_other_receives_never_match() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        let (mut first, mut second) = ([0.0; 4], [0.0; 4]);
        thread::scope(|threads| {
            threads.spawn(|| {
                thread::sleep(MOMENT);
                a.send(to_b, 1, &[0; 7]).unwrap();
            });
            let outcome = b.scope(|scope| {
                scope.irecv(NEVER, &mut first);
                scope.irecv(1, &mut second);
                Ok(())
            });
            assert!(matches!(outcome, Err(Error::PartialElement { len: 7, .. })));
        });
    });
}

#[test]
fn closing_ends_a_scope() {
    let endpoint = Endpoint::open().unwrap();
    let mut row = [0.0; 4];
    let ended = thread::scope(|threads| {
        endpoint.scope(|scope| {
            scope.irecv(NEVER, &mut row);
            threads.spawn(|| endpoint.close(LONG));
            Ok(())
        })
    });
    assert_eq!(ended, Err(Error::Closed));
}

#[test]
fn a_request_that_was_abandoned_or_waited_for_is_not_the_scopes_concern() {
    let endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(endpoint.address()).unwrap();
    let [mut first, mut second] = [[0_u8; 1]; 2];
    let ended = endpoint.scope(|scope| {
        let (late, short) = (scope.irecv(NEVER, &mut first), scope.irecv(1, &mut second));
        assert!(!late.wait_timeout(MOMENT));
        late.abandon();
        scope.isend(peer, 1, b"too long");
        assert!(short.wait_timeout(LONG) && endpoint.peek().is_none());
        Ok(short.wait().is_err())
    });
    assert_eq!(ended, Ok(true));
    endpoint.send(peer, NEVER, &[1]).unwrap();
    assert_eq!((endpoint.recv(NEVER, &mut second).map(|it| it.len), first), (Ok(1), [0]));
}

#[test]
fn a_handler_that_panics_while_a_scope_ends_leaves_nothing_posted() {
    let endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(endpoint.address()).unwrap();
    endpoint.set_handler(0, |_| panic!("as it should")).unwrap();
    let mut row = [0_u8; 1];
    let ended = catch_unwind(AssertUnwindSafe(|| {
        endpoint.scope(|scope| {
            scope.irecv(1, &mut row);
            (0..2).try_for_each(|_| endpoint.send_active(peer, 0, &[], &[]))
        })
    }));
    assert!(ended.is_err());
    endpoint.set_handler(0, |_| {}).unwrap();
    endpoint.send(peer, 1, &[1]).unwrap();
    assert_eq!((endpoint.recv_vec::<u8>(1).unwrap().buffer, row), (vec![1], [0]));
}
