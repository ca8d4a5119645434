//! The leader's side of proposals: it puts each sender's batches in order, and drops repeats.

use std::collections::{BTreeMap, VecDeque};

use ordercast_protocol::RunId;

use crate::{
    context::Context,
    log::{Batch, Epoch, Key},
};

/// What a batch counts for besides its bytes, so that empty ones are limited too.
const OVERHEAD: usize = 64;

#[derive(Debug, Clone, Default)]
pub(crate) struct Intake {
    streams: BTreeMap<Key, Stream>,
    /// Batches that wait for room in the log, and their weight.
    ready: VecDeque<Batch>,
    weight: usize,
}

/// One sender's latest run.
#[derive(Debug, Clone)]
struct Stream {
    epoch: Epoch,
    run: RunId,
    /// How many batches have been taken.
    taken: u64,
    /// Batches that came ahead of a missing one, so that only that one need be sent again.
    early: BTreeMap<u64, Batch>,
    early_weight: usize,
}

fn weight(batch: &Batch) -> usize {
    batch.piece.len() + OVERHEAD
}

impl Stream {
    fn opened_by(batch: &Batch) -> Self {
        let Batch { epoch, run, .. } = *batch;
        Self { epoch, run, taken: 0, early: BTreeMap::new(), early_weight: 0 }
    }
}

impl Intake {
    /// Takes a member's proposal. `first` is the sender's oldest batch that has not come back to it.
    pub(crate) fn offer(&mut self, cx: &Context, first: u64, batch: Batch) {
        let configuration = cx.log.configuration();
        // Correct senders never fill this: each has at most one buffer under way.
        let window = usize::try_from(cx.window()).unwrap_or(usize::MAX);
        let each = cx.config.max_message_bytes.saturating_add(window);
        let senders = configuration.voters.len() + configuration.observers.len();
        let is_flooded = self.weight / (2 * senders) > each;
        if !is_flooded && configuration.member(batch.sender).is_some() {
            self.put_in_order(first, batch, window.saturating_mul(2));
        }
    }

    /// `room` is how much of one sender's may wait for a missing batch.
    fn put_in_order(&mut self, first: u64, batch: Batch, room: usize) {
        let stream = self.streams.entry(batch.sender).or_insert_with(|| Stream::opened_by(&batch));
        if stream.epoch < batch.epoch {
            *stream = Stream::opened_by(&batch);
        }
        if stream.run != batch.run {
            return;
        }
        stream.taken = stream.taken.max(first);
        if batch.number == stream.taken {
            stream.taken += 1;
            self.weight += weight(&batch);
            self.ready.push_back(batch);
        } else if batch.number > stream.taken && stream.early_weight < room {
            stream.early_weight += weight(&batch);
            stream.early_weight -=
                stream.early.insert(batch.number, batch).as_ref().map_or(0, weight);
        }
        while let Some(next) = stream.early.first_entry().filter(|it| *it.key() <= stream.taken) {
            let batch = next.remove();
            stream.early_weight -= weight(&batch);
            if batch.number == stream.taken {
                stream.taken += 1;
                self.weight += weight(&batch);
                self.ready.push_back(batch);
            }
        }
    }

    /// The latest run of `sender`, and how many of its batches have been taken.
    pub(crate) fn taken(&self, sender: Key) -> Option<(RunId, u64)> {
        self.streams.get(&sender).map(|stream| (stream.run, stream.taken))
    }

    pub(crate) fn retain_senders(&mut self, stays: impl Fn(Key) -> bool) {
        self.streams.retain(|key, _| stays(*key));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ready.is_empty()
    }

    pub(crate) fn pop(&mut self) -> Option<Batch> {
        self.ready.pop_front().inspect(|batch| self.weight -= weight(batch))
    }
}
