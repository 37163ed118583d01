//! Errors that no request, queue, counter or callback was there to hear.

use std::collections::{HashSet, VecDeque};
use std::mem::{Discriminant, discriminant};

use super::Completions;
use crate::arena::Id;
use crate::engine::operation::Operation;
use crate::{Address, Cause, Error, Kind, Peer, Tag};

/// Further refusals are forgotten until these have been taken.
const MAX_REFUSALS: usize = 1024;

/// What tells errors apart: the link, the kind of error, and an unknown handler's number or whether
/// it was the peer's messages that were lost.
type Identity = (u32, Discriminant<Error>, u16);

/// Who hears of the stray errors of the sends whose tags match, and of lost messages.
pub struct Adopter {
    pub tag: Tag,
    pub mask: Tag,
    pub sends: Option<Id>,
    pub send_counter: Option<Id>,
    pub receives: Option<Id>,
    /// The record of the last that it took.
    pub last: Id,
}

impl Adopter {
    /// The queue and counter for an error. Messages that were lost on their way here could have
    /// been for any adopter.
    fn targets(&self, kind: Kind, tag: Tag) -> (Option<Id>, Option<Id>) {
        let is_match = (tag.low ^ self.tag.low) & self.mask.low == 0
            && (tag.high ^ self.tag.high) & self.mask.high == 0;
        match kind {
            Kind::Receive => (self.receives, None),
            Kind::Send if is_match => (self.sends, self.send_counter),
            _ => (None, None),
        }
    }
}

#[derive(Default)]
pub struct Strays {
    pub adopters: Vec<Adopter>,
    /// Who has refused a message, and the high word of its tag.
    pub refusals: HashSet<(Address, u32)>,
    pub has_new_refusal: bool,
    errors: VecDeque<(Identity, Error)>,
    waiting: HashSet<Identity>,
}

impl Strays {
    /// Keeps an error, unless its like is waiting already.
    fn keep(&mut self, peer: Peer, error: Error) {
        let detail = match error {
            Error::UnknownHandler(handler) => handler,
            Error::Peer { cause, .. } => (cause == Cause::Lost).into(),
            _ => 0,
        };
        let identity = (peer.life(), discriminant(&error), detail);
        if self.waiting.insert(identity) {
            self.errors.push_back((identity, error));
        }
    }

    /// Notes a refusal, for an interface that would rather not send the like again.
    pub fn note_refusal(&mut self, peer: Peer, tag: Tag) {
        if self.refusals.len() < MAX_REFUSALS {
            self.refusals.insert((peer.address, tag.high));
        }
        self.has_new_refusal = true;
    }

    pub fn take(&mut self) -> Option<Error> {
        let (identity, error) = self.errors.pop_front()?;
        self.waiting.remove(&identity);
        Some(error)
    }
}

impl Completions {
    /// Reports an error that no operation is there to have. `subject` stands for what failed.
    #[cold]
    pub fn report_stray(&mut self, subject: Operation, error: Error) {
        let Operation { kind, peer, packet, .. } = subject;
        let mut adopters = std::mem::take(&mut self.strays.adopters);
        let mut told = Vec::new();
        for adopter in &mut adopters {
            let (queue, counter) = adopter.targets(kind, packet.tag());
            counter.into_iter().for_each(|counter| self.count(counter, 0, 1));
            let Some(queue) = queue.filter(|&it| self.lists.queues.view(it).is_some()) else {
                continue;
            };
            // One failed peer can fail a whole bounce buffer.
            let last = self
                .operations
                .view(adopter.last)
                .map(|it| (it.error(), it.peer, it.packet.tag().high));
            if last != Some((Some(error), peer, packet.tag().high)) && !told.contains(&queue) {
                let record = Operation::new(kind, peer, packet, Default::default());
                adopter.last = self.append(queue, record, Some(error));
            }
            told.push(queue);
        }
        self.strays.adopters = adopters;
        if told.is_empty() {
            // A program that only waits for those messages would never look.
            if let Error::Peer { cause: Cause::Lost, .. } = error {
                log!(WARN, "{error}");
            } else {
                log!(DEBUG, "an error waits for `take_error`: {error}");
            }
            self.strays.keep(peer, error);
            self.events += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn none_is_dropped_and_none_waits_twice() {
        let mut strays = Strays::default();
        let errors = || (0..1000).map(Error::UnknownHandler);
        errors().chain(errors()).for_each(|error| strays.keep(Peer::ANY, error));
        assert!(std::iter::from_fn(|| strays.take()).eq(errors()));
        strays.keep(Peer::ANY, Error::UnknownHandler(0));
        assert!(strays.take().is_some());
    }

    #[test]
    fn a_loss_in_each_direction_is_reported() {
        let mut strays = Strays::default();
        let errors = [Cause::Closed, Cause::Lost]
            .map(|cause| Error::Peer { address: Peer::ANY.address, cause });
        errors.into_iter().for_each(|error| strays.keep(Peer::ANY, error));
        assert!(std::iter::from_fn(|| strays.take()).eq(errors));
    }
}
