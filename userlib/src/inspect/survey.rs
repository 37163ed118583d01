//! Makes a snapshot, in steps that each hold the lock only briefly.
//!
//! An endpoint whose tables fit one step is seen at one instant. A larger one may change meanwhile.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use tagwire_driver::DeviceKind;

use super::snapshot::*;
use super::tally::{ROWS, Tally, near_misses};
use crate::engine::Engine;
use crate::engine::report::{Item, PeerItem, REQUEST_BUDGET, stream_name};
use crate::engine::waiters::Waiter;
use crate::shared::Shared;
use crate::{Address, Cause, DeviceStats, Stats};

/// The slots of each table that one step reads.
const SLOTS: usize = 2048;
const FORMER_PEERS: usize = 8;

#[derive(Default)]
pub struct Survey {
    /// The endpoint's rank, and each rank's address.
    world: Option<(usize, Arc<[Address]>)>,
    pub is_done: bool,
    next_slot: usize,
    snapshot: Snapshot,
    peers: Vec<PeerItem>,
    former_peers: Vec<(Address, Cause)>,
    threads: Vec<(Waiter, String, Option<Item>)>,
    receives: Tally,
    messages: Tally,
    pending: Tally,
}

impl Survey {
    pub fn step(&mut self, shared: &Shared, opened: Instant, is_local: bool) {
        let slots = self.next_slot..self.next_slot + SLOTS;
        self.next_slot = slots.end;
        let piece = shared.look_as_helper(|engine| {
            if slots.start == 0 {
                self.snapshot.seconds = opened.elapsed().as_secs_f64();
                self.read_outline(engine, is_local);
            }
            engine.report(slots)
        });
        piece.receives.into_iter().for_each(|(item, count)| self.receives.add(item, count));
        piece.messages.into_iter().for_each(|item| self.messages.add(item, 1));
        piece.pending.into_iter().for_each(|item| self.pending.add(item, 1));
        self.snapshot.finished += piece.finished;
        self.snapshot.peers.total += piece.peers.len();
        self.peers.extend(piece.peers);
        // Those in trouble come first.
        self.peers.sort_by_key(|it| it.is_up && it.backlog == 0 && it.theirs.or(it.ours).is_none());
        self.peers.truncate(ROWS);
        self.is_done = piece.is_last;
    }

    /// All that does not grow with the tables.
    fn read_outline(&mut self, engine: &mut Engine, is_local: bool) {
        let waiters = Vec::from_iter(engine.waiters.iter().take(ROWS).map(|(_, &waiter)| waiter));
        for waiter in waiters {
            let (words, item) = engine.report_wait(waiter.what);
            self.threads.push((waiter, words, item));
        }
        let job = engine.parts.job.as_ref().filter(|job| !job.addresses.is_empty());
        self.world = job.map(|job| (job.roster.own as usize, Arc::clone(&job.addresses)));
        let (snapshot, transport) = (&mut self.snapshot, &engine.parts.transport);
        snapshot.threads.total = engine.waiters.len();

        let departed = transport.peers.departed();
        snapshot.former_peers.total = departed.len();
        let latest = departed.iter().rev().take(FORMER_PEERS);
        self.former_peers.extend(latest.map(|&(peer, cause)| (peer.address, cause)));

        let device = engine.port.device();
        let is_beside_emu = is_local && device.kind != DeviceKind::Emu;
        snapshot.devices.extend(is_beside_emu.then(|| "emu".into()));
        snapshot.devices.push(device.to_string());
        snapshot.refers_to = engine.parts.connections.manager.referral.map(|it| it.to_string());
        snapshot.state = match (transport.is_closed, transport.is_closing) {
            (true, _) => "closed".into(),
            (false, true) => "closing".into(),
            (false, false) => "open".into(),
        };

        let (stats, limits) = (engine.stats(), transport.flow.limits);
        snapshot.counters = counters(&stats);
        snapshot.budgets = Budgets {
            unexpected_bytes: Budget { used: stats.unexpected_bytes, limit: limits.unexpected },
            announcements: Budget { used: stats.announcements, limit: limits.announcements },
            spill_bytes: Budget { used: stats.spilled_bytes, limit: limits.spill },
            request_bytes: Budget { used: transport.done.requests(), limit: REQUEST_BUDGET },
        };
    }

    pub fn finish(self, shared: &Shared, is_polled: bool) -> Snapshot {
        let world = self.world;
        let ranks = Ranks(world.iter().flat_map(|(_, all)| all.iter().copied().zip(0..)).collect());
        let awaited = Vec::from_iter(self.threads.iter().filter_map(|&(_, _, item)| item));
        let hints =
            near_misses(&self.receives, &awaited, &self.messages).into_iter().map(|it| Hint {
                receive: ranks.entry(it.receive, 1),
                message: ranks.entry(it.message, 1),
                differing: it.differing,
            });
        let peers = self.peers.into_iter().map(|it| PeerEntry {
            peer: ranks.party(it.address),
            through: if it.is_local { "emu" } else { "network" }.into(),
            state: if it.is_up { "connected" } else { "connecting" }.into(),
            backlog: it.backlog,
            held_here: it.theirs.map(Into::into),
            held_there: it.ours.map(Into::into),
        });
        let former_peers = self.former_peers.into_iter().map(|(address, cause)| FormerPeer {
            peer: ranks.party(address),
            cause: cause.to_string(),
        });
        let threads = self.threads.into_iter().map(|(waiter, waits_for, item)| Thread {
            id: waiter.thread,
            name: None,
            seconds: waiter.since.elapsed().as_secs_f64(),
            waits_for,
            subject: item.map(|item| ranks.entry(item, 1)),
        });
        Snapshot {
            address: shared.address.to_string(),
            rank: world.as_ref().map(|&(rank, _)| rank),
            size: world.as_ref().map(|(_, all)| all.len()),
            is_polled,
            peers: List::of(self.snapshot.peers.total, peers.collect()),
            former_peers: List::of(self.snapshot.former_peers.total, former_peers.collect()),
            receives: ranks.list(&self.receives),
            messages: ranks.list(&self.messages),
            pending: ranks.list(&self.pending),
            threads: List::of(self.snapshot.threads.total, threads.collect()),
            hints: hints.collect(),
            ..self.snapshot
        }
    }
}

fn counters(stats: &Stats) -> Counters {
    let sum = |count: fn(&DeviceStats) -> u64| count(&stats.local) + count(&stats.network);
    Counters {
        sent_packets: sum(|it| it.pio.messages + it.eager.messages),
        sent_bytes: sum(|it| it.pio.bytes + it.eager.bytes + it.rendezvous.bytes),
        received_packets: stats.received,
        received_bytes: stats.expected.bytes + stats.unexpected.bytes,
        retransmitted: sum(|it| it.retransmitted),
        dropped_corrupt: sum(|it| it.dropped_corrupt),
        dropped_foreign: sum(|it| it.dropped_foreign),
        dropped_duplicate: sum(|it| it.dropped_duplicate),
        dropped_for_room: sum(|it| it.dropped_for_room),
    }
}

struct Ranks(HashMap<Address, usize>);

impl Ranks {
    fn party(&self, address: Address) -> Party {
        Party { address: address.to_string(), rank: self.0.get(&address).copied() }
    }

    fn entry(&self, item: Item, count: usize) -> Entry {
        Entry {
            count,
            kind: item.kind.into(),
            peer: item.peer.map(|address| self.party(address)),
            stream: item.channel.map(stream_name),
            tag: item.tag.map(Into::into),
            mask: item.mask.map(Into::into),
            size: item.size,
            state: item.state.map(Into::into),
        }
    }

    fn list(&self, tally: &Tally) -> List<Entry> {
        let rows =
            Vec::from_iter(tally.rows().into_iter().map(|(it, count)| self.entry(it, count)));
        let shown: usize = rows.iter().map(|row| row.count).sum();
        List { total: tally.total, omitted: tally.total - shown, rows }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::{LONGEST_ANSWER, socket::encode};
    use crate::{Endpoint, Match, Tag};

    fn answer(endpoint: &Endpoint) -> Vec<u8> {
        let mut survey = Survey::default();
        while !survey.is_done {
            survey.step(&endpoint.shared, Instant::now(), true);
        }
        encode(&survey.finish(&endpoint.shared, false))
    }

    #[test]
    fn every_list_could_be_full_and_the_answer_would_still_fit() {
        let endpoint = Endpoint::open().unwrap();
        let peer = endpoint.connect(endpoint.address()).unwrap();
        let wanted = |low| Match::tag(Tag { low, high: u32::MAX }).from_peer(peer);
        let _receives = Vec::from_iter((0..99).map(|low| endpoint.irecv(wanted(low), vec![])));
        // There are six lists, and the hints make half of one.
        assert!(7 * answer(&endpoint).len() < LONGEST_ANSWER * 3 / 4);
    }
}
