//! Each checker of the group campaign catches a layer that breaks its guarantee.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Broadcast, Delivery, Event, Group, GroupId, InvalidMessage, Member, Name, Protocol, Run,
    SendError, SnapshotId, Status, Time, Transmit,
};
use ordercast_sim::WithDisk;
use ordercast_sim::group::{Action, Boot, Campaign, Fault, Target};
use ordercast_total::consensus::{Config, Consensus, MemoryStorage, Message};

use crate::campaign::{campaign, on_disk};

type Events = VecDeque<Event<Bytes, Run>>;
/// Passes an event on, or does not. It may keep events aside.
type Flaw = fn(Event<Bytes, Run>, &mut Broken);

/// A correct layer, whose events go through a flaw at member `b`.
struct Broken {
    inner: Consensus,
    flaw: Option<Flaw>,
    ready: Events,
    aside: Events,
    /// Whether barriers are reached at once.
    hasty: bool,
}

impl Protocol for Broken {
    type Peer = Name;
    type Message = Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        message: Message,
    ) -> Result<(), InvalidMessage> {
        self.inner.handle_message(now, from, message)
    }
    fn handle_timeout(&mut self, now: Time) {
        self.inner.handle_timeout(now);
    }
    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Message>> {
        self.inner.poll_transmit(now)
    }
    fn poll_timeout(&self) -> Option<Time> {
        self.inner.poll_timeout()
    }
}

impl Broadcast for Broken {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        self.inner.broadcast(payload)
    }
    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        while self.ready.is_empty() {
            let event = self.inner.poll_event()?;
            self.flaw.unwrap_or(pass)(event, self);
        }
        self.ready.pop_front()
    }
    fn status(&self) -> Status<Name> {
        self.inner.status()
    }
}

impl Group for Broken {
    fn handle_connected(&mut self, now: Time, peer: Name) {
        self.inner.handle_connected(now, peer);
    }
    fn handle_refused(&mut self, now: Time, peer: &Name) {
        self.inner.handle_refused(now, peer);
    }
    fn contacts(&self) -> Vec<Member> {
        self.inner.contacts()
    }
    fn group_id(&self) -> Option<GroupId> {
        self.inner.group_id()
    }
    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.inner.provide_snapshot(id, state);
    }
    fn barrier(&mut self) -> bool {
        self.ready.extend(self.hasty.then_some(Event::Barrier));
        self.hasty || self.inner.barrier()
    }
    fn remove(&mut self, now: Time, member: &Name) -> bool {
        self.inner.remove(now, member)
    }
    fn leave(&mut self, now: Time) {
        self.inner.leave(now);
    }
}

fn pass(event: Event<Bytes, Run>, layer: &mut Broken) {
    layer.ready.push_back(event);
}

fn boot(flaw: Flaw) -> impl Fn(Boot<Broken>) -> Broken {
    move |boot| Broken {
        flaw: (boot.me.name.as_str() == "b").then_some(flaw),
        inner: Consensus::new(boot.me, boot.start, Config::default(), boot.seed, boot.now),
        ready: Events::new(),
        aside: Events::new(),
        hasty: false,
    }
}

fn faults(campaign: &Campaign, flaw: Flaw) -> impl Iterator<Item = Fault> {
    (0..60).filter_map(move |seed| Some(campaign.run(seed, boot(flaw)).err()?.fault))
}

macro_rules! catches {
    ($test:ident: $fault:ident in $campaign:expr, $flaw:expr) => {
        #[test]
        fn $test() {
            assert!(faults(&$campaign, $flaw).any(|fault| matches!(fault, Fault::$fault { .. })));
        }
    };
}

fn altered(
    mut event: Event<Bytes, Run>,
    alter: fn(&mut Delivery<Bytes, Run>),
) -> Event<Bytes, Run> {
    if let Event::Deliver(delivery) = &mut event {
        alter(delivery);
    }
    event
}

/// Holds back one of the others' messages at a time, until an event comes that may overtake it.
fn swap(
    event: Event<Bytes, Run>,
    layer: &mut Broken,
    overtakes: fn(&Run, &Event<Bytes, Run>) -> bool,
) {
    match (layer.aside.pop_front(), event) {
        (Some(Event::Deliver(mut held)), mut event) if overtakes(&held.sender, &event) => {
            if let Event::Deliver(next) = &mut event {
                std::mem::swap(&mut held.position, &mut next.position);
            }
            layer.ready.extend([event, Event::Deliver(held)]);
        }
        (None, Event::Deliver(delivery)) if !delivery.own => {
            layer.aside.push_back(Event::Deliver(delivery))
        }
        (held, event) => layer.ready.extend(held.into_iter().chain([event])),
    }
}

fn swap_senders(event: Event<Bytes, Run>, layer: &mut Broken) {
    swap(event, layer, |held, event| matches!(event, Event::Deliver(next) if next.sender != *held));
}

fn swap_once(event: Event<Bytes, Run>, layer: &mut Broken) {
    let is_early = matches!(&event, Event::Deliver(delivery) if delivery.position <= Some(2));
    if is_early { swap_senders(event, layer) } else { pass(event, layer) }
}

#[test]
fn the_wrapper_alone_passes() {
    assert_eq!(faults(&campaign(3), pass).next(), None);
}

catches!(a_changed_payload: Invented in Campaign::new(3), |event, layer| {
    pass(altered(event, |delivery| delivery.payload.truncate(5)), layer);
});

catches!(a_wrong_sender: Invented in Campaign::new(3), |event, layer| {
    pass(altered(event, |delivery| delivery.sender.name = "z".parse().unwrap()), layer);
});

catches!(a_repeat: Repeated in Campaign::new(3), |event, layer| {
    layer.ready.extend(matches!(event, Event::Deliver(_)).then(|| event.clone()));
    pass(event, layer);
});

catches!(a_senders_messages_swapped: SenderOrder in Campaign::new(3), |event, layer| {
    swap(event, layer, |held, event| matches!(event, Event::Deliver(next) if next.sender == *held));
});

catches!(an_effect_before_its_cause: CausalOrder in Campaign::new(3).causal(true), swap_senders);

catches!(another_order: Disagreement in Campaign::new(3).total(true), swap_senders);

catches!(a_gap_in_positions: Position in campaign(3), |event, layer| {
    pass(altered(event, |it| it.position = it.position.map(|p| p + p / 9)), layer);
});

catches!(another_view: View in Campaign::new(3), |mut event, layer| {
    if let Event::View(view) = &mut event {
        view.members.reverse();
    }
    pass(event, layer);
});

catches!(a_delivery_in_the_wrong_view: SameView in Campaign::new(3), |event, layer| {
    swap(event, layer, |_, event| matches!(event, Event::View(_)));
});

catches!(an_own_message_not_marked: Return in Campaign::new(3), |event, layer| {
    pass(altered(event, |delivery| delivery.own = false), layer);
});

catches!(an_own_message_back_twice: Return in Campaign::new(3), |event, layer| {
    let own = event.clone().into_delivery().filter(|delivery| delivery.own);
    pass(event, layer);
    layer.ready.extend(own.map(|delivery| Event::Unconfirmed(delivery.payload)));
});

catches!(a_stale_barrier: Barrier in Campaign::new(3), |event, layer| {
    layer.hasty = true;
    pass(event, layer);
});

catches!(a_snapshot_that_lacks_a_message: FinalState in Campaign::new(3), |mut event, layer| {
    if let Event::Snapshot { state, .. } = &mut event {
        *state = state.slice(state.len().min(4)..);
    }
    pass(event, layer);
});

catches!(a_member_that_stops: NoProgress in Campaign::new(3), |_, _| {});

catches!(a_panic: Panic in Campaign::new(3), |_, _| std::panic::resume_unwind(Box::new("broken")));

#[test]
fn a_crashed_members_log_must_agree_only_if_the_order_is_safe() {
    let send = |member| Action::Send { from: Target::Member(member), count: 1, size: 0 };
    let crash = Action::Crash { member: Target::Member(1), noticed: true };
    let plan: Vec<_> = (1..).map(Duration::from_secs).zip([send(0), send(2), crash]).collect();
    let play = |safe| Campaign::new(3).total(true).safe(safe).play(0, &plan, boot(swap_once));
    assert!(matches!(play(true).unwrap_err().fault, Fault::Disagreement { position: 1, .. }));
    play(false).unwrap();
}

#[test]
fn a_member_that_keeps_its_incarnation_without_its_disk() {
    let forgetful = |seed| {
        move |mut boot: Boot<WithDisk<Consensus, MemoryStorage>>| {
            boot.previous = None;
            on_disk(seed)(boot)
        }
    };
    let run = |seed| campaign(3).durable(true).run(seed, forgetful(seed));
    assert!((0..40).any(|seed| run(seed).is_err()));
}
