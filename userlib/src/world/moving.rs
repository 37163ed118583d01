//! The collectives that only move data.

use std::ops::Range;

use super::World;
use super::call::{Call, Collective};
use super::tree::{self, Edge, Order};
use crate::{Error, Plain};
use zerocopy::IntoBytes;

/// From this many bytes, a broadcast takes twice the rounds so as to send each byte about once from
/// each rank.
const LONG_BROADCAST: usize = 64 << 10;
/// Up to this many bytes for each rank, an all-to-all sends blocks by way of other ranks, so as to
/// send fewer messages.
const SHORT_BLOCK: usize = 512;

fn shape<T>(values: &[T]) -> (usize, usize) {
    (size_of::<T>(), values.len())
}

impl World {
    /// Returns once every rank has called it.
    pub fn barrier(&self) -> Result<(), Error> {
        self.collective(Collective::Barrier, 0, (0, 0), |call @ Call { rank, size, .. }, _| {
            doubling(size).try_for_each(|step| {
                call.send((rank + step) % size, &[])?;
                call.recv((rank + size - step) % size, &mut [])
            })
        })
    }

    /// Gives every rank the `values` of `root`.
    pub fn broadcast<T: Plain>(&self, root: usize, values: &mut [T]) -> Result<(), Error> {
        self.collective(Collective::Broadcast, root, shape(values), |call, _| {
            let bytes = values.as_mut_bytes();
            match call.size > 3 && bytes.len() >= LONG_BROADCAST {
                true => call.broadcast_in_blocks(root, bytes),
                false => call.broadcast_whole(root, bytes),
            }
        })
    }

    /// Fills `all` at `root` with each rank's `own`, in order of rank. Elsewhere `all` is left alone,
    /// and may be empty.
    pub fn gather<T: Plain>(&self, root: usize, own: &[T], all: &mut [T]) -> Result<(), Error> {
        self.check_blocks(self.rank() == root, own, all)?;
        self.collective(Collective::Gather, root, shape(own), |call, _| {
            call.gather(root, own.as_bytes(), all.as_mut_bytes())
        })
    }

    /// Cuts `all` at `root` into a block for each rank, and gives each its `own`. Elsewhere `all` is
    /// not read, and may be empty.
    pub fn scatter<T: Plain>(&self, root: usize, all: &[T], own: &mut [T]) -> Result<(), Error> {
        self.check_blocks(self.rank() == root, own, all)?;
        self.collective(Collective::Scatter, root, shape(own), |call, _| {
            call.scatter(root, all.as_bytes(), own.as_mut_bytes())
        })
    }

    /// Fills `all` at every rank with each rank's `own`, in order of rank.
    pub fn all_gather<T: Plain>(&self, own: &[T], all: &mut [T]) -> Result<(), Error> {
        self.check_blocks(true, own, all)?;
        self.collective(Collective::AllGather, 0, shape(own), |call, _| {
            let (own, all) = (own.as_bytes(), all.as_mut_bytes());
            all[call.rank * own.len()..][..own.len()].copy_from_slice(own);
            call.share_blocks(all, |rank| rank * own.len())
        })
    }

    /// Cuts `sent` into a block for each rank, and fills `received` with the blocks that are for this
    /// one, in order of rank.
    pub fn all_to_all<T: Plain>(&self, sent: &[T], received: &mut [T]) -> Result<(), Error> {
        if sent.len() != received.len() || !sent.len().is_multiple_of(self.size()) {
            return Err(Error::Invalid("both slices need an equal block for each rank"));
        }
        self.collective(Collective::AllToAll, 0, shape(sent), |call, _| {
            let (sent, received) = (sent.as_bytes(), received.as_mut_bytes());
            match sent.len() / call.size {
                block if block == 0 || block <= SHORT_BLOCK && call.size > 3 => {
                    call.relay_blocks(block, sent, received)
                }
                block => call.deal_blocks(block, sent, received),
            }
        })
    }

    fn check_blocks<T>(&self, is_used: bool, own: &[T], all: &[T]) -> Result<(), Error> {
        match !is_used || own.len().checked_mul(self.size()) == Some(all.len()) {
            true => Ok(()),
            false => {
                Err(Error::Invalid("`all` must be as long as `own` times the number of ranks"))
            }
        }
    }
}

/// The powers of two below `size`.
pub fn doubling(size: usize) -> impl Iterator<Item = usize> {
    (0..usize::BITS).map(|power| 1 << power).take_while(move |&step| step < size)
}

/// Bytes that run to the end of a buffer, and go on at its start.
type Wrapped<'a> = [&'a mut [u8]; 2];

fn split_wrapped([first, second]: Wrapped<'_>, at: usize) -> (Wrapped<'_>, Wrapped<'_>) {
    let in_first = at.min(first.len());
    let ((a, c), (b, d)) = (first.split_at_mut(in_first), second.split_at_mut(at - in_first));
    ([a, b], if c.is_empty() { [d, c] } else { [c, d] })
}

impl Call<'_> {
    fn walk(
        self,
        root: usize,
        order: Order,
        mut visit: impl FnMut(Edge) -> Result<(), Error>,
    ) -> Result<(), Error> {
        tree::walk(0..self.size, root, self.rank, order, &mut visit)
    }

    /// Moves, along each edge, the part of `bytes` that `part` names for the ranks below it.
    fn pass_down(
        self,
        root: usize,
        bytes: &mut [u8],
        part: impl Fn(Range<usize>) -> Range<usize>,
    ) -> Result<(), Error> {
        self.walk(root, Order::Down, |edge| match edge.is_to_child {
            true => self.send(edge.child, &bytes[part(edge.ranks)]),
            false => self.recv(edge.parent, &mut bytes[part(edge.ranks)]),
        })
    }

    pub fn broadcast_whole(self, root: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let len = bytes.len();
        self.pass_down(root, bytes, |_| 0..len)
    }

    /// A scatter and then an all-gather, after van de Geijn.
    fn broadcast_in_blocks(self, root: usize, bytes: &mut [u8]) -> Result<(), Error> {
        let len = bytes.len();
        let start = |rank: usize| (rank * len.div_ceil(self.size)).min(len);
        self.pass_down(root, bytes, |ranks| start(ranks.start)..start(ranks.end))?;
        self.share_blocks(bytes, start)
    }

    fn gather(self, root: usize, own: &[u8], all: &mut [u8]) -> Result<(), Error> {
        let (below, mut relayed) = (tree::subtree(self.size, root, self.rank), Vec::new());
        let part = blocks_in(below.start, own.len());
        let blocks = match below.len() {
            _ if self.rank == root => all,
            1 => return self.walk(root, Order::Up, |edge| self.send(edge.parent, own)),
            ranks => {
                relayed.resize(ranks * own.len(), 0);
                &mut relayed
            }
        };
        blocks[part(self.rank..self.rank + 1)].copy_from_slice(own);
        self.walk(root, Order::Up, |edge| match edge.is_to_child {
            true => self.recv(edge.child, &mut blocks[part(edge.ranks)]),
            false => self.send(edge.parent, blocks),
        })
    }

    fn scatter(self, root: usize, all: &[u8], own: &mut [u8]) -> Result<(), Error> {
        let below = tree::subtree(self.size, root, self.rank);
        let part = blocks_in(below.start, own.len());
        let blocks = match below.len() {
            _ if self.rank == root => {
                self.walk(root, Order::Down, |edge| self.send(edge.child, &all[part(edge.ranks)]))?;
                all
            }
            1 => return self.walk(root, Order::Down, |edge| self.recv(edge.parent, own)),
            ranks => &{
                let mut relayed = vec![0; ranks * own.len()];
                self.pass_down(root, &mut relayed, &part)?;
                relayed
            },
        };
        own.copy_from_slice(&blocks[part(self.rank..self.rank + 1)]);
        Ok(())
    }

    /// Bruck's all-gather, in place. Each rank has the block from its `start` to the next one's, and
    /// each round doubles the blocks that it has.
    fn share_blocks(self, all: &mut [u8], start: impl Fn(usize) -> usize) -> Result<(), Error> {
        let (Self { rank, size, .. }, len) = (self, all.len());
        // The bytes in so many blocks, from this rank's on.
        let span = |blocks: usize| match rank + blocks {
            end if end <= size => start(end) - start(rank),
            end => len + start(end - size) - start(rank),
        };
        doubling(size).try_for_each(|known| {
            let more = known.min(size - known);
            let (before, after) = all.split_at_mut(start(rank));
            let ring = if after.is_empty() { [before, after] } else { [after, before] };
            let (ours, rest) = split_wrapped(ring, span(known));
            let ([a, b], _) = split_wrapped(ours, span(more));
            let ([c, d], _) = split_wrapped(rest, span(known + more) - span(known));
            let (to, from) = ((rank + size - known) % size, (rank + known) % size);
            let (sends, receives) =
                (1 + usize::from(!b.is_empty()), 1 + usize::from(!d.is_empty()));
            self.round(
                [(to, &*a), (to, &*b)].into_iter().take(sends),
                [(from, c), (from, d)].into_iter().take(receives),
            )
        })
    }

    /// An all-to-all in one round. Each rank begins with the next, so that none gets all at once.
    fn deal_blocks(self, block: usize, sent: &[u8], received: &mut [u8]) -> Result<(), Error> {
        let Self { rank, size, .. } = self;
        let (before, rest) = received.split_at_mut(rank * block);
        let (own, after) = rest.split_at_mut(block);
        let sends = (rank + 1..size).chain(0..rank).map(|to| (to, &sent[to * block..][..block]));
        let later = (rank + 1..size).zip(after.chunks_exact_mut(block));
        self.round(sends, before.chunks_exact_mut(block).enumerate().chain(later).rev())?;
        own.copy_from_slice(&sent[rank * block..][..block]);
        Ok(())
    }

    /// Bruck's all-to-all: a block moves in each round whose bit is set in the distance that it has to go.
    fn relay_blocks(self, block: usize, sent: &[u8], received: &mut [u8]) -> Result<(), Error> {
        let (Self { rank, size, .. }, at) = (self, |nth: usize| nth * block..(nth + 1) * block);
        let mut by_distance = [&sent[rank * block..], &sent[..rank * block]].concat();
        let mut packed = Vec::with_capacity(sent.len());
        for step in doubling(size) {
            let moving = || (0..size).filter(|distance| distance & step != 0);
            packed.clear();
            moving().for_each(|distance| packed.extend_from_slice(&by_distance[at(distance)]));
            let arrived = &mut received[..packed.len()];
            let (to, from) = ((rank + step) % size, (rank + size - step) % size);
            self.round([(to, &*packed)].into_iter(), [(from, &mut *arrived)].into_iter())?;
            for (nth, distance) in moving().enumerate() {
                by_distance[at(distance)].copy_from_slice(&arrived[at(nth)]);
            }
        }
        for distance in 0..size {
            received[at((rank + size - distance) % size)]
                .copy_from_slice(&by_distance[at(distance)]);
        }
        Ok(())
    }
}

/// Where some ranks' blocks lie in a buffer that begins with that of `first`.
fn blocks_in(first: usize, block: usize) -> impl Fn(Range<usize>) -> Range<usize> {
    move |ranks| (ranks.start - first) * block..(ranks.end - first) * block
}
