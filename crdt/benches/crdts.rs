//! What updates and merges cost, by the size of the state.

use criterion::{BatchSize, Criterion, criterion_main};
use ordercast_crdt::{Crdt, GCounter, OrSet, Writer};

fn counters(c: &mut Criterion) {
    for writers in [3, 16, 64, 1024u64] {
        let id = |name| format!("{name}/{writers}");
        let counter = |ahead: u64| {
            let mut counter = GCounter::new();
            for name in 0..writers {
                counter.add(&mut Writer::new(name, 1), 1 + (name + ahead) % 2).unwrap();
            }
            counter
        };
        let (mut ours, theirs, mut writer) = (counter(0), counter(1), Writer::new(writers / 2, 1));
        let delta = theirs.clone().add(&mut writer, 5).unwrap();
        for (name, other) in [("g-counter/merge state", &theirs), ("g-counter/merge delta", &delta)]
        {
            c.bench_function(&id(name), |b| {
                b.iter_batched_ref(|| ours.clone(), |it| it.merge(other), BatchSize::SmallInput);
            });
        }
        c.bench_function(&id("g-counter/add"), |b| b.iter(|| ours.add(&mut writer, 1)));
    }
}

fn sets(c: &mut Criterion) {
    for elements in [100, 100_000u32] {
        let (writer, mut here, mut there) = (Writer::new('a', 1), OrSet::new(), OrSet::new());
        for element in 0..elements {
            there.merge(&here.insert(&writer, element).unwrap());
        }
        c.bench_function(&format!("or-set/insert, remove and merge both/{elements}"), |b| {
            b.iter(|| {
                there.merge(&here.insert(&writer, elements).unwrap());
                there.merge(&here.remove(&elements))
            });
        });
    }
}

fn benches() {
    let mut c = Criterion::default().configure_from_args();
    counters(&mut c);
    sets(&mut c);
}

criterion_main!(benches);
