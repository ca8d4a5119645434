//! Which deletions a store has applied: one running sum for each epoch from its horizon to the last
//! that is settled.
//!
//! Each sum is a promise that the store holds nothing which those tombstones removed. A *complete*
//! store keeps it by holding the tombstones. A joiner does not have them yet, and must not lose its
//! store if some are forgotten while it catches up. So it copies a peer's sums, and keeps the promise
//! by taking values only from senders that make it too.

use serde::{Deserialize, Serialize};

use super::{Dating, Epoch, Fates, Provenance, Sum, fate::Life};

/// The settled epochs that lie above the horizon. Together they take the tombstone time.
pub(super) const EPOCHS: u32 = 4;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct History {
    /// The last epoch that is forgotten.
    horizon: Epoch,
    /// Of all tombstones up to the horizon, and up to each settled epoch after it.
    sums: Vec<Sum>,
    /// While the store is not complete: the latest settled sum of a peer that extends `sums`.
    trusted: Option<Sum>,
}

/// Equal at two nodes that have settled as far, and hold the same tombstones up to there.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Checkpoint {
    pub(super) horizon: Epoch,
    pub(super) settled: Epoch,
    pub(super) held: Sum,
}

impl History {
    /// Nothing is forgotten, and the settled epochs are empty. This promises nothing, so it is true of
    /// any store.
    pub(super) fn blank() -> Self {
        Self { horizon: 0, sums: vec![Sum::NONE; EPOCHS as usize + 1], trusted: None }
    }

    /// For a store that holds no value which any other has had.
    pub(super) fn copied(other: &Self) -> Self {
        let trusted = Some(other.last()).filter(|&last| last != other.forgotten());
        Self { trusted, ..other.clone() }
    }

    pub(super) fn is_sound(&self) -> bool {
        (1..=EPOCHS as usize + 1).contains(&self.sums.len()) && self.horizon < Epoch::MAX / 2
    }

    pub(super) fn is_complete(&self) -> bool {
        self.trusted.is_none()
    }

    pub(super) fn settled(&self) -> Epoch {
        self.horizon + self.sums.len() as Epoch - 1
    }

    pub(super) fn forgotten(&self) -> Sum {
        self.sums[0]
    }

    fn last(&self) -> Sum {
        self.sums[self.sums.len() - 1]
    }

    pub(super) fn checkpoint(&self, held: Sum) -> Checkpoint {
        Checkpoint { horizon: self.horizon, settled: self.settled(), held }
    }

    /// Of two histories that have parted, the lower gives way. One that has forgotten nothing never
    /// prevails, since it has no deletion to protect.
    pub(super) fn precedence(&self) -> (bool, Epoch, Sum) {
        (self.forgotten() != Sum::NONE, self.horizon, self.forgotten())
    }

    pub(crate) fn provenance(&self) -> Provenance {
        Provenance { forgotten: self.forgotten(), settled: self.last() }
    }

    /// Whether a value of this provenance may be merged.
    pub(crate) fn admits(&self, Provenance { forgotten, settled }: Provenance) -> bool {
        let keeps_promise = self.trusted.is_none_or(|it| [it, self.last()].contains(&settled));
        forgotten == self.forgotten() && keeps_promise
    }

    /// One epoch lies between the settled and the open one. Its sum stands still, and can be voted on.
    pub(crate) fn dating(&self) -> Dating {
        // A joiner may never get the tombstones that it promises, so they must not remove what it writes.
        let (closed, passed, sum) = match self.is_complete() {
            true => (self.settled(), self.horizon, self.forgotten()),
            false => (self.horizon, self.settled(), self.last()),
        };
        Dating {
            horizon: self.horizon,
            closed,
            // The same for all at one horizon, or a deletion could spare a value that has been seen.
            open: self.horizon + EPOCHS + 2,
            birth: if sum == Sum::NONE { Life::FIRST } else { Life::after(passed) },
        }
    }

    /// The sum of the tombstones up to `epoch` that the store has forgotten or holds now.
    pub(super) fn held(&self, fates: &Fates, epoch: Epoch) -> Sum {
        fates.sums(epoch).fold(self.forgotten(), |total, (_, sum)| total.plus(sum))
    }

    /// The epoch up to which the store must forget, to have forgotten just what `other` has.
    pub(super) fn way_to(&self, other: &Self, fates: &Fates) -> Option<Epoch> {
        let promised = (self.horizon..).zip(self.sums.iter().copied());
        let held = fates.sums(other.horizon).scan(self.forgotten(), |total, (epoch, sum)| {
            *total = total.plus(sum);
            Some((epoch, *total))
        });
        // Held tombstones all lie above this horizon, so there is no way to a lower one.
        let mut ways = promised.filter(|(epoch, _)| *epoch <= other.horizon).chain(held);
        let (epoch, _) = ways.find(|(_, sum)| *sum == other.forgotten())?;
        Some(epoch)
    }

    /// Takes the horizon of `other`, to which there is a [way](Self::way_to).
    pub(super) fn follow(&mut self, other: &Self) {
        self.sums.drain(..self.sums.len().min((other.horizon - self.horizon) as usize));
        if self.sums.first() != Some(&other.forgotten()) {
            (self.sums, self.trusted) = (vec![other.forgotten()], None);
        }
        self.horizon = other.horizon;
    }

    /// Moves the horizon, if one more settled epoch calls for that, and says where it is.
    pub(super) fn make_room(&mut self) -> Epoch {
        if self.sums.len() > EPOCHS as usize {
            self.sums.remove(0);
            self.horizon += 1;
        }
        self.horizon
    }

    /// Promises what the store holds, which is all the tombstones up to `settled`.
    pub(super) fn settle(&mut self, fates: &Fates, settled: Epoch) {
        let sums = (self.horizon..=settled).map(|epoch| self.held(fates, epoch)).collect();
        (self.sums, self.trusted) = (sums, None);
    }

    /// Lets a joiner take values from those who have settled as far as `other`, at the same horizon.
    pub(super) fn trust(&mut self, other: &Self) {
        let shared = self.sums.iter().zip(&other.sums).take_while(|(a, b)| a == b).count();
        self.sums.truncate(shared);
        self.trusted = Some(other.last());
    }

    /// Promises no more than what is forgotten. That is always safe, and takes no trust.
    pub(super) fn withdraw(&mut self) {
        self.sums.truncate(1);
        self.trusted = None;
    }
}
