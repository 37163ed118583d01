//! Tells a rank that has died from one that has finished, without a link between every two.
//!
//! The living ranks stand in a line, and each watches its link to the next on either side. A rank
//! that finishes first has its left neighbour take over its right one, and then tells the right one
//! who is to its left now. So every rank is watched for as long as another lives, and a watched
//! link that ends with no such word is a death. News of that spreads along the line, and by
//! doubling.
//!
//! A death leaves a gap that nobody handed over. The ranks on its two sides step over all that they
//! find gone, and judge a new neighbour only once it has greeted them.

use std::collections::{HashSet, VecDeque};

use crate::Fault;

/// What ranks tell each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    /// Asks the left neighbour to take over the right one.
    Leaving {
        right: Option<u32>,
    },
    /// It has.
    Granted,
    /// The sender has finished, and these were its neighbours.
    Left {
        left: Option<u32>,
        right: Option<u32>,
    },
    Failed(u32, Fault),
    /// The sender is a neighbour, and will not leave without a word.
    Hello,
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
    pub actions: VecDeque<Action>,
}

impl Roster {
    pub fn new(own: u32, size: u32) -> Self {
        let (left, right) = (own.checked_sub(1), Some(own + 1).filter(|&it| it < size));
        let actions = left.into_iter().chain(right).map(Action::Watch).collect();
        let (failures, answerable) = (Vec::new(), left.into_iter().chain(right).collect());
        Self { own, size, left, right, stage: Stage::Present, failures, answerable, actions }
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

    /// Leaves with no word, so that the neighbours see a death.
    pub fn desert(&mut self) {
        (self.stage, self.right) = (Stage::Gone, None);
    }

    fn ask_to_leave(&mut self) {
        match self.left {
            _ if self.stage != Stage::Leaving => {}
            Some(left) => {
                self.actions.push_back(Action::Tell(left, Notice::Leaving { right: self.right }));
            }
            None => self.depart(),
        }
    }

    fn depart(&mut self) {
        self.stage = Stage::Gone;
        let notice = Notice::Left { left: self.left, right: self.right };
        self.actions.extend(self.right.map(|right| Action::Tell(right, notice)));
    }

    pub fn on_notice(&mut self, from: u32, notice: Notice) {
        match notice {
            _ if self.stage == Stage::Gone => {}
            // One that is leaving itself stays silent, and its own last word has the other ask anew.
            Notice::Leaving { right } if self.stage == Stage::Present => {
                self.answerable.remove(&from);
                self.actions.push_back(Action::Tell(from, Notice::Granted));
                if self.right == Some(from) {
                    self.right = self.watch(right);
                }
            }
            Notice::Granted if self.stage == Stage::Leaving => self.depart(),
            Notice::Leaving { .. } | Notice::Granted => {}
            Notice::Left { left, right } => {
                self.answerable.remove(&from);
                // Two that leave one after the other may be heard in either order.
                if right == Some(self.own) && left < self.left {
                    self.left = self.watch(left);
                    self.ask_to_leave();
                }
            }
            Notice::Hello => _ = self.answerable.insert(from),
            Notice::Failed(rank, fault) => self.fail(rank, fault),
        }
    }

    /// The link to `rank` has ended, or could not be made.
    pub fn on_lost(&mut self, rank: u32) {
        // One that is leaving has handed its right neighbour over, which may be gone before it hears so.
        let is_right = self.right == Some(rank) && self.stage == Stage::Present;
        if !(is_right || self.left == Some(rank) && self.stage != Stage::Gone) {
            return;
        }
        if self.answerable.remove(&rank) {
            self.fail(rank, Fault::Died);
        }
        if is_right {
            self.right = self.watch(Some(rank + 1).filter(|&it| it < self.size));
        } else {
            self.left = self.watch(rank.checked_sub(1));
            self.ask_to_leave();
        }
    }

    fn watch(&mut self, neighbour: Option<u32>) -> Option<u32> {
        let neighbour = neighbour?;
        self.actions.push_back(Action::Watch(neighbour));
        let news = self.failures.iter().map(|&(rank, fault)| Notice::Failed(rank, fault));
        self.actions.extend(news.map(|notice| Action::Tell(neighbour, notice)));
        if self.failures.is_empty() {
            self.answerable.insert(neighbour);
        } else if self.stage == Stage::Present {
            self.actions.push_back(Action::Tell(neighbour, Notice::Hello));
        }
        Some(neighbour)
    }

    /// Notes a failure, and passes it on if it is news.
    pub fn fail(&mut self, rank: u32, fault: Fault) {
        if self.failures.iter().any(|&(known, _)| known == rank) {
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
            self.actions.extend(self.neighbours().map(|other| Action::Tell(other, Notice::Hello)));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const SEEDS: u64 = 2000;

    /// Ranks whose links keep order, and whose steps come in any.
    struct Job {
        rosters: Vec<Roster>,
        is_running: Vec<bool>,
        /// By sender and receiver: notices, and then `None` for the link's end.
        links: BTreeMap<(u32, u32), VecDeque<Option<Notice>>>,
        dice: fastrand::Rng,
    }

    impl Job {
        fn new(seed: u64) -> Self {
            let mut dice = fastrand::Rng::with_seed(seed);
            let size = dice.u32(1..12);
            let rosters = (0..size).map(|own| Roster::new(own, size)).collect();
            Self { rosters, is_running: vec![true; size as usize], links: BTreeMap::new(), dice }
        }

        fn end(&mut self, rank: u32) {
            self.is_running[rank as usize] = false;
            let links = self.links.iter_mut().filter(|((from, _), _)| *from == rank);
            links.for_each(|(_, link)| link.push_back(None));
        }

        fn link(&mut self, own: u32, other: u32) -> Option<&mut VecDeque<Option<Notice>>> {
            if !self.links.contains_key(&(other, own)) && !self.is_running[other as usize] {
                self.rosters[own as usize].on_lost(other);
                return None;
            }
            self.links.entry((other, own)).or_default();
            Some(self.links.entry((own, other)).or_default())
        }

        fn act(&mut self, own: u32) {
            match self.rosters[own as usize].actions.pop_front() {
                Some(Action::Watch(other)) => _ = self.link(own, other),
                Some(Action::Tell(other, notice)) => {
                    self.link(own, other).into_iter().for_each(|it| it.push_back(Some(notice)));
                }
                Some(Action::Fail(..)) => {}
                None => self.end(own),
            }
        }

        /// Takes one of the steps that are possible, if any is.
        fn step(&mut self) -> bool {
            let is_running = |rank: u32| self.is_running[rank as usize];
            let busy = self.rosters.iter().filter(|it| {
                is_running(it.own) && (!it.actions.is_empty() || it.stage == Stage::Gone)
            });
            let full = self.links.iter().filter(|((_, to), it)| is_running(*to) && !it.is_empty());
            let mut steps = Vec::from_iter(busy.map(|it| (None, it.own)));
            steps.extend(full.map(|(&(from, to), _)| (Some(from), to)));
            match self.dice.choice(steps) {
                None => return false,
                Some((None, own)) => self.act(own),
                Some((Some(from), to)) => {
                    match self.links.get_mut(&(from, to)).unwrap().pop_front().unwrap() {
                        Some(notice) => self.rosters[to as usize].on_notice(from, notice),
                        None => {
                            self.links.remove(&(from, to));
                            self.rosters[to as usize].on_lost(from);
                        }
                    }
                }
            }
            true
        }

        /// Has `dying` die and some others leave, at any time. Returns the ranks that stay.
        fn run(&mut self, dying: Option<u32>) -> Vec<&Roster> {
            let mut order = Vec::from_iter(0..self.rosters.len() as u32);
            self.dice.shuffle(&mut order);
            let (eagerness, mut staying) = (self.dice.u8(1..=4), Vec::new());
            for rank in order {
                match self.dice.u8(..4) < eagerness {
                    _ if dying == Some(rank) => self.end(rank),
                    true => self.rosters[rank as usize].leave(),
                    false => staying.push(rank),
                }
                (0..self.dice.u8(..8)).for_each(|_| _ = self.step());
            }
            while self.step() {}
            let running = self.rosters.iter().filter(|it| self.is_running[it.own as usize]);
            let running = Vec::from_iter(running);
            assert!(running.iter().all(|it| staying.contains(&it.own)), "one could not leave");
            running
        }
    }

    #[test]
    fn no_rank_that_leaves_is_taken_for_dead() {
        for seed in 0..SEEDS {
            let mut job = Job::new(seed);
            let staying = Vec::from_iter(job.run(None).iter().map(|it| it.own));
            assert!(job.rosters.iter().all(|it| it.failures.is_empty()), "seed {seed}");
            for pair in staying.windows(2) {
                let [left, right] = [0, 1].map(|it| &job.rosters[pair[it] as usize]);
                assert_eq!((left.right, right.left), (Some(right.own), Some(left.own)));
            }
        }
    }

    #[test]
    fn every_rank_that_stays_hears_first_of_the_one_that_died() {
        for seed in 0..SEEDS {
            let mut job = Job::new(seed);
            let dying = seed as u32 % job.rosters.len() as u32;
            for roster in job.run(Some(dying)) {
                assert_eq!(roster.failures, [(dying, Fault::Died)], "seed {seed}: {roster:?}");
            }
            // The gap has closed, so a second death is noticed too.
            let Some(second) = job.is_running.iter().position(|&it| it) else { continue };
            job.end(second as u32);
            while job.step() {}
            for roster in job.rosters.iter().filter(|it| job.is_running[it.own as usize]) {
                assert_eq!(roster.failures[1..], [(second as u32, Fault::Died)], "seed {seed}");
            }
        }
    }
}
