//! `node --http`, with clients that behave and clients that do not.

use std::{
    fs,
    io::{BufRead, Write},
    net::{SocketAddr, TcpStream},
    process::Command,
};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{
    Authority, Group, Process, binary, expect, free_address, free_wildcard,
    http::{await_ready, get, post, request, send},
    kill_together, wait_until,
};

const DURABLE: &str = "--order consensus --data-dir {dir}/{name}";
const PYTHON_REPLICA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/replica.py");

fn serve(group: &Group, name: &str, at: SocketAddr) -> Process {
    group.start_with(name, &format!("--quiet --http {at}"), |_| {})
}

/// Starts all founders, and waits until they are ready.
fn form<const N: usize>(group: &Group) -> ([Process; N], [SocketAddr; N]) {
    let (ports, mut names) = ([(); N].map(|()| free_address()), group.addresses.keys());
    let members = ports.map(|at| serve(group, names.next().unwrap(), at));
    ports.into_iter().for_each(await_ready);
    (members, ports)
}

#[test]
fn the_routes_answer_and_wrong_requests_get_their_cause() {
    let (group, at, metrics) =
        (Group::new("ab", "--max-message-bytes 100"), free_address(), free_address());
    let _a = group.start_with(
        "a",
        &format!("--http {at} --metrics {metrics} --http-host Queue.example"),
        |_| {},
    );
    wait_until("the port", || request(at, "GET /ready", &[], b"").is_ok());
    for port in [at, metrics] {
        get(port, "/ready", &[]).expect(503, "waiting for b to start");
    }
    post(at, None, "too early").unwrap().expect(503, "the message was not sent");
    let _b = group.start("b");
    [at, metrics].into_iter().for_each(await_ready);

    let mut events = get(at, "/events", &[]).events().filter(|it| it["type"] == "deliver");
    assert_eq!(send(at, None, &"x".repeat(100)), 1);
    request(at, "POST /messages", &[], &[0, 255, 10]).unwrap().expect(200, r#"{"position":2}"#);
    assert_eq!(events.nth(1).unwrap()["data_base64"], "AP8K");
    assert_eq!(
        get(at, "/status", &["Host: queue.example:80"]).json()["members"],
        json!(["a", "b"])
    );
    get(at, "/metrics", &[]).expect(200, "ordercast_delivered_total");

    post(at, None, &"x".repeat(101)).unwrap().expect(413, "at most 100 bytes");
    post(at, None, &"x".repeat(8 << 20)).unwrap().expect(413, "at most 100 bytes");
    post(at, Some(&"k".repeat(256)), "x").unwrap().expect(400, "Idempotency-Key");
    get(at, "/status", &["Host: other.example"]).expect(403, "--http-host");
    let foreign = ["Host: localhost", "Origin: http://other.example"];
    request(at, "POST /messages", &foreign, b"x").unwrap().expect(403, "Origin");
    get(at, "/events?after=-1", &[]).expect(400, "whole number");
    get(at, "/events?afer=1", &[]).expect(400, "after=POSITION");
    get(at, "/events?group_id=default", &[]).expect(400, "hexadecimal");
    get(at, "/events?group_id=fe6b367a10c4d95", &[]).expect(400, "16 hexadecimal");
    get(at, "/events?group_id=fe6b367a10c4d95e", &[])
        .expect(400, "only under consensus or with --safe");
    get(at, "/messages", &[]).expect(405, "use POST");
    get(at, "/", &[]).expect(404, "/ready");
    assert_eq!(get(at, "/ready", &[&format!("X: {}", "x".repeat(40_000))]).status, 431);
    assert_eq!(send(at, None, "no refused request was delivered"), 3);
}

#[test]
fn a_key_holds_at_every_member_through_restarts_and_snapshots() {
    for flags in ["--order sequencer", "--order vote", &format!("{DURABLE} --retain-bytes 2000")] {
        let group = Group::new("abc", flags);
        let ([_a, _b, mut c], [at_a, at_b, at_c]) = form(&group);
        let large = "x".repeat(200_000);
        assert_eq!([send(at_a, Some("one"), "first"), send(at_b, Some("two"), &large)], [1, 2]);
        let repeat = post(at_c, Some("\"one\""), "first").unwrap();
        assert!(repeat.head.contains("idempotent-replayed: true"), "{}", repeat.head);
        assert_eq!(repeat.json(), json!({ "position": 1 }));
        post(at_b, Some("one"), "other").unwrap().expect(422, "position 1");
        (3..60).for_each(|position| assert_eq!(send(at_a, None, "filler"), position));

        c.stop();
        _ = fs::remove_dir_all(group.path("c"));
        let _c = serve(&group, "c", at_c);
        await_ready(at_c);
        assert_eq!(
            [send(at_c, Some("two"), &large), send(at_c, Some("new"), "last")],
            [2, 60],
            "{flags}"
        );
        assert_eq!(send(at_a, Some("new"), "last"), 60);
    }
    let (_members, [at]) = form(&Group::new("a", "--order causal"));
    post(at, Some("key"), "x").unwrap().expect(400, "total order");
    post(at, None, "x").unwrap().expect(200, "{}");
}

#[test]
fn a_messages_text_forges_no_event_and_a_stream_resumes_at_its_last_id() {
    let (_members, [at]) = form(&Group::new("a", ""));
    let forged =
        "x\"}\r\n\r\nid: 99\ndata: {\"type\":\"view\"}\n\nHTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\n";
    for text in ["first", forged, "last"] {
        send(at, None, text);
    }
    let stream = get(at, "/events?after=0", &["Accept: text/event-stream", "Last-Event-ID: 1"]);
    assert!(stream.head.contains("content-type: text/event-stream"));
    let lines: Vec<_> = stream.body.lines().take(6).map(Result::unwrap).collect();
    assert_eq!([0, 2, 3, 5].map(|at| &*lines[at]), ["id: 2", "", "id: 3", ""]);
    let event: serde_json::Value = serde_json::from_str(&lines[1]["data: ".len()..]).unwrap();
    assert_eq!(event["data"], forged);
}

#[test]
fn a_reader_that_falls_behind_is_told_where_to_resume_and_finds_the_rest_in_the_log() {
    let group = Group::new("a", DURABLE);
    let ([_a], [at]) = form(&group);
    let (stalled, text) =
        (get(at, "/events", &[]), |position| format!("{position:0>60000}").repeat(10));
    (1..=100).for_each(|position| assert_eq!(send(at, None, &text(position)), position));

    let events: Vec<_> =
        stalled.events().filter(|it| it["type"] != "ready" && it["type"] != "leader").collect();
    let (last, read) = events.split_last().unwrap();
    let after = read.last().unwrap()["position"].as_u64().unwrap();
    assert_eq!(*last, json!({ "type": "lagged", "resume_after": after }));
    let mut rest = get(at, &format!("/events?after={after}"), &[]).messages();
    assert!(
        rest.by_ref().take(100 - after as usize).eq((after + 1..=100).map(|it| (it, text(it))))
    );
    send(at, None, "live");
    assert_eq!(rest.next(), Some((101, "live".into())));
}

#[test]
fn a_stream_says_what_the_log_no_longer_has() {
    let group = Group::new("a", &format!("{DURABLE} --retain-bytes 2000"));
    let ([mut a], [at]) = form(&group);
    (0..100).for_each(|_| _ = send(at, None, "x"));
    a.stop();
    let _a = serve(&group, "a", at);
    await_ready(at);
    let mut events = get(at, "/events?after=1", &[]).events().filter(|it| it["position"].is_u64());
    let first = events.next().unwrap();
    assert_eq!(first["type"], "snapshot");
    let rest = first["position"].as_u64().unwrap() + 1..=100;
    assert!(events.map(|it| it["position"].as_u64().unwrap()).take(rest.clone().count()).eq(rest));
}

fn group_id(at: SocketAddr) -> String {
    get(at, "/status", &[]).json()["group_id"].as_str().unwrap().into()
}

#[test]
fn a_stream_that_names_its_group_gets_no_message_of_another() {
    for order in ["sequencer --safe", "consensus"] {
        let group = Group::new("abc", &format!("--order {order} --regroup"));
        let ([a, mut others @ ..], [at_a, at_b, at_c]) = form::<3>(&group);
        let resume = |at, id: &str| get(at, &format!("/events?after=0&group_id={id}"), &[]);
        let old = group_id(at_b);
        assert_eq!(a.status()["group_id"], old);
        send(at_a, None, "old");
        let mut stream = resume(at_a, &old.to_uppercase()).messages();
        assert_eq!(stream.next(), Some((1, "old".into())));

        kill_together(&mut others);
        resume(at_a, &old).expect(503, "not in a group that can deliver");
        let _back = [serve(&group, "b", at_b), serve(&group, "c", at_c)];
        [at_b, at_c, at_a].into_iter().for_each(await_ready);
        send(at_a, None, "new");
        assert_eq!(stream.next(), None);
        [at_a, at_b].into_iter().for_each(|at| resume(at, &old).expect(409, &old));
        assert!(resume(at_a, &group_id(at_b)).messages().any(|(_, text)| text == "new"));
    }
}

#[test]
fn ten_thousand_idle_or_slow_connections_leave_a_member_small_and_delivering() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most.map(|it| it.min(20_000)), maximum: most })
        .unwrap();
    let group = Group::new("ab", "--order consensus");
    let ([a, _b], [at, other]) = form(&group);
    let promise = |bytes: usize| {
        format!("POST /messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: {bytes}\r\n\r\n")
    };
    let openings = [
        String::new(),
        format!("GET /status HTTP/1.1\r\nX: {}", "x".repeat(15_000)),
        "GET /events?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n".into(),
        promise(16 << 20) + &"x".repeat(200_000),
        promise(1 << 40) + &"x".repeat(20_000),
    ];
    let mut idle = Vec::new();
    for number in 0..10_000 {
        let mut socket = TcpStream::connect(at).unwrap();
        socket.set_nonblocking(true).unwrap();
        // It may have been closed, or take only a part.
        _ = socket.write(openings[number % openings.len()].as_bytes());
        idle.push(socket);
        if number % 100 == 99 {
            send(other, None, &"y".repeat(500_000));
            send(at, None, "still delivering");
        }
    }
    assert_eq!(get(at, "/status", &[]).json()["delivered"], 200);
    println!("peak memory: {} MiB", a.peak_memory_mib());
    assert!(a.peak_memory_mib() < 256, "{} MiB", a.peak_memory_mib());
}

#[test]
fn beyond_loopback_it_needs_client_certificates_or_an_opt_in() {
    let (group, (wildcard, at)) = (Group::new("a", ""), free_wildcard());
    expect(&format!("keygen {}", group.path("key").display()), 0, "");
    let keyed = format!(
        "node --name a --listen {} --key-file {}",
        free_address(),
        group.path("key").display()
    );
    expect(&format!("{keyed} --http {wildcard}"), 2, "the group key does not protect it");

    let (ours, foreign) = (Authority::new("ours"), Authority::new("foreign"));
    let flags = ours.certify("a").save(&group.path("a"), &ours.root);
    let mut a = group.start_with("a", &format!("{flags} --http {wildcard}"), |_| {});
    a.await_event("ready");
    ours.certify("client").save(&group.path("client"), &ours.root);
    foreign.certify("client").save(&group.path("stranger"), &ours.root);
    let curl = |identity: &str| {
        let script = format!(
            "curl -s --noproxy a --cacert a.ca {identity} --resolve a:{0}:127.0.0.1 https://a:{0}/messages -d x",
            at.port()
        );
        let output = Command::new("sh").args(["-c", &script]).current_dir(group.path("")).output();
        String::from_utf8(output.unwrap().stdout).unwrap()
    };
    assert_eq!(curl("") + &curl("--cert stranger.crt --key stranger.key"), "");
    assert!(post(at, None, "in the clear").is_err());
    assert_eq!(curl("--cert client.crt --key client.key"), "{\"position\":1}\n");
}

#[test]
fn the_python_example_keeps_a_replica_through_restarts_and_stops_at_another_group() {
    let group = Group::new("abc", DURABLE);
    let ([mut a, mut b, mut c], [at_a, at_b, at_c]) = form(&group);
    let file = group.path("replica.json");
    let start = || {
        let mut command = Command::new("python3");
        command.arg(PYTHON_REPLICA).arg(&file).args([at_a, at_b].map(|at| format!("http://{at}")));
        Process::spawn("python", at_a, &group.next_log("python"), command, |it| {
            _ = it.env("no_proxy", "*")
        })
    };
    let add_and_await = |count: u64, total: u64| {
        let position = (0..count).map(|_| send(at_c, None, r#"{"account":"x","add":2}"#)).max();
        let (id, balances) = (group_id(at_c), json!({ "x": 2 * total }));
        let expected = json!({ "group_id": id, "position": position, "balances": balances });
        let saved = || serde_json::from_slice(&fs::read(&file).ok()?).ok();
        wait_until(&expected, || saved().as_ref() == Some(&expected));
    };
    let python = start();
    send(at_c, None, "not meant for it");
    add_and_await(5, 5);
    drop(python);
    send(at_c, None, r#"{"account":"x","add":2}"#);
    let mut python = start();
    add_and_await(4, 10);
    a.stop();
    add_and_await(5, 15);

    [&mut b, &mut c].into_iter().for_each(Process::kill);
    let another = Group::new("a", "--order consensus");
    let _its_member = serve(&another, "a", at_a);
    assert_eq!(python.exit(), Some(1));
    python.await_complaint("do not hold");
}

#[test]
fn the_manuals_session_with_curl_gives_what_it_shows() {
    let manual = include_str!("../../../docs/http.md");
    let session = manual.split("```").nth(1).unwrap().strip_prefix("sh").unwrap();
    let mut script = session.replace("ordercast node", &format!("{} node", binary()));
    for port in [7001, 7002, 7003, 8001, 8002, 8003] {
        script = script.replace(&format!("127.0.0.1:{port}"), &free_address().to_string());
    }
    let (mut shell, scratch) = (Command::new("bash"), tempfile::tempdir().unwrap());
    shell
        .args(["-c", &(script + "kill $(jobs -p); wait")])
        .current_dir(&scratch)
        .env("no_proxy", "*");
    let output = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    let mut lines = output.lines();
    for shown in session.lines().filter_map(|line| line.strip_prefix("# ")) {
        assert!(
            lines.any(|line| shown.split('…').all(|part| line.contains(part))),
            "{shown} is not in:\n{output}"
        );
    }
}
