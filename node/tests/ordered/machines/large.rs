//! States that go through files, and machines that take their time.

use std::{
    sync::{Arc, Condvar, Mutex},
    time::Duration,
};

use ordercast::{
    Backup, Bytes, CommandError, Config, Context, Machine, Order, Parts, Remote, ReplicaError,
    Replicated, SnapshotStage, StateMachine, Status,
};
use tokio::sync::Notify;

use super::{member, ready};
use crate::{library::soon, support::PATIENCE};

/// Enough of them are too many for memory, and for the buffers of a group.
const BLOCK: usize = 256 << 10;
const MANY: usize = 24;

/// Holds up whoever passes it, for as long as it is shut.
#[derive(Clone, Default)]
struct Gate(Arc<(Mutex<bool>, Condvar)>, Arc<Notify>);

impl Gate {
    fn shut(&self, is_shut: bool) {
        *self.0.0.lock().unwrap() = is_shut;
        self.0.1.notify_all();
    }

    /// Returns once anyone has come to it.
    async fn reached(&self) {
        soon(self.1.notified()).await;
    }

    fn pass(&self) {
        self.1.notify_one();
        drop(self.0.1.wait_timeout_while(self.0.0.lock().unwrap(), PATIENCE, |is_shut| *is_shut));
    }
}

#[derive(Default)]
struct Blocks {
    blocks: Vec<Bytes>,
    /// It is passed halfway through each snapshot and each restore.
    gate: Gate,
    lacks_parts: bool,
}

impl Machine for Blocks {
    type Command = Bytes;
    type Output = usize;
    type Snapshot = Vec<Bytes>;

    fn apply(&mut self, block: Bytes, _: &mut Context<'_>) -> usize {
        StateMachine::apply(self, block)
    }

    fn snapshot(&self) -> Vec<Bytes> {
        unreachable!("it has parts")
    }

    fn restore(&mut self, _: Vec<Bytes>) {
        unreachable!("it has parts")
    }

    fn snapshot_parts(&self, _: u32) -> Option<Parts<Vec<Bytes>>> {
        let (blocks, gate) = (self.blocks.clone().into_iter().enumerate(), self.gate.clone());
        Some(Box::new(blocks.map(move |(number, block)| {
            (number == MANY / 2).then(|| gate.pass());
            vec![block]
        })))
    }

    fn restore_parts(&mut self, parts: &mut dyn Iterator<Item = Vec<Bytes>>) {
        if !self.lacks_parts {
            self.blocks = parts.take(MANY / 2).flatten().collect();
            self.gate.pass();
            self.blocks.extend(parts.flatten());
        }
    }
}

impl StateMachine for Blocks {
    type Command = Bytes;
    type Output = usize;
    type Snapshot = Vec<Bytes>;

    fn apply(&mut self, block: Bytes) -> usize {
        block.is_empty().then(|| self.gate.pass());
        self.blocks.push(block);
        self.blocks.len()
    }

    fn snapshot(&self) -> Vec<Bytes> {
        self.blocks.clone()
    }

    fn restore(&mut self, blocks: Vec<Bytes>) {
        self.gate.pass();
        self.blocks = blocks;
    }
}

fn gated(gate: &Gate) -> Blocks {
    Blocks { gate: gate.clone(), ..Blocks::default() }
}

async fn add(replica: &Replicated<Blocks>, count: usize) {
    for number in 0..count {
        replica.execute(&vec![number as u8; BLOCK].into(), PATIENCE).await.unwrap();
    }
}

async fn until_status(status: impl AsyncFn() -> Status, holds: impl Fn(&Status) -> bool) -> Status {
    soon(async {
        loop {
            match status().await {
                status if holds(&status) => return status,
                _ => tokio::time::sleep(Duration::from_millis(5)).await,
            }
        }
    })
    .await
}

async fn until_stage(replica: &Replicated<Blocks>, stage: SnapshotStage) -> Status {
    let is_at_stage =
        |it: &Status| it.snapshot_progress.iter().any(|it| it.stage == stage && it.bytes > 0);
    let remote = Remote::new(replica.local_addr().into(), None);
    until_status(async || remote.status().await.unwrap(), is_at_stage).await
}

async fn assert_same(one: &Replicated<Blocks>, other: &Replicated<Blocks>, count: usize) {
    let blocks = |it: &Blocks| Some(it.blocks.clone()).filter(|blocks| blocks.len() >= count);
    let (one, other) =
        (soon(one.wait_for(blocks)).await.unwrap(), soon(other.wait_for(blocks)).await.unwrap());
    assert!(one.len() == count && one == other);
}

#[tokio::test]
async fn commands_go_on_while_a_snapshot_is_written_and_while_it_is_restored() {
    let dir = tempfile::tempdir().unwrap();
    let configs: [&dyn Fn(&str) -> Config; 3] =
        [&|name| member(name, Order::Sequencer), &|name| member(name, Order::Consensus), &|name| {
            member(name, Order::Consensus).data_dir(dir.path().join(name))
        }];
    for config in configs {
        let (writing, restoring) = (Gate::default(), Gate::default());
        let a = ready(config("a"), gated(&writing)).await;
        add(&a, MANY).await;
        [&writing, &restoring].iter().for_each(|gate| gate.shut(true));
        let b = config("b").join(a.local_addr()).start_machine(gated(&restoring)).await.unwrap();

        until_stage(&a, SnapshotStage::Writing).await;
        add(&a, MANY).await;
        writing.shut(false);
        let progress = until_stage(&b, SnapshotStage::Restoring).await.snapshot_progress.unwrap();
        assert!(
            Some(progress.bytes) < progress.total && progress.total > Some((MANY * BLOCK) as u64)
        );
        add(&a, MANY).await;
        assert_eq!(b.position(), 0);
        restoring.shut(false);

        assert_same(&a, &b, 3 * MANY).await;
        soon(b.ready()).await.unwrap();
        assert_eq!(a.status().await.unwrap().view.unwrap().id, 2);
    }
}

#[tokio::test]
async fn callers_keep_their_deadlines_while_the_machine_is_held_up_and_can_settle_later() {
    let gate = Gate::default();
    let a = ready(member("a", Order::Sequencer), gated(&gate)).await;
    let (slow, timeout) = (Bytes::new(), Duration::from_millis(200));
    gate.shut(true);
    let id = soon(async {
        loop {
            match a.execute(&slow, timeout).await {
                Err(CommandError::Unknown(id)) => break id,
                // A busy host can keep the replica from sending it in time.
                outcome => assert_eq!(outcome, Err(CommandError::Busy)),
            }
        }
    })
    .await;
    gate.reached().await;
    assert_eq!(a.execute(&"unsent".into(), timeout).await, Err(CommandError::Busy));
    gate.shut(false);

    // This would tell the group to forget the earlier output, if its caller had got that.
    assert_eq!(a.execute(&"later".into(), PATIENCE).await, Ok(2));
    assert_eq!(a.execute_once(id, &slow, PATIENCE).await, Ok(1));
    assert_eq!(a.read(|it| it.blocks.clone()), ["", "later"]);
}

#[tokio::test]
async fn a_state_machine_that_blocks_on_a_runtime_of_one_thread_keeps_its_place() {
    const FAILURE: Duration = Duration::from_millis(600);
    let (gate, config) =
        (Gate::default(), |name| member(name, Order::Sequencer).failure_timeout(FAILURE));
    let a = config("a").replicate(Blocks::default()).await.unwrap();
    a.execute(&vec![1; MANY * BLOCK].into(), PATIENCE).await.unwrap();
    gate.shut(true);
    let b = config("b").join(a.local_addr()).replicate(gated(&gate)).await.unwrap();
    until_status(async || b.status().await.unwrap(), |it| it.view.is_some()).await;
    // Neither may block the runtime, on which both members run.
    let read = tokio::time::timeout(2 * FAILURE, b.read_at(1, |it| it.blocks.len())).await;
    assert!(read.is_err());
    gate.shut(false);
    assert_eq!(soon(b.read_at(1, |it| it.blocks.len())).await, Ok(1));

    gate.shut(true);
    assert!(b.execute(&Bytes::new(), 2 * FAILURE).await.is_err());
    gate.shut(false);
    assert_eq!(b.execute(&"x".into(), PATIENCE).await, Ok(3));
    assert_eq!(a.status().await.unwrap().view.unwrap().id, 2);
}

#[tokio::test]
async fn a_joiner_gets_the_state_although_its_donor_leaves() {
    for order in [Order::Sequencer, Order::Consensus] {
        let gates = [Gate::default(), Gate::default()];
        let a = ready(member("a", order), gated(&gates[0])).await;
        let b = ready(member("b", order).join(a.local_addr()), gated(&gates[1])).await;
        add(&a, MANY).await;
        gates.iter().for_each(|gate| gate.shut(true));
        let c =
            member("c", order).join(b.local_addr()).start_machine(Blocks::default()).await.unwrap();
        until_stage(&a, SnapshotStage::Writing).await;
        drop(a);
        until_status(
            async || b.status().await.unwrap(),
            |it| it.view.iter().all(|it| it.members[0].name.as_str() == "b"),
        )
        .await;
        add(&b, MANY).await;
        gates.iter().for_each(|gate| gate.shut(false));
        assert_same(&b, &c, 2 * MANY).await;
    }
}

#[tokio::test]
async fn a_large_state_outlasts_a_restart_and_a_backup() {
    let root = tempfile::tempdir().unwrap();
    let [old, file, new] = ["old", "backup", "new"].map(|name| root.path().join(name));
    let config = |dir| member("a", Order::Consensus).data_dir(dir).retain_bytes(1 << 20);
    let a = ready(config(&old), Blocks::default()).await;
    let mut count = 0;
    // The manifest lists a second file once the snapshot that the log starts from is large.
    while std::fs::read(old.join("manifest"))
        .unwrap()
        .windows(9)
        .filter(|it| it == b"snapshot-")
        .count()
        < 2
    {
        assert!(count < 20 * MANY);
        add(&a, 1).await;
        count += 1;
    }
    let backup = Remote::new(a.local_addr().into(), None).backup(&file, drop).await.unwrap();
    assert!(backup.first_position > 16);
    a.leave().await.unwrap();
    Backup::restore(&file, &new, &backup.name, drop).unwrap();
    let (a, copy) = (
        ready(config(&old), Blocks::default()).await,
        ready(config(&new), Blocks::default()).await,
    );
    assert_same(&a, &copy, count).await;
}

#[tokio::test]
async fn code_that_takes_no_parts_stops_even_if_there_are_none() {
    let a = ready(member("a", Order::Consensus), Blocks::default()).await;
    let machine = Blocks { lacks_parts: true, ..Blocks::default() };
    let b =
        member("b", Order::Consensus).join(a.local_addr()).start_machine(machine).await.unwrap();
    let error = soon(b.stopped()).await.unwrap_err();
    assert!(
        matches!(error, ReplicaError::Snapshot(_)) && error.to_string().contains("restore_parts")
    );
}
