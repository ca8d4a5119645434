//! Raises the group's [`Level`], by an entry of the log, once every member allows that.
//!
//! A member that allows more than the group uses keeps declaring so. A declaration may outlive its
//! process, since a durable member can restart with a lower limit, or as a version that declares
//! nothing. So once the leader has one from every voter and learner, it asks them all to confirm,
//! and appends the entry only on fresh answers to that one query.
//!
//! The log puts rises and changes of members in one order. Whoever is enrolled before a rise has
//! confirmed it, and nobody is enrolled after it whose request to join states less.

use std::collections::{BTreeMap, BTreeSet};

use ordercast_protocol::{Halt, Level, Name, Time};
use rand::Rng;

use crate::{
    context::Context,
    log::{Body, Key},
    membership,
    wire::{Call, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Levels {
    /// The highest level that each other member has declared, and when.
    declared: BTreeMap<Key, (Level, Time)>,
    next_declaration: Time,
    query: Option<Query>,
    /// Whom a leader has named as keeping this member from observing.
    keeping_out: Vec<Name>,
}

/// A leader's request that all confirm `level`.
#[derive(Debug, Clone)]
struct Query {
    level: Level,
    /// Random, so that no answer to an earlier query counts.
    id: u64,
    expires: Time,
    next_repeat: Time,
    confirmed: BTreeSet<Key>,
}

/// A member must stop before it takes anything of a level that it does not allow.
pub(crate) fn check(cx: &Context, level: Level) -> Result<(), Halt> {
    let highest = cx.config.highest_level;
    if level > highest { Err(Halt::BelowLevel { level, highest }) } else { Ok(()) }
}

impl Levels {
    /// As the leader, takes the next step towards a rise, if all members allow one.
    pub(crate) fn raise_if_confirmed(&mut self, cx: &mut Context) {
        let current = cx.log.level();
        if cx.config.highest_level <= current || cx.is_fixed {
            return;
        }
        let allowed = cx.log.configuration().everyone().map(|it| self.highest(cx, Key::of(it)));
        let level = allowed.min().unwrap_or(current);
        self.query.take_if(|query| query.level != level || query.expires <= cx.now);
        if level <= current || !membership::is_settled(cx) {
            return;
        }
        let query = self.query.get_or_insert_with(|| Query {
            level,
            id: cx.rng.next_u64(),
            expires: cx.now + cx.config.failure_timeout(),
            next_repeat: cx.now,
            confirmed: BTreeSet::new(),
        });
        let mut awaited = others(cx);
        awaited.retain(|peer| !query.confirmed.contains(&peer.key));
        if awaited.is_empty() {
            cx.engine.propose(Body::Level(level), &mut cx.log);
            self.query = None;
        } else if query.next_repeat <= cx.now {
            query.next_repeat = cx.now + cx.config.heartbeat;
            awaited.iter().for_each(|peer| cx.call(peer, Call::LevelQuery(query.id)));
        }
    }

    /// Tells every member, so that each can say who holds the group back.
    pub(crate) fn declare_if_due(&mut self, cx: &mut Context) {
        if self.next_declaration <= cx.now && allows_more(cx) {
            self.next_declaration = cx.now + cx.config.election;
            others(cx).iter().for_each(|peer| declare(cx, peer, None));
        }
    }

    pub(crate) fn allow(&mut self, cx: &mut Context, highest: Level) {
        if highest > cx.config.highest_level {
            (cx.config.highest_level, self.next_declaration) = (highest, cx.now);
        }
    }

    pub(crate) fn handle_highest(
        &mut self,
        cx: &Context,
        from: Key,
        highest: Level,
        answers: Option<u64>,
    ) {
        let configuration = cx.log.configuration();
        if configuration.find(from).is_none() {
            return;
        }
        if self.declared.insert(from, (highest, cx.now)).is_none() {
            self.declared.retain(|key, _| configuration.find(*key).is_some());
        }
        if let Some(query) = &mut self.query
            && answers == Some(query.id)
            && highest >= query.level
        {
            query.confirmed.insert(from);
        }
    }

    /// A new link may lead to another process, which has neither declared nor been told anything.
    pub(crate) fn handle_connected(&mut self, cx: &mut Context, name: &Name) {
        self.forget(cx, name);
        if allows_more(cx) {
            others(cx).iter().filter(|it| it.name == *name).for_each(|it| declare(cx, it, None));
        }
    }

    /// Drops what the process known as `name` has said.
    pub(crate) fn forget(&mut self, cx: &Context, name: &Name) {
        for member in cx.log.configuration().everyone().filter(|member| member.name == *name) {
            let key = Key::of(member);
            self.declared.remove(&key);
            self.query.take_if(|query| query.confirmed.contains(&key));
        }
    }

    pub(crate) fn handle_lacking(&mut self, names: Vec<Name>) {
        self.keeping_out = names;
    }

    pub(crate) fn lacking(&self, cx: &Context, level: Level) -> Vec<Name> {
        if cx.log.is_blank() {
            return self.keeping_out.clone();
        }
        let members = cx.log.configuration().everyone();
        let lacking = members.filter(|it| self.highest(cx, Key::of(it)).max(cx.level()) < level);
        let names: BTreeSet<_> = lacking.map(|member| member.name.clone()).collect();
        names.into_iter().collect()
    }

    /// What `member` has lately declared.
    fn highest(&self, cx: &Context, member: Key) -> Level {
        match self.declared.get(&member) {
            _ if member == cx.key => cx.config.highest_level,
            Some(&(level, at)) if cx.now.since(at) < cx.config.failure_timeout() => level,
            _ => Level::FIRST,
        }
    }
}

/// Tells `to` the highest level that this member allows, unasked or in answer to a query.
pub(crate) fn declare(cx: &mut Context, to: &Peer, answers: Option<u64>) {
    cx.call(to, Call::Highest { level: cx.config.highest_level, answers });
}

fn allows_more(cx: &Context) -> bool {
    cx.config.highest_level > cx.level() && !cx.log.is_blank() && !cx.is_fixed
}

fn others(cx: &Context) -> Vec<Peer> {
    let peers = cx.log.configuration().everyone().map(Peer::of).filter(|peer| peer.key != cx.key);
    let distinct: BTreeMap<_, _> = peers.map(|peer| (peer.key, peer)).collect();
    distinct.into_values().collect()
}
