//! What an application's state machine promises.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Codec, CodecError, Context, Reader, Writer};

/// State that every member changes by the same commands in the same order, and whose code can
/// change while the group runs.
///
/// Every method that takes `&mut self` must depend on nothing but the state and its arguments: not on
/// a clock, on randomness, or on the order of a `HashMap`. They run on a thread of the replica's own,
/// so a slow one delays this replica, and never its heartbeats.
pub trait Machine: Send + 'static {
    /// What members send.
    type Command: Serialize + DeserializeOwned;
    /// What applying a command tells its caller. The group keeps it for a while, for a caller that
    /// asks again.
    type Output: Serialize + DeserializeOwned + Send + 'static;
    /// The whole state or [a part of it](Self::snapshot_parts), as it travels to a joiner or is stored.
    type Snapshot: Serialize + DeserializeOwned + Send + 'static;

    /// How those three are encoded. It cannot change once the group exists.
    const CODEC: Codec = Codec::Postcard;

    /// The version of this code. Raise it with every change to a type or to what a command does.
    ///
    /// The *group's* version is the lowest among its members. Until that has risen, new code must act
    /// as the old did, and so it must when it replays an old log. [`Context::version`] says which.
    const VERSION: u32 = 1;

    /// The oldest version that this code can read and act as. Make it 0 to take over the group of a
    /// [`StateMachine`](crate::StateMachine).
    const OLDEST_VERSION: u32 = 1;

    /// Applies the next command.
    fn apply(&mut self, command: Self::Command, context: &mut Context<'_>) -> Self::Output;

    /// The state after all that has been applied so far.
    fn snapshot(&self) -> Self::Snapshot;

    /// Replaces the state.
    fn restore(&mut self, snapshot: Self::Snapshot);

    /// The same state in parts, which take the place of [`snapshot`](Self::snapshot) if there are any.
    ///
    /// Commands wait only for this call. Another thread takes the parts while they go on, and holds
    /// one at a time. So give an iterator over a cheap copy, such as a persistent map or a read
    /// transaction, and parts of up to a megabyte or so. Give `None` for a `version` whose code lacks
    /// [`restore_parts`](Self::restore_parts).
    fn snapshot_parts(&self, _version: u32) -> Option<Parts<Self::Snapshot>> {
        None
    }

    /// Replaces the state with all of these parts. If any is left, or they end early because one is
    /// damaged, the replica stops.
    fn restore_parts(&mut self, _parts: &mut dyn Iterator<Item = Self::Snapshot>) {}

    /// A timer that [was set](Context::set_timer) is due.
    fn on_timer(&mut self, _key: u64, _context: &mut Context<'_>) {}

    /// The [view](Context::view) has changed. Views that follow each other quickly may come as one.
    fn on_view(&mut self, _context: &mut Context<'_>) {}

    /// The group's [version](Context::version) has risen, perhaps by more than one.
    fn on_upgrade(&mut self, _from: u32, _context: &mut Context<'_>) {}

    /// The lowest version whose code applies `command` as this code does. The command is refused
    /// until the group has that version.
    fn version_for(_command: &Self::Command) -> u32 {
        0
    }

    /// A hash of the state as the code of `version` sees it, such as [`digest`](crate::digest) gives.
    /// Members then compare theirs every few seconds, and one that differs from the majority stops.
    fn digest(&self, _version: u32) -> Option<u64> {
        None
    }

    /// Writes a command in the form of [some version](Writer::version). This and the next three need
    /// changing only if two versions cannot read each other's types.
    ///
    /// # Errors
    /// It has no such form.
    fn write_command(command: &Self::Command, to: Writer<'_>) -> Result<(), CodecError> {
        to.write(command)
    }

    /// Reads a command that has the form of [some version](Reader::version).
    ///
    /// # Errors
    /// It does not decode, and the replica stops.
    fn read_command(from: Reader<'_>) -> Result<Self::Command, CodecError> {
        from.read()
    }

    /// Writes a snapshot in the form of [some version](Writer::version).
    ///
    /// # Errors
    /// It cannot be encoded, and the replica stops.
    fn write_snapshot(snapshot: &Self::Snapshot, to: Writer<'_>) -> Result<(), CodecError> {
        to.write(snapshot)
    }

    /// Reads a snapshot that has the form of [some version](Reader::version).
    ///
    /// # Errors
    /// It does not decode, and the replica stops.
    fn read_snapshot(from: Reader<'_>) -> Result<Self::Snapshot, CodecError> {
        from.read()
    }
}

/// The parts of a [snapshot](Machine::snapshot_parts).
pub type Parts<S> = Box<dyn Iterator<Item = S>>;

/// A [`Machine`] that keeps its state on disk, and so needs only the rest of the log after a restart.
///
/// A change lasts from the next call of [`save`](Self::save) on, and never without it. A machine whose
/// store fails panics, which stops the replica.
pub trait StoredMachine: Machine {
    /// Stores `bookmark` and all changes since the last call, in one transaction. A crash may take back
    /// the latest transactions, since the log has their commands, but never a part of one.
    ///
    /// The bookmark has the position, the timers and the ids. It comes after about a megabyte of
    /// commands, and when the member stops. One that says that the state is void comes before each
    /// restore, which may thus take as many transactions as it likes.
    fn save(&mut self, bookmark: &[u8]);

    /// The last bookmark that was stored, if there has been any.
    fn bookmark(&self) -> Option<Vec<u8>>;
}
