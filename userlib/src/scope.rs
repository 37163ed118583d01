//! Nonblocking operations on borrowed slices.
//!
//! What makes that sound: each operation is in its scope's list until the engine has let go of its
//! memory, and the scope empties the list however it is left. No handle's destructor takes part.
//! Like a blocking call's, the operations have [`Target::Caller`], so no id leads to their buffers.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use slab::Slab;

use crate::arena::Id;
use crate::engine::Engine;
use crate::engine::operation::{Operation, Stage, Target};
use crate::engine::waiters::Wait;
use crate::values::check_whole;
use crate::{Buffer, Completion, Endpoint, Envelope, Error, Kind, Match, Op, Peer, Plain, Remote};

/// Starts operations that borrow their slices. See [`Endpoint::scope`].
///
/// A slice must outlive the scope:
///
/// ```compile_fail,E0597
/// # let endpoint = tagwire::Endpoint::open().unwrap();
/// endpoint.scope(|scope| {
///     let mut row = [0.0; 8];
///     scope.irecv(1, &mut row);
///     Ok(())
/// });
/// ```
///
/// It stays borrowed, even if its request is forgotten:
///
/// ```compile_fail,E0506
/// # let endpoint = tagwire::Endpoint::open().unwrap();
/// # let peer = endpoint.connect(endpoint.address()).unwrap();
/// let mut row = [0.0; 8];
/// endpoint.scope(|scope| {
///     std::mem::forget(scope.isend(peer, 1, &row));
///     row[0] = 1.0;
///     Ok(())
/// });
/// ```
///
/// Neither a request nor the scope can get out:
///
/// ```compile_fail
/// # let endpoint = tagwire::Endpoint::open().unwrap();
/// let mut row = [0.0; 8];
/// let request = endpoint.scope(|scope| Ok(scope.irecv(1, &mut row)));
/// ```
///
/// ```compile_fail,E0521
/// # let endpoint = tagwire::Endpoint::open().unwrap();
/// let mut escaped = None;
/// endpoint.scope(|scope| Ok(escaped = Some(scope)));
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    pending: Pending<'env>,
    /// Invariant, as in `std::thread::Scope`, so that neither lifetime can shrink.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation in a [`Scope`], with the slice `S` that it has borrowed. Dropping it changes nothing:
/// the scope waits for the operation.
pub struct ScopedRequest<'scope, S> {
    pending: &'scope Pending<'scope>,
    key: usize,
    memory: NonNull<[u8]>,
    slice: PhantomData<S>,
}

/// The operations that may still use borrowed memory.
struct Pending<'env> {
    endpoint: &'env Endpoint,
    entries: RefCell<Slab<Entry>>,
}

#[derive(Clone, Copy)]
struct Entry {
    id: Id,
    /// The size of its slice's elements.
    element: usize,
}

impl Endpoint {
    /// Runs `body` with a [`Scope`], in which nonblocking operations borrow slices, as threads do in
    /// [`std::thread::scope`]. Once it has returned, nothing touches those slices.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let neighbour = endpoint.connect(endpoint.address())?;
    /// let mut grid = vec![0.0, 0.0, 1.0, 2.0, 3.0, 4.0];
    /// let (halo, rows) = grid.split_at_mut(2);
    /// endpoint.scope(|scope| {
    ///     scope.irecv(1, halo);
    ///     scope.isend(neighbour, 1, &rows[2..]);
    ///     // Compute here, while the rows travel.
    ///     Ok(())
    /// })?;
    /// assert_eq!(grid, [3.0, 4.0, 1.0, 2.0, 3.0, 4.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// If `body` succeeds, the scope waits for each operation that was not waited for or cancelled,
    /// and fails as soon as one of them does.
    ///
    /// A scope that fails, by `body`'s error, by a panic or by an operation's error, does not wait for
    /// any peer's program. Its operations end as dropped [`Request`](crate::Request)s do:
    ///
    /// - A send or write still goes, from a copy.
    /// - A receive or read is cancelled. A message that had matched goes to the next receive, although
    ///   it may have been written to the slice too. One that was too long for the slice stays cut short.
    /// - A transfer that is moving gets the endpoint's [timeout](crate::Config::timeout) to finish.
    ///   After that, its message fails with [`Error::Withdrawn`].
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        self.try_scope(body)
    }

    /// Like [`scope`](Self::scope), for a `body` with an error type of its own.
    pub fn try_scope<'env, R, E: From<Error>>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R, E>,
    ) -> Result<R, E> {
        let pending = Pending { endpoint: self, entries: RefCell::default() };
        let scope = Scope { pending, lifetimes: PhantomData };
        // Waiting runs handlers, whose panic would abort if this one were still unwinding.
        let result = catch_unwind(AssertUnwindSafe(|| {
            let result = body(&scope)?;
            scope.pending.join()?;
            Ok(result)
        }));
        if !matches!(result, Ok(Ok(_))) && !self.is_inherited() {
            scope.pending.give_up(scope.pending.listed());
        }
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts sending `values`.
    pub fn isend<T: Plain>(
        &'scope self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        values: &'scope [T],
    ) -> ScopedRequest<'scope, &'scope [T]> {
        self.reading(values, |buffer| Op::send(peer, envelope, buffer))
    }

    /// Starts receiving into `values`. A message that ends within an element fails with
    /// [`Error::PartialElement`].
    pub fn irecv<T: Plain>(
        &'scope self,
        wanted: impl Into<Match>,
        values: &'scope mut [T],
    ) -> ScopedRequest<'scope, &'scope mut [T]> {
        self.writing(values, |buffer| Op::recv(wanted, buffer))
    }

    /// Starts copying `values` to a peer's region.
    pub fn iwrite<T: Plain>(
        &'scope self,
        to: Remote,
        values: &'scope [T],
    ) -> ScopedRequest<'scope, &'scope [T]> {
        self.reading(values, |buffer| Op::write(to, buffer))
    }

    /// Starts filling `values` from a peer's region.
    pub fn iread<T: Plain>(
        &'scope self,
        from: Remote,
        values: &'scope mut [T],
    ) -> ScopedRequest<'scope, &'scope mut [T]> {
        self.writing(values, |buffer| Op::read(from, buffer))
    }

    fn reading<T: Plain>(
        &'scope self,
        values: &'scope [T],
        op: impl FnOnce(Buffer) -> Op<'static>,
    ) -> ScopedRequest<'scope, &'scope [T]> {
        let memory = NonNull::from(zerocopy::IntoBytes::as_bytes(values));
        // SAFETY: the bytes are borrowed for the whole scope, which the operation does not outlast.
        let buffer = unsafe { Buffer::from_raw(memory.as_ptr().cast(), memory.len()) };
        self.start::<T, _>(op(buffer), memory)
    }

    fn writing<T: Plain>(
        &'scope self,
        values: &'scope mut [T],
        op: impl FnOnce(Buffer) -> Op<'static>,
    ) -> ScopedRequest<'scope, &'scope mut [T]> {
        let memory = NonNull::from(zerocopy::IntoBytes::as_mut_bytes(values));
        // SAFETY: as in `reading`. The next reference to them is made when the operation has ended.
        let buffer = unsafe { Buffer::from_raw_mut(memory.as_ptr().cast(), memory.len()) };
        self.start::<T, _>(op(buffer), memory)
    }

    #[inline]
    fn start<T, S>(&'scope self, op: Op<'_>, memory: NonNull<[u8]>) -> ScopedRequest<'scope, S> {
        const { assert!(size_of::<T>() > 0, "elements of no size cannot be counted") };
        let pending = &self.pending;
        let id = op.start(pending.endpoint, Some(Target::Caller));
        let key = pending.entries.borrow_mut().insert(Entry { id, element: size_of::<T>() });
        ScopedRequest { pending, key, memory, slice: PhantomData }
    }
}

impl<S> ScopedRequest<'_, S> {
    /// Polls once, and tells whether `wait` would return at once.
    pub fn test(&self) -> bool {
        self.wait_timeout(Duration::ZERO)
    }

    /// Like [`test`](Self::test), but waits up to `timeout`. The operation goes on either way.
    pub fn wait_timeout(&self, timeout: Duration) -> bool {
        let entry = self.entry();
        let is_done = move |engine: &mut Engine| entry.is_done(engine).then_some(());
        self.pending.endpoint.wait_at_most(|| Wait::Operation(entry.id), timeout, is_done).is_some()
    }

    /// Ends the operation as a [scope that fails](Endpoint::scope) would, so that the scope does not
    /// wait for it. A receive loses no message, and a send still goes.
    pub fn abandon(self) {
        self.pending.give_up(vec![(self.key, self.entry())]);
    }

    fn entry(&self) -> Entry {
        self.pending.entries.borrow()[self.key]
    }

    /// Waits for the operation's end. Also gives its memory, as a slice of `T`.
    fn finish<T>(self) -> Result<(Completion, NonNull<[T]>), Error> {
        let Entry { id, element } = self.entry();
        let outcome = self.pending.endpoint.finish(id, Target::Caller, Operation::outcome);
        self.pending.entries.borrow_mut().remove(self.key);
        // A `Failure` must not get out, as it has the borrowed buffer.
        let completion = outcome.expect("only its request collects it")?;
        check_whole(completion.status.len, element)?;
        let len = self.memory.len() / element;
        Ok((completion, NonNull::slice_from_raw_parts(self.memory.cast(), len)))
    }
}

impl<'scope, T: Plain> ScopedRequest<'scope, &'scope [T]> {
    /// Waits until the operation is complete. Its error is then the caller's, and not the scope's.
    pub fn wait(self) -> Result<Completion<&'scope [T]>, Error> {
        let (completion, values) = self.finish()?;
        // SAFETY: this is the slice that was lent for the scope.
        Ok(completion.map(|_| unsafe { values.as_ref() }))
    }
}

impl<'scope, T: Plain> ScopedRequest<'scope, &'scope mut [T]> {
    /// Waits until the operation is complete, and gives its slice back for use within the scope.
    /// Its error is then the caller's, and not the scope's.
    pub fn wait(self) -> Result<Completion<&'scope mut [T]>, Error> {
        let (completion, mut values) = self.finish()?;
        // SAFETY: this is the slice that was lent for the scope, and the engine has let go of it.
        // Whatever bytes came make valid values.
        Ok(completion.map(|_| unsafe { values.as_mut() }))
    }
}

impl Entry {
    fn operation(self, engine: &mut Engine) -> &Operation {
        &engine.done().operations[self.id]
    }

    fn is_done(self, engine: &mut Engine) -> bool {
        self.operation(engine).stage == Stage::Done
    }

    /// Why it failed, if it is done and did.
    fn error(self, engine: &mut Engine) -> Option<Error> {
        let operation = Some(self.operation(engine)).filter(|it| it.stage == Stage::Done)?;
        operation.error().or(check_whole(operation.len, self.element).err())
    }
}

impl Pending<'_> {
    fn listed(&self) -> Vec<(usize, Entry)> {
        self.entries.borrow().iter().map(|(key, &entry)| (key, entry)).collect()
    }

    /// Waits until all have succeeded, and frees them, or until one has failed, and frees that.
    fn join(&self) -> Result<(), Error> {
        let entries = &mut *self.entries.borrow_mut();
        if entries.is_empty() {
            return Ok(());
        }
        let mut next = 0;
        let awaited = AtomicU64::new(0);
        let what = || Id::from_bits(awaited.load(Relaxed)).map_or(Wait::News, Wait::Operation);
        let mut look = |engine: &mut Engine, failures: &mut Option<u64>| {
            let is_over = |entry: Entry, engine: &mut Engine| {
                entry.is_done(engine) && entry.error(engine).is_none()
            };
            while next < entries.capacity()
                && entries.get(next).is_none_or(|&it| is_over(it, engine))
            {
                next += 1;
            }
            let Some(first) = entries.get(next) else { return Some(None) };
            awaited.store(first.id.to_bits(), Relaxed);
            // The rest are looked at only when something has failed, or many would cost their square.
            let is_news = failures.replace(engine.done().failures) != Some(engine.done().failures);
            if !is_news && !first.is_done(engine) {
                return None;
            }
            entries.iter().find_map(|(key, it)| Some(Some((key, it.error(engine)?))))
        };
        // The engine takes a partial element for a success, so the search is also repeated in time.
        let mut patience = Duration::from_millis(100);
        let failed = loop {
            let mut failures = None;
            match self.endpoint.wait_for(what, Some(patience), |it| look(it, &mut failures)) {
                Some(failed) => break failed,
                None => patience = patience.saturating_mul(2),
            }
        };
        self.endpoint.shared.with(|engine| match failed {
            None => entries.drain().for_each(|entry| engine.done().release(entry.id)),
            Some((key, _)) => engine.done().release(entries.remove(key).id),
        });
        failed.map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Ends operations without waiting for any peer's program, and so that no message is lost.
    #[cold]
    fn give_up(&self, mut rest: Vec<(usize, Entry)>) {
        let (entries, endpoint) = (&mut *self.entries.borrow_mut(), self.endpoint);
        let mut abandon = |engine: &mut Engine, key: usize| {
            engine.abandon(entries.remove(key).id, Target::Caller);
        };
        // The device cannot be told of a copy, so what it has must stay. Messages that have matched
        // wait with that, to be given back in their order and to no receive of this scope.
        let mut step = |engine: &mut Engine, is_late: bool| {
            rest.retain(|&(key, entry)| {
                let it = entry.operation(engine);
                let stays = it.is_lent || it.kind == Kind::Receive && it.arrived_at != 0;
                if !stays {
                    abandon(engine, key);
                }
                stays
            });
            let is_moving = |it: &Operation| it.is_lent || it.stage == Stage::Expecting;
            if !is_late && rest.iter().any(|(_, entry)| is_moving(entry.operation(engine))) {
                return None;
            }
            rest.sort_by_key(|(_, entry)| entry.operation(engine).arrived_at);
            rest.drain(..).for_each(|(key, _)| abandon(engine, key));
            Some(())
        };
        let timeout = Some(endpoint.shared.timeout);
        if endpoint.wait_for(|| Wait::Delivery, timeout, |engine| step(engine, false)).is_none() {
            endpoint.shared.with(|engine| step(engine, true));
        }
    }
}

impl Drop for Pending<'_> {
    /// Operations are left only if a handler has panicked while the scope was giving them up.
    fn drop(&mut self) {
        for Entry { id, .. } in self.entries.get_mut().drain() {
            self.endpoint.shared.clean_up(|engine| engine.abandon(id, Target::Caller));
        }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Scope({} operations)", self.pending.entries.borrow().len())
    }
}

impl<S> fmt::Debug for ScopedRequest<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ScopedRequest({} bytes)", self.memory.len())
    }
}
