//! How soon a lock passes on, among three durable replicas on one thread, over loopback.

use std::time::{Duration, Instant};

use ordercast::{
    Config, Order, Replicated,
    locks::{Command, Locks},
};

const ROUNDS: usize = 40;
const LOCK: &str = "work";
const TERM: Duration = Duration::from_millis(400);
const LONG: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
enum Cause {
    /// The holder never renews.
    LeaseEnds,
    Released,
    HolderLeaves,
}

/// The time from the end of the holder's claim until `waiter` has the lock.
async fn pass_on(holder: &Replicated<Locks>, waiter: &Replicated<Locks>, cause: Cause) -> Duration {
    let (asked, mut guard) = (Instant::now(), None);
    if let Cause::LeaseEnds = cause {
        let acquire = Command::Acquire { lock: LOCK.into(), ticket: 0, term: TERM };
        holder.execute(&acquire, LONG).await.unwrap();
    } else {
        guard = Some(holder.lock(LOCK, LONG).await.unwrap());
    }
    let end = async {
        holder.wait_for(|locks| locks.claims(LOCK).nth(1).map(drop)).await.unwrap();
        let now = Instant::now();
        match cause {
            Cause::LeaseEnds => return asked + TERM,
            Cause::Released => drop(guard.take()),
            Cause::HolderLeaves => holder.retire().await.unwrap(),
        }
        now
    };
    let (granted, end) =
        tokio::join!(async { waiter.lock(LOCK, LONG).await.map(|_| Instant::now()) }, end);
    granted.unwrap().checked_duration_since(end).expect("the lock passed on too soon")
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let (scratch, mut replicas) = (tempfile::tempdir().unwrap(), Vec::<Replicated<Locks>>::new());
    let start = async |name: String, via: Option<&Replicated<Locks>>| {
        let config = Config::new(&name, "127.0.0.1:0").order(Order::Consensus);
        let config = via.into_iter().fold(config, |config, via| config.join(via.local_addr()));
        let replica = config.data_dir(scratch.path().join(name)).start_machine(Locks::default());
        let replica = replica.await.unwrap();
        replica.ready().await.unwrap();
        replica
    };
    for name in ["a", "b", "c"] {
        replicas.push(start(name.into(), replicas.first()).await);
    }
    println!("| cause | median | longest |\n| --- | --- | --- |");
    for cause in [Cause::LeaseEnds, Cause::Released, Cause::HolderLeaves] {
        let mut times = Vec::new();
        for round in 0..ROUNDS {
            replicas.rotate_left(1);
            times.push(pass_on(&replicas[0], &replicas[1], cause).await);
            replicas[1].wait_for(|locks| locks.holder(LOCK).is_none().then_some(())).await.unwrap();
            if let Cause::HolderLeaves = cause {
                replicas[0] = start(format!("m{round}"), replicas.last()).await;
            }
        }
        times.sort();
        println!("| {cause:?} | {:.1?} | {:.1?} |", times[ROUNDS / 2], times[ROUNDS - 1]);
    }
}
