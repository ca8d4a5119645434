//! A member whose states are all in a slow spool, which often has no room or nothing at hand. It can
//! send under [keys](crate::keying) too.

use std::{
    cell::Cell,
    error::Error,
    ops::Range,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use ordercast_protocol::{
    Batch, Broadcast, Durable, Event, Framed, Group, GroupId, Ineligible, InvalidMessage, Level,
    Member, Name, Office, Protocol, Run, SendError, SnapshotId, Status, Storage, Time, Transmit,
    spool::{Backing, Blob, Spool},
    standing::Standing,
};
use ordercast_total::consensus::{Consensus, MemoryStorage, Request, Response};

use crate::keying::Keying;

const THRESHOLD: usize = 20;
const FETCH: Duration = Duration::from_millis(3);

thread_local! {
    /// How many spooled states the applications on this thread have been given.
    pub(crate) static RESTORED: Cell<usize> = const { Cell::new(0) };
    /// How many messages have been sent in one frame with an earlier one.
    pub(crate) static FRAMED: Cell<usize> = const { Cell::new(0) };
}

#[derive(Debug, Default)]
pub(crate) struct SlowDisk {
    calls: AtomicU64,
    is_wanted: AtomicBool,
}

impl SlowDisk {
    pub(crate) fn spool(self: &Arc<Self>) -> Spool {
        let disk = self.clone();
        Spool::new(THRESHOLD, move || Arc::new(File(disk.clone(), Mutex::default())))
    }

    fn is_busy(&self, one_in: u64) -> bool {
        (self.calls.fetch_add(1, Relaxed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % one_in == 1
    }
}

#[derive(Debug)]
struct File(Arc<SlowDisk>, Mutex<Vec<u8>>);

impl Backing for File {
    fn size(&self) -> u64 {
        self.1.lock().unwrap().len() as u64
    }

    fn append(&self, bytes: &[u8]) -> bool {
        let has_room = self.size() == 0 || !self.0.is_busy(32);
        self.1.lock().unwrap().extend(bytes.iter().filter(|_| has_room));
        has_room
    }

    fn finish(&self) {}

    fn read(&self, Range { start, end }: Range<u64>) -> Option<Bytes> {
        let is_busy = self.0.is_busy(3);
        self.0.is_wanted.fetch_or(is_busy, Relaxed);
        (!is_busy).then(|| self.1.lock().unwrap()[start as usize..end as usize].to_vec().into())
    }

    fn fetch(&self, offset: u64) -> Result<Bytes, Box<dyn Error + Send + Sync>> {
        Ok(self.1.lock().unwrap()[offset as usize..].to_vec().into())
    }
}

fn gather(state: &Blob) -> Vec<u8> {
    state.pieces().flat_map(Result::unwrap).collect()
}

/// Without a disk it changes nothing.
pub(crate) struct Spooling<L> {
    layer: L,
    disk: Option<Arc<SlowDisk>>,
    fetched_at: Option<Time>,
    keying: Option<Keying>,
    takes_frames: bool,
}

impl<L> Spooling<L> {
    /// The layer has the spool of `disk`.
    pub(crate) fn new(layer: L, disk: Option<Arc<SlowDisk>>) -> Self {
        Self { layer, disk, fetched_at: None, keying: None, takes_frames: false }
    }

    pub(crate) fn keyed(self, has_keys: bool) -> Self {
        Self { keying: has_keys.then(Keying::default), ..self }
    }

    /// With a round trip, the layer's windows grow, and it takes framed messages as from a node.
    pub(crate) fn timed(mut self, round_trip: Option<Duration>) -> Self
    where
        L: Group,
    {
        self.layer.set_round_trip(round_trip.unwrap_or_default());
        Self { takes_frames: round_trip.is_some(), ..self }
    }

    fn note_wants(&mut self, now: Time) {
        if self.disk.as_ref().is_some_and(|disk| disk.is_wanted.swap(false, Relaxed)) {
            self.fetched_at.get_or_insert(now + FETCH);
        }
    }
}

impl<L: Protocol> Protocol for Spooling<L> {
    type Peer = L::Peer;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: L::Peer,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        self.layer.handle_message(now, from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        self.fetched_at.take_if(|at| *at <= now);
        self.layer.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<L::Peer, L::Message>> {
        let transmit = self.layer.poll_transmit(now);
        self.note_wants(now);
        transmit
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.fetched_at.into_iter().chain(self.layer.poll_timeout()).min()
    }
}

impl<L: Group<Payload = Bytes>> Broadcast for Spooling<L> {
    type Payload = Bytes;
    type Sender = Run;

    fn broadcast(&mut self, payload: Bytes) -> Result<(), SendError<Bytes>> {
        match &mut self.keying {
            Some(keying) => keying.send(&mut self.layer, payload),
            None => self.layer.broadcast(payload),
        }
    }

    fn poll_event(&mut self) -> Option<Event<Bytes, Run>> {
        let mut events = std::iter::from_fn(|| self.layer.poll_event());
        let event = events.find(|event| self.keying.as_mut().is_none_or(|it| !it.take(event)))?;
        let Event::SpooledSnapshot { position, state } = event else { return Some(event) };
        RESTORED.set(RESTORED.get() + 1);
        Some(Event::Snapshot { position, state: gather(&state).into() })
    }

    fn status(&self) -> Status<Name> {
        self.layer.status()
    }
}

macro_rules! forward {
    ($(fn $name:ident($($mutability:ident)? $(, $argument:ident: $type:ty)*) $(-> $output:ty)?;)*) => {
        $(forward!(@ $($mutability)? $name($($argument: $type),*) $($output)?);)*
    };
    (@ mut $name:ident($($argument:ident: $type:ty),*) $($output:ty)?) => {
        fn $name(&mut self, $($argument: $type),*) $(-> $output)? {
            self.layer.$name($($argument),*)
        }
    };
    (@ $name:ident($($argument:ident: $type:ty),*) $($output:ty)?) => {
        fn $name(&self, $($argument: $type),*) $(-> $output)? {
            self.layer.$name($($argument),*)
        }
    };
}

impl<L: Group<Payload = Bytes>> Group for Spooling<L> {
    fn provide_snapshot(&mut self, id: SnapshotId, state: Bytes) {
        let state = match self.disk.clone().filter(|_| state.len() > THRESHOLD) {
            Some(disk) => Blob::Spooled(Arc::new(File(disk, Mutex::new(state.into())))),
            None => state.into(),
        };
        self.layer.provide_blob(id, state);
    }

    fn broadcast_framed(&mut self, messages: Framed) -> Result<(), SendError<Framed>> {
        if !self.takes_frames {
            return Err(SendError::Unsupported(messages));
        }
        let len = messages.len();
        self.layer.broadcast_framed(messages).map(|()| FRAMED.set(FRAMED.get() + len - 1))
    }

    forward! {
        fn handle_connected(mut, now: Time, peer: Name);
        fn handle_refused(mut, now: Time, peer: &Name);
        fn contacts() -> Vec<Member>;
        fn group_id() -> Option<GroupId>;
        fn barrier(mut) -> bool;
        fn remove(mut, now: Time, member: &Name) -> bool;
        fn leave(mut, now: Time);
        fn retire(mut, now: Time);
        fn standing() -> Option<Standing>;
        fn handle_standing(mut, now: Time, theirs: Standing);
        fn founders() -> Vec<Member>;
        fn declare_state(mut, has_state: bool);
        fn is_ready() -> bool;
        fn level() -> Level;
        fn lacking(, level: Level) -> Vec<Name>;
        fn allow_level(mut, now: Time, highest: Level);
        fn broadcast_causal_only(mut, payload: Bytes) -> Result<(), SendError<Bytes>>;
        fn poll_batch(mut) -> Option<Batch>;
        fn leader() -> Option<Name>;
        fn appoint(mut, now: Time, member: &Name, office: Office, until: Time) -> Result<(), Ineligible>;
    }
}

impl Durable for Spooling<Consensus> {
    type Request = Request;
    type Response = Response;

    fn poll_storage(&mut self) -> Option<Request> {
        let mut request = self.layer.poll_storage()?;
        if let (Request::Write(write), Some(state)) = (&mut request, self.layer.spooled_state())
            && let Some((_, head)) = &mut write.snapshot
        {
            *head = [&head[..], &gather(&state)].concat().into();
        }
        Some(request)
    }

    fn handle_storage(&mut self, now: Time, response: Response) {
        self.layer.handle_storage(now, response);
    }
}

impl Storage<Spooling<Consensus>> for MemoryStorage {
    fn serve(&mut self, request: Request) -> Response {
        Storage::<Consensus>::serve(self, request)
    }
}
