use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{deletion::MAX_ROLL_BYTES, wire::MIN_ROOM};

/// Which way news flows when a node contacts a peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    /// It tells the peer. This is quick at first, and slow to find the last few nodes.
    Push,
    /// It asks the peer. This is slow at first, and quick to finish.
    Pull,
    /// Both.
    PushPull,
}

impl Direction {
    pub(crate) fn pushes(self) -> bool {
        self != Self::Pull
    }

    pub(crate) fn pulls(self) -> bool {
        self != Self::Push
    }

    /// The same flow, as the other end sees it.
    pub(crate) fn reversed(self) -> Self {
        match self {
            Self::Push => Self::Pull,
            Self::Pull => Self::Push,
            Self::PushPull => Self::PushPull,
        }
    }
}

/// How messages and state spread. Membership always uses both ways.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Pass on what is new, for a while. This is quick, and may miss a few nodes for good.
    Rumors,
    /// Compare digests and repair the difference. This is slower, and misses nobody.
    AntiEntropy,
    /// Rumors for speed, and anti-entropy for what they miss.
    Both,
}

impl Strategy {
    pub(crate) fn spreads(self) -> bool {
        self != Self::AntiEntropy
    }

    pub(crate) fn repairs(self) -> bool {
        self != Self::Rumors
    }
}

/// When a node loses interest in a rumor. [`Config::feedback`] says which contacts are wasted.
///
/// Each push is a contact. All the pulls that a node answers in one round are one contact, which is
/// wasted only if each of them is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// After this many wasted contacts in a row.
    Counter(u32),
    /// After each wasted contact, with a chance of one in this many.
    Coin(u32),
}

/// A node's choices and limits. Start from the default, which suits a LAN, and give every node of
/// a cluster the same.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// Which way news flows. Default: both.
    pub direction: Direction,
    /// How news spreads. Default: both.
    pub strategy: Strategy,
    /// When a rumor ends. Default: a counter of 3.
    pub stop: Stop,
    /// If true, the default, a contact is wasted when the peer answers that it already knew.
    /// If false, the node is blind, and every contact counts as wasted.
    pub feedback: bool,
    /// The most times a node sends one rumor, whatever the feedback. Default: 24.
    pub max_transmissions: u32,
    /// How many peers a node contacts in a round. Default: 3.
    pub fanout: usize,
    /// The length of a round of rumors. Default: 200 ms.
    pub period: Duration,
    /// How often a node compares digests with one peer. Default: 1 s.
    pub repair_period: Duration,
    /// The largest packet, overhead included. Default: 1,200, which fits any IPv6 path.
    pub packet_bytes: usize,
    /// What the driver adds to each packet, such as a header. Default: 0.
    pub packet_overhead: usize,
    /// The most that a node sends in a second, overhead included. Default: 2 MiB.
    pub bytes_per_second: usize,
    /// The largest message, and the largest encoded key and value. Default: 1 MiB.
    pub max_message_bytes: usize,
    /// The most entries in each of three backlogs: own rumors, others' rumors, and messages that
    /// the application has not taken. Default: 8,192.
    pub backlog: usize,
    /// The bytes at which each of those backlogs is full. Default: 4 MiB.
    pub backlog_bytes: usize,
    /// How long after it was published a message can be repaired. Default: 5 minutes.
    pub retention: Duration,
    /// The memory for such messages. Beyond it, the oldest go early. Default: 32 MiB.
    pub retention_bytes: usize,
    /// How long a node remembers which messages it has had from a silent publisher. For the first
    /// half of that, it tells peers that they have a gap. Default: 24 hours.
    pub publisher_memory: Duration,
    /// How often a node probes one member. Default: 1 s.
    pub probe_period: Duration,
    /// How many members are asked to help when a probe gets no answer. Default: 3.
    pub indirect_probes: usize,
    /// The probe periods for which a member is suspect before it is dead, once others confirm the
    /// suspicion. Above ten members, this grows with log₁₀ of their number. Default: 3.
    pub suspicion_periods: u32,
    /// How long the dead and those who left stay in the member list. Default: 1 hour.
    pub forget_after: Duration,
    /// The most other members that a node keeps track of. Default: 10,000.
    pub max_members: usize,
    /// Opts in to deleting keys and letting them expire. A deleted key leaves a tombstone for at
    /// least this long, and then its memory is given back. A node that misses a deletion for longer
    /// [sets its store aside](crate::Event::SetAside). Default: none, and keys are never dropped.
    pub tombstone_time: Option<Duration>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            direction: Direction::PushPull,
            strategy: Strategy::Both,
            stop: Stop::Counter(3),
            feedback: true,
            max_transmissions: 24,
            fanout: 3,
            period: Duration::from_millis(200),
            repair_period: Duration::from_secs(1),
            packet_bytes: 1200,
            packet_overhead: 0,
            bytes_per_second: 2 << 20,
            max_message_bytes: 1 << 20,
            backlog: 8192,
            backlog_bytes: 4 << 20,
            retention: Duration::from_secs(5 * 60),
            retention_bytes: 32 << 20,
            publisher_memory: Duration::from_secs(24 * 3600),
            probe_period: Duration::from_secs(1),
            indirect_probes: 3,
            suspicion_periods: 3,
            forget_after: Duration::from_secs(3600),
            max_members: 10_000,
            tombstone_time: None,
        }
    }
}

/// A [`Config`] that cannot work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("invalid gossip configuration: {0}")]
pub struct InvalidConfig(pub(crate) &'static str);

impl Config {
    /// Checks the settings, as creating a node does.
    ///
    /// # Errors
    /// The first setting that cannot work.
    pub fn validate(&self) -> Result<(), InvalidConfig> {
        let (Stop::Counter(k) | Stop::Coin(k)) = self.stop;
        let sane = |period| (Duration::from_millis(1)..=Duration::from_secs(3600)).contains(period);
        let rules = [
            (k > 0, "the number in stop must be at least 1"),
            (self.max_transmissions > 0, "max_transmissions must be at least 1"),
            ((1..=1024).contains(&self.fanout), "fanout must be 1 to 1,024"),
            (sane(&self.period), "period must be 1 ms to 1 hour"),
            (sane(&self.repair_period), "repair_period must be 1 ms to 1 hour"),
            (sane(&self.probe_period), "probe_period must be 1 ms to 1 hour"),
            (self.room() >= MIN_ROOM, "packet_bytes must be at least 400 above packet_overhead"),
            (self.packet_bytes <= 65_507, "packet_bytes must be at most 65,507, as UDP is"),
            (self.bytes_per_second >= self.packet_bytes, "bytes_per_second must allow one packet"),
            (self.max_message_bytes <= 64 << 20, "max_message_bytes must be at most 64 MiB"),
            (self.backlog > 0 && self.backlog_bytes > 0, "the backlog must have room"),
            (self.retention > self.period, "retention must be longer than period"),
            (
                self.retention_bytes / 2 >= self.max_message_bytes,
                "retention_bytes must be at least twice max_message_bytes",
            ),
            (
                // Otherwise a message could outlive the record that it was delivered.
                self.publisher_memory / 4 >= self.retention,
                "publisher_memory must be at least four times retention",
            ),
            (self.indirect_probes <= 64, "indirect_probes must be at most 64"),
            ((1..=1000).contains(&self.suspicion_periods), "suspicion_periods must be 1 to 1,000"),
            (
                // Otherwise a node could learn of a member again from one that still suspects it.
                (self.forget_after / 10).checked_div(self.suspicion_periods)
                    >= Some(self.probe_period),
                "forget_after must be at least ten times suspicion_periods probe periods",
            ),
            (self.max_members > 0, "max_members must be at least 1"),
            (
                self.tombstone_time.is_none_or(|time| time / 2 >= self.repair_period),
                "tombstone_time must be at least twice repair_period",
            ),
            (
                // Otherwise a node that a rumor missed would never get the tombstone.
                self.tombstone_time.is_none() || self.strategy.repairs(),
                "tombstone_time needs a strategy with anti-entropy",
            ),
            (
                self.tombstone_time.is_none() || self.max_message_bytes >= MAX_ROLL_BYTES,
                "tombstone_time needs max_message_bytes of at least 16 KiB, for the list of voters",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(InvalidConfig(rule)))
    }

    /// The bytes of a packet that are ours.
    pub(crate) fn room(&self) -> usize {
        self.packet_bytes.saturating_sub(self.packet_overhead)
    }

    /// The bytes that may be sent in `span`.
    pub(crate) fn budget(&self, span: Duration) -> usize {
        (self.bytes_per_second as f64 * span.as_secs_f64()) as usize
    }

    /// Whether a backlog of this size takes no more.
    pub(crate) fn is_full(&self, entries: usize, bytes: usize) -> bool {
        entries >= self.backlog || bytes >= self.backlog_bytes
    }
}
