//! Whose turn it is: each user's in turn, and within a user's each client's. So a user gains nothing
//! by having many clients.

use std::collections::VecDeque;

/// A user's id, if it is known.
pub type User = Option<u32>;

/// The slots of the clients that are polled. No user's list is empty.
#[derive(Debug, Default)]
pub struct Round(VecDeque<(User, VecDeque<usize>)>);

impl Round {
    pub fn push(&mut self, user: User, slot: usize) {
        match self.0.iter_mut().find(|(known, _)| *known == user) {
            Some((_, slots)) => slots.push_back(slot),
            None => self.0.push_back((user, [slot].into())),
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(usize) -> bool) {
        self.0.retain_mut(|(_, slots)| {
            slots.retain(|&slot| keep(slot));
            !slots.is_empty()
        });
    }

    #[inline]
    pub fn users(&self) -> usize {
        self.0.len()
    }

    /// The clients of the user whose turn it is. The first has the next turn.
    #[inline]
    pub fn clients(&mut self) -> &mut VecDeque<usize> {
        &mut self.0[0].1
    }

    #[inline]
    pub fn next_user(&mut self) {
        self.0.rotate_left(1);
    }
}
