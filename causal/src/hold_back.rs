use std::collections::{BTreeMap, VecDeque};

use ordercast_clock::{Overflow, VectorClock};
use ordercast_protocol::{MAX_MEMBERS, Payload};
use serde::{Deserialize, Serialize};

use crate::config::Load;

/// A message with its sender's vector clock, ready for any transport.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(bound(deserialize = "A: Deserialize<'de> + Ord + Clone, T: Deserialize<'de>"))]
pub struct Stamped<A: Ord, T> {
    /// Who sent it.
    pub sender: A,
    /// How many messages of each sender it follows, counting itself.
    pub clock: VectorClock<A>,
    /// What was sent.
    pub payload: T,
}

/// A message that a [`HoldBack`] did not take, handed back.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused<M> {
    /// Its sender's window is full. Offer it again once earlier messages are delivered.
    #[error(
        "too many messages of this sender are held back: offer it again after the earlier ones"
    )]
    Full(M),
    /// It comes from one sender more than the limit.
    #[error("the buffer already knows as many senders as its limit allows")]
    TooManySenders(M),
    /// Its clock does not count it, or it claims to be an own message that was never stamped.
    #[error("the message's clock does not count it as a message of its sender")]
    Misstamped(M),
}

/// Causal order over your own transport: stamped messages go in, in any order and however often,
/// and come out once each, causes first. Repairing loss is the transport's job.
///
/// ```
/// use ordercast_causal::HoldBack;
///
/// let [mut a, mut b, mut c] = ["a", "b", "c"].map(HoldBack::new);
/// let question = a.stamp("lunch?")?;
/// b.receive(question.clone())?;
/// b.deliver();
/// let answer = b.stamp("yes")?;
///
/// c.receive(answer)?;
/// assert_eq!(c.deliver(), None);
/// assert_eq!(c.waits_for().collect::<Vec<_>>(), [&"a"]);
/// c.receive(question)?;
/// let heard: Vec<_> = std::iter::from_fn(|| c.deliver()).map(|m| m.payload).collect();
/// assert_eq!(heard, ["lunch?", "yes"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct HoldBack<A: Ord, T> {
    me: A,
    delivered: VectorClock<A>,
    senders: BTreeMap<A, Window<A, T>>,
    /// Senders whose next message is held, and has not been found to lack a cause.
    ready: VecDeque<A>,
    /// The other senders whose next message is held, by the (sender, number) of the cause it lacks.
    waiters: BTreeMap<(A, u64), Vec<A>>,
    window: Load,
    max_senders: usize,
}

#[derive(Debug, Clone)]
struct Window<A: Ord, T> {
    /// The sender's next messages, without gaps.
    next: VecDeque<Stamped<A, T>>,
    /// Those beyond a gap, by number.
    ahead: BTreeMap<u64, Stamped<A, T>>,
    load: Load,
}

impl<A: Ord + Clone, T: Payload> HoldBack<A, T> {
    /// A buffer for the member `me`. A member that restarts needs a new name.
    pub fn new(me: A) -> Self {
        Self {
            me,
            delivered: VectorClock::default(),
            senders: BTreeMap::new(),
            ready: VecDeque::new(),
            waiters: BTreeMap::new(),
            window: Load { messages: 4096, bytes: 16 << 20 },
            max_senders: MAX_MEMBERS,
        }
    }

    /// How much is held of each sender. Its very next message always gets in, so a full window
    /// never keeps out a missing cause. The default is 4,096 messages and 16 MiB.
    #[must_use]
    pub fn window(self, messages: usize, bytes: usize) -> Self {
        Self { window: Load { messages, bytes }, ..self }
    }

    /// How many other senders there may be. The default is 256.
    #[must_use]
    pub fn max_senders(self, senders: usize) -> Self {
        Self { max_senders: senders, ..self }
    }

    /// Stamps an own message, which counts as delivered here at once.
    ///
    /// # Errors
    /// This member has stamped `u64::MAX` messages.
    pub fn stamp(&mut self, payload: T) -> Result<Stamped<A, T>, Overflow> {
        self.count(self.me.clone())?;
        Ok(Stamped { sender: self.me.clone(), clock: self.delivered.clone(), payload })
    }

    /// Takes a message. A repeat, or an echo of an own message, is ignored.
    ///
    /// # Errors
    /// The message was not taken, and the error hands it back.
    pub fn receive(&mut self, message: Stamped<A, T>) -> Result<(), Refused<Stamped<A, T>>> {
        let sender = message.sender.clone();
        let (seq, delivered) = (message.clock.get(&sender), self.delivered.get(&sender));
        if seq == 0 || message.clock.get(&self.me) > self.delivered.get(&self.me) {
            return Err(Refused::Misstamped(message));
        }
        if seq <= delivered {
            return Ok(());
        }
        if self.senders.len() >= self.max_senders && !self.senders.contains_key(&sender) {
            return Err(Refused::TooManySenders(message));
        }
        let empty =
            || Window { next: VecDeque::new(), ahead: BTreeMap::new(), load: Load::default() };
        let window = self.senders.entry(sender.clone()).or_insert_with(empty);
        let held = |window: &Window<A, T>| delivered + window.next.len() as u64;
        if seq <= held(window) || window.ahead.contains_key(&seq) {
            return Ok(());
        }
        if seq - 1 == delivered {
            self.ready.push_back(sender);
        } else if !window.load.admits(message.payload.size(), self.window) {
            return Err(Refused::Full(message));
        }
        window.load.add(Load::one(message.payload.size()));
        if seq - 1 > held(window) {
            window.ahead.insert(seq, message);
            return Ok(());
        }
        window.next.push_back(message);
        while let Some(later) = window.ahead.remove(&(held(window) + 1)) {
            window.next.push_back(later);
        }
        Ok(())
    }

    /// The next message whose causes are all delivered.
    pub fn deliver(&mut self) -> Option<Stamped<A, T>> {
        loop {
            let sender = self.ready.pop_front()?;
            let window = self.senders.get_mut(&sender)?;
            let clock = &window.next.front()?.clock;
            if let Some((member, seq)) = first_lacking(clock, &sender, &self.delivered) {
                self.waiters.entry((member.clone(), seq)).or_default().push(sender);
                continue;
            }
            let message = window.next.pop_front()?;
            window.load.remove(Load::one(message.payload.size()));
            if !window.next.is_empty() {
                self.ready.push_back(sender.clone());
            }
            // It cannot overflow: the count becomes the message's number.
            self.count(sender).ok()?;
            return Some(message);
        }
    }

    /// How many messages are held back.
    pub fn held_back(&self) -> usize {
        self.senders.values().map(|window| window.load.messages).sum()
    }

    /// The senders whose next message is missing and needed, as of the last
    /// [`deliver`](Self::deliver) that gave `None`.
    pub fn waits_for(&self) -> impl Iterator<Item = &A> {
        let with_gaps = self.senders.iter().filter(|(_, window)| window.load.messages > 0);
        let needed = with_gaps
            .map(|(sender, _)| sender)
            .chain(self.waiters.keys().map(|(sender, _)| sender));
        let is_missing =
            |sender: &&A| self.senders.get(*sender).is_none_or(|window| window.next.is_empty());
        needed.filter(is_missing).collect::<std::collections::BTreeSet<_>>().into_iter()
    }

    fn count(&mut self, sender: A) -> Result<(), Overflow> {
        let seq = self.delivered.increment(sender.clone())?;
        self.ready.extend(self.waiters.remove(&(sender, seq)).into_iter().flatten());
        Ok(())
    }
}

/// The first entry of `sender`'s `clock`, other than its own, that is beyond what is `delivered`.
/// Both clocks are sorted by member, so one pass over each does.
fn first_lacking<'a, A: Ord>(
    clock: &'a VectorClock<A>,
    sender: &A,
    delivered: &VectorClock<A>,
) -> Option<(&'a A, u64)> {
    let mut delivered = delivered.iter();
    clock.iter().filter(|(member, _)| *member != sender).find(|&(member, seq)| {
        let here = delivered.find(|(known, _)| *known >= member);
        here.is_none_or(|(known, count)| known != member || count < seq)
    })
}
