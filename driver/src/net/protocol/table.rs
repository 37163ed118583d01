//! An endpoint's links, and lists of those that need attention, so that idle ones cost no time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::{Index, IndexMut, RangeInclusive};

use slab::Slab;

use super::connection::{Connection, Phase};
use super::session::Session;
use super::{NEVER, Nanos};
use crate::context::Link;
use crate::{Address, Locator};

/// The most links of one endpoint.
const MAX_LINKS: usize = 1 << 17;

/// Links by number, by peer and by deadline.
#[derive(Debug, Default)]
pub struct Table {
    links: Slab<Box<Connection>>,
    /// Links that are not down.
    by_socket: BTreeSet<(Locator, u32)>,
    /// Established links, by the stamp on their peer's packets.
    by_stamp: BTreeMap<u64, Link>,
    /// How many links are calling.
    calling: u32,
    timers: BTreeSet<(Nanos, u32)>,
    /// The first of `timers`, or earlier.
    first_timer: Nanos,
    /// Links with packets to send, and with events to report. A number here may be stale.
    ready: VecDeque<Link>,
    noticed: VecDeque<Link>,
}

impl Table {
    /// Adds a link that is calling, if there is room.
    pub fn insert(&mut self, peer: Address, token: u64, now: Nanos) -> Option<Link> {
        if self.links.len() >= MAX_LINKS {
            return None;
        }
        let number = self.links.insert(Box::new(Connection::new(peer, token, now))) as u32;
        self.by_socket.insert((peer.locator(), number));
        self.calling += 1;
        Some(Link(number))
    }

    pub fn calling(&self) -> u32 {
        self.calling
    }

    /// Moves a link on from `Calling`, to which none returns.
    pub fn set_phase(&mut self, link: Link, phase: Phase) {
        let connection = &mut self.links[link.0 as usize];
        self.calling -= u32::from(connection.is_shaking_hands());
        connection.phase = phase;
        if phase == Phase::Up {
            self.by_stamp.insert(connection.session.stamp_in, link);
        } else if phase == Phase::Down {
            self.by_socket.remove(&(connection.peer.locator(), link.0));
            self.timers.remove(&(connection.timer, link.0));
            if !connection.session.is_pending() {
                self.by_stamp.remove(&connection.session.stamp_in);
            }
            connection.session = Session::pending(connection.session.to);
        }
    }

    /// Frees the number of a link that is down.
    pub fn remove(&mut self, link: Link) {
        self.links.remove(link.0 as usize);
    }

    #[inline]
    pub fn get(&mut self, link: Link) -> Option<&mut Connection> {
        self.links.get_mut(link.0 as usize).map(|connection| &mut **connection)
    }

    pub fn peek(&self, link: Link) -> Option<&Connection> {
        self.links.get(link.0 as usize).map(|connection| &**connection)
    }

    /// The link, if it is up.
    #[inline]
    pub fn up(&mut self, link: Link) -> Option<&mut Connection> {
        self.get(link).filter(|connection| connection.phase == Phase::Up)
    }

    /// The established link that a packet with this stamp is for.
    #[inline]
    pub fn by_stamp(&self, stamp: u64) -> Option<Link> {
        self.by_stamp.get(&stamp).copied()
    }

    /// The established link to the peer that first had `socket`, and still has.
    pub fn established_at(&self, socket: Locator) -> Option<Link> {
        self.find(socket, |known| known.is_established() && known.session.to == socket)
    }

    /// The live links to a range of sockets.
    pub fn within(&self, sockets: RangeInclusive<Locator>) -> impl Iterator<Item = Link> {
        let range = (*sockets.start(), 0)..=(*sockets.end(), u32::MAX);
        self.by_socket.range(range).map(|&(_, number)| Link(number))
    }

    /// A live link to `socket` that passes `test`.
    pub fn find(&self, socket: Locator, test: impl Fn(&Connection) -> bool) -> Option<Link> {
        self.within(socket..=socket).find(|&link| test(&self[link]))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Connection> {
        self.links.iter().map(|(_, connection)| &**connection)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Link, &mut Connection)> {
        self.links.iter_mut().map(|(number, connection)| (Link(number as u32), &mut **connection))
    }

    /// Has the link looked at by `deadline`. A timer never moves later: it is cheaper to let it
    /// go off now and then for nothing than to move it for every packet.
    #[inline]
    pub fn schedule(&mut self, link: Link, deadline: Nanos) {
        let timer = &mut self.links[link.0 as usize].timer;
        if deadline < *timer {
            self.timers.remove(&(std::mem::replace(timer, deadline), link.0));
            self.timers.insert((deadline, link.0));
            self.first_timer = self.first_timer.min(deadline);
        }
    }

    #[inline]
    pub fn first_timer(&self) -> Nanos {
        self.first_timer
    }

    /// A link whose timer has gone off, and when that was due.
    #[inline]
    pub fn pop_expired(&mut self, now: Nanos) -> Option<(Link, Nanos)> {
        if now < self.first_timer { None } else { self.pop_first_timer(now) }
    }

    #[inline(never)]
    fn pop_first_timer(&mut self, now: Nanos) -> Option<(Link, Nanos)> {
        self.first_timer = self.timers.first().map_or(NEVER, |&(deadline, _)| deadline);
        if now < self.first_timer {
            return None;
        }
        let (due, number) = self.timers.pop_first()?;
        self[Link(number)].timer = NEVER;
        Some((Link(number), due))
    }

    /// Notes that the link may have packets to send.
    #[inline]
    pub fn make_ready(&mut self, link: Link) {
        if !std::mem::replace(&mut self[link].ready, true) {
            self.ready.push_back(link);
        }
    }

    #[inline]
    pub fn ready_count(&self) -> usize {
        self.ready.len()
    }

    #[inline]
    pub fn pop_ready(&mut self) -> Option<Link> {
        loop {
            let link = self.ready.pop_front()?;
            if self.get(link).is_some_and(|connection| std::mem::take(&mut connection.ready)) {
                return Some(link);
            }
        }
    }

    /// Notes that the next poll has something to say about the link.
    pub fn notice(&mut self, link: Link) {
        if !std::mem::replace(&mut self[link].noticed, true) {
            self.noticed.push_back(link);
        }
    }

    #[inline]
    pub fn has_noticed(&self) -> bool {
        !self.noticed.is_empty()
    }

    #[inline]
    pub fn pop_noticed(&mut self) -> Option<Link> {
        loop {
            let link = self.noticed.pop_front()?;
            if self.get(link).is_some_and(|connection| std::mem::take(&mut connection.noticed)) {
                return Some(link);
            }
        }
    }
}

impl Index<Link> for Table {
    type Output = Connection;

    #[inline]
    fn index(&self, link: Link) -> &Connection {
        &self.links[link.0 as usize]
    }
}

impl IndexMut<Link> for Table {
    #[inline]
    fn index_mut(&mut self, link: Link) -> &mut Connection {
        &mut self.links[link.0 as usize]
    }
}
