//! Acts on the lines of standard input.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Waker},
};

use ordercast::{AskError, Bytes, Name, NoReply, Order, Responder, SendError, Sender};
use tokio::{sync::mpsc, task::JoinSet};

use super::instruction::{self, Instruction};
use crate::common::{Line, Lines};

/// With so many own requests open, the next line that asks is refused. To wait instead would also
/// hold up the lines that reply.
const MOST_ASKS: usize = 1024;
/// With so many of the others' requests unanswered, the oldest is declined.
const MOST_UNANSWERED: usize = 4096;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Format {
    /// Each line is a message
    #[default]
    Text,
    /// Each line is an object, which can choose an order, a receiver, a request or a reply
    Json,
}

/// What a line of input has led to, apart from the member's events.
#[derive(Debug)]
pub(super) enum Notice {
    Fault(String),
    Replies {
        line: u64,
        is_enough: bool,
        received: Vec<(Name, Bytes)>,
        missing: Vec<(Name, NoReply)>,
    },
}

/// The requests that have been printed, and wait for a line that replies.
#[derive(Debug, Clone, Default)]
pub(super) struct Unanswered(Arc<Mutex<(u64, BTreeMap<u64, Responder>)>>);

impl Unanswered {
    /// Gives the id to print.
    pub(super) fn add(&self, responder: Responder) -> u64 {
        let (count, open) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if open.len() == MOST_UNANSWERED {
            open.pop_first();
        }
        *count += 1;
        open.insert(*count, responder);
        *count
    }

    fn take(&self, id: u64) -> Option<Responder> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).1.remove(&id)
    }
}

pub(super) struct Input {
    pub(super) sender: Sender<()>,
    pub(super) format: Format,
    pub(super) order: Order,
    pub(super) max_message_bytes: usize,
    pub(super) unanswered: Unanswered,
    pub(super) notices: mpsc::Sender<Notice>,
}

/// Why a line was not sent.
enum Unsent {
    Invalid(String),
    Refused(SendError),
}

impl From<SendError> for Unsent {
    fn from(cause: SendError) -> Self {
        Self::Refused(cause)
    }
}

impl Input {
    pub(super) async fn run(self) {
        let limit = self.max_message_bytes;
        // JSON may spell one byte with six.
        let longest = if self.format == Format::Json {
            limit.saturating_mul(6).saturating_add(4096)
        } else {
            limit
        };
        let (mut lines, mut asks) = (Lines::stdin(longest), JoinSet::new());
        for number in 1u64.. {
            let outcome = match lines.next().await {
                Ok(Some(Line::Text(line))) => self.obey((number, line), &mut asks).await,
                Ok(Some(Line::TooLong { bytes, .. })) => {
                    Err(SendError::TooLarge { bytes, limit }.into())
                }
                Ok(None) => break,
                Err(error) => {
                    self.complain(format!("cannot read standard input: {error}")).await;
                    break;
                }
            };
            match outcome {
                Ok(()) => {}
                Err(Unsent::Refused(SendError::Closed)) => break,
                Err(Unsent::Refused(SendError::Gap)) => {
                    let fault = format!(
                        "line {number} and all after it were not sent: an earlier line is \
                         unconfirmed (--stop-at-gap)"
                    );
                    self.complain(fault).await;
                    break;
                }
                Err(cause) => self.complain(describe(number, cause)).await,
            }
        }
        asks.join_all().await;
    }

    async fn obey(
        &self,
        (number, line): (u64, Bytes),
        asks: &mut JoinSet<()>,
    ) -> Result<(), Unsent> {
        if self.format == Format::Text {
            return Ok(self.sender.send_raw(&line).await?);
        }
        let parsed = instruction::parse(&line, self.order).map_err(Unsent::Invalid)?;
        let Some((instruction, payload)) = parsed else { return Ok(()) };
        while asks.try_join_next().is_some() {}
        match instruction {
            Instruction::Send => self.sender.send_raw(&payload).await?,
            Instruction::SendCausal => self.sender.send_causal_raw(&payload).await?,
            Instruction::SendTo(member) => self.sender.send_to_raw(&member, payload).await?,
            Instruction::Reply(id) => {
                let unknown =
                    || Unsent::Invalid(format!("no request with id {id} waits for a reply"));
                self.unanswered.take(id).ok_or_else(unknown)?.reply_raw(payload)?;
            }
            Instruction::Ask(..) | Instruction::AskAll(..) if asks.len() >= MOST_ASKS => {
                return Err(Unsent::Invalid(format!("{MOST_ASKS} requests are open already")));
            }
            Instruction::Ask(member, within) => {
                let sender = self.sender.clone();
                self.spawn(asks, number, async move {
                    let (received, missing) = match sender.ask_raw(&member, payload, within).await {
                        Ok(reply) => (vec![(member, reply)], Vec::new()),
                        Err(AskError::NoReply(cause)) => (Vec::new(), vec![(member, cause)]),
                        Err(AskError::NotSent(cause)) => return Err(cause.into()),
                        Err(other) => return Err(Unsent::Invalid(other.to_string())),
                    };
                    Ok(Notice::Replies {
                        line: number,
                        is_enough: missing.is_empty(),
                        received,
                        missing,
                    })
                });
            }
            Instruction::AskAll(until, within) => {
                let sender = self.sender.clone();
                self.spawn(asks, number, async move {
                    let replies = sender.ask_all_raw(payload, until, within).await?;
                    let (is_enough, received, missing) =
                        (replies.is_enough(), replies.received, replies.missing);
                    Ok(Notice::Replies { line: number, is_enough, received, missing })
                });
            }
        }
        Ok(())
    }

    /// The request is handed to the member before this returns, so that no later line overtakes it.
    fn spawn(
        &self,
        asks: &mut JoinSet<()>,
        number: u64,
        ask: impl Future<Output = Result<Notice, Unsent>> + Send + 'static,
    ) {
        let notices = self.notices.clone();
        let mut ask = Box::pin(async move {
            let notice = ask.await.unwrap_or_else(|cause| Notice::Fault(describe(number, cause)));
            _ = notices.send(notice).await;
        });
        if ask.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            asks.spawn(ask);
        }
    }

    async fn complain(&self, fault: String) {
        _ = self.notices.send(Notice::Fault(fault)).await;
    }
}

fn describe(number: u64, cause: Unsent) -> String {
    let cause = match cause {
        Unsent::Refused(SendError::TooLarge { bytes, limit }) => {
            format!("it has {bytes} bytes, and the limit (--max-message-bytes) is {limit}")
        }
        Unsent::Refused(cause) => cause.to_string(),
        Unsent::Invalid(cause) => cause,
    };
    format!("line {number} was not sent: {cause}")
}
