//! What happens in a run, drawn from its seed before it starts.

use std::time::Duration;

use ordercast_protocol::Office;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::Campaign;

/// Actions in order, each with its time from the start. Any part of a plan is a plan.
pub type Plan = Vec<(Duration, Action)>;

/// Whom an action concerns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Target {
    /// The member with this index: 0 is `a`, and founders come first.
    Member(usize),
    /// Whoever leads or sequences at that moment, or else `a`.
    Leader,
}

/// One step of a plan. It is skipped if it makes no sense at its time. Outside a
/// [`WideCampaign`](super::WideCampaign), so is one that would take the majority from the latest view.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Action {
    /// `from` offers `count` messages of `size` bytes.
    Send { from: Target, count: usize, size: usize },
    /// It asks for a barrier.
    Barrier(Target),
    /// Links lose and repeat this many messages in a hundred, and take up to `delay`.
    Weather { loss: u8, duplication: u8, delay: Duration },
    /// The link from the first to the second is cut, in that direction only.
    Cut(Target, Target),
    /// It is cut off, both ways, along with the members whose bits, modulo 32, are set in `with`.
    Isolate { member: Target, with: u32 },
    /// Every cut is mended, and every limit on bandwidth lifted.
    Heal,
    /// The whole process stalls.
    Pause(Target),
    /// Its application stops taking events.
    Stall(Target),
    /// Every pause, stall and slowness ends.
    Resume,
    /// It is killed. If `noticed`, the others find their redials refused.
    Crash { member: Target, noticed: bool },
    /// Every member with a disk is killed.
    PowerCut,
    /// It starts, if it is not running: from its disk, unless it has none or that is `wiped`.
    Start { member: Target, wiped: bool },
    /// Every member that crashed starts again, from its disk if it has one.
    StartAll,
    /// It leaves cleanly.
    Leave(Target),
    /// `by` asks the group to drop `member`, which may well be alive.
    Remove { by: Target, member: Target },
    /// The first is told, wrongly, that the second refused a redial.
    FalseAlarm(Target, Target),
    /// The `members` whose bits are set are killed at one moment.
    CrashMany { members: u64, noticed: bool },
    /// Every member that is no founder starts at one moment, unless it is running.
    StartJoiners,
    /// It leaves, and gives up its vote even if it has a disk.
    Retire(Target),
    /// It is stopped if it runs, and starts from its disk as a new group of one.
    Recover(Target),
    /// In a wide campaign, the links `from` one member, or all links, carry only so much.
    Throttle { from: Option<Target>, bytes_per_second: u32 },
    /// In a wide campaign, its application takes only so many events.
    Slow { member: Target, events_per_second: u32 },
    /// Like `Send`, in causal order only.
    SendCausal { from: Target, count: usize, size: usize },
    /// In a wide campaign, `by` asks the group to give `member` an `office`.
    Appoint { by: Target, member: Target, office: Office },
}

struct Draw<'a> {
    campaign: &'a Campaign,
    rng: ChaCha8Rng,
    plan: Plan,
}

impl Campaign {
    /// The plan that [`run`](Self::run) plays for `seed`.
    pub fn plan(&self, seed: u64) -> Plan {
        let mut draw = Draw { campaign: self, rng: ChaCha8Rng::seed_from_u64(seed), plan: vec![] };
        // Runs differ in temper, since a few faults reach states that many would cut short.
        let tempers = if self.wide { [0.02, 0.05, 0.15] } else { [0.03, 0.1, 0.25] };
        let fault_chance = tempers[draw.rng.random_range(0..3)];
        let mut at = Duration::ZERO;
        if self.wide && draw.rng.random_bool(0.7) {
            let soon = draw.span(self.faults_for / 3);
            draw.plan.push((soon, Action::StartJoiners));
        }
        while at < self.faults_for {
            if !draw.rng.random_bool(fault_chance) {
                draw.work(at);
            } else if self.wide && draw.rng.random_bool(0.4) {
                draw.wide_fault(at);
            } else {
                draw.fault(at);
            }
            at += draw.span(self.faults_for / 30);
        }
        // These are drawn last, so that a seed has the same faults with and without them.
        if self.has_causal_only {
            draw.add_causal_only();
        }
        if self.has_offices {
            draw.add_appointments();
        }
        draw.plan.sort_by_key(|(at, _)| *at);
        draw.plan
    }
}

impl Draw<'_> {
    /// Short spans are as likely as long ones, so that faults also fall between related steps.
    fn span(&mut self, longest: Duration) -> Duration {
        let scale = longest / (1 << self.rng.random_range(0..8));
        self.rng.random_range(scale / 2..=scale).max(Duration::from_micros(1))
    }

    fn target(&mut self) -> Target {
        match self.rng.random_range(0..10) {
            0..3 => Target::Leader,
            3..8 => Target::Member(self.rng.random_range(0..self.campaign.founders)),
            _ => Target::Member(
                self.rng.random_range(0..self.campaign.founders + self.campaign.joiners),
            ),
        }
    }

    fn work(&mut self, at: Duration) {
        let (from, largest) = (self.target(), self.campaign.largest);
        let action = match self.rng.random_range(0..20) {
            0..2 => Action::Barrier(from),
            2 => Action::Send { from, count: 1, size: self.rng.random_range(0..=largest) },
            3 => Action::Send { from, count: self.rng.random_range(2..20), size: largest / 100 },
            _ => Action::Send { from, count: 1, size: self.rng.random_range(0..=largest / 50) },
        };
        self.plan.push((at, action));
    }

    /// Each follows a total message closely, so that it often has that as a cause without a position.
    fn add_causal_only(&mut self) {
        for (at, action) in self.plan.clone() {
            if let Action::Send { from, count, size } = action {
                let from = if self.rng.random() { from } else { self.target() };
                let at = at + self.span(self.campaign.faults_for / 300);
                self.plan.push((at, Action::SendCausal { from, count, size }));
            }
        }
    }

    fn add_appointments(&mut self) {
        let (offices, everyone) = (
            [Office::Leader, Office::Voter, Office::Observer],
            self.campaign.founders + self.campaign.joiners,
        );
        for _ in 0..self.rng.random_range(0..30) {
            let at = self.rng.random_range(Duration::ZERO..self.campaign.faults_for);
            let (by, office) = (self.target(), offices[self.rng.random_range(0..3)]);
            let member = match office {
                Office::Observer => self.target(),
                _ => Target::Member(self.rng.random_range(0..everyone)),
            };
            self.plan.push((at, Action::Appoint { by, member, office }));
        }
    }

    fn fault(&mut self, at: Duration) {
        let (member, other, coin) = (self.target(), self.target(), self.rng.random());
        let spare = Target::Member(
            self.campaign.founders + self.rng.random_range(0..self.campaign.joiners.max(1)),
        );
        let restart = Action::Start { member, wiped: self.rng.random_bool(0.3) };
        let restart = if member == Target::Leader { Action::StartAll } else { restart };
        let (fault, repair) = match self.rng.random_range(0..20) {
            0..3 => (self.weather(), None),
            3..5 => (Action::Cut(member, other), Some(Action::Heal)),
            5..7 => (Action::Isolate { member, with: 0 }, Some(Action::Heal)),
            7 => (Action::Isolate { member, with: self.rng.random() }, Some(Action::Heal)),
            8 => (Action::Pause(member), Some(Action::Resume)),
            9 => (Action::Stall(member), Some(Action::Resume)),
            10..14 => (Action::Crash { member, noticed: coin }, Some(restart)),
            14 => (Action::PowerCut, Some(Action::StartAll)),
            15 => (Action::Start { member: spare, wiped: coin }, None),
            16 => {
                let crash = Action::Crash { member: spare, noticed: coin };
                (Action::Start { member: spare, wiped: true }, Some(crash))
            }
            17 => (Action::Leave(member), Some(restart)),
            18 => (Action::Remove { by: other, member }, None),
            _ => (Action::FalseAlarm(other, member), None),
        };
        self.add(at, fault, repair);
    }

    fn wide_fault(&mut self, at: Duration) {
        let (member, noticed) = (self.target(), self.rng.random());
        let crash = |members| (Action::CrashMany { members, noticed }, Some(Action::StartAll));
        let (fault, repair) = match self.rng.random_range(0..12) {
            0..2 => crash(self.rng.random()),
            2..4 => crash((1 << self.campaign.founders) - 1),
            4 => (Action::StartJoiners, None),
            5 => (Action::Retire(member), Some(Action::StartAll)),
            6 => (Action::Recover(member), None),
            7..9 => {
                let from = self.rng.random_bool(0.5).then_some(member);
                let bytes_per_second = [5_000, 50_000, 300_000][self.rng.random_range(0..3)];
                let burst = Action::Send { from: member, count: 20, size: self.campaign.largest };
                self.plan.push((at + Duration::from_millis(1), burst));
                (Action::Throttle { from, bytes_per_second }, Some(Action::Heal))
            }
            9 => {
                // A founder that restarts behind a cut finds nobody, and founds a second group.
                let founders = (1_u64 << self.campaign.founders) - 1;
                let isolate = Action::Isolate { member: Target::Member(0), with: founders as u32 };
                let crash = Action::CrashMany { members: founders, noticed };
                let heal = at + self.campaign.faults_for / self.rng.random_range(3..12);
                self.plan.extend([(at, isolate), (at, crash), (at, Action::StartAll)]);
                return self.plan.push((heal.min(self.campaign.faults_for), Action::Heal));
            }
            _ => {
                let events_per_second = [10, 30, 100][self.rng.random_range(0..3)];
                (Action::Slow { member, events_per_second }, Some(Action::Resume))
            }
        };
        self.add(at, fault, repair);
    }

    fn add(&mut self, at: Duration, fault: Action, repair: Option<Action>) {
        let lasts = self.span(self.campaign.faults_for / 2);
        self.plan.push((at, fault));
        self.plan.extend(repair.map(|repair| ((at + lasts).min(self.campaign.faults_for), repair)));
    }

    fn weather(&mut self) -> Action {
        let loss = [0, 2, 10, 30][self.rng.random_range(0..4)];
        let duplication = [0, 5, 30][self.rng.random_range(0..3)];
        Action::Weather { loss, duplication, delay: self.span(self.campaign.faults_for / 60) }
    }
}
