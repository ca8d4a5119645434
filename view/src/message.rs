use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::founding::{Charter, Hello};
use ordercast_protocol::{GroupId, Incarnation, Member, MemberId, Name, Transmit, View};
use ordercast_total::consensus;
use serde::{Deserialize, Serialize};

use crate::decision::Decision;
use crate::epoch::Counts;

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
            Body::Within { talk: Talk::Data(data), .. } => Some(data),
            _ => None,
        }
    }
}

impl<M> ordercast_protocol::Versioned for Message<M> {
    fn for_wire_1(self) -> Option<Self> {
        Some(self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Body<M> {
    Within { group: GroupId, view: u64, talk: Talk<M> },
    Entry(Box<Entry>),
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
}

/// Between members, about the view that the message names.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Talk<M> {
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
}

/// A heartbeat. It states all of its sender's part in a view change, so a lost one costs nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Beat {
    /// Rises with each beat, since the network may reorder them.
    pub(crate) number: u64,
    pub(crate) suspects: Vec<MemberId>,
    /// Joiners with which the sender has two-way contact.
    pub(crate) candidates: Vec<Member>,
    pub(crate) leaving: bool,
    /// It has joined, and does not have the application's state yet.
    pub(crate) stateless: bool,
    /// Its application is views behind. Each view brings fresh buffers, so senders must wait.
    pub(crate) behind: bool,
    /// Present once the sender has frozen.
    pub(crate) flush: Option<Flush>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Flush {
    /// What it held when it froze, and what it holds now.
    pub(crate) report: Vec<u64>,
    pub(crate) held: Vec<u64>,
}

/// This member's identity, and its outgoing control messages.
#[derive(Debug, Clone)]
pub(crate) struct Post<M> {
    pub(crate) me: Member,
    pub(crate) queue: VecDeque<Transmit<Name, Message<M>>>,
}

impl<M> Post<M> {
    pub(crate) fn entry(&mut self, to: &Name, entry: Entry) {
        self.send(self.me.incarnation, to, Body::Entry(Box::new(entry)));
    }

    pub(crate) fn within(&mut self, to: &Name, address: (GroupId, u64), talk: Talk<M>) {
        self.within_as(self.me.incarnation, to, address, talk);
    }

    pub(crate) fn within_as(
        &mut self,
        from: Incarnation,
        to: &Name,
        (group, view): (GroupId, u64),
        talk: Talk<M>,
    ) {
        self.send(from, to, Body::Within { group, view, talk });
    }

    fn send(&mut self, from: Incarnation, to: &Name, body: Body<M>) {
        if *to != self.me.name && self.queue.len() < MAX_QUEUED {
            let message = Message { from, body };
            self.queue.push_back(Transmit::new(to.clone(), message));
        }
    }
}
