//! The end of a session that sends messages and requests, and takes replies.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use ordercast_protocol::{Incarnation, InvalidMessage, Time};

use super::{
    lane::Lane,
    packet::{Body, Call, Reply, Segment, encode},
};
use crate::Config;

#[derive(Debug, Clone)]
pub(super) struct Caller {
    pub(super) ticket: u64,
    /// Nothing is sent before the callee has given one.
    key: Option<u64>,
    /// This member's and the callee's.
    incarnations: (Incarnation, Incarnation),
    calls: Lane,
    replies: Lane,
    /// The requests that want a reply, and those of them that wait for room.
    awaited: BTreeSet<u64>,
    unsent: BTreeMap<u64, Bytes>,
    next_probe: Option<Time>,
    /// The waits after the probes that have had no answer. A pause of this process adds nothing.
    silence: Duration,
}

impl Caller {
    pub(super) fn new(
        ticket: u64,
        incarnations: (Incarnation, Incarnation),
        config: &Config,
    ) -> Self {
        Self {
            ticket,
            key: None,
            incarnations,
            calls: Lane::writer(config),
            replies: Lane::reader(config),
            awaited: BTreeSet::new(),
            unsent: BTreeMap::new(),
            next_probe: None,
            silence: Duration::ZERO,
        }
    }

    /// Returns false if there is no room.
    pub(super) fn send(&mut self, payload: &Bytes) -> bool {
        // A large message is not to be copied for each try.
        self.unsent.is_empty()
            && self.calls.may_take(payload.len())
            && self.calls.write(&encode(&Call::Message(payload.clone())))
    }

    /// Numbers must rise.
    pub(super) fn request(&mut self, number: u64, entry: &Bytes) {
        self.awaited.insert(number);
        if !(self.unsent.is_empty() && self.calls.write(entry)) {
            self.unsent.insert(number, entry.clone());
        }
    }

    pub(super) fn forget(&mut self, number: u64) {
        self.awaited.remove(&number);
        self.unsent.remove(&number);
    }

    /// Waits for no reply any more, and gives the numbers of those that it did.
    pub(super) fn forget_all(&mut self) -> BTreeSet<u64> {
        self.unsent.clear();
        std::mem::take(&mut self.awaited)
    }

    pub(super) fn poll_reply(&mut self) -> Option<Reply> {
        self.replies.read().inspect(|(number, _): &Reply| _ = self.awaited.remove(number))
    }

    /// The messages that the callee's application is not known to have taken.
    pub(super) fn into_unconfirmed(mut self) -> impl Iterator<Item = Bytes> {
        self.calls.unconfirmed().filter_map(|call| match call {
            Call::Message(payload) => Some(payload),
            Call::Request(..) => None,
        })
    }

    pub(super) fn is_drained(&self) -> bool {
        self.calls.is_drained()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_drained() && self.awaited.is_empty()
    }

    pub(super) fn silence(&self) -> Duration {
        self.silence
    }

    pub(super) fn hear(&mut self) {
        self.silence = Duration::ZERO;
    }

    pub(super) fn accept(&mut self, key: u64) {
        self.key.get_or_insert(key);
    }

    pub(super) fn handle(&mut self, now: Time, segment: Segment) -> Result<(), InvalidMessage> {
        match segment {
            Segment::Calls(packet) => self.calls.handle(now, packet),
            Segment::Replies(packet) => self.replies.handle(now, packet),
        }
    }

    pub(super) fn transmit(
        &mut self,
        now: Time,
        (config, is_suspected): (&Config, bool),
        mut send: impl FnMut(Body),
    ) {
        if let Some(key) = self.key {
            let mut call = |segment| send(Body::Call { key, segment: Some(segment) });
            while let Some(next) = self.unsent.first_entry().filter(|it| self.calls.write(it.get()))
            {
                next.remove();
            }
            self.calls.transmit(now, |packet| call(Segment::Calls(packet)));
            self.replies.transmit(now, |packet| call(Segment::Replies(packet)));
        }
        if self.is_idle() && !is_suspected {
            (self.next_probe, self.silence) = (None, Duration::ZERO);
            return;
        }
        // A callee that lacks the view will soon have it.
        let is_opening = self.key.is_none() && !is_suspected;
        let wait = if is_opening { config.retry() } else { config.heartbeat };
        let first = if self.key.is_none() { now } else { now + wait };
        if *self.next_probe.get_or_insert(first) <= now {
            (self.next_probe, self.silence) = (Some(now + wait), self.silence + wait);
            let (from, to) = self.incarnations;
            send(self.key.map_or(Body::Open { from, to }, |key| Body::Call { key, segment: None }));
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        [self.next_probe, self.calls.deadline(), self.replies.deadline()]
            .into_iter()
            .flatten()
            .min()
    }
}
