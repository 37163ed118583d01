//! Any number of items in bounded memory, and the receives and messages among them that nearly match.

use std::collections::BTreeMap;

use super::Bits;
use crate::engine::report::Item;

/// The rows of a list.
pub const ROWS: usize = 32;
/// The groups of which rows are kept. Items of further ones are only counted.
const GROUPS: usize = 1024;
const HINTS: usize = 8;

/// An item's peer, stream, kind and state.
type Group = (Option<u64>, Option<u32>, &'static str, Option<&'static str>);

/// Keeps some of each group, so that one peer's flood does not hide another's only message.
#[derive(Default)]
pub struct Tally {
    pub total: usize,
    groups: BTreeMap<Group, Vec<(Item, usize)>>,
}

fn group(item: &Item) -> Group {
    (item.peer.map(|it| it.id()), item.channel.map(|it| it.0), item.kind, item.state)
}

impl Tally {
    pub fn add(&mut self, item: Item, count: usize) {
        self.total += count;
        let group = group(&item);
        if self.groups.len() == GROUPS && !self.groups.contains_key(&group) {
            return;
        }
        let rows = self.groups.entry(group).or_default();
        if let Some((_, equal)) = rows.iter_mut().find(|(it, _)| it.tag == item.tag && *it == item)
        {
            *equal += count;
        } else if rows.len() < ROWS {
            rows.push((item, count));
        }
    }

    /// Rows from each group in turn, sorted by group and tag.
    pub fn rows(&self) -> Vec<(Item, usize)> {
        let turns =
            (0..ROWS).flat_map(|turn| self.groups.values().filter_map(move |it| it.get(turn)));
        let mut rows = Vec::from_iter(turns.take(ROWS).copied());
        rows.sort_by_key(|(item, _)| (group(item), item.tag.map(|tag| Bits::from(tag).0)));
        rows
    }

    /// The items that were kept of this peer and stream.
    fn of(&self, peer: Option<u64>, stream: Option<u32>) -> impl Iterator<Item = &Item> {
        let groups = self.groups.range((peer, stream, "", None)..);
        let groups = groups.take_while(move |(it, _)| (it.0, it.1) == (peer, stream));
        groups.flat_map(|(_, rows)| rows.iter().map(|(item, _)| item))
    }
}

/// A receive and a message that only these bits of their tags keep apart.
#[derive(Debug)]
pub struct NearMiss {
    pub receive: Item,
    pub message: Item,
    pub differing: Bits,
    /// The lower, the likelier a mistake: no thread waits for it, the 32-bit words that differ, and
    /// the distance between the tags.
    doubt: (bool, usize, u128),
}

impl NearMiss {
    fn of(receive: &Item, message: &Item, is_awaited: bool) -> Option<Self> {
        let is_for_it = receive.channel == message.channel
            && receive.peer.is_none_or(|peer| Some(peer) == message.peer);
        let Bits(mask) = receive.mask.filter(|_| is_for_it)?.into();
        let [wanted, sent] = [receive.tag?, message.tag?].map(|tag| Bits::from(tag).0 & mask);
        let words = (0..3).filter(|word| ((wanted ^ sent) >> (32 * word)) as u32 != 0).count();
        // Both can be seen though they match, if they were there at different times.
        (wanted != sent).then(|| Self {
            receive: *receive,
            message: *message,
            differing: Bits(wanted ^ sent),
            doubt: (!is_awaited, words, wanted.abs_diff(sent)),
        })
    }
}

/// The likeliest for each peer and stream. Threads wait for the `awaited` receives and probes.
pub fn near_misses(receives: &Tally, awaited: &[Item], messages: &Tally) -> Vec<NearMiss> {
    let mut sources = Vec::from_iter(messages.groups.keys().map(|group| (group.0, group.1)));
    sources.dedup();
    let likeliest = |(peer, stream)| {
        let posted = receives.of(peer, stream).chain(receives.of(None, stream));
        let candidates = awaited.iter().map(|it| (it, true)).chain(posted.map(|it| (it, false)));
        let pairs = candidates.flat_map(|(receive, is_awaited)| {
            messages.of(peer, stream).filter_map(move |it| NearMiss::of(receive, it, is_awaited))
        });
        pairs.min_by_key(|miss| miss.doubt)
    };
    let mut misses = Vec::from_iter(sources.into_iter().filter_map(likeliest));
    misses.sort_by_key(|miss| miss.doubt);
    misses.truncate(HINTS);
    misses
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::header::Channel;
    use crate::{Address, Tag};

    fn message(peer: u64, tag: u64) -> Item {
        let (peer, channel) = (Some(Address::from_bits(peer)), Some(Channel::TAGGED));
        Item { peer, channel, tag: Some(tag.into()), ..Item::default() }
    }

    fn receive(peer: Option<u64>, tag: u64, mask: impl Into<Tag>) -> Item {
        Item { peer: peer.map(Address::from_bits), mask: Some(mask.into()), ..message(1, tag) }
    }

    fn tally(items: impl IntoIterator<Item = Item>) -> Tally {
        let mut tally = Tally::default();
        items.into_iter().for_each(|item| tally.add(item, 1));
        tally
    }

    fn differences(receives: &[Item], awaited: &[Item], messages: &[Item]) -> Vec<u128> {
        let [receives, messages] = [receives, messages].map(|it| tally(it.iter().copied()));
        near_misses(&receives, awaited, &messages).iter().map(|it| it.differing.0).collect()
    }

    #[test]
    fn a_flood_hides_neither_another_peer_nor_its_own_size() {
        let tally = tally((0..1000).map(|tag| message(1, tag)).chain([message(2, 7); 3]));
        let rows = tally.rows();
        assert_eq!((tally.total, rows.len(), rows.last()), (1003, ROWS, Some(&(message(2, 7), 3))));
    }

    #[test]
    fn a_near_miss_respects_source_stream_and_mask() {
        let sent = [message(1, 0x18)];
        let other_stream = Item { channel: Some(Channel(2)), ..receive(Some(1), 7, Tag::ALL) };
        for (receive, expected) in [
            (receive(Some(1), 0x17, Tag::ALL), &[0xf][..]),
            (receive(None, 0x17, Tag::ALL), &[0xf]),
            (receive(Some(1), 0x27, 0xf0), &[0x30]),
            (receive(Some(1), 0x17, 0xf0), &[]),
            (receive(Some(2), 0x17, Tag::ALL), &[]),
            (other_stream, &[]),
        ] {
            assert_eq!(differences(&[receive], &[], &sent), expected, "{receive:?}");
            assert_eq!(differences(&[], &[receive], &sent), expected, "{receive:?}");
        }
    }

    #[test]
    fn the_receive_that_a_thread_waits_for_comes_first_and_then_the_nearest() {
        let [far, near] = [100, 9].map(|tag| receive(Some(1), tag, Tag::ALL));
        assert_eq!(differences(&[far, near], &[], &[message(1, 8)]), [8 ^ 9]);
        assert_eq!(differences(&[far, near], &[far], &[message(1, 8)]), [8 ^ 100]);
    }
}
