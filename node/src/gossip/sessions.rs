//! Replay protection that needs no clock and no disk.
//!
//! Each process draws a random id. A sealed datagram names the process that sends it and the one it
//! is for, and counts the datagrams between the two. So a recording is useless at another node or
//! after a restart, and at its own receiver it repeats a number.
//!
//! To learn which process is at an address, a node sends an empty datagram there, and is answered
//! with another. A host with several addresses may answer from any of them. So the question goes
//! under an *alias*, an id that is used for that address alone, and the answer names the alias.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use ordercast_protocol::Time;

use crate::random;

/// The most sessions, and the most addresses, that are remembered. A peer takes up to three sessions.
const MAX_PEERS: usize = 65_536;
/// After so many datagrams to a silent process, its address is asked again who is there.
const UNANSWERED: u32 = 4;
/// The least time between two such questions.
const QUESTION_GAP: Duration = Duration::from_secs(1);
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
    /// It is new, and comes from the process at this address.
    Fresh(SocketAddr),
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
    /// Datagrams sent since the process was last heard or asked for.
    unanswered: u32,
    next_question: Time,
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
    /// By our id or alias, and theirs.
    by_ids: BTreeMap<(u64, u64), Session>,
    processes: BTreeMap<SocketAddr, u64>,
    aliases: BTreeMap<SocketAddr, u64>,
    /// The address of each alias.
    asked: BTreeMap<u64, SocketAddr>,
}

impl Sessions {
    pub(super) fn new() -> Self {
        let (by_ids, processes, aliases, asked) = Default::default();
        Self { me: random() | 1, by_ids, processes, aliases, asked }
    }

    pub(super) fn process_at(&self, address: SocketAddr) -> Option<u64> {
        self.processes.get(&address).copied()
    }

    pub(super) fn stamp(&mut self, to: u64) -> Stamp {
        self.make_room();
        let session = self.by_ids.entry((self.me, to)).or_default();
        session.sent += 1;
        session.unanswered = session.unanswered.saturating_add(1);
        Stamp { from: self.me, to, number: session.sent }
    }

    /// The stamp that asks which process is at `address`. Nobody reads its number.
    pub(super) fn question(&mut self, address: SocketAddr) -> Stamp {
        self.make_room();
        let alias = *self.aliases.entry(address).or_insert_with(|| random() | 1);
        self.asked.insert(alias, address);
        Stamp { from: alias, to: UNKNOWN, number: 1 }
    }

    /// Whether to ask again for `process`. A successor refuses what is meant for it, but if that
    /// refusal comes from another address, it does not say whose place was taken.
    pub(super) fn doubts(&mut self, now: Time, process: u64) -> bool {
        let Some(session) = self.by_ids.get_mut(&(self.me, process)) else { return false };
        let doubts = session.unanswered >= UNANSWERED && session.next_question <= now;
        if doubts {
            (session.unanswered, session.next_question) = (0, now + QUESTION_GAP);
        }
        doubts
    }

    pub(super) fn judge(&mut self, source: SocketAddr, stamp: Stamp) -> Verdict {
        self.make_room();
        // Or whoever sends a process its own datagrams back could pass for any of its peers.
        if stamp.from == self.me || self.asked.contains_key(&stamp.from) {
            return Verdict::Repeated;
        }
        let address = match self.asked.get(&stamp.to) {
            Some(&asked) => asked,
            None if stamp.to == self.me => source,
            None => return Verdict::ForAnother,
        };
        let session = self.by_ids.entry((stamp.to, stamp.from)).or_default();
        if !session.admit(stamp.number) {
            return Verdict::Repeated;
        }
        session.unanswered = 0;
        self.processes.insert(address, stamp.from);
        Verdict::Fresh(address)
    }

    /// To forget one session would let its datagrams in again. Under a new id, none gets in.
    fn make_room(&mut self) {
        if self.by_ids.len().max(self.processes.len()).max(self.asked.len()) >= MAX_PEERS {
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
        for own in [sessions.question(address), sessions.stamp(sessions.me)] {
            assert_eq!(sessions.judge(address, own), Verdict::Repeated);
        }
        assert_eq!(sessions.process_at(address), None);
    }

    #[test]
    fn a_full_table_does_not_let_old_datagrams_in_again() {
        let (mut sessions, address) = (Sessions::new(), "127.0.0.1:1".parse().unwrap());
        let first = Stamp { from: 1, to: sessions.me, number: 1 };
        for from in 1..=MAX_PEERS as u64 {
            assert_eq!(sessions.judge(address, Stamp { from, ..first }), Verdict::Fresh(address));
        }
        assert_eq!(sessions.judge(address, first), Verdict::ForAnother);
        assert!(sessions.by_ids.is_empty());
    }
}
