//! A machine whose every command can be told from the others, and starts a lease.

use std::{collections::BTreeSet, time::Duration};

use ordercast_replica::{Codec, Context, Machine, digest};
use serde::{Deserialize, Serialize};

use crate::replica::{Campaign, Dice, value::Value};

#[derive(Default)]
pub(super) struct Leases<const VERSION: u32, const OLDEST: u32 = 1> {
    held: BTreeSet<u64>,
    /// It makes this copy differ from the others.
    pub(super) is_faulty: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Take {
    pub(super) key: u64,
    pub(super) milliseconds: u64,
    /// The application version that it demands.
    pub(super) needs: u32,
}

impl Take {
    pub(super) fn draw(version: u32, dice: &mut Dice) -> Self {
        let milliseconds = dice.among([0, 30, 700, 4_000, 60_000]);
        Self { key: dice.number(), milliseconds, needs: dice.among([1, version]) }
    }

    pub(super) fn from_value(value: &Value) -> Self {
        let Value::Record(_, fields) = value else { panic!("{value:?} is no command") };
        let field = |at: usize| match fields[at].1 {
            Value::Integer(number) => number as u64,
            _ => panic!("{value:?} is no command"),
        };
        Self { key: field(0), milliseconds: field(1), needs: field(2) as u32 }
    }

    pub(super) fn term(self) -> Duration {
        Duration::from_millis(self.milliseconds)
    }
}

impl<const VERSION: u32, const OLDEST: u32> Machine for Leases<VERSION, OLDEST> {
    type Command = Take;
    type Output = u64;
    type Snapshot = BTreeSet<u64>;
    const CODEC: Codec = Codec::MessagePack;
    const VERSION: u32 = VERSION;
    const OLDEST_VERSION: u32 = OLDEST;

    fn apply(&mut self, take: Take, context: &mut Context<'_>) -> u64 {
        self.held.insert(take.key);
        if self.is_faulty {
            self.held.insert(!take.key);
        }
        context.set_timer(take.key, take.term());
        context.position()
    }

    fn on_timer(&mut self, key: u64, _: &mut Context<'_>) {
        self.held.remove(&key);
    }

    fn snapshot(&self) -> BTreeSet<u64> {
        self.held.clone()
    }

    fn restore(&mut self, held: BTreeSet<u64>) {
        self.held = held;
    }

    fn version_for(take: &Take) -> u32 {
        take.needs
    }

    fn digest(&self, _: u32) -> Option<u64> {
        digest(&self.held)
    }
}

pub(super) fn campaign<const VERSION: u32>() -> Campaign<Leases<VERSION>> {
    Campaign::machine(Leases::default, |_, dice| Take::draw(VERSION, dice))
}
