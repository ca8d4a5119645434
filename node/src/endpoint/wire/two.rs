//! Wire version 2: many groups on one connection, in a form that can grow.
//!
//! Everything but the groups' own messages is a CBOR map. A reader skips the fields and the kinds
//! of frame that it does not know, so a later release may add either without a new version. A field
//! that is added must have a default, and what needs the peer's help must be a feature.

use std::{io, net::SocketAddr};

use bytes::{BufMut, Bytes, BytesMut};
use ordercast_protocol::{GroupId, Name, standing::Standing};
use ordercast_replica::driver::Support;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Answer, Greeting, Introduction, Query, Wire};
use crate::{
    Address,
    endpoint::{
        hello::{
            ChannelId, Hello, Offer, Plane, ProcessId, ReplicaTerms, Terms, Verdict, printable,
        },
        limits,
        refusal::invalid,
    },
};

/// The feature of answering each [`Control::Mark`].
const ECHO: &str = "echo";

/// The first byte of a frame on a link.
mod kind {
    pub(super) const MESSAGE: u8 = 0;
    pub(super) const OFFER: u8 = 1;
    pub(super) const CLOSE: u8 = 2;
    pub(super) const LISTED: u8 = 3;
    pub(super) const SIGHTINGS: u8 = 4;
    pub(super) const MARK: u8 = 5;
    pub(super) const ECHO: u8 = 6;
    pub(super) const DIRECT: u8 = 7;
}

/// A frame on a link.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Frame<'a> {
    /// For the receiver's channel of that number.
    Message((ChannelId, Plane), &'a [u8]),
    Control(Control),
    /// A keepalive, or a kind from a later release.
    Nothing,
}

/// What endpoints tell each other. It passes the messages that wait for credit.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Control {
    Offer(Box<Offer>),
    /// The sender no longer has this group open.
    Close(Name),
    /// The sender has offered all the groups that it had when the link was made.
    Listed,
    /// Where the sender's peers listen that advertise a wildcard.
    Sightings(Vec<(Name, SocketAddr)>),
    /// Asks for an echo of this number, once all before it has been read.
    Mark(u64),
    Echo(u64),
}

#[derive(Serialize, Deserialize)]
struct GreetingRecord {
    lowest: u8,
    highest: u8,
    features: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    member: Option<MemberRecord>,
    #[serde(skip_serializing_if = "Option::is_none")]
    query: Option<QueryRecord>,
}

#[derive(Serialize, Deserialize)]
struct MemberRecord {
    name: Name,
    process: u64,
    address: Address,
    attempt: u64,
}

#[derive(Serialize, Deserialize)]
struct QueryRecord {
    group: Option<Name>,
    request: Bytes,
}

#[derive(Serialize, Deserialize)]
struct AnswerRecord {
    reply: Option<Bytes>,
    groups: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
struct VerdictRecord {
    refusal: Option<String>,
    name_in_use: bool,
}

#[derive(Serialize, Deserialize)]
struct OfferRecord {
    channel: u64,
    group: Name,
    group_id: Option<u64>,
    order: String,
    safe: bool,
    max_message_bytes: u64,
    founders: Vec<Name>,
    standing: Option<StandingRecord>,
    answer: Option<(u64, VerdictRecord)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    replica: Option<ReplicaRecord>,
}

#[derive(Serialize, Deserialize)]
struct ReplicaRecord {
    codec: String,
    oldest: u32,
    newest: u32,
    group_version: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct StandingRecord {
    group_id: u64,
    can_deliver: bool,
    replaces: Option<u64>,
}

#[derive(Serialize, Deserialize)]
struct CloseRecord {
    group: Name,
}

#[derive(Serialize, Deserialize)]
struct SightingsRecord {
    members: Vec<(Name, String)>,
}

#[derive(Serialize, Deserialize)]
struct MarkRecord {
    mark: u64,
}

pub(super) fn write_greeting(greeting: &Greeting, to: &mut BytesMut) -> io::Result<()> {
    let (lowest, highest) = (Wire::Two as u8, Wire::NEWEST as u8);
    let mut record =
        GreetingRecord { lowest, highest, features: Vec::new(), member: None, query: None };
    match greeting.clone() {
        Greeting::Member(Introduction { hello, attempt, echoes, .. }) => {
            let Hello { name, process: ProcessId(process), address } = hello;
            record.features.extend(echoes.then(|| ECHO.into()));
            record.member = Some(MemberRecord { name, process, address, attempt });
        }
        Greeting::Operator(Query { group, request }) => {
            record.query = Some(QueryRecord { group, request });
        }
    }
    write(&record, to)
}

pub(super) fn read_greeting(frame: &[u8]) -> io::Result<Greeting> {
    let GreetingRecord { lowest, highest, features, member, query } = read(frame)?;
    if !(lowest..=highest).contains(&(Wire::Two as u8)) {
        let fault = format!("it speaks wire versions {lowest} to {highest}, and this side 1 to 2");
        return Err(invalid(fault));
    }
    match (member, query) {
        (Some(MemberRecord { name, process, address, attempt }), _) => {
            let hello = Hello { name, process: ProcessId(process), address };
            let echoes = features.iter().any(|feature| feature == ECHO);
            Ok(Greeting::Member(Introduction { hello, attempt, echoes, sole_group: None }))
        }
        (_, Some(QueryRecord { group, request })) => {
            Ok(Greeting::Operator(Query { group, request }))
        }
        (None, None) => Err(invalid("it is neither a member nor an operator")),
    }
}

pub(super) fn read_welcome(frame: &[u8]) -> io::Result<Introduction> {
    match read_greeting(frame)? {
        Greeting::Member(introduction) => Ok(introduction),
        Greeting::Operator(_) => Err(invalid("it did not say who it is")),
    }
}

pub(super) fn write_verdict(verdict: &Verdict, to: &mut BytesMut) -> io::Result<()> {
    write(&VerdictRecord::from(verdict.clone()), to)
}

pub(super) fn read_verdict(frame: &[u8]) -> io::Result<Verdict> {
    read::<VerdictRecord>(frame).map(Verdict::from)
}

pub(super) fn write_answer(answer: &Answer, to: &mut BytesMut) -> io::Result<()> {
    let record = match answer.clone() {
        Answer::Reply(reply) => AnswerRecord { reply: Some(reply), groups: Vec::new() },
        Answer::Groups(groups) => AnswerRecord { reply: None, groups },
    };
    write(&record, to)
}

pub(super) fn read_answer(frame: &[u8]) -> io::Result<Answer> {
    let AnswerRecord { reply, groups } = read(frame)?;
    Ok(reply.map_or(Answer::Groups(groups), Answer::Reply))
}

/// A group's messages are postcard, as in wire 1, since they are most of the traffic.
#[inline]
pub(crate) fn addressed(
    (channel, plane): (ChannelId, Plane),
    message: &impl Serialize,
) -> impl Serialize {
    (if plane == Plane::Group { kind::MESSAGE } else { kind::DIRECT }, channel.0, message)
}

impl Control {
    pub(crate) fn write(self, to: &mut BytesMut) -> io::Result<()> {
        fn frame(kind: u8, record: &impl Serialize, to: &mut BytesMut) -> io::Result<()> {
            to.put_u8(kind);
            write(record, to)
        }
        match self {
            Self::Offer(offer) => frame(kind::OFFER, &OfferRecord::from(*offer), to),
            Self::Close(group) => frame(kind::CLOSE, &CloseRecord { group }, to),
            Self::Listed => frame(kind::LISTED, &(), to),
            Self::Sightings(sightings) => {
                let members = sightings.into_iter().map(|(name, at)| (name, at.to_string()));
                frame(kind::SIGHTINGS, &SightingsRecord { members: members.collect() }, to)
            }
            Self::Mark(mark) => frame(kind::MARK, &MarkRecord { mark }, to),
            Self::Echo(mark) => frame(kind::ECHO, &MarkRecord { mark }, to),
        }
    }

    #[cold]
    fn read(kind: u8, body: &[u8]) -> io::Result<Option<Self>> {
        Ok(Some(match kind {
            // Offers are kept, so their size bounds what a peer can make this side hold.
            kind::OFFER if body.len() > limits::GREETING_BYTES => {
                return Err(invalid("it sent an offer that is too large"));
            }
            kind::OFFER => Self::Offer(Box::new(read::<OfferRecord>(body)?.into())),
            kind::CLOSE => Self::Close(read::<CloseRecord>(body)?.group),
            kind::LISTED => Self::Listed,
            kind::SIGHTINGS => {
                let members = read::<SightingsRecord>(body)?.members.into_iter();
                let sightings = members.filter_map(|(name, at)| Some((name, at.parse().ok()?)));
                Self::Sightings(sightings.collect())
            }
            kind::MARK => Self::Mark(read::<MarkRecord>(body)?.mark),
            kind::ECHO => Self::Echo(read::<MarkRecord>(body)?.mark),
            _ => return Ok(None),
        }))
    }
}

impl<'a> Frame<'a> {
    #[inline]
    pub(crate) fn read(frame: &'a [u8]) -> io::Result<Self> {
        match frame {
            [] => Ok(Self::Nothing),
            [kind @ (kind::MESSAGE | kind::DIRECT), rest @ ..] => {
                let plane = if *kind == kind::MESSAGE { Plane::Group } else { Plane::Direct };
                postcard::take_from_bytes(rest)
                    .map(|(channel, message)| Self::Message((ChannelId(channel), plane), message))
                    .map_err(|_| invalid("it sent a message for no channel"))
            }
            [kind, body @ ..] => {
                Ok(Control::read(*kind, body)?.map_or(Self::Nothing, Self::Control))
            }
        }
    }
}

impl From<Verdict> for VerdictRecord {
    fn from(verdict: Verdict) -> Self {
        let name_in_use = verdict == Verdict::NameInUse;
        let refusal = if let Verdict::Refused(reason) = verdict { Some(reason) } else { None };
        Self { refusal, name_in_use }
    }
}

impl From<VerdictRecord> for Verdict {
    fn from(record: VerdictRecord) -> Self {
        match record.refusal {
            _ if record.name_in_use => Self::NameInUse,
            Some(reason) => Self::Refused(reason),
            None => Self::Welcome,
        }
    }
}

impl From<Offer> for OfferRecord {
    fn from(Offer { channel, terms, standing, answer }: Offer) -> Self {
        Self {
            channel: channel.0,
            group: terms.group,
            group_id: terms.group_id.map(|id| id.0),
            order: terms.order,
            safe: terms.safe,
            max_message_bytes: terms.max_message_bytes,
            founders: terms.founders,
            standing: standing.map(|standing| StandingRecord {
                group_id: standing.group.0,
                can_deliver: standing.can_deliver,
                replaces: standing.replaces.map(|id| id.0),
            }),
            answer: answer.map(|(channel, verdict)| (channel.0, verdict.into())),
            replica: terms.replica.map(|ReplicaTerms { support, group_version }| ReplicaRecord {
                codec: support.codec,
                oldest: support.oldest,
                newest: support.newest,
                group_version,
            }),
        }
    }
}

impl From<OfferRecord> for Offer {
    fn from(record: OfferRecord) -> Self {
        let terms = Terms {
            group: record.group,
            group_id: record.group_id.map(GroupId),
            order: record.order,
            safe: record.safe,
            max_message_bytes: record.max_message_bytes,
            founders: record.founders,
            replica: record.replica.map(
                |ReplicaRecord { codec, oldest, newest, group_version }| ReplicaTerms {
                    support: Support::new(printable(&codec), oldest, newest),
                    group_version,
                },
            ),
        };
        let standing = record.standing.map(|StandingRecord { group_id, can_deliver, replaces }| {
            Standing::new(GroupId(group_id), can_deliver, replaces.map(GroupId))
        });
        let answer = record.answer.map(|(channel, verdict)| (ChannelId(channel), verdict.into()));
        Self { channel: ChannelId(record.channel), terms, standing, answer }
    }
}

pub(crate) fn write(record: &impl Serialize, to: &mut BytesMut) -> io::Result<()> {
    ciborium::into_writer(record, to.writer()).map_err(io::Error::other)
}

pub(crate) fn read<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    ciborium::from_reader(frame).map_err(|_| invalid("it sent a frame that does not decode"))
}
