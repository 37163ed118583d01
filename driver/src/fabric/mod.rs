//! The driver of the fabric NIC, whose datasheet is `docs/emulated-nic.md`.
//!
//! The NIC is reliable and keeps order, so its contexts need only credits. The driver posts
//! nothing that it lacks credit for, so a stopped peer never blocks the shared send-DMA ring.

mod bulk;
mod costs;
mod link;
mod links;
mod names;
#[cfg(all(test, feature = "loom"))]
mod orderings;
mod polled;
mod pool;
mod prefetch;
mod receive;
mod sdma;
mod send;
mod trim;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use slab::Slab;
use tagwire_hw_emu::fabric::registers::{self, Status, control};
use tagwire_hw_emu::fabric::{Fabric, bell};
use tagwire_os::{Attempt, Fixed, PrivateFd, likely};

use self::link::{Hardware, LinkState};
use self::pool::PayloadPool;
use self::prefetch::Answers;
use self::sdma::Sdma;
pub(crate) use self::trim::PERIOD as TRIM_PERIOD;
use crate::bus::{Bus, Emulated};
use crate::context::{Cause, Contexts, DeviceStats, Events, Full, Header, Link, Ticket};
use crate::{Address, Dma, Error, Job, Loan, View};

/// Nothing on this NIC has a timer. This bounds how long a peer waits for a rendezvous while
/// the program computes.
const PATIENCE: Duration = Duration::from_millis(5);

/// Whom a port will link to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// Any port of its job and user on this host.
    Host,
    /// Only itself.
    Loopback,
}

/// A fabric NIC and its links.
#[derive(Debug)]
pub struct FabricNic<B: Bus = Emulated<Fabric>> {
    hardware: Hardware<B>,
    links: Slab<LinkState>,
    /// The links that each poll looks at. The others ring the bell.
    polled: Vec<u32>,
    /// Looks at a ring that are left until the next tick, and the ticks so far.
    looks_left: isize,
    ticks: u32,
    answers: Answers,
    bell: Fixed<{ bell::LEN }>,
    /// Scratch space for the links that rang it.
    rang: Vec<usize>,
    /// Whether the device may have link changes to report.
    changes: bool,
    /// Links with transfers to move on.
    pumping: Vec<u32>,
    next_trim: Instant,
    /// The link with which an unfinished sweep goes on.
    trimmed: usize,
    /// The link whose blocks were last taken back for the others.
    reclaimed: usize,
    address: Address,
    interrupt: PrivateFd,
    stats: DeviceStats,
    /// The bell page and the pool.
    _memory: [Dma; 2],
}

impl FabricNic {
    /// Opens an emulated NIC that runs on the caller's thread.
    pub fn emulated(address: Address, job: Job, reach: Reach) -> Result<Self, Error> {
        Self::open(Emulated::new(Fabric::default()), address, job, reach)
    }
}

impl<B: Bus> FabricNic<B> {
    /// Brings up the NIC on `bus`.
    pub fn open(mut bus: B, address: Address, job: Job, reach: Reach) -> Result<Self, Error> {
        if bus.ids()? != (registers::VENDOR, registers::DEVICE) {
            return Err(Error::Unsupported("the fabric NIC's driver"));
        }
        for bar in [control::BAR, registers::context::BAR] {
            bus.map_bar(bar)?;
        }
        let (bell_page, bell) = allocate(&mut bus)?;
        let (pool_memory, pool) = allocate(&mut bus)?;
        let sdma = Sdma::new(&mut bus)?;
        bus.set_bus_master(true)?;
        let mode = if reach == Reach::Host { control::LISTEN } else { control::LOOPBACK_ONLY };
        for (register, value) in [
            (control::ADDRESS, names::stage(&mut bus, address)),
            (control::JOB_LOW, job.key() as u64),
            (control::JOB_HIGH, (job.key() >> 64) as u64),
            (control::BELL, bell_page.iova()),
            (control::POOL, pool_memory.iova()),
            (control::SDMA_BASE, sdma.iova()),
            (control::ENABLE, mode),
        ] {
            bus.write(control::BAR, register, value);
        }
        let mut hardware = Hardware {
            bus,
            sdma,
            pool: PayloadPool::new(pool),
            chores: false,
            is_pool_short: false,
            sinks: 0,
            broken: Vec::new(),
        };
        match Status::from_bits(hardware.bus.read(control::BAR, control::ENABLE)) {
            Status::Up => {}
            Status::Host(errno) => return Err(links::host_error("open a local port", errno).into()),
            _ => return Err(Error::Misbehaved("it did not start")),
        }
        let interrupt = hardware.bus.interrupt(0)?;
        let interrupt =
            PrivateFd::open(|| interrupt.try_clone_to_owned()).to("copy a descriptor")?;
        Ok(Self {
            hardware,
            links: Slab::new(),
            polled: Vec::new(),
            looks_left: polled::LOOKS_PER_TICK,
            ticks: 0,
            answers: Answers::default(),
            bell,
            rang: Vec::new(),
            changes: false,
            pumping: Vec::new(),
            trimmed: 0,
            reclaimed: 0,
            next_trim: Instant::now() + TRIM_PERIOD,
            address,
            interrupt,
            stats: DeviceStats::default(),
            _memory: [bell_page, pool_memory],
        })
    }

    #[inline(never)]
    fn do_chores(&mut self, events: &mut impl Events) -> bool {
        // A ring counts even if it brings only credit: it has used up the link's one wake-up.
        let rang = self.answer_bell();
        let changed = self.report_changes(events);
        if std::mem::take(&mut self.hardware.is_pool_short) {
            self.reclaim_some();
        }
        let moved = self.pump(events);
        self.hardware.chores =
            self.changes || !self.pumping.is_empty() || !self.hardware.broken.is_empty();
        rang | changed | moved
    }
}

/// DMA memory, with a handle whose length is known to the compiler.
fn allocate<const LEN: usize>(bus: &mut impl Bus) -> Result<(Dma, Fixed<LEN>), Error> {
    let dma = bus.dma_alloc(LEN)?;
    let memory = Fixed::new(dma.memory()).ok_or(Error::Misbehaved("DMA memory is too short"))?;
    Ok((dma, memory))
}

impl<B: Bus> Drop for FabricNic<B> {
    fn drop(&mut self) {
        let links: Vec<usize> = self.links.iter().map(|(number, _)| number).collect();
        links.into_iter().for_each(|number| self.close(Link(number as u32)));
    }
}

impl<B: Bus> Contexts for FabricNic<B> {
    fn address(&self) -> Address {
        self.address
    }

    fn connect(&mut self, peer: Address) -> Result<Link, Cause> {
        self.link_to(peer)
    }

    fn close(&mut self, link: Link) {
        self.remove(link);
    }

    #[inline]
    fn send_pio(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        match self.try_write_pio(link, header, payload) {
            true => Ok(()),
            false => self.write_pio(link, header, payload),
        }
    }

    fn send_eager(&mut self, link: Link, header: &Header, payload: View<'_>) -> Result<(), Full> {
        self.post_eager(link, header, payload)
    }

    fn expect(&mut self, link: Link, sink: Loan, cookie: u64) -> Result<Ticket, Loan> {
        match self.links.get_mut(link.0 as usize) {
            Some(state) if state.is_up() => state.expect(&mut self.hardware, sink, cookie),
            _ => Err(sink),
        }
    }

    fn revoke(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.links.get_mut(link.0 as usize)?.revoke(&mut self.hardware, cookie)
    }

    fn send_expected(
        &mut self,
        link: Link,
        ticket: Ticket,
        source: Loan,
        cookie: u64,
    ) -> Result<(), Loan> {
        let Some(state) = self.links.get_mut(link.0 as usize).filter(|state| state.is_up()) else {
            return Err(source);
        };
        let len = source.len();
        let is_busy = self.hardware.sinks > 0 || self.pumping.iter().any(|&other| other != link.0);
        state.start_transfer(&mut self.hardware, ticket, source, cookie, is_busy)?;
        self.stats.rendezvous.count(len);
        if !self.pumping.contains(&link.0) {
            self.pumping.push(link.0);
        }
        self.hardware.chores = true;
        Ok(())
    }

    fn withdraw(&mut self, link: Link, cookie: u64) -> Option<Loan> {
        self.links.get_mut(link.0 as usize)?.withdraw(&mut self.hardware, cookie)
    }

    fn set_signal(&mut self, link: Link, signal: u8) {
        if let Some(state) = self.links.get_mut(link.0 as usize) {
            state.own_signal = signal;
            if state.is_up() {
                state.return_credit(&mut self.hardware);
            }
        }
    }

    fn signal(&mut self, link: Link) -> u8 {
        self.read_signal(link)
    }

    #[inline(always)]
    fn poll(&mut self, events: &mut impl Events) -> bool {
        self.answers.note_poll(&self.links, &self.hardware);
        let mut happened = false;
        if !likely(!self.hardware.chores && !bell::is_ringing(self.bell.region())) {
            happened = self.do_chores(events);
        }
        self.looks_left -= self.polled.len() as isize | 1;
        if self.looks_left < 0 {
            self.tick();
        }
        for &number in &self.polled {
            if let Some(state) = self.links.get_mut(number as usize)
                && let Some(mark) = state.look()
            {
                state.receive(&mut self.hardware, events, mark);
                self.answers.note_arrival(state, &self.hardware);
                happened = true;
            }
        }
        happened
    }

    fn service(&mut self) {
        self.hardware.bus.write(control::BAR, control::SERVICE, 1u64);
        (self.changes, self.hardware.chores) = (true, true);
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        self.interrupt.as_fd()
    }

    fn arm(&mut self) {
        bell::set_armed(self.bell.region(), true);
        self.park(|_| true);
    }

    fn disarm(&mut self) {
        bell::set_armed(self.bell.region(), false);
    }

    fn patience(&self) -> Duration {
        PATIENCE
    }

    fn is_drained(&self) -> bool {
        // A message that was accepted is in memory that the peer has mapped.
        self.pumping.is_empty()
    }

    fn transfer_progress(&self, link: Link) -> u64 {
        self.links.get(link.0 as usize).map_or(0, LinkState::transfer_progress)
    }

    fn stats(&self) -> DeviceStats {
        self.stats
    }
}
