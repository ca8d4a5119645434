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

    /// Returns its proposal.
    fn advance(&mut self, census: &Census<u32>) -> Option<Vec<Name>> {
        self.election.advance(census, self.checkpoint());
        let (_, voters) = self.election.roll().proposal.as_ref()?;
        Some(voters.names().cloned().collect())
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

fn census(me: usize, present: impl IntoIterator<Item = usize>) -> Census<u32> {
    let mut census = Census::of(&name(me), std::iter::empty());
    census.present.extend(present.into_iter().map(name));
    census
}

/// Of which the first `voters` have founded a list.
fn founded(voters: usize, rng: &mut impl Rng) -> Vec<Node> {
    let mut nodes = Vec::from_iter((0..NODES).map(|at| Node::start(at, Default::default(), rng)));
    let runs = nodes[..voters].iter().map(|it| (it.election.me.clone(), it.election.run));
    let first = Voters::sample(runs.collect());
    nodes[..voters].iter_mut().for_each(|it| it.election.appoint(first.clone()));
    nodes
}

/// Returns how many lists there were.
fn run(seed: u64) -> usize {
    let rng = &mut ChaCha8Rng::seed_from_u64(seed);
    let mut nodes = founded(rng.random_range(2..=NODES), rng);
    let (forgetful, mut copies) = (rng.random_range(0..NODES), vec![Default::default()]);
    let (mut is_cut, mut sent) = ([[false; NODES]; NODES], Vec::new());
    // Seeds differ in how much goes wrong.
    let [cuts, lag, ballots] = [0.7, 0.9, 0.05].map(|most| rng.random_range(0.0..most));
    // By the number of a list: its voters, and the epochs that it settled.
    let mut lists = BTreeMap::<u64, Voters>::new();
    let mut epochs = BTreeMap::<u64, Range<Epoch>>::new();
    for _ in 0..4000 {
        let (at, from) = (rng.random_range(0..NODES), rng.random_range(0..NODES));
        sent.push((from, nodes[from].report(), nodes[from].election.roll().clone()));
        let node = &mut nodes[at];
        match rng.random_range(0..600) {
            _ if rng.random_bool(ballots) && node.election.edition.is_some() => {
                node.election.open_ballot()
            }
            0 | 1 => is_cut = is_cut.map(|row| row.map(|_| rng.random_bool(cuts))),
            2 => *node = Node::start(at, node.disk(), rng),
            3..=5 => copies.push(nodes[forgetful].disk()),
            6 | 7 => {
                nodes[forgetful] = Node::start(forgetful, copies.choose(rng).unwrap().clone(), rng);
            }
            8..=100 if node.settle() => {
                let (number, epoch) = (node.election.roll().number, node.settled);
                let span = epochs.entry(number).or_insert(epoch..epoch);
                *span = span.start.min(epoch)..span.end.max(epoch);
            }
            kind => {
                let message = if kind % 16 == 0 { sent.choose(rng) } else { sent.last() };
                let (from, report, roll) = message.unwrap();
                if *from == at || is_cut[*from][at] {
                    continue;
                }
                if roll.is_sound() && !rng.random_bool(lag) {
                    node.election.take_roll(roll.clone());
                }
                if !rng.random_bool(lag) {
                    node.settled = node.settled.max(report.checkpoint.unwrap().settled);
                }
                node.election.take_report(&name(*from), *report);
                node.advance(&census(at, (0..NODES).filter(|_| rng.random())));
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
    assert!(runs < 20 || lists > 3 * runs, "only {lists} lists were agreed in {runs} runs");
}

fn three_voters() -> Vec<Node> {
    founded(3, &mut ChaCha8Rng::seed_from_u64(0))
}

fn tell(nodes: &mut [Node], from: usize, to: usize) {
    let report = nodes[from].report();
    nodes[to].election.take_report(&name(from), report);
}

/// The `convener` opens a ballot, and hears that node 1 has promised it.
fn canvass(nodes: &mut [Node], convener: usize) {
    nodes[convener].election.open_ballot();
    tell(nodes, convener, 1);
    tell(nodes, 1, convener);
}

#[test]
fn a_convener_that_is_behind_its_quorum_proposes_nothing_until_it_has_caught_up() {
    let mut nodes = three_voters();
    nodes[1].settled = 1;
    canvass(&mut nodes, 0);
    assert_eq!(nodes[0].advance(&census(0, [1])), None);
    nodes[0].settled = 1;
    assert_eq!(nodes[0].advance(&census(0, [1])), Some(vec![name(0), name(1)]));
}

#[test]
fn a_convener_waits_for_the_proposal_that_its_quorum_has_and_makes_it_again() {
    let mut nodes = three_voters();
    canvass(&mut nodes, 0);
    let first = nodes[0].advance(&census(0, [1]));
    let roll = nodes[0].election.roll().clone();
    nodes[1].election.take_roll(roll.clone());
    tell(&mut nodes, 1, 2);
    canvass(&mut nodes, 2);
    assert_eq!(nodes[2].advance(&census(2, [1])), None);
    nodes[2].election.take_roll(roll);
    assert_eq!(nodes[2].advance(&census(2, [1])), first);
}

#[test]
fn the_voters_stay_if_their_successors_would_be_one_node_or_not_known_to_be_up_to_date() {
    for present in [vec![], vec![2]] {
        let mut nodes = three_voters();
        canvass(&mut nodes, 0);
        assert_eq!(nodes[0].advance(&census(0, present)), Some((0..3).map(name).collect()));
    }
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
