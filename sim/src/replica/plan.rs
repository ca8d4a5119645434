//! What happens in a run, drawn from its seed before it starts.

use std::time::Duration;

use super::Dice;

/// Several times the period of the digests, and of the wait for a silent member.
pub(super) const FAULTS_FOR: Duration = Duration::from_secs(30);
/// The most members of a run that are no replicas.
const MOST_BYSTANDERS: usize = 2;

/// Steps in order, each with its time from the start. Any part of a plan is a plan.
pub(super) type Plan = Vec<(Duration, Step)>;

/// Members are indices. A step is skipped if it makes no sense at its time, or would lose the state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// A caller draws a command with `seed`, and waits for so long.
    Command {
        member: usize,
        seed: u64,
        patience: Duration,
        naming: Naming,
    },
    /// The member stores a snapshot.
    Store(usize),
    Crash(usize),
    /// It starts from its disk, unless that is wiped.
    Start {
        member: usize,
        is_wiped: bool,
    },
    CrashAll,
    StartAll,
    /// The group goes on without it. If it runs, it joins again.
    Exclude(usize),
    /// It restarts with the next code.
    Upgrade {
        member: usize,
        is_wiped: bool,
    },
    /// It restarts with the code before.
    RollBack(usize),
    /// From its next start, it holds the group at the oldest code's version.
    Hold(usize),
    Release(usize),
    /// Each event reaches it so much later.
    Lag(usize, Duration),
    /// It is handed no events, though its messages are ordered.
    Stall(usize),
    /// It is handed no events, and its messages wait.
    Cut(usize),
    /// Its lag, stall or cut ends. If it `skips`, it catches up by another's snapshot.
    Heal {
        member: usize,
        skips: bool,
    },
    /// The group orders nothing until it resumes.
    Outage,
    Resume,
    /// If the group cannot order, it stays so for this long, and the rest of the plan waits.
    Wait(Duration),
    /// Its calendar is ahead by so many milliseconds, or behind.
    SetCalendar(usize, i64),
    /// A member that is no replica joins.
    AddBystander,
    /// Such a member sends bytes that are drawn with this seed.
    Foreign(u64),
    /// The group reaches level 2. In a plan without this step, it is founded at that level.
    RaiseLevel,
    /// After the calm phase, each member must get a command through. A shrunk plan can do without.
    Probe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Naming {
    /// The caller gives no id.
    None,
    Id,
    /// It gives an id, and sends the command at two members at once.
    IdTwice,
}

struct Draw {
    dice: Dice,
    members: usize,
    plan: Plan,
}

pub(super) fn draw(seed: u64, members: usize, codes: usize) -> Plan {
    let mut draw = Draw { dice: Dice::new(seed), members, plan: Vec::new() };
    draw.surroundings();
    draw.upgrades(codes - 1);
    // Runs differ in temper, since a few faults reach states that many would cut short.
    let fault_chance = draw.dice.among([0.03, 0.1, 0.25]);
    let mut at = Duration::ZERO;
    while at < FAULTS_FOR {
        if draw.dice.chance(fault_chance) {
            draw.fault(at);
        } else {
            draw.work(at);
        }
        at += draw.dice.span(FAULTS_FOR / 15);
    }
    draw.plan.sort_by_key(|(at, _)| *at);
    draw.plan.push((draw.plan.last().map_or(at, |(at, _)| *at), Step::Probe));
    draw.plan
}

impl Draw {
    fn member(&mut self) -> usize {
        self.dice.index(self.members)
    }

    fn moment(&mut self) -> Duration {
        Duration::from_millis(self.dice.below(FAULTS_FOR.as_millis() as u64))
    }

    fn early_moment(&mut self) -> Duration {
        if self.dice.chance(0.5) { Duration::ZERO } else { self.moment() }
    }

    fn surroundings(&mut self) {
        if self.dice.chance(0.2) {
            self.plan.push((self.dice.span(FAULTS_FOR / 4), Step::RaiseLevel));
        }
        if self.dice.chance(0.3) {
            for _ in 0..=self.dice.index(MOST_BYSTANDERS) {
                let at = self.early_moment();
                self.plan.push((at, Step::AddBystander));
            }
            for _ in 0..4 {
                let at = self.moment();
                self.plan.push((at, Step::Foreign(self.dice.number())));
            }
        }
        if self.dice.chance(0.5) {
            let member = self.member();
            for _ in 0..self.dice.among([1, 1, 2, 4]) {
                let error = self.dice.among([0, 200, 900, 3_000, 3_600_000, 400_000_000]);
                let step = Step::SetCalendar(member, error * self.dice.among([1, -1]));
                let at = self.early_moment();
                self.plan.push((at, step));
            }
        }
    }

    /// One member at a time, with room at the end for the commands of the newest code.
    fn upgrades(&mut self, rounds: usize) {
        let turns = (rounds * self.members) as u32;
        let (first, mut at) = (self.member(), Duration::ZERO);
        for turn in 0..rounds * self.members {
            at += self.moment() * 4 / 3 / turns;
            let (member, is_wiped) = ((first + turn) % self.members, self.dice.chance(0.3));
            self.plan.push((at, Step::Upgrade { member, is_wiped }));
            if self.dice.chance(0.15) {
                let back = at + self.dice.span(FAULTS_FOR / 4);
                self.add(back, Step::RollBack(member), Step::Upgrade { member, is_wiped });
            }
        }
        if rounds > 0 && self.dice.chance(0.3) {
            let (member, at) = (self.member(), self.moment());
            self.plan.extend([(Duration::ZERO, Step::Hold(member)), (at, Step::Release(member))]);
        }
    }

    fn work(&mut self, at: Duration) {
        let member = self.member();
        match self.dice.below(30) {
            0..3 => self.plan.push((at, Step::Store(member))),
            3 => (0..6).for_each(|_| self.command(at, member)),
            _ => self.command(at, member),
        }
    }

    fn command(&mut self, at: Duration, member: usize) {
        let patience = Duration::from_millis(self.dice.among([20, 1_000, 5_000, 100_000_000]));
        let naming = self.dice.among([Naming::None, Naming::None, Naming::Id, Naming::IdTwice]);
        self.plan.push((at, Step::Command { member, seed: self.dice.number(), patience, naming }));
    }

    fn fault(&mut self, at: Duration) {
        let member = self.member();
        let heal = Step::Heal { member, skips: self.dice.chance(0.5) };
        let start = Step::Start { member, is_wiped: self.dice.chance(0.4) };
        // A fault matters most when it meets a command that is under way.
        if self.dice.chance(0.5) {
            self.command(at, member);
        }
        let at = at + self.dice.span(Duration::from_millis(50));
        match self.dice.below(12) {
            0..2 => self.add(at, Step::Crash(member), start),
            2 => {
                self.add(at, Step::Crash(member), start);
                self.plan.push((at + self.dice.span(FAULTS_FOR / 15), Step::Exclude(member)));
            }
            3..5 => self.plan.push((at, Step::Exclude(member))),
            5 => {
                let lag = self.dice.span(Duration::from_secs(4));
                self.add(at, Step::Lag(member, lag), heal);
            }
            6..8 => self.add(at, Step::Stall(member), heal),
            8 => self.add(at, Step::Cut(member), heal),
            9..11 => self.outage(at, Step::Outage, Step::Resume),
            _ => self.outage(at, Step::CrashAll, Step::StartAll),
        }
    }

    fn outage(&mut self, at: Duration, fault: Step, repair: Step) {
        self.add(at, fault, repair);
        // The longest is over the lifetime of a session.
        let seconds = self.dice.among([0, 3, 15, 120, 7_200, 100_000]);
        self.plan.extend((seconds > 0).then_some((at, Step::Wait(Duration::from_secs(seconds)))));
    }

    fn add(&mut self, at: Duration, fault: Step, repair: Step) {
        self.plan.extend([(at, fault), (at + self.dice.span(FAULTS_FOR / 2), repair)]);
    }
}
