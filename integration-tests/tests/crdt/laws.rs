use std::fmt::Debug;

use ordercast_crdt::{
    Crdt, GCounter, GSet, HybridTime, LwwRegister, Map, MvRegister, OrSet, PnCounter, Writer,
};
use proptest::prelude::*;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::history::{REPLICAS, Step, histories, seeded};

/// A name that JSON cannot use as a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Host {
    rack: (u8, usize),
}

trait Subject: Crdt + PartialEq + Debug + Serialize + DeserializeOwned {}
impl<T: Crdt + PartialEq + Debug + Serialize + DeserializeOwned> Subject for T {}

fn host(at: usize) -> Host {
    Host { rack: (0, at) }
}

fn merged<T: Subject>(a: &T, b: &T) -> T {
    let mut both = a.clone();
    let changed = both.merge(b);
    assert_eq!(changed, both != *a, "merge misreports a change");
    both
}

fn check<T: Subject>(steps: &[Step], update: impl Fn(&mut T, &mut Writer<Host>, u8, u8) -> T) {
    let mut replicas: Vec<_> =
        (0..REPLICAS).map(|at| (Writer::new(host(at), 0), T::default())).collect();
    let (mut deltas, mut states) = (vec![T::default()], vec![T::default()]);
    for (time, &step) in (1..).zip(steps) {
        match step {
            Step::Update { at, kind, argument } => {
                let (writer, state) = &mut replicas[at];
                let before = state.clone();
                let delta = update(state, writer, kind, argument);
                assert_eq!(merged(&before, &delta), *state, "a delta differs from its update");
                deltas.push(delta);
                states.push(state.clone());
            }
            Step::Merge { at, from } => replicas[at].1 = merged(&replicas[at].1, &replicas[from].1),
            Step::Delta { at, which } => {
                replicas[at].1 = merged(&replicas[at].1, &deltas[which % deltas.len()]);
            }
            Step::Restart { at } => replicas[at] = (Writer::new(host(at), time), T::default()),
        }
    }
    let join = |all: T, one: &T| merged(&all, one);
    let whole = states.iter().fold(T::default(), join);
    assert_eq!(deltas.iter().rev().fold(T::default(), join), whole, "deltas differ from state");

    let latest = replicas.into_iter().map(|(_, state)| state);
    check_laws(&latest.chain(deltas.into_iter().rev().take(2)).collect::<Vec<_>>());
}

fn check_laws<T: Subject>(values: &[T]) {
    let bytes = |value: &T| postcard::to_allocvec(value).unwrap();
    for a in values {
        assert_eq!(merged(a, a), *a, "merge is not idempotent");
        assert_eq!(merged(&T::default(), a), *a, "the default is not neutral");
        assert_eq!(serde_json::from_str::<T>(&serde_json::to_string(a).unwrap()).unwrap(), *a);
        assert_eq!(postcard::from_bytes::<T>(&bytes(a)).unwrap(), *a);
        for b in values {
            let ab = merged(a, b);
            assert_eq!(ab, merged(b, a), "merge is not commutative");
            assert_eq!(bytes(&ab), bytes(&merged(b, a)), "equal states encode differently");
            for c in values {
                assert_eq!(merged(&ab, c), merged(a, &merged(b, c)), "merge is not associative");
            }
        }
    }
}

/// Folds on what one replica has seen, so that many folds are premature and hit live writers.
fn count(it: &mut GCounter<Host>, writer: &mut Writer<Host>, kind: u8, n: u8) -> GCounter<Host> {
    if kind > 0 {
        return it.add(writer, n.into()).unwrap();
    }
    let (name, through) = (host(usize::from(n) % REPLICAS), writer.incarnation());
    it.fold(name, through, it.sum_through(&name, through).try_into().unwrap()).unwrap()
}

fn edit(it: &mut OrSet<u8, Host>, writer: &mut Writer<Host>, kind: u8, n: u8) -> OrSet<u8, Host> {
    if kind.is_multiple_of(2) { it.insert(writer, n).unwrap() } else { it.remove(&n) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn g_counter(steps in histories()) {
        check(&steps, count);
    }

    #[test]
    fn pn_counter(steps in histories()) {
        check(&steps, |it: &mut PnCounter<_>, writer, kind, n| match kind {
            0 => {
                let (added, subtracted) = it.sums_through(writer.name(), n.into());
                it.fold(*writer.name(), n.into(), (added as u64, subtracted as u64)).unwrap()
            }
            1 | 2 => it.subtract(writer, n.into()).unwrap(),
            _ => it.add(writer, n.into()).unwrap(),
        });
    }

    #[test]
    fn g_set(steps in histories()) {
        check(&steps, |it: &mut GSet<_>, _, kind, n| it.insert((kind, n)));
    }

    #[test]
    fn or_set(steps in histories()) {
        check(&steps, edit);
    }

    #[test]
    fn or_set_with_one_writer_misused_by_all(steps in histories()) {
        check(&steps, |it, _, kind, n| edit(it, &mut Writer::new(host(0), 0), kind, n));
    }

    #[test]
    fn lww_register(steps in histories()) {
        check(&steps, |it: &mut LwwRegister<_, _>, writer, time, n| {
            it.set(writer, HybridTime { micros: time.into(), counter: 0 }, n).unwrap()
        });
    }

    #[test]
    fn mv_register(steps in histories()) {
        check(&steps, |it: &mut MvRegister<_, _>, writer, _, n| it.set(writer, n).unwrap());
    }

    #[test]
    fn map_of_counters(steps in histories()) {
        check(&steps, |it: &mut Map<_, _>, writer, kind, n| match kind {
            5 => it.remove((n % 2, ())).unwrap(),
            _ => it.update((n % 2, ()), |it| Ok::<_, ()>(count(it, writer, kind, n))).unwrap(),
        });
    }

    #[test]
    fn map_of_sets(steps in histories()) {
        check(&steps, |it: &mut Map<_, _>, writer, kind, n| match kind {
            5 => it.remove(n % 2).unwrap(),
            _ => it.update(n % 2, |it| Ok::<_, ()>(edit(it, writer, kind, n))).unwrap(),
        });
    }
}

#[test]
#[should_panic(expected = "not commutative")]
fn the_laws_catch_a_register_that_takes_whatever_comes_last() {
    #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
    struct Overwrite(u8);

    impl Crdt for Overwrite {
        fn merge(&mut self, other: &Self) -> bool {
            std::mem::replace(&mut self.0, other.0) != other.0
        }
    }
    check_laws(&[Overwrite(1), Overwrite(2)]);
}
