use std::time::Duration;

use ordercast_protocol::Level;
use ordercast_protocol::founding::Policy;
use ordercast_protocol::spool::Spool;

/// Limits and timing for a group with views. Give every member the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub(crate) heartbeat: Duration,
    /// How many heartbeats a member may miss.
    pub(crate) patience: u32,
    pub(crate) max_message_bytes: usize,
    safe: bool,
    stack: ordercast_causal::Config,
    pub(crate) founding: Policy,
    pub(crate) highest_level: Level,
    pub(crate) spool: Option<Spool>,
    pub(crate) backlog_bytes: usize,
}

/// Timeouts under which healthy members would be excluded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the heartbeat must be from 1 ms to 1 hour, and at most a quarter of the failure timeout")]
#[non_exhaustive]
pub struct InvalidTimeouts;

impl Default for Config {
    fn default() -> Self {
        Self {
            heartbeat: Duration::from_millis(250),
            patience: 8,
            max_message_bytes: 16 << 20,
            safe: false,
            stack: ordercast_causal::Config::default().packet(64, 64 << 10).group_buffer(8 << 20),
            founding: Policy::default(),
            highest_level: Level::FIRST,
            spool: None,
            backlog_bytes: 0,
        }
    }
}

impl Config {
    /// How often members greet each other (250 ms), and after how long a silent one is suspected
    /// (2 s). Steps of a view change are repeated at a tenth of the heartbeat.
    ///
    /// # Errors
    /// The heartbeat is under 1 ms or over an hour, or `failure` is under four heartbeats.
    pub fn timeouts(self, heartbeat: Duration, failure: Duration) -> Result<Self, InvalidTimeouts> {
        let sane = Duration::from_millis(1)..=Duration::from_secs(3600);
        if !sane.contains(&heartbeat) || failure / 4 < heartbeat {
            return Err(InvalidTimeouts);
        }
        let patience = failure.as_nanos().div_ceil(heartbeat.as_nanos());
        Ok(Self { heartbeat, patience: patience.try_into().unwrap_or(u32::MAX), ..self })
    }

    /// Delivers a message only once every member of the view holds it and its order, so that not
    /// even a member that then crashes has delivered what the others never will. Off by default.
    #[must_use]
    pub fn safe(self, safe: bool) -> Self {
        Self { safe, ..self }
    }

    /// The largest payload accepted. The default is 16 MiB.
    #[must_use]
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        Self { max_message_bytes: bytes, ..self }
    }

    /// The buffers and timing of each view's stack, in which a message is a chunk of up to 64 KiB.
    /// Its size limit and its choice of safe delivery are replaced by the ones here. By default the
    /// members share a [`group_buffer`](ordercast_causal::Config::group_buffer) of 8 MiB.
    #[must_use]
    pub fn stack(self, stack: ordercast_causal::Config) -> Self {
        Self { stack, ..self }
    }

    /// When and how this member founds a group.
    #[must_use]
    pub fn founding(self, founding: Policy) -> Self {
        Self { founding, ..self }
    }

    /// The highest level that this member allows ([`Level::FIRST`]). Members may differ in it, and
    /// the group rises to the lowest.
    #[must_use]
    pub fn highest_level(self, level: Level) -> Self {
        Self { highest_level: level.max(Level::FIRST), ..self }
    }

    /// Keeps a large state in `spool` while it arrives, and hands it on as
    /// [`SpooledSnapshot`](ordercast_protocol::Event::SpooledSnapshot). Members may differ in this.
    #[must_use]
    pub fn spool(self, spool: Spool) -> Self {
        Self { spool: Some(spool), ..self }
    }

    /// How much of the group's traffic a joiner sets aside while it fetches the state (none). Beyond
    /// that, senders wait for it once their buffers are full. Members may differ in this.
    #[must_use]
    pub fn backlog_bytes(self, backlog_bytes: usize) -> Self {
        Self { backlog_bytes, ..self }
    }

    pub(crate) fn for_stack(&self) -> ordercast_causal::Config {
        self.stack.clone().safe(self.safe).max_message_bytes(usize::MAX)
    }

    pub(crate) fn is_safe(&self) -> bool {
        self.safe
    }

    /// An order that is not total promises no single history, so it loses nothing by starting over.
    pub(crate) fn regroups(&self, is_total: bool) -> bool {
        !is_total || self.founding.regroup
    }

    pub(crate) fn failure_timeout(&self) -> Duration {
        self.heartbeat.saturating_mul(self.patience)
    }

    pub(crate) fn retry(&self) -> Duration {
        self.heartbeat / 10
    }
}
