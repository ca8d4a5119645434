use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_consensus as consensus;
use ordercast_protocol::founding::{Charter, Hello, Origin, StateDigest};
use ordercast_protocol::{
    GroupId, Incarnation, Level, Member, MemberId, Name, Transmit, Versioned, View,
};
use serde::{Deserialize, Serialize};

use crate::beat::Beat;
use crate::decision::Decision;
use crate::numbered::Counts;

/// Control messages wait here only until the next poll, and all are repeated until answered.
const MAX_QUEUED: usize = 4096;

/// What members of a group with views send each other. `M` is the message of the stack inside.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Message<M> {
    pub(crate) from: Incarnation,
    pub(crate) body: Body<M>,
}

impl<M> Message<M> {
    /// The message of the stack inside, unless this one is about membership.
    pub fn data(&self) -> Option<&M> {
        match &self.body {
            Body::Within { content: InView::Data(data), .. } => Some(data),
            _ => None,
        }
    }
}

impl<M: Versioned> Versioned for Message<M> {
    #[inline]
    fn for_wire_1(self) -> Option<Self> {
        let body = match self.body {
            Body::Within {
                content:
                    InView::Remove(_)
                    | InView::NoState
                    | InView::Superseded(_)
                    | InView::Highest(_)
                    | InView::DecidedWithRise(..),
                ..
            } => {
                return None;
            }
            // Without its level, an admission would be to another view than the one agreed.
            Body::EntryWithLevel(entry, _) if entry.admits() => return None,
            Body::Entry(entry) | Body::EntryWithLevel(entry, _) => {
                Body::Entry(Box::new(match *entry {
                    Entry::HelloWithState { hello, .. } => Entry::Hello(hello),
                    Entry::CharterWithState { charter, ticket, .. } => {
                        Entry::Charter { charter, ticket }
                    }
                    Entry::Origin { .. } => return None,
                    entry => entry,
                }))
            }
            body => body,
        };
        Some(Self { body, ..self })
    }

    fn buffers(&self) -> impl Iterator<Item = &Bytes> {
        self.data().into_iter().flat_map(M::buffers)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Body<M> {
    Within {
        group: GroupId,
        view: u64,
        /// Formats that spell out names keep the released one.
        #[serde(rename = "talk")]
        content: InView<M>,
    },
    Entry(Box<Entry>),
    /// Needs wire version 2. With a hello or a request to join, the level is the highest that the
    /// sender allows. With an answer it is the group's. A plain entry stands for the first level.
    EntryWithLevel(Box<Entry>, Level),
}

/// Between a group and someone who is not yet in it.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Entry {
    Hello(Hello),
    Charter {
        charter: Charter,
        ticket: u64,
    },
    /// Asks to be let in. `heard` is the group whose directory this very receiver has sent.
    Join {
        member: Member,
        heard: Option<GroupId>,
    },
    /// Says that a group is running, and whom to ask.
    Directory {
        to: Incarnation,
        group: GroupId,
        view: View,
    },
    /// Says that `view` admits the receiver, and where the numbering stands at its start.
    Welcome {
        group: GroupId,
        view: View,
        counts: Counts,
    },
    // The rest needs wire version 2.
    HelloWithState {
        hello: Hello,
        state: StateDigest,
    },
    CharterWithState {
        charter: Charter,
        ticket: u64,
        state: StateDigest,
    },
    /// Follows each directory.
    Origin {
        group: GroupId,
        origin: Origin,
    },
}

impl Entry {
    pub(crate) fn hello(hello: Hello, state: Option<StateDigest>) -> Self {
        match state {
            Some(state) => Self::HelloWithState { hello, state },
            None => Self::Hello(hello),
        }
    }

    pub(crate) fn charter(charter: Charter, ticket: u64, state: Option<StateDigest>) -> Self {
        match state {
            Some(state) => Self::CharterWithState { charter, ticket, state },
            None => Self::Charter { charter, ticket },
        }
    }

    fn admits(&self) -> bool {
        matches!(self, Self::Charter { .. } | Self::CharterWithState { .. } | Self::Welcome { .. })
    }

    /// Takes the founding state off a hello or a charter.
    pub(crate) fn split(self) -> (Self, Option<StateDigest>) {
        match self {
            Self::HelloWithState { hello, state } => (Self::Hello(hello), Some(state)),
            Self::CharterWithState { charter, ticket, state } => {
                (Self::Charter { charter, ticket }, Some(state))
            }
            entry => (entry, None),
        }
    }
}

/// Between members, about the view that the message names.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum InView<M> {
    Data(M),
    Beat(Box<Beat>),
    Agree(Box<consensus::Message>),
    /// How the view ended, and the receipt for that.
    Decided(Box<Decision>),
    Learned,
    /// The group has gone on without this incarnation, if it is still in view `stuck_in`.
    Excluded {
        who: Incarnation,
        stuck_in: u64,
    },
    /// Asks for the application's state as of the start of view `entry`.
    Fetch {
        entry: u64,
        offset: u64,
    },
    Part {
        entry: u64,
        offset: u64,
        last: bool,
        bytes: Bytes,
    },
    // The rest needs wire version 2.
    /// An operator has asked the sender to have this member dropped.
    Remove(MemberId),
    /// The sender's application has no state to give.
    NoState,
    /// The group has met this one, which prevails.
    Superseded(GroupId),
    /// The highest level that the sender allows.
    Highest(Level),
    /// How the view ended, if the next has a higher level.
    DecidedWithRise(Box<Decision>, Level),
}

impl<M> InView<M> {
    pub(crate) fn decided(decision: &Decision) -> Self {
        let plain = Box::new(Decision { rise: None, ..decision.clone() });
        match decision.rise {
            Some(level) => Self::DecidedWithRise(plain, level),
            None => Self::Decided(plain),
        }
    }

    /// Puts a rise back into its decision, so that a receiver has only `Decided` to handle.
    #[inline]
    pub(crate) fn merge_rise(self) -> Self {
        match self {
            Self::DecidedWithRise(mut decision, level) => {
                decision.rise = Some(level);
                Self::Decided(decision)
            }
            content => content,
        }
    }
}

/// This member's identity, and its outgoing control messages.
#[derive(Debug, Clone)]
pub(crate) struct Outbox<M> {
    pub(crate) me: Member,
    /// The highest level that this process allows. It never falls.
    pub(crate) highest: Level,
    pub(crate) queue: VecDeque<Transmit<Name, Message<M>>>,
}

impl<M> Outbox<M> {
    pub(crate) fn entry(&mut self, to: &Name, entry: Entry) {
        self.send(self.me.incarnation, to, Body::Entry(Box::new(entry)));
    }

    pub(crate) fn entry_with_level(&mut self, to: &Name, entry: Entry, level: Level) {
        match level {
            Level::FIRST => self.entry(to, entry),
            _ => self.send(self.me.incarnation, to, Body::EntryWithLevel(Box::new(entry), level)),
        }
    }

    /// Takes back the pledges and requests to join that have not been sent yet.
    pub(crate) fn withdraw_greetings(&mut self) {
        self.queue.retain(|transmit| matches!(transmit.message.body, Body::Within { .. }));
    }

    pub(crate) fn within(&mut self, to: &Name, address: (GroupId, u64), content: InView<M>) {
        self.within_as(self.me.incarnation, to, address, content);
    }

    pub(crate) fn within_as(
        &mut self,
        from: Incarnation,
        to: &Name,
        (group, view): (GroupId, u64),
        content: InView<M>,
    ) {
        self.send(from, to, Body::Within { group, view, content });
    }

    fn send(&mut self, from: Incarnation, to: &Name, body: Body<M>) {
        if *to != self.me.name && self.queue.len() < MAX_QUEUED {
            let message = Message { from, body };
            self.queue.push_back(Transmit::new(to.clone(), message));
        }
    }
}
