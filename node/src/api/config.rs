//! How a member is set up.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

use super::application::ApplicationSettings;
use crate::{Keyring, tcp};

/// What a group promises about the order of its messages. All its members must choose the same.
///
/// Every order delivers each message once, and each sender's messages in the order it sent them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Order {
    /// Nothing more. It waits for nobody.
    Fifo,
    /// Causes come before their effects. It waits for nobody.
    Causal,
    /// One causal order for all, given by the oldest member. The fastest total order.
    #[default]
    Sequencer,
    /// One causal order for all, by Lamport's stamps. It has no leader, and waits for everyone.
    Vote,
    /// One order, even for members that then crash. It waits for a majority, and can be durable.
    Consensus,
}

/// Text that names no [`Order`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the orders are fifo, causal, sequencer, vote and consensus")]
#[non_exhaustive]
pub struct UnknownOrder;

impl Order {
    /// Whether all members deliver in one order, and so give messages positions.
    pub fn is_total(self) -> bool {
        !matches!(self, Self::Fifo | Self::Causal)
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Fifo => "fifo",
            Self::Causal => "causal",
            Self::Sequencer => "sequencer",
            Self::Vote => "vote",
            Self::Consensus => "consensus",
        }
    }
}

impl FromStr for Order {
    type Err = UnknownOrder;

    fn from_str(text: &str) -> Result<Self, UnknownOrder> {
        let all = [Self::Fifo, Self::Causal, Self::Sequencer, Self::Vote, Self::Consensus];
        let named = |order: &Self| order.as_str().eq_ignore_ascii_case(text.trim());
        all.into_iter().find(named).ok_or(UnknownOrder)
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The settings of one member. They are checked by [`start`](Self::start).
///
/// With neither [`peer`](Self::peer) nor [`join`](Self::join), the member founds a group of one.
/// A founder first listens for 1.25 s, in case it is being restarted and its group still runs. On
/// port 0 it does not, since no earlier group can know its address.
#[derive(Debug, Clone)]
#[must_use = "a configuration does nothing until it is started"]
pub struct Config {
    pub(super) name: String,
    pub(super) listen: String,
    pub(super) advertise: Option<String>,
    pub(super) group: String,
    pub(super) peers: Vec<(String, String)>,
    pub(super) join: Vec<String>,
    pub(super) never_found: bool,
    pub(super) found_once: Option<PathBuf>,
    pub(super) regroup: bool,
    pub(super) order: Order,
    pub(super) safe: bool,
    pub(super) max_message_bytes: usize,
    pub(super) failure_timeout: Duration,
    pub(crate) transport: tcp::Settings,
    pub(super) insecure: bool,
    pub(super) data_dir: Option<PathBuf>,
    pub(super) retain_bytes: Option<u64>,
    pub(super) after: Option<u64>,
    pub(super) application: ApplicationSettings,
}

impl Config {
    /// The default of [`max_message_bytes`](Self::max_message_bytes): 16 MiB.
    pub const DEFAULT_MAX_MESSAGE_BYTES: usize = 16 << 20;

    /// A member called `name`, which is unique in its group, that listens at `host:port`.
    pub fn new(name: impl ToString, listen: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            listen: listen.to_string(),
            advertise: None,
            group: "default".into(),
            peers: Vec::new(),
            join: Vec::new(),
            never_found: false,
            found_once: None,
            regroup: false,
            order: Order::default(),
            safe: false,
            max_message_bytes: Self::DEFAULT_MAX_MESSAGE_BYTES,
            failure_timeout: Duration::from_secs(2),
            transport: tcp::Settings::default(),
            insecure: false,
            data_dir: None,
            retain_bytes: None,
            after: None,
            application: ApplicationSettings::default(),
        }
    }

    /// Adds a founder. The group forms once all founders have met, and they may start in any order.
    /// Listing oneself is allowed, so that all can share one list.
    pub fn peer(mut self, name: impl ToString, address: impl ToString) -> Self {
        self.peers.push((name.to_string(), address.to_string()));
        self
    }

    /// Enters a running group through the member at `address`. Give several in case one is down.
    pub fn join(mut self, address: impl ToString) -> Self {
        self.join.push(address.to_string());
        self
    }

    /// Forbids founding. The member uses its [`peer`](Self::peer)s only as addresses to join
    /// through, and with none it waits until its group dials it.
    pub fn never_found(self, never_found: bool) -> Self {
        Self { never_found, ..self }
    }

    /// Allows founding only while `file` does not exist. The member creates it as soon as it knows
    /// its group, so later starts are as with [`never_found`](Self::never_found).
    pub fn found_once(self, file: impl Into<PathBuf>) -> Self {
        Self { found_once: Some(file.into()), ..self }
    }

    /// Lets a total order in memory start over from its best survivor, once so many members have
    /// restarted that no majority is left. What only those had delivered is then lost. Give every
    /// member the same. Fifo and causal groups always regroup, and durable ones never.
    pub fn regroup(self, regroup: bool) -> Self {
        Self { regroup, ..self }
    }

    /// Where the others reach this member. The default is the address it listens on; or, if that is
    /// a wildcard, its own entry among the founders, or else its address on the route to a peer.
    pub fn advertise(self, address: impl ToString) -> Self {
        Self { advertise: Some(address.to_string()), ..self }
    }

    /// The group's name, `default` unless set. Members of other groups are refused.
    pub fn group(self, name: impl ToString) -> Self {
        Self { group: name.to_string(), ..self }
    }

    /// The group's order, [`Order::Sequencer`] unless set.
    pub fn order(self, order: Order) -> Self {
        Self { order, ..self }
    }

    /// Delivers a message only once every member holds it and its order, so that not even a member
    /// that then crashes delivers what the group will not. Consensus is always safe.
    pub fn safe(self, safe: bool) -> Self {
        Self { safe, ..self }
    }

    /// The largest encoded message, up to 1 GiB. All members must have the same limit.
    pub fn max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// How long a member may be silent before the others go on without it: 2 s unless set, and from
    /// 200 ms to an hour. Raise it for slow networks, or processes that pause. A consensus leader is
    /// replaced in 3/8 to 3/4 of it, and the timeouts of connections grow with it. Give every member the same.
    pub fn failure_timeout(self, failure_timeout: Duration) -> Self {
        Self { failure_timeout, ..self }
    }

    /// Authenticates and encrypts every connection.
    pub fn keys(mut self, keys: Keyring) -> Self {
        self.transport.keys = Some(keys);
        self
    }

    /// Allows listening beyond loopback with no key. Anyone who can connect may then read and send.
    pub fn insecure(self, insecure: bool) -> Self {
        Self { insecure, ..self }
    }

    /// Consensus only: keeps the log and this member's identity on disk. After a restart, the
    /// retained log is delivered again, at the same positions.
    pub fn data_dir(self, directory: impl Into<PathBuf>) -> Self {
        Self { data_dir: Some(directory.into()), ..self }
    }

    /// Consensus only: how much of the log is kept for members that catch up. The default is 1 GiB
    /// on disk, and 8 MiB in memory.
    pub fn retain_bytes(self, bytes: u64) -> Self {
        Self { retain_bytes: Some(bytes), ..self }
    }

    /// Consensus only: skips the messages up to and including `position`, which the application has.
    pub fn resume_after(self, position: u64) -> Self {
        Self { after: Some(position), ..self }
    }
}
