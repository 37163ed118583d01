//! All that a NIC's driver has to supply. The pool, batching, padding, counters, software
//! checksums, sleeping and the handling of failure are built on it once, for every driver.

use std::os::fd::BorrowedFd;

use super::buffer::{HEADROOM, Store};
use super::{Frame, LinkState, NicInfo};
use crate::{Dma, Error};

/// A descriptor ring, in either direction. It owns the frames that the device may touch.
pub(crate) trait Ring {
    /// How many frames can be pushed now.
    fn room(&self) -> usize;

    /// Writes a frame's descriptor. The device need not see it before the doorbell.
    fn push(&mut self, frame: Frame);

    /// Whether `pop` has something to give.
    fn is_ready(&mut self) -> bool;

    /// Takes back a frame that the device has finished with.
    ///
    /// A receive ring calls [`Frame::set_received`] on it. A frame that is left empty is dropped
    /// and counted as an error.
    fn pop(&mut self) -> Result<Option<Frame>, Error>;
}

/// How memory is cut into buffers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layout {
    /// The distance between buffers: a multiple of 64.
    pub stride: usize,
    /// The bytes of each before its frame: a multiple of 64, and not zero.
    pub headroom: usize,
}

/// A device that is set up with the queues of its `NicConfig`, all of them empty.
///
/// After an error from any method, only [`stop`](Self::stop) is called.
pub(crate) trait Driver: Send + 'static {
    type Tx: Ring;
    type Rx: Ring;

    /// The most bytes to ask of `dma_alloc` at once: UIO has only huge pages to be contiguous in.
    const DMA_CHUNK: usize = 2 << 20;

    /// Whether the receive rings are filled before [`start`](Self::start).
    const STARTS_FILLED: bool = false;

    fn info(&self) -> NicInfo;

    /// The bytes that the device may write from [`Frame::iova`] on. At least
    /// `NicConfig::max_frame_len`.
    fn buffer_len(&self) -> usize;

    fn layout(&self) -> Layout {
        Layout { stride: Store::stride(self.buffer_len() as u16), headroom: HEADROOM }
    }

    /// Allocates memory for frames.
    fn dma_alloc(&mut self, len: usize) -> Result<Dma, Error>;

    /// Starts the device. All memory is allocated by now, and the receive rings are still empty.
    fn start(&mut self) -> Result<(), Error>;

    /// Ends all DMA, even if the device is dead or half started. No memory is freed before it.
    fn stop(&mut self);

    fn tx(&mut self, queue: usize) -> &mut Self::Tx;

    fn rx(&mut self, queue: usize) -> &mut Self::Rx;

    /// How many frames can wait in a receive queue. It is asked once, just after the start.
    fn rx_capacity(&mut self) -> usize {
        self.rx(0).room()
    }

    /// Shows the device the frames pushed to a transmit ring.
    fn tx_doorbell(&mut self, queue: usize);

    /// Shows the device the buffers pushed to a receive ring.
    fn rx_doorbell(&mut self, queue: usize);

    /// `Bus::step`.
    fn step(&mut self);

    /// Asks the device. This is also the health check, made now and then while rings stand
    /// still: it fails with [`Error::Unplugged`] if registers read all ones.
    fn link(&mut self) -> Result<LinkState, Error>;

    /// The total of frames that the device had no buffer for.
    fn missed(&mut self) -> u64 {
        0
    }

    /// The one descriptor that all receive queues signal, if the bus has interrupts. The caller
    /// reads it to clear it.
    fn interrupt(&mut self) -> Option<BorrowedFd<'_>>;

    /// Unmasks or masks the receive interrupt. It starts masked. A frame that a following
    /// `is_ready` misses must raise it.
    fn set_interrupt(&mut self, on: bool);
}
