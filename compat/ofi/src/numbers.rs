//! The numbers that tell a domain's endpoints apart.

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::ops::Range;

use tagwire::Tag;

use crate::label::{Label, MAX_NUMBER};

/// How many numbers in a row an endpoint has.
#[derive(Clone, Copy)]
pub enum Span {
    /// It borrows another's.
    Borrowed,
    Run(u16),
    /// A power of two, and they differ only in their low bits.
    Aligned(u16),
}

/// Numbers are given out in turn, so that what is sent to a closed endpoint reaches no other.
#[derive(Default)]
pub struct Numbers {
    /// By the group of each one's operations, which is free again as soon as it closes.
    open: BTreeMap<NonZeroU8, Range<u16>>,
    last: Option<u16>,
    has_closed_any: bool,
}

impl Numbers {
    /// The first number and the group of a new endpoint.
    ///
    /// Zero is the endpoint that a plain address means. A domain with a fixed port gives it again
    /// when it has no endpoint left, as that is a server starting anew on its port.
    pub fn open(&mut self, span: Span, has_fixed_port: bool) -> Option<(u16, NonZeroU8)> {
        let mut groups = (1..=u8::MAX).filter_map(NonZeroU8::new);
        let group = groups.find(|group| !self.open.contains_key(group))?;
        let (len, step) = match span {
            Span::Borrowed => {
                self.open.insert(group, 0..0);
                return Some((0, group));
            }
            Span::Run(len) => (len, 1),
            Span::Aligned(len) => (len, len),
        };
        let is_free = |&first: &u16| {
            first.is_multiple_of(step)
                && first + (len - 1) <= MAX_NUMBER
                && self.open.values().all(|taken| taken.end <= first || first + len <= taken.start)
        };
        let first = match self.last {
            Some(last) if !(has_fixed_port && self.open.values().all(Range::is_empty)) => {
                (last + 1..=MAX_NUMBER).chain(1..=last).find(is_free)?
            }
            _ => 0,
        };
        self.last = self.last.filter(|_| first == 0).max(Some(first + len - 1));
        self.open.insert(group, first..first + len);
        Some((first, group))
    }

    pub fn close(&mut self, group: NonZeroU8) {
        self.has_closed_any |= self.open.remove(&group).is_some_and(|it| !it.is_empty());
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Accepts the messages for the endpoints that are open. None is needed until one has closed,
    /// so what comes before the first endpoint is opened waits for it.
    pub fn filter(&self) -> Option<impl Fn(Tag) -> bool + Send + 'static> {
        let mut open: Vec<u16> = self.open.values().cloned().flatten().collect();
        open.sort_unstable();
        self.has_closed_any
            .then_some(move |tag| open.binary_search(&Label::of(tag).destination).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_comes_again_only_after_all_others() {
        let mut numbers = Numbers::default();
        let mut open = |stays: bool| {
            let (number, group) = numbers.open(Span::Run(1), false).unwrap();
            if !stays {
                numbers.close(group);
            }
            (number, group.get())
        };
        assert_eq!([open(false), open(true)], [(0, 1), (1, 1)]);
        assert!((2..=MAX_NUMBER).all(|number| open(false) == (number, 2)));
        assert_eq!(open(false), (2, 2));
    }

    #[test]
    fn a_fixed_port_gets_a_first_endpoint_again_once_all_have_closed() {
        let mut numbers = Numbers::default();
        let open = |numbers: &mut Numbers| numbers.open(Span::Run(1), true).unwrap();
        let [first, second] = [open(&mut numbers), open(&mut numbers)];
        numbers.close(first.1);
        let third = open(&mut numbers);
        assert_eq!([first.0, second.0, third.0], [0, 1, 2]);
        [second.1, third.1].into_iter().for_each(|group| numbers.close(group));
        assert_eq!([open(&mut numbers).0, open(&mut numbers).0], [0, 3]);
    }

    #[test]
    fn runs_do_not_overlap() {
        let mut numbers = Numbers::default();
        let spans = [Span::Borrowed, Span::Run(3), Span::Run(1), Span::Aligned(256), Span::Run(2)];
        assert_eq!(spans.map(|span| numbers.open(span, false).unwrap().0), [0, 0, 3, 256, 512]);
    }
}
