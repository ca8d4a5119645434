//! A `Machine` on real sockets, with the job queue of the example.

mod commands;
mod digests;
mod large;
mod locks_in_upgrades;
mod on_disk;
#[path = "../../../examples/job_queue/queue.rs"]
mod queue;
mod ready_made;
mod stale_stores;
mod stored;
mod version_two;
mod versions;

use std::{fmt::Debug, path::Path};

use ordercast::{
    Config, Incompatible, Machine, Order, ReplicaError, ReplicaStatus, Replicated, StartError,
};

use self::queue::{Command, Output, Queue};
use crate::{library::soon, support::PATIENCE};

fn member(name: &str, order: Order) -> Config {
    Config::new(name, "127.0.0.1:0").order(order)
}

fn durable(directory: &Path) -> Config {
    member("a", Order::Consensus).data_dir(directory)
}

/// Why a replica was refused, or has stopped.
#[track_caller]
fn incompatible(stop: Result<impl Debug, impl Into<StartError>>) -> Incompatible {
    match stop.map_err(Into::into) {
        Err(StartError::Replica(ReplicaError::Incompatible(cause))) => cause,
        other => panic!("{other:?}"),
    }
}

async fn ready<M: Machine>(config: Config, machine: M) -> Replicated<M> {
    let replica = config.start_machine(machine).await.unwrap();
    if soon(replica.ready()).await.is_err() {
        panic!("it stopped: {:?}", replica.stopped().await);
    }
    replica
}

/// Members a, b and c, of which the last two have joined the first.
async fn trio<M: Machine + Default>(adjust: impl Fn(&str) -> Config) -> [Replicated<M>; 3] {
    let a = ready(adjust("a"), M::default()).await;
    let join = |name| ready(adjust(name).join(a.local_addr()), M::default());
    let (b, c) = (join("b").await, join("c").await);
    [a, b, c]
}

fn job(work: &str) -> Command {
    Command::Enqueue { work: work.into() }
}

async fn enqueue(queue: &Replicated<Queue>, work: &str) -> u64 {
    match queue.execute(&job(work), PATIENCE).await {
        Ok(Output::Enqueued(job)) => job,
        other => panic!("{other:?}"),
    }
}

fn waiting(queue: &Queue) -> Vec<String> {
    queue.waiting.values().cloned().collect()
}

/// Asks until the replica's status is as wanted.
async fn status_where<M: Machine>(
    replica: &Replicated<M>,
    holds: impl Fn(&ReplicaStatus) -> bool,
) -> ReplicaStatus {
    soon(async {
        loop {
            match replica.status().await.unwrap().replica.unwrap() {
                status if holds(&status) => return status,
                _ => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
            }
        }
    })
    .await
}
