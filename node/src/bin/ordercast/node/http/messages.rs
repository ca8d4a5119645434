//! `POST /messages`.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::{
    HeaderMap, StatusCode,
    body::{Body, Incoming},
    header::HeaderName,
};
use ordercast::{SendError, SendOnceError};
use serde_json::json;
use tokio::{
    sync::SemaphorePermit,
    time::{Instant, timeout, timeout_at},
};

use super::{
    connections::Connection,
    limits,
    reply::{self, Refusal, Request, Response},
    routes::Service,
};

const KEY: HeaderName = HeaderName::from_static("idempotency-key");
const REPLAYED: HeaderName = HeaderName::from_static("idempotent-replayed");

impl Service {
    pub(super) async fn post(
        &self,
        request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, Refusal> {
        let (head, body) = request.into_parts();
        let key = key(&head.headers)?;
        let (message, _room) = self.read(body).await?;
        let _busy = connection.keep_open();
        // The member would queue it, and send it long after the client has turned to another.
        if !matches!(timeout(limits::READY_TIME, self.sender.ready()).await, Ok(Ok(())))
            && let Err(cause) = self.sender.readiness().await
        {
            return Err(Refusal::unavailable(format!("the message was not sent: {cause}")));
        }
        let outcome = timeout(limits::DELIVERY_TIME, self.send(key, &message)).await;
        let (position, is_repeat) = outcome.map_err(|_| unknown())?.map_err(refusal)?;
        let body = position.map_or_else(|| json!({}), |position| json!({ "position": position }));
        let response = reply::json(StatusCode::OK, &body);
        Ok(if is_repeat { reply::with_header(response, REPLAYED, "true") } else { response })
    }

    /// Gives the position, and whether an earlier request had put the message there.
    async fn send(
        &self,
        key: Option<&[u8]>,
        message: &[u8],
    ) -> Result<(Option<u64>, bool), SendOnceError> {
        let Some(key) = key else {
            return Ok((self.sender.send_tracked_raw(message).await?.await?, false));
        };
        let placed = self.sender.send_once_raw(key, message).await?;
        Ok((Some(placed.position), placed.is_repeat))
    }

    /// Room is taken as the bytes come, so that a client cannot hold it by a mere promise.
    async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, Option<SemaphorePermit<'_>>), Refusal> {
        let (mut message, mut room) = (Vec::new(), None::<SemaphorePermit<'_>>);
        let (limit, deadline) = (self.max_message_bytes, Instant::now() + limits::BODY_TIME);
        loop {
            if body.size_hint().lower().saturating_add(message.len() as u64) > limit as u64 {
                let cause = format!("a message has at most {limit} bytes (--max-message-bytes)");
                return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause));
            }
            let held = limits::OWN_BODY + room.as_ref().map_or(0, SemaphorePermit::num_permits);
            if let Some(more) = message.len().checked_sub(held).filter(|more| *more > 0) {
                let busy =
                    |_| Refusal::unavailable("too many large bodies are under way: try again");
                let more = self.bodies.try_acquire_many(more as u32).map_err(busy)?;
                match &mut room {
                    Some(room) => room.merge(more),
                    None => room = Some(more),
                }
            }
            let slow = |_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body comes too slowly");
            let frame = timeout_at(deadline.min(Instant::now() + limits::BODY_PAUSE), body.frame());
            let Some(frame) = frame.await.map_err(slow)? else { return Ok((message, room)) };
            let frame =
                frame.map_err(|cause| Refusal::invalid(format!("the body broke off: {cause}")))?;
            message.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
        }
    }
}

/// The key is the same with quotes, which the IETF's draft asks for, and without.
fn key(headers: &HeaderMap) -> Result<Option<&[u8]>, Refusal> {
    let mut keys = headers.get_all(KEY).iter().map(|key| key.as_bytes().trim_ascii());
    let Some(key) = keys.next() else { return Ok(None) };
    let key = key.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(key);
    let is_valid = (1..=limits::KEY_BYTES).contains(&key.len()) && keys.next().is_none();
    let cause = || format!("give one Idempotency-Key, of 1 to {} bytes", limits::KEY_BYTES);
    is_valid.then_some(Some(key)).ok_or_else(|| Refusal::invalid(cause()))
}

fn unknown() -> Refusal {
    Refusal::new(
        StatusCode::GATEWAY_TIMEOUT,
        "the outcome is unknown: the message may be delivered, so repeat it only under the same \
         Idempotency-Key",
    )
}

fn refusal(error: SendOnceError) -> Refusal {
    match error {
        SendOnceError::NotSent(cause @ SendError::TooLarge { .. }) => {
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, cause)
        }
        SendOnceError::NotSent(cause) => {
            Refusal::unavailable(format!("the message was not sent: {cause}"))
        }
        SendOnceError::KeyReused { .. } => Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, error),
        SendOnceError::Unordered => Refusal::invalid(error),
        _ => unknown(),
    }
}
