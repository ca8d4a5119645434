//! A group with a simulated disk is still a group.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{
    Batch, Broadcast, Durable, Event, Framed, Group, GroupId, Ineligible, Level, Member, Name,
    Office, SendError, SnapshotId, Status, Storage, Time, keys::MessageKey, spool::Blob,
    standing::Standing,
};

use crate::WithDisk;

impl<L: Broadcast + Durable, S: Storage<L>> Broadcast for WithDisk<L, S> {
    type Payload = L::Payload;
    type Sender = L::Sender;

    fn broadcast(&mut self, payload: L::Payload) -> Result<(), SendError<L::Payload>> {
        self.layer.broadcast(payload)
    }

    fn poll_event(&mut self) -> Option<Event<L::Payload, L::Sender>> {
        self.layer.poll_event()
    }

    fn status(&self) -> Status<L::Peer> {
        self.layer.status()
    }
}

impl<L: Group + Durable, S: Storage<L>> Group for WithDisk<L, S> {
    fn handle_connected(&mut self, now: Time, peer: Name) {
        self.layer.handle_connected(now, peer);
    }

    fn handle_refused(&mut self, now: Time, peer: &Name) {
        self.layer.handle_refused(now, peer);
    }

    fn contacts(&self) -> Vec<Member> {
        self.layer.contacts()
    }

    fn group_id(&self) -> Option<GroupId> {
        self.layer.group_id()
    }

    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.layer.provide_snapshot(id, state);
    }

    fn provide_blob(&mut self, id: SnapshotId, state: Blob) {
        self.layer.provide_blob(id, state);
    }

    fn limit_log_memory(&mut self, bytes: u64) {
        self.layer.limit_log_memory(bytes);
    }

    fn barrier(&mut self) -> bool {
        self.layer.barrier()
    }

    fn remove(&mut self, now: Time, member: &Name) -> bool {
        self.layer.remove(now, member)
    }

    fn leave(&mut self, now: Time) {
        self.layer.leave(now);
    }

    fn retire(&mut self, now: Time) {
        self.layer.retire(now);
    }

    fn standing(&self) -> Option<Standing> {
        self.layer.standing()
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        self.layer.handle_standing(now, theirs);
    }

    fn founders(&self) -> Vec<Member> {
        self.layer.founders()
    }

    fn declare_state(&mut self, has_state: bool) {
        self.layer.declare_state(has_state);
    }

    fn is_ready(&self) -> bool {
        self.layer.is_ready()
    }

    fn level(&self) -> Level {
        self.layer.level()
    }

    fn lacking(&self, level: Level) -> Vec<Name> {
        self.layer.lacking(level)
    }

    fn allow_level(&mut self, now: Time, highest: Level) {
        self.layer.allow_level(now, highest);
    }

    fn broadcast_causal_only(
        &mut self,
        payload: Self::Payload,
    ) -> Result<(), SendError<Self::Payload>> {
        self.layer.broadcast_causal_only(payload)
    }

    fn broadcast_keyed(
        &mut self,
        key: MessageKey,
        payload: Self::Payload,
    ) -> Result<(), SendError<Self::Payload>> {
        self.layer.broadcast_keyed(key, payload)
    }

    fn broadcast_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        self.layer.broadcast_framed(messages)
    }

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.layer.set_round_trip(round_trip);
    }

    fn poll_batch(&mut self) -> Option<Batch> {
        self.layer.poll_batch()
    }

    fn found(&mut self, now: Time) -> bool {
        self.layer.found(now)
    }

    fn leader(&self) -> Option<Name> {
        self.layer.leader()
    }

    fn appoint(
        &mut self,
        now: Time,
        member: &Name,
        office: Office,
        until: Time,
    ) -> Result<(), Ineligible> {
        self.layer.appoint(now, member, office, until)
    }
}
