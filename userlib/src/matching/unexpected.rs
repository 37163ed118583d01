//! Messages that wait for a receive.

use super::chains::{Chains, Links, List};
use super::{Key, Pattern};

/// Past this many masks, the table that was used longest ago is rebuilt for the new one.
const MAX_TABLES: usize = 16;

const KEPT_SLOTS: usize = 1 << 15;

pub trait Message: Default {
    fn key(&self) -> Key;
    /// Greater for each message that came later, and never zero.
    fn sequence(&self) -> u64;
}

#[derive(Debug, Default)]
struct Table {
    mask: Key,
    chains: Chains,
    links: Links,
    /// It holds the messages up to this sequence number, and catches up when it is next used.
    covers: u64,
    used_at: u64,
}

#[derive(Debug)]
pub struct Unexpected<T> {
    /// A free slot keeps its last message, so that what that has allocated can serve the next.
    messages: Vec<T>,
    free: Vec<u32>,
    arrivals: List,
    links: Links,
    tables: Vec<Table>,
    /// Empty tables, kept for their memory.
    spare: Vec<Table>,
    searches: u64,
    /// Where the last message was put back, as the next usually belongs beside it.
    restored: u32,
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            messages: Vec::new(),
            free: Vec::new(),
            arrivals: List::default(),
            links: Links::default(),
            tables: Vec::new(),
            spare: Vec::new(),
            searches: 0,
            restored: 0,
        }
    }
}

impl<T: Message> Unexpected<T> {
    /// Adds a slot for the newest message, and gives its place and what it last held, to be filled.
    #[inline(always)]
    pub fn push(&mut self) -> (u32, &mut T) {
        let place = self.free.pop().unwrap_or_else(|| self.grow());
        self.arrivals.push(&mut self.links, place);
        (place, &mut self.messages[place as usize])
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.messages.push(T::default());
        self.messages.len() as u32 - 1
    }

    /// Puts a message back among those that came before and after it.
    pub fn restore(&mut self, message: T) {
        let sequence = message.sequence();
        let is_later = |place: u32| self.messages[place as usize].sequence() > sequence;
        let mut next =
            Some(self.restored).filter(|&it| self.get(it).is_some()).or(self.arrivals.first());
        while let Some(earlier) = next.filter(|&it| !is_later(it)) {
            next = self.links.next(earlier);
        }
        while let Some(later) =
            next.and_then(|it| self.links.previous(it)).filter(|&it| is_later(it))
        {
            next = Some(later);
        }
        self.restored = self.free.pop().unwrap_or_else(|| self.grow());
        self.messages[self.restored as usize] = message;
        self.arrivals.insert_before(&mut self.links, next, self.restored);
        self.tables.retain(|table| table.covers < sequence);
    }

    /// Whether a flood is over, and has left memory that is worth giving back.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.messages.len() > KEPT_SLOTS && self.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.arrivals.first().is_none()
    }

    /// The oldest message and its place, unless removing that takes hashing.
    #[inline(always)]
    pub fn oldest(&self) -> Option<(u32, &T)> {
        let place = self.arrivals.first()?;
        self.messages.get(place as usize).filter(|_| self.tables.is_empty()).map(|it| (place, it))
    }

    /// The place of the oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        let oldest = self.arrivals.first()?;
        if pattern.accepts(self.messages[oldest as usize].key()) {
            return Some(oldest);
        }
        self.search(pattern)
    }

    /// The message at `place`, if one waits there.
    #[inline]
    pub fn get(&self, place: u32) -> Option<&T> {
        self.messages.get(place as usize).filter(|_| self.links.is_listed(place))
    }

    /// All places are below this.
    pub fn capacity(&self) -> usize {
        self.messages.len()
    }

    /// Its key and sequence number must stay as they are.
    pub fn get_mut(&mut self, place: u32) -> Option<&mut T> {
        self.messages.get_mut(place as usize)
    }

    /// The places of the messages that `is_wanted` picks, oldest first.
    pub fn select(&self, mut is_wanted: impl FnMut(&T) -> bool) -> Vec<u32> {
        std::iter::successors(self.arrivals.first(), |&place| self.links.next(place))
            .filter(|&place| is_wanted(&self.messages[place as usize]))
            .collect()
    }

    /// Frees a slot, and lends its message for the caller to take what it needs.
    #[inline(always)]
    pub fn remove(&mut self, place: u32) -> &mut T {
        if !self.tables.is_empty() {
            self.unlist(place);
        }
        self.arrivals.remove(&mut self.links, place);
        self.free.push(place);
        &mut self.messages[place as usize]
    }

    #[inline(never)]
    fn unlist(&mut self, place: u32) {
        let sequence = self.messages[place as usize].sequence();
        for table in self.tables.iter_mut().filter(|table| sequence <= table.covers) {
            let key_of = |it: u32| self.messages[it as usize].key().masked(table.mask);
            table.chains.remove(&mut table.links, key_of(place), Some(place), key_of);
        }
        // Messages that are then received in order have no table to look at.
        if self.arrivals.first() == self.arrivals.last() {
            self.spare.append(&mut self.tables);
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let table = self.tables.iter().position(|table| table.mask == pattern.mask);
        let table = table.unwrap_or_else(|| self.start_table(pattern.mask));
        let table = &mut self.tables[table];
        let message = |place: u32| &self.messages[place as usize];
        let key_of = |place| message(place).key().masked(pattern.mask);
        let newest_first =
            std::iter::successors(self.arrivals.last(), |&place| self.links.previous(place));
        let first_new = newest_first.take_while(|&it| message(it).sequence() > table.covers).last();
        for place in std::iter::successors(first_new, |&place| self.links.next(place)) {
            table.chains.push(&mut table.links, place, key_of);
            table.covers = message(place).sequence();
        }
        self.searches += 1;
        table.used_at = self.searches;
        table.chains.first(pattern.listed(), key_of)
    }

    fn start_table(&mut self, mask: Key) -> usize {
        let stalest = (0..self.tables.len()).min_by_key(|&table| self.tables[table].used_at);
        if let Some(stalest) = stalest.filter(|_| self.tables.len() == MAX_TABLES) {
            self.tables.swap_remove(stalest);
        }
        self.tables.push(Table { mask, covers: 0, ..self.spare.pop().unwrap_or_default() });
        self.tables.len() - 1
    }
}
