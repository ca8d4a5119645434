//! Reading the retained log of a consensus member, beside its events.

use bytes::Bytes;
use ordercast_total::consensus::{Refill, Replay};
use tokio::task::spawn_blocking;

use super::{
    call::{Call, Calls, Refilled},
    event::Delivery,
    sender::Sender,
};
use crate::{HistoryError, Stopped, StoreFault, datadir::Stretch};

/// The messages that a consensus member has retained after some position, from
/// [`Sender::history`]. Reading them never slows the group, which may compact its log meanwhile.
#[derive(Debug)]
pub struct History {
    calls: Calls,
    position: u64,
    /// It is away during a call, and lost if that fails or is cancelled.
    cursor: Option<Cursor>,
}

#[derive(Debug)]
struct Cursor {
    replay: Box<Replay>,
    stored: Option<Stretch>,
}

impl<T> Sender<T> {
    /// Starts to read the messages after `position` from this member's log. If that no longer reaches
    /// back so far, [`History::position`] says where they start.
    ///
    /// # Errors
    /// The order is not consensus, or the member has stopped.
    pub async fn history(&self, position: u64) -> Result<History, HistoryError> {
        let cursor = Cursor::new(&self.calls, position).await?;
        let position = cursor.replay.position();
        Ok(History { calls: self.calls.clone(), position, cursor: Some(cursor) })
    }
}

impl History {
    /// The position that the next message follows.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next messages, about a megabyte at a time, as the bytes that were sent. There are none once
    /// it has come as far as the member's events, though a later call may find more. Cancel-safe.
    ///
    /// # Errors
    /// The log has been compacted past this reader or cannot be read, or the member has stopped.
    pub async fn next_batch(&mut self) -> Result<Vec<Delivery<Bytes>>, HistoryError> {
        let mut cursor = match self.cursor.take() {
            Some(cursor) => cursor,
            None => Cursor::new(&self.calls, self.position).await?,
        };
        if cursor.replay.position() != self.position {
            return Err(HistoryError::Overtaken);
        }
        loop {
            if cursor.stored.is_none() {
                let refilled = self.calls.call(|answer| Call::Refill(cursor.replay, answer));
                let Refilled { replay, outcome, stored } = refilled.await?;
                cursor = Cursor { replay, stored };
                if outcome == Refill::Overtaken {
                    return Err(HistoryError::Overtaken);
                } else if outcome == Refill::CaughtUp {
                    self.cursor = Some(cursor);
                    return Ok(Vec::new());
                }
            }
            let step = spawn_blocking(move || cursor.step().map(|batch| (cursor, batch)));
            let batch;
            (cursor, batch) = step.await.or(Err(Stopped))?.map_err(HistoryError::Unreadable)?;
            if !batch.is_empty() {
                (self.position, self.cursor) = (cursor.replay.position(), Some(cursor));
                return Ok(batch);
            }
        }
    }
}

impl Cursor {
    async fn new(calls: &Calls, after: u64) -> Result<Self, HistoryError> {
        let replay = calls.call(|answer| Call::Replay(after, answer)).await?;
        Ok(Self { replay: replay.ok_or(HistoryError::NoLog)?, stored: None })
    }

    /// This blocks.
    fn step(&mut self) -> Result<Vec<Delivery<Bytes>>, StoreFault> {
        if let Some(stored) = &mut self.stored {
            for entry in stored.next_entries(Replay::STEP_BYTES)? {
                self.replay.take_stored(&entry)?;
            }
        }
        self.stored.take_if(|stored| stored.is_empty());
        Ok(self.replay.deliveries())
    }
}
