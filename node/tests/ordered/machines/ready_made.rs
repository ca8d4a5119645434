//! The ready-made map and locks, and a replica that only observes.

use std::{future::pending, time::Duration};

use ordercast::{
    LockError, Order, Replicated, WatchError,
    locks::{Command as LockCommand, Locks},
    map::{ChangeKind, Command, Map},
};
use tokio::sync::mpsc;

use super::{member, ready, trio};
use crate::{
    library::{cut_off, proxied, soon},
    support::{Group, PATIENCE},
};

type Names = Map<String, String>;

/// No lease of this term ends within a test.
const LONG: Duration = Duration::from_secs(3600);

async fn await_claims(replica: &Replicated<Locks>, count: usize) {
    soon(replica.wait_for(|locks| (locks.claims("x").count() == count).then_some(())))
        .await
        .unwrap();
}

#[tokio::test]
async fn a_watcher_at_an_observer_gets_each_change_from_a_position_or_is_told_that_it_cannot() {
    let a = ready(member("a", Order::Consensus), Names::default().history(4)).await;
    let put = async |at: &Replicated<Names>, command| at.execute(&command, PATIENCE).await.unwrap();
    let first = put(&a, Command::put("key", "one").if_absent()).await;
    let x =
        ready(member("x", Order::Consensus).observer(true).join(a.local_addr()), Names::default())
            .await;
    let refused = put(&x, Command::put("key", "two").if_absent()).await;
    assert!(!refused.is_applied && refused.previous.unwrap().revision == first.position);
    let brief =
        Command::put("key", "two").if_revision(first.position).expiring(Duration::from_millis(50));
    assert!(put(&x, brief).await.is_applied);

    let mut watch = x.watch(first.position);
    assert_eq!(soon(watch.next()).await.unwrap().kind, ChangeKind::Put("two".to_owned()));
    assert_eq!(soon(watch.next()).await.unwrap().kind, ChangeKind::Expired);
    assert!(x.read(Names::is_empty));

    a.promote(&"x".parse().unwrap()).await.unwrap();
    x.demote(&"a".parse().unwrap()).await.unwrap();
    let mut last = 0;
    for (key, at) in ["p", "q", "r", "s", "t"].into_iter().zip([&a, &x].into_iter().cycle()) {
        last = put(at, Command::put(key, "")).await.position;
    }
    soon(x.read_at(last, |_| ())).await.unwrap();
    assert!(matches!(watch.next().await, Err(WatchError::Forgotten(_))));
}

#[tokio::test]
async fn a_lock_passes_on_in_turn_when_it_is_dropped_or_its_holder_leaves() {
    for order in [Order::Sequencer, Order::Consensus] {
        let [a, b, c] = trio::<Locks>(|name| member(name, order)).await;
        assert_eq!(a.lock("x", Duration::ZERO).await.unwrap_err(), LockError::TermTooShort);
        let first = soon(a.lock("x", LONG)).await.unwrap();
        let mut waiters = Vec::new();
        for (ahead, replica) in [&c, &b, &c].into_iter().cloned().enumerate() {
            waiters.push(tokio::spawn(async move { replica.lock("x", LONG).await.unwrap() }));
            await_claims(&a, ahead + 2).await;
        }
        waiters.remove(0).abort();
        await_claims(&a, 3).await;

        let token = first.token();
        drop(first);
        let second = soon(waiters.remove(0)).await.unwrap();
        assert!(second.is_held() && second.token() > token && !waiters[0].is_finished());
        b.leave().await.unwrap();
        assert!(!second.is_held());
        assert!(soon(waiters.remove(0)).await.unwrap().token() > second.token());
        assert!(matches!(b.lock("x", LONG).await, Err(LockError::Stopped(_))));
    }
}

/// Says when a task is dropped.
struct Running(mpsc::UnboundedSender<(&'static str, Option<u64>)>, &'static str);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.send((self.1, None));
    }
}

#[tokio::test]
async fn a_singleton_is_cancelled_before_it_starts_elsewhere() {
    let group = Group::new("abc", "").proxied();
    let start = |name| ready(proxied(&group, name).order(Order::Consensus), Locks::default());
    let (a, b, c) = tokio::join!(start("a"), start("b"), start("c"));
    let ((report, mut reports), replicas) =
        (mpsc::unbounded_channel(), [("a", a), ("b", b), ("c", c)]);
    for (name, replica) in replicas.clone() {
        let report = report.clone();
        let task = move |token| {
            _ = report.send((name, Some(token)));
            let running = Running(report.clone(), name);
            async move { (pending::<()>().await, running) }
        };
        tokio::spawn(async move {
            replica.run_singleton("x", Duration::from_secs(2), task).await.map(drop)
        });
    }
    let (mut holder, mut token) = soon(reports.recv()).await.unwrap();
    for leaves in [false, true] {
        if leaves {
            group.network.as_ref().unwrap().heal();
            replicas.iter().find(|it| it.0 == holder).unwrap().1.leave().await.unwrap();
        } else {
            cut_off(&group, holder);
        }
        assert_eq!(soon(reports.recv()).await.unwrap(), (holder, None));
        let next = soon(reports.recv()).await.unwrap();
        assert!(next.0 != holder && next.1 > token, "{next:?}");
        (holder, token) = next;
    }
}

#[tokio::test]
async fn a_singleton_can_make_its_own_member_leave() {
    let a = ready(member("a", Order::Consensus), Locks::default()).await;
    let outcome = soon(a.run_singleton("x", LONG, |_| a.leave())).await;
    assert!(matches!(outcome, Err(LockError::Stopped(_))), "{outcome:?}");
    soon(a.stopped()).await.unwrap();
}

#[tokio::test]
async fn a_guard_that_is_dropped_in_an_outage_releases_its_lock_afterwards() {
    let group = Group::new("ab", "").proxied();
    let start = |name| ready(proxied(&group, name).order(Order::Consensus), Locks::default());
    let (a, b) = tokio::join!(start("a"), start("b"));
    let guard = soon(a.lock("x", LONG)).await.unwrap();
    cut_off(&group, "a");
    // The first wait lets the agreed time grow stale, and the second outlasts an attempt to release.
    let absent = LockCommand::Release { lock: "y".into(), ticket: 0 };
    a.execute(&absent, Duration::from_secs(3)).await.unwrap_err();
    drop(guard);
    a.execute(&absent, Duration::from_secs(6)).await.unwrap_err();
    group.network.as_ref().unwrap().heal();
    soon(b.lock("x", LONG)).await.map(drop).unwrap();
}
