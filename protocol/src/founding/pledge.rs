//! A member's part in another's [`Init`](super::Init), or in its own.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::{Incarnation, Name};

/// One try at founding a group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Attempt {
    /// The member that is to found.
    pub(super) name: Name,
    pub(super) incarnation: Incarnation,
    pub(super) number: u64,
}

/// What an [`Init`](super::Init) asks of each member.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Question {
    /// The attempt to pledge to. Without one, the member only says how it stands.
    pub(super) attempt: Option<Attempt>,
    /// Earlier attempts that have founded nothing, and never will.
    pub(super) void: Vec<Attempt>,
}

impl Question {
    /// The member to which it asks for a pledge, and from which alone it may come.
    pub fn pledgee(&self) -> Option<&Name> {
        self.attempt.as_ref().map(|attempt| &attempt.name)
    }
}

/// How a member stands, after it has taken a [`Question`].
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Answer {
    pub(super) name: Name,
    pub(super) incarnation: Incarnation,
    pub(super) stance: Stance,
    pub(super) pledge: Option<Attempt>,
    /// The number of its own attempt, while that is under way.
    pub(super) leads: Option<u64>,
}

/// Whether a member is free to pledge.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Stance {
    /// It only joins, and has found no group.
    Seeking,
    /// It knows a group, or has known one.
    InGroup,
    /// It has a list of founders, and will found a group without being asked.
    Founder,
}

/// Holds a member to one attempt at a time.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Pledger {
    name: Name,
    incarnation: Incarnation,
    pledge: Option<Attempt>,
    leads: Option<u64>,
}

impl Pledger {
    /// `incarnation` must last exactly as long as the member's memory of its group, and `pledge` is
    /// what was stored with it.
    pub fn new(name: Name, incarnation: Incarnation, pledge: Option<Attempt>) -> Self {
        Self { name, incarnation, pledge, leads: None }
    }

    /// What must be stored before an answer is sent.
    pub fn pledge(&self) -> Option<&Attempt> {
        self.pledge.as_ref()
    }

    /// Takes a question, at a member that has this `stance` now.
    pub fn answer(&mut self, Question { attempt, void }: Question, stance: Stance) -> Answer {
        let is_free = self.pledge.as_ref().is_none_or(|pledge| void.contains(pledge));
        if attempt.is_some() && is_free && stance == Stance::Seeking {
            self.pledge = attempt;
        }
        let Self { name, incarnation, pledge, leads } = self.clone();
        Answer { name, incarnation, stance, pledge, leads }
    }

    /// Starts an attempt of this member's, unless one is under way. `number` must be random.
    pub fn begin(&mut self, number: u64) -> Option<Attempt> {
        self.leads.is_none().then(|| {
            self.leads = Some(number);
            Attempt { name: self.name.clone(), incarnation: self.incarnation, number }
        })
    }

    /// Ends that attempt. If it has founded a group, every later answer must have that stance.
    pub fn end(&mut self) {
        self.leads = None;
    }
}
