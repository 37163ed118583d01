//! Which peers something waits for. The network device asks now and then, and probes only those.

use tagwire_driver::context::{Awaited, Link};

use super::dispatch::Parts;
use super::operation::Stage;
use crate::Peer;

/// Looking through more operations than this would hold up the program.
const MAX_OPERATIONS: usize = 1 << 16;

impl Parts {
    #[cold]
    pub(super) fn list_awaited(&mut self, list: &mut impl FnMut(Link)) -> Awaited {
        let done = &self.transport.done;
        if done.operations.capacity() > MAX_OPERATIONS {
            return Awaited::Everyone;
        }
        let has_sleepers = !done.sleepers.is_empty();
        let unfinished = done.operations.iter().filter(|(_, it)| it.stage != Stage::Done);
        let connections = &self.connections;
        let paired = connections.pairs.iter().filter(|(_, pair)| pair.is_open);
        let neighbours = self.job.iter().flat_map(|job| job.neighbours());
        let peers = (unfinished.map(|(_, operation)| operation.peer))
            .chain(paired.filter_map(|(_, pair)| Some(pair.remote?.0)))
            .chain(connections.manager.peers())
            .chain(neighbours.filter_map(|address| self.transport.peers.find(address)));
        let mut awaited = if has_sleepers { Awaited::Anyone } else { Awaited::Nobody };
        for peer in peers {
            if peer.life() == Peer::ANY.life() {
                awaited = Awaited::Anyone
            } else {
                list(peer.link())
            }
        }
        for state in self.transport.peers.states_mut() {
            if state.is_watched || !state.answers.is_empty() {
                list(state.peer.link());
            }
            // A thread that sleeps in a probe does not ask again until something happens.
            state.is_watched &= has_sleepers;
        }
        awaited
    }
}
