//! Lets the fuzz targets reach the decoders of requests and replies.

use std::time::Duration;

use ordercast_protocol::{GroupId, Incarnation, Level, Member, Name, Reason, View};

use super::{Reply, Request};
use crate::{
    endpoint::wire::Wire,
    group::{
        order::Order,
        status::{PeerStatus, Status, Wait},
    },
};

fn version(old: bool) -> Wire {
    if old { Wire::One } else { Wire::Two }
}

/// A correct request and a correct reply.
pub fn samples(old: bool) -> [Vec<u8>; 2] {
    let name: Name = "a".parse().unwrap();
    let status = Status {
        name: name.clone(),
        group: name.clone(),
        group_id: Some(GroupId(1)),
        order: Order::Vote,
        view: Some(View::new(1, vec![Member::new(name.clone(), Incarnation(1), "h:1")])),
        ready: true,
        level: Level::FIRST,
        level_held_by: vec![name.clone()],
        leader: Some(name.clone()),
        delivered: 1,
        held_back: 1,
        buffered_messages: 1,
        buffered_bytes: 1,
        stalled_for: Duration::from_secs(1),
        waits: vec![Wait { member: name.clone(), reason: Reason::Vote }],
        peers: vec![PeerStatus { name: name.clone(), linked: true, lag: 1, silent_for: None }],
        warnings: vec!["w".into()],
        replica: None,
        snapshot_progress: None,
    };
    let (request, reply) = (Request::Remove(name), Reply::Status(Box::new(status)));
    [request.encode(version(old)), reply.encode(version(old))].map(|it| it.unwrap().into())
}

/// Says whether `bytes` are a request or a reply.
pub fn decode(old: bool, bytes: &[u8]) -> bool {
    let reply = Reply::decode(version(old), bytes);
    if let Ok(Reply::Status(status)) = &reply {
        status.to_string();
    }
    Request::decode(version(old), bytes).is_ok() | reply.is_ok()
}
