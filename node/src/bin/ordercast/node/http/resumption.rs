//! Where a stream of events resumes: after which position, and in which group that position holds.

use hex::FromHex;
use hyper::{StatusCode, header::HeaderName};
use ordercast::{BarrierError, GroupId};
use tokio::time::timeout;

use super::{
    limits,
    reply::{Refusal, Request},
    routes::Service,
};

const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

/// What the client has asked for.
pub(super) struct Resumption {
    pub(super) after: Option<u64>,
    pub(super) group: Option<GroupId>,
}

/// This member's stay in one group.
#[derive(Debug, Clone, Copy)]
pub(super) struct Stay {
    pub(super) group: GroupId,
    /// The feed's lines are of that group for as long as it has counted so many departures.
    pub(super) departures: u64,
}

impl Resumption {
    pub(super) fn of(request: &Request) -> Result<Self, Refusal> {
        let (mut after, mut group) = (None, None);
        let pairs = request.uri().query().unwrap_or_default().split('&');
        for pair in pairs.filter(|it| !it.is_empty()) {
            match pair.to_ascii_lowercase().split_once('=') {
                Some(("after", text)) if after.is_none() => after = Some(position(text)?),
                Some(("group_id", text)) if group.is_none() => group = Some(group_id(text)?),
                _ => {
                    let cause =
                        "the parameters are after=POSITION and group_id=ID, each given once";
                    return Err(Refusal::invalid(cause));
                }
            }
        }
        // A browser that reconnects sends its first URL again, so the header counts.
        if let Some(header) = request.headers().get(LAST_EVENT_ID).filter(|it| !it.is_empty()) {
            after = Some(position(header.to_str().unwrap_or_default())?);
        }
        Ok(Self { after, group })
    }
}

fn position(text: &str) -> Result<u64, Refusal> {
    let invalid = |_| Refusal::invalid("a position to go on after is a whole number from 0");
    text.trim().parse().map_err(invalid)
}

/// An id that was cut short must not pass for another group's, which would make the client discard its state.
fn group_id(text: &str) -> Result<GroupId, Refusal> {
    let invalid = |_| Refusal::invalid("a group_id is 16 hexadecimal digits, as /status gives it");
    FromHex::from_hex(text).map(u64::from_be_bytes).map(GroupId).map_err(invalid)
}

impl Service {
    /// Confirms that this member, and the latest lines of its feed, are of the group `wanted`.
    pub(super) async fn stay_in(&self, wanted: GroupId) -> Result<Stay, Refusal> {
        let unconfirmed = || Refusal::unavailable("this member is not in a group that can deliver");
        let before = self.group_id().await;
        // The feed lags behind the member. An id that holds on both sides of a barrier is the feed's too.
        match timeout(limits::READY_TIME, self.sender.barrier()).await {
            Ok(Ok(())) => {}
            Ok(Err(BarrierError::Unsupported)) => {
                let cause = "a position can be kept only under consensus or with --safe";
                return Err(Refusal::invalid(cause));
            }
            _ => return Err(unconfirmed()),
        }
        let departures = self.feed.departures();
        let group =
            self.group_id().await.filter(|id| Some(*id) == before).ok_or_else(unconfirmed)?;
        if group != wanted {
            let cause = format!(
                "this is group {group}, in which the positions of {wanted} do not hold: the group \
                 has been founded again, regrouped, recovered or restored"
            );
            return Err(Refusal::new(StatusCode::CONFLICT, cause));
        }
        Ok(Stay { group, departures })
    }

    pub(super) async fn group_id(&self) -> Option<GroupId> {
        self.sender.status().await.ok()?.group_id
    }
}
