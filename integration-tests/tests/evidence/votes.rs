//! A vote is a write of its own, also when its term is already on disk.

use std::iter::from_fn;

use ordercast_protocol::{
    Durable, Incarnation, Member, Name, Protocol, Start, Storage, Time, Transmit,
};
use ordercast_total::consensus::{Config, Consensus, MemoryStorage, Message, Stored};

const NOW: Time = Time::ZERO;

fn name(index: usize) -> Name {
    index.to_string().parse().unwrap()
}

/// Serves the member's storage, and gives what it then sends.
fn flush((member, disk): &mut (Consensus, MemoryStorage)) -> Vec<Transmit<Name, Message>> {
    while let Some(request) = member.poll_storage() {
        member.handle_storage(NOW, disk.serve(request));
    }
    from_fn(|| member.poll_transmit(NOW)).collect()
}

#[test]
fn a_vote_in_a_known_term_waits_for_the_disk() {
    let mut group = [0, 1, 2].map(|index| {
        let me = Member::new(name(index), Incarnation(1), "");
        let start = Start::Found((0..3).map(name).collect());
        let mut member =
            Consensus::durable(me, start, Config::default(), 1, NOW, Stored::default());
        member.handle_timeout(NOW);
        (member, MemoryStorage::default())
    });
    for from in (0..3).cycle().take(60) {
        for Transmit { to, message } in flush(&mut group[from]) {
            let to: usize = to.as_str().parse().unwrap();
            group[to].0.handle_message(NOW, name(from), message).unwrap();
        }
    }
    let [_, candidate, voter] = &mut group;
    candidate.0.campaign(NOW);
    let request = flush(candidate).into_iter().find(|it| it.to == name(2)).unwrap().message;

    // The voter learns of the term first, from a call that asks for no vote.
    let mut news = serde_json::to_value(&request).unwrap();
    news["Call"]["call"] = "Outdated".into();
    voter.0.handle_message(NOW, name(1), serde_json::from_value(news).unwrap()).unwrap();
    flush(voter);

    voter.0.handle_message(NOW, name(1), request).unwrap();
    assert_eq!(voter.0.poll_transmit(NOW), None);
    assert!(format!("{:?}", flush(voter)).contains("call: Vote"));
}
