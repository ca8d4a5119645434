//! What a member holds back, and whom it waits for.

use ordercast_protocol::{Name, PeerStatus, Reason, Status, Wait};

use crate::{Consensus, batch::Piece, log::Body, progress::Progress, roster::Key};

impl Consensus {
    pub(crate) fn describe(&self) -> Status<Name> {
        let mut status = Status::default();
        let applied = self.application.ledger.at.index;
        status.held_back = self.messages_after(applied) as usize;
        if let Some(proposer) = &self.proposer {
            status.buffered_messages = proposer.load.messages;
            status.buffered_bytes = proposer.load.bytes;
        }
        let leading = self.leading.as_ref().map(|_| &self.me.name);
        status.leader = leading.or(self.following.as_ref().map(|f| &f.leader.name)).cloned();
        let others = self.log.roster().voters.iter().filter(|voter| voter.key() != self.key);
        status.peers =
            others.map(|voter| self.describe_peer(&voter.member.name, voter.key())).collect();
        status.waits = self.waits();
        if !self.is_written(self.write_needed()) {
            status.waits.push(Wait::new(self.me.name.clone(), Reason::Storage));
        }
        if applied < self.deliverable() {
            status.waits.push(Wait::new(self.me.name.clone(), Reason::Application));
        }
        status
    }

    fn describe_peer(&self, name: &Name, key: Key) -> PeerStatus<Name> {
        let follower = self.leading.as_ref().and_then(|leader| leader.followers.get(&key));
        let following = self.following.as_ref().filter(|following| following.leader.key == key);
        let lag = follower.map_or(0, |follower| self.messages_after(follower.acked.index));
        let heard = follower.and_then(|follower| follower.heard).or(following.map(|f| f.heard));
        PeerStatus::new(name.clone(), lag, heard)
    }

    /// Counts each entry that is not in memory as one message.
    fn messages_after(&self, index: u64) -> u64 {
        let cached = index.max(self.log.uncached().index);
        let counts = self.log.after(cached).map(|entry| match &entry.body {
            Body::Batch(batch) => match &batch.piece {
                Piece::Pack(pack) => pack.messages().unwrap_or(0),
                Piece::Fragment { last, .. } => u64::from(*last),
                Piece::Barrier => 0,
            },
            _ => 0,
        });
        cached - index + counts.sum::<u64>()
    }

    fn waits(&self) -> Vec<Wait<Name>> {
        let wait = |reason| move |name: &Name| Wait::new(name.clone(), reason);
        let roster = if self.is_blank() { &self.entrance.referred } else { self.log.roster() };
        let others = roster.voters.iter().map(|v| &v.member.name).filter(|n| **n != self.me.name);
        let reason = if roster.votes(self.key) { Reason::Majority } else { Reason::Admission };
        if let Some(founding) = &self.entrance.founding {
            founding.unmet().map(wait(Reason::Founder)).collect()
        } else if let Some(leader) = &self.leading {
            let is_behind = |follower: &&Progress| follower.acked.index < self.log.last().index;
            let is_open = self.log.commit() < self.log.last();
            let behind = leader.followers.values().filter(is_behind).filter(|_| is_open);
            let reason =
                |f: &Progress| if f.room { Reason::Acknowledgement } else { Reason::Application };
            behind.map(|follower| wait(reason(follower))(&follower.peer.name)).collect()
        } else if let Some(following) = &self.following {
            let reason = match &self.proposer {
                None => Some(Reason::Admission),
                Some(proposer) => (!proposer.is_drained()).then_some(Reason::Order),
            };
            reason.map(|reason| wait(reason)(&following.leader.name)).into_iter().collect()
        } else {
            others.map(wait(reason)).collect()
        }
    }
}
