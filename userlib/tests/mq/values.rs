//! Vectors of any plain type, shared bytes, and messages of unknown length.

use std::sync::Arc;
use std::sync::mpsc;

use bytes::Bytes;
use tagwire::{Access, Buffer, Endpoint, Error, Match, Op, Payload, Peer, Remote};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bed::{PATHS, Pair, on_each_device};
use crate::common::{LONG, eventually, pattern};

#[derive(Clone, Copy, Debug, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C, align(128))]
struct Wide([u64; 16]);

fn ramp(len: usize) -> Vec<f64> {
    (0..len / 8).map(|it| it as f64 + 0.5).collect()
}

fn alone() -> (Endpoint, Peer) {
    let endpoint = Endpoint::open().unwrap();
    let peer = endpoint.connect(endpoint.address()).unwrap();
    (endpoint, peer)
}

#[test]
fn a_vec_of_values_comes_back_as_the_same_allocation() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        for len in PATHS {
            let (mut out, room) = (ramp(len), vec![-1.0; len / 8 + 1]);
            out.reserve(9);
            let place = |values: &Vec<f64>| (values.as_ptr(), values.len(), values.capacity());
            let before = [&out, &room].map(place);
            let (receive, send) = (b.irecv_values(1, room), a.isend_values(to_b, 1, out));
            let (received, sent) = (receive.wait().unwrap(), send.wait().unwrap());
            assert_eq!([&sent.buffer, &received.buffer].map(place), before);
            assert!(received.values() == ramp(len) && received.buffer[len / 8] == -1.0);

            let send = a.isend_values(to_b, 2, sent.buffer);
            let mut row = vec![0.0; len / 8];
            assert_eq!(b.recv_values(2, &mut row).unwrap().count::<f64>(), len / 8);
            assert!(row == send.wait().unwrap().buffer);
        }
    });
}

#[test]
fn a_buffer_becomes_another_type_by_a_copy_unless_the_layout_is_the_same() {
    let wide = vec![Wide([7; 16]); 3];
    let start = wide.as_ptr();
    let wide = Buffer::from_values(wide).into_values::<Wide>();
    assert_eq!((wide.as_ptr(), wide.len()), (start, 3));
    let words = Buffer::from_values(wide).into_values::<u64>();
    assert!(words == [7; 48] && words.as_ptr() != start.cast());
    let start = words.as_ptr();
    let pairs = Buffer::from_values(words).into_values::<[u64; 2]>();
    assert_eq!((pairs.as_ptr(), pairs.len(), pairs.capacity()), (start.cast(), 24, 24));
    assert_eq!(Buffer::from_values(pairs).into_values::<[u64; 5]>(), [[7; 5]; 9]);
    assert_eq!(Buffer::from_values(vec![0x0101_u16; 2]).into_vec(), [1; 4]);
    assert_eq!(Buffer::from(vec![1; 5]).into_values::<u16>(), [0x0101; 2]);
    assert_eq!(Buffer::from_values(Vec::<Wide>::new()).into_values::<Wide>(), []);
}

#[test]
fn untyped_literals_are_bytes() {
    let (endpoint, peer) = alone();
    assert_eq!(endpoint.isend(peer, 1, vec![0; 64]).wait().unwrap().status.len, 64);
    assert_eq!(endpoint.irecv(1, vec![0; 64]).wait().unwrap().buffer.len(), 64);
    assert_eq!(endpoint.isend(peer, 1, vec![]).wait().unwrap().status.len, 0);
    endpoint.send(peer, 2, &[1, 2, 3, 4, 5]).unwrap();
    let cut = endpoint.recv(2, &mut [0; 4]);
    assert!(matches!(cut, Err(Error::Truncated { len: 4, message_len: 5, .. })));
}

#[test]
fn a_message_that_ends_within_an_element_is_taken_and_fails() {
    let (endpoint, peer) = alone();
    let is_partial = |error| matches!(error, Error::PartialElement { len: 6, element: 4, .. });
    (0..4).for_each(|_| endpoint.send(peer, 1, &[0xff; 6]).unwrap());
    let bytes_came = [u32::MAX, u32::from_ne_bytes([0xff, 0xff, 0, 0])];

    let mut words = [0_u32; 2];
    assert!(is_partial(endpoint.recv_values(1, &mut words).unwrap_err()) && words == bytes_came);
    for request in [endpoint.irecv_values(1, vec![0_u32; 2]), endpoint.irecv_vec(1)] {
        let failure = request.wait().unwrap_err();
        assert!(is_partial(failure.error()));
        assert_eq!(failure.into_completion().buffer.into_values::<u32>(), bytes_came);
    }
    let scoped = endpoint.scope(|scope| Ok(_ = scope.irecv(1, &mut words)));
    assert!(is_partial(scoped.unwrap_err()));
    assert_eq!(endpoint.probe(1), Ok(None));
}

#[test]
fn a_message_of_unknown_length_gets_a_vec_of_its_own_and_survives_a_drop() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        for len in [0, 96, PATHS[1], PATHS[2]] {
            let early = b.irecv_vec::<f64>(Match::any());
            let sends = [1, 2, 3].map(|tag| a.isend_values(to_b, tag, ramp(len)));
            b.wait_probe(3, LONG).unwrap().unwrap();
            drop(b.irecv_vec::<Wide>(2));
            let messages = [early.wait(), b.recv_vec(Match::any()), b.recv_vec(Match::any())];
            for (tag, message) in (1..).zip(messages.map(Result::unwrap)) {
                assert!(message.status.tag.low == tag && message.buffer == ramp(len));
            }
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        }
    });
}

#[test]
fn shared_bytes_are_sent_in_place_and_let_go() {
    on_each_device(|bed| {
        let Pair { a, b, to_b, .. } = bed.pair();
        for len in PATHS {
            let arc: Arc<[u8]> = pattern(1, len).into();
            let bytes = Bytes::from_owner(arc.clone()).slice(1..);
            let sends = [a.isend(to_b, 1, arc.clone()), a.isend(to_b, 1, bytes)];
            drop(a.isend(to_b, 1, arc.clone()));
            for skipped in [0, 1, 0] {
                assert!(b.recv_vec::<u8>(1).unwrap().buffer == arc[skipped..]);
            }
            let starts = sends.map(|send| send.wait().unwrap().buffer.as_ptr());
            assert_eq!(starts, [arc.as_ptr(), arc[1..].as_ptr()]);

            let region = b.register(vec![0; len], Access::Write).unwrap();
            a.post(Op::write(Remote::new(to_b, region.key()), arc.clone())).wait().unwrap();
            assert!(*region.deregister() == *arc);
            eventually(|| Arc::strong_count(&arc) == 1);
        }
    });
}

#[test]
fn shared_bytes_are_never_written() {
    let (endpoint, peer) = alone();
    let arc: Arc<[u8]> = Arc::new([1; 4]);
    let buffer = || arc.clone().into_buffer();
    endpoint.send(peer, 1, &[2; 4]).unwrap();
    let region = endpoint.register(vec![2; 4], Access::Read).unwrap();
    let receives = [
        Op::recv(1, buffer()),
        Op::recv(1, vec![]).followed_by(arc.clone()),
        Op::multi_recv(1, buffer(), 1),
        Op::read(Remote::new(peer, region.key()), buffer()),
    ];
    for op in receives {
        assert!(matches!(endpoint.post(op).wait().unwrap_err().error(), Error::Invalid(_)));
    }
    assert!(endpoint.register(buffer(), Access::Write).is_err());
    let mut copy = buffer();
    copy.fill(3);
    assert_eq!((&*copy, &*arc), (&[3; 4][..], &[1; 4][..]));
    assert_eq!(endpoint.recv_vec::<u8>(1).unwrap().buffer, [2; 4]);
}

#[test]
fn the_owner_of_sent_bytes_may_use_the_endpoint_as_it_is_dropped() {
    struct Owner(Vec<u8>, Endpoint, mpsc::Sender<usize>);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    impl Drop for Owner {
        fn drop(&mut self) {
            self.2.send(self.1.stats().peers).unwrap();
        }
    }
    let ((endpoint, peer), (sender, dropped)) = (alone(), mpsc::channel());
    for len in PATHS {
        let bytes = || Bytes::from_owner(Owner(vec![1; len], endpoint.clone(), sender.clone()));
        endpoint.submit(Op::send(peer, 1, bytes()));
        drop(endpoint.isend(peer, 1, bytes()));
        endpoint.submit(Op::send(peer, 1, vec![]).followed_by(bytes()));
        for _ in 0..3 {
            assert_eq!(endpoint.recv_vec::<u8>(1).unwrap().buffer.len(), len);
            assert_eq!(dropped.recv_timeout(LONG), Ok(1));
        }
    }
}
