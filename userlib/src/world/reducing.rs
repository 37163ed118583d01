//! The collectives that combine values.
//!
//! All of them bracket alike, whatever the root or the length: neighbours first, in pairs, and then
//! pairs of pairs, always with the lower ranks on the left.

use zerocopy::IntoBytes;

use super::World;
use super::call::{Call, Collective};
use super::moving::doubling;
use crate::{Error, MAX_INJECT, Plain};

/// Past this many bytes, each rank combines only its share of a vector, in twice the rounds.
const SHORT: usize = 8 << 10;
const _: () = assert!(SHORT <= MAX_INJECT, "both ranks of a pair send a short vector first");
/// A long vector is received in pieces that are combined while they are in the cache.
const PIECE: usize = 16 << 10;
/// The pieces that are sent ahead of the one that is awaited.
const AHEAD: usize = 16;
/// Across the last edge a result goes straight back. In segments of this length, it does so from the cache.
const SEGMENT: usize = 256 << 10;

/// Combines another rank's bytes into this one's. It is told whether those are the lower rank's.
type Combine<'a> = &'a dyn Fn(&mut [u8], &[u8], bool);

impl World {
    /// Replaces each of the `values` at `root` with all ranks' values in that place, combined by
    /// `operation`. The other ranks keep theirs. The result is that of [`all_reduce`](Self::all_reduce).
    pub fn reduce<T: Plain>(
        &self,
        root: usize,
        values: &mut [T],
        operation: impl Fn(T, T) -> T,
    ) -> Result<(), Error> {
        self.any_reduce(Some(root), values, operation)
    }

    /// Replaces each of the `values`, at every rank, with all ranks' values in that place, combined
    /// by `operation`: `|a, b| a + b`, say, or `f64::max`.
    ///
    /// The lower ranks' value is always on the left, so `operation` need not be commutative. The
    /// brackets depend only on the number of ranks, so a floating-point sum is the same on every
    /// rank and in every run.
    pub fn all_reduce<T: Plain>(
        &self,
        values: &mut [T],
        operation: impl Fn(T, T) -> T,
    ) -> Result<(), Error> {
        self.any_reduce(None, values, operation)
    }

    fn any_reduce<T: Plain>(
        &self,
        root: Option<usize>,
        values: &mut [T],
        operation: impl Fn(T, T) -> T,
    ) -> Result<(), Error> {
        const { assert!(size_of::<T>() > 0, "elements of no size cannot be combined") };
        let width = size_of::<T>();
        let combine = |ours: &mut [u8], theirs: &[u8], are_theirs_lower| match are_theirs_lower {
            true => combine_each(ours, theirs, |ours, theirs| operation(theirs, ours)),
            false => combine_each(ours, theirs, &operation),
        };
        let collective = root.map_or(Collective::AllReduce, |_| Collective::Reduce);
        self.collective(collective, root.unwrap_or(0), (width, values.len()), |call, scratch| {
            Reduction { call, root, width, scratch, combine: &combine }.run(values.as_mut_bytes())
        })
    }
}

#[inline]
fn combine_each<T: Plain>(ours: &mut [u8], theirs: &[u8], operation: impl Fn(T, T) -> T) {
    let read = |bytes: &[u8]| T::read_from_bytes(bytes).expect("it has the size of one");
    let width = size_of::<T>();
    for (ours, theirs) in ours.chunks_exact_mut(width).zip(theirs.chunks_exact(width)) {
        ours.copy_from_slice(operation(read(ours), read(theirs)).as_bytes());
    }
}

/// It runs on the corners of a hypercube. Where the ranks are no power of two, each of the first
/// corners is a pair of ranks, for which one stands.
struct Reduction<'a> {
    call: Call<'a>,
    /// `None` if all ranks want the result.
    root: Option<usize>,
    width: usize,
    scratch: &'a mut Vec<u8>,
    combine: Combine<'a>,
}

impl Reduction<'_> {
    fn corners(&self) -> usize {
        1 << self.call.size.ilog2()
    }

    fn pairs(&self) -> usize {
        self.call.size - self.corners()
    }

    fn corner_of(&self, rank: usize) -> usize {
        rank - (rank / 2 + rank % 2).min(self.pairs())
    }

    fn rank_at(&self, corner: usize) -> usize {
        let first = corner + corner.min(self.pairs());
        self.root.filter(|&root| self.corner_of(root) == corner).unwrap_or(first)
    }

    /// The rank on the other side of one edge.
    fn across(&self, bit: usize) -> usize {
        self.rank_at(self.corner_of(self.call.rank) ^ bit)
    }

    /// The edges that lie between this rank and the root. With no root, none do.
    fn way_to_root(&self) -> usize {
        self.root.map_or(0, |root| self.corner_of(root) ^ self.corner_of(self.call.rank))
    }

    fn run(mut self, values: &mut [u8]) -> Result<(), Error> {
        let (call, wants_result) = (self.call, self.root.is_none_or(|root| root == self.call.rank));
        let twin = (call.rank < 2 * self.pairs()).then_some(call.rank ^ 1);
        if let Some(twin) = twin.filter(|&twin| twin == self.across(0)) {
            self.give(twin, values)?;
            return if wants_result { call.recv(twin, values) } else { Ok(()) };
        }
        // Between two corners, halving would not spare the root anything.
        let halves = values.len() > SHORT && (self.root.is_none() || self.corners() > 2);
        if twin.is_none() && !halves && self.way_to_root() & 1 != 0 {
            return self.give(self.across(1), values);
        }
        let values = if wants_result { values } else { &mut *values.to_vec() };
        twin.map_or(Ok(()), |twin| self.take(twin, values, |_| Ok(())))?;
        if halves { self.halve(1, values) } else { self.double(values) }?;
        twin.filter(|_| self.root.is_none()).map_or(Ok(()), |twin| call.send(twin, values))
    }

    /// Whole vectors cross each edge in turn: both ways, or toward the root.
    fn double(&mut self, values: &mut [u8]) -> Result<(), Error> {
        for bit in doubling(self.corners()) {
            let (other, is_done) = (self.across(bit), self.way_to_root() & bit != 0);
            if is_done || self.root.is_none() {
                self.give(other, values)?;
            }
            if is_done {
                break;
            }
            self.take(other, values, |_| Ok(()))?;
        }
        Ok(())
    }

    /// Rabenseifner's: each side of an edge combines one half, and later gets the other's result.
    fn halve(&mut self, bit: usize, values: &mut [u8]) -> Result<(), Error> {
        if bit == self.corners() {
            return Ok(());
        }
        if 2 * bit == self.corners() && values.len() > SEGMENT.max(self.width) {
            let segment = (SEGMENT / self.width).max(1) * self.width;
            return values.chunks_mut(segment).try_for_each(|part| self.halve(bit, part));
        }
        let (call, other) = (self.call, self.across(bit));
        let (lower, upper) = values.split_at_mut(values.len() / self.width / 2 * self.width);
        let (ours, theirs) = if call.rank < other { (lower, upper) } else { (upper, lower) };
        call.scope(|scope| {
            let mut pieces = pieces(theirs.len(), self.width).map(|piece| &theirs[piece]);
            let mut send = |count| {
                pieces.by_ref().take(count).try_for_each(|it| call.start_send(scope, other, it))
            };
            send(AHEAD)?;
            self.take(other, ours, &mut send)?;
            send(usize::MAX)
        })?;
        self.halve(2 * bit, ours)?;
        match self.way_to_root() {
            _ if self.root.is_none() => call.exchange(other, ours, theirs),
            way if way < bit => call.recv(other, theirs),
            way if way < 2 * bit => call.send(other, ours),
            _ => Ok(()),
        }
    }

    fn give(&self, to: usize, values: &[u8]) -> Result<(), Error> {
        pieces(values.len(), self.width).try_for_each(|piece| self.call.send(to, &values[piece]))
    }

    /// Combines a rank's values into `values`, and calls `send` with 1 as each piece comes.
    fn take(
        &mut self,
        from: usize,
        values: &mut [u8],
        mut send: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<(), Error> {
        pieces(values.len(), self.width).try_for_each(|piece| {
            self.scratch.resize(self.scratch.len().max(piece.len()), 0);
            let theirs = &mut self.scratch[..piece.len()];
            self.call.recv(from, theirs)?;
            send(1)?;
            (self.combine)(&mut values[piece], theirs, from < self.call.rank);
            Ok(())
        })
    }
}

/// At least one, so that a rank which disagrees about the length is found out.
fn pieces(len: usize, width: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let most = if len <= PIECE { PIECE } else { (PIECE / width).max(1) * width };
    let first = 0..len.min(most);
    std::iter::successors(Some(first), move |last| {
        (last.end < len).then(|| last.end..len.min(last.end + most))
    })
}
