//! Messages of numbers and other plain values.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::engine::operation::Target;
use crate::{
    Buffer, Endpoint, Envelope, Error, Failure, Match, Op, Outcome, Peer, Request, Status,
};

/// A type that is only its bytes: an integer, a float, an array of them, or a struct that derives
/// [`zerocopy`]'s `FromBytes`, `IntoBytes` and `Immutable`.
///
/// Values travel as they lie in memory, and their type does not travel with them.
///
/// ```
/// #[derive(Debug, PartialEq, zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable)]
/// #[repr(C)]
/// struct Particle {
///     position: [f64; 3],
///     id: u64,
/// }
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let peer = endpoint.connect(endpoint.address())?;
///
/// let leaving = [Particle { position: [0.0, 0.5, 1.0], id: 7 }];
/// endpoint.send_values(peer, 1, &leaving)?;
/// assert_eq!(endpoint.recv_vec::<Particle>(1)?.buffer, leaving);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Plain: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable> Plain for T {}

/// What a request can give back.
pub trait Returned: Sized {
    fn from_outcome(outcome: Outcome) -> Outcome<Self>;
}

impl Returned for Buffer {
    #[inline(always)]
    fn from_outcome(outcome: Outcome) -> Outcome {
        outcome
    }
}

impl<T: Plain> Returned for Vec<T> {
    #[inline]
    fn from_outcome(outcome: Outcome) -> Outcome<Self> {
        let completion = outcome?;
        match check_whole(completion.status.len, size_of::<T>()) {
            Ok(()) => Ok(completion.map(Buffer::into_values)),
            Err(error) => Err(Failure::new(error, completion)),
        }
    }
}

#[inline]
pub(crate) fn check_whole(len: usize, element: usize) -> Result<(), Error> {
    if len.is_multiple_of(element) { Ok(()) } else { Err(Error::PartialElement { len, element }) }
}

impl Endpoint {
    /// Like [`send`](Self::send), for a slice of any plain type.
    #[inline]
    pub fn send_values<T: Plain>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        values: &[T],
    ) -> Result<(), Error> {
        self.send(peer, envelope, values.as_bytes())
    }

    /// Like [`recv`](Self::recv), into a slice of any plain type. A message that ends within an
    /// element fails with [`Error::PartialElement`].
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let peer = endpoint.connect(endpoint.address())?;
    /// endpoint.send_values(peer, 1, &[0.5, 1.5])?;
    ///
    /// let mut row = [0.0; 3];
    /// let status = endpoint.recv_values(1, &mut row)?;
    /// assert_eq!((status.count::<f64>(), row), (2, [0.5, 1.5, 0.0]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn recv_values<T: Plain>(
        &self,
        wanted: impl Into<Match>,
        values: &mut [T],
    ) -> Result<Status, Error> {
        let status = self.recv(wanted, values.as_mut_bytes())?;
        check_whole(status.len, size_of::<T>()).map(|()| status)
    }

    /// Like [`isend`](Self::isend), for a `Vec` of any plain type, which it gives back.
    #[inline(always)]
    pub fn isend_values<T: Plain>(
        &self,
        peer: Peer,
        envelope: impl Into<Envelope>,
        values: Vec<T>,
    ) -> Request<'_, Vec<T>> {
        self.post_values(Op::send(peer, envelope, Buffer::from_values(values)))
    }

    /// Like [`irecv`](Self::irecv), into a `Vec` of any plain type, which it gives back at its full
    /// length. A message that ends within an element fails with [`Error::PartialElement`]. After a
    /// failure, [`Buffer::into_values`] gets the `Vec` back.
    ///
    /// ```
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let peer = endpoint.connect(endpoint.address())?;
    /// let receive = endpoint.irecv_values(1, vec![0.0; 3]);
    /// let sent: Vec<f64> = endpoint.isend_values(peer, 1, vec![0.5, 1.5]).wait()?.buffer;
    /// assert_eq!(receive.wait()?.values(), sent);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn irecv_values<T: Plain>(
        &self,
        wanted: impl Into<Match>,
        values: Vec<T>,
    ) -> Request<'_, Vec<T>> {
        self.post_values(Op::recv(wanted, Buffer::from_values(values)))
    }

    /// Receives a message of any length, into a new `Vec` of just that length.
    pub fn recv_vec<T: Plain>(&self, wanted: impl Into<Match>) -> Outcome<Vec<T>> {
        self.irecv_vec(wanted).wait()
    }

    /// Starts receiving a message of any length. Its `Vec` is allocated when it matches, and if there
    /// is no memory for that, the error is [`Error::Truncated`]. To see a message's length before
    /// spending memory on it, [`claim`](Self::claim) it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let endpoint = tagwire::Endpoint::open()?;
    /// # let peer = endpoint.connect(endpoint.address())?;
    /// endpoint.send(peer, 1, b"of any length")?;
    /// assert_eq!(endpoint.irecv_vec::<u8>(1).await?.buffer, b"of any length");
    /// # Ok(()) }
    /// ```
    pub fn irecv_vec<T: Plain>(&self, wanted: impl Into<Match>) -> Request<'_, Vec<T>> {
        self.post_values(Op::recv_vec::<T>(wanted.into()))
    }

    #[inline(always)]
    fn post_values<T: Plain>(&self, op: Op<'_>) -> Request<'_, Vec<T>> {
        Request::new(self, op.start(self, Some(Target::Request)))
    }
}
