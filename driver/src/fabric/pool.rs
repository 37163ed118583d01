//! Hands out the port's pool in blocks, so that memory follows traffic.
//!
//! A link holds a block until its peer has read the last record that names it. Its share shrinks
//! with what is free, so stopped peers cannot take it all. Whatever the others hold, a link may
//! have a few messages under way: if need be, in the reserve of its own.

use std::collections::VecDeque;

use tagwire_hw_emu::fabric::pool::{BLOCK, BLOCKS, LEN, RESERVE, RESERVE_BLOCKS};
use tagwire_hw_emu::fabric::ring;
use tagwire_os::{Fixed, Region};

/// A block is kept back for each link, up to this many.
const MOST_KEPT_BACK: usize = BLOCKS * 3 / 4;
/// A link holds at most one part in this many of the blocks that are still to be had.
const PARTS: usize = 3;
/// The messages, or pieces of a transfer, that any link may have under way, if a reserve holds them.
const ALWAYS_ALLOWED: usize = 4;

/// The blocks that no link holds.
#[derive(Debug)]
pub struct PayloadPool {
    memory: Fixed<LEN>,
    /// A stack, so that blocks which are not needed stay untouched.
    free: Vec<usize>,
    /// How many of those, from the first, have lain there since the last sweep.
    idle: usize,
    /// How many, from the first, take no memory.
    blank: usize,
    /// The number of links that may ask.
    pub links: usize,
}

/// The blocks that one link holds. Those of its reserve are numbered after the pool's.
#[derive(Debug, Default)]
pub struct Share {
    /// Oldest first, each with the position of the last record that names it.
    blocks: VecDeque<(usize, u64)>,
    /// The unused bytes of the newest.
    room: usize,
    /// Sweeps until the reserve is freed; zero if it takes no memory.
    reserve_sweeps: u8,
}

#[inline]
fn in_lines(len: usize) -> usize {
    len.max(1).next_multiple_of(64)
}

impl Share {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    /// Whether the peer has finished with any block, once it has read up to `head`.
    pub fn has_spent(&self, head: u64) -> bool {
        self.blocks.front().is_some_and(|&(_, record)| record < head)
    }

    /// Whether the newest block can take `len` bytes more.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        len <= self.room
    }

    /// The further blocks that extents of these lengths take.
    #[inline]
    pub fn lacks(&self, lens: impl Iterator<Item = usize>) -> usize {
        let step = |(blocks, room): (usize, usize), len| match room.checked_sub(len) {
            Some(room) => (blocks, room),
            None => (blocks + 1, BLOCK - len),
        };
        lens.map(in_lines).fold((0, self.room), step).0
    }

    /// Whether `blocks` more for a message of `len` bytes are within any link's right.
    pub fn is_owed(&self, blocks: usize, len: usize) -> bool {
        self.blocks.len() + blocks
            <= (ALWAYS_ALLOWED * len).div_ceil(BLOCK).clamp(1, RESERVE_BLOCKS)
    }

    pub fn has_idle_reserve(&self) -> bool {
        self.reserve_sweeps > 0 && self.is_empty()
    }

    /// Frees the reserve in the peer's `context`, if it has lain unused since the last call.
    pub fn sweep(&mut self, context: &Fixed<{ ring::LEN }>) -> bool {
        let was_idle = self.has_idle_reserve();
        self.reserve_sweeps -= u8::from(was_idle);
        let is_due = was_idle && self.reserve_sweeps == 0;
        if is_due {
            context.discard(RESERVE..ring::LEN);
        }
        is_due
    }
}

impl PayloadPool {
    pub fn new(memory: Fixed<LEN>) -> Self {
        Self { memory, free: (0..BLOCKS).rev().collect(), idle: BLOCKS, blank: BLOCKS, links: 0 }
    }

    #[inline]
    pub fn memory(&self) -> Region<'_> {
        self.memory.region()
    }

    /// Whether `blocks` more are within the link's share.
    pub fn can_spare(&self, share: &Share, blocks: usize) -> bool {
        let to_be_had = self.free.len().saturating_sub(self.links.min(MOST_KEPT_BACK));
        share.blocks.len() + blocks <= to_be_had / PARTS
    }

    pub fn is_held_beyond(&self, share: &Share) -> bool {
        self.free.len() + share.blocks.iter().filter(|it| it.0 < BLOCKS).count() < BLOCKS
    }

    /// The place of `len` bytes for the record at `position`. Any block that this takes must be
    /// [spare](Self::can_spare) or [owed](Share::is_owed).
    #[inline]
    pub fn take(&mut self, share: &mut Share, len: usize, position: u64) -> usize {
        let len = in_lines(len);
        if share.room < len {
            self.add_block(share);
        }
        let (block, record) = share.blocks.back_mut().expect("there is room only in a block");
        *record = position;
        share.room -= len;
        (*block + 1) * BLOCK - share.room - len
    }

    /// Where the link's next `len` bytes would go, if that is in the pool.
    #[inline]
    pub fn next(&self, share: &Share, len: usize) -> Option<Region<'_>> {
        let place = match share.has_room(len) {
            true => (share.blocks.back()?.0 + 1) * BLOCK - share.room,
            false => self.free.last()? * BLOCK,
        };
        self.memory().get(place, len)
    }

    fn add_block(&mut self, share: &mut Share) {
        let block = self.free.pop().unwrap_or_else(|| {
            share.reserve_sweeps = 2;
            let is_unused = |block: &usize| share.blocks.iter().all(|held| held.0 != *block);
            (BLOCKS..BLOCKS + RESERVE_BLOCKS).find(is_unused).expect("no more than these are owed")
        });
        (self.idle, self.blank) = (self.idle.min(self.free.len()), self.blank.min(self.free.len()));
        share.blocks.push_back((block, 0));
        share.room = BLOCK;
    }

    /// Takes back the blocks of all records before `head`.
    pub fn release(&mut self, share: &mut Share, head: u64) {
        let count = share.blocks.partition_point(|&(_, record)| record < head);
        // The oldest goes out again first: its lines are the likeliest to have left the peer's cache.
        let blocks = share.blocks.drain(..count).rev().map(|(block, _)| block);
        self.free.extend(blocks.filter(|&block| block < BLOCKS));
        if share.is_empty() {
            share.room = 0;
        }
    }

    /// Whether a free block takes memory.
    pub fn has_untrimmed(&self) -> bool {
        self.blank < self.free.len()
    }

    /// Gives one idle block back to the kernel. If there is none, it ends the sweep.
    pub fn trim_one(&mut self) -> bool {
        let Some(&block) = self.free[..self.idle].get(self.blank) else {
            self.idle = self.free.len();
            return false;
        };
        self.memory.discard(block * BLOCK..(block + 1) * BLOCK);
        self.blank += 1;
        true
    }
}
