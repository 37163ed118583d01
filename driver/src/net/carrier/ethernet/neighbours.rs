//! Neighbours' Ethernet addresses, by ARP or neighbour discovery. No clock or NIC is in here.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::frame::Mac;

/// The wait after the first request. It doubles up to the next.
pub const FIRST_WAIT: Duration = Duration::from_millis(10);
const LONGEST_WAIT: Duration = Duration::from_millis(200);

/// Unanswered requests before what waits for a host is dropped: about three seconds' worth. The
/// next packet for it starts them anew.
const ATTEMPTS: u32 = 18;

/// How long an answer is trusted, and how often a host that has stopped answering is asked.
const FRESH_FOR: Duration = Duration::from_secs(5);
const LOST_WAIT: Duration = Duration::from_secs(1);

const MAX_NEIGHBOURS: usize = 1 << 16;

/// How we heard where a host is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// In an answer to us.
    Answer,
    /// In anything else that was meant for us.
    Direct,
    /// In something that was meant for others, or for all.
    Overheard,
}

#[derive(Debug, Default)]
struct Neighbour {
    mac: Option<Mac>,
    /// Requests since the last answer.
    asked: u32,
    next_request: Duration,
}

/// What to do about a neighbour.
#[derive(Debug, PartialEq, Eq)]
pub struct Lookup {
    /// Its address. An old one serves while it is being checked.
    pub mac: Option<Mac>,
    /// Where to send a request now. The broadcast address stands for whoever has the IP address.
    pub ask: Option<Mac>,
}

/// The table. Times count from any fixed moment.
#[derive(Debug, Default)]
pub struct Neighbours(BTreeMap<IpAddr, Neighbour>);

impl Neighbours {
    #[inline]
    pub fn look_up(&mut self, ip: IpAddr, now: Duration) -> Lookup {
        match self.0.get(&ip) {
            Some(known) if now < known.next_request => Lookup { mac: known.mac, ask: None },
            _ => self.ask(ip, now),
        }
    }

    #[cold]
    fn ask(&mut self, ip: IpAddr, now: Duration) -> Lookup {
        let neighbour = self.entry(ip);
        // The first check of a known address need not trouble the whole network.
        let to = neighbour.mac.filter(|_| neighbour.asked == 0).unwrap_or(Mac::BROADCAST);
        let wait = match neighbour.asked {
            asked @ ..ATTEMPTS => (FIRST_WAIT * (1 << asked)).min(LONGEST_WAIT),
            _ => LOST_WAIT,
        };
        neighbour.asked = neighbour.asked.saturating_add(1);
        neighbour.next_request = now + wait;
        Lookup { mac: neighbour.mac, ask: Some(to) }
    }

    /// Forgets a host that has never answered and has had its time, and tells whether it did.
    pub fn give_up(&mut self, ip: IpAddr, now: Duration) -> bool {
        let is_over =
            |it: &Neighbour| it.mac.is_none() && it.asked >= ATTEMPTS && now >= it.next_request;
        self.0.get(&ip).is_some_and(is_over) && self.0.remove(&ip).is_some()
    }

    /// Notes what a host says of itself. A stranger is noted only if it was talking to us.
    pub fn learn(&mut self, ip: IpAddr, mac: Mac, claim: Claim, now: Duration) {
        if claim == Claim::Overheard && !self.0.contains_key(&ip) {
            return;
        }
        let (neighbour, mac) = (self.entry(ip), Some(mac));
        // Anything but an awaited answer is checked when it is first used.
        if claim == Claim::Answer && neighbour.asked > 0 {
            *neighbour = Neighbour { mac, asked: 0, next_request: now + FRESH_FOR };
        } else if neighbour.mac != mac {
            *neighbour = Neighbour { mac, asked: 0, next_request: now };
        }
    }

    fn entry(&mut self, ip: IpAddr) -> &mut Neighbour {
        if self.0.len() == MAX_NEIGHBOURS && !self.0.contains_key(&ip) {
            // One that is still in use costs a request to get back, so a silent one goes first.
            let nearby = self.0.range(ip..).chain(&self.0).take(64);
            let victim = nearby.min_by_key(|(_, it)| it.mac.is_some()).map(|(&victim, _)| victim);
            victim.and_then(|victim| self.0.remove(&victim));
        }
        self.0.entry(ip).or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    const PEER: (Mac, IpAddr) = (Mac([2, 0, 0, 0, 0, 2]), IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2)));

    #[test]
    fn a_silent_host_is_given_up_after_about_three_seconds() {
        let (mut table, mut requests) = (Neighbours::default(), 0);
        let end = (0..10_000).map(Duration::from_millis).find(|&now| {
            table.give_up(PEER.1, now) || {
                requests += u32::from(table.look_up(PEER.1, now).ask.is_some());
                false
            }
        });
        assert_eq!((end, requests), (Some(Duration::from_millis(2910)), ATTEMPTS));
    }

    #[test]
    fn an_old_address_serves_while_it_is_checked_and_a_new_one_replaces_it() {
        let (mut table, start) = (Neighbours::default(), Duration::ZERO);
        table.look_up(PEER.1, start);
        table.learn(PEER.1, PEER.0, Claim::Answer, start);
        let mac = Some(PEER.0);
        assert_eq!(table.look_up(PEER.1, FRESH_FOR / 2), Lookup { mac, ask: None });
        assert_eq!(table.look_up(PEER.1, FRESH_FOR), Lookup { mac, ask: mac });
        let later = FRESH_FOR + FIRST_WAIT;
        assert_eq!(table.look_up(PEER.1, later), Lookup { mac, ask: Some(Mac::BROADCAST) });

        let moved = Mac([2, 0, 0, 0, 0, 3]);
        table.learn(PEER.1, moved, Claim::Overheard, later);
        assert_eq!(table.look_up(PEER.1, later), Lookup { mac: Some(moved), ask: Some(moved) });
    }

    #[test]
    fn the_table_is_bounded() {
        let mut table = Neighbours::default();
        for ip in (0..MAX_NEIGHBOURS as u32 + 100).map(Ipv4Addr::from_bits) {
            table.learn(ip.into(), PEER.0, Claim::Direct, Duration::ZERO);
        }
        assert_eq!(table.0.len(), MAX_NEIGHBOURS);
    }
}
