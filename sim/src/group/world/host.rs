//! What stands between a layer and the simulated network, as a node's transport does.

use ordercast_protocol::{Group, GroupId, InvalidMessage, Name, Protocol, Time, Transmit};

use crate::group::names::index;

/// One process. It sends only to the members to which it has a link.
pub(super) struct Host<G> {
    pub(super) layer: G,
    /// Which process this is.
    pub(super) process: usize,
    /// By member.
    pub(super) links: Vec<Link>,
    /// The last group that the layer has named.
    group: Option<GroupId>,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Link {
    pub(super) is_up: bool,
    /// The process that was last at the other end.
    pub(super) last_met: Option<usize>,
    /// When to dial again, or to pass standings again.
    pub(super) due: Time,
}

/// A message, and the group of its sender.
#[derive(Debug, Clone)]
pub(in crate::group) struct Tagged<M> {
    group: Option<GroupId>,
    pub(in crate::group) message: M,
}

impl<G> Host<G> {
    pub(super) fn new(layer: G, process: usize, members: usize, is_up: bool) -> Self {
        let links = vec![Link { is_up, ..Link::default() }; members];
        Self { layer, process, links, group: None }
    }
}

impl<G: Group> Protocol for Host<G> {
    type Peer = Name;
    type Message = Tagged<G::Message>;

    /// A link outlives the moment at which its ends turn out to be in different groups. The layer
    /// must survive what then arrives, but may well call it invalid.
    fn handle_message(
        &mut self,
        now: Time,
        from: Name,
        Tagged { group, message }: Self::Message,
    ) -> Result<(), InvalidMessage> {
        let is_foreign = group.zip(self.layer.group_id()).is_some_and(|(it, ours)| it != ours);
        self.layer.handle_message(now, from, message).or_else(|error| match is_foreign {
            true => Ok(()),
            false => Err(error),
        })
    }

    fn handle_timeout(&mut self, now: Time) {
        self.layer.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<Name, Self::Message>> {
        loop {
            let Transmit { to, message } = self.layer.poll_transmit(now)?;
            self.group = self.layer.group_id().or(self.group);
            if self.links.get(index(&to)).is_some_and(|link| link.is_up) {
                return Some(Transmit::new(to, Tagged { group: self.group, message }));
            }
        }
    }

    fn poll_timeout(&self) -> Option<Time> {
        self.layer.poll_timeout()
    }
}
