//! Memory barriers: those for devices, and asymmetric ones, where one side pays so that the other
//! need not.
//!
//! Two parties each store a flag and then load the other's. One of them sees the other's store
//! only if both have a full fence in between. [`Barrier::heavy`] makes the kernel run that fence
//! on every other party's core, so [`Barrier::light`] has only to restrain the compiler.
#![allow(unsafe_code)]

use std::arch::asm;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::compiler_fence;

use rustix::thread::{MembarrierCommand, membarrier};

use crate::atomic::{fence, model_fence};

/// A pair of barriers. Where the kernel denies `membarrier`, both are ordinary fences.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Barrier(Option<MembarrierCommand>);

impl Barrier {
    /// An ordinary fence on both sides.
    pub const FENCE: Self = Self(None);

    /// For the threads of this process.
    pub fn between_threads() -> Self {
        Self::register(
            MembarrierCommand::RegisterPrivateExpedited,
            MembarrierCommand::PrivateExpedited,
        )
    }

    /// For processes that have all called this. If one of them got [`FENCE`](Self::FENCE), the
    /// others must use that with it.
    pub fn between_processes() -> Self {
        Self::register(
            MembarrierCommand::RegisterGlobalExpedited,
            MembarrierCommand::GlobalExpedited,
        )
    }

    fn register(register: MembarrierCommand, command: MembarrierCommand) -> Self {
        Self(membarrier(register).and_then(|()| membarrier(command)).ok().map(|()| command))
    }

    /// The frequent side.
    #[inline(always)]
    pub fn light(self) {
        if self.0.is_some() { Self::registered_light() } else { full_fence() }
    }

    /// Whether the kernel provides the heavy side.
    pub fn is_asymmetric(self) -> bool {
        self.0.is_some()
    }

    /// The frequent side of a barrier that is known to be [asymmetric](Self::is_asymmetric).
    #[inline(always)]
    pub fn registered_light() {
        #[cfg(feature = "loom")]
        crate::model::light_barrier();
        compiler_fence(SeqCst);
    }

    /// The rare side: some microseconds.
    pub fn heavy(self) {
        fence(SeqCst);
        if self.0.is_some_and(|command| membarrier(command).is_err()) {
            // A filter installed since `register` denies it. Store buffers drain in well under
            // this time, and a context switch drains them too.
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

#[cold]
fn full_fence() {
    fence(SeqCst);
}

// These three stand for Linux's `dma_wmb`, `dma_rmb` and `dma_mb`. x86 keeps such accesses in order by
// itself, so only the compiler needs holding back. Arm's ordinary fences cover other CPUs but not
// devices, which are in the outer shareable domain.

/// A device sees later writes, to memory or to its registers, after all earlier ones. Earlier reads
/// are over too, unlike in Linux, so the device may overwrite a buffer that those writes give it.
#[inline(always)]
pub fn after_earlier_writes() {
    model_fence(Release);
    // SAFETY: a barrier touches no register or memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dmb oshld", "dmb oshst", options(nostack, preserves_flags));
    }
}

/// Later reads see all that a device wrote ahead of what has been read so far.
#[inline(always)]
pub fn before_later_reads() {
    model_fence(Acquire);
    // SAFETY: a barrier touches no register or memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("", options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!("dmb oshld", options(nostack, preserves_flags));
    }
}

/// Keeps a read from passing an earlier write, which even x86 allows in ordinary memory.
#[inline(always)]
pub fn between_write_and_read() {
    model_fence(SeqCst);
    #[cfg(target_arch = "x86_64")]
    std::sync::atomic::fence(SeqCst);
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a barrier touches no register or memory.
    unsafe {
        asm!("dmb osh", options(nostack, preserves_flags));
    }
}
