//! Each type's postcard encoding, pinned: gossip sends it, and data directories hold it.

use std::fmt::Debug;

use ordercast_crdt::{
    GCounter, GSet, HybridTime, LwwRegister, Map, MvRegister, OrSet, PnCounter, Writer,
};
use serde::{Serialize, de::DeserializeOwned};

/// Lets two writers change a new value, and compares the result with `golden`, in both directions.
#[track_caller]
fn check<T: Default + PartialEq + Debug + Serialize + DeserializeOwned>(
    golden: &str,
    change: impl FnOnce(&mut T, &mut Writer<char>, &mut Writer<char>),
) {
    let mut value = T::default();
    change(&mut value, &mut Writer::new('a', 3), &mut Writer::new('b', 4));
    assert_eq!(hex::encode(postcard::to_allocvec(&value).unwrap()), golden);
    assert_eq!(postcard::from_bytes(&hex::decode(golden).unwrap()), Ok(value));
}

#[test]
fn g_counter() {
    check("02016103000501620400ac020101610209", |it: &mut GCounter<_>, a, b| {
        it.add(a, 5).unwrap();
        it.add(b, 300).unwrap();
        it.fold('a', 2, 9).unwrap();
    });
}

#[test]
fn pn_counter() {
    check("0101610300050001016204000700", |it: &mut PnCounter<_>, a, b| {
        it.add(a, 5).unwrap();
        it.subtract(b, 7).unwrap();
    });
}

#[test]
fn g_set() {
    check("020809", |it: &mut GSet<u8>, _, _| {
        it.insert(9);
        it.insert(8);
    });
}

#[test]
fn or_set() {
    check("020161030001010201020801620400010101010109", |it: &mut OrSet<u8, _>, a, b| {
        it.insert(a, 7).unwrap();
        it.insert(a, 8).unwrap();
        it.insert(b, 9).unwrap();
        it.remove(&7);
    });
}

#[test]
fn lww_register() {
    check("01e80702016109", |it: &mut LwwRegister<u8, _>, a, _| {
        it.set(a, HybridTime { micros: 1000, counter: 2 }, 9).unwrap();
    });
}

#[test]
fn mv_register() {
    check("02016103000101010001620400010101010109", |it: &mut MvRegister<u8, _>, a, b| {
        it.set(a, 8).unwrap();
        it.set(b, 9).unwrap();
    });
}

#[test]
fn map() {
    check("0207010008000101016204000600", |it: &mut Map<u8, GCounter<_>>, a, b| {
        it.update(7, |counter| counter.add(a, 5)).unwrap();
        it.update(8, |counter| counter.add(b, 6)).unwrap();
        it.remove(7).unwrap();
    });
}
