//! The wire versions, and what each makes of replies and of the frames on a link.

use std::{io, time::Duration};

use ordercast_protocol::{Name, View, standing::Standing};
use serde::{Deserialize, Serialize};

use super::{invalid, whereabouts::Sighting};
use crate::{Address, Order, PeerStatus, Reason, Status, Wait, codec};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wire {
    One = 1,
    /// Adds standings, sightings, retiring and readiness.
    Two = 2,
}

impl Wire {
    pub(crate) const NEWEST: Self = Self::Two;

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::One, Self::Two].into_iter().find(|wire| *wire as u8 == byte)
    }
}

/// In wire 2, the first byte of a frame on a link says what follows.
pub(super) const MESSAGE: u8 = 0;
pub(super) const STANDING: u8 = 1;
pub(super) const SIGHTINGS: u8 = 2;

pub(super) enum Frame<'a> {
    Keepalive,
    Message(&'a [u8]),
    Standing(Option<Standing>),
    Sightings(Vec<Sighting>),
}

impl<'a> Frame<'a> {
    #[inline]
    pub(super) fn parse(wire: Wire, bytes: &'a [u8]) -> io::Result<Self> {
        match (wire, bytes) {
            (_, []) => Ok(Self::Keepalive),
            (Wire::One, message) | (Wire::Two, [MESSAGE, message @ ..]) => {
                Ok(Self::Message(message))
            }
            (Wire::Two, [STANDING, standing @ ..]) => codec::decode(standing)
                .map(Self::Standing)
                .map_err(|_| invalid("it sent a standing that does not decode")),
            (Wire::Two, [SIGHTINGS, sightings @ ..]) => codec::decode(sightings)
                .map(Self::Sightings)
                .map_err(|_| invalid("it sent sightings that do not decode")),
            (Wire::Two, [kind, ..]) => Err(invalid(format!("it sent a frame of kind {kind}"))),
        }
    }
}

/// A member's answer to an operator.
#[derive(Debug)]
pub(crate) enum Reply {
    Status(Box<Status>),
    /// Whether the view has such a member.
    Removing(bool),
    /// Where the other members can be asked whether it has gone.
    Retiring(Vec<Address>),
}

/// A [`Reply`] as it travels. Wire 1 has the first two kinds.
#[derive(Serialize, Deserialize)]
pub(super) enum ReplyFrame {
    Status(StatusFields),
    Removing(bool),
    Retiring(Vec<Address>),
    StatusAndReadiness(StatusFields, bool),
}

/// The status of wire 1. It is apart from [`Status`], so that that can grow.
#[derive(Serialize, Deserialize)]
pub(super) struct StatusFields {
    name: Name,
    group: Name,
    order: Order,
    view: Option<View>,
    leader: Option<Name>,
    delivered: u64,
    held_back: usize,
    buffered_messages: usize,
    buffered_bytes: usize,
    stalled_for: Duration,
    waits: Vec<Wait>,
    /// Name, linked, lag and silence.
    peers: Vec<(Name, bool, u64, Option<Duration>)>,
    warnings: Vec<String>,
}

impl ReplyFrame {
    pub(super) fn new(wire: Wire, reply: Reply) -> Self {
        let status = match reply {
            Reply::Status(status) => *status,
            Reply::Removing(known) => return Self::Removing(known),
            Reply::Retiring(others) => return Self::Retiring(others),
        };
        let peer = |peer: PeerStatus| (peer.name, peer.linked, peer.lag, peer.silent_for);
        let fields = StatusFields {
            name: status.name,
            group: status.group,
            order: status.order,
            view: status.view,
            leader: status.leader,
            delivered: status.delivered,
            held_back: status.held_back,
            buffered_messages: status.buffered_messages,
            buffered_bytes: status.buffered_bytes,
            stalled_for: status.stalled_for,
            waits: status.waits,
            peers: status.peers.into_iter().map(peer).collect(),
            warnings: status.warnings,
        };
        match wire {
            Wire::One => Self::Status(fields),
            Wire::Two => Self::StatusAndReadiness(fields, status.ready),
        }
    }

    pub(super) fn into_reply(self) -> Reply {
        let (ready, fields) = match self {
            Self::StatusAndReadiness(fields, ready) => (ready, fields),
            // Wire 1 does not say, so this is the nearest thing that it shows.
            Self::Status(fields) => {
                let has_majority = fields.waits.iter().all(|wait| wait.reason != Reason::Majority);
                (fields.view.is_some() && has_majority, fields)
            }
            Self::Removing(known) => return Reply::Removing(known),
            Self::Retiring(others) => return Reply::Retiring(others),
        };
        let peer = |(name, linked, lag, silent_for)| PeerStatus { name, linked, lag, silent_for };
        Reply::Status(Box::new(Status {
            name: fields.name,
            group: fields.group,
            order: fields.order,
            view: fields.view,
            ready,
            leader: fields.leader,
            delivered: fields.delivered,
            held_back: fields.held_back,
            buffered_messages: fields.buffered_messages,
            buffered_bytes: fields.buffered_bytes,
            stalled_for: fields.stalled_for,
            waits: fields.waits,
            peers: fields.peers.into_iter().map(peer).collect(),
            warnings: fields.warnings,
        }))
    }
}
