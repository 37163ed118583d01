//! Receives that wait for a message.

use std::collections::BTreeSet;

use tagwire_os::likely;

use super::chains::{Chains, Links};
use super::{FEW, Key, Pattern, SCANNED, Scans};

#[derive(Debug)]
struct Table {
    mask: Key,
    chains: Chains,
}

/// A ring that a byte indexes, with no bounds check or division.
#[derive(Debug)]
struct Recent {
    receives: [u32; 256],
    first: u8,
    end: u8,
}

impl Default for Recent {
    fn default() -> Self {
        Self { receives: [0; 256], first: 0, end: 0 }
    }
}

impl Recent {
    #[inline]
    fn len(&self) -> u8 {
        self.end.wrapping_sub(self.first)
    }

    #[inline]
    fn front(&self) -> Option<u32> {
        (self.first != self.end).then(|| self.receives[usize::from(self.first)])
    }

    #[inline]
    fn advance(&mut self) {
        self.first = self.first.wrapping_add(1);
    }

    /// Takes the first of the oldest few that `is_wanted` picks, and tells how many were before it.
    #[inline(always)]
    fn take(&mut self, is_wanted: impl Fn(u32) -> bool) -> Option<(u32, usize)> {
        let first = self.first;
        let place = |nth: u8| usize::from(first.wrapping_add(nth));
        let passed =
            (0..self.len().min(SCANNED as u8)).find(|&nth| is_wanted(self.receives[place(nth)]))?;
        let receive = self.receives[place(passed)];
        (0..passed).rev().for_each(|nth| self.receives[place(nth + 1)] = self.receives[place(nth)]);
        self.advance();
        Some((receive, passed.into()))
    }
}

/// The caller numbers its receives, densely, and gives each call a function from a posted
/// receive's number to its pattern.
#[derive(Debug, Default)]
pub struct Posted {
    /// Not hashed yet, and newer than all that are.
    recent: Recent,
    scans: Scans,
    /// None is empty.
    tables: Vec<Table>,
    spare: Vec<Chains>,
    links: Links,
    /// By receive, its place in the order of posting, to compare across tables.
    sequences: Vec<u64>,
    sequence: u64,
    staying: BTreeSet<u32>,
}

impl Posted {
    /// Posts a receive if that takes no hashing.
    #[inline]
    pub fn try_push(&mut self, receive: u32) -> bool {
        let (end, recent) = (self.recent.end, &mut self.recent);
        let has_room = end.wrapping_add(1) != recent.first;
        if has_room {
            (recent.receives[usize::from(end)], recent.end) = (receive, end.wrapping_add(1));
        }
        has_room
    }

    #[inline]
    pub fn push(&mut self, receive: u32, pattern_of: impl Fn(u32) -> Pattern + Copy) {
        while !self.try_push(receive) {
            self.index_recent(pattern_of);
        }
    }

    /// Posts a receive that keeps its place when it matches, until it is removed.
    pub fn push_staying(&mut self, receive: u32, pattern_of: impl Fn(u32) -> Pattern + Copy) {
        self.push(receive, pattern_of);
        self.index_recent(pattern_of);
        self.staying.insert(receive);
    }

    /// Whether a receive waits to be matched in order.
    #[inline]
    pub fn has_next_in_order(&self) -> bool {
        self.recent.front().is_some()
    }

    /// The oldest receive, unless finding that takes hashing. Most messages are for it.
    #[inline(always)]
    pub fn oldest(&self) -> Option<u32> {
        if likely(self.tables.is_empty()) { self.recent.front() } else { None }
    }

    /// Takes the receive that [`oldest`](Self::oldest) gave.
    #[inline(always)]
    pub fn take_oldest(&mut self) {
        self.recent.advance();
    }

    /// Takes the oldest receive that accepts `key`.
    #[inline(always)]
    pub fn take(&mut self, key: Key, pattern_of: impl Fn(u32) -> Pattern + Copy) -> Option<u32> {
        let Key([tag, label, source]) = key;
        if !self.tables.is_empty()
            && let found @ Some(_) = self.take_hashed(tag, label, source, pattern_of)
        {
            return found;
        }
        if let Some((receive, passed)) = self.recent.take(|it| pattern_of(it).accepts(key)) {
            if self.scans.are_too_long(passed) {
                self.index_recent(pattern_of);
            }
            return Some(receive);
        }
        if usize::from(self.recent.len()) <= FEW {
            return None;
        }
        self.index_recent(pattern_of);
        self.take_hashed(tag, label, source, pattern_of)
    }

    /// Removes a receive that is posted.
    pub fn remove(&mut self, receive: u32, pattern_of: impl Fn(u32) -> Pattern + Copy) {
        if self.recent.front() == Some(receive) {
            return self.recent.advance();
        }
        self.index_recent(pattern_of);
        self.staying.remove(&receive);
        let pattern = pattern_of(receive);
        if let Some(table) = self.tables.iter().position(|table| table.mask == pattern.mask) {
            self.unlink(table, pattern.key, Some(receive), pattern_of);
        }
    }

    /// Takes the key word by word, which leaves it in registers for the caller.
    #[inline(never)]
    fn take_hashed(
        &mut self,
        tag: u64,
        label: u64,
        source: u64,
        pattern_of: impl Fn(u32) -> Pattern + Copy,
    ) -> Option<u32> {
        let key = Key([tag, label, source]);
        if self.tables.len() == 1 && self.staying.is_empty() {
            // There is no other table to compare with, so one look-up does it.
            return self.unlink(0, key, None, pattern_of);
        }
        self.take_oldest_hashed(key, pattern_of)
    }

    #[inline(never)]
    fn take_oldest_hashed(
        &mut self,
        key: Key,
        pattern_of: impl Fn(u32) -> Pattern + Copy,
    ) -> Option<u32> {
        let firsts =
            self.tables.iter().enumerate().filter_map(|(index, Table { mask, chains })| {
                Some((
                    index,
                    chains.first(key.masked(*mask), |it| pattern_of(it).key.masked(*mask))?,
                ))
            });
        let (table, receive) = firsts.min_by_key(|&(_, it)| self.sequences[it as usize])?;
        if !self.staying.contains(&receive) {
            self.unlink(table, key, Some(receive), pattern_of);
        }
        Some(receive)
    }

    #[inline(always)]
    fn unlink(
        &mut self,
        table: usize,
        key: Key,
        receive: Option<u32>,
        pattern_of: impl Fn(u32) -> Pattern,
    ) -> Option<u32> {
        let Table { mask, chains } = &mut self.tables[table];
        let key_of = |it| pattern_of(it).key.masked(*mask);
        let receive = chains.remove(&mut self.links, key.masked(*mask), receive, key_of)?;
        if chains.is_empty() {
            self.spare.push(self.tables.swap_remove(table).chains);
        }
        Some(receive)
    }

    #[inline(never)]
    fn index_recent(&mut self, pattern_of: impl Fn(u32) -> Pattern) {
        while let Some(receive) = self.recent.front() {
            self.recent.advance();
            let mask = pattern_of(receive).mask;
            let table = self.tables.iter().position(|table| table.mask == mask);
            let table = table.unwrap_or_else(|| {
                self.tables.push(Table { mask, chains: self.spare.pop().unwrap_or_default() });
                self.tables.len() - 1
            });
            let key_of = |it| pattern_of(it).key.masked(mask);
            self.tables[table].chains.push(&mut self.links, receive, key_of);
            if self.sequences.len() <= receive as usize {
                self.sequences.resize(receive as usize + 1, 0);
            }
            self.sequence += 1;
            self.sequences[receive as usize] = self.sequence;
        }
    }
}
