//! This member's own messages, from `broadcast` until they come back.

use std::collections::VecDeque;

use bytes::Bytes;
use ordercast_protocol::RunId;

use super::{
    Config,
    batch::{Batch, Epoch, Pack, Piece},
    roster::Key,
};

/// One run's stream. Invariant: `first <= taken <= sent <= first + sealed.len()`.
#[derive(Debug, Clone)]
pub(super) struct Proposer {
    sender: Key,
    pub(super) epoch: Epoch,
    pub(super) run: RunId,
    /// The pack that still takes messages. It is sealed when it is full or can be sent.
    open: Vec<u8>,
    open_load: Load,
    sealed: VecDeque<Sealed>,
    /// The weight of all pieces sealed so far.
    offset: u64,
    first: u64,
    taken: u64,
    sent: u64,
    /// `taken` and `sent` at the last heartbeat.
    at_beat: (u64, u64),
    pub(super) load: Load,
    /// How many barriers the marker under way stands for.
    pub(super) barriers: usize,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

#[derive(Debug, Clone)]
pub(super) struct Sealed {
    piece: Piece,
    offset: u64,
    load: Load,
    /// The whole message, if this is its last fragment.
    large: Option<Bytes>,
}

impl Sealed {
    pub(super) fn is_barrier(&self) -> bool {
        self.piece == Piece::Barrier
    }

    /// The messages that end in this piece.
    pub(super) fn into_messages(self) -> impl Iterator<Item = Bytes> {
        let pack = if let Piece::Pack(pack) = self.piece { pack } else { Pack::default() };
        pack.chain(self.large)
    }
}

impl Proposer {
    pub(super) fn new(sender: Key, epoch: Epoch, run: RunId) -> Self {
        Self {
            sender,
            epoch,
            run,
            open: Vec::new(),
            open_load: Load::default(),
            sealed: VecDeque::new(),
            offset: 0,
            first: 0,
            taken: 0,
            sent: 0,
            at_beat: (0, 0),
            load: Load::default(),
            barriers: 0,
        }
    }

    /// The number of the oldest batch that has not come back.
    pub(super) fn first(&self) -> u64 {
        self.first
    }

    pub(super) fn is_drained(&self) -> bool {
        self.load.messages == 0
    }

    pub(super) fn has_room(&self, len: usize, config: &Config) -> bool {
        let Load { messages, bytes } = self.load;
        messages == 0 || messages < config.buffer_messages && bytes + len <= config.buffer_bytes
    }

    pub(super) fn push(&mut self, message: Bytes, piece_bytes: usize) {
        let len = message.len();
        self.load = Load { messages: self.load.messages + 1, bytes: self.load.bytes + len };
        if self.open.len() + Pack::PREFIX + len > piece_bytes {
            self.seal_open();
        }
        if Pack::PREFIX + len <= piece_bytes {
            Pack::put(&mut self.open, &message);
            self.open_load.messages += 1;
            self.open_load.bytes += len;
            return;
        }
        let mut rest = message.clone();
        while rest.len() > piece_bytes {
            let bytes = rest.split_to(piece_bytes);
            self.seal(Piece::Fragment { bytes, last: false }, Load::default(), None);
        }
        let load = Load { messages: 1, bytes: len };
        self.seal(Piece::Fragment { bytes: rest, last: true }, load, Some(message));
    }

    /// Sends one marker for `count` barriers. No other marker may be under way.
    pub(super) fn push_barriers(&mut self, count: usize) {
        self.seal_open();
        self.seal(Piece::Barrier, Load::default(), None);
        self.barriers = count;
    }

    fn seal_open(&mut self) {
        if !self.open.is_empty() {
            // A copy of the exact size, since the log keeps it for long, and the buffer is reused.
            let pack = Pack(Bytes::copy_from_slice(&self.open));
            self.open.clear();
            let load = std::mem::take(&mut self.open_load);
            self.seal(Piece::Pack(pack), load, None);
        }
    }

    fn seal(&mut self, piece: Piece, load: Load, large: Option<Bytes>) {
        let offset = self.offset;
        self.offset += piece.len() as u64;
        self.sealed.push_back(Sealed { piece, offset, load, large });
    }

    /// The next batch for the leader, unless `window` bytes are on their way to it.
    pub(super) fn next_batch(&mut self, window: u64) -> Option<Batch> {
        if self.sent == self.first + self.sealed.len() as u64 {
            self.seal_open();
        }
        let next = self.sealed.get((self.sent - self.first) as usize)?;
        let oldest = &self.sealed[(self.taken - self.first) as usize];
        if next.offset - oldest.offset >= window {
            return None;
        }
        let (number, piece) = (self.sent, next.piece.clone());
        self.sent += 1;
        Some(Batch { sender: self.sender, epoch: self.epoch, run: self.run, number, piece })
    }

    /// Notes that the leader has the first `count` batches.
    pub(super) fn set_taken(&mut self, count: u64) {
        self.taken = self.taken.max(count.min(self.first + self.sealed.len() as u64));
        self.sent = self.sent.max(self.taken);
    }

    /// Goes back to a batch that the leader has not taken in a whole heartbeat.
    pub(super) fn handle_beat(&mut self) {
        let (taken, sent) = self.at_beat;
        if self.taken == taken && taken < sent {
            self.sent = self.taken;
        }
        self.at_beat = (self.taken, self.sent);
    }

    /// Starts over for a new leader, whose log may lack whatever has not come back.
    pub(super) fn rewind(&mut self) {
        (self.taken, self.sent, self.at_beat) = (self.first, self.first, (0, 0));
    }

    /// Takes the oldest piece out of the buffer.
    pub(super) fn pop(&mut self) -> Option<Sealed> {
        if self.sealed.is_empty() {
            self.seal_open();
        }
        let sealed = self.sealed.pop_front()?;
        self.load.messages -= sealed.load.messages;
        self.load.bytes -= sealed.load.bytes;
        self.first += 1;
        self.set_taken(self.first);
        Some(sealed)
    }
}
