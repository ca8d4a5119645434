//! Gives each request to its route.

use std::sync::Arc;

use hyper::{Method, StatusCode, header::ALLOW};
use ordercast::{Order, Sender};
use serde_json::json;
use tokio::sync::Semaphore;

use super::{
    connections::Connection,
    feed::Feed,
    guard::Guard,
    reply::{self, Refusal, Request, Response},
};
use crate::{common::exporter, status};

/// What all connections share. Its methods for `/messages` and `/events` have files of their own.
pub(super) struct Service {
    pub(super) sender: Sender<()>,
    pub(super) order: Order,
    pub(super) max_message_bytes: usize,
    pub(super) guard: Guard,
    pub(super) feed: Feed,
    /// A permit for each byte of the bodies, for each stream, for each reader of the log, and for each
    /// byte of the events that streams have begun.
    pub(super) bodies: Semaphore,
    pub(super) streams: Arc<Semaphore>,
    pub(super) histories: Semaphore,
    pub(super) begun: Arc<Semaphore>,
}

impl Service {
    pub(super) async fn route(
        self: &Arc<Self>,
        request: Request,
        connection: &Arc<Connection>,
    ) -> Result<Response, Refusal> {
        self.guard.check(request.uri(), request.headers())?;
        let only = |allowed| {
            let refusal = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {allowed}"));
            Ok(reply::with_header(refusal.into(), ALLOW, allowed))
        };
        match (request.uri().path(), request.method()) {
            ("/messages", &Method::POST) => self.post(request, connection).await,
            ("/events", &Method::GET) => self.stream(request, connection).await,
            ("/ready", &Method::GET | &Method::HEAD) => Ok(match self.sender.readiness().await {
                Ok(()) => reply::json(StatusCode::OK, &json!({ "ready": true })),
                Err(cause) => {
                    let body = json!({ "ready": false, "reason": cause.reason });
                    reply::json(StatusCode::SERVICE_UNAVAILABLE, &body)
                }
            }),
            ("/status", &Method::GET | &Method::HEAD) => {
                let status = self.sender.status().await.map_err(Refusal::unavailable)?;
                Ok(reply::json(StatusCode::OK, &status::json(&status)))
            }
            ("/metrics", &Method::GET | &Method::HEAD) => {
                Ok(reply::text("text/plain; version=0.0.4", exporter::metrics().render()))
            }
            ("/messages", _) => only("POST"),
            ("/events", _) => only("GET"),
            ("/ready" | "/status" | "/metrics", _) => only("GET, HEAD"),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "the routes are /ready, /status, /metrics, /messages and /events",
            )),
        }
    }
}
