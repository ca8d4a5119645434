//! Compares the replicas at every position.
//!
//! The first replica of each code to reach a position leaves a record, and every later one must
//! match it. A *shadow* is restored from that first replica's snapshot after every change, and applies
//! the next too. So whatever a snapshot leaves out shows at the first position where it matters.

use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::{Delivery, Run};
use ordercast_replica::{Timestamp, driver::Stop};

use super::{
    Cause,
    code::{Applied, Call, Code, Event, Replica},
    failure::Fault,
    value::{Places, Value, abridge},
};

/// How often a snapshot is restored to see whether a sequence in it keeps its order. Two items of a
/// `HashMap` keep theirs by chance one time in two.
const ORDER_TRIALS: usize = 40;

pub(super) struct Comparison<'a> {
    codes: &'a [Code],
    /// By position, and then one for each code.
    conduct: BTreeMap<u64, Vec<Conduct>>,
    /// The same, where a machine changed or was restored.
    states: BTreeMap<u64, Vec<State>>,
    /// For each code.
    shadows: Vec<Option<Box<dyn Replica>>>,
    /// For each code, the sequences in its snapshot whose order `restore` does not keep.
    unordered: Vec<Places>,
}

#[derive(Clone)]
struct Witness {
    name: String,
    code: usize,
}

/// What a replica did at one position.
struct Conduct {
    witness: Witness,
    calls: Vec<Call>,
    version: u32,
    time: Option<Timestamp>,
}

struct State {
    witness: Witness,
    /// Where the snapshot was taken, which may be after the change.
    position: u64,
    version: u32,
    value: Value,
    snapshot: Bytes,
}

/// Two replicas at one position.
struct Pair<'a> {
    position: u64,
    witnesses: [&'a Witness; 2],
    cause: Cause,
}

impl Pair<'_> {
    fn fault(&self, part: &str, [left, right]: [String; 2]) -> Fault {
        let [first, second] = self.witnesses.map(|witness| witness.name.clone());
        let description = format!("{part} is {left} at {first}, and {right} at {second}");
        let fault = Fault::new(self.position, &first, self.cause, description);
        Fault { members: vec![first, second], ..fault }
    }

    fn contrast(&self, root: &str, left: &Value, right: &Value) -> Fault {
        let (path, parts) = left.contrast(right, root.into());
        self.fault(&format!("`{path}`"), parts)
    }
}

impl<'a> Comparison<'a> {
    pub(super) fn new(codes: &'a [Code]) -> Self {
        Self {
            codes,
            conduct: BTreeMap::new(),
            states: BTreeMap::new(),
            shadows: codes.iter().map(|_| None).collect(),
            unordered: vec![Places::new(); codes.len()],
        }
    }

    /// Judges `replica`, which has just taken `event` and made `calls`.
    pub(super) fn observe(
        &mut self,
        name: &str,
        code: usize,
        replica: &dyn Replica,
        event: &Event,
        calls: Vec<Call>,
    ) -> Result<(), Fault> {
        let (witness, position) = (Witness { name: name.into(), code }, replica.position());
        match event {
            Event::Snapshot { .. } => self.check_copy(&witness, replica),
            Event::Deliver(delivery) => {
                let has_changed = !calls.is_empty();
                let is_first = self.check_conduct(&witness, replica, calls)?;
                if has_changed {
                    self.check_state(&witness, position, replica)?;
                }
                if is_first { self.check_shadow(witness, replica, delivery) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }

    /// Judges `replica`, which has just started from its machine's own store.
    pub(super) fn observe_reopened(
        &mut self,
        name: &str,
        code: usize,
        replica: &dyn Replica,
    ) -> Result<(), Fault> {
        let witness = Witness { name: format!("the store of {name}"), code };
        self.check_copy(&witness, replica).map_err(|fault| match fault.cause {
            Cause::Snapshot => Fault { cause: Cause::Store, ..fault },
            _ => fault,
        })
    }

    /// For a replica that has its state from elsewhere than the order.
    fn check_copy(&mut self, witness: &Witness, replica: &dyn Replica) -> Result<(), Fault> {
        let position = replica.position();
        let changed = self.states.range(..=position).next_back().map_or(position, |(at, _)| *at);
        self.check_state(witness, changed, replica)
    }

    fn check_shadow(
        &mut self,
        Witness { name, code }: Witness,
        original: &dyn Replica,
        delivery: &Delivery<Bytes, Run>,
    ) -> Result<(), Fault> {
        let position = original.position();
        let shadow = self.shadows[code].take().filter(|it| it.position() + 1 == position);
        if let Some(mut shadow) = shadow {
            let witness = Witness { name: "a copy restored just before".into(), code };
            let taken = shadow.handle_event(Event::Deliver(delivery.clone().own(false)));
            taken.map_err(|stop| self.stopped(position, &witness, &stop))?;
            let calls = shadow.take_calls();
            let has_changed = !calls.is_empty();
            self.check_conduct(&witness, &*shadow, calls)?;
            if !has_changed {
                self.shadows[code] = Some(shadow);
                return Ok(());
            }
            self.check_state(&witness, position, &*shadow)?;
        }
        let witness = Witness { name: format!("a copy restored from {name}"), code };
        let restored = original.snapshot().and_then(|it| self.codes[code].restore(position, &it));
        let shadow = restored.map_err(|stop| self.stopped(position, &witness, &stop))?;
        let contrast = self.codes[code].contrast;
        if let Some(machines) = contrast.and_then(|it| it(original.machine(), shadow.machine())) {
            let original = Witness { name, code };
            let pair = self.pair(position, [&original, &witness], shadow.summary().version);
            return Err(pair.fault("the machine", from_first_difference(machines)));
        }
        self.check_copy(&witness, &*shadow)?;
        self.shadows[code] = Some(shadow);
        Ok(())
    }

    fn pair<'w>(&self, position: u64, witnesses: [&'w Witness; 2], version: u32) -> Pair<'w> {
        let code = witnesses[0].code;
        let acts_as_older = code > 0 && version < self.codes[code].support.newest;
        let is_mixed = code != witnesses[1].code || acts_as_older;
        Pair { position, witnesses, cause: if is_mixed { Cause::Version } else { Cause::Snapshot } }
    }

    fn stopped(&self, position: u64, witness: &Witness, stop: &Stop) -> Fault {
        let cause = if witness.code > 0 { Cause::Version } else { Cause::Encoding };
        Fault::new(position, &witness.name, cause, format!("{} stops: {stop}", witness.name))
    }

    /// Says whether it is the first of its code at this position.
    fn check_conduct(
        &mut self,
        witness: &Witness,
        replica: &dyn Replica,
        calls: Vec<Call>,
    ) -> Result<bool, Fault> {
        let (position, summary) = (replica.position(), replica.summary());
        if let Some(position) = summary.disputed_at {
            let what = "the replicas give digests of which none has a majority".into();
            return Err(Fault::new(position, &witness.name, Cause::Digest, what));
        }
        let (version, time) = (summary.version, (summary.version > 0).then(|| replica.time()));
        let conduct = Conduct { witness: witness.clone(), calls, version, time };
        let known = self.conduct.get(&position).map_or(&[][..], Vec::as_slice);
        if let Some(same) = known.iter().find(|it| it.witness.code == witness.code) {
            return self.compare_conduct(position, [same, &conduct]).map(|()| false);
        }
        for other in known {
            let mut both = [other, &conduct];
            both.sort_by_key(|it| it.witness.code);
            self.compare_conduct(position, both)?;
        }
        self.conduct.entry(position).or_default().push(conduct);
        Ok(true)
    }

    fn compare_conduct(
        &self,
        position: u64,
        both @ [old, new]: [&Conduct; 2],
    ) -> Result<(), Fault> {
        let pair = self.pair(position, both.map(|it| &it.witness), old.version);
        let agreed = both.map(|it| (it.version, it.time));
        if agreed[0] != agreed[1] {
            let shown = agreed.map(|it| format!("{it:?}"));
            return Err(Pair { cause: Cause::Library, ..pair }.fault("the version and time", shown));
        }
        let inputs = both.map(|it| Vec::from_iter(it.calls.iter().map(|call| call.input)));
        if inputs[0] != inputs[1] {
            return Err(pair.fault("what the machine is given", inputs.map(|it| format!("{it:?}"))));
        }
        for calls @ (left, right) in old.calls.iter().zip(&new.calls) {
            if left.context != right.context {
                let shown = <[_; 2]>::from(calls).map(|call| format!("{:?}", call.context));
                return Err(Pair { cause: Cause::Library, ..pair }.fault("the context", shown));
            }
            if let (Some(left), Some(right)) = (&left.applied, &right.applied) {
                self.compare_outputs(&pair, left, right)?;
            }
        }
        Ok(())
    }

    /// The output of newer code counts as the older reads it, since either may answer a repeat.
    fn compare_outputs(&self, pair: &Pair<'_>, old: &Applied, new: &Applied) -> Result<(), Fault> {
        let [older, newer] = pair.witnesses.map(|witness| witness.code);
        let read = self.codes[older].read_output.zip(new.kept.as_ref());
        let is_same = match read {
            _ if older == newer => old.output == new.output,
            Some((read, kept)) => read(kept).is_ok_and(|output| output == old.output),
            None => true,
        };
        if is_same { Ok(()) } else { Err(pair.contrast("output", &old.output, &new.output)) }
    }

    /// `changed` is the position at which the state last changed.
    fn check_state(
        &mut self,
        witness: &Witness,
        changed: u64,
        replica: &dyn Replica,
    ) -> Result<(), Fault> {
        let (position, value) = (replica.position(), replica.state());
        let mut known = self.states.remove(&changed).unwrap_or_default();
        let compared = match known.iter().find(|it| it.witness.code == witness.code) {
            Some(same) => self.compare_states(position, same, witness, &value),
            None => self.add_state(&mut known, witness, value, replica),
        };
        self.states.insert(changed, known);
        compared?;
        let mut invariants = self.codes[witness.code].invariants.iter();
        invariants.find(|(_, holds)| !holds(replica.machine())).map_or(Ok(()), |(invariant, _)| {
            let what = format!("\"{invariant}\" does not hold at {}", witness.name);
            let what = format!("{what}, whose snapshot is {}", replica.state().brief());
            // Where it held for an equal snapshot, it reads something that the snapshot lacks.
            let is_first = self.states[&changed].iter().any(|it| it.witness.name == witness.name);
            let cause = if is_first { Cause::Invariant } else { Cause::Snapshot };
            Err(Fault::new(position, &witness.name, cause, what))
        })
    }

    /// Each code must read from the other's snapshot the state that it has itself.
    fn add_state(
        &mut self,
        known: &mut Vec<State>,
        witness: &Witness,
        value: Value,
        replica: &dyn Replica,
    ) -> Result<(), Fault> {
        let (position, version) = (replica.position(), replica.summary().version);
        let snapshot = replica.snapshot().map_err(|stop| self.stopped(position, witness, &stop))?;
        let state = State { witness: witness.clone(), position, version, value, snapshot };
        for (reader, writer) in known.iter().flat_map(|other| [(other, &state), (&state, other)]) {
            let (code, name) = (reader.witness.code, &writer.witness.name);
            let age = if code < writer.witness.code { "older" } else { "newer" };
            let copy = Witness { name: format!("{age} code restored from {name}"), code };
            let restored = self.codes[code].restore(position, &writer.snapshot);
            let compared = match restored {
                Ok(restored) => self.compare_states(position, reader, &copy, &restored.state()),
                Err(stop) => Err(self.stopped(position, &copy, &stop)),
            };
            compared.map_err(|fault| Fault { cause: Cause::Version, ..fault })?;
        }
        known.push(state);
        Ok(())
    }

    /// A snapshot may list a `HashMap` in any order. Such a list is told from one whose order is
    /// part of the state by restoring it: only the latter comes back as it was.
    fn compare_states(
        &mut self,
        position: u64,
        known: &State,
        witness: &Witness,
        value: &Value,
    ) -> Result<(), Fault> {
        if known.value == *value {
            return Ok(());
        }
        let pair = self.pair(position, [&known.witness, witness], known.version);
        let sorted = known.value.sorted();
        if sorted != value.sorted() {
            return Err(pair.contrast("snapshot", &sorted, &value.sorted()));
        }
        let (mut reordered, unordered) = (Places::new(), &mut self.unordered[witness.code]);
        known.value.find_reordered(value, "", &mut reordered);
        for _ in 0..ORDER_TRIALS {
            if reordered.is_subset(unordered) {
                return Ok(());
            }
            let restored = self.codes[witness.code].restore(position, &known.snapshot);
            if let Some(again) =
                restored.ok().map(|it| it.state()).filter(|it| it.sorted() == sorted)
            {
                known.value.find_reordered(&again, "", unordered);
            }
        }
        Err(Fault { is_reordering: true, ..pair.contrast("snapshot", &known.value, value) })
    }

    /// For each code that has run, a replica at the earliest state that it had.
    pub(super) fn earliest(&self) -> Vec<(usize, Box<dyn Replica>)> {
        let restore = |code: usize| {
            let state = self.states.values().flatten().find(|it| it.witness.code == code)?;
            Some((code, self.codes[code].restore(state.position, &state.snapshot).ok()?))
        };
        (0..self.codes.len()).filter_map(restore).collect()
    }
}

/// Leaves out most of what two long texts begin with.
fn from_first_difference(texts: [String; 2]) -> [String; 2] {
    let same = texts[0].chars().zip(texts[1].chars()).take_while(|(left, right)| left == right);
    let skipped = same.count().saturating_sub(60);
    let gap = if skipped > 0 { "..." } else { "" };
    texts.map(|text| abridge(gap.chars().chain(text.chars().skip(skipped)).collect()))
}
