use ordercast_crdt::{
    Crdt, FoldError, GCounter, HybridTime, LwwRegister, Map, OrSet, Overflow, PnCounter,
    SharedWriter, Writer,
};
use serde::Serialize;

fn counted(name: char, incarnation: u64, amount: u64) -> GCounter<char> {
    GCounter::new().add(&mut Writer::new(name, incarnation), amount).unwrap()
}

/// The one state that `states` merge to, in every order and with repeats.
fn in_every_order<T: Crdt + PartialEq + std::fmt::Debug>(states: [&T; 3]) -> T {
    let results = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]].map(|order| {
        let mut all = T::default();
        for index in order.into_iter().chain(order) {
            all.merge(states[index]);
        }
        all
    });
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    results[0].clone()
}

fn size(value: &impl Serialize) -> usize {
    postcard::to_allocvec(value).unwrap().len()
}

#[test]
fn three_counts_merge_to_six_in_every_order() {
    let (a, b, c) = (counted('a', 1, 2), counted('b', 1, 3), counted('c', 1, 1));
    assert_eq!(in_every_order([&a, &b, &c]).value(), 6);
}

#[test]
fn a_stale_count_changes_nothing() {
    let mut counter = counted('a', 1, 2);
    assert!(!counter.merge(&counted('a', 1, 1)));
    assert_eq!(counter.value(), 2);
}

#[test]
fn a_restart_counts_on_by_a_new_incarnation_or_a_restored_component() {
    let (mut peer, mut other_peer) = (counted('a', 1, 2), counted('a', 1, 2));
    let saved = postcard::to_allocvec(&peer).unwrap();
    peer.merge(&counted('a', 2, 1));

    let mut restored: GCounter<char> = postcard::from_bytes(&saved).unwrap();
    other_peer.merge(&restored.add(&mut Writer::new('a', 1), 1).unwrap());
    assert_eq!((peer.value(), other_peer.value()), (3, 3));
}

#[test]
fn a_fold_counts_nothing_twice_and_a_live_writer_moves_above_it() {
    let (dead, mut alive, mut at_alive) =
        (counted('a', 1, 2), Writer::new('a', 2), GCounter::new());
    let mut peer = at_alive.add(&mut alive, 3).unwrap();
    peer.merge(&dead);
    assert_eq!(peer.fold('a', 2, 4), Err(FoldError::SumTooLow { seen: 5 }));
    let fold = peer.fold('a', 2, 5).unwrap();

    let unaware = at_alive.add(&mut alive, 100).unwrap();
    assert!(!peer.merge(&dead) && !peer.merge(&unaware));
    assert_eq!((peer.value(), alive.take_retired()), (5, None));

    at_alive.merge(&fold);
    let aware = at_alive.add(&mut alive, 10).unwrap();
    let retired = alive.take_retired().unwrap();
    assert_eq!((retired.through, retired.sum), (2, 5));
    assert_eq!(in_every_order([&dead, &unaware, &aware]).value(), 15, "the delta has the fold");

    // It moved to 3, which the name's next start uses too. Their counts must not mask each other.
    assert_eq!(alive.incarnation(), 3);
    assert_eq!(in_every_order([&peer, &aware, &counted('a', 3, 1)]).value(), 16);
}

#[test]
fn after_a_fold_size_follows_names_and_not_restarts() {
    let mut counter = GCounter::new();
    for incarnation in 1..=1000 {
        counter.merge(&counted('a', incarnation, 1));
    }
    assert!(size(&counter) > 4000);
    counter.fold('a', 999, 999).unwrap();
    assert_eq!(counter.value(), 1000);
    assert!(size(&counter) < 20);
}

#[test]
fn two_processes_under_one_identity_are_reported() {
    let (writer, mut counter) = (Writer::new('a', 1), counted('a', 1, 2));
    assert_eq!(counter.merge_as(&writer, &counted('a', 1, 2)), Ok(false));
    assert_eq!(counter.merge_as(&writer, &counted('a', 2, 9)), Ok(true));
    assert_eq!(counter.merge_as(&writer, &counted('a', 1, 3)), Err(SharedWriter));
}

#[test]
fn components_near_the_maximum_give_an_exact_total_or_an_error() {
    let mut counter = counted('a', 1, u64::MAX);
    counter.merge(&counted('b', 1, u64::MAX));
    assert_eq!(counter.add(&mut Writer::new('a', 1), 1), Err(Overflow));
    assert_eq!(counter.fold('a', u64::MAX, u64::MAX), Err(FoldError::LastIncarnation));
    assert_eq!(counter.value(), 2 * u128::from(u64::MAX));

    let mut balance = PnCounter::new();
    for name in ['a', 'b'] {
        balance.subtract(&mut Writer::new(name, 1), u64::MAX).unwrap();
    }
    assert_eq!(balance.value(), -2 * i128::from(u64::MAX));
}

#[test]
fn register_writes_with_one_timestamp_have_one_winner() {
    let write = |name, value| {
        LwwRegister::new().set(&Writer::new(name, 1), HybridTime::default(), value).unwrap()
    };
    assert_eq!(in_every_order([&write('a', 9), &write('b', 1), &write('b', 2)]).get(), Some(&2));
}

#[test]
fn an_element_that_both_its_adders_removed_is_absent() {
    let (mut a, mut b) = (OrSet::new(), OrSet::new());
    a.insert(&Writer::new('a', 1), 'x').unwrap();
    b.insert(&Writer::new('b', 1), 'x').unwrap();
    let c = a.clone();
    a.remove(&'x');
    a.merge(&b);
    b.remove(&'x');
    assert!(a.contains(&'x') && c.contains(&'x'));
    assert!(!in_every_order([&a, &b, &c]).contains(&'x'));
}

#[test]
fn the_size_of_a_set_follows_what_is_live() {
    let (writer, mut here, mut there) = (Writer::new('a', 1), OrSet::new(), OrSet::new());
    for element in 0..100_000 {
        there.merge(&here.insert(&writer, element).unwrap());
    }
    assert!(size(&there) > 100_000);
    for element in 3..100_000 {
        there.merge(&here.remove(&element));
    }
    assert!(there.iter().eq(&[0, 1, 2]));
    assert!(size(&there) < 32, "{} bytes", size(&there));
}

#[test]
fn a_removed_key_starts_again_from_nothing() {
    let (mut writer, mut map) = (Writer::new('a', 1), Map::<_, GCounter<_>>::new());
    let old = map.update("k", |it| it.add(&mut writer, 5)).unwrap();
    let removal = map.remove("k").unwrap();
    let new = map.update("k", |it| it.add(&mut writer, 1)).unwrap();
    assert_eq!(in_every_order([&old, &removal, &old]).iter().count(), 0);
    assert_eq!(in_every_order([&old, &removal, &new]).get("k").unwrap().value(), 1);
}

#[test]
fn decoding_upholds_each_types_rules() {
    let id = r#"{"name":"a","incarnation":1,"moved":0}"#;
    let both = format!(r#"{{"components":[[{id},5]],"folds":[["a",{{"through":1,"sum":5}}]]}}"#);
    assert_eq!(serde_json::from_str::<GCounter<char>>(&both).unwrap().value(), 5);

    let set = |seen| format!(r#"[[{id},{{"seen":{seen},"live":[[2,"x"]]}}]]"#);
    let decodes = |seen| serde_json::from_str::<OrSet<char, char>>(&set(seen)).is_ok();
    assert_eq!(["[[1,2]]", "[[1,1]]", "[[2,1]]", "[]"].map(decodes), [true, false, false, false]);
}
