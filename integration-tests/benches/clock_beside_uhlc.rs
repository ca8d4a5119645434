//! The hybrid clock beside `uhlc`. Both read the system's clock for every operation. `uhlc` is
//! shared between threads, so ours is measured behind a lock as well as alone.

use std::{
    hint::black_box,
    sync::Mutex,
    time::{Duration, UNIX_EPOCH},
};

use criterion::{Criterion, criterion_main};
use ordercast_clock::HybridClock;

fn wall() -> Duration {
    UNIX_EPOCH.elapsed().expect("the clock is past 1970")
}

fn benches() {
    let mut c = Criterion::default().configure_from_args();
    let mut ours = HybridClock::new(Duration::from_millis(500));
    let (shared, theirs) = (Mutex::new(ours.clone()), uhlc::HLC::default());
    c.bench_function("tick/ordercast", |b| b.iter(|| ours.tick(wall())));
    c.bench_function("tick/ordercast locked", |b| b.iter(|| shared.lock().unwrap().tick(wall())));
    c.bench_function("tick/uhlc", |b| b.iter(|| theirs.new_timestamp()));

    let (time, stamp) = (ours.time(), uhlc::HLC::default().new_timestamp());
    c.bench_function("observe/ordercast", |b| b.iter(|| ours.observe(wall(), black_box(time))));
    c.bench_function("observe/uhlc", |b| {
        b.iter(|| theirs.update_with_timestamp(black_box(&stamp)));
    });
}

criterion_main!(benches);
