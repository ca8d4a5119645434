//! Commands are applied once, leases end in time, and callers can wait for a state.

use std::time::{Duration, Instant, SystemTime};

use ordercast::{
    CommandError, CommandId, Config, Context, Level, Machine, Order, ReplicaError, Session,
    StartError, Timestamp,
};
use tokio::task::spawn_blocking;

use super::{
    Command, Output, Queue, enqueue, job, member, queue::next_job, ready, status_where, trio,
    waiting,
};
use crate::{
    library::{Text, cut_off, proxied, soon},
    support::{Group, PATIENCE, run},
};

const TOTAL_ORDERS: [Order; 3] = [Order::Sequencer, Order::Vote, Order::Consensus];

#[tokio::test]
async fn a_repeat_at_any_member_gets_the_first_output() {
    for order in TOTAL_ORDERS {
        let [a, b, c] = trio::<Queue>(|name| member(name, order)).await;
        let (id, one) = (a.session().id(1), job("one"));
        let (first, second) =
            tokio::join!(a.execute_once(id, &one, PATIENCE), b.execute_once(id, &one, PATIENCE));
        assert!(matches!(first, Ok(Output::Enqueued(_))) && first == second, "{order}");

        // This one has the table from a snapshot, and the id from text that someone copied.
        let d = ready(member("d", order).join(c.local_addr()), Queue::default()).await;
        let id: CommandId = format!(" {id}\r\n").to_uppercase().parse().unwrap();
        assert_eq!(d.execute_once(id, &one, PATIENCE).await, first);
        assert_eq!(d.read(waiting), ["one"]);

        let now = SystemTime::now();
        let day = Duration::from_secs(24 * 3600);
        let [old, early] = [now - 2 * day, now + day].map(|at| Session::new(at.into(), 1).id(1));
        assert_eq!(d.execute_once(old, &one, PATIENCE).await, Err(CommandError::Expired(old)));
        let refusal = Err(CommandError::FutureSession(early));
        assert_eq!(d.execute_once(early, &one, PATIENCE).await, refusal);
        assert_eq!(d.read(waiting), ["one"]);
    }
}

#[tokio::test]
async fn a_member_that_was_excluded_sends_its_commands_again_and_an_unknown_outcome_is_settled() {
    let group = Group::new("abc", "").proxied();
    let start = |name| {
        let config = proxied(&group, name).failure_timeout(Duration::from_millis(800));
        ready(config, Queue::default())
    };
    let (a, b, c) = tokio::join!(start("a"), start("b"), start("c"));
    cut_off(&group, "c");
    let (patient, hasty) = (job("patient"), job("hasty"));
    let outage = async {
        let outcome = c.execute(&hasty, Duration::from_millis(100)).await;
        // It needs the view without c.
        enqueue(&a, "meanwhile").await;
        let Err(CommandError::Unknown(id)) = outcome else { panic!("{outcome:?}") };
        let settled = b.execute_once(id, &hasty, PATIENCE).await;
        group.network.as_ref().unwrap().heal();
        (id, settled)
    };
    let (output, (id, settled)) = tokio::join!(c.execute(&patient, PATIENCE), outage);
    assert!(matches!(output, Ok(Output::Enqueued(_))), "{output:?}");
    assert_eq!(c.execute_once(id, &hasty, PATIENCE).await, settled);
    assert_eq!(c.read(waiting), ["meanwhile", "hasty", "patient"]);
}

#[tokio::test]
async fn a_lease_ends_in_an_idle_group_and_not_before_its_holder_has_given_it_up() {
    for order in TOTAL_ORDERS {
        let [a, b, c] = trio::<Queue>(|name| member(name, order)).await;
        let term = Duration::from_millis(300);
        let (claimed, job) = tokio::join!(soon(next_job(&a, term)), enqueue(&c, "work"));
        let (first, until) = claimed.unwrap();
        soon(b.read_at(a.position(), |_| ())).await.unwrap();
        let (second, _) = soon(next_job(&b, PATIENCE)).await.unwrap();
        assert!(Instant::now() >= until, "{order}: two leases were live at once");
        assert_eq!((first.job, second.job, first.token < second.token), (job, job, true));

        for (lease, output) in [(first, Output::LeaseEnded), (second, Output::Completed)] {
            let complete = Command::Complete { job, token: lease.token };
            assert_eq!(c.execute(&complete, PATIENCE).await, Ok(output));
        }
    }
}

#[tokio::test]
async fn messages_that_are_no_commands_are_counted_and_passed_over() {
    let a = ready(member("a", Order::Consensus), Queue::default()).await;
    let config = member("other", Order::Consensus).join(a.local_addr()).stateless();
    let (other, mut events) = config.start::<()>().await.unwrap();
    tokio::spawn(async move { while let Ok(Some(_)) = events.recv_raw().await {} });
    let messages: [&[u8]; 3] = [b"", b"a line of text", b"\xf7\x9eOCR\xc1\xfa\x01\x00cut"];
    for message in messages {
        other.send_raw(message).await.unwrap();
    }
    status_where(&a, |status| status.foreign_messages == 3).await;
    let job = enqueue(&a, "work").await;

    let address = a.local_addr();
    let status =
        |flag: &'static str| spawn_blocking(move || run(&format!("status {address} {flag}")).1);
    let json: serde_json::Value = serde_json::from_str(&status("--json").await.unwrap()).unwrap();
    let replica = &json["replica"];
    assert!(replica["applied"].as_u64().unwrap() >= job, "{json}");
    assert!(replica["lag"].is_u64() && replica["snapshot"]["bytes"].as_u64() > Some(0), "{json}");
    assert_eq!((&replica["version"], &replica["foreign_messages"]), (&1.into(), &3.into()));
    assert!(status("").await.unwrap().contains("version    1; this member's code has 1"));
}

#[tokio::test]
async fn a_state_machine_can_be_waited_on_too() {
    let text = || Text(String::new());
    let a = member("a", Order::Sequencer).replicate(text()).await.unwrap();
    let b = member("b", Order::Sequencer).join(a.local_addr()).replicate(text()).await.unwrap();
    soon(b.ready()).await.unwrap();
    let mut changes = b.changes();
    let write = async |more: &str| a.execute(&more.into(), PATIENCE).await.unwrap();
    let found = soon(b.wait_for(|text| text.0.find('y')));
    assert_eq!(tokio::join!(found, async { write("x").await + write("y").await }), (Ok(1), 3));
    assert_eq!((changes.next().await, a.position()), (Ok(2), 2));

    let (read, _) = tokio::join!(soon(b.read_at(3, |text| text.0.clone())), write("z"));
    assert_eq!(read.unwrap(), "xyz");
    let replica = b.status().await.unwrap().replica.unwrap();
    assert_eq!((replica.applied, replica.lag, replica.snapshot.unwrap().position), (3, 0, 0));
    let (never, _) = tokio::join!(b.wait_for(|text| text.0.find('!')), b.leave());
    assert!(never.is_err() && changes.next().await.is_err());
}

#[tokio::test]
async fn a_reader_that_panics_stops_only_itself() {
    let a = ready(member("a", Order::Sequencer), Queue::default()).await;
    let (one, other, first) = (a.clone(), a.clone(), |queue: &Queue| waiting(queue).remove(0));
    let blocking = tokio::spawn(async move { one.read(first) });
    let patient = tokio::spawn(async move { other.read_at(0, first).await });
    assert!(blocking.await.unwrap_err().is_panic() && patient.await.unwrap_err().is_panic());
    enqueue(&a, "work").await;
    assert_eq!(a.read(first), "work");
}

struct Panics;

impl Machine for Panics {
    type Command = ();
    type Output = ();
    type Snapshot = u8;

    fn apply(&mut self, (): (), _: &mut Context<'_>) {
        panic!("it was told to");
    }

    fn snapshot(&self) -> u8 {
        0
    }

    fn restore(&mut self, _: u8) {}
}

#[tokio::test]
async fn those_who_wait_for_a_machine_that_panics_are_told_that_it_has_stopped() {
    let a = ready(member("a", Order::Sequencer), Panics).await;
    let (waited, outcome) =
        tokio::join!(soon(a.wait_for(|_| None::<()>)), a.execute(&(), PATIENCE));
    assert!(waited.is_err() && outcome.is_err());
    assert!(a.read_at(0, |_| ()).await.is_err());
    assert!(matches!(soon(a.stopped()).await, Err(ReplicaError::Aborted)));
    assert!(a.joined().await.is_err() && a.wait_for(|_| Some(())).await.is_err());
}

#[tokio::test]
async fn what_a_machine_cannot_do_is_refused_with_its_cause() {
    let config = || member("a", Order::Consensus);
    let settings: [(Config, &str); 6] = [
        (member("a", Order::Causal), "needs a total order"),
        (config().resume_after(3), "`resume_after` does not suit"),
        (config().stop_at_gap(true), "`stop_at_gap` does not suit"),
        (config().hold_level(Level::FIRST), "needs level 2"),
        (config().hold_version(0), "below the machine's `OLDEST_VERSION`"),
        (config().max_message_bytes(100), "131072 or more"),
    ];
    for (config, cause) in settings {
        let error = config.start_machine(Queue::default()).await.unwrap_err();
        assert!(matches!(&error, StartError::Settings(it) if it.contains(cause)), "{error}");
    }

    let a = ready(config().max_message_bytes(128 << 10), Queue::default()).await;
    let outcome = a.execute(&job(&"x".repeat(128 << 10)), PATIENCE).await;
    let Err(CommandError::TooLarge { bytes, limit }) = outcome else { panic!("{outcome:?}") };
    let widest = Session::new(Timestamp::from(SystemTime::now()), u64::MAX).id(u64::MAX);
    let largest = job(&"x".repeat((128 << 10) + limit - bytes));
    a.execute_once(widest, &largest, PATIENCE).await.unwrap();
    a.leave().await.unwrap();
    assert_eq!(a.execute(&job("late"), PATIENCE).await, Err(CommandError::Closed));
}

#[tokio::test]
async fn a_member_at_the_first_level_is_named() {
    let [machine, old] = crate::library::founders(Order::Sequencer);
    let machine = machine.start_machine(Queue::default()).await.unwrap();
    let (old, mut events) = old.stateless().hold_level(Level::FIRST).start::<()>().await.unwrap();
    tokio::spawn(async move { while let Ok(Some(_)) = events.recv_raw().await {} });
    soon(machine.joined()).await.unwrap();
    let refusal = machine.execute(&job("work"), Duration::from_millis(50)).await.unwrap_err();
    assert!(refusal.to_string().ends_with("at level 1, held there by m1"), "{refusal}");
    old.allow_level(Level::NEWEST).await.unwrap();
    enqueue(&machine, "work").await;
}
