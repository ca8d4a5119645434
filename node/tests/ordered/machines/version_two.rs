//! The example's queue as its second version might be: jobs have a priority, and can be cancelled.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use ordercast::{Codec, CodecError, Context, Machine, Reader, Writer};
use serde::{Deserialize, Serialize};

use super::queue::{self, JobId, Lease, Output};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Queue {
    pub(super) jobs: BTreeMap<JobId, Job>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) work: String,
    priority: u8,
    token: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Command {
    Cancel {
        job: JobId,
    },
    Complete {
        job: JobId,
        token: u64,
    },
    Claim {
        term: Duration,
    },
    Enqueue {
        #[serde(default)]
        priority: u8,
        work: String,
    },
}

impl Machine for Queue {
    type Command = Command;
    type Output = Output;
    type Snapshot = Self;
    const CODEC: Codec = Codec::MessagePack;
    const VERSION: u32 = 2;

    fn version_for(command: &Command) -> u32 {
        if matches!(command, Command::Cancel { .. }) { 2 } else { 1 }
    }

    fn apply(&mut self, command: Command, context: &mut Context<'_>) -> Output {
        match command {
            Command::Enqueue { priority, work } => {
                let priority = if context.version() >= 2 { priority } else { 0 };
                self.jobs.insert(context.position(), Job { work, priority, token: None });
                Output::Enqueued(context.position())
            }
            Command::Claim { term } => {
                let waiting = self.jobs.iter_mut().filter(|(_, it)| it.token.is_none());
                let first = waiting.min_by_key(|(_, it)| Reverse(it.priority));
                let Some((&job, first)) = first else { return Output::NoWork };
                first.token = Some(context.position());
                context.set_timer(job, term);
                Output::Claimed(Lease { job, work: first.work.clone(), token: context.position() })
            }
            Command::Complete { job, token }
                if self.jobs.get(&job).is_none_or(|it| it.token != Some(token)) =>
            {
                Output::LeaseEnded
            }
            Command::Complete { job, .. } | Command::Cancel { job } => {
                self.jobs.remove(&job);
                context.cancel_timer(job);
                Output::Completed
            }
        }
    }

    fn on_timer(&mut self, job: JobId, _: &mut Context<'_>) {
        self.jobs.entry(job).and_modify(|job| job.token = None);
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, queue: Self) {
        *self = queue;
    }

    fn write_snapshot(queue: &Self, to: Writer<'_>) -> Result<(), CodecError> {
        if to.version() < 2 { to.write(&queue.as_version_one()) } else { to.write(queue) }
    }

    fn read_snapshot(from: Reader<'_>) -> Result<Self, CodecError> {
        if from.version() >= 2 {
            return from.read();
        }
        let queue::Queue { waiting, leased } = from.read()?;
        let waiting = waiting.into_iter().map(|(job, work)| (job, work, None));
        let leased = leased.into_values().map(|it| (it.job, it.work, Some(it.token)));
        let job = |(job, work, token)| (job, Job { work, priority: 0, token });
        Ok(Self { jobs: waiting.chain(leased).map(job).collect() })
    }

    fn digest(&self, version: u32) -> Option<u64> {
        if version < 2 {
            ordercast::digest(&self.as_version_one())
        } else {
            ordercast::digest(self)
        }
    }
}

impl Queue {
    fn as_version_one(&self) -> queue::Queue {
        let mut old = queue::Queue::default();
        for (&job, Job { work, token, .. }) in &self.jobs {
            let work = work.clone();
            match *token {
                Some(token) => drop(old.leased.insert(job, Lease { job, work, token })),
                None => drop(old.waiting.insert(job, work)),
            }
        }
        old
    }
}
