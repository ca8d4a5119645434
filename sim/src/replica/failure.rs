//! What a campaign reports.

use std::fmt;

/// A run in which the replicas differed, stopped, or broke an invariant.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The seed that replays it.
    pub seed: u64,
    /// Where in the order the shrunk run went wrong.
    pub position: u64,
    /// The replicas concerned: members, or copies that were made to check one.
    pub members: Vec<String>,
    /// What went wrong, such as the part of the state that differs.
    pub description: String,
    /// The likely cause.
    pub cause: Cause,
    /// The faults and commands of the shrunk run, one a line.
    pub transcript: String,
}

/// The likely cause of a [`Failure`]. As text, it says what to look for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// The same commands give varying results, as when `apply` iterates over a `HashMap`.
    Randomness,
    /// The same commands give results that move on with the system's time.
    Clock,
    /// A restored machine is not like the one that gave the snapshot.
    Snapshot,
    /// A `StoredMachine` starts with another state than the one that it had at its bookmark.
    Store,
    /// New code does not act as the old while the group is at the old version.
    Version,
    /// A command or a snapshot cannot be encoded or read back.
    Encoding,
    /// The digests of equal states differ.
    Digest,
    /// An invariant does not hold.
    Invariant,
    /// The machine, an invariant or the generator of commands panicked.
    Panic,
    /// The library broke a promise of its own.
    Library,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Randomness => {
                "the same commands give varying results: the machine iterates over a `HashMap` or \
                 a `HashSet`, or draws random numbers. Use a `BTreeMap`, or sort first"
            }
            Self::Clock => {
                "the same commands give other results later: the machine reads the system's time, \
                 or a global counter. Use `Context::time`, or put the time in the command"
            }
            Self::Snapshot => {
                "the snapshot leaves out a field, or `restore` does not replace the whole state"
            }
            Self::Store => {
                "a change reaches the store outside `save`, `save` leaves one out, or the machine \
                 does not load all that was saved"
            }
            Self::Version => {
                "new code does not act as the old before the group's version has risen. Raise \
                 `VERSION`, give each new command or field its `version_for`, and use new state \
                 only once `Context::version` allows it"
            }
            Self::Encoding => "a type does not survive its codec",
            Self::Digest => {
                "equal states have different digests: `digest` follows the order of a `HashMap`, \
                 covers what the snapshot leaves out, or ignores its `version`"
            }
            Self::Invariant => "the machine's logic, since the replicas agree",
            Self::Panic => "a panic in the machine, an invariant or the generator of commands",
            Self::Library => "a fault in ordercast, which is worth reporting",
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { seed, position, description, cause, transcript, .. } = self;
        writeln!(f, "seed {seed}, position {position}: {description}")?;
        write!(f, "likely cause: {cause}\n{transcript}")
    }
}

/// The same as `Display`, so that `unwrap` shows it well.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

/// A failure before it is shrunk and diagnosed.
#[derive(Debug, Clone)]
pub(super) struct Fault {
    pub(super) position: u64,
    pub(super) members: Vec<String>,
    pub(super) description: String,
    /// What it is put down to, unless replays show that the machine is not deterministic.
    pub(super) cause: Cause,
    /// The states differ only in the order of a sequence.
    pub(super) is_reordering: bool,
}

impl Fault {
    pub(super) fn new(position: u64, member: &str, cause: Cause, description: String) -> Self {
        Self { position, members: vec![member.into()], description, cause, is_reordering: false }
    }
}
