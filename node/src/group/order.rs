//! The orders that a group can choose.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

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
