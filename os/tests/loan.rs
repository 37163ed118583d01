//! A loan frees a `Vec`'s memory with the layout that it was allocated with. The system's allocator
//! would not notice another, so this one looks.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use tagwire_os::Loan;
use zerocopy::{FromBytes, Immutable, IntoBytes};

thread_local! {
    static FREED: Cell<Option<Layout>> = const { Cell::new(None) };
}

struct Watched;

// SAFETY: it passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        FREED.set(Some(layout));
        // SAFETY: as in `alloc`.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(128))]
struct Wide([u8; 384]);

fn freed_by<T>(value: T) -> Option<Layout> {
    FREED.set(None);
    drop(value);
    FREED.take()
}

fn check<T: FromBytes + IntoBytes + Immutable>() {
    for count in [0, 1, 2, 3, 1000] {
        let layout = Layout::array::<T>(count).ok().filter(|_| count > 0);
        let zeroed = || Loan::zeroed::<T>(count).unwrap();
        assert!(zeroed().as_slice().as_ptr().cast::<T>().is_aligned());
        assert_eq!(zeroed().as_slice(), vec![0; count * size_of::<T>()]);
        assert_eq!(freed_by(zeroed()), layout);
        assert_eq!(freed_by(zeroed().try_into_values::<T>().unwrap()), layout);
        assert_eq!(freed_by(Loan::from_values(Vec::<T>::with_capacity(count))), layout);
    }
    assert!(Loan::zeroed::<T>(usize::MAX).is_none());
}

#[test]
fn memory_is_freed_with_its_own_size_and_alignment() {
    check::<u8>();
    check::<[u8; 3]>();
    check::<f64>();
    check::<[u16; 5]>();
    check::<Wide>();
}
