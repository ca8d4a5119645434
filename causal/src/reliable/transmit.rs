//! Decides what to send, and when to look again.

use std::ops::RangeInclusive;
use std::time::Duration;

use ordercast_protocol::{MemberId, Payload, Time, Transmit};

use super::Reliable;
use super::packet::{Body, Packet};
use super::stream::Unacknowledged;
use crate::config::Load;

/// How many members are offered a relay at a time. If each told all of every stream, a slow moment
/// would cost packets by the cube of the group's size. Those that fetch the entries offer them in turn.
const FAN_OUT: usize = 4;

impl<T: Payload> Reliable<T> {
    pub(super) fn fill_outbox(&mut self, now: Time) {
        self.deadline = None;
        self.pipe.advance(now);
        while let Some((peer, origin)) = self.probed.pop_first() {
            self.send_progress(peer, origin, false);
        }
        while let Some(((peer, origin), ranges)) = self.requests.pop_first() {
            self.serve(peer, origin, ranges);
        }
        for peer in self.seat.others() {
            let queued = self.outbox.len();
            self.send_new(peer);
            self.follow_up(now, peer);
            self.acknowledge(now, peer, self.outbox.len() > queued);
            self.repair(now, peer);
            self.offer_relay(now, peer);
        }
    }

    fn window(&self) -> Load {
        self.config.window.grown(self.growth())
    }

    /// How long to wait for one member's answer.
    fn retry(&self) -> Duration {
        self.config.retry.saturating_add(self.pipe.round_trip() * 2)
    }

    /// How long to wait for what takes the answers of all, each of which has the others to serve too.
    fn group_retry(&self) -> Duration {
        let turns = (self.seat.size() / FAN_OUT).max(1) as u32;
        self.retry().saturating_add(self.config.retry.saturating_mul(turns - 1))
    }

    /// How much longer than in a small group news may wait for a packet to ride on. Nobody is held up by
    /// it, and in a large group most links would otherwise carry more such packets than data.
    fn leisure(&self) -> Duration {
        (self.config.retry / 2).saturating_mul((self.seat.size() / 8).saturating_sub(1) as u32)
    }

    fn send_new(&mut self, peer: MemberId) {
        let (me, last, stable) = (self.seat.me(), self.own().held(), self.own().stable);
        loop {
            let link = &self.links[peer.index()];
            if link.sent == last || link.in_flight.reaches(self.window()) {
                return;
            }
            let load = self.send_data(peer, me, link.sent + 1..=last);
            let link = &mut self.links[peer.index()];
            link.sent += load.messages as u64;
            link.flights.push_back((link.sent, load));
            link.in_flight.add(load);
            link.told_stable = stable;
        }
    }

    /// Probes a peer that owes an acknowledgement, and tells it a mark that had no data to ride on.
    fn follow_up(&mut self, now: Time, peer: MemberId) {
        let (me, retry) = (self.seat.me(), self.group_retry());
        let delay = self.config.ack_delay.saturating_add(self.leisure());
        let own = &self.streams[me.index()];
        let link = &mut self.links[peer.index()];
        let owes = own.holders[peer.index()] < link.sent
            || self.room.back().is_some_and(|&(seq, _)| link.released < seq);
        if !owes {
            link.probe.reset();
        }
        let probe = owes && link.probe.fires(now, retry, retry);
        // Only safe delivery waits for the mark. Otherwise it merely frees memory.
        let patience = if self.config.safe { Duration::ZERO } else { delay };
        let tell_at = link.tell_at.unwrap_or(now + patience);
        link.tell_at = (link.told_stable < own.stable).then_some(tell_at);
        if probe || link.tell_at.is_some_and(|at| at <= now) {
            self.send_progress(peer, me, probe);
        }
        let link = &self.links[peer.index()];
        self.wake_by([link.probe.due, link.tell_at]);
    }

    fn acknowledge(&mut self, now: Time, origin: MemberId, has_ride: bool) {
        let (config, leisure) = (&self.config, self.leisure());
        let news = &mut self.streams[origin.index()].unacknowledged;
        if news.received.messages + news.released.messages == 0 {
            return;
        }
        let due = *news.due.get_or_insert(now + config.ack_delay + leisure);
        let urgent = news.received.reaches(config.window.quarter())
            || news.released.reaches(config.buffer.quarter())
            || (config.safe && news.received.messages > 0);
        if urgent || due <= now || has_ride && due <= now + leisure {
            self.send_progress(origin, origin, false);
        } else {
            self.wake_by([Some(due)]);
        }
    }

    /// Asks for missing entries, from each of their holders in turn.
    fn repair(&mut self, now: Time, origin: MemberId) {
        let held = self.streams[origin.index()].held();
        if self.streams[origin.index()].known == held {
            return;
        }
        let (retry, stream) = (self.retry(), &mut self.streams[origin.index()]);
        // Entries that only a third member has mentioned are most likely just on their way.
        let overtaken = stream.has_entries_ahead() || stream.holders[origin.index()] > held;
        let patience = match (stream.requested > held, self.report.is_some(), overtaken) {
            (false, true, _) => Duration::ZERO,
            (false, false, true) => self.config.ack_delay,
            _ => retry,
        };
        if stream.gap.fires(now, patience, retry) {
            let relays = self.seat.others().filter(|&member| member != origin);
            let relays = relays.filter(|member| stream.holders[member.index()] > held);
            let mut holders: Vec<_> = [origin].into_iter().chain(relays).collect();
            // In a view change, the origin is the likeliest to be dead.
            holders.rotate_left(usize::from(self.report.is_some()));
            let holder = holders[(stream.gap.attempts - 1) % holders.len()];
            let span = self.config.window.messages.max(1) as u64;
            stream.requested = stream.known.min(held.saturating_add(span));
            let request = Body::Request(stream.missing(stream.requested));
            self.push(holder, origin, request);
        }
        self.wake_by([self.streams[origin.index()].gap.due]);
    }

    /// When entries stay unstable, asks their origin for its mark. If that does not help, tells
    /// the members that may lack them, which is what keeps agreement when the origin crashes.
    fn offer_relay(&mut self, now: Time, origin: MemberId) {
        let held = self.acknowledged(origin);
        if self.streams[origin.index()].stable >= held {
            return;
        }
        let (retry, stream) = (self.group_retry(), &mut self.streams[origin.index()]);
        if stream.stall.fires(now, retry, retry) {
            let may_lack = |peer: &MemberId| *peer != origin && stream.holders[peer.index()] < held;
            let widen = stream.stall.attempts > 1;
            let mut peers: Vec<_> = self.seat.others().filter(may_lack).filter(|_| widen).collect();
            if peers.len() > FAN_OUT {
                let turn = (self.seat.me().index() + stream.stall.attempts) * FAN_OUT % peers.len();
                peers.rotate_left(turn);
                peers.truncate(FAN_OUT);
            }
            peers.push(origin);
            peers.sort_unstable();
            peers.into_iter().for_each(|peer| self.send_progress(peer, origin, true));
        }
        self.wake_by([self.streams[origin.index()].stall.due]);
    }

    /// Answers a request with at most a window of entries. The rest will be asked for again.
    fn serve(&mut self, peer: MemberId, origin: MemberId, ranges: Vec<RangeInclusive<u64>>) {
        let stream = &self.streams[origin.index()];
        let (stable, held) = (stream.stable, stream.held());
        let mut served = Load::default();
        for range in ranges {
            let (mut next, last) = ((*range.start()).max(stable + 1), held.min(*range.end()));
            while next <= last && !served.reaches(self.window()) {
                let load = self.send_data(peer, origin, next..=last);
                next += load.messages as u64;
                served.add(load);
            }
        }
    }

    /// Sends one packet from the start of `range`, which must be held and not empty.
    fn send_data(&mut self, peer: MemberId, origin: MemberId, range: RangeInclusive<u64>) -> Load {
        let stream = &self.streams[origin.index()];
        let (first, stable) = (*range.start(), stream.stable);
        let mut entries = self.spare.0.pop().unwrap_or_default();
        let mut load = Load::default();
        for entry in range.map_while(|seq| stream.get(seq)) {
            entries.push(entry.clone());
            load.add(Load::one(entry.size()));
            if load.reaches(self.config.packet) {
                break;
            }
        }
        self.push(peer, origin, Body::Data { first, stable, entries });
        load
    }

    fn send_progress(&mut self, peer: MemberId, origin: MemberId, wants_reply: bool) {
        let mut held = self.acknowledged(origin);
        let stream = &mut self.streams[origin.index()];
        let (released, stable) = (stream.released, stream.stable);
        if origin == self.seat.me() {
            // What the window still keeps back is no gap, and must not be asked for.
            let link = &mut self.links[peer.index()];
            (held, link.told_stable, link.tell_at) = (link.sent, stable, None);
        } else if peer == origin {
            stream.unacknowledged = Unacknowledged::default();
        }
        self.push(peer, origin, Body::Progress { held, released, stable, wants_reply });
    }

    fn push(&mut self, peer: MemberId, origin: MemberId, body: Body<T>) {
        self.outbox.push_back(Transmit::new(peer, Packet { origin, body }));
    }

    fn wake_by<const N: usize>(&mut self, times: [Option<Time>; N]) {
        self.deadline = times.into_iter().flatten().chain(self.deadline).min();
    }
}
