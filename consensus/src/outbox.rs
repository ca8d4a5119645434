//! Holds each message back until what it could reveal is durable.

use std::collections::VecDeque;

use ordercast_protocol::{Name, Transmit};

use crate::wire::{Kind, Message};

/// Only a stalled disk or driver fills a queue. The rest is dropped, as a network may drop it.
const MOST_QUEUED: usize = 1 << 14;

#[derive(Debug, Clone, Default)]
pub(crate) struct Outbox {
    /// Messages, each with the number of the write that it waits for.
    held: VecDeque<(u64, Transmit<Name, Message>)>,
    /// Messages that wait for no write, and so may pass the others.
    immediate: VecDeque<Transmit<Name, Message>>,
}

impl Outbox {
    pub(crate) fn push_after(&mut self, write: u64, to: Name, kind: Kind) {
        if self.held.len() < MOST_QUEUED {
            self.held.push_back((write, Transmit::new(to, Message(kind))));
        }
    }

    pub(crate) fn push_immediate(&mut self, to: Name, kind: Kind) {
        if self.immediate.len() < MOST_QUEUED {
            self.immediate.push_back(Transmit::new(to, Message(kind)));
        }
    }

    pub(crate) fn pop(
        &mut self,
        is_written: impl Fn(u64) -> bool,
    ) -> Option<Transmit<Name, Message>> {
        match self.held.pop_front_if(|(write, _)| is_written(*write)) {
            Some((_, transmit)) => Some(transmit),
            None => self.immediate.pop_front(),
        }
    }

    pub(crate) fn drop_held(&mut self) {
        self.held.clear();
    }
}
