//! This member's own digests, until the group has decided on them.

use std::collections::VecDeque;

use crate::{
    error::Stop,
    record::Record,
    state::checkpoints::{Decision, MOST_OPEN},
};

#[derive(Debug, Default)]
pub(super) struct Digests(VecDeque<Own>);

#[derive(Debug)]
struct Own {
    position: u64,
    digest: u64,
    role: Role,
    is_sent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Voter,
    /// It has no vote yet, or is an observer, and goes on only if the voters vouch for it.
    Joiner,
}

impl Digests {
    pub(super) fn push(&mut self, position: u64, digest: u64, role: Role) {
        if self.0.len() == MOST_OPEN {
            self.0.pop_front();
        }
        self.0.push_back(Own { position, digest, role, is_sent: false });
    }

    /// Passes each vote that is owed to `send`, for as long as that takes them.
    pub(super) fn send(&mut self, mut send: impl FnMut(Record) -> bool) {
        for own in self.0.iter_mut().filter(|own| own.role == Role::Voter && !own.is_sent) {
            own.is_sent = send(Record::Digest { position: own.position, digest: own.digest });
        }
    }

    /// A vote may have been lost. Repeating one does no harm.
    pub(super) fn send_again(&mut self) {
        self.0.iter_mut().for_each(|own| own.is_sent = false);
    }

    /// Returns whether the majority has this member's digest.
    pub(super) fn judge(&mut self, position: u64, decision: Decision) -> Result<bool, Stop> {
        let at = self.0.iter().position(|own| own.position == position);
        match (at.and_then(|at| self.0.remove(at)), decision) {
            (Some(own), Decision::Majority(digest)) if own.digest != digest => {
                Err(Stop::Differs { position })
            }
            (Some(Own { role: Role::Joiner, .. }), Decision::Disputed) => {
                Err(Stop::Disputed { position })
            }
            // It may have the state of a voter that has stopped since, and no other will ever say so.
            (Some(Own { role: Role::Joiner, digest: own, .. }), Decision::Unconfirmed(digest))
                if own != digest =>
            {
                Err(Stop::Disputed { position })
            }
            (own, _) => Ok(own.is_some() && matches!(decision, Decision::Majority(_))),
        }
    }
}
