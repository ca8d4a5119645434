//! Leadership transfer (Ongaro, 3.10).
//!
//! A leader hands over if it is asked to, if it is leaving or losing its vote, if its application
//! holds up the group, or if it has no state to give. It stops appending, lets its heir catch up,
//! and then asks the heir to campaign.

use std::time::Duration;

use ordercast_protocol::{Office, Time};

use crate::{
    appointments::Appointments,
    context::Context,
    donors::Donors,
    leave::Leave,
    membership::{self, Membership},
    replication::{Progress, Replication},
    wire::Peer,
};

#[derive(Debug, Clone, Default)]
pub(super) struct Handover {
    attempt: Option<Attempt>,
    /// Since when a follower has needed a snapshot that this leader cannot give.
    state_awaited_since: Option<Time>,
}

#[derive(Debug, Clone)]
struct Attempt {
    until: Time,
    has_asked: bool,
}

/// The parts that have a say in who should lead.
#[derive(Clone, Copy)]
pub(crate) struct Succession<'a> {
    pub(crate) membership: &'a Membership,
    pub(crate) appointments: &'a Appointments,
    pub(crate) donors: &'a Donors,
    pub(crate) leave: &'a Leave,
}

impl Handover {
    pub(super) fn is_under_way(&self) -> bool {
        self.attempt.is_some()
    }

    pub(super) fn is_state_awaited(&self) -> bool {
        self.state_awaited_since.is_some()
    }

    pub(super) fn note_state_awaited(&mut self, now: Time, is_awaited: bool) {
        self.state_awaited_since = is_awaited.then(|| self.state_awaited_since.unwrap_or(now));
    }

    /// Gives up an attempt that has taken too long, so that the log can grow again.
    pub(super) fn handle_timeout(&mut self, now: Time) {
        self.attempt.take_if(|attempt| attempt.until <= now);
    }

    /// Starts an attempt if one is wanted. Returns the heir when it can take over, but only once
    /// in each attempt.
    pub(super) fn advance(
        &mut self,
        cx: &Context,
        replication: &Replication,
        succession: Succession,
        is_stalled: bool,
    ) -> Option<Peer> {
        let Succession { membership, donors, leave, .. } = succession;
        let is_unfit = is_stalled || self.lacks_state_for(cx, donors).is_some();
        let resigns = wants_to_resign(cx, replication, succession);
        if !is_unfit && !resigns && appointed(cx, replication, succession).is_none() {
            return None;
        }
        let heir = self.heir(cx, replication, succession)?;
        // An heir that is leaving would hand the lead straight back.
        if !resigns && membership.is_removing(heir.peer().key) {
            return None;
        }
        let may_go = heir.acked() == cx.log.last()
            && (is_unfit
                || leave.is_past_grace(cx)
                || leave.followers_can_deliver(cx, replication));
        let until = cx.now + cx.config.election;
        let attempt = self.attempt.get_or_insert(Attempt { until, has_asked: false });
        (may_go && !std::mem::replace(&mut attempt.has_asked, true)).then(|| heir.peer().clone())
    }

    /// The voter best placed to lead next.
    pub(super) fn heir<'a>(
        &self,
        cx: &Context,
        replication: &'a Replication,
        succession: Succession,
    ) -> Option<&'a Progress> {
        let Succession { membership, donors, leave, .. } = succession;
        let waited = self.lacks_state_for(cx, donors);
        // One that does not answer the question may speak only wire version 1.
        let may_have_state = |heir: &Progress, waited| {
            let is_late = waited > cx.config.election;
            donors.has_state(heir.peer().key).unwrap_or(is_late) && !heir.needs_snapshot(&cx.log)
        };
        let is_able = |heir: &&Progress| {
            cx.log.configuration().voter(heir.peer().key).is_some()
                && (leave.is_past_grace(cx)
                    || heir.has_room() && waited.is_none_or(|it| may_have_state(heir, it)))
        };
        let rank = |heir: &&Progress| (!membership.is_removing(heir.peer().key), heir.acked());
        let best =
            || replication.heard(cx.now, cx.config.heartbeat * 3).filter(is_able).max_by_key(rank);
        appointed(cx, replication, succession).filter(is_able).or_else(best)
    }

    /// For how long a follower has waited for a state that this leader is known not to have.
    fn lacks_state_for(&self, cx: &Context, donors: &Donors) -> Option<Duration> {
        self.state_awaited_since.filter(|_| donors.own() == Some(false)).map(|it| cx.now.since(it))
    }
}

/// The voter that has been asked to lead, once it is so close that the group will hardly pause.
fn appointed<'a>(
    cx: &Context,
    replication: &'a Replication,
    Succession { membership, appointments, .. }: Succession,
) -> Option<&'a Progress> {
    let key = appointments.wanted(Office::Leader).next()?;
    replication.follower(key).filter(|heir| {
        membership::is_settled(cx)
            && cx.log.configuration().votes(key)
            && !membership.is_removing(key)
            && heir.is_heard(cx.now, cx.config.heartbeat * 3)
            && heir.has_room()
            && heir.has_caught_up(cx)
    })
}

/// Whether this leader is on its way out. It first removes the others that are leaving, or members
/// that all leave at once would pass the lead around for ever.
fn wants_to_resign(cx: &Context, replication: &Replication, succession: Succession) -> bool {
    let Succession { membership, appointments, leave, .. } = succession;
    let is_going = membership.is_removing(cx.key) || leave.is_drained();
    let is_demoted = appointments.wanted(Office::Observer).any(|key| key == cx.key)
        && membership::demotion(cx, replication, appointments).is_none()
        && membership::without(cx, replication, cx.key).is_some();
    (is_going || is_demoted)
        && membership::is_settled(cx)
        && membership.removal(cx, replication).is_none()
}
