//! The way from a port's number to its client's receive ring.

use std::collections::BTreeSet;
use std::sync::Arc;

use tagwire_os::{Channel, Fixed};

use crate::Locator;
use crate::net::carrier::ethernet::service::ring::{self, MAX_PAYLOAD, Producer};
use crate::net::carrier::ethernet::service::rings::{self, RECEIVE};
use crate::net::carrier::hints::Fate;
use crate::net::carrier::{Ecn, MAX_QUOTE};

/// The part of a ring that other clients, who are faster than any wire, must leave to the network.
const FOR_THE_NETWORK: u64 = RECEIVE as u64 / 4;

#[derive(Debug)]
struct Outlet {
    local: Locator,
    slot: usize,
    memory: Fixed<RECEIVE>,
    producer: Producer<RECEIVE>,
    channel: Arc<Channel>,
    is_touched: bool,
}

/// The ports of other processes. It is empty unless the NIC is served.
#[derive(Debug, Default)]
pub struct Clients {
    /// By port, so that a packet costs the same however many there are.
    outlets: Vec<Option<Box<Outlet>>>,
    /// The ports that have been given something since the last flush.
    touched: Vec<u16>,
    /// Ports whose owners have not come back from an earlier service yet. To refuse their packets
    /// would tell their peers that they are dead.
    pub(super) kept: BTreeSet<u16>,
}

impl Clients {
    pub(super) fn insert(
        &mut self,
        local: Locator,
        slot: usize,
        memory: Fixed<RECEIVE>,
        channel: Arc<Channel>,
    ) {
        self.outlets.resize_with(1 << 16, || None);
        let outlet = Outlet {
            local,
            slot,
            memory,
            producer: Producer::default(),
            channel,
            is_touched: false,
        };
        self.outlets[usize::from(local.port())] = Some(Box::new(outlet));
    }

    pub fn slot_of(&self, port: u16) -> Option<usize> {
        Some(self.outlets.get(usize::from(port))?.as_ref()?.slot)
    }

    pub(super) fn remove(&mut self, port: u16) {
        self.outlets[usize::from(port)] = None;
    }

    /// Gives `port` a payload, which is lost if its ring is full. Tells whether it has an owner.
    #[inline]
    pub fn post(&mut self, port: u16, (from, ecn): (Locator, Ecn), payload: &[u8]) -> bool {
        self.push(port, from, rings::payload_note(ecn), payload) || self.kept.contains(&port)
    }

    /// Tells `port` what became of a payload that it sent.
    pub fn hint(&mut self, port: u16, fate: Fate, to: Locator, payload: &[u8]) {
        self.push(port, to, rings::hint_note(fate), &payload[..payload.len().min(MAX_QUOTE)]);
    }

    #[inline(always)]
    fn push(&mut self, port: u16, peer: Locator, note: u32, bytes: &[u8]) -> bool {
        let Some(Some(outlet)) = self.outlets.get_mut(usize::from(port)) else { return false };
        let (memory, is_local) = (outlet.memory.region(), peer.shares_host_with(outlet.local));
        if bytes.len() <= MAX_PAYLOAD
            && (!is_local || outlet.producer.has_room(memory, FOR_THE_NETWORK))
        {
            outlet.producer.push(memory, peer, note, bytes.into());
        }
        if !std::mem::replace(&mut outlet.is_touched, true) {
            self.touched.push(port);
        }
        true
    }

    /// Shows the clients what they were given, and wakes those that sleep. Tells whether there was any.
    #[inline]
    pub(super) fn flush(&mut self) -> bool {
        if self.touched.is_empty() {
            return false;
        }
        for outlet in self.touched.iter().flat_map(|&port| &self.outlets[usize::from(port)]) {
            outlet.producer.publish(outlet.memory.region());
        }
        for port in self.touched.drain(..) {
            let Some(outlet) = &mut self.outlets[usize::from(port)] else { continue };
            outlet.is_touched = false;
            if ring::take_sleeper(outlet.memory.region()) {
                // It fails if the socket is full of such calls, or the sleeper is dead.
                let _ = outlet.channel.send(&[0], &[]);
            }
        }
        true
    }
}
