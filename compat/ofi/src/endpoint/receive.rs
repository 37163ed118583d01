//! Receives.

use std::sync::atomic::Ordering::Relaxed;

use tagwire::{Match, Op, Peer};

use super::transfer::{FAST, Transfer, slowly};
use super::{Enabled, Role, Shared, contexts};
use crate::abi::*;
use crate::errno::{BAD_FLAGS, INVALID, Result};
use crate::info::offer::RX_DEFAULTS;
use crate::label::Label;
use crate::route::Use;

impl Shared {
    /// `tag` comes with the bits to ignore.
    #[inline(always)]
    pub fn receive(&self, transfer: Transfer<'_>, tag: Option<(u64, u64)>) -> Result {
        if let Some(enabled) = self.enabled.get()
            && let Some(queue) = enabled.fast_receives.queue_for(transfer)
            && let Some(source) = match self.is_directed(transfer) {
                true => enabled.cached(transfer.address, Use::Other).map(Some),
                false => Some(None),
            }
        {
            self.submit_fast(
                Op::recv(self.wanted(tag, source, 0), transfer.buffer(0)),
                transfer,
                queue,
            );
            return Ok(());
        }
        slowly(move || self.receive_with_options(transfer, tag))
    }

    #[inline(always)]
    fn is_directed(&self, transfer: Transfer<'_>) -> bool {
        transfer.address != FI_ADDR_UNSPEC && self.caps & FI_DIRECTED_RECV != 0
    }

    /// The domain and endpoint that a receive is directed at.
    fn source(
        &self,
        enabled: &Enabled,
        transfer: Transfer<'_>,
        tag: Option<(u64, u64)>,
    ) -> Result<(Peer, u16)> {
        // All the contexts of a scalable endpoint send under its first number.
        let (entry, name, _) = self.look_up(enabled, transfer.address)?;
        if let Some(peer) = entry.route.cached(&enabled.tagwire, Use::Other) {
            return Ok((peer, name.number));
        }
        let source = Some((Peer::unconnected(name.address), name.number));
        let wanted = self.wanted(tag, source, self.spread());
        let peer = entry.route.for_receive(&self.domain, name, wanted, transfer.has(FI_PEEK))?;
        Ok((peer, name.number))
    }

    /// The bits in which the numbers differ that it receives for.
    fn spread(&self) -> u16 {
        if matches!(self.role, Role::SharedReceive(_)) { contexts::SHARERS - 1 } else { 0 }
    }

    #[inline(always)]
    fn wanted(&self, tag: Option<(u64, u64)>, source: Option<(Peer, u16)>, spread: u16) -> Match {
        let label = Label {
            source: source.map_or(0, |(_, number)| number),
            destination: self.number(),
            is_tagged: tag.is_some(),
        };
        let (tag, ignore) = tag.unwrap_or_default();
        label.wanted(tag, ignore, spread, source.map(|(peer, _)| peer))
    }

    #[inline(never)]
    fn receive_with_options(&self, transfer: Transfer<'_>, tag: Option<(u64, u64)>) -> Result {
        let allowed = match tag {
            Some(_) => RX_DEFAULTS & !FI_MULTI_RECV | FI_PEEK | FI_CLAIM | FI_DISCARD,
            None => RX_DEFAULTS,
        };
        BAD_FLAGS.unless(!transfer.has(!(allowed | FAST)))?;
        match &self.role {
            Role::SharedReceive(receivers) => receivers.receive(self, transfer, tag),
            _ => self.receive_through(self, transfer, tag),
        }
    }

    /// Posts a receive with the queue, counter and addresses of `endpoint`.
    pub(super) fn receive_through(
        &self,
        endpoint: &Self,
        transfer: Transfer<'_>,
        tag: Option<(u64, u64)>,
    ) -> Result {
        let enabled = endpoint.enabled_for(FI_RECV)?;
        // A claim's context says which message it is for.
        let has_source =
            endpoint.is_directed(transfer) && transfer.flags & (FI_PEEK | FI_CLAIM) != FI_CLAIM;
        let source = has_source.then(|| self.source(enabled, transfer, tag)).transpose()?;
        let wanted = self.wanted(tag, source, self.spread());
        let op = if transfer.has(FI_PEEK | FI_DISCARD) {
            return enabled.peek(transfer, wanted);
        } else if transfer.has(FI_CLAIM) {
            BAD_FLAGS.unless(!transfer.has(FI_TRIGGER))?;
            let message = enabled.claimed(transfer)?;
            transfer.on_segments(|buffer| Op::recv_claimed(message, buffer))
        } else if transfer.has(FI_MULTI_RECV) {
            let [segment] = transfer.segments else { return Err(INVALID) };
            Op::multi_recv(wanted, transfer.buffer(0), self.min_multi_recv.load(Relaxed))
                .base(segment.iov_base.addr())
        } else {
            transfer.on_segments(|buffer| Op::recv(wanted, buffer))
        };
        self.submit(enabled, op, transfer, (&enabled.bound.rx, enabled.bound.receives.as_ref()))
    }
}
