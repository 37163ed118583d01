//! Descriptor rings. The 82574's extended descriptors and the 82576's advanced ones differ only
//! in what [`Chip`] supplies.
//!
//! We write descriptors, and then the tail register, which the bus orders after them. The chip
//! writes a descriptor back with its "done" bit set, after the frame itself.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use tagwire_os::atomic::AtomicU64;
use tagwire_os::barrier::before_later_reads;

use super::Chip;
use super::registers::{BASE_HIGH, BASE_LOW, HEAD, LEN, Registers, TAIL};
use crate::bus::Bus;
use crate::frame::driver::Ring;
use crate::frame::{Frame, HEADER_LEN, MIN_LEN, VLAN_TAG_LEN};
use crate::{Dma, Error};

const DESCRIPTOR_LEN: usize = 16;
const MAX_DESCRIPTORS: usize = 4096;
/// The most frames that share one report, so that a long batch comes back while it is being sent.
const FRAMES_PER_REPORT: usize = 32;

// A transmit descriptor's second word.
const TX_EOP: u64 = 1 << 24;
const TX_IFCS: u64 = 1 << 25;
const TX_RS: u64 = 1 << 27;
pub const TX_DEXT: u64 = 1 << 29;
const TX_DD: u64 = 1 << 32;
const TX_TXSM: u64 = 1 << 41;

// A receive descriptor's second word, as written back. The length is in bits 32 to 47, and a
// stripped VLAN tag above it.
const RX_DD: u64 = 1 << 0;
const RX_EOP: u64 = 1 << 1;
const RX_IXSM: u64 = 1 << 2;
const RX_VP: u64 = 1 << 3;
const RX_L4_CHECKED: u64 = 0b11 << 4;
const RX_BAD_CHECKSUM: u64 = 0b11 << 29;
const RX_BAD_FRAME: u64 = 0b1001_0111 << 24;

/// A power of two of descriptors. One always stays unused, as head at tail means empty.
pub struct Descriptors {
    memory: Dma,
    count: usize,
    tail: usize,
}

impl Descriptors {
    fn new(bus: &mut impl Bus, count: usize) -> Result<Self, Error> {
        let count = count.min(MAX_DESCRIPTORS);
        Ok(Self { memory: bus.dma_alloc(count * DESCRIPTOR_LEN)?, count, tail: 0 })
    }

    /// Tells the chip of the ring, whose registers are at `block`.
    pub fn install(&self, bus: &mut impl Bus, block: usize) {
        bus.set(block + BASE_LOW, self.memory.iova() as u32);
        bus.set(block + BASE_HIGH, (self.memory.iova() >> 32) as u32);
        bus.set(block + LEN, (self.count * DESCRIPTOR_LEN) as u32);
        bus.set(block + HEAD, 0);
        bus.set(block + TAIL, 0);
    }

    /// Gives the chip all that has been appended.
    #[inline]
    pub fn publish(&self, bus: &mut impl Bus, block: usize) {
        bus.set(block + TAIL, self.tail as u32);
    }

    #[inline]
    fn word(&self, index: usize, word: usize) -> &AtomicU64 {
        self.memory.region().atomic(index * DESCRIPTOR_LEN + 8 * word)
    }

    /// Writes a whole descriptor, which clears its "done" bit, and returns its index.
    #[inline]
    fn append(&mut self, [first, second]: [u64; 2]) -> usize {
        let index = self.tail;
        self.word(index, 0).store(first.to_le(), Relaxed);
        self.word(index, 1).store(second.to_le(), Relaxed);
        self.tail = (index + 1) & (self.count - 1);
        index
    }

    /// A descriptor's second word, read once, if the chip has set `done` in it.
    #[inline]
    fn finished(&self, index: usize, done: u64) -> Option<u64> {
        let word = u64::from_le(self.word(index, 1).load(Relaxed));
        // Without this the CPU may read the frame as it was before the chip wrote it.
        (word & done != 0).then(before_later_reads).map(|()| word)
    }
}

pub struct Tx<C> {
    pub descriptors: Descriptors,
    /// Each frame that the chip has, and the index of the descriptor that will report it sent.
    frames: VecDeque<(usize, Frame)>,
    /// How many of them have no such descriptor yet.
    unreported: usize,
    /// The checksum context that the chip holds for this ring.
    context: Option<[u64; 2]>,
    chip: PhantomData<C>,
}

impl<C> Tx<C> {
    /// Has two descriptors for each frame, since any may need a new context ahead of it.
    pub fn new(bus: &mut impl Bus, len: usize) -> Result<Self, Error> {
        let descriptors = Descriptors::new(bus, 2 * len)?;
        let frames = VecDeque::with_capacity(len);
        Ok(Self { descriptors, frames, unreported: 0, context: None, chip: PhantomData })
    }

    /// Gives the chip the frames pushed.
    #[inline]
    pub fn publish(&mut self, bus: &mut impl Bus, block: usize) {
        self.ask_for_report();
        self.descriptors.publish(bus, block);
    }

    /// Starts again at the first descriptor, after a reset. Unsent frames count as sent.
    pub fn restart(&mut self) {
        // These frames are popped before new ones can reach the last descriptor, as `room` counts them.
        let last = self.descriptors.count - 1;
        self.descriptors.word(last, 1).store(TX_DD.to_le(), Relaxed);
        self.frames.iter_mut().for_each(|(index, _)| *index = last);
        (self.descriptors.tail, self.unreported, self.context) = (0, 0, None);
    }

    /// The chip sends in order, so the newest frame's report covers those before it. This needs
    /// a write-back threshold of zero: with any other, the chip ignores what was asked for.
    #[inline]
    fn ask_for_report(&mut self) {
        let first = self.frames.len() - std::mem::take(&mut self.unreported);
        let Some(&(last, _)) = self.frames.range(first..).next_back() else { return };
        let command = self.descriptors.word(last, 1);
        command.store(command.load(Relaxed) | TX_RS.to_le(), Relaxed);
        self.frames.range_mut(first..).for_each(|(index, _)| *index = last);
    }
}

impl<C: Chip> Ring for Tx<C> {
    #[inline]
    fn room(&self) -> usize {
        self.descriptors.count / 2 - 1 - self.frames.len()
    }

    #[inline]
    fn push(&mut self, mut frame: Frame) {
        let mut command = C::data_descriptor(frame.len()) | TX_DEXT | TX_EOP | TX_IFCS;
        match frame.checksum_request() {
            // It may be padded, and QEMU's models count padding in the packet's length.
            Some(request) if frame.len() == MIN_LEN => request.complete(&mut frame),
            Some(request) => {
                let context = C::context_descriptor(request, &frame);
                if self.context.replace(context) != Some(context) {
                    self.descriptors.append(context);
                }
                command |= TX_TXSM;
            }
            None => {}
        }
        let index = self.descriptors.append([frame.iova(), command]);
        self.frames.push_back((index, frame));
        self.unreported += 1;
        if self.unreported == FRAMES_PER_REPORT {
            self.ask_for_report();
        }
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        let oldest = self.frames.front();
        oldest.is_some_and(|&(index, _)| self.descriptors.finished(index, TX_DD).is_some())
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Frame>, Error> {
        Ok(self.is_ready().then(|| self.frames.pop_front()).flatten().map(|(_, frame)| frame))
    }
}

pub struct Rx {
    pub descriptors: Descriptors,
    frames: VecDeque<Frame>,
    /// Whether the next buffer continues a frame that was too long for one.
    overflowing: bool,
    /// `RX_VP` if stripped tags are to be put back.
    stripped: u64,
    /// `RX_L4_CHECKED` if the chip's word on checksums counts.
    checked: u64,
}

impl Rx {
    pub fn new(bus: &mut impl Bus, len: usize) -> Result<Self, Error> {
        let descriptors = Descriptors::new(bus, len)?;
        let frames = VecDeque::with_capacity(len);
        Ok(Self { descriptors, frames, overflowing: false, stripped: 0, checked: RX_L4_CHECKED })
    }

    /// For a chip whose tag stripping and checksum checks another driver controls.
    pub fn undo_offloads(&mut self, stripping: bool, checksums: bool) {
        self.stripped = if stripping { RX_VP } else { 0 };
        self.checked = if checksums { 0 } else { RX_L4_CHECKED };
    }

    /// Starts again at the first descriptor, after a reset. Frames not yet popped are lost.
    pub fn restart(&mut self) {
        (self.descriptors.tail, self.overflowing) = (0, false);
        for frame in &self.frames {
            self.descriptors.append([frame.iova(), 0]);
        }
    }

    #[inline]
    fn oldest_status(&self) -> Option<u64> {
        let Descriptors { count, tail, .. } = self.descriptors;
        self.frames.front()?;
        self.descriptors.finished((tail + count - self.frames.len()) & (count - 1), RX_DD)
    }
}

impl Ring for Rx {
    #[inline]
    fn room(&self) -> usize {
        self.descriptors.count - 1 - self.frames.len()
    }

    #[inline]
    fn push(&mut self, frame: Frame) {
        self.descriptors.append([frame.iova(), 0]);
        self.frames.push_back(frame);
    }

    #[inline]
    fn is_ready(&mut self) -> bool {
        self.oldest_status().is_some()
    }

    #[inline]
    fn pop(&mut self) -> Result<Option<Frame>, Error> {
        let Some(status) = self.oldest_status() else { return Ok(None) };
        let Some(mut frame) = self.frames.pop_front() else { return Ok(None) };
        let is_first = !std::mem::replace(&mut self.overflowing, status & RX_EOP == 0);
        if is_first && status & (RX_EOP | RX_BAD_FRAME) == RX_EOP {
            let verified = status & self.checked != 0 && status & (RX_IXSM | RX_BAD_CHECKSUM) == 0;
            frame.set_received(usize::from((status >> 32) as u16), verified)?;
            if status & self.stripped != 0 {
                restore_tag(&mut frame, (status >> 48) as u16, verified)?;
            }
        }
        Ok(Some(frame))
    }
}

/// Empties a frame that has no place for its tag.
fn restore_tag(frame: &mut Frame, tag: u16, verified: bool) -> Result<(), Error> {
    const ADDRESSES: usize = 12;
    let len = frame.len();
    if len < HEADER_LEN || frame.set_received(len + VLAN_TAG_LEN, verified).is_err() {
        return frame.set_received(0, false);
    }
    frame.copy_within(ADDRESSES..len, ADDRESSES + VLAN_TAG_LEN);
    frame[ADDRESSES..][..VLAN_TAG_LEN]
        .copy_from_slice(&(0x8100 << 16 | u32::from(tag)).to_be_bytes());
    Ok(())
}
