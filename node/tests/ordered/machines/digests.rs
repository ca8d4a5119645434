//! A replica that differs is caught.

use std::{fs, path::Path};

use ordercast::{
    Config, Context, Machine, Order, Recovery, ReplicaError, Replicated, StartError, StoreError,
    StoreFault,
};

use super::{member, ready, status_where};
use crate::{
    library::soon,
    support::{PATIENCE, expect},
};

/// Adds `error` too, which is not part of its state.
struct Sum {
    total: u64,
    error: u64,
}

impl Machine for Sum {
    type Command = u64;
    type Output = ();
    type Snapshot = u64;

    fn apply(&mut self, amount: u64, _: &mut Context<'_>) {
        self.total += amount + self.error;
    }

    fn snapshot(&self) -> u64 {
        self.total
    }

    fn restore(&mut self, total: u64) {
        self.total = total;
    }

    fn digest(&self, _: u32) -> Option<u64> {
        Some(self.total)
    }
}

fn in_memory(name: &str) -> Config {
    member(name, Order::Consensus)
}

fn on_disk(root: &Path, name: &str) -> Config {
    in_memory(name).data_dir(root.join(name))
}

async fn with_errors(errors: [u64; 3], config: impl Fn(&str) -> Config) -> [Replicated<Sum>; 3] {
    let sum = |index: usize| Sum { total: 0, error: errors[index] };
    let a = ready(config("a"), sum(0)).await;
    let join = |name| config(name).join(a.local_addr());
    let (b, c) = (ready(join("b"), sum(1)).await, ready(join("c"), sum(2)).await);
    a.execute(&10, PATIENCE).await.unwrap();
    [a, b, c]
}

#[tokio::test]
async fn the_one_that_differs_from_the_majority_stops_even_if_it_leads() {
    let [a, b, c] = with_errors([1, 0, 0], in_memory).await;
    let stop = soon(a.stopped()).await;
    assert!(matches!(stop, Err(ReplicaError::Differs { .. })), "{stop:?}");
    b.execute(&5, PATIENCE).await.unwrap();
    assert_eq!(soon(c.read_at(b.position(), |sum| sum.total)).await, Ok(15));
}

#[tokio::test]
async fn with_no_majority_nobody_can_join_until_the_wrong_ones_are_gone() {
    let [a, b, c] = with_errors([0, 1, 2], in_memory).await;
    let join = || member("d", Order::Consensus).join(a.local_addr());
    let d = join().start_machine(Sum { total: 0, error: 0 }).await.unwrap();
    let stop = soon(d.stopped()).await;
    assert!(matches!(stop, Err(ReplicaError::Disputed { .. })), "{stop:?}");
    status_where(&a, |status| status.disputed_at.is_some()).await;
    let warnings = a.status().await.unwrap().warnings;
    assert!(warnings.iter().any(|it| it.contains("none has a majority")), "{warnings:?}");

    b.leave().await.unwrap();
    c.leave().await.unwrap();
    let d = ready(join(), Sum { total: 0, error: 0 }).await;
    status_where(&d, |status| status.disputed_at.is_none()).await;
    d.execute(&5, PATIENCE).await.unwrap();
    assert_eq!(d.read(|sum| sum.total), 15);
}

async fn assert_refused(config: Config) {
    match config.start_machine(Sum { total: 0, error: 0 }).await {
        Err(StartError::Storage(StoreError { fault: StoreFault::Diverged, .. })) => {}
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_directory_that_has_differed_is_refused_until_its_mark_is_deleted() {
    let root = tempfile::tempdir().unwrap();
    let [a, _b, c] = with_errors([0, 0, 1], |name| on_disk(root.path(), name)).await;
    assert!(soon(c.stopped()).await.is_err());
    let (directory, again) =
        (root.path().join("c"), || on_disk(root.path(), "c").join(a.local_addr()));
    assert_refused(again()).await;
    assert!(matches!(Recovery::open(&directory).unwrap_err().fault, StoreFault::Diverged));
    let inspect = format!("inspect --data-dir {}", directory.display());
    expect(&inspect, 0, "diverged   yes");
    let mark = directory.join("diverged");
    assert!(fs::read_to_string(&mark).unwrap().contains("differs from that of the majority"));

    // No snapshot holds the wrong state, so the mended machine gets the right one from the log.
    fs::remove_file(mark).unwrap();
    expect(&format!("{inspect} --json"), 0, r#""diverged":false"#);
    let c = ready(again(), Sum { total: 0, error: 0 }).await;
    assert_eq!(soon(c.read_at(a.position(), |sum| sum.total)).await, Ok(10));
}

#[tokio::test]
async fn a_joiner_does_not_start_again_on_a_state_that_was_in_dispute() {
    let ([a, _b, _c], root) =
        (with_errors([0, 1, 2], in_memory).await, tempfile::tempdir().unwrap());
    let join = || on_disk(root.path(), "d").join(a.local_addr());
    let d = join().start_machine(Sum { total: 0, error: 0 }).await.unwrap();
    assert!(matches!(soon(d.stopped()).await, Err(ReplicaError::Disputed { .. })));
    assert_refused(join()).await;
}
