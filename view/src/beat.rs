//! What a heartbeat says.

use ordercast_protocol::{Member, MemberId};
use serde::{Deserialize, Serialize};

/// A heartbeat. It states all of its sender's part in a view change, so a lost one costs nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Beat {
    /// Rises with each beat, since the network may reorder them.
    pub(crate) number: u64,
    pub(crate) suspects: Vec<MemberId>,
    /// Joiners with which the sender has two-way contact.
    pub(crate) candidates: Vec<Member>,
    pub(crate) leaving: bool,
    /// It has joined, and does not have the application's state yet.
    pub(crate) stateless: bool,
    /// Its application is views behind. Each view brings fresh buffers, so senders must wait.
    pub(crate) behind: bool,
    /// Present once the sender has frozen.
    pub(crate) flush: Option<Flush>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Flush {
    /// What it held when it froze, and what it holds now.
    pub(crate) report: Vec<u64>,
    pub(crate) held: Vec<u64>,
}
