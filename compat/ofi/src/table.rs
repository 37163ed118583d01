//! The names in an address vector, which transfers look up with no lock.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU32, AtomicU64};

use tagwire::Address;
use tagwire_compat::lock;

use crate::chunks::Chunks;
use crate::info::offer::MAX_CONTEXTS;
use crate::name::Name;
use crate::route::Route;

const HINT_BITS: u32 = 10;

#[derive(Default)]
pub struct Entry {
    pub route: Route,
    number: AtomicU16,
    has_fixed_port: AtomicBool,
    /// As it was inserted. Zero while the entry is vacant.
    address: AtomicU64,
    /// The address of the last sender that the entry was found to stand for.
    sender: AtomicU64,
}

impl Entry {
    #[inline(always)]
    pub fn number(&self) -> u16 {
        self.number.load(Relaxed)
    }

    /// `None` while the entry is vacant.
    pub fn name(&self) -> Option<Name> {
        let address = Some(self.address.load(Acquire)).filter(|&bits| bits != 0)?;
        Some(Name {
            address: Address::from_id(address),
            number: self.number(),
            has_fixed_port: self.has_fixed_port.load(Relaxed),
        })
    }
}

#[derive(Default)]
struct Indices {
    /// A name may be inserted more than once.
    by_name: HashMap<(Address, u16), BTreeSet<u32>>,
    /// The entries that stand for whoever has their port.
    by_port: BTreeSet<(u16, u32)>,
    vacant: BTreeSet<u32>,
    used: u32,
}

pub struct Table {
    pub entries: Chunks<Entry>,
    indices: Mutex<Indices>,
    /// By hash, where a sender was last found.
    hints: Box<[AtomicU32]>,
    /// The top bits of an address that name a receive context.
    context_bits: u32,
}

impl Table {
    pub fn new() -> Self {
        Self::with_contexts(0)
    }

    pub fn with_contexts(context_bits: u32) -> Self {
        let hints = (0..1 << HINT_BITS).map(|_| AtomicU32::new(0)).collect();
        Self { entries: Chunks::default(), indices: Mutex::default(), hints, context_bits }
    }

    /// The index and the receive context that `fi_rx_addr` has made an address of.
    pub fn split(&self, address: u64) -> Option<(u64, u16)> {
        let context = address.checked_shr(u64::BITS - self.context_bits).unwrap_or(0);
        let index = address & u64::MAX >> self.context_bits;
        (context < MAX_CONTEXTS as u64).then_some((index, context as u16))
    }

    /// Gives `name`, whose address is not zero, the lowest free index.
    pub fn insert(&self, name: Name) -> u32 {
        let mut indices = lock(&self.indices);
        let index = indices.vacant.pop_first().unwrap_or(indices.used);
        indices.used = indices.used.max(index + 1);
        indices.by_name.entry((name.address, name.number)).or_default().insert(index);
        if name.means_port() {
            indices.by_port.insert((name.address.port(), index));
        }
        let entry = self.entries.get_or_grow(index);
        entry.number.store(name.number, Relaxed);
        entry.has_fixed_port.store(name.has_fixed_port, Relaxed);
        entry.address.store(name.address.id(), Release);
        index
    }

    /// Frees `index`, and tells whether it was in use.
    pub fn remove(&self, index: u64) -> bool {
        let Some((entry, _)) = self.get(index) else { return false };
        // Not under the lock below, which is taken while the engine is held.
        entry.route.reset();
        let mut indices = lock(&self.indices);
        let (Some(name), index) = (entry.name(), index as u32) else { return false };
        entry.address.store(0, Release);
        entry.sender.store(0, Release);
        indices.vacant.insert(index);
        indices.by_port.remove(&(name.address.port(), index));
        let others = indices.by_name.entry((name.address, name.number)).or_default();
        others.remove(&index);
        if others.is_empty() {
            indices.by_name.remove(&(name.address, name.number));
        }
        true
    }

    /// An entry that is in use, with its name.
    pub fn get(&self, index: u64) -> Option<(&Entry, Name)> {
        self.entries.get(index).and_then(|entry| Some((entry, entry.name()?)))
    }

    /// An index that stands for endpoint `number` at `address`. It takes the lock only if that has
    /// not been found lately.
    pub fn index_of(&self, address: Address, number: u16) -> Option<u32> {
        let mixed = (address.id() ^ u64::from(number)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let hint = &self.hints[(mixed >> (u64::BITS - HINT_BITS)) as usize];
        let guess = hint.load(Relaxed);
        let is_right = |(entry, _): (&Entry, _)| {
            entry.sender.load(Acquire) == address.id() && entry.number() == number
        };
        if self.get(guess.into()).is_some_and(is_right) {
            return Some(guess).filter(|_| address.id() != 0);
        }
        let index = self.search(&lock(&self.indices), address, number).next()?;
        self.entries.get_or_grow(index).sender.store(address.id(), Release);
        hint.store(index, Relaxed);
        Some(index)
    }

    /// Every entry that stands for endpoint `number` at `address`.
    pub fn all_for(&self, address: Address, number: u16) -> Vec<(&Entry, Name)> {
        let indices = lock(&self.indices);
        self.search(&indices, address, number).filter_map(|index| self.get(index.into())).collect()
    }

    fn search(
        &self,
        indices: &Indices,
        address: Address,
        number: u16,
    ) -> impl Iterator<Item = u32> {
        let is_meant = move |(entry, name): (&Entry, Name)| {
            name.number == number && (entry.route.address() == address || name.accepts(address))
        };
        let port = address.port();
        let by_port = indices.by_port.range((port, 0)..=(port, u32::MAX)).map(|it| it.1);
        let exact = indices.by_name.get(&(address, number)).into_iter().flatten().copied();
        exact.chain(by_port.filter(move |&index| self.get(index.into()).is_some_and(is_meant)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indices_are_dense_and_the_lowest_free_one_is_reused() {
        let name = |seed: u32| Name {
            address: Address::from_bits(1 + u64::from(seed / 2)),
            number: seed as u16 % 2,
            has_fixed_port: false,
        };
        let table = Table::new();
        let index_of = |seed| table.index_of(name(seed).address, name(seed).number);
        assert!((0..5000).all(|index| table.insert(name(index)) == index));
        assert!((0..5000).all(|index| index_of(index) == Some(index)));
        assert!(table.remove(70) && table.remove(7) && !table.remove(7));
        assert!(table.get(7).is_none() && index_of(7).is_none());
        assert_eq!([9000, 9001, 9002].map(|seed| table.insert(name(seed))), [7, 70, 5000]);
        assert_eq!(table.get(70).map(|(_, name)| name), Some(name(9001)));
        assert!([5001, u32::MAX.into(), u64::MAX].iter().all(|&index| table.get(index).is_none()));
    }

    #[test]
    fn a_sender_is_found_by_its_plain_address() {
        let name = |text: &str| Name { address: text.parse().unwrap(), ..Name::ANY };
        let table = Table::new();
        for plain in ["198.51.100.1:9", "203.0.113.2:9", "127.0.0.1:9"] {
            table.insert(name(plain));
        }
        let senders = [
            "203.0.113.3:9/1",
            "203.0.113.2:8/1",
            "203.0.113.2:9/1",
            "0.0.0.0:9/1",
            "203.0.113.2:9/2",
        ];
        assert_eq!(
            senders.map(|it| table.index_of(name(it).address, 0)),
            [None, None, Some(1), Some(2), Some(1)]
        );
    }
}
