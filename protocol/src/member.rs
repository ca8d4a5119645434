use alloc::{string::String, sync::Arc, vec::Vec};
use core::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

/// The most members an ordered group can have.
pub const MAX_MEMBERS: usize = 256;

/// A member's index in a fixed group or a view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct MemberId(pub u16);

impl MemberId {
    /// The index, for use with slices.
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "member {}", self.0)
    }
}

/// One member's place in a fixed group: its own index, and how many members there are.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Seat {
    me: MemberId,
    members: u16,
}

/// A seat that no group has.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("no seat {index} among {members}: a group has 1 to {MAX_MEMBERS} seats, counted from 0")]
pub struct InvalidSeat {
    index: usize,
    members: usize,
}

impl Seat {
    /// Seat `index` of `members`.
    ///
    /// # Errors
    /// `index` is not below `members`, or `members` is over [`MAX_MEMBERS`].
    pub fn new(index: usize, members: usize) -> Result<Self, InvalidSeat> {
        if index < members && members <= MAX_MEMBERS {
            Ok(Self { me: MemberId(index as u16), members: members as u16 })
        } else {
            Err(InvalidSeat { index, members })
        }
    }

    /// Every seat of a group, in order.
    ///
    /// # Panics
    /// If `members` is over [`MAX_MEMBERS`].
    pub fn all(members: usize) -> impl Iterator<Item = Self> {
        assert!(members <= MAX_MEMBERS, "a group has at most {MAX_MEMBERS} members");
        let members = members as u16;
        (0..members).map(move |me| Self { me: MemberId(me), members })
    }

    /// This member.
    pub const fn me(self) -> MemberId {
        self.me
    }

    /// How many members the group has.
    pub const fn size(self) -> usize {
        self.members as usize
    }

    /// Whether the group has such a member.
    pub const fn contains(self, member: MemberId) -> bool {
        member.0 < self.members
    }

    /// Every member, this one included.
    pub fn members(self) -> impl Iterator<Item = MemberId> + Clone {
        (0..self.members).map(MemberId)
    }

    /// Every member but this one.
    pub fn others(self) -> impl Iterator<Item = MemberId> + Clone {
        self.members().filter(move |&member| member != self.me)
    }
}

/// What people call a member. It is unique in its group, outlives restarts, and is cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(Arc<str>);

/// Text that cannot be a [`Name`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidName {
    /// It is empty, or over [`Name::MAX_BYTES`].
    #[error("a name takes 1 to {max} bytes, not {0}", max = Name::MAX_BYTES)]
    Length(usize),
    /// It holds white space, a control character or `=`.
    #[error("a name cannot contain {0:?}")]
    Character(char),
}

impl Name {
    /// The longest name, in bytes of UTF-8.
    pub const MAX_BYTES: usize = 64;

    /// The name as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        if !(1..=Self::MAX_BYTES).contains(&text.len()) {
            return Err(InvalidName::Length(text.len()));
        }
        // These would make `NAME=ADDR` lists and log lines ambiguous.
        match text.chars().find(|&c| c.is_whitespace() || c.is_control() || c == '=') {
            Some(c) => Err(InvalidName::Character(c)),
            None => Ok(Self(text.into())),
        }
    }
}

impl TryFrom<String> for Name {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(
            Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
        )]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

random_id! {
    /// Tells apart the lives of one name. It is drawn at random whenever a member's state is lost.
    Incarnation
}
random_id! {
    /// Drawn at random at every start or rejoin, so that message numbers are never reused.
    RunId
}
random_id! {
    /// Made when a group is founded. Groups with different ids never merge, and when two meet,
    /// [the lower prevails](crate::standing).
    GroupId
}

impl Incarnation {
    /// The upper 24 bits of an incarnation that keeps a machine.
    const MACHINE_MARK: u64 = 0xf79e4d << 40;
    const RANDOM_BITS: u64 = u64::MAX >> 24;

    /// For a member that keeps a versioned state machine. Every view then shows that the other
    /// replicas must wait for its word, however long it takes to start.
    pub fn of_machine(random: u64) -> Self {
        Self(Self::MACHINE_MARK | random & Self::RANDOM_BITS)
    }

    /// Whether it was made by [`of_machine`](Self::of_machine).
    pub fn keeps_machine(self) -> bool {
        self == Self::of_machine(self.0)
    }

    /// The next life of the same process.
    #[must_use]
    pub fn successor(self, random: u64) -> Self {
        if self.keeps_machine() { Self::of_machine(random) } else { Self(random) }
    }
}

impl GroupId {
    /// The id of a group that is founded when the calendar shows `since_1970`.
    ///
    /// From the top it has 7 ones, 33 bits of seconds, and 24 of `random`. The ones make it all but
    /// certain that a group whose id is wholly random, as those of version 0.1.0 are, counts as older.
    pub fn founded_at(since_1970: Duration, random: u64) -> Self {
        let seconds = since_1970.as_secs().min((1 << 33) - 1);
        Self(0x7f << 57 | seconds << 24 | random & 0xff_ffff)
    }

    /// The id of a group that is restored from a backup, which marks it as
    /// [nobody's rival](crate::standing::Standing::is_rival_of).
    ///
    /// From the top it has 21 ones, and 43 bits of `random`. No group that is founded before the
    /// year 2240 has the first 20, and the last leaves room for 2,048 recoveries to keep them.
    pub fn restored(random: u64) -> Self {
        Self(u64::MAX << 43 | random)
    }

    pub(crate) fn is_restored(self) -> bool {
        self.0.leading_ones() >= 20
    }

    /// The id of a group that is recovered from this one: lower, by up to 32 bits of `random`.
    #[must_use]
    pub fn recovered(self, random: u64) -> Self {
        Self(self.0.wrapping_sub(1 + (random & 0xffff_ffff) % self.0.max(1)))
    }
}

/// One incarnation of a name, and where to reach it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// What people call it.
    pub name: Name,
    /// Which life of that name this is.
    pub incarnation: Incarnation,
    /// Where it listens. Layers pass this on, and only the driver reads it.
    pub address: Arc<str>,
}

impl Member {
    /// Describes a member.
    pub fn new(name: Name, incarnation: Incarnation, address: impl Into<Arc<str>>) -> Self {
        Self { name, incarnation, address: address.into() }
    }
}

/// A sender, from one start or rejoin to the next. Its messages count from 1.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Run {
    /// The member.
    pub name: Name,
    /// Which of its runs.
    pub id: RunId,
}

/// The agreed membership of a group.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct View {
    /// Counts the group's views from 1.
    pub id: u64,
    /// The members, oldest first, and founders by name.
    pub members: Vec<Member>,
    /// Under consensus, those that deliver and send but have no vote. They are not among `members`.
    /// The serialized form of a view is fixed, and leaves them out.
    #[serde(skip)]
    pub observers: Vec<Member>,
}

impl View {
    /// Describes a view.
    pub fn new(id: u64, members: Vec<Member>) -> Self {
        Self { id, members, observers: Vec::new() }
    }

    /// Sets [`observers`](Self::observers).
    #[must_use]
    pub fn with_observers(self, observers: Vec<Member>) -> Self {
        Self { observers, ..self }
    }

    /// The member or observer called `name`.
    pub fn find(&self, name: &Name) -> Option<&Member> {
        self.members.iter().chain(&self.observers).find(|member| member.name == *name)
    }
}

/// As in `view 4: a, b, c; observers: d`.
impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "view {}", self.id)?;
        for (first, members) in [(": ", &self.members), ("; observers: ", &self.observers)] {
            let mut separated = [first].into_iter().chain(core::iter::repeat(", ")).zip(members);
            separated
                .try_for_each(|(separator, member)| write!(f, "{separator}{}", member.name))?;
        }
        Ok(())
    }
}
