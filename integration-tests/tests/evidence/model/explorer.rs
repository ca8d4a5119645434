//! A [`System`] as a `stateright` model.
//!
//! A member has far fewer states than its group. So members and packets are kept once, by number,
//! and the real code runs once for each pair of a member's state and an input.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
};

use stateright::{Checker, HasDiscoveries, Model, Property};

use super::{System, hash};

const SAFE: &str = "the guarantees hold";
const LIVE: &str = "the group can still finish";

type Id = u32;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
struct State {
    members: Vec<Id>,
    /// Sorted, and without repeats.
    packets: Vec<Id>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Action<C> {
    Call(usize, C),
    Receive(Id),
}

#[derive(Debug, Hash)]
struct Packet<M> {
    from: usize,
    to: usize,
    message: M,
}

/// What follows from the members' states alone.
struct Facts<C> {
    safe: Result<(), String>,
    live: Result<(), String>,
    goals: Vec<bool>,
    calls: Vec<(usize, C)>,
}

struct Numbered<T> {
    ids: HashMap<u64, Id>,
    values: Vec<T>,
}

impl<T> Numbered<T> {
    fn new() -> Self {
        Self { ids: HashMap::new(), values: Vec::new() }
    }

    fn id(&mut self, fingerprint: u64, value: T) -> Id {
        *self.ids.entry(fingerprint).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as Id - 1
        })
    }

    fn get(&self, id: Id) -> &T {
        &self.values[id as usize]
    }
}

/// A member's next state, and the packets that it sent.
type Outcome = (Id, Vec<Id>);

struct Tables<S: System> {
    system: S,
    members: Numbered<S::Member>,
    packets: Numbered<Packet<S::Message>>,
    steps: HashMap<(Id, Action<S::Call>), Outcome>,
    facts: HashMap<Vec<Id>, Arc<Facts<S::Call>>>,
}

impl<S: System> Tables<S> {
    fn outcome(&mut self, from: usize, mut member: S::Member) -> Outcome {
        let sent = self.system.transmit(&mut member).into_iter().map(|(to, message)| {
            let packet = Packet { from, to, message };
            self.packets.id(hash(&packet), packet)
        });
        let sent = sent.collect();
        (self.members.id(S::fingerprint(&member), member), sent)
    }

    fn step(&mut self, actor: usize, before: Id, action: Action<S::Call>) -> &Outcome {
        let key = (before, action);
        if !self.steps.contains_key(&key) {
            let mut member = self.members.get(before).clone();
            match &key.1 {
                Action::Call(_, call) => self.system.call(&mut member, call),
                Action::Receive(id) => {
                    let Packet { from, message, .. } = self.packets.get(*id);
                    self.system.receive(&mut member, *from, message.clone());
                }
            }
            let outcome = self.outcome(actor, member);
            self.steps.insert(key.clone(), outcome);
        }
        &self.steps[&key]
    }

    fn facts(&mut self, state: &State) -> Arc<Facts<S::Call>> {
        if let Some(known) = self.facts.get(&state.members) {
            return known.clone();
        }
        let group: Vec<_> = state.members.iter().map(|&id| self.members.get(id)).collect();
        let facts = Arc::new(Facts {
            safe: self.system.check(&group),
            live: self.system.finish(group.iter().copied().cloned().collect()),
            goals: self.system.goals().iter().map(|(_, reached)| reached(&group)).collect(),
            calls: self.system.calls(&group),
        });
        self.facts.insert(state.members.clone(), facts.clone());
        facts
    }
}

struct Explorer<S: System>(Mutex<Tables<S>>);

impl<S: System> Explorer<S> {
    fn tables(&self) -> MutexGuard<'_, Tables<S>> {
        self.0.lock().unwrap()
    }

    fn reaches<const GOAL: usize>(&self, state: &State) -> bool {
        self.tables().facts(state).goals[GOAL]
    }
}

impl State {
    fn send(&mut self, packets: &[Id]) {
        self.packets.extend(packets);
        self.packets.sort_unstable();
        self.packets.dedup();
    }
}

impl<S: System> Model for Explorer<S> {
    type State = State;
    type Action = Action<S::Call>;

    fn init_states(&self) -> Vec<State> {
        let (mut tables, mut state) = (self.tables(), State { members: vec![], packets: vec![] });
        for (index, member) in tables.system.start().into_iter().enumerate() {
            let (member, sent) = tables.outcome(index, member);
            state.members.push(member);
            state.send(&sent);
        }
        vec![state]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        let facts = self.tables().facts(state);
        actions.extend(facts.calls.iter().map(|(actor, call)| Action::Call(*actor, call.clone())));
        actions.extend(state.packets.iter().copied().map(Action::Receive));
    }

    fn next_state(&self, state: &State, action: Self::Action) -> Option<State> {
        let mut tables = self.tables();
        let (actor, used_up) = match action {
            Action::Call(actor, _) => (actor, None),
            Action::Receive(id) => (tables.packets.get(id).to, (!S::REPEATS).then_some(id)),
        };
        let (member, sent) = tables.step(actor, state.members[actor], action);
        if *member == state.members[actor] && sent.is_empty() {
            return None;
        }
        let mut next = state.clone();
        next.members[actor] = *member;
        next.packets.retain(|id| Some(*id) != used_up);
        next.send(sent);
        Some(next)
    }

    fn format_action(&self, action: &Self::Action) -> String {
        match action {
            Action::Call(actor, call) => format!("{actor}: {call:?}"),
            Action::Receive(id) => format!("{:?}", self.tables().packets.get(*id)),
        }
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let always = [
            Property::always(SAFE, |it: &Self, state| it.tables().facts(state).safe.is_ok()),
            Property::always(LIVE, |it: &Self, state| it.tables().facts(state).live.is_ok()),
        ];
        let reaches =
            [Self::reaches::<0>, Self::reaches::<1>, Self::reaches::<2>, Self::reaches::<3>];
        let goals = self.tables().system.goals().into_iter().enumerate();
        let sometimes = goals.map(|(index, (name, _))| Property::sometimes(name, reaches[index]));
        always.into_iter().chain(sometimes).collect()
    }
}

/// Explores every schedule. An error tells what went wrong, and a shortest schedule that shows it.
pub(super) fn explore<S: System>(system: S) -> Result<(), String> {
    let (members, packets) = (Numbered::new(), Numbered::new());
    let tables = Tables { system, members, packets, steps: HashMap::new(), facts: HashMap::new() };
    let checker = Explorer(Mutex::new(tables)).checker();
    let checker = checker.finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    let model = checker.model();
    if let Some(path) = checker.discovery(SAFE).or_else(|| checker.discovery(LIVE)) {
        let facts = model.tables().facts(path.last_state());
        let fault = facts.safe.clone().and(facts.live.clone()).unwrap_err();
        let steps = path.into_actions().into_iter().map(|action| model.format_action(&action));
        return Err([fault].into_iter().chain(steps).collect::<Vec<_>>().join("\n  "));
    }
    checker.assert_properties();
    println!("{} states, {} steps deep", checker.unique_state_count(), checker.max_depth());
    Ok(())
}

/// Panics with the schedule, if any breaks a guarantee.
pub(super) fn verify(system: impl System) {
    explore(system).unwrap_or_else(|schedule| panic!("{schedule}"));
}
