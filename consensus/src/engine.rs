//! The only module that knows `noraft`, which decides terms, votes, roles and the commit index.
//!
//! The engine holds no payloads and has no flow control, so the appends that it would send are
//! dropped, and the leader cuts its own from the [`Log`]. Its actions are drained after every call,
//! and what to write is read off its state instead: it merges pending appends wrongly across a
//! change of leader, and truncates without an action.

use noraft::{
    Action, ClusterConfig, LogEntries, LogEntry, LogIndex, LogPosition, Message, Node, NodeId, Term,
};

use crate::log::{Admitted, Body, Configuration, Key, Log, LogId};

#[derive(Debug, Clone)]
pub(crate) struct Engine(Node);

impl Engine {
    /// A follower with this vote and log.
    pub(crate) fn new(me: Key, term: u64, vote: Option<Key>, log: &Log) -> Self {
        let base = log.base();
        let mut entries = LogEntries::new(position(base));
        for index in base.index + 1..=log.last().index {
            let (changed, configuration) = log.configuration_at(index);
            entries.push(match log.term_at(index).map(Term::new) {
                Some(term) if term != entries.last_position().term => LogEntry::Term(term),
                _ if *changed == index => LogEntry::ClusterConfig(cluster_config(configuration)),
                _ => LogEntry::Command,
            });
        }
        let log = noraft::Log::new(cluster_config(&log.configuration_at(base.index).1), entries);
        Self(Node::restart(id(me), Term::new(term), vote.map(id), log))
    }

    pub(crate) fn term(&self) -> u64 {
        self.0.current_term().get()
    }

    pub(crate) fn vote(&self) -> Option<Key> {
        self.0.voted_for().map(|id| Key(id.get()))
    }

    pub(crate) fn is_leader(&self) -> bool {
        self.0.role().is_leader()
    }

    /// Becomes a follower in the same term. The engine does that only by restarting.
    pub(crate) fn step_down(&mut self) {
        let node = &self.0;
        self.0 =
            Node::restart(node.id(), node.current_term(), node.voted_for(), node.log().clone());
    }

    /// Moves to `term` if it is later. A denied vote is the message with no other effect.
    pub(crate) fn observe(&mut self, from: Key, term: u64) {
        let (from, term) = (id(from), Term::new(term));
        self.handle(&Message::RequestVoteReply { from, term, vote_granted: false });
    }

    pub(crate) fn campaign(&mut self, log: &mut Log) {
        self.0.handle_election_timeout();
        self.mirror(log);
    }

    /// Whether `from` gets this member's vote in the current term.
    pub(crate) fn grants(&mut self, from: Key, last: LogId) -> bool {
        let (from, term) = (id(from), self.0.current_term());
        self.handle(&Message::RequestVoteCall { from, term, last_position: position(last) })
    }

    pub(crate) fn count_vote(&mut self, from: Key, log: &mut Log) {
        let (from, term) = (id(from), self.0.current_term());
        self.handle(&Message::RequestVoteReply { from, term, vote_granted: true });
        self.mirror(log);
    }

    /// Follows `leader`, and takes its entries after `prev`, which the log must contain.
    pub(crate) fn append(&mut self, leader: Key, prev: LogId, bodies: &[Body]) {
        self.handle(&Message::AppendEntriesCall {
            from: id(leader),
            term: self.0.current_term(),
            commit_index: LogIndex::ZERO,
            entries: LogEntries::from_iter(position(prev), bodies.iter().map(entry)),
        });
    }

    /// `held` is the term and the index of an entry that both `from` and this leader have synced.
    pub(crate) fn count_ack(&mut self, from: Key, held: (u64, u64), log: &mut Log) {
        let (from, term) = (id(from), self.0.current_term());
        let last_position = LogPosition::new(Term::new(held.0), LogIndex::new(held.1));
        self.handle(&Message::AppendEntriesReply { from, term, last_position });
        self.mirror(log);
    }

    /// Appends to the log, as its leader.
    pub(crate) fn propose(&mut self, body: Body, log: &mut Log) {
        let placed = match &body {
            Body::Configuration(configuration) => {
                self.0.propose_config(cluster_config(configuration))
            }
            _ => self.0.propose_command(),
        };
        assert!(!placed.is_invalid(), "only a leader proposes, and one configuration at a time");
        log.push(body);
        self.mirror(log);
    }

    /// Forgets the log up to `base`. A new leader declines until it has committed that far itself.
    pub(crate) fn compact(&mut self, base: LogId, log: &Log) -> bool {
        self.0.handle_snapshot_installed(
            position(base),
            cluster_config(&log.configuration_at(base.index).1),
        )
    }

    /// Returns whether the engine answered with its vote.
    fn handle(&mut self, message: &Message) -> bool {
        self.0.handle_message(message).expect("an append is passed on only if its start matches");
        let is_vote = |action: &Action| {
            matches!(
                action,
                Action::SendMessage(_, Message::RequestVoteReply { vote_granted: true, .. })
            )
        };
        self.0.actions_mut().filter(is_vote).count() > 0
    }

    /// Copies what a leader does unasked: it opens its term, ends a joint configuration, and
    /// commits.
    fn mirror(&mut self, log: &mut Log) {
        self.0.actions_mut().for_each(drop);
        let entries = self.0.log().entries();
        while let Some(entry) = entries.get_entry(LogIndex::new(log.last().index + 1)) {
            log.push(match entry {
                LogEntry::Term(term) => Body::Term(term.get()),
                _ => Body::Configuration(Box::new(log.configuration().settled())),
            });
        }
        debug_assert_eq!(entries.last_position(), position(log.last()));
        log.commit_through(self.0.commit_index().get());
    }
}

fn id(key: Key) -> NodeId {
    NodeId::new(key.0)
}

fn position(at: LogId) -> LogPosition {
    LogPosition::new(Term::new(at.term), LogIndex::new(at.index))
}

fn entry(body: &Body) -> LogEntry {
    match body {
        Body::Term(term) => LogEntry::Term(Term::new(*term)),
        Body::Configuration(configuration) => {
            LogEntry::ClusterConfig(cluster_config(configuration))
        }
        Body::Batch(_) | Body::Level(_) => LogEntry::Command,
    }
}

fn cluster_config(configuration: &Configuration) -> ClusterConfig {
    let ids = |side: &[Admitted]| side.iter().map(|voter| id(voter.key())).collect();
    let non_voters = configuration.learners.iter().map(|learner| id(Key::of(learner))).collect();
    ClusterConfig {
        voters: ids(&configuration.voters),
        new_voters: ids(&configuration.next),
        non_voters,
    }
}
