//! The layer itself: what it keeps across views, and its public face.

mod receive;
mod rivals;
mod state;
mod status;
mod transition;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ordercast_causal::{Chunk, Packed};
use ordercast_protocol::founding::{Founding, Origin};
use ordercast_protocol::keys::MessageKey;
use ordercast_protocol::parcel::Manner;
use ordercast_protocol::spool::Blob;
use ordercast_protocol::standing::{Rivalry, Standing};
use ordercast_protocol::{
    Batch, Broadcast, CausalOrder, Event, FifoOrder, Framed, Group, GroupId, InvalidMessage, Level,
    MAX_MEMBERS, Member, Name, Protocol, Run, Seat, SendError, SnapshotId, Stack, Start, Status,
    Time, TotalOrder, Transmit,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::arrivals::Arrivals;
use crate::current::Current;
use crate::decision::Decision;
use crate::entrance::Entrance;
use crate::message::{Body, InView, Outbox};
use crate::numbered::Numbered;
use crate::outstanding::Outstanding;
use crate::repeats::Repeats;
use crate::transfer::{Download, Offer};
use crate::{Config, Message};

/// How long a leaver lets its own messages and its joiners finish, and how long it tries in all.
const LEAVE_GRACE: Duration = Duration::from_millis(1000);
const LEAVE_LIMIT: Duration = Duration::from_millis(3500);

/// Runs a fresh stack `L` in each view, and joins their histories into one.
///
/// Members that pass from one view to the next have delivered the same messages in between. Only a
/// majority of a view installs the next.
#[derive(Debug, Clone)]
pub struct Views<L: Stack<Payload = Chunk>> {
    config: Config,
    make_stack: fn(Seat, ordercast_causal::Config) -> L,
    rng: ChaCha8Rng,
    outbox: Outbox<L::Message>,
    phase: Phase<L>,
    /// What the application gets before anything from the current stack.
    unread: VecDeque<Unread<L>>,
    unread_views: usize,
    outstanding: Outstanding,
    repeats: Repeats,
    offer: Option<Offer>,
    download: Option<Download>,
    /// Whether the application has a state, once it has said.
    has_state: Option<bool>,
    /// The origin of the group that this member is in, or asks to enter.
    origin: Option<(GroupId, Origin)>,
    rivalry: Rivalry,
    arrivals: Arrivals,
    /// The level of the latest view that this process was in.
    level: Level,
    round_trip: Duration,
    /// When the application asked to leave.
    leaving: Option<Time>,
    /// Whether the application may send. It is worked out with membership, off the fast path.
    open: bool,
    /// Whether membership needs another look before its deadline.
    needs_advance: bool,
    deadline: Option<Time>,
}

#[derive(Debug, Clone)]
enum Phase<L> {
    Outside(Box<Entrance>),
    Inside(Box<Current<L>>),
    Parting(Box<Parting>),
    Gone,
}

/// A leaver stays until the others know the decision, since its vote may have made the majority.
#[derive(Debug, Clone)]
struct Parting {
    address: (GroupId, u64),
    decision: Decision,
    uninformed: Vec<Member>,
    due: Time,
}

#[derive(Debug, Clone)]
enum Unread<L> {
    Event(Event<Bytes, Run>),
    /// A delivery with a key in front.
    Keyed(Event<Bytes, Run>),
    /// Those that go with the snapshot that follows.
    Repeats(Box<Repeats>),
    Closed(Box<Numbered<L>>),
    /// The place of the snapshot that is being fetched. Nothing behind it is read until it comes.
    State,
}

impl<L> Unread<L> {
    fn is_state(&self) -> bool {
        matches!(self, Self::State) || matches!(self, Self::Event(event) if event.is_snapshot())
    }
}

impl<L: Stack<Payload = Chunk> + Clone> Views<L> {
    /// A member that runs the stack that `make_stack` builds. Both `seed` and the incarnation of
    /// `me` must be fresh and random at every start.
    ///
    /// # Panics
    /// If `start` names more than [`MAX_MEMBERS`] founders.
    pub fn new(
        me: Member,
        start: Start,
        config: Config,
        seed: u64,
        now: Time,
        make_stack: fn(Seat, ordercast_causal::Config) -> L,
    ) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let founding = match start {
            Start::Found(founders) => {
                let founding = Founding::new(me.clone(), founders, GroupId(rng.random()));
                Some(founding.under(&config.founding, now))
            }
            Start::Join => None,
        };
        let others = founding.iter().flat_map(Founding::others).count();
        assert!(others < MAX_MEMBERS, "a group has at most {MAX_MEMBERS} members");
        Self {
            outbox: Outbox { me, highest: config.highest_level, queue: VecDeque::new() },
            config,
            make_stack,
            rng,
            phase: Phase::Outside(Box::new(Entrance::new(founding, now))),
            unread: VecDeque::new(),
            unread_views: 0,
            outstanding: Outstanding::default(),
            repeats: Repeats::default(),
            offer: None,
            download: None,
            has_state: None,
            origin: None,
            rivalry: Rivalry::default(),
            arrivals: Arrivals::default(),
            level: Level::FIRST,
            round_trip: Duration::ZERO,
            leaving: None,
            open: false,
            needs_advance: true,
            deadline: Some(now),
        }
    }

    #[inline]
    fn send(&mut self, payload: Bytes, manner: Manner) -> Result<(), SendError<Bytes>> {
        match self.admit(payload.len()) {
            Ok((outstanding, stack)) => outstanding.send(stack, payload, manner),
            Err(refusal) => Err(refusal.map(|()| payload)),
        }
    }

    /// Where own messages of up to `bytes` go, if any may be sent now.
    #[inline]
    fn admit(&mut self, bytes: usize) -> Result<(&mut Outstanding, &mut Packed<L>), SendError<()>> {
        let limit = self.config.max_message_bytes;
        match &mut self.phase {
            _ if self.leaving.is_some() => Err(SendError::Closed(())),
            _ if bytes > limit => Err(SendError::TooLarge { payload: (), limit }),
            Phase::Inside(current) if self.open && self.outstanding.has_room() => {
                Ok((&mut self.outstanding, &mut current.numbered.stack))
            }
            Phase::Gone => Err(SendError::Closed(())),
            _ => Err(SendError::Full(())),
        }
    }

    #[cold]
    fn poll_unread(&mut self) -> Option<Event<Bytes, Run>> {
        loop {
            let (event, is_keyed) = match self.unread.front_mut()? {
                Unread::State => return None,
                Unread::Closed(numbered) => (numbered.poll_event(), numbered.stack.is_keyed()),
                _ => (None, false),
            };
            let event = match event {
                Some(event) => self.repeats.sift(event, is_keyed),
                None => self.pop_unread(),
            };
            if event.is_some() {
                return event;
            }
        }
    }

    fn pop_unread(&mut self) -> Option<Event<Bytes, Run>> {
        let event = match self.unread.pop_front()? {
            Unread::Event(event) => event,
            Unread::Keyed(event) => return self.repeats.sift(event, true),
            Unread::Repeats(repeats) => {
                self.repeats = *repeats;
                return None;
            }
            Unread::Closed(_) | Unread::State => return None,
        };
        match (&event, &mut self.offer) {
            (Event::View(view), _) => self.repeats.enter(view),
            (Event::SnapshotWanted(id), Some(offer)) if offer.entry == id.0 => {
                offer.set_repeats(&self.repeats);
            }
            _ => {}
        }
        self.unread_views -= usize::from(matches!(event, Event::View(_)));
        self.needs_advance |= matches!(event, Event::View(_)) || event.is_snapshot();
        self.repeats.sift(event, false)
    }

    /// Goes on from `event` of the current stack, to the first that is for the application.
    #[inline(never)]
    fn poll_sifted(&mut self, mut event: Event<Bytes>) -> Option<Event<Bytes, Run>> {
        let Phase::Inside(current) = &mut self.phase else { return None };
        let numbered = &mut current.numbered;
        loop {
            let sifted = self.repeats.sift(numbered.number(event), numbered.stack.is_keyed());
            if sifted.is_some() {
                return sifted;
            }
            event = numbered.stack.poll_event()?;
            self.outstanding.settle(&event);
        }
    }
}

impl<L: Stack<Payload = Chunk> + Clone> Protocol for Views<L> {
    type Peer = Name;
    type Message = Message<L::Message>;

    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        message: Self::Message,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(
            from != self.outbox.me.name,
            "it comes from this member's own name",
        )?;
        let sender = (&from, message.from);
        match message.body {
            Body::Within { group, view, content } => {
                self.handle_in_view(now, sender, (group, view), content.merge_rise())
            }
            Body::Entry(entry) => self.handle_entry(now, sender, *entry, Level::FIRST),
            Body::EntryWithLevel(entry, level) => {
                InvalidMessage::unless(
                    level > Level::FIRST,
                    "it states a level that needs no stating",
                )?;
                self.handle_entry(now, sender, *entry, level)
            }
        }
    }

    fn handle_timeout(&mut self, now: Time) {
        if let Phase::Inside(current) = &mut self.phase {
            current.numbered.stack.handle_timeout(now);
        }
        self.send_parts();
        self.advance_if_due(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Self::Message>> {
        if self.download.is_some() {
            self.set_events_aside();
        }
        self.advance_if_due(now);
        // Control goes first, so that a decision precedes the next view's data on an ordered link.
        if let Some(transmit) = self.outbox.queue.pop_front() {
            return Some(transmit);
        }
        let Phase::Inside(current) = &mut self.phase else { return None };
        if self.open {
            self.outstanding.feed(&mut current.numbered.stack);
        }
        let Transmit { to, message } = current.numbered.stack.poll_transmit(now)?;
        let body = Body::Within {
            group: current.group,
            view: current.view.id,
            content: InView::Data(message),
        };
        Some(Transmit::new(
            current.name(to).clone(),
            Message { from: self.outbox.me.incarnation, body },
        ))
    }

    fn poll_timeout(&self) -> Option<Time> {
        let stack = match &self.phase {
            Phase::Inside(current) => current.numbered.stack.poll_timeout(),
            _ => None,
        };
        self.deadline.into_iter().chain(stack).min()
    }
}

impl<L: Stack<Payload = Chunk> + Clone> Broadcast for Views<L> {
    type Payload = Bytes;
    type Sender = Run;

    #[inline]
    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        self.send(payload, Manner::Plain)
    }

    // An event is 11 words. Copying it from call to call costs more than all else on this path.
    #[inline(always)]
    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        if !self.unread.is_empty() {
            let event = self.poll_unread();
            if event.is_some() || !self.unread.is_empty() {
                return event;
            }
        }
        let Phase::Inside(current) = &mut self.phase else { return None };
        let event = current.numbered.stack.poll_event()?;
        self.outstanding.settle(&event);
        self.needs_advance |= self.leaving.is_some();
        if current.numbered.stack.is_keyed() || self.repeats.any() {
            return self.poll_sifted(event);
        }
        Some(current.numbered.number(event))
    }

    fn status(&self) -> Status<Name> {
        self.describe()
    }
}

impl<L: Stack<Payload = Chunk> + Clone> FifoOrder for Views<L> {}
impl<L: Stack<Payload = Chunk> + Clone + CausalOrder> CausalOrder for Views<L> {}
impl<L: Stack<Payload = Chunk> + Clone + TotalOrder> TotalOrder for Views<L> {}

impl<L: Stack<Payload = Chunk> + Clone> Group for Views<L> {
    fn handle_connected(&mut self, _: Time, peer: Name) {
        if let Phase::Outside(entrance) = &mut self.phase {
            entrance.connected(peer, &mut self.outbox);
        }
    }

    fn handle_refused(&mut self, _: Time, peer: &Name) {
        if let Phase::Inside(current) = &mut self.phase
            && let Some((member, _)) = current.find(peer)
        {
            current.peers.mark_gone(member);
        }
        if let Phase::Parting(parting) = &mut self.phase {
            parting.uninformed.retain(|member| member.name != *peer);
        }
        self.needs_advance = true;
    }

    fn contacts(&self) -> Vec<Member> {
        let mut contacts = match &self.phase {
            Phase::Outside(entrance) => entrance.contacts().to_vec(),
            Phase::Inside(current) => {
                // A name that has come back at another address is to be reached there.
                let members = current.view.members.iter();
                let members = members.filter(|member| !current.candidates.has(&member.name));
                members.chain(current.candidates.members()).cloned().collect()
            }
            Phase::Parting(parting) => parting.uninformed.clone(),
            Phase::Gone => Vec::new(),
        };
        contacts.retain(|member| member.name != self.outbox.me.name);
        contacts
    }

    fn group_id(&self) -> Option<GroupId> {
        match &self.phase {
            Phase::Outside(entrance) => entrance.former.as_ref().map(|former| former.group),
            Phase::Inside(current) => Some(current.group),
            Phase::Parting(parting) => Some(parting.address.0),
            Phase::Gone => None,
        }
    }

    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        self.take_snapshot(id, state.into());
    }

    fn provide_blob(&mut self, id: SnapshotId, state: Blob) {
        self.take_snapshot(id, state);
    }

    fn declare_state(&mut self, has_state: bool) {
        self.has_state.get_or_insert(has_state);
        self.needs_advance = true;
    }

    fn standing(&self) -> Option<Standing> {
        self.own_standing()
    }

    fn handle_standing(&mut self, now: Time, theirs: Standing) {
        self.meet(now, theirs);
    }

    fn founders(&self) -> Vec<Member> {
        self.origin().map_or_else(Vec::new, |origin| origin.founders.clone())
    }

    fn is_ready(&self) -> bool {
        matches!(&self.phase, Phase::Inside(current) if current.peers.has_majority())
            && self.unread_views == 0
            && self.leaving.is_none()
    }

    fn level(&self) -> Level {
        self.level
    }

    fn lacking(&self, level: Level) -> Vec<Name> {
        let Phase::Inside(current) = &self.phase else { return Vec::new() };
        let lacks = |&id: &_| current.peers.get(id).highest.max(current.level) < level;
        let lacking = current.seat().members().filter(lacks);
        let mut names: Vec<_> = lacking.map(|id| current.name(id).clone()).collect();
        names.sort();
        names
    }

    fn allow_level(&mut self, _: Time, highest: Level) {
        self.outbox.highest = self.outbox.highest.max(highest);
        if let Phase::Inside(current) = &mut self.phase {
            current.peers.note_highest(current.seat().me(), highest);
            current.repeat_notices(&mut self.outbox);
        }
        self.needs_advance = true;
    }

    fn broadcast_causal_only(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        // Version 0.1.0 would give it a position.
        let is_too_low = self.open && L::TOTAL && self.level < Level::SECOND;
        if !L::CAUSAL_ONLY || is_too_low {
            return Err(SendError::Unsupported(payload));
        }
        self.send(payload, Manner::CausalOnly)
    }

    fn broadcast_keyed(&mut self, key: MessageKey, payload: Bytes) -> Result<(), SendError<Bytes>> {
        if !L::TOTAL || self.open && self.level < Level::SECOND {
            return Err(SendError::Unsupported(payload));
        }
        self.send(payload, Manner::Keyed(key))
    }

    fn broadcast_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        match self.admit(messages.longest()) {
            Ok((outstanding, stack)) => outstanding.send_framed(stack, messages),
            Err(refusal) => Err(refusal.map(|()| messages)),
        }
    }

    fn set_round_trip(&mut self, round_trip: Duration) {
        self.round_trip = round_trip;
        if let Phase::Inside(current) = &mut self.phase {
            current.numbered.stack.set_round_trip(round_trip);
        }
    }

    #[inline]
    fn poll_batch(&mut self) -> Option<Batch> {
        let Phase::Inside(current) = &mut self.phase else { return None };
        let batch = self.unread.is_empty().then(|| current.numbered.stack.poll_batch())??;
        let len = batch.len();
        self.outstanding.settle_messages(if batch.first().own { len } else { 0 });
        self.needs_advance |= self.leaving.is_some();
        let place =
            |first| self.repeats.close_gaps(current.numbered.number_first(first, len as u64));
        Some(batch.map(place))
    }

    fn found(&mut self, now: Time) -> bool {
        let Phase::Outside(entrance) = &self.phase else { return false };
        let (policy, random) = (&self.config.founding, self.rng.random());
        let admission = entrance.found_alone(policy.group_id(now, random), policy, &self.outbox);
        admission.filter(|_| self.leaving.is_none()).map(|it| self.enter(now, it)).is_some()
    }

    fn leader(&self) -> Option<Name> {
        let Phase::Inside(current) = &self.phase else { return None };
        let leads = self.unread_views == 0 && current.peers.has_majority();
        current.sequencer.filter(|_| leads).map(|member| current.name(member).clone())
    }

    /// The marker is delivered only once every member of the view holds it, so this member was not
    /// yet excluded when it was sent, and all that was delivered anywhere is ordered before it.
    fn barrier(&mut self) -> bool {
        let possible = L::TOTAL && self.config.is_safe();
        if possible {
            self.outstanding.add_barrier();
        }
        possible
    }

    fn remove(&mut self, _: Time, name: &Name) -> bool {
        let Phase::Inside(current) = &mut self.phase else { return false };
        let Some((member, _)) = current.find(name) else { return false };
        current.peers.request_removal(member, true);
        current.repeat_notices(&mut self.outbox);
        self.needs_advance = true;
        true
    }

    fn leave(&mut self, now: Time) {
        self.leaving.get_or_insert(now);
        self.needs_advance = true;
    }
}
