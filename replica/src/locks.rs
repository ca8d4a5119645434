//! Named locks that are granted in the order of asking, under leases and with fencing tokens.
//!
//! A change of view cannot tell a dead holder from one that is cut off, so a lock passes on only when
//! it is released or its lease ends. Those who wait hold leases too, so any number of dead waiters
//! delays the next live one by a single term.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use ordercast_protocol::Name;
use serde::{Deserialize, Serialize};

use crate::{Codec, Context, Machine, Timestamp, deadlines::Deadlines, digest};

/// A [`Machine`] that keeps any number of locks. A lock that nobody claims takes no room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locks {
    /// No queue is empty, and the first of each holds the lock.
    queues: BTreeMap<String, VecDeque<Claim>>,
    leases: Deadlines<(String, u64)>,
    last_token: u64,
}

/// One caller's place in the queue for one lock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The number by which its caller knows it.
    pub ticket: u64,
    /// The member through which it was made.
    pub member: Option<Name>,
    /// The agreed time at which it ends, unless it is renewed.
    pub expires: Timestamp,
    /// Set once it holds the lock. Each grant, of any lock, has a higher token than the last.
    pub token: Option<u64>,
}

/// What a caller does about its claim. It draws `ticket` at random, and keeps it for that claim.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Command {
    /// Joins the queue for `lock`, or stays in it, for at least `term` from now.
    Acquire { lock: String, ticket: u64, term: Duration },
    /// Like `Acquire`, but only for a claim that has not ended.
    Renew { lock: String, ticket: u64, term: Duration },
    /// Gives up `lock`, or the wait for it.
    Release { lock: String, ticket: u64 },
}

/// How a claim stands after a [`Command`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Standing {
    /// It holds the lock, with this token.
    Held(u64),
    /// So many claims are before it.
    Waiting(usize),
    /// It has ended, or was never made.
    Absent,
    /// The lock has [too many](Locks::MAX_CLAIMS) claims to take this one.
    Crowded,
}

impl Default for Locks {
    fn default() -> Self {
        Self { queues: BTreeMap::new(), leases: Deadlines::new(u64::MAX - 1), last_token: 0 }
    }
}

impl Locks {
    /// The most claims on one lock.
    pub const MAX_CLAIMS: usize = 4096;

    /// Sets the key of its one timer (`u64::MAX - 1`).
    #[must_use]
    pub fn timer_key(mut self, key: u64) -> Self {
        self.leases.timer_key = key;
        self
    }

    /// The claim that holds `lock`.
    pub fn holder(&self, lock: &str) -> Option<&Claim> {
        self.claims(lock).next()
    }

    /// The holder of `lock`, and then those who wait, in turn.
    pub fn claims(&self, lock: &str) -> impl Iterator<Item = &Claim> + use<'_> {
        self.queues.get(lock).into_iter().flatten()
    }

    fn join(&mut self, lock: &str, ticket: u64, context: &Context<'_>) {
        let queue = self.queues.entry(lock.to_owned()).or_default();
        if queue.len() < Self::MAX_CLAIMS && queue.iter().all(|claim| claim.ticket != ticket) {
            let (member, expires) = (context.sender().cloned(), context.time());
            queue.push_back(Claim { ticket, member, expires, token: None });
        }
        self.grant(lock, context.time());
    }

    fn renew(&mut self, lock: String, ticket: u64, until: Timestamp) -> Option<Standing> {
        let mut queue = self.queues.get_mut(&lock)?.iter_mut().enumerate();
        let (ahead, claim) = queue.find(|(_, claim)| claim.ticket == ticket)?;
        self.leases.remove(claim.expires, (lock.clone(), ticket));
        // Its caller may still count on an earlier, longer term.
        claim.expires = claim.expires.max(until);
        self.leases.insert(claim.expires, (lock, ticket));
        Some(claim.token.map_or(Standing::Waiting(ahead), Standing::Held))
    }

    fn end(&mut self, lock: &str, ticket: u64, now: Timestamp) -> Option<()> {
        let queue = self.queues.get_mut(lock)?;
        let claim = queue.remove(queue.iter().position(|claim| claim.ticket == ticket)?)?;
        if queue.is_empty() {
            self.queues.remove(lock);
        }
        self.leases.remove(claim.expires, (lock.to_owned(), ticket));
        self.grant(lock, now);
        Some(())
    }

    /// A token is at least the agreed time, so that tokens go on rising in a group that has been
    /// restored from a backup, or founded anew.
    fn grant(&mut self, lock: &str, now: Timestamp) {
        let first = self.queues.get_mut(lock).and_then(VecDeque::front_mut);
        if let Some(claim) = first.filter(|claim| claim.token.is_none()) {
            self.last_token = self.last_token.saturating_add(1).max(now.0);
            claim.token = Some(self.last_token);
        }
    }
}

impl Machine for Locks {
    type Command = Command;
    type Output = Standing;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Standing {
        let now = context.time();
        let standing = match command {
            Command::Acquire { lock, ticket, term } => {
                self.join(&lock, ticket, context);
                self.renew(lock, ticket, now + term).unwrap_or(Standing::Crowded)
            }
            Command::Renew { lock, ticket, term } => {
                self.renew(lock, ticket, now + term).unwrap_or(Standing::Absent)
            }
            Command::Release { lock, ticket } => {
                self.end(&lock, ticket, now);
                Standing::Absent
            }
        };
        self.leases.arm(context);
        standing
    }

    fn on_timer(&mut self, key: u64, context: &mut Context<'_>) {
        if key == self.leases.timer_key {
            while let Some((lock, ticket)) = self.leases.pop_due(context.time()) {
                self.end(&lock, ticket, context.time());
            }
            self.leases.arm(context);
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, locks: Self) {
        *self = locks;
    }

    fn digest(&self, _version: u32) -> Option<u64> {
        digest(self)
    }
}
