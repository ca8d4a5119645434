//! Members crash, pause, leave and come back, under load.

use std::{
    collections::BTreeMap,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use ordercast::{Config, Replica, StateMachine};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::support::{Group, ORDERS, PATIENCE, Process, Signal, wait_until};

#[test]
fn killing_the_first_member_loses_nothing_that_a_survivor_sent() {
    for order in &ORDERS[..4] {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b, mut c] = group.form();
        a.stream(usize::MAX);
        b.stream(50);
        c.await_deliveries(3000);
        a.kill();
        // It comes back under its name, at another address.
        let mut reborn = group.join("a", &c);
        reborn.await_view("abc");
        wait_until("all of b's lines", || c.texts_from("b").len() == 5000);
        reborn.tell("back again\n");
        for member in [&b, &c, &reborn] {
            wait_until("a's return", || member.texts_from("a").contains(&"back again".into()));
        }
        Group::check("--complete", [&b, &c, &reborn]);
        Group::check("", [&a, &b, &c, &reborn]);
        assert!(b.events("unconfirmed").is_empty() && reborn.events("snapshot").len() == 1);
    }
}

#[test]
fn a_paused_member_is_excluded_and_rejoins_by_itself() {
    let group = Group::new("abc", "");
    let [mut a, mut b, mut c] = group.form();
    [&mut a, &mut b].into_iter().for_each(|member| member.stream(50));
    c.await_deliveries(2000);
    a.signal(Signal::STOP);
    c.await_view("bc");
    a.signal(Signal::CONT);
    a.await_event("excluded");
    a.await_event("snapshot");
    c.await_view("abc");
    wait_until("the last line of each", || {
        let is_last = |d: &serde_json::Value| d["data"] == "a says 5000";
        c.texts_from("b").len() == 5000
            && (c.deliveries().any(|d| is_last(&d)) || a.events("unconfirmed").iter().any(is_last))
    });
    c.tell("the end\n");
    for member in [&a, &b, &c] {
        wait_until("the end", || !member.texts_from("c").is_empty());
    }
    Group::check("--complete", [&a, &b, &c]);
}

#[test]
fn eight_members_join_at_once() {
    for order in ["sequencer", "consensus"] {
        let group = Group::new("a", &format!("--order {order}"));
        let [a] = group.form();
        let mut joiners = ["b", "c", "d", "e", "f", "g", "h", "i"].map(|name| group.join(name, &a));
        joiners.iter_mut().for_each(|joiner| joiner.await_view("abcdefghi"));
    }
}

const LANES: u64 = 32;
const SETTINGS: &str = "ORDERCAST_TEST_REPLICA";

/// Every process sends along several lanes, each of which counts from 1.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Ledger {
    counts: BTreeMap<u64, u64>,
    /// Depends on every command, and on their order.
    digest: u64,
    lost_or_repeated: u64,
    finished_lanes: u64,
}

impl StateMachine for Ledger {
    /// A lane, and its next number or `None` at its end.
    type Command = (u64, Option<u64>);
    type Output = u64;
    type Snapshot = Self;

    fn apply(&mut self, (lane, number): Self::Command) -> u64 {
        let count = self.counts.entry(lane).or_default();
        *count += 1;
        self.digest = self.digest.wrapping_mul(0x100_0000_01b3) ^ lane;
        self.lost_or_repeated += u64::from(number.is_some_and(|number| number != *count));
        self.finished_lanes += u64::from(number.is_none());
        *count
    }

    fn snapshot(&self) -> Self {
        self.clone()
    }

    fn restore(&mut self, snapshot: Self) {
        *self = snapshot;
    }
}

/// One replica, which sends until SIGUSR1 and leaves on SIGTERM.
#[tokio::main(flavor = "current_thread")]
async fn run_replica(settings: &str) {
    let (name, order, founders): (String, String, BTreeMap<String, String>) =
        serde_json::from_str(settings).unwrap();
    let mut terminate = signal(SignalKind::terminate()).unwrap();
    let mut finish = signal(SignalKind::user_defined1()).unwrap();
    let config = Config::new(&name, &founders[&name]).order(order.parse().unwrap());
    let config = founders.iter().fold(config, |config, (name, at)| config.peer(name, at));
    let replica = Arc::new(config.replicate(Ledger::default()).await.unwrap());

    let finishing = Arc::new(AtomicBool::new(false));
    let mut lanes = tokio::task::JoinSet::new();
    for lane in 0..LANES {
        let lane = u64::from(std::process::id()) * LANES + lane;
        lanes.spawn(run_lane(replica.clone(), lane, finishing.clone()));
    }
    let mut report = tokio::time::interval(Duration::from_millis(20));
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = finish.recv() => finishing.store(true, Ordering::Relaxed),
            Some(ended) = lanes.join_next() => ended.unwrap(),
            _ = report.tick() => replica.read(|ledger| {
                let own = ledger.counts.get(&(u64::from(std::process::id()) * LANES));
                let Ledger { digest, lost_or_repeated, finished_lanes, .. } = ledger;
                let state = [digest, lost_or_repeated, finished_lanes];
                println!("\n{}", serde_json::json!({"type": "state", "own": own, "state": state}));
            }),
        }
    }
    lanes.shutdown().await;
    Arc::into_inner(replica).unwrap().leave().await.unwrap();
}

async fn run_lane(replica: Arc<Replica<Ledger>>, lane: u64, finishing: Arc<AtomicBool>) {
    for number in (1..).take_while(|_| !finishing.load(Ordering::Relaxed)) {
        assert_eq!(replica.execute(&(lane, Some(number)), PATIENCE).await, Ok(number));
    }
    replica.execute(&(lane, None), PATIENCE).await.unwrap();
}

#[test]
fn a_rolling_restart_of_five_ends_with_one_state() {
    // The replicas are this very test, run again in processes of their own.
    if let Ok(settings) = std::env::var(SETTINGS) {
        return run_replica(&settings);
    }
    for order in ["sequencer", "vote", "consensus"] {
        rolling_restart(order);
    }
}

fn rolling_restart(order: &str) {
    let group = Group::new("abcde", "");
    let start = |name: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["a_rolling_restart_of_five", "--nocapture"]);
        command.env(SETTINGS, serde_json::json!([name, order, group.addresses]).to_string());
        Process::spawn(name, group.addresses[name], &group.next_log(name), command, |_| {})
    };
    let await_work = |member: &mut Process| {
        let what = format!("{} to work under {order}", member.name);
        wait_until(what, || member.await_event("state")["own"].as_u64() > Some(20));
    };
    let mut members = ["a", "b", "c", "d", "e"].map(start);
    members.iter_mut().for_each(await_work);
    for (signal, status) in [(Signal::KILL, None), (Signal::TERM, Some(0))] {
        for member in &mut members {
            member.signal(signal);
            assert_eq!(member.exit(), status);
            *member = start(&member.name);
            await_work(member);
        }
    }
    members.iter().for_each(|member| member.signal(Signal::USR1));
    let states = members.each_mut().map(|member| {
        wait_until("all lanes to end", || member.await_event("state")["state"][2] == 5 * LANES);
        member.await_event("state")["state"].clone()
    });
    assert!(states.iter().all(|state| *state == states[0] && state[1] == 0), "{states:?}");
}
