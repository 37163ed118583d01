//! The handles that C holds. The library never reads through one, so a null or closed one is an
//! error, not a crash. Those of an MQ and of a request are numbers, and need no memory:
//!
//! | Bit 63 | 62 to 55 | 54 | 53 to 0 |
//! |---|---|---|---|
//! | a claimed message | the endpoint's slot, from 1 | a send | Tagwire's [`RequestId`] |
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use tagwire::RequestId;

use crate::abi::Code;
use crate::endpoint::Ep;
use crate::fault::{Fault, Outcome};

pub const MAX_ENDPOINTS: usize = 255;

const SEND: u64 = 1 << RequestId::BITS;
const SLOT_SHIFT: u32 = RequestId::BITS + 1;
const CLAIMED: u64 = 1 << 63;

/// Indexed by all the bits from the slot up, so that one look also refuses a claimed message.
static SLOTS: [AtomicPtr<Ep>; 1 << (64 - SLOT_SHIFT)] = [const { AtomicPtr::new(null_mut()) }; _];

/// What a `psm2_ep_t` points to. Mercury reads the MQ from where the vendor's structure has it.
#[repr(C, align(32))]
struct Face {
    _unused: [u64; 2],
    mq: EpHandle,
}

/// One for each slot.
static FACES: [Face; MAX_ENDPOINTS + 1] = {
    let mut faces = [const { Face { _unused: [0; 2], mq: EpHandle::NULL } }; _];
    let mut slot = 0;
    while slot < faces.len() {
        faces[slot].mq = EpHandle((slot as u64) << SLOT_SHIFT);
        slot += 1;
    }
    faces
};

/// `psm2_ep_t`: the address of a [`Face`].
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct EpPointer(pub usize);

impl EpPointer {
    #[inline(always)]
    pub fn handle(self) -> EpHandle {
        // The rotation puts a misaligned one out of range too.
        let slot =
            self.0.wrapping_sub(FACES.as_ptr().addr()).rotate_right(size_of::<Face>().ilog2());
        match slot {
            1..=MAX_ENDPOINTS => EpHandle((slot as u64) << SLOT_SHIFT),
            _ if self.0 == 0 => EpHandle::NULL,
            _ => EpHandle::INVALID,
        }
    }
}

/// `psm2_mq_t`, which names its endpoint too, since an endpoint has one MQ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct EpHandle(pub u64);

impl EpHandle {
    pub const NULL: Self = Self(0);
    const INVALID: Self = Self(1);

    pub fn pointer(self) -> EpPointer {
        let face = FACES[1..].get(((self.0 >> SLOT_SHIFT) as usize).wrapping_sub(1));
        EpPointer(face.map_or(0, |face| std::ptr::from_ref(face).expose_provenance()))
    }

    /// The handle of a process's `serial`th endpoint. Slots take turns, so that a closed handle
    /// stays invalid for as long as it can.
    pub fn nth(serial: usize) -> Self {
        Self((1 + (serial % MAX_ENDPOINTS) as u64) << SLOT_SHIFT)
    }

    #[inline(always)]
    fn slot(self) -> &'static AtomicPtr<Ep> {
        &SLOTS[(self.0 >> SLOT_SHIFT) as usize]
    }

    /// Finds the endpoint with one load, for the calls that move messages. The others use
    /// [`library::endpoint`](crate::library::endpoint).
    ///
    /// # Safety
    /// No thread may close the endpoint during `'a`.
    #[inline(always)]
    pub unsafe fn get<'a>(self) -> Outcome<&'a Ep> {
        // SAFETY: a slot is null unless a `Published` keeps its endpoint, which it does until that
        // is closed.
        unsafe { self.slot().load(Acquire).as_ref() }.ok_or_else(|| self.unknown())
    }

    /// The error for a handle that names no open endpoint.
    #[cold]
    pub fn unknown(self) -> Fault {
        match (1..=MAX_ENDPOINTS as u64).contains(&(self.0 >> SLOT_SHIFT)) {
            true => Fault::new(Code::EP_WAS_CLOSED, "the endpoint has been closed"),
            false => Fault::parameter("the endpoint, MQ or request is null or invalid"),
        }
    }

    #[inline(always)]
    pub fn request(self, id: RequestId) -> RequestHandle {
        RequestHandle(self.0 | id.to_bits())
    }

    /// For a send as it starts. Only cancelling needs to know.
    #[inline(always)]
    pub fn send_request(self, id: RequestId) -> RequestHandle {
        RequestHandle(self.0 | SEND | id.to_bits())
    }

    pub fn claim(self, id: RequestId) -> RequestHandle {
        RequestHandle(self.0 | CLAIMED | id.to_bits())
    }
}

/// `psm2_mq_req_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct RequestHandle(pub u64);

impl RequestHandle {
    pub const NULL: Self = Self(0);

    /// # Safety
    /// As for [`EpHandle::get`].
    #[inline(always)]
    pub unsafe fn get<'a>(self) -> Outcome<(&'a Ep, RequestId)> {
        // SAFETY: the caller keeps the endpoint open during `'a`.
        let ep = unsafe { EpHandle(self.0).get() }?;
        Ok((ep, self.id().ok_or_else(Fault::stale_request)?))
    }

    /// Like [`get`](Self::get), with no reason for a failure.
    ///
    /// # Safety
    /// As for [`EpHandle::get`].
    #[inline(always)]
    pub unsafe fn find<'a>(self) -> Option<(&'a Ep, RequestId)> {
        // SAFETY: a slot is null unless its endpoint is open, which the caller promises will last.
        Some((unsafe { EpHandle(self.0).slot().load(Acquire).as_ref() }?, self.id()?))
    }

    #[inline(always)]
    fn id(self) -> Option<RequestId> {
        RequestId::from_bits(self.0 % SEND)
    }

    #[inline(always)]
    pub fn owner(self) -> EpHandle {
        EpHandle(self.0 & !CLAIMED & !(2 * SEND - 1))
    }

    pub fn is_send(self) -> bool {
        self.0 & SEND != 0
    }

    /// The message that it stands for, if a matched probe of this endpoint gave it.
    pub fn claimed_at(self, ep: EpHandle) -> Option<RequestId> {
        self.id().filter(|&id| ep.claim(id) == self)
    }

    /// The address that it is instead, if a dequeue gave it.
    pub fn address(self) -> Option<usize> {
        (self.0 < SEND).then_some(self.0 as usize)
    }
}

/// An endpoint that its handle finds, until this is dropped.
pub struct Published(Arc<Ep>);

impl Published {
    pub fn new(ep: Arc<Ep>) -> Self {
        ep.handle.slot().store(Arc::as_ptr(&ep).cast_mut(), Release);
        Self(ep)
    }

    pub fn ep(&self) -> &Arc<Ep> {
        &self.0
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        self.0.handle.slot().store(null_mut(), Release);
    }
}
