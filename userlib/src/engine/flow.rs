//! Flow control: keeps what peers can make us hold within bounds.
//!
//! Refusing to read a link would also hold up the answers and bulk data behind the refused
//! packet. So we read on, and raise backpressure flags for the sender instead. They ride on credit,
//! so at most one window of messages arrives against them.

use super::recycler;
use crate::config::Limits;

/// Send only an RTS for each message, and keep its payload.
pub const ANNOUNCE: u8 = 1;
/// Send no more messages.
pub const STOP: u8 = 2;
/// Send no more active messages, reads or writes.
pub const HOLD_REQUESTS: u8 = 4;
/// No backpressure, but it travels with the flags: we hold sends for the peer that were reported
/// complete. If we die, this tells it that messages are lost.
pub const HOLDING: u8 = 8;

/// What a waiting message takes besides its payload: its entry, its links and its share of a hash table.
pub const OVERHEAD: usize = 160;
/// What unhandled requests may take, and what each peer may be owed. Each request can grow into a
/// full reply, so this is kept small.
pub const REQUEST_BUDGET: usize = 512 << 10;
/// What peers that are closing may leave beyond the budgets, all together.
const PARTING_ROOM: usize = 256 << 20;
/// More than any device's window. A peer that sends this much against a flag is ignoring it.
const OVERRUN: usize = 256 << 20;
/// How far a load grows between two looks at the memory that is left.
const STEP: usize = 1 << 20;
/// What must be left then, besides as much again as the load, as its tables grow by doubling.
const HEADROOM: usize = 32 << 20;

/// What a waiting message with this payload counts for in a budget.
#[inline]
pub fn cost(len: usize) -> usize {
    OVERHEAD + recycler::capacity(len)
}

/// The same for one that has an operation of its own, as in the bounce buffer.
pub fn operation_cost(len: usize) -> usize {
    OVERHEAD / 2 + cost(len)
}

/// Stops a load from growing before memory runs out, since a failed allocation would abort.
#[derive(Debug, Default)]
struct Headroom {
    /// The load at which enough memory was last seen to be left.
    seen_at: usize,
    is_short: bool,
}

impl Headroom {
    /// Whether a load of this many bytes may grow.
    fn allows(&mut self, load: usize) -> bool {
        if !self.is_short_at(load) {
            self.is_short = false;
            if load > self.seen_at + STEP {
                self.look(load);
            }
        }
        !self.is_short
    }

    fn is_short_at(&self, load: usize) -> bool {
        self.is_short && load > self.seen_at / 2
    }

    #[cold]
    fn look(&mut self, load: usize) {
        let mut room = Vec::<u8>::new();
        self.is_short = room.try_reserve_exact(HEADROOM + load).is_err();
        std::hint::black_box(room);
        if !self.is_short {
            self.seen_at = load;
        }
    }
}

/// The backpressure on one peer.
#[derive(Debug, Default)]
pub struct PeerFlow {
    /// What its unsent answers and unfinished accesses take, and whether that holds its requests.
    pub owed: usize,
    is_held: bool,
    /// It is closing, and may hand over what it holds whatever the budgets say.
    pub is_parting: bool,
    /// The flags that the endpoint's loads call for.
    flags: u8,
    /// What it has sent against them.
    overrun: usize,
}

impl PeerFlow {
    /// The flags that we want the peer to see.
    pub fn flags(&self) -> u8 {
        let held = if self.is_held { HOLD_REQUESTS } else { 0 };
        held | if self.is_parting { 0 } else { self.flags }
    }

    pub fn is_flagged(&self) -> bool {
        self.flags != 0
    }

    /// This counts for each peer apart, or one that has stopped would hold everybody's requests.
    fn is_owed_too_much(&self) -> bool {
        self.owed > REQUEST_BUDGET / 8 * if self.is_held { 6 } else { 7 }
    }

    /// Takes `cost` off what it is owed, and tells whether that lets it go on.
    pub fn repay(&mut self, cost: usize) -> bool {
        self.owed -= cost;
        let is_freed = self.is_held && !self.is_owed_too_much();
        if is_freed {
            (self.is_held, self.overrun) = (false, 0);
        }
        is_freed
    }

    /// Keeps only the flags that are still `raised`.
    pub fn lower_to(&mut self, raised: u8) {
        (self.flags, self.overrun) = (self.flags & raised, 0);
    }
}

/// The peer goes on sending against its flags.
#[derive(Debug, PartialEq, Eq)]
pub struct Overrun;

/// The endpoint's loads, and the flags that they call for. Methods take `requests`, the load of
/// the active messages and reports of writes that the program has not read.
#[derive(Debug, Default)]
pub struct FlowControl {
    pub limits: Limits,
    /// The longest message that both limits let go by PIO.
    pub longest_pio: usize,
    pub unexpected_bytes: usize,
    pub announcements: usize,
    /// What the bounce buffer holds, with overheads.
    pub bounced_bytes: usize,
    /// The flags that some peer has been given.
    pub raised: u8,
    /// Up to this many unexpected bytes there is nothing to look at.
    calm_until: usize,
    unexpected_room: Headroom,
    bounce_room: Headroom,
}

impl FlowControl {
    pub fn new(limits: Limits) -> Self {
        Self { limits, longest_pio: limits.pio.min(limits.eager), ..Self::default() }
    }

    pub fn set_eager_limit(&mut self, bytes: usize) {
        (self.limits.eager, self.longest_pio) = (bytes, self.limits.pio.min(bytes));
    }

    /// The memory that messages without a receive take.
    fn unmatched(&self) -> usize {
        self.unexpected_bytes + self.announcements * OVERHEAD
    }

    /// The flags that are called for. One that is raised is lowered only well below its mark.
    fn due(&self, requests: usize) -> u8 {
        let eighths = |flag: u8| if self.raised & flag == 0 { 7 } else { 6 };
        [
            (ANNOUNCE, self.unexpected_bytes > self.limits.unexpected / 8 * eighths(ANNOUNCE)),
            (ANNOUNCE | STOP, self.unexpected_room.is_short_at(self.unmatched())),
            (STOP, self.announcements >= self.limits.announcements),
            (HOLD_REQUESTS, requests > REQUEST_BUDGET / 8 * eighths(HOLD_REQUESTS)),
        ]
        .into_iter()
        .fold(0, |flags, (flag, on)| if on { flags | flag } else { flags })
    }

    /// Whether another unexpected message needs no [`press`](Self::press).
    #[inline]
    pub fn is_calm(&self) -> bool {
        self.unexpected_bytes <= self.calm_until
    }

    /// The same for another request.
    #[inline]
    pub fn is_calm_for(peer: &PeerFlow, requests: usize) -> bool {
        requests.max(peer.owed) <= REQUEST_BUDGET / 2
    }

    /// Whether a thread must run the inbox before it makes another request. Nothing else holds
    /// replies back.
    #[inline]
    pub fn is_swamped(requests: usize) -> bool {
        requests > 2 * REQUEST_BUDGET
    }

    /// Call when `peer` has added `len` bytes to the load that `flag` limits.
    pub fn press(
        &mut self,
        peer: &mut PeerFlow,
        flag: u8,
        len: usize,
        requests: usize,
    ) -> Result<(), Overrun> {
        let has_memory = self.unexpected_room.allows(self.unmatched());
        let next_look = if has_memory { self.unexpected_room.seen_at + STEP } else { 0 };
        self.calm_until = next_look.min(self.limits.unexpected / 2);
        if peer.flags() & flag != 0 {
            peer.overrun += cost(len);
        }
        let due = self.due(requests) & flag;
        (peer.flags, self.raised) = (peer.flags | due, self.raised | due);
        peer.is_held |= flag == HOLD_REQUESTS && peer.is_owed_too_much();
        peer.is_parting &= self.has_parting_room(requests);
        if peer.overrun > OVERRUN { Err(Overrun) } else { Ok(()) }
    }

    /// Call when a load has shrunk. Tells whether a flag has been lowered.
    #[inline]
    pub fn ease(&mut self, requests: usize) -> bool {
        let before = self.raised;
        if before != 0 {
            self.raised &= self.due(requests);
        }
        self.raised != before
    }

    /// Whether an announced message of `len` bytes may be fetched ahead of its receive.
    pub fn has_room_to_fetch(&mut self, len: usize) -> bool {
        self.unexpected_bytes + operation_cost(len) <= self.limits.unexpected / 8 * 7
            && self.unexpected_room.allows(self.unmatched())
    }

    /// Whether a peer that is closing may leave more here.
    pub fn has_parting_room(&mut self, requests: usize) -> bool {
        self.unexpected_bytes + requests < self.limits.unexpected.saturating_add(PARTING_ROOM)
            && self.unexpected_room.allows(self.unmatched() + requests)
    }

    /// Whether the bounce buffer takes another `len` bytes.
    pub fn has_bounce_room(&mut self, len: usize) -> bool {
        let load = self.bounced_bytes + operation_cost(len);
        load <= self.limits.spill && self.bounce_room.allows(load)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(unexpected_bytes: usize) -> (FlowControl, PeerFlow) {
        let limits = Limits { unexpected: 8000, ..Limits::default() };
        (FlowControl { unexpected_bytes, ..FlowControl::new(limits) }, PeerFlow::default())
    }

    #[test]
    fn a_flag_rises_at_seven_eighths_and_falls_at_six() {
        for (bytes, flags) in [(7000, 0), (7001, ANNOUNCE)] {
            let (mut flow, mut peer) = loaded(bytes);
            flow.press(&mut peer, ANNOUNCE, 0, 0).unwrap();
            assert_eq!((peer.flags(), flow.is_calm()), (flags, false));
            flow.unexpected_bytes = 6001;
            assert!(!flow.ease(0));
            flow.unexpected_bytes = 6000;
            assert_eq!(flow.ease(0), flags != 0);
        }
    }

    #[test]
    fn a_parting_peer_passes_the_budget_but_not_the_room_beyond_it() {
        for (bytes, flags) in [(PARTING_ROOM, 0), (PARTING_ROOM + 8000, ANNOUNCE)] {
            let (mut flow, mut peer) = loaded(bytes);
            peer.is_parting = true;
            flow.press(&mut peer, ANNOUNCE, 0, 0).unwrap();
            assert_eq!(peer.flags(), flags);
        }
    }

    #[test]
    fn a_peer_that_ignores_its_flag_is_found_out() {
        let (mut flow, mut peer) = loaded(8000);
        let taken = (0..).take_while(|_| flow.press(&mut peer, ANNOUNCE, 1 << 16, 0).is_ok());
        assert_eq!(taken.count(), OVERRUN / cost(1 << 16) + 1);
    }
}
