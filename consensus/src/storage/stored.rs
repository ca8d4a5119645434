//! How a member starts from what is in its storage.

use bytes::Bytes;
use ordercast_protocol::{Event, GroupId, Level, Member, Run, View, founding::Origin, spool::Blob};

use super::{
    record::{FORMAT_WITH_LEVEL, Notes, State, split_level, successor_of},
    request::Write,
    restart_point::RestartPoint,
};
use crate::{
    applied::{AppliedState, Snapshot},
    config::COUNTER_LIMIT,
    log::{Admitted, Body, Configuration, Entry, Key, Log, LogId},
};

/// Stored bytes that this version did not write.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidStored {
    /// They have another format.
    #[error(
        "the log has format {0}, and this version reads only formats up to {FORMAT_WITH_LEVEL}"
    )]
    Format(u8),
    /// They do not decode, or do not fit together.
    #[error("{0} is damaged")]
    Damaged(&'static str),
}

/// What the entries in storage follow on from.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Outset {
    /// That of the last write that had one.
    pub snapshot: Option<Bytes>,
    /// The [state that goes with it](crate::Consensus::spooled_state), if that is kept apart.
    pub spooled: Option<Blob>,
    /// One that is not before the snapshot. The entries up to it are then left out.
    pub restart_point: Option<RestartPoint>,
}

impl Outset {
    /// A snapshot alone.
    pub fn at(snapshot: Option<Bytes>) -> Self {
        Self { snapshot, ..Self::default() }
    }
}

/// What a member starts from. The default is empty storage.
#[derive(Debug, Clone)]
pub struct Stored {
    pub(crate) state: State,
    pub(crate) snapshot: Option<Snapshot>,
    pub(crate) log: Log,
    pub(crate) restart_point: Option<AppliedState>,
    /// The positions of the last committed message, and of the last of all.
    positions: (u64, u64),
    /// The position of the last message within the snapshot.
    base_position: u64,
}

impl Default for Stored {
    fn default() -> Self {
        let log = Log::new(LogId::default(), Configuration::default(), Level::FIRST);
        let (state, snapshot, restart_point, positions, base_position) = Default::default();
        Self { state, snapshot, log, restart_point, positions, base_position }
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
        Self::load_showing(state, Outset::at(snapshot), entries, |_| ())
    }

    /// Like [`load`](Self::load), and shows `preview` the snapshot and the committed messages, as
    /// the events in which the application will get them. With a restart point, it shows only what follows.
    ///
    /// # Errors
    /// As for `load`.
    pub fn load_showing(
        state: &[u8],
        outset: Outset,
        entries: impl IntoIterator<Item = impl AsRef<[u8]>>,
        preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Self, InvalidStored> {
        use InvalidStored::Damaged;
        let (level, state) = split_level(state)?;
        let state = State::decode(state)
            .filter(|state: &State| state.term < COUNTER_LIMIT && state.starts < COUNTER_LIMIT)
            .ok_or(Damaged("the state record"))?;
        let stored = Self::replay(state, outset, entries, preview)?;
        let Self { state, snapshot, log, .. } = &stored;
        let whole = log.commit().index == state.commit
            && log.last().term <= state.term
            && log.level() == level
            && if snapshot.is_some() { state.group.is_some() } else { log.last().index == 0 };
        whole.then_some(stored).ok_or(Damaged("the end of the log"))
    }

    /// Builds the log, and commits as much of it as `state` says.
    pub(super) fn replay(
        state: State,
        Outset { snapshot, spooled, restart_point }: Outset,
        entries: impl IntoIterator<Item = impl AsRef<[u8]>>,
        mut preview: impl FnMut(Event<Bytes, Run>),
    ) -> Result<Self, InvalidStored> {
        use InvalidStored::Damaged;
        let mut stored = Self { state, ..Self::default() };
        let mut applied = AppliedState::default();
        if let Some(bytes) = snapshot {
            let snapshot;
            (snapshot, applied) = Snapshot::open(&bytes, spooled).ok_or(Damaged("the snapshot"))?;
            stored.base_position = applied.position();
            stored.log = Log::new(applied.at(), applied.configuration().clone(), applied.level());
            if let Some(restart_point) = restart_point {
                (stored.log, applied) =
                    restart_point.open(snapshot.at).ok_or(Damaged("a restart point"))?;
                stored.restart_point = Some(applied.clone());
            } else if applied.at().index > 0 || !snapshot.is_empty() {
                preview(snapshot.state.clone().into_event(Some(applied.position())));
            }
            stored.positions = (applied.position(), applied.position());
            stored.snapshot = Some(snapshot);
        }
        let Self { state, log, positions, .. } = &mut stored;
        for bytes in entries {
            let last = log.last();
            let entry = entry_after(last, bytes.as_ref())?;
            let is_committed = entry.at.index <= state.commit;
            let deliveries = applied.apply(entry.clone()).filter(|_| is_committed);
            deliveries.into_iter().flatten().map(Event::Deliver).for_each(&mut preview);
            let committed = if is_committed { applied.position() } else { positions.0 };
            *positions = (committed, applied.position());
            log.push(entry.body);
            log.commit_through(state.commit.min(last.index + 1));
            log.evict(u64::MAX, 0);
        }
        Ok(stored)
    }

    /// The latest membership in the log, unless this member never entered a group.
    pub fn view(&self) -> Option<View> {
        self.snapshot.as_ref().map(|_| self.log.configuration().to_view())
    }

    /// The position of the first message after the snapshot. It is beyond [`last`](Self::last) if
    /// the log has no message.
    pub fn first(&self) -> u64 {
        self.base_position + 1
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

    /// The latest level in the log, committed or not. A member that allows less
    /// [stops](ordercast_protocol::Halt::BelowLevel) as soon as it starts from this.
    pub fn level(&self) -> Level {
        self.log.level()
    }

    /// The group that this member is in, or was joining.
    pub fn group(&self) -> Option<GroupId> {
        self.state.group
    }

    /// The application's state in the snapshot that the log starts from.
    pub fn application_state(&self) -> Option<&Blob> {
        self.snapshot.as_ref().map(|snapshot| &snapshot.state)
    }

    /// The write that commits the whole log, and makes `me` the only member of a new `group`, or
    /// `None` if this member never entered a group. What the old group committed without this
    /// member is lost. Make `group` with [`GroupId::recovered`], so that it prevails over the old.
    pub fn recover(&self, me: &Member, group: GroupId) -> Option<Write> {
        let origin = successor_of(&self.state.notes.origin, self.state.group, self.view()?.members);
        self.go_on_alone(self.state.clone(), me, group, origin)
    }

    /// Ends the log with a new term and a view of `me` alone, and commits all of it.
    pub(super) fn go_on_alone(
        &self,
        state: State,
        me: &Member,
        group: GroupId,
        origin: Origin,
    ) -> Option<Write> {
        let view = self.view()?.id + 1;
        let term = state.term + 1;
        let voters = vec![Admitted { member: me.clone(), since: view }];
        let configuration = Box::new(Configuration { view, voters, ..Configuration::default() });
        let mut at = self.log.last();
        let entries = [Body::Term(term), Body::Configuration(configuration)].map(|body| {
            at = at.then(&body);
            Entry { at, body }.encode()
        });
        let (group, vote) = (Some(group), Some(Key::of(me)));
        let notes = Notes { origin, is_old_copy: false };
        let state = State { group, term, vote, commit: at.index, notes, ..state };
        let state = state.encode(self.level());
        Some(Write { state, snapshot: None, keep: self.log.last().index, entries: entries.into() })
    }
}

/// Decodes a stored entry, which must follow `last`.
pub(crate) fn entry_after(last: LogId, bytes: &[u8]) -> Result<Entry, InvalidStored> {
    let fits = |entry: &Entry| entry.body.may_follow(last) && entry.at == last.then(&entry.body);
    postcard::from_bytes(bytes)
        .ok()
        .filter(fits)
        .ok_or(InvalidStored::Damaged("an entry of the log"))
}
