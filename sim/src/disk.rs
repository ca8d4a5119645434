use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use ordercast_protocol::{Durable, InvalidMessage, Protocol, Storage, Time, Transmit};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// A durable layer with a slow disk, which loses unsynced writes in a crash.
pub struct WithDisk<L: Durable, S> {
    /// The layer.
    pub layer: L,
    storage: S,
    /// Requests in order, each with the time at which it is durable and answered.
    pending: VecDeque<(Time, L::Request)>,
    slowest: Duration,
    rng: ChaCha8Rng,
}

impl<L: Durable, S: Storage<L>> WithDisk<L, S> {
    /// Serves `layer` from `storage`. Each request takes up to `slowest`.
    pub fn new(layer: L, storage: S, slowest: Duration, seed: u64) -> Self {
        let rng = ChaCha8Rng::seed_from_u64(seed);
        Self { layer, storage, pending: VecDeque::new(), slowest, rng }
    }

    /// What is durable now.
    pub fn storage(&self) -> &S {
        &self.storage
    }

    /// Cuts the power. Of the unanswered requests, some of the oldest may have reached the disk.
    pub fn crash(mut self) -> S {
        let written = self.rng.random_range(0..=self.pending.len());
        for (_, request) in self.pending.drain(..written) {
            self.storage.serve(request);
        }
        self.storage
    }
}

impl<L: Durable, S: Storage<L>> Protocol for WithDisk<L, S> {
    type Peer = L::Peer;
    type Message = L::Message;

    fn handle_message(
        &mut self,
        now: Time,
        from: L::Peer,
        message: L::Message,
    ) -> Result<(), InvalidMessage> {
        self.layer.handle_message(now, from, message)
    }

    fn handle_timeout(&mut self, now: Time) {
        while let Some((_, request)) = self.pending.pop_front_if(|(due, _)| *due <= now) {
            let response = self.storage.serve(request);
            self.layer.handle_storage(now, response);
        }
        self.layer.handle_timeout(now);
    }

    fn poll_transmit(&mut self, now: Time) -> Option<Transmit<L::Peer, L::Message>> {
        let transmit = self.layer.poll_transmit(now);
        while let Some(request) = self.layer.poll_storage() {
            let due = now + self.rng.random_range(Duration::ZERO..=self.slowest);
            self.pending.push_back((due, request));
        }
        transmit
    }

    fn poll_timeout(&self) -> Option<Time> {
        let disk = self.pending.front().map(|(due, _)| *due);
        disk.into_iter().chain(self.layer.poll_timeout()).min()
    }
}

impl<L: Durable + fmt::Debug, S> fmt::Debug for WithDisk<L, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("WithDisk");
        fields.field("layer", &self.layer).field("pending", &self.pending.len());
        fields.finish_non_exhaustive()
    }
}
