//! A few nodes under seeded schedules, in which any message may come at any later time, each node
//! sees whom it likes, and one goes back to any earlier state of its disk.

use std::ops::Range;

use rand::{Rng, RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::deletion::Epoch;

const NODES: usize = 6;

fn name(node: usize) -> Name {
    format!("n{node}").parse().unwrap()
}

struct Node {
    election: Election,
    settled: Epoch,
}

impl Node {
    fn start(at: usize, (record, settled): (Record, Epoch), rng: &mut impl Rng) -> Self {
        let mut election = Election::new(name(at), RunId(rng.random()));
        election.restore(record);
        Self { election, settled }
    }

    fn disk(&self) -> (Record, Epoch) {
        (self.election.record().clone(), self.settled)
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { settled: self.settled, ..Checkpoint::default() }
    }

    fn report(&self) -> Report {
        Report { stance: self.election.stance(), checkpoint: Some(self.checkpoint()) }
    }

    fn settle(&mut self) -> bool {
        let (election, checkpoint) = (&self.election, Some(self.checkpoint()));
        let vote =
            |name: &Name| election.reports.get(name).filter(|it| it.checkpoint == checkpoint);
        let may_settle = election.may_settle(|name| Some(vote(name)?.stance));
        self.settled += Epoch::from(may_settle);
        may_settle
    }
}

fn census(me: usize, rng: &mut impl Rng) -> Census<u32> {
    let mut census = Census::of(&name(me), std::iter::empty());
    census.present.extend((0..NODES).filter(|_| rng.random_bool(0.6)).map(name));
    census
}

/// Returns how many lists there were.
fn run(seed: u64) -> usize {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut nodes = Vec::from_iter((0..NODES).map(|at| Node::start(at, Default::default(), rng)));
    let founders = &mut nodes[..rng.random_range(2..=NODES)];
    let runs = founders.iter().map(|it| (it.election.me.clone(), it.election.run));
    let first = Voters::sample(runs.collect());
    founders.iter_mut().for_each(|it| it.election.appoint(first.clone()));

    let (forgetful, mut copies) = (rng.random_range(0..NODES), vec![Default::default()]);
    let (mut sides, mut sent) = ([false; NODES], Vec::new());
    // By the number of a list: its voters, and the epochs that it settled.
    let mut lists = BTreeMap::<u64, Voters>::new();
    let mut epochs = BTreeMap::<u64, Range<Epoch>>::new();
    for _ in 0..4000 {
        let (at, from) = (rng.random_range(0..NODES), rng.random_range(0..NODES));
        sent.push((from, nodes[from].report(), nodes[from].election.roll().clone()));
        let node = &mut nodes[at];
        match rng.random_range(0..600) {
            0 => sides = rng.random(),
            1 => sides[at] ^= true,
            2 => *node = Node::start(at, node.disk(), rng),
            3..=5 => copies.push(nodes[forgetful].disk()),
            6 | 7 => {
                nodes[forgetful] = Node::start(forgetful, copies.choose(rng).unwrap().clone(), rng);
                sides[forgetful] = rng.random();
            }
            8..=13 if node.election.edition.is_some() => node.election.open_ballot(),
            14..=60 if node.settle() => {
                let (number, epoch) = (node.election.roll().number, node.settled);
                let span = epochs.entry(number).or_insert(epoch..epoch);
                *span = span.start.min(epoch)..span.end.max(epoch);
            }
            kind => {
                let message = if kind % 16 == 0 { sent.choose(rng) } else { sent.last() };
                let (from, report, roll) = message.unwrap();
                if *from == at || sides[*from] != sides[at] {
                    continue;
                }
                if roll.is_sound() && rng.random_bool(0.7) {
                    node.election.take_roll(roll.clone());
                }
                if rng.random_bool(0.7) {
                    node.settled = node.settled.max(report.checkpoint.unwrap().settled);
                }
                node.election.take_report(&name(*from), *report);
                node.election.advance(&census(at, rng), node.checkpoint());
                let Roll { number, voters, .. } = node.election.roll();
                let agreed = lists.entry(*number).or_insert_with(|| voters.clone());
                assert_eq!(agreed, voters, "seed {seed}: two lists have the number {number}");
            }
        }
    }
    let is_handed_over = epochs.values().is_sorted_by(|old, new| old.end <= new.start);
    assert!(is_handed_over, "seed {seed}: two lists settled side by side: {epochs:?}");
    lists.len()
}

#[test]
fn voters_agree_on_each_list_and_no_two_lists_settle_side_by_side() {
    let seeds = ordercast_sim::seeds::chosen(500);
    let (runs, lists) = (seeds.clone().count(), seeds.map(run).sum::<usize>());
    assert!(runs < 20 || lists > 5 * runs, "only {lists} lists were agreed in {runs} runs");
}

#[test]
fn a_saved_election_keeps_its_bytes_of_deletion_version_1() {
    let voters = |runs: &[u64]| {
        Voters::sample((0..).map(name).zip(runs.iter().map(|&it| RunId(it))).collect())
    };
    let ballot = |round| Ballot { round, convener: RunId(7) };
    let roll =
        Roll { number: 3, voters: voters(&[7, 8]), proposal: Some((ballot(1), voters(&[9]))) };
    let record = Record { roll, promised: Some(ballot(2)), has_served: true };
    assert_eq!(hex::encode(encode(&record)), "0302026e3007026e310801010701026e300901020701");
    assert_eq!(record.roll.edition(), Some(Edition { number: 3, digest: 43_871_927_715_341_914 }));
}
