//! What all of libfabric's objects have in common: a head that C sees, and state behind it.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ops::Deref;
use std::sync::Arc;

use tagwire_os::fork;

use crate::abi::{fi_ops, fid};
use crate::errno::{self, BAD_STATE, Errno, INVALID, Result};
use crate::raw::Out;

/// A kind of object.
///
/// # Safety
/// `Head` is a C structure that starts with a `fid`, and no other class has the same `ops`.
pub unsafe trait Class: Send + Sync + Sized {
    type Head;
    const CLASS: usize;
    fn ops() -> &'static fi_ops;

    /// Returns once no thread is blocked on the object, which is about to be closed.
    fn end_waits(&self) {}
}

/// Whatever depends on an object holds a clone of its state, which keeps it from being closed.
#[repr(C)]
pub struct Object<T: Class> {
    pub head: T::Head,
    pub state: Arc<T>,
    /// The [`fork::epoch`] of the process that opened it.
    epoch: usize,
}

/// Where a call that opens an object puts it.
pub type Opened<'a, T> = Out<'a, *mut Object<T>>;

impl<T: Class> Object<T> {
    /// Hands a new object to C.
    pub fn open(
        out: Opened<'_, T>,
        context: *mut c_void,
        state: impl Into<Arc<T>>,
        head: impl FnOnce(fid) -> T::Head,
    ) -> Result {
        let object = Self::new(context, state, head);
        out.ok_or(INVALID)?.write(Box::into_raw(Box::new(object)));
        Ok(())
    }

    pub fn new(
        context: *mut c_void,
        state: impl Into<Arc<T>>,
        head: impl FnOnce(fid) -> T::Head,
    ) -> Self {
        let head = head(fid { fclass: T::CLASS, context, ops: T::ops() });
        Self { head, state: state.into(), epoch: fork::epoch() }
    }

    /// Fails in a forked child, which has none of its parent's connections.
    #[inline(always)]
    pub fn check_process(&self) -> Result {
        if self.epoch == fork::epoch() { Ok(()) } else { Err(inherited()) }
    }

    /// Like [`errno::count`], for a call on this object.
    #[inline(always)]
    pub fn count(&self, body: impl FnOnce() -> Result<usize>) -> isize {
        if self.check_process().is_err() {
            return -(BAD_STATE.0 as isize);
        }
        errno::count(body)
    }

    /// Like [`errno::status`], for a call on this object.
    pub fn status(&self, body: impl FnOnce() -> Result) -> c_int {
        self.count(|| body().map(|()| 0)) as c_int
    }
}

#[cold]
fn inherited() -> Errno {
    BAD_STATE.because("a forked child can only close the objects that it inherited")
}

impl<T: Class> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.state
    }
}

/// An open object of any class and any provider, or null. Only C makes these.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AnyObject(*const fid);

impl AnyObject {
    /// # Safety
    /// Unless null, `object` stays open for as long as the result is used.
    pub unsafe fn new(object: *const fid) -> Self {
        Self(object)
    }

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The object, if it is one of our `T`s.
    pub fn get<T: Class>(&self) -> Option<&Object<T>> {
        // SAFETY: the object is open, and only `Object::<T>::open` gives one these functions.
        unsafe { std::ptr::eq(self.0.as_ref()?.ops, T::ops()).then(|| &*self.0.cast()) }
    }
}

/// `fi_close`.
pub unsafe extern "C" fn close<T: Class>(object: *mut Object<T>) -> c_int {
    errno::status(|| {
        // SAFETY: the object came from `open`, and is not closed yet.
        let Object { state, epoch, .. } = unsafe { &*object };
        if *epoch != fork::epoch() {
            // It is the parent's still, and a thread of the parent's may have held its locks.
            return Ok(());
        }
        Errno(libc::EBUSY).unless(Arc::strong_count(state) == 1)?;
        state.end_waits();
        // SAFETY: no thread is blocked on it, and the program makes no more calls on it.
        drop(unsafe { Box::from_raw(object) });
        Ok(())
    })
}

/// Implements [`Class`], with `fi_close` and the other calls of `fi_ops` that are named. After a
/// semicolon comes the object's [`Waiting`](crate::waiting::Waiting), if it has one.
macro_rules! class {
    ($state:ty, $head:ty, $class:expr $(, $call:ident)* $(; $waiting:ident)?) => {
        // SAFETY: every `fid_*` structure starts with a `fid`, and the table is this class's own.
        unsafe impl $crate::object::Class for $state {
            type Head = $head;
            const CLASS: usize = $class;

            fn ops() -> &'static fi_ops {
                static OPS: fi_ops = fi_ops {
                    close: $crate::object::close::<$state> as Call,
                    $($call: $call as Call,)*
                    ..fi_ops::UNSUPPORTED
                };
                &OPS
            }

            $(fn end_waits(&self) {
                self.$waiting.end();
            })?
        }
    };
}
pub(crate) use class;
