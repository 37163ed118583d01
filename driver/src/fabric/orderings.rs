//! Two ports of the fabric NIC, driver and device, under every reordering that loom can find.

use std::time::Duration;

use rustix::param::page_size;
use tagwire_os::model::{check, race, without_light_barriers};

use super::{FabricNic, Reach};
use crate::context::{Cause, Contexts, Events, Header, Link, MAX_PIO};
use crate::{Address, Job, Loan, View};

#[derive(Default)]
struct Seen {
    link: Option<Link>,
    messages: Vec<Vec<u8>>,
    /// A transfer's source or sink, once it is back.
    buffer: Option<Loan>,
}

impl Events for Seen {
    fn up(&mut self, link: Link, _: Address) {
        self.link = Some(link);
    }

    fn down(&mut self, _: Link, cause: Cause) {
        panic!("the link ended: {cause:?}");
    }

    fn message(&mut self, _: Link, header: &Header, len: usize, first: View<'_>) {
        assert_eq!(*header, [len as u64; 4]);
        self.messages.push(first.to_vec());
    }

    fn fragment(&mut self, _: Link, bytes: View<'_>) {
        bytes.append_to(self.messages.last_mut().unwrap());
    }

    fn sent(&mut self, _: Link, _: u64, mut source: Loan, whole: bool) {
        assert!(whole);
        // A program may reuse it at once.
        let zeros = vec![0; source.len()];
        source.region().write(0, &zeros[..]);
        self.buffer = Some(source);
    }

    fn placed(&mut self, _: Link, _: u64, sink: Loan, whole: bool) {
        assert!(whole && sink.view().to_vec() == vec![7; sink.len()]);
        self.buffer = Some(sink);
    }
}

struct Port {
    nic: FabricNic,
    seen: Seen,
}

impl Port {
    fn linked() -> [Self; 2] {
        let mut ports = [(); 2].map(|()| {
            let address = Address::from_bits(tagwire_os::random().unwrap() >> 8 | 1);
            let nic = FabricNic::emulated(address, Job::new(1), Reach::Host).unwrap();
            Self { nic, seen: Seen::default() }
        });
        let callee = ports[1].nic.address();
        ports[0].nic.connect(callee).unwrap();
        while ports.iter().any(|port| port.seen.link.is_none()) {
            ports.iter_mut().for_each(Self::settle);
        }
        ports.iter_mut().for_each(Self::settle);
        ports
    }

    fn link(&self) -> Link {
        self.seen.link.unwrap()
    }

    fn poll(&mut self) -> bool {
        self.nic.poll(&mut self.seen)
    }

    fn settle(&mut self) {
        self.nic.service();
        while self.poll() {}
    }

    fn is_interrupted(&self) -> bool {
        tagwire_os::wait_readable([self.nic.descriptor()], Some(Duration::ZERO))[0]
    }

    /// Sends `len` times `byte`, if there is room.
    fn send(&mut self, byte: u8, len: usize) -> bool {
        let (link, header, payload) = (self.link(), [len as u64; 4], vec![byte; len]);
        match len {
            ..=MAX_PIO => self.nic.send_pio(link, &header, payload[..].into()).is_ok(),
            _ => self.nic.send_eager(link, &header, payload[..].into()).is_ok(),
        }
    }

    /// Runs `ours` here, while the other port polls `times` times.
    fn beside_polls<T>(
        &mut self,
        mut other: Self,
        times: usize,
        ours: impl FnOnce(&mut Self) -> T,
    ) -> (T, Self) {
        without_light_barriers();
        race(
            || ours(self),
            move || {
                (0..times).for_each(|_| _ = other.poll());
                other
            },
        )
    }
}

#[test]
fn a_message_in_the_ring_or_the_pool_is_seen_whole_or_not_at_all() {
    for len in [8, 200, 2000] {
        check(move || {
            let [mut a, b] = Port::linked();
            let (is_sent, b) = a.beside_polls(b, 1, |a| a.send(7, len));
            assert!(is_sent && b.seen.messages.iter().all(|message| *message == vec![7; len]));
            !b.seen.messages.is_empty()
        });
    }
}

#[test]
fn a_record_is_not_overwritten_until_it_has_been_read() {
    check(|| {
        let [mut a, b] = Port::linked();
        while a.send(1, MAX_PIO) {}
        let (count, b) =
            a.beside_polls(b, 1, |a| (0..4).take_while(|_| a.send(2, MAX_PIO)).count());
        assert!(b.seen.messages.iter().all(|message| *message == [1; MAX_PIO]));
        count == 4
    });
}

#[test]
fn a_block_of_the_pool_is_not_reused_until_it_has_been_read() {
    check(|| {
        let [mut a, b] = Port::linked();
        assert!(a.send(1, 2000));
        let (is_reused, b) = a.beside_polls(b, 1, |a| {
            // This reads the credit too.
            a.nic.signal(a.link());
            let is_free = a.nic.links[a.link().0 as usize].share.is_empty();
            a.send(2, 2000) && is_free
        });
        assert_eq!(b.seen.messages[0], [1; 2000]);
        is_reused
    });
}

/// Staged, by reference, direct, and the last two in turn.
#[test]
fn an_expected_receive_ends_only_when_both_sides_are_done_with_the_buffers() {
    for sharing in [[false, false], [true, false], [false, true], [true, true]] {
        check(move || {
            let ([mut a, mut b], len) = (Port::linked(), 2 * page_size());
            let [mut source, sink] = sharing.map(|is_shared| match is_shared {
                true => Loan::shared(len).unwrap(),
                false => vec![0; len].into(),
            });
            source.as_mut_slice().fill(7);
            let ticket = b.nic.expect(b.link(), sink, 0).unwrap();
            let ((), b) = a.beside_polls(b, 2, |a| {
                a.nic.send_expected(a.link(), ticket, source, 0).unwrap();
                a.poll();
            });
            a.seen.buffer.is_some() && b.seen.buffer.is_some()
        });
    }
}

#[test]
fn a_port_that_sleeps_misses_no_message() {
    for was_parked in [false, true] {
        check(move || {
            let [mut a, mut b] = Port::linked();
            b.nic.park(|_| was_parked);
            assert!(!b.is_interrupted());
            let sleep = || {
                b.nic.arm();
                b.poll();
            };
            let ((), _a) = race(sleep, move || a.send(7, 8).then_some(a).unwrap());
            let has_missed = b.seen.messages.is_empty();
            assert!(!has_missed || b.is_interrupted());
            has_missed
        });
    }
}

#[test]
fn a_port_that_sleeps_misses_no_credit() {
    check(|| {
        let [mut a, mut b] = Port::linked();
        while a.send(1, MAX_PIO) {}
        assert!(!a.is_interrupted());
        let sleep = || {
            a.nic.arm();
            a.poll() || a.send(2, MAX_PIO)
        };
        let (is_awake, _b) = race(sleep, move || b.poll().then_some(b).unwrap());
        assert!(is_awake || a.is_interrupted());
        !is_awake
    });
}
