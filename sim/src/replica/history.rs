//! What happened in a run.

use ordercast_protocol::Time;
use ordercast_replica::{Timestamp, driver::Stop};

use super::{
    code::{Call, Replica},
    plan::Step,
};

#[derive(Default)]
pub(super) struct History {
    pub(super) notes: Vec<(Time, Note)>,
    /// For each position from 1, what the first member to apply it did.
    pub(super) positions: Vec<Position>,
    pub(super) steps_begun: usize,
    /// Sends that were refused for want of room.
    pub(super) full_buffers: usize,
    /// Messages that came back unconfirmed, and that the group did not deliver, or did.
    pub(super) lost: usize,
    pub(super) delivered_unconfirmed: usize,
}

#[cfg_attr(not(test), expect(dead_code, reason = "only the library's checkers read every field"))]
pub(super) enum Note {
    /// A step that was not skipped.
    Step(Step),
    /// The attempt with this number.
    Asked(usize),
    /// From now on, the member allows no version above this.
    Allows {
        member: usize,
        version: u32,
    },
    /// The member's state is replaced with the donor's.
    Given {
        member: usize,
        donor: usize,
        position: u64,
    },
    /// The member's machine holds this position in its own store.
    Resumed {
        member: usize,
        position: u64,
    },
    Stopped {
        member: usize,
        stop: Stop,
    },
}

#[cfg_attr(not(test), expect(dead_code, reason = "only the library's checkers read every field"))]
pub(super) struct Position {
    pub(super) calls: Vec<Call>,
    pub(super) time: Timestamp,
    pub(super) version: u32,
}

impl History {
    /// Notes the position that `replica` has just applied, and gives the latest version of all.
    pub(super) fn record(&mut self, replica: &dyn Replica, calls: &[Call]) -> u32 {
        if replica.position() > self.positions.len() as u64 {
            let (time, version) = (replica.time(), replica.summary().version);
            self.positions.push(Position { calls: calls.to_vec(), time, version });
        }
        self.positions.last().map_or(0, |position| position.version)
    }
}
