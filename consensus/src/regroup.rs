//! Starting over, in memory, once so many voters have restarted that no majority is left.
//!
//! The survivor with the best log does what recovery does on disk: it commits all that it holds,
//! and becomes a new group of one, which the others then join. What only the restarted voters had
//! delivered is lost, which is why this is an opt-in. An observer is the best only if no voter is left.

use std::collections::BTreeMap;

use ordercast_protocol::{GroupId, MAX_MEMBERS, Member, Name, Time};
use rand::Rng;

use crate::{
    context::Context,
    engine::Engine,
    log::{Admitted, Body, Configuration, Key, LogId},
};

/// Election timeouts for which a request to join shows who has a name.
const REQUEST_TIMEOUTS: u32 = 4;

pub(crate) fn is_allowed(cx: &Context) -> bool {
    cx.config.founding.regroup && !cx.is_durable() && !cx.is_fixed
}

fn is_recent(cx: &Context, request: Time) -> bool {
    cx.now.since(request) < cx.config.election * REQUEST_TIMEOUTS
}

/// What a member without a leader has heard of the other voters.
#[derive(Debug, Clone, Default)]
pub(crate) struct Survivors {
    /// Who last asked to join under each name, and when. Voters without a leader ask too.
    requests: BTreeMap<Name, (Key, Time)>,
    /// When a request last came that was not the repeat of a recent one.
    latest_news: Time,
    /// Where the log of each voter ended at its last pre-vote.
    logs: BTreeMap<Key, LogId>,
}

impl Survivors {
    pub(crate) fn note_request(&mut self, cx: &Context, member: &Member) {
        if is_allowed(cx) && cx.log.configuration().everyone().any(|it| it.name == member.name) {
            if self.requests.len() > 2 * MAX_MEMBERS {
                *self = Self::default();
            }
            let key = Key::of(member);
            let earlier = self.requests.insert(member.name.clone(), (key, cx.now));
            if !earlier.is_some_and(|(asker, at)| asker == key && is_recent(cx, at)) {
                self.latest_news = cx.now;
            }
        }
    }

    pub(crate) fn note_log(&mut self, cx: &Context, voter: Key, last: LogId) {
        if is_allowed(cx) && cx.log.configuration().votes(voter) {
            self.logs.retain(|key, _| cx.log.configuration().votes(*key));
            self.logs.insert(voter, last);
        }
    }

    /// Whether every voter is accounted for, those alive are no majority, and this is their best.
    pub(crate) fn should_regroup(&self, cx: &Context) -> bool {
        if !is_allowed(cx) || cx.log.is_blank() {
            return false;
        }
        let configuration = cx.log.configuration();
        // Observers do not compare their logs, so the oldest that is heard goes first. Its turn
        // ends, since it may be a view behind, and itself wait for this member as for a voter.
        let is_heard = |it: &Admitted| {
            self.requests
                .get(&it.member.name)
                .is_some_and(|(key, at)| *key == it.key() && is_recent(cx, *at))
        };
        let older = configuration.observers.iter().take_while(|it| it.key() != cx.key);
        let turns = older.filter(|it| is_heard(it)).count() as u32;
        let own_turn = self.latest_news + cx.config.election * REQUEST_TIMEOUTS * turns;
        if !cx.is_voter() && cx.now < own_turn {
            return false;
        }
        let mut alive = vec![cx.key];
        for voter in configuration.electorate().filter(|voter| voter.name != cx.me.name) {
            match self.requests.get(&voter.name).filter(|(_, at)| is_recent(cx, *at)) {
                Some((key, _)) => alive.extend(Some(*key).filter(|key| *key == Key::of(voter))),
                None => return false,
            }
        }
        let rank = |key: &Key| {
            let last =
                if *key == cx.key { Some(cx.log.last()) } else { self.logs.get(key).copied() };
            (configuration.votes(*key), last, *key)
        };
        !configuration.is_quorum(|key| alive.contains(&key))
            && alive.iter().max_by_key(|key| rank(key)) == Some(&cx.key)
    }

    /// Makes this member the only voter of a group that succeeds `old`, and returns that group's
    /// id. `dismissed` is the latest view that is known to have gone on without this member.
    pub(crate) fn regroup(&mut self, cx: &mut Context, old: GroupId, dismissed: u64) -> GroupId {
        let current = cx.log.configuration();
        let (view, term) = (current.view.max(dismissed) + 2, cx.engine.term() + 1);
        let since = current.voter(cx.key).map(|voter| voter.since).filter(|it| *it >= dismissed);
        let voters = vec![Admitted { member: cx.me.clone(), since: since.unwrap_or(view) }];
        let alone = Configuration { view, voters, ..Configuration::default() };
        cx.log.push(Body::Term(term));
        cx.log.push(Body::Configuration(Box::new(alone)));
        cx.log.commit_through(cx.log.last().index);
        cx.engine = Engine::new(cx.key, term, Some(cx.key), &cx.log);
        let group = cx.config.founding.successor_id(old, cx.now, cx.rng.next_u64());
        cx.group = Some(group);
        cx.outbox.drop_held();
        *self = Self::default();
        group
    }
}
