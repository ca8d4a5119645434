//! Checks and applies incoming packets.

use ordercast_protocol::{InvalidMessage, MemberId, Payload};

use super::Reliable;
use super::packet::{Body, MAX_RANGES, Packet};

/// No stream gets this far, and below it sums of numbers cannot overflow.
pub(super) const LAST_SEQ: u64 = u64::MAX / 4;

impl<T: Payload> Reliable<T> {
    pub(super) fn validate(
        &self,
        from: MemberId,
        packet: &Packet<T>,
    ) -> Result<(), InvalidMessage> {
        let (me, origin) = (self.seat.me(), packet.origin);
        let valid = InvalidMessage::unless;
        valid(self.seat.contains(from) && from != me, "its sender is no other member")?;
        valid(self.seat.contains(origin), "it concerns no member's stream")?;
        let horizon = if origin == me { self.own().held() } else { self.horizon(origin) };
        let too_far = "it is further ahead than the send buffer allows";
        match &packet.body {
            Body::Data { first, entries, .. } => {
                valid(origin != me, "it relays the receiver's own messages")?;
                valid(*first > 0 && !entries.is_empty(), "it numbers no messages")?;
                valid(first.saturating_add(entries.len() as u64 - 1) <= horizon, too_far)
            }
            Body::Progress { held, released, .. } => valid(*held.max(released) <= horizon, too_far),
            Body::Request(ranges) => {
                valid(ranges.len() <= MAX_RANGES, "it asks for too many ranges")
            }
        }
    }

    /// The furthest a correct origin can be. It has one buffer of messages that are not released
    /// here, and around them at most two reserved entries for each buffered message of any member.
    fn horizon(&self, origin: MemberId) -> u64 {
        let buffer = self.config.buffer.messages.max(1) as u64;
        let span = buffer.saturating_mul(2 * self.seat.size() as u64 + 1);
        self.streams[origin.index()].released.saturating_add(span).min(LAST_SEQ)
    }

    pub(super) fn receive(&mut self, from: MemberId, Packet { origin, body }: Packet<T>) {
        match body {
            Body::Data { first, stable, entries } => {
                self.receive_data(origin, first, stable, entries)
            }
            Body::Progress { held, released, stable, wants_reply } => {
                // The origin trusts only acknowledgements. Relays can make an entry stable before
                // the window has let it out, and freeing it then would leave the link a hole.
                if origin == self.seat.me() {
                    self.receive_acknowledgement(from, held, released);
                } else {
                    self.streams[origin.index()].stabilize(stable);
                }
                self.streams[origin.index()].note_holder(from, held);
                self.restabilize(origin);
                if wants_reply {
                    self.probed.insert((from, origin));
                }
            }
            Body::Request(ranges) => drop(self.requests.insert((from, origin), ranges)),
        }
    }

    /// Data does not count as its relayer's acknowledgement, which a freeze may hold back.
    fn receive_data(&mut self, origin: MemberId, first: u64, stable: u64, mut entries: Vec<T>) {
        let stream = &mut self.streams[origin.index()];
        let before = stream.held();
        stream.insert(first, &mut entries);
        stream.stabilize(stable);
        if stream.held() > before {
            stream.gap.reset();
        }
        // In a group of two, this member's own copy is all that stability lacked.
        if self.seat.size() == 2 {
            self.restabilize(origin);
        }
        self.wake(origin);
        if self.spare.0.len() < 2 * self.seat.size() {
            self.spare.0.push(entries);
        }
    }

    fn receive_acknowledgement(&mut self, from: MemberId, held: u64, released: u64) {
        let held_before = self.own().holders[from.index()];
        let link = &mut self.links[from.index()];
        if held > held_before || released > link.released {
            link.probe.reset();
        }
        // It can be ahead of what was sent to it, through a relay.
        link.sent = link.sent.max(held);
        link.released = link.released.max(released);
        while let Some((_, load)) = link.flights.pop_front_if(|(last, _)| *last <= held) {
            link.in_flight.remove(load);
        }
        self.free_room();
    }
}
