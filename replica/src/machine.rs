//! What an application's state machine promises.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Codec, CodecError, Context, Reader, Writer};

/// State that every member changes by the same commands in the same order, and whose code can
/// change while the group runs.
///
/// Every method that takes `&mut self` must depend on nothing but the state and its arguments: not on
/// a clock, on randomness, or on the order of a `HashMap`. None should block.
pub trait Machine: Send + 'static {
    /// What members send.
    type Command: Serialize + DeserializeOwned;
    /// What applying a command tells its caller. The group keeps it for a while, for a caller that
    /// asks again.
    type Output: Serialize + DeserializeOwned + Send + 'static;
    /// The whole state, as it travels to a joiner or is stored.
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
