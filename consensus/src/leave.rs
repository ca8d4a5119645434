//! Leaving cleanly. A member in memory has itself removed, and a durable one stays listed.

use std::time::Duration;

use ordercast_protocol::Time;

use crate::{context::Context, membership::Membership, replication::Replication};

/// How long a leaver waits for a group that does not answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long it lets its own messages and slow members finish. The rest of its patience is needed to
/// get out of the configuration, or it would leave a dead voter behind, and perhaps no majority.
const GRACE: Duration = Duration::from_secs(1);

/// How far this member is with leaving, if it has begun.
#[derive(Debug, Clone, Default)]
pub(crate) struct Leave(Option<Leaving>);

#[derive(Debug, Clone)]
struct Leaving {
    since: Time,
    /// When to ask again for removal.
    retry: Time,
    /// The commit index when the last own message had come back, or the grace had run out.
    drained_at: Option<u64>,
    /// It gives up its vote, though it has storage.
    retires: bool,
    done: bool,
}

impl Leave {
    pub(crate) fn begin(&mut self, now: Time, retires: bool) {
        self.0.get_or_insert(Leaving {
            since: now,
            retry: now,
            drained_at: None,
            retires,
            done: false,
        });
    }

    /// Returns whether a leave was under way until now.
    pub(crate) fn finish(&mut self) -> bool {
        self.0.as_mut().is_some_and(|leaving| !std::mem::replace(&mut leaving.done, true))
    }

    pub(crate) fn has_begun(&self) -> bool {
        self.0.is_some()
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.drained_at().is_some()
    }

    pub(crate) fn is_past_grace(&self, cx: &Context) -> bool {
        self.0.as_ref().is_some_and(|leaving| leaving.since + GRACE <= cx.now)
    }

    pub(crate) fn is_done(&self) -> bool {
        self.0.as_ref().is_some_and(|leaving| leaving.done)
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.0.as_ref().map(|leaving| leaving.retry)
    }

    /// Asks for this member's removal, if that is due. Returns whether its patience has run out.
    #[must_use]
    pub(crate) fn handle_timeout(&mut self, cx: &mut Context, membership: &mut Membership) -> bool {
        let is_past_grace = self.is_past_grace(cx);
        let is_due = |leaving: &&mut Leaving| !leaving.done && leaving.retry <= cx.now;
        let Some(leaving) = self.0.as_mut().filter(is_due) else { return false };
        let until = leaving.since + PATIENCE;
        if until <= cx.now {
            return true;
        }
        if is_past_grace {
            leaving.drained_at.get_or_insert(cx.log.commit().index);
        }
        let next_step = if is_past_grace { until } else { leaving.since + GRACE };
        leaving.retry = next_step.min(cx.now + cx.config.heartbeat);
        if self.is_drained() && !self.stays_listed(cx) {
            membership.request_own_removal(cx, last_view_to_leave(cx));
        }
        false
    }

    /// Notes that all own messages have come back, which makes a timeout due. Returns whether that
    /// is news.
    pub(crate) fn note_drained(&mut self, cx: &mut Context) -> bool {
        let Some(leaving) = self.0.as_mut().filter(|it| it.drained_at.is_none()) else {
            return false;
        };
        (leaving.drained_at, leaving.retry) = (Some(cx.log.commit().index), cx.now);
        cx.save_commit();
        true
    }

    /// Whether every follower that is heard can deliver what this leaver has, without it.
    pub(crate) fn followers_can_deliver(&self, cx: &Context, replication: &Replication) -> bool {
        replication.is_commit_known(cx, self.drained_at().unwrap_or(0))
    }

    /// Whether the group needs nothing more of this member. `has_heir` says that it leads and could
    /// hand over, and `dismissed` is the latest view that is known to go on without it.
    pub(crate) fn may_go(&self, cx: &Context, has_heir: bool, dismissed: u64) -> bool {
        if self.stays_listed(cx) {
            return !has_heir;
        }
        let (latest, committed) = (cx.log.configuration(), cx.log.committed_configuration());
        let is_last = latest.electorate().all(|member| member.name == cx.me.name);
        let is_dropped =
            latest.member(cx.key).is_none_or(|me| me.since < dismissed) && dismissed > latest.view;
        let is_stranger = latest.find(cx.key).is_none() && committed.find(cx.key).is_none();
        is_dropped
            || is_stranger
            || is_last && cx.log.commit().index >= cx.log.configuration_index()
    }

    fn drained_at(&self) -> Option<u64> {
        self.0.as_ref()?.drained_at
    }

    fn stays_listed(&self, cx: &Context) -> bool {
        let retires = self.0.as_ref().is_some_and(|leaving| leaving.retires);
        cx.is_durable() && !retires || cx.is_fixed
    }
}

/// A member with storage may join again under the same key, and that must not be undone.
fn last_view_to_leave(cx: &Context) -> u64 {
    let configurations = [cx.log.committed_configuration(), cx.log.configuration()];
    let members = configurations.into_iter().flat_map(|it| it.members().chain(&it.next));
    let since = members.filter(|it| it.key() == cx.key).map(|me| me.since).max();
    if cx.is_durable() { since.unwrap_or(0) } else { u64::MAX }
}
