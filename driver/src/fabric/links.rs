//! Links coming and going.

use rustix::io::Errno;
use tagwire_hw_emu::fabric::VERSION;
use tagwire_hw_emu::fabric::registers::{CONTEXTS, Status, context, control};

use super::FabricNic;
use super::link::{LinkState, Phase};
use super::names;
use crate::bus::Bus;
use crate::context::{Cause, Events, Link};
use crate::{Address, Loan, OsError};

/// More than a poll's worth of link changes waits for the next poll.
const CHANGES_PER_POLL: usize = 256;

pub fn host_error(action: &'static str, errno: u16) -> OsError {
    OsError::new(action, Errno::from_raw_os_error(errno.clamp(1, 4095).into()))
}

/// Why a context with this status is not working.
pub fn cause_of(status: u64) -> Option<Cause> {
    match Status::from_bits(status) {
        Status::Calling | Status::Up => None,
        Status::Closed => Some(Cause::Closed),
        Status::NoAnswer => Some(Cause::NotOnThisHost),
        Status::OtherUser => Some(Cause::OtherUser),
        Status::Version(theirs) => Some(Cause::Version { ours: VERSION, theirs }),
        Status::Violation => Some(Cause::Protocol),
        Status::Idle | Status::Closing | Status::Fault => Some(Cause::Device),
        Status::Host(errno) if i32::from(errno) == Errno::CONNREFUSED.raw_os_error() => {
            let action = "link to a peer that is out of descriptors, memory or contexts";
            Some(Cause::Os(host_error(action, errno)))
        }
        Status::Host(errno) => Some(Cause::Os(host_error("set up a local link", errno))),
    }
}

impl<B: Bus> FabricNic<B> {
    pub(super) fn link_to(&mut self, peer: Address) -> Result<Link, Cause> {
        let is_for_peer = |state: &LinkState| {
            let any_life = peer.incarnation() == 0 || state.peer.incarnation() == 0;
            state.peer == peer
                || any_life && state.peer.with_incarnation(0) == peer.with_incarnation(0)
        };
        let mut live = self.links.iter().filter(|(_, state)| state.is_live());
        if let Some((_, state)) = live.find(|(_, state)| is_for_peer(state)) {
            return Ok(state.link);
        }
        let link = Link(self.links.vacant_key() as u32);
        if link.0 as usize >= CONTEXTS {
            return Err(Cause::Os(OsError::new("link to over 4,096 local peers", Errno::NOSPC)));
        }
        let state = LinkState::new(&mut self.hardware.bus, link, peer).map_err(Cause::of)?;
        self.hardware.write(link, context::MEMORY, state.memory.iova());
        let bits = names::stage(&mut self.hardware.bus, peer);
        self.hardware.write(link, context::PEER, bits);
        self.links.insert(state);
        self.hardware.pool.links = self.links.len();
        (self.changes, self.hardware.chores) = (true, true);
        if let Some(cause) = cause_of(self.hardware.read(link, context::STATUS)) {
            self.remove(link);
            return Err(cause);
        }
        Ok(link)
    }

    /// Whether a link has gone down with messages that its peer surely never read.
    pub(crate) fn was_left_unread(&self, link: Link) -> bool {
        self.links.get(link.0 as usize).is_some_and(|it| it.phase == Phase::Down && it.has_unread())
    }

    /// Whether a call has changed a link, which the next poll will find and no interrupt tells of.
    pub(crate) fn has_changes(&self) -> bool {
        self.changes || !self.hardware.broken.is_empty()
    }

    pub(super) fn remove(&mut self, link: Link) {
        self.shut(link, &mut |_, _, _| ());
        if let Some(state) = self.links.get_mut(link.0 as usize) {
            state.phase = Phase::Closed;
            self.forget_if_done(link);
        }
    }

    fn forget_if_done(&mut self, link: Link) {
        let state = &self.links[link.0 as usize];
        if state.phase == Phase::Closed && state.share.is_empty() {
            self.links.remove(link.0 as usize);
            self.hardware.pool.links = self.links.len();
        }
    }

    /// Resets the context of a link that is down, once the peer cannot be reading its blocks.
    fn reset_if_done(&mut self, link: Link) {
        let share = &mut self.links[link.0 as usize].share;
        if Status::from_bits(self.hardware.read(link, context::STATUS)) == Status::Closed {
            self.hardware.pool.release(share, u64::MAX);
        }
        if share.is_empty() {
            self.hardware.write(link, context::STATUS, 0);
        }
    }

    /// Stops a link's traffic, and hands each of its buffers to `give_back`.
    fn shut(&mut self, link: Link, give_back: &mut dyn FnMut(Side, u64, Loan)) {
        let Some(state) = self.links.get_mut(link.0 as usize).filter(|state| state.is_live())
        else {
            return;
        };
        while let Some(cookie) = state.expected.first().map(|expected| expected.cookie) {
            if let Some(sink) = state.revoke(&mut self.hardware, cookie) {
                give_back(Side::Sink, cookie, sink);
            }
        }
        for transfer in state.transfers.drain(..) {
            if let Some(source) = transfer.source.and_then(|iova| self.hardware.bus.reclaim(iova)) {
                give_back(Side::Source, transfer.cookie, source);
            }
        }
        state.bring_down(&mut self.hardware);
        self.hardware.write(link, context::HANG_UP, 1);
        self.reset_if_done(link);
        self.polled.retain(|&number| number != link.0);
        self.pumping.retain(|&number| number != link.0);
        self.hardware.broken.retain(|&(broken, _)| broken != link);
        // A caller may have been waiting for this link to go.
        (self.changes, self.hardware.chores) = (true, true);
    }

    pub(super) fn report_changes(&mut self, events: &mut impl Events) -> bool {
        let mut reported = false;
        while let Some((link, cause)) = self.hardware.broken.pop() {
            self.report_down(link, cause, events);
            reported = true;
        }
        for _ in 0..CHANGES_PER_POLL {
            if !std::mem::take(&mut self.changes) {
                break;
            }
            self.changes = self.report_change(events) || self.answer_caller();
            reported |= self.changes;
        }
        reported
    }

    fn report_change(&mut self, events: &mut impl Events) -> bool {
        let number: u64 = self.hardware.bus.read(control::BAR, control::CHANGED);
        let Some(state) = self.links.get_mut(number as usize) else {
            return number != control::NONE;
        };
        let link = state.link;
        if !state.is_live() {
            self.reset_if_done(link);
            self.forget_if_done(link);
            return true;
        }
        let status = self.hardware.read(link, context::STATUS);
        // A link can come up and close between two polls, with messages in its ring.
        let was_up = matches!(Status::from_bits(status), Status::Up | Status::Closed);
        if state.phase == Phase::Calling && was_up {
            if state.bring_up(&mut self.hardware).is_none() {
                self.hardware.break_link(link, Cause::Device);
                return true;
            }
            events.up(link, state.peer);
            self.start_polling(link.0 as usize);
        }
        if let Some(cause) = cause_of(status) {
            self.report_down(link, cause, events);
        }
        true
    }

    fn answer_caller(&mut self) -> bool {
        let caller: u64 = self.hardware.bus.read(control::BAR, control::CALLER);
        if caller == control::NONE {
            return false;
        }
        // The host's registers still hold the caller's, whether or not a link was tried.
        let turn_away =
            |nic: &mut Self| nic.hardware.bus.write(control::BAR, control::CALLER, caller);
        match names::caller(&mut self.hardware.bus, caller).map(|peer| (peer, self.link_to(peer))) {
            Ok((_, Ok(_) | Err(Cause::NotOnThisHost))) => {}
            Ok((peer, Err(cause))) => {
                log!(WARN, "turned {peer} away: {cause}");
                turn_away(self);
            }
            Err(error) => {
                log!(WARN, "turned a caller away: {error}");
                turn_away(self);
            }
        }
        true
    }

    fn report_down(&mut self, link: Link, mut cause: Cause, events: &mut impl Events) {
        let Some(state) = self.links.get_mut(link.0 as usize).filter(|state| state.is_live())
        else {
            return;
        };
        // Where the device ended the link, the driver saw only the consequences.
        cause = cause_of(self.hardware.read(link, context::STATUS)).unwrap_or(cause);
        if state.is_up() && matches!(cause, Cause::Closed | Cause::Os(_)) {
            // If we ran out of something, the peer did no wrong. Only its bulk data fails.
            let skips_faults = cause != Cause::Closed;
            cause = state.drain(&mut self.hardware, events, skips_faults).err().unwrap_or(cause);
        }
        self.shut(link, &mut |side, cookie, buffer| match side {
            Side::Sink => events.placed(link, cookie, buffer, false),
            Side::Source => events.sent(link, cookie, buffer, false),
        });
        events.down(link, cause);
    }
}

enum Side {
    Sink,
    Source,
}
