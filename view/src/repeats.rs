//! Takes the repeats of [keyed](ordercast_protocol::keys) messages out of a total order.
//!
//! Views number all messages, repeats too, since a joiner must do that before it has the table of
//! keys. This comes last before the application, and closes the gaps. It thus stands at the same place
//! as the application's state, and from level 2 on it travels to joiners in front of that.

use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::keys::{KeyTable, MessageKey};
use ordercast_protocol::{Delivery, Event, Run, RunId, View};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Repeats {
    keys: KeyTable,
    /// How many there have been, in all and from each member of the view.
    total: u64,
    by_run: BTreeMap<RunId, u64>,
}

impl Repeats {
    /// Without any, a message that has no key passes as it is.
    #[inline]
    pub(crate) fn any(&self) -> bool {
        self.total > 0
    }

    /// What the application knows `position` as.
    pub(crate) fn renumber(&self, position: Option<u64>) -> Option<u64> {
        position.map(|position| position.saturating_sub(self.total))
    }

    pub(crate) fn close_gaps(&self, mut delivery: Delivery<Bytes, Run>) -> Delivery<Bytes, Run> {
        let of_run = self.by_run.get(&delivery.sender.id).copied().unwrap_or(0);
        delivery.seq = delivery.seq.saturating_sub(of_run);
        delivery.position = self.renumber(delivery.position);
        delivery
    }

    /// What the application gets for `event`, which `is_keyed` if it has a key in front.
    pub(crate) fn sift(
        &mut self,
        event: Event<Bytes, Run>,
        is_keyed: bool,
    ) -> Option<Event<Bytes, Run>> {
        let Event::Deliver(delivery) = event else { return Some(event) };
        let (run, mut delivery) = (delivery.sender.id, self.close_gaps(delivery));
        if let Some(position) = delivery.position.filter(|_| is_keyed)
            && let Some(key) = MessageKey::detach(&mut delivery.payload)
            && let Err(repeat) = self.keys.admit(key, position)
        {
            self.total = self.total.saturating_add(1);
            let of_run = self.by_run.entry(run).or_default();
            *of_run = of_run.saturating_add(1);
            return delivery.own.then_some(Event::Repeated(repeat));
        }
        Some(Event::Deliver(delivery))
    }

    pub(crate) fn enter(&mut self, view: &View) {
        self.by_run.retain(|run, _| view.members.iter().any(|it| it.incarnation.0 == run.0));
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        postcard::to_allocvec(self).expect("every sequence has a known length")
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }
}
