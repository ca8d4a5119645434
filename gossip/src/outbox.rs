//! Packs items into packets, and lets them out within the byte budget.
//!
//! Each class has a bounded queue. They share the budget by start-time fair queueing (Goyal, Vin
//! and Cheng, 1996): a class that has been quiet goes next, and a busy one cannot starve another.

use std::{collections::VecDeque, time::Duration};

use ordercast_protocol::{Time, Transmit};

use crate::{
    Config, Packet, Stats, WIRE_VERSION,
    wire::{Address, Item, Topic, encode},
};

/// Packets sent back to back. Many more would overflow a receiver's socket buffer.
const BURST_PACKETS: usize = 32;
/// Every queue has room for this many packets, however small the budget.
const FEW_PACKETS: usize = 4;

/// Kinds of traffic. A tie goes to the earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Class {
    Probes,
    MemberNews,
    /// Feedback, requests, and the openings of anti-entropy.
    Control,
    Rumors,
    MemberRepair,
    MessageRepair,
    StateRepair,
    Resends,
    Pages,
}

/// What a byte costs each class. Under overload, shares of the budget are inverse to these.
const PRICES: [u64; 9] = [1, 2, 8, 8, 8, 8, 8, 8, 8];

impl From<Topic> for Class {
    fn from(topic: Topic) -> Self {
        match topic {
            Topic::Members => Self::MemberRepair,
            Topic::Messages => Self::MessageRepair,
            Topic::State => Self::StateRepair,
        }
    }
}

#[derive(Debug)]
struct Queue<A> {
    packets: VecDeque<(A, Vec<u8>)>,
    bytes: usize,
    limit: usize,
    /// The virtual time at which its next packet starts.
    turn: u64,
}

#[derive(Debug)]
pub(crate) struct Outbox<A> {
    pub(crate) me: A,
    queues: [Queue<A>; PRICES.len()],
    virtual_time: u64,
    room: usize,
    overhead: usize,
    bytes_per_second: u64,
    burst: Duration,
    /// When the budget will have paid for all that has been sent.
    paid_at: Time,
    pub(crate) stats: Stats,
}

impl<A: Address> Outbox<A> {
    pub(crate) fn new(me: A, config: &Config) -> Self {
        // A queue holds what could leave before it is next filled. More would only go stale.
        let queues = std::array::from_fn(|class| {
            let repairs = class >= Class::MemberRepair as usize;
            let budget = config.budget(if repairs { config.repair_period } else { config.period });
            let limit = budget.max(FEW_PACKETS * config.packet_bytes);
            Queue { packets: VecDeque::new(), bytes: 0, limit, turn: 0 }
        });
        let burst = (BURST_PACKETS * config.packet_bytes) as f64 / config.bytes_per_second as f64;
        Self {
            me,
            queues,
            virtual_time: 0,
            room: config.room(),
            overhead: config.packet_overhead,
            bytes_per_second: config.bytes_per_second as u64,
            burst: Duration::from_secs_f64(burst).min(config.period),
            paid_at: Time::ZERO,
            stats: Stats::default(),
        }
    }

    /// The bytes of a packet that items can use.
    pub(crate) fn room(&self) -> usize {
        self.room - size_of_val(&WIRE_VERSION)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queues.iter().all(|queue| queue.packets.is_empty())
    }

    pub(crate) fn holds(&self, class: Class) -> bool {
        !self.queues[class as usize].packets.is_empty()
    }

    /// Whether `class` is still working through earlier traffic.
    pub(crate) fn is_busy(&self, class: Class) -> bool {
        self.queues[class as usize].bytes >= FEW_PACKETS * self.room
    }

    /// Queues `item`, unless its queue is full.
    pub(crate) fn push(&mut self, class: Class, to: &A, item: &Item<A>) -> bool {
        self.push_all(class, to, std::slice::from_ref(item))
    }

    /// Queues all of `items`, or none if their queue is already full.
    pub(crate) fn push_all(&mut self, class: Class, to: &A, items: &[Item<A>]) -> bool {
        self.push_encoded(class, to, items.iter().map(encode))
    }

    /// Queues `items` in one packet, which they must fit, unless their queue is full.
    pub(crate) fn push_together(&mut self, class: Class, to: &A, items: &[Item<A>]) -> bool {
        self.push_encoded(class, to, [items.iter().flat_map(encode).collect()].into_iter())
    }

    fn push_encoded(&mut self, class: Class, to: &A, items: impl Iterator<Item = Vec<u8>>) -> bool {
        let queue = &mut self.queues[class as usize];
        if queue.bytes >= queue.limit {
            self.stats.shed += 1;
            return false;
        }
        if queue.packets.is_empty() {
            queue.turn = queue.turn.max(self.virtual_time);
        }
        for item in items.filter(|_| *to != self.me) {
            let fits = |(peer, packet): &(A, Vec<u8>)| {
                peer == to && packet.len() + item.len() <= self.room
            };
            if item.len() >= self.room {
                // Only an overlong address from a peer can cause this.
                self.stats.shed += 1;
                continue;
            } else if !queue.packets.back().is_some_and(fits) {
                queue.packets.push_back((to.clone(), vec![WIRE_VERSION]));
                queue.bytes += 1;
            }
            queue.bytes += item.len();
            queue.packets.back_mut().expect("a packet is open").1.extend(item);
        }
        true
    }

    pub(crate) fn pop(&mut self, now: Time) -> Option<Transmit<A, Packet>> {
        if self.paid_at.since(now) > self.burst {
            return None;
        }
        let waiting = self.queues.iter_mut().zip(PRICES).filter(|(q, _)| !q.packets.is_empty());
        let (queue, price) = waiting.min_by_key(|(queue, _)| queue.turn)?;
        let (to, packet) = queue.packets.pop_front()?;
        let size = (packet.len() + self.overhead) as u64;
        queue.bytes -= packet.len();
        self.virtual_time = queue.turn;
        queue.turn += size * price;
        let nanos = (size * 1_000_000_000).div_ceil(self.bytes_per_second);
        self.paid_at = self.paid_at.max(now) + Duration::from_nanos(nanos);
        self.stats.packets_sent += 1;
        self.stats.bytes_sent += size;
        Some(Transmit::new(to, Packet(packet.into())))
    }

    /// When the budget lets the next waiting packet out.
    pub(crate) fn deadline(&self) -> Option<Time> {
        let ready = self.paid_at.since(Time::ZERO).saturating_sub(self.burst);
        (!self.is_empty()).then_some(Time::ZERO + ready)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The peers that the first `packets` go to, when each class in `busy` always has more to send
    /// to the peer of its own number.
    fn order(busy: &[Class], packets: usize) -> Vec<u8> {
        let (mut outbox, mut now) = (Outbox::new(99, &Config::default()), Time::ZERO);
        let item = Item::Resend { id: 0, indices: vec![0; 1000] };
        let mut next = || {
            for &class in busy {
                while outbox.push(class, &(class as u8), &item) {}
            }
            now = now.max(outbox.deadline().unwrap());
            outbox.pop(now).unwrap().to
        };
        (0..packets).map(|_| next()).collect()
    }

    #[test]
    fn failure_news_goes_first_and_no_class_starves() {
        let sent = order(&[Class::StateRepair, Class::Rumors, Class::MemberNews], 600);
        let share = |class| sent.iter().filter(|&&to| to == class as u8).count();
        assert_eq!(sent[0], Class::MemberNews as u8);
        let shares = [Class::MemberNews, Class::Rumors, Class::StateRepair].map(share);
        assert_eq!(shares, [400, 100, 100]);
    }
}
