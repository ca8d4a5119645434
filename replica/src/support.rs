//! The check at the door: whether some code fits a group.

use ordercast_protocol::spool::Blob;

use crate::{Codec, Incompatible, Machine, draft::Source, error::Stop, record::Header};

/// The codec and the application versions that some code has.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Support {
    /// The [name](Codec::name) of its codec, which may be of a later release.
    pub codec: String,
    /// The oldest version that it reads.
    pub oldest: u32,
    /// Its own version.
    pub newest: u32,
}

impl Support {
    /// Describes another member's code.
    pub fn new(codec: String, oldest: u32, newest: u32) -> Self {
        Self { codec, oldest, newest }
    }

    /// That of `M`.
    pub fn of<M: Machine>() -> Self {
        const { assert!(M::OLDEST_VERSION <= M::VERSION, "`OLDEST_VERSION` is above `VERSION`") };
        Self::new(M::CODEC.name().into(), M::OLDEST_VERSION, M::VERSION)
    }

    /// That of every [`StateMachine`](crate::StateMachine).
    pub fn of_state_machine() -> Self {
        Self::new(Codec::Postcard.name().into(), 0, 0)
    }

    /// Whether this code can be a replica in a group with `codec`, at `version`.
    ///
    /// # Errors
    /// It cannot, for this reason.
    pub fn check(&self, codec: &str, version: u32) -> Result<(), Incompatible> {
        if version > self.newest {
            Err(Incompatible::TooOld { group: version, own: self.newest })
        } else if version > 0 && codec != self.codec {
            Err(Incompatible::Codec { group: codec.into(), own: self.codec.clone() })
        } else if version < self.oldest {
            Err(Incompatible::TooNew { group: version, oldest: self.oldest })
        } else {
            Ok(())
        }
    }

    /// The same for the group that took `snapshot`, of which this reads only the start.
    ///
    /// # Errors
    /// This code does not fit, or the start cannot be read.
    pub fn check_snapshot(&self, snapshot: &Blob) -> Result<(), Stop> {
        let (Header { codec, version }, _) = Header::read(Source::new(snapshot).start()?)?;
        Ok(self.check(&codec, version)?)
    }
}
