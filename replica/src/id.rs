//! The ids by which a command is applied once only.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// A series of [`CommandId`]s that one caller numbers. It needs no registration, and works at every
/// member.
///
/// It says when it began. That is how a group that has forgotten a session can tell it from a new
/// one, and refuse its ids rather than apply their commands twice.
///
/// As text it reads `<hexadecimal>-<hexadecimal>`, so that a client can keep it and number its own ids.
///
/// ```
/// # use ordercast_replica::{CommandId, Session};
/// let session: Session = "5f-00000000000000a7".parse()?;
/// assert_eq!(format!("{session}-3").parse::<CommandId>()?, session.id(3));
/// assert!("5f-a7-3".parse::<Session>().is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Session {
    pub(crate) began: Timestamp,
    random: u64,
}

impl Session {
    /// A session that begins `now`. No other that begins then may have the same `random`.
    pub fn new(now: Timestamp, random: u64) -> Self {
        Self { began: now, random }
    }

    /// The id with this number. Count upwards, and leave few gaps.
    pub fn id(self, number: u64) -> CommandId {
        CommandId { session: self, number }
    }
}

/// Names one command, however often and wherever it is sent. As text it reads
/// `<hexadecimal>-<hexadecimal>-<number>`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CommandId {
    pub(crate) session: Session,
    pub(crate) number: u64,
}

impl CommandId {
    /// The session that it belongs to.
    pub fn session(self) -> Session {
        self.session
    }

    /// Its number in that session.
    pub fn number(self) -> u64 {
        self.number
    }
}

impl fmt::Display for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}-{:016x}", self.began.0, self.random)
    }
}

impl fmt::Display for CommandId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.session, self.number)
    }
}

/// Text that is not a [`CommandId`], or not the [`Session`] that one starts with.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "a command's id is two hexadecimal numbers for its session and a decimal one, joined by `-`"
)]
#[non_exhaustive]
pub struct InvalidCommandId;

impl FromStr for Session {
    type Err = InvalidCommandId;

    fn from_str(text: &str) -> Result<Self, InvalidCommandId> {
        let (began, random) = text.trim().split_once('-').ok_or(InvalidCommandId)?;
        let number = |digits| u64::from_str_radix(digits, 16).map_err(|_| InvalidCommandId);
        Ok(Self::new(Timestamp(number(began)?), number(random)?))
    }
}

impl FromStr for CommandId {
    type Err = InvalidCommandId;

    fn from_str(text: &str) -> Result<Self, InvalidCommandId> {
        let (session, number) = text.trim().rsplit_once('-').ok_or(InvalidCommandId)?;
        Ok(session.parse::<Session>()?.id(number.parse().map_err(|_| InvalidCommandId)?))
    }
}
