//! Explores every schedule of a model of Raft in which followers commit early.
//!
//! The real layer has too many states to be explored with disks and changes of members, so this is a
//! model of its rules. Whatever a leader has ever had in its log may reach a follower at any later
//! moment, also after that leader has lost it. An election is one step, in which the voters sync.
//! The model is more lenient than the layer: a follower does not wait until it knows that its latest
//! configuration is committed.

use stateright::{Checker, HasDiscoveries, Model, Property};

const SERVERS: usize = 4;
const TERMS: usize = 4;
const ENTRIES: usize = 4;

/// A set of servers, by bits.
type Servers = u8;
const FOUNDERS: Servers = 0b0111;

const ONE_ORDER: &str = "nothing that was delivered is replaced";
const FRESH_READS: &str = "a read covers all that was delivered";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Kind {
    #[default]
    Plain,
    Joint,
    Settled,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Log {
    entries: [(u8, Kind); ENTRIES],
    len: u8,
}

impl Log {
    fn held(&self) -> &[(u8, Kind)] {
        &self.entries[..self.len.into()]
    }

    fn prefix(mut self, len: u8) -> Self {
        self.entries[len.into()..].fill(Default::default());
        Self { len, ..self }
    }

    fn then(mut self, term: u8, kind: Kind) -> Self {
        self.entries[usize::from(self.len)] = (term, kind);
        Self { len: self.len + 1, ..self }
    }

    /// All founders start with an entry of the first term, which is committed and is left out here.
    fn term_at(&self, index: u8) -> u8 {
        self.held()[..index.into()].last().map_or(1, |(term, _)| *term)
    }

    fn end(&self) -> (u8, u8) {
        (self.term_at(self.len), self.len)
    }

    fn matches(&self, other: &Self) -> u8 {
        self.held().iter().zip(other.held()).take_while(|(a, b)| a == b).count() as u8
    }

    /// The latest change of members, and its index.
    fn change(&self) -> (Kind, u8) {
        let at = self.held().iter().rposition(|(_, kind)| *kind != Kind::Plain);
        at.map_or((Kind::Plain, 0), |at| (self.entries[at].1, at as u8 + 1))
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Image {
    term: u8,
    log: Log,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Leading {
    commit: u8,
    /// What each server has synced of this leader's log, in its term.
    acknowledged: [u8; SERVERS],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Server {
    memory: Image,
    disk: Image,
    leading: Option<Leading>,
}

/// All that the leader of one term has ever sent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Sent {
    leader: u8,
    log: Log,
    vouched: u8,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct State {
    servers: [Server; SERVERS],
    /// By term, from 1.
    sent: [Option<Sent>; TERMS],
    /// The longest prefix that any server has delivered.
    delivered: Log,
    has_diverged: bool,
    power_losses: u8,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Step {
    Elect { voters: Servers },
    Append(Kind),
    Receive { term: u8, through: u8 },
    Sync,
    LosePower,
    Commit(u8),
    CommitEarly,
}

/// A rule that is left out, to show that the exploration notices.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    LeaderNeedNotSync,
    FollowerNeedNotSync,
    AnyTermWillDo,
    TheFoundersAlwaysVote,
    ReadsWaitForTheCommitIndex,
}

#[derive(Debug, Clone, Copy)]
struct Raft {
    terms: u8,
    entries: u8,
    power_losses: u8,
    /// The voters that a leader may change to.
    successors: Option<Servers>,
    flaw: Option<Flaw>,
}

fn set(holds: impl Fn(usize) -> bool) -> Servers {
    (0..SERVERS).filter(|it| holds(*it)).map(|it| 1 << it).sum()
}

impl Raft {
    fn servers(&self) -> Servers {
        FOUNDERS | self.successors.unwrap_or(0)
    }

    /// Both sides of the latest configuration, which are one unless it is joint.
    fn voters(&self, log: &Log) -> [Servers; 2] {
        let successors = self.successors.unwrap_or(FOUNDERS);
        match log.change().0 {
            Kind::Plain => [FOUNDERS; 2],
            Kind::Joint => [FOUNDERS, successors],
            Kind::Settled => [successors; 2],
        }
    }

    fn is_quorum(&self, log: &Log, agree: Servers) -> bool {
        self.voters(log).iter().all(|side| (side & agree).count_ones() > side.count_ones() / 2)
    }

    fn has(&self, flaw: Flaw) -> bool {
        self.flaw == Some(flaw)
    }

    fn steps(&self, state: &State, me: usize) -> Vec<Step> {
        let mut steps = vec![Step::Sync, Step::LosePower, Step::CommitEarly];
        let is_set_of_mine = |it: &Servers| it & !self.servers() == 0 && it >> me & 1 == 1;
        steps.extend((0..1 << SERVERS).filter(is_set_of_mine).map(|voters| Step::Elect { voters }));
        steps.extend([Kind::Plain, Kind::Joint, Kind::Settled].map(Step::Append));
        steps.extend((1..=state.servers[me].memory.log.len).map(Step::Commit));
        for (sent, term) in state.sent.iter().map_while(Option::as_ref).zip(1..) {
            steps.extend((0..=sent.log.len).map(|through| Step::Receive { term, through }));
        }
        steps
    }

    /// Gives `None` if the step is not possible.
    fn take(&self, state: &mut State, me: usize, step: Step) -> Option<()> {
        let Server { memory: Image { term, log }, disk, leading } = state.servers[me];
        let require = |holds: bool| holds.then_some(());
        match step {
            Step::Elect { voters } => {
                let term = state.sent.iter().flatten().count() as u8 + 1;
                let is_behind = set(|it| state.servers[it].memory.log.end() <= log.end());
                require(term <= self.terms && log.len < self.entries && voters & !is_behind == 0)?;
                require(self.is_quorum(&log, voters))?;
                for voter in (0..SERVERS).filter(|it| voters >> it & 1 == 1) {
                    let memory = Image { term, ..state.servers[voter].memory };
                    state.servers[voter] = Server { memory, disk: memory, leading: None };
                }
                state.servers[me].leading = Some(Leading::default());
                state.sent[usize::from(term) - 1] =
                    Some(Sent { leader: me as u8, log, vouched: 0 });
                state.sync(me);
                state.append(me, Kind::Plain);
            }
            Step::Append(kind) => {
                let ((latest, at), commit) = (log.change(), leading?.commit);
                let may_change = self.successors.is_some() && log.term_at(commit) == term;
                require(log.len < self.entries)?;
                require(match (latest, kind) {
                    (_, Kind::Plain) => true,
                    (Kind::Plain, Kind::Joint) => may_change,
                    (Kind::Joint, Kind::Settled) => at <= commit,
                    _ => false,
                })?;
                state.append(me, kind);
            }
            Step::Receive { term: theirs, through } => {
                let sent = state.sent[usize::from(theirs) - 1]?;
                require(theirs >= term && usize::from(sent.leader) != me)?;
                let is_known = log.matches(&sent.log) >= through;
                let log = if is_known { log } else { sent.log.prefix(through) };
                state.servers[me] =
                    Server { memory: Image { term: theirs, log }, disk, leading: None };
            }
            Step::Sync => state.sync(me),
            Step::LosePower => {
                require(state.power_losses < self.power_losses)?;
                state.power_losses += 1;
                state.servers[me] = Server { memory: disk, disk, leading: None };
            }
            Step::Commit(index) => {
                let Leading { commit, acknowledged } = leading?;
                require(index > commit && log.term_at(index) == term)?;
                require(self.is_quorum(&log, set(|it| acknowledged[it] >= index)))?;
                state.servers[me].leading = Some(Leading { commit: index, acknowledged });
                state.deliver(log.prefix(index));
            }
            Step::CommitEarly => {
                let sent = state.sent[usize::from(term) - 1]?;
                let known =
                    if self.has(Flaw::TheFoundersAlwaysVote) { Log::default() } else { log };
                let (pair, [voters, next]) = (1 << me | 1 << sent.leader, self.voters(&known));
                let limit = |flaw, index| if self.has(flaw) { u8::MAX } else { index };
                let durable = if disk.term == term { disk.log.matches(&log) } else { 0 };
                let index = (log.matches(&sent.log))
                    .min(limit(Flaw::LeaderNeedNotSync, sent.vouched))
                    .min(limit(Flaw::FollowerNeedNotSync, durable));
                require(
                    voters == next && voters.count_ones() == 3 && (voters & pair).count_ones() == 2,
                )?;
                require(log.term_at(index) == term || self.has(Flaw::AnyTermWillDo))?;
                state.deliver(log.prefix(index));
            }
        }
        Some(())
    }

    /// Whether each leader that a majority could still confirm would give a read a late enough index.
    fn are_reads_fresh(&self, state: &State) -> bool {
        state.servers.iter().all(|Server { memory: Image { term, log }, leading, .. }| {
            let (Some(Leading { commit, .. }), Some(sent)) =
                (leading, state.sent[usize::from(*term) - 1])
            else {
                return true;
            };
            let reach = if self.has(Flaw::ReadsWaitForTheCommitIndex) { 0 } else { sent.vouched };
            let is_confirmed = self.is_quorum(log, set(|it| state.servers[it].disk.term <= *term));
            !is_confirmed
                || log.term_at(*commit) != *term
                || reach.max(*commit) >= state.delivered.len
        })
    }

    /// The property that some schedule breaks.
    fn explore(self) -> Option<&'static str> {
        let checker = self.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
        println!("{self:?}: {} states", checker.unique_state_count());
        let broken = [ONE_ORDER, FRESH_READS].into_iter().find_map(|name| {
            println!("{name}? {:?}", checker.discovery(name)?.into_actions());
            Some(name)
        });
        broken.or_else(|| {
            checker.assert_properties();
            None
        })
    }
}

impl State {
    fn append(&mut self, leader: usize, kind: Kind) {
        let Image { term, log } = &mut self.servers[leader].memory;
        *log = log.then(*term, kind);
        self.sent[usize::from(*term) - 1].iter_mut().for_each(|sent| sent.log = *log);
    }

    /// The leader hears of it at once, since it is free to act on that later.
    fn sync(&mut self, me: usize) {
        let Image { term, log } = self.servers[me].memory;
        self.servers[me].disk = Image { term, log };
        let Some(sent) = &mut self.sent[usize::from(term) - 1] else { return };
        let leader = &mut self.servers[usize::from(sent.leader)];
        if let Some(leading) = leader.leading.as_mut().filter(|_| leader.memory.term == term) {
            leading.acknowledged[me] = log.matches(&sent.log);
            sent.vouched = leading.acknowledged[usize::from(sent.leader)];
        }
    }

    fn deliver(&mut self, prefix: Log) {
        self.has_diverged |= prefix.matches(&self.delivered) < prefix.len.min(self.delivered.len);
        self.delivered = if prefix.len > self.delivered.len { prefix } else { self.delivered };
    }
}

impl Model for Raft {
    type State = State;
    type Action = (usize, Step);

    fn init_states(&self) -> Vec<State> {
        let (mut state, copy) = (State::default(), Image { term: 1, log: Log::default() });
        state.servers = [Server { memory: copy, disk: copy, leading: None }; SERVERS];
        (state.servers[0].leading, state.sent[0]) =
            (Some(Leading::default()), Some(Sent::default()));
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        for me in (0..SERVERS).filter(|me| self.servers() >> me & 1 == 1) {
            actions.extend(self.steps(state, me).into_iter().map(|step| (me, step)));
        }
    }

    fn next_state(&self, state: &State, (me, step): Self::Action) -> Option<State> {
        let mut next = state.clone();
        self.take(&mut next, me, step)?;
        // Once no more power can be lost, a write that is late shows nothing that a late packet does not.
        if next.power_losses == self.power_losses {
            (0..SERVERS).for_each(|server| next.sync(server));
        }
        (next != *state).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        fn is_ahead_of_leader(_: &Raft, state: &State) -> bool {
            let first = state.servers[0].leading.filter(|_| state.sent[1].is_none());
            first.is_some_and(|leading| leading.commit < state.delivered.len)
        }
        vec![
            Property::always(ONE_ORDER, |_, state: &State| !state.has_diverged),
            Property::always(FRESH_READS, Self::are_reads_fresh),
            Property::sometimes("a follower delivers before its leader", is_ahead_of_leader),
            Property::sometimes("the last term delivers", |raft: &Self, state: &State| {
                state.delivered.end().0 == raft.terms
            }),
            Property::sometimes("the members change", |raft: &Self, state: &State| {
                raft.successors.is_none() || state.delivered.change().0 == Kind::Settled
            }),
        ]
    }
}

const FIXED: Raft = Raft { terms: 2, entries: 2, power_losses: 2, successors: None, flaw: None };
const CHANGING: Raft = Raft { entries: 3, power_losses: 0, successors: Some(0b1110), ..FIXED };

#[test]
fn among_three_voters_with_power_losses() {
    assert_eq!(FIXED.explore(), None);
}

#[test]
fn while_the_leader_is_replaced_by_a_new_voter() {
    assert_eq!(CHANGING.explore(), None);
}

#[test]
#[ignore = "takes minutes"]
fn with_more_terms_and_other_changes() {
    assert_eq!(Raft { entries: 3, ..FIXED }.explore(), None);
    assert_eq!(Raft { terms: 3, ..FIXED }.explore(), None);
    assert_eq!(Raft { terms: 4, power_losses: 0, ..FIXED }.explore(), None);
    assert_eq!(Raft { entries: 4, ..CHANGING }.explore(), None);
    for successors in [0b1110, 0b1011, 0b1111, 0b0110] {
        let raft = Raft { power_losses: 1, successors: Some(successors), ..CHANGING };
        assert_eq!(raft.explore(), None);
    }
}

#[test]
fn each_rule_is_needed() {
    let cases = [
        (Flaw::LeaderNeedNotSync, FIXED),
        (Flaw::FollowerNeedNotSync, FIXED),
        (Flaw::AnyTermWillDo, Raft { terms: 4, power_losses: 0, ..FIXED }),
        (Flaw::TheFoundersAlwaysVote, Raft { entries: 4, ..CHANGING }),
        (Flaw::ReadsWaitForTheCommitIndex, FIXED),
    ];
    for (flaw, raft) in cases {
        assert!(Raft { flaw: Some(flaw), ..raft }.explore().is_some(), "{flaw:?}");
    }
}
