//! The checkers. They see only the record of what applications saw.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ordercast_protocol::{InvalidMessage, Run, View};

use super::Campaign;
use super::record::{Id, Record, Step};
use crate::check_agreement;

/// A broken guarantee. Processes are named as in the transcript, and messages by their number.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text names its fields")]
pub enum Fault {
    #[error("{process} got a message or snapshot that nobody made, or from the wrong sender")]
    Invented { process: String },
    #[error("{process} delivered message {message} twice")]
    Repeated { process: String, message: usize },
    #[error("{process} delivered message {message} out of its sender's order, or misnumbered")]
    SenderOrder { process: String, message: usize },
    #[error("{process} delivered message {message} before its cause {cause}")]
    CausalOrder { process: String, message: usize, cause: usize },
    #[error("{process} got position {position:?} where {expected} was due")]
    Position { process: String, position: Option<u64>, expected: usize },
    #[error("{} and {} differ at position {position}", processes.0, processes.1)]
    Disagreement { processes: (String, String), position: usize },
    #[error(
        "{process} installed a view {view} that is out of order, lacks it, or is not the others'"
    )]
    View { process: String, view: u64 },
    #[error("{process} and {other} delivered different messages before view {view}")]
    SameView { process: String, other: String, view: u64 },
    #[error("message {message} did not come back to {process} once and in order")]
    Return { process: String, message: usize },
    #[error(
        "{process} reached a barrier unasked, or without all that was delivered before it asked"
    )]
    Barrier { process: String },
    #[error("{process} ends without message {message}, which the group delivered")]
    FinalState { process: String, message: usize },
    #[error("the group did not settle once the faults had ended: {0}")]
    NoProgress(String),
    #[error("a member refused a correct peer's message: {0}")]
    Refused(InvalidMessage),
    #[error(transparent)]
    Fixed(#[from] crate::Violation),
    #[error("the layer panicked: {0}")]
    Panic(String),
}

/// A set of messages.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
struct Set(Vec<u64>);

impl Set {
    fn insert(&mut self, id: Id) -> bool {
        let is_new = !self.contains(id);
        self.0.resize(self.0.len().max(id / 64 + 1), 0);
        self.0[id / 64] |= 1 << (id % 64);
        is_new
    }

    fn contains(&self, id: Id) -> bool {
        self.0.get(id / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }

    /// The first of these that `other` lacks.
    fn beyond(&self, other: &Self) -> Option<Id> {
        self.0.iter().enumerate().find_map(|(at, word)| {
            let extra = word & !other.0.get(at).unwrap_or(&0);
            (extra != 0).then(|| at * 64 + extra.trailing_zeros() as usize)
        })
    }
}

struct Message {
    sender: usize,
    previous: Option<Id>,
    causes: Set,
    /// What the first delivery called it.
    number: Option<(Run, u64)>,
}

/// One process, as far as the record has been read.
#[derive(Default)]
struct Reader {
    log: Vec<Id>,
    set: Set,
    view: u64,
    /// Whether it has been in the group, and skipped nothing, since it installed that view.
    continuing: bool,
    /// How much of the log it took with it from one view into the next.
    confirmed: usize,
    last_sent: Option<Id>,
    unreturned: VecDeque<Id>,
    barriers: VecDeque<Set>,
}

struct Checker<'a> {
    campaign: &'a Campaign,
    record: &'a Record,
    readers: Vec<Reader>,
    messages: BTreeMap<Id, Message>,
    numbers: BTreeSet<(Run, u64)>,
    delivered: Set,
    views: BTreeMap<u64, &'a View>,
    /// For each view, a process that passed into it and what it had delivered by then.
    passages: BTreeMap<u64, (usize, Set)>,
    /// The logs that must agree, each with its process.
    logs: Vec<(usize, Vec<Id>)>,
}

/// Checks every guarantee of `campaign`, in each group that was founded.
pub(super) fn check(campaign: &Campaign, record: &Record) -> Result<(), Fault> {
    let groups: BTreeSet<_> = record.processes.iter().map(|process| process.group).collect();
    groups.into_iter().try_for_each(|group| {
        let is_in = |process: usize| record.processes[process].group == group;
        let mut checker = Checker {
            campaign,
            record,
            readers: record.processes.iter().map(|_| Reader::default()).collect(),
            messages: BTreeMap::new(),
            numbers: BTreeSet::new(),
            delivered: Set::default(),
            views: BTreeMap::new(),
            passages: BTreeMap::new(),
            logs: Vec::new(),
        };
        for (_, process, step) in record.steps.iter().filter(|(_, process, _)| is_in(*process)) {
            checker.read(*process, step)?;
        }
        let survivors: Vec<_> = record.survivors.iter().copied().filter(|p| is_in(*p)).collect();
        checker.agreement(&survivors)?;
        checker.final_state(&survivors)
    })
}

impl<'a> Checker<'a> {
    fn read(&mut self, at: usize, step: &'a Step) -> Result<(), Fault> {
        let process = || self.record.label(at);
        let reader = &mut self.readers[at];
        match step {
            Step::Sent(id) => {
                let (previous, causes) = (reader.last_sent.replace(*id), reader.set.clone());
                self.messages.insert(*id, Message { sender: at, previous, causes, number: None });
                reader.unreturned.push_back(*id);
            }
            Step::Delivered { id, run, seq, position, own } => {
                self.delivery(at, *id, run)?;
                self.sender_order(at, *id, run, *seq)?;
                self.position(at, *position)?;
                if *own || self.readers[at].unreturned.contains(id) {
                    self.comes_back(at, *id, *own)?;
                }
            }
            Step::Unconfirmed(id) => self.comes_back(at, *id, true)?,
            Step::Garbled => return Err(Fault::Invented { process: process() }),
            Step::Snapshot { position, state } => {
                self.break_off(at);
                let reader = &mut self.readers[at];
                (reader.log, reader.set, reader.confirmed) = (state.clone(), Set::default(), 0);
                state.iter().for_each(|id| _ = reader.set.insert(*id));
                self.position(at, *position)?;
            }
            Step::View(view) => self.view(at, view)?,
            Step::Excluded => reader.continuing = false,
            Step::BarrierAsked => reader.barriers.push_back(self.delivered.clone()),
            Step::Barrier => {
                if reader.barriers.pop_front().is_none_or(|due| due.beyond(&reader.set).is_some()) {
                    return Err(Fault::Barrier { process: process() });
                }
            }
            Step::Left => self.all_came_back(at)?,
            Step::Note(_) => {}
        }
        Ok(())
    }

    /// No invention, no repeat, and no effect before its cause.
    fn delivery(&mut self, at: usize, message: Id, run: &Run) -> Result<(), Fault> {
        let (process, reader) = (|| self.record.label(at), &mut self.readers[at]);
        let is_from_run = |sent: &&Message| self.record.processes[sent.sender].name == run.name;
        let Some(sent) = self.messages.get(&message).filter(is_from_run) else {
            return Err(Fault::Invented { process: process() });
        };
        if !reader.set.insert(message) {
            return Err(Fault::Repeated { process: process(), message });
        }
        reader.log.push(message);
        self.delivered.insert(message);
        match sent.causes.beyond(&reader.set).filter(|_| self.campaign.causal) {
            Some(cause) => Err(Fault::CausalOrder { process: process(), message, cause }),
            None => Ok(()),
        }
    }

    /// A message has one number, and follows the message sent before it unless it opens a run.
    fn sender_order(&mut self, at: usize, message: Id, run: &Run, seq: u64) -> Result<(), Fault> {
        let previous = self.messages[&message].previous;
        let follows = previous.is_some_and(|previous| {
            self.readers[at].set.contains(previous)
                && self.messages[&previous].number == Some((run.clone(), seq.wrapping_sub(1)))
        });
        let number = (run.clone(), seq);
        let known = self.messages.get_mut(&message).and_then(|m| m.number.replace(number.clone()));
        let is_unique = known.map_or_else(|| self.numbers.insert(number.clone()), |n| n == number);
        if is_unique && (seq == 1 || follows) {
            return Ok(());
        }
        Err(Fault::SenderOrder { process: self.record.label(at), message })
    }

    /// Positions count without gaps.
    fn position(&self, at: usize, position: Option<u64>) -> Result<(), Fault> {
        let expected = self.readers[at].log.len();
        if self.campaign.total && position != Some(expected as u64) {
            return Err(Fault::Position { process: self.record.label(at), position, expected });
        }
        Ok(())
    }

    fn comes_back(&mut self, at: usize, message: Id, is_marked: bool) -> Result<(), Fault> {
        if is_marked && self.readers[at].unreturned.pop_front() == Some(message) {
            return Ok(());
        }
        Err(Fault::Return { process: self.record.label(at), message })
    }

    fn all_came_back(&self, at: usize) -> Result<(), Fault> {
        let missing = self.readers[at].unreturned.front();
        missing.map_or(Ok(()), |&message| {
            Err(Fault::Return { process: self.record.label(at), message })
        })
    }

    /// A view has one content, and all who pass into it have delivered the same.
    fn view(&mut self, at: usize, view: &'a View) -> Result<(), Fault> {
        let (process, reader) = (self.record.label(at), &mut self.readers[at]);
        let has_me = view.members.iter().any(|m| m.name == self.record.processes[at].name);
        if *self.views.entry(view.id).or_insert(view) != view || view.id <= reader.view || !has_me {
            return Err(Fault::View { process, view: view.id });
        }
        reader.view = view.id;
        if std::mem::replace(&mut reader.continuing, true) {
            reader.confirmed = reader.log.len();
            let (other, set) = self.passages.entry(view.id).or_insert((at, reader.set.clone()));
            if *set != reader.set {
                let other = self.record.label(*other);
                return Err(Fault::SameView { process, other, view: view.id });
            }
        }
        Ok(())
    }

    /// Keeps the part of a log that binds the group, when the process ends or skips ahead.
    fn break_off(&mut self, at: usize) {
        let reader = &mut self.readers[at];
        let binding = if self.campaign.safe { reader.log.len() } else { reader.confirmed };
        self.logs.push((at, reader.log[..binding].to_vec()));
        reader.continuing = false;
    }

    fn agreement(&mut self, survivors: &[usize]) -> Result<(), Fault> {
        survivors.iter().for_each(|&at| self.readers[at].confirmed = self.readers[at].log.len());
        (0..self.readers.len()).for_each(|at| self.break_off(at));
        let logs: Vec<_> =
            self.logs.iter().map(|(_, log)| log).filter(|_| self.campaign.total).collect();
        check_agreement(&logs).map_err(|found| {
            let label = |log: usize| self.record.label(self.logs[log].0);
            let processes = (label(found.logs.0), label(found.logs.1));
            Fault::Disagreement { processes, position: found.position }
        })
    }

    /// Survivors have all their messages back, and hold everything in every binding log.
    fn final_state(&self, survivors: &[usize]) -> Result<(), Fault> {
        survivors.iter().try_for_each(|&at| {
            self.all_came_back(at)?;
            let mut due = self.logs.iter().flat_map(|(_, log)| log);
            let missing = due.find(|id| !self.readers[at].set.contains(**id));
            missing.map_or(Ok(()), |&message| {
                Err(Fault::FinalState { process: self.record.label(at), message })
            })
        })
    }
}
