//! The 64 bytes through which a virtual function asks its card's driver for what it cannot set.
//!
//! Either side locks them, writes a message over whatever was there, and raises a flag. So a
//! request or an answer can be lost to a notice, and the caller must be ready to start again.

use std::time::Duration;

use crate::Error;
use crate::bus::Bus;
use crate::nic::intel::registers::Registers;

pub(super) const VMBMEM: usize = 0x0800;

pub(super) const V2PMAILBOX: usize = 0x0c40;
pub(super) const REQ: u32 = 1 << 0;
const ACK: u32 = 1 << 1;
/// We hold the lock.
pub(super) const VFU: u32 = 1 << 2;
/// The card's driver has written. A read clears it.
pub(super) const PFSTS: u32 = 1 << 4;
/// The card has been reset, and its driver has not brought it up again.
pub(super) const RSTI: u32 = 1 << 6;
/// Its driver has. A read clears it.
pub(super) const RSTD: u32 = 1 << 7;

// A message's first word.
const KIND: u32 = 0xffff;
/// "Clear to send": the card's driver has seen our reset, and none of its own since.
pub(super) const CTS: u32 = 1 << 29;
pub(super) const REFUSED: u32 = 1 << 30;
pub(super) const GRANTED: u32 = 1 << 31;

/// Linux answers in its interrupt handler.
const ANSWER_TIME: Duration = Duration::from_millis(250);
const ANSWER: &str = "get an answer from the driver of its card, whose interface must be up,";

fn wait<B: Bus, T>(bus: &mut B, mut ready: impl FnMut(&mut B) -> Option<T>) -> Result<T, Error> {
    bus.wait_for(ANSWER, ANSWER_TIME, |bus| {
        let found = ready(bus);
        if found.is_none() {
            std::thread::sleep(Duration::from_micros(500));
        }
        found
    })
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// The flags that reads have cleared, and that are yet to be acted on.
    flags: u32,
}

impl Mailbox {
    fn look(&mut self, bus: &mut impl Bus) -> u32 {
        let now = bus.get(V2PMAILBOX);
        self.flags |= now & (PFSTS | RSTD);
        now | self.flags
    }

    fn try_lock(&mut self, bus: &mut impl Bus) -> bool {
        bus.set(V2PMAILBOX, VFU);
        self.look(bus) & VFU != 0
    }

    /// Takes the start of a message, if there is one and the lock is free.
    fn receive(&mut self, bus: &mut impl Bus) -> Option<[u32; 3]> {
        if self.look(bus) & PFSTS == 0 || !self.try_lock(bus) {
            return None;
        }
        self.flags &= !PFSTS;
        let message = std::array::from_fn(|word| bus.get(VMBMEM + 4 * word));
        bus.set(V2PMAILBOX, ACK);
        Some(message)
    }

    /// Whether the card is down, or in the middle of a reset.
    pub fn is_card_down(&mut self, bus: &mut impl Bus) -> bool {
        self.look(bus) & RSTI != 0
    }

    /// Waits for resets to end, and forgets that they happened.
    pub fn await_card(&mut self, bus: &mut impl Bus) -> Result<(), Error> {
        wait(bus, |bus| (!self.is_card_down(bus)).then_some(()))?;
        self.flags &= !RSTD;
        Ok(())
    }

    /// Whether the card has forgotten this function since [`await_card`](Self::await_card).
    pub fn is_forgotten(&mut self, bus: &mut impl Bus) -> bool {
        self.look(bus) & (RSTI | RSTD) != 0
            || self.receive(bus).is_some_and(|[notice, ..]| notice & CTS == 0)
    }

    /// Gives the two words that come with a grant, or `None` for a refusal.
    pub fn ask(&mut self, bus: &mut impl Bus, request: &[u32]) -> Result<Option<[u32; 2]>, Error> {
        wait(bus, |bus| self.try_lock(bus).then_some(()))?;
        self.flags &= !PFSTS;
        for (word, &value) in request.iter().enumerate() {
            bus.set(VMBMEM + 4 * word, value);
        }
        // This also unlocks.
        bus.set(V2PMAILBOX, REQ);
        let is_answer = |&[first, ..]: &[u32; 3]| {
            first & KIND == request[0] & KIND && first & (GRANTED | REFUSED) != 0
        };
        let answer = wait(bus, |bus| self.receive(bus).filter(is_answer));
        let [first, rest @ ..] = bus.status().and(answer)?;
        if first & CTS == 0 && request[0] != super::RESET {
            // The card has been reset since, which is no verdict on the request.
            return Err(Error::Timeout(ANSWER));
        }
        Ok((first & REFUSED == 0).then_some(rest))
    }
}
