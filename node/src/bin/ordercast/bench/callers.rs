//! The workload of a `Replica`: each caller waits for one command's output before it gives the next.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::{Duration, Instant},
};

use hdrhistogram::Histogram;
use ordercast::{Replica, StateMachine};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::member::{Args, Share, Workload};
use crate::common::Outcome;

const TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Callers {
    replica: Replica<Tally>,
    /// This member's place among the founders, and a text. An empty one says that it has finished.
    command: (usize, String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Tally {
    commands: u64,
    /// A digest of their senders, which depends on the order.
    order: u64,
    finished: usize,
}

impl StateMachine for Tally {
    type Command = (usize, String);
    type Output = ();
    type Snapshot = Self;

    fn apply(&mut self, (member, text): Self::Command) {
        if text.is_empty() {
            self.finished += 1;
        } else {
            self.commands += 1;
            self.order = BuildHasherDefault::<DefaultHasher>::new().hash_one((self.order, member));
        }
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
    }
}

impl Workload for Callers {
    async fn start(args: &Args) -> Outcome<Self> {
        let config = args.flags.groups(1).await?.remove(0);
        let replica = config.replicate(Tally::default()).await?;
        replica.ready().await?;
        let me = args.flags.peers.iter().position(|(name, _)| *name == args.flags.member.name);
        Ok(Self { replica, command: (me.unwrap_or(0), "x".repeat(args.size)) })
    }

    async fn load(&mut self, args: &Args) -> Outcome<Share> {
        let end = Instant::now() + Duration::from_secs_f64(args.seconds);
        let start = |_| call(self.replica.clone(), self.command.clone(), end);
        let callers: JoinSet<_> = (0..args.callers.unwrap_or(1)).map(start).collect();
        let mut nanos = Histogram::new(3)?;
        for theirs in callers.join_all().await {
            nanos.add(theirs?)?;
        }
        self.replica.execute(&(self.command.0, String::new()), TIMEOUT).await?;
        let members = args.flags.peers.len();
        let whole =
            self.replica.wait_for(|it| (it.finished == members).then(|| it.clone())).await?;
        Ok(Share {
            sent: nanos.len(),
            delivered: whole.commands,
            order: whole.order,
            nanos: Some(nanos),
        })
    }

    async fn is_leader(&self) -> Outcome<bool> {
        let status = self.replica.status().await?;
        Ok(status.leader == Some(status.name))
    }

    async fn idle(&mut self) -> Outcome {
        self.replica.stopped().await?;
        std::future::pending().await
    }

    async fn round_trip(&mut self) -> Outcome {
        Ok(self.replica.execute(&self.command, TIMEOUT).await?)
    }
}

/// Gives the time of each call.
async fn call(
    replica: Replica<Tally>,
    command: (usize, String),
    end: Instant,
) -> Outcome<Histogram<u64>> {
    // Two digits keep a thousand of these small.
    let (mut nanos, mut now) = (Histogram::new(2)?, Instant::now());
    while now < end {
        replica.execute(&command, TIMEOUT).await?;
        let asked = std::mem::replace(&mut now, Instant::now());
        nanos.record((now - asked).as_nanos() as u64)?;
    }
    Ok(nanos)
}
