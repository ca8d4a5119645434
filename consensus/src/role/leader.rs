//! What a leader does in its term: it appends proposals and changes of members, and replicates
//! them.

use ordercast_protocol::Name;

use super::handover::{Handover, Succession};
use crate::{
    application::Application,
    applied::Snapshot,
    appointments::Appointments,
    context::Context,
    donors::Donors,
    early_commit::Voucher,
    log::{Batch, Body},
    membership::{self, Membership},
    proposals::{Intake, Proposals},
    reads::ReadRounds,
    replication::{Replication, SnapshotNeed},
    snapshots::Snapshots,
    wire::Peer,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Leader {
    replication: Replication,
    intake: Intake,
    handover: Handover,
    read_rounds: ReadRounds,
    voucher: Voucher,
    /// The committed view whose predecessor's members have been told about it.
    announced: u64,
}

impl Leader {
    pub(crate) fn replication(&self) -> &Replication {
        &self.replication
    }

    pub(crate) fn replication_mut(&mut self) -> &mut Replication {
        &mut self.replication
    }

    pub(crate) fn read_rounds(&mut self) -> &mut ReadRounds {
        &mut self.read_rounds
    }

    pub(crate) fn handle_read(&mut self, cx: &Context, from: &Peer, id: u64) {
        self.read_rounds.handle_request(cx, from, id, self.voucher.reach());
    }

    pub(crate) fn handle_connected(&mut self, peer: &Name) {
        self.replication.handle_connected(peer);
        self.voucher.repeat();
    }

    pub(crate) fn handle_propose(&mut self, cx: &Context, first: u64, batch: Batch) {
        if let Some(follower) = self.replication.follower_mut(batch.sender) {
            follower.hear_proposal(cx.now);
        }
        self.intake.offer(cx, first, batch);
    }

    pub(crate) fn handle_heartbeat_timeout(&mut self, cx: &mut Context, donors: &mut Donors) {
        self.replication.request_heartbeats();
        self.voucher.repeat();
        self.read_rounds.handle_heartbeat_timeout(cx);
        self.handover.handle_timeout(cx.now);
        if self.handover.is_state_awaited() {
            donors.ask_voters(cx);
        }
    }

    /// Takes this member's own proposals, and appends everyone's for as long as the log may grow.
    pub(crate) fn append_proposals(
        &mut self,
        cx: &mut Context,
        own: &mut Proposals,
        snapshots: &Snapshots,
        application: &Application,
    ) {
        self.track_configuration(cx);
        while let Some((first, batch)) = own.next_batch(cx) {
            let count = batch.number + 1;
            self.intake.offer(cx, first, batch);
            own.set_taken(count);
        }
        self.replication.credit_complete(cx);
        while !self.intake.is_empty()
            && !self.is_handing_over()
            && self.followers_keep_up(cx, snapshots)
            && application.has_room(cx)
            && let Some(batch) = self.intake.pop()
        {
            cx.engine.propose(Body::Batch(batch), &mut cx.log);
        }
    }

    pub(crate) fn change_configuration(
        &mut self,
        cx: &mut Context,
        membership: &mut Membership,
        appointments: &Appointments,
    ) {
        if !self.is_handing_over() {
            membership.start_next_change(cx, &self.replication, appointments);
        }
        self.track_configuration(cx);
    }

    /// Starts sending a snapshot to each follower that the log cannot serve.
    pub(crate) fn offer_snapshots(
        &mut self,
        cx: &Context,
        snapshots: &mut Snapshots,
        donors: &mut Donors,
    ) {
        let offer = |(key, need)| {
            let snapshot = match need {
                SnapshotNeed::AtLeast(index) => snapshots.request(&cx.log, index),
                SnapshotNeed::Base => snapshots.request_earliest(&cx.log),
            };
            Some((key, snapshot?.clone()))
        };
        let mut offers: Vec<_> =
            self.replication.poll_snapshot_needs(cx).filter_map(offer).collect();
        let wanted = offers.len();
        offers.retain(|(_, snapshot)| donors.may_donate(cx, &self.replication, snapshot));
        let is_state_awaited = offers.len() < wanted;
        if is_state_awaited {
            donors.ask_application();
        }
        self.handover.note_state_awaited(cx.now, is_state_awaited);
        for (key, snapshot) in offers {
            if let Some(follower) = self.replication.follower_mut(key) {
                follower.start_upload(cx.now, snapshot);
            }
        }
    }

    pub(crate) fn replicate(&mut self, cx: &mut Context) {
        // Handing over and changing the configuration must not wait for an application that is
        // behind.
        let urgent = match self.is_handing_over() {
            true => cx.log.last().index,
            false => cx.log.configuration_index().max(cx.log.term_index()),
        };
        self.voucher.advance(cx);
        self.replication
            .replicate(cx, (urgent, &mut self.voucher), |sender| self.intake.taken(sender));
    }

    /// Tells those whom a newly committed view has dropped, since they get no more of the log.
    pub(crate) fn announce_view(&mut self, cx: &mut Context) {
        let view = cx.log.committed_configuration().view;
        if std::mem::replace(&mut self.announced, view) != view {
            membership::refer_dropped(cx);
        }
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        self.handover.is_under_way()
    }

    /// Takes the next step of a handover, if one is wanted. Returns the heir once it should
    /// campaign.
    pub(crate) fn advance_handover(
        &mut self,
        cx: &Context,
        succession: Succession,
        application: &Application,
    ) -> Option<Peer> {
        self.handover.advance(cx, &self.replication, succession, application.is_stalled(cx))
    }

    /// The voter best placed to lead next.
    pub(crate) fn heir(&self, cx: &Context, succession: Succession) -> Option<Peer> {
        self.handover.heir(cx, &self.replication, succession).map(|heir| heir.peer().clone())
    }

    fn track_configuration(&mut self, cx: &Context) {
        if self.replication.track(cx) {
            self.intake.retain_senders(|key| cx.log.configuration().find(key).is_some());
        }
    }

    /// Whether the slowest follower that is waited for, and the commit index, are near enough.
    fn followers_keep_up(&self, cx: &Context, snapshots: &Snapshots) -> bool {
        let (last, window, retain) = (cx.log.last(), cx.window(), cx.retain_bytes());
        let snapshot = snapshots.newest().map_or(0, Snapshot::size);
        let slack = window.saturating_add(snapshot).saturating_add(retain / 2);
        let lag = self.replication.slowest_awaited(cx).map_or(0, |held| last.bytes_since(held));
        // Every follower gets every entry. Beyond this, a large group would drown its heartbeats.
        let share = window.saturating_mul(8) / cx.log.configuration().voters.len() as u64;
        let is_congested = last.bytes_since(cx.log.commit()) > share;
        lag <= retain.saturating_add(slack) && !is_congested
    }
}
