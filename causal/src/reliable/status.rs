//! Says whom a member waits for.

use ordercast_protocol::{MemberId, Payload, PeerStatus, Reason, Status, Wait};

use super::{Reliable, Stream};

impl<T: Payload> Reliable<T> {
    pub(super) fn describe(&self) -> Status<MemberId> {
        let own = self.own();
        let mut status = Status::default();
        status.held_back = self.streams.iter().map(Stream::held_back).sum();
        (status.buffered_messages, status.buffered_bytes) =
            (self.buffered.messages, self.buffered.bytes);
        for member in self.seat.others() {
            let stream = &self.streams[member.index()];
            let lag = own.held() - own.holders[member.index()];
            let reason = if stream.known > stream.held() {
                Some(Reason::Gap)
            } else if self.holds_room(member) {
                Some(if lag > 0 { Reason::Acknowledgement } else { Reason::Application })
            } else {
                self.holds_up_safety(member).then_some(Reason::Acknowledgement)
            };
            status.waits.extend(reason.map(|reason| Wait::new(member, reason)));
            status.peers.push(PeerStatus::new(member, lag, self.links[member.index()].last_heard));
        }
        status.waits.sort_by_key(|wait| self.links[wait.member.index()].last_heard);
        status
    }

    /// Whether sends are refused, and `member` has not released the oldest buffered message.
    pub(super) fn holds_room(&self, member: MemberId) -> bool {
        let released = self.links[member.index()].released;
        self.refused && self.room.front().is_some_and(|&(seq, _)| released < seq)
    }

    /// Whether a safe delivery waits, and `member` is not known to hold the message.
    pub(super) fn holds_up_safety(&self, member: MemberId) -> bool {
        let lacks = |(origin, stream): (MemberId, &Stream<T>)| {
            origin != member
                && stream.stable < stream.held()
                && stream.holders[member.index()] <= stream.stable
        };
        self.config.safe && self.seat.members().zip(&self.streams).any(lacks)
    }
}
