//! Registers figures with the `metrics` facade. With no recorder, each is a no-op.

use metrics::{Counter, Gauge, Label, counter, describe_counter, describe_gauge, gauge};
use ordercast_protocol::Name;

/// Labels keep apart the members that share a process.
pub(crate) struct Labels(Vec<Label>);

impl Labels {
    pub(crate) fn new(group: &Name, member: &Name) -> Self {
        Self(Vec::new()).and("group", group.as_str()).and("member", member.as_str())
    }

    /// For figures that an endpoint's groups share.
    pub(crate) fn of_endpoint(member: &Name) -> Self {
        Self(Vec::new()).and("member", member.as_str())
    }

    pub(crate) fn and(&self, key: &'static str, value: &str) -> Self {
        Self([&self.0[..], &[Label::new(key, value.to_owned())]].concat())
    }

    pub(crate) fn counter(&self, name: &'static str, help: &'static str) -> Counter {
        describe_counter!(name, help);
        counter!(name, self.0.iter())
    }

    pub(crate) fn gauge(&self, name: &'static str, help: &'static str) -> Gauge {
        describe_gauge!(name, help);
        gauge!(name, self.0.iter())
    }
}
