//! The memory that a nonblocking operation owns.
#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use tagwire_os::Loan;

use crate::{Error, Plain};

/// Bytes that an operation owns while it runs, and gives back in its
/// [`Completion`](crate::Completion).
///
/// A `Vec<u8>` converts to a buffer and back without copying, and so does a `Vec` of other
/// [plain](Plain) values, with [`from_values`](Self::from_values).
#[derive(Default)]
pub struct Buffer(pub(crate) Loan);

impl Buffer {
    /// Allocates zero bytes that take the fastest bulk path.
    ///
    /// Peers on this host can map them, so a large message between two such buffers is copied
    /// once, half by each side. Each takes whole pages and is freed by a system call, which suits
    /// large, long-lived buffers. A forked child gets a private copy, which `fork` takes the time to
    /// make.
    ///
    /// Using one trusts local peers as this process's own code. One that breaks the protocol can
    /// change any such buffer at any time, even while it is borrowed.
    pub fn shared(len: usize) -> Result<Self, Error> {
        Ok(Self(Loan::shared(len)?))
    }

    /// Borrows memory to send from. `start` may be null if `len` is zero.
    ///
    /// # Safety
    /// The bytes must stay readable and unchanged while an operation or region has the buffer.
    /// While a slice of them is in use, and in [`into_vec`](Self::into_vec), they must be so too,
    /// and initialised.
    #[inline]
    pub unsafe fn from_raw(start: *const u8, len: usize) -> Self {
        // SAFETY: the caller promises this for as long as anything uses the loan.
        Self(unsafe { Loan::readable(start, len) })
    }

    /// Borrows memory to receive into, or send from. `start` may be null if `len` is zero.
    ///
    /// # Safety
    /// The bytes must stay readable and writable, with no Rust reference to them in use, while an
    /// operation or region has the buffer. While a slice of them is in use, and in
    /// [`into_vec`](Self::into_vec), they must be valid and initialised, and nothing else may write
    /// them, or read them if the slice is mutable.
    #[inline]
    pub unsafe fn from_raw_mut(start: *mut u8, len: usize) -> Self {
        // SAFETY: as in `from_raw`.
        Self(unsafe { Loan::writable(start, len) })
    }

    /// The `Vec<u8>` that the buffer was made from, or else a copy.
    #[inline]
    pub fn into_vec(self) -> Vec<u8> {
        self.0.into_vec()
    }

    /// Takes a `Vec` of any plain type without copying, for any [`Op`](crate::Op) or region.
    ///
    /// ```
    /// # use tagwire::{Buffer, Endpoint, Op};
    /// # let endpoint = Endpoint::open()?;
    /// # let peer = endpoint.connect(endpoint.address())?;
    /// # let _receive = endpoint.irecv(1, vec![0; 16]);
    /// let send = Op::send(peer, 1, Buffer::from_values(vec![0.5, 1.5])).synchronous();
    /// let row: Vec<f64> = endpoint.post(send).wait()?.buffer.into_values();
    /// assert_eq!(row, [0.5, 1.5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn from_values<T: Plain>(values: Vec<T>) -> Self {
        Self(Loan::from_values(values))
    }

    /// The `Vec<T>` that the buffer was made from, or else a copy of its whole elements.
    #[inline]
    pub fn into_values<T: Plain>(self) -> Vec<T> {
        self.0.try_into_values().unwrap_or_else(|loan| {
            let elements = loan.as_slice().chunks_exact(size_of::<T>());
            elements.map(|it| T::read_from_bytes(it).expect("it has a `T`'s size")).collect()
        })
    }
}

/// What a nonblocking operation can send without a copy: whatever converts to a [`Buffer`], and
/// also `Arc<[u8]>` and [`bytes::Bytes`], whose bytes any number of sends may share.
///
/// ```
/// # let endpoint = tagwire::Endpoint::open()?;
/// # let peers = [endpoint.connect(endpoint.address())?; 3];
/// let news: std::sync::Arc<[u8]> = b"to everyone".as_slice().into();
/// for send in peers.map(|peer| endpoint.isend(peer, 1, news.clone())) {
///     send.wait()?;
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Those two are never written. A receive does not take them:
///
/// ```compile_fail,E0277
/// # let endpoint = tagwire::Endpoint::open().unwrap();
/// let _ = endpoint.irecv(1, bytes::Bytes::from_static(b"constant"));
/// ```
///
/// It fails with [`Error::Invalid`] if it is given the buffer that such a send gave back.
pub trait Payload {
    /// The buffer that the operation keeps.
    fn into_buffer(self) -> Buffer;
}

impl<B: Into<Buffer>> Payload for B {
    #[inline(always)]
    fn into_buffer(self) -> Buffer {
        self.into()
    }
}

impl Payload for Arc<[u8]> {
    fn into_buffer(self) -> Buffer {
        Buffer(Loan::frozen(self))
    }
}

impl Payload for bytes::Bytes {
    fn into_buffer(self) -> Buffer {
        Buffer(Loan::frozen(self))
    }
}

// For no other `Vec`, or the literal in `vec![0; 64]` would become an `i32`.
impl From<Vec<u8>> for Buffer {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.0.as_slice()
    }
}

impl DerefMut for Buffer {
    /// A buffer that shares its bytes, with an `Arc` or a `Bytes`, first becomes a copy of them.
    /// One from [`from_raw`](Buffer::from_raw) gives an empty slice.
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        if self.0.is_frozen() {
            std::hint::cold_path();
            *self = self.to_vec().into();
        }
        self.0.as_mut_slice()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} bytes)", self.0.len())
    }
}
