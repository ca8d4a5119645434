use ordercast_protocol::{Halt, InvalidMessage, Level};

/// A broken guarantee. Processes are named as in the transcript, and messages by their number.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Fault {
    #[error("{process} got a message or snapshot that nobody made, or from the wrong sender")]
    Invented { process: String },
    #[error("{process} delivered message {message} twice")]
    Repeated { process: String, message: usize },
    #[error("{process} delivered message {message} out of its sender's order, or misnumbered")]
    SenderOrder { process: String, message: usize },
    #[error("{process} delivered message {message} before its cause {cause}")]
    CausalOrder { process: String, message: usize, cause: usize },
    #[error("{process} got position {position:?} where {expected} was due")]
    Position { process: String, position: Option<u64>, expected: usize },
    #[error("{} and {} differ at position {position}", processes.0, processes.1)]
    Disagreement { processes: (String, String), position: usize },
    #[error(
        "{process} installed a view {view} that is out of order, lacks it, or is not the others'"
    )]
    View { process: String, view: u64 },
    #[error("{process} and {other} delivered different messages before view {view}")]
    SameView { process: String, other: String, view: u64 },
    #[error("message {message} did not come back to {process} once and in order")]
    Return { process: String, message: usize },
    #[error(
        "{process} reached a barrier unasked, or without all that was delivered before it asked"
    )]
    Barrier { process: String },
    #[error("{process} ends without message {message}, which the group delivered")]
    FinalState { process: String, message: usize },
    #[error("{process} stands on another founding state than the rest of its group")]
    FoundingState { process: String },
    #[error("the group lacks message {message}, and its sender {process} was never told")]
    SilentLoss { process: String, message: usize },
    #[error("{founder} founded a second group, although {member} of the first could reach it")]
    SecondGroup { founder: String, member: String },
    #[error("two groups could reach each other for {seconds} s, and both went on delivering")]
    TwoHistories { seconds: u64 },
    #[error("{process} stopped without cause: {reason}")]
    Halted { process: String, reason: Halt },
    #[error("the group did not settle once the faults had ended: {0}")]
    NoProgress(String),
    #[error("a member refused a correct peer's message: {0}")]
    Refused(InvalidMessage),
    #[error(transparent)]
    Fixed(#[from] crate::Violation),
    #[error("the layer panicked: {0}")]
    Panic(String),
    #[error(
        "{process} is at level {level}, which it does not allow, or out of step with its group"
    )]
    Level { process: String, level: Level },
    #[error("in view {view}, {member} has an office that nobody gave it")]
    Office { member: String, view: u64 },
}
