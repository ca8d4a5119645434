//! One run's messages: cut into numbered batches, sent within a window, and repeated after loss.

use std::{cmp::Ordering, collections::VecDeque, ops::Range, time::Duration};

use bytes::Bytes;
use ordercast_protocol::{Framed, RunId, Time, keys::MessageKey};

use crate::{
    context::Context,
    log::{Batch, Epoch, Key, Pack, Piece},
};

/// The longest wait before a repair, in heartbeats.
const LONGEST_WAIT: u32 = 16;
/// A buffer that grows takes one more message for each so many bytes.
const SMALL_MESSAGE_BYTES: usize = 128;

/// One run's stream. Invariant: `first <= taken <= sent <= first + sealed.len()`.
#[derive(Debug, Clone)]
pub(super) struct Proposer {
    sender: Key,
    epoch: Epoch,
    run: RunId,
    /// The pack that still takes messages. It is sealed when it is full or can be sent.
    open: Vec<u8>,
    open_load: Load,
    /// A pack holds messages of one kind.
    is_open_keyed: bool,
    sealed: VecDeque<Sealed>,
    /// The weight of all pieces sealed so far.
    offset: u64,
    first: u64,
    taken: u64,
    sent: u64,
    /// How many bytes may be on their way, until that reaches the window. Under a new leader it
    /// starts small and grows with what the leader takes, since all members start over at once.
    allowance: u64,
    repair: Repair,
    load: Load,
}

/// Sends batches again when the leader has taken none for a while.
///
/// They may only be queued on a slow link, where repeats would crowd out new ones. So the wait
/// follows the pace at which the leader has been taking them, and at first only one is repeated.
#[derive(Debug, Clone, Default)]
struct Repair {
    /// What the leader had taken when the present wait began, and when that was.
    waiting: Option<(u64, Time)>,
    wait: Duration,
    /// The batches to send again, and where the last repair ended, with its length.
    due: Range<u64>,
    last: (u64, u64),
}

/// An amount of own messages that have not come back.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Load {
    pub(crate) messages: usize,
    pub(crate) bytes: usize,
}

impl Load {
    pub(super) fn of(messages: &Framed) -> Self {
        let bytes = messages.bytes().len() - messages.len() * Pack::PREFIX;
        Self { messages: messages.len(), bytes }
    }

    fn plus(self, more: Self) -> Self {
        Self { messages: self.messages + more.messages, bytes: self.bytes + more.bytes }
    }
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

    pub(super) fn bytes(&self) -> usize {
        self.piece.len()
    }

    /// The messages that end in this piece.
    pub(super) fn into_messages(self) -> impl Iterator<Item = Bytes> {
        let key_bytes = if self.piece.is_keyed() { MessageKey::BYTES } else { 0 };
        let pack = match self.piece {
            Piece::Pack(pack) | Piece::KeyedPack(pack) => pack,
            _ => Pack::default(),
        };
        pack.chain(self.large).map(move |message| message.slice(key_bytes..))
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
            is_open_keyed: false,
            sealed: VecDeque::new(),
            offset: 0,
            first: 0,
            taken: 0,
            sent: 0,
            allowance: u64::MAX,
            repair: Repair::default(),
            load: Load::default(),
        }
    }

    /// The number of the oldest batch that has not come back.
    pub(super) fn first(&self) -> u64 {
        self.first
    }

    /// The number that follows the last batch, counting the pack that is still open.
    pub(super) fn end(&self) -> u64 {
        self.first + self.sealed.len() as u64 + u64::from(!self.open.is_empty())
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.epoch
    }

    pub(super) fn run(&self) -> RunId {
        self.run
    }

    pub(super) fn load(&self) -> Load {
        self.load
    }

    #[inline]
    pub(super) fn has_room(&self, more: Load, cx: &Context) -> bool {
        let (Load { messages, bytes }, growth) = (self.load.plus(more), cx.flow.buffer_growth());
        self.load.messages == 0
            || messages <= cx.config.buffer_messages.saturating_add(growth / SMALL_MESSAGE_BYTES)
                && bytes <= cx.config.buffer_bytes.saturating_add(growth)
    }

    /// `messages` must have short lengths, and fit a piece.
    pub(super) fn push_framed(&mut self, messages: &Framed, piece_bytes: usize) {
        let (load, bytes) = (Load::of(messages), messages.bytes());
        let is_copied = bytes.len() < Framed::WORTH_SHARING;
        self.load = self.load.plus(load);
        if !is_copied || self.open.len() + bytes.len() > piece_bytes || self.is_open_keyed {
            self.seal_open();
            self.is_open_keyed = false;
        }
        if is_copied {
            self.open.extend_from_slice(bytes);
            self.open_load = self.open_load.plus(load);
        } else {
            self.seal(Piece::Pack(Pack::sharing(messages)), load, None);
        }
    }

    /// `is_keyed` says that `message` has its key in front.
    pub(super) fn push(&mut self, message: Bytes, is_keyed: bool, piece_bytes: usize) {
        let len = message.len();
        self.load = self.load.plus(Load { messages: 1, bytes: len });
        if self.open.len() + Pack::PREFIX + len > piece_bytes || self.is_open_keyed != is_keyed {
            self.seal_open();
            self.is_open_keyed = is_keyed;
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
        let end = match is_keyed {
            true => Piece::KeyedEnd(rest),
            false => Piece::Fragment { bytes: rest, last: true },
        };
        self.seal(end, load, Some(message));
    }

    /// Puts a barrier's marker after all messages so far.
    pub(super) fn push_marker(&mut self) {
        self.seal_open();
        self.seal(Piece::Barrier, Load::default(), None);
    }

    fn seal_open(&mut self) {
        if !self.open.is_empty() {
            // A copy of the exact size, since the log keeps it for long, and the buffer is reused.
            let pack = Pack::new(Bytes::copy_from_slice(&self.open));
            self.open.clear();
            let load = std::mem::take(&mut self.open_load);
            let piece = if self.is_open_keyed { Piece::KeyedPack(pack) } else { Piece::Pack(pack) };
            self.seal(piece, load, None);
        }
    }

    fn seal(&mut self, piece: Piece, load: Load, large: Option<Bytes>) {
        let offset = self.offset;
        self.offset += piece.len() as u64;
        self.sealed.push_back(Sealed { piece, offset, load, large });
    }

    /// The next batch for the leader, unless `window` bytes are on their way to it.
    pub(super) fn next_batch(&mut self, window: u64) -> Option<Batch> {
        self.repair.due.start = self.repair.due.start.max(self.taken);
        let number = self.repair.due.next().or_else(|| self.next_unsent(window))?;
        let piece = self.sealed[(number - self.first) as usize].piece.clone();
        Some(Batch { sender: self.sender, epoch: self.epoch, run: self.run, number, piece })
    }

    fn next_unsent(&mut self, window: u64) -> Option<u64> {
        if self.sent == self.first + self.sealed.len() as u64 {
            self.seal_open();
        }
        self.sealed.get((self.sent - self.first) as usize)?;
        if self.offset_of(self.sent) - self.offset_of(self.taken) >= window.min(self.allowance) {
            return None;
        }
        self.sent += 1;
        Some(self.sent - 1)
    }

    /// The weight of the pieces before the batch with this number.
    fn offset_of(&self, number: u64) -> u64 {
        self.sealed.get((number - self.first) as usize).map_or(self.offset, |it| it.offset)
    }

    /// Notes that the leader has the first `count` batches.
    pub(super) fn set_taken(&mut self, count: u64) {
        let before = self.offset_of(self.taken.max(self.first));
        self.taken = self.taken.max(count.min(self.first + self.sealed.len() as u64));
        self.sent = self.sent.max(self.taken);
        self.allowance = self.allowance.saturating_add(self.offset_of(self.taken) - before);
    }

    /// Looks for loss. Call it whenever the leader has said what it has taken.
    pub(super) fn check_progress(&mut self, now: Time, heartbeat: Duration) {
        let Repair { waiting, wait, due, last } = &mut self.repair;
        let (taken, since) = *waiting.get_or_insert((self.taken, now));
        let (waited, longest) = (now.since(since), heartbeat * LONGEST_WAIT);
        if taken < self.taken {
            // Progress after a repair says nothing about the pace of the link.
            let pace = if self.taken > last.0 { waited * 2 } else { Duration::ZERO };
            *wait = (*wait * 3 / 4).max(pace).min(longest);
        } else if taken < self.sent && waited >= heartbeat.max(*wait) {
            // If the leader took just what was repeated, the rest was lost too.
            let length = match taken.cmp(&last.0) {
                Ordering::Equal => last.1.saturating_mul(8).max(1),
                Ordering::Less => last.1,
                Ordering::Greater => 1,
            };
            *wait = if taken < last.0 { (waited * 2).min(longest) } else { *wait };
            *due = taken..self.sent.min(taken.saturating_add(length));
            *last = (due.end, due.end - taken);
        } else if taken < self.sent {
            return;
        }
        *waiting = (self.taken < self.sent).then_some((self.taken, now));
    }

    /// Sends again all that the leader has not taken, since the link to it has been broken.
    pub(super) fn resend(&mut self) {
        (self.sent, self.repair) = (self.taken, Repair::default());
    }

    /// Starts over for a new leader, whose log may lack whatever has not come back.
    pub(super) fn rewind(&mut self, piece_bytes: usize) {
        (self.taken, self.allowance) = (self.first, piece_bytes as u64);
        self.resend();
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
