//! A campaign that goes wherever a deployment can.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, Level, MAX_MEMBERS, Name};
use serde::Serialize;

use super::{Action, Boot, Campaign, Failure, Outcome, Plan};
use crate::bottleneck::encoded_len;

/// A [`Campaign`] without its bounds. Any members may crash, and each restarts as it first started.
/// Links may be slow, and so may applications. Operators remove, retire and recover at any moment.
///
/// A process has links only to those that it dials or that dial it, as a node does, so `boot` must
/// pass [`Boot::founding`] to the layer. Once the faults end, every member is started again. If the
/// majority is then gone for good, the operator restarts all, or recovers one disk. The run passes
/// only if all end up in one group, which delivers.
///
/// Three more guarantees are checked:
///
/// - nobody founds a group while a member of a running one can reach it;
/// - two groups that can reach each other do not both go on delivering;
/// - a sender that does not crash is told of every message of its own that the group lacks.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WideCampaign(Campaign);

impl Campaign {
    /// The same promises, for a group in which this many members may join the founders.
    ///
    /// # Panics
    /// If that makes more than [`MAX_MEMBERS`].
    #[must_use]
    pub fn wide(self, joiners: usize) -> WideCampaign {
        assert!(
            self.founders + joiners <= MAX_MEMBERS,
            "a group has at most {MAX_MEMBERS} members"
        );
        WideCampaign(Self { joiners, wide: true, ..self })
    }
}

impl WideCampaign {
    /// Whether the layer regroups when its majority has restarted. An operator then steps in only
    /// if two groups are left, neither with a majority.
    #[must_use]
    pub fn regroups(self, regroups: bool) -> Self {
        Self(Campaign { regroups, ..self.0 })
    }

    /// Gives each process a [highest level](Boot::highest_level) from `least` to `most`. Some are
    /// raised to `most` while they run, and all that start after the faults allow that.
    ///
    /// A group's level must never fall, must rise at one place for all members, and must never be
    /// above the highest of a member that is told of it.
    #[must_use]
    pub fn levels(self, least: Level, most: Level) -> Self {
        Self(Campaign { levels: (least.min(most), most), ..self.0 })
    }

    /// Whether about half of the messages ask for causal order only. Those must take no position, and
    /// are held to all other guarantees.
    #[must_use]
    pub fn causal_only(self, has_causal_only: bool) -> Self {
        Self(Campaign { has_causal_only, ..self.0 })
    }

    /// Whether members are appointed to lead, vote and observe. If every process allows level 2, most
    /// joiners also start [as observers](Boot::is_observer).
    ///
    /// No view may give a member an office that it neither started with nor was appointed to.
    #[must_use]
    pub fn offices(self, has_offices: bool) -> Self {
        Self(Campaign { has_offices, ..self.0 })
    }

    /// Says that the layer may give an observer a vote by itself, in place of a silent voter.
    #[must_use]
    pub fn heals(self, heals: bool) -> Self {
        Self(Campaign { heals, ..self.0 })
    }

    /// The names of the founders, and then of the members that may join.
    pub fn names(&self) -> impl Iterator<Item = Name> + use<> {
        self.0.names()
    }

    /// The plan that [`run`](Self::run) plays for `seed`.
    pub fn plan(&self, seed: u64) -> Plan {
        self.0.plan(seed)
    }

    /// Plays the plan of `seed` on processes made by `boot`.
    ///
    /// # Errors
    /// The layer broke a guarantee, made no progress once the faults had ended, or panicked.
    pub fn run<G>(&self, seed: u64, boot: impl FnMut(Boot<G>) -> G) -> Result<Outcome, Failure>
    where
        G: Group<Payload = Bytes, Message: Clone + Serialize>,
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
        G: Group<Payload = Bytes, Message: Clone + Serialize>,
    {
        self.0.play_weighing(seed, plan, boot, |tagged| encoded_len(&tagged.message))
    }
}
