//! Clocks and CRDTs from postcard. Whatever decodes must survive both encodings, and be usable.
#![no_main]

use std::{fmt::Debug, time::Duration};

use ordercast_causal::{HoldBack, Stamped};
use ordercast_clock::{HybridClock, HybridTime, LamportClock, Spans, VectorClock};
use ordercast_crdt::{
    Crdt, GCounter, GSet, LwwRegister, Map, MvRegister, OrSet, PnCounter, Writer,
};
use ordercast_fuzz::{Input, drain};
use serde::{Serialize, de::DeserializeOwned};

trait Value: Serialize + DeserializeOwned + PartialEq + Debug {}
impl<T: Serialize + DeserializeOwned + PartialEq + Debug> Value for T {}

fn survives<T: Value>(value: &T) {
    let bytes = postcard::to_allocvec(value).unwrap();
    assert_eq!(postcard::from_bytes::<T>(&bytes).as_ref(), Ok(value));
    assert_eq!(serde_json::from_slice::<T>(&serde_json::to_vec(value).unwrap()).unwrap(), *value);
}

/// The values in the input, each of which is a row of numbers.
fn values<T: Value>(mut input: Input) -> impl Iterator<Item = T> {
    let rows = drain(|| (!input.is_empty()).then(|| input.bytes()));
    rows.into_iter().filter_map(|row| {
        let mut row = Input(row);
        let numbers = drain(|| (!row.is_empty()).then(|| row.number()));
        let bytes = numbers.iter().flat_map(|number| postcard::to_allocvec(number).unwrap());
        postcard::from_bytes(&Vec::from_iter(bytes)).ok().inspect(survives)
    })
}

/// Merges each value into one replica, which its own writer updates in between.
fn merge<T: Value + Crdt>(input: Input, update: fn(&mut T, &mut Writer<u8>) -> Option<T>) {
    let (mut replica, mut writer) = (T::default(), Writer::new(1, 1));
    for value in values::<T>(input) {
        replica.merge(&value);
        assert!(!replica.merge(&value), "merging is not idempotent: {replica:?} and {value:?}");
        survives(&replica);
        update(&mut replica, &mut writer).iter().for_each(survives);
        survives(&replica);
    }
}

fn spans(input: Input) {
    for mut spans in values::<Spans>(input) {
        assert!(spans.missing(0..=u64::MAX).all(|gap| !spans.contains(*gap.start())));
        spans.insert(3..=spans.last().unwrap_or(5).max(3));
        survives(&spans);
    }
}

fn clocks(input: Input) {
    let (mut vector, wall) = (VectorClock::<u8>::new(), Duration::from_secs(1));
    let (mut hybrid, mut lamport) = (HybridClock::new(Duration::MAX), LamportClock::new());
    for (other, time, stamp) in values::<(VectorClock<u8>, HybridTime, LamportClock)>(input) {
        vector.merge(&other);
        assert!(vector >= other);
        let _ = (vector.increment(1), lamport.observe(stamp.time()), lamport.tick());
        if hybrid.observe(wall, time).is_ok() {
            assert!(hybrid.tick(wall).ok().is_none_or(|next| next > time));
        }
    }
}

fn hold_back(input: Input) {
    let mut buffer = HoldBack::new(0).window(2, 99).max_senders(4);
    for message in values::<Stamped<u8, u8>>(input) {
        let _ = (buffer.receive(message), buffer.stamp(0));
        drain(|| buffer.deliver());
        buffer.waits_for().count();
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    match input.below(11) {
        0 => spans(input),
        1 => clocks(input),
        2 => hold_back(input),
        3 => merge::<GCounter<u8>>(input, |it, writer| it.add(writer, it.value() as u64 % 3).ok()),
        4 => merge::<PnCounter<u8>>(input, |it, by| it.subtract(by, it.value() as u64 % 3).ok()),
        5 => merge::<GSet<u8>>(input, |it, _| Some(it.insert(1))),
        6 => merge::<OrSet<u8, u8>>(input, |it, writer| it.insert(writer, 1).ok()),
        7 => merge::<OrSet<u8, u8>>(input, |it, _| Some(it.remove(&1))),
        8 => merge::<MvRegister<u8, u8>>(input, |it, writer| it.set(writer, 1).ok()),
        9 => merge::<LwwRegister<u8, u8>>(input, |it, by| it.set(by, Default::default(), 1).ok()),
        _ => merge::<Map<u8, GCounter<u8>>>(input, |it, writer| {
            it.remove(2).ok()?;
            it.update(1, |counter| counter.add(writer, 1)).ok()
        }),
    }
});
