//! Memory that an operation holds for longer than one call.
#![allow(unsafe_code)]

use std::alloc::{self, Layout};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::slice;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{OsError, Region, View, fork, heap};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Terms {
    // In this order, so that the writable and the owned ones are each a range.
    Readable,
    /// It points to a [`Keeper`].
    Frozen(NonNull<Release>),
    Vec(Allocation),
    Heap {
        epoch: usize,
    },
    Writable,
}

/// A `Vec`'s layout in one word: twice its size, plus its alignment, which so is the lowest bit set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Allocation(usize);

impl Allocation {
    #[inline]
    fn of<T>(capacity: usize) -> Self {
        Self(2 * capacity * size_of::<T>() + align_of::<T>())
    }

    #[inline]
    fn align(self) -> usize {
        self.0 & self.0.wrapping_neg()
    }

    #[inline]
    fn size(self) -> usize {
        (self.0 - self.align()) / 2
    }
}

/// Frees the [`Keeper`] that it is given.
type Release = unsafe fn(*mut ());

/// The owner of a frozen loan's bytes, behind a thin pointer.
#[repr(C)]
struct Keeper<O> {
    release: Release,
    owner: O,
}

/// A buffer handed over for the length of an operation: memory of its own, or raw memory
/// under a promise.
#[derive(Debug)]
pub struct Loan {
    start: NonNull<u8>,
    len: usize,
    terms: Terms,
}

// SAFETY: it owns its bytes, or their lender promised them to it whichever thread it is on.
unsafe impl Send for Loan {}
// SAFETY: a shared reference only reads.
unsafe impl Sync for Loan {}

impl Loan {
    /// Allocates zero bytes that peers on this host can map; see [`heap`].
    pub fn shared(len: usize) -> Result<Self, OsError> {
        Ok(Self { start: heap::allocate(len)?, len, terms: Terms::Heap { epoch: fork::epoch() } })
    }

    /// Takes a `Vec`'s memory, to use as bytes.
    #[inline]
    pub fn from_values<T: FromBytes + IntoBytes + Immutable>(values: Vec<T>) -> Self {
        const { assert!(size_of::<T>() > 0, "elements of no size cannot be counted") };
        let mut values = ManuallyDrop::new(values);
        let terms = Terms::Vec(Allocation::of::<T>(values.capacity()));
        Self::raw(values.as_mut_ptr().cast(), values.len() * size_of::<T>(), terms)
    }

    /// Allocates zeros as a `Vec<T>` of `count` elements would, unless there is no memory for them.
    pub fn zeroed<T: FromBytes + IntoBytes + Immutable>(count: usize) -> Option<Self> {
        let layout = Layout::array::<T>(count).ok()?;
        if layout.size() == 0 {
            return Some(Self::from_values(Vec::<T>::new()));
        }
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { start, len: layout.size(), terms: Terms::Vec(Allocation::of::<T>(count)) })
    }

    /// Keeps `owner`, to read its bytes.
    pub fn frozen<O: AsRef<[u8]> + Send + Sync + 'static>(owner: O) -> Self {
        unsafe fn release<O>(keeper: *mut ()) {
            // SAFETY: only the loan's destructor calls this, with the box that is made below.
            drop(unsafe { Box::from_raw(keeper.cast::<Keeper<O>>()) });
        }
        let keeper = NonNull::from(Box::leak(Box::new(Keeper { release: release::<O>, owner })));
        // SAFETY: the box stays, and nothing else uses it, until the loan is dropped.
        let bytes = unsafe { keeper.as_ref() }.owner.as_ref();
        Self::raw(bytes.as_ptr().cast_mut(), bytes.len(), Terms::Frozen(keeper.cast()))
    }

    /// Lends memory to be read. `start` may be null if `len` is zero.
    ///
    /// # Safety
    /// `len` bytes from `start` must stay readable until the loan is dropped, and unchanged
    /// while a slice of them is in use.
    #[inline]
    pub unsafe fn readable(start: *const u8, len: usize) -> Self {
        Self::raw(start.cast_mut(), len, Terms::Readable)
    }

    /// Lends memory to be read and written. `start` may be null if `len` is zero.
    ///
    /// # Safety
    /// `len` bytes from `start` must stay readable and writable, with no Rust reference to them
    /// in use, until the loan is dropped.
    #[inline]
    pub unsafe fn writable(start: *mut u8, len: usize) -> Self {
        Self::raw(start, len, Terms::Writable)
    }

    #[inline]
    fn raw(start: *mut u8, len: usize, terms: Terms) -> Self {
        let start = NonNull::new(start).unwrap_or_else(|| {
            std::hint::cold_path();
            NonNull::dangling()
        });
        Self { start, len, terms }
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes, for reading.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: every kind of loan is readable while it lives.
        unsafe { View::new(self.start, self.len) }
    }

    /// The bytes, for writing. Empty if they were lent only to be read.
    #[doc(hidden)]
    #[inline]
    pub fn region(&mut self) -> Region<'_> {
        // SAFETY: the length is zero unless the loan is writable while it lives.
        unsafe {
            Region::new(self.start, if crate::likely(self.is_writable()) { self.len } else { 0 })
        }
    }

    /// The bytes as a slice.
    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        // SAFETY: they are ours, or their lender promised not to change them meanwhile.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }

    /// The bytes as a slice. Empty if they were lent only to be read.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        let bytes = self.region();
        // SAFETY: they are ours, or their lender promised that no other reference is in use.
        unsafe { slice::from_raw_parts_mut(bytes.as_ptr(), bytes.len()) }
    }

    /// Whether the bytes may be written.
    #[inline]
    pub fn is_writable(&self) -> bool {
        !matches!(self.terms, Terms::Readable | Terms::Frozen(_))
    }

    /// Whether the bytes live as long as the loan.
    #[doc(hidden)]
    #[inline]
    pub fn is_owned(&self) -> bool {
        matches!(self.terms, Terms::Frozen(_) | Terms::Vec(_) | Terms::Heap { .. })
    }

    /// Whether [`shared`](Self::shared) made it.
    #[inline]
    pub fn is_shared(&self) -> bool {
        matches!(self.terms, Terms::Heap { .. })
    }

    /// Whether [`frozen`](Self::frozen) made it, so that dropping it runs the owner's code.
    #[inline]
    pub fn is_frozen(&self) -> bool {
        matches!(self.terms, Terms::Frozen(_))
    }

    /// Gives back the `Vec<u8>` that the loan was made from, or else a copy.
    #[inline]
    pub fn into_vec(self) -> Vec<u8> {
        self.try_into_values().unwrap_or_else(|loan| loan.view().to_vec())
    }

    /// Makes a `Vec<T>` of the memory, if that came from a `Vec` whose layout allows it.
    #[inline]
    pub fn try_into_values<T: FromBytes>(self) -> Result<Vec<T>, Self> {
        let Terms::Vec(allocation) = self.terms else { return Err(self) };
        let (size, element) = (allocation.size(), size_of::<T>());
        let is_whole = size.is_multiple_of(element) && self.len.is_multiple_of(element);
        if allocation.align() != align_of::<T>() || !is_whole {
            return Err(self);
        }
        let loan = ManuallyDrop::new(self);
        // SAFETY: the memory was allocated with this very layout, and the loan will not free it.
        // Its first `len` bytes are initialised, and any bytes make a `T`.
        Ok(unsafe {
            Vec::from_raw_parts(loan.start.as_ptr().cast(), loan.len / element, size / element)
        })
    }
}

impl Default for Loan {
    #[inline]
    fn default() -> Self {
        Self::raw(ptr::null_mut(), 0, Terms::Writable)
    }
}

impl From<Vec<u8>> for Loan {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self::from_values(bytes)
    }
}

impl Drop for Loan {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn free(start: NonNull<u8>, terms: Terms) {
            match terms {
                // SAFETY: this is the layout that the memory was allocated with.
                Terms::Vec(it) if it.size() > 0 => unsafe {
                    let layout = Layout::from_size_align_unchecked(it.size(), it.align());
                    alloc::dealloc(start.as_ptr(), layout);
                },
                // SAFETY: a keeper begins with the function that frees it, and this loan alone has it.
                Terms::Frozen(keeper) => unsafe { keeper.read()(keeper.as_ptr().cast()) },
                // SAFETY: the loan was the block's only owner.
                Terms::Heap { epoch } if epoch == fork::epoch() => unsafe { heap::release(start) },
                _ => {}
            }
        }
        if self.is_owned() {
            free(self.start, self.terms);
        }
    }
}
