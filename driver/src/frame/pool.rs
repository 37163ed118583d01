//! The free frames of one NIC.

use std::sync::Arc;

use super::buffer::Store;
use super::driver::{Driver, Layout, Ring};
use super::{Frame, NicConfig};
use crate::{Dma, Error};

/// A stack, so that the frame most likely to be in the cache is used next. Frames on it keep
/// their hold on the store, so taking and giving need no atomic operation.
pub(super) struct FramePool {
    free: Vec<Frame>,
    store: Arc<Store>,
    capacity: u16,
    _chunks: Vec<Dma>,
}

impl FramePool {
    pub(super) fn new<D: Driver>(driver: &mut D, config: &NicConfig) -> Result<Self, Error> {
        let buffer_len = driver.buffer_len().try_into().expect("buffers are under 64 KiB");
        let layout @ Layout { stride, .. } = driver.layout();
        let in_rings: usize = (0..config.queues).map(|queue| Self::ring_room(driver, queue)).sum();
        let count = in_rings + config.spare_frames;
        let per_chunk = count.min(D::DMA_CHUNK / stride);
        let chunks = (0..count)
            .step_by(per_chunk)
            .map(|done| driver.dma_alloc(per_chunk.min(count - done) * stride))
            .collect::<Result<Vec<_>, _>>()?;
        let store = Store::new(&chunks, buffer_len, layout);
        let free = std::iter::from_fn(|| store.take()).collect();
        Ok(Self { free, store, capacity: config.max_sent_len() as u16, _chunks: chunks })
    }

    fn ring_room(driver: &mut impl Driver, queue: usize) -> usize {
        driver.tx(queue).room() + driver.rx(queue).room()
    }

    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<Frame> {
        let mut frame = self.free.pop().or_else(|| self.store.take())?;
        frame.reset(self.capacity);
        Some(frame)
    }

    /// `frame` must be from this pool.
    #[inline(always)]
    pub(super) fn give(&mut self, frame: Frame) {
        self.free.push(frame);
    }

    #[inline]
    pub(super) fn owns(&self, frame: &Frame) -> bool {
        frame.is_from(&self.store)
    }
}
