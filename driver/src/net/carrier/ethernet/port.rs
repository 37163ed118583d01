//! What waits for one port, and how its sleeping owner learns of it.

use std::ops::Range;
use std::time::Duration;

use tagwire_os::{Poller, Timer};

use crate::frame::Frame;
use crate::net::carrier::hints::{Fate, Flag, Hints};
use crate::net::carrier::{Arrival, Ecn};
use crate::net::copies::Copies;
use crate::{Locator, OsError};

/// Payloads that reached a port while another was polling, or came from a port of the same NIC.
/// They are copies, so that an endpoint which stops polling keeps no frames from the rest.
#[derive(Debug, Default)]
struct DemuxQueue {
    payloads: Copies<(Locator, Ecn)>,
    hints: Hints,
}

impl DemuxQueue {
    #[inline]
    fn is_empty(&self) -> bool {
        self.payloads.is_empty() && self.hints.is_empty()
    }
}

/// What one receive has found for its port.
#[derive(Debug, Default)]
pub struct ReceiveBatch {
    queue: DemuxQueue,
    /// Frames, with their payloads' senders and places. The next receive recycles them.
    pub frames: Vec<((Locator, Ecn), Range<usize>, Frame)>,
    /// Where payloads are decrypted, if another process can read the frames.
    pub bounce: Option<Vec<u8>>,
}

impl ReceiveBatch {
    #[inline]
    pub fn deliver(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> usize {
        if self.queue.is_empty() && self.frames.is_empty() {
            return 0;
        }
        let DemuxQueue { payloads, hints } = &mut self.queue;
        let count = payloads.len() + self.frames.len();
        payloads.drain(|(from, ecn), payload| deliver(Arrival::Payload(from, payload, ecn)));
        for ((from, ecn), place, frame) in &mut self.frames {
            let mut payload = &mut frame[place.clone()];
            if let Some(bounce) = &mut self.bounce {
                (*payload).clone_into(bounce);
                payload = bounce;
            }
            deliver(Arrival::Payload(*from, payload, *ecn));
        }
        // What a peer sent before it closed comes ahead of the refusals that followed.
        count + hints.deliver(deliver)
    }
}

/// The part of a port that the other ports of its NIC can reach.
#[derive(Debug)]
pub struct Port {
    queue: DemuxQueue,
    /// The most memory that the queue may take.
    capacity: usize,
    pub armed: bool,
    flag: Flag,
    timer: Timer,
    timer_is_set: bool,
}

impl Port {
    /// A port whose wake-ups make `poller` readable.
    pub fn new(capacity: usize, poller: &Poller) -> Result<Self, OsError> {
        let (flag, timer) = (Flag::new()?, Timer::new()?);
        poller.add(&flag, 0)?;
        poller.add(&timer, 0)?;
        Ok(Self {
            queue: DemuxQueue::default(),
            capacity,
            armed: false,
            flag,
            timer,
            timer_is_set: false,
        })
    }

    /// Keeps a payload, if there is room.
    pub fn post(&mut self, from: (Locator, Ecn), payload: &[u8]) {
        if self.queue.payloads.size() < self.capacity {
            self.queue.payloads.push(from, payload);
            self.wake();
        }
    }

    pub fn hint(&mut self, fate: Fate, to: Locator, payload: &[u8]) {
        self.queue.hints.push(fate, to, payload);
        self.wake();
    }

    /// Moves the queue to `batch`, whose own has been delivered.
    #[inline]
    pub fn hand_over(&mut self, batch: &mut ReceiveBatch) {
        if !self.queue.is_empty() {
            std::mem::swap(&mut self.queue, &mut batch.queue);
        }
    }

    /// Makes the descriptor readable, if the port is armed.
    pub fn wake(&mut self) {
        self.flag.set(self.armed);
    }

    /// Does so after `delay`, or sooner if that was asked for already.
    pub fn wake_after(&mut self, delay: Duration) {
        if self.armed && !std::mem::replace(&mut self.timer_is_set, true) {
            self.timer.set(Some(delay));
        }
    }

    /// Forgets past wake-ups, unless something still waits for an armed port.
    pub fn set_armed(&mut self, armed: bool) {
        self.armed = armed;
        self.flag.set(armed && !self.queue.is_empty());
        if std::mem::take(&mut self.timer_is_set) {
            self.timer.set(None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Nic;

    #[test]
    fn no_plaintext_is_left_in_a_frame_that_another_process_can_read() {
        let wire = format!("emu-eth,wire=bounce-{}", tagwire_os::random().unwrap());
        let mut nic = Nic::open(&wire).unwrap();
        let mut frame = nic.alloc().unwrap();
        frame.append(b"sealed").unwrap();
        let from = (Locator::new([192, 0, 2, 1].into(), 7), Ecn::Unmarked);
        let (frames, bounce) = (vec![(from, 0..6, frame)], Some(Vec::new()));
        let mut batch = ReceiveBatch { frames, bounce, ..ReceiveBatch::default() };
        let count = batch.deliver(|arrival| {
            let Arrival::Payload(_, payload, _) = arrival else { panic!("it is a payload") };
            assert_eq!(payload, b"sealed");
            payload.copy_from_slice(b"opened");
        });
        assert_eq!((count, &batch.frames[0].2[..]), (1, &b"sealed"[..]));
    }
}
