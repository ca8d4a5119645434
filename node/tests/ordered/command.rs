//! The command's fixed interface: events, counts, signals, exit status, and the small subcommands.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
};

use serde_json::{Value, json};

use crate::support::{Group, ORDERS, Signal, expect, free_address, run, wait_until};

#[test]
fn events_have_their_documented_form() {
    for (order, position) in [("sequencer", json!(2)), ("causal", Value::Null)] {
        let group = Group::new("ab", &format!("--order {order}"));
        let [mut a, mut b] = group.form();
        a.tell(b"text\n\xff\xfe\n");
        b.await_deliveries(2);
        let view =
            json!({"type": "view", "id": 1, "members": ["a", "b"], "self": "b", "order": order});
        assert_eq!(b.events("view"), [view]);
        let last = b.deliveries().last().unwrap();
        let mut expected = json!({"type": "deliver", "from": "a", "run": last["run"].as_str().unwrap(),
                                  "seq": 2, "data_base64": "//4=", "position": position});
        expected.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        assert_eq!(last, expected);
    }
}

#[test]
fn count_prints_exactly_that_many_while_others_go_on_sending() {
    for order in ORDERS {
        let group = Group::new("abc", &format!("--order {order}"));
        let [mut a, mut b] = [group.start_with("a", "--count 150", |_| {}), group.start("b")];
        let mut c = group.start("c");
        b.stream(usize::MAX);
        assert_eq!((a.exit(), a.delivered()), (Some(0), 150));
        c.await_view("bc");
    }
}

#[test]
fn all_members_leave_at_the_same_moment() {
    for order in ORDERS {
        let group = Group::new("abc", &format!("--order {order}"));
        let mut members = group.form::<3>();
        members.iter_mut().for_each(|member| member.stream(usize::MAX));
        members[0].await_deliveries(1000);
        for (member, signal) in members.iter().zip([Signal::TERM, Signal::INT, Signal::TERM]) {
            member.signal(signal);
        }
        for member in &mut members {
            assert_eq!(member.exit(), Some(0));
            assert!(!member.errors().contains("unprinted"), "it ran out of time");
        }
        Group::check("", &members);
    }
}

#[test]
fn a_leaver_with_no_majority_gets_its_messages_back() {
    let group = Group::new("abc", "--order vote");
    let [mut a, mut b, mut c] = group.form();
    b.kill();
    c.kill();
    a.tell("first\nsecond\n");
    a.await_complaint("waiting for");
    a.signal(Signal::TERM);
    assert_eq!((a.exit(), a.delivered()), (Some(0), 0));
    let unconfirmed = ["first", "second"].map(|data| json!({"type": "unconfirmed", "data": data}));
    assert_eq!(a.events("unconfirmed"), unconfirmed);
}

#[test]
fn a_closed_output_ends_the_member_quietly_and_cleanly() {
    let group = Group::new("ab", "");
    let mut a = group.start_with("a", "--log warn", |command| _ = command.stdout(Stdio::piped()));
    let mut b = group.start("b");
    BufReader::new(a.child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    b.stream(usize::MAX);
    assert_eq!(a.exit(), Some(0));
    assert!(!a.errors().contains("pipe"), "{}", a.errors());
    // Only a clean leave lets one of two go on.
    b.await_view("b");
}

#[test]
fn metrics_are_served_for_prometheus() {
    let (group, address) = (Group::new("a", ""), free_address());
    let mut a = group.start_with("a", &format!("--metrics {address}"), |_| {});
    a.tell("one\ntwo\n");
    a.await_deliveries(2);
    wait_until("the metrics", || {
        let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut page).unwrap();
        page.contains(r#"ordercast_delivered_total{group="default",member="a"} 2"#)
            && page.contains(r#"ordercast_members{group="default",member="a"} 1"#)
    });
}

#[test]
fn the_demo_ends_with_one_balance_and_checked_logs() {
    expect("demo", 0, "ok: 10 deliveries in 3 logs");
}

#[test]
fn bench_reports_its_figures_and_verifies_the_order() {
    for order in ["sequencer", "vote", "consensus"] {
        let (status, output) =
            run(&format!("bench --order {order} --size 100 --seconds 0.2 --json --log error"));
        assert_eq!(status, 0, "{order}: {output}");
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(report["same_order"], true);
        let timings = ["deliveries_per_second", "latency_p50_us", "latency_p99_us"];
        for figure in timings.into_iter().chain(["peak_memory_mib"]) {
            assert!(report[figure].as_f64().unwrap() > 0.0, "{report}");
        }
    }
    expect("bench --failover --trials 1 --json", 0, "silent_median_ms");
}

#[test]
fn bench_offers_a_fixed_load_of_typed_messages_over_long_links() {
    let flags = "--payload vec --runtime multi-thread --round-trip-ms 40 --rate 600";
    let (status, output) = run(&format!("bench {flags} --seconds 0.5 --json --log error"));
    assert_eq!(status, 0, "{output}");
    let report: Value = serde_json::from_str(&output).unwrap();
    // No machine can make any of these fail by being slow.
    for figure in ["latency_p50_us", "loaded_p50_us"] {
        assert!(report[figure].as_f64().unwrap() >= 40_000.0, "{report}");
    }
    assert!((1..=600).contains(&report["deliveries_per_second"].as_u64().unwrap()), "{report}");
    expect("bench --round-trip-ms 1 --members 17", 2, "at most 16 members");
    expect("bench --failover --rate 5", 2, "cannot be used with");
}

#[test]
fn bench_loads_many_groups_and_the_callers_of_a_replica() {
    for (flags, field) in [("--groups 5", "groups"), ("--callers 5 --order consensus", "callers")] {
        let (status, output) = run(&format!("bench {flags} --seconds 0.2 --json --log error"));
        assert_eq!(status, 0, "{output}");
        let report: Value = serde_json::from_str(&output).unwrap();
        assert!(report[field] == 5 && report["same_order"] == true, "{report}");
        assert!(report["deliveries_per_second"].as_u64().unwrap() > 0, "{report}");
    }
    expect("bench --callers 2 --order fifo", 2, "--callers needs");
}

#[test]
fn a_member_whose_log_nobody_reads_goes_on_and_says_what_it_dropped() {
    let (group, (mut reader, mut writer)) = (Group::new("a", ""), std::io::pipe().unwrap());
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let filler = std::iter::from_fn(|| writer.write(&[b'\n'; 512]).ok()).sum();
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    let mut a = group.start_with("a", "", |command| _ = command.stderr(writer));
    a.tell("heard\n");
    a.await_deliveries(1);

    reader.read_exact(&mut vec![0; filler]).unwrap();
    // It logs that it has nothing to reload.
    a.signal(Signal::HUP);
    let notice = BufReader::new(reader).lines().next().unwrap().unwrap();
    assert!(notice.contains("lines of the log were dropped"), "{notice}");
}

#[test]
fn a_signal_ends_a_member_whose_output_nobody_reads() {
    let group = Group::new("a", "");
    let mut a = group.start_with("a", "", |command| _ = command.stdout(Stdio::piped()));
    a.stream(usize::MAX);
    a.await_complaint("application");
    a.signal(Signal::TERM);
    assert_eq!(a.exit(), Some(0));
    assert!(a.errors().contains("unprinted"));
}
