//! Causal-only messages, direct messages and requests, through the command and the library.

use std::time::Duration;

use ordercast::{
    AskError, Bytes, Config, Event, Level, Name, NoReply, Order, RecvError, SendError, Sender,
    Until,
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    library::{Text, founders, soon},
    support::{Group, ORDERS, PATIENCE, Process, Signal, wait_for, wait_until},
};

fn say(member: &mut Process, line: Value) {
    member.tell(format!("{line}\n"));
}

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

fn await_level_2<'a>(members: impl IntoIterator<Item = &'a Process>) {
    members.into_iter().for_each(|it| wait_until("level 2", || it.status()["level"] == 2));
}

#[test]
fn with_the_sequencer_frozen_causal_only_lines_arrive_and_check_accepts_the_logs() {
    let group = Group::new("abc", "--input json --failure-timeout-ms 100000");
    let [mut a, mut b, mut c] = group.form();
    assert_eq!(c.await_event("leader"), json!({"type": "leader", "name": "a"}));
    await_level_2([&a, &b, &c]);
    a.signal(Signal::STOP);
    say(&mut b, json!({"data": "total"}));
    say(&mut b, json!({"data": "effect", "order": "causal"}));
    say(&mut c, json!({"data_base64": "AP8K", "order": "causal"}));
    say(&mut c, json!({"data": "for b", "to": "b"}));
    assert_eq!(b.await_event("direct"), json!({"type": "direct", "from": "c", "data": "for b"}));
    b.await_deliveries(1);
    let [first] = &Vec::from_iter(b.deliveries())[..] else { panic!("one did not wait") };
    assert!(first["data_base64"] == "AP8K" && first.get("position").is_none());

    a.signal(Signal::CONT);
    [&mut a, &mut b, &mut c].into_iter().for_each(|member| member.await_deliveries(3));
    assert_eq!(c.texts_from("b"), ["total", "effect"]);
    assert!(a.events("direct").is_empty() && c.events("direct").is_empty());
    Group::check("--complete", [&a, &b, &c]);
}

#[test]
fn a_line_that_cannot_be_sent_gets_an_error_and_the_node_goes_on() {
    let group = Group::new("a", "--input JSON --order vote --max-message-bytes 8");
    let [mut a] = group.form();
    a.tell("\u{feff}{\"data\":\"first\"}\r\n\r\nplain\n");
    for line in [
        json!({"data": "x", "to": "z"}),
        json!({"data": "x", "order": "causal"}),
        json!({"data": "123456789"}),
        json!({"data": "x", "reply": 1}),
        json!({"data": "last"}),
    ] {
        say(&mut a, line);
    }
    a.await_deliveries(2);
    assert_eq!(a.texts_from("a"), ["first", "last"]);
    let errors = wait_for("the errors", || Some(a.events("error")).filter(|it| it.len() == 5));
    let causes = [
        "no JSON object",
        "no member called z",
        "only a sequencer group",
        "has 9 bytes",
        "no request with id 1",
    ];
    for ((error, cause), line) in errors.iter().zip(causes).zip(3..) {
        let message = error["message"].as_str().unwrap();
        assert!(
            message.starts_with(&format!("line {line} was not sent")) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_request_to_five_of_which_one_is_killed_has_four_replies_and_that_name() {
    for (order, why) in [("sequencer", "left"), ("consensus", "suspected")] {
        let group = Group::new("abcde", &format!("--input json --order {order}"));
        let mut members: [Process; 5] = group.form();
        say(&mut members[1], json!({"data": "load?", "ask": "all", "timeout_ms": 3_600_000}));
        for member in &mut members {
            let request = member.await_event("request");
            assert!(request["from"] == "b" && request["data"] == "load?");
            match member.name.clone() {
                name if name == "e" => member.kill(),
                name => say(member, json!({"reply": request["id"], "data": name})),
            }
        }
        let replies = members[1].await_event("replies");
        let received = replies["received"].as_array().unwrap();
        assert!(
            received.len() == 4 && received.iter().all(|it| it["from"] == it["data"]),
            "{replies}"
        );
        assert_eq!(replies["missing"], json!([{"name": "e", "why": why}]));
        assert!(replies["line"] == 1 && replies["enough"] == false);

        say(&mut members[1], json!({"data": "too late", "to": "e"}));
        let error = members[1].await_event("error")["message"].to_string();
        assert!(
            error.contains("no member called e") || error.contains("e is suspected"),
            "{error}"
        );
    }
}

#[test]
fn a_direct_message_for_a_member_that_dies_comes_back() {
    let group = Group::new("abc", "--input json --failure-timeout-ms 100000");
    let [mut a, b, mut c] = group.form();
    await_level_2([&a, &b, &c]);
    c.signal(Signal::STOP);
    say(&mut a, json!({"data": "in doubt", "to": "c"}));
    say(&mut a, json!({"data": "accepted", "to": "a"}));
    a.await_event("direct");
    c.kill();
    assert_eq!(
        a.await_event("unconfirmed"),
        json!({"type": "unconfirmed", "to": "c", "data": "in doubt"})
    );
}

/// It doubles each number that it is asked, declines 0, ignores 1, and passes on its direct messages.
async fn doubler(config: Config) -> (Sender<u32>, mpsc::UnboundedReceiver<u32>) {
    let ((sender, mut events), (pass_on, direct)) =
        (config.start::<u32>().await.unwrap(), mpsc::unbounded_channel());
    tokio::spawn(async move {
        let mut ignored = Vec::new();
        loop {
            match events.recv().await {
                Ok(Some(Event::Request(it))) if it.payload == 1 => ignored.push(it),
                Ok(Some(Event::Request(it))) if it.payload > 0 => {
                    it.responder.reply(&(2 * it.payload)).unwrap()
                }
                Ok(Some(Event::Direct { payload, .. })) => pass_on.send(payload).unwrap(),
                Ok(Some(Event::Leader(_))) => panic!("a released program does not expect this"),
                Ok(Some(_)) | Err(RecvError::UndecodableDirect { .. }) => {}
                _ => break,
            }
        }
    });
    (sender, direct)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_order_carries_direct_messages_and_typed_requests() {
    let check = async |order: &'static str| {
        let [a, b, c] = founders::<3>(order.parse().unwrap()).map(doubler);
        let ((a, _), (_b, mut at_b), (c, mut at_c)) = (a.await, b.await, c.await);
        let (m1, m2) = (name("m1"), name("m2"));
        for number in 0..20_000 {
            soon(a.send_to(&m1, &number)).await.unwrap();
        }
        for number in 0..20_000 {
            assert_eq!(soon(at_b.recv()).await, Some(number), "{order}");
        }
        assert_eq!(a.ask::<u32>(&m2, &21, PATIENCE).await, Ok(42));
        assert_eq!(c.ask::<u32>(&m2, &4, PATIENCE).await, Ok(8));
        assert_eq!(a.ask::<u32>(&m2, &0, PATIENCE).await, Err(NoReply::Declined.into()));
        assert_eq!(a.ask::<String>(&m2, &21, PATIENCE).await, Err(NoReply::Undecodable.into()));
        assert_eq!(a.ask_raw(&m2, "".into(), PATIENCE).await, Err(NoReply::Declined.into()));
        assert_eq!(
            a.ask::<u32>(&m2, &1, Duration::from_millis(20)).await,
            Err(NoReply::TimedOut.into())
        );
        let stranger = AskError::NotSent(SendError::NoSuchMember(name("z")));
        assert_eq!(a.ask::<u32>(&name("z"), &2, PATIENCE).await, Err(stranger));
        for (until, count) in [(Until::First, 1), (Until::Majority, 2), (Until::All, 3)] {
            let replies = a.ask_all::<u32>(&5, until, PATIENCE).await.unwrap();
            assert!(replies.is_enough() && replies.received.iter().all(|(_, reply)| *reply == 10));
            assert_eq!((replies.received.len(), replies.missing.len()), (count, 3 - count));
        }
        // What was accepted before a leave still arrives, and the wait of the one that leaves ends.
        let leave = async {
            a.send_to(&m2, &7).await.unwrap();
            a.leave();
        };
        let (open, ()) = tokio::join!(biased; a.ask::<u32>(&m1, &1, PATIENCE), leave);
        // Either of the two may be the first to have a view without it.
        assert!(
            matches!(open, Err(AskError::NoReply(NoReply::Excluded | NoReply::Reset))),
            "{open:?}"
        );
        assert_eq!(soon(at_c.recv()).await, Some(7));
        assert_eq!(a.send_to(&m2, &8).await, Err(SendError::Closed));
    };
    tokio::task::JoinSet::from_iter(ORDERS.map(check)).join_all().await;
}

#[tokio::test]
async fn while_a_member_holds_the_level_down_it_is_named_in_every_refusal() {
    let [a, b] = founders::<2>(Order::Sequencer);
    let ((a, _), (b, _)) = (doubler(a).await, doubler(b.hold_level(Level::FIRST)).await);
    let Err(SendError::NeedsLevel(cause)) = soon(a.send_causal(&1)).await else { panic!() };
    assert_eq!(cause.lacking, [name("m1")]);
    assert_eq!(a.send_to(&name("m1"), &1).await, Err(cause.clone().into()));
    assert_eq!(a.ask_all::<u32>(&2, Until::All, PATIENCE).await, Err(cause.into()));
    b.allow_level(Level::NEWEST).await.unwrap();
    soon(async { while a.status().await.unwrap().level < Level::NEWEST {} }).await;
    assert_eq!(a.ask::<u32>(&name("m1"), &2, PATIENCE).await, Ok(4));
}

#[tokio::test]
async fn a_replica_applies_no_causal_only_or_direct_message_and_declines_requests() {
    let replica = Config::new("r", "127.0.0.1:0").replicate(Text::default()).await.unwrap();
    let (a, mut events) = Config::new("a", "127.0.0.1:0")
        .join(replica.local_addr())
        .stateless()
        .start::<String>()
        .await
        .unwrap();
    tokio::spawn(async move { while let Ok(Some(_)) = events.recv().await {} });
    let line = |text: &str| text.to_owned();
    soon(a.send_causal(&line("causal"))).await.unwrap();
    a.send_to(&name("r"), &line("direct")).await.unwrap();
    assert_eq!(
        a.ask::<()>(&name("r"), &line("request"), PATIENCE).await,
        Err(NoReply::Declined.into())
    );
    a.send(&line("total")).await.unwrap();
    assert_eq!(soon(replica.read_at(1, |text| text.0.clone())).await.unwrap(), "total");
}

#[tokio::test]
async fn a_stream_of_large_direct_messages_keeps_out_no_message_of_the_group() {
    let [a, b] = founders::<2>(Order::Fifo);
    let ((a, _), (_b, mut events)) = (doubler(a).await, b.start::<u32>().await.unwrap());
    let (sender, large) = (a.clone(), Bytes::from(vec![0; 600_000]));
    tokio::spawn(async move {
        for _ in 0..1_000 {
            sender.send_to_raw(&name("m1"), large.clone()).await.ok()?;
        }
        Some(())
    });
    let mut direct = 0;
    while let Some(event) = soon(events.recv_raw()).await.unwrap() {
        match event {
            Event::Deliver(_) => break,
            Event::Direct { .. } => direct += 1,
            _ => continue,
        }
        if direct == 10 {
            a.send(&1).await.unwrap();
        }
        // A slow application, whose member always has the next one ready.
        for _ in 0..200 {
            tokio::task::yield_now().await;
        }
    }
    assert!(direct < 100, "it came after {direct} direct messages");
}

#[tokio::test]
async fn direct_messages_come_back_from_a_member_that_has_dropped_its_receiver() {
    let [a, b] = founders::<2>(Order::Fifo);
    let ((a, mut events), (_b, unread)) =
        (a.start::<Vec<u8>>().await.unwrap(), b.start::<Vec<u8>>().await.unwrap());
    // These are more than an inbox holds, and fewer than make a sender wait.
    for number in 0..10 {
        soon(a.send_to(&name("m1"), &vec![number; 100_000])).await.unwrap();
    }
    a.ask::<()>(&name("m1"), &Vec::new(), Duration::from_millis(500)).await.unwrap_err();
    drop(unread);
    let first = loop {
        if let Event::UnconfirmedDirect { payload, .. } =
            soon(events.recv()).await.unwrap().unwrap()
        {
            break payload[0];
        }
    };
    assert!(first <= 3, "{first} messages were confirmed, and only three fit the inbox");
}
