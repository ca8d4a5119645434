//! The same histories on our types and on those of `crdts`. Its maps remove by another rule.

use std::fmt::Debug;

use crdts::{CmRDT, CvRDT};
use ordercast_crdt::{
    Crdt, GCounter, GSet, HybridTime, LwwRegister, MvRegister, OrSet, PnCounter, Writer,
};
use proptest::prelude::*;

use crate::history::{REPLICAS, Step, histories, seeded};

fn agree<Ours: Crdt, Theirs: CvRDT + Clone + Default, Reading: PartialEq + Debug>(
    steps: &[Step],
    mut update: impl FnMut(&mut Ours, &mut Theirs, &mut Writer<usize>, (usize, u64), u8, u8),
    read: impl Fn(&Ours, &Theirs) -> (Reading, Reading),
) {
    let fresh = |at, life| (Ours::default(), Theirs::default(), Writer::new(at, life));
    let mut replicas: Vec<_> = (0..REPLICAS).map(|at| fresh(at, 0)).collect();
    for (time, &step) in (1..).zip(steps) {
        match step {
            Step::Update { at, kind, argument } => {
                let (ours, theirs, writer) = &mut replicas[at];
                let actor = (at, writer.incarnation());
                update(ours, theirs, writer, actor, kind, argument);
            }
            Step::Merge { at, from } => {
                let (ours, theirs) = (replicas[from].0.clone(), replicas[from].1.clone());
                replicas[at].0.merge(&ours);
                replicas[at].1.merge(theirs);
            }
            Step::Restart { at } => replicas[at] = fresh(at, time),
            // `crdts` has no deltas.
            Step::Delta { .. } => {}
        }
        for (ours, theirs, _) in &replicas {
            let (ours, theirs) = read(ours, theirs);
            assert_eq!(ours, theirs, "after step {time}");
        }
    }
}

fn sorted(values: impl IntoIterator<Item = u8>) -> Vec<u8> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn g_counter(steps in histories()) {
        agree(
            &steps,
            |ours: &mut GCounter<_>, theirs: &mut crdts::GCounter<_>, writer, actor, _, n| {
                ours.add(writer, n.into()).unwrap();
                theirs.apply(theirs.inc_many(actor, n.into()));
            },
            |ours, theirs| (ours.value().to_string(), theirs.read().to_string()),
        );
    }

    #[test]
    fn pn_counter(steps in histories()) {
        agree(
            &steps,
            |ours: &mut PnCounter<_>, theirs: &mut crdts::PNCounter<_>, writer, actor, kind, n| {
                if kind % 2 == 0 {
                    ours.add(writer, n.into()).unwrap();
                    theirs.apply(theirs.inc_many(actor, n.into()));
                } else {
                    ours.subtract(writer, n.into()).unwrap();
                    theirs.apply(theirs.dec_many(actor, n.into()));
                }
            },
            |ours, theirs| (ours.value().to_string(), theirs.read().to_string()),
        );
    }

    #[test]
    fn g_set(steps in histories()) {
        agree(
            &steps,
            |ours: &mut GSet<_>, theirs: &mut crdts::GSet<_>, _, _, kind, n| {
                ours.insert((kind, n));
                theirs.insert((kind, n));
            },
            |ours, theirs| (ours.elements().clone(), theirs.read()),
        );
    }

    #[test]
    fn or_set(steps in histories()) {
        agree(
            &steps,
            |ours: &mut OrSet<_, _>, theirs: &mut crdts::Orswot<_, _>, writer, actor, kind, n| {
                if kind % 2 == 0 {
                    ours.insert(writer, n).unwrap();
                    theirs.apply(theirs.add(n, theirs.read_ctx().derive_add_ctx(actor)));
                } else {
                    ours.remove(&n);
                    theirs.apply(theirs.rm(n, theirs.contains(&n).derive_rm_ctx()));
                }
            },
            |ours, theirs| (ours.iter().copied().collect(), sorted(theirs.read().val)),
        );
    }

    #[test]
    fn lww_register(steps in histories()) {
        let mut micros = 0;
        agree(
            &steps,
            |ours: &mut LwwRegister<_, _>, theirs: &mut crdts::LWWReg<_, u64>, writer, _, _, n| {
                micros += 1;
                ours.set(writer, HybridTime { micros, counter: 0 }, n).unwrap();
                theirs.update(Some(n), micros);
            },
            |ours, theirs| (ours.get().copied(), theirs.val),
        );
    }

    #[test]
    fn mv_register(steps in histories()) {
        agree(
            &steps,
            |ours: &mut MvRegister<_, _>, theirs: &mut crdts::MVReg<_, _>, writer, actor, _, n| {
                ours.set(writer, n).unwrap();
                theirs.apply(theirs.write(n, theirs.read_ctx().derive_add_ctx(actor)));
            },
            |ours, theirs| (sorted(ours.values().copied()), sorted(theirs.read().val)),
        );
    }
}
