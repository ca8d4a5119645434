//! Every stack with members that come and go, as the subject of a wide campaign.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use ordercast_integration_tests::{tight_config, tight_consensus};
use ordercast_protocol::{Group, Level, Member, Start, Time};
use ordercast_sim::WithDisk;
use ordercast_sim::group::{Action, Boot, Campaign, Failure, Outcome, Plan, Target, WideCampaign};
use ordercast_total::consensus::{self, Consensus, MemoryStorage, Request};
use serde::Serialize;

use crate::spooling::{SlowDisk, Spooling};

type Steps<'a> = &'a [(Duration, Action)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stack {
    Fifo,
    Causal,
    Sequencer,
    Vote,
    InMemory,
    Durable,
}

impl Stack {
    pub(crate) const IN_MEMORY: [Self; 5] =
        [Self::Fifo, Self::Causal, Self::Sequencer, Self::Vote, Self::InMemory];
}

pub(crate) const A: Target = Target::Member(0);
pub(crate) const B: Target = Target::Member(1);
pub(crate) const C: Target = Target::Member(2);

/// A plan from steps with their times in milliseconds.
pub(crate) fn script(steps: impl IntoIterator<Item = (u64, Action)>) -> Plan {
    let mut plan: Plan =
        steps.into_iter().map(|(at, it)| (Duration::from_millis(at), it)).collect();
    plan.sort_by_key(|(at, _)| *at);
    plan
}

pub(crate) fn send(from: Target) -> Action {
    Action::Send { from, count: 1, size: 10 }
}

/// Kills the members whose bits are set.
pub(crate) fn kill(members: u64) -> Action {
    Action::CrashMany { members, noticed: true }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Setup {
    pub(crate) stack: Stack,
    pub(crate) founders: usize,
    pub(crate) joiners: usize,
    pub(crate) safety: Safety,
    /// Whether a total order in memory takes the opt-in.
    pub(crate) regroups: bool,
    pub(crate) largest: usize,
    /// Whether buffers and logs have small limits that vary with the seed, or the defaults.
    pub(crate) tight: bool,
    /// The least and the most that a process allows.
    pub(crate) levels: (Level, Level),
    /// Whether a sequencer has causal-only messages, and consensus has observers and appointments.
    pub(crate) is_mixed: bool,
    /// Whether most members keep states in a spool, and set traffic aside while they fetch one.
    pub(crate) spools: bool,
    /// Whether most messages have an idempotency key, and some are repeated.
    pub(crate) has_keys: bool,
    /// Whether consensus swaps a silent voter for an observer.
    pub(crate) heals: bool,
    /// Whether members are told a round trip, which may be far from the truth, and send frames.
    pub(crate) is_timed: bool,
}

/// Which members of a group with views deliver only what all hold.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Safety {
    None,
    /// As when replicas share a group with plain members.
    Some,
    All,
}

impl Setup {
    pub(crate) fn new(stack: Stack, founders: usize, joiners: usize) -> Self {
        let (safety, regroups) = (Safety::All, false);
        let levels = (Level::FIRST, Level::FIRST);
        Self {
            stack,
            founders,
            joiners,
            safety,
            regroups,
            largest: 2_000,
            tight: false,
            levels,
            is_mixed: false,
            spools: false,
            has_keys: false,
            heals: false,
            is_timed: false,
        }
    }

    /// The moduli share no factor, so that every combination comes up. Large groups cost hundreds
    /// of times as much as small ones, so they are rare.
    pub(crate) fn drawn(stack: Stack, seed: u64) -> Self {
        let (founders, joiners) = match seed {
            _ if seed % 499 == 100 => (3, 45),
            _ if seed % 997 == 500 => (48, 0),
            _ if seed % 31 == 30 => ([1, 3, 12][seed as usize / 31 % 3], 12),
            _ => [
                (1, 0),
                (1, 2),
                (1, 4),
                (2, 0),
                (2, 2),
                (3, 0),
                (3, 2),
                (3, 2),
                (3, 4),
                (4, 1),
                (5, 2),
            ][seed as usize % 11],
        };
        let safety = [Safety::All, Safety::None, Safety::All, Safety::None, Safety::Some];
        let tight = seed % 17 > 3 && founders + joiners < 48;
        // Tight consensus cuts even small messages into many pieces.
        let is_consensus = matches!(stack, Stack::InMemory | Stack::Durable);
        let has_tiny_pieces = tight && is_consensus;
        let has_large = seed.is_multiple_of(7) && founders + joiners < 8 && !has_tiny_pieces;
        Self {
            safety: if is_consensus { Safety::All } else { safety[seed as usize % 5] },
            regroups: seed % 13 < 4,
            largest: if has_large { 150_000 } else { 2_000 },
            tight,
            levels: match seed % 19 {
                0..3 => (Level::FIRST, Level::FIRST),
                3..10 => (Level::NEWEST, Level::NEWEST),
                _ => (Level::FIRST, Level(4)),
            },
            ..Self::new(stack, founders, joiners)
        }
    }

    pub(crate) fn mixed(stack: Stack, seed: u64) -> Self {
        let least = if seed % 19 < 3 { Level::FIRST } else { Level::SECOND };
        // The large groups are left to the other campaigns.
        let drawn = Self::drawn(stack, seed);
        let (founders, joiners) = (drawn.founders.min(5), drawn.joiners.clamp(1, 6));
        Self { founders, joiners, levels: (least, Level(3)), is_mixed: true, ..drawn }
    }

    pub(crate) fn campaign(&self) -> WideCampaign {
        let is_total = !matches!(self.stack, Stack::Fifo | Stack::Causal);
        Campaign::new(self.founders)
            .total(is_total)
            .causal(self.stack != Stack::Fifo)
            .safe(self.safety == Safety::All)
            .durable(self.stack == Stack::Durable)
            .largest_message(self.largest)
            .faults_for(Duration::from_secs(20))
            .wide(self.joiners)
            .levels(self.levels.0, self.levels.1)
            .causal_only(self.is_mixed && self.stack == Stack::Sequencer)
            .offices(self.is_mixed && matches!(self.stack, Stack::InMemory | Stack::Durable))
            .heals(self.heals)
            .regroups(!is_total || self.regroups && self.stack != Stack::Durable)
    }

    pub(crate) fn run(&self, seed: u64) -> Result<Outcome, Failure> {
        self.play(seed, &self.plan(seed))
    }

    pub(crate) fn plan(&self, seed: u64) -> Plan {
        let mut plan = self.campaign().plan(seed);
        // A barrier speaks for the whole group, so it needs every member to be safe.
        plan.retain(|(_, it)| self.safety != Safety::Some || !matches!(it, Action::Barrier(_)));
        plan
    }

    /// Plays a written plan with several seeds, and requires `holds` of each outcome.
    #[track_caller]
    pub(crate) fn expect(&self, plan: Steps, holds: impl Fn(&Outcome) -> bool) {
        for seed in 0..4 {
            let played = self.play(seed, plan);
            let outcome = played.unwrap_or_else(|it| panic!("{self:?}\n{}{it}", it.transcript));
            assert!(holds(&outcome), "seed {seed} of {self:?}: {outcome:?}");
        }
    }

    pub(crate) fn play(&self, seed: u64, plan: Steps) -> Result<Outcome, Failure> {
        let config = if self.tight { tight_consensus(seed) } else { consensus::Config::default() };
        let silence = Duration::from_millis([800, 2000, 5000][seed as usize % 3]);
        let config = if self.heals { config.heal_after(silence) } else { config };
        match self.stack {
            Stack::Fifo => self.with_views(seed, plan, ordercast_view::fifo),
            Stack::Causal => self.with_views(seed, plan, ordercast_view::causal),
            Stack::Sequencer => self.with_views(seed, plan, ordercast_view::sequencer),
            Stack::Vote => self.with_views(seed, plan, ordercast_view::vote),
            Stack::InMemory => self.campaign().play(seed, plan, |it| {
                let (config, disk) = (config.clone().founding(it.founding), self.disk(it.seed));
                let config = config.highest_level(it.highest_level).observer(it.is_observer);
                let config =
                    disk.iter().map(SlowDisk::spool).fold(config, consensus::Config::spool);
                Spooling::new(Consensus::new(it.me, it.start, config, it.seed, it.now), disk)
                    .keyed(self.has_keys)
                    .timed(self.round_trip(it.seed))
            }),
            Stack::Durable => {
                self.campaign().play(seed, plan, |it| on_disk(self, it, &config, seed))
            }
        }
    }

    fn disk(&self, seed: u64) -> Option<Arc<SlowDisk>> {
        (self.spools && !seed.is_multiple_of(5)).then(Arc::default)
    }

    fn round_trip(&self, seed: u64) -> Option<Duration> {
        self.is_timed.then(|| Duration::from_millis([1, 7, 40, 150][seed as usize / 7 % 4]))
    }

    fn with_views<G>(
        &self,
        seed: u64,
        plan: Steps,
        make: fn(Member, Start, ordercast_view::Config, u64, Time) -> G,
    ) -> Result<Outcome, Failure>
    where
        G: Group<Payload = Bytes, Message: Clone + Serialize>,
    {
        let config = ordercast_view::Config::default();
        let config = if self.tight { config.stack(tight_config(seed)) } else { config };
        self.campaign().play(seed, plan, |it| {
            let is_chosen = self.safety == Safety::Some && it.seed % 2 == 0;
            let config = config.clone().safe(self.safety == Safety::All || is_chosen);
            let config = config.founding(it.founding).highest_level(it.highest_level);
            let (disk, backlog) =
                (self.disk(it.seed), [300, 20_000, 1 << 30][it.seed as usize % 3]);
            let config =
                disk.iter().fold(config, |it, disk| it.spool(disk.spool()).backlog_bytes(backlog));
            Spooling::new(make(it.me, it.start, config, it.seed, it.now), disk)
                .keyed(self.has_keys)
                .timed(self.round_trip(it.seed))
        })
    }
}

type OnDisk = WithDisk<Spooling<Consensus>, MemoryStorage>;

fn on_disk(setup: &Setup, boot: Boot<OnDisk>, config: &consensus::Config, seed: u64) -> OnDisk {
    let disk = setup.disk(boot.seed);
    let Boot { me, start, now, previous, founding, recovers, .. } = boot;
    let mut storage = previous.map(WithDisk::crash).unwrap_or_default();
    let stored = storage.load().unwrap();
    let old = stored.group().filter(|_| recovers);
    if let Some(write) = old.and_then(|old| stored.recover(&me, old.recovered(boot.seed))) {
        ordercast_protocol::Storage::<Consensus>::serve(&mut storage, Request::Write(write));
    }
    let config = config
        .clone()
        .founding(founding)
        .highest_level(boot.highest_level)
        .observer(boot.is_observer);
    let config = disk.iter().map(SlowDisk::spool).fold(config, consensus::Config::spool);
    let stored = storage.load().unwrap();
    let layer = Spooling::new(Consensus::durable(me, start, config, boot.seed, now, stored), disk)
        .keyed(setup.has_keys)
        .timed(setup.round_trip(boot.seed));
    let slowest = Duration::from_millis([1, 10, 60][(seed / 81 % 3) as usize]);
    WithDisk::new(layer, storage, slowest, boot.seed)
}
