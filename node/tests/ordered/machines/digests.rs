//! A replica that differs is caught.

use ordercast::{Context, Machine, Order, ReplicaError, Replicated};

use super::{member, ready, status_where};
use crate::{library::soon, support::PATIENCE};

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

async fn with_errors(errors: [u64; 3]) -> [Replicated<Sum>; 3] {
    let sum = |index: usize| Sum { total: 0, error: errors[index] };
    let a = ready(member("a", Order::Consensus), sum(0)).await;
    let join = |name| member(name, Order::Consensus).join(a.local_addr());
    let (b, c) = (ready(join("b"), sum(1)).await, ready(join("c"), sum(2)).await);
    a.execute(&10, PATIENCE).await.unwrap();
    [a, b, c]
}

#[tokio::test]
async fn the_one_that_differs_from_the_majority_stops_even_if_it_leads() {
    let [a, b, c] = with_errors([1, 0, 0]).await;
    let stop = soon(a.stopped()).await;
    assert!(matches!(stop, Err(ReplicaError::Differs { .. })), "{stop:?}");
    b.execute(&5, PATIENCE).await.unwrap();
    assert_eq!(soon(c.read_at(b.position(), |sum| sum.total)).await, Ok(15));
}

#[tokio::test]
async fn with_no_majority_nobody_can_join_until_the_wrong_ones_are_gone() {
    let [a, b, c] = with_errors([0, 1, 2]).await;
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
