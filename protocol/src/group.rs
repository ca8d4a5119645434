use alloc::vec::Vec;
use core::time::Duration;

use bytes::Bytes;

use crate::keys::MessageKey;
use crate::spool::Blob;
use crate::standing::Standing;
use crate::{
    Batch, Broadcast, Framed, GroupId, Ineligible, Level, Member, Name, Office, Run, SendError,
    SnapshotId, Time,
};

/// How a member with no stored state enters its group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Start {
    /// Found it with these members, or join it if it turns out to be running. One's own name is
    /// implied, and order and repeats do not matter.
    Found(Vec<Name>),
    /// Join through whichever members the driver connects to.
    Join,
}

/// A broadcast layer whose members come and go.
///
/// Peers are names. The driver keeps at most one link a name, and drops what it cannot send. Each
/// message states its sender's incarnation and group itself, so a restarted process never answers
/// for its predecessor, whatever the driver does.
///
/// Every accepted payload comes back exactly once and in the order it was sent: as a delivery
/// marked [`own`](crate::Delivery::own), or as [`Unconfirmed`](crate::Event::Unconfirmed).
/// While the member is not in a view, sends are refused as [`Full`](crate::SendError::Full).
pub trait Group: Broadcast<Peer = Name, Sender = Run> {
    /// A link to `peer` is up, whichever end dialled. This is how a joiner learns whom to ask.
    fn handle_connected(&mut self, now: Time, peer: Name);

    /// The process last linked as `peer` is almost surely gone: a redial was refused, or another
    /// process answered. This only shortens timeouts, and safety never depends on it.
    fn handle_refused(&mut self, now: Time, peer: &Name);

    /// The members and would-be members that the driver should keep links to, besides the
    /// addresses it was configured with.
    fn contacts(&self) -> Vec<Member>;

    /// The group this member belongs to, once it knows.
    fn group_id(&self) -> Option<GroupId>;

    /// Answers [`SnapshotWanted`](crate::Event::SnapshotWanted). Events go on meanwhile, and an
    /// answer that is no longer needed is ignored.
    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes);

    /// Like [`provide_snapshot`](Self::provide_snapshot), for a state that may be in a spool.
    ///
    /// # Panics
    /// If it is, and the layer is of a kind that takes no [spool](crate::spool).
    fn provide_blob(&mut self, id: SnapshotId, state: Blob) {
        let Blob::Memory(state) = state else { panic!("this layer keeps states only in memory") };
        self.provide_snapshot(id, state);
    }

    /// Asks for one [`Barrier`](crate::Event::Barrier) event, which will follow every message that
    /// any member had delivered before this call. Returns false if the order cannot promise that.
    fn barrier(&mut self) -> bool;

    /// Asks the group to drop a member that is gone for good. A later view shows the outcome.
    /// Returns false if the current view has no other member of that name.
    fn remove(&mut self, now: Time, member: &Name) -> bool;

    /// Leaves cleanly. [`Left`](crate::Event::Left) follows within four seconds, also when no
    /// majority answers, provided that events are polled.
    fn leave(&mut self, now: Time);

    /// Like [`leave`](Self::leave), but a member that would stay a voter gives up its vote too.
    fn retire(&mut self, now: Time) {
        self.leave(now);
    }

    /// How this process stands, once it has a group. The driver tells each process that it reaches,
    /// at least once a second.
    fn standing(&self) -> Option<Standing> {
        None
    }

    /// Takes the standing of another process, of this group or of another of the same name.
    fn handle_standing(&mut self, _now: Time, _theirs: Standing) {}

    /// Where the group was founded. The driver keeps dialling these addresses for as long as the
    /// member runs, so that a founder that starts there again finds this group and founds no other.
    fn founders(&self) -> Vec<Member> {
        Vec::new()
    }

    /// Says whether the application has a state. The snapshots of one that has none are empty, and
    /// are given to others only if no member has a state. Providing a snapshot without this call
    /// counts as having one. Only the first word on the matter counts.
    fn declare_state(&mut self, _has_state: bool) {}

    /// Whether this member is in a group that can deliver, and has handed its application all that
    /// it had to catch up on.
    fn is_ready(&self) -> bool {
        self.standing().is_some_and(|standing| standing.can_deliver)
    }

    /// The level that this member knows its group to have agreed. It may be ahead of the events.
    /// A process whose highest level is lower can take no part, so the driver may refuse its links.
    fn level(&self) -> Level {
        Level::FIRST
    }

    /// The members, this one included, that are not known here to allow `level`, by name. It is
    /// empty while this member knows no members, so only [`level`](Self::level) permits a feature.
    fn lacking(&self, _level: Level) -> Vec<Name> {
        Vec::new()
    }

    /// Raises the highest level that this member allows. A lower one than before is ignored.
    fn allow_level(&mut self, _now: Time, _highest: Level) {}

    /// Like [`broadcast`](Broadcast::broadcast), for a message that follows its causes and takes no
    /// position. It comes back, and is delivered within a view, like any other.
    ///
    /// # Errors
    /// The message was not accepted. A sequencer needs [`Level::SECOND`] for it.
    fn broadcast_causal_only(
        &mut self,
        payload: Self::Payload,
    ) -> Result<(), SendError<Self::Payload>> {
        Err(SendError::Unsupported(payload))
    }

    /// Like [`broadcast`](Broadcast::broadcast), for a message that is delivered only if no member has
    /// used its [key](crate::keys) lately. Otherwise it comes back as
    /// [`Repeated`](crate::Event::Repeated), and takes neither a position nor a number.
    ///
    /// # Errors
    /// The message was not accepted. It needs a total order, and [`Level::SECOND`].
    fn broadcast_keyed(
        &mut self,
        _key: MessageKey,
        payload: Self::Payload,
    ) -> Result<(), SendError<Self::Payload>> {
        Err(SendError::Unsupported(payload))
    }

    /// Like [`broadcast`](Broadcast::broadcast) for each of `messages`, all or none. This is only
    /// faster, since a layer that frames its messages alike sends their buffer without a copy.
    ///
    /// # Errors
    /// None was accepted. After [`Unsupported`](SendError::Unsupported), send them one by one.
    fn broadcast_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        Err(SendError::Unsupported(messages))
    }

    /// Gives the round trip to the farthest member, as it is with no traffic. Buffers and windows then
    /// [follow the path](crate::flow). Safety never depends on it.
    fn set_round_trip(&mut self, _round_trip: Duration) {}

    /// Takes the next events in one step, if they are deliveries that travelled together with the
    /// last one. It is never empty. This is only faster than [`poll_event`](Broadcast::poll_event).
    fn poll_batch(&mut self) -> Option<Batch> {
        None
    }

    /// Makes a member that was started to [join](Start::Join) found a group of one, as an
    /// [`Init`](crate::founding::Init) has allowed. Returns false, and does nothing, if it knows of a
    /// group or is leaving.
    fn found(&mut self, _now: Time) -> bool {
        false
    }

    /// Asks a layer that has been given no size for its log to keep no more than about `bytes` of it
    /// in memory. It never raises the default.
    fn limit_log_memory(&mut self, _bytes: u64) {}

    /// The sequencer or leader, while this member knows of one that can order messages.
    fn leader(&self) -> Option<Name> {
        self.status().leader
    }

    /// Asks the group to give `member` an office. A later view, or [`leader`](Self::leader), shows
    /// the outcome. The request is repeated to each leader, and lapses at `until`.
    ///
    /// # Errors
    /// Nothing was asked.
    fn appoint(
        &mut self,
        _now: Time,
        _member: &Name,
        _office: Office,
        _until: Time,
    ) -> Result<(), Ineligible> {
        Err(Ineligible::Unsupported)
    }
}
