//! The one connection to a peer, and the groups that the peer has offered on it.

use std::{
    collections::BTreeMap,
    io,
    task::{Context, Poll},
    time::Instant,
};

use ordercast_protocol::{Name, Versioned};
use serde::Serialize;

use super::{
    connection::{Connection, Inbound},
    hello::{ChannelId, Offer, Plane},
    lanes::{Dropped, Lanes, Outlet},
    latch::Latch,
    limits,
    refusal::invalid,
    wire::{
        Wire,
        two::{self, Control, Frame},
    },
    write_buffer::WriteBuffer,
};

pub(super) struct Link {
    pub(super) connection: Connection,
    /// Set when the connection may have something to read.
    pub(super) readable: Latch,
    pub(super) lanes: Lanes,
    /// The peer's groups, by name.
    pub(super) offers: BTreeMap<Name, Offer>,
    /// Whether those are all that it has.
    pub(super) is_listed: bool,
    /// In wire 1, the group that the link belongs to.
    pub(super) sole_channel: Option<ChannelId>,
    /// It was dialled only in case a founder or a rival is there.
    pub(super) is_watch: bool,
    pub(super) rank: Rank,
    pub(super) since: Instant,
    /// When a message was last queued.
    used: Instant,
    /// Why it is to be closed.
    fault: Option<io::Error>,
}

/// When two processes make several links at once, both keep the one of the highest rank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub(super) dialled_by_first_name: bool,
    pub(super) attempt: u64,
}

impl Outlet for Connection {
    fn queued_bytes(&self) -> usize {
        self.queued_bytes()
    }

    #[inline]
    fn put(&mut self, write: impl FnOnce(&mut WriteBuffer) -> io::Result<()>) -> io::Result<usize> {
        self.queue_shared(write)
    }
}

impl Link {
    pub(super) fn new(now: Instant, connection: Connection, rank: Rank, echoes: bool) -> Self {
        Self {
            connection,
            readable: Latch::default(),
            lanes: Lanes::new(echoes),
            offers: BTreeMap::new(),
            is_listed: false,
            sole_channel: None,
            is_watch: false,
            rank,
            since: now,
            used: now,
            fault: None,
        }
    }

    /// Hands the messages that have been read to `take`, up to the next frame that concerns the
    /// endpoint. Messages for a group that is not joined here are late, and are dropped.
    pub(super) fn next_control(
        &mut self,
        now: Instant,
        mut take: impl FnMut((ChannelId, Plane), Inbound<'_>),
    ) -> io::Result<Option<Control>> {
        loop {
            let sort = |Inbound { bytes: frame, buffer }: Inbound<'_>| {
                let frame = match self.sole_channel {
                    Some(_) if frame.is_empty() => Frame::Nothing,
                    Some(channel) => Frame::Message((channel, Plane::Group), frame),
                    None => Frame::read(frame)?,
                };
                match frame {
                    Frame::Message(to, bytes) if self.lanes.is_open(to.0) => {
                        take(to, Inbound { bytes, buffer })
                    }
                    Frame::Control(control) => return Ok(Some(control)),
                    Frame::Message(..) | Frame::Nothing => {}
                }
                io::Result::Ok(None)
            };
            match self.connection.next_frame(limits::FRAME_BYTES, sort)?.transpose()? {
                None => return Ok(None),
                Some(None) => {}
                Some(Some(Control::Mark(mark))) => self.tell(Control::Echo(mark)),
                Some(Some(Control::Echo(mark))) if self.lanes.handle_echo(now, mark) => {}
                Some(Some(Control::Echo(_))) => {
                    return Err(invalid("it echoed a mark out of turn"));
                }
                Some(control) => return Ok(control),
            }
        }
    }

    /// Takes the peer's offer in place of its last one for that group.
    pub(super) fn note_offer(&mut self, offer: Offer) {
        self.offers.insert(offer.terms.group.clone(), offer);
        if self.offers.len() > limits::GROUPS {
            self.offers.pop_last();
            self.fail(invalid(format!("it offers over {} groups", limits::GROUPS)));
        }
    }

    #[inline]
    pub(super) fn send(
        &mut self,
        now: Instant,
        (channel, plane): (ChannelId, Plane),
        message: impl Serialize + Versioned,
    ) -> Result<(), Dropped> {
        let (lanes, connection) = (&mut self.lanes, &mut self.connection);
        match connection.wire {
            Wire::Two => lanes.send(channel, connection, |theirs, to| {
                to.encode(&two::addressed((theirs, plane), &message), message.buffers())
            })?,
            Wire::One => match message.for_wire_1() {
                Some(message) => lanes
                    .send(channel, connection, |_, to| to.encode(&message, message.buffers()))?,
                None => return Ok(()),
            },
        }
        self.used = now;
        Ok(())
    }

    /// Wire 1 has no such frames.
    pub(super) fn tell(&mut self, control: Control) {
        if self.connection.wire == Wire::One {
        } else if (self.connection.queued_bytes().checked_sub(limits::UNREAD_BYTES))
            .is_some_and(|beyond| beyond > self.lanes.queue_limit())
        {
            self.fail(invalid("it does not read what it is sent"));
        } else if let Err(error) = self.connection.queue(|to| control.write(to)) {
            self.fail(error);
        }
    }

    /// Parts the two sides' groups.
    pub(super) fn close_lane(&mut self, channel: ChannelId) {
        if self.sole_channel == Some(channel) {
            self.fail(io::Error::other("its group is no longer this one"));
        }
        self.lanes.close(channel, &mut self.connection);
    }

    /// Gives back spare buffers, and sends a keepalive if nothing else has gone lately.
    pub(super) fn keep_up(&mut self, now: Instant) -> io::Result<()> {
        self.connection.spent.review(self.lanes.round_trip().unwrap_or_default());
        if now - self.used >= limits::UPKEEP / 2 && self.connection.queued_bytes() == 0 {
            self.used = now;
            self.connection.shrink();
            self.connection.queue(|_| Ok(()))?;
        }
        Ok(())
    }

    /// Writes the batch, as far as the socket takes it, and says how many bytes that was.
    pub(super) fn flush(&mut self, cx: &mut Context<'_>, now: Instant) -> io::Result<usize> {
        if let Some(mark) = self.lanes.release(now, &mut self.connection) {
            self.tell(Control::Mark(mark));
        }
        let queued = self.connection.queued_bytes();
        match (self.connection.poll_flush(cx), self.fault.take()) {
            (Poll::Ready(Err(error)), _) | (_, Some(error)) => Err(error),
            _ => Ok(queued - self.connection.queued_bytes()),
        }
    }

    /// Closes the link at the next flush.
    fn fail(&mut self, fault: io::Error) {
        self.fault.get_or_insert(fault);
    }
}
