//! The calls that clients make on the example's job queue, and the judgement on them.
//!
//! Each answer is judged as it comes, since nothing that is learned later can excuse it.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, SystemTime},
};

use ordercast::{CommandId, Session};
use rand::{Rng, RngExt};
use serde::{Deserialize, Serialize};

use super::queue::{JobId, Lease, Output, Queue};

/// Some leases outlast a failover, and most of those that are not completed end within a fault.
const TERM_MILLIS: std::ops::Range<u64> = 100..2500;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Call {
    /// The job's work is the number of its id.
    Enqueue(CommandId),
    Claim {
        term: Duration,
    },
    Complete {
        job: JobId,
        token: u64,
    },
    /// A linearizable read of the whole queue.
    Audit,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Answer {
    Output(Output),
    Queue(Queue),
}

/// A promise of the queue that was broken.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// One id gave two jobs.
    #[error("work {work} was enqueued twice, as jobs {jobs:?}")]
    EnqueuedTwice {
        /// The number of the id.
        work: String,
        /// Their positions.
        jobs: [JobId; 2],
    },
    /// A job was acknowledged, and is gone though nobody completed it.
    #[error("job {0} is lost")]
    Lost(JobId),
    /// A job was leased again while its holder still counted on it.
    #[error("job {job} had two live leases, with the tokens {tokens:?}, for {overlap:?}")]
    TwoLeases {
        /// The job.
        job: JobId,
        /// The earlier lease's and the later one's.
        tokens: [u64; 2],
        /// For how long at least.
        overlap: Duration,
    },
    /// A job was leased or completed under a later token than the one that had completed it.
    #[error("job {0} came back after it was completed")]
    Revived(JobId),
}

/// A call that has been made.
pub(super) struct Ticket {
    pub(super) call: Call,
    pub(super) start: Duration,
    /// The jobs that an audit must find, unless someone tries to complete them meanwhile.
    expected: BTreeSet<JobId>,
}

#[derive(Default)]
struct Job {
    /// For each token: when its holder heard of the lease, and until when it counts on it.
    leases: BTreeMap<u64, (Duration, Duration)>,
    /// Calls that may have completed it.
    completions: usize,
    completed_by: Option<u64>,
}

/// What is known of the queue of one history.
pub(super) struct Ledger {
    session: Session,
    last_number: u64,
    /// Ids with an unknown outcome, for any client to send again.
    unsettled: VecDeque<CommandId>,
    by_work: BTreeMap<String, JobId>,
    jobs: BTreeMap<JobId, Job>,
    /// The jobs that have been seen, and that no call can have completed.
    open: BTreeSet<JobId>,
    pub(super) retries: usize,
    pub(super) violation: Option<Violation>,
}

impl Default for Ledger {
    fn default() -> Self {
        let (unsettled, by_work, jobs, open) = Default::default();
        let session = Session::new(SystemTime::now().into(), 0);
        Self {
            session,
            last_number: 0,
            unsettled,
            by_work,
            jobs,
            open,
            retries: 0,
            violation: None,
        }
    }
}

impl Ledger {
    /// Claims outnumber jobs, so that a job whose lease has ended is claimed again at once.
    pub(super) fn choose(&mut self, rng: &mut impl Rng) -> Call {
        if let Some(id) = self.unsettled.pop_front() {
            self.retries += 1;
            return Call::Enqueue(id);
        }
        match rng.random_range(0..20) {
            0..5 => {
                self.last_number += 1;
                Call::Enqueue(self.session.id(self.last_number))
            }
            // As a client whose answer was lost would.
            5 => Call::Enqueue(self.session.id(self.last_number)),
            _ => Call::Claim { term: Duration::from_millis(rng.random_range(TERM_MILLIS)) },
        }
    }

    pub(super) fn begin(&mut self, call: Call, start: Duration) -> Ticket {
        if let Call::Complete { job, .. } = call {
            self.jobs.entry(job).or_default().completions += 1;
            self.open.remove(&job);
        }
        let expected =
            if matches!(call, Call::Audit) { self.open.clone() } else { BTreeSet::new() };
        Ticket { call, start, expected }
    }

    pub(super) fn end(&mut self, ticket: &Ticket, answer: Option<&Answer>, now: Duration) {
        let verdict = match (&ticket.call, answer) {
            (Call::Enqueue(id), Some(Answer::Output(Output::Enqueued(job)))) => {
                self.see(*job, &id.number().to_string())
            }
            (Call::Enqueue(id), None) => return self.unsettled.push_back(*id),
            (Call::Claim { term }, Some(Answer::Output(Output::Claimed(lease)))) => {
                self.grant(lease, (now, ticket.start + *term))
            }
            (Call::Complete { job, token }, Some(Answer::Output(output))) => {
                self.complete(*job, (*output == Output::Completed).then_some(*token))
            }
            (Call::Audit, Some(Answer::Queue(queue))) => self.audit(queue, &ticket.expected),
            _ => Ok(()),
        };
        self.violation = self.violation.take().or(verdict.err());
    }

    pub(super) fn has_jobs(&self) -> bool {
        !self.jobs.is_empty()
    }

    /// How many leases were followed by another.
    pub(super) fn ended_leases(&self) -> usize {
        self.jobs.values().map(|job| job.leases.len().saturating_sub(1)).sum()
    }

    fn see(&mut self, job: JobId, work: &str) -> Result<(), Violation> {
        if self.jobs.entry(job).or_default().completions == 0 {
            self.open.insert(job);
        }
        match *self.by_work.entry(work.into()).or_insert(job) {
            first if first == job => Ok(()),
            first => Err(Violation::EnqueuedTwice { work: work.into(), jobs: [first, job] }),
        }
    }

    fn grant(&mut self, lease: &Lease, span: (Duration, Duration)) -> Result<(), Violation> {
        self.see(lease.job, &lease.work)?;
        let job = self.jobs.entry(lease.job).or_default();
        job.leases.insert(lease.token, span);
        let later = job.leases.iter().skip(1);
        for ((&first, &(_, until)), (&second, &(from, _))) in job.leases.iter().zip(later) {
            if from < until {
                let (tokens, overlap) = ([first, second], until - from);
                return Err(Violation::TwoLeases { job: lease.job, tokens, overlap });
            }
        }
        job.check_completion(lease.job)
    }

    fn complete(&mut self, id: JobId, token: Option<u64>) -> Result<(), Violation> {
        let job = self.jobs.entry(id).or_default();
        job.completions -= usize::from(token.is_none());
        job.completed_by = job.completed_by.into_iter().chain(token).min();
        if job.completions == 0 {
            self.open.insert(id);
        }
        job.check_completion(id)
    }

    fn audit(&mut self, queue: &Queue, expected: &BTreeSet<JobId>) -> Result<(), Violation> {
        let leased = queue.leased.iter().map(|(job, lease)| (job, &lease.work));
        let found: BTreeMap<_, _> = queue.waiting.iter().chain(leased).collect();
        if let Some(job) = expected.intersection(&self.open).find(|it| !found.contains_key(it)) {
            return Err(Violation::Lost(*job));
        }
        found.into_iter().try_for_each(|(job, work)| self.see(*job, work))
    }
}

impl Job {
    fn check_completion(&self, id: JobId) -> Result<(), Violation> {
        let last = self.leases.keys().next_back();
        match self.completed_by {
            Some(token) if Some(&token) < last => Err(Violation::Revived(id)),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use ordercast_sim::replica::Campaign;

    use super::{super::queue::Command, *};

    #[test]
    fn the_queue_passes_in_the_simulator() {
        Campaign::machine(Queue::default, |queue, dice| match dice.pick(queue.leased.values()) {
            Some(lease) if dice.chance(0.3) => {
                Command::Complete { job: lease.job, token: lease.token }
            }
            _ if dice.chance(0.5) => {
                Command::Claim { term: Duration::from_millis(dice.below(5_000)) }
            }
            _ => Command::Enqueue { work: dice.number().to_string() },
        })
        .invariant("no job both waits and is leased", |queue| {
            queue.leased.keys().all(|job| !queue.waiting.contains_key(job))
        })
        .run(0..20)
        .unwrap();
    }

    fn call(ledger: &mut Ledger, call: Call, [start, end]: [u64; 2], answer: Option<Answer>) {
        let ticket = ledger.begin(call, Duration::from_secs(start));
        ledger.end(&ticket, answer.as_ref(), Duration::from_secs(end));
    }

    fn with_job_7() -> Ledger {
        let mut ledger = Ledger::default();
        let enqueue = Call::Enqueue(ledger.session.id(1));
        call(&mut ledger, enqueue, [0, 0], Some(Answer::Output(Output::Enqueued(7))));
        ledger
    }

    fn claim(ledger: &mut Ledger, token: u64, times: [u64; 2]) {
        let lease = Output::Claimed(Lease { job: 7, work: "1".into(), token });
        let term = Duration::from_secs(10);
        call(ledger, Call::Claim { term }, times, Some(Answer::Output(lease)));
    }

    #[test]
    fn a_job_may_be_missing_only_if_a_call_may_have_completed_it() {
        for (outcome, violation) in
            [(None, None), (Some(Output::LeaseEnded), Some(Violation::Lost(7)))]
        {
            let mut ledger = with_job_7();
            call(
                &mut ledger,
                Call::Complete { job: 7, token: 8 },
                [1, 1],
                outcome.map(Answer::Output),
            );
            call(&mut ledger, Call::Audit, [2, 2], Some(Answer::Queue(Queue::default())));
            assert_eq!(ledger.violation, violation);
        }
    }

    #[test]
    fn a_lease_counts_from_before_its_holder_asked_and_a_completed_job_has_no_more() {
        let mut ledger = with_job_7();
        claim(&mut ledger, 8, [0, 5]);
        claim(&mut ledger, 9, [9, 10]);
        assert_eq!(ledger.violation, None);
        claim(&mut ledger, 10, [18, 18]);
        assert!(matches!(
            ledger.violation.take(),
            Some(Violation::TwoLeases { tokens: [9, 10], .. })
        ));
        let completed = Some(Answer::Output(Output::Completed));
        call(&mut ledger, Call::Complete { job: 7, token: 9 }, [19, 19], completed);
        assert_eq!(ledger.violation, Some(Violation::Revived(7)));
    }
}
