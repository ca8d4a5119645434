//! Requests and replies in wire version 2: CBOR maps, to which later releases may add fields.

use std::{io, time::Duration};

use bytes::BytesMut;
use ordercast_protocol::{
    GroupId, Incarnation, Level, MAX_MEMBERS, Member, Name, Office, View,
    founding::{Answer, Question},
};
use serde::{Deserialize, Serialize};

use super::{Reply, Request, replica::ReplicaRecord};
use crate::{
    Address, InitError, Stopped,
    endpoint::{
        invalid, printable,
        wire::two::{read, write},
    },
    group::status::{PeerStatus, SnapshotProgress, SnapshotStage, Status, Wait, reason},
};

#[derive(Serialize, Deserialize)]
struct RequestRecord {
    action: String,
    member: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expected: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    question: Option<Question>,
}

/// One field is set. With none, the request was not understood.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ReplyRecord {
    status: Option<StatusRecord>,
    removing: Option<bool>,
    retiring: Option<Vec<Address>>,
    backup: bool,
    no_backup: Option<String>,
    appointed: bool,
    not_appointed: Option<(String, bool)>,
    forbidden: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    init: Option<InitRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pledge: Option<Result<Answer, String>>,
}

#[derive(Serialize, Deserialize)]
enum InitRecord {
    Done,
    Founded(String),
    Refused(String),
    Stopped,
}

#[derive(Serialize, Deserialize)]
struct StatusRecord {
    name: Name,
    group: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_id: Option<u64>,
    order: String,
    view: Option<ViewRecord>,
    ready: bool,
    level: u16,
    level_held_by: Vec<Name>,
    leader: Option<Name>,
    delivered: u64,
    held_back: usize,
    buffered_messages: usize,
    buffered_bytes: usize,
    stalled_for: Duration,
    waits: Vec<WaitRecord>,
    peers: Vec<PeerRecord>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replica: Option<ReplicaRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot_progress: Option<ProgressRecord>,
}

#[derive(Serialize, Deserialize)]
struct ProgressRecord {
    stage: String,
    bytes: u64,
    total: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct ViewRecord {
    id: u64,
    members: Vec<MemberRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    observers: Vec<MemberRecord>,
}

#[derive(Serialize, Deserialize)]
struct MemberRecord {
    name: Name,
    incarnation: u64,
    address: String,
}

#[derive(Serialize, Deserialize)]
struct WaitRecord {
    member: Name,
    reason: String,
}

#[derive(Serialize, Deserialize)]
struct PeerRecord {
    name: Name,
    linked: bool,
    lag: u64,
    silent_for: Option<Duration>,
}

pub(super) fn write_request(request: Request, to: &mut BytesMut) -> io::Result<()> {
    let (mut expected, mut question) = (None, None);
    let (action, member) = match request {
        Request::Init(size) => {
            expected = size;
            ("init", None)
        }
        Request::Pledge(asked) => {
            question = Some(asked);
            ("pledge", None)
        }
        Request::Status => ("status", None),
        Request::Remove(name) => ("remove", Some(name)),
        Request::Retire => ("retire", None),
        Request::Backup => ("backup", None),
        Request::Appoint(name, Office::Leader) => ("transfer", Some(name)),
        Request::Appoint(name, Office::Voter) => ("promote", Some(name)),
        Request::Appoint(name, Office::Observer) => ("demote", Some(name)),
        Request::Appoint(..) => return Err(io::ErrorKind::Unsupported.into()),
    };
    write(&RequestRecord { action: action.into(), member, expected, question }, to)
}

pub(super) fn read_request(bytes: &[u8]) -> io::Result<Request> {
    let RequestRecord { action, member, expected, question } = read(bytes)?;
    match (action.as_str(), member) {
        ("status", _) => Ok(Request::Status),
        ("remove", Some(name)) => Ok(Request::Remove(name)),
        ("init", _) => Ok(Request::Init(expected)),
        ("pledge", _) => question.map(Request::Pledge).ok_or(io::ErrorKind::Unsupported.into()),
        ("retire", _) => Ok(Request::Retire),
        ("backup", _) => Ok(Request::Backup),
        ("transfer", Some(name)) => Ok(Request::Appoint(name, Office::Leader)),
        ("promote", Some(name)) => Ok(Request::Appoint(name, Office::Voter)),
        ("demote", Some(name)) => Ok(Request::Appoint(name, Office::Observer)),
        _ => Err(io::ErrorKind::Unsupported.into()),
    }
}

pub(super) fn write_reply(reply: Reply, to: &mut BytesMut) -> io::Result<()> {
    let mut record = ReplyRecord::default();
    match reply {
        Reply::Status(status) => record.status = Some((*status).into()),
        Reply::Removing(known) => record.removing = Some(known),
        Reply::Retiring(others) => record.retiring = Some(others),
        Reply::Backup => record.backup = true,
        Reply::NoBackup(cause) => record.no_backup = Some(cause),
        Reply::Appointed => record.appointed = true,
        Reply::NotAppointed { cause, is_pending } => {
            record.not_appointed = Some((cause, is_pending))
        }
        Reply::Founded => record.init = Some(InitRecord::Done),
        Reply::NotFounded(error) => {
            record.init = Some(match error {
                InitError::Founded(cause) => InitRecord::Founded(cause),
                InitError::Refused(cause) => InitRecord::Refused(cause),
                InitError::Stopped(_) => InitRecord::Stopped,
            })
        }
        Reply::Pledge(answer) => record.pledge = Some(Ok(answer)),
        Reply::NoPledge(cause) => record.pledge = Some(Err(cause)),
        Reply::Forbidden => record.forbidden = true,
        Reply::Unsupported => {}
    }
    write(&record, to)
}

pub(super) fn read_reply(bytes: &[u8]) -> io::Result<Reply> {
    Ok(match read(bytes)? {
        ReplyRecord { status: Some(status), .. } => Reply::Status(Box::new(status.try_into()?)),
        ReplyRecord { removing: Some(known), .. } => Reply::Removing(known),
        ReplyRecord { retiring: Some(others), .. } => Reply::Retiring(others),
        ReplyRecord { backup: true, .. } => Reply::Backup,
        ReplyRecord { no_backup: Some(cause), .. } => Reply::NoBackup(printable(&cause)),
        ReplyRecord { appointed: true, .. } => Reply::Appointed,
        ReplyRecord { not_appointed: Some((cause, is_pending)), .. } => {
            Reply::NotAppointed { cause: printable(&cause), is_pending }
        }
        ReplyRecord { init: Some(outcome), .. } => Reply::of_init(match outcome {
            InitRecord::Done => Ok(()),
            InitRecord::Founded(cause) => Err(InitError::Founded(objections(&cause))),
            InitRecord::Refused(cause) => Err(InitError::Refused(objections(&cause))),
            InitRecord::Stopped => Err(Stopped.into()),
        }),
        ReplyRecord { pledge: Some(answer), .. } => {
            answer.map_or_else(|cause| Reply::NoPledge(printable(&cause)), Reply::Pledge)
        }
        ReplyRecord { forbidden: true, .. } => Reply::Forbidden,
        ReplyRecord { .. } => Reply::Unsupported,
    })
}

/// There is one for each member that stands in the way, and each is cut short by itself.
fn objections(text: &str) -> String {
    Vec::from_iter(text.split("; ").take(MAX_MEMBERS).map(printable)).join("; ")
}

impl From<Status> for StatusRecord {
    fn from(status: Status) -> Self {
        let member = |Member { name, incarnation, address, .. }| MemberRecord {
            name,
            incarnation: incarnation.0,
            address: address.to_string(),
        };
        let view = |View { id, members, observers, .. }| ViewRecord {
            id,
            members: members.into_iter().map(member).collect(),
            observers: observers.into_iter().map(member).collect(),
        };
        let wait =
            |Wait { member, reason }| WaitRecord { member, reason: reason::words(reason).0.into() };
        let peer = |PeerStatus { name, linked, lag, silent_for }| PeerRecord {
            name,
            linked,
            lag,
            silent_for,
        };
        Self {
            name: status.name,
            group: status.group,
            group_id: status.group_id.map(|id| id.0),
            order: status.order.to_string(),
            view: status.view.map(view),
            ready: status.ready,
            level: status.level.0,
            level_held_by: status.level_held_by,
            leader: status.leader,
            delivered: status.delivered,
            held_back: status.held_back,
            buffered_messages: status.buffered_messages,
            buffered_bytes: status.buffered_bytes,
            stalled_for: status.stalled_for,
            waits: status.waits.into_iter().map(wait).collect(),
            peers: status.peers.into_iter().map(peer).collect(),
            warnings: status.warnings,
            replica: status.replica.map(Into::into),
            snapshot_progress: status.snapshot_progress.map(
                |SnapshotProgress { stage, bytes, total }| ProgressRecord {
                    stage: stage.keyword().into(),
                    bytes,
                    total,
                },
            ),
        }
    }
}

impl TryFrom<StatusRecord> for Status {
    type Error = io::Error;

    /// A wait for a reason that a later release has added becomes a warning.
    fn try_from(record: StatusRecord) -> io::Result<Self> {
        let (mut waits, mut warnings) = (Vec::new(), record.warnings);
        for WaitRecord { member, reason: keyword } in record.waits {
            match reason::named(&keyword) {
                Some(reason) => waits.push(Wait { member, reason }),
                None => warnings.push(format!("it waits for {member}: {}", printable(&keyword))),
            }
        }
        let member = |MemberRecord { name, incarnation, address }| {
            Member::new(name, Incarnation(incarnation), address)
        };
        let view = |ViewRecord { id, members, observers }| {
            let view = View::new(id, members.into_iter().map(member).collect());
            view.with_observers(observers.into_iter().map(member).collect())
        };
        let peer = |PeerRecord { name, linked, lag, silent_for }| PeerStatus {
            name,
            linked,
            lag,
            silent_for,
        };
        Ok(Self {
            name: record.name,
            group: record.group,
            group_id: record.group_id.map(GroupId),
            order: record.order.parse().map_err(|_| invalid("its order is of a later release"))?,
            view: record.view.map(view),
            ready: record.ready,
            level: Level(record.level),
            level_held_by: record.level_held_by,
            leader: record.leader,
            delivered: record.delivered,
            held_back: record.held_back,
            buffered_messages: record.buffered_messages,
            buffered_bytes: record.buffered_bytes,
            stalled_for: record.stalled_for,
            waits,
            peers: record.peers.into_iter().map(peer).collect(),
            warnings,
            replica: record.replica.map(Into::into),
            snapshot_progress: record.snapshot_progress.and_then(
                |ProgressRecord { stage, bytes, total }| {
                    let stage = SnapshotStage::ALL.into_iter().find(|it| it.keyword() == stage)?;
                    Some(SnapshotProgress { stage, bytes, total })
                },
            ),
        })
    }
}
