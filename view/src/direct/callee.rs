//! The end of a session that takes messages and requests, and sends replies.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::{InvalidMessage, Time};

use super::{
    lane::Lane,
    packet::{Body, Call, Reply, Segment, encode},
};
use crate::Config;

#[derive(Debug, Clone)]
pub(super) struct Callee {
    pub(super) ticket: u64,
    calls: Lane,
    replies: Lane,
    /// Replies that wait for room. Meanwhile no further call is read, which bounds them.
    unsent: VecDeque<Bytes>,
}

impl Callee {
    pub(super) fn new(ticket: u64, config: &Config) -> Self {
        let (calls, replies) = (Lane::reader(config), Lane::writer(config));
        Self { ticket, calls, replies, unsent: VecDeque::new() }
    }

    pub(super) fn poll_call(&mut self) -> Option<Call> {
        self.write_replies().then(|| self.calls.read()).flatten()
    }

    /// The messages that have arrived. The requests among them can have no reply any more.
    pub(super) fn into_messages(mut self) -> impl Iterator<Item = Bytes> {
        std::iter::from_fn(move || self.calls.read()).filter_map(|call| match call {
            Call::Message(payload) => Some(payload),
            Call::Request(..) => None,
        })
    }

    pub(super) fn reply(&mut self, reply: &Reply) {
        self.unsent.push_back(encode(reply));
        self.write_replies();
    }

    /// Returns whether none is left waiting.
    fn write_replies(&mut self) -> bool {
        while self.unsent.pop_front_if(|next| self.replies.write(next)).is_some() {}
        self.unsent.is_empty()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.unsent.is_empty() && self.replies.is_drained()
    }

    pub(super) fn handle(&mut self, now: Time, segment: Segment) -> Result<(), InvalidMessage> {
        match segment {
            Segment::Calls(packet) => self.calls.handle(now, packet),
            Segment::Replies(packet) => self.replies.handle(now, packet),
        }
    }

    pub(super) fn transmit(&mut self, now: Time, mut send: impl FnMut(Body)) {
        self.write_replies();
        self.replies.transmit(now, |packet| send(Body::Answer(Some(Segment::Replies(packet)))));
        self.calls.transmit(now, |packet| send(Body::Answer(Some(Segment::Calls(packet)))));
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        self.calls.deadline().into_iter().chain(self.replies.deadline()).min()
    }
}
