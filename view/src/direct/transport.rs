//! Moves the packets and the time of a [`Direct`].

use ordercast_protocol::{InvalidMessage, Name, Protocol, Time, Transmit};
use rand::Rng;

use super::{
    Direct, NoReply, Packet, Peer,
    callee::Callee,
    caller::Caller,
    incarnation,
    packet::{Body, Segment},
};

/// Answers wait here only until the next poll, and all their questions are repeated.
const MAX_QUEUED: usize = 4096;
/// A caller may begin a new session while the application has yet to read the last. Beyond so many
/// unread events it must wait.
const MAX_LEFT_OVER: usize = 1024;

impl Direct {
    fn receive(&mut self, now: Time, from: Name, packet: Packet) -> Result<(), InvalidMessage> {
        let Packet { ticket, body } = packet;
        self.is_dirty = true;
        let answer = match body {
            Body::Open { from: theirs, to: own } => {
                let life = |name| incarnation(self.view.as_ref(), name);
                let is_known = (life(&from), life(&self.me)) == (Some(theirs), Some(own));
                Some(match is_known && self.events.len() < MAX_LEFT_OVER {
                    true => {
                        Body::Accept { key: Peer::of(&mut self.peers, &from, &mut self.rng).offer }
                    }
                    false => Body::Later,
                })
            }
            Body::Call { key, segment } => self.handle_call(now, &from, (ticket, key), segment)?,
            Body::Closed => {
                let callee = self.peers.get(&from).and_then(|peer| peer.callee.as_ref());
                if callee.is_some_and(|callee| callee.ticket == ticket) {
                    self.end_callee(&from);
                }
                None
            }
            answer => self.handle_answer(now, &from, ticket, answer)?,
        };
        if let Some(body) = answer.filter(|_| self.outbox.len() < MAX_QUEUED) {
            self.outbox.push_back(Transmit::new(from, Packet { ticket, body }));
        }
        Ok(())
    }

    fn handle_call(
        &mut self,
        now: Time,
        from: &Name,
        (ticket, key): (u64, u64),
        segment: Option<Segment>,
    ) -> Result<Option<Body>, InvalidMessage> {
        let Some(peer) = self.peers.get_mut(from) else { return Ok(Some(Body::Unknown)) };
        let current = peer.callee.as_mut().filter(|callee| callee.ticket == ticket);
        match (current, segment) {
            (None, _) if key != peer.offer => return Ok(Some(Body::Unknown)),
            // A late probe of a session that never began must not use up the key.
            (_, None) => return Ok(Some(Body::Answer(None))),
            (Some(callee), Some(segment)) => callee.handle(now, segment)?,
            (None, Some(segment)) => {
                let mut callee = Callee::new(ticket, &self.config);
                callee.handle(now, segment)?;
                self.end_callee(from);
                let peer = Peer::of(&mut self.peers, from, &mut self.rng);
                (peer.callee, peer.offer) = (Some(callee), self.rng.next_u64());
            }
        }
        if !self.ready.contains(from) {
            self.ready.push_back(from.clone());
        }
        Ok(None)
    }

    fn handle_answer(
        &mut self,
        now: Time,
        from: &Name,
        ticket: u64,
        answer: Body,
    ) -> Result<Option<Body>, InvalidMessage> {
        let caller = self.peers.get_mut(from).and_then(|peer| peer.caller.as_mut());
        let Some(caller) = caller.filter(|caller| caller.ticket == ticket) else {
            return Ok(matches!(answer, Body::Answer(Some(_))).then_some(Body::Closed));
        };
        let is_over = answer == Body::Unknown;
        match answer {
            Body::Accept { key } => caller.accept(key),
            Body::Answer(Some(segment)) => caller.handle(now, segment)?,
            _ => {}
        }
        caller.hear();
        self.suspects.remove(from);
        while let Some((number, reply)) = caller.poll_reply() {
            self.asks.settle(number, from, reply.ok_or(NoReply::Declined));
        }
        if is_over {
            self.end_caller(from, NoReply::Reset);
        }
        Ok(None)
    }

    fn fill_outbox(&mut self, now: Time) {
        self.asks.expire(now);
        let is_overdue = |(name, peer): &(&Name, &Peer)| {
            peer.caller.as_ref().is_some_and(|caller| caller.silence() > self.patience)
                && !self.suspects.contains(*name)
        };
        let overdue: Vec<_> = self.peers.iter().filter(is_overdue).map(|it| it.0.clone()).collect();
        overdue.iter().for_each(|name| self.suspect(name));
        for (name, number) in std::mem::take(&mut self.asks.unwanted) {
            self.caller_mut(&name).into_iter().for_each(|caller| caller.forget(number));
        }
        for (name, Peer { caller, callee, .. }) in &mut self.peers {
            let mut send = |ticket, body| {
                self.outbox.push_back(Transmit::new(name.clone(), Packet { ticket, body }));
            };
            if let Some(caller) = caller {
                let (ticket, is_suspected) = (caller.ticket, self.suspects.contains(name));
                caller.transmit(now, (&self.config, is_suspected), |body| send(ticket, body));
            }
            if let Some(callee) = callee {
                let ticket = callee.ticket;
                callee.transmit(now, |body| send(ticket, body));
            }
        }
    }
}

impl Protocol for Direct {
    type Peer = Name;
    type Message = Packet;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        packet: Packet,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(from != self.me, "it comes from this member's own name")?;
        self.receive(now, from, packet)
    }

    fn handle_timeout(&mut self, _: Time) {
        self.is_dirty = true;
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Packet>> {
        loop {
            if self.outbox.is_empty() && std::mem::take(&mut self.is_dirty) {
                self.fill_outbox(now);
            }
            let Transmit { to, message } = self.outbox.pop_front()?;
            if to != self.me {
                return Some(Transmit::new(to, message));
            }
            self.receive(now, to, message).expect("a member's packets to itself are valid");
        }
    }

    fn poll_timeout(&self) -> Option<Time> {
        let sessions = self.peers.values().flat_map(|Peer { caller, callee, .. }| {
            [caller.as_ref().and_then(Caller::deadline), callee.as_ref().and_then(Callee::deadline)]
        });
        sessions.flatten().chain(self.asks.deadline()).min()
    }
}
