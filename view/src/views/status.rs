//! Says whom a member waits for: membership first, since it explains the stack's waits.

use ordercast_causal::Chunk;
use ordercast_protocol::{Broadcast, MemberId, Name, Reason, Stack, Status, Wait};

use super::{Phase, Views};
use crate::current::Current;
use crate::transfer::Download;

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    pub(super) fn describe(&self) -> Status<Name> {
        let mut status = Status::default();
        match &self.phase {
            Phase::Outside(entrance) => status.waits = entrance.waits(&self.outbox.me.name),
            Phase::Inside(current) => {
                status = self.describe_inside(current).map(|id| current.name(id).clone())
            }
            Phase::Parting(parting) => {
                let names = parting.uninformed.iter().map(|member| member.name.clone());
                status.waits = names.map(|name| Wait::new(name, Reason::ViewChange)).collect();
            }
            Phase::Gone => {}
        }
        status.transfer = self.download.as_ref().map(Download::progress);
        status.buffered_messages = self.outstanding.len();
        status
    }

    fn describe_inside(&self, current: &Current<L>) -> Status<MemberId> {
        let (seat, peers) = (current.seat(), &current.peers);
        let mut status = current.numbered.stack.status();
        for peer in &mut status.peers {
            peer.last_heard = peers.get(peer.member).last_heard;
        }
        let (mut members, reason): (Vec<_>, _) = if !peers.has_majority() {
            (peers.out_of_contact().collect(), Reason::Majority)
        } else if current.report.is_some() {
            let mut others: Vec<_> = seat.others().filter(|&id| !peers.suspects(id)).collect();
            if others.iter().any(|&id| peers.beat(id).flush.is_none()) {
                others.retain(|&id| peers.beat(id).flush.is_none());
            }
            (others, Reason::ViewChange)
        } else if self.download.is_some() {
            (seat.others().filter(|&id| !peers.beat(id).stateless).collect(), Reason::Admission)
        } else {
            (seat.members().filter(|&id| peers.beat(id).behind).collect(), Reason::Application)
        };
        members.sort_by_key(|&member| peers.get(member).last_heard);
        status.waits.splice(..0, members.into_iter().map(|member| Wait::new(member, reason)));
        status
    }
}
