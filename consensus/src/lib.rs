//! Total order by consensus, which waits only for a majority (Ongaro, *Consensus: Bridging Theory
//! and Practice*, 2014).
//!
//! Each member packs its messages into numbered batches and forwards them to the leader, which puts
//! each into one entry of a Raft log. Every member delivers the committed entries, skipping any
//! batch that is not its sender's next. Nothing is said or delivered before the writes that it
//! depends on are durable, so what one member has delivered survives even the crash of all.
//!
//! ```
//! use ordercast_consensus::{Config, Consensus};
//! use ordercast_consensus::protocol::{Broadcast, Event, Incarnation, Member, Start, Time};
//!
//! let me = Member::new("a".parse()?, Incarnation(1), "127.0.0.1:7001");
//! let mut alone = Consensus::new(me, Start::Found(vec![]), Config::default(), 7, Time::ZERO);
//! assert!(matches!(alone.poll_event(), Some(Event::View(_))));
//!
//! alone.broadcast("hello".into())?;
//! let delivery = alone.poll_event().and_then(Event::into_delivery).unwrap();
//! assert_eq!((delivery.position, delivery.payload), (Some(1), "hello".into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod application;
mod batch;
mod config;
mod donors;
mod election;
mod engine;
mod entrance;
mod follower;
mod intake;
mod journal;
mod layer;
mod leader;
mod leave;
mod ledger;
mod log;
mod membership;
mod old_copy;
mod progress;
mod proposer;
mod regroup;
mod rivals;
mod roster;
mod snapshots;
mod status;
mod storage;
mod wire;

use std::collections::{BTreeMap, VecDeque};

use ordercast_protocol::{
    GroupId, Halt, Member, Name, RunId, Start, Time, Transmit,
    founding::{Charter, Origin},
    standing::Rivalry,
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use self::{
    application::Application, donors::Donors, election::Election, engine::Engine,
    entrance::Entrance, follower::Following, journal::Journal, leader::Leader, leave::Leaving,
    log::Log, proposer::Proposer, regroup::Survivors, roster::Key, snapshots::Snapshots,
    storage::State,
};
pub use ordercast_protocol as protocol;

pub use self::{
    config::{Config, InvalidConfig},
    storage::{InvalidStored, MemoryStorage, Request, Response, Stored, Write},
    wire::Message,
};

/// One member of a group that orders its messages by consensus.
///
/// The application must answer every [`SnapshotWanted`](ordercast_protocol::Event::SnapshotWanted),
/// with an empty state if it has none, or the log is never compacted and nobody can join. A joiner
/// delivers from its snapshot on, and announces its first view once it has caught up.
#[derive(Debug, Clone)]
pub struct Consensus {
    me: Member,
    key: Key,
    config: Config,
    retain: u64,
    is_fixed: bool,
    rng: ChaCha8Rng,
    /// How often this incarnation has started.
    start: u64,
    /// The runs that this process has opened.
    runs: Vec<RunId>,
    is_old_copy: bool,
    group: Option<GroupId>,
    origin: Origin,
    rivalry: Rivalry,
    survivors: Survivors,

    engine: Engine,
    log: Log,
    snapshots: Snapshots,
    donors: Donors,
    /// `None` in memory.
    journal: Option<Journal>,

    election: Election,
    /// Before this, it calls no election by itself.
    quiet_until: Time,
    /// How often it has asked a leader where the group came from.
    origin_queries: u32,
    leading: Option<Leader>,
    following: Option<Following>,
    /// `None` outside a view.
    proposer: Option<Proposer>,
    application: Application,

    entrance: Entrance,
    heard_group: Time,
    joiners: Vec<Member>,
    /// Members to drop, each unless it was admitted after the view given.
    removals: BTreeMap<Key, u64>,
    leaving: Option<Leaving>,

    now: Time,
    /// The next heartbeat of a leader, or the next election of any other member.
    deadline: Time,
    /// Whether anything has happened since the last `advance`.
    stirred: bool,
    /// Messages, each with the number of the write that it waits for.
    outbox: VecDeque<(u64, Transmit<Name, Message>)>,
    express: VecDeque<Transmit<Name, Message>>,
}

impl Consensus {
    /// A member that keeps its log in memory, and asks nothing of storage. Both `seed` and the
    /// incarnation of `me` must be fresh at every start.
    pub fn new(me: Member, start: Start, config: Config, seed: u64, now: Time) -> Self {
        Self::assemble(me, config, seed, now, None).enter(start)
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
        Self::assemble(me, config, seed, now, Some(stored)).enter(start)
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
        let mut member = Self { is_fixed: true, ..Self::assemble(me, config, seed, now, None) };
        member.found(Charter { group, members: voters }, None);
        let roster = member.log.roster();
        assert!(
            roster.is_valid() && roster.votes(member.key),
            "voters are distinct, and include me"
        );
        member.open_run(1);
        member.wait(member.config.election);
        member
    }

    fn assemble(me: Member, config: Config, seed: u64, now: Time, stored: Option<Stored>) -> Self {
        let is_durable = stored.is_some();
        let Stored { state, snapshot, log, .. } = stored.unwrap_or_default();
        let (key, state) = (Key::of(&me), State { starts: state.starts + 1, ..state });
        let application = Application::resuming(state.commit);
        Self {
            me,
            key,
            retain: config.retain_bytes.unwrap_or(if is_durable { 1 << 30 } else { 8 << 20 }),
            config,
            is_fixed: false,
            // Members that are given one seed must still time out at different moments.
            rng: ChaCha8Rng::seed_from_u64(seed ^ key.0),
            start: state.starts,
            runs: Vec::new(),
            is_old_copy: state.notes.is_old_copy,
            group: state.group,
            origin: state.notes.origin.clone(),
            rivalry: Rivalry::default(),
            survivors: Survivors::default(),
            engine: Engine::new(key, state.term, state.vote, &log),
            journal: is_durable.then(|| Journal::new(state, log.last().index)),
            log,
            snapshots: Snapshots::new(snapshot),
            donors: Donors::default(),
            election: Election::default(),
            quiet_until: now,
            origin_queries: 0,
            leading: None,
            following: None,
            proposer: None,
            application,
            entrance: Entrance::default(),
            heard_group: now,
            joiners: Vec::new(),
            removals: BTreeMap::new(),
            leaving: None,
            now,
            deadline: now,
            stirred: true,
            outbox: VecDeque::new(),
            express: VecDeque::new(),
        }
    }

    fn enter(mut self, start: Start) -> Self {
        self.entrance = Entrance::new(start);
        if self.is_old_copy {
            self.halt(Halt::OldCopy);
        } else if self.group.is_none() {
            self.start_founding();
        } else {
            self.hold_off_elections();
        }
        self
    }
}
