//! A replica stops rather than differ from its group.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    marker::PhantomData,
    path::Path,
    time::{Duration, Instant},
};

use ordercast::{
    CodecError, Config, Event, ExecuteError, Order, Receiver, RecvError, Replica, ReplicaError,
    SendError, SnapshotRequest, StartError, StateMachine,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{
    library::{Text, alone, cut_off, founders, next, proxied, soon},
    support::{Group, PATIENCE, free_address},
};

const TOTAL_ORDERS: [Order; 3] = [Order::Sequencer, Order::Vote, Order::Consensus];

/// What a command adds to a sum.
trait Amount: Serialize + DeserializeOwned + Send + 'static {
    fn amount(self) -> u64 {
        1
    }
}

#[derive(Serialize, Deserialize)]
enum Old {
    Add { n: u64 },
}

#[derive(Serialize, Deserialize)]
enum WithField {
    Add {
        n: u64,
        #[serde(default)]
        note: String,
    },
}

#[derive(Serialize, Deserialize)]
enum WithVariant {
    Add { n: u64 },
    AddDozen,
}

impl Amount for Old {
    fn amount(self) -> u64 {
        let Self::Add { n } = self;
        n
    }
}

impl Amount for WithField {}

impl Amount for WithVariant {
    fn amount(self) -> u64 {
        if let Self::Add { n } = self { n } else { 12 }
    }
}

struct Sum<C>(u64, PhantomData<C>);

fn sum<C>(start: u64) -> Sum<C> {
    Sum(start, PhantomData)
}

impl<C: Amount> StateMachine for Sum<C> {
    type Command = C;
    type Output = u64;
    type Snapshot = u64;

    fn apply(&mut self, command: C) -> u64 {
        self.0 += command.amount();
        self.0
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(&mut self, sum: u64) {
        self.0 = sum;
    }
}

async fn add(replica: &Replica<Sum<Old>>, n: u64) -> u64 {
    replica.execute(&Old::Add { n }, PATIENCE).await.unwrap()
}

fn member(name: &str, order: Order) -> Config {
    Config::new(name, "127.0.0.1:0").order(order)
}

fn durable(directory: &TempDir) -> Config {
    member("a", Order::Consensus).data_dir(directory.path())
}

pub(crate) fn files(directory: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
}

#[track_caller]
fn assert_stopped_at(error: &ReplicaError, expected: u64) {
    let text = error.to_string();
    assert!(text.contains(&format!("position {expected} ")), "{text}");
    assert!(text.contains(&format!("Config::skip_positions([{expected}])")), "{text}");
}

/// Expects the start to be refused, with the directory as it was.
async fn refusal<M: StateMachine>(config: Config, directory: &TempDir, machine: M) -> ReplicaError {
    let before = files(directory.path());
    let Err(StartError::Replica(error)) = config.replicate(machine).await else {
        panic!("the start was not refused");
    };
    assert!(before == files(directory.path()), "the directory has changed");
    error
}

#[tokio::test]
async fn stored_commands_of_another_type_refuse_the_start_and_nothing_is_written() {
    let directory = tempdir().unwrap();
    let old = durable(&directory).replicate(sum::<Old>(0)).await.unwrap();
    for total in 1..=22 {
        assert_eq!(add(&old, 1).await, total);
    }
    old.leave().await.unwrap();

    let changed = || sum::<WithField>(0);
    assert_stopped_at(&refusal(durable(&directory), &directory, changed()).await, 1);
    let resuming = durable(&directory).resume_after(10);
    assert_stopped_at(&refusal(resuming, &directory, changed()).await, 11);
    let resumed = durable(&directory).resume_after(22).replicate(changed()).await.unwrap();
    resumed.leave().await.unwrap();

    let old = durable(&directory).replicate(sum::<Old>(0)).await.unwrap();
    assert_eq!(add(&old, 1).await, 23);
}

#[tokio::test]
async fn a_stored_snapshot_of_another_type_refuses_the_start() {
    let directory = tempdir().unwrap();
    let old = durable(&directory).replicate(sum::<Old>(1000)).await.unwrap();
    add(&old, 5).await;
    old.leave().await.unwrap();
    let error = refusal(durable(&directory), &directory, Text::default()).await;
    assert!(matches!(error, ReplicaError::Snapshot(_)), "{error}");
}

/// Version 0.1.0 wrote the fixture. It holds the string `one`, bytes that are no string, and `two`.
#[tokio::test]
async fn a_command_that_the_first_release_skipped_can_be_skipped_by_position() {
    let directory = tempdir().unwrap();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/undecodable-format-1");
    for (name, content) in files(fixture.as_ref()) {
        fs::write(directory.path().join(name), content).unwrap();
    }
    assert_stopped_at(&refusal(durable(&directory), &directory, Text::default()).await, 2);

    // The directory has no founding state, so the program's counts.
    for (skipped, expected) in [(2..3, "0onetwo"), (1..3, "0two")] {
        let config = durable(&directory).skip_positions(skipped);
        let replica = config.replicate(Text("0".into())).await.unwrap();
        soon(replica.barrier()).await.unwrap();
        assert_eq!(replica.read(|text| text.0.clone()), expected);
        replica.leave().await.unwrap();
    }
}

#[tokio::test]
async fn a_member_that_lacks_a_variant_stops_and_the_others_go_on() {
    for order in TOTAL_ORDERS {
        // The one that stops is the sequencer.
        let [c, a, b] = founders(order).map(|config| config.safe(true));
        let old = c.replicate(sum::<Old>(0)).await.unwrap();
        let a = a.replicate(sum::<WithVariant>(0)).await.unwrap();
        let b = b.replicate(sum::<WithVariant>(0)).await.unwrap();
        assert_eq!(add(&old, 1).await, 1);
        let (dozen, later) = (WithVariant::AddDozen, WithVariant::Add { n: 100 });
        let outputs = tokio::join!(a.execute(&dozen, PATIENCE), a.execute(&later, PATIENCE));
        assert_eq!(outputs, (Ok(13), Ok(113)));

        assert!(soon(old.barrier()).await.is_err(), "it would answer a read wrongly");
        assert_stopped_at(&soon(old.stopped()).await.unwrap_err(), 2);
        assert_eq!(old.read(|sum| sum.0), 1);
        assert!(old.ready().await.is_err());
        let refused = old.execute(&Old::Add { n: 1 }, PATIENCE).await;
        assert_eq!(refused, Err(SendError::Closed.into()));

        let joiner = member("d", order).safe(true).join(b.local_addr());
        let joiner = joiner.replicate(sum::<WithVariant>(0)).await.unwrap();
        assert_eq!(joiner.execute(&dozen, PATIENCE).await, Ok(125));
    }
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Tagged {
    Add { n: u64 },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Add(u64),
}

#[derive(Serialize, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    rest: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
struct Sparse {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<u8>,
}

/// Serde tells the serializer nothing when it skips a field that has no name.
#[derive(Serialize, Deserialize)]
struct SparseTuple(u8, #[serde(default, skip_serializing_if = "Option::is_none")] Option<u8>);

impl Amount for Value {}
impl Amount for Tagged {}
impl Amount for Untagged {}
impl Amount for Flattened {}
impl Amount for Sparse {}
impl Amount for SparseTuple {}

#[tokio::test]
async fn a_command_that_nobody_could_read_is_refused_before_it_is_sent() {
    async fn check<C: Amount>(command: C, reason: &str) {
        let replica = member("a", Order::Sequencer).replicate(sum::<C>(0)).await.unwrap();
        let error = replica.execute(&command, PATIENCE).await.unwrap_err();
        assert!(matches!(error, ExecuteError::Refused(SendError::Encode(_))), "{error}");
        assert!(error.to_string().contains(reason), "{error}");
        // A replica that had been sent the command would have stopped at it.
        replica.joined().await.unwrap();
        replica.leave().await.unwrap();
    }
    check(json!({"n": 1}), "serde_json::Value").await;
    check(Tagged::Add { n: 1 }, "`tag`").await;
    check(Untagged::Add(1), "`untagged`").await;
    check(Flattened { rest: BTreeMap::new() }, "`flatten`").await;
    check(Sparse { note: None }, "the field `note`").await;
    check(SparseTuple(1, None), "end of buffer").await;

    let (sender, mut receiver) = alone(|config| config).await;
    assert!(matches!(sender.send(&Sparse { note: None }).await, Err(SendError::Encode(_))));
    sender.send(&Sparse { note: Some(7) }).await.unwrap();
    let delivery = next(&mut receiver).await.unwrap();
    assert_eq!((delivery.position, delivery.payload.note), (Some(1), Some(7)));
}

/// Its snapshot can be read back only while it is empty.
struct Documents(Vec<Value>);

impl StateMachine for Documents {
    type Command = String;
    type Output = ();
    type Snapshot = Vec<Value>;

    fn apply(&mut self, text: String) {
        self.0.push(text.into());
    }

    fn snapshot(&self) -> Vec<Value> {
        self.0.clone()
    }

    fn restore(&mut self, documents: Vec<Value>) {
        self.0 = documents;
    }
}

#[tokio::test]
async fn a_snapshot_that_nobody_could_read_never_replaces_the_log() {
    let directory = tempdir().unwrap();
    let error = refusal(durable(&directory), &directory, Documents(vec![json!(1)])).await;
    assert!(error.to_string().contains("serde_json::Value"), "{error}");

    let config = durable(&directory).retain_bytes(4096);
    let (replica, mut stored) = (config.replicate(Documents(vec![])).await.unwrap(), 0);
    while replica.execute(&"x".repeat(500), PATIENCE).await.is_ok() {
        stored += 1;
        assert!(stored < 100, "the log is being replaced");
    }
    assert!(matches!(soon(replica.stopped()).await, Err(ReplicaError::Snapshot(_))));

    // An empty list and an empty string have the same bytes.
    let mended = durable(&directory).replicate(Text::default()).await.unwrap();
    assert!(mended.execute(&String::new(), PATIENCE).await.unwrap() >= 500 * stored.max(1));
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum List {
    End,
    Link(Box<List>),
}

#[tokio::test]
async fn nesting_beyond_the_limit_is_an_error_to_send_and_to_receive() {
    let list = |depth| (0..depth).fold(List::End, |rest, _| List::Link(rest.into()));
    let (sender, mut receiver) = alone::<List>(|config| config).await;
    let refusal = sender.send(&list(CodecError::MAX_DEPTH + 1)).await.unwrap_err();
    assert!(refusal.to_string().contains("more than 256 levels deep"), "{refusal}");

    sender.send_raw(&[vec![1; 10_000_000], vec![0]].concat()).await.unwrap();
    sender.send(&list(CodecError::MAX_DEPTH)).await.unwrap();
    let error = next(&mut receiver).await.unwrap_err();
    assert!(error.to_string().contains("more than 256 levels deep"), "{error}");
    assert_eq!(next(&mut receiver).await.unwrap().payload, list(CodecError::MAX_DEPTH));
}

#[tokio::test]
async fn the_founding_state_is_stored_and_given_to_joiners() {
    let directory = tempdir().unwrap();
    let founder = durable(&directory).replicate(sum(1000)).await.unwrap();
    assert_eq!(add(&founder, 5).await, 1005);
    founder.leave().await.unwrap();

    let restarted = durable(&directory).replicate(sum(0)).await.unwrap();
    assert_eq!(add(&restarted, 0).await, 1005);
    let joiner = member("b", Order::Consensus).join(restarted.local_addr());
    assert_eq!(add(&joiner.replicate(sum(7)).await.unwrap(), 0).await, 1005);
}

#[tokio::test]
async fn founders_whose_states_differ_all_start_from_the_first() {
    for order in TOTAL_ORDERS {
        let mut replicas = Vec::new();
        for (config, start) in founders::<3>(order).into_iter().zip([1000, 0, 7]) {
            replicas.push(config.replicate(sum(start)).await.unwrap());
        }
        for (replica, expected) in replicas.iter().rev().zip([1005, 1010, 1015]) {
            assert_eq!(add(replica, 5).await, expected, "{order}");
        }
    }
}

#[tokio::test]
async fn a_sequencer_that_is_cut_off_confirms_no_command_even_without_safe() {
    let group = Group::new("abc", "").proxied();
    let mut replicas = Vec::new();
    for name in ["a", "b", "c"] {
        replicas.push(proxied(&group, name).replicate(sum(0)).await.unwrap());
    }
    for (replica, expected) in replicas.iter().zip(1..) {
        assert_eq!(add(replica, 1).await, expected);
    }
    let [a, b, _] = &replicas[..] else { unreachable!() };
    assert_eq!(a.status().await.unwrap().leader.unwrap().as_str(), "a");

    cut_off(&group, "a");
    let outcome = a.execute(&Old::Add { n: 100 }, Duration::from_secs(1)).await;
    assert_eq!(outcome, Err(ExecuteError::OutcomeUnknown));
    assert_eq!(add(b, 1).await, 4);

    group.network.as_ref().unwrap().heal();
    let deadline = Instant::now() + PATIENCE;
    while a.read(|sum| sum.0) != 4 {
        assert!(Instant::now() < deadline, "a has not rejoined");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(add(a, 1).await, 5);
}

/// Takes a member's events in the background, and treats each request for its state alike.
fn answer_with<T: 'static>(
    mut receiver: Receiver<T>,
    mut answer: impl FnMut(SnapshotRequest) + Send + 'static,
) -> tokio::task::JoinHandle<Result<(), RecvError>> {
    tokio::spawn(async move {
        while let Some(event) = receiver.recv_raw().await? {
            if let Event::SnapshotWanted(request) = event {
                answer(request);
            }
        }
        Ok(())
    })
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_member_without_a_state_is_never_the_source_of_one() {
    for order in TOTAL_ORDERS {
        // Members without a state come first by name, and outnumber the one that has it.
        let config = |name| match order {
            Order::Consensus => member(name, order).retain_bytes(1024),
            _ => member(name, order),
        };
        let z = config("z").replicate(sum(1000)).await.unwrap();
        let group = Group::new("", "");
        let flags = format!("--order {order} --join {}", z.local_addr());
        let mut command = group.outsider("a", &flags);
        command.await_event("view");
        let (dropper, events) = config("b").join(z.local_addr()).start::<Old>().await.unwrap();
        let (declared, more) =
            config("c").stateless().join(z.local_addr()).start::<Old>().await.unwrap();
        let _tasks = [events, more].map(|events| answer_with(events, drop));
        soon(async { tokio::try_join!(dropper.ready(), declared.ready()) }).await.unwrap();

        // Enough for consensus to shorten its log several times.
        for _ in 0..300 {
            add(&z, 1).await;
        }
        let mut joiners = Vec::new();
        let via = [command.address, dropper.local_addr(), declared.local_addr()];
        for (name, via) in ["p", "q", "r"].into_iter().zip(via) {
            joiners.push(config(name).join(via).replicate(sum(0)).await.unwrap());
            assert_eq!(add(joiners.last().unwrap(), 0).await, 1300, "{order}");
        }
    }
}

#[tokio::test]
async fn a_replica_stops_in_a_group_that_has_no_state_and_other_joiners_enter_it() {
    let (a, events) = alone::<Old>(|config| config).await;
    let _task = answer_with(events, drop);
    let receipt = a.send_tracked(&Old::Add { n: 1 }).await.unwrap();
    soon(receipt).await.unwrap();

    let joiner = |name| member(name, Order::Sequencer).join(a.local_addr());
    let (_b, mut events) = joiner("b").start::<Old>().await.unwrap();
    let first = soon(events.recv_raw()).await;
    assert!(matches!(first, Ok(Some(Event::Snapshot { state, .. })) if state.is_empty()));
    let _task = answer_with(events, drop);

    let replica = joiner("c").replicate(sum::<Old>(0)).await.unwrap();
    assert!(matches!(soon(replica.stopped()).await, Err(ReplicaError::NoState)));
}

#[tokio::test]
async fn an_application_that_has_given_its_state_cannot_give_nothing_later() {
    let config = |name| member(name, Order::Consensus).retain_bytes(256);
    let (a, events) = config("a").start::<String>().await.unwrap();
    let mut is_first = true;
    let task = answer_with(events, move |request| {
        if std::mem::take(&mut is_first) {
            request.provide("the state");
        }
    });
    let mut sent = 0;
    while let Ok(receipt) = a.send_tracked(&"x".repeat(100)).await {
        let _ = soon(receipt).await;
        sent += 1;
        assert!(sent < 1000, "the member goes on");
    }
    assert!(matches!(soon(task).await.unwrap(), Err(RecvError::StateWithheld)));
}

#[tokio::test]
async fn a_member_stops_if_the_thread_that_was_to_give_its_state_panics() {
    let config = member("a", Order::Consensus).retain_bytes(256);
    let (a, events) = config.start::<String>().await.unwrap();
    let task = answer_with(events, |request| {
        std::thread::spawn(move || panic!("it cannot answer {request:?}")).join().unwrap_err();
    });
    a.send(&"x".repeat(1000)).await.unwrap();
    assert!(matches!(soon(task).await.unwrap(), Err(RecvError::StateWithheld)));
}

/// Takes so long over a command that a replay outlasts an election.
struct Slow(u64);

impl StateMachine for Slow {
    type Command = ();
    type Output = ();
    type Snapshot = u64;

    fn apply(&mut self, (): ()) {
        std::thread::sleep(Duration::from_millis(2));
        self.0 += 1;
    }

    fn snapshot(&self) -> u64 {
        self.0
    }

    fn restore(&mut self, count: u64) {
        self.0 = count;
    }
}

#[tokio::test]
async fn a_restarted_replica_is_ready_only_once_it_has_applied_its_log() {
    let directory = tempdir().unwrap();
    let (sender, mut receiver) = durable(&directory).start::<()>().await.unwrap();
    for _ in 0..700 {
        sender.send(&()).await.unwrap();
    }
    while next(&mut receiver).await.unwrap().position != Some(700) {}
    sender.leave();
    while soon(receiver.recv()).await.unwrap().is_some() {}

    let replica = durable(&directory).replicate(Slow(0)).await.unwrap();
    soon(replica.ready()).await.unwrap();
    assert_eq!(replica.read(|slow| slow.0), 700);
    // It also answers when there is nothing to apply.
    soon(replica.ready()).await.unwrap();
}

#[tokio::test]
async fn a_durable_replica_that_retires_leaves_the_other_a_majority() {
    let directories = [tempdir().unwrap(), tempdir().unwrap()];
    let a = durable(&directories[0]).replicate(sum(0)).await.unwrap();
    let b = Config::new("b", free_address()).order(Order::Consensus).join(a.local_addr());
    let b = b.data_dir(directories[1].path()).replicate(sum(0)).await.unwrap();
    assert_eq!(add(&b, 1).await, 1);
    soon(b.retire()).await.unwrap();
    assert_eq!(add(&a, 1).await, 2);
}
