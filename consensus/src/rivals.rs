//! What a member with a log does when it meets another group of its name.

use ordercast_protocol::{
    GroupId, Halt,
    standing::{Outcome, Rivalry, Standing},
};

use crate::{
    context::Context,
    election::Election,
    regroup,
    wire::{Call, Peer},
};

#[derive(Debug, Clone, Default)]
pub(crate) struct Rivals(Rivalry);

impl Rivals {
    /// Decides a meeting, and meanwhile holds off elections if the other group may prevail.
    pub(crate) fn meet(
        &mut self,
        cx: &Context,
        election: &mut Election,
        ours: Standing,
        theirs: Standing,
    ) -> Outcome {
        // A recovered group never yields, so whatever this one delivered while that was restarting
        // would be lost.
        let is_replaced = theirs.replaces == Some(ours.group);
        let may_prevail = theirs.group < ours.group && ours.is_rival_of(theirs);
        if may_prevail && (theirs.can_deliver || is_replaced) {
            election.hold_off(cx);
        }
        self.0.meet(cx.now, (ours, theirs), cx.config.failure_timeout(), regroup::is_allowed(cx))
    }
}

/// Tells the other members that their group, `ours`, has lost. Each tells the rest in turn.
pub(crate) fn concede(cx: &mut Context, ours: GroupId, winner: GroupId) -> Halt {
    let others = cx.log.configuration().everyone().filter(|member| member.name != cx.me.name);
    for peer in others.map(Peer::of).collect::<Vec<_>>() {
        cx.call_now(&peer, Call::Superseded(winner));
    }
    Halt::Superseded { ours, winner }
}
