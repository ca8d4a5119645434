//! What happens when two groups of one name meet.
//!
//! Groups never merge, so one of the two must stop. The one with the lower [`GroupId`] prevails. An
//! id starts with the time of founding, so that is the older group, and recovery gives the new
//! group an id just below that of the one it replaces. Ids never change, so every member of both
//! groups names the same loser, whenever it is asked.
//!
//! A group that was restored from a backup is the exception. It is meant to run beside its
//! original, so neither stops.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{GroupId, Time};

/// Drivers repeat a meeting at least every second. After this long a gap, it counts as new.
const GAP: Duration = Duration::from_secs(3);

/// Which group a process is in, and how that group is doing. Drivers pass it between linked
/// processes, and between those that refuse to link because their groups differ.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Standing {
    /// The group.
    pub group: GroupId,
    /// Whether the process is a member, and is in contact with a majority.
    pub can_deliver: bool,
    /// The group from which this one took over, by recovery or by regrouping.
    pub replaces: Option<GroupId>,
}

impl Standing {
    /// Describes a process.
    pub fn new(group: GroupId, can_deliver: bool, replaces: Option<GroupId>) -> Self {
        Self { group, can_deliver, replaces }
    }

    /// Whether only one of the two groups may go on. A [restored](GroupId::restored) group has no
    /// rival until it is recovered. It then has the recovered groups, and they have each other.
    pub fn is_rival_of(self, other: Self) -> bool {
        let is_related = self.replaces == Some(other.group)
            || other.replaces == Some(self.group)
            || self.replaces.is_some() && self.replaces == other.replaces;
        let is_either_restored = self.group.is_restored() || other.group.is_restored();
        self.group != other.group && (is_related || !is_either_restored)
    }
}

/// What a member does on meeting another group.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It goes on.
    Stay,
    /// Its whole group has lost, so it tells the other members and stops.
    Yield,
    /// It has long been unable to deliver, so it stops. It cannot speak for the rest of its group.
    GiveUp,
    /// The other group has taken over from this one, which cannot deliver, so it joins that.
    Rejoin,
}

/// One member's meetings with other groups.
#[derive(Debug, Clone, Default)]
pub struct Rivalry {
    rival: Option<Rival>,
    /// The latest meeting with any rival, whether or not that could deliver.
    last_contested: Option<Time>,
}

/// The oldest other group that has lately said it can deliver.
#[derive(Debug, Clone, Copy)]
struct Rival {
    group: GroupId,
    first_met: Time,
    last_met: Time,
    /// The latest meeting at which this member could deliver too, or else the first.
    last_matched: Time,
}

impl Rivalry {
    /// Whether this member is in contact with a rival group.
    pub fn is_contested(&self, now: Time) -> bool {
        self.last_contested.is_some_and(|met| now.since(met) <= GAP)
    }

    /// Decides a meeting. `regroups` says whether this member follows its group's successor.
    ///
    /// A process that was paused takes a while to notice that its majority is gone, so a rival is
    /// believed only once it has kept its claim up for half a failure timeout. A member that cannot
    /// deliver may be between two leaders, so it bears a younger rival for two failure timeouts.
    pub fn meet(
        &mut self,
        now: Time,
        (ours, theirs): (Standing, Standing),
        failure_timeout: Duration,
        regroups: bool,
    ) -> Outcome {
        if !ours.is_rival_of(theirs) {
            return Outcome::Stay;
        }
        self.last_contested = Some(now);
        let is_replaced = ours.replaces == Some(theirs.group) && ours.group < theirs.group;
        if !theirs.can_deliver || is_replaced {
            return Outcome::Stay;
        }
        if regroups && !ours.can_deliver && theirs.replaces == Some(ours.group) {
            return Outcome::Rejoin;
        }
        let group = theirs.group;
        self.rival.take_if(|rival| group < rival.group || now.since(rival.last_met) > GAP);
        let new = Rival { group, first_met: now, last_met: now, last_matched: now };
        let rival = self.rival.get_or_insert(new);
        if rival.group != group {
            return Outcome::Stay;
        }
        rival.last_met = now;
        if ours.can_deliver {
            rival.last_matched = now;
        }
        if group < ours.group && now.since(rival.first_met) >= failure_timeout / 2 {
            Outcome::Yield
        } else if now.since(rival.last_matched) >= failure_timeout.saturating_mul(2) {
            Outcome::GiveUp
        } else {
            Outcome::Stay
        }
    }
}

/// Which group a process should ask to join, if it can reach several.
///
/// The members of a group that has lost its majority go on answering, and would keep it waiting.
#[derive(Debug, Clone, Default)]
pub struct Prospect(Option<(GroupId, Time)>);

impl Prospect {
    /// Takes the standing of another process.
    pub fn meet(&mut self, now: Time, theirs: Standing) {
        if theirs.can_deliver && self.group(now).is_none_or(|known| theirs.group <= known) {
            self.0 = Some((theirs.group, now));
        }
    }

    /// Whether a group other than `group` is the oldest that has lately said it can deliver.
    pub fn rules_out(&self, now: Time, group: GroupId) -> bool {
        self.group(now).is_some_and(|best| best != group)
    }

    /// For a founder whose wait has passed with no further word from that group. Says whether other
    /// groups were being ruled out, in which case the founder must listen again, and greet them.
    pub fn abandon(&mut self, now: Time) -> bool {
        core::mem::take(self).group(now).is_some()
    }

    fn group(&self, now: Time) -> Option<GroupId> {
        self.0.filter(|(_, met)| now.since(*met) <= GAP).map(|(group, _)| group)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(2);

    /// The outcome of meeting once a second for ten seconds.
    fn in_the_end(ours: Standing, theirs: Standing) -> Outcome {
        let mut rivalry = Rivalry::default();
        let times = (0..10).map(|second| Time::ZERO + Duration::from_secs(second));
        times.map(|now| rivalry.meet(now, (ours, theirs), TIMEOUT, false)).last().unwrap()
    }

    fn standing(id: u64, can_deliver: bool) -> Standing {
        Standing::new(GroupId(id), can_deliver, None)
    }

    #[test]
    fn of_two_that_deliver_exactly_the_younger_stops() {
        assert_eq!(in_the_end(standing(1, true), standing(2, true)), Outcome::Stay);
        assert_eq!(in_the_end(standing(2, true), standing(1, true)), Outcome::Yield);
    }

    #[test]
    fn a_group_that_cannot_deliver_stops_nobody_and_in_the_end_gives_up() {
        let (old, young) = (standing(1, false), standing(2, true));
        assert_eq!(in_the_end(young, old), Outcome::Stay);
        assert_eq!(
            Rivalry::default().meet(Time::ZERO, (old, young), TIMEOUT, false),
            Outcome::Stay
        );
        assert_eq!(in_the_end(old, young), Outcome::GiveUp);
    }

    #[test]
    fn a_claim_that_is_soon_withdrawn_stops_nobody() {
        let (mut rivalry, young) = (Rivalry::default(), standing(2, true));
        for (millis, can_deliver) in [(0, true), (700, true), (1_400, false), (9_000, true)] {
            let (now, old) = (Time::ZERO + Duration::from_millis(millis), standing(1, can_deliver));
            assert_eq!(rivalry.meet(now, (young, old), TIMEOUT, false), Outcome::Stay);
        }
    }

    #[test]
    fn a_recovered_group_never_yields_to_the_one_it_replaces() {
        let old = standing(1 << 40, true);
        for random in [0, 1, u64::MAX] {
            for can_deliver in [false, true] {
                let new = Standing::new(old.group.recovered(random), can_deliver, Some(old.group));
                assert_eq!(in_the_end(new, old), Outcome::Stay);
                assert_eq!(in_the_end(old, new) == Outcome::Yield, can_deliver);
            }
        }
    }

    #[test]
    fn a_restored_group_neither_stops_nor_is_stopped_until_it_is_recovered() {
        let original = GroupId::founded_at(Duration::from_secs(1_800_000_000), u64::MAX);
        for (random, can_deliver) in [(0, true), (0, false), (u64::MAX, true), (u64::MAX, false)] {
            let restored = Standing::new(GroupId::restored(random), can_deliver, None);
            let recovered = |random| {
                Standing::new(restored.group.recovered(random), true, Some(restored.group))
            };
            for other in [original, original.recovered(7), GroupId::restored(7)] {
                for (one, delivers) in [(restored, true), (restored, false), (recovered(9), true)] {
                    let other = Standing::new(other, delivers, None);
                    assert_eq!(
                        [in_the_end(one, other), in_the_end(other, one)],
                        [Outcome::Stay; 2]
                    );
                }
            }
            assert_eq!(in_the_end(restored, recovered(9)), Outcome::Yield);
            assert_eq!(in_the_end(recovered(8), recovered(9)), Outcome::Yield);
        }
    }

    #[test]
    fn a_later_founding_has_a_higher_id_whatever_is_drawn() {
        let at = |seconds, random| GroupId::founded_at(Duration::from_secs(seconds), random);
        assert!(at(1_800_000_000, u64::MAX) < at(1_800_000_001, 0));
    }
}
