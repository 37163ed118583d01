//! The thread that moves packets between the clients' rings and the NIC.

use std::os::fd::AsFd;

use tagwire_os::{Fixed, Poller};

use super::orders::Shared;
use super::round::Round;
use crate::frame::Frame;
use crate::net::carrier::Datagram;
use crate::net::carrier::ethernet::interface::Interface;
use crate::net::carrier::ethernet::port::ReceiveBatch;
use crate::net::carrier::ethernet::service::ring::{self, Broken, Consumer};
use crate::net::carrier::ethernet::service::rings::{self, TRANSMIT};
use crate::{Error, Locator};

/// A turn ends after this many packets, or bytes.
const QUANTUM: (usize, usize) = (32, 48 << 10);

/// The most clients of one user that are looked at for one turn.
const LOOKS: usize = 64;

/// After this many sweeps without room in the NIC, as when its link is down, packets for it are
/// dropped. They would hold up those between clients, and make the service seem stopped.
const FULL_SWEEPS: u32 = 50;

/// How many sweeps a client that has hung up has, for the NIC to take its last packets.
const LAST_SWEEPS: u32 = 100;

/// The service's end of a transmit ring.
#[derive(Debug)]
struct Inlet {
    port: u16,
    shared: Shared,
    memory: Fixed<TRANSMIT>,
    consumer: Consumer<TRANSMIT>,
    /// Whether it is in the round. If not, it rings its doorbell for its next packet.
    is_polled: bool,
    has_sent: bool,
    /// Once it has hung up, how many more sweeps it has.
    sweeps_left: Option<u32>,
}

/// The clients, by their slots.
#[derive(Debug, Default)]
pub struct Forwarder {
    inlets: Vec<Option<Inlet>>,
    round: Round,
    /// Since the NIC first had no room, if it has had none since: how many sweeps there have been.
    full_for: Option<u32>,
    /// Those that had hung up and have been let go, until the caller takes them.
    pub closed: Vec<usize>,
    batch: ReceiveBatch,
    lent: Vec<Frame>,
    copy: Vec<u8>,
}

impl Forwarder {
    /// Gives each user a turn, and empties the NIC as often. Tells whether a packet moved.
    #[inline]
    pub fn forward(&mut self, interface: &mut Interface, poller: &Poller) -> Result<bool, Error> {
        let mut has_moved = false;
        'round: for _ in 0..self.round.users() {
            for _ in 0..self.round.clients().len().min(LOOKS) {
                let slot = self.round.clients()[0];
                match self.transmit(interface, slot) {
                    Ok(Turn::Idle) => self.round.clients().rotate_left(1),
                    // It keeps its place, or those after a greedy one would always find the NIC full.
                    Ok(Turn::Blocked) => break 'round,
                    Ok(Turn::Sent) => {
                        has_moved = true;
                        self.round.clients().rotate_left(1);
                        self.receive(interface)?;
                        break;
                    }
                    Err(Broken) => {
                        log!(WARN, "a client has overwritten its ring, and is cut off");
                        self.unplug(interface, poller, slot);
                        break 'round;
                    }
                }
            }
            self.round.next_user();
        }
        Ok(has_moved || self.receive(interface)?)
    }

    #[inline]
    fn receive(&mut self, interface: &mut Interface) -> Result<bool, Error> {
        interface.collect(Interface::SERVICE_PORT, &mut self.batch)?;
        self.batch.deliver(|_| {});
        Ok(interface.clients.flush())
    }

    #[inline]
    fn transmit(&mut self, interface: &mut Interface, slot: usize) -> Result<Turn, Broken> {
        let Some(inlet) = &mut self.inlets[slot] else { return Ok(Turn::Idle) };
        let (memory, port) = (inlet.memory.region(), inlet.port);
        if !inlet.consumer.refresh(memory) {
            return Ok(Turn::Idle);
        }
        let (mut turn, mut bytes) = (Ok(Turn::Blocked), 0);
        for _ in 0..QUANTUM.0 {
            let record = match inlet.consumer.peek(memory) {
                Ok(Some(record)) => record,
                Ok(None) => break,
                Err(broken) => {
                    turn = Err(broken);
                    break;
                }
            };
            // The payload is copied once and never looked at, so the client may go on changing it.
            let payload = memory.slice(record.payload, record.len).view();
            bytes += record.len;
            if let Some(mut frame) = interface.lend(port, record.peer, record.len) {
                let start = frame.len() - record.len;
                payload.copy_to(&mut frame[start..]);
                self.lent.push(frame);
                self.full_for = None;
            } else {
                self.copy.clear();
                payload.append_to(&mut self.copy);
                let datagram = Datagram { to: record.peer, payload: &self.copy };
                if interface.is_client(record.peer) {
                    interface.loop_back(port, &datagram);
                } else if interface.send(port, &mut self.lent, &[datagram]) == 0
                    && *self.full_for.get_or_insert(0) < FULL_SWEEPS
                {
                    break;
                } else {
                    // One that has no known way can take as long as a whole turn of others.
                    bytes = QUANTUM.1;
                }
            }
            inlet.consumer.pop(record);
            (inlet.has_sent, turn) = (true, Ok(Turn::Sent));
            if bytes >= QUANTUM.1 {
                break;
            }
        }
        interface.send(port, &mut self.lent, &[]);
        inlet.consumer.release(memory);
        match turn {
            // It waits for its own kernel socket, and the others need not.
            Ok(Turn::Blocked) if interface.has_room() => Ok(Turn::Idle),
            turn => turn,
        }
    }

    /// Answers a doorbell.
    pub fn wake(&mut self, slot: usize) {
        if let Some(Some(inlet)) = self.inlets.get_mut(slot)
            && !std::mem::replace(&mut inlet.is_polled, true)
        {
            ring::wake_up(inlet.memory.region());
            self.round.push(inlet.shared.user, slot);
        }
    }

    /// Stops polling the clients that have nothing to send, if they have sent nothing since the
    /// last sweep or `is_thorough`. Lets go of those that have hung up. Tells whether any are left.
    pub fn sweep(&mut self, interface: &mut Interface, poller: &Poller, is_thorough: bool) -> bool {
        self.full_for = self.full_for.map(|sweeps| sweeps.saturating_add(1));
        let mut done = Vec::new();
        self.round.retain(|slot| {
            let Some(inlet) = &mut self.inlets[slot] else { return false };
            let memory = inlet.memory.region();
            if let Some(left) = &mut inlet.sweeps_left {
                *left -= 1;
                if *left == 0 || !inlet.consumer.refresh(memory) {
                    done.push(slot);
                }
            } else if !std::mem::take(&mut inlet.has_sent) || is_thorough {
                ring::fall_asleep(memory);
                inlet.is_polled = inlet.consumer.refresh(memory);
            }
            inlet.is_polled
        });
        done.into_iter().for_each(|slot| self.unplug(interface, poller, slot));
        self.round.users() > 0
    }

    /// Gives `port` to a client.
    pub fn open(
        &mut self,
        interface: &mut Interface,
        poller: &Poller,
        (slot, port): (usize, u16),
        shared: Shared,
    ) -> Result<(), Error> {
        // Its last owner has given up the claim, though we may not have heard yet.
        if let Some(earlier) = interface.clients.slot_of(port) {
            let _ = self.transmit(interface, earlier);
            self.unplug(interface, poller, earlier);
        }
        let (memory, inbound) = rings::split(&shared.memory).expect("the service made the file");
        poller.add_edge(&shared.doorbell, slot as u64)?;
        interface.open_for_client(port).inspect_err(|_| {
            poller.remove(shared.doorbell.as_fd());
        })?;
        let local = Locator::new(interface.address().ip(), port);
        interface.clients.insert(local, slot, inbound, shared.channel.clone());
        ring::fall_asleep(memory.region());
        if self.inlets.len() <= slot {
            self.inlets.resize_with(slot + 1, || None);
        }
        let (consumer, [is_polled, has_sent]) = (Consumer::default(), [false; 2]);
        self.inlets[slot] =
            Some(Inlet { port, shared, memory, consumer, is_polled, has_sent, sweeps_left: None });
        Ok(())
    }

    /// A client has hung up. What it left in its ring, such as its goodbyes, is still sent.
    pub fn close(&mut self, slot: usize) {
        match &mut self.inlets[slot] {
            Some(inlet) => inlet.sweeps_left = Some(LAST_SWEEPS),
            None => self.closed.push(slot),
        }
        self.wake(slot);
    }

    fn unplug(&mut self, interface: &mut Interface, poller: &Poller, slot: usize) {
        let Some(inlet) = self.inlets[slot].take() else { return };
        self.round.retain(|polled| polled != slot);
        interface.clients.remove(inlet.port);
        interface.close_for_client(inlet.port);
        poller.remove(inlet.shared.doorbell.as_fd());
        match inlet.sweeps_left {
            Some(_) => self.closed.push(slot),
            // The other thread hears that too, and has it closed.
            None => inlet.shared.channel.hang_up(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Turn {
    Idle,
    /// The NIC had no room for its first packet.
    Blocked,
    Sent,
}
