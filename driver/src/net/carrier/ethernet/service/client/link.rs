//! A client's ends of its rings, for as long as one service lasts.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use tagwire_os::{Channel, Event, Fixed, Mapping, Received};

use super::call::Call;
use crate::Error;
use crate::net::carrier::ethernet::service::ServiceError;
use crate::net::carrier::ethernet::service::ring::{self, Broken, Consumer, MAX_PAYLOAD, Producer};
use crate::net::carrier::ethernet::service::rings::{self, RECEIVE, TRANSMIT};
use crate::net::carrier::{Arrival, Datagram};

/// The most packets that one receive delivers.
const BATCH: usize = 64;

/// A service that takes nothing from a ring for this long is not running.
const STALL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct Link {
    channel: Channel,
    doorbell: Event,
    outbound: Fixed<TRANSMIT>,
    producer: Producer<TRANSMIT>,
    inbound: Fixed<RECEIVE>,
    consumer: Consumer<RECEIVE>,
    /// The protocol changes a payload in place, which it must not do where another process writes.
    copy: Box<[u8]>,
    /// Where the service was seen with packets left to take, and since when.
    backlog: Option<(u64, Duration)>,
}

impl Link {
    pub fn new(call: Call, memory: &Arc<Mapping>, doorbell: Event) -> Result<Self, Error> {
        let (outbound, inbound) =
            rings::split(memory).ok_or_else(|| call.error(ServiceError::Version))?;
        Ok(Self {
            channel: call.channel,
            doorbell,
            outbound,
            producer: Producer::default(),
            inbound,
            consumer: Consumer::default(),
            copy: vec![0; MAX_PAYLOAD].into(),
            backlog: None,
        })
    }

    #[inline]
    pub fn send(&mut self, batch: &[Datagram<'_>]) -> usize {
        let memory = self.outbound.region();
        // What is cut short here is still too long for the NIC, and the service says so.
        let push = |&&Datagram { to, payload }: &&Datagram<'_>| {
            self.producer.push(memory, to, 0, payload[..payload.len().min(MAX_PAYLOAD)].into())
        };
        let taken = batch.iter().take_while(push).count();
        if taken > 0 {
            self.producer.publish(memory);
            if ring::take_sleeper(memory) {
                self.doorbell.raise();
            }
        }
        taken
    }

    #[inline]
    pub fn receive(&mut self, mut deliver: impl FnMut(Arrival<'_>)) -> Result<usize, Broken> {
        let (memory, mut count) = (self.inbound.region(), 0);
        if self.consumer.refresh(memory) {
            while count < BATCH
                && let Some(record) = self.consumer.peek(memory)?
            {
                let copy = &mut self.copy[..record.len];
                memory.read(record.payload, copy);
                self.consumer.pop(record);
                deliver(rings::arrival(record.peer, record.note, copy));
                count += 1;
            }
            self.consumer.release(memory);
        }
        Ok(count)
    }

    /// Has the service make the descriptor readable with its next packet. Tells whether it has
    /// hung up instead.
    pub fn arm(&mut self) -> bool {
        let mut heard = std::iter::repeat_with(|| self.channel.receive_bytes(&mut [0]));
        let last = heard.find(|heard| !matches!(heard, Received::Record(..)));
        ring::fall_asleep(self.inbound.region());
        matches!(last, Some(Received::Closed))
    }

    pub fn disarm(&mut self) {
        ring::wake_up(self.inbound.region());
    }

    /// Whether the service has hung up, and all that it left has been read.
    pub fn is_over(&mut self) -> bool {
        self.channel.is_closed() && !self.consumer.refresh(self.inbound.region())
    }

    /// Whether the service has stopped taking packets, as far as these calls have seen.
    pub fn is_stalled(&mut self, now: Duration) -> bool {
        let head = self.producer.backlog_at(self.outbound.region());
        if head != self.backlog.map(|(head, _)| head) {
            self.backlog = head.map(|head| (head, now));
        }
        self.backlog.is_some_and(|(_, since)| now >= since + STALL)
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
