//! Decides whether a history of one register is linearizable (Herlihy and Wing, 1990).
//!
//! In general that takes a search. Here no value is written twice, and every answer says which value
//! the operation found, so the history itself says which operation followed which. Values form
//! *chains*, each of which starts from the initial value or from a write that got no answer. The
//! history is linearizable exactly if each chain respects real time, and no two chains must both
//! come before the other.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    time::Duration,
};

use serde::{Deserialize, Serialize};

/// What the register holds before the first write.
pub const INITIAL: u64 = 0;

/// What a client asks of the register. Each call is answered with the value that it found.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// Changes nothing.
    Read,
    /// Stores the value.
    Write(u64),
    /// Stores `new` if it finds `expected`.
    CompareAndSet {
        /// The condition.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}

impl Call {
    /// What the call stores when it finds `found`.
    pub fn stores(self, found: u64) -> Option<u64> {
        match self {
            Self::Read => None,
            Self::Write(new) => Some(new),
            Self::CompareAndSet { expected, new } => (found == expected).then_some(new),
        }
    }
}

/// One call, as its client saw it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operation {
    /// What was asked.
    pub call: Call,
    /// When it was asked.
    pub start: Duration,
    /// When the answer came, and the value found. With none, it may take effect at any later time.
    pub answer: Option<(Duration, u64)>,
}

impl Operation {
    fn end(&self) -> Duration {
        self.answer.map_or(Duration::MAX, |(end, _)| end)
    }

    /// The value that it found, if it had its effect and that is known.
    fn found(&self) -> Option<u64> {
        match (self.answer, self.call) {
            (Some((_, found)), _) => Some(found),
            (None, Call::CompareAndSet { expected, .. }) => Some(expected),
            (None, _) => None,
        }
    }

    /// The value that it stored, if it had its effect.
    fn stored(&self) -> Option<u64> {
        self.call.stores(self.found().unwrap_or(INITIAL))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} asked at {:.3?}", self.call, self.start)?;
        match self.answer {
            Some((end, found)) => write!(f, " found {found} by {end:.3?}"),
            None => f.write_str(" got no answer"),
        }
    }
}

/// Why no order of the operations explains their answers.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// It found a value that does not stem from any write.
    #[error("{0}, which no sequence of writes leads to")]
    Invented(Operation),
    /// Two operations replaced the same value.
    #[error("an update is lost: {}, and also {}", .0[0], .0[1])]
    LostUpdate(Box<[Operation; 2]>),
    /// By their values the first came before the second, yet it started after the second had ended.
    #[error("time went back: {}, although {}", .0[0], .0[1])]
    Stale(Box<[Operation; 2]>),
    /// Two chains of values overlap in time. Each pair is one chain's first to end and last to start.
    #[error("two values were current at once: {} and {}; but {} and {}", .0[0], .0[1], .0[2], .0[3])]
    Overlap(Box<[Operation; 4]>),
}

/// The stretch of time that a chain must cover.
#[derive(Clone, Copy)]
struct Span {
    first_to_end: Operation,
    last_to_start: Operation,
}

impl Span {
    fn of(operation: Operation) -> Self {
        Self { first_to_end: operation, last_to_start: operation }
    }

    fn must_precede(&self, other: &Self) -> bool {
        self.first_to_end.end() < other.last_to_start.start
    }

    /// Appends operations that follow all of `span`, in any order among themselves.
    fn extend(span: &mut Option<Self>, group: &[Operation]) -> Result<(), Violation> {
        let earlier = *span;
        for &operation in group {
            if let Some(earlier) = earlier.filter(|it| Self::of(operation).must_precede(it)) {
                return Err(Violation::Stale([earlier.last_to_start, operation].into()));
            }
            let span = span.get_or_insert(Self::of(operation));
            if operation.end() < span.first_to_end.end() {
                span.first_to_end = operation;
            }
            if operation.start > span.last_to_start.start {
                span.last_to_start = operation;
            }
        }
        Ok(())
    }
}

/// The operations that found one value.
#[derive(Default)]
struct Finders {
    readers: Vec<Operation>,
    replacer: Option<Operation>,
}

/// Checks a history.
///
/// # Errors
/// It is not linearizable.
///
/// # Panics
/// If two operations store the same value, or one stores [`INITIAL`].
pub fn check(history: &[Operation]) -> Result<(), Violation> {
    let effective = effective(history);
    let (mut finders, mut blind_writes) = (HashMap::<u64, Finders>::new(), Vec::new());
    for &operation in &effective {
        match operation.found().map(|value| finders.entry(value).or_default()) {
            None => blind_writes.push(operation),
            Some(finders) if operation.stored().is_none() => finders.readers.push(operation),
            Some(Finders { replacer: Some(other), .. }) => {
                return Err(Violation::LostUpdate([*other, operation].into()));
            }
            Some(finders) => finders.replacer = Some(operation),
        }
    }

    let initial = follow(None, &mut finders)?;
    let mut chains = Vec::new();
    for write in blind_writes {
        chains.extend(follow(Some(write), &mut finders)?);
    }
    let is_in_no_chain = |it: &&Operation| it.found().is_some_and(|it| finders.contains_key(&it));
    if let Some(operation) = effective.iter().find(is_in_no_chain) {
        return Err(Violation::Invented(*operation));
    }

    // If several chains must precede each other in a cycle, then so must two of them: the one that
    // ends first precedes whatever any other does. So pairs are enough.
    for (index, chain) in chains.iter().enumerate() {
        if let Some(initial) = initial.filter(|initial| chain.must_precede(initial)) {
            return Err(Violation::Stale([initial.last_to_start, chain.first_to_end].into()));
        }
        let overlaps = |other: &&Span| chain.must_precede(other) && other.must_precede(chain);
        if let Some(other) = chains[..index].iter().find(overlaps) {
            let witnesses =
                [other.first_to_end, other.last_to_start, chain.first_to_end, chain.last_to_start];
            return Err(Violation::Overlap(witnesses.into()));
        }
    }
    Ok(())
}

/// The operations that were answered, and those whose value one of these depends on. The rest can be
/// taken to have had no effect, since nobody saw one.
fn effective(history: &[Operation]) -> Vec<Operation> {
    let mut writers = HashMap::new();
    for (index, operation) in history.iter().enumerate() {
        if let Some(value) = operation.stored() {
            let is_new = value != INITIAL && writers.insert(value, index).is_none();
            assert!(is_new, "{value} is stored twice");
        }
    }
    let mut effective = BTreeSet::new();
    for answered in (0..history.len()).filter(|&index| history[index].answer.is_some()) {
        let mut next = Some(answered);
        while let Some(index) = next.filter(|&index| effective.insert(index)) {
            next = history[index].found().and_then(|value| writers.get(&value).copied());
        }
    }
    effective.into_iter().map(|index| history[index]).collect()
}

/// Takes out of `finders` the chain that starts from `write`, or else from the initial value.
fn follow(
    write: Option<Operation>,
    finders: &mut HashMap<u64, Finders>,
) -> Result<Option<Span>, Violation> {
    let mut span = write.map(Span::of);
    let mut value = write.map_or(Some(INITIAL), |write| write.stored());
    while let Some(Finders { readers, replacer }) = value.and_then(|value| finders.remove(&value)) {
        Span::extend(&mut span, &readers)?;
        Span::extend(&mut span, replacer.as_slice())?;
        value = replacer.and_then(|replacer| replacer.stored());
    }
    Ok(span)
}
