//! What an operator asks of a member, and the bytes of that in each wire version.

#[cfg(fuzzing)]
pub mod fuzzing;
mod one;
mod replica;
#[cfg(test)]
mod tests;
mod two;

use std::{io, time::Duration};

use bytes::{Bytes, BytesMut};
use ordercast_protocol::{
    Name, Office,
    founding::{Answer, Question},
};

use super::status::Status;
use crate::{
    Address, AppointError, InitError,
    endpoint::{Operator, Transport, wire::Wire},
};

/// How long a member tries to catch up with its group before it refuses a backup.
pub(crate) const BACKUP_WAIT: Duration = Duration::from_secs(10);
/// How long a member waits for an appointment to take effect.
pub(crate) const APPOINTMENT_WAIT: Duration = Duration::from_secs(10);
/// How long a member may take to found a group on request.
pub(crate) const INIT_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Request {
    Status,
    Remove(Name),
    Retire,
    Backup,
    Appoint(Name, Office),
    /// With the number of members that are expected.
    Init(Option<usize>),
    /// From a member that has been asked to found a group.
    Pledge(Question),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Reply {
    Status(Box<Status>),
    /// Whether the view has such a member.
    Removing(bool),
    /// Where the other members can be asked whether it has gone.
    Retiring(Vec<Address>),
    /// The bytes of a backup follow.
    Backup,
    /// Why the member gives none, in words.
    NoBackup(String),
    /// The member has the office.
    Appointed,
    /// Why it has not, in words, and whether it may still get it.
    NotAppointed {
        cause: String,
        is_pending: bool,
    },
    Founded,
    NotFounded(InitError),
    Pledge(Answer),
    /// Why the member has no answer, in words.
    NoPledge(String),
    /// The caller is not one of the operators.
    Forbidden,
    /// The request is from a later release.
    Unsupported,
}

impl Request {
    /// Whether it changes the group or copies its data. A pledge is asked for by a fellow member, whose
    /// certificate is no operator's.
    pub(crate) fn is_privileged(&self) -> bool {
        !matches!(self, Self::Status | Self::Pledge(_))
    }

    /// `None` if `wire` has no such request.
    pub(crate) fn encode(self, wire: Wire) -> Option<Bytes> {
        let mut bytes = BytesMut::new();
        let written = match wire {
            Wire::One => one::write_request(self, &mut bytes),
            Wire::Two => two::write_request(self, &mut bytes),
        };
        written.ok().map(|()| bytes.freeze())
    }

    pub(crate) fn decode(wire: Wire, bytes: &[u8]) -> io::Result<Self> {
        match wire {
            Wire::One => one::read_request(bytes),
            Wire::Two => two::read_request(bytes),
        }
    }
}

impl Reply {
    pub(crate) fn of_appointment(outcome: Result<(), AppointError>) -> Self {
        match outcome {
            Ok(()) => Self::Appointed,
            Err(cause) => Self::NotAppointed {
                is_pending: matches!(cause, AppointError::Unsettled | AppointError::Stopped(_)),
                cause: cause.to_string(),
            },
        }
    }

    pub(crate) fn of_init(outcome: Result<(), InitError>) -> Self {
        outcome.map_or_else(Self::NotFounded, |()| Self::Founded)
    }

    /// Like [`send`](Self::send), from another task than the endpoint's.
    pub(crate) async fn send_later(self, operator: Operator) {
        if let Some(reply) = self.encode(operator.wire()) {
            // A caller that has gone needs no answer.
            _ = operator.upload(reply).await;
        }
    }

    pub(crate) fn send(self, transport: &mut Transport<'_>, operator: Operator) {
        if let Some(reply) = self.encode(operator.wire()) {
            transport.reply(operator, reply);
        }
    }

    /// `None` if `wire` has no such reply.
    pub(crate) fn encode(self, wire: Wire) -> Option<Bytes> {
        let mut bytes = BytesMut::new();
        let written = match wire {
            Wire::One => one::write_reply(self, &mut bytes),
            Wire::Two => two::write_reply(self, &mut bytes),
        };
        written.ok().map(|()| bytes.freeze())
    }

    pub(crate) fn decode(wire: Wire, bytes: &[u8]) -> io::Result<Self> {
        match wire {
            Wire::One => one::read_reply(bytes),
            Wire::Two => two::read_reply(bytes),
        }
    }
}
