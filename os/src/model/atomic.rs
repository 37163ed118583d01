//! Atomics that loom sees during a race.

use std::sync::atomic::Ordering::{self, Relaxed};

use super::shadow;

macro_rules! atomics {
    ($($atomic:ident($integer:ty)),*) => {$(
        /// As the standard library's.
        #[derive(Debug)]
        #[repr(transparent)]
        pub struct $atomic(std::sync::atomic::$atomic);

        #[allow(missing_docs)]
        impl $atomic {
            fn shadow(&self) -> Option<std::rc::Rc<shadow::Word>> {
                shadow::word(self.0.as_ptr().addr(), self.0.load(Relaxed).into())
            }

            pub fn load(&self, order: Ordering) -> $integer {
                self.shadow().map_or_else(|| self.0.load(order), |it| it.load(order) as $integer)
            }

            pub fn store(&self, value: $integer, order: Ordering) {
                self.shadow().inspect(|it| it.store(value.into(), order));
                self.0.store(value, order);
            }

            pub fn swap(&self, value: $integer, order: Ordering) -> $integer {
                self.change(order, |_| value)
            }

            pub fn fetch_or(&self, bits: $integer, order: Ordering) -> $integer {
                self.change(order, |old| old | bits)
            }

            fn change(&self, order: Ordering, new: impl Fn($integer) -> $integer) -> $integer {
                let Some(shadow) = self.shadow() else {
                    return self.0.update(order, Relaxed, new);
                };
                let old = shadow.update(order, |old| new(old as $integer).into()) as $integer;
                self.0.store(new(old), Relaxed);
                old
            }
        }
    )*};
}
atomics!(AtomicU16(u16), AtomicU32(u32), AtomicU64(u64));

/// As the standard library's.
pub fn fence(order: Ordering) {
    model_fence(order);
    std::sync::atomic::fence(order);
}

/// What loom takes a barrier for that it cannot see.
pub(crate) fn model_fence(order: Ordering) {
    if shadow::is_racing() {
        loom::sync::atomic::fence(order);
    }
}
