//! Reading the retained log of a consensus member, beside its events.

use bytes::Bytes;
use ordercast_total::consensus::{Refill, Replay};
use tokio::task::{JoinSet, spawn_blocking};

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
    /// It is away during a read, and lost if the member stops.
    cursor: Option<Cursor>,
    /// The read under way, which outlasts a call that is cancelled.
    reading: JoinSet<Result<(Cursor, Batch), Stopped>>,
}

type Batch = Result<Vec<Delivery<Bytes>>, HistoryError>;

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
        let replay = self.calls.call(|answer| Call::Replay(position, answer)).await?;
        let replay = replay.ok_or(HistoryError::NoLog)?;
        let (position, cursor) = (replay.position(), Some(Cursor { replay, stored: None }));
        Ok(History { calls: self.calls.clone(), position, cursor, reading: JoinSet::new() })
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
        if !self.reading.is_empty() {
            // An earlier call began this read, and more may have come since it found nothing.
            let batch = self.finish_read().await?;
            if !batch.is_empty() {
                return Ok(batch);
            }
        }
        self.reading.spawn(self.cursor.take().ok_or(Stopped)?.read(self.calls.clone()));
        self.finish_read().await
    }

    async fn finish_read(&mut self) -> Batch {
        let (cursor, batch) =
            self.reading.join_next().await.and_then(Result::ok).ok_or(Stopped)??;
        (self.position, self.cursor) = (cursor.replay.position(), Some(cursor));
        batch
    }
}

impl Cursor {
    async fn read(mut self, calls: Calls) -> Result<(Self, Batch), Stopped> {
        loop {
            if self.stored.is_none() {
                let refilled = calls.call(|answer| Call::Refill(self.replay, answer));
                let Refilled { replay, outcome, stored } = refilled.await?;
                self = Self { replay, stored };
                if outcome == Refill::Overtaken {
                    return Ok((self, Err(HistoryError::Overtaken)));
                } else if outcome == Refill::CaughtUp {
                    return Ok((self, Ok(Vec::new())));
                }
            }
            let batch;
            (batch, self) = spawn_blocking(move || (self.step(), self)).await.or(Err(Stopped))?;
            if !batch.as_ref().is_ok_and(Vec::is_empty) {
                return Ok((self, batch.map_err(HistoryError::Unreadable)));
            }
        }
    }

    /// This blocks.
    fn step(&mut self) -> Result<Vec<Delivery<Bytes>>, StoreFault> {
        // After a failure, the next read asks anew for what the replay lacks.
        if let Some(mut stored) = self.stored.take() {
            for entry in stored.next_entries(Replay::STEP_BYTES)? {
                self.replay.take_stored(&entry)?;
            }
            self.stored = Some(stored).filter(|stored| !stored.is_empty());
        }
        Ok(self.replay.deliveries())
    }
}
