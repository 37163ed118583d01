//! What the engine keeps for each peer.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Instant;

use tagwire_driver::context::{Cause, Link, Ticket};

use crate::arena::Id;
use crate::engine::flow::PeerFlow;
use crate::header::Packet;
use crate::{Address, Error, Peer};

/// For how many departed peers the cause is remembered.
const REMEMBERED: usize = 1024;

/// Counted across endpoints, so that one endpoint's peer never passes for another's.
static LIVES: AtomicU32 = AtomicU32::new(0);

/// Something that we owe a peer.
pub enum Answer {
    Packet(Packet, Vec<u8>),
    /// This many bytes of an operation's bulk data.
    Transfer(Id, Ticket, usize),
}

/// Where the rest of a link's current message goes.
#[derive(Default)]
pub enum Assembly {
    #[default]
    Idle,
    /// To a receive: this much has come, of this much.
    Matched(Id, usize, usize),
    /// To a vector, until it has this length.
    Gathered(Packet, Vec<u8>, usize),
}

/// Whether a peer on the network may hold sends for us that it has reported complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Flight {
    /// Nothing has come from it yet.
    #[default]
    Unknown,
    Sending,
    /// It has said that it holds none.
    Settled,
}

#[derive(Default)]
pub struct PeerState {
    pub is_up: bool,
    /// The link is about to be closed, and what else comes on it is ignored.
    pub is_broken: bool,
    pub is_pending: bool,
    pub flight: Flight,
    /// `Peer::ANY` while the link is unused.
    pub peer: Peer,
    /// Messages and remote accesses, in order, that the device or the peer has had no room for.
    pub backlog: VecDeque<Id>,
    /// These go ahead of the backlog, which may be waiting for what they lead to.
    pub answers: VecDeque<Answer>,
    /// Receives that wait for an entry in the device's table.
    pub expecting: VecDeque<Id>,
    pub assembly: Assembly,
    /// Reads and writes that have been sent and are not complete.
    pub accesses: usize,
    /// Its messages in the bounce buffer, and its unsent replies: all were reported complete.
    pub promised: usize,
    pub flow: PeerFlow,
    /// The flags that the device has.
    pub flags_sent: u8,
    /// We have asked it to take what was promised.
    pub was_asked: bool,
    /// The program has looked for it, or for its messages, without an operation.
    pub is_watched: bool,
    /// When a send first found the link still coming up.
    pub awaited_since: Option<Instant>,
}

impl PeerState {
    /// Moves the newest answer ahead of the transfers that have yet to start. A peer that is copying
    /// reads no packet, so behind them a CTS would make the two directions take turns.
    pub fn put_before_transfers(&mut self) {
        let mut at = self.answers.len().saturating_sub(1);
        while at > 0 && matches!(self.answers[at - 1], Answer::Transfer(..)) {
            self.answers.swap(at - 1, at);
            at -= 1;
        }
    }
}

/// What every message needs of its link.
#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Head {
    peer: Peer,
    /// The peer's connection if a message may go straight to the device, and otherwise zero.
    ready: u64,
}

#[derive(Default)]
pub struct Peers {
    heads: Vec<Head>,
    /// Boxed, since link numbers have gaps. A state stays for the next link with its number.
    by_link: Vec<Option<Box<PeerState>>>,
    by_address: HashMap<Address, Peer>,
    departed: VecDeque<(Peer, Cause)>,
}

impl Peers {
    pub fn count(&self) -> usize {
        self.by_address.len()
    }

    /// All links' numbers are below this.
    pub fn links(&self) -> usize {
        self.by_link.len()
    }

    /// The last connections that have ended, oldest first.
    pub fn departed(&self) -> &VecDeque<(Peer, Cause)> {
        &self.departed
    }

    /// The states of `peer`, or of everyone.
    pub fn states(&self, peer: Option<Peer>) -> impl Iterator<Item = &PeerState> {
        let used =
            self.by_link.iter().filter_map(Option::as_deref).filter(|it| it.peer != Peer::ANY);
        used.filter(move |state| peer.is_none_or(|peer| peer == state.peer))
    }

    pub fn states_mut(&mut self) -> impl Iterator<Item = &mut PeerState> {
        self.by_link.iter_mut().filter_map(Option::as_deref_mut).filter(|it| it.peer != Peer::ANY)
    }

    /// The state of a link that is in use.
    #[inline]
    pub fn at(&mut self, link: Link) -> Option<&mut PeerState> {
        self.slot(link).filter(|state| state.peer != Peer::ANY)
    }

    #[inline]
    fn slot(&mut self, link: Link) -> Option<&mut PeerState> {
        self.by_link.get_mut(link.0 as usize)?.as_deref_mut()
    }

    /// The state of a link that the device has named.
    #[inline]
    pub fn on(&mut self, link: Link) -> &mut PeerState {
        self.slot(link).expect("the link has come up")
    }

    /// The state of this very connection, if it lasts.
    #[inline]
    pub fn get(&mut self, peer: Peer) -> Option<&mut PeerState> {
        self.slot(peer.link()).filter(|state| state.peer.connection == peer.connection)
    }

    #[inline]
    pub fn is_ready(&self, peer: Peer) -> bool {
        self.heads.get(peer.link().0 as usize).is_some_and(|head| head.ready == peer.connection)
    }

    pub fn set_ready(&mut self, link: Link, is_ready: bool) {
        let head = &mut self.heads[link.0 as usize];
        head.ready = if is_ready { head.peer.connection } else { 0 };
    }

    /// Whether this very connection lasts.
    #[inline]
    pub fn has(&self, peer: Peer) -> bool {
        self.heads
            .get(peer.link().0 as usize)
            .is_some_and(|head| head.peer.connection == peer.connection)
    }

    /// The peer on a link that the device has named.
    #[inline]
    pub fn peer_on(&self, link: Link) -> &Peer {
        &self.heads[link.0 as usize].peer
    }

    pub fn find(&self, address: Address) -> Option<Peer> {
        self.by_address.get(&address).copied()
    }

    /// The last connection to `address`, if it has ended and is still remembered.
    pub fn find_departed(&self, address: Address) -> Option<Peer> {
        self.departed.iter().rev().map(|&(peer, _)| peer).find(|peer| peer.address == address)
    }

    /// The present connection to `peer`, which may have been made anew since the handle was.
    #[inline]
    pub fn current(&mut self, peer: Peer) -> Result<Peer, Error> {
        match self.get(peer) {
            Some(state) => Ok(state.peer),
            None => self.find(peer.address).ok_or_else(|| self.error(peer)),
        }
    }

    /// The state of that connection, for a caller who would want to hear soon of its end.
    pub fn watch(&mut self, peer: Peer) -> Result<&PeerState, Error> {
        let link = self.current(peer)?.link();
        let state = self.on(link);
        state.is_watched = true;
        Ok(state)
    }

    /// Why a connection ended.
    #[cold]
    pub fn error(&self, peer: Peer) -> Error {
        let departure = self
            .departed
            .iter()
            .rev()
            .find(|(other, _)| other.life() == peer.life() || *other == peer);
        Error::Peer {
            address: peer.address,
            cause: departure.map_or(Cause::Closed, |&(_, cause)| cause),
        }
    }

    /// Starts keeping state for a link, or learns its peer's true address.
    pub fn adopt(&mut self, link: Link, address: Address) -> Peer {
        let index = link.0 as usize;
        self.by_link.resize_with(self.by_link.len().max(index + 1), || None);
        self.heads.resize(self.by_link.len(), Head::default());
        let state = self.by_link[index].get_or_insert_default();
        if state.peer == Peer::ANY {
            // Neither zero nor the life of `Peer::ANY`.
            state.peer = Peer::new(address, link, LIVES.fetch_add(1, Relaxed) % (u32::MAX - 1) + 1);
        } else if state.peer.address.incarnation() == 0 {
            state.peer.address = address;
        }
        if state.peer.address.incarnation() != 0 {
            self.by_address.insert(state.peer.address, state.peer);
        }
        self.heads[index].peer = state.peer;
        state.peer
    }

    pub fn remove(&mut self, link: Link, cause: Cause) -> Option<PeerState> {
        let state = std::mem::take(self.at(link)?);
        self.heads[link.0 as usize] = Head::default();
        if self.find(state.peer.address).is_some_and(|peer| peer.link() == link) {
            self.by_address.remove(&state.peer.address);
        }
        if self.departed.len() == REMEMBERED {
            self.departed.pop_front();
        }
        self.departed.push_back((state.peer, cause));
        Some(state)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_passes_the_transfers_that_wait_but_no_other_answer() {
        let packet = |number| Answer::Packet(Packet::new(0, number, 0), Vec::new());
        let transfer = |number| Answer::Transfer(Id::NONE, Ticket([number, 0]), 1);
        let answers = [transfer(0), packet(1), transfer(2), transfer(3), packet(4)].into();
        let mut state = PeerState { answers, ..PeerState::default() };
        state.put_before_transfers();
        let numbers = state.answers.iter().map(|answer| match answer {
            Answer::Packet(packet, _) => packet.subject(),
            Answer::Transfer(_, Ticket([number, _]), _) => *number,
        });
        assert_eq!(Vec::from_iter(numbers), [0, 1, 4, 2, 3]);
    }
}
