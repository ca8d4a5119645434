//! Requests and replies in wire version 1. Their bytes are frozen.

use std::{io, time::Duration};

use bytes::BytesMut;
use ordercast_protocol::{Level, Name, Reason, View};
use serde::{Deserialize, Serialize};

use super::{Reply, Request};
use crate::{
    endpoint::wire::one::{read, write},
    group::{
        order::Order,
        status::{PeerStatus, Status, Wait},
    },
};

#[derive(Serialize, Deserialize)]
enum RequestRecord {
    Status,
    Remove(Name),
}

#[derive(Serialize, Deserialize)]
enum ReplyRecord {
    Status(Box<StatusRecord>),
    Removing(bool),
}

#[derive(Serialize, Deserialize)]
struct StatusRecord {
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

pub(super) fn write_request(request: Request, to: &mut BytesMut) -> io::Result<()> {
    match request {
        Request::Status => write(&RequestRecord::Status, to),
        Request::Remove(name) => write(&RequestRecord::Remove(name), to),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub(super) fn read_request(bytes: &[u8]) -> io::Result<Request> {
    Ok(match read(bytes)? {
        RequestRecord::Status => Request::Status,
        RequestRecord::Remove(name) => Request::Remove(name),
    })
}

pub(super) fn write_reply(reply: Reply, to: &mut BytesMut) -> io::Result<()> {
    let status = match reply {
        Reply::Status(status) => *status,
        Reply::Removing(known) => return write(&ReplyRecord::Removing(known), to),
        _ => return Err(io::ErrorKind::Unsupported.into()),
    };
    let peer = |peer: PeerStatus| (peer.name, peer.linked, peer.lag, peer.silent_for);
    let record = StatusRecord {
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
    write(&ReplyRecord::Status(Box::new(record)), to)
}

pub(super) fn read_reply(bytes: &[u8]) -> io::Result<Reply> {
    let record = match read(bytes)? {
        ReplyRecord::Status(record) => *record,
        ReplyRecord::Removing(known) => return Ok(Reply::Removing(known)),
    };
    // This version does not say whether a member is ready, so this is the nearest that it shows.
    let has_majority = record.waits.iter().all(|wait| wait.reason != Reason::Majority);
    let peer = |(name, linked, lag, silent_for)| PeerStatus { name, linked, lag, silent_for };
    Ok(Reply::Status(Box::new(Status {
        name: record.name,
        group: record.group,
        group_id: None,
        order: record.order,
        ready: record.view.is_some() && has_majority,
        view: record.view,
        level: Level::FIRST,
        level_held_by: Vec::new(),
        leader: record.leader,
        delivered: record.delivered,
        held_back: record.held_back,
        buffered_messages: record.buffered_messages,
        buffered_bytes: record.buffered_bytes,
        stalled_for: record.stalled_for,
        waits: record.waits,
        peers: record.peers.into_iter().map(peer).collect(),
        warnings: record.warnings,
        replica: None,
        snapshot_progress: None,
    })))
}
