//! Sending to one member, and asking members for replies.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ordercast_protocol::{Name, Time};
use ordercast_view::direct::{AskId, Direct, NoReply, Refusal, Replies, Until};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{task::coop::consume_budget, time::timeout_at};

use super::{LONGEST_TIMEOUT, handoff::encode, sender::Sender};
use crate::{AskError, SendError, codec};

impl<T: Serialize> Sender<T> {
    /// Queues a message for one member, which gets it as [`Event::Direct`](crate::Event::Direct).
    /// This waits only while that member's application is far behind.
    ///
    /// What one member sends another arrives once and in order, for as long as both stay in the view.
    /// If either does not, what may not have arrived comes back as
    /// [`UnconfirmedDirect`](crate::Event::UnconfirmedDirect). It has no order with the group's
    /// messages.
    ///
    /// Cancel-safe: if the future is dropped before it completes, nothing was sent.
    ///
    /// # Errors
    /// The message was not accepted, perhaps because that member has gone.
    pub async fn send_to(&self, member: &Name, message: &T) -> Result<(), SendError> {
        self.send_to_raw(member, encode(message)?).await
    }

    /// Sends a [`Request`](crate::Request) to one member, and waits `within` that long for its reply.
    /// The wait ends at once if that member leaves the view or is suspected. Keep receiving meanwhile.
    ///
    /// # Errors
    /// The request was not sent, or has no reply.
    pub async fn ask<R: DeserializeOwned>(
        &self,
        member: &Name,
        request: &T,
        within: Duration,
    ) -> Result<R, AskError> {
        let reply = self.ask_raw(member, encode(request)?, within).await?;
        Ok(codec::decode(&reply).map_err(|_| NoReply::Undecodable)?)
    }

    /// Like [`ask`](Self::ask), for every member of the view but the observers. That includes this
    /// one. The wait ends once there are enough replies, or every member is accounted for.
    ///
    /// # Errors
    /// The request was not sent. Too few replies are no error: see [`Replies::is_enough`].
    pub async fn ask_all<R: DeserializeOwned>(
        &self,
        request: &T,
        until: Until,
        within: Duration,
    ) -> Result<Replies<R>, SendError> {
        let replies = self.ask_all_raw(encode(request)?, until, within).await?;
        Ok(replies.decode(|reply| codec::decode(&reply).ok()))
    }
}

impl<T> Sender<T> {
    /// Like [`send_to`](Self::send_to), for bytes that travel as they are.
    ///
    /// # Errors
    /// The message was not accepted.
    pub async fn send_to_raw(&self, member: &Name, payload: Bytes) -> Result<(), SendError> {
        self.handoff.check_size(&payload)?;
        consume_budget().await;
        self.handoff.switchboard.send(member, &payload).await
    }

    /// Like [`ask`](Self::ask), for bytes that travel as they are.
    ///
    /// # Errors
    /// The request was not sent, or has no reply.
    pub async fn ask_raw(
        &self,
        member: &Name,
        request: Bytes,
        within: Duration,
    ) -> Result<Bytes, AskError> {
        let ask = |direct: &mut Direct, request, deadline| direct.ask(member, request, deadline);
        let mut replies = self.collect(Some(member), (request, within), ask).await?;
        let cause = replies.missing.pop().map_or(NoReply::Excluded, |(_, cause)| cause);
        Ok(replies.received.pop().ok_or(cause)?.1)
    }

    /// Like [`ask_all`](Self::ask_all), for bytes that travel as they are.
    ///
    /// # Errors
    /// The request was not sent.
    pub async fn ask_all_raw(
        &self,
        request: Bytes,
        until: Until,
        within: Duration,
    ) -> Result<Replies<Bytes>, SendError> {
        let ask = |direct: &mut Direct, request, deadline| direct.ask_all(request, until, deadline);
        self.collect(None, (request, within), ask).await
    }

    async fn collect(
        &self,
        to: Option<&Name>,
        (request, within): (Bytes, Duration),
        ask: impl Fn(&mut Direct, Bytes, Time) -> Result<AskId, Refusal>,
    ) -> Result<Replies<Bytes>, SendError> {
        self.handoff.check_size(&request)?;
        let (switchboard, end) =
            (&self.handoff.switchboard, Instant::now() + within.min(LONGEST_TIMEOUT));
        let asked =
            switchboard.ask(to, |direct| ask(direct, request.clone(), switchboard.time(end)));
        let mut open = timeout_at(end.into(), asked).await.map_err(|_| SendError::Expired)??;
        (&mut open.replies).await.map_err(|_| SendError::Closed)
    }
}
