//! The choice among the NICs that are set aside, for `auto`.

use std::collections::VecDeque;
use std::fmt;

use rustix::io::Errno;

use super::{Access, Function, Host, Obstacle, Record, Unavailable};
use crate::{Error, PciAddress};

/// Why `auto` found no NIC.
#[derive(Debug)]
#[non_exhaustive]
pub struct NoFreeNic {
    /// Each NIC that is set aside, and why it would not open.
    pub tried: Vec<(PciAddress, Error)>,
}

impl fmt::Display for NoFreeNic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.tried.is_empty() {
            return write!(f, "no NIC has been set aside with `tagwire bind`");
        }
        write!(f, "no NIC that `tagwire bind` set aside is free")?;
        self.tried.iter().try_for_each(|(address, error)| match error {
            Error::Unavailable(_) => write!(f, "\n{error}"),
            _ => write!(f, "\ncannot use {address}: {error}"),
        })
    }
}

impl std::error::Error for NoFreeNic {}

impl Host {
    /// What `auto` means: tries `open` on each NIC that is set aside, in order of address. Those
    /// that this process has come first, and those that another seems to have come last.
    ///
    /// Opening is the only test of "free" that two processes cannot both pass. The error is
    /// [`NoFreeNic`] only if the NICs are to blame, and not the caller or its process. Nor is it
    /// that if any is a virtual function: a rank must not go on without one.
    pub fn open_free<T>(
        &self,
        mut open: impl FnMut(&Record) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut nics = self.functions_in(&self.records());
        nics.sort_by_cached_key(|nic| !nic.is_open_here());
        let mut queue: VecDeque<_> = nics.into_iter().map(|nic| (nic, true)).collect();
        let (mut tried, mut own_fault) = (Vec::new(), None);
        while let Some((nic, may_wait)) = queue.pop_front() {
            // Opening waits for a busy NIC, which would make the last of many ranks very late.
            if may_wait && nic.seems_taken() {
                queue.push_back((nic, false));
                continue;
            }
            let Some(record) = nic.record().transpose() else { continue };
            match record.map_err(Error::from).and_then(|record| open(&record)) {
                Ok(opened) => return Ok(opened),
                // This process has the NIC, and the port must not get a second owner on another.
                Err(error @ (Error::PortTaken(_) | Error::Ipv6PortTaken(_))) => return Err(error),
                // The options may still suit the next NIC.
                Err(error @ (Error::Invalid { .. } | Error::Os(_))) => {
                    own_fault.get_or_insert(error);
                }
                Err(error) => tried.push((nic.address(), error)),
            }
        }
        tried.sort_by_key(|&(address, _)| address);
        Err(own_fault.unwrap_or_else(|| self.explain(tried)))
    }

    fn explain(&self, mut tried: Vec<(PciAddress, Error)>) -> Error {
        let (mut first_card, mut count, mut all_holders) = (None, 0, Vec::new());
        for (index, (address, error)) in tried.iter().enumerate() {
            let Some(card) = Function::new(self.clone(), *address).card() else { continue };
            let obstacles =
                if let Error::Unavailable(it) = error { &it.obstacles[..] } else { &[] };
            // A function that nobody has is the one to mend.
            let [Obstacle::InUse { holders, .. }] = obstacles else {
                return tried.swap_remove(index).1;
            };
            first_card.get_or_insert(card.address());
            all_holders.extend(holders.iter().cloned());
            count += 1;
        }
        let Some(address) = first_card else { return NoFreeNic { tried }.into() };
        let obstacles = vec![Obstacle::FunctionsTaken { count, holders: all_holders }];
        Unavailable { address, obstacles }.into()
    }
}

impl Function {
    fn is_open_here(&self) -> bool {
        let node = self.access().and_then(|access| self.node(access));
        node.is_some_and(|node| self.host().holds("self", &node))
    }

    /// Whether another process has its IOMMU group at this instant.
    fn seems_taken(&self) -> bool {
        let is_busy =
            |node| matches!(self.open(node), Err(Error::Os(it)) if it.errno() == Errno::BUSY);
        self.node(Access::Vfio).as_deref().is_some_and(is_busy) && !self.is_open_here()
    }
}
