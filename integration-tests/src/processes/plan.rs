//! The steps of a campaign, drawn from its seed.
//!
//! A plan is a shuffled list of *episodes*. Each starts from a group that is whole, does it some
//! harm, undoes that, and waits until the group is whole again. The plan so knows who the members
//! are, and can keep a majority of a group in memory alive except where it means not to.

use std::{ops::Range, time::Duration};

use rand::{
    RngExt, SeedableRng,
    seq::{IndexedRandom, SliceRandom},
};
use rand_chacha::ChaCha8Rng;

use super::{Fault, Mode};

/// A member's name, address and directory, which successive processes use.
pub(super) type Slot = char;

pub(super) const SLOTS: [Slot; 5] = ['a', 'b', 'c', 'd', 'e'];
const FEWEST_MEMBERS: usize = 3;
/// In milliseconds: long enough for the others to act on a silence, and either side of that.
const LONG: Range<u64> = 1600..2200;
const ANY: Range<u64> = 0..1800;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Step {
    /// Starts a process for each, with the slot's one command line.
    Start(Vec<Slot>),
    Kill(Vec<Slot>),
    /// Asks them all to leave, and waits until they have.
    Leave(Vec<Slot>),
    /// Leaves for good. The next process in the slot has an empty directory.
    Retire(Slot),
    /// Has `via` remove `member`, and waits for the view that shows it.
    Remove {
        member: Slot,
        via: Slot,
    },
    Freeze(Slot),
    Thaw(Slot),
    /// Stops what the first of each pair sends to the second.
    Cut(Vec<(Slot, Slot)>),
    Heal,
    /// Says that the group has lost its majority for good, so that a new history may begin.
    Lost,
    /// Starts the founders, which are cut off from their group, and waits until they found another.
    FoundRival,
    /// Waits until the members of that group have all stopped, as superseded.
    AwaitYield,
    Pause(Duration),
    /// Waits until all processes are in one view and answer, and judges the calls so far.
    Settle,
}

impl Step {
    /// Whether it harms the group at one moment, at which calls should be under way.
    pub(super) fn strikes(&self) -> bool {
        use Step::*;
        matches!(self, Kill(_) | Leave(_) | Retire(_) | Remove { .. } | Freeze(_) | Cut(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Plan {
    pub(super) founders: Vec<Slot>,
    pub(super) steps: Vec<Step>,
    /// What must have taken effect by the end.
    pub(super) faults: Vec<Fault>,
}

impl Plan {
    /// An even seed has three founders, and an odd one has one.
    pub(super) fn draw(mode: Mode, seed: u64, storms: usize) -> Self {
        use Fault::*;
        let founders = SLOTS[..if seed.is_multiple_of(2) { 3 } else { 1 }].to_vec();
        let mut faults =
            vec![Kill, Freeze, Partition, Restart, FoundersRestart, Join, Leave, Remove];
        let mut episodes: Vec<fn(&mut Planner)> = vec![
            Planner::crash,
            Planner::freeze,
            Planner::isolate,
            Planner::remove,
            Planner::churn,
            Planner::restart_founders,
            Planner::kill_most,
        ];
        if mode == Mode::Durable {
            faults.push(KillAll);
        } else {
            faults.extend([KillAll, LostMajority, RivalGroup]);
            episodes.push(Planner::found_rival);
        }
        episodes.extend(vec![Planner::storm as fn(&mut Planner); storms]);

        let (rng, steps) = (ChaCha8Rng::seed_from_u64(seed), vec![Step::Start(SLOTS.to_vec())]);
        let mut planner = Planner { mode, rng, founders, members: SLOTS.to_vec(), steps };
        episodes.shuffle(&mut planner.rng);
        for episode in episodes {
            planner.steps.push(Step::Settle);
            if planner.rng.random_bool(0.25) {
                planner.resize();
            }
            episode(&mut planner);
        }
        // The calm phase: a group that has healed must also stay whole.
        planner.steps.extend([Step::Settle, Step::Pause(Duration::from_secs(1)), Step::Settle]);
        Self { founders: planner.founders, steps: planner.steps, faults }
    }
}

struct Planner {
    mode: Mode,
    rng: ChaCha8Rng,
    founders: Vec<Slot>,
    /// Those that run between episodes. The founders always do.
    members: Vec<Slot>,
    steps: Vec<Step>,
}

fn between(some: &[Slot], others: &[Slot]) -> Vec<(Slot, Slot)> {
    some.iter().flat_map(|&a| others.iter().flat_map(move |&b| [(a, b), (b, a)])).collect()
}

impl Planner {
    fn pause(&mut self, millis: Range<u64>) {
        self.steps.push(Step::Pause(Duration::from_millis(self.rng.random_range(millis))));
    }

    /// Splits the members at random, with `count` in the first part.
    fn split(&mut self, count: usize) -> (Vec<Slot>, Vec<Slot>) {
        let mut some = self.members.clone();
        some.shuffle(&mut self.rng);
        let others = some.split_off(count);
        (some, others)
    }

    fn joiners(&self) -> Vec<Slot> {
        self.members.iter().copied().filter(|slot| !self.founders.contains(slot)).collect()
    }

    /// Starts a new member, unless all slots are taken.
    fn join(&mut self) {
        if let Some(&slot) = SLOTS.iter().find(|slot| !self.members.contains(slot)) {
            self.members.push(slot);
            self.steps.push(Step::Start(vec![slot]));
        }
    }

    /// Adds a member or retires one. Says whether it added one.
    fn resize(&mut self) -> bool {
        let size = self.members.len();
        let grows = size == FEWEST_MEMBERS || size < SLOTS.len() && self.rng.random();
        if grows {
            self.join();
        } else {
            let slot = *self.joiners().choose(&mut self.rng).expect("there are 3 founders at most");
            self.members.retain(|member| *member != slot);
            self.steps.push(Step::Retire(slot));
        }
        self.steps.push(Step::Settle);
        grows
    }

    /// Resizes until the group has both grown and shrunk.
    fn churn(&mut self) {
        let first = self.resize();
        while self.resize() == first {}
    }

    fn crash(&mut self) {
        let (victim, _) = self.split(1);
        self.steps.push(Step::Kill(victim.clone()));
        self.pause(ANY);
        self.steps.push(Step::Start(victim));
    }

    fn freeze(&mut self) {
        let victim = self.split(1).0[0];
        self.steps.push(Step::Freeze(victim));
        self.pause(LONG);
        self.steps.push(Step::Thaw(victim));
    }

    fn isolate(&mut self) {
        let (victim, others) = self.split(1);
        self.steps.push(Step::Cut(between(&victim, &others)));
        self.pause(LONG);
        self.steps.push(Step::Heal);
    }

    /// Removes a live member, which rejoins by itself, and then one that is dead.
    fn remove(&mut self) {
        let (live, _) = self.split(2);
        self.steps.extend([Step::Remove { member: live[0], via: live[1] }, Step::Settle]);
        let (dead, others) = self.split(1);
        let removal = Step::Remove { member: dead[0], via: others[0] };
        self.steps.extend([Step::Kill(dead.clone()), removal, Step::Start(dead)]);
    }

    fn ensure_joiner(&mut self) {
        if self.joiners().is_empty() {
            self.resize();
        }
    }

    /// Stops all founders, in a group that goes on without them or keeps its state on disk.
    fn restart_founders(&mut self) {
        self.ensure_joiner();
        let may_crash = self.mode == Mode::Durable || self.founders.len() * 2 < self.members.len();
        let stop = if may_crash && self.rng.random() { Step::Kill } else { Step::Leave };
        self.steps.push(stop(self.founders.clone()));
        self.pause(ANY);
        self.steps.push(Step::Start(self.founders.clone()));
    }

    /// Founders that restart out of their group's reach cannot know of it.
    fn found_rival(&mut self) {
        self.ensure_joiner();
        self.steps.push(Step::Leave(self.founders.clone()));
        let cut = Step::Cut(between(&self.founders, &self.joiners()));
        self.steps.extend([Step::Settle, cut, Step::FoundRival, Step::Heal, Step::AwaitYield]);
        self.steps.push(Step::Start(self.founders.clone()));
    }

    /// Kills so many that no majority is left, and later all. In memory the second is the way out of
    /// the first, and on disk the group must recover from each by itself.
    fn kill_most(&mut self) {
        let size = self.members.len();
        let count = self.rng.random_range(size.div_ceil(2)..size);
        let is_lost = self.mode != Mode::Durable;
        for victims in [self.split(count).0, self.members.clone()] {
            let is_last = victims.len() == size;
            self.steps.push(Step::Kill(victims.clone()));
            self.steps.extend(is_lost.then_some(Step::Lost));
            self.pause(0..500);
            self.steps.push(Step::Start(victims));
            match (is_last, is_lost) {
                (true, _) => {}
                (false, true) => self.pause(2000..3000),
                (false, false) => self.steps.push(Step::Settle),
            }
        }
    }

    /// Several faults that overlap, and end in any order.
    ///
    /// In memory, a group shrinks around whoever is out of reach, and a member that stops is gone for
    /// good. So there a storm either stops nobody, or harms only a minority.
    fn storm(&mut self) {
        let is_durable = self.mode == Mode::Durable;
        let stops = is_durable || self.rng.random_bool(0.6);
        let size = self.members.len();
        let is_limited = stops && !is_durable;
        let count = if is_limited { (size - 1) / 2 } else { self.rng.random_range(2..=size - 1) };
        let (victims, _) = self.split(count);
        let (mut repairs, mut last_repairs) = (Vec::new(), Vec::new());
        let members = self.members.clone();
        for victim in victims {
            let others: Vec<_> = members.iter().copied().filter(|it| *it != victim).collect();
            // A lone founder that nobody can reach would rightly found another group.
            let is_exposed = !is_durable && self.founders == [victim];
            let restarts = if is_exposed { &mut last_repairs } else { &mut repairs };
            match self.rng.random_range(if stops { 0..7 } else { 4..7 }) {
                kind @ 0..4 => {
                    if kind == 0 {
                        // It dies with things that only it has seen, or that it never heard of.
                        self.cut(victim, &others, is_limited);
                        self.pause(ANY);
                    }
                    // A leave is clean only in a group that is whole, but it must end in any case.
                    let stop = if kind == 1 { Step::Leave } else { Step::Kill };
                    self.steps.push(stop(vec![victim]));
                    restarts.push(Step::Start(vec![victim]));
                }
                4 => {
                    self.steps.push(Step::Freeze(victim));
                    repairs.push(Step::Thaw(victim));
                }
                _ => self.cut(victim, &others, is_limited),
            }
            self.pause(0..700);
        }
        if self.rng.random_bool(0.3) {
            self.join();
        }
        self.pause(ANY);
        repairs.push(Step::Heal);
        repairs.shuffle(&mut self.rng);
        for repair in repairs.into_iter().chain(last_repairs) {
            self.steps.push(repair);
            self.pause(0..400);
        }
    }

    /// Cuts some links of `victim`. Where only some are cut, the group may exclude their other ends
    /// instead, so with `is_limited` they all are, in one direction at least.
    fn cut(&mut self, victim: Slot, others: &[Slot], is_limited: bool) {
        let mut links = between(&[victim], others);
        match self.rng.random_range(if is_limited { 0..3 } else { 0..5 }) {
            0 => links.retain(|(from, _)| *from == victim),
            1 => links.retain(|(_, to)| *to == victim),
            2 => {}
            3 => links = between(&[victim], &others[..1]),
            _ => {
                let (some, others) = self.split(self.members.len() / 2);
                links = between(&some, &others);
            }
        }
        self.steps.push(Step::Cut(links));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Follows a plan, and checks that each step finds its processes as it needs them.
    fn rehearse(mode: Mode, plan: &Plan) {
        let (mut running, mut whole) = (BTreeSet::new(), 0);
        for (index, step) in plan.steps.iter().enumerate() {
            match step {
                Step::Start(slots) => assert!(slots.iter().all(|slot| running.insert(*slot))),
                Step::Leave(slots) => assert!(slots.iter().all(|slot| running.remove(slot))),
                Step::Retire(slot) => assert!(running.remove(slot)),
                Step::Kill(slots) => {
                    assert!(slots.iter().all(|slot| running.remove(slot)));
                    let is_lost = mode != Mode::Durable && running.len() * 2 <= whole;
                    assert_eq!(plan.steps[index + 1] == Step::Lost, is_lost);
                }
                Step::Freeze(slot) | Step::Thaw(slot) | Step::Remove { via: slot, .. } => {
                    assert!(running.contains(slot));
                }
                Step::Settle => whole = running.len(),
                _ => {}
            }
        }
        assert!(running.len() >= FEWEST_MEMBERS);
    }

    #[test]
    fn a_plan_follows_from_its_seed_and_loses_a_majority_only_where_it_says_so() {
        for mode in [Mode::Sequencer, Mode::Consensus, Mode::Durable] {
            for seed in 0..300 {
                let plan = Plan::draw(mode, seed, 10);
                assert_eq!(plan, Plan::draw(mode, seed, 10));
                assert_ne!(plan.steps, Plan::draw(mode, seed + 2, 10).steps);
                println!("{mode:?}, seed {seed}");
                rehearse(mode, &plan);
            }
        }
    }
}
