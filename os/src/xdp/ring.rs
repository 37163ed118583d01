//! The two ends of an AF_XDP ring. The kernel has the other end of each.
//!
//! Both indices count entries for ever, and wrap. An entry is `WORDS` words.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use zerocopy::IntoBytes;

use crate::Mapping;
use crate::atomic::{AtomicU32, fence};

/// Where the parts of a ring are in its memory, which starts as zeros.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The producer's index.
    pub producer: usize,
    /// The consumer's index.
    pub consumer: usize,
    /// The consumer's flags.
    pub flags: usize,
    /// The first entry.
    pub entries: usize,
    /// How many entries there are: a power of two.
    pub capacity: u32,
}

#[derive(Debug)]
struct Shared(Arc<Mapping>, Layout);

impl Shared {
    #[inline(always)]
    fn at(&self, offset: usize) -> &AtomicU32 {
        self.0.region().atomic(offset)
    }

    #[inline(always)]
    fn entry<const WORDS: usize>(&self, index: u32) -> usize {
        self.1.entries + (index & (self.1.capacity - 1)) as usize * size_of::<[u64; WORDS]>()
    }
}

/// The end that writes entries.
#[derive(Debug)]
pub struct Producer<const WORDS: usize> {
    shared: Shared,
    next: u32,
    published: u32,
    /// The consumer's index, when it was last read.
    consumed: u32,
}

impl<const WORDS: usize> Producer<WORDS> {
    /// That end of a new ring.
    pub fn new(memory: Arc<Mapping>, layout: Layout) -> Self {
        Self { shared: Shared(memory, layout), next: 0, published: 0, consumed: 0 }
    }

    /// Writes an entry, unless the ring is full. The consumer sees it once it is published.
    #[inline]
    #[must_use]
    pub fn push(&mut self, entry: [u64; WORDS]) -> bool {
        let capacity = self.shared.1.capacity;
        if self.next.wrapping_sub(self.consumed) >= capacity && self.unconsumed() >= capacity {
            return false;
        }
        self.shared.0.region().write(self.shared.entry::<WORDS>(self.next), entry.as_bytes());
        self.next = self.next.wrapping_add(1);
        true
    }

    /// Shows the consumer what was pushed, and tells whether there was anything.
    #[inline]
    pub fn publish(&mut self) -> bool {
        let is_news = std::mem::replace(&mut self.published, self.next) != self.next;
        if is_news {
            self.shared.at(self.shared.1.producer).store(self.next, Release);
        }
        is_news
    }

    /// How many entries the consumer has not said that it is done with.
    #[inline]
    pub fn unconsumed(&mut self) -> u32 {
        self.consumed = self.shared.at(self.shared.1.consumer).load(Acquire);
        self.next.wrapping_sub(self.consumed)
    }

    /// Whether the consumer has stopped looking. If not, it will see what has been published.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        let is_set =
            || self.shared.at(self.shared.1.flags).load(Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0;
        // A consumer sets the flag and then looks once more, so "no" must come after our store.
        is_set() || {
            fence(SeqCst);
            is_set()
        }
    }
}

/// The end that reads entries.
#[derive(Debug)]
pub struct Consumer<const WORDS: usize> {
    shared: Shared,
    next: u32,
    /// The producer's index, when it was last read.
    produced: u32,
}

impl<const WORDS: usize> Consumer<WORDS> {
    /// That end of a new ring.
    pub fn new(memory: Arc<Mapping>, layout: Layout) -> Self {
        Self { shared: Shared(memory, layout), next: 0, produced: 0 }
    }

    /// Whether entries are left of those that the last look at the producer's index found.
    #[inline]
    pub fn is_amid_batch(&self) -> bool {
        self.next != self.produced
    }

    /// Whether an entry waits.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        if !self.is_amid_batch() {
            self.produced = self.shared.at(self.shared.1.producer).load(Acquire);
        }
        self.is_amid_batch()
    }

    /// Takes the oldest entry, and gives its place back.
    #[inline]
    pub fn pop(&mut self) -> Option<[u64; WORDS]> {
        self.is_ready().then(|| {
            let mut entry = [0; WORDS];
            self.shared
                .0
                .region()
                .read(self.shared.entry::<WORDS>(self.next), entry.as_mut_bytes());
            self.next = self.next.wrapping_add(1);
            self.shared.at(self.shared.1.consumer).store(self.next, Release);
            entry
        })
    }
}
