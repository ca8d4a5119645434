//! The order in which processes first asked a member to let them in.
//!
//! A request from another incarnation usually shows that a member has restarted. But it may be the
//! last packet of the process that this member replaced, and must not then displace it.

use std::collections::VecDeque;

use ordercast_protocol::{Incarnation, MAX_MEMBERS, Member, Name};

const REMEMBERED: usize = 4 * MAX_MEMBERS;

/// The earliest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Arrivals(VecDeque<(Name, Incarnation)>);

impl Arrivals {
    pub(crate) fn note(&mut self, name: &Name, incarnation: Incarnation) {
        if self.place(name, incarnation).is_none() {
            if self.0.len() == REMEMBERED {
                self.0.pop_front();
            }
            self.0.push_back((name.clone(), incarnation));
        }
    }

    /// Whether that incarnation of its name is known to have asked before `member` did.
    pub(crate) fn precedes(&self, incarnation: Incarnation, member: &Member) -> bool {
        let [other, own] = [incarnation, member.incarnation].map(|it| self.place(&member.name, it));
        other.is_some() && other < own
    }

    fn place(&self, name: &Name, incarnation: Incarnation) -> Option<usize> {
        self.0.iter().position(|it| it.1 == incarnation && it.0 == *name)
    }
}
