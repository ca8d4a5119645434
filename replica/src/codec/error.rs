use super::SNAPSHOT_LEVELS;

/// Why a value could not be encoded or decoded.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CodecError(pub(super) Fault);

impl CodecError {
    /// How deeply a value may nest. Each struct, tuple, sequence, map, `Some` and enum variant puts
    /// what it holds one level deeper.
    pub const MAX_DEPTH: usize = 256;

    /// An error in the application's own words, for a value that has no form in some version.
    pub fn custom(cause: impl ToString) -> Self {
        Self(Fault::Other(cause.to_string().into()))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Postcard(postcard::Error),
    #[error("{0} bytes are left over, so it is another type")]
    Trailing(usize),
    #[error(transparent)]
    Refused(Refusal),
    #[error(
        "postcard does not describe its data, so it cannot carry `serde_json::Value`, serde's \
         `tag`, `untagged` or `flatten`, or a sequence of unknown length"
    )]
    Unsupported,
    #[error("{0}")]
    Other(Box<str>),
}

/// Why the guard stopped a codec.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error(
        "it is nested more than {} levels deep, of which a `Machine`'s command must leave {SNAPSHOT_LEVELS} to the snapshot",
        CodecError::MAX_DEPTH
    )]
    TooDeep,
    #[error("`skip_serializing_if` leaves out the field `{0}`, so nobody could read the rest")]
    Skipped(&'static str),
}
