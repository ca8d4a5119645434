//! The clocks, against a happened-before relation computed without them.

use std::{collections::BTreeSet, time::Duration};

use ordercast_clock::{
    HybridClock, HybridError, HybridTime, LamportClock, Overflow, Spans, Stamp, VectorClock,
};
use proptest::{collection::vec, option, prelude::*, sample::Index, test_runner::RngSeed};

const DRIFT: Duration = Duration::from_micros(50);

struct Event {
    causes: BTreeSet<usize>,
    lamport: Stamp<usize>,
    vector: VectorClock<usize>,
    hybrid: HybridTime,
}

/// Each step is an actor, its wall time, and perhaps an earlier event that it has just heard of.
fn replay(steps: &[(usize, u64, Option<Index>)]) -> Vec<Event> {
    let fresh = (BTreeSet::new(), LamportClock::new(), VectorClock::new(), HybridClock::new(DRIFT));
    let mut actors = vec![fresh; 4];
    let mut events: Vec<Event> = Vec::new();
    for (id, &(actor, wall, heard)) in steps.iter().enumerate() {
        let (causes, lamport, vector, hybrid) = &mut actors[actor];
        let wall = Duration::from_micros(wall);
        if let Some(cause) = heard.filter(|_| id > 0).map(|index| index.get(&events)) {
            causes.extend(&cause.causes);
            lamport.observe(cause.lamport.time).unwrap();
            vector.merge(&cause.vector);
            hybrid.observe(wall, cause.hybrid).unwrap();
        }
        causes.insert(id);
        vector.increment(actor).unwrap();
        events.push(Event {
            causes: causes.clone(),
            lamport: lamport.stamp(actor).unwrap(),
            vector: vector.clone(),
            hybrid: hybrid.tick(wall).unwrap(),
        });
        assert!(u128::from(hybrid.time().micros) >= wall.as_micros());
    }
    events
}

fn vectors() -> impl Strategy<Value = VectorClock<(u8, bool)>> {
    vec(((0..4u8, any::<bool>()), 0..4u64), 0..8).prop_map(VectorClock::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn clocks_follow_happened_before(
        steps in vec((0..4usize, 0..50u64, option::of(any::<Index>())), 0..40),
    ) {
        let events = replay(&steps);
        for (i, earlier) in events.iter().enumerate() {
            for later in &events[i + 1..] {
                let caused = later.causes.contains(&i);
                prop_assert_eq!(earlier.vector < later.vector, caused);
                prop_assert_eq!(later.vector > earlier.vector, caused);
                prop_assert_eq!(earlier.vector.is_concurrent(&later.vector), !caused);
                prop_assert_ne!(earlier.lamport, later.lamport);
                prop_assert!(!caused || earlier.lamport < later.lamport);
                prop_assert!(!caused || earlier.hybrid < later.hybrid);
            }
        }
    }

    #[test]
    fn merge_is_the_maximum_of_each_count(a in vectors(), b in vectors()) {
        let mut merged = a.clone();
        prop_assert_eq!(merged.merge(&b), merged != a);
        let both = a.iter().chain(b.iter());
        prop_assert_eq!(&merged, &both.clone().map(|(actor, count)| (*actor, count)).collect());
        for (actor, _) in both {
            prop_assert_eq!(merged.get(actor), a.get(actor).max(b.get(actor)));
        }
        prop_assert!(merged >= a && merged >= b);
    }

    #[test]
    fn spans_act_as_a_set_of_numbers(
        base in prop_oneof![Just(0), Just(u64::MAX - 24)],
        inserts in vec((0..25u64, 0..3u64), 0..12),
        (from, to) in (0..25u64, 0..25u64),
    ) {
        let (mut spans, mut set) = (Spans::new(), BTreeSet::new());
        for (first, more) in inserts {
            let span = base + first..=(base + first).saturating_add(more);
            let new = span.clone().filter(|&number| set.insert(number)).count();
            prop_assert_eq!(spans.insert(span), new > 0);
        }
        let starts = set.iter().filter(|&&number| number == 0 || !set.contains(&(number - 1)));
        prop_assert!(spans.iter().map(|span| *span.start()).eq(starts.copied()));
        prop_assert!(spans.iter().flatten().eq(set.iter().copied()));
        let within = base + from..=base + to;
        prop_assert!(within.clone().all(|number| spans.contains(number) == set.contains(&number)));
        let absent = within.clone().filter(|number| !set.contains(number));
        prop_assert!(spans.missing(within).flatten().eq(absent));
    }

    #[test]
    fn tuple_actors_survive_json_and_postcard(clock in vectors()) {
        let json = serde_json::to_string(&clock).unwrap();
        prop_assert_eq!(&clock, &serde_json::from_str(&json).unwrap());
        let bytes = postcard::to_allocvec(&clock).unwrap();
        prop_assert_eq!(&clock, &postcard::from_bytes(&bytes).unwrap());
    }
}

#[test]
fn a_zero_entry_equals_an_absent_one() {
    let mut clock: VectorClock<char> =
        serde_json::from_str(r#"[["c",1],["a",0],["b",2],["c",3]]"#).unwrap();
    assert!(!clock.observe('d', 0));
    assert_eq!(clock.iter().collect::<Vec<_>>(), [(&'b', 2), (&'c', 3)]);
}

#[test]
fn a_map_reads_like_a_list_and_is_written_only_on_request() {
    let clock: VectorClock<char> = serde_json::from_str(r#"{"c":1,"a":0,"b":2,"c":3}"#).unwrap();
    assert_eq!(serde_json::to_string(&clock).unwrap(), r#"[["b",2],["c",3]]"#);
    assert_eq!(serde_json::to_string(&clock.as_map()).unwrap(), r#"{"b":2,"c":3}"#);

    let numbered: VectorClock<u8> = serde_json::from_str(r#"{"7":1}"#).unwrap();
    assert_eq!(numbered.get(&7), 1);
    for wrong in [r#"{"a":-1}"#, r#"{"a":"1"}"#, r#"["a",1]"#, "1", "null"] {
        assert!(serde_json::from_str::<VectorClock<char>>(wrong).is_err(), "{wrong}");
    }
}

#[test]
fn a_field_that_becomes_a_map_still_reads_what_was_stored() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct Field(#[serde(with = "ordercast_clock::as_map")] VectorClock<char>);

    let field = Field([('a', 1), ('b', 300)].into_iter().collect());
    assert_eq!(serde_json::to_string(&field).unwrap(), r#"{"a":1,"b":300}"#);
    for json in [r#"{"a":1,"b":300}"#, r#"[["a",1],["b",300]]"#] {
        assert_eq!(serde_json::from_str::<Field>(json).unwrap(), field);
    }

    let released = [2, 1, b'a', 1, 1, b'b', 0xac, 0x02];
    assert_eq!(postcard::to_allocvec(&field.0).unwrap(), released);
    assert_eq!(postcard::to_allocvec(&field).unwrap(), released);
    assert_eq!(postcard::from_bytes(&released), Ok(field));
}

#[test]
fn equal_times_are_ordered_by_actor() {
    assert!(Stamp { time: 1, actor: "a" } < Stamp { time: 1, actor: "c" });
    assert!(Stamp { time: 1, actor: "c" } < Stamp { time: 2, actor: "a" });
}

#[test]
fn overflow_is_an_error_that_changes_nothing() {
    let mut lamport = LamportClock::new();
    assert_eq!((lamport.observe(u64::MAX), lamport.time()), (Err(Overflow), 0));
    lamport.observe(u64::MAX - 1).unwrap();
    assert_eq!(lamport.tick(), Ok(u64::MAX));
    assert_eq!((lamport.tick(), lamport.time()), (Err(Overflow), u64::MAX));

    let mut vector = VectorClock::new();
    vector.merge(&VectorClock::from_iter([('a', u64::MAX)]));
    assert_eq!((vector.increment('a'), vector.get(&'a')), (Err(Overflow), u64::MAX));

    let mut hybrid = HybridClock::new(Duration::MAX);
    let last = HybridTime { micros: u64::MAX, counter: u32::MAX };
    assert_eq!(hybrid.observe(Duration::ZERO, last), Err(HybridError::Overflow(Overflow)));
    assert_eq!((hybrid.tick(Duration::MAX), hybrid.time()), (Err(Overflow), HybridTime::default()));
}

#[test]
fn a_time_beyond_the_drift_bound_is_refused() {
    let mut clock = HybridClock::new(DRIFT);
    let at = |micros| HybridTime { micros, counter: u32::MAX };
    let refused = HybridError::Drift { ahead: Duration::from_micros(51), bound: DRIFT };
    assert_eq!(clock.observe(Duration::ZERO, at(51)), Err(refused));
    assert_eq!(clock.time(), HybridTime::default());
    clock.observe(Duration::ZERO, at(50)).unwrap();
    assert_eq!(clock.tick(Duration::ZERO), Ok(HybridTime { micros: 51, counter: 0 }));
}
