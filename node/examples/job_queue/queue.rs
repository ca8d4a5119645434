//! The queue's state machine, and a worker's way to get a job from it.

use std::{
    collections::BTreeMap,
    error::Error,
    time::{Duration, Instant},
};

use ordercast::{Codec, Context, Machine, Replicated};
use serde::{Deserialize, Serialize};

/// A job's number is the position of the command that enqueued it.
pub(crate) type JobId = u64;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub(crate) waiting: BTreeMap<JobId, String>,
    pub(crate) leased: BTreeMap<JobId, Lease>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lease {
    pub(crate) job: JobId,
    pub(crate) work: String,
    /// Higher for each later lease, so that a worker whose lease has ended cannot complete the job.
    pub(crate) token: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Command {
    Enqueue { work: String },
    Claim { term: Duration },
    Complete { job: JobId, token: u64 },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Output {
    Enqueued(JobId),
    Claimed(Lease),
    NoWork,
    Completed,
    LeaseEnded,
}

impl Machine for Queue {
    type Command = Command;
    type Output = Output;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Output {
        match command {
            Command::Enqueue { work } => {
                self.waiting.insert(context.position(), work);
                Output::Enqueued(context.position())
            }
            Command::Claim { term } => {
                let Some((job, work)) = self.waiting.pop_first() else { return Output::NoWork };
                let lease = Lease { job, work, token: context.position() };
                self.leased.insert(job, lease.clone());
                context.set_timer(job, term);
                Output::Claimed(lease)
            }
            Command::Complete { job, token } => {
                if self.leased.get(&job).is_none_or(|lease| lease.token != token) {
                    return Output::LeaseEnded;
                }
                self.leased.remove(&job);
                context.cancel_timer(job);
                Output::Completed
            }
        }
    }

    fn on_timer(&mut self, job: JobId, _: &mut Context<'_>) {
        self.waiting.extend(self.leased.remove(&job).map(|lease| (job, lease.work)));
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, queue: Self) {
        *self = queue;
    }

    fn digest(&self, _version: u32) -> Option<u64> {
        ordercast::digest(self)
    }
}

/// Waits for a job, and gives its lease and the moment until which that lasts.
pub(crate) async fn next_job(
    queue: &Replicated<Queue>,
    term: Duration,
) -> Result<(Lease, Instant), Box<dyn Error + Send + Sync>> {
    loop {
        queue.wait_for(|queue| (!queue.waiting.is_empty()).then_some(())).await?;
        // The holder counts from before it asked, so its lease ends here no later than in the group.
        let until = Instant::now() + term;
        if let Output::Claimed(lease) = queue.execute(&Command::Claim { term }, term).await? {
            return Ok((lease, until));
        }
    }
}
