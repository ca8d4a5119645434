//! The events that `ordercast node` prints.

use ordercast::{Bytes, Event, Name, Order, Run};
use serde::{Serialize, Serializer};

use super::NodeFlags;
use crate::common::Data;

#[derive(Debug, Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub(super) enum Record<'a> {
    View {
        id: u64,
        members: Vec<&'a Name>,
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
        #[serde(flatten)]
        data: Data<'a>,
    },
    Error {
        message: &'a str,
    },
}

fn run_id<S: Serializer>(run: &&Run, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&run.id)
}

impl<'a> Record<'a> {
    /// The command has no state, so a request for a snapshot is just dropped.
    pub(super) fn of(event: &'a Event<Bytes>, flags: &'a NodeFlags) -> Option<Self> {
        Some(match event {
            Event::Deliver(delivery) => Self::Deliver {
                from: &delivery.sender.name,
                run: &delivery.sender,
                seq: delivery.seq,
                data: Data::new(&delivery.payload),
                position: delivery.position,
            },
            Event::View(view) => Self::View {
                id: view.id,
                members: view.members.iter().map(|member| &member.name).collect(),
                me: &flags.member.name,
                order: flags.order,
                safe: flags.safe,
                after: flags.after,
            },
            Event::Snapshot { position, .. } => Self::Snapshot { position: *position },
            Event::Excluded => Self::Excluded,
            Event::Regrouped => Self::Regrouped,
            Event::Unconfirmed(payload) => Self::Unconfirmed { data: Data::new(payload) },
            _ => return None,
        })
    }
}
