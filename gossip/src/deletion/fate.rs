//! What is known of a key beside its value, and how two such records merge.
//!
//! A deletion ends a key's *life*. Updates of one life merge, and a later life beats an earlier one
//! whole. So a deletion beats each update that has not seen it, and what is written afterwards
//! starts from nothing, whatever the type of the value.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use xxhash_rust::xxh3::xxh3_64;

use super::{Epoch, Sum};
use crate::wire::encode;

/// Names a life by the deletion that began it: its epoch, and its rank among that epoch's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Life {
    epoch: Epoch,
    rank: u32,
}

impl Life {
    /// The life of a key with no deletion that is still remembered.
    pub(super) const FIRST: Self = Self { epoch: 0, rank: 0 };

    /// Above every life that began up to `epoch`, and below all that begin later.
    pub(super) fn after(epoch: Epoch) -> Self {
        Self { epoch: epoch.saturating_add(1), rank: 0 }
    }

    /// The birth of a value with parts of these two births. That is the earlier, unless one names a
    /// forgotten deletion of the key. Every store that may send a part has forgotten that too, so
    /// it must spare them all if it comes again, even a joiner's part that never met its tombstone.
    fn joint_birth(self, other: Self) -> Self {
        let deletions = [self, other].into_iter().filter(|it| it.rank > 0);
        deletions.max().unwrap_or(self.min(other))
    }

    fn next(self, open: Epoch) -> Self {
        Self { rank: self.rank.saturating_add(1), ..self }.max(Self { epoch: open, rank: 1 })
    }
}

/// Where a node's history stands, as far as one key needs to know.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Dating {
    /// The last epoch that is forgotten.
    pub(crate) horizon: Epoch,
    /// No tombstone may join this epoch or an earlier one.
    pub(super) closed: Epoch,
    /// The epoch of new tombstones.
    pub(super) open: Epoch,
    /// The birth of a key that is created now.
    pub(super) birth: Life,
}

/// In milliseconds of the calendar. The later setting wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Expiry {
    set_at: u64,
    deadline: u64,
}

/// Under one life and expiry, the later variant wins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Presence {
    /// Nothing has been written in this life.
    Unwritten,
    #[default]
    Live,
    Expired,
}

/// What ended a value: the rank of a deletion, and the setting of an expiry. Either may be 0.
type Cause = (u32, u64);

/// Shows that a node has applied a key's deletions and expiries of one epoch. It stays when the key
/// is written or deleted again, so that the sum of a past epoch stands still.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Tombstone {
    made: Epoch,
    /// The latest of that epoch.
    cause: Cause,
    /// The epoch with which it is forgotten. That is a later one if it was slow to spread.
    due: Epoch,
}

/// The default is that of a key which has a value, and was never deleted or set to expire.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fate {
    life: Life,
    /// No part of the value was removed by the deletions up to this one. So one of those that comes
    /// again, from a node that was away, does not remove it. It is the first unless it is above `life`.
    pub(super) born: Life,
    expiry: Option<Expiry>,
    presence: Presence,
    /// In the order of `made`.
    tombstones: SmallVec<[Tombstone; 1]>,
}

/// Which of two values belong to their merged fate.
pub(crate) struct Survivors {
    pub(crate) ours: bool,
    pub(crate) theirs: bool,
}

impl Fate {
    /// That of a key which a store does not hold. It is neutral in a merge.
    pub(crate) fn unknown() -> Self {
        Self { presence: Presence::Unwritten, ..Self::default() }
    }

    pub(super) fn born(born: Life) -> Self {
        Self { born, ..Self::default() }
    }

    pub(crate) fn is_live(&self) -> bool {
        self.presence == Presence::Live
    }

    fn has_expired(&self) -> bool {
        self.presence == Presence::Expired
    }

    /// Whether this would give its value back to a key that has expired as `ours`.
    pub(crate) fn renews(&self, ours: &Self) -> bool {
        ours.has_expired() && self.is_live() && self.life == ours.life && self.expiry > ours.expiry
    }

    /// Whether version 0.1.0 could hold the key.
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }

    /// Whether nothing is left of the key.
    pub(crate) fn is_void(&self) -> bool {
        !self.is_live() && self.tombstones.is_empty()
    }

    pub(crate) fn is_sound(&self) -> bool {
        let Self { life, tombstones, .. } = self;
        !self.is_void()
            && tombstones.is_sorted_by(|a, b| a.made < b.made)
            && tombstones.iter().all(|it| it.made <= it.due)
            && (*life == Life::FIRST || tombstones.iter().any(|it| it.made == life.epoch))
    }

    /// Whether a deletion that is made now would beat this value.
    pub(crate) fn is_deletable(&self, dating: Dating) -> bool {
        self.born.epoch < dating.open
    }

    pub(super) fn deadline(&self) -> Option<u64> {
        self.expiry.filter(|_| self.is_live()).map(|it| it.deadline)
    }

    /// The epoch in which each tombstone is due, and its hash.
    pub(super) fn hashes(&self, key: &str) -> impl Iterator<Item = (Epoch, Sum)> {
        self.tombstones.iter().map(move |it| (it.due, Sum(xxh3_64(&encode(&(key, it))))))
    }

    pub(super) fn is_due(&self, epoch: Epoch) -> bool {
        self.tombstones.iter().any(|it| it.due <= epoch)
    }

    pub(crate) fn written(mut self, dating: Dating) -> Self {
        if self.has_expired() {
            self.delete(dating);
        }
        if !self.is_live() && dating.birth > self.life {
            self.born = dating.birth;
        }
        Self { presence: Presence::Live, ..self }
    }

    pub(crate) fn delete(&mut self, dating: Dating) {
        let life = self.life.max(self.born).next(dating.open);
        (self.life, self.born) = (life, Life::FIRST);
        (self.expiry, self.presence) = (None, Presence::Unwritten);
        self.add(Tombstone { made: life.epoch, cause: (life.rank, 0), due: life.epoch }, dating);
    }

    /// The setting beats those that this node has seen, however wrong its calendar is.
    pub(crate) fn set_expiry(&mut self, calendar: u64, deadline: u64) {
        let last = self.expiry.map_or(0, |it| it.set_at);
        self.expiry = Some(Expiry { set_at: calendar.max(last.saturating_add(1)), deadline });
    }

    /// Unlike a deletion, this begins no life. Or a node that had missed the renewal of a key would
    /// remove it from all that had not.
    pub(crate) fn expire(&mut self, dating: Dating) {
        let made = dating.open.max(self.life.epoch);
        let rank = if self.life.epoch == made { self.life.rank } else { 0 };
        self.presence = Presence::Expired;
        let cause = (rank, self.expiry.map_or(0, |it| it.set_at));
        self.add(Tombstone { made, cause, due: made }, dating);
    }

    pub(crate) fn merge(&mut self, other: &Self, dating: Dating) -> Survivors {
        let life = self.life.max(other.life);
        let belongs = |it: &Self| it.life == life || it.born >= life;
        let parts = || [&*self, other].into_iter().filter(|it| belongs(it));
        let latest = parts().map(|it| (it.expiry, it.presence)).max();
        let (expiry, presence) = latest.expect("the later life is that of one part");
        let survives = |it: &Self| belongs(it) && it.is_live() && presence == Presence::Live;
        let survivors = Survivors { ours: survives(self), theirs: survives(other) };
        let written = parts().filter(|it| it.presence != Presence::Unwritten);
        let born = written.map(|it| it.born).reduce(Life::joint_birth).filter(|born| *born > life);
        (self.life, self.born) = (life, born.unwrap_or_default());
        (self.expiry, self.presence) = (expiry, presence);
        other.tombstones.iter().for_each(|&tombstone| self.add(tombstone, dating));
        survivors
    }

    /// A tombstone that is news here must last a whole tombstone time, so it joins no closed epoch.
    fn add(&mut self, mut new: Tombstone, dating: Dating) {
        let place = self.tombstones.binary_search_by_key(&new.made, |it| it.made);
        let is_news = !place.is_ok_and(|index| self.tombstones[index].cause >= new.cause);
        if is_news && new.due <= dating.closed {
            new.due = dating.open;
        }
        match place {
            Ok(index) => {
                let old = &mut self.tombstones[index];
                (old.cause, old.due) = (old.cause.max(new.cause), old.due.max(new.due));
            }
            Err(index) => self.tombstones.insert(index, new),
        }
    }

    /// Drops the tombstones that are due by `epoch`, and all that they stood for. A key that is
    /// written on another node afterwards is in its first life, so this one returns to that too.
    pub(crate) fn forget(&mut self, epoch: Epoch) {
        for &Tombstone { made, cause, .. } in self.tombstones.iter().filter(|it| it.due <= epoch) {
            if self.presence == Presence::Expired
                && self.expiry.is_some_and(|it| it.set_at == cause.1)
            {
                (self.expiry, self.presence) = (None, Presence::Unwritten);
            }
            if made == self.life.epoch {
                (self.born, self.life) = (self.born.max(self.life), Life::FIRST);
            }
        }
        self.tombstones.retain(|it| it.due > epoch);
        if self.presence == Presence::Unwritten {
            self.born = Life::FIRST;
        }
    }

    /// Moves tombstones that the horizon has passed, and that no peer has had, to the open epoch.
    pub(crate) fn postpone(&mut self, dating: Dating) {
        let late = self.tombstones.iter_mut().filter(|it| it.due <= dating.horizon);
        late.for_each(|it| it.due = dating.open);
    }

    /// What outlasts the setting aside of a store: the latest deletion, and no value.
    pub(crate) fn remnant(&self, dating: Dating) -> Self {
        let Life { epoch: made, rank } = self.life;
        let tombstone = Tombstone { made, cause: (rank, 0), due: dating.open.max(made) };
        let tombstones = (self.life != Life::FIRST).then_some(tombstone).into_iter().collect();
        Self { life: self.life, tombstones, ..Self::unknown() }
    }

    /// The same in a history that this node joins, whose epochs have other numbers.
    pub(crate) fn transplanted(&self, dating: Dating) -> Self {
        let mut fate = Self::unknown();
        if self.life != Life::FIRST {
            fate.delete(dating);
        }
        if self.is_live() {
            fate = Self { expiry: self.expiry, ..fate.written(dating) };
        }
        fate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two versions that hashed equal tombstones differently would set each other's stores aside.
    #[test]
    fn tombstones_keep_their_hashes_of_deletion_version_1() {
        let dating = |open| Dating { horizon: 0, closed: 0, open, birth: Life::FIRST };
        let mut fate = Fate::default();
        fate.delete(dating(2));
        fate = fate.written(dating(2));
        fate.set_expiry(1000, 2000);
        fate.expire(dating(3));
        assert_eq!(
            Vec::from_iter(fate.hashes("key")),
            [(2, Sum(8748488640667383551)), (3, Sum(18327690234534065970))]
        );
    }
}
