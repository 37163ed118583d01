//! A client's ring, under every reordering that loom can find.

use std::sync::Arc;

use tagwire_os::model::{check, race};
use tagwire_os::{Mapping, SharedFile};

use super::ring::{self, Consumer, OVERHEAD, Producer};
use crate::Locator;

/// It holds two short records.
const LEN: usize = OVERHEAD + 128;

struct Writer(Arc<Mapping>, Producer<LEN>);
struct Reader(Arc<Mapping>, Consumer<LEN>);

fn ends() -> (Writer, Reader) {
    let memory = Arc::new(SharedFile::new("ring", LEN).unwrap().map().unwrap());
    (Writer(Arc::clone(&memory), Producer::default()), Reader(memory, Consumer::default()))
}

fn peer(value: u8) -> Locator {
    Locator::from_bytes([value; 18])
}

impl Writer {
    fn push(&mut self, value: u8) -> bool {
        let memory = self.0.region();
        let has_room = self.1.push(memory, peer(value), value.into(), [value; 8][..].into());
        self.1.publish(memory);
        has_room
    }
}

impl Reader {
    /// Takes a record if there is one, and checks that all of it is there.
    fn pop(&mut self, value: u8) -> bool {
        let memory = self.0.region();
        self.1.refresh(memory);
        let Some(record) = self.1.peek(memory).unwrap() else { return false };
        let payload = memory.slice(record.payload, record.len).view().to_vec();
        assert_eq!(
            (record.peer, record.note, payload),
            (peer(value), value.into(), vec![value; 8])
        );
        self.1.pop(record);
        self.1.release(memory);
        true
    }
}

#[test]
fn a_record_is_seen_whole_or_not_at_all() {
    check(|| {
        let (mut writer, mut reader) = ends();
        race(|| reader.pop(1) && reader.pop(2), move || writer.push(1) && writer.push(2)).0
    });
}

#[test]
fn a_record_is_not_overwritten_until_it_is_released() {
    check(|| {
        let (mut writer, mut reader) = ends();
        assert!(writer.push(1) && writer.push(2));
        race(|| writer.push(3), move || assert!(reader.pop(1))).0
    });
}

#[test]
fn a_consumer_that_sleeps_misses_no_record() {
    check(|| {
        let (mut writer, mut reader) = ends();
        let sleep = || {
            ring::fall_asleep(reader.0.region());
            reader.pop(1)
        };
        let (has_seen, is_woken) =
            race(sleep, move || writer.push(1) && ring::take_sleeper(writer.0.region()));
        assert!(has_seen || is_woken);
        !has_seen
    });
}
