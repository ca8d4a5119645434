//! The forms of an answer.

use std::{fmt::Display, io};

use http_body_util::{Either, Full, channel::Channel};
use hyper::{
    StatusCode,
    header::{CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, X_CONTENT_TYPE_OPTIONS},
};
use ordercast::Bytes;

pub(super) type Request = hyper::Request<hyper::body::Incoming>;
pub(super) type Body = Either<Full<Bytes>, Channel<Bytes, io::Error>>;
pub(super) type Response = hyper::Response<Body>;

/// A request that is not served.
#[derive(Debug)]
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

impl Refusal {
    pub(super) fn new(status: StatusCode, cause: impl Display) -> Self {
        Self(status, cause.to_string())
    }

    pub(super) fn invalid(cause: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub(super) fn unavailable(cause: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, cause)
    }
}

impl From<Refusal> for Response {
    fn from(Refusal(status, cause): Refusal) -> Self {
        let response = json(status, &serde_json::json!({ "error": cause }));
        match status {
            StatusCode::SERVICE_UNAVAILABLE => with_header(response, RETRY_AFTER, "1"),
            _ => response,
        }
    }
}

pub(super) fn json(status: StatusCode, value: &serde_json::Value) -> Response {
    let mut response = text("application/json", format!("{value}\n"));
    *response.status_mut() = status;
    response
}

pub(super) fn text(content_type: &'static str, text: String) -> Response {
    of_type(content_type, Either::Left(text.into()))
}

/// A browser must never take a message's text for a page.
pub(super) fn of_type(content_type: &'static str, body: Body) -> Response {
    let response = with_header(Response::new(body), CONTENT_TYPE, content_type);
    with_header(response, X_CONTENT_TYPE_OPTIONS, "nosniff")
}

/// No header's value comes from a client or a message.
pub(super) fn with_header(
    mut response: Response,
    name: HeaderName,
    value: &'static str,
) -> Response {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}
