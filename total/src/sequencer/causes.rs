//! Causality between ordered and causal-only messages.
//!
//! The layer below cannot say what a causal-only message must wait for. To it, everything taken is
//! a cause, including messages that still await their order and that the application never saw. So
//! messages name what the *application* has seen. An ordered message need name only causal-only
//! ones, since the sequencer puts its ordered causes first anyway.

use ordercast_protocol::MemberId;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Causes {
    senders: Vec<Counts>,
    /// Whether a causal-only message was seen that no own message has named.
    unnamed_causal_only: bool,
}

/// Numbers of one sender's messages.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
struct Counts {
    seen: u64,
    seen_causal_only: u64,
    named: u64,
}

impl Causes {
    pub(super) fn new(members: usize) -> Self {
        Self { senders: vec![Counts::default(); members], unnamed_causal_only: false }
    }

    pub(super) fn saw(&mut self, sender: MemberId, seq: u64, ordered: bool) {
        let counts = &mut self.senders[sender.index()];
        counts.seen = counts.seen.max(seq);
        if !ordered {
            counts.seen_causal_only = seq;
            self.unnamed_causal_only = true;
        }
    }

    /// What the next own message must name.
    pub(super) fn unnamed(&self, ordered: bool) -> Vec<(MemberId, u64)> {
        if ordered && !self.unnamed_causal_only {
            return Vec::new();
        }
        let news = self.senders.iter().zip(0..).filter_map(|(counts, member)| {
            let seen = if ordered { counts.seen_causal_only } else { counts.seen };
            (seen > counts.named).then_some((MemberId(member), seen))
        });
        news.collect()
    }

    /// Notes that a message naming all that was [unnamed](Self::unnamed) has been sent.
    pub(super) fn named(&mut self, ordered: bool) {
        if std::mem::take(&mut self.unnamed_causal_only) || !ordered {
            for counts in &mut self.senders {
                let seen = if ordered { counts.seen_causal_only } else { counts.seen };
                counts.named = counts.named.max(seen);
            }
        }
    }
}
