//! Messages that wait for a receive.

use super::chains::{Chains, Links};
use super::{FEW, Key, Pattern, SCANNED, Scans};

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

#[derive(Debug, Default)]
struct Slot<T> {
    /// A free slot keeps its last message, so that what that has allocated can serve the next.
    message: T,
    is_waiting: bool,
    previous: u32,
    next: u32,
}

/// All slots are linked in one circle: the messages in order, and then at least one that is free.
/// So messages that are received in order change no link.
#[derive(Debug)]
pub struct Unexpected<T> {
    slots: Vec<Slot<T>>,
    /// The oldest message, and the first free slot.
    first: u32,
    end: u32,
    scans: Scans,
    tables: Vec<Table>,
    /// Empty tables, kept for their memory.
    spare: Vec<Table>,
    searches: u64,
    /// Where the last message was put back, as the next usually belongs beside it.
    restored: u32,
}

impl<T: Default> Default for Unexpected<T> {
    fn default() -> Self {
        Self {
            slots: vec![Slot::default()],
            first: 0,
            end: 0,
            scans: Scans::default(),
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
        let place = self.end;
        if self.slots[place as usize].next == self.first {
            self.grow();
        }
        let slot = &mut self.slots[place as usize];
        (self.end, slot.is_waiting) = (slot.next, true);
        (place, &mut slot.message)
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot::default());
        self.link_before(self.first, self.slots.len() as u32 - 1);
    }

    fn link_before(&mut self, next: u32, place: u32) {
        let previous = std::mem::replace(&mut self.slots[next as usize].previous, place);
        self.slots[previous as usize].next = place;
        let slot = &mut self.slots[place as usize];
        (slot.previous, slot.next) = (previous, next);
    }

    fn move_before(&mut self, other: u32, place: u32) {
        let Slot { previous, next, .. } = self.slots[place as usize];
        self.slots[previous as usize].next = next;
        self.slots[next as usize].previous = previous;
        self.link_before(other, place);
    }

    /// The places of the messages from `start` on.
    fn places_from(&self, start: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(start), |&place| Some(self.slots[place as usize].next))
            .take_while(|&place| place != self.end)
    }

    /// Goes back from `place` over the messages that came after `sequence`.
    fn back_to(&self, sequence: u64, mut place: u32) -> u32 {
        while place != self.first
            && let previous = self.slots[place as usize].previous
            && self.slots[previous as usize].message.sequence() > sequence
        {
            place = previous;
        }
        place
    }

    /// Puts a message back among those that came before and after it.
    pub fn restore(&mut self, message: T) {
        let sequence = message.sequence();
        let start = if self.get(self.restored).is_some() { self.restored } else { self.first };
        let is_later = |&place: &u32| self.slots[place as usize].message.sequence() > sequence;
        let later = self.places_from(start).find(is_later).unwrap_or(self.end);
        let next = self.back_to(sequence, later);
        let (place, slot) = self.push();
        *slot = message;
        if next != place {
            self.move_before(next, place);
            self.first = if next == self.first { place } else { self.first };
        }
        self.restored = place;
        self.tables.retain(|table| table.covers < sequence);
    }

    /// Whether a flood is over, and has left memory that is worth giving back.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.slots.len() > KEPT_SLOTS && self.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.first == self.end
    }

    /// The oldest message, unless removing that takes hashing.
    #[inline(always)]
    pub fn oldest(&self) -> Option<&T> {
        self.get(self.first).filter(|_| self.tables.is_empty())
    }

    /// Like [`remove`](Self::remove), for the message that [`oldest`](Self::oldest) gave.
    #[inline(always)]
    pub fn remove_oldest(&mut self) -> &mut T {
        let slot = &mut self.slots[self.first as usize];
        // The same few slots serve again, and stay in the cache.
        (self.first, self.end) = if slot.next == self.end { (0, 0) } else { (slot.next, self.end) };
        slot.is_waiting = false;
        &mut slot.message
    }

    /// The place of the oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: Pattern) -> Option<u32> {
        let mut place = self.first;
        // A table shows that a scan has missed already.
        for passed in 0..if self.tables.is_empty() { SCANNED } else { 1 } {
            let Some(slot) = self.slots.get(place as usize).filter(|slot| slot.is_waiting) else {
                return if passed <= FEW { None } else { self.search(pattern) };
            };
            if pattern.accepts(slot.message.key()) {
                return if self.scans.are_too_long(passed) {
                    self.search(pattern)
                } else {
                    Some(place)
                };
            }
            place = slot.next;
        }
        self.search(pattern)
    }

    /// The message at `place`, if one waits there.
    #[inline]
    pub fn get(&self, place: u32) -> Option<&T> {
        self.slots.get(place as usize).filter(|slot| slot.is_waiting).map(|slot| &slot.message)
    }

    /// All places are below this.
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    /// Its key and sequence number must stay as they are.
    pub fn get_mut(&mut self, place: u32) -> Option<&mut T> {
        self.slots.get_mut(place as usize).map(|slot| &mut slot.message)
    }

    /// The places of the messages that `is_wanted` picks, oldest first.
    pub fn select(&self, mut is_wanted: impl FnMut(&T) -> bool) -> Vec<u32> {
        let places = self.places_from(self.first);
        places.filter(|&place| is_wanted(&self.slots[place as usize].message)).collect()
    }

    /// Frees a slot, and lends its message for the caller to take what it needs.
    pub fn remove(&mut self, place: u32) -> &mut T {
        let Slot { ref message, next, .. } = self.slots[place as usize];
        for table in self.tables.iter_mut().filter(|table| message.sequence() <= table.covers) {
            let key_of = |it: u32| self.slots[it as usize].message.key().masked(table.mask);
            table.chains.remove(&mut table.links, key_of(place), Some(place), key_of);
        }
        if place == self.first {
            // Messages that are then received in order have no table to look at.
            if next == self.end {
                self.spare.append(&mut self.tables);
            }
            return self.remove_oldest();
        }
        self.move_before(self.end, place);
        self.end = place;
        let slot = &mut self.slots[place as usize];
        slot.is_waiting = false;
        &mut slot.message
    }

    #[inline(never)]
    fn search(&mut self, pattern: Pattern) -> Option<u32> {
        let table = self.tables.iter().position(|table| table.mask == pattern.mask);
        let table = table.unwrap_or_else(|| self.start_table(pattern.mask));
        let mut place = self.back_to(self.tables[table].covers, self.end);
        let table = &mut self.tables[table];
        let key_of = |place: u32| self.slots[place as usize].message.key().masked(pattern.mask);
        while place != self.end {
            table.chains.push(&mut table.links, place, key_of);
            let slot = &self.slots[place as usize];
            (table.covers, place) = (slot.message.sequence(), slot.next);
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
