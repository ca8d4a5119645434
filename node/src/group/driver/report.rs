//! What a driver tells operators, and its own application, about its member.

use std::time::Duration;

use bytes::Bytes;
use ordercast_protocol::{Group, Level, Name, Reason, founding::Stance};

use super::{Driver, appointments::Asker, storage::Disk};
use crate::{
    endpoint::{Operator, Transport},
    group::{
        bulletin::Bulletin,
        requests::{Reply, Request},
        sources::Search,
        status::{PeerStatus, SnapshotProgress, SnapshotStage, Status, Wait},
    },
};

impl<L: Group<Payload = Bytes>, D> Driver<L, D> {
    pub(super) fn serve_operator(&mut self, transport: &mut Transport<'_>, operator: Operator)
    where
        D: Disk<L>,
    {
        let reply = match Request::decode(operator.wire(), &operator.request) {
            Ok(request) if request.is_privileged() && !operator.may_change => {
                tracing::warn!("refused {request:?} to a caller that is not an operator");
                Reply::Forbidden
            }
            Ok(Request::Status) => Reply::Status(Box::new(self.status(transport))),
            Ok(Request::Remove(name)) => Reply::Removing(self.remove(&name)),
            Ok(Request::Retire) => {
                self.retire();
                let members = self.application.view.iter().flat_map(|view| &view.members);
                let others = members.filter(|member| member.name != self.profile.name);
                Reply::Retiring(others.filter_map(|member| transport.locate(member)).collect())
            }
            Ok(Request::Backup) => return self.request_backup(transport, operator),
            Ok(Request::Appoint(member, office)) => {
                let asker = Asker::Operator(Box::new(operator));
                return self.request_appointment(transport, (member, office), asker);
            }
            Ok(Request::Init(expected)) => return self.serve_init(transport, operator, expected),
            Ok(Request::Pledge(question))
                if question.pledgee().is_some_and(|it| !operator.may_be(it)) =>
            {
                Reply::NoPledge("this side's certificate does not have the name that asks".into())
            }
            Ok(Request::Pledge(question)) => return self.serve_question(operator, question),
            Err(_) => Reply::Unsupported,
        };
        reply.send(transport, operator);
    }

    pub(super) fn status(&mut self, transport: &Transport<'_>) -> Status {
        let (layer, me, time) = (self.layer.status(), &self.profile, self.time);
        let mut waits: Vec<_> =
            layer.waits.into_iter().map(|w| Wait { member: w.member, reason: w.reason }).collect();
        if self.application.is_behind {
            let own = Wait { member: me.name.clone(), reason: Reason::Application };
            waits.retain(|wait| *wait != own);
            waits.insert(0, own);
        }
        let peer = |peer: ordercast_protocol::PeerStatus<Name>| PeerStatus {
            linked: transport.is_linked(&peer.member),
            lag: peer.lag,
            silent_for: match peer.last_heard {
                Some(heard) => Some(time.since(heard)),
                // Consensus followers, for one, exchange nothing but keepalives.
                None => transport.silent_for(&peer.member),
            },
            name: peer.member,
        };
        let (view, delivered) = (self.application.view.clone(), self.application.delivered);
        let waiting = !waits.is_empty() || view.is_none();
        let bulletin = self.profile.bulletin.as_deref();
        let held = self.application.position + layer.held_back as u64;
        let replica = bulletin.map(|bulletin| bulletin.status(self.now, held));
        let warnings =
            self.hindrance().into_iter().chain(replica.iter().flat_map(|it| it.warnings()));
        let warnings = warnings.chain(self.search.iter().flat_map(Search::faults));
        let warnings = warnings.chain(transport.complaints()).collect();
        let receiving = layer.transfer.map(|it| SnapshotProgress {
            stage: SnapshotStage::Receiving,
            bytes: it.received,
            total: it.total,
        });
        Status {
            name: me.name.clone(),
            group: me.group.clone(),
            group_id: self.layer.group_id(),
            order: me.order,
            view,
            ready: self.is_ready() && bulletin.is_none_or(Bulletin::is_ready),
            level: self.layer.level(),
            level_held_by: self.layer.lacking(Level::NEWEST),
            leader: layer.leader,
            delivered,
            held_back: layer.held_back,
            buffered_messages: layer.buffered_messages,
            buffered_bytes: layer.buffered_bytes,
            stalled_for: self.stall.measure(self.now, waiting, delivered),
            waits,
            peers: layer.peers.into_iter().map(peer).collect(),
            warnings,
            replica,
            snapshot_progress: receiving.or_else(|| bulletin?.snapshot_progress()),
        }
    }

    /// What keeps this member from founding a group, apart from its connections.
    fn hindrance(&self) -> Option<String> {
        let listens = self.age() < self.profile.founding_wait;
        let listening =
            listens.then(|| "it listens for a running group before it founds one".into());
        let awaits_init = self.initiator.may_found() && self.stance() == Stance::Seeking;
        let advice =
            "it has found no group to join: if there is none yet, run `ordercast init` once";
        let cause = self.profile.hindrance.clone().or(listening);
        cause.or(awaits_init.then(|| advice.into())).filter(|_| self.layer.group_id().is_none())
    }

    pub(super) fn age(&self) -> Duration {
        self.now.saturating_duration_since(self.started)
    }
}
