//! [`Consensus`] holds one of each part, and decides only the order in which they act.
//!
//! This file has the steps that time and polling prompt. `receive` routes messages to the parts,
//! `groups` takes the member into a group and out of one, and `layer` has the traits.

mod groups;
mod layer;
mod receive;

use ordercast_protocol::{
    Event, GroupId, Halt, Member, Start, Time, founding::Charter, spool::Blob,
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::{
    application::Application,
    applied::Snapshot,
    appointments::Appointments,
    config::Config,
    context::Context,
    donors::Donors,
    election::Election,
    engine::Engine,
    entrance::Entrance,
    flow::Flow,
    leave::Leave,
    levels::{self, Levels},
    log::Key,
    membership::{self, Membership},
    outbox::Outbox,
    proposals::Proposals,
    reads::Reads,
    regroup::Survivors,
    replay::{Refill, Replay},
    rivals::Rivals,
    role::{Role, Succession},
    snapshots::Snapshots,
    storage::{BackupPlan, NoBackup, PendingWrites, RestartPoint, State, Stored},
    wire::{Call, Peer},
};

/// One member of a group that orders its messages by consensus.
///
/// The application must answer every [`SnapshotWanted`](ordercast_protocol::Event::SnapshotWanted),
/// with an empty state if it has none, or the log is never compacted and nobody can join. A joiner
/// delivers from its snapshot on, and announces its first view once it has caught up.
#[derive(Debug, Clone)]
pub struct Consensus {
    cx: Context,
    role: Role,
    election: Election,
    proposals: Proposals,
    reads: Reads,
    membership: Membership,
    appointments: Appointments,
    levels: Levels,
    snapshots: Snapshots,
    donors: Donors,
    application: Application,
    entrance: Entrance,
    rivals: Rivals,
    survivors: Survivors,
    leave: Leave,
    /// Whether anything has happened since the last `advance`.
    needs_advance: bool,
}

impl Consensus {
    /// A member that keeps its log in memory, and asks nothing of storage. Both `seed` and the
    /// incarnation of `me` must be fresh at every start.
    pub fn new(me: Member, start: Start, config: Config, seed: u64, now: Time) -> Self {
        let mut member = Self::assemble(me, start, config, seed, now, None);
        member.start_founding();
        member
    }

    /// A member that keeps its log in storage, and resumes from `stored`. It delivers the retained
    /// log again. `seed` must be fresh at every start, while the name and incarnation of `me` must
    /// last exactly as long as the storage. `start` matters only until the member is in a group.
    pub fn durable(
        me: Member,
        start: Start,
        config: Config,
        seed: u64,
        now: Time,
        stored: Stored,
    ) -> Self {
        let is_old_copy = stored.state.notes.is_old_copy;
        let mut member = Self::assemble(me, start, config, seed, now, Some(stored));
        if is_old_copy {
            member.halt(Halt::OldCopy);
        } else if let Err(reason) = levels::check(&member.cx, member.cx.log.level()) {
            member.halt(reason);
        } else if member.cx.group.is_none() {
            member.start_founding();
        } else {
            member.election.hold_off(&member.cx);
        }
        member
    }

    /// One of `voters`, in memory, in a group that needs no founding and never changes. It takes
    /// messages at once. A voter may be created late, but never twice for one `group`.
    ///
    /// # Panics
    /// If `me` is not among `voters`, or they repeat a name.
    pub fn fixed(
        me: Member,
        voters: Vec<Member>,
        group: GroupId,
        config: Config,
        seed: u64,
        now: Time,
    ) -> Self {
        let timeout = config.election;
        let mut member = Self::assemble(me, Start::Join, config, seed, now, None);
        let Self { cx, entrance, snapshots, proposals, election, .. } = &mut member;
        cx.is_fixed = true;
        entrance.close();
        entrance.found(cx, snapshots, Charter { group, members: voters }, None);
        let is_valid = cx.log.configuration().is_valid() && cx.is_voter();
        assert!(is_valid, "voters are distinct, and include me");
        proposals.open_run(cx, 1);
        election.wait(cx, timeout);
        member
    }

    /// Starts an election at once, without asking first whether it could be won. A leader, or a
    /// member that has no vote, ignores the call.
    pub fn campaign(&mut self, now: Time) {
        self.touch(now);
        if !self.leave.is_done() {
            self.election.campaign(&mut self.cx, &mut self.role, &mut self.proposals);
        }
    }

    /// Asks the other members for what [`plan_backup`](Self::plan_backup) may need to know of them.
    pub fn prepare_backup(&mut self) {
        if self.snapshots.base().is_some_and(|base| base.is_empty() && base.at.index > 0) {
            self.donors.ask_voters(&mut self.cx);
        }
    }

    /// What a backup would hold now. After a [barrier](ordercast_protocol::Group::barrier), that
    /// includes all that any member had delivered before it.
    ///
    /// # Errors
    /// This member's log is no source for a backup.
    pub fn plan_backup(&self) -> Result<BackupPlan, NoBackup> {
        BackupPlan::new(&self.cx, self.snapshots.base(), self.application.applied(), &self.donors)
    }

    /// The application's state in the snapshot that the log starts from, if it is in a spool. A
    /// [`Write`](crate::Write) then has only the rest of that snapshot. So ask this right after each
    /// write that has one, and make the state durable with it.
    pub fn spooled_state(&self) -> Option<Blob> {
        self.snapshots.base().and_then(Snapshot::spooled)
    }

    /// Sums up the log as far as it has been applied, to be stored with the next write or a later one.
    /// There is none in the midst of a large message, or once the group has many idempotency keys.
    pub fn restart_point(&self) -> Option<RestartPoint> {
        RestartPoint::new(&self.cx.log, self.application.applied())
    }

    /// Starts to read the retained log after `position`, or as soon after it as that reaches.
    pub fn replay(&self, position: u64) -> Replay {
        let present = self.application.applied();
        let snapshot = self.snapshots.before(&self.cx.log, position);
        let snapshot = snapshot.filter(|_| position < present.position());
        Replay::new(
            self.cx.group,
            snapshot.map_or_else(|| present.clone(), Snapshot::applied),
            position,
        )
    }

    /// Gives `replay` its next entries, or says where they are. Only entries that are committed and
    /// durable are ever applied, so it goes no further than this member's application.
    pub fn refill(&self, replay: &mut Replay) -> Refill {
        replay.refill(self.cx.group, &self.cx.log, self.application.applied().at().index)
    }

    fn assemble(
        me: Member,
        start: Start,
        config: Config,
        seed: u64,
        now: Time,
        stored: Option<Stored>,
    ) -> Self {
        let is_durable = stored.is_some();
        let start = if config.observer { Start::Join } else { start };
        let Stored { state, snapshot, log, restart_point, .. } = stored.unwrap_or_default();
        let (key, state) = (Key::of(&me), State { starts: state.starts + 1, ..state });
        Self {
            role: Role::Leaderless,
            election: Election::new(now),
            proposals: Proposals::new(state.starts, state.commit),
            reads: Reads::default(),
            membership: Membership::default(),
            appointments: Appointments::default(),
            levels: Levels::default(),
            snapshots: Snapshots::new(snapshot),
            donors: Donors::default(),
            application: Application::new(state.commit, state.inherited_view, restart_point),
            entrance: Entrance::new(start, state.notes.origin.clone(), now),
            rivals: Rivals::default(),
            survivors: Survivors::default(),
            leave: Leave::default(),
            needs_advance: true,
            cx: Context {
                me,
                key,
                config,
                is_fixed: false,
                was_observer: false,
                now,
                // Members that are given one seed must still time out at different moments.
                rng: ChaCha8Rng::seed_from_u64(seed ^ key.0),
                group: state.group,
                engine: Engine::new(key, state.term, state.vote, &log),
                writes: is_durable.then(|| PendingWrites::new(state, log.last().index)),
                log,
                outbox: Outbox::default(),
                flow: Flow::default(),
            },
        }
    }

    /// Notes the time of a call that may have changed something.
    fn touch(&mut self, now: Time) {
        self.cx.now = self.cx.now.max(now);
        self.needs_advance = true;
    }

    fn can_deliver(&self) -> bool {
        self.role.is_in_touch(&self.cx) && !self.leave.is_done()
    }

    /// Does all that the calls since the last time have made possible, so that it is batched.
    fn advance(&mut self) {
        if !std::mem::take(&mut self.needs_advance) || self.leave.is_done() {
            return;
        }
        self.appointments.prune(&self.cx, &self.role);
        let Self {
            cx,
            proposals,
            reads,
            membership,
            appointments,
            snapshots,
            donors,
            application,
            leave,
            ..
        } = self;
        if !self.role.is_leader() {
            membership.forget_joiners();
        }
        self.levels.declare_if_due(cx);
        cx.flow.advance(cx.now, &cx.log, proposals.take_confirmed_bytes());
        match &mut self.role {
            Role::Leaderless => {}
            Role::Follower(follower) => {
                follower.acknowledge_if_due(cx, application.has_room(cx));
                while let Some((first, batch)) = proposals.next_batch(cx) {
                    cx.call_now(follower.leader(), Call::Propose { first, batch });
                }
                if let Some(id) = reads.next_request(cx, proposals) {
                    cx.call_now(follower.leader(), Call::Read(id));
                }
            }
            Role::Leader(leader) => {
                leader.append_proposals(cx, proposals, snapshots, application);
                leader.change_configuration(cx, membership, appointments);
                if !leader.is_handing_over() {
                    self.levels.raise_if_confirmed(cx);
                }
                leader.offer_snapshots(cx, snapshots, donors);
                leader.replicate(cx);
                if let Some(id) = reads.next_request(cx, proposals) {
                    leader.handle_read(cx, &Peer::of(&cx.me), id);
                }
                leader.read_rounds().advance(cx, reads);
                leader.announce_view(cx);
                let was_handing_over = leader.is_handing_over();
                let heir = leader.advance_handover(
                    cx,
                    Succession { membership, appointments, donors, leave },
                    application,
                );
                // A handover makes more entries urgent.
                self.needs_advance |= leader.is_handing_over() != was_handing_over;
                if let Some(heir) = heir {
                    self.hand_over(&heir);
                }
            }
        }
        let awaited = self.role.replication().and_then(|it| it.slowest_awaited(&self.cx));
        self.snapshots.compact(&mut self.cx, awaited);
        self.snapshots.trim(&mut self.cx, self.application.applied().at(), self.role.replication());
    }

    /// Sends heartbeats, or steps down if no majority answers them: followers that hear a deaf
    /// leader would otherwise refuse every pre-vote for ever.
    fn handle_heartbeat_timeout(&mut self) {
        let Self { cx, role, election, donors, .. } = self;
        let Role::Leader(leader) = role else { return };
        if leader.replication().has_lost_quorum(cx) {
            cx.engine.step_down();
            return election.await_next_leader(cx, role);
        }
        leader.handle_heartbeat_timeout(cx, donors);
        election.wait_for_heartbeat(cx);
        cx.save_commit();
        donors.tell_voters(cx);
    }

    fn handle_election_timeout(&mut self) {
        self.election.handle_timeout(&mut self.cx, &mut self.role);
        // Every member answers with its configuration, which is too much in the midst of an
        // election.
        let keeps_failing = self.election.keeps_failing(&self.cx);
        if keeps_failing || !self.cx.is_voter() {
            self.seek_group();
        }
        if keeps_failing {
            self.regroup_if_due();
        }
        self.election.start_pre_vote(&mut self.cx, &mut self.role, &mut self.proposals);
    }

    /// The voter best placed to lead next, if this member leads.
    fn heir(&self) -> Option<Peer> {
        let Self {
            cx, role: Role::Leader(leader), membership, appointments, donors, leave, ..
        } = self
        else {
            return None;
        };
        leader.heir(cx, Succession { membership, appointments, donors, leave })
    }

    fn hand_over(&mut self, heir: &Peer) {
        self.repeat_requests(heir);
        self.cx.call(heir, Call::Handover);
    }

    /// Repeats to `leader` the changes of configuration that this member waits for.
    fn repeat_requests(&mut self, leader: &Peer) {
        self.membership.repeat_removals(&mut self.cx, leader);
        self.appointments.repeat(&mut self.cx, &self.role, leader);
        if membership::has_moved(&self.cx) {
            self.entrance.introduce(&mut self.cx, leader.name.clone());
        }
    }

    /// Makes the next events ready, once all have been taken. Returns false if there is nothing to
    /// do.
    fn prepare_events(&mut self) -> bool {
        if self.leave.is_done() {
            return false;
        }
        let Self { cx, application, proposals, snapshots, donors, .. } = self;
        if application.needs_snapshot(&cx.log) {
            let is_restored = application.restore(cx, proposals, snapshots.base());
            if is_restored {
                self.needs_advance = true;
                self.enter_view();
            } else if cx.log.is_blank() && !self.entrance.referred().votes(cx.key) {
                // A voter must wait for its log, without which it cannot give up its vote.
                self.advance_leave();
            }
            return is_restored || self.application.has_events();
        }
        if let Some(id) = snapshots.poll_wanted(cx, application.applied(), donors) {
            application.push_event(Event::SnapshotWanted(id));
            return true;
        }
        let applied = application.applied().at().index;
        if applied == cx.log.commit().index && cx.log.configuration().voters.len() == 1 {
            // A lone voter commits without a packet, so nothing else would prompt its driver.
            self.advance();
        }
        // Like a marker, a barrier comes only within a view.
        if self.proposals.has_run()
            && let Some(count) = self.reads.pop_reached(applied, &self.proposals)
        {
            (0..count).for_each(|_| self.application.push_event(Event::Barrier));
            return true;
        }
        if applied < self.cx.deliverable() {
            let Some(entry) = self.application.next_entry(&mut self.cx) else { return false };
            self.needs_advance = true;
            if self.application.apply(&self.cx, &mut self.proposals, entry) {
                self.enter_view();
            }
            return true;
        }
        if !self.snapshots.is_asking()
            && let Some(id) = self.donors.poll_question()
        {
            self.application.push_event(Event::SnapshotWanted(id));
            return true;
        }
        if self.proposals.admitted_in().is_some_and(|since| since < self.entrance.dismissed()) {
            self.exclude();
        }
        self.advance_leave();
        self.application.has_events()
    }

    /// Acts on the applied configuration. A run lasts only as long as the admission that it rests
    /// on.
    fn enter_view(&mut self) {
        let admitted_in = self.application.admitted_in(&self.cx);
        if self.proposals.has_run() && self.proposals.admitted_in() != admitted_in {
            self.exclude();
        }
        if !self.leave.is_done() {
            let dismissed = self.entrance.dismissed();
            self.application.enter_view(&mut self.cx, &mut self.proposals, dismissed);
        }
    }
}
