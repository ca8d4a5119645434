//! The driver's part in founding on request. The [`Initiator`](crate::group::init::Initiator) does all
//! that waits, in tasks of its own.

use bytes::Bytes;
use ordercast_protocol::{
    Group,
    founding::{Question, Stance},
};
use tokio::sync::oneshot;
use tracing::Instrument;

use super::{Driver, Phase};
use crate::{
    InitError,
    endpoint::{Operator, Transport},
    group::requests::Reply,
};

impl<L: Group<Payload = Bytes>, D> Driver<L, D> {
    pub(super) fn stance(&self) -> Stance {
        // A joiner under views names its group only once it is in, but it has contacts before that.
        let has_found = self.layer.group_id().is_some() || !self.layer.contacts().is_empty();
        match has_found || self.application.latest_view.is_some() {
            true => Stance::InGroup,
            false if self.profile.is_founder => Stance::Founder,
            false => Stance::Seeking,
        }
    }

    pub(super) fn found(&mut self) -> bool {
        self.is_upkeep_due = true;
        self.stance() == Stance::Seeking
            && self.phase == Phase::Running
            && self.layer.found(self.time)
    }

    pub(super) fn begin_init(
        &self,
        transport: &Transport<'_>,
        expected: Option<usize>,
        answer: oneshot::Sender<Result<(), InitError>>,
    ) {
        let init = self.initiator.clone().init(transport.settings(), expected);
        tokio::spawn(async move { _ = answer.send(init.await) }.in_current_span());
    }

    pub(super) fn serve_init(
        &self,
        transport: &Transport<'_>,
        operator: Operator,
        expected: Option<usize>,
    ) {
        let init = self.initiator.clone().init(transport.settings(), expected);
        let reply = async move { Reply::of_init(init.await).send_later(operator).await };
        tokio::spawn(reply.in_current_span());
    }

    pub(super) fn serve_question(&self, operator: Operator, question: Question) {
        let initiator = self.initiator.clone();
        let reply = async move {
            let reply =
                initiator.answer(question).await.map_or_else(Reply::NoPledge, Reply::Pledge);
            reply.send_later(operator).await;
        };
        tokio::spawn(reply.in_current_span());
    }
}
