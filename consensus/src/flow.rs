//! What a long path adds to the send buffer and the windows.

use std::time::Duration;

use ordercast_protocol::{Time, flow::Pipe};

use crate::log::Log;

/// An entry stays in the leader's window for a round trip. An own message takes up to two to come back.
const WINDOW_GAIN: usize = 2;
const BUFFER_GAIN: usize = 3;

#[derive(Debug, Clone, Default)]
pub(crate) struct Flow {
    /// Measures how fast the log is committed, and has counted it up to this offset.
    log: Pipe,
    counted: Option<u64>,
    /// Measures how fast own messages come back.
    own: Pipe,
    buffer_growth: usize,
}

impl Flow {
    pub(crate) fn set_round_trip(&mut self, round_trip: Duration) {
        self.log.set_round_trip(round_trip);
        self.own.set_round_trip(round_trip);
    }

    pub(crate) fn advance(&mut self, now: Time, log: &Log, confirmed_bytes: u64) {
        let committed = log.commit().offset;
        self.log
            .count(self.counted.replace(committed).map_or(0, |it| committed.saturating_sub(it)));
        self.own.count(confirmed_bytes);
        self.log.advance(now);
        self.own.advance(now);
        let configuration = log.configuration();
        let senders = configuration.voters.len() + configuration.observers.len();
        self.buffer_growth = self.own.buffer_growth(BUFFER_GAIN, senders);
    }

    pub(crate) fn window_growth(&self) -> u64 {
        self.log.window_growth(WINDOW_GAIN) as u64
    }

    pub(crate) fn buffer_growth(&self) -> usize {
        self.buffer_growth
    }
}
