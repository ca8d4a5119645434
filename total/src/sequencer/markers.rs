//! Keeps the marker of a barrier behind the causal-only messages that others have delivered.
//!
//! Those have no place in the order, so the marker's own place says nothing of them. But a message
//! that is delivered safely anywhere is held here. So the marker waits until the layer below has handed
//! up all that it held when the marker was sent.

use std::collections::VecDeque;

use ordercast_protocol::MemberId;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Markers {
    /// How many own messages have been sent.
    sent: u64,
    /// By sender, the last entry that the layer below has handed up.
    taken: Vec<u64>,
    /// Each marker's number among the own messages, and what was held when it was sent.
    waiting: VecDeque<(u64, Vec<u64>)>,
}

impl Markers {
    pub(super) fn new(members: usize) -> Self {
        Self { sent: 0, taken: vec![0; members], waiting: VecDeque::new() }
    }

    pub(super) fn note_sent(&mut self) {
        self.sent += 1;
    }

    /// The message that was sent last is a marker.
    pub(super) fn mark(&mut self, held: Vec<u64>) {
        self.waiting.push_back((self.sent, held));
    }

    #[inline]
    pub(super) fn note_taken(&mut self, sender: MemberId, seq: u64) {
        self.taken[sender.index()] = seq;
    }

    /// Whether the own message with this number may be delivered.
    pub(super) fn lets_pass(&mut self, number: u64) -> bool {
        let is_met = |held: &[u64]| held.iter().zip(&self.taken).all(|(held, taken)| held <= taken);
        while self.waiting.pop_front_if(|(_, held)| is_met(held)).is_some() {}
        self.waiting.front().is_none_or(|(marker, _)| number < *marker)
    }
}
