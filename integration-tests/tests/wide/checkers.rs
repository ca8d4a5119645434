//! Each checker of the wide campaign catches a layer that breaks its guarantee.

use bytes::Bytes;
use ordercast_protocol::founding::Policy;
use ordercast_protocol::standing::Standing;
use ordercast_protocol::{
    Broadcast, Event, Group, GroupId, Halt, InvalidMessage, Member, Name, Protocol, Run, SendError,
    SnapshotId, Status, Time, Transmit,
};
use ordercast_sim::group::Fault;
use ordercast_view::Config;

use crate::setup::{Safety, Setup, Stack};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Flaw {
    None,
    FoundsAtOnce,
    ForgetsTheFounders,
    IgnoresRivals,
    KeepsDoubtsToItself,
    KeepsItsOwnFoundingState,
    StopsForNoReason,
}

struct Flawed<G>(G, Flaw);

impl<G: Protocol> Protocol for Flawed<G> {
    type Peer = G::Peer;
    type Message = G::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: G::Peer,
        it: G::Message,
    ) -> Result<(), InvalidMessage> {
        self.0.handle_message(now, from, it)
    }
    fn handle_timeout(&mut self, now: Time) {
        self.0.handle_timeout(now);
    }
    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<G::Peer, G::Message>> {
        self.0.poll_transmit(now)
    }
    fn poll_timeout(&self) -> Option<Time> {
        self.0.poll_timeout()
    }
}

impl<G: Group<Payload = Bytes>> Broadcast for Flawed<G> {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        self.0.broadcast(payload)
    }
    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        match (self.0.poll_event()?, self.1) {
            (Event::Unsettled(_), Flaw::KeepsDoubtsToItself) => self.poll_event(),
            (Event::Snapshot { state, .. }, Flaw::KeepsItsOwnFoundingState) if state.len() == 1 => {
                self.poll_event()
            }
            (Event::Excluded, Flaw::StopsForNoReason) => Some(Event::Halted(Halt::Replaced)),
            (event, _) => Some(event),
        }
    }
    fn status(&self) -> Status<Name> {
        self.0.status()
    }
}

impl<G: Group<Payload = Bytes>> Group for Flawed<G> {
    fn handle_connected(&mut self, now: Time, peer: Name) {
        self.0.handle_connected(now, peer);
    }
    fn handle_refused(&mut self, now: Time, peer: &Name) {
        self.0.handle_refused(now, peer);
    }
    fn contacts(&self) -> Vec<Member> {
        self.0.contacts()
    }
    fn group_id(&self) -> Option<GroupId> {
        self.0.group_id()
    }
    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.0.provide_snapshot(id, state);
    }
    fn barrier(&mut self) -> bool {
        self.0.barrier()
    }
    fn remove(&mut self, now: Time, member: &Name) -> bool {
        self.0.remove(now, member)
    }
    fn leave(&mut self, now: Time) {
        self.0.leave(now);
    }
    fn standing(&self) -> Option<Standing> {
        self.0.standing()
    }
    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        if self.1 != Flaw::IgnoresRivals {
            self.0.handle_standing(now, theirs);
        }
    }
    fn founders(&self) -> Vec<Member> {
        if self.1 == Flaw::ForgetsTheFounders { Vec::new() } else { self.0.founders() }
    }
}

/// What drawn plans find in a sequencer with `flaw`.
fn faults(flaw: Flaw, founders: usize) -> impl Iterator<Item = Fault> {
    let campaign =
        Setup { safety: Safety::None, ..Setup::new(Stack::Sequencer, founders, 4) }.campaign();
    (0..100).filter_map(move |seed| {
        let played = campaign.run(seed, |it| {
            let founding = match flaw {
                Flaw::FoundsAtOnce => Policy::default().state(it.founding.state),
                _ => it.founding,
            };
            let config = Config::default().founding(founding);
            Flawed(ordercast_view::sequencer(it.me, it.start, config, it.seed, it.now), flaw)
        });
        Some(played.err()?.fault)
    })
}

#[test]
fn the_wrapper_alone_passes() {
    assert_eq!(faults(Flaw::None, 1).next(), None);
}

#[test]
fn a_founder_that_does_not_listen_first() {
    assert!(faults(Flaw::FoundsAtOnce, 1).any(|it| matches!(it, Fault::SecondGroup { .. })));
}

#[test]
fn members_that_do_not_dial_the_founders() {
    assert!(faults(Flaw::ForgetsTheFounders, 1).any(|it| matches!(it, Fault::SecondGroup { .. })));
}

#[test]
fn two_groups_that_ignore_each_other() {
    assert!(faults(Flaw::IgnoresRivals, 1).any(|it| matches!(it, Fault::TwoHistories { .. })));
}

#[test]
fn a_sender_that_is_not_told_of_a_discarded_message() {
    assert!(faults(Flaw::KeepsDoubtsToItself, 3).any(|it| matches!(it, Fault::SilentLoss { .. })));
}

#[test]
fn a_founder_that_starts_from_a_state_of_its_own() {
    let mut faults = faults(Flaw::KeepsItsOwnFoundingState, 3);
    assert!(faults.any(|it| matches!(it, Fault::FoundingState { .. })));
}

#[test]
fn a_member_that_stops_without_cause() {
    assert!(faults(Flaw::StopsForNoReason, 3).any(|it| matches!(it, Fault::Halted { .. })));
}
