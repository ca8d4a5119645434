//! Every call that the clients made, and the judgement on them.
//!
//! A group in memory can truly lose its state, and then a new history begins. The campaign knows when
//! it has caused that, and starts the next processes in a new *era*. The answers of each era must be
//! one linearizable history, founded in that era. So a second history is never excused after the
//! fact, and none that the campaign did not call for can pass.

use std::{
    collections::BTreeMap,
    fmt,
    time::{Duration, Instant},
};

use ordercast::Name;

use super::{
    Fault,
    calls::{Reply, State},
    fencing::{self, Fence},
    jobs::{self, Ledger, Ticket},
    linearizability::{self, Call, INITIAL, Operation},
};

/// Processes that may share a history. Eras count from 0.
pub(super) type Era = usize;

/// What is wrong with a campaign's outcome.
#[derive(Debug, thiserror::Error)]
pub enum Finding {
    /// No single order explains the answers.
    #[error("the history is not linearizable: {0}")]
    NotLinearizable(#[from] linearizability::Violation),
    /// The job queue broke a promise.
    #[error("the queue is wrong: {0}")]
    Queue(#[from] jobs::Violation),
    /// The lock broke a promise.
    #[error("the lock is wrong: {0}")]
    Lock(#[from] fencing::Violation),
    /// A member answered from another founding state than it should have.
    #[error("there is a second history: {0}")]
    SecondHistory(String),
    /// Two replicas had different states after the same number of commands.
    #[error("replicas differ: {0}")]
    Divergence(String),
    /// A member answered a call that was made after its group had lost its majority.
    #[error("a minority answered: {0}")]
    Minority(String),
    /// The group did not do in time what it should have.
    #[error("no progress: {0}")]
    Stuck(String),
    /// A process ended that should have gone on, or in the wrong way.
    #[error("a member stopped: {0}")]
    Exit(String),
    /// A fault that the plan has did not take effect.
    #[error("the campaign never reached {0:?}")]
    Unreached(Fault),
    /// The campaign could not start a process, open a port or write a file.
    #[error("the campaign cannot run: {0}")]
    Setup(#[from] std::io::Error),
}

enum Outcome {
    Unknown,
    Refused,
    Found(Duration, State),
}

struct Entry {
    process: usize,
    call: Call,
    start: Duration,
    outcome: Outcome,
}

struct Process {
    name: Name,
    era: Era,
    /// When the latest read and the latest command that it answered were asked.
    last_read: Option<Duration>,
    last_command: Option<Duration>,
}

impl Process {
    fn note_answer(&mut self, is_read: bool, asked: Duration) {
        let last = if is_read { &mut self.last_read } else { &mut self.last_command };
        *last = Some(asked).max(*last);
    }
}

pub(super) struct Record {
    began: Instant,
    entries: Vec<Entry>,
    processes: Vec<Process>,
    /// For each era, when its group lost its majority.
    lost: BTreeMap<Era, Duration>,
    /// The value most recently heard of, which a compare-and-set has a chance to find.
    latest: u64,
    ledgers: BTreeMap<Era, Ledger>,
    fences: BTreeMap<Era, Fence>,
    /// One line for each call on the queue, and whether it was answered, unless it was refused.
    job_calls: Vec<(String, Option<bool>)>,
}

impl Record {
    pub(super) fn new() -> Self {
        let (entries, processes, lost, ledgers, job_calls) = Default::default();
        Self {
            began: Instant::now(),
            entries,
            processes,
            lost,
            latest: INITIAL,
            ledgers,
            fences: BTreeMap::new(),
            job_calls,
        }
    }

    pub(super) fn now(&self) -> Duration {
        self.began.elapsed()
    }

    /// Gives the number of a new process.
    pub(super) fn add_process(&mut self, name: Name, era: Era) -> usize {
        self.processes.push(Process { name, era, last_read: None, last_command: None });
        self.processes.len() - 1
    }

    pub(super) fn lose(&mut self, era: Era) {
        self.lost.insert(era, self.now());
    }

    pub(super) fn is_lost(&self, process: usize) -> bool {
        self.lost.contains_key(&self.processes[process].era)
    }

    /// Notes a call that is about to be made. `make` gets a likely value, and one never used before.
    pub(super) fn begin(
        &mut self,
        process: usize,
        make: impl FnOnce(u64, u64) -> Call,
    ) -> (usize, Call) {
        let index = self.entries.len();
        let call = make(self.latest, INITIAL + 1 + index as u64);
        self.entries.push(Entry { process, call, start: self.now(), outcome: Outcome::Unknown });
        (index, call)
    }

    pub(super) fn end(&mut self, index: usize, reply: &Reply) {
        let (now, entry) = (self.now(), &mut self.entries[index]);
        match *reply {
            Reply::Found(state) => {
                entry.outcome = Outcome::Found(now, state);
                self.latest = entry.call.stores(state.value).unwrap_or(state.value);
                self.processes[entry.process].note_answer(entry.call == Call::Read, entry.start);
            }
            Reply::Refused => entry.outcome = Outcome::Refused,
            _ => {}
        }
    }

    pub(super) fn begin_job(
        &mut self,
        process: usize,
        choose: impl FnOnce(&mut Ledger) -> jobs::Call,
    ) -> Ticket {
        let now = self.now();
        let ledger = self.ledgers.entry(self.processes[process].era).or_default();
        let call = choose(ledger);
        ledger.begin(call, now)
    }

    /// There is no reply if the process has ended.
    pub(super) fn end_job(&mut self, number: usize, ticket: &Ticket, reply: Option<&Reply>) {
        let (now, process, Ticket { call, start, .. }) =
            (self.now(), &mut self.processes[number], ticket);
        let answer = if let Some(Reply::Job(answer)) = reply { Some(answer) } else { None };
        self.ledgers.entry(process.era).or_default().end(ticket, answer, now);
        if answer.is_some() {
            process.note_answer(matches!(call, jobs::Call::Audit), *start);
        }
        let name = &process.name;
        let line = format!(
            "{call:?} asked of {name} ({number}) at {start:.3?} found {reply:?} by {now:.3?}"
        );
        let is_refused = matches!(reply, Some(Reply::Refused));
        self.job_calls.push((line, (!is_refused).then_some(answer.is_some())));
    }

    /// How many ids were sent again for want of an answer, and how many leases were followed by another.
    pub(super) fn job_totals(&self) -> (usize, usize) {
        let sum = |count: fn(&Ledger) -> usize| self.ledgers.values().map(count).sum();
        (sum(|ledger| ledger.retries), sum(Ledger::ended_leases))
    }

    /// What is known of the lock in the history of `process`.
    pub(super) fn fence(&mut self, process: usize) -> &mut Fence {
        self.fences.entry(self.processes[process].era).or_default()
    }

    /// How often the lock was granted, and how many writes the resource refused.
    pub(super) fn lock_totals(&self) -> (usize, usize) {
        let sum = |count: fn(&Fence) -> usize| self.fences.values().map(count).sum();
        (sum(Fence::grants), sum(|fence| fence.refused_writes))
    }

    /// Whether the process has answered both a read and a command that were asked after `time`.
    pub(super) fn has_answered_since(&self, process: usize, time: Duration) -> bool {
        let process = &self.processes[process];
        process.last_read.min(process.last_command) > Some(time)
    }

    fn answers(&self) -> impl Iterator<Item = (&Entry, Era, State)> {
        self.entries.iter().filter_map(|entry| match entry.outcome {
            Outcome::Found(_, state) => Some((entry, self.processes[entry.process].era, state)),
            _ => None,
        })
    }

    /// How many calls were answered, how many have an unknown outcome, and how many histories began.
    pub(super) fn totals(&self) -> (usize, usize, usize) {
        let unknown = self.entries.iter().filter(|it| matches!(it.outcome, Outcome::Unknown));
        let eras: BTreeMap<_, _> = self.answers().map(|(_, era, _)| (era, ())).collect();
        let jobs =
            |is_answered| self.job_calls.iter().filter(|it| it.1 == Some(is_answered)).count();
        let queues = self.ledgers.values().filter(|ledger| ledger.has_jobs()).count();
        (self.answers().count() + jobs(true), unknown.count() + jobs(false), eras.len() + queues)
    }

    /// A call that is still under way counts as one of unknown outcome, so this can run at any time.
    pub(super) fn judge(&self) -> Result<(), Finding> {
        self.ledgers.values().find_map(|it| it.violation.clone()).map_or(Ok(()), Err)?;
        self.fences.values().find_map(|it| it.violation.clone()).map_or(Ok(()), Err)?;
        let (mut founders, mut states) = (BTreeMap::new(), BTreeMap::new());
        for (entry, era, state) in self.answers() {
            let this = self.show(entry);
            if self.processes[state.founder].era != era {
                return Err(Finding::SecondHistory(format!("{this}, from another era's state")));
            }
            let (founder, first) = *founders.entry(era).or_insert((state.founder, entry));
            if founder != state.founder {
                return Err(Finding::SecondHistory(format!("{this}, but {}", self.show(first))));
            }
            if let Some(lost) = self.lost.get(&era).filter(|lost| entry.start > **lost) {
                return Err(Finding::Minority(format!("{this}, after the loss at {lost:.3?}")));
            }
            let (known, first) = *states.entry((era, state.applied)).or_insert((state, entry));
            if known != state {
                return Err(Finding::Divergence(format!("{this}, but {}", self.show(first))));
            }
        }
        for era in founders.keys() {
            let entries = self.entries.iter().filter(|it| self.processes[it.process].era == *era);
            linearizability::check(&entries.filter_map(Entry::operation).collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn show(&self, entry: &Entry) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            let (Entry { process, call, start, outcome }, all) = (entry, &self.processes);
            write!(f, "{call:?} asked of {} ({process}) at {start:.3?} ", all[*process].name)?;
            match outcome {
                Outcome::Unknown => f.write_str("got no answer"),
                Outcome::Refused => f.write_str("was refused"),
                Outcome::Found(end, state) => write!(f, "found {state:?} by {end:.3?}"),
            }
        })
    }

    /// One line for each call.
    pub(super) fn transcript(&self) -> String {
        let register = self.entries.iter().map(|entry| self.show(entry).to_string());
        let queue = self.job_calls.iter().map(|(line, _)| line.clone());
        register.chain(queue).map(|line| line + "\n").collect()
    }
}

impl Entry {
    /// A refused call is left out, so whoever finds its value finds one that nobody wrote.
    fn operation(&self) -> Option<Operation> {
        let answer = match self.outcome {
            Outcome::Refused => return None,
            Outcome::Unknown => None,
            Outcome::Found(end, state) => Some((end, state.value)),
        };
        Some(Operation { call: self.call, start: self.start, answer })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Processes 0 and 1 are of era 0, and 2 is of era 1.
    fn record() -> Record {
        let mut record = Record::new();
        for era in [0, 0, 1] {
            record.add_process("a".parse().unwrap(), era);
        }
        record
    }

    fn read(record: &mut Record, process: usize, founder: usize, digest: u64) {
        let (index, _) = record.begin(process, |_, _| Call::Read);
        record.end(index, &Reply::Found(State { value: INITIAL, founder, applied: 1, digest }));
    }

    #[test]
    fn each_era_has_one_history_of_its_own() {
        let judge = |answers: [(usize, usize); 2]| {
            let mut record = record();
            answers.iter().for_each(|&(process, founder)| read(&mut record, process, founder, 0));
            record.judge()
        };
        judge([(0, 1), (1, 1)]).unwrap();
        judge([(0, 1), (2, 2)]).unwrap();
        assert!(matches!(judge([(0, 0), (1, 1)]), Err(Finding::SecondHistory(_))));
        assert!(matches!(judge([(0, 0), (2, 0)]), Err(Finding::SecondHistory(_))));
    }

    #[test]
    fn replicas_that_differ_are_found_even_if_their_values_agree() {
        let mut record = record();
        read(&mut record, 0, 0, 7);
        read(&mut record, 1, 0, 8);
        assert!(matches!(record.judge(), Err(Finding::Divergence(_))));
    }

    #[test]
    fn a_group_answers_nothing_that_is_asked_after_it_lost_its_majority() {
        let mut record = record();
        read(&mut record, 0, 0, 0);
        record.lose(0);
        record.judge().unwrap();
        record.began -= Duration::from_millis(1);
        read(&mut record, 0, 0, 0);
        assert!(matches!(record.judge(), Err(Finding::Minority(_))));
    }

    #[test]
    fn a_refused_write_must_never_be_seen() {
        for (reply, is_allowed) in [(Reply::Unknown, true), (Reply::Refused, false)] {
            let mut record = record();
            let (write, _) = record.begin(0, |_, _| Call::Write(5));
            record.end(write, &reply);
            let (read, _) = record.begin(1, |_, _| Call::Read);
            record.end(read, &Reply::Found(State { value: 5, founder: 0, applied: 1, digest: 0 }));
            assert_eq!(record.judge().is_ok(), is_allowed);
        }
    }
}
