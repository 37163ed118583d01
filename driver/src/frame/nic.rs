//! An open NIC.

use std::fmt;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use tagwire_os::{fork, wait_readable};

use super::driver::Driver;
use super::pool::FramePool;
use super::pump::{Pump, Pumped, Stock, refill};
use super::sleep::Alarm;
use super::{Counters, Frame, LinkState, Mac, NicConfig, NicInfo};
use crate::host::InterfaceAddress;
use crate::{DeviceKind, DeviceSpec, Error};

/// Rings in memory look the same whether a device is idle or gone, so it is asked this often.
const HEALTH_PERIOD: Duration = Duration::from_millis(100);
/// Idle polls between two looks at the clock.
const POLLS_PER_LOOK: u32 = 64;
/// How long closing waits for frames that are still to be sent.
const LINGER: Duration = Duration::from_millis(100);

/// An Ethernet NIC, polled by whichever thread owns it.
///
/// Methods that take a `queue` panic unless it is below [`queues`](Self::queues). A device that
/// misbehaves or vanishes is stopped: that call gives the cause, and later ones
/// [`Error::Stopped`].
pub struct Nic {
    pump: Box<dyn Pump>,
    stock: Stock,
    alarm: Alarm,
    info: NicInfo,
    rx_capacity: usize,
    failure: Option<String>,
    idle_polls: u32,
    last_check: Instant,
    epoch: usize,
}

impl Nic {
    /// Opens `vfio:BDF`, `uio:BDF`, `xdp:INTERFACE`, `vhost-user:PATH` or `emu-eth`, with any
    /// options. `auto` is a free NIC of those that `tagwire bind` set aside.
    pub fn open(name: &str) -> Result<Self, Error> {
        let mut spec: DeviceSpec = name.parse()?;
        // Frames need no address, but the name that `tagwire bind` prints should work here too.
        InterfaceAddress::take(&mut spec.options)?;
        if let DeviceKind::Xdp(name) = &spec.kind {
            return crate::xdp::open_for_frames(name, &mut spec.options);
        }
        let config = NicConfig::default().with_options(&mut spec.options)?;
        let nic = crate::nic::open(&spec.kind, &mut spec.options, &config)?;
        spec.options.finish().map(|()| nic)
    }

    /// Starts `driver`, which was set up for `config`.
    pub(crate) fn new<D: Driver>(mut driver: D, config: &NicConfig) -> Result<Self, Error> {
        let mut parts = FramePool::new(&mut driver, config)
            .and_then(|pool| Ok((pool, Alarm::new(driver.interrupt())?)));
        if let (true, Ok((pool, _))) = (D::STARTS_FILLED, &mut parts) {
            (0..config.queues).for_each(|queue| refill(&mut driver, pool, queue));
        }
        let started = if parts.is_ok() { driver.start() } else { Ok(()) };
        if parts.is_err() || started.is_err() {
            driver.stop();
        }
        let (pool, alarm) = started.and(parts)?;
        let [in_flight, tx_room] = [0, 0].map(|count| vec![count; config.queues]);
        let mut nic = Self {
            info: driver.info(),
            rx_capacity: driver.rx_capacity(),
            pump: Box::new(Pumped(driver)),
            stock: Stock {
                pool,
                counters: Counters::default(),
                config: *config,
                in_flight,
                tx_room,
            },
            alarm,
            failure: None,
            idle_polls: 0,
            last_check: Instant::now(),
            epoch: fork::epoch(),
        };
        nic.pump.has_received(&mut nic.stock);
        Ok(nic)
    }

    /// The driver's name, the address and the offloads.
    pub fn info(&self) -> NicInfo {
        self.info
    }

    /// The NIC's address.
    #[inline]
    pub fn mac(&self) -> Mac {
        self.info.mac
    }

    /// The most bytes after the Ethernet header.
    #[inline]
    pub fn mtu(&self) -> usize {
        self.stock.config.mtu
    }

    /// The number of queue pairs. Frames may arrive on any of them.
    #[inline]
    pub fn queues(&self) -> usize {
        self.stock.config.queues
    }

    /// How many frames can wait in one receive queue before the device has no buffer for more.
    pub fn rx_capacity(&self) -> usize {
        self.rx_capacity
    }

    /// Asks the device for the state of its link.
    pub fn link(&mut self) -> Result<LinkState, Error> {
        self.guarded(|pump, _| pump.link())
    }

    /// The totals since the NIC was opened.
    pub fn counters(&mut self) -> Counters {
        if let Ok(missed) = self.guarded(|pump, _| Ok(pump.missed())) {
            self.stock.counters.rx_missed = missed;
        }
        self.stock.counters
    }

    /// An empty frame to fill and send, or `None` while the caller holds all the spare ones.
    #[inline(always)]
    pub fn alloc(&mut self) -> Option<Frame> {
        self.stock.pool.take().or_else(|| self.reclaim_one())
    }

    #[cold]
    fn reclaim_one(&mut self) -> Option<Frame> {
        // A failure is remembered, and the next `transmit` or `receive` reports it.
        self.reclaim().ok()?;
        self.stock.pool.take()
    }

    /// Drops a frame, without the atomic operations that `drop` needs.
    #[inline]
    pub fn recycle(&mut self, frame: Frame) {
        if self.stock.pool.owns(&frame) {
            self.stock.pool.give(frame);
        }
    }

    /// How many of `wanted` frames the next [`transmit`](Self::transmit) has room for.
    #[inline(always)]
    pub fn tx_room(&mut self, queue: usize, wanted: usize) -> Result<usize, Error> {
        if wanted <= self.stock.tx_room[queue] && self.failure.is_none() {
            return Ok(wanted);
        }
        self.make_tx_room(queue, wanted)
    }

    #[inline(never)]
    fn make_tx_room(&mut self, queue: usize, wanted: usize) -> Result<usize, Error> {
        Ok(self.guarded(|pump, stock| pump.tx_room(stock, queue, wanted))?.min(wanted))
    }

    /// Sends frames from the front of `frames` with one doorbell, and returns how many. Those
    /// that the ring has no room for stay in `frames`, in order.
    ///
    /// Another NIC's frame is copied. If it exceeds this NIC's MTU, it stays at the front, and
    /// gives [`Error::FrameTooLong`] once those before it are sent.
    #[inline]
    pub fn transmit(&mut self, queue: usize, frames: &mut Vec<Frame>) -> Result<usize, Error> {
        let mut count = self.tx_room(queue, frames.len())?;
        if !frames[..count].iter().all(|frame| self.stock.pool.owns(frame)) {
            count = self.adopt(&mut frames[..count])?;
        }
        if count > 0 {
            self.guarded(|pump, stock| pump.transmit(stock, queue, frames.drain(..count)))?;
        } else {
            self.idle()?;
        }
        self.stock.counters.tx_full += u64::from(!frames.is_empty());
        Ok(count)
    }

    /// Waits until the device has taken every frame that `transmit` accepted.
    pub fn flush(&mut self, limit: Duration) -> Result<(), Error> {
        let start = Instant::now();
        loop {
            let expired = start.elapsed() > limit;
            self.reclaim()?;
            if self.stock.in_flight.iter().all(|&frames| frames == 0) {
                return Ok(());
            }
            self.link()?;
            if expired {
                return Err(Error::Timeout("send its frames"));
            }
            std::thread::yield_now();
        }
    }

    /// Appends up to `most` received frames to `frames`, and returns how many. It never waits.
    #[inline]
    pub fn receive(
        &mut self,
        queue: usize,
        frames: &mut Vec<Frame>,
        most: usize,
    ) -> Result<usize, Error> {
        let count = self.guarded(|pump, stock| pump.receive(stock, queue, frames, most))?;
        if count == 0 {
            self.idle()?;
        }
        Ok(count)
    }

    /// Prepares to sleep on [`as_fd`](AsFd::as_fd). If it returns `true`, the next frame on any
    /// queue makes that descriptor readable; if `false`, a frame is waiting already.
    ///
    /// Wake-ups may be spurious. After each, `receive` and then arm again, or disarm.
    pub fn arm(&mut self) -> Result<bool, Error> {
        self.link()?;
        self.alarm.arm(&mut *self.pump);
        Ok(!self.pump.has_received(&mut self.stock))
    }

    /// Undoes [`arm`](Self::arm), so that frames cost no interrupts.
    #[inline]
    pub fn disarm(&mut self) {
        if self.failure.is_none() {
            self.alarm.disarm(&mut *self.pump);
        }
    }

    /// Sleeps until a frame is waiting on some queue, and tells whether one is. Gives up after
    /// `limit`.
    pub fn wait(&mut self, limit: Duration) -> Result<bool, Error> {
        let start = Instant::now();
        let mut waiting = self.guarded(|pump, stock| Ok(pump.has_received(stock)))?;
        while !waiting && start.elapsed() < limit {
            if self.arm()? {
                // An unplugged card raises no interrupt to say so.
                let left = limit.saturating_sub(start.elapsed()).min(10 * HEALTH_PERIOD);
                wait_readable([self.as_fd()], Some(left));
            }
            self.disarm();
            waiting = self.pump.has_received(&mut self.stock);
        }
        Ok(waiting)
    }

    /// Replaces other NICs' frames by copies. Returns how many of `frames` are now ours.
    #[cold]
    fn adopt(&mut self, frames: &mut [Frame]) -> Result<usize, Error> {
        for (index, frame) in frames.iter_mut().enumerate() {
            if !self.stock.pool.owns(frame) {
                let Some(mut copy) = self.alloc() else { return Ok(index) };
                match copy.copy_from(frame) {
                    Ok(()) => *frame = copy,
                    Err(error) if index == 0 => return Err(error),
                    Err(_) => return Ok(index),
                }
            }
        }
        Ok(frames.len())
    }

    #[cold]
    fn reclaim(&mut self) -> Result<(), Error> {
        (0..self.queues())
            .try_for_each(|queue| self.guarded(|pump, stock| pump.reclaim(stock, queue)))
    }

    #[inline]
    fn idle(&mut self) -> Result<(), Error> {
        self.idle_polls = self.idle_polls.wrapping_add(1);
        if self.idle_polls.is_multiple_of(POLLS_PER_LOOK) { self.check_health() } else { Ok(()) }
    }

    #[cold]
    fn check_health(&mut self) -> Result<(), Error> {
        if self.last_check.elapsed() >= HEALTH_PERIOD {
            self.last_check = Instant::now();
            self.link()?;
        }
        Ok(())
    }

    /// Runs `step` unless the device has failed, and stops the device if `step` fails.
    #[inline]
    fn guarded<T>(
        &mut self,
        step: impl FnOnce(&mut dyn Pump, &mut Stock) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(cause) = &self.failure {
            return Err(Error::Stopped(cause.clone()));
        }
        step(&mut *self.pump, &mut self.stock).inspect_err(|error| self.fail(error))
    }

    #[cold]
    fn fail(&mut self, error: &Error) {
        self.failure = Some(error.to_string());
        self.pump.stop();
    }
}

/// The descriptor to sleep on after [`Nic::arm`]. It is the same for the NIC's whole life.
impl AsFd for Nic {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.as_fd()
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        // In a forked child the device is still the parent's.
        if self.epoch == fork::epoch() {
            let _ = self.flush(LINGER);
            if self.failure.is_none() {
                self.pump.stop();
            }
        }
    }
}

impl fmt::Debug for Nic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Nic({}, {})", self.info.driver, self.info.mac)
    }
}
