//! Among three voters, a follower need not wait to be told that an entry is committed.
//!
//! Raft commits an entry once a majority holds it durably in the term that made it. A follower and its
//! leader are such a majority, so the leader says how far it holds its log, and the follower draws the
//! conclusion a round trip before the leader could tell it. The leader's commit index then no longer
//! bounds what has been delivered, so a [read](crate::reads) waits for all that it has spoken of.
//!
//! The follower must know that the three are still the voters. A change that it has not seen yet does no
//! harm: that comes later in the log, and needs a majority of these three both to commit and to elect.

use ordercast_protocol::Level;

use crate::{
    context::Context,
    log::{Key, Log},
    wire::Call,
};

/// Whether `members` are among exactly three voters, and no change of configuration is under way.
fn are_of_three_voters(log: &Log, members: [Key; 2]) -> bool {
    let configuration = log.configuration();
    configuration.voters.len() == 3
        && !configuration.is_joint()
        && log.configuration_index() <= log.commit().index
        && members.iter().all(|member| configuration.votes(*member))
}

/// At a follower, whose log matches the leader's up to `matched`, and is held there up to `vouched`.
pub(crate) fn commit(cx: &mut Context, leader: Key, matched: u64, vouched: u64) {
    let index = matched.min(vouched).min(cx.durable());
    // An entry of an earlier term can be replaced even if a majority holds it (Raft's figure 8).
    if index > cx.log.commit().index
        && cx.log.term_at(index) == Some(cx.engine.term())
        && cx.is_term_durable()
        && are_of_three_voters(&cx.log, [cx.key, leader])
    {
        cx.log.commit_through(index);
    }
}

/// The leader's side: how far it has said that it holds its log.
#[derive(Debug, Clone, Default)]
pub(crate) struct Voucher {
    vouched: u64,
    /// The last entry that any follower has been sent in this term.
    sent: u64,
    is_repeat_due: bool,
}

impl Voucher {
    /// In case it was lost, or came before the voter followed this leader.
    pub(crate) fn repeat(&mut self) {
        self.is_repeat_due = true;
    }

    /// Tells the voters of each sync. A log in memory is as durable as its member, so once will do.
    pub(crate) fn advance(&mut self, cx: &mut Context) {
        if (cx.durable() > self.vouched || self.is_repeat_due)
            && cx.level() >= Level::SECOND
            && cx.may_replicate()
            && are_of_three_voters(&cx.log, [cx.key; 2])
        {
            (self.vouched, self.is_repeat_due) = (cx.durable(), false);
            for voter in cx.other_voters() {
                cx.call_now(&voter, Call::LeaderHolds(self.vouched));
            }
        }
    }

    pub(crate) fn note_sent(&mut self, index: u64) {
        self.sent = self.sent.max(index);
    }

    /// No member has committed beyond this, or the leader's own commit index. Entries that wait for a
    /// follower's application to make room do not count, so a read does not wait for that.
    pub(crate) fn reach(&self) -> u64 {
        self.vouched.min(self.sent)
    }

    /// Whether a follower that has confirmed the commit index `known` finds out the present one by itself.
    pub(crate) fn informs(&self, cx: &Context, follower: Key, known: u64) -> bool {
        self.vouched >= cx.deliverable()
            && known >= cx.log.configuration_index().max(cx.log.term_index())
            && are_of_three_voters(&cx.log, [cx.key, follower])
    }
}
