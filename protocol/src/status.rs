use alloc::vec::Vec;

use crate::Time;

/// What a layer holds back, and whom it waits for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status<P> {
    /// Messages received and not yet delivered.
    pub held_back: usize,
    /// Own messages that still take room in the send buffer.
    pub buffered_messages: usize,
    /// The size of those messages.
    pub buffered_bytes: usize,
    /// The sequencer or leader, if the order has one.
    pub leader: Option<P>,
    /// Whom this member waits for, the likeliest cause of a stall first.
    pub waits: Vec<Wait<P>>,
    /// The other members.
    pub peers: Vec<PeerStatus<P>>,
    /// The state that this member is being sent.
    pub transfer: Option<Transfer>,
}

/// How much of a state has arrived.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// In bytes. It goes back to zero if the donor changes.
    pub received: u64,
    /// The size of the whole, if the donor has said.
    pub total: Option<u64>,
}

impl Transfer {
    /// Describes a transfer.
    pub fn new(received: u64, total: Option<u64>) -> Self {
        Self { received, total }
    }
}

impl<P> Default for Status<P> {
    fn default() -> Self {
        Self {
            held_back: 0,
            buffered_messages: 0,
            buffered_bytes: 0,
            leader: None,
            waits: Vec::new(),
            peers: Vec::new(),
            transfer: None,
        }
    }
}

impl<P> Status<P> {
    /// The same status, with members named another way.
    pub fn map<Q>(self, rename: impl Fn(P) -> Q) -> Status<Q> {
        let wait = |wait: Wait<P>| Wait::new(rename(wait.member), wait.reason);
        let peer = |p: PeerStatus<P>| PeerStatus::new(rename(p.member), p.lag, p.last_heard);
        Status {
            held_back: self.held_back,
            buffered_messages: self.buffered_messages,
            buffered_bytes: self.buffered_bytes,
            leader: self.leader.map(&rename),
            waits: self.waits.into_iter().map(wait).collect(),
            peers: self.peers.into_iter().map(peer).collect(),
            transfer: self.transfer,
        }
    }
}

/// Something that one member must do before this one can go on.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait<P> {
    /// Who must act. It can be this member itself.
    pub member: P,
    /// What is needed from it.
    pub reason: Reason,
}

impl<P> Wait<P> {
    /// Waits for `member`.
    pub fn new(member: P, reason: Reason) -> Self {
        Self { member, reason }
    }
}

/// What a member is waited for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    /// A message of that member is missing, and later ones are known to exist.
    Gap,
    /// A held message was caused by one of that member's, which has not arrived.
    Cause,
    /// It is the sequencer or leader, and has not ordered a held message.
    Order,
    /// The vote has not heard a later stamp from it.
    Vote,
    /// It has not confirmed that it holds a message.
    Acknowledgement,
    /// Its application has not taken the messages that are ready for it.
    Application,
    /// It is unheard, and the members that are heard are no majority.
    Majority,
    /// It is a founder that has not been met.
    Founder,
    /// It has not let this joiner in, or has not sent it the application's state.
    Admission,
    /// It has not finished its part of a view change.
    ViewChange,
    /// Its storage has not finished a write.
    Storage,
}

/// How far along another member is.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct PeerStatus<P> {
    /// The member.
    pub member: P,
    /// How many of the messages sent to it from here it has not confirmed.
    pub lag: u64,
    /// When its last message arrived.
    pub last_heard: Option<Time>,
}

impl<P> PeerStatus<P> {
    /// Describes a peer.
    pub fn new(member: P, lag: u64, last_heard: Option<Time>) -> Self {
        Self { member, lag, last_heard }
    }
}
