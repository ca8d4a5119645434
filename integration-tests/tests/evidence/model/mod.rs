//! Explores every schedule of a few real members, with `stateright`.
//!
//! A packet that was sent may arrive at any later moment, or never, which covers reordering and
//! loss. A crash is a member that takes no further step. Clocks stand still, but for a bounded
//! number of jumps, so the space is finite. `docs/evidence.md` says what that leaves out.

mod explorer;
mod log;
mod stacks;
mod views;

use std::{
    fmt::Debug,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
};

/// A group to explore. Members are indices, and each step changes one of them.
trait System: Send + Sync + Sized + 'static {
    type Member: Clone + Send + Sync;
    type Message: Clone + Debug + Hash + Send + Sync;
    /// What an application or a driver does to a member.
    type Call: Clone + Debug + Eq + Hash + Send + Sync;

    /// Whether a packet may arrive again and again, or only once.
    const REPEATS: bool;

    fn start(&self) -> Vec<Self::Member>;
    fn fingerprint(member: &Self::Member) -> u64;
    fn calls(&self, group: &[&Self::Member]) -> Vec<(usize, Self::Call)>;
    fn call(&self, member: &mut Self::Member, call: &Self::Call);
    fn receive(&self, member: &mut Self::Member, from: usize, message: Self::Message);
    /// What the member sends after a step, and to whom.
    fn transmit(&self, member: &mut Self::Member) -> Vec<(usize, Self::Message)>;

    /// Checks the guarantees on what has been delivered so far.
    fn check(&self, group: &[&Self::Member]) -> Result<(), String>;
    /// Loses all that is in flight, runs on without faults, and checks that the group finishes.
    fn finish(&self, group: Vec<Self::Member>) -> Result<(), String>;
    /// Up to four states that some schedule must reach, or the exploration proves too little.
    fn goals(&self) -> Vec<Goal<Self::Member>>;

    /// Delivers packets among `living` members, in order, until there are none.
    fn settle(&self, group: &mut [Self::Member], living: &[usize]) {
        let mut unpolled = std::collections::VecDeque::from(living.to_vec());
        while let Some(from) = unpolled.pop_front() {
            for (to, message) in self.transmit(&mut group[from]) {
                if living.contains(&to) {
                    self.receive(&mut group[to], from, message);
                    unpolled.push_back(to);
                }
            }
        }
    }
}

type Goal<M> = (&'static str, fn(&[&M]) -> bool);

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
