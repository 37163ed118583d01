//! The way in: hands each arrival to the part that it is for.

use tagwire_driver::context::{Awaited, Cause, Events, Header, Link};
use tagwire_driver::{Loan, Port, View};
use tagwire_os::likely;

use super::connection::access::is_wire_key;
use super::connection::{Connections, Pairs};
use super::job::Job;
use super::mq::{Arrival, Body, Discards, Mq};
use super::operation::Operation;
use super::rma::{RemoteAccess, Rma};
use super::transport::Transport;
use super::transport::peers::{Assembly, Flight};
use crate::header::{self, Channel, Packet, Rts};
use crate::{Address, Error, Kind, MAX_ARGUMENTS, MAX_HANDLERS, MAX_INJECT, Peer, Tag};

pub type Filter = Box<dyn Fn(Tag) -> bool + Send>;

/// The parts that arrivals act on. Each knows only those that are listed before it.
#[derive(Default)]
pub struct Parts {
    pub transport: Transport,
    pub mq: Mq,
    pub rma: Rma,
    pub connections: Connections,
    pub job: Option<Box<Job>>,
    /// Picks the messages that may wait for a receive.
    pub filter: Option<Filter>,
    pub discards: Discards,
    /// Packets that have come by PIO or eagerly, but for messages that met their receive at once.
    unmatched: u64,
    /// This poll's last arrival completed no receive, so nobody gains if the poll stops at it.
    pub(super) is_draining: bool,
    /// A poll has just found nothing, so no backlog lies behind the next arrival.
    pub(super) has_idled: bool,
}

impl Events for Parts {
    fn up(&mut self, link: Link, peer: Address) {
        self.transport.link_up(link, peer);
    }

    fn down(&mut self, link: Link, cause: Cause) {
        self.transport.end_link(link, cause);
    }

    fn awaited(&mut self, list: &mut impl FnMut(Link)) -> Awaited {
        self.list_awaited(list)
    }

    #[inline(always)]
    fn message(&mut self, link: Link, header: &Header, len: usize, first: View<'_>) {
        let packet @ Packet([a, b, c, d]) = Packet(*header);
        if !Port::is_local(link) && packet.kind() == header::MESSAGE {
            self.transport.peers.on(link).flight = Flight::Sending;
        }
        if !likely(packet.kind() == header::MESSAGE && first.len() == len && d == 0) {
            self.take_other(link, a, b, first, c, len, d);
        } else if !likely(self.mq.try_take(&mut self.transport, link, packet, first)) {
            self.take_whole(link, a, b, first, c);
        }
    }

    fn fragment(&mut self, link: Link, bytes: View<'_>) {
        let state = self.transport.peers.on(link);
        let peer = state.peer;
        self.is_draining = true;
        match std::mem::take(&mut state.assembly) {
            Assembly::Idle => {}
            Assembly::Matched(id, offset, len) => {
                if offset + bytes.len() < len {
                    state.assembly = Assembly::Matched(id, offset + bytes.len(), len);
                }
                Mq::continue_with(&mut self.transport, id, (offset, len), bytes);
            }
            Assembly::Gathered(packet, mut gathered, len) => {
                bytes.append_to(&mut gathered);
                if gathered.len() < len {
                    state.assembly = Assembly::Gathered(packet, gathered, len);
                } else if packet.kind() == header::MESSAGE {
                    // A receive may have been posted meanwhile.
                    let arrival = Arrival { bytes: gathered, ..self.arrival(peer, packet) };
                    self.offer(arrival);
                } else {
                    self.on_packet(peer, packet, gathered.as_slice().into());
                    self.transport.recycler.recycle(gathered);
                }
            }
        }
    }

    fn sent(&mut self, link: Link, cookie: u64, _part: Loan, whole: bool) {
        self.transport.transfer_ended(link, cookie, whole);
    }

    fn placed(&mut self, link: Link, cookie: u64, _part: Loan, whole: bool) {
        self.transport.transfer_ended(link, cookie, whole);
    }

    /// Looking at the next record could be a cache miss, which the program should not wait for.
    #[inline]
    fn is_satisfied(&self) -> bool {
        !self.mq.expects_more() && (self.has_idled || !self.is_draining)
    }
}

impl Parts {
    pub fn new(transport: Transport) -> Self {
        Self { transport, ..Self::default() }
    }

    /// Packets that have come by PIO or eagerly.
    pub fn received(&self) -> u64 {
        self.unmatched + self.mq.expected - self.mq.offered
    }

    pub fn pairs(&mut self) -> Pairs<'_> {
        Pairs {
            connections: &mut self.connections,
            mq: &mut self.mq,
            transport: &mut self.transport,
        }
    }

    /// [`take_in`](Self::take_in), compiled for a whole message that needs no answer.
    ///
    /// The header comes word by word, and no two side by side on the stack: a wide load of what was
    /// just stored singly stalls the core until all earlier stores are done.
    #[inline(never)]
    fn take_whole(&mut self, link: Link, a: u64, b: u64, bytes: View<'_>, c: u64) {
        self.take_in(link, Packet([a, b, c, 0]).with_kind(header::MESSAGE), bytes.len(), bytes);
    }

    #[inline(never)]
    #[allow(clippy::too_many_arguments)]
    fn take_other(
        &mut self,
        link: Link,
        a: u64,
        b: u64,
        first: View<'_>,
        c: u64,
        len: usize,
        d: u64,
    ) {
        self.take_in(link, Packet([a, b, c, d]), len, first);
    }

    #[inline(always)]
    fn take_in(
        &mut self,
        link: Link,
        packet @ Packet([a, b, c, d]): Packet,
        len: usize,
        first: View<'_>,
    ) {
        let state = self.transport.peers.on(link);
        let peer = state.peer;
        self.is_draining = true;
        if state.is_broken {
            return;
        }
        if packet.kind() == header::MESSAGE
            && self.mq.take(&mut self.transport, (peer, packet), len, first)
        {
            self.is_draining = false;
            return;
        }
        self.unmatched += 1;
        if packet.kind() != header::MESSAGE && first.len() == len {
            return self.on_packet(peer, packet, first);
        }
        if likely(first.len() == len && self.may_wait(packet)) {
            return self.mq.keep_whole(&mut self.transport, (peer, packet), first);
        }
        self.take_unmatched(link, Packet([a, b, c, d]), len, first);
    }

    #[inline(never)]
    fn take_unmatched(&mut self, link: Link, packet: Packet, len: usize, first: View<'_>) {
        let peer = self.transport.peers.on(link).peer;
        if packet.kind() == header::MESSAGE
            && self.pairs().draw_for(peer, packet)
            && self.mq.take(&mut self.transport, (peer, packet), len, first)
        {
            self.unmatched -= 1;
        } else if first.len() < len {
            let mut gathered = self.transport.recycler.take(len);
            first.append_to(&mut gathered);
            self.transport.peers.on(link).assembly = Assembly::Gathered(packet, gathered, len);
        } else if let Err(refusal) = self.admit(peer, packet) {
            self.arrival(peer, packet).discard(&mut self.transport, refusal);
        } else {
            self.mq.keep_whole(&mut self.transport, (peer, packet), first);
        }
    }

    /// Whether a message is sure to be [admitted](Self::admit).
    #[inline(always)]
    fn may_wait(&self, packet: Packet) -> bool {
        !self.transport.is_closing
            && self.discards.is_empty()
            && packet.channel().0 <= Channel::COLLECTIVE.0
            && self.filter.as_ref().is_none_or(|admits| admits(packet.tag()))
    }

    fn arrival(&mut self, peer: Peer, packet: Packet) -> Arrival {
        self.transport.done.events += 1;
        Arrival { peer, packet, sequence: self.transport.done.events, ..Arrival::default() }
    }

    /// Fails if a message that has found no receive may not wait for one, with what to tell its sender.
    pub(super) fn admit(&mut self, peer: Peer, packet: Packet) -> Result<(), Option<Error>> {
        if self.discards.accepts(packet.key(peer.address)) {
            Err(None)
        } else if self.transport.is_closing {
            Err(Some(Error::Closed))
        } else if !self.pairs().keeps(peer, packet) {
            Err(Some(Error::Withdrawn))
        } else if self.filter.as_ref().is_some_and(|admits| !admits(packet.tag())) {
            Err(Some(Error::Refused))
        } else {
            Ok(())
        }
    }

    fn offer(&mut self, arrival: Arrival) {
        self.pairs().draw_for(arrival.peer, arrival.packet);
        if let Some(arrival) = self.mq.offer(&mut self.transport, arrival) {
            match self.admit(arrival.peer, arrival.packet) {
                Ok(()) => self.mq.keep(&mut self.transport, arrival),
                Err(refusal) => arrival.discard(&mut self.transport, refusal),
            }
        }
    }

    #[inline(always)]
    fn on_packet(&mut self, peer: Peer, packet @ Packet([a, b, c, d]): Packet, payload: View<'_>) {
        let understood = match packet.kind() {
            header::REQUEST | header::REPLY => self.on_active(peer, packet, payload),
            _ => self.on_rarer_packet(peer, Packet([a, b, c, d]), payload),
        };
        if understood.is_none() {
            self.transport.end_link(peer.link(), Cause::Protocol);
        }
    }

    /// `None` if the packet breaks the protocol, as in all handlers of packets.
    #[inline(never)]
    fn on_rarer_packet(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Option<()> {
        let transport = &mut self.transport;
        match packet.kind() {
            header::RTS => self.on_rts(peer, packet, payload),
            header::CTS => transport.on_cts(peer, packet),
            header::WITHDRAWAL => transport.on_withdrawal(peer, packet),
            header::ACK => transport.on_ack(peer, packet),
            header::WRITE | header::WRITE_RTS | header::READ | header::ATOMIC => {
                self.on_access(peer, packet, payload)
            }
            header::READ_REPLY => transport.on_read_reply(peer, packet, payload),
            header::CONNECTION => self.pairs().on_handshake(peer, packet, payload),
            header::REFUSAL => {
                let send = Operation::new(
                    Kind::Send,
                    peer,
                    packet.with_kind(header::MESSAGE),
                    Loan::default(),
                );
                transport.note_refusal(peer, packet);
                transport.done.report_stray(send, Error::Refused);
                Some(())
            }
            header::ROSTER => {
                transport.done.has_work = true;
                self.job.as_mut().and_then(|job| job.on_packet(packet))
            }
            header::PARTING => transport.on_parting(peer, packet).map(|is_parting| {
                if is_parting {
                    self.mq.fetch_all_from(transport, peer);
                }
            }),
            _ => None,
        }
    }

    fn on_rts(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Option<()> {
        let [rts] = header::words(payload)?.map(Rts::from_word);
        // We may allocate for these of our own accord.
        let longest = if rts.is_promised {
            MAX_INJECT
        } else if rts.is_eager {
            tagwire_driver::context::MAX_EAGER
        } else {
            usize::MAX
        };
        packet.operation().filter(|_| rts.len <= longest)?;
        self.transport.peers.on(peer.link()).flight = Flight::Sending;
        let arrival = Arrival { body: Body::Announced(rts), ..self.arrival(peer, packet) };
        self.offer(arrival);
        Some(())
    }

    #[inline(always)]
    fn on_active(&mut self, peer: Peer, packet: Packet, bytes: View<'_>) -> Option<()> {
        let arguments = packet.detail() as usize;
        let is_valid = packet.subject() < MAX_HANDLERS as u64 && arguments <= MAX_ARGUMENTS;
        (is_valid && 8 * arguments <= bytes.len()).then_some(())?;
        self.transport.peers.on(peer.link()).flight = Flight::Sending;
        self.transport.done.inbox.push_message(peer, packet, bytes);
        if packet.kind() == header::REQUEST {
            self.transport.press_for_request(peer, bytes.len());
        }
        Some(())
    }

    fn on_access(&mut self, peer: Peer, packet: Packet, payload: View<'_>) -> Option<()> {
        let mut access = RemoteAccess::decode(packet, payload)?;
        self.transport.press_for_request(peer, access.answer_len());
        let key = packet.subject();
        let (vetted, pair) = match is_wire_key(key) && !self.rma.regions.contains_key(&key) {
            true => self.pairs().vet(peer, packet, access.needs()),
            false => (Ok(packet), None),
        };
        let served = vetted.and_then(|packet| {
            access.packet = packet;
            self.rma.serve(&mut self.transport, peer, access, pair.is_some())
        });
        if let Err(error) = served {
            self.transport.acknowledge(peer, packet, Some(error));
            // Nothing that was sent on its connection after it may be received.
            pair.into_iter().for_each(|id| self.pairs().refuse_access(id, error));
        }
        Some(())
    }
}
