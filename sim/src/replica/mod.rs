//! Your own state machine under seeded faults, snapshots, restarts and upgrades.
//!
//! Give a [`Campaign`] a way to make the machine, a way to draw a command, and what must hold:
//!
//! ```
//! # use std::collections::BTreeMap;
//! # use ordercast_replica::{Context, Machine};
//! use ordercast_sim::replica::Campaign;
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! enum Command {
//!     Open(u64),
//!     Pay { from: u64, to: u64, amount: u64 },
//! }
//!
//! /// Each account opens with 100.
//! #[derive(Default)]
//! struct Bank(BTreeMap<u64, u64>);
//! # impl Machine for Bank {
//! #     type Command = Command;
//! #     type Output = bool;
//! #     type Snapshot = BTreeMap<u64, u64>;
//! #     fn apply(&mut self, command: Command, _: &mut Context<'_>) -> bool {
//! #         match command {
//! #             Command::Open(account) => *self.0.entry(account).or_insert(100) == 100,
//! #             Command::Pay { from, to, amount } => {
//! #                 let can = self.0.contains_key(&to) && self.0.get(&from) >= Some(&amount);
//! #                 if can {
//! #                     self.0.entry(from).and_modify(|balance| *balance -= amount);
//! #                     self.0.entry(to).and_modify(|balance| *balance += amount);
//! #                 }
//! #                 can
//! #             }
//! #         }
//! #     }
//! #     fn snapshot(&self) -> Self::Snapshot { self.0.clone() }
//! #     fn restore(&mut self, accounts: Self::Snapshot) { self.0 = accounts }
//! # }
//!
//! Campaign::machine(Bank::default, |bank, dice| match dice.pick(bank.0.keys()) {
//!     Some(&from) if dice.chance(0.8) => {
//!         Command::Pay { from, to: dice.below(5), amount: dice.below(150) }
//!     }
//!     _ => Command::Open(dice.below(5)),
//! })
//! .invariant("no money is made or lost", |bank| {
//!     bank.0.values().sum::<u64>() == 100 * bank.0.len() as u64
//! })
//! .run(0..20)?;
//! # Ok::<(), ordercast_sim::replica::Failure>(())
//! ```
//!
//! The replicas are the code that a node runs. The layer under them is a model: one safe order, with
//! lag, full buffers, unconfirmed messages, crashes, exclusions, outages and one wrong calendar.
//! Outputs and snapshots are compared at every position, so the machine needs no digest.

mod code;
mod comparison;
mod dice;
mod failure;
mod history;
mod plan;
mod replay;
mod search;
#[cfg(test)]
mod tests;
mod transcript;
mod value;
mod world;

use std::{fmt, marker::PhantomData, ops::Range};

use ordercast_replica::{Machine, StateMachine, StoredMachine};
use serde::Serialize;

use self::{
    code::{Code, downcast},
    search::Search,
};
pub use self::{
    dice::Dice,
    failure::{Cause, Failure},
};

/// Runs of a group of replicas, whose newest code has a machine of type `M`.
pub struct Campaign<M> {
    older: Vec<Code>,
    newest: Code,
    members: usize,
    machine: PhantomData<fn(&M)>,
}

impl<M: 'static> Campaign<M> {
    /// For a [`Machine`]. `new` makes one for each process that starts. `command` draws what a caller
    /// asks for, and sees the copy of the member that is asked, which may lag.
    pub fn machine(
        new: impl Fn() -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self
    where
        M: Machine,
    {
        Self::of(Code::of_machine(new, command))
    }

    /// The same for a [`StateMachine`]. Its outputs are compared through `Serialize`.
    pub fn state_machine(
        new: impl Fn() -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self
    where
        M: StateMachine<Output: Serialize>,
    {
        Self::of(Code::of_state_machine(new, command))
    }

    /// The same for a [`StoredMachine`]. `new_store` makes an empty store, such as a temporary directory.
    /// `open` makes the machine from a store at each start, and must find in it what was last saved.
    ///
    /// A crash drops the machine, at any time after a save. Now and then a member loses its store, or
    /// keeps it beside a new data directory. In an upgrade, the next code opens the same store if that
    /// has the same type.
    ///
    /// Members save at different times, so [`Machine::snapshot`] must not show which changes have been
    /// saved. A run makes a store for each change, and so is quickest with stores in memory.
    pub fn stored_machine<S: Send + Sync + 'static>(
        new_store: impl Fn() -> S + 'static,
        open: impl Fn(&S) -> M + 'static,
        command: impl Fn(&M, &mut Dice) -> M::Command + 'static,
    ) -> Self
    where
        M: StoredMachine,
    {
        Self::of(Code::of_stored_machine(new_store, open, command))
    }

    fn of(newest: Code) -> Self {
        Self { older: Vec::new(), newest, members: 3, machine: PhantomData }
    }

    /// Adds something that must hold of every copy, after every change and every restore.
    #[must_use]
    pub fn invariant(mut self, name: &str, holds: impl Fn(&M) -> bool + 'static) -> Self {
        self.newest.invariants.push((name.into(), Box::new(move |it| holds(downcast(it)))));
        self
    }

    /// Also demands that a restored machine equals the one that gave the snapshot. That finds a field
    /// which the snapshot leaves out even if only reads depend on it.
    #[must_use]
    pub fn compare_with_eq(mut self) -> Self
    where
        M: PartialEq + fmt::Debug,
    {
        self.newest.contrast = Some(|original, restored| {
            let machines = [downcast::<M>(original), downcast(restored)];
            (machines[0] != machines[1]).then(|| machines.map(|machine| format!("{machine:?}")))
        });
        self
    }

    /// How many replicas the group has: 3 unless given.
    ///
    /// # Panics
    /// Unless there are 1 to 9.
    #[must_use]
    pub fn members(self, members: usize) -> Self {
        assert!((1..=9).contains(&members), "a campaign has 1 to 9 members");
        Self { members, ..self }
    }

    /// Founds the group with this code, and takes it to that of `next` in every run: one member at a
    /// time, under load, and now and then with a step back. Each code keeps its own commands and
    /// invariants, and the number of members is this campaign's.
    #[must_use]
    pub fn upgrade_to<N>(self, next: Campaign<N>) -> Campaign<N> {
        let older = self.older.into_iter().chain([self.newest]).chain(next.older).collect();
        Campaign { older, members: self.members, ..next }
    }

    /// Plays one run for each seed. This takes at least a second, since the first runs are replayed
    /// that much later to catch a machine that reads the time in whole seconds.
    ///
    /// # Errors
    /// The first run that fails, shrunk to few faults and commands.
    pub fn run(self, seeds: Range<u64>) -> Result<(), Failure> {
        Search { members: self.members, codes: &self.into_codes() }.run(seeds)
    }

    fn into_codes(self) -> Vec<Code> {
        self.older.into_iter().chain([self.newest]).collect()
    }
}

impl<M> fmt::Debug for Campaign<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let codes: Vec<_> = self.older.iter().chain([&self.newest]).map(|it| &it.support).collect();
        f.debug_struct("Campaign").field("codes", &codes).field("members", &self.members).finish()
    }
}
