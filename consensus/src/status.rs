//! What a member holds back, and whom it waits for.

use ordercast_protocol::{Name, PeerStatus, Reason, Status, Wait};

use crate::{
    application::Application,
    context::Context,
    entrance::Entrance,
    log::{Admitted, Body, Log, Piece},
    proposals::Proposals,
    replication::Progress,
    role::Role,
};

pub(crate) fn describe(
    cx: &Context,
    role: &Role,
    proposals: &Proposals,
    application: &Application,
    entrance: &Entrance,
) -> Status<Name> {
    let mut status = Status::default();
    let (applied, load) = (application.applied().at().index, proposals.load());
    status.held_back = messages_after(&cx.log, applied) as usize;
    (status.buffered_messages, status.buffered_bytes) = (load.messages, load.bytes);
    status.leader = role.leader(cx).cloned();
    let others = cx.log.configuration().members().filter(|peer| peer.key() != cx.key);
    status.peers = others.map(|peer| describe_peer(cx, role, peer)).collect();
    if let Role::Follower(follower) = role {
        status.transfer = follower.transfer();
    }
    status.waits = waits_for_peers(cx, role, proposals, entrance);
    if !cx.is_all_written() {
        status.waits.push(Wait::new(cx.me.name.clone(), Reason::Storage));
    }
    if applied < cx.deliverable() {
        status.waits.push(Wait::new(cx.me.name.clone(), Reason::Application));
    }
    status
}

fn describe_peer(cx: &Context, role: &Role, peer: &Admitted) -> PeerStatus<Name> {
    let progress = role.replication().and_then(|replication| replication.follower(peer.key()));
    let lag = progress.map_or(0, |progress| messages_after(&cx.log, progress.acked().index));
    let heard = match role {
        Role::Follower(follower) if follower.leader().key == peer.key() => Some(follower.heard()),
        _ => progress.and_then(Progress::heard),
    };
    PeerStatus::new(peer.member.name.clone(), lag, heard)
}

/// Counts each entry that is not in memory as one message.
fn messages_after(log: &Log, index: u64) -> u64 {
    let cached = index.max(log.uncached().index);
    let counts = log.after(cached).map(|entry| match &entry.body {
        Body::Batch(batch) => match &batch.piece {
            Piece::Pack(pack) | Piece::KeyedPack(pack) => pack.messages().unwrap_or(0),
            Piece::Fragment { last, .. } => u64::from(*last),
            Piece::KeyedEnd(_) => 1,
            Piece::Barrier => 0,
        },
        _ => 0,
    });
    cached - index + counts.sum::<u64>()
}

fn waits_for_peers(
    cx: &Context,
    role: &Role,
    proposals: &Proposals,
    entrance: &Entrance,
) -> Vec<Wait<Name>> {
    let wait = |name: &Name, reason| Wait::new(name.clone(), reason);
    if let Some(founding) = entrance.founder().founding() {
        return founding.unmet().map(|name| wait(name, Reason::Founder)).collect();
    }
    match role {
        Role::Leader(leader) => {
            let last = cx.log.last();
            let is_awaited =
                |it: &&Progress| cx.log.commit() < last && it.acked().index < last.index;
            let reason = |it: &Progress| {
                if it.has_room() { Reason::Acknowledgement } else { Reason::Application }
            };
            let awaited = leader.replication().awaited().filter(is_awaited);
            awaited.map(|follower| wait(&follower.peer().name, reason(follower))).collect()
        }
        Role::Follower(follower) => {
            let reason = match proposals.has_run() {
                false => Some(Reason::Admission),
                true => (!proposals.is_drained()).then_some(Reason::Order),
            };
            reason.map(|reason| wait(&follower.leader().name, reason)).into_iter().collect()
        }
        Role::Leaderless => {
            let known =
                if cx.log.is_blank() { entrance.referred() } else { cx.log.configuration() };
            let is_in = known.votes(cx.key) || known.member(cx.key).is_some();
            let reason = if is_in { Reason::Majority } else { Reason::Admission };
            let voters = known.voters.iter().map(|voter| &voter.member.name);
            voters.filter(|name| **name != cx.me.name).map(|name| wait(name, reason)).collect()
        }
    }
}
