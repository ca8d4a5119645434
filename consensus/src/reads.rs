//! Barriers that need no entry in the log: ReadIndex (Ongaro, 6.4).
//!
//! A member asks the leader for an index, and its barriers are reached once it has applied that far.
//! The leader answers once a majority has been in its term *after the request was made*. No later
//! leader can have committed anything before then, since it would need a majority in a later term.
//! So all that was delivered anywhere is in this leader's log, up to that index. No clock is trusted.
//!
//! If followers [commit early](crate::early_commit), the index can be one that is not committed yet. A later
//! leader's log may never get that far, so the member then asks again.
//!
//! Like a marker in the log, such a barrier also follows the member's own earlier messages.

use std::collections::{BTreeMap, VecDeque};

use ordercast_protocol::Time;
use rand::Rng;

use crate::{
    context::Context,
    log::Key,
    proposals::{Mark, Proposals},
    wire::{Call, Peer},
};

/// A member's own barriers. One request is under way at a time, and all that wait share the next.
#[derive(Debug, Clone, Default)]
pub(crate) struct Reads {
    unasked: usize,
    request: Option<Request>,
    /// The requests that have been answered, each with its index.
    granted: VecDeque<(u64, Request)>,
}

#[derive(Debug, Clone)]
struct Request {
    /// Random, so that an answer to an earlier request, or to an earlier start, cannot fit it.
    id: u64,
    barriers: usize,
    own_messages: Option<Mark>,
    /// In which term it was last sent, and when.
    sent: Option<(u64, Time)>,
}

impl Reads {
    pub(crate) fn push(&mut self) {
        self.unasked += 1;
    }

    /// Gives up the barriers that have not been reached, and says how many those are.
    pub(crate) fn withdraw(&mut self) -> usize {
        let Self { unasked, request, granted } = std::mem::take(self);
        let asked = granted.into_iter().map(|(_, request)| request).chain(request);
        unasked + asked.map(|request| request.barriers).sum::<usize>()
    }

    /// The id of a request for the leader: a new one, or one that may have been lost.
    pub(crate) fn next_request(&mut self, cx: &mut Context, own: &Proposals) -> Option<u64> {
        self.granted.retain(|(index, request)| {
            let is_of_this_term = request.sent.is_some_and(|(term, _)| term == cx.engine.term());
            let will_come = is_of_this_term || *index <= cx.log.commit().index;
            self.unasked += if will_come { 0 } else { request.barriers };
            will_come
        });
        if self.request.is_none() && self.unasked > 0 {
            let (id, barriers) = (cx.rng.next_u64(), std::mem::take(&mut self.unasked));
            self.request = Some(Request { id, barriers, own_messages: own.mark(), sent: None });
        }
        let is_recent =
            |(term, at)| term == cx.engine.term() && cx.now.since(at) < cx.config.heartbeat;
        let request = self.request.as_mut().filter(|it| !it.sent.is_some_and(is_recent))?;
        request.sent = Some((cx.engine.term(), cx.now));
        Some(request.id)
    }

    pub(crate) fn handle_index(&mut self, id: u64, index: u64) {
        let request = self.request.take_if(|request| request.id == id);
        self.granted.extend(request.map(|request| (index, request)));
    }

    /// How many barriers are reached, now that the log is applied up to `applied`.
    pub(crate) fn pop_reached(&mut self, applied: u64, own: &Proposals) -> Option<usize> {
        let is_reached = |(index, request): &mut (u64, Request)| {
            *index <= applied && request.own_messages.is_none_or(|mark| own.has_passed(mark))
        };
        self.granted.pop_front_if(is_reached).map(|(_, request)| request.barriers)
    }
}

/// The leader's side: the rounds in which it asks the voters whether they are still in its term.
#[derive(Debug, Clone, Default)]
pub(crate) struct ReadRounds {
    /// At most one for each member.
    waiting: BTreeMap<Key, Waiter>,
    /// The last round that was sent, and the last that each voter has answered.
    sent: u64,
    answered: BTreeMap<Key, u64>,
}

#[derive(Debug, Clone)]
struct Waiter {
    peer: Peer,
    id: u64,
    /// The first round that starts after its request came.
    round: u64,
    /// How far followers may have committed by themselves when it came.
    reach: u64,
}

impl ReadRounds {
    /// Takes a request that was sent in this term.
    pub(crate) fn handle_request(&mut self, cx: &Context, from: &Peer, id: u64, reach: u64) {
        let is_new = self.waiting.get(&from.key).is_none_or(|waiter| waiter.id != id);
        if is_new && (from.key == cx.key || cx.log.configuration().find(from.key).is_some()) {
            self.waiting
                .insert(from.key, Waiter { peer: from.clone(), id, round: self.sent + 1, reach });
        }
    }

    pub(crate) fn handle_confirmation(&mut self, cx: &Context, from: Key, round: u64) {
        if round <= self.sent && cx.log.configuration().votes(from) {
            let answered = self.answered.entry(from).or_default();
            *answered = round.max(*answered);
        }
    }

    /// Repeats a round that may have been lost, and forgets the voters that have gone.
    pub(crate) fn handle_heartbeat_timeout(&mut self, cx: &mut Context) {
        self.answered.retain(|key, _| cx.log.configuration().votes(*key));
        if !self.waiting.is_empty() {
            self.start_round(cx);
        }
    }

    /// Answers the requests that a majority has confirmed, and starts a round for the others.
    pub(crate) fn advance(&mut self, cx: &mut Context, own: &mut Reads) {
        // Until it has committed an entry of its own, a leader may not know how much is committed.
        if self.waiting.is_empty() || cx.deliverable() < cx.log.term_index() {
            return;
        }
        self.waiting.retain(|asker, Waiter { peer, id, round, reach }| {
            let index = cx.deliverable().max(*reach);
            // The request itself shows its sender's term. Among three voters that is enough.
            let has_answered = |key| self.answered.get(&key).is_some_and(|it| it >= round);
            let confirms = |key| key == cx.key || key == *asker || has_answered(key);
            let is_confirmed = cx.log.configuration().is_quorum(confirms);
            if is_confirmed && *asker == cx.key {
                own.handle_index(*id, index);
            } else if is_confirmed {
                cx.call_now(peer, Call::ReadIndex { id: *id, index });
            }
            !is_confirmed
        });
        if self.waiting.values().any(|waiter| waiter.round > self.sent) {
            self.start_round(cx);
        }
    }

    /// Rounds are numbered within a term, which must therefore never be led twice.
    fn start_round(&mut self, cx: &mut Context) {
        if cx.may_replicate() {
            self.sent += 1;
            for voter in cx.other_voters() {
                cx.call_now(&voter, Call::TermQuery(self.sent));
            }
        }
    }
}
