//! A binomial tree over the ranks, in which each subtree is a range of them, whichever is the root.

use std::ops::Range;

/// An edge that touches the rank which walks.
pub struct Edge {
    pub parent: usize,
    pub child: usize,
    /// The child and all below it.
    pub ranks: Range<usize>,
    /// The walker is the parent.
    pub is_to_child: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// From the parent, and then to the children, the one with the most below it first.
    Down,
    Up,
}

/// Visits the edges of `own` in the tree over `ranks`.
pub fn walk<E>(
    ranks: Range<usize>,
    root: usize,
    own: usize,
    order: Order,
    visit: &mut impl FnMut(Edge) -> Result<(), E>,
) -> Result<(), E> {
    if ranks.len() < 2 {
        return Ok(());
    }
    let middle = ranks.start + ranks.len() / 2;
    let (lower, upper) = (ranks.start..middle, middle..ranks.end);
    let (near, far, child) =
        if root < middle { (lower, upper, middle) } else { (upper, lower, middle - 1) };
    let mut edge = (own == root || own == child).then(|| Edge {
        parent: root,
        child,
        ranks: far.clone(),
        is_to_child: own == root,
    });
    edge.take_if(|_| order == Order::Down).map_or(Ok(()), &mut *visit)?;
    let (half, its_root) = if far.contains(&own) { (far, child) } else { (near, root) };
    walk(half, its_root, own, order, visit)?;
    edge.map_or(Ok(()), visit)
}

/// `own` and the ranks below it.
pub fn subtree(size: usize, root: usize, own: usize) -> Range<usize> {
    let mut stop_at_parent = |edge: Edge| if edge.is_to_child { Ok(()) } else { Err(edge.ranks) };
    walk(0..size, root, own, Order::Down, &mut stop_at_parent).err().unwrap_or(0..size)
}
