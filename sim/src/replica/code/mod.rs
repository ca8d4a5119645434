//! One version of an application with its type erased, so that a group can mix versions.

mod machine;
mod state_machine;

use std::{any::Any, cell::RefCell, rc::Rc, sync::Arc};

use bytes::Bytes;
use ordercast_protocol::{Incarnation, Name, Run, Time, View};
use ordercast_replica::{
    CodecError, CommandError, CommandId, Timestamp,
    driver::{Encoded, Now, Settings, Stop, Summary, Support},
};

use super::{Dice, value::Value};

pub(super) type Event = ordercast_protocol::Event<Bytes, Run>;
pub(super) type Outcome = Result<Value, CommandError>;
/// Where a `StoredMachine` keeps its state.
pub(super) type Store = Arc<dyn Any + Send + Sync>;

type Start = dyn Fn(Settings, &mut Option<Store>) -> Result<Box<dyn Replica>, Stop>;
type Draw = dyn Fn(&dyn Any, &mut Dice) -> Request;
type Invariant = dyn Fn(&dyn Any) -> bool;
type Contrast = fn(&dyn Any, &dyn Any) -> Option<[String; 2]>;
type ReadOutput = fn(&[u8]) -> Result<Value, CodecError>;
type Encode = dyn Fn(Option<CommandId>, Summary) -> Result<Encoded, CommandError>;

/// Each `&dyn Any` here is a machine of this code.
pub(super) struct Code {
    pub(super) support: Support,
    /// A `StoredMachine` opens the store, or puts a new one there if it finds none of its type.
    pub(super) start: Box<Start>,
    pub(super) draw: Box<Draw>,
    pub(super) invariants: Vec<(String, Box<Invariant>)>,
    /// Shows two machines if they are not equal.
    pub(super) contrast: Option<Contrast>,
    /// Reads an output that other code has kept.
    pub(super) read_output: Option<ReadOutput>,
}

impl Code {
    /// A replica of no member, which starts from `state`.
    pub(super) fn restore(&self, position: u64, state: &Bytes) -> Result<Box<dyn Replica>, Stop> {
        let mut replica =
            (self.start)(Settings::new("copy".parse().expect("a name"), 0), &mut None)?;
        replica.handle_event(Event::Snapshot { position: Some(position), state: state.clone() })?;
        Ok(replica)
    }
}

pub(super) fn downcast<M: 'static>(machine: &dyn Any) -> &M {
    machine.downcast_ref().expect("a code is given only its own machines")
}

/// A `Replicator` or a `Follower`. Callers are numbers.
pub(super) trait Replica {
    fn handle_event(&mut self, event: Event) -> Result<(), Stop>;
    fn transmit(&mut self, now: Now, send: &mut dyn FnMut(&[u8]) -> bool) -> Option<Time>;
    fn submit(&mut self, request: &Request, terms: Terms) -> Result<(), CommandError>;
    fn poll_outcome(&mut self) -> Option<(usize, Outcome)>;
    fn close(&mut self);
    fn allow_version(&mut self, _version: u32) {}
    fn save(&mut self) {}
    /// Names its data directory. Gives the position that its machine holds of that directory's log.
    fn bind(&mut self, _directory: Incarnation) -> Option<u64> {
        None
    }

    /// Whether it could read these stored events.
    fn vet(&self, events: &[Event]) -> Result<(), Stop>;
    fn snapshot(&self) -> Result<Bytes, Stop>;
    fn summary(&self) -> Summary;
    fn position(&self) -> u64;
    fn time(&self) -> Timestamp;
    fn session_time(&self, now: Now) -> Timestamp;

    fn machine(&self) -> &dyn Any;
    /// What the machine gives as its snapshot.
    fn state(&self) -> Value;
    /// The calls of the machine since this was last asked.
    fn take_calls(&self) -> Vec<Call>;
}

/// A command that a caller can send at any member.
#[derive(Clone)]
pub(super) struct Request {
    pub(super) command: Value,
    form: Form,
}

#[derive(Clone)]
enum Form {
    Bare(Result<Bytes, CodecError>),
    Versioned(Rc<Encode>),
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) caller: usize,
    pub(super) id: Option<CommandId>,
    pub(super) asked: Time,
    pub(super) deadline: Time,
}

/// One call of a method that may change a machine.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Call {
    pub(super) input: Input,
    /// `None` at application version 0, where a `StateMachine` has none to compare with.
    pub(super) context: Option<Circumstances>,
    pub(super) applied: Option<Applied>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Input {
    Command,
    Timer(u64),
    View,
    Upgrade { from: u32 },
}

/// What a `Context` showed.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Circumstances {
    pub(super) position: u64,
    pub(super) sender: Option<Name>,
    pub(super) view: View,
    pub(super) time: Timestamp,
    pub(super) version: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Applied {
    pub(super) command: Value,
    pub(super) output: Value,
    /// The output as the group keeps it for a caller that asks again.
    pub(super) kept: Option<Bytes>,
}

/// Notes each call, since a replica shows outputs only at the member that sent the command.
struct Watched<M> {
    inner: M,
    calls: RefCell<Vec<Call>>,
    /// It must outlast the machine.
    _store: Option<Store>,
}

impl<M> Watched<M> {
    fn new(inner: M) -> Self {
        Self { inner, calls: RefCell::default(), _store: None }
    }
}
