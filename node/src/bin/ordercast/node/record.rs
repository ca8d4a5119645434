//! The events that `ordercast node` prints.

use ordercast::{Bytes, Delivery, Event, Name, NoReply, Order, Run};
use serde::{Serialize, Serializer};

use super::{NodeFlags, input::Notice};
use crate::common::Data;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Record<'a> {
    View {
        id: u64,
        members: Vec<&'a Name>,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        observers: Vec<&'a Name>,
        #[serde(rename = "self")]
        me: &'a Name,
        order: Order,
        /// This and `after` tell `ordercast check` what to expect of the log.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        safe: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        after: Option<u64>,
    },
    Deliver {
        from: &'a Name,
        #[serde(serialize_with = "run_id")]
        run: &'a Run,
        seq: u64,
        #[serde(flatten)]
        data: Data<'a>,
        #[serde(skip_serializing_if = "Option::is_none")]
        position: Option<u64>,
    },
    Snapshot {
        #[serde(skip_serializing_if = "Option::is_none")]
        position: Option<u64>,
    },
    Ready,
    Excluded,
    Regrouped,
    Unconfirmed {
        /// Set for a direct message.
        #[serde(skip_serializing_if = "Option::is_none")]
        to: Option<&'a Name>,
        #[serde(flatten)]
        data: Data<'a>,
    },
    Leader {
        name: &'a Name,
    },
    Direct(Said<'a>),
    Request {
        /// What a line that replies must give.
        id: u64,
        #[serde(flatten)]
        said: Said<'a>,
    },
    Replies {
        /// The line of input that asked.
        line: u64,
        enough: bool,
        received: Vec<Said<'a>>,
        missing: Vec<Missing<'a>>,
    },
    Error {
        message: &'a str,
    },
    /// The last event for a reader over HTTP that has fallen behind.
    Lagged {
        #[serde(skip_serializing_if = "Option::is_none")]
        resume_after: Option<u64>,
    },
}

#[derive(Debug, Serialize)]
pub(super) struct Said<'a> {
    from: &'a Name,
    #[serde(flatten)]
    data: Data<'a>,
}

#[derive(Debug, Serialize)]
pub(super) struct Missing<'a> {
    name: &'a Name,
    why: &'static str,
}

impl<'a> Said<'a> {
    pub(super) fn new(from: &'a Name, payload: &'a [u8]) -> Self {
        Self { from, data: Data::new(payload) }
    }
}

fn keyword(cause: NoReply) -> &'static str {
    match cause {
        NoReply::Left => "left",
        NoReply::Suspected => "suspected",
        NoReply::Reset => "reset",
        NoReply::Declined => "declined",
        NoReply::TimedOut => "timed_out",
        NoReply::NotAwaited => "not_awaited",
        NoReply::Excluded => "excluded",
        _ => "other",
    }
}

fn run_id<S: Serializer>(run: &&Run, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&run.id)
}

impl<'a> Record<'a> {
    pub(super) fn of_notice(notice: &'a Notice) -> Self {
        match notice {
            Notice::Fault(message) => Self::Error { message },
            Notice::Replies { line, is_enough, received, missing } => Self::Replies {
                line: *line,
                enough: *is_enough,
                received: received.iter().map(|(from, reply)| Said::new(from, reply)).collect(),
                missing: missing
                    .iter()
                    .map(|(name, why)| Missing { name, why: keyword(*why) })
                    .collect(),
            },
        }
    }

    pub(super) fn of_delivery(delivery: &'a Delivery<Bytes>) -> Self {
        Self::Deliver {
            from: &delivery.sender.name,
            run: &delivery.sender,
            seq: delivery.seq,
            data: Data::new(&delivery.payload),
            position: delivery.position,
        }
    }

    /// The command has no state, so a request for a snapshot is just dropped.
    pub(super) fn of(event: &'a Event<Bytes>, flags: &'a NodeFlags) -> Option<Self> {
        Some(match event {
            Event::Deliver(delivery) => Self::of_delivery(delivery),
            Event::View(view) => Self::View {
                id: view.id,
                members: view.members.iter().map(|member| &member.name).collect(),
                observers: view.observers.iter().map(|observer| &observer.name).collect(),
                me: &flags.member.name,
                order: flags.order,
                safe: flags.safe,
                after: flags.after,
            },
            Event::Snapshot { position, .. } => Self::Snapshot { position: *position },
            Event::Excluded => Self::Excluded,
            Event::Regrouped => Self::Regrouped,
            Event::Unconfirmed(payload) => Self::Unconfirmed { to: None, data: Data::new(payload) },
            Event::UnconfirmedDirect { to, payload, .. } => {
                Self::Unconfirmed { to: Some(to), data: Data::new(payload) }
            }
            Event::Direct { from, payload, .. } => Self::Direct(Said::new(from, payload)),
            Event::Leader(name) => Self::Leader { name },
            _ => return None,
        })
    }
}
