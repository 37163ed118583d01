//! First-in, first-out lists of small integers, and a hash table of such lists.

use hashbrown::hash_table::{Entry, HashTable};

use super::Key;

#[derive(Clone, Copy, Debug, Default)]
struct Neighbours {
    previous: u32,
    next: u32,
}

/// The links of any number of lists, in which each item appears at most once. An item that is
/// alone in its list, as most are, needs none.
#[derive(Debug, Default)]
pub struct Links(Vec<Neighbours>);

#[derive(Clone, Copy, Debug)]
struct List {
    first: u32,
    last: u32,
}

impl List {
    #[inline]
    fn push(&mut self, links: &mut Links, item: u32) {
        let previous = std::mem::replace(&mut self.last, item);
        let len = links.0.len().max(item.max(previous) as usize + 1);
        links.0.resize(len, Neighbours::default());
        (links.0[previous as usize].next, links.0[item as usize].previous) = (item, previous);
    }

    /// It must not be the only item.
    #[inline]
    fn remove(&mut self, links: &mut Links, item: u32) {
        let Neighbours { previous, next } = links.0[item as usize];
        if item == self.first {
            self.first = next;
        } else if item == self.last {
            self.last = previous;
        } else {
            (links.0[previous as usize].next, links.0[next as usize].previous) = (next, previous);
        }
    }
}

/// A list for each distinct key, so that many items under one key slow no other. Each call takes a
/// function that gives a listed item's key.
#[derive(Debug, Default)]
pub struct Chains(HashTable<List>);

#[inline]
fn hash(Key([a, b, c]): Key) -> u64 {
    let fold = |x: u64, y: u64| {
        let product = u128::from(x) * u128::from(y);
        product as u64 ^ (product >> 64) as u64
    };
    fold(fold(a ^ 0x243f_6a88_85a3_08d3, b ^ 0x1319_8a2e_0370_7345) ^ c, 0x9e37_79b9_7f4a_7c15)
}

impl Chains {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn first(&self, key: Key, key_of: impl Fn(u32) -> Key) -> Option<u32> {
        self.0.find(hash(key), |list| key_of(list.first) == key).map(|list| list.first)
    }

    #[inline]
    pub fn push(&mut self, links: &mut Links, item: u32, key_of: impl Fn(u32) -> Key) {
        let key = key_of(item);
        let (is_its, rehash) =
            (|list: &List| key_of(list.first) == key, |list: &List| hash(key_of(list.first)));
        match self.0.entry(hash(key), is_its, rehash) {
            Entry::Vacant(entry) => _ = entry.insert(List { first: item, last: item }),
            Entry::Occupied(mut entry) => entry.get_mut().push(links, item),
        }
    }

    /// Removes `item`, or else the first item, from those under `key`.
    #[inline(always)]
    pub fn remove(
        &mut self,
        links: &mut Links,
        key: Key,
        item: Option<u32>,
        key_of: impl Fn(u32) -> Key,
    ) -> Option<u32> {
        let mut list = self.0.find_entry(hash(key), |list| key_of(list.first) == key).ok()?;
        let item = item.unwrap_or(list.get().first);
        if list.get().first == list.get().last {
            list.remove();
        } else {
            list.get_mut().remove(links, item);
        }
        Some(item)
    }
}
