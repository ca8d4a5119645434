//! The checkers. They see only the record of what applications saw.

mod fault;
pub(super) mod levels;
pub(super) mod offices;
mod rivals;
mod set;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ordercast_protocol::{GroupId, Halt, Run, Time, View};

pub use self::fault::Fault;
use self::set::Set;
use super::Campaign;
use super::record::{Id, Record, Step};
use crate::check_agreement;

struct Message {
    sender: usize,
    group: Option<GroupId>,
    sent_at: Time,
    previous: Option<Id>,
    causes: Set,
    /// What the first delivery called it.
    number: Option<(Run, u64)>,
}

/// One process, as far as the record has been read.
#[derive(Default)]
struct Reader {
    group: Option<GroupId>,
    /// It has changed groups, and nothing has shown yet that its log counts in the new one.
    is_between_groups: bool,
    log: Vec<Id>,
    /// How many of those have a position.
    positions: usize,
    set: Set,
    view: u64,
    /// Whether it has been in the group, and skipped nothing, since it installed that view.
    continuing: bool,
    /// How much of the log it took with it from one view into the next.
    confirmed: usize,
    last_sent: Option<Id>,
    unreturned: VecDeque<Id>,
    /// Own messages that it delivered in this group, and was told nothing more of.
    relied_on: Set,
    has_left: bool,
    barriers: VecDeque<Set>,
}

/// One group, as far as the record has been read.
#[derive(Default)]
struct History<'a> {
    basis: Option<u8>,
    delivered: Set,
    /// When each of those was sent, and first delivered.
    fresh: Vec<(Time, Time)>,
    views: BTreeMap<u64, &'a View>,
    /// For each view, a process that passed into it and what it had delivered by then.
    passages: BTreeMap<u64, (usize, Set)>,
    /// The logs that must agree, each with its process.
    logs: Vec<(usize, Vec<Id>)>,
}

struct Checker<'a> {
    campaign: &'a Campaign,
    record: &'a Record,
    readers: Vec<Reader>,
    messages: BTreeMap<Id, Message>,
    numbers: BTreeSet<(Run, u64)>,
    histories: BTreeMap<Option<GroupId>, History<'a>>,
}

/// Checks every guarantee of `campaign`, in each group and between them.
pub(super) fn check(campaign: &Campaign, record: &Record) -> Result<(), Fault> {
    let readers = record.processes.iter().map(|it| Reader { group: it.group, ..Reader::default() });
    let (messages, numbers, histories) = Default::default();
    let mut checker =
        Checker { campaign, record, readers: readers.collect(), messages, numbers, histories };
    for (now, process, step) in &record.steps {
        checker.read(*now, *process, step)?;
    }
    checker.agreement()?;
    record.survivors.iter().try_for_each(|&survivor| checker.final_state(survivor))?;
    if let Some((founder, member)) = record.needless_founding {
        let (founder, member) = (record.label(founder), record.label(member));
        return Err(Fault::SecondGroup { founder, member });
    }
    rivals::check(&record.meetings, |group| {
        checker.histories.get(&Some(group)).map_or(&[], |history| &history.fresh)
    })
}

/// The messages of `log` that have positions.
fn ordered(record: &Record, log: &[Id]) -> Vec<Id> {
    log.iter().copied().filter(|id| !record.causal_only.contains(id)).collect()
}

impl<'a> Checker<'a> {
    fn read(&mut self, now: Time, at: usize, step: &'a Step) -> Result<(), Fault> {
        let process = || self.record.label(at);
        let reader = &mut self.readers[at];
        let history = self.histories.entry(reader.group).or_default();
        match step {
            Step::Sent(id) => {
                let (previous, causes) = (reader.last_sent.replace(*id), reader.set.clone());
                let (sender, group, number) = (at, reader.group, None);
                let message = Message { sender, group, sent_at: now, previous, causes, number };
                self.messages.insert(*id, message);
                reader.unreturned.push_back(*id);
            }
            Step::Delivered { id, run, seq, position, own } => {
                self.delivery(now, at, *id, run)?;
                self.sender_order(at, *id, run, *seq)?;
                self.position(at, *position, !self.record.causal_only.contains(id))?;
                if *own || self.readers[at].unreturned.contains(id) {
                    self.comes_back(at, *id, *own)?;
                    self.readers[at].relied_on.insert(*id);
                }
            }
            Step::Unconfirmed(id) => self.comes_back(at, *id, true)?,
            Step::Unsettled(message) => {
                if !reader.relied_on.remove(*message) {
                    return Err(Fault::Return { process: process(), message: *message });
                }
            }
            Step::Garbled => return Err(Fault::Invented { process: process() }),
            Step::Snapshot { position, state } => {
                self.break_off(at);
                let reader = &mut self.readers[at];
                (reader.log, reader.set, reader.confirmed) = (state.clone(), Set::default(), 0);
                reader.is_between_groups = false;
                state.iter().for_each(|id| _ = reader.set.insert(*id));
                reader.positions = ordered(self.record, state).len();
                self.position(at, *position, true)?;
            }
            Step::View(view) => self.view(at, view)?,
            Step::Basis(basis) => {
                if history.basis.get_or_insert(*basis) != basis {
                    return Err(Fault::FoundingState { process: process() });
                }
            }
            Step::Excluded => reader.continuing = false,
            Step::Regrouped(group) => self.regroup(at, *group),
            Step::Halted(Halt::Superseded { .. } | Halt::NoDonor | Halt::BelowLevel { .. }) => {}
            // No plan puts back an old disk, or runs two processes under one name.
            Step::Halted(reason) => {
                return Err(Fault::Halted { process: process(), reason: *reason });
            }
            Step::BarrierAsked => reader.barriers.push_back(history.delivered.clone()),
            Step::Barrier => {
                if reader.barriers.pop_front().is_none_or(|due| due.beyond(&reader.set).is_some()) {
                    return Err(Fault::Barrier { process: process() });
                }
            }
            Step::Left => {
                reader.has_left = true;
                self.all_came_back(at)?;
            }
            Step::Allows(_) | Step::Level(_) | Step::Appoints(..) | Step::Note(_) => {}
        }
        Ok(())
    }

    /// What the old group had delivered binds the new one only as far as its members bring it.
    fn regroup(&mut self, at: usize, group: GroupId) {
        self.break_off(at);
        let reader = &mut self.readers[at];
        (reader.group, reader.is_between_groups) = (Some(group), true);
        (reader.view, reader.confirmed, reader.relied_on) = Default::default();
        reader.barriers.iter_mut().for_each(|due| *due = Set::default());
    }

    /// No invention, no repeat, and no effect before its cause.
    fn delivery(&mut self, now: Time, at: usize, message: Id, run: &Run) -> Result<(), Fault> {
        let (process, reader) = (|| self.record.label(at), &mut self.readers[at]);
        let inherits = reader.group.is_some_and(|group| self.record.successors.contains(&group));
        let is_from_run = |sent: &&Message| {
            self.record.processes[sent.sender].name == run.name
                && (sent.group == reader.group || inherits)
        };
        let Some(sent) = self.messages.get(&message).filter(is_from_run) else {
            return Err(Fault::Invented { process: process() });
        };
        if !reader.set.insert(message) {
            return Err(Fault::Repeated { process: process(), message });
        }
        reader.log.push(message);
        reader.positions += usize::from(!self.record.causal_only.contains(&message));
        reader.is_between_groups = false;
        let history = self.histories.entry(reader.group).or_default();
        if history.delivered.insert(message) {
            history.fresh.push((sent.sent_at, now));
        }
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
    fn position(&self, at: usize, position: Option<u64>, takes_one: bool) -> Result<(), Fault> {
        let expected = self.readers[at].positions;
        if self.campaign.total && position != takes_one.then_some(expected as u64) {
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
        let has_me = view.find(&self.record.processes[at].name).is_some();
        let history = self.histories.entry(reader.group).or_default();
        if *history.views.entry(view.id).or_insert(view) != view
            || view.id <= reader.view
            || !has_me
        {
            return Err(Fault::View { process, view: view.id });
        }
        (reader.view, reader.is_between_groups) = (view.id, false);
        if std::mem::replace(&mut reader.continuing, true) {
            reader.confirmed = reader.log.len();
            let (other, set) = history.passages.entry(view.id).or_insert((at, reader.set.clone()));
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
        let logs = &mut self.histories.entry(reader.group).or_default().logs;
        logs.extend((!reader.is_between_groups).then(|| (at, reader.log[..binding].to_vec())));
        reader.continuing = false;
    }

    fn agreement(&mut self) -> Result<(), Fault> {
        for &at in &self.record.survivors {
            self.readers[at].confirmed = self.readers[at].log.len();
        }
        (0..self.readers.len()).for_each(|at| self.break_off(at));
        self.histories.values().filter(|_| self.campaign.total).try_for_each(|history| {
            let logs: Vec<_> =
                history.logs.iter().map(|(_, log)| ordered(self.record, log)).collect();
            check_agreement(&logs).map_err(|found| {
                let label = |log: usize| self.record.label(history.logs[log].0);
                let processes = (label(found.logs.0), label(found.logs.1));
                Fault::Disagreement { processes, position: found.position }
            })
        })
    }

    /// A survivor has all its messages back, and holds everything in every binding log of its
    /// group. In a wide campaign it also holds whatever a sender that left still relies on.
    fn final_state(&self, survivor: usize) -> Result<(), Fault> {
        self.all_came_back(survivor)?;
        let Reader { group, set, .. } = &self.readers[survivor];
        let mut due = self.histories[group].logs.iter().flat_map(|(_, log)| log);
        if let Some(&message) = due.find(|id| !set.contains(**id)) {
            return Err(Fault::FinalState { process: self.record.label(survivor), message });
        }
        let is_owed = |&(at, reader): &(usize, &Reader)| {
            self.campaign.wide && reader.group == *group && (reader.has_left || at == survivor)
        };
        let mut senders = self.readers.iter().enumerate().filter(is_owed);
        match senders.find_map(|(at, reader)| Some((at, reader.relied_on.beyond(set)?))) {
            Some((at, message)) => {
                Err(Fault::SilentLoss { process: self.record.label(at), message })
            }
            None => Ok(()),
        }
    }
}
