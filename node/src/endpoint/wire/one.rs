//! Wire version 1, which version 0.1.0 speaks. Its bytes are frozen.
//!
//! A connection carries one group. After the handshake, each frame is one of its messages.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use ordercast_protocol::{GroupId, Name};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Answer, Greeting, Introduction, Query};
use crate::{
    Address, codec,
    endpoint::{
        hello::{Hello, ProcessId, Terms, Verdict},
        refusal::invalid,
    },
};

const MEMBER: u8 = 0;
const OPERATOR: u8 = 1;
/// An order travels as its index here.
const ORDERS: [&str; 5] = ["fifo", "causal", "sequencer", "vote", "consensus"];

#[derive(Serialize, Deserialize)]
struct HelloRecord {
    name: Name,
    process: u64,
    address: Address,
    group: Name,
    group_id: Option<u64>,
    order: usize,
    safe: bool,
    max_message_bytes: u64,
    founders: Vec<Name>,
}

#[derive(Serialize, Deserialize)]
enum VerdictRecord {
    Welcome,
    NameInUse,
    Refused(String),
}

impl HelloRecord {
    fn new(Introduction { hello, sole_group, .. }: &Introduction) -> io::Result<Self> {
        let unfit = || io::Error::other("it speaks wire version 1, and no group here can");
        let terms = sole_group.clone().ok_or_else(unfit)?;
        Ok(Self {
            name: hello.name.clone(),
            process: hello.process.0,
            address: hello.address.clone(),
            group: terms.group,
            group_id: terms.group_id.map(|id| id.0),
            order: ORDERS.iter().position(|order| *order == terms.order).ok_or_else(unfit)?,
            safe: terms.safe,
            max_message_bytes: terms.max_message_bytes,
            founders: terms.founders,
        })
    }

    fn into_introduction(self, attempt: u64) -> io::Result<Introduction> {
        let order = ORDERS.get(self.order).ok_or_else(|| invalid("it names no order"))?;
        let terms = Terms {
            group: self.group,
            group_id: self.group_id.map(GroupId),
            order: (*order).into(),
            safe: self.safe,
            max_message_bytes: self.max_message_bytes,
            founders: self.founders,
            replica: None,
        };
        let hello =
            Hello { name: self.name, process: ProcessId(self.process), address: self.address };
        Ok(Introduction { hello, attempt, echoes: false, sole_group: Some(terms) })
    }
}

pub(super) fn write_greeting(greeting: &Greeting, to: &mut BytesMut) -> io::Result<()> {
    match greeting {
        Greeting::Member(me) => write(&(MEMBER, HelloRecord::new(me)?, me.attempt), to),
        Greeting::Operator(query) => {
            to.put_u8(OPERATOR);
            to.put_slice(&query.request);
            Ok(())
        }
    }
}

pub(super) fn read_greeting(frame: &[u8]) -> io::Result<Greeting> {
    match frame {
        [MEMBER, rest @ ..] => {
            let (hello, attempt): (HelloRecord, u64) = read(rest)?;
            hello.into_introduction(attempt).map(Greeting::Member)
        }
        [OPERATOR, request @ ..] => {
            Ok(Greeting::Operator(Query { group: None, request: Bytes::copy_from_slice(request) }))
        }
        _ => Err(invalid("it sent a frame that does not decode")),
    }
}

pub(super) fn write_welcome(me: &Introduction, to: &mut BytesMut) -> io::Result<()> {
    write(&HelloRecord::new(me)?, to)
}

pub(super) fn read_welcome(frame: &[u8]) -> io::Result<Introduction> {
    read::<HelloRecord>(frame)?.into_introduction(0)
}

pub(super) fn write_verdict(verdict: &Verdict, to: &mut BytesMut) -> io::Result<()> {
    let record = match verdict {
        Verdict::Welcome => VerdictRecord::Welcome,
        Verdict::NameInUse => VerdictRecord::NameInUse,
        Verdict::Refused(reason) => VerdictRecord::Refused(reason.clone()),
    };
    write(&record, to)
}

pub(super) fn read_verdict(frame: &[u8]) -> io::Result<Verdict> {
    Ok(match read(frame)? {
        VerdictRecord::Welcome => Verdict::Welcome,
        VerdictRecord::NameInUse => Verdict::NameInUse,
        VerdictRecord::Refused(reason) => Verdict::Refused(reason),
    })
}

pub(super) fn write_answer(answer: &Answer, to: &mut BytesMut) -> io::Result<()> {
    let Answer::Reply(reply) = answer else {
        return Err(invalid("it speaks wire version 1, and so cannot say which group it asks"));
    };
    to.put_slice(reply);
    Ok(())
}

#[inline]
pub(crate) fn write(content: &impl Serialize, to: &mut BytesMut) -> io::Result<()> {
    codec::encode_flat(content, to).map_err(|error| invalid(error.to_string()))
}

pub(crate) fn read<T: DeserializeOwned>(frame: &[u8]) -> io::Result<T> {
    codec::decode(frame).map_err(|_| invalid("it sent a frame that does not decode"))
}
