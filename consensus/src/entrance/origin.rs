//! Where the group came from, which members store and pass on to joiners.

use ordercast_protocol::{GroupId, InvalidMessage, Name, founding::Origin};

use crate::{context::Context, wire::Kind};

const MOST_QUERIES: u32 = 32;

#[derive(Debug, Clone, Default)]
pub(super) struct KnownOrigin {
    /// The default until it is known.
    origin: Origin,
    /// How often this member has asked a leader for it.
    queries: u32,
}

impl KnownOrigin {
    pub(super) fn new(origin: Origin) -> Self {
        Self { origin, queries: 0 }
    }

    pub(super) fn get(&self) -> &Origin {
        &self.origin
    }

    pub(super) fn set(&mut self, cx: &mut Context, origin: Origin) {
        if let Some(writes) = &mut cx.writes {
            writes.save_origin(&origin);
        }
        self.origin = origin;
    }

    pub(super) fn learn(
        &mut self,
        cx: &mut Context,
        group: GroupId,
        origin: Origin,
    ) -> Result<(), InvalidMessage> {
        InvalidMessage::unless(origin.is_valid(), "an origin has too many founders")?;
        if cx.group == Some(group) && !self.is_known() {
            self.set(cx, origin);
        }
        Ok(())
    }

    pub(super) fn tell(&self, cx: &mut Context, to: Name) {
        if let Some(group) = cx.group.filter(|_| self.is_known()) {
            cx.send(to, Kind::Origin { group, origin: self.origin.clone() });
        }
    }

    /// The answer to a request to join has the origin, but it may have been lost. A group that was
    /// founded by version 0.1.0 has none to tell, so the asking ends.
    pub(super) fn ask(&mut self, cx: &mut Context, leader: &Name) {
        if self.queries < MOST_QUERIES && !self.is_known() {
            self.queries += 1;
            cx.send_join(leader.clone(), None);
        }
    }

    fn is_known(&self) -> bool {
        self.origin != Origin::default()
    }
}
