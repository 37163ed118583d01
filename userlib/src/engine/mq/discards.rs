//! The patterns of the messages that are dropped if they find no receive.

use slab::Slab;

use crate::matching::{Key, Pattern, Posted};

/// They are matched as receives that stay posted, so a rule for each of many tags costs no search.
#[derive(Default)]
pub struct Discards {
    patterns: Slab<Pattern>,
    index: Option<Box<Posted>>,
}

impl Discards {
    pub fn add(&mut self, pattern: Pattern) -> usize {
        let rule = self.patterns.insert(pattern);
        let index = self.index.get_or_insert_default();
        index.push_staying(rule as u32, |it| self.patterns[it as usize]);
        rule
    }

    pub fn remove(&mut self, rule: usize) {
        if let Some(index) = &mut self.index {
            index.remove(rule as u32, |it| self.patterns[it as usize]);
        }
        self.patterns.remove(rule);
        if self.patterns.is_empty() {
            *self = Self::default();
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.index.is_none()
    }

    pub fn accepts(&mut self, key: Key) -> bool {
        let Self { patterns, index } = self;
        index.as_mut().is_some_and(|index| index.take(key, |it| patterns[it as usize]).is_some())
    }
}
