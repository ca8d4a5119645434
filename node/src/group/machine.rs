//! What a user's state machine promises.

use serde::{Serialize, de::DeserializeOwned};

/// State that every member changes by the same commands in the same order.
///
/// The methods run on the member's runtime, so they should not block. Commands and snapshots travel
/// as postcard, and one that postcard cannot read back is refused before it is sent or stored.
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
