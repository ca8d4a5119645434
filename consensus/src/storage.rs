//! What a durable member asks of its storage, and how it starts from what is there.
//!
//! Storage holds three things, all opaque to it: a small state record, a snapshot, and the entries
//! after the snapshot, by index.

use std::collections::BTreeMap;

use bytes::Bytes;
use ordercast_protocol::{Event, GroupId, Member, Run, Storage, View, founding::Origin};
use serde::{Deserialize, Serialize};

use crate::{
    Consensus,
    ledger::{Ledger, Snapshot},
    log::{Body, Entry, LIMIT, Log, Point},
    roster::{Key, Roster, Voter},
};

/// The version of the encoding of all three. It is the first byte of the state record.
const FORMAT: u8 = 1;

/// What [`Consensus`] asks of storage. It is exhaustive, since storage can skip no request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Request {
    /// Answered with [`Response::Written`].
    Write(Write),
    /// Answered with [`Response::Entries`]: the stored entries among `indices`, in order, ending
    /// with the one that brings their size to `bytes`.
    Read {
        /// Which entries.
        indices: std::ops::RangeInclusive<u64>,
        /// How much is enough.
        bytes: usize,
    },
}

/// A change to apply whole or not at all, in the order of the fields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Write {
    /// Replaces the state record.
    pub state: Bytes,
    /// Replaces the snapshot, and deletes the entries up to and including this index.
    pub snapshot: Option<(u64, Bytes)>,
    /// Deletes the entries after this index.
    pub keep: u64,
    /// Adds these entries, from index `keep + 1` on.
    pub entries: Vec<Bytes>,
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Response {
    /// The write, and all before it, are durable.
    Written,
    /// The entries that were read, exactly as they were written.
    Entries(Vec<Bytes>),
}

/// Stored bytes that this version did not write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidStored {
    /// They have another format.
    #[error("the log has format {0}, and this version reads only format {FORMAT}")]
    Format(u8),
    /// They do not decode, or do not fit together.
    #[error("{0} is damaged")]
    Damaged(&'static str),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) group: Option<GroupId>,
    pub(crate) starts: u64,
    pub(crate) term: u64,
    pub(crate) vote: Option<Key>,
    /// May lag behind. It lets a restarted member deliver before it hears a leader.
    pub(crate) commit: u64,
    #[serde(skip)]
    pub(crate) notes: Notes,
}

/// What follows the state record, unless it is the default. A reader of the record alone skips it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    pub(crate) origin: Origin,
    /// The group has shown that this storage lacks what its member once said.
    pub(crate) is_old_copy: bool,
}

impl State {
    pub(crate) fn encode(&self) -> Bytes {
        match self.notes == Notes::default() {
            true => encode(&(FORMAT, self)).into(),
            false => encode(&(FORMAT, self, &self.notes)).into(),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        match postcard::take_from_bytes(bytes).ok()? {
            (state, []) => Some(state),
            (state, notes) => Some(Self { notes: postcard::from_bytes(notes).ok()?, ..state }),
        }
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("every sequence has a known length")
}

impl Entry {
    pub(crate) fn encode(&self) -> Bytes {
        let room = Vec::with_capacity(self.body.weight() as usize);
        postcard::to_extend(self, room).expect("every sequence has a known length").into()
    }
}

/// What a member starts from. The default is empty storage.
#[derive(Debug, Clone)]
pub struct Stored {
    pub(crate) state: State,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) log: Log,
    /// The positions of the last committed message, and of the last of all.
    positions: (u64, u64),
}

impl Default for Stored {
    fn default() -> Self {
        let log = Log::new(Point::default(), Roster::default());
        Self { state: State::default(), snapshot: None, log, positions: (0, 0) }
    }
}

impl Stored {
    /// Checks and takes in the last state record, the last snapshot, and every entry in order.
    /// Only uncommitted entries stay in memory.
    ///
    /// # Errors
    /// They have another format, or are damaged.
    pub fn load(
        state: &[u8],
        snapshot: Option<Bytes>,
        entries: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<Self, InvalidStored> {
        Self::load_showing(state, snapshot, entries, |_| ())
    }

    /// Like [`load`](Self::load), and shows `preview` the snapshot and the committed messages, as
    /// the events in which the application will get them.
    ///
    /// # Errors
    /// As for `load`.
    pub fn load_showing(
        state: &[u8],
        snapshot: Option<Bytes>,
        entries: impl IntoIterator<Item = impl AsRef<[u8]>>,
        mut preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Self, InvalidStored> {
        use InvalidStored::{Damaged, Format};
        let state: State = match state.split_first() {
            Some((&FORMAT, state)) => State::decode(state),
            Some((&format, _)) => return Err(Format(format)),
            None => None,
        }
        .filter(|state: &State| state.term < LIMIT && state.starts < LIMIT)
        .ok_or(Damaged("the state record"))?;
        let mut stored = Self { state, ..Self::default() };
        let mut ledger = Ledger::default();
        if let Some(bytes) = snapshot {
            let state;
            (ledger, state) = Snapshot::open(&bytes).ok_or(Damaged("the snapshot"))?;
            let is_empty = state.is_empty();
            if ledger.at.index > 0 || !is_empty {
                preview(Event::Snapshot { position: Some(ledger.position), state });
            }
            stored.positions = (ledger.position, ledger.position);
            stored.snapshot = Some(Snapshot { at: ledger.at, is_empty, bytes });
            stored.log = Log::new(ledger.at, ledger.roster.clone());
        }
        let Self { state, snapshot, log, positions } = &mut stored;
        for bytes in entries {
            let last = log.last();
            let fits =
                |entry: &Entry| entry.body.may_follow(last) && entry.at == last.then(&entry.body);
            let entry = postcard::from_bytes(bytes.as_ref()).ok().filter(fits);
            let Entry { at, body } = entry.ok_or(Damaged("an entry of the log"))?;
            match &body {
                Body::Term(_) => {}
                Body::Roster(roster) => ledger.set_roster(Roster::clone(roster)),
                Body::Batch(batch) => {
                    let committed =
                        ledger.apply(batch.clone()).filter(|_| at.index <= state.commit);
                    committed.into_iter().flatten().map(Event::Deliver).for_each(&mut preview);
                }
            }
            let committed = if at.index <= state.commit { ledger.position } else { positions.0 };
            *positions = (committed, ledger.position);
            log.push(body);
            log.commit_through(state.commit.min(last.index + 1));
            log.evict(u64::MAX, 0);
        }
        let whole = log.commit().index == state.commit
            && log.last().term <= state.term
            && if snapshot.is_some() { state.group.is_some() } else { log.last().index == 0 };
        whole.then_some(stored).ok_or(Damaged("the end of the log"))
    }

    /// The latest membership in the log, unless this member never entered a group.
    pub fn view(&self) -> Option<View> {
        self.snapshot.as_ref().map(|_| self.log.roster().to_view())
    }

    /// The position of the last message that is known to be committed.
    pub fn committed(&self) -> u64 {
        self.positions.0
    }

    /// The position that the last message in the log would have.
    pub fn last(&self) -> u64 {
        self.positions.1
    }

    /// The term of the last entry. Of the survivors of one group, the one with the highest pair of
    /// this and [`last_index`](Self::last_index) holds the most, as in an election.
    pub fn last_term(&self) -> u64 {
        self.log.last().term
    }

    /// The index of the last entry, which counts batches and changes of leader and of members.
    pub fn last_index(&self) -> u64 {
        self.log.last().index
    }

    /// The group that this member is in, or was joining.
    pub fn group(&self) -> Option<GroupId> {
        self.state.group
    }

    /// The write that commits the whole log, and makes `me` the only member of a new `group`, or
    /// `None` if this member never entered a group. What the old group committed without this
    /// member is lost. Make `group` with [`GroupId::recovered`], so that it prevails over the old.
    pub fn recover(&self, me: &Member, group: GroupId) -> Option<Write> {
        let view = self.view()?.id + 1;
        let term = self.state.term + 1;
        let voters = vec![Voter { member: me.clone(), since: view }];
        let roster = Box::new(Roster { view, voters, ..Roster::default() });
        let mut at = self.log.last();
        let entries = [Body::Term(term), Body::Roster(roster)].map(|body| {
            at = at.then(&body);
            Entry { at, body }.encode()
        });
        let (group, vote) = (Some(group), Some(Key::of(me)));
        let origin = Origin::new(self.state.notes.origin.founders.clone(), self.state.group);
        let notes = Notes { origin, is_old_copy: false };
        let state = State { group, term, vote, commit: at.index, notes, ..self.state }.encode();
        Some(Write { state, snapshot: None, keep: self.log.last().index, entries: entries.into() })
    }
}

/// Storage in memory, for simulations, and the model of what real storage must do.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryStorage {
    state: Option<Bytes>,
    snapshot: Option<Bytes>,
    entries: BTreeMap<u64, Bytes>,
}

impl MemoryStorage {
    /// What a member would start from.
    ///
    /// # Errors
    /// The writes were not those of one member, in order.
    pub fn load(&self) -> Result<Stored, InvalidStored> {
        let Some(state) = &self.state else { return Ok(Stored::default()) };
        Stored::load(state, self.snapshot.clone(), self.entries.values())
    }
}

impl Storage<Consensus> for MemoryStorage {
    fn serve(&mut self, request: Request) -> Response {
        match request {
            Request::Write(Write { state, snapshot, keep, entries }) => {
                self.state = Some(state);
                if let Some((index, snapshot)) = snapshot {
                    self.snapshot = Some(snapshot);
                    self.entries = self.entries.split_off(&(index + 1));
                }
                self.entries.split_off(&(keep + 1));
                self.entries.extend((keep + 1..).zip(entries));
                Response::Written
            }
            Request::Read { indices, bytes } => {
                let mut size = 0;
                let entries = self.entries.range(indices).map(|(_, entry)| entry.clone());
                let wanted = |entry: &Bytes| {
                    size += entry.len();
                    size - entry.len() < bytes
                };
                Response::Entries(entries.take_while(wanted).collect())
            }
        }
    }
}
