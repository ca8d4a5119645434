//! A G-Counter merge beside that of `crdts`, with half of the components ahead on each side.
//!
//! `crdts` consumes the state that it merges. "crdts" counts the clone that a caller who keeps
//! the state must make, and "crdts given a copy" leaves it out.

use crdts::{CmRDT, CvRDT};
use criterion::{BatchSize::NumIterations, Criterion, criterion_main};
use ordercast_crdt::{Crdt, GCounter, Writer};

fn replicas(writers: u64, side: u64) -> (GCounter<u64>, crdts::GCounter<u64>) {
    let (mut ours, mut theirs) = (GCounter::new(), crdts::GCounter::new());
    for name in 0..writers {
        let amount = 1 + (name + side) % 2;
        ours.add(&mut Writer::new(name, 1), amount).unwrap();
        theirs.apply(theirs.inc_many(name, amount));
    }
    (ours, theirs)
}

fn benches() {
    let mut c = Criterion::default().configure_from_args();
    // Small batches stay in the cache, so that both sides measure merging and not memory.
    let batch = NumIterations(16);
    for writers in [8, 64, 1024] {
        let ((ours, theirs), (our_peer, their_peer)) = (replicas(writers, 0), replicas(writers, 1));
        let mut group = c.benchmark_group(format!("merge {writers} writers"));
        group.bench_function("ordercast", |b| {
            b.iter_batched_ref(|| ours.clone(), |it| it.merge(&our_peer), batch);
        });
        group.bench_function("crdts", |b| {
            b.iter_batched_ref(|| theirs.clone(), |it| it.merge(their_peer.clone()), batch);
        });
        group.bench_function("crdts given a copy", |b| {
            let copies = || (theirs.clone(), their_peer.clone());
            b.iter_batched_ref(copies, |(it, peer)| it.merge(std::mem::take(peer)), batch);
        });
    }
}

criterion_main!(benches);
