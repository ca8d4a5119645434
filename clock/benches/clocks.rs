//! What each clock operation costs.

use std::{hint::black_box, time::Duration};

use criterion::{BatchSize, BenchmarkId, Criterion, criterion_main};
use ordercast_clock::{HybridClock, LamportClock, VectorClock};

fn scalars(c: &mut Criterion) {
    let mut lamport = LamportClock::new();
    c.bench_function("lamport/observe and tick", |b| {
        b.iter(|| lamport.observe(black_box(7)).and_then(|()| lamport.tick()));
    });
    let mut hybrid = HybridClock::new(Duration::from_secs(1));
    c.bench_function("hybrid/tick", |b| b.iter(|| hybrid.tick(black_box(Duration::from_secs(9)))));
}

fn vectors(c: &mut Criterion) {
    for actors in [3, 16, 64u64] {
        let id = |name| BenchmarkId::new(name, actors);
        let rising: VectorClock<_> = (0..actors).map(|actor| (actor, actor + 1)).collect();
        let falling: VectorClock<_> = (0..actors).map(|actor| (actor, actors - actor)).collect();
        let half: VectorClock<_> = (0..actors).step_by(2).map(|actor| (actor, 1)).collect();
        for (name, start) in [("vector/merge", &rising), ("vector/merge new actors", &half)] {
            c.bench_with_input(id(name), start, |b, start| {
                let merge = |clock: &mut VectorClock<_>| clock.merge(&falling);
                b.iter_batched_ref(|| start.clone(), merge, BatchSize::SmallInput);
            });
        }
        c.bench_with_input(id("vector/compare"), &rising, |b, clock| {
            b.iter(|| clock.partial_cmp(black_box(&falling)));
        });
        c.bench_with_input(id("vector/increment"), &rising, |b, clock| {
            let mut clock = clock.clone();
            b.iter(|| clock.increment(black_box(actors / 2)));
        });
    }
}

fn benches() {
    let mut c = Criterion::default().configure_from_args();
    scalars(&mut c);
    vectors(&mut c);
}

criterion_main!(benches);
