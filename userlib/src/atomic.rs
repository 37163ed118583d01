//! Atomics on a peer's region, with numbers for operands.

use zerocopy::IntoBytes;

use crate::{Atomic, AtomicOp, Endpoint, Error, Number, Op, Remote};

impl Endpoint {
    /// Applies `op` to as many elements of a peer's region as there are operands for, and waits
    /// until that is done.
    ///
    /// Each element changes atomically, against all peers and against the target's own atomic
    /// instructions of the same width. A vector as a whole does not.
    pub fn atomic<T: Number>(&self, to: Remote, op: AtomicOp, operands: &[T]) -> Result<(), Error> {
        self.run(Op::atomic(to, Atomic::new(op, T::DATATYPE), operands.as_bytes())).map(drop)
    }

    /// Like [`atomic`](Self::atomic), and fills `results` with what the elements were.
    pub fn fetch_atomic<T: Number>(
        &self,
        to: Remote,
        op: AtomicOp,
        operands: &[T],
        results: &mut [T],
    ) -> Result<(), Error> {
        let atomic = Atomic::new(op, T::DATATYPE);
        let op = |results| Op::fetch_atomic(to, atomic, operands.as_bytes(), results);
        self.run_writing(results.as_mut_bytes(), op).map(drop)
    }

    /// Adds to one element, and returns what it was.
    ///
    /// ```
    /// # use tagwire::{Access, Endpoint, Remote};
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let endpoint = Endpoint::open()?;
    /// # let peer = endpoint.connect(endpoint.address())?;
    /// let tickets = endpoint.register(vec![0; 8], Access::ReadWrite)?;
    /// let next = Remote::new(peer, tickets.key());
    /// assert_eq!(endpoint.fetch_add(next, 1u64)?, 0);
    /// assert_eq!(endpoint.fetch_add(next, 1u64)?, 1);
    /// # Ok(()) }
    /// ```
    pub fn fetch_add<T: Number>(&self, to: Remote, value: T) -> Result<T, Error> {
        self.fetch_one(to, AtomicOp::Add, &[value])
    }

    /// Sets one element to `new` if it has the bits of `expected`, and returns what it was.
    pub fn compare_swap<T: Number>(&self, to: Remote, expected: T, new: T) -> Result<T, Error> {
        self.fetch_one(to, AtomicOp::CompareSwap, &[new, expected])
    }

    fn fetch_one<T: Number>(&self, to: Remote, op: AtomicOp, operands: &[T]) -> Result<T, Error> {
        let mut old = [T::default()];
        self.fetch_atomic(to, op, operands, &mut old).map(|()| old[0])
    }
}
