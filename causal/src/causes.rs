//! The direct causes of a message: how they are chosen, and how they travel.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use ordercast_protocol::{MemberId, Seat};
use serde::{Deserialize, Serialize, Serializer};

/// A member, and the number of one of its messages.
pub(crate) type Cause = (MemberId, u64);

/// The most lists that are kept for reuse, which is one for each message in a default send buffer.
const MAX_LISTS: usize = 4096;

/// A list that takes one word in a message, and that the copies for all peers share.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(from = "Vec<Cause>")]
pub(crate) struct Causes(Option<Arc<Vec<Cause>>>);

impl From<Vec<Cause>> for Causes {
    fn from(causes: Vec<Cause>) -> Self {
        Self((!causes.is_empty()).then(|| causes.into()))
    }
}

impl Deref for Causes {
    type Target = [Cause];

    #[inline]
    fn deref(&self) -> &[Cause] {
        self.0.as_ref().map_or(&[], |causes| causes)
    }
}

impl Serialize for Causes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self[..].serialize(serializer)
    }
}

/// The delivered messages that the next own message must name.
#[derive(Debug, Clone, Eq)]
pub(crate) struct Unnamed {
    /// By member: its latest delivered message, unless that needs no naming.
    latest: Vec<Option<u64>>,
    /// How many of those there are.
    count: usize,
    /// The lists of recent own messages, oldest first, for reuse once those are gone.
    lists: VecDeque<Arc<Vec<Cause>>>,
}

impl Unnamed {
    pub(crate) fn new(seat: Seat) -> Self {
        Self { latest: vec![None; seat.size()], count: 0, lists: VecDeque::new() }
    }

    /// Notes another member's message, which stands in for its own causes from here on.
    #[inline]
    pub(crate) fn add(&mut self, (sender, seq): Cause, its_causes: &[Cause]) {
        for &(member, seq) in its_causes {
            let named = self.latest[member.index()].take_if(|latest| *latest == seq);
            self.count -= usize::from(named.is_some());
        }
        self.count += usize::from(self.latest[sender.index()].replace(seq).is_none());
    }

    /// The causes of the next own message.
    #[inline]
    pub(crate) fn take(&mut self) -> Causes {
        Causes((std::mem::take(&mut self.count) > 0).then(|| self.list()))
    }

    fn list(&mut self) -> Arc<Vec<Cause>> {
        let is_full = self.lists.len() == MAX_LISTS;
        let oldest = self.lists.pop_front_if(|list| is_full || Arc::strong_count(list) == 1);
        let mut list = oldest.unwrap_or_default();
        let causes = Arc::make_mut(&mut list);
        causes.clear();
        let latest = self.latest.iter_mut().zip(0..);
        causes.extend(latest.filter_map(|(seq, member)| Some((MemberId(member), seq.take()?))));
        self.lists.push_back(list.clone());
        list
    }
}

/// Lists kept for reuse are no part of the state that a model checker tells apart.
impl PartialEq for Unnamed {
    fn eq(&self, other: &Self) -> bool {
        self.latest == other.latest
    }
}

impl Hash for Unnamed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.latest.hash(state);
    }
}
