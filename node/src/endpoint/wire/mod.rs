//! The bytes on a connection, in each version. `docs/formats.md` describes them.
//!
//! The types that travel are private to these modules, so the rest of the crate can change freely.

pub(crate) mod one;
#[cfg(test)]
mod tests;
pub(crate) mod two;

use std::io;

use bytes::{Bytes, BytesMut};
use ordercast_protocol::Name;

use super::hello::{Hello, Terms, Verdict};

const MAGIC: &[u8; 9] = b"ordercast";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Wire {
    One = 1,
    Two = 2,
}

/// The first bytes of each side, which are the same in every version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Preamble {
    pub(super) version: u8,
    pub(super) demand: Demand,
}

/// What a side requires of the other after the preamble.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    Nothing = 0,
    Key = 1,
    /// It takes only connections that start with TLS.
    Tls = 2,
}

/// A member's first frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Introduction {
    pub(super) hello: Hello,
    /// Counts the dials of the sender's process. An acceptor gives 0.
    pub(super) attempt: u64,
    /// Whether the sender answers marks.
    pub(super) echoes: bool,
    /// In wire 1, a connection belongs to one group.
    pub(super) sole_group: Option<Terms>,
}

/// What an operator asks. Only the group that it is for can read the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Query {
    /// `None` stands for the endpoint's only group.
    pub(super) group: Option<Name>,
    pub(super) request: Bytes,
}

/// What an operator is told.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The group's own words.
    Reply(Bytes),
    /// The query fits none of the open groups, which are these, or it fits several.
    Groups(Vec<Name>),
}

/// The dialler's first frame.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Greeting {
    Member(Introduction),
    Operator(Query),
}

impl Preamble {
    pub(super) const BYTES: usize = MAGIC.len() + 2;

    pub(super) fn new(wire: Wire, demand: Demand) -> Self {
        Self { version: wire as u8, demand }
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        [&MAGIC[..], &[self.version, self.demand as u8]].concat()
    }

    /// Whether a preamble can start with `bytes`. A stranger is known by its first wrong byte.
    pub(super) fn can_start_with(bytes: &[u8]) -> bool {
        MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())])
    }

    pub(super) fn from_bytes([.., version, demand]: [u8; Self::BYTES]) -> Self {
        let demand = match demand {
            0 => Demand::Nothing,
            2 => Demand::Tls,
            _ => Demand::Key,
        };
        Self { version, demand }
    }
}

impl Wire {
    pub(crate) const NEWEST: Self = Self::Two;

    pub(super) fn from_byte(byte: u8) -> Option<Self> {
        [Self::One, Self::Two].into_iter().find(|wire| *wire as u8 == byte)
    }

    pub(super) fn write_greeting(self, greeting: &Greeting, to: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::One => one::write_greeting(greeting, to),
            Self::Two => two::write_greeting(greeting, to),
        }
    }

    pub(super) fn read_greeting(self, frame: &[u8]) -> io::Result<Greeting> {
        match self {
            Self::One => one::read_greeting(frame),
            Self::Two => two::read_greeting(frame),
        }
    }

    /// The acceptor's answer to a member's greeting.
    pub(super) fn write_welcome(self, me: &Introduction, to: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::One => one::write_welcome(me, to),
            Self::Two => two::write_greeting(&Greeting::Member(me.clone()), to),
        }
    }

    pub(super) fn read_welcome(self, frame: &[u8]) -> io::Result<Introduction> {
        match self {
            Self::One => one::read_welcome(frame),
            Self::Two => two::read_welcome(frame),
        }
    }

    pub(super) fn write_verdict(self, verdict: &Verdict, to: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::One => one::write_verdict(verdict, to),
            Self::Two => two::write_verdict(verdict, to),
        }
    }

    pub(super) fn read_verdict(self, frame: &[u8]) -> io::Result<Verdict> {
        match self {
            Self::One => one::read_verdict(frame),
            Self::Two => two::read_verdict(frame),
        }
    }

    pub(super) fn write_answer(self, answer: &Answer, to: &mut BytesMut) -> io::Result<()> {
        match self {
            Self::One => one::write_answer(answer, to),
            Self::Two => two::write_answer(answer, to),
        }
    }

    pub(super) fn read_answer(self, frame: &[u8]) -> io::Result<Answer> {
        match self {
            Self::One => Ok(Answer::Reply(Bytes::copy_from_slice(frame))),
            Self::Two => two::read_answer(frame),
        }
    }
}
