//! Collects the replies to this member's requests.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use ordercast_protocol::{Name, Time};

/// How many replies end the wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Until {
    /// One.
    First,
    /// Those of over half of the members that were asked.
    Majority,
    /// Everyone's.
    All,
}

/// Why a member's reply is missing. Unless it declined, it may or may not have had the request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum NoReply {
    /// It has left the view.
    #[error("it has left the view")]
    Left,
    /// It is still in the view, but has been silent for the failure timeout, or its process is gone.
    #[error("it is suspected to have failed")]
    Suspected,
    /// It no longer knows the request: it has restarted, or is ahead in a view without one of the two.
    #[error("it has restarted, or one of the two members is leaving the view")]
    Reset,
    /// Its application dropped the request.
    #[error("it declined to reply")]
    Declined,
    /// The deadline came first.
    #[error("it did not reply in time")]
    TimedOut,
    /// Enough others had replied.
    #[error("enough others replied first")]
    NotAwaited,
    /// The asker itself has lost its place in the group, or has stopped.
    #[error("this member is no longer in the group")]
    Excluded,
    /// It replied with another type than the asker expected. A [`Direct`](super::Direct) carries
    /// bytes, and leaves this finding to its driver.
    #[error("its reply does not decode")]
    Undecodable,
}

/// What came of a request. Each member that was asked is in one of the two lists.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replies<R> {
    /// The replies, in the order in which they came.
    pub received: Vec<(Name, R)>,
    /// Who did not reply, and why.
    pub missing: Vec<(Name, NoReply)>,
    needed: usize,
}

impl<R> Replies<R> {
    /// Whether as many replies came as were [wanted](Until).
    pub fn is_enough(&self) -> bool {
        self.received.len() >= self.needed
    }

    /// Converts each reply. One that gives `None` counts as [undecodable](NoReply::Undecodable).
    pub fn decode<S>(self, mut convert: impl FnMut(R) -> Option<S>) -> Replies<S> {
        let (mut received, mut missing) = (Vec::new(), self.missing);
        for (name, reply) in self.received {
            match convert(reply) {
                Some(reply) => received.push((name, reply)),
                None => missing.push((name, NoReply::Undecodable)),
            }
        }
        Replies { received, missing, needed: self.needed }
    }
}

/// Pairs a request with its [`Replies`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AskId(pub(super) u64);

#[derive(Debug, Clone)]
struct Ask {
    deadline: Time,
    awaited: Vec<Name>,
    replies: Replies<Bytes>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Asks {
    open: BTreeMap<u64, Ask>,
    by_deadline: BTreeSet<(Time, u64)>,
    ended: VecDeque<(AskId, Replies<Bytes>)>,
    /// The replies that nobody waits for any more, as their sessions are yet to be told.
    pub(super) unwanted: Vec<(Name, u64)>,
    count: u64,
}

impl Asks {
    /// Those that have ended count until they are taken.
    pub(super) fn len(&self) -> usize {
        self.open.len() + self.ended.len()
    }

    pub(super) fn open(&mut self, awaited: Vec<Name>, until: Until, deadline: Time) -> u64 {
        let needed = match until {
            Until::First => 1,
            Until::Majority => awaited.len() / 2 + 1,
            Until::All => awaited.len(),
        };
        self.count += 1;
        let replies = Replies { received: Vec::new(), missing: Vec::new(), needed };
        self.open.insert(self.count, Ask { deadline, awaited, replies });
        self.by_deadline.insert((deadline, self.count));
        self.count
    }

    pub(super) fn settle(&mut self, number: u64, member: &Name, outcome: Result<Bytes, NoReply>) {
        let Some(Ask { awaited, replies, .. }) = self.open.get_mut(&number) else { return };
        let Some(at) = awaited.iter().position(|name| name == member) else { return };
        match outcome {
            Ok(reply) => replies.received.push((awaited.remove(at), reply)),
            Err(cause) => replies.missing.push((awaited.remove(at), cause)),
        }
        if awaited.is_empty() || replies.is_enough() {
            self.end(number, NoReply::NotAwaited);
        }
    }

    pub(super) fn expire(&mut self, now: Time) {
        while let Some(&(_, number)) = self.by_deadline.first().filter(|(due, _)| *due <= now) {
            self.end(number, NoReply::TimedOut);
        }
    }

    /// `cause` goes for all that are still awaited.
    pub(super) fn end(&mut self, number: u64, cause: NoReply) {
        let Some(Ask { deadline, awaited, mut replies }) = self.open.remove(&number) else {
            return;
        };
        self.by_deadline.remove(&(deadline, number));
        self.unwanted.extend(awaited.iter().map(|name| (name.clone(), number)));
        replies.missing.extend(awaited.into_iter().map(|name| (name, cause)));
        self.ended.push_back((AskId(number), replies));
    }

    pub(super) fn pop_ended(&mut self) -> Option<(AskId, Replies<Bytes>)> {
        self.ended.pop_front()
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.by_deadline.first().map(|(due, _)| *due)
    }
}
