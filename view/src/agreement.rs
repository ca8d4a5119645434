//! Agreement on how one view ends.
//!
//! Each view has a consensus group of its own, made when first needed, whose voters are exactly the
//! view's incarnations. The first proposal that it delivers is the decision. So a view number never
//! has two contents, a leaver votes until its removal is decided, and no restarted process can
//! answer for its predecessor.

use ordercast_consensus::{self as consensus, Consensus};
use ordercast_protocol::{
    Broadcast, GroupId, InvalidMessage, Member, Name, Protocol, Time, Transmit, View,
};

use crate::Config;
use crate::decision::Decision;

#[derive(Debug, Clone)]
pub(crate) struct Agreement {
    consensus: Box<Consensus>,
    pub(crate) proposed: bool,
}

impl Agreement {
    pub(crate) fn new(
        me: &Member,
        group: GroupId,
        view: &View,
        config: &Config,
        now: Time,
    ) -> Self {
        let timing = consensus::Config::default().timeouts(config.retry(), config.retry() * 6);
        let timing = timing.expect("a valid heartbeat gives valid timeouts");
        // The incarnation is random, so voters draw different election timeouts.
        let seed = me.incarnation.0 ^ view.id;
        let voter = Consensus::fixed(me.clone(), view.members.clone(), group, timing, seed, now);
        Self { consensus: Box::new(voter), proposed: false }
    }

    /// Proposes, and if `lead`, calls an election at once rather than wait for one.
    pub(crate) fn propose(&mut self, now: Time, decision: &Decision, lead: bool) {
        self.proposed = self.consensus.broadcast(decision.encode().into()).is_ok();
        if lead {
            self.consensus.campaign(now);
        }
    }

    pub(crate) fn decision(&mut self) -> Option<Decision> {
        let events = std::iter::from_fn(|| self.consensus.poll_event());
        events
            .filter_map(|event| event.into_delivery())
            .find_map(|next| Decision::decode(&next.payload))
    }

    pub(crate) fn handle(
        &mut self,
        now: Time,
        from: Name,
        message: consensus::Message,
    ) -> Result<(), InvalidMessage> {
        self.consensus.handle_message(now, from, message)
    }

    /// Does what is due, and hands over what there is to send.
    pub(crate) fn drive(&mut self, now: Time, mut send: impl FnMut(Name, consensus::Message)) {
        if self.deadline().is_some_and(|due| due <= now) {
            self.consensus.handle_timeout(now);
        }
        while let Some(Transmit { to, message }) = self.consensus.poll_transmit(now) {
            send(to, message);
        }
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        self.consensus.poll_timeout()
    }
}
