//! Says which position a [`StoredMachine`] holds, and of whose log.
//!
//! A position means something only in the log that it was read from. So a bookmark names the member's
//! incarnation, which lasts exactly as long as its data directory. Under any other, the machine's
//! state is *void*: it may be of another group, and only a snapshot can replace it.
//!
//! A state is void too if this code would not have reached it: it is of a version that the code does not
//! have, or was built with other commands skipped. The log then decides whether the member can start.

use std::{collections::BTreeSet, sync::Arc};

use bytes::BytesMut;
use ordercast_protocol::Incarnation;

use crate::{
    CodecError, Machine, StoredMachine, codec::compact, error::Stop, snapshot, state::State,
};

/// The first byte of a bookmark. One that is void has no other.
const FORMAT: u8 = 1;
/// At most about this much is applied again after a crash, unless bookmarks are large.
const UNSAVED_BYTES: usize = 1 << 20;
/// What a message counts for besides its bytes.
const OVERHEAD: usize = 64;

/// What a machine's store held at the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Saved {
    /// Nothing has been applied to it.
    Nothing,
    /// It holds the log of this incarnation, up to this position.
    Position(Incarnation, u64),
    /// A restore did not finish, or this code would not have reached that state.
    Void,
}

pub(crate) struct Bookmarks<M> {
    save: fn(&mut M, &[u8]),
    pub(crate) saved: Saved,
    incarnation: Incarnation,
    skipped: Arc<BTreeSet<u64>>,
    pub(crate) is_void: bool,
    unsaved_bytes: usize,
    last_size: usize,
}

impl<M: Machine> Bookmarks<M> {
    /// Also gives the replica's own state, as of the bookmark.
    pub(crate) fn of(
        machine: &M,
        skipped: Arc<BTreeSet<u64>>,
    ) -> Result<(Self, Option<State>), Stop>
    where
        M: StoredMachine,
    {
        let (saved, state) = match machine.bookmark().as_deref() {
            None => (Saved::Nothing, None),
            Some([FORMAT]) => (Saved::Void, None),
            Some([FORMAT, rest @ ..]) => Self::read(rest, &skipped)?,
            Some(_) => {
                return Err(
                    CodecError::custom("the bookmark is damaged, or of a later release").into()
                );
            }
        };
        let (incarnation, is_void) = (Incarnation(0), saved != Saved::Nothing);
        Ok((
            Self {
                save: M::save,
                saved,
                incarnation,
                skipped,
                is_void,
                unsaved_bytes: 0,
                last_size: 0,
            },
            state,
        ))
    }

    fn read(bytes: &[u8], skipped: &BTreeSet<u64>) -> Result<(Saved, Option<State>), Stop> {
        let ((incarnation, position), head) =
            postcard::take_from_bytes(bytes).map_err(CodecError::custom)?;
        let (state, rest) = match snapshot::read_head::<M>(position, head) {
            Err(Stop::Incompatible(_)) => return Ok((Saved::Void, None)),
            read => read?,
        };
        let passed_over: BTreeSet<u64> = match rest {
            [] => BTreeSet::new(),
            list => postcard::from_bytes(list).map_err(CodecError::custom)?,
        };
        Ok(match skipped.range(..=position).eq(passed_over.range(..=position)) {
            true => (Saved::Position(incarnation, position), Some(state)),
            false => (Saved::Void, None),
        })
    }

    pub(crate) fn bind(&mut self, incarnation: Incarnation) {
        self.incarnation = incarnation;
        self.is_void &= !matches!(self.saved, Saved::Position(it, _) if it == incarnation);
    }

    /// Whether no bookmark has ever been stored.
    pub(crate) fn is_blank(&self) -> bool {
        self.saved == Saved::Nothing && self.last_size == 0
    }

    /// Counts a message, and says whether it is time to save.
    pub(crate) fn count(&mut self, bytes: usize) -> bool {
        self.unsaved_bytes += bytes + OVERHEAD;
        self.unsaved_bytes >= UNSAVED_BYTES.max(2 * self.last_size)
    }

    pub(crate) fn save_void(&mut self, machine: &mut M) {
        self.is_void = true;
        (self.save)(machine, &[FORMAT]);
    }

    pub(crate) fn save(&mut self, machine: &mut M, state: &State) {
        let mut bookmark = BytesMut::new();
        let start = (FORMAT, self.incarnation, state.position);
        compact::encode(&start, &mut bookmark).expect("numbers can be encoded");
        bookmark.unsplit(snapshot::head::<M>(state));
        if !self.skipped.is_empty() {
            compact::encode(&*self.skipped, &mut bookmark).expect("numbers can be encoded");
        }
        (self.save)(machine, &bookmark);
        (self.is_void, self.unsaved_bytes, self.last_size) = (false, 0, bookmark.len());
    }
}
