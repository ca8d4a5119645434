use std::time::Duration;

use ordercast_protocol::{Level, founding::Policy, spool::Spool};

/// No correct peer sends a counter this high, and below it sums cannot overflow.
pub(crate) const COUNTER_LIMIT: u64 = 1 << 60;

/// Timeouts and limits. Members of one group may differ in all but the message limit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub(crate) heartbeat: Duration,
    pub(crate) election: Duration,
    pub(crate) patience: Duration,
    pub(crate) max_message_bytes: usize,
    pub(crate) buffer_messages: usize,
    pub(crate) buffer_bytes: usize,
    pub(crate) piece_bytes: usize,
    pub(crate) cache_bytes: u64,
    pub(crate) retain_bytes: Option<u64>,
    /// The driver's bound on the default of that, and on the cache of a log that has the default.
    pub(crate) log_memory: u64,
    pub(crate) after: Option<u64>,
    pub(crate) founding: Policy,
    pub(crate) highest_level: Level,
    pub(crate) observer: bool,
    pub(crate) heal_after: Option<Duration>,
    pub(crate) spool: Option<Spool>,
}

/// A setting that cannot work.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidConfig {
    /// Followers would time out between two heartbeats.
    #[error("the heartbeat must be at least 1 µs, and at most half the election timeout")]
    Timeouts,
    /// Nothing could be sent.
    #[error("the send buffer needs room for at least one message and one byte")]
    Buffer,
    /// The piece size is out of range.
    #[error("a piece takes 16 to {max} bytes", max = Config::MAX_PIECE_BYTES)]
    Piece,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(100),
            election: Duration::from_millis(750),
            patience: Duration::from_millis(750),
            max_message_bytes: 16 << 20,
            buffer_messages: 16_384,
            buffer_bytes: 512 << 10,
            // With its headers, an entry then still fits a page of 64 KiB.
            piece_bytes: 63 << 10,
            cache_bytes: 8 << 20,
            retain_bytes: None,
            log_memory: u64::MAX,
            after: None,
            founding: Policy::default(),
            highest_level: Level::FIRST,
            observer: false,
            heal_after: None,
            spool: None,
        }
    }
}

impl Config {
    pub(crate) const MAX_PIECE_BYTES: usize = 64 << 10;

    /// Sets how often a leader speaks (100 ms), and how long a follower bears its silence (750 ms,
    /// and at random up to as much again).
    ///
    /// # Errors
    /// The heartbeat is under 1 µs, or over half the election timeout.
    pub fn timeouts(self, heartbeat: Duration, election: Duration) -> Result<Self, InvalidConfig> {
        let valid = heartbeat >= Duration::from_micros(1) && heartbeat <= election / 2;
        // Later arithmetic multiplies these, and a year is as good as never.
        let year = Duration::from_secs(365 * 24 * 3600);
        let (heartbeat, election) = (heartbeat.min(year), election.min(2 * year));
        valid.then_some(Self { heartbeat, election, ..self }).ok_or(InvalidConfig::Timeouts)
    }

    /// Sets how long the leader waits for a member that is about to fall off the retained log
    /// (750 ms). While that member gains ground at least this often, the group slows to its pace.
    /// Otherwise the group goes on, and the member gets a snapshot. Zero never waits.
    #[must_use]
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets the largest payload (16 MiB).
    #[must_use]
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// Sets how many own messages may be undelivered (16,384), and their size (512 KiB). Twice that
    /// size may be in flight on a link, and three and a half times to a durable voter that is catching up.
    /// All of these grow on [a long path](ordercast_protocol::Group::set_round_trip).
    ///
    /// # Errors
    /// Either is zero.
    pub fn buffer(self, messages: usize, bytes: usize) -> Result<Self, InvalidConfig> {
        let config = Self { buffer_messages: messages, buffer_bytes: bytes, ..self };
        (messages > 0 && bytes > 0).then_some(config).ok_or(InvalidConfig::Buffer)
    }

    /// Sets the size to which small messages are packed, and large ones and snapshots cut (63 KiB).
    /// A packet carries less than three times as much.
    ///
    /// # Errors
    /// It is under 16 bytes or over 64 KiB.
    pub fn piece_bytes(self, piece_bytes: usize) -> Result<Self, InvalidConfig> {
        let valid = (16..=Self::MAX_PIECE_BYTES).contains(&piece_bytes);
        valid.then_some(Self { piece_bytes, ..self }).ok_or(InvalidConfig::Piece)
    }

    /// Sets how much of a stored log also stays in memory (8 MiB).
    #[must_use]
    pub fn cache_bytes(self, cache_bytes: u64) -> Self {
        Self { cache_bytes, ..self }
    }

    /// Sets how much of the log is kept for catching up (1 GiB on disk, 8 MiB in memory). The log
    /// grows by half of this between two compactions.
    #[must_use]
    pub fn retain_bytes(self, retain_bytes: u64) -> Self {
        Self { retain_bytes: Some(retain_bytes), ..self }
    }

    /// Skips deliveries and snapshots up to and including `position`, which the application has.
    #[must_use]
    pub fn resume_after(self, position: u64) -> Self {
        Self { after: Some(position), ..self }
    }

    /// Sets when and how this member founds a group. Only a group in memory regroups.
    #[must_use]
    pub fn founding(self, founding: Policy) -> Self {
        Self { founding, ..self }
    }

    /// Sets the highest level that this member allows ([`Level::FIRST`]). The group rises to the
    /// lowest that its members allow. A [fixed](crate::Consensus::fixed) group never rises.
    #[must_use]
    pub fn highest_level(self, level: Level) -> Self {
        Self { highest_level: level.max(Level::FIRST), ..self }
    }

    /// Makes this member join as an observer, which never founds a group. That needs
    /// [`Level::SECOND`]: until then, [`lacking`](ordercast_protocol::Group::lacking) names the
    /// members that keep it out. A member that the group already lists keeps its office.
    #[must_use]
    pub fn observer(self, observer: bool) -> Self {
        Self { observer, ..self }
    }

    /// While this member leads, it gives the place of a voter that it has not heard for `silence` to
    /// an observer that has caught up. Without such an observer, or a majority, nothing changes.
    #[must_use]
    pub fn heal_after(self, silence: Duration) -> Self {
        Self { heal_after: Some(silence), ..self }
    }

    /// Keeps a large state in `spool` while it arrives, and hands it on as
    /// [`SpooledSnapshot`](ordercast_protocol::Event::SpooledSnapshot). Storage must then keep
    /// [such a state](crate::Consensus::spooled_state) too.
    #[must_use]
    pub fn spool(self, spool: Spool) -> Self {
        Self { spool: Some(spool), ..self }
    }

    /// About how long a member may be silent before the group has gone on without it.
    pub(crate) fn failure_timeout(&self) -> Duration {
        self.election * 3
    }

    /// How much of a stored log stays in memory.
    pub(crate) fn cached_bytes(&self) -> u64 {
        self.cache_bytes.min(self.retain_bytes.map_or(self.log_memory, |_| u64::MAX))
    }

    /// How many bytes may be unacknowledged on a short link.
    pub(crate) fn window(&self) -> u64 {
        (self.buffer_bytes as u64).saturating_mul(2)
    }

    /// How many more may be, to a durable voter that has fallen behind.
    pub(crate) fn catch_up_bytes(&self) -> u64 {
        self.window().saturating_mul(3) / 4
    }
}
