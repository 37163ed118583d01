//! Moves batches of frames between a caller, the pool and a driver's rings.

use super::driver::{Driver, Ring};
use super::pool::FramePool;
use super::{Counters, Frame, HEADER_LEN, LinkState, MIN_LEN, NicConfig};
use crate::Error;

/// Rings are emptied and refilled this many frames at a time, to share the cost of a doorbell
/// or of a cache line that the device wrote.
const BATCH: usize = 32;

/// The part of a NIC that is the same for every driver.
pub(super) struct Stock {
    pub pool: FramePool,
    pub counters: Counters,
    pub config: NicConfig,
    /// For each queue, the frames in its transmit ring.
    pub in_flight: Vec<usize>,
    /// For each queue, room that its transmit ring is known to have.
    pub tx_room: Vec<usize>,
}

/// A driver with its type erased. A batch costs one dynamic call, and a frame none.
pub(super) trait Pump: Send {
    /// How many frames a transmit ring can take, after making room for `wanted` if it can.
    fn tx_room(&mut self, stock: &mut Stock, queue: usize, wanted: usize) -> Result<usize, Error>;

    /// Sends frames from our pool for which there is room.
    fn transmit(
        &mut self,
        stock: &mut Stock,
        queue: usize,
        frames: std::vec::Drain<'_, Frame>,
    ) -> Result<(), Error>;

    /// Returns sent frames to the pool.
    fn reclaim(&mut self, stock: &mut Stock, queue: usize) -> Result<(), Error>;

    fn receive(
        &mut self,
        stock: &mut Stock,
        queue: usize,
        frames: &mut Vec<Frame>,
        most: usize,
    ) -> Result<usize, Error>;

    /// Fills every receive ring, and tells whether one holds a frame.
    fn has_received(&mut self, stock: &mut Stock) -> bool;

    fn link(&mut self) -> Result<LinkState, Error>;

    fn missed(&mut self) -> u64;

    fn set_interrupt(&mut self, on: bool);

    fn stop(&mut self);
}

#[inline]
fn pad(frame: &mut Frame) {
    let len = frame.len();
    if len < MIN_LEN {
        frame.set_len(MIN_LEN);
        frame[len..].fill(0);
    }
}

#[inline]
fn collect_sent(ring: &mut impl Ring, stock: &mut Stock, queue: usize) -> Result<(), Error> {
    let in_flight = &mut stock.in_flight[queue];
    while let Some(frame) = ring.pop()? {
        stock.pool.give(frame);
        *in_flight -= 1;
    }
    Ok(())
}

#[inline(never)]
pub(super) fn refill(driver: &mut impl Driver, pool: &mut FramePool, queue: usize) {
    let ring = driver.rx(queue);
    let frames = std::iter::from_fn(|| pool.take()).take(ring.room());
    if frames.map(|frame| ring.push(frame)).count() > 0 {
        driver.rx_doorbell(queue);
    }
}

/// Keeps the names of `Pump` and `Driver` apart.
pub(super) struct Pumped<D>(pub D);

impl<D: Driver> Pump for Pumped<D> {
    fn tx_room(&mut self, stock: &mut Stock, queue: usize, wanted: usize) -> Result<usize, Error> {
        if self.0.tx(queue).room() < wanted {
            self.reclaim(stock, queue)?;
        }
        Ok(self.0.tx(queue).room())
    }

    fn transmit(
        &mut self,
        stock: &mut Stock,
        queue: usize,
        frames: std::vec::Drain<'_, Frame>,
    ) -> Result<(), Error> {
        let offloaded = self.0.info().tx_checksum;
        let ring = self.0.tx(queue);
        let count = frames.len();
        for mut frame in frames {
            pad(&mut frame);
            if !offloaded {
                frame.complete_checksum();
            }
            stock.counters.tx_bytes += frame.len() as u64;
            ring.push(frame);
        }
        self.0.tx_doorbell(queue);
        stock.counters.tx_frames += count as u64;
        stock.in_flight[queue] += count;
        // After the doorbell, where it delays no frame.
        if stock.in_flight[queue] >= BATCH {
            collect_sent(self.0.tx(queue), stock, queue)?;
        }
        stock.tx_room[queue] = self.0.tx(queue).room();
        Ok(())
    }

    fn reclaim(&mut self, stock: &mut Stock, queue: usize) -> Result<(), Error> {
        self.0.step();
        collect_sent(self.0.tx(queue), stock, queue)
    }

    fn receive(
        &mut self,
        stock: &mut Stock,
        queue: usize,
        frames: &mut Vec<Frame>,
        most: usize,
    ) -> Result<usize, Error> {
        self.0.step();
        let ring = self.0.rx(queue);
        let lengths = HEADER_LEN..=stock.config.max_frame_len();
        let mut count = 0;
        while count < most {
            let Some(frame) = ring.pop()? else { break };
            if lengths.contains(&frame.len()) {
                stock.counters.rx_frames += 1;
                stock.counters.rx_bytes += frame.len() as u64;
                frames.push(frame);
                count += 1;
            } else {
                stock.counters.rx_errors += 1;
                stock.pool.give(frame);
            }
        }
        // A lone frame goes up at once; the next idle poll replaces its buffer.
        if ring.room() >= if count == 0 { 1 } else { BATCH / 2 } {
            refill(&mut self.0, &mut stock.pool, queue);
        }
        Ok(count)
    }

    fn has_received(&mut self, stock: &mut Stock) -> bool {
        let mut queues = 0..stock.config.queues;
        queues.clone().for_each(|queue| refill(&mut self.0, &mut stock.pool, queue));
        self.0.step();
        queues.any(|queue| self.0.rx(queue).is_ready())
    }

    fn link(&mut self) -> Result<LinkState, Error> {
        self.0.link()
    }

    fn missed(&mut self) -> u64 {
        self.0.missed()
    }

    fn set_interrupt(&mut self, on: bool) {
        self.0.set_interrupt(on);
    }

    fn stop(&mut self) {
        self.0.stop();
    }
}
