//! The roster's protocol under every kind of interleaving.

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
        let busy = self
            .rosters
            .iter()
            .filter(|it| is_running(it.own) && (!it.actions.is_empty() || it.stage == Stage::Gone));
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

    /// Has some ranks leave while those in `dying` die together. Returns the ranks that stay.
    fn run(&mut self, dying: &[u32]) -> Vec<&Roster> {
        let mut order = Vec::from_iter(self.running().iter().map(|it| it.own));
        self.dice.shuffle(&mut order);
        let (eagerness, mut staying) = (self.dice.u8(1..=4), Vec::new());
        for rank in order {
            match self.dice.u8(..4) < eagerness {
                _ if dying.first() == Some(&rank) => dying.iter().for_each(|&it| self.end(it)),
                true if !dying.contains(&rank) => self.rosters[rank as usize].leave(),
                _ => staying.push(rank),
            }
            (0..self.dice.u8(..8)).for_each(|_| _ = self.step());
        }
        let running = self.settle();
        assert!(running.iter().all(|it| staying.contains(&it.own)), "one could not leave");
        running
    }

    fn running(&self) -> Vec<&Roster> {
        self.rosters.iter().filter(|it| self.is_running[it.own as usize]).collect()
    }

    fn settle(&mut self) -> Vec<&Roster> {
        while self.step() {}
        self.running()
    }
}

#[test]
fn no_rank_that_leaves_is_taken_for_dead() {
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        for pair in job.run(&[]).windows(2) {
            assert_eq!((pair[0].right, pair[1].left), (Some(pair[1].own), Some(pair[0].own)));
        }
        assert!(job.rosters.iter().all(|it| it.failures.is_empty()), "seed {seed}");
    }
}

#[test]
fn a_death_between_departures_is_the_only_one_heard_of() {
    for seed in 0..SEEDS {
        let (mut job, mut dead) = (Job::new(seed), Vec::new());
        loop {
            let staying = Vec::from_iter(job.run(&[]).iter().map(|it| it.own));
            let Some(dying) = job.dice.choice(staying) else { break };
            job.end(dying);
            dead.push((dying, Fault::Died));
            job.settle().iter().for_each(|it| assert_eq!(it.failures, dead, "seed {seed}"));
        }
    }
}

/// One that finishes just as its neighbour dies may be counted among the dead, but never first.
#[test]
fn every_death_is_heard_of_however_many_come_at_once() {
    for seed in 0..SEEDS {
        let mut job = Job::new(seed);
        let (size, odds) = (job.rosters.len() as u32, job.dice.u8(2..8));
        let dying = Vec::from_iter((0..size).filter(|_| job.dice.u8(..odds) == 0));
        let running = job.run(&dying);
        for Roster { failures, .. } in &running {
            assert!(dying.iter().all(|&it| failures.contains(&(it, Fault::Died))), "seed {seed}");
            assert!(failures.first().is_none_or(|it| dying.contains(&it.0)), "seed {seed}");
            assert!(running.iter().all(|it| !failures.contains(&(it.own, Fault::Died))));
        }
    }
}
