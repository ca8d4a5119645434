//! The ready-made map and locks, each beside a plain model of what it promises.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use ordercast_replica::{
    Codec, Context, Machine, Timestamp,
    locks::{self, Locks, Standing},
    map::{self, ChangeKind, Map},
};
use serde::{Deserialize, Serialize};

use super::seeds;
use crate::replica::{Campaign, Dice};

fn term(dice: &mut Dice) -> Duration {
    Duration::from_millis(dice.among([0, 30, 700, 4_000, 60_000]))
}

/// Implements `Machine` for a type that has the methods `act`, `expire` and `agrees`.
macro_rules! modelled {
    ($machine:ty, $command:ty) => {
        impl Machine for $machine {
            type Command = $command;
            type Output = ();
            type Snapshot = Self;
            const CODEC: Codec = Codec::MessagePack;

            fn apply(&mut self, command: $command, context: &mut Context<'_>) {
                self.expire(context.time());
                self.differs |= !self.act(command, context) || !self.agrees();
            }

            fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
                self.real.on_timer(key, context);
                self.expire(context.time());
                self.differs |= !self.agrees();
            }

            fn snapshot(&self) -> Self {
                self.clone()
            }

            fn restore(&mut self, snapshot: Self) {
                *self = snapshot;
            }
        }
    };
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ModelledMap {
    real: Map<u64, u64>,
    /// Each key's value, revision and end.
    model: BTreeMap<u64, (u64, u64, Option<Timestamp>)>,
    /// What a watcher has built from the changes up to `watched`.
    mirror: BTreeMap<u64, u64>,
    watched: u64,
    differs: bool,
}

#[derive(Serialize, Deserialize)]
struct Write {
    key: u64,
    value: Option<u64>,
    lifetime: Option<Duration>,
    /// Which of the four conditions, and the revision or value that it names.
    condition: (u64, u64),
}

modelled!(ModelledMap, Write);

impl ModelledMap {
    fn expire(&mut self, now: Timestamp) {
        self.model.retain(|_, (.., end)| end.is_none_or(|end| now < end));
    }

    fn act(
        &mut self,
        Write { key, value, lifetime, condition }: Write,
        context: &mut Context<'_>,
    ) -> bool {
        // A position is whole only once the next has begun.
        match self.real.changes_after(self.watched) {
            Ok(changes) => changes.filter(|it| it.position < context.position()).for_each(|it| {
                self.watched = it.position;
                _ = match it.kind {
                    ChangeKind::Put(value) => self.mirror.insert(it.key, value),
                    _ => self.mirror.remove(&it.key),
                };
            }),
            Err(_) => return false,
        }
        let command = value.map_or(map::Command::remove(key), |it| map::Command::put(key, it));
        let (command, before) = (
            lifetime.into_iter().fold(command, map::Command::expiring),
            self.model.get(&key).copied(),
        );
        let (command, holds) = match condition {
            (0, _) => (command, true),
            (1, _) => (command.if_absent(), before.is_none()),
            (2, revision) => {
                (command.if_revision(revision), before.is_some_and(|it| it.1 == revision))
            }
            (_, value) => (command.if_value(value), before.is_some_and(|it| it.0 == value)),
        };
        if holds {
            self.model.remove(&key);
            let end = lifetime.map(|lifetime| context.time() + lifetime);
            self.model.extend(value.map(|value| (key, (value, context.position(), end))));
        }
        let outcome = self.real.apply(command, context);
        (outcome.is_applied, outcome.previous.map(|it| (it.value, it.revision, it.expires)))
            == (holds, before)
    }

    fn agrees(&self) -> bool {
        let mut mirror = self.mirror.clone();
        for change in self.real.changes_after(self.watched).into_iter().flatten() {
            mirror.remove(&change.key);
            mirror.extend(if let ChangeKind::Put(value) = change.kind {
                Some((change.key, value))
            } else {
                None
            });
        }
        let real = || self.real.range(..);
        real().map(|(key, it)| (*key, (it.value, it.revision, it.expires))).eq(self.model.clone())
            && real().map(|(key, it)| (*key, it.value)).eq(mirror)
    }
}

#[test]
fn the_map_compares_sets_and_expires_as_its_model_and_its_changes_rebuild_it() {
    let new = || ModelledMap { real: Map::default().history(12), ..ModelledMap::default() };
    Campaign::machine(new, |map, dice| {
        let key = dice.below(4);
        let (value, revision, _) = map.model.get(&key).copied().unwrap_or_default();
        Write {
            key,
            value: dice.chance(0.8).then(|| dice.below(3)),
            lifetime: dice.chance(0.5).then(|| term(dice) + Duration::from_millis(1)),
            condition: dice.among([(0, 0), (1, 0), (2, revision), (2, 1), (3, value), (3, 0)]),
        }
    })
    .invariant("it agrees with its model", |map| !map.differs)
    .compare_with_eq()
    .run(seeds(30))
    .unwrap();
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct ModelledLocks {
    real: Locks,
    /// Every claim's lock, ticket and end, in the order of asking.
    model: Vec<(String, u64, Timestamp)>,
    /// The last holder's ticket and token, for each lock.
    holders: BTreeMap<String, (u64, u64)>,
    differs: bool,
}

modelled!(ModelledLocks, locks::Command);

impl ModelledLocks {
    fn expire(&mut self, now: Timestamp) {
        self.model.retain(|(.., end)| now < *end);
    }

    fn act(&mut self, command: locks::Command, context: &mut Context<'_>) -> bool {
        use locks::Command::{Acquire, Release, Renew};
        let (standing, now) = (self.real.apply(command.clone(), context), context.time());
        let (Acquire { lock, ticket, .. } | Renew { lock, ticket, .. } | Release { lock, ticket }) =
            &command
        else {
            return false;
        };
        match (self.model.iter().position(|it| (&it.0, it.1) == (lock, *ticket)), &command) {
            (Some(at), Acquire { term, .. } | Renew { term, .. }) => {
                self.model[at].2 = self.model[at].2.max(now + *term)
            }
            (Some(at), _) => _ = self.model.remove(at),
            (None, Acquire { term, .. }) => self.model.push((lock.clone(), *ticket, now + *term)),
            (None, _) => {}
        }
        match (
            self.model.iter().filter(|it| it.0 == *lock).position(|it| it.1 == *ticket),
            standing,
        ) {
            (Some(0), Standing::Held(token)) => {
                let before = self.holders.insert(lock.clone(), (*ticket, token));
                before.is_none_or(|before| before == (*ticket, token) || before.1 < token)
            }
            (Some(ahead), standing) => standing == Standing::Waiting(ahead) && ahead > 0,
            (None, standing) => standing == Standing::Absent,
        }
    }

    fn agrees(&self) -> bool {
        ["x", "y"].into_iter().all(|lock| {
            let model = self.model.iter().filter(|it| it.0 == lock).enumerate();
            let real = self.real.claims(lock).map(|it| (it.ticket, it.expires, it.token.is_some()));
            real.eq(model.map(|(ahead, it)| (it.1, it.2, ahead == 0)))
        })
    }
}

fn check_locks(seeds: Range<u64>) {
    Campaign::machine(ModelledLocks::default, |_, dice| {
        let (lock, ticket) = (dice.among(["x", "y"]).to_owned(), dice.below(4));
        let term = term(dice) + Duration::from_millis(1);
        match dice.below(4) {
            0 => locks::Command::Release { lock, ticket },
            1 => locks::Command::Renew { lock, ticket, term },
            _ => locks::Command::Acquire { lock, ticket, term },
        }
    })
    .invariant("they agree with their model", |locks| !locks.differs)
    .compare_with_eq()
    .run(seeds)
    .unwrap();
}

#[test]
fn locks_pass_on_in_turn_only_when_released_or_at_the_end_of_a_lease_and_tokens_rise() {
    check_locks(seeds(30));
}

#[test]
fn commands_go_on_after_an_outage_that_only_one_replica_has_counted() {
    check_locks(27_899..27_900);
}
