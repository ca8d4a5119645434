//! The simpler kind of state machine, whose commands and snapshots travel bare.

use std::{collections::BTreeSet, sync::Arc};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{Delivery, Event, Run, spool::Blob};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    CodecError,
    codec::compact,
    draft::{Draft, Source},
    error::Stop,
    record::{Header, Record, Report},
    support::Support,
};

/// State that every member changes by the same commands in the same order. A
/// [`Machine`](crate::Machine) adds versions, retries, time and digests.
///
/// The methods run on threads of the replica's own, so a slow one never delays its heartbeats.
/// Commands and snapshots travel as postcard, and one that postcard cannot read back is refused before it is sent or stored.
pub trait StateMachine: Send + 'static {
    /// What members send. A replica stops at a command that it cannot decode, so upgrade every
    /// member before any sends a new kind of command.
    type Command: Serialize + DeserializeOwned + Send + 'static;
    /// What applying a command tells the member that sent it.
    type Output: Send + 'static;
    /// The whole state, as it travels to a joiner or is stored.
    type Snapshot: Serialize + DeserializeOwned;

    /// Applies the next command. This must depend on nothing but the state and the command.
    fn apply(&mut self, command: Self::Command) -> Self::Output;

    /// The state after the commands applied so far.
    fn snapshot(&self) -> Self::Snapshot;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);
}

/// One member's copy of a [`StateMachine`].
#[derive(Debug)]
pub struct Follower<M> {
    machine: M,
    position: u64,
    skipped: Arc<BTreeSet<u64>>,
}

impl<M: StateMachine> Follower<M> {
    /// For a machine that holds the commands up to `position`, and passes over those at `skipped`.
    pub fn new(machine: M, position: u64, skipped: BTreeSet<u64>) -> Self {
        Self { machine, position, skipped: Arc::new(skipped) }
    }

    /// The machine.
    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// The last position that the machine holds.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The message that carries `command`.
    ///
    /// # Errors
    /// No replica could read it.
    pub fn encode(command: &M::Command) -> Result<Bytes, CodecError> {
        let message = compact::encode_checked(command)?;
        match Record::read(&message) {
            Some(_) => Err(CodecError::custom("its bytes are those of a `Machine`'s message")),
            None => Ok(message),
        }
    }

    /// Applies the next message, and gives its output unless it was passed over. One without a
    /// position always is, since each member has it at another place.
    ///
    /// # Errors
    /// The replica must stop.
    #[inline]
    pub fn apply(&mut self, delivery: &Delivery<Bytes, Run>) -> Result<Option<M::Output>, Stop> {
        let Some(position) = delivery.position else { return Ok(None) };
        let command = read_command::<M>(position, &delivery.payload, &self.skipped)?;
        let output = command.map(|command| self.machine.apply(command));
        self.position = position;
        Ok(output)
    }

    /// The machine's state, for [`restore`](Self::restore).
    ///
    /// # Errors
    /// It cannot be read back, and the replica must stop.
    pub fn snapshot(&self) -> Result<Bytes, Stop> {
        self.draft().into_bytes()
    }

    /// The same, before it is encoded.
    pub fn draft(&self) -> Draft {
        let snapshot = self.machine.snapshot();
        Draft::new(move |out| {
            let mut bytes = BytesMut::new();
            compact::encode(&snapshot, &mut bytes)?;
            drop(snapshot);
            compact::decode::<M::Snapshot>(&bytes).map(drop).map(|()| _ = out(&bytes))
        })
    }

    /// Replaces the state with one that holds the commands up to `position`.
    ///
    /// # Errors
    /// The replica must stop.
    pub fn restore(&mut self, position: u64, state: &Blob) -> Result<(), Stop> {
        self.machine.restore(read_snapshot::<M>(state)?);
        self.position = position;
        Ok(())
    }

    /// Gives a function that says whether this follower could read a stored event.
    pub fn vetter(&self) -> impl FnMut(&Event<Bytes, Run>) -> Result<(), Stop> + Clone + use<M> {
        let (skipped, after) = (self.skipped.clone(), Some(self.position).filter(|it| *it > 0));
        move |event| match event {
            Event::Deliver(Delivery { position: Some(at), payload, .. }) if Some(*at) > after => {
                read_command::<M>(*at, payload, &skipped).map(drop)
            }
            other => match other.snapshot() {
                Some((position, state)) if position > after => read_snapshot::<M>(&state).map(drop),
                _ => Ok(()),
            },
        }
    }
}

/// Gives `None` for a skipped position, even if its command decodes: it may not at another member.
#[inline]
fn read_command<M: StateMachine>(
    position: u64,
    message: &[u8],
    skipped: &BTreeSet<u64>,
) -> Result<Option<M::Command>, Stop> {
    if let Some((record, _)) = Record::read(message) {
        return pass_over(record).map(|()| None);
    }
    if skipped.contains(&position) {
        return Ok(None);
    }
    let command = compact::decode(message);
    command.map(Some).map_err(|cause| Stop::Command { position, cause })
}

/// The members that already run a `Machine` send reports. Those change nothing until one is a rise.
#[cold]
fn pass_over(record: Record) -> Result<(), Stop> {
    let version = match record {
        Record::Report(Report { rise, .. }) => rise.map_or(0, |header| header.version),
        Record::Command(envelope) => envelope.version,
        Record::Digest { .. } => 0,
    };
    Ok(Support::of_state_machine().check("", version)?)
}

fn read_snapshot<M: StateMachine>(state: &Blob) -> Result<M::Snapshot, Stop> {
    let mut source = Source::new(state);
    let (header, _) = Header::read(source.start()?)?;
    Support::of_state_machine().check(&header.codec, header.version)?;
    let state = source.rest()?;
    // A type that decodes from no bytes has one value, so it cannot differ from the group's.
    compact::decode(&state)
        .map_err(|cause| if state.is_empty() { Stop::NoState } else { cause.into() })
}
