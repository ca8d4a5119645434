//! Messages to one member, and requests with replies, beside a group of any order.
//!
//! A [`Direct`] runs next to a [`Group`](ordercast_protocol::Group), on packets of its own, and is
//! told that group's views. What one member sends another travels in a *session*, which lasts for as
//! long as both processes stay in the view. Its messages and requests arrive once and in order. They
//! have no order with the group's messages.
//!
//! ```
//! use ordercast_view::direct::{Direct, Event, Until};
//! use ordercast_view::protocol::{Incarnation, Member, Name, Protocol, Time, View};
//!
//! let name: Name = "a".parse()?;
//! let mut a = Direct::new(name.clone(), ordercast_view::Config::default(), 1);
//! a.handle_view(Some(&View::new(1, vec![Member::new(name, Incarnation(1), "")])));
//!
//! let id = a.ask_all("ping".into(), Until::All, Time::ZERO + std::time::Duration::from_secs(1))?;
//! // What a member sends itself makes no packet.
//! assert!(a.poll_transmit(Time::ZERO).is_none());
//! let Some(Event::Request { id: request, .. }) = a.poll_event() else { panic!() };
//! a.reply(&request, Some("pong".into()))?;
//! assert!(a.poll_transmit(Time::ZERO).is_none());
//! let (answered, replies) = a.poll_replies().unwrap();
//! assert_eq!((answered, &replies.received[0].1[..]), (id, &b"pong"[..]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod asks;
mod callee;
mod caller;
mod lane;
mod packet;
mod transport;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use bytes::Bytes;
use ordercast_protocol::{Incarnation, Name, Time, Transmit, View};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::{
    asks::Asks,
    callee::Callee,
    caller::Caller,
    packet::{Call, encode},
};
pub use self::{
    asks::{AskId, NoReply, Replies, Until},
    packet::Packet,
};
use crate::Config;

/// The most requests of one member that may wait for their replies.
const MAX_ASKS: usize = 4096;

/// What a [`Direct`] tells the application.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Event {
    /// `from` has sent `payload` to this member alone.
    Message { from: Name, payload: Bytes },
    /// The member in `id` has sent `payload`, and waits for a [reply](Direct::reply).
    Request { id: RequestId, payload: Bytes },
    /// `to` may or may not have had this `payload`, which is never sent again. It has left the view
    /// or restarted, or this member has lost its place.
    Unconfirmed { to: Name, payload: Bytes },
}

/// Pairs another member's request with this one's reply.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RequestId {
    /// Who asks.
    pub from: Name,
    ticket: u64,
    number: u64,
}

/// Why a message, a request or a reply was not accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// There is no room now, or this member is in no view.
    #[error("there is no room: drive the layer, and try again")]
    Full,
    /// There will never be room.
    #[error("the message is over the limit")]
    TooLarge,
    /// The view has no member of that name.
    #[error("the view has no member of that name")]
    NoSuchMember,
    /// That member is still in the view, but has been silent or its process is gone.
    #[error("that member is suspected to have failed")]
    Suspected,
}

/// One member's direct messages, requests and replies.
#[derive(Debug, Clone)]
pub struct Direct {
    me: Name,
    config: Config,
    /// After how long a silent member is suspected, and whether a refused redial is enough.
    patience: Duration,
    takes_hints: bool,
    rng: ChaCha8Rng,
    view: Option<View>,
    /// The members with which there has been any traffic.
    peers: BTreeMap<Name, Peer>,
    suspects: BTreeSet<Name>,
    asks: Asks,
    /// What is left of ended sessions. It goes before anything from the present ones.
    events: VecDeque<Event>,
    /// The peers that may have a call to hand up, in turn.
    ready: VecDeque<Name>,
    outbox: VecDeque<Transmit<Name, Packet>>,
    /// Whether anything has happened since the sessions last spoke.
    is_dirty: bool,
}

#[derive(Debug, Clone)]
struct Peer {
    caller: Option<Caller>,
    callee: Option<Callee>,
    /// The key that opens its next session here.
    offer: u64,
}

fn incarnation(view: Option<&View>, name: &Name) -> Option<Incarnation> {
    Some(view?.find(name)?.incarnation)
}

impl Direct {
    /// Of `config` it uses the timeouts and the limits. `seed` must be random at every start.
    pub fn new(me: Name, config: Config, seed: u64) -> Self {
        Self {
            me,
            patience: config.failure_timeout(),
            takes_hints: true,
            config,
            rng: ChaCha8Rng::seed_from_u64(seed),
            view: None,
            peers: BTreeMap::new(),
            suspects: BTreeSet::new(),
            asks: Asks::default(),
            events: VecDeque::new(),
            ready: VecDeque::new(),
            outbox: VecDeque::new(),
            is_dirty: false,
        }
    }

    /// For a group that drops failed members by itself. A member is then suspected only after two
    /// failure timeouts, so that a view comes first if the group can agree on one.
    #[must_use]
    pub fn deferring_to_views(self) -> Self {
        Self { patience: self.patience.saturating_mul(2), takes_hints: false, ..self }
    }

    /// Takes the view that the application is about to see, or `None` once this member has lost its
    /// place. The events of [`poll_ended`](Self::poll_ended) then belong before that view.
    pub fn handle_view(&mut self, view: Option<&View>) {
        let old = std::mem::replace(&mut self.view, view.cloned());
        let has_changed = |name: &Name| incarnation(old.as_ref(), name) != incarnation(view, name);
        let is_excluded = has_changed(&self.me);
        let cause = if is_excluded { NoReply::Excluded } else { NoReply::Left };
        self.suspects.retain(|name| !is_excluded && !has_changed(name));
        for name in self.peers.keys().cloned().collect::<Vec<_>>() {
            if is_excluded || has_changed(&name) {
                self.end_caller(&name, cause);
                self.end_callee(&name);
                self.peers.remove(&name);
            } else {
                self.renew_if_idle(&name);
            }
        }
    }

    /// A link to `peer` is up.
    pub fn handle_connected(&mut self, peer: &Name) {
        self.suspects.remove(peer);
        self.caller_mut(peer).into_iter().for_each(Caller::hear);
        self.renew_if_idle(peer);
    }

    /// The process last linked as `peer` is almost surely gone.
    pub fn handle_refused(&mut self, peer: &Name) {
        if self.takes_hints && incarnation(self.view.as_ref(), peer).is_some() {
            self.suspect(peer);
        }
    }

    /// Accepts a message for one member, which may be an observer or this one. It arrives, or comes
    /// back as [`Event::Unconfirmed`]. It keeps its room until that member's application has taken it.
    ///
    /// # Errors
    /// It was not accepted.
    pub fn send(&mut self, to: &Name, payload: &Bytes) -> Result<(), Refusal> {
        self.check_size(payload)?;
        self.call(to)?.send(payload).then_some(()).ok_or(Refusal::Full)
    }

    /// Sends a request to one member. [`poll_replies`](Self::poll_replies) gives the outcome, by
    /// `deadline` at the latest.
    ///
    /// # Errors
    /// It was not accepted.
    pub fn ask(&mut self, to: &Name, payload: Bytes, deadline: Time) -> Result<AskId, Refusal> {
        self.view.as_ref().ok_or(Refusal::Full)?.find(to).ok_or(Refusal::NoSuchMember)?;
        self.ask_each(vec![to.clone()], payload, (Until::All, deadline))
    }

    /// Like [`ask`](Self::ask), for every member of the view but the observers, this one included.
    ///
    /// # Errors
    /// It was not accepted.
    pub fn ask_all(
        &mut self,
        payload: Bytes,
        until: Until,
        deadline: Time,
    ) -> Result<AskId, Refusal> {
        let members = self.view.as_ref().ok_or(Refusal::Full)?.members.iter();
        self.ask_each(members.map(|it| it.name.clone()).collect(), payload, (until, deadline))
    }

    /// Ends the wait for a request now, as if its deadline had come.
    pub fn give_up(&mut self, ask: AskId) {
        self.is_dirty = true;
        self.asks.end(ask.0, NoReply::TimedOut);
    }

    /// Answers a request, or declines with `None`. A reply that nobody waits for is dropped.
    ///
    /// # Errors
    /// It is too large, and the request is still open.
    pub fn reply(&mut self, to: &RequestId, reply: Option<Bytes>) -> Result<(), Refusal> {
        reply.iter().try_for_each(|reply| self.check_size(reply))?;
        let callee = self.peers.get_mut(&to.from).and_then(|peer| peer.callee.as_mut());
        if let Some(callee) = callee.filter(|callee| callee.ticket == to.ticket) {
            callee.reply(&(to.number, reply));
            self.is_dirty = true;
        }
        Ok(())
    }

    /// The next request of this member that has ended. It never waits for the events to be taken.
    pub fn poll_replies(&mut self) -> Option<(AskId, Replies<Bytes>)> {
        self.asks.pop_ended()
    }

    /// Like [`poll_event`](Self::poll_event), for only what is left of the sessions that have ended.
    pub fn poll_ended(&mut self) -> Option<Event> {
        self.events.pop_front()
    }

    /// The next event. An application that stops polling pushes back on those who send to it.
    pub fn poll_event(&mut self) -> Option<Event> {
        if let Some(event) = self.poll_ended() {
            return Some(event);
        }
        while let Some(from) = self.ready.pop_front() {
            let callee = self.peers.get_mut(&from).and_then(|peer| peer.callee.as_mut());
            let Some(callee) = callee else { continue };
            // The parts of a large message free their room even if it is not whole yet.
            self.is_dirty = true;
            let Some(call) = callee.poll_call() else { continue };
            self.ready.push_back(from.clone());
            return Some(match call {
                Call::Message(payload) => Event::Message { from, payload },
                Call::Request(number, payload) => Event::Request {
                    id: RequestId { from, ticket: callee.ticket, number },
                    payload,
                },
            });
        }
        None
    }

    /// Whether [`poll_event`](Self::poll_event) may have anything to do.
    pub fn has_events(&self) -> bool {
        !self.events.is_empty() || !self.ready.is_empty()
    }

    /// Whether the others have taken every message and reply, so that leaving would lose none.
    pub fn is_drained(&self) -> bool {
        self.peers.values().all(|Peer { caller, callee, .. }| {
            caller.iter().all(Caller::is_drained) && callee.iter().all(Callee::is_drained)
        })
    }

    fn check_size(&self, payload: &Bytes) -> Result<(), Refusal> {
        (payload.len() <= self.config.max_message_bytes).then_some(()).ok_or(Refusal::TooLarge)
    }

    fn ask_each(
        &mut self,
        members: Vec<Name>,
        payload: Bytes,
        (until, deadline): (Until, Time),
    ) -> Result<AskId, Refusal> {
        self.check_size(&payload)?;
        if self.asks.len() >= MAX_ASKS {
            return Err(Refusal::Full);
        }
        let number = self.asks.open(members.clone(), until, deadline);
        let entry = encode(&Call::Request(number, payload));
        for member in &members {
            match self.call(member) {
                Ok(caller) => caller.request(number, &entry),
                Err(_) => self.asks.settle(number, member, Err(NoReply::Suspected)),
            }
        }
        Ok(AskId(number))
    }

    /// The session with `to`. One is opened even for a suspect, as its answer is what clears it.
    fn call(&mut self, to: &Name) -> Result<&mut Caller, Refusal> {
        let own = incarnation(self.view.as_ref(), &self.me).ok_or(Refusal::Full)?;
        let theirs = incarnation(self.view.as_ref(), to).ok_or(Refusal::NoSuchMember)?;
        let Self { peers, rng, config, suspects, is_dirty, .. } = self;
        *is_dirty = true;
        let caller = Peer::of(peers, to, rng)
            .caller
            .get_or_insert_with(|| Caller::new(rng.next_u64(), (own, theirs), config));
        if suspects.contains(to) { Err(Refusal::Suspected) } else { Ok(caller) }
    }

    fn caller_mut(&mut self, name: &Name) -> Option<&mut Caller> {
        self.peers.get_mut(name)?.caller.as_mut()
    }

    /// The messages that were accepted for it stay, since it may only be slow.
    fn suspect(&mut self, name: &Name) {
        self.is_dirty = true;
        self.suspects.insert(name.clone());
        for number in self.caller_mut(name).map(Caller::forget_all).unwrap_or_default() {
            self.asks.settle(number, name, Err(NoReply::Suspected));
        }
    }

    /// Its process may be another by now, which would turn down the next message of the old session.
    fn renew_if_idle(&mut self, name: &Name) {
        self.peers.get_mut(name).map(|peer| peer.caller.take_if(|caller| caller.is_idle()));
    }

    fn end_caller(&mut self, to: &Name, cause: NoReply) {
        let Some(mut caller) = self.peers.get_mut(to).and_then(|it| it.caller.take()) else {
            return;
        };
        self.is_dirty = true;
        caller.forget_all().into_iter().for_each(|it| self.asks.settle(it, to, Err(cause)));
        let unconfirmed = |payload| Event::Unconfirmed { to: to.clone(), payload };
        self.events.extend(caller.into_unconfirmed().map(unconfirmed));
    }

    fn end_callee(&mut self, from: &Name) {
        let callee = self.peers.get_mut(from).and_then(|peer| peer.callee.take());
        let messages = callee.into_iter().flat_map(Callee::into_messages);
        self.events.extend(messages.map(|payload| Event::Message { from: from.clone(), payload }));
    }
}

impl Peer {
    fn of<'a>(
        peers: &'a mut BTreeMap<Name, Self>,
        name: &Name,
        rng: &mut ChaCha8Rng,
    ) -> &'a mut Self {
        let new = || Self { caller: None, callee: None, offer: rng.next_u64() };
        peers.entry(name.clone()).or_insert_with(new)
    }
}
