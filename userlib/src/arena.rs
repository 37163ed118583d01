//! Numbered slots whose stale numbers find nothing.

use std::mem::ManuallyDrop;
use std::num::NonZeroU64;
use std::ops::Range;

use crate::{Error, OsError};

/// An id has this many bits, which leaves a C library some for its own use.
pub const ID_BITS: u32 = 54;
const INDEX_SHIFT: u32 = 28;
/// The bit above the generation, which takes its carry.
const CARRY: u64 = 1 << (INDEX_SHIFT - 1);
const NO_SLOT: u32 = u32::MAX;
/// The slots that a program may fill. An id has room for four times as many, for the engine's own.
const LIMIT: usize = 1 << 24;
/// Slots that are kept in hand, for the operations that report that there are no more.
const HEADROOM: usize = 1024;

/// A slot's index, above the generation of its occupant, which is odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(NonZeroU64);

impl Id {
    /// Names nothing in any arena.
    pub const NONE: Self = Self(NonZeroU64::new((1 << ID_BITS) - 1).unwrap());

    #[inline]
    pub fn from_bits(bits: u64) -> Option<Self> {
        (bits & 1 != 0).then(|| Self::occupying(bits))
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        self.0.get()
    }

    #[inline]
    pub fn index(self) -> u32 {
        (self.0.get() >> INDEX_SHIFT) as u32
    }

    #[inline]
    fn occupying(slot: u64) -> Self {
        Self(NonZeroU64::MIN | slot)
    }
}

#[derive(Debug)]
struct Slot<T> {
    /// Its occupant's id, or while it is free one less than the next's, which no id can equal.
    id: u64,
    next_free: u32,
    value: T,
}

impl<T> Slot<T> {
    #[inline]
    fn vacate(&mut self, id: Id, first_free: &mut u32) -> &mut T {
        self.id = id.to_bits().wrapping_add(1) & !CARRY;
        self.next_free = std::mem::replace(first_free, id.index());
        &mut self.value
    }
}

/// A free slot keeps a value, so that filling it writes only the fields that change.
#[derive(Debug)]
pub struct Arena<T> {
    slots: Vec<Slot<T>>,
    first_free: u32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), first_free: NO_SLOT }
    }
}

impl<T: Default> Arena<T> {
    /// Takes a slot, whose value is as its last occupant left it.
    pub fn take(&mut self) -> (Id, &mut T) {
        if !self.has_room() {
            self.grow();
        }
        self.take_from_room()
    }

    /// Like [`take`](Self::take), for what a program can ask for without end.
    pub fn try_take(&mut self, what: &'static str) -> Result<(Id, &mut T), Error> {
        self.check_room(what)?;
        Ok(self.take())
    }

    #[inline]
    fn take_from_room(&mut self) -> (Id, &mut T) {
        let slot = &mut self.slots[self.first_free as usize];
        let id = Id::occupying(slot.id);
        (self.first_free, slot.id) = (slot.next_free, id.to_bits());
        (id, &mut slot.value)
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        (self.first_free as usize) < self.slots.len()
    }

    pub fn insert(&mut self, value: T) -> Id {
        let (id, slot) = self.take();
        *slot = value;
        id
    }

    /// Like [`insert`](Self::insert), once there [is room](Self::has_room). It makes no call, so the
    /// value can go from registers to its slot, and it does not drop what the last occupant left.
    #[inline(always)]
    pub fn insert_into_room(&mut self, value: ManuallyDrop<T>) -> (Id, &mut T) {
        let (id, slot) = self.take_from_room();
        std::mem::forget(std::mem::replace(slot, ManuallyDrop::into_inner(value)));
        (id, slot)
    }

    /// Fails if the next slot would be past the limit, or memory is running out.
    #[inline]
    pub fn check_room(&mut self, what: &'static str) -> Result<(), Error> {
        self.check_room_within(what, LIMIT)
    }

    #[inline]
    fn check_room_within(&mut self, what: &'static str, limit: usize) -> Result<(), Error> {
        if !self.has_room() {
            Error::check(what, self.slots.len() + 1, limit)?;
            let no_memory = |_| OsError::out_of_memory("keep another operation, counter or queue");
            self.slots.try_reserve(HEADROOM.min(self.slots.len())).map_err(no_memory)?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self) {
        let index = self.slots.len() as u32;
        let id = u64::from(index) << INDEX_SHIFT;
        assert!(index < Id::NONE.index(), "an endpoint can have at most 2^26 things of one kind");
        self.slots.push(Slot { id, next_free: NO_SLOT, value: T::default() });
        self.first_free = index;
    }

    /// Frees a slot, and lends its value for the caller to empty.
    #[inline]
    pub fn release(&mut self, id: Id) -> Option<&mut T> {
        self.release_if(id, |_| true)
    }

    #[inline(always)]
    pub fn release_if(&mut self, id: Id, is_ready: impl FnOnce(&mut T) -> bool) -> Option<&mut T> {
        let slot = self.slots.get_mut(id.index() as usize)?;
        (slot.id == id.to_bits() && is_ready(&mut slot.value)).then_some(())?;
        Some(slot.vacate(id, &mut self.first_free))
    }

    #[inline]
    pub fn get(&mut self, id: Id) -> Option<&mut T> {
        let slot = self.slots.get_mut(id.index() as usize)?;
        (slot.id == id.to_bits()).then_some(&mut slot.value)
    }

    #[inline]
    pub fn view(&self, id: Id) -> Option<&T> {
        let slot = self.slots.get(id.index() as usize)?;
        (slot.id == id.to_bits()).then_some(&slot.value)
    }

    /// The occupant of a slot that is known to be taken.
    #[inline]
    pub fn at(&mut self, index: u32) -> (Id, &mut T) {
        let slot = &mut self.slots[index as usize];
        (Id::occupying(slot.id), &mut slot.value)
    }

    #[inline]
    pub fn view_at(&self, index: u32) -> &T {
        &self.slots[index as usize].value
    }

    /// The most occupants that there have ever been.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.within(0..self.slots.len())
    }

    /// The occupants of these slots, which need not exist.
    pub fn within(&self, slots: Range<usize>) -> impl Iterator<Item = (Id, &T)> {
        let slots =
            self.slots.get(slots.start..slots.end.min(self.slots.len())).unwrap_or_default();
        slots.iter().filter_map(|slot| Some((Id::from_bits(slot.id)?, &slot.value)))
    }
}

impl<T> std::ops::Index<Id> for Arena<T> {
    type Output = T;

    /// For an id that is known to be current.
    #[inline]
    fn index(&self, id: Id) -> &T {
        &self.slots[id.index() as usize].value
    }
}

impl<T> std::ops::IndexMut<Id> for Arena<T> {
    #[inline]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.slots[id.index() as usize].value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generation_wraps_without_touching_the_index() {
        let mut arena = Arena::<u8>::default();
        arena.take();
        arena.grow();
        arena.slots[1].id += CARRY - 2;
        let last = arena.take().0;
        assert!(arena.release(last).is_some());
        let first = arena.take().0;
        assert_eq!((last.index(), first.index(), first.to_bits() % CARRY), (1, 1, 1));
        assert!(arena.get(last).is_none());
    }

    #[test]
    fn no_number_finds_a_free_slot() {
        let mut arena = Arena::<u8>::default();
        let id = arena.take().0;
        arena.release(id);
        assert!((0..8).filter_map(Id::from_bits).all(|id| arena.get(id).is_none()));
    }

    #[test]
    fn the_limit_is_an_error_until_a_slot_is_free() {
        let mut arena = Arena::<u8>::default();
        let ids = [(); 3].map(|()| arena.take().0);
        assert!(matches!(arena.check_room_within("slots", 3), Err(Error::Limit { .. })));
        arena.release(ids[1]);
        assert_eq!(arena.check_room_within("slots", 3), Ok(()));
    }
}
