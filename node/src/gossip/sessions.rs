//! Replay protection that needs no clock and no disk.
//!
//! Each process draws a random id. A sealed datagram names the process that sends it and the one it
//! is for, and counts the datagrams between the two. So a recording is useless at another node or
//! after a restart, and at its own receiver it repeats a number.

use std::{collections::BTreeMap, net::SocketAddr};

use crate::random;

/// The most peer processes, and the most addresses, that are remembered.
const MAX_PEERS: usize = 32_768;
/// Stands for a receiver whose id is not known yet. Real ids are odd.
const UNKNOWN: u64 = 0;

#[derive(Debug, Clone, Copy)]
pub(super) struct Stamp {
    pub(super) from: u64,
    to: u64,
    number: u64,
}

impl Stamp {
    pub(super) const BYTES: usize = 24;

    pub(super) fn encode(self) -> Vec<u8> {
        [self.from, self.to, self.number].map(u64::to_le_bytes).concat()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<(Self, &[u8])> {
        let [from, to, number] = bytes.as_chunks().0.first_chunk()?.map(u64::from_le_bytes);
        Some((Self { from, to, number }, &bytes[Self::BYTES..]))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Fresh,
    /// Its number has been seen, or is too old to tell.
    Repeated,
    /// The sender, if it is live, must be told this process's id.
    ForAnother,
}

#[derive(Debug, Default)]
struct Session {
    sent: u64,
    highest: u64,
    /// Bit `n` says that `highest - n` has been seen.
    seen: u128,
}

impl Session {
    fn admit(&mut self, number: u64) -> bool {
        let places = |distance: u64| u32::try_from(distance).unwrap_or(u32::MAX);
        if number > self.highest {
            self.seen = self.seen.unbounded_shl(places(number - self.highest));
            self.highest = number;
        }
        let bit = 1u128.unbounded_shl(places(self.highest - number));
        let fresh = bit & !self.seen != 0;
        self.seen |= bit;
        fresh
    }
}

#[derive(Debug)]
pub(super) struct Sessions {
    me: u64,
    by_process: BTreeMap<u64, Session>,
    processes: BTreeMap<SocketAddr, u64>,
}

impl Sessions {
    pub(super) fn new() -> Self {
        Self { me: random() | 1, by_process: BTreeMap::new(), processes: BTreeMap::new() }
    }

    pub(super) fn process_at(&self, address: SocketAddr) -> Option<u64> {
        self.processes.get(&address).copied()
    }

    pub(super) fn stamp(&mut self, to: Option<u64>) -> Stamp {
        self.make_room();
        let to = to.unwrap_or(UNKNOWN);
        let session = self.by_process.entry(to).or_default();
        session.sent += 1;
        Stamp { from: self.me, to, number: session.sent }
    }

    pub(super) fn judge(&mut self, address: SocketAddr, stamp: Stamp) -> Verdict {
        self.make_room();
        // Or whoever sends a process its own datagrams back could pass for any of its peers.
        if stamp.from == self.me {
            return Verdict::Repeated;
        }
        if stamp.to != self.me {
            return Verdict::ForAnother;
        }
        if !self.by_process.entry(stamp.from).or_default().admit(stamp.number) {
            return Verdict::Repeated;
        }
        self.processes.insert(address, stamp.from);
        Verdict::Fresh
    }

    /// To forget one session would let its datagrams in again. Under a new id, none gets in.
    fn make_room(&mut self) {
        if self.by_process.len().max(self.processes.len()) >= MAX_PEERS {
            *self = Self::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_admitted_once_and_may_be_reordered_within_the_window() {
        let mut session = Session::default();
        let numbers = [2, 1, 2, 200, 73, 73, 72, u64::MAX, 201];
        let expected = [true, true, false, true, true, false, false, true, false];
        assert_eq!(numbers.map(|number| session.admit(number)), expected);
    }

    #[test]
    fn a_reflected_datagram_starts_no_session() {
        let (mut sessions, address) = (Sessions::new(), "127.0.0.1:1".parse().unwrap());
        for to in [None, Some(sessions.me)] {
            let own = sessions.stamp(to);
            assert_eq!(sessions.judge(address, own), Verdict::Repeated);
        }
        assert_eq!(sessions.process_at(address), None);
    }

    #[test]
    fn a_full_table_does_not_let_old_datagrams_in_again() {
        let (mut sessions, address) = (Sessions::new(), "127.0.0.1:1".parse().unwrap());
        let first = Stamp { from: 1, to: sessions.me, number: 1 };
        for from in 1..=MAX_PEERS as u64 {
            assert_eq!(sessions.judge(address, Stamp { from, ..first }), Verdict::Fresh);
        }
        assert_eq!(sessions.judge(address, first), Verdict::ForAnother);
        assert!(sessions.by_process.is_empty());
    }
}
