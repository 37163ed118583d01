//! Tells a rank that has died from one that has finished, without a link between every two.
//!
//! The living ranks stand in a line, and each watches its link to the next on either side. A rank
//! that finishes first has its left neighbour take over its right one, and then tells the right one
//! who is to its left now. So every rank is watched for as long as another lives, and a watched
//! link that ends with no such word is a death. News of that spreads along the line, and by
//! doubling.
//!
//! A death leaves a gap that nobody handed over. The ranks on its two sides step over all that they
//! find gone. Once they have greeted each other, any rank between them that neither knows to have
//! finished is dead too, as when a host is lost. So that this knowledge outlives one death, ranks
//! share it with their neighbours.

use std::collections::{BTreeSet, HashSet, VecDeque};

use crate::Fault;

/// How many ranks are called at once in a wide gap, as each on a silent host takes a whole timeout.
const SCOUTS: usize = 256;

/// What ranks tell each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Asks the left neighbour to take over the right one.
    Leaving {
        right: Option<u32>,
    },
    /// It has.
    Granted,
    /// The sender has finished, and this was its left neighbour.
    Left {
        left: Option<u32>,
    },
    Failed(u32, Fault),
    /// The sender is a neighbour, and will not leave without a word.
    Hello,
    /// The first and last of some ranks that have finished.
    Finished(u32, u32),
}

/// What the roster needs done, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Make a link if there is none, and report its end to [`Roster::on_lost`].
    Watch(u32),
    Tell(u32, Notice),
    /// End what waits for this rank.
    Fail(u32, Fault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Present,
    Leaving,
    Gone,
}

#[derive(Debug)]
pub struct Roster {
    pub own: u32,
    pub size: u32,
    left: Option<u32>,
    right: Option<u32>,
    stage: Stage,
    /// In the order in which they became known, so the first is the likely cause of the rest.
    pub failures: Vec<(u32, Fault)>,
    /// The ranks that would say so before they left, and have not.
    answerable: HashSet<u32>,
    pub finished: BTreeSet<u32>,
    /// The ranks that have been found gone since the first failure.
    lost: HashSet<u32>,
    pub actions: VecDeque<Action>,
}

impl Roster {
    pub fn new(own: u32, size: u32) -> Self {
        let (left, right) = (own.checked_sub(1), Some(own + 1).filter(|&it| it < size));
        let actions = left.into_iter().chain(right).map(Action::Watch).collect();
        let (failures, answerable) = (Vec::new(), left.into_iter().chain(right).collect());
        let (stage, finished, lost) = (Stage::Present, BTreeSet::new(), HashSet::new());
        Self { own, size, left, right, stage, failures, answerable, finished, lost, actions }
    }

    pub fn neighbours(&self) -> impl Iterator<Item = u32> + use<> {
        self.left.into_iter().chain(self.right)
    }

    /// The rank that must have heard from this one before it goes, once nothing else is awaited.
    pub fn heir(&self) -> Option<Option<u32>> {
        (self.stage == Stage::Gone).then_some(self.right)
    }

    /// Starts leaving in good order.
    pub fn leave(&mut self) {
        if self.stage == Stage::Present {
            self.stage = Stage::Leaving;
            self.ask_to_leave();
        }
    }

    fn tell(&mut self, rank: Option<u32>, notice: Notice) {
        self.actions.extend(rank.map(|rank| Action::Tell(rank, notice)));
    }

    fn share_finished(&mut self, rank: Option<u32>) {
        let finished = Vec::from_iter(self.finished.iter().copied());
        for run in finished.chunk_by(|one, next| one + 1 == *next) {
            self.tell(rank, Notice::Finished(run[0], run[run.len() - 1]));
        }
    }

    fn ask_to_leave(&mut self) {
        if self.stage == Stage::Leaving && self.left.is_none() {
            self.depart();
        } else if self.stage == Stage::Leaving {
            self.share_finished(self.left);
            self.tell(self.left, Notice::Leaving { right: self.right });
        }
    }

    fn depart(&mut self) {
        self.stage = Stage::Gone;
        self.share_finished(self.right);
        self.tell(self.right, Notice::Left { left: self.left });
    }

    pub fn on_notice(&mut self, from: u32, notice: Notice) {
        match notice {
            _ if self.stage == Stage::Gone => {}
            // One that is leaving itself stays silent, and its own last word has the other ask anew.
            Notice::Leaving { right } if self.stage == Stage::Present => {
                self.note_finished(from);
                self.tell(Some(from), Notice::Granted);
                if self.right == Some(from) {
                    self.right = self.watch(right);
                }
            }
            Notice::Granted if self.stage == Stage::Leaving => self.depart(),
            Notice::Leaving { .. } | Notice::Granted => {}
            Notice::Left { left } => {
                self.note_finished(from);
                // Two that leave one after the other may be heard in either order.
                if left < self.left {
                    self.left = self.watch(left);
                    self.ask_to_leave();
                }
            }
            Notice::Hello => {
                self.answerable.insert(from);
                self.share_across(from);
            }
            Notice::Finished(first, last) => self.finished.extend(first..=last),
            Notice::Failed(rank, fault) => self.fail(rank, fault),
        }
        self.search_gaps();
    }

    fn note_finished(&mut self, rank: u32) {
        self.answerable.remove(&rank);
        self.finished.insert(rank);
        self.share_across(rank);
    }

    /// Shares with the neighbour on the other side than `rank`.
    fn share_across(&mut self, rank: u32) {
        if self.stage == Stage::Present {
            self.share_finished(if rank < self.own { self.right } else { self.left });
        }
    }

    /// The link to `rank` has ended, or could not be made.
    pub fn on_lost(&mut self, rank: u32) {
        self.lost.extend(self.failures.first().map(|_| rank));
        // One that is leaving has handed its right neighbour over, which may be gone before it hears so.
        let is_right = self.right == Some(rank) && self.stage == Stage::Present;
        if is_right || self.left == Some(rank) && self.stage != Stage::Gone {
            match self.answerable.remove(&rank) {
                true if !self.has_died(rank) => self.fail(rank, Fault::Died),
                _ => {
                    self.step_over(rank);
                    let scouts = Vec::from_iter(self.beyond(rank).take(SCOUTS));
                    self.actions.extend(scouts.into_iter().map(Action::Watch));
                }
            }
            self.search_gaps();
        }
    }

    fn has_died(&self, rank: u32) -> bool {
        self.failures.contains(&(rank, Fault::Died))
    }

    /// The ranks on the far side of `rank` that may still be there, the nearest first.
    fn beyond(&self, rank: u32) -> impl Iterator<Item = u32> {
        let step = if rank < self.own { -1 } else { 1 };
        let next = move |it: &u32| it.checked_add_signed(step).filter(|&it| it < self.size);
        let is_gone = |it: &u32| self.lost.contains(it) || self.finished.contains(it);
        std::iter::successors(next(&rank), next).filter(move |it| !is_gone(it))
    }

    fn step_over(&mut self, rank: u32) {
        if self.neighbours().all(|it| it != rank) {
            return;
        }
        self.share_across(rank);
        let next = self.beyond(rank).next();
        if self.right == Some(rank) {
            self.right = self.watch(next);
        } else {
            self.left = self.watch(next);
            self.ask_to_leave();
        }
    }

    fn watch(&mut self, neighbour: Option<u32>) -> Option<u32> {
        let rank = neighbour?;
        self.actions.push_back(Action::Watch(rank));
        let news = self.failures.iter().map(|&(rank, fault)| Notice::Failed(rank, fault));
        self.actions.extend(news.map(|notice| Action::Tell(rank, notice)));
        self.share_finished(neighbour);
        if self.failures.is_empty() {
            self.answerable.insert(rank);
        } else if self.stage == Stage::Present {
            self.tell(neighbour, Notice::Hello);
        }
        neighbour
    }

    /// Finds the dead between this rank and each neighbour that has said all that it knows.
    fn search_gaps(&mut self) {
        if self.failures.is_empty() || self.stage != Stage::Present {
            return;
        }
        let below = self.left.map_or(0, |left| left + 1)..self.own;
        let above = self.own + 1..self.right.unwrap_or(self.size);
        for (neighbour, gap) in [(self.left, below), (self.right, above)] {
            if neighbour.is_none_or(|rank| self.answerable.contains(&rank)) {
                let dead = Vec::from_iter(gap.filter(|rank| !self.finished.contains(rank)));
                dead.into_iter().for_each(|rank| self.fail(rank, Fault::Died));
            }
        }
    }

    /// Notes a failure, and passes it on if it is news.
    pub fn fail(&mut self, rank: u32, fault: Fault) {
        if self.stage == Stage::Gone || self.failures.contains(&(rank, fault)) {
            return;
        }
        self.failures.push((rank, fault));
        self.actions.push_back(Action::Fail(rank, fault));
        let (own, size) = (self.own, self.size);
        let steps = (1..32).map(|power| 1 << power).take_while(|&step| step < size);
        let others = self.neighbours().chain(steps.map(|step| (own + step) % size));
        self.actions.extend(others.map(|other| Action::Tell(other, Notice::Failed(rank, fault))));
        // A neighbour that heard of it sooner is waiting for this.
        if self.failures.len() == 1 && self.stage == Stage::Present {
            self.neighbours().for_each(|other| self.tell(Some(other), Notice::Hello));
        }
        if fault == Fault::Died {
            self.step_over(rank);
        }
    }
}

#[cfg(test)]
mod simulation;
