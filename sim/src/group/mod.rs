//! A seeded fault campaign for any [`Group`], and checkers that judge it from recorded history.
//!
//! A run has two phases. First a [plan](Campaign::plan) of sends and faults plays out: lossy and
//! cut links, pauses, crashes, restarts, joins, leaves, removals and stalled applications. Then the
//! faults end, and the members must all meet in one view and deliver new messages.
//!
//! A [`Campaign`] keeps a majority alive, and links every member to every other. A [`WideCampaign`]
//! has no such bounds, and its members find each other as nodes do.
//!
//! Each application's state is the list of the messages that it has delivered, so a snapshot shows
//! exactly what its receiver skipped.

mod application;
mod check;
mod disk;
mod fixed;
mod names;
mod plan;
mod record;
mod wide;
mod world;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, Level, Member, Name, Start, Time, founding::Policy};

pub use self::check::Fault;
pub use self::fixed::FixedLayer;
pub use self::plan::{Action, Plan, Target};
pub use self::wide::WideCampaign;
use self::world::{Weigh, World};
use crate::Trace;

/// What a layer promises, and so what the campaign does to it and demands of it.
///
/// Once-only delivery, sender order, agreement on views and on what is delivered in each, the
/// return of every accepted payload, barriers where offered, and a common final state are always
/// checked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Campaign {
    founders: usize,
    joiners: usize,
    total: bool,
    safe: bool,
    causal: bool,
    durable: bool,
    faults_for: Duration,
    largest: usize,
    traced: bool,
    /// Whether it belongs to a [`WideCampaign`], and whether that expects the layer to regroup.
    wide: bool,
    regroups: bool,
    /// The least and the most that a process allows.
    levels: (Level, Level),
    has_causal_only: bool,
    has_offices: bool,
    heals: bool,
}

/// What a new process is made from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Boot<G> {
    /// Who it is. The incarnation is fresh unless there is a `previous`.
    pub me: Member,
    /// How it enters the group.
    pub start: Start,
    /// Fresh for every process.
    pub seed: u64,
    /// The simulated time.
    pub now: Time,
    /// In a [durable](Campaign::durable) campaign, the stopped process whose disk it takes over.
    pub previous: Option<G>,
    /// For the layer's settings. In a [`WideCampaign`] it has the node's wait, and often a state.
    pub founding: Policy,
    /// The operator first makes the disk of `previous` a new group of one, if it holds a group.
    pub recovers: bool,
    /// For the layer's settings, if the campaign has [levels](WideCampaign::levels).
    pub highest_level: Level,
    /// For the layer's settings, if the campaign has [offices](WideCampaign::offices).
    pub is_observer: bool,
}

/// What a run that passed went through. Summed over seeds, it shows that the faults had an effect.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether a view lost its majority for good, so that only safety could be checked. The plan
    /// never does that to a view that it knows of, but a layer may shrink its view unasked. In a
    /// [`WideCampaign`] the operator steps in, and progress is always checked.
    pub stranded: bool,
    /// Deliveries, at all members together.
    pub deliveries: usize,
    /// The number of the last view.
    pub views: u64,
    /// Snapshots that members skipped to.
    pub snapshots: usize,
    /// Times that a member was excluded.
    pub exclusions: usize,
    /// Messages handed back as unconfirmed.
    pub unconfirmed: usize,
    /// Barriers reached.
    pub barriers: usize,
    /// Processes that crashed.
    pub crashes: usize,
    /// Groups that were founded, made by regrouping, or recovered.
    pub groups: usize,
    /// Those of them that took over from another.
    pub successors: usize,
    /// Times that a majority was gone for good, so that the operator had to start over or recover.
    pub rescues: usize,
    /// Founders that started again with nothing, and joined a group that was still running.
    pub returned_founders: usize,
    /// Members that stopped because their group had met another.
    pub superseded: usize,
    /// Own messages that were reported as unsettled.
    pub unsettled: usize,
    /// The most members that a view had.
    pub largest_view: usize,
    /// Members that left cleanly.
    pub leaves: usize,
    /// Requests for removal that a member accepted.
    pub removals: usize,
    /// Packets that went over a link with limited bandwidth.
    pub throttled: usize,
    /// Events that a slow application took.
    pub slow_events: usize,
    /// Rises of the level that members saw happen.
    pub rises: usize,
    /// Processes that stopped because they were below their group's level.
    pub below_level: usize,
    /// Deliveries of messages that asked for causal order only.
    pub causal_only: usize,
    /// Deliveries at members that were observers then.
    pub observed: usize,
    /// Changes of view in which an observer got a vote.
    pub promotions: usize,
    /// Changes of view in which a voter became an observer.
    pub demotions: usize,
    /// The [fingerprint](crate::Tally::fingerprint) of the traffic.
    pub fingerprint: u64,
    /// The sends, deliveries, views and crashes, if the campaign is [traced](Campaign::traced).
    pub trace: Option<Trace>,
}

/// A run that broke a guarantee.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("seed {seed}: {fault}")]
#[non_exhaustive]
pub struct Failure {
    /// The seed that replays it.
    pub seed: u64,
    /// What went wrong.
    pub fault: Fault,
    /// What each process did and saw, one step a line.
    pub transcript: String,
    /// The run up to the failure, if the campaign is [traced](Campaign::traced).
    pub trace: Option<Box<Trace>>,
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Campaign {
    /// A campaign on a group with this many founders. Two more members may join.
    ///
    /// # Panics
    /// Unless there are 1 to 62 founders.
    pub fn new(founders: usize) -> Self {
        assert!((1..=62).contains(&founders), "a campaign has 1 to 62 founders");
        Self {
            founders,
            joiners: 2,
            total: false,
            safe: false,
            causal: false,
            durable: false,
            faults_for: Duration::from_secs(12),
            largest: 2_000,
            traced: false,
            wide: false,
            regroups: false,
            levels: (Level::FIRST, Level::FIRST),
            has_causal_only: false,
            has_offices: false,
            heals: false,
        }
    }

    /// Whether deliveries have positions, on which the continuing members agree.
    #[must_use]
    pub fn total(self, total: bool) -> Self {
        Self { total, ..self }
    }

    /// Whether what crashed and excluded members delivered binds the group too.
    #[must_use]
    pub fn safe(self, safe: bool) -> Self {
        Self { safe, ..self }
    }

    /// Whether causes are delivered before their effects.
    #[must_use]
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Whether members have disks. Any number of them may then crash at once.
    #[must_use]
    pub fn durable(self, durable: bool) -> Self {
        Self { durable, ..self }
    }

    /// How long the faults last (12 s), which should be many failure timeouts.
    #[must_use]
    pub fn faults_for(self, faults_for: Duration) -> Self {
        Self { faults_for, ..self }
    }

    /// The size of the largest message (2,000 bytes). Most are far smaller.
    #[must_use]
    pub fn largest_message(self, largest: usize) -> Self {
        Self { largest, ..self }
    }

    /// Whether to keep an [`Outcome::trace`].
    #[must_use]
    pub fn traced(self, traced: bool) -> Self {
        Self { traced, ..self }
    }

    /// Whether the member with this index starts as an observer. Below level 2 it might never get in.
    fn observes(&self, slot: usize) -> bool {
        self.has_offices && self.levels.0 >= Level::SECOND && slot >= self.founders && slot % 3 != 1
    }

    fn names(&self) -> impl Iterator<Item = Name> + use<> {
        (0..self.founders + self.joiners).map(names::name)
    }

    /// Plays the plan of `seed` on processes made by `boot`.
    ///
    /// # Errors
    /// The layer broke a guarantee, made no progress once the faults had ended, or panicked.
    pub fn run<G>(&self, seed: u64, boot: impl FnMut(Boot<G>) -> G) -> Result<Outcome, Failure>
    where
        G: Group<Payload = Bytes, Message: Clone>,
    {
        self.play(seed, &self.plan(seed), boot)
    }

    /// Like [`run`](Self::run), with any plan: a written one, or a failing one cut down.
    ///
    /// # Errors
    /// As for `run`.
    pub fn play<G>(
        &self,
        seed: u64,
        plan: &[(Duration, Action)],
        boot: impl FnMut(Boot<G>) -> G,
    ) -> Result<Outcome, Failure>
    where
        G: Group<Payload = Bytes, Message: Clone>,
    {
        // Only the plans of a wide campaign limit bandwidth.
        self.play_weighing(seed, plan, boot, |_| 0)
    }

    fn play_weighing<G>(
        &self,
        seed: u64,
        plan: &[(Duration, Action)],
        boot: impl FnMut(Boot<G>) -> G,
        weigh: Weigh<G>,
    ) -> Result<Outcome, Failure>
    where
        G: Group<Payload = Bytes, Message: Clone>,
    {
        let mut world = World::new(self, seed, boot, weigh);
        catch_panic(|| world.play(plan)).map_err(|fault| Failure {
            seed,
            fault,
            transcript: world.transcript(),
            trace: world.traced().cloned().map(Box::new),
        })
    }
}

/// Turns a layer's panic into a fault, so that it too is reported with its seed.
fn catch_panic(run: impl FnOnce() -> Result<Outcome, Fault>) -> Result<Outcome, Fault> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(Fault::Panic(text.or(panic.downcast_ref().copied()).unwrap_or("").to_owned()))
    })
}
