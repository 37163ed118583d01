//! The atomics for rings in shared memory: the standard library's, or with the feature `loom` ones
//! that a model can see.

#[cfg(not(feature = "loom"))]
pub use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

#[cfg(feature = "loom")]
pub(crate) use crate::model::atomic::model_fence;
#[cfg(feature = "loom")]
pub use crate::model::atomic::{AtomicU16, AtomicU32, AtomicU64, fence};

#[cfg(not(feature = "loom"))]
#[inline(always)]
pub(crate) fn model_fence(_: std::sync::atomic::Ordering) {}
