//! Sends, injects, reads and writes.

use tagwire::{Envelope, Error, MAX_INJECT, Op, Peer, Remote};

use super::transfer::{SILENT, Transfer, slowly};
use super::{Enabled, Shared};
use crate::abi::*;
use crate::errno::{AGAIN, BAD_FLAGS, Errno, Result};
use crate::info::offer::TX_DEFAULTS;
use crate::label::Label;
use crate::mr::wire_key;
use crate::route::{CONNECT_WAIT, Standing, Use};

/// Copies of injected bytes that may wait for one peer before the program has to.
const MAX_BACKLOG: usize = 1024;
pub(super) const ALLOWED: u64 = TX_DEFAULTS | FI_REMOTE_CQ_DATA | FI_MORE | FI_FENCE;

impl Enabled {
    /// Fails if a transfer's bytes are to be copied, and may not be.
    pub(super) fn admit_copy(&self, transfer: Transfer<'_>, peer: Peer) -> Result {
        if transfer.has(FI_INJECT) {
            Errno(libc::EMSGSIZE).unless(transfer.len() <= MAX_INJECT)?;
            if self.tagwire.backlog(peer) >= MAX_BACKLOG {
                self.tagwire.progress();
                return Err(AGAIN);
            }
        }
        Ok(())
    }
}

impl Shared {
    /// The domain and endpoint that a send goes to, and what is known of that endpoint.
    fn destination(&self, enabled: &Enabled, address: u64) -> Result<((Peer, u16), Standing)> {
        let (entry, name, number) = self.look_up(enabled, address)?;
        let (peer, standing) = match entry.route.cached(&enabled.tagwire, Use::Send) {
            Some(peer) => (peer, Standing::Tried),
            None => entry.route.for_send(&self.domain, name)?,
        };
        Ok(((peer, number), standing))
    }

    /// The domain and endpoint that a read, write or atomic goes to.
    pub(super) fn target(&self, enabled: &Enabled, address: u64) -> Result<(Peer, u16)> {
        let (entry, name, number) = self.look_up(enabled, address)?;
        let peer = match entry.route.cached(&enabled.tagwire, Use::Other) {
            Some(peer) => peer,
            None => entry.route.for_access(&self.domain, name)?,
        };
        Ok((peer, number))
    }

    #[inline(always)]
    fn envelope(&self, destination: u16, tag: Option<u64>, data: Option<u64>) -> Envelope {
        let label = Label { source: self.number(), destination, is_tagged: tag.is_some() };
        let envelope = Envelope::from(label.tag(tag.unwrap_or(0)));
        data.map_or(envelope, |data| envelope.with_data(data))
    }

    #[inline(always)]
    pub fn inject(
        &self,
        bytes: &[u8],
        address: u64,
        tag: Option<u64>,
        data: Option<u64>,
    ) -> Result {
        let enabled = self.enabled_for(FI_SEND)?;
        let is_sent = enabled.cached(address, Use::Send).is_some_and(
            #[inline(always)]
            |(peer, number)| {
                enabled.tagwire.try_inject(peer, self.envelope(number, tag, data), bytes).is_ok()
            },
        );
        if !is_sent {
            slowly(move || {
                let ((peer, number), standing) = self.destination(enabled, address)?;
                Errno::from(Error::Refused).unless(standing != Standing::Closed)?;
                // Few programs expect to be turned away by a connection that is just coming up.
                let _ = enabled.tagwire.wait_connected(peer, CONNECT_WAIT);
                let sent =
                    enabled.tagwire.try_inject(peer, self.envelope(number, tag, data), bytes);
                sent.inspect_err(|&error| self.domain.faults.note(error)).map_err(Error::into)
            })?;
        }
        if let Some(counter) = &enabled.bound.sends {
            counter.tagwire.add(1, 0);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn send(&self, transfer: Transfer<'_>, tag: Option<u64>, data: Option<u64>) -> Result {
        if let Some(enabled) = self.enabled.get()
            && let Some(queue) = enabled.fast_sends.queue_for(transfer)
            && let Some((peer, number)) = enabled.cached(transfer.address, Use::Send)
        {
            let op = Op::send(peer, self.envelope(number, tag, data), transfer.buffer(0));
            self.submit_fast(op, transfer, queue);
            return Ok(());
        }
        slowly(move || self.send_with_options(transfer, tag, data))
    }

    #[inline(never)]
    fn send_with_options(
        &self,
        transfer: Transfer<'_>,
        tag: Option<u64>,
        data: Option<u64>,
    ) -> Result {
        BAD_FLAGS.unless(!transfer.has(!ALLOWED))?;
        let enabled = self.enabled_for(FI_SEND)?;
        let ((peer, number), standing) = self.destination(enabled, transfer.address)?;
        enabled.admit_copy(transfer, peer)?;
        let envelope = self.envelope(number, tag, data);
        let mut op = transfer.on_segments(|buffer| Op::send(peer, envelope, buffer));
        // If the endpoint has closed, the send itself should fail. But an inject must not come to
        // depend on its receiver.
        let needs_answer = standing != Standing::Tried && !transfer.has(FI_INJECT);
        if transfer.has(FI_MATCH_COMPLETE) {
            op = op.synchronous();
        } else if needs_answer || transfer.has(FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE) {
            op = op.confirmed();
        }
        self.fence_before(peer, transfer)?;
        self.submit(enabled, op, transfer, (&enabled.bound.tx, enabled.bound.sends.as_ref()))
    }

    /// A read or a write, as `role` says, of `offset` in the region that has `key`.
    pub fn access(
        &self,
        role: u64,
        mut transfer: Transfer<'_>,
        (offset, key): (u64, u64),
        data: Option<u64>,
    ) -> Result {
        BAD_FLAGS.unless(!transfer.has(!(ALLOWED | SILENT)))?;
        let enabled @ Enabled { bound, .. } = self.enabled_for(role)?;
        let (peer, destination) = self.target(enabled, transfer.address)?;
        let remote = Remote::new(peer, wire_key(key, destination)).at(offset);
        let (op, counter) = if role == FI_READ {
            transfer.flags &= !FI_INJECT;
            (transfer.on_segments(|buffer| Op::read(remote, buffer)), &self.reads)
        } else {
            enabled.admit_copy(transfer, peer)?;
            let mut op = transfer.on_segments(|buffer| Op::write(remote, buffer));
            if let Some(data) = data {
                let label = Label { source: self.number(), destination, is_tagged: true };
                op = op.data(data).label(label.bits());
            }
            (op, &self.writes)
        };
        self.fence_before(peer, transfer)?;
        self.submit(enabled, op, transfer, (&bound.tx, counter.get()))?;
        match self.is_ordered && transfer.len() > self.domain.ordered_limit {
            true => self.fence(peer, transfer, false),
            false => Ok(()),
        }
    }
}
