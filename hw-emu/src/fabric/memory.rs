//! The few operations that the rings need, so that a model checker can stand in for the memory.

use std::sync::atomic::Ordering;

use tagwire_os::atomic::{AtomicU64, fence};
use tagwire_os::{Region, View};

/// Shared memory, addressed in bytes.
pub trait Memory: Copy {
    /// Loads a word.
    fn load(self, offset: usize, order: Ordering) -> u64;
    /// Stores a word.
    fn store(self, offset: usize, value: u64, order: Ordering);
    /// Sets bits in a word, in sequentially consistent order.
    fn set_bits(self, offset: usize, bits: u64);
    /// Clears a word and returns what it held, in sequentially consistent order.
    fn take_bits(self, offset: usize) -> u64;
    /// A sequentially consistent fence.
    fn fence(self);
    /// Copies bytes in, with no ordering.
    fn put(self, offset: usize, bytes: View<'_>);
}

impl Memory for Region<'_> {
    #[inline(always)]
    fn load(self, offset: usize, order: Ordering) -> u64 {
        self.atomic::<AtomicU64>(offset).load(order)
    }

    #[inline(always)]
    fn store(self, offset: usize, value: u64, order: Ordering) {
        self.atomic::<AtomicU64>(offset).store(value, order);
    }

    #[inline]
    fn set_bits(self, offset: usize, bits: u64) {
        self.atomic::<AtomicU64>(offset).fetch_or(bits, Ordering::SeqCst);
    }

    #[inline]
    fn take_bits(self, offset: usize) -> u64 {
        self.atomic::<AtomicU64>(offset).swap(0, Ordering::SeqCst)
    }

    #[inline]
    fn fence(self) {
        fence(Ordering::SeqCst);
    }

    #[inline(always)]
    fn put(self, offset: usize, bytes: View<'_>) {
        self.write(offset, bytes);
    }
}
